"""Removes the copy of a tensor into a concat or a function's result, by having its producer write it there.

    %a = kernel ... write %out[N, C]                  %a = kernel ... write %out[N, C]
    %b = kernel ... write %out[N, C]      becomes     %b = kernel ... write %out[N, C + 64]
    %c = kernel ... copies %a, then %b                %c = kernels.join %a, %b

The tensor's other readers follow it to its new place. The input and the output are at the layout level,
ahead of `tile`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, substitute
from ngraph.dialects.walking import nested_ops
from ngraph.transforms.kernels.analysis.bijections import Bijection
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.editing import simplify_kernel
from ngraph.transforms.kernels.fusion.inlining import is_unconditional
from ngraph.transforms.kernels.memory.destinations import overwritten_values
from ngraph.transforms.kernels.storage import accesses_to, relocate
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


class _Copy(NamedTuple):
    """A kernel or a stage whose body only writes what it reads."""

    loop: kernels.Loop
    read: kernels.ReadOp
    write: kernels.WriteOp


def _find_copies(kernel: kernels.KernelOp) -> list[_Copy]:
    """Return the kernel itself if it is a copy, or else those of its top-level stages that are."""
    stages = [op for op in kernel.body.ops if isinstance(op, kernels.StageOp) and not op.results]
    copies = []
    for loop in (kernel, *stages):
        ops = [op for op in loop.body.ops if not isinstance(op, kernels.YieldOp)]
        match ops:
            case [kernels.ReadOp() as read, kernels.WriteOp() as write] if write.value is read.result:
                copies.append(_Copy(loop, read, write))
    return copies


def _preceding_measures(module: ModuleOp) -> dict[Operation, Operation | None]:
    """Return, for each kernel, the last `kernels.measure` before it in its block, or None.

    A measure sets a data-dependent dimension, so two kernels after the same one know the same lengths.
    """
    latest: dict[Block | None, Operation] = {}
    preceding: dict[Operation, Operation | None] = {}
    for op in nested_ops(module):
        if isinstance(op, kernels.MeasureOp):
            latest[op.parent] = op
        elif isinstance(op, kernels.KernelOp):
            preceding[op] = latest.get(op.parent)
    return preceding


class ElideCopy(RewritePattern):
    """Move the sources of a kernel's copies into its result's buffer, and remove those copies.

    Apply it from the last kernel to the first, so that a piece of nested concats moves only once.
    """

    def __init__(self, module: ModuleOp) -> None:
        self._constants = Constants(module)
        self._preceding_measures = _preceding_measures(module)
        self._overwritten_values = cache(overwritten_values)
        self._redirected: set[Operation | Block] = set()
        """The kernels that now write a piece of a buffer, which has passed `_is_written_once` already."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        # A kernel has `block` sizes once it is scheduled, and is then left alone.
        if len(op.results) != 1 or op.block:
            return
        copies = _find_copies(op)
        (result,) = op.results
        if not copies or not self._is_written_once(result) or _modifies_its_copy(op):
            return

        pieces: list[SSAValue] = []
        for copy in copies:
            source = copy.read.tensor
            bijection = Bijection.match(copy.read, copy.read.ranges())
            # Each element of the source can move to only one place, so it must be copied exactly once.
            if bijection and source not in pieces and self._can_relocate(source, op):
                pieces.append(_elide(copy, bijection, kernels.type_of(result), rewriter))
        if not pieces:
            return

        self._redirected.update(piece.owner for piece in pieces)
        changed = dict.fromkeys(access.kernel for piece in pieces for access in accesses_to(piece))
        for kernel in changed:
            simplify_kernel(kernel, rewriter)
        _join_pieces(op, pieces, rewriter)

    def _is_written_once(self, tensor: SSAValue) -> bool:
        """Tell whether a tensor's buffer only ever holds that value. A variable's or a loop's holds many."""
        if tensor.owner in self._redirected:
            return True
        uses = (use for alias in kernels.aliases_of(tensor) for use in alias.uses)
        for use in uses:
            if isinstance(use.operation, func.ReturnOp):
                updated_variable = self._overwritten_values(use.operation)[use.index]
                if updated_variable is not None:
                    return False
            # Any other user, such as a loop that carries the tensor, may overwrite its buffer.
            elif not isinstance(use.operation, kernels.AccessOp | kernels.JoinOp):
                return False
        return True

    def _can_relocate(self, source: SSAValue, copier: kernels.KernelOp) -> bool:
        """Tell whether a tensor's producer can write it into the result of the kernel that copies it."""
        producer = source.owner
        if not isinstance(producer, kernels.KernelOp) or producer.parent is not copier.parent:
            return False
        if producer in self._constants:  # It will be computed ahead of the call, into a buffer of its own.
            return False
        if self._preceding_measures[producer] is not self._preceding_measures[copier]:
            return False  # The destination's size may not be known yet, or not be checked.
        # The source must not be part of a join already, or be pinned: passed on whole, as to a return or a
        # loop.
        if len(kernels.aliases_of(source)) > 1 or kernels.is_pinned(source):
            return False
        is_used_by_scheduled_kernel = any(access.kernel.block for access in accesses_to(source))
        return not is_used_by_scheduled_kernel


def _modifies_its_copy(kernel: kernels.KernelOp) -> bool:
    """Tell whether a kernel may read back or overwrite what it has copied, as a scatter does to its table."""
    (out,) = kernel.body.block.args
    reads_back = any(read.tensor is out for read in kernel.reads())
    # Writes that only parallel loops enclose touch distinct elements. One under a lookup, a guard or a serial
    # stage, as a scatter's is, may hit an element that the copy wrote.
    return reads_back or not all(is_unconditional(write) for write in kernel.writes())


def _elide(copy: _Copy, read_map: Bijection, type: kernels.TensorType, rewriter: PatternRewriter) -> SSAValue:
    """Erase a copy, move each element of its source to where it was copied, and return the moved source."""
    source = copy.read.tensor
    destination_indices = copy.write.at.data

    def new_indices(indices: Sequence[Length]) -> list[Length]:
        point = read_map.invert(indices)
        return [substitute(index, point) for index in destination_indices]

    if isinstance(copy.loop, kernels.KernelOp):
        rewriter.erase(copy.write)
        rewriter.erase(copy.read)
    else:
        rewriter.erase(copy.loop)
    return relocate(source, type, new_indices)


def _join_pieces(copier: kernels.KernelOp, pieces: list[SSAValue], rewriter: PatternRewriter) -> None:
    """Replace a kernel's result with the join of the moved pieces and of whatever it still writes itself."""
    (result,) = copier.results
    if copier.writes():
        join = rewriter.insert(kernels.JoinOp.of([*pieces, result]), InsertPoint.after(copier))
        rewriter.replace_uses_with_if(result, join.result, lambda use: use.operation is not join)
    elif len(pieces) > 1:
        rewriter.replace(copier, kernels.JoinOp.of(pieces))
    else:
        rewriter.replace(copier, [], pieces)


@dataclass(frozen=True)
class ElideCopies(Pass):
    """The `elide-copies` pass."""

    name = "elide-copies"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [ElideCopy(module)], repeat=False, reverse=True)
