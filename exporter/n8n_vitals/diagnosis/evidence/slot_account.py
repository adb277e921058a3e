"""The account of slot time: how many slots the load needs, and what makes that more than usual.

Slots needed = arrival rate × mean time in a slot. Each finished run stands for the time that its workflow
usually takes, so the same product at the usual pace is known too. What lies between the two is added time.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from functools import cached_property

from n8n_vitals.diagnosis.baselines.changes import Change
from n8n_vitals.diagnosis.baselines.services import COMPUTE, time_by_service
from n8n_vitals.diagnosis.baselines.usual import OVERHEAD_SECONDS, SERVICE_ERROR_RATIO
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.service_limits import rise_with_load
from n8n_vitals.diagnosis.evidence.slowdowns import Slowdown
from n8n_vitals.model.report import SlotAccount, SlotTerm
from n8n_vitals.model.units import number

TARGET_UTILISATION = 0.8
"""Waits rise steeply above this, even when the mean load still fits."""

EXPLAINS = 0.3
"""The part of all slot time from which added time, not the number of slots, is the reason for a backlog."""

MATTERS = 0.07
"""A smaller part explains nothing."""
CHANCE_ERRORS = 0.01
DATABASE_SECONDS = 0.7
"""Loading and saving a run takes this long only when the database, or the way to it, is slow."""
LONGEST_QUERIES_SECONDS = 4.0


class SlotUse:
    def __init__(self, view: BaselineView, backlog: Backlog, slowdowns: Sequence[Slowdown]) -> None:
        self._view, self._backlog, self._slowdowns = view, backlog, slowdowns
        self.pace = backlog.pace

    @cached_property
    def needed_slots(self) -> float | None:
        backlog = self._backlog
        if backlog.rates is None or backlog.slot_seconds is None:
            return None if backlog.rates is None or backlog.rates.mean_active else 0.0
        return backlog.arrivals * backlog.slot_seconds

    @cached_property
    def _claimants(self) -> dict[str, float]:
        """The holders of the slots. While there are none, as in a restart, those that will get them."""
        waiting = Counter(self._view.workflow_of(job) or "" for job in self._backlog.queue.waiting_jobs)
        return self._backlog.holders or {key: count / waiting.total() for key, count in waiting.items()}

    def share_of(self, service: str) -> float:
        """The part of all slot time that is held by the workflows that call it."""
        return sum(share for w, share in self._claimants.items() if service in time_by_service(self._view, w))

    def spent_in(self, service: str, callers: Container[str]) -> float:
        """The same for the calls of these workflows alone, with any time beyond their usual."""
        parts = [
            (share, time_by_service(self._view, w).get(service, 1.0))
            for w, share in self._claimants.items()
            if w in callers
        ]
        usual = sum(share * part for share, part in parts)
        return min(sum(share for share, _ in parts), usual + max(0.0, 1 - (self.pace or 0.0)))

    def hit_by(self, errors: Change) -> set[str]:
        """The workflows that meet these errors. A busy one that keeps its pace meets a few by chance."""
        backlog = self._backlog
        if (self.pace or 0.0) < 1 - EXPLAINS:
            return set(errors.workflows)
        seconds = backlog.queue.active * max(0.0, backlog.at - errors.since)
        runs = {
            key: seconds * share / (self._view.baselines.of(key).slot_seconds or math.inf)
            for key, share in backlog.holders.items()
        }
        return {key for key, bad in errors.workflows.items() if bad >= CHANCE_ERRORS * runs.get(key, 0.0)}

    @cached_property
    def added_shares(self) -> dict[str, float]:
        """By slow service, the part of all slot time that its slowdown adds."""
        shares: defaultdict[str, float] = defaultdict(float)
        for workflow_id, share in self._backlog.holders.items():
            parts = time_by_service(self._view, workflow_id)
            # A factor that was seen in whole runs applies to whole runs.
            added = {
                s.service: max(0.0, s.factor - 1) * (parts[s.service] if s.traced else 1.0)
                for s in self._slowdowns
                if s.service in parts and not s.held_up and s.workflow_id in (None, workflow_id)
            }
            for service, part in added.items():
                shares[service] += share * part / (1 + sum(added.values()))
        # A few of hundreds of running jobs are always long. The slots must show what the calls suggest.
        most = max(0.0, 1 - self.pace * (1 - self._pace_error)) if self.pace else 1.0
        # After a restart every run is young, and the slots show nothing yet.
        fleet_since, rates = self._backlog.log.fleet_since, self._backlog.rates
        is_older = any(
            s.change.since < fleet_since and s.change.finished >= 10 and not s.is_faint
            for s in self._slowdowns
            if s.change.confirmed
        )
        if is_older and rates and rates.departed < 2 * rates.mean_active:
            return dict(shares)
        total = sum(shares.values())
        return {name: share * min(1.0, most / total) for name, share in shares.items() if total}

    @cached_property
    def _pace_error(self) -> float:
        """As a part of the pace, with the errors of the baselines."""
        rates = self._backlog.rates
        if rates is None or not rates.usual_seconds:
            return math.inf
        variance = (OVERHEAD_SECONDS / 2 / rates.usual_seconds) ** 2 + rates.chance**2
        for workflow_id, share in self._backlog.holders.items():
            baseline = self._view.baselines.of(workflow_id)
            runs = baseline.usual.count if baseline.has_rows else baseline.occupancy.sightings
            variance += share**2 * (baseline.spread if baseline.has_rows else 1.0) / max(1.0, runs)
        return math.sqrt(variance)

    def added_inside(self, *, surely: bool) -> float:
        """The part of all slot time that is beyond the usual, and that no slow service accounts for.
        To be sure, leave out the runs that call one: a few very slow calls hardly show in its curve."""
        if self.pace is None:
            return 0.0
        slow = (s for s in self._slowdowns if s.service != COMPUTE and s.change.confirmed and s.traced)
        others = 1 - sum(self.share_of(s.service) for s in slow if surely and not (s.held_up or s.slight))
        added = sum(share for name, share in self.added_shares.items() if name != COMPUTE)
        return min(others, 1 - self.pace - added)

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
        if seconds > LONGEST_QUERIES_SECONDS and not any(use.saturated for use in self._view.pools):
            return (
                0.0  # Where runs take minutes, the two means that it is the difference of are that uncertain.
            )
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

    @property
    def is_tight(self) -> bool:
        return (self.needed_slots or 0.0) >= TARGET_UTILISATION * (self._backlog.slots or math.inf)

    @property
    def is_outnumbered(self) -> bool:
        """The arrivals would fill the slots even at their usual pace, and beyond chance."""
        backlog, rates = self._backlog, self._backlog.inflow
        filled = rates.surely_filled(backlog.arrivals, backlog.usual_seconds, rates.chance) if rates else 0.0
        return filled >= (backlog.slots or math.inf)

    @cached_property
    def limiting(self) -> dict[str, float]:
        """The slow services that make the slots too few, each with the part that it adds."""
        backlog, needed = self._backlog, self.needed_slots or 0.0
        is_clear = self.pace is None or math.log(self.pace) < -3 * self._pace_error
        confirmed = [
            s
            for s in self._slowdowns
            if s.change.confirmed and not s.held_up and (is_clear or s.proven or not s.is_faint)
        ]
        shares = {s.service: self.added_shares.get(s.service, 0.0) for s in confirmed}
        added, slots = sum(shares.values()), backlog.slots or math.inf
        # Services that slow together, and explain little of the added time, only share in what does.
        is_minor = added < min(EXPLAINS, (1 - (self.pace or 1.0)) / 2.5)
        if len(self._slowdowns) > 1 and is_minor and not any(s.proven for s in confirmed):
            return {}
        if shares.get(COMPUTE, 0.0) > added / 2:
            confirmed = [s for s in confirmed if s.service == COMPUTE or s.traced]
        is_short = needed >= slots and (backlog.present or added >= EXPLAINS)
        # If the load would not fit at the usual pace either, the larger term is the reason.
        tips = not self.is_outnumbered or needed * added >= self.term("arrivals", "slots_lost")
        holds = (is_short and added >= MATTERS) or (backlog.present and added >= EXPLAINS)
        return {
            s.service: shares[s.service]
            for s in confirmed
            if (holds and tips and shares[s.service] >= min(added, EXPLAINS) / 3)
            or (
                backlog.present
                and s.limit
                and (shares[s.service] >= MATTERS or (s.proven and s.limit.calls_at_once >= MATTERS * slots))
            )
        }

    @cached_property
    def rises(self) -> list[tuple[float, float]]:
        """How much longer runs take with today's slots in use than with fewer, as a logarithm with its error:
        by the services' curves, and by the work that is done. Curves see the quick runs first."""
        backlog, view = self._backlog, self._view
        if not self.pace:
            return []
        shares: defaultdict[str, float] = defaultdict(float)
        for workflow_id, share in backlog.holders.items():
            for name, part in time_by_service(view, workflow_id).items():
                shares[name] += share * part
        rise = variance = earlier = 0.0
        for name, share in shares.items():
            curve = view.baselines.service(name).curve
            now = curve.since(backlog.log.steady_since)
            # What was slow before is no reason to hold back only if the arrivals would be too many anyway.
            before = backlog.log.waiting_since or view.now if self.is_outnumbered else 0.0
            own, error = rise_with_load(curve, now, before)
            rise, variance = rise + share * own, variance + (share * min(error, 0.5)) ** 2
            earlier += share * (now.rise - own)
        return [(rise, math.sqrt(variance)), (-math.log(self.pace) - earlier, self._pace_error)]

    @property
    def rare_runs(self) -> float:
        """Where times vary widely, rare and very long runs take slot time that a baseline has not seen."""
        spreads = (
            (share, self._view.baselines.of(key).spread) for key, share in self._backlog.holders.items()
        )
        return sum(share * min(0.1, max(0.0, spread - 0.05)) for share, spread in spreads)

    @property
    def may_hold_retries(self) -> bool:
        """A service that takes much of the slot time has begun to answer with errors."""
        suspected = (
            (name, service.failures.suspected) for name, service in self._view.baselines.services.items()
        )
        return any(
            change
            and change.bad >= 2 * SERVICE_ERROR_RATIO * change.runs
            and self.spent_in(name, self.hit_by(change)) >= EXPLAINS
            for name, change in suspected
        )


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
        if term.kind != "slots_lost" and abs(term.slots) >= 0.03 * account.needed_slots
    ]
    text = f"The load needs {account.needed_slots:g} slots"
    if parts:
        text += f", against {account.usual_slots:g} usually: {', '.join(parts)}"
    lost = next((term.slots for term in account.terms if term.kind == "slots_lost"), 0)
    return text + (f". Workers with {number(lost)} slots have gone" if lost else "")
