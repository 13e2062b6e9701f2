"""Limits what a compressed file may unpack to, so that a decompression bomb cannot exhaust memory."""

import io

from ngraph.support.errors import NGraphError

ALWAYS_ALLOWED_BYTES = 2**28
"""The bytes that a file may unpack to, however small it is."""
MAX_RATIO = 50
"""The greatest compression ratio of a larger file. Trained weights reach 1.1, pruned ones 7, and MNIST 5."""
_CHUNK_BYTES = 2**20


def check_unpacked(size: int, packed: int, source: str) -> None:
    """Refuse a file of `packed` bytes if `size` bytes is too much for it to unpack to."""
    if size > max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * packed):
        raise NGraphError(
            f"{source} unpacks to more than the limit, which is {ALWAYS_ALLOWED_BYTES // 2**20} MiB "
            f"or {MAX_RATIO} times the file's size; if it is sound, store it without compression"
        )


def read_unpacked(stream: io.BufferedIOBase, packed: int, source: str) -> bytes:
    """Read all of a stream that decompresses a file of `packed` bytes.

    The limit is checked while reading, since the size in a header may be false.
    """
    unpacked = io.BytesIO()
    while chunk := stream.read(_CHUNK_BYTES):
        unpacked.write(chunk)
        check_unpacked(unpacked.tell(), packed, source)
    return unpacked.getvalue()
