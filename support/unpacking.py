"""The limit on what a compressed file may unpack to."""

import io

from ngraph.support.errors import NGraphError

ALWAYS_ALLOWED = 2**28
MAX_RATIO = 50
"""Trained weights shrink by a tenth, pruned ones about 7 times, and MNIST 5 times."""


def check_unpacked(size: int, packed: int, source: str) -> None:
    """Both sizes are in bytes."""
    if size > max(ALWAYS_ALLOWED, MAX_RATIO * packed):
        raise NGraphError(
            f"{source} unpacks to more than the limit, which is {ALWAYS_ALLOWED >> 20} MiB or {MAX_RATIO} "
            "times the file's size; if it is sound, store it without compression"
        )


def read_unpacked(stream: io.BufferedIOBase, packed: int, source: str) -> bytes:
    """All of a stream that unpacks so many bytes, whatever size its header claims."""
    whole = io.BytesIO()
    while block := stream.read(2**20):
        whole.write(block)
        check_unpacked(whole.tell(), packed, source)
    return whole.getvalue()
