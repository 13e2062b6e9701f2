"""Which tensors are the same in every call, or in every step of a loop."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import names, size_hint
from ngraph.dialects.walking import nested_ops

SMALL = 2**14
"""Elements in a constant that is worth keeping, however little it was made from."""
PADDING = 16
"""How much a tensor may grow by padding and by windows that overlap."""


def _inflates(kernel: kernels.KernelOp) -> bool:
    """Whether it makes much from little, as a broadcast does. That is cheaper to compute than to keep."""
    made, given = (
        sum(size_hint(kernels.type_of(x).size) for x in values)
        for values in (kernel.results, kernel.inputs())
    )
    if made <= max(given, SMALL):
        return False
    axes = {name for name, length in kernel.axes.data if length != 1}
    repeats = not any(
        axes <= {name for index in read.at.data for name in names(index)} for read in kernel.reads()
    )
    return repeats or made > PADDING * given


def counter_around(read: kernels.ReadOp) -> str | None:
    """The symbol that counts the steps of the loop that holds its kernel."""
    loop = read.kernel.parent_op()
    return loop.symbol if isinstance(loop, kernels.RepeatOp) else None


def is_invariant(read: kernels.ReadOp) -> bool:
    """Whether its kernel is in a loop, outside which the tensor could be converted once."""
    loop = read.kernel.parent_op()
    is_outside = isinstance(loop, kernels.RepeatOp | kernels.WhileOp) and not loop.is_ancestor(
        read.tensor.owner
    )
    return is_outside and counter_around(read) not in names(read.offset)


class Constants:
    """Weights, inline constants, and the results of kernels of fixed size that read nothing else.

    A kernel that would inflate a broadcast is left out, so it stays in the call and fuses like any other.
    """

    def __init__(self, module: ModuleOp) -> None:
        self._ops: set[Operation] = set()
        for op in nested_ops(module):
            if not isinstance(op, kernels.BodyOp):
                self.consider(op)

    def consider(self, op: Operation) -> None:
        """Take note of an op, after those that it reads from."""
        if isinstance(op, kernels.WeightOp | kernels.ConstantOp) or (
            isinstance(op, kernels.KernelOp)
            and all(x in self for x in op.inputs())
            and not kernels.symbols_in(op)
            and not _inflates(op)
        ):
            self._ops.add(op)

    def __contains__(self, item: Operation | SSAValue) -> bool:
        return (item.owner if isinstance(item, SSAValue) else item) in self._ops
