"""Makes text safe to print on a terminal."""

import re

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""Any control character but a tab or a newline."""


def printable(text: str) -> str:
    """Escape control characters, so that a name in a model cannot send escape sequences to a terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
