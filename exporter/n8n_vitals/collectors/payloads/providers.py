"""How the providers of language models, and their clients, say that a call was refused."""

import re

from n8n_vitals.model.readings.executions import NodeError

# The clients of Mistral, Cohere, Vertex and Ollama, in this order.
_STATUS = re.compile(
    r"(?:API error occurred: Status |(?:\w+Error\n)?Status code: |Google request failed with status code "
    r"|Error (?=\d{3}: ))([45][0-9][0-9])\b"
)

# Bedrock's client keeps only the name of the error, and for Vertex n8n puts its own words in its place.
_NAMED_STATUS = {
    "ValidationException": "400",
    "AccessDeniedException": "403",
    "ExpiredTokenException": "403",
    "InvalidSignatureException": "403",
    "UnrecognizedClientException": "403",
    "Unauthorized for this project": "403",
    "ResourceNotFoundException": "404",
    "ModelTimeoutException": "408",
    "ModelNotReadyException": "429",
    "ThrottlingException": "429",
    "InternalServerException": "500",
    "ServiceUnavailableException": "503",
}

_Words = tuple[tuple[NodeError, str], ...]

# These overrule the status, whichever node made the call. Providers differ in which status they send.
_WHATEVER_THE_STATUS: _Words = (
    ("quota", r"reached your (\w+ ){0,3}usage limit|exceeded your monthly included credits"),
    ("quota", r"(requests|tokens|models)[ _-]?per[ _-]?(day|month)|API calls / month"),
    ("quota", "billing hard limit|monthly spending (cap|limit)|prepayment credits are depleted"),
    ("quota", r"used all available credits|\bKey limit exceeded|account is in good standing"),
    ("quota", r"insufficient balance \(1008\)"),
    ("credentials", r"API key expired|\bAPI_KEY_INVALID\b|Incorrect API key provided"),
    ("credentials", "This organization has been disabled"),
    ("rate_limit", "^server busy, please try again|^Overloaded|^Flex tier capacity exceeded"),
)

# The clients of Ollama and Hugging Face drop the status, and so does Bedrock's on n8n 1.x.
_WITHOUT_STATUS: _Words = (
    ("quota", "payment required"),
    ("rate_limit", "too many (concurrent )?(requests|tokens)|rate limit|model (is )?(too busy|overloaded)"),
    ("credentials", "unauthorized|forbidden|invalid (credentials|username or password)"),
    (
        "credentials",
        "the security token included|the request signature we|you don't have access to the model",
    ),
    ("credentials", r"user: \S+ is not authorized|databricks rejected the access token"),
    ("server", "internal server error|bad gateway|service unavailable|gateway time-?out"),
    ("server", "model requires more system memory|(timed out waiting for )?(llama|model) runner"),
    ("server", "bedrock is unable to process|the system encountered an unexpected error"),
)
_CLIENTS_WORDS = "(Failed to perform inference: |An error occurred while embedding documents with Bedrock: )?"


def status_in(message: str, error_name: str) -> str | None:
    found = _STATUS.match(message)
    return found[1] if found else _NAMED_STATUS.get(error_name) or _NAMED_STATUS.get(message)


def refusal_in(texts: list[str]) -> NodeError | None:
    said = "\n".join(texts)
    found = (kind for kind, words in _WHATEVER_THE_STATUS if re.search(words, said, re.I | re.M))
    return next(found, None)


def refusal_without_status(message: str) -> NodeError | None:
    found = (kind for kind, words in _WITHOUT_STATUS if re.match(f"{_CLIENTS_WORDS}({words})", message, re.I))
    return next(found, None)
