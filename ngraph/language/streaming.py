"""Turning tokens into pieces of text as they come: whole characters, up to any stop string."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from ngraph.support.errors import ArgumentError

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
"""What a tokenizer decodes the first bytes of a character to."""
_CONTEXT_TOKENS = 4
"""The prompt's tokens that are decoded ahead of the new ones, since a text's first space may be dropped."""


def checked_text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise ArgumentError(f"{name} must be a string, not a {type(text).__name__}")
    if re.search("[\ud800-\udfff]", text):
        raise ArgumentError(f"{name} is not valid Unicode; it may be in another encoding than UTF-8")
    return text


def whole_characters(
    ids: Iterable[int], decode: Callable[[list[int]], str], before: Sequence[int]
) -> Iterator[str]:
    """Yield the text that each token adds to those before it. A token that ends within a character waits."""
    shown = list(before[-_CONTEXT_TOKENS:])
    waiting: list[int] = []
    for id in ids:
        waiting.append(id)
        text = decode(shown + waiting)
        piece = text[len(decode(shown)) :]
        if piece and not text.endswith(_INCOMPLETE):
            yield piece
            shown = waiting
            waiting = []
    if last := decode(shown + waiting)[len(decode(shown)) :].removesuffix(_INCOMPLETE):
        yield last


def until_stop(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """Yield the text before the first stop string. What may be the start of one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        found = [held.index(stop) for stop in stops if stop in held]
        possible = (
            start for start in range(len(held)) if any(stop.startswith(held[start:]) for stop in stops)
        )
        end = min(found) if found else next(possible, len(held))
        if end:
            yield held[:end]
        if found:
            return
        held = held[end:]
    if held:
        yield held
