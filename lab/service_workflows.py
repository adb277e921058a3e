"""Workflows made of AI, database, mail, service and Code nodes. An incident adds those that it needs."""

from lab.builders import (
    AI,
    Json,
    attach,
    call,
    credential,
    link,
    node,
    post,
    run,
    set_field,
    stable_id,
    subworkflow,
    webhook,
)
from lab.downstream import OWN_HOST, host
from lab.servers import MARKER, N8N_PASSWORD, N8N_USER

MODEL = "gpt-4.1-mini"
RETRY: Json = {"retryOnFail": True, "maxTries": 3, "waitBetweenTries": 2000}
GO_ON: Json = {"onError": "continueRegularOutput"}
ERROR_OUTPUT: Json = {"onError": "continueErrorOutput"}

_PROMPT = {"promptType": "define", "text": "=Help {{ $json.body.customer }}"}
_MAIL = {"fromEmail": "shop@lab.localhost", "toEmail": f"{MARKER}@lab.localhost", "subject": MARKER}


def credentials(database_port: int, mail_port: int) -> dict[str, tuple[str, Json]]:
    """By name: the type and the data."""
    database = {"host": "127.0.0.1", "port": database_port, "user": N8N_USER, "password": N8N_PASSWORD}
    mail = {"host": "127.0.0.1", "port": mail_port, "user": "shop", "password": MARKER}
    login = {
        **{"grantType": "authorizationCode", "clientId": "shop", "clientSecret": MARKER},
        **dict.fromkeys(("authUrl", "accessTokenUrl"), f"http://{host('login')}/token"),
        "oauthTokenData": {"access_token": MARKER, "refresh_token": MARKER, "token_type": "bearer"},
    }
    return {
        "OpenAI": ("openAiApi", {"apiKey": MARKER, "url": f"http://{host('openai')}/v1"}),
        "Anthropic": ("anthropicApi", {"apiKey": MARKER, "url": f"http://{host('anthropic')}"}),
        "GitLab": ("gitlabApi", {"accessToken": MARKER, "server": f"http://{host('gitlab')}"}),
        "CRM login": ("oAuth2Api", login),
        "Shop database": ("postgres", database | {"database": "n8n", "maxConnections": 3}),
        "Shop MySQL": ("mySql", database | {"database": "shop"}),
        "Shop mail": ("smtp", mail | {"secure": False, "disableStartTls": True}),
    }


def _listed(value: str) -> Json:
    return {"__rl": True, "mode": "id", "value": value}


def openai_model() -> Json:
    parameters = {"model": _listed(MODEL), "options": {}}
    return node("Model", AI + "lmChatOpenAi", 1.2, parameters, credentials=credential("openAiApi", "OpenAI"))


def anthropic_model() -> Json:
    parameters = {"model": _listed("claude-haiku-4-5"), "options": {}}
    login = credential("anthropicApi", "Anthropic")
    return node("Model", AI + "lmChatAnthropic", 1.3, parameters, credentials=login)


def agent(name: str, version: float = 3, settings: Json | None = None, **options: object) -> Json:
    parameters = _PROMPT | {"options": {"maxIterations": 50}}
    workflow = webhook(name, node("Agent", AI + "agent", version, parameters, **options), **(settings or {}))
    workflow = attach(workflow, "Agent", "ai_languageModel", openai_model())
    return attach(workflow, "Agent", "ai_tool", node("Calculator", AI + "toolCalculator", 1, {}))


def llm_chain(name: str, model: Json | None = None, **options: object) -> Json:
    workflow = webhook(name, node("Summarise", AI + "chainLlm", 1.7, _PROMPT | {"batching": {}}, **options))
    return attach(workflow, "Summarise", "ai_languageModel", model or openai_model())


def ask_openai(**options: object) -> Json:
    parameters = {"modelId": _listed(MODEL), "messages": {"values": [{"content": MARKER}]}, "options": {}}
    login = credential("openAiApi", "OpenAI")
    return node("Ask OpenAI", AI + "openAi", 1.8, parameters, credentials=login, **options)


def read_repository(**options: object) -> Json:
    parameters = {"resource": "repository", "operation": "get", "owner": "shop", "repository": MARKER}
    login = credential("gitlabApi", "GitLab")
    return node("Read repository", "gitlab", 1, parameters, credentials=login, **options)


def call_with_oauth(**options: object) -> Json:
    login = {"authentication": "genericCredentialType", "genericAuthType": "oAuth2Api", "sendHeaders": False}
    request = call("Update contact", "crm", credentials=credential("oAuth2Api", "CRM login"), **options)
    return request | {"parameters": request["parameters"] | login}


def query(statement: str = f"SELECT id, '{MARKER}' FROM orders", **options: object) -> Json:
    parameters = {"operation": "executeQuery", "query": statement, "options": {"connectionTimeout": 3}}
    login = credential("postgres", "Shop database")
    return node("Read orders", "postgres", 2.6, parameters, credentials=login, **options)


def send_mail(**options: object) -> Json:
    parameters = _MAIL | {"emailFormat": "text", "text": MARKER, "options": {}}
    login = credential("smtp", "Shop mail")
    return node("Send receipt", "emailSend", 2.1, parameters, credentials=login, **options)


def ask_approval() -> Json:
    parameters = _MAIL | {"operation": "sendAndWait", "message": MARKER, "options": {}}
    options = {"credentials": credential("smtp", "Shop mail"), "webhookId": stable_id("approval")}
    return node("Ask manager", "emailSend", 2.1, parameters, **options)


def code(name: str, script: str, **options: object) -> Json:
    return node(name, "code", 2, {"jsCode": script}, **options)


def score_order(**options: object) -> Json:
    """Keeps a task runner's place for `body.ms`, and fills its memory if `body.hoard` is set."""
    script = (
        "const { ms, hoard } = $input.first().json.body; const kept = [];"
        "while (hoard) kept.push(new Array(1e6).fill(Math.random()));"
        "await new Promise((done) => setTimeout(done, ms ?? 20)); return [{ json: { score: 1 } }];"
    )
    return code("Score order", script, **options)


def paging(name: str, service: str) -> Json:
    """Asks a service for one page after another, `body.pages` times."""
    condition = {
        "leftValue": "={{ $runIndex + 1 < ($('Webhook').first().json.body.pages ?? 3) }}",
        "operator": {"type": "boolean", "operation": "true", "singleValue": True},
    }
    conditions = {"conditions": [condition], "combinator": "and", "options": {"caseSensitive": True}}
    more = node("More pages?", "if", 2.2, {"conditions": conditions})
    workflow = webhook(name, call("Fetch page", service), more)
    return workflow | {"connections": workflow["connections"] | {"More pages?": link("Fetch page")}}


def notifying(name: str, *targets: str) -> Json:
    """Updates the CRM, and then calls webhooks of the same n8n."""
    calls = (post(f"Notify {n + 1}", f"http://{OWN_HOST}/webhook/{to}") for n, to in enumerate(targets))
    return webhook(name, call("Update contact", "crm"), *calls)


def echoing(name: str, calls_a_run: float, address: str = OWN_HOST) -> Json:
    """If `body.echo` is set, calls its own webhook once or twice, by a URL that only the run knows."""
    url = f"['http://{address}', 'webhook', '{name}'].join('/')"
    urls = f"Math.random() < {calls_a_run - 1:.2f} ? [{url}, {url}] : [{url}]"
    notify = post("Notify subscribers", "={{ $json.url }}")
    echo = {"bodyParameters": {"parameters": [{"name": "echo", "value": "yes"}]}}
    return webhook(
        name,
        call("Store contact", "archive"),
        set_field(
            "List subscribers",
            "url",
            f"={{{{ $('Webhook').first().json.body.echo ? ({urls}) : [] }}}}",
            "array",
        ),
        node("Each subscriber", "splitOut", 1, {"fieldToSplitOut": "url", "options": {}}),
        notify | {"parameters": notify["parameters"] | echo},
    )


def with_subworkflow(name: str, *nodes: Json) -> tuple[Json, Json]:
    """A sub-workflow of these nodes, and a workflow that waits for it."""
    return subworkflow(f"{name}-step", *nodes), webhook(name, run("Run step", f"{name}-step", wait=True))
