"""The commands that give n8n-vitals its rights. Setup shows them as one block; other pages point to it."""

import re
from collections.abc import Iterable

_STARTS = ("GRANT ", "ACL SETUSER ")
_IN_AN_ERROR = re.compile(r"\b([Rr]un)(?: this( in that database))?: ((?:GRANT|ACL SETUSER) .*)", re.DOTALL)
_BETWEEN_STATEMENTS = re.compile(r"(?<=;) (?=GRANT |DO )")


def is_grant(remedy: str) -> bool:
    return remedy.startswith(_STARTS)


def without_command(error: str, place: str = "on the Setup page") -> str:
    """A collector that was denied ends its error with the command, for the log and the terminal."""
    return _IN_AN_ERROR.sub(lambda found: f"{found[1]} the command {place}{found[2] or ''}.", error)


def block(errors: Iterable[str], remedies: Iterable[str]) -> str:
    """Each statement once, on a line of its own."""
    commands = [found[3] for error in errors if (found := _IN_AN_ERROR.search(error))]
    commands += filter(is_grant, remedies)
    return "\n".join(dict.fromkeys(one for text in commands for one in _BETWEEN_STATEMENTS.split(text)))
