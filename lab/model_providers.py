"""Lets each model provider that n8n ships refuse a call, and keeps what n8n stores as the tests' fixtures.

n8n's engine, its nodes and the providers' clients are the real ones. The answers are those of a stand-in, in
the form and the words that each provider's users report.
"""

import argparse
import gzip
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lab import install
from lab.builders import Json, attach, chain, credential, node
from lab.payloads import FIXTURES
from lab.servers import MARKER

AI = "@n8n/n8n-nodes-langchain."


class Refusal(NamedTuple):
    status: int
    words: str
    kind: str
    """What it must be taken for."""
    code: str = ""
    """The provider's own name for it."""


_USUAL = (
    Refusal(400, "The prompt is too long for this model.", "own"),
    Refusal(401, "unauthorized", "credentials"),
    Refusal(402, "Payment Required", "quota"),
    Refusal(403, "Forbidden", "credentials"),
    Refusal(404, "No such model.", "own"),
    Refusal(429, "Too many requests", "rate_limit"),
    Refusal(500, "Internal Server Error", "server"),
    Refusal(503, "Service Unavailable", "server"),
)
_CURRENT_QUOTA = "You exceeded your current quota, please check your plan and billing details."
_GOOGLE = (
    Refusal(400, "API key expired. Please renew the API key.", "credentials", "API_KEY_INVALID"),
    Refusal(400, "API key not valid. Please pass a valid API key.", "credentials", "API_KEY_INVALID"),
    Refusal(429, _CURRENT_QUOTA, "rate_limit", "GenerateRequestsPerMinutePerProjectPerModel-FreeTier"),
    Refusal(429, _CURRENT_QUOTA, "quota", "GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
    Refusal(429, "Your project has exceeded its monthly spending cap.", "quota"),
    Refusal(429, "Your prepayment credits are depleted.", "quota"),
)
_TRIAL = "You are using a Trial key, which is limited to {}."
_GROQ = (
    "Rate limit reached for model `m` on tokens per {}: Limit 6000, Used 5990. Upgrade at /settings/billing"
)

# By a word in the node's type.
_OWN_WAYS = {
    "anthropic": (
        Refusal(400, "You have reached your specified API usage limits.", "quota"),
        Refusal(400, "You have reached your specified workspace API usage limits.", "quota"),
        Refusal(400, "Your credit balance is too low to access the Anthropic API.", "quota"),
        Refusal(400, "This organization has been disabled.", "credentials"),
        Refusal(529, "Overloaded", "rate_limit", "overloaded_error"),
    ),
    "gemini": _GOOGLE,
    "vertex": (Refusal(429, "Quota exceeded for generate_content_requests_per_minute.", "rate_limit"),),
    "ollama": (
        Refusal(503, "server busy, please try again.  maximum pending requests exceeded", "rate_limit"),
        Refusal(429, "you have reached your weekly usage limit", "quota"),
        Refusal(500, "model requires more system memory (9 GiB) than is available (4 GiB)", "server"),
        Refusal(500, "llama runner process has terminated: signal: killed", "server"),
    ),
    "mistral": (Refusal(429, "Service tier capacity exceeded for this model.", "rate_limit"),),
    "bedrock": (
        Refusal(429, "Too many tokens, please wait before trying again.", "rate_limit"),
        Refusal(429, "Too many tokens per day, please wait before trying again.", "quota"),
        Refusal(403, "The security token included in the request is expired", "credentials"),
    ),
    "cohere": (
        Refusal(429, _TRIAL.format("40 API calls / minute"), "rate_limit"),
        Refusal(429, _TRIAL.format("1000 API calls / month"), "quota"),
    ),
    "groq": (
        Refusal(429, _GROQ.format("minute (TPM)"), "rate_limit", "rate_limit_exceeded"),
        Refusal(429, _GROQ.format("day (TPD)"), "quota", "rate_limit_exceeded"),
        Refusal(498, "Flex tier capacity exceeded.", "rate_limit", "capacity_exceeded"),
    ),
    "huggingface": (
        Refusal(402, "You have exceeded your monthly included credits.", "quota"),
        Refusal(401, "Invalid credentials in Authorization header", "credentials"),
    ),
    "openai": (
        Refusal(429, _CURRENT_QUOTA, "quota", "insufficient_quota"),
        Refusal(400, "Billing hard limit has been reached", "quota", "billing_hard_limit_reached"),
    ),
    "openrouter": (
        Refusal(403, "Key limit exceeded (monthly limit).", "quota"),
        Refusal(429, "Rate limit exceeded: free-models-per-day.", "quota"),
    ),
    "xai": (
        Refusal(400, "Incorrect API key provided: xa***yz.", "credentials"),
        Refusal(403, "Your team has either used all available credits or reached its limit.", "quota"),
    ),
    "alibaba": (
        Refusal(
            400, "Access denied, please make sure your account is in good standing.", "quota", "Arrearage"
        ),
    ),
    "moonshot": (Refusal(429, "Your account is suspended due to insufficient balance.", "quota"),),
    "minimax": (Refusal(500, "insufficient balance (1008)", "quota"),),
}
_AWS_NAMES = {
    **{400: "Validation", 403: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"},
    **{500: "InternalServer", 503: "ServiceUnavailable"},
}
_VENDORS = {
    "openAi": {"responses": {"values": [{"content": MARKER}]}},
    **{
        name: {"messages": {"values": [{"content": MARKER}]}}
        for name in ("anthropic", "googleGemini", "ollama", "moonshot", "minimax", "alibabaCloud")
    },
}
_THINKING = {"promptTokenCount": 100, "candidatesTokenCount": 20, "thoughtsTokenCount": 900}
_GEMINI_ANSWER = {
    "candidates": [{"content": {"role": "model", "parts": [{"text": MARKER}]}, "finishReason": "STOP"}],
    "usageMetadata": _THINKING | {"totalTokenCount": 1020},
    "modelVersion": "gemini-2.5-flash",
}


def _answer(name: str, refusal: Refusal) -> Json:
    status, words, code = refusal.status, f"{refusal.words} {MARKER}", refusal.code
    headers, body = {}, dict[str, object](error={"message": words, "type": code, "code": code or None})
    if "gemini" in name or "vertex" in name:
        details = [{"violations": [{"quotaId": code}]} if status == 429 else {"reason": code}]
        body = {"error": {"code": status, "message": words, "details": details if code else []}}
    elif "anthropic" in name:
        body = {"type": "error", "error": {"type": code or "api_error", "message": words}}
    elif any(word in name for word in ("ollama", "huggingface", "xai")):
        body = {"error": words}
    elif any(word in name for word in ("mistral", "cohere", "bedrock", "databricks")):
        body, headers = {"message": words}, {"x-amzn-errortype": _AWS_NAMES.get(status, "") + "Exception"}
    return {"status": status, "headers": headers, "body": body}


def _workflow(kind: Json, *, continues: bool = False, simplify: bool = True) -> Json:
    name, version = kind["name"], kind["version"]
    model = "gemini-2.5-flash" if "google" in name.lower() else "m1"
    chosen = {"__rl": True, "mode": "id", "value": model}
    types = {each["name"]: each["type"] for each in kind["properties"]}
    parameters: Json = {
        key: chosen if types[key] == "resourceLocator" else model
        for key in ("model", "modelName", "modelId", "projectId")
        if key in types
    }
    if "HuggingFace" in name:
        parameters["options"] = {"endpointUrl": "https://models.localhost"}
    used = credential(kind["credentials"][0]["name"], "Models")
    version = max(version) if isinstance(version, list) else version
    way = {"onError": "continueRegularOutput"} if continues else {}
    start = node("Start", "manualTrigger", 1, {})

    if name in _VENDORS:
        parameters |= _VENDORS[name] | {"simplify": simplify}
        return chain(name, start, node("Model", AI + name, version, parameters, credentials=used, **way))
    sub_node = node("Model", AI + name, version, parameters, credentials=used)
    if name.startswith("embeddings"):
        root = node("Ask", AI + "vectorStoreInMemory", 1.1, {"mode": "load", "prompt": MARKER}, **way)
        return attach(chain(name, start, root), "Ask", "ai_embedding", sub_node)
    root = node("Ask", AI + "chainLlm", 1.7, {"promptType": "define", "text": MARKER}, **way)
    return attach(chain(name, start, root), "Ask", "ai_languageModel", sub_node)


def _cases(modules: Path) -> Iterator[Json]:
    kinds = json.loads((modules / AI.rstrip(".") / "dist/types/nodes.json").read_text())
    for kind in {each["name"]: each for each in reversed(kinds)}.values():
        name = kind["name"].lower()
        if not (name.startswith(("lm", "embeddings")) or kind["name"] in _VENDORS) or "oracle" in name:
            continue
        own = [refusal for word, refusals in _OWN_WAYS.items() if word in name for refusal in refusals]
        usual = [refusal for refusal in _USUAL if "bedrock" not in name or refusal.status in _AWS_NAMES]
        # Hugging Face's client answers a 503 by trying again for ever.
        usual = [refusal for refusal in usual if "huggingface" not in name or refusal.status != 503]
        for refusal in (*usual, *own):
            for continues in (False, True) if kind["name"] in _VENDORS else (False,):
                about = {"node": kind["name"], "continues": continues, **refusal._asdict()}
                yield about | {
                    "workflow": _workflow(kind, continues=continues),
                    "answer": _answer(name, refusal),
                }
        if "google" in name and not name.startswith("embeddings"):
            for simplify in (True, False) if kind["name"] in _VENDORS else (True,):
                about = {"node": kind["name"], "status": 200, "simplify": simplify}
                answer = {"status": 200, "body": _GEMINI_ANSWER}
                yield about | {"workflow": _workflow(kind, simplify=simplify), "answer": answer}


def record(version: str) -> None:
    modules = install.n8n(version).parents[2]
    key = subprocess.check_output(["openssl", "genrsa", "2048"], text=True, stderr=subprocess.DEVNULL)
    login = {
        **dict.fromkeys(("url", "host", "baseUrl", "endpoint"), "https://models.localhost"),
        **dict.fromkeys(("apiKey", "accessKeyId", "secretAccessKey", "clientId", "clientSecret"), "lab"),
        **{"region": "us-east-1", "email": "lab@example.com", "privateKey": key},
        **{"resourceName": "lab", "apiVersion": "2025-03-01"},
    }
    cases = list(_cases(modules))
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        subprocess.run(
            [install.node(), Path(__file__).with_suffix(".js"), results],
            input=json.dumps([case | {"credential": login} for case in cases]).encode(),
            cwd=modules,
            env={"HOME": folder, "METADATA_SERVER_DETECTION": "none", "AWS_EC2_METADATA_DISABLED": "true"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        runs = json.loads(results.read_text())
    with gzip.open(FIXTURES / f"providers-{version}.jsonl.gz", "wt") as lines:
        for case, run in zip(cases, runs, strict=True):
            del case["answer"]
            print(json.dumps(case | {"run": run}), file=lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n8n", choices=install.N8N_VERSIONS)
    chosen_version = parser.parse_args().n8n
    for each_version in [chosen_version] if chosen_version else install.N8N_VERSIONS:
        record(each_version)
