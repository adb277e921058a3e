"""`min_items` in the policy file, as people type it."""

import pytest

from n8n_vitals.model.deployment import Deployment, MinItems
from n8n_vitals.settings import load_settings
from n8n_vitals.settings.errors import SettingsError


def rules(tmp_path, text):
    (tmp_path / "policy.toml").write_text(text)
    environment = {"DB_TYPE": "postgresdb", "VITALS_CONFIG": str(tmp_path / "policy.toml")}
    return load_settings(environment).deployment.min_items


def test_a_rule_finds_its_workflow_and_node_however_their_spaces_were_copied(tmp_path):
    text = '[[min_items]]\nworkflow = 12\nnode = " Read\u00a0list"\nitems = 5\nevery_minutes = 90\n'
    [rule] = rules(tmp_path, text * 2)
    assert rule == MinItems("12", "Read\u00a0list", 5, 5400)
    by_name = MinItems("Daily  prices", "A", 1)
    names = [("12", "Daily prices"), ("13", "Other")]
    assert Deployment(min_items=(rule, by_name)).min_items_by_workflow(names) == {"12": [rule, by_name]}
    assert rule.names_node("Read list")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("items = 5", r"min_items\[1\].node"),
        ('node = "A"\nitems = 0', r"min_items\[1\].items"),
        ('node = "A"\nitem = 5', "did you mean items"),
    ],
)
def test_a_mistake_is_named(tmp_path, lines, message):
    with pytest.raises(SettingsError, match=message):
        rules(tmp_path, f'[[min_items]]\nworkflow = "a"\n{lines}')
