"""How an axis is sharded among MPI ranks, and the requests by which a running program communicates."""

from __future__ import annotations

import json
from functools import cache
from typing import NamedTuple

from ngraph.dialects.symbolic.lengths import Length

KINDS = ("all_reduce", "gather", "broadcast", "send")
"""The kinds of collective that a route can have."""


def shard_length(length: Length, count: int, position: int) -> Length:
    """Return the length of the shard at `position`, when an axis is cut into `count` shards.

    Where the shards cannot be equal, the first ones are longer by one.
    """
    return (length + count - 1 - position) // count


def shard_start(length: Length, count: int, position: int) -> Length:
    """Return the index at which the shard at `position` starts, when an axis is cut into `count` shards."""
    return sum((shard_length(length, count, earlier) for earlier in range(position)), 0)


class Route(NamedTuple):
    """The kind of a collective, and the ranks that it runs among."""

    kind: str
    ranks: tuple[int, ...]
    """The ranks that take part. A broadcast's root is first, and a send lists only its other end."""
    channel: int = 0
    """A number that pairs the tensors that a program posts with those that it later collects."""


class Transfer(NamedTuple):
    """A request to post one tensor to other ranks, or to collect one. Native code passes it as JSON."""

    route: Route
    is_post: bool
    is_last: bool
    """Whether this is the last of the tensors that are posted, or collected, together."""
    dtype: str
    """NumPy's name for the element type."""

    def text(self) -> bytes:
        return json.dumps(self).encode()

    @staticmethod
    @cache
    def parse(text: bytes) -> Transfer:
        (kind, ranks, channel), is_post, is_last, dtype = json.loads(text)
        return Transfer(Route(kind, tuple(ranks), channel), is_post, is_last, dtype)
