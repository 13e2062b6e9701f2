"""What computations do for fine-tuning: they record training, and refuse to run on stale weights."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ngraph.computations import Compiled, Computation
from ngraph.dialects.functions import argument_names, updates
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.nodes import Op, reachable
from ngraph.frontends.graph.weights import LoadedWeight, Parameter, refuse_trained
from ngraph.runtime.program import Program
from ngraph.runtime.weights import Roles, float_keys

if TYPE_CHECKING:
    from ngraph.transformers import Transformer


def compile_watched(transformer: Transformer, source: Computation) -> Compiled:
    """Compile a computation. Only one that has a loaded model's weights pays for watching them."""
    ops = reachable([op for op in source._listed if op is not None], into_bodies=True)
    leaves = [op for op in (*ops, *source.parameters) if isinstance(op, LoadedWeight | Parameter)]
    return _Watched(transformer, source, leaves) if leaves else Compiled(transformer, source)


class _Watched(Compiled):
    def __init__(self, transformer: Transformer, source: Computation, leaves: Sequence[Op]) -> None:
        variables = {op for op in leaves if isinstance(op, Parameter)}
        # A computation that has both a parameter and its first values, as distillation does, means to.
        self._loaded = [
            op for op in leaves if isinstance(op, LoadedWeight) and op._parameter not in variables
        ]
        self._models = list({id(op._parameters): op._parameters for op in self._loaded}.values())
        self._refuse_stale()
        super().__init__(transformer, source)
        program = self._program
        first = len(program.function.args) - len(program.state)
        written = {id(program.state[i - first]) for i in updates(program.function) if i is not None}
        self._trains = [op for op in variables if id(transformer._memory.get(op)) in written]

    def _refuse_stale(self) -> None:
        if any(self._models):  # Most models have no variables, and so a call need not look at each weight.
            refuse_trained(op._parameter for op in self._loaded)

    def _run(self, values: tuple[Any, ...]) -> Any:
        self._refuse_stale()
        results = super()._run(values)
        self._transformer._mark_trained(self._trains)
        self._trains = []
        return results

    def _save(self, path: str | os.PathLike[str], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._refuse_stale()
        super()._save(path, inputs, outputs)


def mark_frozen(program: Program, state: Sequence[Tensor]) -> None:
    """Record what is no parameter, for when the computation is saved and its tensors become weights."""
    function = program.function
    written = updates(function)
    arguments = list(enumerate(argument_names(function)))[len(function.args) - len(state) :]
    frozen = float_keys(function)
    for (position, name), tensor in zip(arguments, state, strict=True):
        if tensor._kind != "variable" and position not in written:
            frozen.add(name)
    Roles(frozen=frozenset(frozen)).mark(function)
