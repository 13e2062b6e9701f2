"""In-place analysis: whether a kernel can write a result into the buffer of one of its inputs."""

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, substitute, variable
from ngraph.transforms.kernels.analysis.axes import non_unit_axes


def can_write_in_place(kernel: kernels.KernelOp, old: SSAValue, new: SSAValue) -> bool:
    """Tell whether a kernel's output `new` can share the buffer of its input `old`.

    That is safe if all reads of `old` precede all accesses to `new`, and touch the same offsets as they do.
    """
    accesses = [
        op for op in kernel.body_ops() if isinstance(op, kernels.AccessOp) and op.tensor in (old, new)
    ]
    old_accesses = [access for access in accesses if access.tensor is old]
    new_accesses = [access for access in accesses if access.tensor is not old]
    if accesses != old_accesses + new_accesses:
        return False
    return all(_touch_same_offsets(first, second) for first in old_accesses for second in new_accesses)


def _touch_same_offsets(first: kernels.AccessOp, second: kernels.AccessOp) -> bool:
    """Tell whether two accesses touch the same offsets in each iteration of the loops around them both."""
    footprint = _footprint(first, second)
    return footprint is not None and footprint == _footprint(second, first)


def _footprint(access: kernels.AccessOp, other: kernels.AccessOp) -> tuple[list[Length], Length] | None:
    """Describe the offsets that an access touches in one iteration of the loops that it shares with another.

    Return the lengths of its unshared axes, and its offset with those axes numbered by stride. None means
    that the offsets are unknown, because the access is inside a scope other than a parallel stage.
    """
    *scopes, _kernel = access.scopes()
    # A lookup's positions depend on data, and a serial stage may come back to an element.
    if not all(isinstance(scope, kernels.StageOp) and not scope.serial for scope in scopes):
        return None
    unshared: dict[str, Length] = {}
    for stage in scopes:
        if not stage.is_ancestor(other):
            unshared |= non_unit_axes(stage)
    by_stride = sorted(unshared, key=access.stride_hint)
    numbered = {name: variable(f"#{number}") for number, name in enumerate(by_stride)}
    return [unshared[name] for name in by_stride], substitute(access.offset, numbered)
