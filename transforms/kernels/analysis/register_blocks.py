"""Matches the untiled kernels that gain from working on two axes at once: transposes and sliding windows."""

from ngraph.dialects import kernels
from ngraph.dialects.scalars import LONGEST_SUM
from ngraph.dialects.symbolic.lengths import exact_quotient, stride
from ngraph.support.dtypes import BOOL

MAX_UNROLLED_TAPS = 7
"""The most taps along a strip that are written out."""
MAX_WINDOW_OPS = 16
MAX_STEP = 4
"""The largest stride or dilation at which neighbouring windows are taken to overlap."""


def transposed_reads(kernel: kernels.KernelOp, row: str, column: str) -> list[kernels.BodyOp]:
    """Return the reads, or the guards around them, that are contiguous along `row` but not along `column`."""
    written = {write.tensor for write in kernel.writes()}
    found = []
    for op in kernel.body.ops:
        assert isinstance(op, kernels.BodyOp)
        match [each for each in (op, *kernels.ops_within(op)) if not isinstance(each, kernels.YieldOp)]:
            case [*guards, kernels.ReadOp() as read] if all(type(x) is kernels.GuardOp for x in guards):
                is_across = stride(read.offset, row) == 1 and stride(read.offset, column) not in (0, 1)
                if is_across and kernels.dtype_of(read.result) != BOOL and read.tensor not in written:
                    found.append(op)
    return found


def window_of(kernel: kernels.KernelOp) -> kernels.StageOp | None:
    """Return a kernel's only stage, if it reduces a small formula of some reads over a few static taps."""
    match kernel.stages():
        case [stage] if stage.parent_op() is kernel and len(stage.results) == 1 and not stage.serial:
            ops = kernels.ops_within(stage)
        case _:
            return None
    if not isinstance(stage.volume, int) or not 1 < stage.volume <= LONGEST_SUM or len(ops) > MAX_WINDOW_OPS:
        return None
    kinds = kernels.ReadOp | kernels.ApplyOp | kernels.ScalarOp | kernels.GuardOp | kernels.YieldOp
    if not all(isinstance(op, kinds) for op in ops):
        return None
    operands = [x for op in ops if not isinstance(op, kernels.ReadOp) for x in op.operands]
    written = {write.tensor for write in kernel.writes()}
    reads_own_result = any(op.tensor in written for op in ops if isinstance(op, kernels.ReadOp))
    return stage if all(x.owner in ops for x in operands) and not reads_own_result else None


def sliding_tap(stage: kernels.StageOp, axis: str) -> str | None:
    """Return the axis of a window that moves a read along the same line as one of the kernel's axes does."""
    for read in kernels.ops_within(stage):
        step = stride(read.offset, axis) if isinstance(read, kernels.ReadOp) else None
        if not step:
            continue
        assert isinstance(read, kernels.ReadOp)
        for tap in reversed(stage.lengths):
            tap_step = stride(read.offset, tap)
            ratio = tap_step and (exact_quotient(step, tap_step) or exact_quotient(tap_step, step))
            if isinstance(ratio, int) and 0 < abs(ratio) <= MAX_STEP:
                return tap
    return None
