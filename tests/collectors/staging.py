"""Writes rows and keys as n8n and Bull write them, and runs collectors under the shipped grants and ACL."""

import json
import time
from pathlib import Path

import pytest

from lab.servers import MARKER
from n8n_vitals.collectors import build_collectors
from n8n_vitals.settings import load_settings

DEPLOY = Path(__file__).parents[2] / "deploy"
PASSWORD = f"vitals-{MARKER}"
HTTP = "n8n-nodes-base.httpRequest"

on_both_databases = pytest.mark.parametrize("database", ["postgres", "sqlite"], indirect=True)


def grant(postgres, *variables, database="n8n", user="postgres"):
    """Runs the shipped SQL and returns the environment that uses its role."""
    arguments = [f"-v{variable}" for variable in (f"password={PASSWORD}", *variables)]
    postgres.psql((DEPLOY / "grants.sql").read_text(), *arguments, database=database, user=user)
    return postgres.env(database) | {"VITALS_POSTGRES_URL": postgres.url("n8n_vitals", PASSWORD, database)}


def allow(redis_server, *more_rules):
    """Creates the shipped ACL user and returns the environment that uses it."""
    _, user, *rules = (DEPLOY / "redis-acl.txt").read_text().replace("CHANGE-ME", PASSWORD).split()
    redis_server.client().execute_command("ACL", "SETUSER", user, *rules, *more_rules)
    return redis_server.env() | {"QUEUE_BULL_REDIS_USERNAME": user, "QUEUE_BULL_REDIS_PASSWORD": PASSWORD}


class Watch:
    """The collectors for an environment, run by hand."""

    def __init__(self, environment):
        self.settings = load_settings({"DB_TYPE": "postgresdb"} | environment)
        self.collectors = build_collectors(self.settings)

    def runner(self, name):
        return next(runner for runner in self.collectors.runners if runner.name == name)

    def samples(self, lane_name):
        samples = {sample.collector: sample for sample in self.runner(lane_name).run()}
        assert MARKER not in repr(samples), samples
        return samples

    def read(self, lane_name):
        samples = self.samples(lane_name)
        failures = [sample.failure for sample in samples.values() if sample.failure]
        assert not failures, failures
        return {name: sample.reading for name, sample in samples.items()}

    def queue(self):
        [queue] = self.read("redis")["queue"].queues
        return queue

    def executions(self):
        return self.read("tables")["executions"]

    def sessions(self):
        return self.read("server")["sessions"]


def flatted(value):
    """As the `flatted` package writes it, cycles and shared objects included."""
    table, places = [value], {id(value): 0}

    def refer(child):
        if not isinstance(child, dict | list | str):
            return child
        if id(child) not in places:
            places[id(child)] = len(table)
            table.append(child)
        return str(places[id(child)])

    written = []
    for entry in table:
        if isinstance(entry, dict):
            written.append({key: refer(child) for key, child in entry.items()})
        else:
            written.append([refer(child) for child in entry] if isinstance(entry, list) else entry)
    return json.dumps(written)


def task(start, seconds, items=({},), after=None, **fields):
    return {
        "startTime": round(start * 1000),
        "executionTime": round(seconds * 1000),
        "source": [{"previousNode": after}] if after else [],
        "data": {"main": [[{"json": item} for item in items]]},
        **fields,
    }


def payload(run_data, **result):
    return flatted(
        {"resultData": {"runData": run_data, "lastNodeExecuted": next(reversed(run_data), None), **result}}
    )


NODES = [
    {"name": "Hook", "type": "n8n-nodes-base.webhook", "parameters": {"path": f"in-{MARKER}"}},
    {"name": "Call", "type": HTTP, "parameters": {"url": f"https://u:{MARKER}@api.example.com/{MARKER}"}},
]


class Database:
    """n8n's tables. Times are given as seconds ago."""

    def __init__(self, postgres, version, **login):
        self.postgres = postgres
        self.major = int(version[0])
        self.connection = postgres.connect(**login)
        self.execute = self.connection.execute
        self._workflows = set()

    def env(self):
        return grant(self.postgres)

    def workflow(self, workflow_id, nodes=NODES, *, active=True, settings=None, version="v1"):
        self._workflows.add(workflow_id)
        self.execute(
            """INSERT INTO workflow_entity (id, name, active, nodes, connections, settings, "versionId")
               VALUES (%s, %s, %s, %s, '{}', %s, %s)
               ON CONFLICT (id) DO UPDATE SET nodes = excluded.nodes, "versionId" = excluded."versionId" """,
            [workflow_id, f"Name of {workflow_id}", active, json.dumps(nodes), json.dumps(settings), version],
        )

    def add(
        self,
        workflow="w",
        status="success",
        count=1,
        *,
        mode="webhook",
        ago=0.0,
        wait=0.2,
        run=2.0,
        every=0.0,
    ):
        """`ago` is since the last thing that happened to the newest of them; `every` spaces them out."""
        if workflow not in self._workflows:
            self.workflow(workflow)
        run = 0 if status in ("new", "running") else run
        rows = self.execute(
            """INSERT INTO execution_entity
                      ("workflowId", status, mode, finished, "createdAt", "startedAt", "stoppedAt")
               SELECT %(workflow)s, %(status)s::text, %(mode)s, false,
                      at - make_interval(secs => %(before)s),
                      CASE WHEN %(status)s::text <> 'new' THEN at - make_interval(secs => %(run)s) END,
                      CASE WHEN %(status)s::text NOT IN ('new', 'running') THEN at END
               FROM generate_series(%(count)s::int - 1, 0, -1) i,
                    LATERAL (SELECT now() - (%(ago)s::float8 + i * %(every)s::float8) * interval '1 s') t (at)
               RETURNING id""",
            {"workflow": workflow, "status": status, "mode": mode, "count": count, "ago": ago, "run": run,
             "every": every, "before": 0 if status == "new" else wait + run},
        )  # fmt: skip
        return [row[0] for row in rows]

    def set(self, ids, assignments):
        self.execute(f"UPDATE execution_entity SET {assignments} WHERE id = ANY (%s)", [ids])

    def finish(self, ids, status="success", *, saved=True):
        self.set(
            ids, f"""status = '{status}', "startedAt" = coalesce("startedAt", now()), "stoppedAt" = now()"""
        )
        if not saved:
            self.set(ids, """"deletedAt" = now() - interval '1 hour'""")

    def store(self, ids, data=None, nodes=NODES):
        definition = json.dumps({"nodes": nodes, "connections": {}})
        for execution_id, started in self._started(ids):
            start = started.timestamp() + 0.01
            runs = {"Hook": [task(start, 0, [{"secret": MARKER}])], "Call": [task(start, 1.9, after="Hook")]}
            self.execute(
                'INSERT INTO execution_data ("executionId", "workflowData", data) VALUES (%s, %s, %s)',
                [execution_id, definition, payload(runs) if data is None else data],
            )

    def _started(self, ids):
        return self.execute(
            'SELECT id, "startedAt" FROM execution_entity WHERE id = ANY (%s)', [ids]
        ).fetchall()

    def count(self, workflow, name, runs, *, root=True):
        """Counts runs as that release does: 2.x in the delta table, 1.x in place."""
        if self.major == 2:
            self.execute(
                """INSERT INTO workflow_statistics_delta ("workflowId", name, "rootCountDelta")
                   SELECT %s, %s, %s FROM generate_series(1, %s)""",
                [workflow, name, int(root), runs],
            )
        else:
            self._count_in_place(workflow, name, runs, root)

    def _count_in_place(self, workflow, name, runs, root):
        self.execute(
            """INSERT INTO workflow_statistics AS s
                          ("workflowId", name, count, "rootCount", "latestEvent")
                   VALUES (%s, %s, %s, %s, now()) ON CONFLICT ("workflowId", name) DO UPDATE
                   SET count = s.count + excluded.count, "rootCount" = s."rootCount" + excluded."rootCount",
                       "latestEvent" = now()""",
            [workflow, name, runs, runs * root],
        )


class Bull:
    """One queue, with the keys that Bull 4's scripts leave."""

    def __init__(self, client, prefix="bull", name="jobs"):
        self.client = client
        self.base = f"{prefix}:{name}:"
        self._subscriptions = []

    def add(self, priority=100, *, ago=0.0, data=None):
        job_id = self.client.incr(self.base + "id")
        data = {"executionId": str(job_id), "workflowId": "w", "pushRef": MARKER} if data is None else data
        fields = {
            "data": json.dumps(data),
            "timestamp": round((time.time() - ago) * 1000),
            "priority": priority,
        }
        self.client.hset(f"{self.base}{job_id}", mapping=fields)
        ahead = self.client.zcount(self.base + "priority", 0, priority)
        self.client.zadd(self.base + "priority", {job_id: priority})
        if pivot := self.client.lindex(self.base + "wait", -(ahead + 1)):
            self.client.linsert(self.base + "wait", "AFTER", pivot, job_id)
        else:
            self.client.lpush(self.base + "wait", job_id)
        return job_id

    def take(self, worker="token-a", *, ago=0.0):
        """Without a worker, as Redis hands a job to a frozen one."""
        job_id = self.client.rpoplpush(self.base + "wait", self.base + "active")
        if worker:
            self.client.zrem(self.base + "priority", job_id)
            self.client.set(f"{self.base}{job_id}:lock", f"{worker}-{MARKER}", px=60_000)
            self.client.hset(f"{self.base}{job_id}", "processedOn", round((time.time() - ago) * 1000))
        return int(job_id)

    def finish(self, job_id):
        self.client.lrem(self.base + "active", 0, job_id)
        self.client.delete(f"{self.base}{job_id}", f"{self.base}{job_id}:lock")

    def listen(self, role, key_prefix="n8n:", client=None):
        """Subscribes as that kind of n8n process does."""
        channels = [self.base + "progress", f"{key_prefix}n8n.commands"]
        channels += {"main": [f"{key_prefix}n8n.worker-response"], "worker": [self.base + "delayed"]}.get(
            role, []
        )
        subscription = (client or self.client).pubsub()
        subscription.subscribe(*channels)
        for _ in channels:
            assert subscription.get_message(timeout=30)
        self._subscriptions.append(subscription)
        return subscription
