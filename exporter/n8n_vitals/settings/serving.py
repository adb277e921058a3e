"""Where the process listens, and who may read it."""

import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.targets import web_url
from n8n_vitals.settings.variables import VitalsVariables

DEFAULT_LISTEN = "127.0.0.1:10678"


@dataclass(frozen=True, slots=True)
class Serving:
    host: str
    """Empty for all addresses, IPv4 and IPv6."""
    port: int
    setting: str
    """The flag or variable that chose the address."""
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    path_prefix: str = ""
    public_url: str | None = None

    @property
    def is_local(self) -> bool:
        """Nothing in the settings says that other machines can reach it."""
        public_host = urlsplit(self.public_url or "//localhost").hostname or ""
        return _is_loopback(self.host) and _is_loopback(public_host)


def serving(vitals: VitalsVariables, listen: str | None, port: str | None) -> Serving:
    """From the flag, else VITALS_LISTEN, else a platform's PORT. It refuses to publish data by accident."""
    choices = {"--listen": listen, "VITALS_LISTEN": vitals.vitals_listen, "PORT": port and f":{port.strip()}"}
    setting, address = next(
        ((name, text) for name, text in choices.items() if text), ("--listen", DEFAULT_LISTEN)
    )
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*|\*)):([0-9]{1,5})", address, re.ASCII)
    if not match or int(match[3]) > 65535:
        example = "a port number" if setting == "PORT" else f"like {DEFAULT_LISTEN}, [::1]:10678 or :10678"
        raise SettingsError(f"{setting} must be {example}")
    host = (match[1] or match[2]).replace("*", "")

    if vitals.given("VITALS_USERNAME") and not vitals.vitals_password and not vitals.vitals_allow_anonymous:
        raise SettingsError("VITALS_USERNAME is set, but VITALS_PASSWORD is empty")
    if ":" in vitals.vitals_username:
        raise SettingsError("VITALS_USERNAME must not contain a colon")
    if not (_is_loopback(host) or vitals.vitals_password or vitals.vitals_allow_anonymous):
        raise SettingsError(
            f"{setting} asks to listen beyond loopback: set VITALS_PASSWORD, "
            "or VITALS_ALLOW_ANONYMOUS=true on a private network"
        )

    prefix = vitals.vitals_path_prefix.strip("/")
    if not re.fullmatch(r"([\w~-][\w.~-]*(/|$))*", prefix, re.ASCII):
        raise SettingsError("VITALS_PATH_PREFIX must be a path such as /vitals")
    return Serving(
        host=host,
        port=int(match[3]),
        setting=setting,
        username=vitals.vitals_username if vitals.vitals_password else None,
        password=vitals.vitals_password or None,
        path_prefix=prefix and f"/{prefix}",
        public_url=web_url(vitals.vitals_public_url, "VITALS_PUBLIC_URL")
        if vitals.vitals_public_url
        else None,
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
