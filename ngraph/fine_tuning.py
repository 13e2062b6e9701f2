"""Computations that use a loaded model's weights. They record training, and refuse to run on stale weights.

A model that is called without `trainable=` has its weights compiled in as constants. If another computation
then trains those weights, the first would silently go on with the old values.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ngraph.computations import Compiled, Computation
from ngraph.frontends.graph.nodes import Op, reachable
from ngraph.frontends.graph.weights import LoadedWeight, Parameter, check_untrained
from ngraph.graph_passes import GraphPasses
from ngraph.transformer_state import TransformerState


def compile_computation(state: TransformerState, passes: GraphPasses, source: Computation) -> Compiled:
    """Compile a computation. Only one that has a loaded model's weights pays for checking them."""
    ops = [*reachable(source._roots, into_bodies=True), *source.parameters]
    model_leaves = [op for op in ops if isinstance(op, LoadedWeight | Parameter)]
    if model_leaves:
        return _CompiledWithModel(state, passes, source, model_leaves)
    return Compiled(state, passes, source)


class _CompiledWithModel(Compiled):
    """A compiled computation that reads or trains the weights of loaded models."""

    def __init__(
        self, state: TransformerState, passes: GraphPasses, source: Computation, model_leaves: Sequence[Op]
    ) -> None:
        parameters = {op for op in model_leaves if isinstance(op, Parameter)}
        # A `LoadedWeight` is a weight as a constant, and a `Parameter` is a weight as a variable. A
        # constant's `_parameter` is the variable for the same weight, or None if no call has made that
        # trainable.
        # A computation may read both a parameter and its loaded values on purpose, as distillation does.
        self._constants = [
            op for op in model_leaves if isinstance(op, LoadedWeight) and op._parameter not in parameters
        ]
        by_identity = {id(op._model_parameters): op._model_parameters for op in self._constants}
        self._parameters_by_model = list(by_identity.values())
        """Each model's own dict of trainable parameters, which grows as later calls of the model add more."""
        self._check_not_stale()
        super().__init__(state, passes, source)
        self._to_mark_trained = state.tensors_written_by(self._program)
        """The tensors that the first successful call marks as trained."""

    def _check_not_stale(self) -> None:
        # Most models have no trainable parameters, and then a call need not look at each weight.
        if any(self._parameters_by_model):
            check_untrained(op._parameter for op in self._constants)

    def _run(self, values: tuple[Any, ...]) -> Any:
        self._check_not_stale()
        results = super()._run(values)
        self._state.mark_trained(self._to_mark_trained)
        self._to_mark_trained = []
        return results

    def _save_with_names(
        self, path: str | os.PathLike[str], input_names: Sequence[str], output_names: Sequence[str]
    ) -> None:
        self._check_not_stale()
        super()._save_with_names(path, input_names, output_names)
