"""On-call services keep an alert open until it is resolved, so every message must name its incident."""

from typing import Any
from urllib.parse import quote

# Apprise's names for the URL parameter that identifies an alert. Most services have `dedup`.
_KEY_PARAMETERS = ("dedup", "alias", "entity_id")
_RESOLVING_ACTIONS = ("resolve", "close")
# Splunk On-Call has only `map`, which opens an alert as severe as the message.
_OPENING_ACTIONS = ("trigger", "create", "new", "map")


def is_pager(plugin: Any) -> bool:
    return _action(plugin, _RESOLVING_ACTIONS) is not None and _key_parameter(plugin) is not None


def page(plugin: Any, key: str, title: str, body: str, message_type: str) -> bool:
    """Opens or updates the alert with this key; a message of the type `success` resolves it."""
    import apprise

    resolves = message_type == "success"
    if resolves and _key_parameter(plugin) == "alias":
        return _close_by_alias(plugin, key, body)
    # Apprise takes both only as part of a URL. Of two parameters with one name, it uses the last.
    action = _action(plugin, _RESOLVING_ACTIONS if resolves else _OPENING_ACTIONS)
    url = f"{plugin.url(privacy=False)}&{_key_parameter(plugin)}={quote(key)}&action={action}"
    return bool(
        apprise.Apprise(url, asset=plugin.asset).notify(body, title, message_type, body_format="text")
    )


def _close_by_alias(plugin: Any, alias: str, note: str) -> bool:
    """For Opsgenie and Jira. Apprise closes only alerts that it remembers, so none after a restart."""
    import requests
    from apprise.plugins.jira import JIRA_API_LOOKUP
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    alerts = (JIRA_API_LOOKUP if plugin.secure_protocol == "jira" else OPSGENIE_API_LOOKUP)[
        plugin.region_name
    ]
    try:
        return requests.post(
            f"{alerts}/{quote(alias, safe='')}/close?identifierType=alias",
            json={"source": plugin.app_id, "note": note},
            headers={"Authorization": f"GenieKey {plugin.apikey}"},
            timeout=plugin.request_timeout,
            verify=plugin.verify_certificate,
        ).ok
    except requests.RequestException:
        return False


def _action(plugin: Any, wanted: tuple[str, ...]) -> str | None:
    offered = plugin.template_args.get("action", {}).get("values", ())
    return next((action for action in wanted if action in offered), None)


def _key_parameter(plugin: Any) -> str | None:
    return next((name for name in _KEY_PARAMETERS if name in plugin.template_args), None)
