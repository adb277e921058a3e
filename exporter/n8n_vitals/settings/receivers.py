"""The policy file's receivers for tags. Their URLs are secrets, so they stay out of `Deployment`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.files import expand_home, read_text
from n8n_vitals.settings.policy import Policy


@dataclass(frozen=True, slots=True)
class TagReceiver:
    tag: str
    urls: str = field(repr=False)
    """As in VITALS_NOTIFY_URLS. They are never shown or stored."""
    setting: str
    """Where the URLs were given, for a message about them."""


def tag_receivers(
    policy: Policy, policy_path: Path, environment: Mapping[str, str]
) -> tuple[TagReceiver, ...]:
    """A relative `urls_file` lies beside the policy file."""
    found = []
    for number, entry in enumerate(policy.receiver, 1):
        setting = f"VITALS_CONFIG: receiver[{number}]"
        if entry.urls_env:
            setting, text = f"{setting}.urls_env ({entry.urls_env})", environment.get(entry.urls_env, "")
        elif entry.urls_file:
            setting += ".urls_file"
            text = read_text(policy_path.parent / expand_home(entry.urls_file, setting), setting)
        else:
            setting, text = f"{setting}.urls", "\n".join(entry.urls or ())
        lines = (line.strip().strip("\"'") for line in text.splitlines())
        urls = " ".join(line for line in lines if line and not line.startswith("#"))
        if not urls:
            raise SettingsError(f"{setting} gives no URL: it is empty or not set")
        found.append(TagReceiver(entry.tag, urls, setting))
    return tuple(found)
