"""The workflows of a small online shop, and a database in which n8n has saved and activated them."""

import hashlib
import json

from lab.builders import call, node, post, run, set_field, subworkflow, wait, webhook
from lab.downstream import OWN_HOST
from lab.editor import Editor
from lab.n8n_process import N8nProcess
from lab.schema import cached_dump, migrated_dump
from lab.servers import N8N_USER, Postgres


def busy_expression(milliseconds: str) -> str:
    """Keeps the worker's event loop busy for so long, on any machine. A Code node would run in the runner."""
    return (
        "={{ ((until) => 'x'.repeat(20000).split('').findIndex("
        "() => 'y'.repeat(20000).split('').reverse().length > 0 && Date.now() > until"
        "))(Date.now() + " + milliseconds + ") }}"
    )


WORKFLOWS = (
    subworkflow("reserve-stock", call("Reserve item", "erp")),
    subworkflow("geocode-address", call("Geocode", "geocoder")),
    webhook(
        "order-intake",
        set_field("Validate order", "amount", "={{ $json.body.amount }}"),
        call("Create order", "erp"),
    ),
    webhook("credit-check", call("Ask bureau", "bureau"), answer="lastNode"),
    webhook("inventory-sync", call("Call warehouse", "warehouse")),
    webhook("invoice-render", call("Render PDF", "renderer"), set_field("Note invoice", "rendered", "=1")),
    webhook(
        "shipping-label", call("Buy label", "carrier", retryOnFail=True, maxTries=4, waitBetweenTries=2000)
    ),
    webhook("crm-update", call("Update contact", "crm", onError="continueRegularOutput")),
    webhook("audit-trail", call("Store event", "archive"), saveDataSuccessExecution="none"),
    webhook("support-summary", call("Ask model", "llm")),
    webhook("catalog-export", call("Fetch catalog", "catalog")),
    webhook("catalog-dedupe", set_field("Compare products", "rounds", busy_expression("$json.body.ms"))),
    webhook("payment-capture", wait("Let it settle", 3), call("Book payment", "erp")),
    webhook("payment-reminder", wait("Give them time", 70), call("Check payment", "erp")),
    webhook("order-fulfil", run("Reserve stock", "reserve-stock", wait=True)),
    webhook(
        "customer-import",
        node("Split customers", "splitOut", 1, {"fieldToSplitOut": "body.customers", "options": {}}),
        run("Geocode each", "geocode-address", wait=False),
    ),
    webhook("loan-offer", post("Run credit check", f"http://{OWN_HOST}/webhook/credit-check")),
    webhook("partner-feed", call("Store feed", "erp")),
)


def furnished_dump(version: str) -> str:
    """SQL for a database with an owner and every workflow active, made through n8n's own REST API."""

    def furnish() -> str:
        with Postgres() as postgres:
            postgres.psql(migrated_dump(version), "-1", user=N8N_USER)
            with N8nProcess(version, "main", postgres.env()) as main:
                create_workflows(main.url, version)
                main.stop()
            return postgres.dump()

    digest = hashlib.sha256(json.dumps(WORKFLOWS).encode()).hexdigest()[:12]
    return cached_dump(f"{version}-workflows-{digest}", furnish)


def create_workflows(url: str, version: str) -> None:
    editor = Editor(url, version)
    editor.set_up_owner()
    for workflow in WORKFLOWS:
        editor.publish(workflow)
