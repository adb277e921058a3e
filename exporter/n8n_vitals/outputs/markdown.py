"""Names and sentences as Markdown that shows them as they are."""

import re

# An underscore inside a word is no emphasis, and is left alone so that settings' names can still be pasted.
_MARKUP = re.compile(r"[\\`*\[\]<>&~|$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=\bwww)\.|^[#+=-]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_MENTION = re.compile(r"(?<!\w)@")


def plain(text: str) -> str:
    """One line that renders as the text itself, links nowhere and mentions nobody."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
    return _MENTION.sub("@\N{WORD JOINER}", _LIST_NUMBER.sub(r"\1\\\2", escaped))
