"""A labelled stretch of time, and how its label is spelt in a file."""

import re
from typing import NamedTuple

from mast_input.catalog import standard_text
from mast_input.tables import FORMULA_SIGNS

_GUARD = rf"^'(?=[{re.escape(FORMULA_SIGNS)}])"  # What keeps a spreadsheet from seeing a formula.
_UNSAFE = re.compile(
    rf"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]|^\s|\s\Z|\\(?=u[0-9a-f]{{4}})|{_GUARD}"
)
_ESCAPE = re.compile(rf"\\u([0-9a-f]{{4}})|{_GUARD}")


class Span(NamedTuple):
    start: float
    end: float
    label: str
    place: str  # Where the file says so, for messages.
    tier: str = ""
    pitch: float = 0.0  # A note's, as a MIDI number.


def escaped(label: str) -> str:
    """Spells as `\\u0009` each character that one of the formats would lose."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", label)


def unescaped(text: str) -> str:
    return standard_text(_ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else "", text.strip()))
