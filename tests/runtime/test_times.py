"""Times and lengths as people type them, or copy them from a page."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from n8n_vitals.model.times import TimeError, parse_duration, parse_time, read_time

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime.fromisoformat("2026-12-25T12:00+01:00").timestamp()


def read(text):
    return datetime.fromtimestamp(read_time(text, NOW, BERLIN), BERLIN).isoformat(" ", "minutes")


@pytest.mark.parametrize(
    "text",
    [
        *(
            "19:08",
            "7:08 pm",
            "7:08PM",
            "7.08 p.m.",
            "19.08",
            " 19:08:00 ",
            "7:08\u202fPM",
            "yesterday 19:08",
        ),
        *("Yesterday at 7:08 pm", "2026-12-24 19:08", "2026-12-24T19:08:00.000", "2026/12/24 7:08 pm"),
        *("24.12.2026 19:08", "24.12. 19:08", "24 Dec, 19:08:00", "Dec 24, 19:08:00", "24th December 19:08"),
        *("24 Dec 2026, 19:08:00 CET", "Dec 24, 2026, 19:08:00 GMT+1", "Dec 24, 2026, 23:53:00 GMT+5:45"),
        *("2026-12-24T18:08Z", "2026-12-24 18:08:00 UTC", "2026-12-24T13:08-05:00", "20261224T180800Z"),
        *("16h52m", "16 hours 52 minutes ago", "1012 min ago", "-1012m", "1798135680"),
    ],
)
def test_one_moment_in_many_spellings(text):
    assert read(text) == "2026-12-24 19:08+01:00"


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("12 am", "2026-12-25 00:00+01:00"),
        ("12pm", "2026-12-25 12:00+01:00"),
        ("an hour ago", "2026-12-25 11:00+01:00"),
        ("1w", "2026-12-18 12:00+01:00"),
        ("30 Dec", "2025-12-30 00:00+01:00"),
        ("2026-07-01", "2026-07-01 00:00+02:00"),
        ("2026-10-25 02:30+02:00", "2026-10-25 02:30+02:00"),
        ("25 Oct, 02:30:00 CET", "2026-10-25 02:30+01:00"),
    ],
)
def test_what_is_left_out_is_the_last_that_has_come(text, moment):
    assert read(text) == moment


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (text, "no such time of day")
            for text in ("25:00", "24:00", "7:60", "19:08 am", "2026-12-24 7:08:61")
        ),
        *(
            (text, "February 2026 has 28 days")
            for text in ("30 February", "2026-02-30 10:00", "Feb 29, 2026")
        ),
        ("31.04.2026", "April 2026 has 30 days"),
        ("03/04/2026 10:00", "which number is the month"),
        ("2026-03-29 02:30", "the clocks went forward"),
        ("2026-10-25 02:30", "2026-10-25 02:30+02:00 for the first, or 2026-10-25 02:30+01:00 for the"),
        ("yesterday", "as in yesterday 19:08"),
        ("19:08 PST", "PST is not understood"),
        *((text, "not understood") for text in ("5", "soon", "1 month", "2026-13-01", "0000-01-01")),
    ],
)
def test_a_time_that_is_wrong_or_unclear_is_never_guessed(text, message):
    with pytest.raises(TimeError) as refusal:
        read(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *(("1w", 604_800), ("2 days", 172_800), ("1h 30m", 5400), ("1,5 hrs", 5400), ("90 Seconds", 90)),
        *(("1,500s", None), ("500ms", None), ("1mo", None), ("1h30", None), ("-1h", None), ("", None)),
    ],
)
def test_lengths(text, seconds):
    assert parse_duration(text) == seconds


def test_a_flag_takes_a_time_of_day_only_with_its_zone():
    assert [parse_time(text, NOW) for text in ("11:00", "11 am", "11:00Z", "12:00+01:00")] == [
        None,
        None,
        NOW,
        NOW,
    ]
