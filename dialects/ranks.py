"""How an axis is shared out among ranks, and what a running program asks of their communication."""

from __future__ import annotations

import json
from functools import cache
from typing import NamedTuple

from ngraph.dialects.symbolic.lengths import Length

KINDS = ("all_reduce", "gather", "broadcast", "send")


def share(length: Length, count: int, position: int) -> Length:
    """One of `count` shares. Where they cannot be equal, the first are longer by one."""
    return (length + count - 1 - position) // count


def share_start(length: Length, count: int, position: int) -> Length:
    return sum((share(length, count, earlier) for earlier in range(position)), 0)


class Route(NamedTuple):
    kind: str
    ranks: tuple[int, ...]
    """Those that take part. A broadcast's root is first, and a send lists only the rank at its other end."""
    channel: int = 0
    """It pairs what a program posts with what it later collects."""


class Transfer(NamedTuple):
    """One tensor, posted or collected. Native code passes it as text."""

    route: Route
    is_post: bool
    is_last: bool
    """Of those that are posted, or collected, together."""
    dtype: str

    def text(self) -> bytes:
        return json.dumps(self).encode()

    @staticmethod
    @cache
    def parse(text: bytes) -> Transfer:
        (kind, ranks, channel), *rest = json.loads(text)
        return Transfer(Route(kind, tuple(ranks), channel), *rest)
