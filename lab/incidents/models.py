"""Incidents at the provider of the language model that several workflows use."""

from lab import service_workflows as flows
from lab.builders import Json
from lab.downstream import host
from lab.incidents.scene import Expectation, Incident, Scene, Step

_PLAIN = (flows.agent("support-agent"), flows.llm_chain("ticket-summary"), flows.agent("sales-agent", 2.2))
_RETRYING = (flows.agent("returns-agent", **flows.RETRY), flows.llm_chain("review-summary", **flows.RETRY))
_GOING_ON = (flows.agent("faq-agent", **flows.GO_ON), flows.llm_chain("mail-summary", **flows.GO_ON))


def _answer(status: int, *, out_of_credit: bool = False) -> Step:
    def cause(scene: Scene) -> None:
        provider = scene.downstream["openai"]
        provider.error_status, provider.error_ratio = status, 1
        scene.downstream.models.out_of_credit = out_of_credit

    return cause


def slow_down(scene: Scene) -> None:
    scene.downstream["openai"].seconds *= 8


def _incident(
    name: str, story: str, finding: str, reason: str | None, cause: Step, workflows: tuple[Json, ...]
) -> Incident:
    def prepare(scene: Scene) -> None:
        for workflow in workflows:
            scene.traffic.at_random(workflow["name"], 0.7 / len(workflows))

    is_downstream = finding.startswith("downstream_")
    # A key is rejected whatever the model.
    subject = {"host": host("openai")} | ({"model": flows.MODEL} if is_downstream else {})
    bottlenecks = ("downstream",) if is_downstream else ()
    expect = Expectation(finding, bottlenecks, subject, ("add_workers", "raise_pool"), reason=reason)
    return Incident(name, story, expect, cause, prepare, workflows=workflows)


INCIDENTS = (
    _incident(
        "model-rate-limit",
        "The model answers 429 to two agents and a chain.",
        *("downstream_throttling", "rate_limit", _answer(429), _PLAIN),
    ),
    _incident(
        "model-quota",
        "The account at the model's provider has no credit left.",
        *("downstream_throttling", "quota", _answer(429, out_of_credit=True), _PLAIN),
    ),
    _incident(
        "model-failing-retries",
        "The model answers 503 to nodes with Retry On Fail.",
        *("downstream_failing", None, _answer(503), _RETRYING),
    ),
    _incident(
        "model-rate-limit-hidden",
        "The model answers 429 to nodes that continue on error, so every execution succeeds.",
        *("downstream_throttling", "rate_limit", _answer(429), _GOING_ON),
    ),
    _incident(
        "model-slow",
        "The model becomes eight times slower.",
        *("downstream_slow", None, slow_down, _PLAIN),
    ),
    _incident(
        "model-key-revoked",
        "The provider rejects the API key that three workflows share.",
        *("workflow_failing", "credentials", _answer(401), _PLAIN),
    ),
)
