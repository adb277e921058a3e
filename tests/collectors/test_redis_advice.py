"""From a real Redis to a finding or a remedy, and its commands through a real shell and redis-cli."""

import os
import re

import pytest
import redis

from lab import install
from n8n_vitals.model.readings.queue import RedisReading
from n8n_vitals.settings import load_settings, read_environment
from n8n_vitals_cli.terminal import render
from tests.collectors.staging import PASSWORD, Bull, allow
from tests.diagnosis.watch import Watch, advice, queue
from tests.ops.files import run

pytestmark = pytest.mark.servers

AWKWARD_PREFIXES = ["my queue", "a;touch b $(id) `id`", "it's", 'q*[1]?\\"']


def shell(script, folder=None):
    path = f"{install.conda('redis-server')}:{os.defpath}"
    return run("bash", "-ec", script, env={"PATH": path}, cwd=folder)


def diagnosed(settings, reading):
    fields = ("queue_prefix", "redis_db", "redis_server")
    watch = Watch(**{name: getattr(settings.deployment, name) for name in fields})
    return watch.see(reading, seconds=15).findings[0]


def not_found(watching):
    sample = watching.samples("redis")["queue"]
    return diagnosed(watching.settings, sample.reading), sample.gaps


@pytest.mark.parametrize("others", [[], ["aaa", "zzz"], None])
def test_a_typo_gets_the_real_prefix_and_no_grant(redis_server, watch, others):
    for prefix in () if others is None else ("bull", *others):
        Bull(redis_server.client(), prefix).add()
    watching = watch(allow(redis_server, "-info") | {"QUEUE_BULL_PREFIX": "bul"})
    finding, [gap] = not_found(watching)

    assert "~bul:" not in repr(watching.samples("redis")) + advice(finding)
    if others is not None:
        assert (gap.remedy, *finding.commands) == ("QUEUE_BULL_PREFIX=bull",) * 2


@pytest.mark.parametrize("prefix", AWKWARD_PREFIXES)
def test_the_offered_settings_mean_the_same_in_a_shell(redis_server, watch, tmp_path, prefix):
    Bull(redis_server.client(2), prefix).add()
    finding, [gap] = not_found(watch(redis_server.env()))
    [settings] = finding.commands

    shown = 'printf "%s|%s" "$QUEUE_BULL_REDIS_DB" "$QUEUE_BULL_PREFIX"'
    assert shell(f"{settings}\n{shown}", tmp_path) == f"2|{prefix}"
    assert gap.remedy == settings and not list(tmp_path.iterdir())


def test_the_offered_settings_find_the_queue_from_an_env_file(redis_server, watch, tmp_path):
    Bull(redis_server.client(2), "my $QUEUE #1").add()
    finding, _ = not_found(watch(redis_server.env()))
    (tmp_path / "env").write_text(finding.commands[0])
    fixed = {name: value for name, value in read_environment(tmp_path / "env").items() if "QUEUE_" in name}
    assert watch(redis_server.env() | fixed).queue().waiting == 1


@pytest.mark.parametrize(("prefix", "commands"), [("bull", ()), ("prod", ("QUEUE_BULL_PREFIX=prod",))])
def test_a_wrong_db_in_the_url_is_mended_in_the_url(redis_server, watch, prefix, commands):
    Bull(redis_server.client(2), prefix).add()
    allow(redis_server)
    finding, [gap] = not_found(watch({"VITALS_REDIS_URL": redis_server.url("n8n-vitals", PASSWORD, db=5)}))

    for text in (finding.do[0], gap.message + gap.remedy):
        assert "database number in VITALS_REDIS_URL to 2" in text
    assert finding.commands == commands and "QUEUE_BULL_REDIS_DB" not in advice(finding) + repr(gap)


@pytest.mark.parametrize("prefix", AWKWARD_PREFIXES)
def test_a_grant_opens_that_prefix_and_no_other(redis_server, watch, prefix):
    admin, user = redis_server.client(), """o'"x"""
    Bull(admin, prefix).add()
    admin.execute_command("ACL", "SETUSER", user, "on", ">pw", "~kept:*", "+@read", "+pubsub", "+info")
    login = {"QUEUE_BULL_REDIS_USERNAME": user, "QUEUE_BULL_REDIS_PASSWORD": "pw"}
    environment = redis_server.env() | login | {"QUEUE_BULL_PREFIX": prefix}
    watching, diagnosis = watch(environment), Watch()
    diagnosis.analyst.observe(watching.samples("redis")["queue"])
    [grant] = set(re.findall("ACL SETUSER .*", render(diagnosis.analyst.tick(diagnosis.now))))

    client = install.conda("redis-server") / "redis-cli"
    assert run(client, "-p", str(redis_server.port), input=grant) == "OK\n"
    assert watch(environment).queue().waiting == 1
    ours = redis.Redis(redis_server.host, redis_server.port, username=user, password="pw")
    ours.get("kept:1")
    for key in (re.sub(r"[ *?]|'", "-", prefix) + ":jobs:id", 'qq1x":jobs:id', "bull:jobs:id"):
        with pytest.raises(redis.exceptions.NoPermissionError):
            ours.get(key)


@pytest.mark.parametrize("prefix", ["bull", *AWKWARD_PREFIXES[1:3]])
@pytest.mark.parametrize("waiting", [[], ["9", "8"]])
def test_resuming_loses_no_job_and_no_other_queue(redis_server, prefix, waiting):
    ours, other_db = redis_server.client(3), redis_server.client()
    for client, base in (
        (ours, f"{prefix}:jobs"),
        (ours, f"{prefix}:jobs-gpu"),
        (other_db, f"{prefix}:jobs"),
    ):
        client.rpush(f"{base}:paused", 3, 2, 1), client.set(f"{base}:meta-paused", 1)
    for job in waiting:
        ours.rpush(f"{prefix}:jobs:wait", job)
    place = {"DB_TYPE": "postgresdb", "QUEUE_BULL_PREFIX": prefix, "QUEUE_BULL_REDIS_DB": "3"}
    count, resume = diagnosed(load_settings(redis_server.env() | place), queue(paused=True)).commands

    assert shell(count) == "3\n"
    assert shell(f"{resume}\n{resume}").split() == [str(3 + len(waiting))] * 2
    assert ours.lrange(f"{prefix}:jobs:wait", 0, -1) == ["3", "2", "1", *waiting]
    assert (ours.dbsize(), ours.llen(f"{prefix}:jobs-gpu:paused"), other_db.dbsize()) == (3, 3, 2)


def test_redis_gets_room_before_it_stops_evicting(redis_server):
    client = redis_server.client()
    client.set("bull:jobs:id", 1)
    reading = RedisReading(used_bytes=9 * 10**7, max_bytes=10**8, eviction_policy="allkeys-lru", evicted=3)
    settings = load_settings(redis_server.env() | {"DB_TYPE": "postgresdb"})
    preview, room, policy = diagnosed(settings, reading).commands

    assert "db0:keys=1" in shell(preview) and "noeviction" in policy
    shell(f"{room}\n{policy}")
    assert (client.config_get("maxmemory"), client.dbsize()) == ({"maxmemory": "200000000"}, 1)


@pytest.mark.parametrize(
    ("place", "command"),
    [
        ({"QUEUE_BULL_REDIS_CLUSTER_NODES": "a:7000,b:7000"}, "-h a -p 7000 -c LLEN '{bull}:jobs:paused'"),
        ({"VITALS_REDIS_URL": "rediss://u:secret@r:6380/2"}, "-h r -p 6380 --tls -n 2 LLEN bull:jobs:paused"),
        ({"VITALS_REDIS_URL": "unix:///run/r.sock"}, "-s /run/r.sock -n 0 LLEN bull:jobs:paused"),
    ],
)
def test_a_command_names_the_redis_that_is_watched(place, command):
    settings = load_settings(place | {"DB_TYPE": "postgresdb"})
    assert diagnosed(settings, queue(paused=True)).commands[0] == f"redis-cli {command}"
