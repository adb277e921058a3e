"""What a node does with its time, and whom it calls, from its definition."""

import re
import zlib
from dataclasses import dataclass, replace

from n8n_vitals.collectors.payloads.flatted import Value, label
from n8n_vitals.collectors.payloads.loops import nodes_in_loops
from n8n_vitals.model.readings.executions import RUNNER_TYPES, Language, NodeKind

MAX_NODES = 1000

CORE = "n8n-nodes-base."
AI = "@n8n/n8n-nodes-langchain."

CODE_TYPES = RUNNER_TYPES | {CORE + "function", CORE + "functionItem", AI + "code"}
_CORE_COMPUTE = """
    aggregate compareDatasets compression convertToFile crypto dateTime debugHelper editImage evaluation
    executeCommand executionData extractFromFile filter html htmlExtract iCal if itemLists jwt limit markdown
    merge moveBinaryData noOp readBinaryFile readBinaryFiles readPDF readWriteFile removeDuplicates renameKeys
    respondToWebhook set sort splitInBatches splitOut spreadsheetFile stickyNote stopAndError summarize switch
    timeSaved totp writeBinaryFile xml dataTable
"""
_AI_COMPUTE = """
    documentBinaryInputLoader documentDefaultDataLoader documentJsonInputLoader memoryBufferWindow
    memoryManager modelSelector outputParserAutofixing outputParserItemList outputParserStructured
    textSplitterCharacterTextSplitter textSplitterRecursiveCharacterTextSplitter textSplitterTokenSplitter
    toolCalculator toolThink vectorStoreInMemory
"""
# These call nothing themselves: their models, tools and stores do.
_AI_ROOTS = """
    agent agentTool chainLlm chainRetrievalQa chainSummarization guardrails informationExtractor
    retrieverContextualCompression retrieverMultiQuery retrieverVectorStore sentimentAnalysis textClassifier
    toolVectorStore
"""
_KINDS: dict[str, NodeKind] = {
    **dict.fromkeys(CODE_TYPES, "compute"),
    **{CORE + name: "compute" for name in _CORE_COMPUTE.split()},
    **{AI + name: "compute" for name in (_AI_COMPUTE + _AI_ROOTS).split()},
    **{CORE + name: "trigger" for name in ("webhook", "cron", "interval", "start", "emailReadImap")},
    CORE + "wait": "sleep",
    CORE + "form": "sleep",
    CORE + "executeWorkflow": "subworkflow",
    AI + "toolWorkflow": "subworkflow",
    AI + "retrieverWorkflow": "subworkflow",
}

_PYTHON: dict[str, Language] = {"python": "python", "pythonNative": "pythonNative"}

_EXPRESSION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_LEADING_LITERAL = re.compile(r"""=\{\{\s*['"`](https?://[^/'"`]+/)""")
_MODEL = re.compile(r"\w[\w./:-]{0,79}", re.ASCII)
_HOST = re.compile(
    r"https?://(?:[^/?#]*@)?([a-z0-9_.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::(?:\d+|\{\}))?(?:[/?#]|$)",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True, slots=True)
class Node:
    type: str = ""
    kind: NodeKind = "call"
    host: str | None = None
    credential: str | None = None
    model: str | None = None
    language: Language = "javaScript"
    tries: int = 1
    pause_seconds: float = 0.0
    """Between two tries."""
    waits_for_person: bool = False
    """It sends a message, and then the execution pauses until someone answers."""
    continues: bool = False
    """Its errors become output items."""
    has_error_output: bool = False
    runs_once: bool = False
    always_outputs: bool = False
    """With no items to pass on, it passes on an empty one."""
    digest: int = 0
    """Sixteen bits of its parameters, where `nodes_of` made it."""
    parents: tuple[str, ...] = ()
    """For a sub-node, such as a model or a tool: the nodes that use it."""
    successors: tuple[tuple[str, ...], ...] = ()
    """For each output, the nodes that it leads to."""
    in_loop: bool = False

    @property
    def retries(self) -> bool:
        return self.tries > 1


def kind_of(node_type: str) -> NodeKind:
    """Of the hundreds of types and all community nodes, most talk to a service; the rest are listed."""
    return _KINDS.get(node_type) or ("trigger" if node_type.endswith("Trigger") else "call")


def host_of(url: str) -> str | None:
    """The host name of a URL, or of an expression in which that part is literal."""
    url = url[:2000].strip()
    if leading := _LEADING_LITERAL.match(url):
        url = leading[1]
    elif url.startswith("="):
        url = _EXPRESSION.sub("{}", url[1:]).strip()
    match = _HOST.match(url)
    return match[1].strip("[]").lower() if match else None


def model_name(*places: Value) -> str | None:
    """From the first of these that holds one, as text or as the editor's choice from a list."""
    names = (place.text or place["value"].text for place in places)
    return next((name.removeprefix("models/") for name in names if _MODEL.fullmatch(name)), None)


def url_of(node: Value) -> str:
    parameters = node["parameters"]
    for name in ("url", "endpoint", "endpointUrl", "sseEndpoint"):
        # On a service's own node a `url` is data, such as a page to scrape, and not where the call goes.
        if parameters[name].text and re.search(
            "httpRequest|graphql|rssFeed|mcpClient", node["type"].text, re.I
        ):
            return parameters[name].text
    return parameters["options"]["baseURL"].text


def describe(node: Value, parents: tuple[str, ...] = ()) -> Node:
    node_type = label(node["type"].text)
    kind = "compute" if node["disabled"] else kind_of(node_type)
    parameters, calls = node["parameters"], kind == "call"
    model = model_name(parameters["model"], parameters["modelName"], parameters["modelId"])
    credentials = (label(used["name"].text) for _, used in node["credentials"].members(1))
    return Node(
        type=node_type,
        kind=kind,
        host=host_of(url_of(node)) if calls else None,
        credential=(next(credentials, None) or None) if calls else None,
        model=model if calls and node_type.startswith(AI) else None,
        language=_PYTHON.get(parameters["language"].text, "javaScript"),
        # The defaults and bounds are those of n8n's workflow-execute.js.
        tries=int(min(5, max(2, node["maxTries"].number or 3))) if node["retryOnFail"] else 1,
        pause_seconds=min(5000, max(0, node["waitBetweenTries"].number or 1000)) / 1000,
        waits_for_person=calls and parameters["operation"].text == "sendAndWait",
        continues=bool(node["continueOnFail"]) or node["onError"].text.startswith("continue"),
        has_error_output=node["onError"].text == "continueErrorOutput",
        runs_once=bool(node["executeOnce"]),
        always_outputs=bool(node["alwaysOutputData"]),
        parents=parents,
    )


def nodes_of(workflow: Value) -> dict[str, Node]:
    """By name, from the copy of the workflow that is stored with an execution."""
    nodes = {}
    for node in workflow["nodes"].elements(MAX_NODES):
        name = node["name"].text
        parents = tuple(
            link["node"].text
            for connection_type, outputs in workflow["connections"][name].members(20)
            if connection_type != "main"
            for link in outputs[0].elements(20)
        )
        successors = tuple(
            tuple(link["node"].text for link in output.elements(20))
            for output in workflow["connections"][name]["main"].elements(20)
        )
        digest = zlib.crc32(node["parameters"].canonical()) % 2**16
        nodes[name] = replace(describe(node, parents), successors=successors, digest=digest)
    links = {name: [to for output in node.successors for to in output] for name, node in nodes.items()}
    for name in nodes_in_loops(links):
        nodes[name] = replace(nodes[name], in_loop=True)
    return nodes
