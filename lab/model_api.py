"""Answers as OpenAI's and Anthropic's APIs do, and counts the tokens that it bills."""

import json
import random
import threading
from collections import Counter
from typing import Any

from lab.servers import MARKER

PATHS = ("/chat/completions", "/v1/messages")

# By status: OpenAI's type and code, and Anthropic's type.
_ERRORS = {
    400: ("invalid_request_error", "context_length_exceeded", "invalid_request_error"),
    401: ("invalid_request_error", "invalid_api_key", "authentication_error"),
    429: ("requests", "rate_limit_exceeded", "rate_limit_error"),
    529: ("server_error", None, "overloaded_error"),
}


class ModelApi:
    def __init__(self, seed: int) -> None:
        self.tokens: Counter[tuple[str, str]] = Counter()
        """By model and direction."""
        self.tool_calls = 1
        """How often a model that is offered a tool calls it before it answers."""
        self.out_of_credit = False
        """A 429 then says that the quota is used up."""
        self._random = random.Random(seed)
        self._lock = threading.Lock()

    def answer(self, path: str, request: bytes, status: int) -> dict[str, Any]:
        anthropic = path.endswith("/v1/messages")
        if status != 200:
            return self._error(status, anthropic=anthropic)
        asked = json.loads(request)
        model, text = asked["model"], f"answer-{MARKER}"
        with self._lock:
            read = len(request) // 4 + round(self._random.lognormvariate(6, 0.7))
            written = round(self._random.lognormvariate(4.5, 0.7))
            self.tokens.update({(model, "input"): read, (model, "output"): written})
        if anthropic:
            return {
                **{"id": "msg_1", "type": "message", "role": "assistant", "model": model},
                "content": [{"type": "text", "text": text}],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": read, "output_tokens": written},
            }
        message: dict[str, Any] = {"role": "assistant", "content": text}
        calls_made = sum(each["role"] == "tool" for each in asked["messages"])
        if asked.get("tools") and calls_made < self.tool_calls:
            function = {"name": asked["tools"][0]["function"]["name"], "arguments": '{"input": "6 * 7"}'}
            tool_call = {"id": f"call_{calls_made}", "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [tool_call]}
        reason = "stop" if message["content"] else "tool_calls"
        return {
            **{"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": model},
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }

    def _error(self, status: int, *, anthropic: bool) -> dict[str, Any]:
        kind, code, anthropic_kind = _ERRORS.get(status, ("server_error", None, "api_error"))
        message = f"The request of account {MARKER} was not served."
        if status == 429 and self.out_of_credit:
            kind = code = "insufficient_quota"
            message = f"You exceeded your current quota, please check the plan of account {MARKER}."
        if anthropic:
            return {"type": "error", "error": {"type": anthropic_kind, "message": message}}
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
