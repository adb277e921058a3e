"""Redis as it is really run. Where it matters, n8n's own Bull fills the queue."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis

from lab import install
from lab.processes import Process, free_port, wait_for
from lab.servers import Redis
from tests.collectors.staging import PASSWORD, Bull, allow

pytestmark = pytest.mark.servers

JOBS = [(100, 5000), *[(50, 1000)] * 6, (100, 2000)]
"""Two slots take two callers' jobs, which leaves the oldest job behind four younger ones."""


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def real_bull(stack, tmp_path):
    """Starts a worker with two slots, and JOBS."""

    def start(**options):
        script = Path(__file__).with_name("real_bull.js")
        options = json.dumps({"prefix": "bull", "concurrency": 2, "jobs": JOBS} | options)
        modules = {"NODE_PATH": str(install.n8n().parents[2])}
        stack.callback(Process([install.node(), script, options], tmp_path / "log", env=modules).kill)

    return start


def assert_sees_the_jobs(watching, name="jobs"):
    def settled():
        reading = watching.samples("redis")["queue"].reading
        queues = [q for q in reading.queues if q.name == name] if reading else []
        return [q for q in queues if q.workers and sum(bool(job.worker) for job in q.active_jobs) == 2]

    wait_for(settled, "the worker to take its jobs")
    [queue] = settled()
    assert (queue.workers, queue.active, queue.waiting_by_priority) == (1, 2, {50: 4, 100: 2})
    assert queue.oldest_wait_by_priority == pytest.approx({100: 5000, 50: 1000}, abs=120)
    assert [job.execution_id for job in queue.active_jobs] == [2, 3]
    assert len({job.worker for job in queue.active_jobs}) == 1


def test_another_db_and_prefix_under_the_shipped_acl(redis_server, real_bull, watch):
    real_bull(redis={"host": redis_server.host, "port": redis_server.port, "db": 5}, prefix="n8n:prod")
    place = {"QUEUE_BULL_REDIS_DB": "5", "QUEUE_BULL_PREFIX": "n8n:prod"}
    assert_sees_the_jobs(watch(allow(redis_server, "~n8n:prod:*") | place))


def test_a_wrong_prefix_under_the_shipped_acl_is_no_missing_grant(redis_server, bull, watch):
    bull.listen("worker"), bull.add()
    watching = watch(allow(redis_server) | {"QUEUE_BULL_PREFIX": "staging"})
    reading = watching.samples("redis")["queue"].reading
    assert (reading.queues, reading.elsewhere) == ((), ("QUEUE_BULL_PREFIX=bull",))

    with Bull(bull.client, "staging").listen("worker"):
        assert "~staging:*" in watching.samples("redis")["queue"].failure.message


def test_a_worker_pool_under_the_name_that_n8n_gives_it(redis_server, real_bull, on_redis):
    real_bull(redis={"host": redis_server.host, "port": redis_server.port}, pool="gpu-large")
    assert_sees_the_jobs(on_redis, "jobs-gpu-large")


def test_the_shipped_acl_leaves_no_gap_and_allows_no_write(redis_server, bull, on_redis):
    bull.listen("main"), bull.listen("worker"), bull.add(), bull.add(50), bull.take()
    assert [(s.failure, s.gaps) for s in on_redis.samples("redis").values()] == [(None, ())] * 3
    assert bull.client.acl_log() == []
    ours = redis.Redis(redis_server.host, redis_server.port, username="n8n-vitals", password=PASSWORD)
    for command in ("DEL bull:jobs:wait", "FLUSHDB", "GET n8n:cache:x", "HGETALL bull:jobs:1", "PUBLISH a b"):
        with pytest.raises(redis.exceptions.NoPermissionError):
            ours.execute_command(*command.split())


@pytest.mark.parametrize("server_password", ["p@ss #$1 'x", None])
def test_a_password_works_whether_or_not_the_server_wants_one(watch, server_password):
    with Redis(password=server_password) as server:
        Bull(server.client()).add()
        assert watch(server.env() | {"QUEUE_BULL_REDIS_PASSWORD": "p@ss #$1 'x"}).queue().waiting == 1


def test_a_unix_socket(watch):
    server = Redis(password=PASSWORD)
    server.arguments = ["--unixsocket", str(server.folder / "socket")]
    with server:
        Bull(server.client(2)).add()
        url = f"unix://:{PASSWORD}@{server.folder}/socket?db=2"
        assert watch({"VITALS_REDIS_URL": url}).queue().waiting == 1


def test_client_and_config_renamed_away_as_managed_services_do(real_bull, watch):
    with Redis(["--rename-command", "CLIENT", "", "--rename-command", "CONFIG", ""]) as server:
        real_bull(redis={"host": server.host, "port": server.port})
        watching = watch(server.env())
        assert_sees_the_jobs(watching)
        samples = watching.samples("redis")
    assert [gap.name for gap in samples["queue"].gaps] == ["redis_client_list"]
    assert samples["redis"].reading.eviction_policy == "noeviction"


@pytest.mark.parametrize(
    ("denied", "gap", "workers"),
    [
        ("-client", "redis_client_list", 1),
        ("-pubsub", "redis_pubsub", 1),
        ("-info", "redis_info", 1),
        ("-smembers", "redis_registry", 1),
        ("-pubsub -client", "redis_pubsub", None),
    ],
)
def test_a_denied_command_costs_only_its_own_figures(redis_server, bull, watch, denied, gap, workers):
    bull.listen("main"), bull.listen("worker"), bull.add()
    named = redis.Redis(redis_server.host, redis_server.port, client_name="bull:am9icw==")
    named.ping()
    watching = watch(allow(redis_server, *denied.split()))
    samples = watching.samples("redis")
    [queue] = samples["queue"].reading.queues
    assert (queue.waiting, queue.workers, samples["fleet"].reading.mains != 0) == (1, workers, True)
    gaps = {found.name: found.remedy for sample in samples.values() for found in sample.gaps}
    assert gap in gaps
    for remedy in gaps.values():
        bull.client.execute_command(*remedy.split())
    assert [sample.gaps for sample in watching.samples("redis").values()] == [()] * 3


def with_tls(certificates, name="server", *, client_certificates=False):
    """A server, and the variables for its TLS port."""
    port = str(free_port())
    options = {
        "port": port,
        "cert-file": certificates / f"{name}.crt",
        "key-file": certificates / f"{name}.key",
        "ca-cert-file": certificates / "ca.crt",
        "auth-clients": "yes" if client_certificates else "no",
    }
    server = Redis([str(part) for key, value in options.items() for part in (f"--tls-{key}", value)])
    return server, server.env() | {"QUEUE_BULL_REDIS_PORT": port, "QUEUE_BULL_REDIS_TLS": "true"}


def test_tls_verifies_the_server_unless_told_not_to(certificates, watch):
    server, environment = with_tls(certificates)
    with server:
        Bull(server.client()).add()
        trusted = {"NODE_EXTRA_CA_CERTS": str(certificates / "ca.crt")}
        assert watch(allow(server) | environment | trusted).queue().waiting == 1
        careless = {"QUEUE_BULL_REDIS_TLS_VALIDATE_CERTIFICATE": "false", "NODE_EXTRA_CA_CERTS": "/nowhere"}
        assert watch(environment | careless).queue().waiting == 1
        for wrong in (
            {"NODE_EXTRA_CA_CERTS": str(certificates / "stranger.crt")},
            {"NODE_EXTRA_CA_CERTS": "/nowhere"},
            {"QUEUE_BULL_REDIS_TLS": "false"},
            trusted | {"QUEUE_BULL_REDIS_PORT": str(server.port)},
        ):
            assert (
                "QUEUE_BULL_REDIS_TLS" in watch(environment | wrong).samples("redis")["queue"].failure.message
            )


def test_tls_to_a_certificate_of_another_name(certificates, watch):
    server, environment = with_tls(certificates, "named")
    environment["NODE_EXTRA_CA_CERTS"] = str(certificates / "ca.crt")
    with server:
        Bull(server.client()).add()
        assert "mismatch" in watch(environment).samples("redis")["queue"].failure.message
        assert watch(environment | {"QUEUE_BULL_REDIS_TLS_SERVERNAME": "cache.internal"}).queue().waiting == 1


def test_tls_with_a_client_certificate_in_our_url(certificates, watch):
    server, environment = with_tls(certificates, client_certificates=True)
    url = f"rediss://127.0.0.1:{environment['QUEUE_BULL_REDIS_PORT']}?ssl_ca_certs={certificates}/ca.crt"
    with server:
        Bull(server.client()).add()
        assert (
            "VITALS_REDIS_URL" in watch({"VITALS_REDIS_URL": url}).samples("redis")["queue"].failure.message
        )
        url += f"&ssl_certfile={certificates}/client.crt&ssl_keyfile={certificates}/client.key"
        assert watch({"VITALS_REDIS_URL": url}).queue().waiting == 1


@pytest.fixture
def cluster(stack):
    """Three primaries. The first holds the slot of `{bull}`, and the last that of n8n's registry."""
    options = ["--cluster-enabled", "yes", "--cluster-allow-replica-migration", "no", "--cluster-port"]
    buses = [free_port() for _ in range(3)]
    nodes = [stack.enter_context(Redis([*options, str(bus)])) for bus in buses]
    commands = [node.client().execute_command for node in nodes]
    queue, registry = (commands[0]("CLUSTER", "KEYSLOT", key) for key in ("{bull}", "{instance:}"))
    rest = sorted(set(range(16384)) - {queue, registry})
    for command, slots in zip(commands, ([queue], rest, [registry]), strict=True):
        command("CLUSTER", "ADDSLOTS", *slots)
        for node, bus in zip(nodes, buses, strict=True):
            command("CLUSTER", "MEET", node.host, node.port, bus)

    def formed(command):
        return {"cluster_state:ok", "cluster_slots_ok:16384"} <= set(command("CLUSTER", "INFO").split())

    wait_for(lambda: all(map(formed, commands)), "the cluster to form")
    return nodes


def test_a_cluster_is_read_across_its_nodes_and_past_a_dead_one(cluster, real_bull, watch):
    holder, other, last = cluster
    login, *_ = map(allow, cluster)
    real_bull(cluster=[{"host": other.host, "port": other.port}], prefix="{bull}")
    seeds = {"QUEUE_BULL_REDIS_CLUSTER_NODES": ",".join(f"{node.host}:{node.port}" for node in (other, last))}
    watching = watch(login | seeds)
    assert_sees_the_jobs(watching)

    entry = {"instanceKey": "a", "hostId": "main-a", "instanceType": "main", "version": "2.40.7"}
    last.client().set("n8n:{instance:}a", json.dumps(entry))
    last.client().sadd("n8n:{instance:}members", "n8n:{instance:}a")
    main = Bull(other.client(), "{bull}").listen("main")
    samples = watching.samples("redis")
    assert (samples["fleet"].reading.mains, samples["fleet"].reading.instances[0].version) == (1, "2.40.7")
    assert [sample.gaps for sample in samples.values()] == [()] * 3
    main.close()

    not_told = watch(login | {"QUEUE_BULL_REDIS_PORT": str(holder.port)}).samples("redis")["queue"]
    assert "QUEUE_BULL_REDIS_CLUSTER_NODES" in not_told.failure.message

    other.kill()
    sample = watching.samples("redis")["queue"]
    [queue] = sample.reading.queues
    assert (queue.waiting, queue.workers, [gap.name for gap in sample.gaps]) == (
        6,
        None,
        ["redis_cluster_node"],
    )


def test_a_clusters_queue_is_followed_to_another_node(cluster, watch):
    holder, other, _ = (node.client() for node in cluster)
    watching = watch({"QUEUE_BULL_REDIS_CLUSTER_NODES": f"127.0.0.1:{cluster[0].port}"})
    Bull(holder, "{bull}").add()
    assert watching.queue().waiting == 1
    slot = holder.execute_command("CLUSTER", "KEYSLOT", "{bull}")
    source, target = (client.execute_command("CLUSTER", "MYID") for client in (holder, other))
    other.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source)
    holder.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target)
    holder.migrate("127.0.0.1", cluster[1].port, holder.keys(), 0, 30_000)
    for client in (holder, other):
        client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target)
    Bull(other, "{bull}").add()
    queue = watching.queue()
    assert (queue.waiting, queue.arrived) == (2, 1)
