"""Which tensors are the same in every call."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels


class Constants:
    """Weights, inline constants, and the results of kernels of fixed size that read nothing else."""

    def __init__(self, module: ModuleOp) -> None:
        self._ops: set[Operation] = set()
        for op in module.walk():
            self.consider(op)

    def consider(self, op: Operation) -> None:
        """Take note of an op, after those that it reads from."""
        if isinstance(op, kernels.WeightOp | kernels.ConstantOp) or (
            isinstance(op, kernels.KernelOp)
            and all(x in self for x in op.inputs())
            and not kernels.symbols_in(op)
        ):
            self._ops.add(op)

    def __contains__(self, item: Operation | SSAValue) -> bool:
        return (item.owner if isinstance(item, SSAValue) else item) in self._ops
