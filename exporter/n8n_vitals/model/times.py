"""Times and lengths of time as people type them: in a form, a flag or a URL."""

import re
from calendar import month_name, monthrange
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

TIME_FORMS = "a time ago such as 30m, 6h or 2d, or a time such as 2027-01-31T18:00Z"

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_UNIT = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:(?:ee)?ks?)?"
_LENGTH = re.compile(rf"([0-9]{{1,9}}(?:\.[0-9]{{1,9}}|,[0-9]{{1,2}})?|an?(?= )) ?({_UNIT})(?![a-z]) ?")

_CLOCK = re.compile(
    r"(?:^|(?<=[0-9])t|,? (?:at )?)(?P<hour>[0-9]{1,2})(?=:|(?:\.[0-9]{2})? ?[ap]|\.[0-9]{2}$)"
    r"(?:[:.](?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:[.,][0-9]{1,9})?))?)?"
    r"(?: ?(?P<half>[ap])\.?(?:m\.?)?)?"
    # A plus sign that was typed into a URL arrives as a space.
    r"(?P<zone> ?(?:z|utc|gmt)?(?:(?P<sign>[-+ ])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-5][0-9])?)?)"
    r"(?: (?P<abbreviation>[a-z]{3,5}))?$"
)
_DAYS = (
    re.compile(r"(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})"),
    re.compile(r"(?P<day>[0-9]{1,2})\.(?P<month>[0-9]{1,2})\.(?P<year>[0-9]{4})?"),
    re.compile(r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)? ?(?P<month>[a-z]{3,9})\.?(?:,? (?P<year>[0-9]{4}))?"),
    re.compile(r"(?P<month>[a-z]{3,9})\.? (?P<day>[0-9]{1,2})(?:st|nd|rd|th)?(?:,? (?P<year>[0-9]{4}))?"),
)
_NOT_UNDERSTOOD = "This is not understood as a time. Write it like 19:08, 2027-01-31 19:08 or 2 hours ago."


class TimeError(ValueError):
    """Says in whole sentences what is wrong, and what to write."""


def parse_duration(text: str) -> float | None:
    """The seconds in `90s`, `30 min`, `1.5h`, `1h30m`, `2 days` or `1w`."""
    text = " ".join(text.lower().split())
    if not text or _LENGTH.sub("", text):
        return None
    return sum(
        (1 if count.isalpha() else float(count.replace(",", "."))) * _UNIT_SECONDS[unit[0]]
        for count, unit in _LENGTH.findall(text)
    )


def parse_time(text: str, now: float) -> float | None:
    """For a flag or an API, where nothing shows how it was read. `19:08` alone is surely not meant in UTC."""
    if (match := _CLOCK.match(text.strip().lower())) and not (match["zone"] or match["abbreviation"]):
        return None
    try:
        return read_time(text, now, UTC)
    except TimeError:
        return None


def read_time(text: str, now: float, zone: tzinfo) -> float:
    """A time ago, epoch seconds, or a day and a time of day, which are in `zone` unless they name another.

    Without a day or a year, it is the last one that has come.
    """
    text = " ".join(text.lower().split())
    if (ago := parse_duration(text.removeprefix("-").removesuffix(" ago"))) is not None:
        return now - ago
    if re.fullmatch(r"[0-9]{10}(\.[0-9]+)?", text):
        return float(text)
    if match := _CLOCK.search(text):
        day_text, clock, zone = text[: match.start()], _clock(match), _zone(match, zone)
    else:
        try:
            moment = datetime.fromisoformat(text.upper())
            day_text, clock, zone = moment.date().isoformat(), moment.time(), moment.tzinfo or zone
        except ValueError:
            day_text, clock = text, time()
    if text in ("", "today", "yesterday"):
        raise TimeError(f"Give a time of day, as in {text or 'today'} 19:08.")
    today = datetime.fromtimestamp(now, zone).date()
    day = _day(day_text, today)
    if not day_text and datetime.combine(day, clock, zone).timestamp() > now:
        day -= timedelta(days=1)
    return _instant(datetime.combine(day, clock, zone), now, match["abbreviation"] if match else None)


def _clock(match: re.Match[str]) -> time:
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    second = float((match["second"] or "0").replace(",", "."))
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"] == "p")
    if hour > 23 or minute > 59 or second >= 60 or (match["half"] == "a" and hour > 12):
        raise TimeError("There is no such time of day. A day goes from 00:00 to 23:59.")
    return time(hour, minute, int(second), int(second % 1 * 1e6))


def _zone(match: re.Match[str], otherwise: tzinfo) -> tzinfo:
    if not match["zone"]:
        return otherwise
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    if offset >= timedelta(days=1):
        raise TimeError(_NOT_UNDERSTOOD)
    return timezone(-offset if match["sign"] == "-" else offset)


def _day(text: str, today: date) -> date:
    if text in ("", "today", "yesterday"):
        return today - timedelta(days=text == "yesterday")
    if re.fullmatch(r"[0-9]{1,2}/[0-9]{1,2}(/[0-9]{2,4})?", text):
        raise TimeError("It is unclear which number is the month. Write the date like 2027-01-31 or 31 Jan.")
    match = next(filter(None, (form.fullmatch(text) for form in _DAYS)), None)
    if match is None:
        raise TimeError(_NOT_UNDERSTOOD)
    named = (number for number in range(1, 13) if month_name[number].lower().startswith(match["month"]))
    month, day = int(match["month"]) if match["month"].isdecimal() else next(named, 0), int(match["day"])
    year = int(match["year"] or today.year - ((month, day) > (today.month, today.day)))
    if not (1 <= month <= 12 and year >= 1):
        raise TimeError(_NOT_UNDERSTOOD)
    if not 1 <= day <= (days := monthrange(year, month)[1]):
        raise TimeError(f"There is no such day. {month_name[month]} {year} has {days} days.")
    return date(year, month, day)


def _instant(moment: datetime, now: float, abbreviation: str | None) -> float:
    """When the clocks change, they show some times twice and others never."""
    first, second = moment, moment.replace(fold=1)
    if abbreviation:
        for one in (first, second):
            if (one.tzname() or "").lower() == abbreviation:
                return one.timestamp()
        raise TimeError(f"{abbreviation.upper()} is not understood here. Write an offset, as in 19:08+02:00.")
    if first.timestamp() > second.timestamp():
        raise TimeError(f"There was no {moment:%H:%M} on that day, because the clocks went forward.")
    if first.timestamp() < second.timestamp() <= now:
        earlier, later = (one.isoformat(" ", "minutes") for one in (first, second))
        raise TimeError(
            f"That time came twice, because the clocks went back. Write {earlier} for the first,"
            f" or {later} for the second."
        )
    return first.timestamp()
