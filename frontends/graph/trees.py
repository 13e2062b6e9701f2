"""Trees of ops, as a body takes and returns them: an op, None, or tuples, lists and dicts of those."""

from collections.abc import Iterator
from typing import Any


def _walk_tree(tree: Any, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each leaf of a tree, after the dict keys that lead to it. A dict's leaves go by sorted key."""
    if isinstance(tree, dict):
        for key in sorted(tree, key=repr):
            yield from _walk_tree(tree[key], (*keys, key))
    elif isinstance(tree, tuple | list):
        for branch in tree:
            yield from _walk_tree(branch, keys)
    elif tree is not None:
        yield keys, tree


def flatten_tree(tree: Any) -> list[Any]:
    return [leaf for _, leaf in _walk_tree(tree)]


def key_paths(tree: Any) -> list[tuple[Any, ...]]:
    return [keys for keys, _ in _walk_tree(tree)]


def unflatten_tree(template: Any, leaves: Iterator[Any]) -> Any:
    """Build a tree with the template's structure, taking as many leaves from the iterator as it needs."""
    if isinstance(template, dict):
        filled = {key: unflatten_tree(template[key], leaves) for key in sorted(template, key=repr)}
        return {key: filled[key] for key in template}
    if isinstance(template, tuple | list):
        branches = [unflatten_tree(branch, leaves) for branch in template]
        make = getattr(template, "_make", type(template))  # A named tuple has `_make`.
        return make(branches)
    return None if template is None else next(leaves)
