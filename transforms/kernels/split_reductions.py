"""Cuts a long reduction into runs where its kernel has too few points to share out. Layout level in and out.

    kernel [H:64] { sum [N:8192] }    becomes    kernel [part:256, H:64] { sum [N:32] }
                                                 kernel [H:64] { sum [part:256] }

It comes before tiling, so a contraction is split too, which on a CPU also keeps a run's operands in cache.
The runs depend on the lengths and the target alone, and are added in order: there are no atomics, and the
result is the same bits on every call. A scatter's runs each go to a table of their own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels, scalars
from ngraph.dialects.attributes import Bound, IndicesAttr, LiteralAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, product, size_hint, symbols, variable
from ngraph.support.targets import Target, find_target
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.builder import Body, empty_kernel
from ngraph.transforms.kernels.editing import bound_names, replace_axes
from ngraph.transforms.kernels.gpu.tile_blocks import is_worth_tiling
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

THREADS_TO_FILL = 512
"""For each multiprocessor."""
TILE = 64
LONGEST_RUN = 2**12
"""For one accumulator of a tile, which adds its terms one after another. A sum is cut into four or more."""
CPU_TILE_RUN = 320
"""The terms of a contraction whose operands stay in cache."""
CPU_FEW_POINTS = 256
CPU_TASK_TERMS = 2**15
SCATTER_FEW_POINTS = 32
"""They fit in one vector loop, and so on one thread."""
UPDATES_PER_ELEMENT = 4
"""In each run of a scatter, so that filling and reading its table costs little beside them."""
MAX_TABLES = 8


@dataclass
class SplitReduction(RewritePattern):
    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        stages = op.stages()
        if op.block or not op.results or len(stages) != 1 or not _stands_alone(stage := stages[0]):
            return
        if (run := (self._gpu_run if self.target.multiprocessors else self._cpu_run)(op, stage)) is None:
            return
        taken = bound_names(op)
        parts, kept, values, bounds = _cut(stage.lengths, run, taken)
        if bounds and len(stage.results) > 1:
            return
        first = kernels.KernelOp.of(parts | op.lengths, [])
        body, everywhere = Body(first.body.block), [variable(name) for name in first.lengths]
        first.body.block.add_op(partial := stage.clone())
        replace_axes(partial, kept, values)
        if bounds:
            _stop_at(bounds, first, partial)
        sums = []
        for total in partial.results:
            result, out = first.add_result(kernels.TensorType.of(first.lengths, kernels.dtype_of(total)))
            body.write(total, out, everywhere)
            sums.append(result)
        rewriter.insert(first)
        for inner in reversed(list(stage.body.ops)):
            rewriter.erase(inner)
        stage.set_axes(parts)
        rest = Body(stage.body.block)
        rest.end(*[rest.read(tensor, everywhere) for tensor in sums])

    def _cpu_run(self, kernel: kernels.KernelOp, stage: kernels.StageOp) -> int | None:
        """How many terms each part should take, if the reduction is to be split."""
        contraction, depth, points = (
            Contraction.match(kernel),
            size_hint(stage.volume),
            size_hint(kernel.volume),
        )
        sizes = {x: size_hint(kernels.type_of(x).size) for x in kernel.inputs()}
        reads = [op for op in kernels.ops_within(stage) if isinstance(op, kernels.ReadOp)]
        if symbols([kernel.volume]) or not reads:
            return None
        run = max(CPU_TASK_TERMS // max(points, 1), CPU_TILE_RUN) if points <= CPU_FEW_POINTS else None
        if contraction and not any(read.tensor in self.constants for read in reads):  # Those stream well.
            _, *groups = contraction.axis_groups()
            sides = [size_hint(product(kernel.lengths[name] for name in group)) for group in groups]
            if min(sides) > 1 and depth > 4 * max(sides):
                # The partial sums are to be a fraction of what is read.
                run = max(CPU_TILE_RUN, 2 * depth * points // max(sum(sizes[x.tensor] for x in reads), 1))
        if run is None or depth < 4 * run:
            return None
        lead = max(reads, key=lambda read: sizes[read.tensor])
        stage.set_axes({n: stage.lengths[n] for n in sorted(stage.lengths, key=lambda n: -lead.distance(n))})
        return run

    def _gpu_run(self, kernel: kernels.KernelOp, stage: kernels.StageOp) -> int | None:
        contraction, points = Contraction.match(kernel), size_hint(kernel.volume)
        if contraction and is_worth_tiling(contraction):
            batch, *tiled = (
                size_hint(product(kernel.lengths[name] for name in group))
                for group in contraction.axis_groups()
            )
            busy = (
                batch * math.prod(math.ceil(length / TILE) for length in tiled) / self.target.multiprocessors
            )
            if symbols([kernel.volume]):  # The partial sums would grow with it, when it needs them least.
                busy = 1
            least, longest = 256, float(LONGEST_RUN)
        else:
            # A team of threads can share a sum that runs through memory, so that needs long runs.
            lead = max(
                kernel.reads(), key=lambda read: size_hint(kernels.type_of(read.tensor).size), default=None
            )
            is_row = lead is None or points < 8 or any(lead.distance(name) == 1 for name in stage.lengths)
            busy = points * (256 if is_row else 1) / (THREADS_TO_FILL * self.target.multiprocessors)
            least, longest = (8192 if is_row else 32), math.inf
        if not isinstance(stage.volume, int):
            return max(least, 512) if busy < 0.5 and not symbols([kernel.volume]) else None
        run = min(max(least, math.ceil(stage.volume * busy / 2)) if 0 < busy < 1 else math.inf, longest)
        return int(run) if 4 * run <= stage.volume else None


class SplitScatter(RewritePattern):
    """One kernel scatters each run of the updates onto a blank table, and a second combines the tables."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if op.block or (found := _match_scatter(op)) is None:
            return
        copying, updating, reduction = found
        points, elements, updates = op.volume, copying.volume, updating.volume
        if symbols([points, elements, updates]) or not 0 < size_hint(points) <= SCATTER_FEW_POINTS:
            return
        run = max(UPDATES_PER_ELEMENT * size_hint(elements), CPU_TASK_TERMS // size_hint(points))
        name, length = max(updating.axes.data, key=lambda axis: size_hint(axis.length), default=("", 0))
        if (most := min(size_hint(updates) // run, size_hint(length), MAX_TABLES)) < 2:
            return
        count, table = 1 << most.bit_length() - 1, kernels.type_of(op.results[0])
        part = fresh_name("part", bound_names(op) | set(table.names))
        tables = kernels.TensorType.of({part: count} | table.lengths, table.dtype)
        first, out = empty_kernel({part: count} | op.lengths, tables)
        *_, copy, _ = copying.body.ops
        assert isinstance(copy, kernels.WriteOp)

        identity = -0.0 if reduction.function == "add" else reduction.identity(table.dtype)
        blank = Body(first.body.block).stage(copying.lengths)
        value = blank.scalar(LiteralAttr.of(identity, table.dtype), table.dtype)
        blank.write(value, out, [variable(part), *copy.at.data])
        blank.end()

        def add_run(steps: Length, position: Length) -> kernels.StageOp:
            first.body.block.add_op(stage := updating.clone({copy.tensor: out}))
            for access in kernels.ops_within(stage):
                if isinstance(access, kernels.AccessOp) and access.tensor is out:
                    access.at = IndicesAttr((variable(part), *access.at.data))
            replace_axes(stage, updating.lengths | {name: steps}, {name: position})
            return stage

        add_run(length // count, variable(part) * (length // count) + variable(name))
        if rest := length % count:  # The first few runs take one more step each.
            *ops, _ = add_run(1, length - rest + variable(part)).body.ops
            _guard(ops, ops[-1].results[0], [Bound(variable(part), rest)], 0)
        rewriter.insert(first)

        rewriter.erase(updating)
        body, total = Body(op.body.block), copy.value
        body.block.add_ops([copying.body.block.detach_op(inner) for inner in list(copying.body.ops)[:-2]])
        for number in range(count):
            partial = body.read(first.results[0], [number, *copy.at.data])
            total = body.apply(reduction.function, [total, partial], table.dtype)
        body.write(total, copy.tensor, copy.at.data)
        for inner in body.block.ops:  # The rewriter locates only the ops that it inserts.
            inner.location = updating.location
        op.set_axes(op.lengths | copying.lengths)
        rewriter.erase(copying)


def _match_scatter(
    kernel: kernels.KernelOp,
) -> tuple[kernels.StageOp, kernels.StageOp, scalars.Reduction] | None:
    """The stage that copies the whole table, the one that updates it, and how."""
    match list(kernel.body.ops), kernel.writes():
        case [kernels.StageOp() as copying, kernels.StageOp() as updating], [copy, update] if updating.serial:
            combine = update.value.owner
            is_whole = kernel.volume * copying.volume == kernels.type_of(copy.tensor).size
        case _:
            return None
    if not (is_whole and copy.next_op is copying.body.block.last_op and isinstance(combine, kernels.ApplyOp)):
        return None
    old = combine.inputs[0].owner  # What a scatter that keeps the last update writes does not come from it.
    if not isinstance(old, kernels.ReadOp) or not old.tensor is update.tensor is copy.tensor:
        return None
    reductions = (x for x in scalars.REDUCTIONS.values() if x.function == combine.function.data)
    return next(((copying, updating, reduction) for reduction in reductions), None)


def _stands_alone(stage: kernels.StageOp) -> bool:
    """Whether it only reduces, and needs nothing that the rest of its kernel computes."""
    inside = kernels.ops_within(stage)
    owners = {x.owner for op in inside if not isinstance(op, kernels.ReadOp) for x in op.operands}
    outputs = stage.kernel.body.block.args
    touches_results = any(isinstance(op, kernels.AccessOp) and op.tensor in outputs for op in inside)
    return (
        stage.parent_op() is stage.kernel
        and bool(stage.results)
        and owners <= set(inside)
        and not touches_results
    )


def _cut(
    lengths: dict[str, Length], run: int, taken: set[str]
) -> tuple[dict[str, Length], dict[str, Length], dict[str, Length], list[Bound]]:
    """The axes that number the runs, those within one, the old axes in terms of both, and where they end."""
    inner = dict[str, Length]()
    outer = dict(lengths)
    while True:
        name, length = outer.popitem()
        if not outer or not isinstance(length, int) or length > run:
            break
        inner, run = {name: length} | inner, run // max(length, 1)
    size = _even_size(length, run)
    part = fresh_name("part", taken)
    position = variable(part) * size + variable(name)
    bounds = [] if length % size == 0 else [Bound(position, length)]
    return outer | {part: ceildiv(length, size)}, {name: size} | inner, {name: position}, bounds


def _even_size(length: Length, wanted: int) -> int:
    """Near the wanted size: the roundest that divides the length, or else a power of two."""
    near = range(max(wanted // 2, 1) + (wanted > 2), 2 * wanted)
    dividing = [size for size in near if isinstance(length, int) and length % size == 0]
    return max(dividing, key=lambda size: (size & -size, -size), default=1 << wanted.bit_length() - 1)


def _stop_at(bounds: Sequence[Bound], kernel: kernels.KernelOp, stage: kernels.StageOp) -> None:
    """Terms beyond the end are the identity. A contraction stays one, of operands that are zero there."""
    if contraction := Contraction.match(kernel):
        for operand in (contraction.left, contraction.right):
            _guard([operand.root], operand.root.results[0], bounds, 0)
    else:
        (value,) = kernels.yielded(stage)
        identity = scalars.REDUCTIONS[stage.kinds.data[0]].identity(kernels.dtype_of(value))
        _guard(list(stage.body.ops)[:-1], value, bounds, identity)


def _guard(ops: Sequence[Operation], value: SSAValue, bounds: Sequence[Bound], otherwise: float) -> None:
    """Put some ops under a guard, whose result takes the place of their value."""
    following = ops[-1].next_op
    assert following is not None
    uses = [use for use in value.uses if not any(op.is_ancestor(use.operation) for op in ops)]

    def fill(body: Body) -> SSAValue:
        for op in ops:
            op.detach()
            body.block.add_op(op)
        return value

    made = Body(Block())
    guarded = made.guard(bounds, LiteralAttr.of(otherwise, kernels.dtype_of(value)), fill)
    Rewriter.inline_block(made.block, InsertPoint.before(following))
    for use in uses:
        use.operation.operands[use.index] = guarded


@dataclass(frozen=True)
class SplitReductions(Pass):
    name = "split-reductions"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        patterns = [SplitReduction(find_target(self.target), Constants(module)), SplitScatter()]
        rewrite(module, patterns, repeat=False)
