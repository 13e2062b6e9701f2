"""Plain data as JSON and back. Unlike pickle, reading makes only the classes that the reader lists."""

import json
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ngraph.dialects.symbolic.lengths import Atom, SymInt
from ngraph.support.arrays import dtype_named

_MAKERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *items: dict(items),
    "dtype": dtype_named,
    "Atom": Atom,
    "SymInt": SymInt,
}


def to_record(value: object) -> bytes:
    """One line."""
    return json.dumps(_encoded(value), separators=(",", ":")).encode()


def from_record(record: bytes, dataclasses: Iterable[type]) -> Any:
    makers = _MAKERS | {kind.__name__: kind for kind in dataclasses}

    def make(tagged: dict[str, list[Any]]) -> Any:
        ((tag, parts),) = tagged.items()
        return makers[tag](*parts)

    return json.loads(record, object_hook=make)


def _encoded(value: object) -> object:
    """What JSON lacks becomes `{tag: parts}`."""
    parts: Iterable[object]
    match value:
        case Atom():
            tag, parts = "Atom", (str(value), value.function, value.args, value.names)
        case None | int() | str():
            return value
        case np.integer():
            return int(value)
        case list():
            return list(map(_encoded, value))
        case tuple():
            tag, parts = "tuple", value
        case frozenset():
            tag, parts = "frozenset", sorted(value)
        case dict():
            tag, parts = "dict", map(list, value.items())
        case np.dtype():
            tag, parts = "dtype", [value.name]
        case SymInt():
            tag, parts = "SymInt", [value.terms]
        case _:
            assert is_dataclass(value), f"{value!r} is not plain data"
            tag, parts = type(value).__name__, (getattr(value, field.name) for field in fields(value))
    return {tag: list(map(_encoded, parts))}
