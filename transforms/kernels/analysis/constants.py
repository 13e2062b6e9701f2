"""Finds the tensors that are the same in every call, and the reads that are loop-invariant."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import names, size_hint

SMALL_CONSTANT_ELEMENTS = 2**14
"""The size up to which a constant is worth storing, however little it was computed from."""
MAX_GROWTH = 16
"""How many times larger than its inputs a stored constant may be, through padding or overlapping windows."""


class Constants:
    """The set of ops whose results are the same in every call. `in` takes an op or one of its results.

    They are weights, inline constants, and kernels of static shape that read nothing else. A kernel that
    expands its inputs greatly, as a broadcast does, is left out, so it stays in the call and can be fused.
    """

    def __init__(self, module: ModuleOp) -> None:
        self._ops: set[Operation] = set()
        for op in kernels.host_ops(module):
            self.add_if_constant(op)

    def add_if_constant(self, op: Operation) -> None:
        """Add an op to the set if it belongs there. Its producers must have been offered first."""
        if self._is_constant(op):
            self._ops.add(op)

    def _is_constant(self, op: Operation) -> bool:
        if not isinstance(op, kernels.KernelOp):
            return isinstance(op, kernels.WeightOp | kernels.ConstantOp)
        inputs = op.inputs()
        if not all(tensor.owner in self._ops for tensor in inputs):
            return False
        return not kernels.symbols_in(op) and not _is_cheaper_to_recompute(op, inputs)

    def __contains__(self, item: Operation | SSAValue) -> bool:
        op = item.owner if isinstance(item, SSAValue) else item
        return op in self._ops


def _is_cheaper_to_recompute(kernel: kernels.KernelOp, inputs: Iterable[SSAValue]) -> bool:
    """Tell whether a kernel makes a large result from small inputs, which is not worth storing."""
    output_elements = _count_elements(kernel.results)
    input_elements = _count_elements(inputs)
    if output_elements <= max(input_elements, SMALL_CONSTANT_ELEMENTS):
        return False
    # An axis whose position is computed with is no broadcast. It may pick a field of a byte.
    positions = [op.value.data for op in kernel.body.ops if isinstance(op, kernels.IndexOp)]
    axes = {name for name, length in kernel.axes.data if length != 1}.difference(*map(names, positions))
    is_broadcast = not any(axes <= _variables_in(read) for read in kernel.reads())
    return is_broadcast or output_elements > MAX_GROWTH * input_elements


def _count_elements(tensors: Iterable[SSAValue]) -> int:
    return sum(size_hint(kernels.type_of(tensor).size) for tensor in tensors)


def _variables_in(read: kernels.ReadOp) -> set[str]:
    return {name for index in read.at.data for name in names(index)}


def loop_counter(read: kernels.ReadOp) -> str | None:
    """Return the counter of the `kernels.repeat` directly around a read's kernel, or else None.

    `kernels.repeat` is the counted loop. A `kernels.while` has no counter.
    """
    loop = read.kernel.parent_op()
    return loop.symbol if isinstance(loop, kernels.RepeatOp) else None


def is_loop_invariant(read: kernels.ReadOp) -> bool:
    """Tell whether a read's kernel is in a loop, and reads the same data in every iteration.

    A layout conversion of that data can then be hoisted out of the loop.
    """
    loop = read.kernel.parent_op()
    if not isinstance(loop, kernels.RepeatOp | kernels.WhileOp):
        return False
    is_defined_outside = not loop.is_ancestor(read.tensor.owner)
    return is_defined_outside and loop_counter(read) not in names(read.offset)
