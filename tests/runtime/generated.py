"""Compares a committed file with what the code gives. `make generate` rewrites it."""

import os
import re


def assert_current(path, text):
    if os.environ.get("UPDATE_EXPECTED"):
        path.write_text(text)
    assert path.read_text() == text, f"{path.name} is out of date: run `make generate`"


def assert_section_current(path, name, text):
    """The part of a page between `<!-- generated: NAME -->` and `<!-- end -->`."""
    section = re.compile(rf"(?<=<!-- generated: {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page, found = section.subn(lambda _: text, path.read_text(), count=1)
    assert found == 1
    assert_current(path, page)
