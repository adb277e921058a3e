"""On-call services keep an alert open until it is resolved, so every message must name its incident."""

import re
from typing import Any
from urllib.parse import quote

# Apprise's names for the URL parameter that identifies an alert. Most services have `dedup`.
_KEY_PARAMETERS = ("dedup", "alias", "entity_id")
_RESOLVING_ACTIONS = ("resolve", "close")
# Splunk On-Call has only `map`, which opens an alert as severe as the message.
_OPENING_ACTIONS = ("trigger", "create", "new", "map")
_TOP_PRIORITIES = {
    "opsgenie": ("priority", "p1"),
    "jira": ("priority", "p1"),
    "squadcast": ("priority", "P1"),
    "ilert": ("priority", "high"),
    "firehydrant": ("priority", "high"),
    "pagertree": ("urgency", "critical"),
}
"""By the URL's scheme, where Apprise does not work it out from the type of the message."""


def is_pager(plugin: Any) -> bool:
    return _action(plugin, _RESOLVING_ACTIONS) is not None and _key_parameter(plugin) is not None


def escalates_in_place(plugin: Any) -> bool:
    """These take a severity with every event. To the others, a second event is only a repeat."""
    return "severity" in plugin.template_args or _key_parameter(plugin) == "entity_id"


def parameters(plugin: Any, url: str, key: str, message_type: str) -> str:
    """They open the alert with this key, or for a `success` resolve it. The URL's own priority stands."""
    action = _action(plugin, _RESOLVING_ACTIONS if message_type == "success" else _OPENING_ACTIONS)
    chosen = f"&{_key_parameter(plugin)}={quote(key)}&action={action}"
    if message_type == "failure" and plugin.secure_protocol in _TOP_PRIORITIES:
        name, top = _TOP_PRIORITIES[plugin.secure_protocol]
        if not re.search(f"[?&]{name}=[^&]", url, re.IGNORECASE):
            chosen += f"&{name}={top}"
    return chosen


def closes_by_alias(plugin: Any) -> bool:
    return _key_parameter(plugin) == "alias"


def close_by_alias(plugin: Any, alias: str, note: str) -> bool:
    """For Opsgenie and Jira. Apprise closes only alerts that it remembers, so none after a restart."""
    import requests
    from apprise.plugins.jira import JIRA_API_LOOKUP
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    alerts = (JIRA_API_LOOKUP if plugin.secure_protocol == "jira" else OPSGENIE_API_LOOKUP)[
        plugin.region_name
    ]
    return requests.post(
        f"{alerts}/{quote(alias, safe='')}/close?identifierType=alias",
        json={"source": plugin.app_id, "note": note},
        headers={"Authorization": f"GenieKey {plugin.apikey}"},
        timeout=plugin.request_timeout,
        verify=plugin.verify_certificate,
    ).ok


def _action(plugin: Any, wanted: tuple[str, ...]) -> str | None:
    offered = plugin.template_args.get("action", {}).get("values", ())
    return next((action for action in wanted if action in offered), None)


def _key_parameter(plugin: Any) -> str | None:
    return next((name for name in _KEY_PARAMETERS if name in plugin.template_args), None)
