"""From the policy file, through the diagnosis, to the people who are told."""

from contextlib import closing

from n8n_vitals.model.readings.executions import WorkflowsReading
from tests.diagnosis.harms import CHECKOUT, TRIAL, Shop
from tests.runtime.messaging import World

POLICY = """
[[severity]]
workflow = "Trial"
level = "critical"

[[receiver]]
tag = "sandbox"
urls_env = "TRIAL_URLS"

[[receiver]]
tag = "nobody"
urls = "json://nobody.test"
"""


def test_a_raised_workflow_pages_its_own_receiver_and_the_message_says_why(tmp_path, monkeypatch, caplog):
    (tmp_path / "policy.toml").write_text(POLICY)
    with closing(World(tmp_path / "data", monkeypatch)) as world:
        process = world.start(
            VITALS_CONFIG=str(tmp_path / "policy.toml"), TRIAL_URLS="pagerduty://s3cr3t@key"
        )
        shop = Shop(past_runs=200, severity_rules=process.latest().snapshot.deployment.severity_rules)
        report = shop.runs({"w1": (17, 3), "w2": (19, 1)}, ticks=10, code="500")
        world.workflows = WorkflowsReading((CHECKOUT, TRIAL))
        world.show(*report.findings, seconds=30)
        assert list(world.pagerduty.open_alerts().values()) == ["critical"]
        assert (
            "raises this from warning to critical, by its rule for Trial" in world.chat.accepted[0]["message"]
        )
        world.show(seconds=120)
        assert (world.pagerduty.open_alerts(), world.services["nobody.test"].accepted) == ({}, [])
    assert "VITALS_CONFIG names the tag 'nobody', but no workflow has it" in caplog.messages
    assert not any(b"s3cr3t" in file.read_bytes() for file in (tmp_path / "data").iterdir())
