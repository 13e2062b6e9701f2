"""The reference interpreter, which runs an axes-level function by each op's NumPy meaning.

Compiled code is tested against it. It is never used as a fallback for an op that a back end lacks.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, Region, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at, location_prefix
from ngraph.dialects.ranks import Route
from ngraph.dialects.scalars import ValueFailure
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.tensors import MAX_MEASURED, NOT_A_LENGTH
from ngraph.support.dtypes import Array
from ngraph.support.errors import CheckFailed
from ngraph.support.platform.memory_limit import UNCHECKED_BYTES, require_memory
from ngraph.support.printing import listener

Communicate: TypeAlias = Callable[[Route, Sequence[Array], Sequence[Array]], None]
"""A function that sends its first arrays to other ranks along a route, and fills its second from them."""


class Interpreter:
    """A function that is ready to be interpreted. Its print ops do nothing unless `prints` is set."""

    def __init__(
        self,
        function: func.FuncOp,
        weights: Mapping[str, Array],
        communicate: Communicate | None = None,
        prints: bool = False,
    ) -> None:
        self.function = function
        self.weights = weights
        self.communicate = communicate
        self.prints = prints
        self.after_op: Callable[[Operation, Mapping[str, int]], None] = lambda op, lengths: None
        """A hook that is called with each op that has run and the symbols' values, as for a profile."""
        self.checks = axes.unproven_requirements(function.body)
        """For each region or measure, the expressions that must not be negative there, with their errors."""
        self.dead_after = _dead_after(function.body)

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> list[Array]:
        """Return the function's results, as new row-major arrays. `lengths` has the value of each symbol."""
        results = Call(self, lengths).run_region(self.function.body, inputs)
        return [np.array(result, order="C") for result in results]


def _dead_after(body: Region) -> dict[Operation, list[SSAValue]]:
    """Return, for each op of a function's body, the values that it is the last to use."""
    last_user = {}
    for op in body.ops:
        for value in (*op.operands, *axes.captured_values(op)):
            last_user[value] = op
    dead: dict[Operation, list[SSAValue]] = {}
    for value, op in last_user.items():
        dead.setdefault(op, []).append(value)
    return dead


class Call:
    """The state of one run. Many calls may share an interpreter."""

    def __init__(self, interpreter: Interpreter, lengths: Mapping[str, int]) -> None:
        self._interpreter = interpreter
        self.lengths = dict(lengths)
        self.values: dict[SSAValue, Array] = {}

    def run_region(self, region: Region, arguments: Sequence[Array]) -> Sequence[Array]:
        """Run a region's ops, and return the operands of its terminator."""
        self._check_requirements(region)
        self.values.update(zip(region.block.args, arguments, strict=True))
        *ops, terminator = region.ops
        for op in ops:
            results = self.results(op, [self.values[x] for x in op.operands])
            self.values.update(zip(op.results, results, strict=True))
            for value in self._interpreter.dead_after.get(op, ()):
                del self.values[value]
            self._interpreter.after_op(op, self.lengths)
        return [self.values[x] for x in terminator.operands]

    def results(self, op: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        """Run one op on the given operands, and return its results."""
        # A scan's results after its carried ones stack every step's value, so no op in its body has their
        # size.
        if isinstance(op, axes.ScanOp):
            for stack in op.outputs[len(op.carried) :]:
                self._require_memory(op, axes.type_of(stack))
        if isinstance(op, axes.ControlOp):
            return op.run(operands, self.lengths, self.run_region)
        if isinstance(op, axes.CollectiveOp):
            return self._run_collective(op, operands)
        if isinstance(op, axes.WeightOp):
            return [self._interpreter.weights[op.key.data]]
        if isinstance(op, axes.PrintOp) and self._interpreter.prints:
            # `op.dtype` differs from the operand's if that holds the bytes of a storage type, such as i4.
            show = listener.get()
            show(op.label.data, axes.type_of(op.x).names, np.asarray(operands[0]).view(op.dtype))
        if isinstance(op, axes.MeasureOp):
            self._bind_dimension(op, operands[0])
        if not isinstance(op, axes.AxesOp):  # Prints, measures and requirements have no result.
            return []
        self._require_memory(op, op.type)
        try:
            return [op.evaluate(operands, self.lengths)]
        except ValueFailure as error:
            raise CheckFailed(f"{location_prefix(op)}{error}") from None

    def _check_requirements(self, gate: axes.GuardPoint) -> None:
        """Check the requirements on dimensions that are due on entering a region, or after a measure."""
        for slack, (op, message) in self._interpreter.checks.get(gate, {}).items():
            if evaluate(slack, self.lengths) < 0:
                raise CheckFailed(f"{location_prefix(op)}{message}")

    def _bind_dimension(self, op: axes.MeasureOp, length: Array) -> None:
        """Give the symbol of a data-dependent dimension its value."""
        if not 0 <= length <= MAX_MEASURED:
            raise CheckFailed(location_prefix(op) + NOT_A_LENGTH)
        self.lengths[op.symbol] = int(length)
        self._check_requirements(op)

    def _require_memory(self, op: Operation, type: axes.TensorType) -> None:
        """Raise an error that names the op if one of its results would not fit in memory."""
        size = evaluate(type.size, self.lengths) * type.dtype.itemsize
        if size > UNCHECKED_BYTES:
            require_memory(size, f", for {type.brief()} from {location_prefix(op)}{op.name}")

    def _run_collective(self, op: axes.CollectiveOp, operands: Sequence[Array]) -> Sequence[Array]:
        """Exchange an op's tensors with the other ranks. A gather's axis travels as the outermost one."""
        if self._interpreter.communicate is None:
            raise error_at(op, "needs the other ranks")
        types = [axes.type_of(result) for result in op.results]
        gathered_axis = types[0].names.index(op.along.data) if isinstance(op, axes.RankGatherOp) else 0

        def move_axis(x: Array, source: int, destination: int) -> Array:
            moved = x if source == destination else np.moveaxis(x, source, destination)
            return np.array(moved, order="C")

        sent = [move_axis(x, gathered_axis, 0) for x in operands]
        received = []
        for type in types:
            shape = [evaluate(length, self.lengths) for length in type.shape]
            received.append(move_axis(np.zeros(shape, type.dtype), gathered_axis, 0))
        # An op `posts` if this rank sends, and `collects` if it receives.
        self._interpreter.communicate(op.route, sent if op.posts else [], received if op.collects else [])
        if isinstance(op, axes.RankBroadcastOp) and op.posts:  # The root keeps what it has sent.
            return operands
        return [move_axis(y, 0, gathered_axis) for y in received]
