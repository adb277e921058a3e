"""The shipped files that these tests are about."""

import re
import subprocess
import textwrap

import yaml

from lab.install import ROOT
from n8n_vitals.outputs.metrics.catalogue import CATALOGUE, PREFIX

RULES = ROOT / "alerts" / "n8n-vitals.rules.yml"
DEPLOY = ROOT / "deploy"


def load(path):
    return yaml.safe_load(path.read_text())


def alert_rules():
    return [rule for group in load(RULES)["groups"] for rule in group["rules"] if "alert" in rule]


def code_blocks(path, language):
    blocks = re.findall(rf"^ *```{language}\n(.*?)^ *```$", path.read_text(), re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(block) for block in blocks]


def run(*command, **options):
    """Its output. A failure shows all that it said."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def unknown_series(promql):
    """The metrics, and the labels in their selectors, that the exporter does not have."""
    unknown = []
    for name, selector in re.findall(rf"\b{PREFIX}(\w+)(?:\{{(.*?)\}})?", promql):
        histogram = CATALOGUE.get(re.sub(r"_(bucket|sum|count)$", "", name))
        metric = histogram if histogram and histogram.type == "histogram" else CATALOGUE.get(name)
        if metric is None:
            unknown.append(name)
            continue
        labels = set(re.findall(r'(\w+)(?:=|!=|=~|!~)"', selector))
        unknown += [f"{name}{{{label}}}" for label in labels - {"job", "instance", *metric.labels}]
    return unknown
