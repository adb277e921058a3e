"""The Queue page's table of n8n's processes."""

from n8n_vitals.model.readings.connections import Probe, ProbesReading
from tests.dashboard.documents import read
from tests.dashboard.sources import replay_of
from tests.runtime.builders import T0, tick


def test_each_process_is_listed_and_what_is_unknown_is_not_zero():
    measured = {"heap_bytes": 2 * 10**8, "resident_bytes": 4 * 10**8, "cpu_ratio": 0.25}
    main = Probe(
        "n8n:5678", True, True, role="main", started_stamp=T0 - 600, event_loop_lag_seconds=0.02, **measured
    )
    page = read(replay_of([tick(T0, ProbesReading((main, Probe("10.0.0.7:5678"))))]), "/queue")
    answering, silent = page.rows("processes")
    assert answering == ["n8n:5678 main", "Ready", "10 min", "200 MB", "400 MB", "25%", "20 ms"]
    assert silent[:2] == ["10.0.0.7:5678", "No answer"] and not any(map(str.isdigit, "".join(silent[2:])))


def test_without_urls_it_says_what_to_set():
    assert "VITALS_N8N_URLS" in read(replay_of([tick(T0)]), "/queue").text("processes")


def test_without_figures_it_says_how_to_get_them():
    page = read(replay_of([tick(T0, ProbesReading((Probe("n8n:5678", True, True),)))]), "/queue")
    assert "VITALS_READ_N8N_METRICS=true" in page.text("processes")
