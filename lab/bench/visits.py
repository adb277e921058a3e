"""What people and other clients do to the dashboard while it is measured."""

import html
import re
import resource
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle

from lab.bench.background import meanwhile
from lab.bench.figures import Client
from lab.servers import Server
from n8n_vitals_dashboard.context import RANGES

_LINK = re.compile(r'href="(/[^"?#]*)')
_NO_PAGES = ("/static", "/api", "/metrics")


def find_pages(server: Server) -> dict[str, str]:
    """One path for each kind of page that links lead to, by a name such as `/workflows/<id>`."""
    pages, unread = {"/": "/"}, ["/"]
    with Client(server, timed=False) as client:
        while unread:
            for link in map(html.unescape, _LINK.findall(client.text_of(f"{unread.pop(0)}?range=14d"))):
                section, _, rest = link[1:].partition("/")
                name = f"/{section}/<id>" if rest else f"/{section}"
                if name not in pages and not link.startswith(_NO_PAGES) and "." not in link:
                    pages[name] = link
                    unread.append(link)
    return pages


def in_every_range(paths: Sequence[str]) -> list[str]:
    return [f"{path}?range={span}" for span in RANGES for path in paths]


@contextmanager
def people_browsing(server: Server, paths: Sequence[str], people: int) -> Iterator[None]:
    """Each asks for the next page as soon as the last has come."""

    def browse(person: int, stopped: threading.Event) -> None:
        first = person * len(paths) // people
        with Client(server, timed=False) as client:
            for path in cycle([*paths[first:], *paths[:first]]):
                if stopped.is_set():
                    return
                client.seconds_for(path)

    with meanwhile(*(partial(browse, person) for person in range(people))):
        yield


@contextmanager
def stuck_clients(server: Server, count: int) -> Iterator[None]:
    """A third say nothing. The others ask for the metrics or a page again and again, and never read."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    requests = [b"", *(b"GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n" % p * 100 for p in (b"/metrics", b"/"))]
    with ExitStack() as clients:
        for number in range(count):
            client = clients.enter_context(socket.create_connection((server.host, server.port), timeout=60))
            client.sendall(requests[number % 3])
        yield
