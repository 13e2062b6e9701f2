"""Has a tensor written straight to where it would be copied: into a concat, or into a function's result.

    %a = kernel ... write %out[N, C]                  %a = kernel ... write %out[N, C]
    %b = kernel ... write %out[N, C]      becomes     %b = kernel ... write %out[N, C + 64]
    %c = kernel ... copies %a, then %b                %c = kernels.join %a, %b

Layout level in and out, ahead of `tile`. The tensor's other readers follow it to its new place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, substitute
from ngraph.dialects.walking import nested_ops
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.covering import Cover
from ngraph.transforms.kernels.fusion.inlining import is_unconditional, tidy
from ngraph.transforms.kernels.memory.destinations import overwritten
from ngraph.transforms.kernels.storage import accesses, relocate
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


def _copies(kernel: kernels.KernelOp) -> Iterator[tuple[kernels.Loop, kernels.ReadOp, kernels.WriteOp]]:
    """The kernel, or else those of its own stages, whose body is just a read and a write of it."""
    for loop in (
        kernel,
        *(op for op in kernel.body.ops if isinstance(op, kernels.StageOp) and not op.results),
    ):
        match [op for op in loop.body.ops if not isinstance(op, kernels.YieldOp)]:
            case [kernels.ReadOp() as read, kernels.WriteOp() as write] if write.value is read.result:
                yield loop, read, write


def _copied_to(source: Cover, destination: Sequence[Length], element: Sequence[Length]) -> list[Length]:
    point = source.point(element)
    return [substitute(index, point) for index in destination]


def _last_measures(module: ModuleOp) -> dict[Operation, Operation | None]:
    """For each kernel, the measure before it in its block."""
    latest: dict[Block | None, Operation] = {}
    found: dict[Operation, Operation | None] = {}
    for op in nested_ops(module):
        if isinstance(op, kernels.MeasureOp):
            latest[op.parent] = op
        elif isinstance(op, kernels.KernelOp):
            found[op] = latest.get(op.parent)
    return found


class WriteThrough(RewritePattern):
    """From the last kernel to the first, so that a piece of nested concats moves once, to its final place."""

    def __init__(self, module: ModuleOp) -> None:
        self._constants, self._measures = Constants(module), _last_measures(module)
        self._overwritten = cache(overwritten)
        self._moved: set[Operation | Block] = set()
        """The kernels that have come to write a piece, of a memory that was found to be written once."""

    def _is_written_once(self, tensor: SSAValue) -> bool:
        """Whether its memory holds nothing else: it is no loop's own, and replaces no variable."""
        if tensor.owner in self._moved:
            return True
        for use in (use for x in kernels.sharing(tensor) for use in x.uses):
            if isinstance(use.operation, func.ReturnOp):
                if self._overwritten(use.operation)[use.index] is not None:
                    return False
            elif not isinstance(use.operation, kernels.AccessOp | kernels.JoinOp):
                return False
        return True

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if len(op.results) != 1 or op.block or not (copies := list(_copies(op))):
            return
        (result,), (out,) = op.results, op.body.block.args
        if not self._is_written_once(result) or any(read.tensor is out for read in op.reads()):
            return
        if not all(map(is_unconditional, op.writes())):
            return  # A scatter writes over its copy of the table, even one that never reads it back.
        pieces: list[SSAValue] = []
        for loop, read, write in copies:
            cover = Cover.match(read, read.ranges())
            if cover and read.tensor not in pieces and self._can_move(read.tensor, op):
                source, move = read.tensor, partial(_copied_to, cover, write.at.data)
                for gone in (write, read) if loop is op else (loop,):
                    rewriter.erase(gone)
                pieces.append(relocate(source, kernels.type_of(result), move))
        if not pieces:
            return
        self._moved.update(piece.owner for piece in pieces)
        for kernel in dict.fromkeys(access.kernel for piece in pieces for access in accesses(piece)):
            tidy(kernel, rewriter)
        if op.writes():
            join = rewriter.insert(kernels.JoinOp.of([*pieces, result]), InsertPoint.after(op))
            rewriter.replace_uses_with_if(result, join.result, lambda use: use.operation is not join)
        elif len(pieces) > 1:
            rewriter.replace(op, kernels.JoinOp.of(pieces))
        else:
            rewriter.replace(op, [], pieces)

    def _can_move(self, source: SSAValue, copy: kernels.KernelOp) -> bool:
        maker = source.owner
        if (
            not isinstance(maker, kernels.KernelOp)
            or maker.parent is not copy.parent
            or maker in self._constants
        ):
            return False
        if self._measures[maker] is not self._measures[copy]:
            return False  # The destination's size may not be known yet, or not checked.
        is_alone = len(kernels.sharing(source)) == 1 and not kernels.is_pinned(source)
        return is_alone and not any(access.kernel.block for access in accesses(source))


@dataclass(frozen=True)
class ElideCopies(Pass):
    name = "elide-copies"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [WriteThrough(module)], repeat=False, reverse=True)
