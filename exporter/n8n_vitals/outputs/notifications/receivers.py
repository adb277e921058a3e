"""The receivers that the settings name, and one request to one of them, through Apprise."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from n8n_vitals.model.messages import Message
from n8n_vitals.outputs.notifications import pagers
from n8n_vitals.outputs.notifications.answers import Answer, no_answer, refusal
from n8n_vitals.outputs.notifications.outbox import Manner
from n8n_vitals.settings import Settings, SettingsError
from n8n_vitals.settings.receivers import TagReceiver

_answers: ContextVar[list[Answer]] = ContextVar("answers")


@dataclass(frozen=True, slots=True)
class Receiver:
    id: str
    """A slow digest of the URL, which is too short to give a password away."""
    name: str
    setting: str
    tags: tuple[str, ...] | None
    """It hears of the findings of the workflows with these tags. With None, it hears of every finding."""
    url: str = field(repr=False)
    plugin: Any = field(repr=False)

    @property
    def kind(self) -> str:
        return " ".join((str(self.plugin.service_name), *sorted(self.tags or ())))

    @property
    def manner(self) -> Manner:
        is_pager = pagers.is_pager(self.plugin)
        return Manner(is_pager, not is_pager or pagers.escalates_in_place(self.plugin), self.tags is None)

    @property
    def max_characters(self) -> int:
        return int(self.plugin.body_maxlen)

    def send(self, message: Message, key: str, *, cut: bool = False) -> Answer:
        """`key` names the alert at a pager. With `cut`, the text ends at the service's documented limit."""
        is_pager = self.manner.is_pager
        if is_pager and message.type == "success" and pagers.closes_by_alias(self.plugin):
            return _heard(lambda: pagers.close_by_alias(self.plugin, key, message.body))
        import apprise

        parameters = pagers.parameters(self.plugin, self.url, key, message.type) if is_pager else ""
        parameters += "&overflow=truncate" * cut
        # Apprise takes them only as part of a URL. Of two parameters with one name, it uses the last.
        url = f"{self.plugin.url(privacy=False)}{parameters}" if parameters else None
        service = apprise.Apprise(url or self.plugin, asset=self.plugin.asset)
        reached: list[bool] = []
        with _noting_targets(service[0], reached):
            # As `text`, Apprise escapes it for services that take HTML or Markdown.
            answer = _heard(lambda: service.notify(message.body, message.title, message.type, "text"))
        return replace(answer, reached_some=any(reached) and len(self.plugin) > 1)


def load_receivers(settings: Settings) -> list[Receiver]:
    return receivers_of(settings.notify_urls, settings.tag_receivers)


def receivers_of(notify_urls: str, tag_receivers: Iterable[TagReceiver] = ()) -> list[Receiver]:
    """A URL that is given twice is one receiver."""
    given = [(None, notify_urls, "VITALS_NOTIFY_URLS")] if notify_urls else []
    found: dict[str, Receiver] = {}
    for tag, urls, setting in (*given, *((it.tag, it.urls, it.setting) for it in tag_receivers)):
        for number, (url, plugin) in enumerate(_plugins(urls, setting), 1):
            if known := found.get(url):
                found[url] = replace(known, tags=(*known.tags, tag) if known.tags and tag else None)
                continue
            name = f"{plugin.service_name} for the tag {tag}" if tag else str(plugin.service_name)
            twins = sum(other.name.partition(" #")[0] == name for other in found.values())
            found[url] = Receiver(
                hashlib.pbkdf2_hmac("sha256", url.encode(errors="replace"), b"n8n-vitals", 20_000, 4).hex(),
                f"{name} #{twins + 1}" if twins else name,
                f"URL number {number} of {setting}",
                (tag,) if tag else None,
                url,
                plugin,
            )
    return list(found.values())


def _plugins(urls: str, setting: str) -> list[tuple[str, Any]]:
    try:
        import apprise
        from apprise.utils.parse import parse_urls
    except ImportError:
        raise SettingsError(
            f"{setting} needs Apprise: install n8n-vitals with its notify extra, "
            'as in pip install ".[notify]"'
        ) from None
    # Their log lines quote URLs and receivers' answers.
    logging.getLogger("apprise").disabled = True
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
    _listen_to_requests()
    asset = apprise.AppriseAsset(app_id="n8n-vitals", app_desc="n8n-vitals", async_mode=False)
    plugins = []
    for number, url in enumerate(parse_urls(urls) or [urls], 1):  # type: ignore[no-untyped-call]
        service = apprise.Apprise(asset=asset)
        if not service.add(url):
            raise SettingsError(f"{setting}: Apprise does not understand URL number {number}")
        plugins.append((url, service[0]))
    return plugins


def _heard(request: Callable[[], object]) -> Answer:
    answers: list[Answer] = []
    token = _answers.set(answers)
    try:
        if request():
            return Answer(status=answers[-1].status if answers else None)
    except Exception as error:
        return no_answer(error)
    finally:
        _answers.reset(token)
    failures = (answer for answer in reversed(answers) if answer.problem)
    return next(failures, Answer("did not accept the message"))


@cache
def _listen_to_requests() -> None:
    """Apprise says only whether a message went out. Its status and Retry-After are taken from `requests`."""
    import requests

    send = requests.Session.send

    def listening(session: requests.Session, request: Any, **options: Any) -> requests.Response:
        answers = _answers.get([])
        try:
            response = send(session, request, **options)
        except OSError as error:
            answers.append(no_answer(error))
            raise
        status, wait = response.status_code, response.headers.get("Retry-After", "")
        answers.append(Answer(status=status) if status < 300 else refusal(status, wait))
        return response

    requests.Session.send = listening  # type: ignore[method-assign,assignment]


@contextmanager
def _noting_targets(plugin: Any, reached: list[bool]) -> Iterator[None]:
    """A plugin marks each target that has accepted the message."""

    def mark(key: object, per_message: bool = False) -> None:
        reached.append(not per_message)
        type(plugin).mark_delivered(plugin, key, per_message)

    plugin.mark_delivered = mark
    try:
        yield
    finally:
        del plugin.mark_delivered
