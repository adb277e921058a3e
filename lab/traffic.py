"""Callers of the lab's webhooks. Like real ones, they do not slow down when n8n does."""

import json
import random
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from http.client import HTTPConnection, HTTPException

from lab.servers import MARKER

_TICK_SECONDS = 0.02


class Traffic:
    def __init__(self, seed: int) -> None:
        self.port = 0
        self.answers: Counter[str] = Counter()
        """By workflow and status, such as `order-intake 503`; 0 stands for no answer."""
        self._random = random.Random(seed)
        self._stopped = threading.Event()
        self._streams: dict[str, threading.Event] = {}

    def steady(self, workflow: str, per_second: float, **fields: object) -> None:
        """Sets a workflow's rate. Gaps vary, but little enough that half a minute shows the rate."""
        self._stream(workflow, per_second, lambda: self._random.uniform(0.2, 1.8), fields)

    def at_random(self, workflow: str, per_second: float, **fields: object) -> None:
        """Sets a workflow's rate, with calls that are independent of each other: they bunch, and pause."""
        self._stream(workflow, per_second, lambda: self._random.expovariate(1), fields)

    def _stream(
        self, workflow: str, per_second: float, gap: Callable[[], float], fields: Mapping[str, object]
    ) -> None:
        if previous := self._streams.pop(workflow, None):
            previous.set()
        if per_second <= 0:
            return
        ended = self._streams[workflow] = threading.Event()

        def stream() -> None:
            while not ended.wait(gap() / per_second):
                self.burst(workflow, 1, **fields)

        threading.Thread(target=stream, daemon=True).start()

    def burst(self, workflow: str, calls: int, **fields: object) -> None:
        for _ in range(calls):
            threading.Thread(target=self.call, args=(workflow, fields), daemon=True).start()

    def callers(self, workflow: str, count: int) -> None:
        """Clients that each wait for the answer and then call again."""
        stopped = self._stopped

        def caller() -> None:
            while not stopped.wait(_TICK_SECONDS):
                if self.call(workflow) != 200:
                    stopped.wait(1)

        for _ in range(count):
            threading.Thread(target=caller, daemon=True).start()

    def stop(self) -> None:
        """Makes no more calls; those under way go on."""
        for workflow in list(self._streams):
            self.steady(workflow, 0)
        self._stopped.set()
        self._stopped = threading.Event()

    def call(self, workflow: str, fields: Mapping[str, object] | None = None) -> int:
        """The field `content_type` sends the body as a file of that type."""
        body = {"customer": f"body-{MARKER}", "amount": self._random.randint(5, 500), **(fields or {})}
        content_type = str(body.pop("content_type", "application/json"))
        headers = {"Content-Type": content_type, "X-Signature": f"header-{MARKER}"}
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request("POST", f"/webhook/{workflow}?token={MARKER}", json.dumps(body), headers)
            response = connection.getresponse()
            response.read()
            status = response.status
        except (OSError, HTTPException):
            status = 0
        finally:
            connection.close()
        self.answers[f"{workflow} {status}"] += 1
        return status
