"""How large the pool of each n8n process is. Main often has a larger one than the workers.

A process's own gauge wins, then the settings. Failing both, a process that holds more connections than n8n's
default shows that its pool is at least that large.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from n8n_vitals.diagnosis.readings.clients import identity, lively_clients, n8n_clients
from n8n_vitals.diagnosis.readings.view import View
from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.connections import Client, SessionsReading, roles_by_address

REMEMBERED_SECONDS = 300

Identity = tuple[str, str]


@dataclass(frozen=True, slots=True)
class PoolSizes:
    by_role: dict[str, Figure]
    """What a process of that role has, and so what one more would have."""
    by_client: dict[Identity, Figure]
    """Empty unless each process has an address or a name of its own."""

    def of(self, client: Client) -> Figure | None:
        return self.by_client.get(identity(client))


def measure_pool_sizes(view: View, processes: Mapping[str, int] | None, is_pooled: bool) -> PoolSizes:
    default, roles = view.deployment.pool_size, roles_by_address(view.probes, view.fleet)
    counts = {"main": 1} | dict(processes or {})
    gauges = _gauges(view, counts, roles)
    told = {role: Figure(size, "configured") for role, size in view.deployment.pool_size_by_role.items()}
    known = {role: default for role in counts if default.origin != "assumed"} | told | gauges
    known = {role: size for role, size in known.items() if role in counts}
    readings = [] if is_pooled or processes is None else view.recent(SessionsReading, REMEMBERED_SECONDS)
    processes_in_all = sum(counts.values())
    apart = [one for one in view.recent(SessionsReading, 60) if len(lively_clients(one)) >= processes_in_all]
    are_distinct = bool(readings and apart)
    # Sessions that are abandoned behind a lock prove nothing about the pool.
    readings = [one for one in readings if not any(client.lock_waits for client in one.clients)]

    # A process that has just lost its sessions still has its place, or another's pool would be taken for it.
    placed = _most_held(apart[-1], readings) if are_distinct else {}
    held = _most_held(view.sessions, readings) if are_distinct and view.sessions else {}
    shown = _by_role(placed, roles, counts, known) if are_distinct else _shares(readings, counts, known)
    grown = {role: size for role, size in shown.items() if size > default.value}
    by_role = {}
    for role in counts:
        if role in known:
            by_role[role] = known[role]
        elif "main" in gauges and (role in grown or "main" not in grown):
            # Most deployments give every process the same setting, and nothing here speaks against that.
            by_role[role] = Figure(max(gauges["main"].value, grown.get(role, 0)))
        elif role in grown:
            by_role[role] = Figure(grown[role], "observed" if are_distinct else "assumed")
        else:
            by_role[role] = default

    def own(client: Identity) -> Figure:
        role = roles.get(client[0])
        possible = [role] if role in counts else [role for role in counts if counts[role]]
        sizes = sorted((by_role[role] for role in possible or counts), key=lambda size: size.value)
        larger = sizes[-1] if known.keys() >= set(possible) else Figure(held[client], "observed")
        return next((size for size in sizes if size.value >= held[client]), larger)

    return PoolSizes(by_role, {client: own(client) for client in held})


def _gauges(view: View, counts: Mapping[str, int], roles: Mapping[str, str]) -> dict[str, Figure]:
    sizes: dict[str, int] = {}
    probes = view.probes.probes if view.probes else ()
    # Where Redis and the probes know workers by the same addresses, any other process is no worker.
    knows_workers = counts.get("webhook") and any(roles.get(probe.host) == "worker" for probe in probes)
    for probe in probes:
        if view.regular or probe.role == "main":
            possible = ["main"]
        elif probe.host in roles:
            possible = ["worker"]
        else:
            possible = ["webhook"] if knows_workers else ["webhook", "worker"]
        for role in possible if probe.pool_max else ():
            sizes[role] = max(sizes.get(role, 0), probe.pool_max or 0)
    return {role: Figure(size, "observed") for role, size in sizes.items()}


def _most_held(present: SessionsReading, readings: Sequence[SessionsReading]) -> dict[Identity, int]:
    held = {identity(client): 0 for client in n8n_clients(present)}
    for client in (client for reading in readings for client in lively_clients(reading)):
        if identity(client) in held:
            held[identity(client)] = max(held[identity(client)], client.sessions)
    return held


def _by_role(
    held: Mapping[Identity, int],
    roles: Mapping[str, str],
    counts: Mapping[str, int],
    known: Mapping[str, Figure],
) -> dict[str, int]:
    """What the processes of each role have been seen to hold."""
    groups = {role: [most for (at, _), most in held.items() if roles.get(at) == role] for role in counts}
    rest = sorted((most for (at, _), most in held.items() if at not in roles), reverse=True)
    for role in sorted(counts, key=lambda role: (role not in known, role != "worker")):
        seats = min(len(rest), max(0, counts[role] - len(groups[role])))
        starts = range(len(rest) - seats + 1)
        if role in known:
            start = next((at for at in starts if seats and rest[at] <= known[role].value), starts[-1])
        elif role == "worker" and seats:
            # Workers are alike. In doubt they get the larger pools, so that too many are never advised.
            start = min(starts, key=lambda at: rest[at] - rest[at + seats - 1])
        else:
            start = 0
        groups[role] += rest[start : start + seats]
        del rest[start : start + seats]
    # The second largest: one of several may have a setting of its own, or a Postgres node's connections.
    return {role: sorted(group)[-2:][0] for role, group in groups.items() if group}


def _shares(
    readings: Sequence[SessionsReading], counts: Mapping[str, int], known: Mapping[str, Figure]
) -> dict[str, int]:
    """Processes that share an address cannot be told apart, so those of unknown size get equal shares."""
    total = sum(client.sessions for reading in readings[-1:] for client in lively_clients(reading))
    unknown = sum(count for role, count in counts.items() if role not in known)
    each = (total - sum(counts[role] * size.value for role, size in known.items())) // max(1, unknown)
    return {role: each for role in counts if role not in known} | (
        {"main": known["main"].value} if "main" in known and total >= known["main"].value else {}
    )


def beyond_pools(sizes: PoolSizes, processes: Mapping[str, int], clients: Sequence[Client]) -> int:
    """What n8n's login holds now on top of the pools. A pool that is not full makes up for no other."""
    pools = sorted(
        (sizes.by_role[role].value for role in processes for _ in range(processes[role])), reverse=True
    )
    held = sorted((client.sessions for client in clients), reverse=True)
    over = (
        sum(max(0, count - size) for count, size in zip(held, pools, strict=False)) if sizes.by_client else 0
    )
    return max(over, sum(held) - sum(pools))
