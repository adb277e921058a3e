"""Reads a page as the server sent it, with no browser."""

import json
from functools import cache
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, TreeBuilder

from n8n_vitals_dashboard import Access, create_app

VOID = {"meta", "link", "input", "br", "hr", "img"}


def client_of(source, **access):
    app = create_app(source, Access(**access))
    app.testing = True
    return app.test_client()


class Document(HTMLParser):
    """It insists that every element is closed, and in order."""

    def __init__(self, html):
        super().__init__()
        self._tree, self._open = TreeBuilder(), []
        self.feed(html)
        self.root = self._tree.close()

    def handle_starttag(self, tag, attributes):
        self._tree.start(tag, {name: value or "" for name, value in attributes})
        self._open.append(tag)
        if tag in VOID:
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag, f"</{tag}> at line {self.getpos()[0]}"
        if tag in ("td", "th", "dt", "dd", "li", "p"):
            self._tree.data(" ")
        self._tree.end(tag)

    def handle_data(self, data):
        self._tree.data(data)

    def find(self, id):
        return next((element for element in self.root.iter() if element.get("id") == id), None)

    def text(self, where="main"):
        element = where if isinstance(where, Element) else self.find(where)
        return " ".join("".join(element.itertext()).split())

    def rows(self, id):
        return [[self.text(cell) for cell in row] for row in self.find(id).iterfind(".//tbody/tr")]

    def figure(self, id):
        return json.loads(self.find(f"plot-{id}").get("data-figure"))

    def values(self, attribute):
        return [element.get(attribute) for element in self.root.iter() if attribute in element.attrib]


@cache
def _shared_client():
    """Compiling the templates takes far longer than rendering them, so one application serves all."""
    return client_of(None)


def shared_client_of(source):
    _shared_client().application.extensions["source"] = source
    return _shared_client()


def read(source, path, **query):
    response = shared_client_of(source).get(path, query_string=query or None)
    assert response.status_code == 200, path
    return Document(response.text)
