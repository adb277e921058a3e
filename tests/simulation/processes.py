"""The model's processes, as Redis, PostgreSQL and their own URLs show them."""

from n8n_vitals.model.readings.connections import Client, Limit, Probe, ProbesReading, SessionsReading
from n8n_vitals.model.readings.queue import FleetReading, Instance
from tests.simulation.system import MONDAY, WEEK

VERSIONS = {1: "1.123.81", 2: "2.40.7"}
PING_SECONDS = 2.0
QUICK_LOOKS = 9
HEARTBEAT_SECONDS, ENTRY_LIFE_SECONDS = 30.0, 60.0
HEAP_BYTES, GARBAGE_BYTES = 200 * 2**20, 60 * 2**20


def fleet_of(n8n):
    now, instances = n8n.env.now, []
    if n8n.system.n8n_major > 1:
        workers = sorted(n8n.workers + n8n.dead_workers, key=lambda worker: worker.number)
        processes = [("main", 0, MONDAY - WEEK, now)]
        processes += [("worker", w.number, w.started, w.died or now) for w in workers]
        for role, number, started, alive_at in processes:
            beat = alive_at - (alive_at - started) % HEARTBEAT_SECONDS
            if now - beat < ENTRY_LIFE_SECONDS:
                name = f"{role}-{number}/0"
                instances.append(Instance(name, role, VERSIONS[2], started, round(beat, 3), role == "main"))
    oldest = max((now - worker.started for worker in n8n.workers), default=None)
    return FleetReading(1, 0, len(n8n.workers), tuple(instances), oldest_worker_seconds=oldest, leaders=1)


def _address(number):
    return f"10.0.{number // 250}.{number % 250 + 1}"


def sessions_of(n8n, random):
    pools = {0: n8n.main_pool} | {worker.number: worker.pool for worker in n8n.workers}
    clients = [_client(number, pool, n8n.env.now, random.random) for number, pool in sorted(pools.items())]
    clients.append(Client("vitals", "n8n-vitals", "10.1.0.1", "n8n", "vitals", 2, {"idle": 2}))
    limit = max(100, 5 * n8n.system.pool_size * (n8n.system.workers + 1))
    return SessionsReading(
        max_connections=limit,
        limits=(Limit("server", limit - 3, sum(client.sessions for client in clients)),),
        clients=tuple(clients),
        longest_seconds={"idle": PING_SECONDS},
        n8n_user="n8n",
        database="n8n",
    )


def _client(number, pool, now, random):
    """A connection in use is between two statements: the server sees it idle for under a round trip."""
    trip = pool.round_trip_seconds
    size, busy = len(pool.free_at), sum(free_at > now for free_at in pool.free_at)
    quiet = random() * trip if busy else min(now - max(pool.free_at), random() * PING_SECONDS)
    if busy == size:
        looks = [now + 0.02 * look for look in range(QUICK_LOOKS)]
        idle = tuple(max(at - pool.free_at[0], trip * max(random(), random())) for at in looks)
    else:
        looks, idle = [now], (max(quiet, min(now - pool.free_at[0], PING_SECONDS * (1 + random()))),)
    turnarounds = tuple(trip * random() for at in looks for free_at in pool.free_at if free_at > at)
    states = {"idle": size - busy // 2} | ({"idle in transaction": busy // 2} if busy > 1 else {})
    return Client("n8n", "", _address(number), "n8n", "n8n", size, states, 0, quiet, idle, turnarounds)


def live_heap_bytes(worker, now):
    since, bytes_per_second = worker.leak
    return HEAP_BYTES + (now - since) * bytes_per_second


def probes_of(n8n, random):
    probes = []
    for worker in sorted(n8n.workers, key=lambda worker: worker.number):
        heap = round(live_heap_bytes(worker, n8n.env.now) + random.random() * GARBAGE_BYTES)
        memory = {"heap_bytes": heap, "resident_bytes": heap + HEAP_BYTES, "started_stamp": worker.started}
        probes.append(Probe(f"{_address(worker.number)}:5678", True, True, **memory))
    return ProbesReading(tuple(probes))
