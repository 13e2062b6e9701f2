"""The arguments of a layer's call, and walking the nested lists and dicts that Keras allows tensors in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call of a layer. Tensors may be anywhere within lists and dicts.

    A tensor is a `Reference` in a config, a `Port` in the flat graph, and a `MaskedTensor` in a translation.
    """

    positional: list[Any]
    named: dict[str, Any]

    def map(self, kind: type, function: Callable[[Any], Any]) -> Arguments:
        """Return a copy in which a function has been applied to each leaf of the class `kind`."""
        return Arguments(map_leaves(self.positional, kind, function), map_leaves(self.named, kind, function))

    def all(self, kind: type) -> list[Any]:
        """Return the leaves of the class `kind`, with those of the positional arguments first."""
        return [item for item in leaves([self.positional, self.named]) if isinstance(item, kind)]


def leaves(item: Any) -> list[Any]:
    """Flatten nested lists and dicts in Keras's order, which sorts a dict's keys."""
    return [leaf for _, leaf in keyed_leaves(item)]


def keyed_leaves(item: Any, key: str = "") -> list[tuple[str, Any]]:
    """Flatten nested lists and dicts to (key, leaf) pairs. The key is empty unless a dict holds the leaf."""
    if isinstance(item, dict):
        return [pair for name in sorted(item) for pair in keyed_leaves(item[name], name)]
    if isinstance(item, list):
        return [pair for element in item for pair in keyed_leaves(element)]
    return [(key, item)]


def map_leaves(item: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """Copy nested lists and dicts, and apply a function to each leaf of the class `kind`."""
    if isinstance(item, dict):
        return {key: map_leaves(value, kind, function) for key, value in item.items()}
    if isinstance(item, list):
        return [map_leaves(value, kind, function) for value in item]
    return function(item) if isinstance(item, kind) else item
