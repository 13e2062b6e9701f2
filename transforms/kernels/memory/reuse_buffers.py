"""Makes a kernel work in place, by writing a result over an input that is dead afterwards.

    %y = kernels.alloc
    kernels.launch @relu(%x, %y)        becomes        kernels.launch @relu(%x, %x)

Liveness analysis finds the inputs whose last use is the launch. The kernel must also read each element of
such an input only where it then writes the result. The input and the output are at the layout level, after
`outline-kernels`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.functions import entry_functions, functions_by_name
from ngraph.transforms.kernels.analysis.in_place import can_write_in_place
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


class _LiveRange(NamedTuple):
    """The positions in its function of a buffer's first and last uses."""

    first: int
    last: int


class WriteInPlace(RewritePattern):
    """Replace the buffer that a launch is the first to use with one that it is the last to use."""

    def __init__(self, module: ModuleOp) -> None:
        self._functions = functions_by_name(module)
        self._positions: dict[Operation, int] = {}
        self._live_ranges: dict[SSAValue, _LiveRange] = {}
        for function in entry_functions(module):
            self._positions |= {op: position for position, op in enumerate(function.body.walk())}
            for alloc, first, last in kernels.lifetimes(function):
                self._live_ranges[alloc.result] = _LiveRange(first, last)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.LaunchOp, rewriter: PatternRewriter) -> None:
        callee = self._functions[op.callee.string_value()]
        kernel = _only_kernel(callee)
        if kernel is None:
            return
        parameters = dict(zip(op.tensors, callee.args, strict=True))
        written = {write.tensor for write in kernel.writes()}

        def can_share(old: SSAValue, new: SSAValue) -> bool:
            if parameters[old] in written or not _can_stand_in_for(old, new):
                return False
            return can_write_in_place(kernel, parameters[old], parameters[new])

        born, dying = self._born_and_dying(op)
        for new in born:
            old = next((buffer for buffer in dying if can_share(buffer, new)), None)
            if old is None:
                continue
            dying.remove(old)
            self._live_ranges[old] = _LiveRange(self._live_ranges[old].first, self._live_ranges[new].last)
            assert isinstance(new.owner, kernels.AllocOp)
            rewriter.replace(new.owner, [], [old])

    def _born_and_dying(self, launch: kernels.LaunchOp) -> tuple[list[SSAValue], list[SSAValue]]:
        """Return a launch's buffers whose live ranges start at it, and the others whose ranges end at it."""
        born = []
        dying = []
        for buffer in launch.tensors:
            live_range = self._live_ranges.get(buffer)
            # A buffer from outside a loop is live again in the next iteration.
            if live_range is None or buffer.owner.parent is not launch.parent:
                continue
            # A buffer that is passed twice has two parameters, and the in-place analysis sees only one.
            if launch.tensors.count(buffer) > 1:
                continue
            if live_range.first == self._positions[launch]:
                born.append(buffer)
            elif live_range.last == self._positions[launch]:
                dying.append(buffer)
        return born, dying


def _only_kernel(function: func.FuncOp) -> kernels.KernelOp | None:
    """Return the kernel of a function that holds just that and a return, or None for any other function."""
    first = function.body.block.first_op
    return first if isinstance(first, kernels.KernelOp) and len(function.body.ops) == 2 else None


def _can_stand_in_for(old: SSAValue, new: SSAValue) -> bool:
    """Tell whether buffer `old` has a type that all the users of buffer `new` accept.

    A launch takes a flat buffer, so only the size matters to it. Any other op needs the exact shape.
    """
    old_type = kernels.type_of(old)
    new_type = kernels.type_of(new)
    if old_type == new_type:
        return True
    is_only_launched = all(isinstance(use.operation, kernels.LaunchOp) for use in new.uses)
    return is_only_launched and old_type.dtype == new_type.dtype and old_type.size == new_type.size


@dataclass(frozen=True)
class ReuseBuffers(Pass):
    """The `reuse-buffers` pass."""

    name = "reuse-buffers"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [WriteInPlace(module)], repeat=False)
