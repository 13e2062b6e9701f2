"""Finding state that a module keeps outside its buffers, which an export would silently freeze.

`forward` may well assign attributes that are no state: a lazily built table, or a result kept for inspection.
So the module is run a few times, and is refused only if its past changes its results or its attributes.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from logging import Logger
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ngraph.support.errors import NGraphError

_PLAIN_TYPES = (bool, int, float, complex, str, bytes, type(None))
_MISSING = object()
_ROUNDING = 1e-5
_MAX_OBJECT_DEPTH = 3
"""The most objects, other than modules and containers, through which an attribute is followed."""


class Snapshot:
    """The contents of everything mutable that some objects lead to, but for parameters and buffers."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self._saved: dict[int, tuple[str, Any, Any]] = {}
        """The path to each container or tensor, the object itself, and a shallow copy of it."""
        for name, root in roots.items():
            self._visit(name, root, _MAX_OBJECT_DEPTH)

    def _visit(self, path: str, value: Any, depth: int) -> None:
        if id(value) in self._saved or isinstance(
            value, (*_PLAIN_TYPES, type, ModuleType, torch.nn.Parameter)
        ):
            return
        if isinstance(value, torch.Tensor):
            self._saved[id(value)] = path, value, value.detach().clone()
        elif isinstance(value, np.ndarray):
            self._saved[id(value)] = path, value, value.copy()
        elif isinstance(value, dict):
            self._saved[id(value)] = path, value, dict(value)
            for key, item in list(value.items()):
                # A module's registered tensors are the export's to follow, and its submodules go by name.
                if key not in ("_parameters", "_buffers"):
                    self._visit(path if key == "_modules" else f"{path}.{key}", item, depth)
        elif isinstance(value, list | set | deque):
            self._saved[id(value)] = path, value, list(value)
            self._visit(path, tuple(value), depth)
        elif isinstance(value, tuple):
            for position, item in enumerate(value):
                self._visit(f"{path}.{position}", item, depth)
        elif isinstance(value, torch.nn.Module):
            self._visit(path, vars(value), depth)
        elif depth and isinstance(getattr(value, "__dict__", None), dict) and not isinstance(value, Logger):
            self._visit(path, vars(value), depth - 1)

    def changes(self, compares_values: bool = False) -> list[str]:
        """Return the paths of what has changed. With `compares_values`, an equal replacement is none."""
        is_same = are_equal if compares_values else _are_identical
        return [path for entry in self._saved.values() for path in _changed_paths(*entry, is_same)]

    def restore(self) -> None:
        for path, value, saved in self._saved.values():
            if not _changed_paths(path, value, saved, _are_identical):
                continue
            if isinstance(saved, dict):
                for key in value.keys() - saved.keys():
                    del value[key]
                value.update(saved)
            elif isinstance(saved, list):
                value.clear()
                (value.update if isinstance(value, set) else value.extend)(saved)
            else:
                with torch.no_grad():
                    value[...] = saved


def _changed_paths(path: str, value: Any, saved: Any, is_same: Callable[[Any, Any], bool]) -> list[str]:
    """Return where one container or tensor differs from its saved copy."""
    if isinstance(saved, dict):
        keys = dict.fromkeys([*saved, *value])
        return [
            f"{path}.{key}" for key in keys if not is_same(saved.get(key, _MISSING), value.get(key, _MISSING))
        ]
    if isinstance(saved, list):
        return [] if len(saved) == len(value) and all(map(is_same, saved, value)) else [path]
    return [] if are_equal(saved, value) else [path]


def _are_identical(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, _PLAIN_TYPES) and type(a) is type(b) and a == b)


def are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, weakref.ref) and isinstance(
        b, weakref.ref
    ):  # An RNN has these to the weights of each run.
        return True
    if torch.is_tensor(a) and torch.is_tensor(b):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        return bool(a.is_meta or torch.allclose(a.to_dense(), b.to_dense(), rtol=0, atol=0, equal_nan=True))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape == b.shape and a.tobytes() == b.tobytes()
    if isinstance(a, list | tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(are_equal, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(are_equal(a[key], b[key]) for key in a)
    return _are_identical(a, b)


def is_close(a: torch.Tensor, b: torch.Tensor, tolerance: float) -> bool:
    """Tell whether two results agree, to within some share of the largest magnitude if they are floats."""
    if are_equal(a, b):
        return True
    if (a.shape, a.dtype) != (b.shape, b.dtype) or not a.is_floating_point():
        return False
    limit = tolerance * a.nan_to_num(0, 0, 0).abs().max().item()
    return bool(torch.allclose(a, b, rtol=0, atol=limit, equal_nan=True))


def _are_close(results: dict[str, torch.Tensor], others: dict[str, torch.Tensor]) -> bool:
    """Tell whether two calls gave the same results, but for the rounding that threads may vary."""
    return results.keys() == others.keys() and all(
        is_close(results[x], others[x], _ROUNDING) for x in results
    )


@contextmanager
def restored_afterwards(roots: dict[str, Any]) -> Iterator[Snapshot]:
    snapshot = Snapshot(roots)
    try:
        yield snapshot
    finally:
        snapshot.restore()


def refuse_hidden_state(
    label: str,
    roots: dict[str, Any],
    run: Callable[[Sequence[torch.Tensor]], Any],
    examples: Sequence[torch.Tensor],
) -> None:
    """Raise if a module's results depend on its earlier calls. `run` leaves its buffers as they were."""
    with restored_afterwards(roots) as original:
        run(examples)
        # Examples are often all zeros, which would hide most state.
        others = [varied(x) for x in examples]
        try:
            results = run(others)
        except NGraphError:
            others = list(examples)
            results = run(others)
        assigned = original.changes()
        settled = Snapshot(roots)
        is_stateless = _are_close(results, run(others))
        drifting = settled.changes(compares_values=True)
        if assigned and is_stateless:
            # An attribute that the first call fills in may have been computed from that call's inputs.
            original.restore()
            is_stateless = _are_close(results, run(others))
            # Or it may be rebuilt for a longer input, with other values.
            for axis in range(max(x.ndim for x in others)):
                with suppress(NGraphError):
                    run([torch.cat([x, x], axis) if axis < x.ndim else x for x in others])
                is_stateless &= _are_close(results, run(others))
    if is_stateless and not drifting:
        return
    names = drifting or assigned
    place = f"'{names[0]}'" if names else "a global, a closure or a random generator that is not PyTorch's"
    raise NGraphError(
        f"{label} keeps state from call to call in {place}, which an export would freeze; make it a "
        "buffer of fixed shape with register_buffer, or pass it in as a tensor and return its new value"
    )


def varied(x: torch.Tensor) -> torch.Tensor:
    """Return other values that are likely to be as valid as x's: ids and probabilities stay in range."""
    if x.is_floating_point():
        return x / 2 + torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x) / 4
    return x if x.dtype == torch.bool else x // 2 + (x == 1)
