"""Times and lengths of time as people type them, in a flag or in a URL."""

import re
from datetime import UTC, datetime

TIME_FORMS = "a time ago such as 30m, 6h or 2d, or a time such as 2027-01-31T18:00Z"

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float | None:
    """The seconds in `90s`, `30m`, `30 min`, `1.5h` or `2d`."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(s|m|min|h|d)", text.strip().lower())
    return float(match[1]) * _UNIT_SECONDS[match[2][0]] if match else None


def parse_time(text: str, now: float) -> float | None:
    """A time ago, epoch seconds, or an ISO time, which is in UTC unless it has an offset."""
    text = text.strip()
    if (ago := parse_duration(text)) is not None:
        return now - ago
    if re.fullmatch(r"[0-9]{10}(\.[0-9]+)?", text):
        return float(text)
    # A plus sign that was typed into a URL arrives as a space.
    text = re.sub(r"(:[0-9.]+) (?=[0-9]{2}(:?[0-9]{2})?$)", r"\1+", text.upper().removesuffix(" UTC"))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
