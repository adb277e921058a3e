"""Schedule and Postgres Triggers: those that stop, those that leak, and those that are well."""

from uuid import uuid4

from lab import builders
from lab.builders import Json
from lab.deployment import OTHER_PASSWORD, OTHER_USER
from lab.incidents.scene import Expectation, Incident, Scene

_TRIGGERS_A_WORKFLOW = 8


def _scheduled(name: str, rule: Json, **settings: object) -> Json:
    trigger = builders.node("Schedule Trigger", "scheduleTrigger", 1.2, {"rule": {"interval": [rule]}})
    return builders.chain(name, trigger, builders.call("Fetch", "erp"), **settings)


_SCHEDULES = (
    _scheduled("rates-refresh", {"field": "seconds", "secondsInterval": 10}),
    _scheduled("heartbeat", {"field": "seconds", "secondsInterval": 15}, saveDataSuccessExecution="none"),
    _scheduled("outbox-flush", {"field": "minutes", "minutesInterval": 1}),
    _scheduled("nightly-export", {"triggerAtHour": 2}, timezone="Europe/Berlin"),
)


def publish_schedules(scene: Scene) -> None:
    """Anew each time, and only for this scene: they would run on into the incidents that follow."""
    editor = scene.lab.editor
    for workflow in _SCHEDULES:
        editor.publish(workflow)
        rename = "UPDATE workflow_entity SET name = name || ' ' || id WHERE id = %s"
        scene.undo.callback(scene.lab.postgres.execute, rename, [editor.ids[workflow["name"]]])
        scene.undo.callback(editor.deactivate, workflow["name"])


def lose_a_trigger(scene: Scene) -> None:
    """Active in the database and unknown to main, as after `n8n update:workflow` with no restart."""
    lab = scene.lab
    lab.editor.deactivate("rates-refresh")
    lab.postgres.execute(
        'UPDATE workflow_entity SET active = true, "activeVersionId" = "versionId" WHERE id = %s',
        [lab.editor.ids["rates-refresh"]],
    )


def deploy_twice(scene: Scene) -> None:
    def deploys() -> None:
        for _ in range(2):
            for member in scene.lab.fleet.members.values():
                member.n8n.stop()
                member.n8n.start()
            scene.pause(10)

    scene.meanwhile(deploys)


def republish_postgres_triggers(scene: Scene) -> None:
    """n8n keeps a trigger's session open after its workflow is unpublished, until main restarts."""
    lab, editor = scene.lab, scene.lab.editor
    login = {"database": "n8n", "user": OTHER_USER, "password": OTHER_PASSWORD}
    editor.save_credential(
        "events", "postgres", {"host": lab.postgres.host, "port": lab.postgres.port} | login
    )
    scene.undo.callback(lab.fleet.main.n8n.kill)
    triggers = [
        builders.node(
            f"On event {number}",
            "postgresTrigger",
            1,
            {"triggerMode": "listenTrigger", "channelName": f"events_{number}", "options": {}},
            credentials=builders.credential("postgres", "events"),
        )
        for number in range(_TRIGGERS_A_WORKFLOW)
    ]

    def free() -> int:
        query = "SELECT current_setting('max_connections')::int - 3 - count(*) FROM pg_stat_activity"
        return int(lab.postgres.execute(f"{query} WHERE backend_type = 'client backend'")[0][0])

    def republish() -> None:
        while (before := free()) > _TRIGGERS_A_WORKFLOW + 2:
            name = f"order-events {uuid4().hex[:6]}"
            editor.publish(builders.chain(name, *triggers) | {"connections": {}})
            while free() > before - _TRIGGERS_A_WORKFLOW + 2:
                scene.pause(0.2)
            editor.deactivate(name)

    scene.meanwhile(republish)


INCIDENTS = (
    Incident(
        "schedule-missed",
        "A workflow that runs every 10 s stays published, but main no longer has its trigger.",
        Expectation("workflow_silent", reason="schedule_missed", subject={"workflow": "rates-refresh"}),
        lose_a_trigger,
        publish_schedules,
        normal_seconds=15,
        n8n_major=1,  # 2.40 follows the database by itself, and goes on firing.
    ),
    Incident(
        "trigger-sessions",
        "Workflows with Postgres Triggers are published again and again, and each time leave their sessions.",
        Expectation(
            "server_connections_exhausted",
            reason="trigger_sessions",
            never=("add_workers", "raise_pool", "blame_downstream"),
            beside=("connection_budget_exceeded",),
        ),
        republish_postgres_triggers,
        normal_seconds=15,
    ),
    Incident(
        "healthy-deploys",
        "Schedules, one of them with unsaved runs, through two rolling restarts of main and the workers.",
        Expectation(None, within_seconds=150),
        deploy_twice,
        publish_schedules,
        normal_seconds=15,
    ),
)
