"""An SMTP server that keeps what it is sent, and can refuse."""

import quopri
import threading
from collections import deque
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Self

from lab.processes import free_port
from lab.relay import Relay

_REPLIES = {"": "220 ready", "EHLO": "250-hello\r\n250 AUTH PLAIN", "AUTH": "235 ok", "DATA": "354 go on"}


class MailServer:
    def __init__(self) -> None:
        self._port = free_port()
        self.link = Relay(self._port)
        """What n8n connects to."""
        self.messages: deque[str] = deque(maxlen=1000)
        self.replies: dict[str, str] = {}
        """By command, in place of the usual reply. The greeting answers the command ""."""

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", self._port), _Handler)
        self._server.mail = self
        threading.Thread(target=self._server.serve_forever, name="mail", daemon=True).start()
        self.link.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.link.__exit__()
        self._server.shutdown()
        self._server.server_close()

    def reset(self) -> None:
        self.replies = {}
        self.link.mend()


class _Server(ThreadingTCPServer):
    daemon_threads = True
    mail: MailServer


class _Handler(StreamRequestHandler):
    server: _Server

    def handle(self) -> None:
        with suppress(OSError):
            self._reply("")
            while (command := self.rfile.readline()[:4].decode().upper()) not in ("", "QUIT"):
                if self._reply(command).startswith("354"):
                    lines = []
                    while (line := self.rfile.readline()) not in (b"", b".\r\n"):
                        lines.append(line)
                    self.server.mail.messages.append(quopri.decodestring(b"".join(lines)).decode())
                    self._reply(".")

    def _reply(self, command: str) -> str:
        reply = (_REPLIES | self.server.mail.replies).get(command, "250 ok")
        self.wfile.write(f"{reply}\r\n".encode())
        return reply
