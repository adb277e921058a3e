"""Text in a CSV file, which a spreadsheet must neither run nor turn into another value."""

import re
import unicodedata

_FORMULA_SIGNS = ("=", "+", "-", "@")
_SHOWN_AS_WRITTEN = re.compile(r"[1-9][0-9]{0,10}")
"""A longer number is shown with an exponent, and from 16 digits on it is rounded."""
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?"
)
_VALUE = re.compile(
    rf"true|false|#[a-z/0]+[!?]|#n/a|(?=.*\d)([\W\d]|(?<=[\d.])[etz]|(?<=[\d ])[ap]m?\b|{_MONTHS})++",
    re.IGNORECASE,
)
"""Nothing but the parts of a number, an amount, a date or a time: `007`, `1e5`, `$5`, `May 1`, `7 pm`."""


def cell_text(text: str) -> str:
    """With an apostrophe before it only where that is needed, so that ids still match those in n8n."""
    text = " ".join(text.split())
    plain = unicodedata.normalize("NFKC", text)
    is_value = _VALUE.fullmatch(plain) and not _SHOWN_AS_WRITTEN.fullmatch(text)
    return f"'{text}" if is_value or plain.startswith(_FORMULA_SIGNS) else text
