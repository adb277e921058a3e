"""The TOML file of VITALS_CONFIG: what the operator expects, what matters most, and who is told."""

import re
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Annotated, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.deployment import BacklogWindow, HostLimit, MinItems, ModelPrice, Mute, SeverityRule
from n8n_vitals.model.report import Severity
from n8n_vitals.model.schedules import Deadline
from n8n_vitals.settings.toml_file import Name, Table, VariableName, read_toml, suggestion

Role = Literal["main", "webhook", "worker"]
ROLES: tuple[str, ...] = get_args(Role)
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def _day(value: object) -> int:
    for number, name in enumerate(DAYS):
        if str(value).strip().lower() in (name, name[:3]):
            return number
    raise ValueError('must be the name of a day, such as "mon"')


def _minute(value: object) -> int:
    if isinstance(value, time):
        return value.hour * 60 + value.minute
    match = re.fullmatch(r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])(:00)?", str(value).strip())
    if not match:
        raise ValueError('must be a time on the 24-hour clock, such as "02:30"')
    return int(match[1]) * 60 + int(match[2])


def size_bytes(value: object) -> int:
    text = str(value)
    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        size = 0
    # pydantic reads as far as it understands, which would make 50 bytes of "50,000,000,000".
    if size < 1_000_000 or not text.replace(".", "", 1).replace(" ", "", 1).isalnum():
        raise ValueError("must be a size of at least 1MB, such as 50GB, 100GiB or 50000000000")
    return size


def zone_name(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError('must be a time zone, such as "Europe/Berlin"') from None


def _finding(name: str) -> str:
    if name not in FINDING_TITLES:
        raise ValueError(f"is not the id of a finding{suggestion(name, list(FINDING_TITLES))}")
    return name


def _moment(value: object) -> float:
    """A date alone means the end of that day; without an offset, UTC."""
    try:
        text = value.isoformat() if isinstance(value, date) else str(value).strip()
        moment = datetime.fromisoformat(f"{text}T23:59:59" if len(text) == 10 else text)
    except ValueError:
        raise ValueError(
            "must be a date such as 2027-01-31, or a time such as 2027-01-31T18:00:00Z"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _host(name: str) -> str:
    if re.search(r"[/@\s]", name):
        raise ValueError("must be a host name, without a scheme or path")
    return name.lower()


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _id(value: object) -> object:
    """Workflows from before n8n 1.0 have numbers for ids."""
    return str(value) if type(value) is int else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Minute = Annotated[int, BeforeValidator(_minute)]
AboveZero = Annotated[float, Field(gt=0)]


class _Window(Table):
    days: list[Annotated[int, BeforeValidator(_day)]] = Field(list(range(7)), min_length=1)
    start: Minute
    end: Minute
    timezone: Annotated[str, AfterValidator(zone_name)] = "UTC"
    workflows: list[str] = []


class _Deadline(Table):
    workflow: str = Field(min_length=1)
    every_minutes: AboveZero | None = None
    by: Minute | None = None
    after: Minute = 0
    days: list[Annotated[int, BeforeValidator(_day)]] = Field(list(range(7)), min_length=1)
    timezone: Annotated[str, AfterValidator(zone_name)] = "UTC"

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.every_minutes is None and self.by is None:
            raise ValueError("needs either by or every_minutes")
        if self.every_minutes is not None and self.model_fields_set - {"workflow", "every_minutes"}:
            raise ValueError("cannot have by, after, days or timezone together with every_minutes")
        return self


class _MinItems(Table):
    workflow: Annotated[Name, BeforeValidator(_id)]
    node: Name
    items: int = Field(gt=0, lt=10**9)
    every_minutes: AboveZero | None = None


class _Mute(Table):
    finding: Annotated[str, AfterValidator(_finding)]
    subject: str | None = Field(None, min_length=1)
    reason: str = ""
    until: Annotated[float, BeforeValidator(_moment)] | None = None


class _Severity(Table):
    workflow: Annotated[Name, BeforeValidator(_id)] | None = None
    tag: Name | None = None
    level: Annotated[Severity, BeforeValidator(_word)]

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.workflow is None) == (self.tag is None):
            raise ValueError("needs either workflow or tag")
        return self


def _without_conflicts(rules: list[_Severity]) -> list[_Severity]:
    levels: dict[tuple[str | None, str], Severity] = {}
    for rule in rules:
        if levels.setdefault((rule.workflow, (rule.tag or "").casefold()), rule.level) != rule.level:
            raise ValueError(f"gives two levels for {rule.workflow or rule.tag!r}")
    return rules


class _Receiver(Table):
    tag: Name
    urls: Annotated[list[str], BeforeValidator(_listed)] | None = Field(None, repr=False)
    urls_env: VariableName | None = None
    urls_file: Name | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self.model_fields_set - {"tag"}) != 1:
            raise ValueError("needs exactly one of urls_env, urls_file and urls")
        return self


class _HostLimit(Table):
    concurrent_calls: int | None = Field(None, gt=0)
    calls_per_second: AboveZero | None = None


class _ModelPrice(Table):
    input: float = Field(ge=0)
    output: float = Field(ge=0)


class Policy(Table):
    max_wait_seconds: dict[str, AboveZero] = {}
    expected_backlog: list[_Window] = []
    mute: list[_Mute] = []
    severity: Annotated[list[_Severity], AfterValidator(_without_conflicts)] = []
    receiver: list[_Receiver] = []
    pool_size: dict[Role, Annotated[int, Field(gt=0)]] = {}
    heap_limit: dict[Role, Annotated[int, BeforeValidator(size_bytes)]] = {}
    memory_limit: dict[Role, Annotated[int, BeforeValidator(size_bytes)]] = {}
    deadline: list[_Deadline] = []
    min_items: list[_MinItems] = []
    host_limits: dict[Annotated[str, AfterValidator(_host)], _HostLimit] = {}
    model_prices: dict[str, _ModelPrice] = {}

    def windows(self) -> tuple[BacklogWindow, ...]:
        return tuple(
            BacklogWindow(tuple(w.days), w.start, w.end, w.timezone, tuple(w.workflows))
            for w in self.expected_backlog
        )

    def deadlines(self) -> tuple[Deadline, ...]:
        return tuple(
            Deadline(d.workflow, d.every_minutes * 60)
            if d.every_minutes
            else Deadline(d.workflow, None, d.by or 0, d.after, tuple(d.days), d.timezone)
            for d in self.deadline
        )

    def item_rules(self) -> tuple[MinItems, ...]:
        rules = (
            MinItems(m.workflow, m.node, m.items, m.every_minutes and m.every_minutes * 60)
            for m in self.min_items
        )
        return tuple(dict.fromkeys(rules))

    def mutes(self) -> tuple[Mute, ...]:
        return tuple(Mute(m.finding, m.subject, m.reason, m.until) for m in self.mute)

    def severity_rules(self) -> tuple[SeverityRule, ...]:
        return tuple(SeverityRule(s.level, s.workflow, (s.tag,) if s.tag else ()) for s in self.severity)

    def prices(self) -> dict[str, ModelPrice]:
        return {model: ModelPrice(price.input, price.output) for model, price in self.model_prices.items()}

    def limits_by_host(self) -> dict[str, HostLimit]:
        return {
            host: HostLimit(h.concurrent_calls, h.calls_per_second) for host, h in self.host_limits.items()
        }


def read_policy(path: Path) -> Policy:
    tables: dict[str, type[Table]] = {
        "expected_backlog": _Window,
        "deadline": _Deadline,
        "min_items": _MinItems,
        "mute": _Mute,
        "severity": _Severity,
        "receiver": _Receiver,
        "host_limits": _HostLimit,
        "model_prices": _ModelPrice,
    }
    return read_toml(path, "VITALS_CONFIG", Policy, tables, _dotted_name)


def _dotted_name(error: ErrorDetails) -> str:
    """TOML reads a bare key with dots as nested tables."""
    key, is_table = error["loc"][0], isinstance(error["input"], dict)
    if key in ("host_limits", "max_wait_seconds") and is_table:
        return '; put a name with dots in quotes, as in "api.example.com"'
    if key == "model_prices" and is_table and error["type"] != "missing":
        return '; put a name with dots in quotes, as in "gpt-4.1-mini"'
    return ""
