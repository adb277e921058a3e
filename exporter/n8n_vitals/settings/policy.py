"""The TOML file of VITALS_CONFIG: wait limits, expected backlogs, mutes, pool sizes and host limits."""

import difflib
import re
import tomllib
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from n8n_vitals.diagnosis.findings import FINDING_TITLES
from n8n_vitals.model.deployment import BacklogWindow, HostLimit, Mute
from n8n_vitals.settings.errors import SettingsError, expectation
from n8n_vitals.settings.files import read_text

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


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError('must be a time zone, such as "Europe/Berlin"') from None


def _finding(name: str) -> str:
    if name not in FINDING_TITLES:
        raise ValueError(f"is not the id of a finding{_suggestion(name, list(FINDING_TITLES))}")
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


def _suggestion(word: str, known: list[str]) -> str:
    return "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(word, known, 1))


Minute = Annotated[int, BeforeValidator(_minute)]
AboveZero = Annotated[float, Field(gt=0)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class _Window(_Table):
    days: list[Annotated[int, BeforeValidator(_day)]] = Field(list(range(7)), min_length=1)
    start: Minute
    end: Minute
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    workflows: list[str] = []


class _Mute(_Table):
    finding: Annotated[str, AfterValidator(_finding)]
    subject: str | None = Field(None, min_length=1)
    reason: str = ""
    until: Annotated[float, BeforeValidator(_moment)] | None = None


class _HostLimit(_Table):
    concurrent_calls: int | None = Field(None, gt=0)
    calls_per_second: AboveZero | None = None


class Policy(_Table):
    max_wait_seconds: dict[str, AboveZero] = {}
    expected_backlog: list[_Window] = []
    mute: list[_Mute] = []
    pool_size: dict[Literal["main", "webhook", "worker"], Annotated[int, Field(gt=0)]] = {}
    host_limits: dict[Annotated[str, AfterValidator(_host)], _HostLimit] = {}

    def windows(self) -> tuple[BacklogWindow, ...]:
        return tuple(
            BacklogWindow(tuple(w.days), w.start, w.end, w.timezone, tuple(w.workflows))
            for w in self.expected_backlog
        )

    def mutes(self) -> tuple[Mute, ...]:
        return tuple(Mute(m.finding, m.subject, m.reason, m.until) for m in self.mute)

    def limits_by_host(self) -> dict[str, HostLimit]:
        return {
            host: HostLimit(h.concurrent_calls, h.calls_per_second) for host, h in self.host_limits.items()
        }


def read_policy(path: Path) -> Policy:
    try:
        return Policy.model_validate(tomllib.loads(read_text(path, "VITALS_CONFIG")))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"VITALS_CONFIG: {path} is not valid TOML: {error}") from None
    except RecursionError:
        raise SettingsError(f"VITALS_CONFIG: {path} is nested too deeply") from None
    except ValidationError as error:
        raise SettingsError(f"VITALS_CONFIG: in {path}, {_describe(error)}") from None


def _describe(error: ValidationError) -> str:
    # A misspelt key is also a missing one, and the misspelling is the more useful of the two.
    first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    place = [part for part in first["loc"] if part != "[key]"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    hint = ""
    if first["type"] == "extra_forbidden":
        tables: dict[object, type[_Table]] = {
            "expected_backlog": _Window,
            "mute": _Mute,
            "host_limits": _HostLimit,
        }
        known = list((tables[place[0]] if len(place) > 1 else Policy).model_fields)
        hint = _suggestion(str(place[-1]), known) or f"; the keys here are {', '.join(known)}"
    if place[0] in ("host_limits", "max_wait_seconds") and isinstance(first["input"], dict):
        hint = '; put a name with dots in quotes, as in "api.example.com"'
    if first["type"] == "list_type" and len(place) == 1:
        hint = f"; start each entry with [[{key}]]"
    return f"{key} {expectation(first)}{hint}"
