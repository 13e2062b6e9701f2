"""Bound computations, which take and return dicts, and what they do during an evaluation."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from ngraph.computations import Computation
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, in_creation_order, reachable
from ngraph.frontends.graph.state import Assign
from ngraph.frontends.neon.arguments import check_transformer
from ngraph.frontends.neon.counters import LoopCounters
from ngraph.frontends.neon.iterators import ITERATION
from ngraph.frontends.neon.layer import Layer
from ngraph.transformers import Transformer


class _Evaluation(NamedTuple):
    """A running call of `loop_eval`."""

    undo: ExitStack
    """The actions that put carried state back at the end."""
    computations: set[BoundComputation]
    """The computations that it has called so far."""


_evaluation: ContextVar[_Evaluation | None] = ContextVar("evaluation", default=None)


@contextmanager
def evaluating() -> Iterator[None]:
    """Mark a block as an evaluation.

    A bound computation that is called inside must not train. Its carried recurrent state starts afresh, and
    is put back when the block ends.
    """
    with ExitStack() as undo:
        token = _evaluation.set(_Evaluation(undo, set()))
        undo.callback(_evaluation.reset, token)
        yield


def _sign_of_training(ops: Iterable[Op]) -> str | None:
    """Return a clause that says why a graph was built for training, or None if nothing shows that."""
    for op in in_creation_order(ops):
        # A layer notes itself on the op that drops values, which it makes only in training.
        layer = op.metadata.get("dropout")
        if isinstance(layer, Layer):
            return f"its {layer._class_and_name} drops values"
        if not isinstance(op, Assign):
            continue
        for tensor in op._written:
            # A layer's other tensors are running statistics, or else recurrent state, which is noted as
            # "carried" and is written in inference too.
            is_learned = tensor._kind == "variable" or "layer" in tensor.metadata
            if is_learned and "carried" not in tensor.metadata:
                return f"it writes to {tensor._described()} which training learns"
    return None


def _needed_inputs(inputs: Mapping[str, Op], reached: Set[Op]) -> dict[str, Op]:
    """Leave out the placeholders that no op reads, unless one is the only source of a dynamic dimension."""
    sized_axes = {axis for op in inputs.values() if op in reached for axis in op.axes}

    def is_needed(op: Op) -> bool:
        if op in reached or op._kind != "placeholder":
            return True
        # N counts as dynamic even if it has a length, since a batch may be shorter.
        return any(axis not in sized_axes and (axis.is_batch or axis.length is None) for axis in op.axes)

    return {key: op for key, op in inputs.items() if is_needed(op)}


class BoundComputation:
    """A compiled computation whose inputs and outputs have names."""

    def __init__(
        self, transformer: Transformer, outputs: Mapping[str, Any], inputs: Mapping[str, Op]
    ) -> None:
        # This validates the arguments, and gives the ops to search. It is not compiled, since some of the
        # inputs may turn out not to be needed.
        checked = Computation(list(outputs.values()), inputs.values())
        reached = set(reachable(checked._roots, into_bodies=True))
        self.inputs = _needed_inputs(inputs, reached)
        """The inputs that the outputs need, by key."""
        self._keys = list(inputs)
        """The keys of all the inputs, in the order in which a batch that is a tuple gives them."""
        self.outputs = dict(outputs)
        """The outputs, by key."""
        self._compiled = transformer.computation(checked._results, *self.inputs.values())
        self._state = transformer._state
        self._counters = LoopCounters()
        """The step count that `loop_train` keeps here, so that a later loop counts on from it."""
        self._sign_of_training = _sign_of_training(reached)
        """The reason for which an evaluation must refuse this computation, or None if it may run it."""
        self._carried = [
            (self._state.memory_of(op), op._initial_array())
            for op in reached
            if isinstance(op, Tensor) and "carried" in op.metadata
        ]
        """The memory and the initial value of each recurrent state that is carried between calls."""

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Run the computation on a dict of arrays, and return a dict of arrays. Extra keys are ignored."""
        self._join_evaluation()
        results = self._compiled(*self._all_values((), batch))
        return dict(zip(self.outputs, results, strict=True))

    def _all_values(self, values: tuple[Any, ...], batch: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return the batch's value for each input. `ng.profile` calls this as it does `Compiled`'s."""
        if not isinstance(batch, Mapping):
            raise user_error(
                f"expected a dict with the keys {list(self.inputs)}, not a {type(batch).__name__}"
            )
        if absent := [key for key in self.inputs if key not in batch]:
            raise user_error(
                f"the computation needs the inputs {absent}, but the batch has only {list(batch)}"
            )
        return (*values, *(batch[key] for key in self.inputs))

    def _name_values(self, values: Sequence[Any]) -> dict[str, Any]:
        """Return a batch that is a tuple or a list as a dict. It may leave `iteration` to the loop."""
        keys = self._keys
        if len(values) != len(keys):
            keys = [key for key in keys if key != ITERATION]
        if len(values) != len(keys):
            raise user_error(
                f"a batch has {len(values)} items, but the computation's inputs are {keys}; "
                "give one item for each, in that order, or give a dict"
            )
        return dict(zip(keys, values, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.ngraph` file, whose inputs and outputs are named by the keys."""
        input_names = [str(key) for key in self.inputs]
        output_names = [str(key) for key in self.outputs]
        self._compiled._save_with_names(path, input_names, output_names)

    def _check_for_evaluation(self) -> None:
        if self._sign_of_training:
            raise user_error(
                f"cannot evaluate a graph that was built for training: {self._sign_of_training}; "
                "call the model again inside `with neon.Layer.inference_mode_on():`, "
                "and leave out the optimiser"
            )

    def _join_evaluation(self) -> None:
        """Check the graph and reset its carried state, at its first call within an evaluation.

        `loop_eval` may be given any function, so only a call shows which computations it uses.
        """
        evaluation = _evaluation.get()
        if evaluation is None or self in evaluation.computations:
            return
        self._check_for_evaluation()
        evaluation.computations.add(self)
        device = self._state.device
        for memory, initial in self._carried:
            evaluation.undo.callback(device.write, memory, device.read(memory))
            device.write(memory, initial)


def make_bound_computation(
    transformer: Transformer, named_outputs: Mapping[str, Any], named_inputs: Mapping[str, Op]
) -> BoundComputation:
    """Compile a graph, and return a function from a dict of the inputs' values to a dict of the outputs'.

    named_outputs: the ops to compute, by key.
    named_inputs: the placeholders, by key. A call may leave out any that no output needs.
    """
    check_transformer(transformer)
    for name, given in (("named_outputs", named_outputs), ("named_inputs", named_inputs)):
        if not isinstance(given, Mapping):
            raise user_error(f"{name} must be a dict from names to ops, not a {type(given).__name__}")
    return BoundComputation(transformer, named_outputs, named_inputs)
