"""Serializes plain data as JSON, for the disk cache.

A value that JSON lacks becomes an object with one key, `{tag: [parts]}`, as in `{"tuple": [1, 2]}`. Unlike
pickle, reading builds only the classes that the reader lists.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ngraph.dialects.symbolic.lengths import Atom, SymInt
from ngraph.support.arrays import dtype_named

_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *items: dict(items),
    "dtype": dtype_named,
    "Atom": Atom,
    "SymInt": SymInt,
}
"""The function that rebuilds a value from its parts, by tag."""


def to_record(value: object) -> bytes:
    """Encode a value as JSON that holds no newline."""
    return json.dumps(_encode(value), separators=(",", ":")).encode()


def from_record(record: bytes, dataclasses: Iterable[type]) -> Any:
    """Decode a record, given the dataclasses that it may hold."""
    constructors = _CONSTRUCTORS | {kind.__name__: kind for kind in dataclasses}

    def construct(tagged: dict[str, list[Any]]) -> Any:
        ((tag, parts),) = tagged.items()
        return constructors[tag](*parts)

    return json.loads(record, object_hook=construct)


def _encode(value: object) -> object:
    match value:
        case Atom():  # It is a subclass of str, so it must come first.
            return _tagged("Atom", [str(value), value.function, value.args, value.names])
        case None | int() | str():
            return value
        case np.integer():
            return int(value)
        case list():
            return [_encode(item) for item in value]
        case tuple():
            return _tagged("tuple", value)
        case frozenset():
            return _tagged("frozenset", sorted(value))
        case dict():
            return _tagged("dict", map(list, value.items()))
        case np.dtype():
            return _tagged("dtype", [value.name])
        case SymInt():
            return _tagged("SymInt", [value.terms])
    assert is_dataclass(value), f"{value!r} is not plain data"
    return _tagged(type(value).__name__, [getattr(value, field.name) for field in fields(value)])


def _tagged(tag: str, parts: Iterable[object]) -> dict[str, list[object]]:
    return {tag: [_encode(part) for part in parts]}
