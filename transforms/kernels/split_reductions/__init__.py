"""Cuts a long reduction into parts that run in parallel (split-K), where a kernel has too few points.

    kernel [H:64] { sum [N:8192] }    becomes    kernel [part:256, H:64] { sum [N:32] }
                                                 kernel [H:64] { sum [part:256] }

The pass comes before tiling, so contractions are split too, which on a CPU also keeps each part's operands in
cache. The parts depend only on the lengths and the target, and are added in order. There are no atomics, so
the result is the same bits on every call. Each part of a long scatter updates a table of its own.

The input and the output are at the layout level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels, scalars
from ngraph.dialects.attributes import Bound, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, size_hint, variable
from ngraph.support.targets import Target, find_target
from ngraph.transforms.kernels.analysis.axes import bound_names
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.builder import BodyBuilder, identity_indices
from ngraph.transforms.kernels.editing import replace_axes, sort_axes_by_stride, wrap_in_guard
from ngraph.transforms.kernels.split_reductions.part_sizes import (
    cpu_part_size,
    gpu_part_size,
    round_part_size,
)
from ngraph.transforms.kernels.split_reductions.scatters import SplitScatter
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


class _Split(NamedTuple):
    """A division of a reduction's axes into those that number the parts and those within a part."""

    part_axes: dict[str, Length]
    inner_axes: dict[str, Length]
    cut_position: dict[str, Length]
    """The old position on the one axis that is cut in two, in terms of the new axes."""
    bounds: list[Bound]
    """The bound that stops the last part at the end of that axis, unless the parts divide it exactly."""


@dataclass
class SplitReduction(RewritePattern):
    """Move a kernel's reduction into a new kernel of partial results, which the old kernel then combines."""

    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        stages = op.stages()
        # A kernel with `block` sizes is already scheduled, and one with no results is already outlined.
        if op.block or not op.results or len(stages) != 1:
            return
        (stage,) = stages
        if not _is_self_contained_reduction(stage):
            return

        is_gpu = self.target.multiprocessors > 0
        part_size = gpu_part_size(stage, self.target) if is_gpu else cpu_part_size(stage, self.constants)
        if part_size is None:
            return
        if not is_gpu:
            # Each task should read one contiguous run of the largest input.
            reads = [inner for inner in kernels.ops_within(stage) if isinstance(inner, kernels.ReadOp)]
            largest = max(reads, key=lambda read: size_hint(kernels.type_of(read.tensor).size))
            sort_axes_by_stride(stage, largest)

        split = _split_axes(stage, part_size)
        if split.bounds and len(stage.results) > 1:
            return  # A guard gives only one value.
        partials = rewriter.insert(_partial_kernel(stage, split))

        # The old stage keeps its kind of reduction, but now runs over the parts and reads their results.
        for inner in reversed(list(stage.body.ops)):
            rewriter.erase(inner)
        stage.set_axes(split.part_axes)
        body = BodyBuilder(stage.body.block)
        body.end(*[body.read_own_axes(tensor) for tensor in partials.results])


def _is_self_contained_reduction(stage: kernels.StageOp) -> bool:
    """Tell whether a stage is a top-level reduction that uses no scalar and no output of its kernel."""
    if stage.parent_op() is not stage.kernel or not stage.results:
        return False
    inside = set(kernels.ops_within(stage))
    outputs = stage.kernel.body.block.args
    for op in inside:
        if isinstance(op, kernels.AccessOp) and op.tensor in outputs:
            return False
        # A read's only operand is a tensor, which the new kernel can read just as well.
        if not isinstance(op, kernels.ReadOp) and any(value.owner not in inside for value in op.operands):
            return False
    return True


def _split_axes(stage: kernels.StageOp, part_size: int) -> _Split:
    """Divide a stage's axes into parts of about `part_size` terms.

    A part takes whole axes, from the innermost outwards, while they fit. The next axis is cut in two.
    """
    outer_axes = stage.lengths
    whole_axes: dict[str, Length] = {}
    name, length = outer_axes.popitem()
    while outer_axes and isinstance(length, int) and length <= part_size:
        whole_axes = {name: length} | whole_axes
        part_size //= max(length, 1)
        name, length = outer_axes.popitem()

    size = round_part_size(length, part_size)
    part = fresh_name("part", bound_names(stage))
    position = variable(part) * size + variable(name)
    return _Split(
        part_axes=outer_axes | {part: ceildiv(length, size)},
        inner_axes={name: size} | whole_axes,
        cut_position={name: position},
        bounds=[] if length % size == 0 else [Bound(position, length)],
    )


def _partial_kernel(stage: kernels.StageOp, split: _Split) -> kernels.KernelOp:
    """Return a kernel that reduces each part of a stage, with a tensor for each of the stage's results."""
    kernel = kernels.KernelOp.of(split.part_axes | stage.kernel.lengths, [])
    partial = stage.clone()
    kernel.body.block.add_op(partial)
    replace_axes(partial, split.inner_axes, split.cut_position)
    if split.bounds:
        _pad_with_identity(partial, split.bounds)
    body = BodyBuilder(kernel.body.block)
    for total in partial.results:
        _, out = kernel.add_result(kernels.TensorType.of(kernel.lengths, kernels.dtype_of(total)))
        body.write(total, out, identity_indices(kernel.lengths))
    return kernel


def _pad_with_identity(stage: kernels.StageOp, bounds: Sequence[Bound]) -> None:
    """Make a reduction's terms its identity outside some bounds."""
    contraction = Contraction.match(stage.kernel)
    if contraction and contraction.left.fill == contraction.right.fill == 0:
        # Each operand is guarded alone, so that the stage can still be matched as a contraction.
        for operand in (contraction.left, contraction.right):
            wrap_in_guard([operand.root], operand.root.results[0], bounds, 0)
        return
    (term,) = kernels.yielded(stage)
    (kind,) = stage.kinds.data
    *ops, _yield = stage.body.ops
    wrap_in_guard(ops, term, bounds, scalars.REDUCTIONS[kind].identity(kernels.dtype_of(term)))


@dataclass(frozen=True)
class SplitReductions(Pass):
    """The `split-reductions` pass."""

    name = "split-reductions"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        patterns = [SplitReduction(find_target(self.target), Constants(module)), SplitScatter()]
        rewrite(module, patterns, repeat=False)
