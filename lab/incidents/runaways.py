"""Workflows that make their own work."""

from dataclasses import replace

from lab import service_workflows as flows
from lab.incidents.scene import Expectation, Incident, Lever, Scene, Step, normally


def _start_chains(workflow: str) -> Step:
    """Each call from outside starts a chain of runs that goes on until the workflow is deactivated."""

    def cause(scene: Scene) -> None:
        scene.undo.callback(scene.lab.editor.deactivate, workflow)
        scene.traffic.burst(workflow, 2)
        scene.traffic.steady(workflow, 0.3)

    return cause


def store_contacts(scene: Scene) -> None:
    scene.downstream["archive"].seconds = scene.vary(2.5, 3)
    scene.fill_slots("contact-relay", "archive", 0.12)


def subscribe_to_itself(scene: Scene) -> None:
    """The calls from outside keep their rate."""
    scene.undo.callback(scene.lab.editor.deactivate, "contact-relay")
    per_second = 0.12 * scene.shape.slots / scene.downstream["archive"].seconds
    scene.traffic.steady("contact-relay", per_second, echo=True)


def call_tools_again_and_again(scene: Scene) -> None:
    scene.downstream.models.tool_calls = 12


def quick_agents(scene: Scene) -> None:
    scene.downstream["openai"].seconds = 0.15
    scene.traffic.steady("support-agent", 0.4)


def _expect(reason: str, **subject: str) -> Expectation:
    never: tuple[Lever, ...] = ("add_workers", "raise_pool", "blame_downstream")
    return Expectation("workflow_runaway", (), subject, never, reason=reason)


INCIDENTS = (
    Incident(
        "self-trigger",
        "A workflow calls its own webhook at the end of each run.",
        _expect("self_trigger", workflow="contact-echo"),
        _start_chains("contact-echo"),
        workflows=(flows.notifying("contact-echo", "contact-echo"),),
    ),
    Incident(
        "self-trigger-hidden",
        "A workflow calls its own webhook 1.3 times a run, by a URL that an expression builds.",
        replace(_expect("self_trigger", workflow="contact-relay"), within_seconds=90),
        subscribe_to_itself,
        store_contacts,
        workflows=(flows.echoing("contact-relay", 1.3),),
        lasts_seconds=105,
    ),
    Incident(
        "trigger-circle",
        "Two workflows each call the other's webhook.",
        _expect("self_trigger"),
        _start_chains("crm-to-shop"),
        workflows=(
            flows.notifying("crm-to-shop", "shop-to-crm"),
            flows.notifying("shop-to-crm", "crm-to-shop"),
        ),
    ),
    Incident(
        "endless-loop",
        "One run of a workflow that reads three pages never finds the last page. Slots are to spare.",
        _expect("long_run", workflow="order-export"),
        lambda scene: scene.traffic.burst("order-export", 1, pages=1000),
        normally("order-export", 1),
        workflows=(flows.paging("order-export", "erp"),),
    ),
    Incident(
        "endless-loop-one-pass",
        "The same, in a workflow whose loop has only ever made one pass.",
        _expect("long_run", workflow="order-export"),
        lambda scene: scene.traffic.burst("order-export", 1, pages=1000),
        lambda scene: scene.traffic.steady("order-export", scene.vary(0.7, 1.2), pages=1),
        workflows=(flows.paging("order-export", "erp"),),
        lasts_seconds=80,
    ),
    Incident(
        "token-burn",
        "An agent that called its tool once in a run now calls it twelve times.",
        _expect("tokens", workflow="support-agent"),
        call_tools_again_and_again,
        quick_agents,
        workflows=(flows.agent("support-agent"),),
        normal_seconds=45,
    ),
)
