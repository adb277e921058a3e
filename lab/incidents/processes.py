"""Processes that crash, leak, run short of CPU, or do not belong to the deployment."""

import time
from collections.abc import Mapping
from pathlib import Path

from lab import builders, storage_workflows
from lab.downstream import host
from lab.incidents.scene import Expectation, Incident, Lever, Scene, normally
from lab.n8n_process import N8nProcess, Role
from lab.processes import wait_for
from lab.servers import MARKER, N8N_USER
from lab.workflows import furnished_dump

_ANY_LEVER: tuple[Lever, ...] = ("add_workers", "raise_pool", "blame_downstream")
_HEAP_MEBIBYTES = 768
_MEASURED = {
    "settings": {
        "N8N_METRICS": "true",
        "NODE_OPTIONS": f"--max-old-space-size={_HEAP_MEBIBYTES} "
        f'--require "{Path(__file__).with_name("leak.js")}"',
    }
}

_RESIZE = builders.webhook("photo-resize", builders.wait("Hold the photos", 4))
_LEDGER = builders.post("Book entry", f"http://{host('erp')}/v1/ledger")
_LEDGER["parameters"] |= {"authentication": "genericCredentialType", "genericAuthType": "httpHeaderAuth"}
_LEDGER["credentials"] = builders.credential("httpHeaderAuth", "ledger key")


def crash_main_repeatedly(scene: Scene) -> None:
    main = scene.lab.fleet.main.n8n

    def loop() -> None:
        while True:
            began = time.monotonic()
            main.kill()
            main.start()
            scene.pause(max(3, began + 40 - time.monotonic()))

    scene.meanwhile(loop)


def crash_the_worker_that_resizes(scene: Scene) -> None:
    """As the kernel does to the worker whose execution takes all the memory."""
    lab, workflow_id = scene.lab, scene.lab.workflow_id("photo-resize")
    newest = 'SELECT coalesce(max(id), 0) FROM execution_entity WHERE "workflowId" = %s'

    def loop() -> None:
        while True:
            began, [(before,)] = time.monotonic(), lab.postgres.execute(newest, [workflow_id])
            scene.traffic.burst("photo-resize", 1)
            worker = wait_for(lambda: worker_after(before), "a worker to take the photos")  # noqa: B023
            worker.kill()
            worker.start()
            scene.pause(max(3, began + 35 - time.monotonic()))

    def worker_after(before: int) -> N8nProcess | None:
        [(execution_id,)] = lab.postgres.execute(newest, [workflow_id])
        words = f"started execution {execution_id} ".encode()
        takers = [worker.n8n for worker in lab.fleet.workers if words in worker.n8n.log.read_bytes()]
        return takers[0] if takers and execution_id > before else None

    scene.meanwhile(loop)


def give_urls(scene: Scene) -> None:
    scene.vitals_settings["VITALS_N8N_URLS"] = ",".join(m.n8n.url for m in scene.lab.fleet.members.values())
    scene.vitals_settings["VITALS_READ_N8N_METRICS"] = "true"


def leak_in_one_worker(scene: Scene) -> None:
    worker = scene.lab.fleet.workers[-1].n8n
    (worker.folder / "leak").write_text(str(round(scene.vary(4.6, 5) * 1e6)))
    scene.undo.callback(worker.kill)
    scene.undo.callback((worker.folder / "leak").unlink)


def throttle_main(scene: Scene) -> None:
    """As a CPU limit does: the process runs for a moment, and then waits for its next share."""
    main = scene.lab.fleet.main.n8n
    scene.undo.callback(main.thaw)
    scene.traffic.steady("order-intake", 2)

    def loop() -> None:
        while True:
            main.freeze()
            scene.pause(0.6)
            main.thaw()
            scene.pause(0.02)

    scene.meanwhile(loop)


def start_another(scene: Scene, role: Role, settings: Mapping[str, str]) -> None:
    process = N8nProcess(scene.lab.version, role, scene.lab.fleet.env(role) | dict(settings))
    scene.undo.callback(process.close)
    process.start()


def copy_the_database(scene: Scene) -> None:
    postgres = scene.lab.postgres
    scene.alter(f"CREATE DATABASE staging OWNER {N8N_USER}", "DROP DATABASE staging WITH (FORCE)")
    postgres.psql(furnished_dump(scene.lab.version), "-1", database="staging", user=N8N_USER)


def use_a_credential(scene: Scene) -> None:
    editor = scene.lab.editor
    if "ledger-entry" not in editor.ids:
        editor.save_credential("ledger key", "httpHeaderAuth", {"name": "X-Key", "value": MARKER})
        editor.publish(builders.webhook("ledger-entry", _LEDGER))
    scene.traffic.steady("ledger-entry", 1)


INCIDENTS = (
    Incident(
        "main-crash-loop",
        "Main is killed every 40 s, and starts again at once.",
        # The third crash comes after 80 s.
        Expectation("process_restarting", subject={"role": "main"}, never=_ANY_LEVER, within_seconds=100),
        crash_main_repeatedly,
        normal_seconds=15,
    ),
    Incident(
        "worker-crash-loop",
        "Whichever worker runs one workflow is killed, and starts again at once.",
        Expectation(
            "process_restarting",
            subject={"role": "worker", "workflow": "photo-resize"},
            never=("raise_pool", "blame_downstream"),
            beside=("jobs_stalled",),
            within_seconds=100,
        ),
        crash_the_worker_that_resizes,
        workflows=(_RESIZE,),
    ),
    Incident(
        "memory-leak",
        "One worker's heap grows by 5 MB a second, and would be full in a little over two minutes.",
        # What counts is a warning before the crash.
        Expectation("memory_at_risk", never=_ANY_LEVER, within_seconds=90),
        leak_in_one_worker,
        give_urls,
        shape=_MEASURED,
    ),
    Incident(
        "main-throttled",
        "Main gets a few percent of a core, and is too slow to take every call.",
        Expectation("main_down", reason="unresponsive", never=_ANY_LEVER),
        throttle_main,
        give_urls,
        shape=_MEASURED,
        normal_seconds=15,
    ),
    Incident(
        "other-database",
        "A worker of the staging system is started on this queue.",
        Expectation("fleet_mismatch", reason="database", never=_ANY_LEVER),
        lambda scene: start_another(scene, "worker", {"DB_POSTGRESDB_DATABASE": "staging"}),
        copy_the_database,
        normal_seconds=15,
        begins_after_cause=True,
    ),
    Incident(
        "other-key",
        "A worker is started with another encryption key.",
        Expectation("fleet_mismatch", reason="encryption_key", never=_ANY_LEVER),
        lambda scene: start_another(scene, "worker", {"N8N_ENCRYPTION_KEY": f"other-{MARKER}"}),
        use_a_credential,
        normal_seconds=15,
        begins_after_cause=True,
        n8n_major=1,  # On 2.x such a worker exits at its start.
    ),
    Incident(
        "missing-node",
        "A worker is started that lacks a node type.",
        Expectation(
            "fleet_mismatch",
            reason="missing_node",
            subject={"type": storage_workflows.MARKDOWN},
            never=_ANY_LEVER,
        ),
        lambda scene: start_another(scene, "worker", storage_workflows.WITHOUT_MARKDOWN),
        normally("newsletter", 1),
        workflows=(builders.webhook("newsletter", storage_workflows.render_markdown()),),
        normal_seconds=15,
        begins_after_cause=True,
    ),
    Incident(
        "files-on-main",
        "Each process keeps binary data on its own disk, and callers begin to upload files.",
        Expectation("fleet_mismatch", reason="binary_storage", never=_ANY_LEVER),
        lambda scene: scene.traffic.steady("scan-upload", 0.5, **storage_workflows.FILE),
        shape={"settings": storage_workflows.ON_LOCAL_DISKS},
        workflows=(storage_workflows.upload("scan-upload", storage_workflows.read_file()),),
        normal_seconds=15,
    ),
    Incident(
        "extra-main",
        "A container that was meant to be a worker is started without the worker command.",
        Expectation("fleet_mismatch", reason="extra_mains", never=_ANY_LEVER),
        lambda scene: start_another(scene, "main", {}),
        normal_seconds=15,
        begins_after_cause=True,
    ),
)
