"""Naming a computation's persistent tensors for a checkpoint, in a way that is the same in every run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ngraph.computations import Compiled, Computation
from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, reachable
from ngraph.frontends.graph.state import Assign
from ngraph.frontends.neon.binding import BoundComputation

RANDOM_COUNTER = "random/counter"
RESERVED = (RANDOM_COUNTER, "__metadata__")
"""The names that no tensor may take. The second is safetensors' own."""

_DEFAULT_AXIS_NAME = re.compile(r"axis_\d")


def is_unnamed(axis: Axis) -> bool:
    """Tell whether nobody named an axis, so that its name may have another number in another run."""
    return _DEFAULT_AXIS_NAME.search(axis.name) is not None


def _roots(computation: Any) -> list[Op]:
    """Return the results and parameters of anything that a `Saver` takes as a computation."""
    match computation:
        case BoundComputation():
            return _roots(computation._compiled)
        case Compiled():
            return _roots(computation._source)
        case Computation():
            return _roots([*computation._results, *computation.parameters])
        case Op():
            return [computation]
        case Mapping():
            return _roots(list(computation.values()))
        case Iterable() if not isinstance(computation, str | np.ndarray):
            return [op for part in computation if part is not None for op in _roots(part)]
    raise user_error(f"expected a computation, an op, or a list or dict of ops, not {computation!r}")


def is_training_only(tensor: Op) -> bool:
    """Tell whether a tensor is an optimiser's state, or recurrent state carried between batches."""
    return "optimizer" in tensor.metadata or "carried" in tensor.metadata


class Inventory:
    """The persistent tensors of one computation, under names such as `Affine_0/weight/velocity`."""

    def __init__(self, computation: Any) -> None:
        ops = list(reachable(_roots(computation), into_bodies=True))
        written = {tensor for op in ops if isinstance(op, Assign) for tensor in op._written}
        self.trains = any(op._kind == "variable" for op in written)
        """Whether the computation assigns to any variable.

        One that does not may restore a training run's checkpoint, and ignore its training-only tensors.
        """
        # A placeholder's default is state only if something changes it.
        persistent = [
            op
            for op in ops
            if isinstance(op, Tensor) and op._is_persistent and (op._kind != "placeholder" or op in written)
        ]
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[Op, str] = {}
        self._owner_names: dict[int, str] = {}
        self._taken = set(RESERVED)
        self._unnamed_counts: dict[str, int] = defaultdict(int)
        # Training-only tensors come last, so that the others have the same numbers in an inference graph.
        for tensor in sorted(persistent, key=lambda op: (is_training_only(op), op._number)):
            name = self._unique(self._qualified_name(tensor))
            self._names[tensor] = name
            self.tensors[name] = tensor

    def _qualified_name(self, tensor: Tensor) -> str:
        """Return a tensor's name, prefixed with that of the variable, layer or optimiser that owns it."""
        # Layers and optimisers note themselves on their tensors. An optimiser also notes the "variable" that
        # a tensor is for, which has been named by now.
        notes = tensor.metadata
        if notes.get("variable") in self._names:
            prefix = f"{self._names[notes['variable']]}/"
        else:
            owner = notes.get("layer", notes.get("optimizer"))
            prefix = "" if owner is None else f"{self._owner_name(owner)}/"
        return f"{prefix}{tensor.name}" if tensor._is_named else self._numbered(prefix + tensor._kind)

    def _owner_name(self, owner: Any) -> str:
        if id(owner) not in self._owner_names:
            name = owner if isinstance(owner, str) else getattr(owner, "name", None)
            self._owner_names[id(owner)] = self._unique(name or self._numbered(type(owner).__name__))
        return self._owner_names[id(owner)]

    def _numbered(self, kind: str) -> str:
        """Return the next name of the series `kind_0`, `kind_1` and so on."""
        number = self._unnamed_counts[kind]
        self._unnamed_counts[kind] += 1
        return f"{kind}_{number}"

    def _unique(self, wanted: str) -> str:
        """Claim a name, adding `#1`, `#2` and so on if it is taken."""
        name = wanted
        number = 0
        while name in self._taken:
            number += 1
            name = f"{wanted}#{number}"
        self._taken.add(name)
        return name
