"""The account of slot time, laid out as one bar and as the sum beneath it."""

from collections.abc import Mapping
from dataclasses import dataclass

from n8n_vitals.model.report import Flow, SlotAccount
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals_dashboard import words

PATTERNS = 4
"""As many as slots.css has for terms that add slots."""


@dataclass(frozen=True, slots=True)
class Part:
    text: str
    slots: float
    start: float
    """Where it begins on the bar, in slots. A part that saves slots runs back from there."""
    pattern: str


@dataclass(frozen=True, slots=True)
class Bar:
    queue: str
    flow: Flow | None
    parts: list[Part]
    """The usual slots, then the terms that add slots, then those that save some."""
    needed: float
    lost: float
    digits: int

    @property
    def available(self) -> int | None:
        return self.flow.slots if self.flow else None

    @property
    def reach(self) -> float:
        """Where the parts that add slots end."""
        return sum(part.slots for part in self.parts if part.slots > 0)

    def percent(self, slots: float) -> float:
        """Of the bar's width."""
        return round(100 * max(0.0, slots) / (max(self.reach, self.available or 0) or 1), 2)


def bars(snapshot: Snapshot) -> list[Bar]:
    flows, names = {flow.queue: flow for flow in snapshot.report.flows}, snapshot.workflow_names()
    accounts = snapshot.report.slot_accounts
    return [_bar(one, flows.get(one.queue), names) for one in accounts if one.needed_slots or one.terms]


def _bar(account: SlotAccount, flow: Flow | None, names: Mapping[str, str]) -> Bar:
    """The running total is what is rounded, so that the figures still add up as they are shown."""
    digits = 1 if max(account.usual_slots, account.needed_slots) >= 1 else 3
    total, needed = account.usual_slots, round(account.needed_slots, digits)
    parts = [Part("Needed for the usual load", round(total, digits), 0, "usual")]

    def add(texts: tuple[str, ...], after: float, service: str = "") -> None:
        start = round(total, digits)
        if change := round(round(after, digits) - start, digits):
            pattern = "saved" if change < 0 else f"added-{(len(parts) - 1) % PATTERNS}"
            parts.append(Part(texts[change < 0].format(service=service), change, start, pattern))

    for term in sorted(account.terms, key=lambda term: term.slots < 0):
        if term.kind != "slots_lost":
            add(
                words.SLOT_TERMS[term.kind], total + term.slots, words.service_name(term.service or "", names)
            )
            total += term.slots
    add(("Smaller changes",) * 2, needed)
    lost = sum(term.slots for term in account.terms if term.kind == "slots_lost")
    return Bar(account.queue, flow, parts, needed, lost, digits)
