"""Where the process listens, and who may read it."""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.targets import web_url
from n8n_vitals.settings.variables import VitalsVariables

DEFAULT_LISTEN = "127.0.0.1:10678"

_MEANT_AS_PASSWORD = re.compile(r"VITALS_(PAS|PW)\w*$", re.IGNORECASE)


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
    host_names: tuple[str, ...] = ()
    """The names that the settings give it, as a browser sends them. A whole domain begins with a dot."""

    @property
    def is_local(self) -> bool:
        """Nothing in the settings says that other machines can reach it."""
        public_host = urlsplit(self.public_url or "//localhost").hostname or ""
        return _is_loopback(self.host) and _is_loopback(public_host)


def serving(environment: Mapping[str, str], listen: str | None) -> Serving:
    """From the flag, else VITALS_LISTEN, else a platform's PORT. It refuses to publish data by accident."""
    vitals, port = VitalsVariables.read(environment), environment.get("PORT")
    choices = {"--listen": listen, "VITALS_LISTEN": vitals.vitals_listen, "PORT": port and f":{port.strip()}"}
    setting, address = next(
        ((name, text) for name, text in choices.items() if text), ("--listen", DEFAULT_LISTEN)
    )
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*|\*)):([0-9]{1,5})", address, re.ASCII)
    if not match or int(match[3]) > 65535:
        example = "a port number" if setting == "PORT" else f"like {DEFAULT_LISTEN}, [::1]:10678 or :10678"
        raise SettingsError(f"{setting} must be {example}")
    host = (match[1] or match[2]).replace("*", "")

    if not vitals.vitals_password:
        _refuse_a_lost_password(environment, vitals)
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
    public_url = web_url(vitals.vitals_public_url, "VITALS_PUBLIC_URL") if vitals.vitals_public_url else None
    names = (host, urlsplit(public_url or "").hostname, *_allowed_hosts(vitals.vitals_allowed_hosts))
    return Serving(
        host=host,
        port=int(match[3]),
        setting=setting,
        username=vitals.vitals_username if vitals.vitals_password else None,
        password=vitals.vitals_password or None,
        path_prefix=prefix and f"/{prefix}",
        public_url=public_url,
        host_names=tuple(_as_sent(name) for name in names if name),
    )


def _refuse_a_lost_password(environment: Mapping[str, str], vitals: VitalsVariables) -> None:
    """There is no password. Any sign that one was meant stops the start."""
    if environment.get("VITALS_PASSWORD_FILE"):
        raise SettingsError("VITALS_PASSWORD_FILE names an empty file: put the dashboard's password in it")
    if vitals.vitals_allow_anonymous:
        return
    if vitals.given("VITALS_USERNAME"):
        raise SettingsError("VITALS_USERNAME is set, but VITALS_PASSWORD is empty")
    if name := next(filter(_MEANT_AS_PASSWORD.search, sorted(environment)), None):
        fault = "is empty" if name in ("VITALS_PASSWORD", "VITALS_PASSWORD_FILE") else "is not a setting"
        raise SettingsError(
            f"{name} {fault}, so the login would be off: put a password in VITALS_PASSWORD, "
            f"or remove {name} to run without one"
        )


def _allowed_hosts(text: str) -> Iterator[str]:
    for entry in text.replace(",", " ").split():
        if not (match := re.fullmatch(r"(?:https?://)?(?:\*(?=\.))?(\.?\w[\w.-]*)(?::[0-9]+)?/?", entry)):
            raise SettingsError("VITALS_ALLOWED_HOSTS must be names like vitals.example.com or *.example.com")
        yield match[1]


def _as_sent(name: str) -> str:
    try:
        return ".".join(label.encode("idna").decode() for label in name.lower().rstrip(".").split("."))
    except UnicodeError:
        return name


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
