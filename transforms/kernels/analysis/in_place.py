"""Whether a kernel can write a result over one of its own inputs."""

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import substitute, variable


def _footprint(access: kernels.AccessOp, other: kernels.AccessOp) -> object:
    """Equal for two accesses that meet the same elements, at each point of the loops around them both."""
    stages = list(access.scopes())[:-1]
    if not all(isinstance(stage, kernels.StageOp) and not stage.serial for stage in stages):
        return access
    own = [stage for stage in stages if not stage.is_ancestor(other)]
    lengths = {name: length for stage in own for name, length in stage.axes.data if length != 1}
    order = sorted(lengths, key=access.distance)
    numbered = {name: variable(f"#{position}") for position, name in enumerate(order)}
    return [lengths[name] for name in order], substitute(access.offset, numbered)


def can_overwrite(kernel: kernels.KernelOp, old: SSAValue, new: SSAValue) -> bool:
    """It can if each element of `old` is read only where that of `new` is written, and before it is."""
    accesses = [
        op for op in kernel.body_ops() if isinstance(op, kernels.AccessOp) and op.tensor in (old, new)
    ]
    reads = [access for access in accesses if access.tensor is old]
    return reads == accesses[: len(reads)] and all(
        _footprint(read, later) == _footprint(later, read)
        for read in reads
        for later in accesses[len(reads) :]
    )
