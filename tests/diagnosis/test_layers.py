"""Inside the diagnosis, data moves one way. Read from the imports."""

import ast
from functools import cache
from pathlib import Path

import pytest

from n8n_vitals.diagnosis.findings import FINDINGS

ROOT = Path(__file__).parents[2]
DIAGNOSIS = "n8n_vitals.diagnosis"
LAYERS = ("stats", "readings", "baselines", "evidence", "findings", "verdict", "engine")
MODULES = {
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts).removesuffix(".__init__"): path
    for top in ("exporter", "dashboard")
    for path in (ROOT / top).rglob("*.py")
}


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def modules_of(package):
    found = [name for name in MODULES if within(name, package)]
    assert found, package
    return found


@cache
def imports(module):
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in MODULES else node.module for name in inner}
    return names & MODULES.keys()


def reached_from(module):
    reached, open_ends = set(), [module]
    while open_ends:
        new = imports(open_ends.pop()) - reached
        reached |= new
        open_ends += new
    return reached


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_a_layer_imports_only_itself_and_earlier_ones(layer):
    allowed = [f"{DIAGNOSIS}.{name}" for name in LAYERS[: LAYERS.index(layer) + 1]]
    assert [
        (module, name)
        for module in modules_of(f"{DIAGNOSIS}.{layer}")
        for name in imports(module)
        if within(name, DIAGNOSIS) and not any(within(name, package) for package in allowed)
    ] == []


def test_no_finding_imports_another_even_through_a_third_module():
    declaring = {
        name for name in modules_of(f"{DIAGNOSIS}.findings") if "= FindingType(" in MODULES[name].read_text()
    }
    assert len(declaring) > len(FINDINGS) / 2
    assert [(module, name) for module in declaring for name in reached_from(module) & declaring] == []


@pytest.mark.parametrize(
    "package", ["n8n_vitals.model", "n8n_vitals.settings", "n8n_vitals.outputs", "dashboard"]
)
def test_settings_outputs_and_pages_do_without_the_detectors(package):
    pages = [name for name, path in MODULES.items() if path.is_relative_to(ROOT / "dashboard")]
    modules = pages if package == "dashboard" else modules_of(package)
    assert modules
    assert [(module, name) for module in modules for name in imports(module) if within(name, DIAGNOSIS)] == []
