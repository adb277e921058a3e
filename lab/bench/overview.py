"""`python -m lab.bench.overview`: what an overview of 200 mock deployments costs while 50 of them hang."""

import asyncio
import json
import statistics
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from lab.install import ROOT
from lab.n8n_process import opener
from lab.processes import Process, free_port, wait_for
from n8n_vitals.outputs.status import iso

DEPLOYMENTS, HUNG, SECONDS = 200, 50, 60
STATUS = json.loads((ROOT / "tests/runtime/expected_status.json").read_text())
FIGURES = {
    "runs": {"failed": 12, "crashed": 0, "timed_out": 1},
    "counted_seconds": 86400,
    "counts": {"failing": 0, "silent": 0, "unjudged": 2},
}


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Of those that hang, half say nothing and half send a byte a second."""
    with suppress(OSError, asyncio.IncompleteReadError):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        number = int(path.split("/")[1])
        if number >= HUNG:
            body = STATUS | {"sampled_at": iso(time.time())} if path.endswith("status") else FIGURES
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + json.dumps(body, indent=2).encode())
        elif number % 2:
            await reader.read()
        else:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                writer.write(b" ")
                await asyncio.gather(writer.drain(), asyncio.sleep(1))
    writer.close()


def main() -> None:
    mock, port, loop = free_port(), free_port(), asyncio.new_event_loop()
    loop.run_until_complete(asyncio.start_server(_answer, "127.0.0.1", mock, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def get(path: str) -> bytes:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=60) as answer:
            return bytes(answer.read())

    def count(state: str) -> int:
        return int(json.loads(get("/api/v1/deployments"))["counts"].get(state, 0))

    with tempfile.TemporaryDirectory() as folder:
        entry = '[[deployment]]\nname = "Client {0}"\nurl = "http://127.0.0.1:{1}/{0}"\n'
        (file := Path(folder, "o.toml")).write_text(
            "".join(entry.format(n, mock) for n in range(DEPLOYMENTS))
        )
        command = [
            sys.executable,
            "-m",
            "n8n_vitals_cli",
            "overview",
            str(file),
            "--listen",
            f"127.0.0.1:{port}",
        ]
        process = Process(command, Path(folder, "log"), env={})
        try:
            process.wait_until(lambda: "Dashboard at" in process.log.read_text())
            began, own = time.monotonic(), psutil.Process(process.pid)
            for state, wanted in ((STATUS["status"], DEPLOYMENTS - HUNG), ("silent", HUNG)):
                wait_for(lambda: count(state) == wanted, state, every=0.2)  # noqa: B023
                print(f"{wanted} rows are {state} after {time.monotonic() - began:.1f} s")
            cpu_seconds = sum(own.cpu_times()[:2])
            time.sleep(SECONDS)
            print(f"CPU without a viewer: {(sum(own.cpu_times()[:2]) - cpu_seconds) / SECONDS:.1%} of a core")
            times, cpu_seconds = [], sum(own.cpu_times()[:2])
            for _ in range(50):
                began = time.monotonic()
                get("/")
                times.append(1000 * (time.monotonic() - began))
            print(
                f"The page, 50 times: median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms"
            )
            print(f"CPU for a page: {(sum(own.cpu_times()[:2]) - cpu_seconds) * 20:.0f} ms")
            print(f"Memory: {own.memory_info().rss / 1e6:.0f} MB. Open files: {own.num_fds()}")
        finally:
            process.kill()


if __name__ == "__main__":
    main()
