"""A TCP relay: gives a client its own source address, as a container has, and a link that can go bad."""

import asyncio
import functools
import socket
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self, TypeVar

from lab.processes import free_port

T = TypeVar("T")


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="relays", daemon=True).start()
    return loop


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result()


def _usable(address: str) -> bool:
    """Linux answers on all of 127.0.0.0/8; macOS only on the addresses that were given an alias."""
    with socket.socket() as probe, suppress(OSError):
        probe.bind((address, 0))
        return True
    return False


class Relay:
    """Listens on `port` and forwards to `target_port`. Its attributes may be changed while it runs."""

    host = "127.0.0.1"

    def __init__(self, target_port: int, *, source: str = "127.0.0.1", latency_seconds: float = 0) -> None:
        if not _usable(source):
            raise OSError(f"{source} is not a local address; on macOS: sudo ifconfig lo0 alias {source}")
        self.port = free_port()
        self.target_port = target_port
        self.source = source
        self.latency_seconds = latency_seconds
        """Added to each round trip."""
        self.black_hole = False
        """While true, nothing passes and nothing is closed. Afterwards it all arrives."""
        self.refusing = False
        """While true, new connections are closed at once."""
        self._links: set[asyncio.Task[Any]] = set()

    def __enter__(self) -> Self:
        self._server = _run(asyncio.start_server(self._link, self.host, self.port))
        return self

    def __exit__(self, *_: object) -> None:
        _loop().call_soon_threadsafe(self._server.close)
        self.cut()

    def refuse(self) -> None:
        """Stops listening until it is mended, as a server that is down does."""
        self.__exit__()

    def mend(self) -> None:
        self.latency_seconds, self.black_hole, self.refusing = 0, False, False
        if not self._server.is_serving():
            self.__enter__()

    def cut(self) -> None:
        """Breaks every open connection."""
        _run(self._cut())

    async def _cut(self) -> None:
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    async def _link(self, client_in: asyncio.StreamReader, client_out: asyncio.StreamWriter) -> None:
        link = asyncio.current_task()
        assert link is not None
        self._links.add(link)
        writers, tasks = [client_out], []
        try:
            if self.refusing:
                return
            await self._passable()
            server_in, server_out = await asyncio.open_connection(
                self.host, self.target_port, local_addr=(self.source, 0)
            )
            writers.append(server_out)
            senders = []
            for reader, writer in ((client_in, server_out), (server_in, client_out)):
                in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(256)
                senders.append(asyncio.create_task(self._send(in_flight, writer)))
                tasks += [senders[-1], asyncio.create_task(self._receive(reader, in_flight))]
            await asyncio.wait(senders, return_when=asyncio.FIRST_COMPLETED)
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            self._links.discard(link)
            for task in tasks:
                task.cancel()
            for writer in writers:
                writer.close()

    async def _receive(
        self, reader: asyncio.StreamReader, in_flight: asyncio.Queue[tuple[float, bytes]]
    ) -> None:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await in_flight.put((_loop().time() + self.latency_seconds / 2, data))
        await in_flight.put((0, b""))

    async def _send(
        self, in_flight: asyncio.Queue[tuple[float, bytes]], writer: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError):
            while True:
                due, data = await in_flight.get()
                if (delay := due - _loop().time()) > 0:
                    await asyncio.sleep(delay)
                await self._passable()
                if not data:
                    return
                writer.write(data)
                await writer.drain()

    async def _passable(self) -> None:
        while self.black_hole:
            await asyncio.sleep(0.05)
