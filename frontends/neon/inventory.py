"""The tensors that hold a computation's state, under names that depend on that computation alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ngraph.computations import Compiled, Computation
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, reachable
from ngraph.frontends.graph.state import Assign
from ngraph.frontends.neon.binding import BoundComputation

RANDOM_COUNTER = "random/counter"
RESERVED = (RANDOM_COUNTER, "__metadata__")


def _roots(computation: Any) -> list[Op]:
    match computation:
        case BoundComputation():
            return _roots(computation._compiled)
        case Compiled():
            return _roots(computation._source)
        case Computation():
            return _roots([*computation._listed, *computation.parameters])
        case Op():
            return [computation]
        case Mapping():
            return _roots(list(computation.values()))
        case Iterable() if not isinstance(computation, str | np.ndarray):
            return [op for part in computation if part is not None for op in _roots(part)]
    raise user_error(f"expected a computation, an op, or a list or dict of ops, not {computation!r}")


def is_for_training(tensor: Op) -> bool:
    return "optimizer" in tensor.metadata or "carried" in tensor.metadata


class Inventory:
    def __init__(self, computation: Any) -> None:
        ops = list(reachable(_roots(computation), into_bodies=True))
        written = {tensor for op in ops if isinstance(op, Assign) for tensor in op._written}
        self.trains = any(op._kind == "variable" for op in written)
        # A placeholder's default is state only if something changes it.
        kept = [
            op
            for op in ops
            if isinstance(op, Tensor) and op._is_kept and (op._kind != "placeholder" or op in written)
        ]
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[Op, str] = {}
        self._owners: dict[int, str] = {}
        self._taken = set(RESERVED)
        self._unnamed: dict[str, int] = defaultdict(int)
        # What inference lacks comes last, so that it moves no other tensor's number.
        for tensor in sorted(kept, key=lambda op: (is_for_training(op), op._number)):
            name = self._names[tensor] = self._unique(self._path(tensor))
            self.tensors[name] = tensor

    def _path(self, tensor: Tensor) -> str:
        marks = tensor.metadata
        if marks.get("variable") in self._names:
            prefix = f"{self._names[marks['variable']]}/"
        else:
            owner = marks.get("layer", marks.get("optimizer"))
            prefix = "" if owner is None else f"{self._owner(owner)}/"
        has_name = tensor.name != f"{tensor._kind}_{tensor._number}"
        return f"{prefix}{tensor.name}" if has_name else self._numbered(prefix + tensor._kind)

    def _owner(self, owner: Any) -> str:
        if id(owner) not in self._owners:
            name = owner if isinstance(owner, str) else getattr(owner, "name", None)
            self._owners[id(owner)] = self._unique(name or self._numbered(type(owner).__name__))
        return self._owners[id(owner)]

    def _numbered(self, kind: str) -> str:
        self._unnamed[kind] += 1
        return f"{kind}_{self._unnamed[kind] - 1}"

    def _unique(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            name, number = f"{wanted}#{number}", number + 1
        self._taken.add(name)
        return name
