"""The policy file's receivers: where their URLs come from, and which findings they get."""

import pytest

from n8n_vitals.model.deployment import Deployment, SeverityRule
from n8n_vitals.model.readings.executions import Step, Workflow, WorkflowsReading
from n8n_vitals.model.report import Finding, Report
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.event_log import EventLog
from n8n_vitals.outputs.routing import receivers_for
from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.policy import read_policy
from n8n_vitals.settings.receivers import TagReceiver, tag_receivers

URL = "json://127.0.0.1/s3cret"


def load(folder, keys, **environment):
    path = folder / "policy.toml"
    path.write_text(f'[[receiver]]\ntag = "Shop"\n{keys}\n')
    return tag_receivers(read_policy(path), path, environment)


@pytest.mark.parametrize(
    "keys", ['urls_env = "SHOP_URLS"', 'urls_file = "shop.txt"', f'urls = "{URL}"', f'urls = ["{URL}"]']
)
def test_urls_come_from_a_variable_a_file_or_the_policy_and_are_not_shown(tmp_path, keys):
    (tmp_path / "shop.txt").write_bytes(f"\ufeff# json://127.0.0.1/old\r\n\r\n {URL} \r\n".encode())
    (receiver,) = load(tmp_path, keys, SHOP_URLS=f'"{URL}"')
    assert (receiver.tag, receiver.urls) == ("Shop", URL)
    assert "s3cret" not in repr(receiver) + repr(read_policy(tmp_path / "policy.toml"))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("", "needs exactly one of"),
        (f'urls = "{URL}"\nurls_env = "A"', "needs exactly one of"),
        ('urls_env = "UNSET"', "(UNSET) gives no URL"),
        ("urls = []", "gives no URL"),
        (f'urls_env = "{URL}"', "must be the name of an environment variable"),
        (f'urls_file = "{URL}"', "receiver[1].urls_file: cannot read"),
        (f'url = "{URL}"', "did you mean urls?"),
        (f"urls = {URL}", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_without_the_url(tmp_path, keys, words):
    with pytest.raises(SettingsError) as refusal:
        load(tmp_path, keys)
    assert words in str(refusal.value)
    assert "s3cret" not in str(refusal.value)


WORKFLOWS = (
    Workflow("a", tags=("shop", "eu"), steps=(Step("Call", host="erp.test"),)),
    Workflow("b", tags=("Billing",), steps=(Step("Call", host="erp.test"),)),
    Workflow("c", tags=(), steps=(Step("Call"),)),
    Workflow("d"),
)


@pytest.mark.parametrize(
    ("finding", "tags"),
    [
        (Finding("workflow_failing", "", subject={"workflow_id": "a", "host": "erp.test"}), ["Shop"]),
        (Finding("workflow_failing", "", subject={"workflow_id": "d"}), []),
        (
            Finding("downstream_slow", "", subject={"workflow_id": "c", "host": "erp.test"}),
            ["Shop", "billing"],
        ),
        (Finding("downstream_slow", "", subject={"workflow_id": "b"}), ["billing"]),
        (
            Finding(
                "downstream_throttling", "", reason="quota", subject={"workflow_id": "b", "host": "erp.test"}
            ),
            ["billing"],
        ),
        (Finding("vacuum_behind", ""), []),
    ],
)
def test_a_finding_goes_to_the_tags_of_the_workflows_that_it_is_about(finding, tags):
    snapshot = Snapshot(Report("ok", "none", 0), Deployment(), workflows=WorkflowsReading(WORKFLOWS))
    receivers = [TagReceiver(tag, URL, "") for tag in ("Shop", "billing")]
    assert [receiver.tag for receiver in receivers_for(finding, snapshot, receivers)] == tags


@pytest.mark.parametrize(
    ("workflows", "tags", "why"),
    [
        (WORKFLOWS, ["biling", "shpo"], "no workflow has it"),
        (WORKFLOWS[3:], ["EU", "biling", "shpo"], "tags cannot be read: run grants.sql again"),
    ],
)
def test_a_rule_or_receiver_that_can_have_no_effect_is_logged_once(caplog, workflows, tags, why):
    deployment = Deployment(
        severity_rules=(SeverityRule("info", "typo"), SeverityRule("info", tags=("shpo",)))
    )
    log = EventLog(["EU", "biling"])
    for _ in range(2):
        log.note_policy(Snapshot(Report("ok", "none", 0), deployment, workflows=WorkflowsReading(workflows)))
    assert caplog.messages == [
        "VITALS_CONFIG names the workflow 'typo', but none has that name or id",
        *(f"VITALS_CONFIG names the tag {tag!r}, but {why}" for tag in tags),
    ]
