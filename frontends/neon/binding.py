"""Computations that take and give dicts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from ngraph.computations import Computation
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, reachable
from ngraph.frontends.graph.state import Assign
from ngraph.frontends.neon.arguments import check_transformer
from ngraph.frontends.neon.normalization import Dropout
from ngraph.frontends.neon.tally import Tally
from ngraph.transformers import Transformer

_evaluation: ContextVar[tuple[ExitStack, set[BoundComputation]] | None] = ContextVar(
    "evaluation", default=None
)
"""What the running evaluation is to undo at its end, and the computations that it has called."""


@contextmanager
def evaluating() -> Iterator[None]:
    """Inside, a bound computation must not train. Its carried state starts again, and is then put back."""
    with ExitStack() as undo:
        undo.callback(_evaluation.reset, _evaluation.set((undo, set())))
        yield


def _signs_of_training(ops: Iterable[Op]) -> Iterator[str]:
    for op in sorted(ops, key=lambda op: op._number):
        if isinstance(layer := op.metadata.get("layer"), Dropout):
            yield f"its {layer._called} drops values"
        for tensor in op._written if isinstance(op, Assign) else ():
            is_learned = tensor._kind == "variable" or "layer" in tensor.metadata
            if is_learned and "carried" not in tensor.metadata:
                yield f"it writes to {tensor._described()} which training learns"


class BoundComputation:
    """Call it with a dict of arrays. Keys that its outputs do not need may be there or not."""

    def __init__(
        self, transformer: Transformer, outputs: Mapping[str, Any], inputs: Mapping[str, Op]
    ) -> None:
        whole = Computation(list(outputs.values()), inputs.values())
        reached = set(reachable([op for op in whole._listed if op is not None], into_bodies=True))
        # An input that nothing reads may still be what gives a length.
        sized = {axis for op in inputs.values() if op in reached for axis in op.axes}
        self.inputs = {
            key: op
            for key, op in inputs.items()
            if op in reached
            or op._kind != "placeholder"
            or any(axis not in sized and (axis.is_batch or axis.length is None) for axis in op.axes)
        }
        self.outputs = dict(outputs)
        self._compiled = transformer.computation(whole._listed, *self.inputs.values())
        self._device, self._tally = transformer._device, Tally()
        self._sign_of_training = next(_signs_of_training(reached), None)
        self._carried = [
            (transformer._memory_of(op), op._first_value())
            for op in reached
            if isinstance(op, Tensor) and "carried" in op.metadata
        ]

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        self._join_evaluation()
        return dict(zip(self.outputs, self._compiled(*self._fed((), batch)), strict=True))

    def _fed(self, values: tuple[Any, ...], batch: Mapping[str, Any]) -> tuple[Any, ...]:
        if not isinstance(batch, Mapping):
            raise user_error(
                f"expected a dict with the keys {list(self.inputs)}, not a {type(batch).__name__}"
            )
        if absent := [key for key in self.inputs if key not in batch]:
            raise user_error(
                f"the computation needs the inputs {absent}, but the batch has only {list(batch)}"
            )
        return (*values, *(batch[key] for key in self.inputs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.ngraph` file, whose inputs and outputs are named by the keys."""
        self._compiled._save(path, list(map(str, self.inputs)), list(map(str, self.outputs)))

    def _check_for_evaluation(self) -> None:
        if self._sign_of_training:
            raise user_error(
                f"cannot evaluate a graph that was built for training: {self._sign_of_training}; "
                "call the model again inside `with neon.Layer.inference_mode_on():`, "
                "and leave out the optimiser"
            )

    def _join_evaluation(self) -> None:
        """An evaluation may be of any function, so only a call shows which computations it uses."""
        if (running := _evaluation.get()) is None:
            return
        undo, called = running
        if self not in called:
            self._check_for_evaluation()
            called.add(self)
            for memory, first in self._carried:
                undo.callback(self._device.write, memory, self._device.read(memory))
                self._device.write(memory, first)


def make_bound_computation(
    transformer: Transformer, named_outputs: Mapping[str, Any], named_inputs: Mapping[str, Op]
) -> BoundComputation:
    """Compile a function from a dict of the inputs' values to a dict of the outputs'."""
    check_transformer(transformer)
    for name, given in (("named_outputs", named_outputs), ("named_inputs", named_inputs)):
        if not isinstance(given, Mapping):
            raise user_error(f"{name} must be a dict from names to ops, not a {type(given).__name__}")
    return BoundComputation(transformer, named_outputs, named_inputs)
