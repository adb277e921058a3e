"""The account of slot time: how many slots the load needs, and what makes that more than usual.

Slots needed = arrival rate × mean time in a slot. Each finished run stands for the time that its workflow
usually takes, so the same product at the usual pace is known too. What lies between the two is added time.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from n8n_vitals.diagnosis.baselines import SERVICE_ERROR_RATIO, Service
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.queue_log import ENOUGH_JOBS
from n8n_vitals.diagnosis.evidence.services import COMPUTE, time_by_service
from n8n_vitals.diagnosis.evidence.slowdowns import Slowdown
from n8n_vitals.diagnosis.view import View
from n8n_vitals.model.report import SlotAccount, SlotTerm
from n8n_vitals.model.units import number

TARGET_UTILISATION = 0.8
"""Waits rise steeply above this, even when the mean load still fits."""

EXPLAINS = 0.3
"""The part of all slot time from which added time, not the number of slots, is the reason for a backlog."""

DATABASE_SECONDS = 0.7
"""Loading and saving a run takes this long only when the database, or the way to it, is slow."""


class SlotUse:
    def __init__(self, view: View, backlog: Backlog, slowdowns: Sequence[Slowdown]) -> None:
        self._view, self._backlog, self._slowdowns = view, backlog, slowdowns

    @cached_property
    def needed_slots(self) -> float | None:
        backlog = self._backlog
        if backlog.rates is None or backlog.slot_seconds is None:
            return None if backlog.rates is None or backlog.rates.mean_active else 0.0
        return backlog.arrivals * backlog.slot_seconds

    @cached_property
    def pace(self) -> float | None:
        """The usual time of the finished runs ÷ the slot time spent: 1 as usual, and 0.25 four times slower.

        Runs that hang or have not finished yet lower it, and it needs neither rows nor payloads."""
        rates = self._backlog.rates
        unknown = sum(
            share for w, share in self._backlog.holders.items() if not self._view.baselines.of(w).slot_seconds
        )
        if rates is None or rates.usual_seconds is None or not rates.slot_seconds or unknown > EXPLAINS:
            return None
        return rates.usual_seconds / rates.slot_seconds

    def share_of(self, service: str) -> float:
        """The part of all slot time that is held by the workflows that call it."""
        holders = self._backlog.holders.items()
        return sum(share for w, share in holders if service in time_by_service(self._view, w))

    def spent_in(self, service: str) -> float:
        """The same for its calls alone, with any time that its callers take beyond their usual."""
        holders = self._backlog.holders.items()
        usual = sum(share * time_by_service(self._view, w).get(service, 0.0) for w, share in holders)
        return min(self.share_of(service), usual + max(0.0, 1 - (self.pace or 0.0)))

    @cached_property
    def added_shares(self) -> dict[str, float]:
        """By slow service, the part of all slot time that its slowdown adds."""
        shares: defaultdict[str, float] = defaultdict(float)
        # A few of hundreds of running jobs are always long. Many that finish as usual outweigh them.
        rates = self._backlog.rates
        usual = rates is not None and rates.departed >= 3 * ENOUGH_JOBS and (self.pace or 0.0) >= 0.75
        slowdowns = [s for s in self._slowdowns if not usual or (s.change.confirmed and len(s.traced) >= 3)]
        for workflow_id, share in self._backlog.holders.items():
            parts = time_by_service(self._view, workflow_id)
            # A factor that was seen in whole runs applies to whole runs.
            added = {
                s.service: max(0.0, s.factor - 1) * (parts[s.service] if s.traced else 1.0)
                for s in slowdowns
                if s.service in parts and not s.held_up and s.workflow_id in (None, workflow_id)
            }
            for service, part in added.items():
                shares[service] += share * part / (1 + sum(added.values()))
        return dict(shares)

    @property
    def added_inside(self) -> float:
        """The part of all slot time that is beyond the usual, and that no slow service accounts for."""
        if self.pace is None:
            return 0.0
        return 1 - self.pace - sum(share for name, share in self.added_shares.items() if name != COMPUTE)

    @cached_property
    def database_seconds(self) -> float:
        """What n8n's own queries add to a job, if that is much and can be told from a slow run."""
        backlog, rates = self._backlog, self._backlog.rates
        unsaved = sum(
            share for w, share in backlog.holders.items() if not self._view.baselines.of(w).has_rows
        )
        if (
            rates is None
            or rates.departed < 2 * rates.mean_active
            or unsaved > EXPLAINS
            or not backlog.present
        ):
            return 0.0
        seconds = rates.overhead_seconds
        return seconds if seconds >= max(DATABASE_SECONDS, EXPLAINS * (rates.slot_seconds or 0.0)) else 0.0

    @cached_property
    def lost_slots(self) -> int:
        backlog = self._backlog
        if backlog.queue.workers is None:
            return 0
        return max(0, backlog.log.workers_before - backlog.queue.workers) * backlog.concurrency.value

    @cached_property
    def account(self) -> SlotAccount | None:
        backlog, needed = self._backlog, self.needed_slots
        if needed is None:
            return None
        usual = backlog.log.usual_slots(backlog.at)
        slow = sum(self.added_shares.values())
        # Until slow runs finish, their ages tell more than the count of finished runs does.
        added = needed * max(slow, 1 - min(1.0, self.pace or 1.0))
        terms = [
            SlotTerm("compute", needed * share)
            if name == COMPUTE
            else SlotTerm("service", needed * share, name)
            for name, share in self.added_shares.items()
        ]
        database = min(backlog.arrivals * self.database_seconds, added - needed * slow)
        terms.append(SlotTerm("database", database))
        more = needed - added - (needed - added if usual is None else usual)
        rest = added - needed * slow - database
        terms += [
            SlotTerm("arrivals", more * bool(self.pace)),
            SlotTerm("unassigned", rest + more * (not self.pace)),
        ]
        terms = [SlotTerm(term.kind, round(term.slots, 1), term.service) for term in terms]
        usual = round(needed, 1) - sum(term.slots for term in terms)
        terms.append(SlotTerm("slots_lost", self.lost_slots))
        shown = tuple(sorted((term for term in terms if term.slots), key=lambda term: -term.slots))
        account = SlotAccount(backlog.name, max(0.0, round(usual, 1)), round(needed, 1), shown)
        return SlotAccount(
            account.queue, account.usual_slots, account.needed_slots, shown, _sentence(account)
        )

    def term(self, *kinds: str) -> float:
        return sum(term.slots for term in self.account.terms if term.kind in kinds) if self.account else 0.0

    @cached_property
    def at_usual_pace(self) -> bool:
        """Whether the runs in the slots are shown to take their usual time, so that more slots would help."""
        backlog, pace = self._backlog, self.pace
        if pace is None or backlog.rates is None or sum(self.added_shares.values()) >= EXPLAINS:
            return False
        if not backlog.turned_over or backlog.rates.departed < min(ENOUGH_JOBS / 2, 2 * (backlog.slots or 1)):
            return False
        erring = (name for name, service in self._view.baselines.services.items() if _errs_often(service))
        if any(self.spent_in(name) >= EXPLAINS for name in erring):
            return False  # Its usual time may have been learned from retries.
        no_past = backlog.log.usual_slots(backlog.at) is None
        short_anyway = no_past and (self.needed_slots or 0.0) * pace >= (backlog.slots or 0)
        more_work = self.term("arrivals", "slots_lost") >= self.term("service", "compute", "unassigned")
        return pace >= 0.85 or (pace >= 0.6 and (short_anyway or more_work))


def _errs_often(service: Service) -> bool:
    change = service.failures.suspected
    return change is not None and change.bad >= 2 * SERVICE_ERROR_RATIO * change.runs


def _sentence(account: SlotAccount) -> str:
    reasons = {
        "arrivals": ("more runs arrive", "fewer runs arrive"),
        "compute": ("nodes take longer to compute", ""),
        "database": ("n8n waits longer for its database", ""),
        "unassigned": ("of reasons that are not known", "of reasons that are not known"),
    }
    parts = [
        f"{abs(term.slots):g} {'more' if term.slots > 0 else 'fewer'} because "
        + (f"{term.service} takes longer" if term.service else reasons[term.kind][term.slots < 0])
        for term in account.terms
        if term.kind != "slots_lost"
    ]
    text = f"The load needs {account.needed_slots:g} slots"
    if parts:
        text += f", against {account.usual_slots:g} usually: {', '.join(parts)}"
    lost = next((term.slots for term in account.terms if term.kind == "slots_lost"), 0)
    return text + (f". Workers with {number(lost)} slots have gone" if lost else "")
