"""The objects that C holds. A handle is a number that is never used again, and not an address."""

import threading
from itertools import count
from typing import Any, NamedTuple

from ngraph.c_api.errors import BadHandle

_FIRST_HANDLE = 2**62
_STEP = 16
"""Handles look like aligned addresses outside any heap, since some languages inspect their pointers."""


class _Entry(NamedTuple):
    kind: str
    context: int
    object: Any


_entries: dict[int, _Entry] = {}
_owned: dict[int, set[int]] = {}
"""The handles of each context, among them its own."""
_numbers = count(_FIRST_HANDLE, _STEP)
_lock = threading.Lock()


def add(kind: str, object: Any, context: int | None) -> int:
    """Return a new handle in a context. With None, the handle is a context itself."""
    with _lock:
        handle = next(_numbers)
        if context is None:
            context = handle
            _owned[context] = set()
        if context not in _owned:
            raise BadHandle("the context has been destroyed")
        _owned[context].add(handle)
        _entries[handle] = _Entry(kind, context, object)
    return handle


def _entry(handle: int | None, *kinds: str) -> _Entry:
    wanted = " or ".join(kinds)
    entry = _entries.get(handle or 0)
    if entry is None:
        raise BadHandle(f"the handle of a {wanted} is {'released or invalid' if handle else 'null'}")
    if entry.kind not in kinds:
        raise BadHandle(f"expected the handle of a {wanted}, but got that of a {entry.kind}")
    return entry


def get(kind: str, handle: int | None, context: int | None = None) -> Any:
    """Return a handle's object, which must be of one kind, and from `context` if that is given."""
    entry = _entry(handle, kind)
    if context not in (None, entry.context):
        raise BadHandle(f"the {kind} is from another context")
    return entry.object


def release(handle: int) -> None:
    with _lock:
        entry = _entry(handle, "value", "function")
        _owned[entry.context].remove(handle)
        del _entries[handle]


def release_context(context: int) -> None:
    with _lock:
        _entry(context, "context")
        released = [_entries.pop(handle) for handle in _owned.pop(context)]
    released.clear()  # The objects are freed outside the lock.
