"""The search box of a long list."""

from flask import abort, request


class Search:
    MAX_LENGTH = 200

    def __init__(self, text: str) -> None:
        self.text, self.terms = text, text.casefold().split()

    def finds(self, id: str, text: str) -> bool:
        """Every term must be there. An id is random letters, so it matches only from its start."""
        id, text = id.casefold(), text.casefold()
        for term in self.terms:
            if not (term in text or term == id or (len(term) >= 4 and id.startswith(term))):
                return False
        return True


def asked_search() -> Search:
    text = request.args.get("q", "")
    if len(text) > Search.MAX_LENGTH:
        abort(400, f"q should be at most {Search.MAX_LENGTH} characters.")
    return Search(text)
