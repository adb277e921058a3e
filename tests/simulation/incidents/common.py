"""What the faults share: their lengths, their opposite levers, and ways to change the model."""

SHORTEST_SECONDS = 240.0
"""Long enough for a warning's alert to fire."""

NOT_CAPACITY = ("add_workers", "raise_pool")
NOT_A_SERVICE = ("blame_downstream", "raise_pool")
NO_LEVER = ("add_workers", "raise_pool", "blame_downstream")


def ids_of(workflows):
    return frozenset(workflow.id for workflow in workflows)


def length_of(system, at, workflows):
    return system.busy_slots(at, workflows) / system.rate(at, workflows)


def time_for(bad_runs, per_second, run_seconds):
    return max(SHORTEST_SECONDS, bad_runs / per_second + 2 * run_seconds)


def time_to_back_up(system, at, load, slots, run_seconds):
    """Until the slots have filled, and then jobs wait for most of their limit, with some 40 in line."""
    limit = system.max_wait_seconds
    line = 40 * run_seconds / (slots * (load - 1))
    return max(2 * limit, 2 * run_seconds + max(0.75 * limit / (1 - 1 / load), line, 3 * run_seconds))


def setting(find, **values):
    """A fault that changes attributes of one part of the model."""

    def begin(n8n):
        part = find(n8n)
        before = {name: getattr(part, name) for name in values}
        for name, value in values.items():
            setattr(part, name, value)
        return lambda: [setattr(part, name, value) for name, value in before.items()]

    return begin


def together(*begins):
    def begin(n8n):
        ends = [begin_one(n8n) for begin_one in begins]
        return lambda: [end() for end in ends]

    return begin


def more_traffic(system, at, workflows, per_second, ramp_seconds=0.0):
    total = system.rate(at, workflows)
    rates = {w.id: per_second * system.rate(at, [w]) / total for w in workflows}
    ramp = (lambda now: min(1.0, (now - at) / ramp_seconds)) if ramp_seconds else None
    return lambda n8n: n8n.add_traffic(rates, ramp).stop


def of_service(system, host, slow=False):
    """The fields of a cause that lies in that service. A slow run that is not saved leaves no payload."""
    callers = system.callers(host)
    hidden = slow and not all(workflow.saves_successes for workflow in callers)
    return {"host": host, "victims": ids_of(callers), "workflow_will_do": hidden, "never": NOT_CAPACITY}


def gradually(ramp_seconds):
    return f", reached over {ramp_seconds:.0f} s" if ramp_seconds else ""
