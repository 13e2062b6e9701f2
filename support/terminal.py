"""Text on its way to a terminal."""

import re


def printable(text: str) -> str:
    """A model's names must not give orders to a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)
