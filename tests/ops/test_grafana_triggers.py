"""The row on triggers, asked of a real Prometheus that scrapes two replicas."""

import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from lab.processes import wait_for
from n8n_vitals_dashboard import Access, create_app
from tests.dashboard.conftest import Site
from tests.dashboard.sources import replay_of
from tests.dashboard.trigger_states import MIXED, tick_of
from tests.ops.dashboards import Viewer
from tests.ops.stack import Alertmanager, Prometheus
from tests.runtime.builders import T0
from tests.runtime.test_metrics import publish


@pytest.mark.servers
def test_each_trigger_has_one_row_with_the_broken_first_and_is_counted_once():
    one = tick_of(MIXED)
    app = create_app(replace(replay_of([one]), publication=publish(one)), Access())
    with ExitStack() as stack:
        sites = [Site(app), Site(app)]
        for site in sites:
            stack.callback(site.stop)
        jobs = {"n8n": [site.url.removeprefix("http://") for site in sites]}
        prometheus = stack.enter_context(Prometheus(jobs, stack.enter_context(Alertmanager())))
        wait_for(
            lambda: len(prometheus.get("query", query="n8n_vitals_build_info")["result"]) == 2, "scrapes"
        )
        now = time.time()
        viewer, of_news = Viewer(prometheus, now - 4, now), Viewer(prometheus, now - 4, now, workflow="News")

        states = [row["State"] for row in viewer.table("Which triggers are broken?")]
        feed, webhook = of_news.table("Which triggers are broken?")
        counts = {labels["state"]: count for labels, count in viewer.panel("Is work still getting in?")}

    assert states == ["Failing", "Failing", "Silent", "Cannot be judged", "Working", "Working", "Working"]
    assert (feed["Trigger"], feed["Reason"], webhook["Kind"]) == ("Read the feed", "poll_errors", "webhook")
    assert feed["Since last fired"] == pytest.approx(now - T0 + 4000)
    assert counts == {"failing": 2, "silent": 1}
