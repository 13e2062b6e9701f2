"""The sums of one register tile of a contraction on a CPU.

    for each block of the sum, if it has scales of its own:
        for each point of the sum's outer axes (a convolution's taps):
            point at each row of the left operand, or at padding; skip the tap if all the rows are zeros
            the microkernel, loops.contract, along the innermost axis
        scale the block's sums, and add them to the totals

Since each row is a pointer, a convolution needs no im2col buffer, and any index map can give the rows.

A right operand that must be decoded has its microkernel written out here. Each op of the decoding is placed
in the outermost loop that it can be, so a block's scale is loaded once, and so is a byte of two codes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.dialects import math
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.symbolic.lengths import Length, minimum, names, product, size_hint, stride
from ngraph.dialects.symbolic.ranges import upper_limit
from ngraph.support.dtypes import NAMES
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.packing import packed_tile_size, term_number
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import Span, chunked_sum
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.loops import scalar_functions
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import dense_attr, flat_memory, value_type, with_lanes

PREFETCHING_TILES = 4
"""The number of tiles that share the prefetching of the next panel: the first to use the current panel."""
MAX_UNROLLED_STEPS = 8
"""The most steps of a decoding microkernel that are written out, with no loop."""
CODES_PREFETCH_BYTES = 2048
"""How far ahead of a decoding microkernel its codes are prefetched."""


@dataclass(frozen=True)
class TileSite:
    """Where one register tile's operands are."""

    rows: Sequence[Length]
    """The position of each of its rows."""
    number_in_block: Length
    """The number of the cache block's tiles that have used the current panel before this one."""
    packed_rows: SSAValue | None = None
    packed_panel: SSAValue | None = None
    slab: Span | None = None
    """The part of the sum's outermost axis to add up, if not all. `packed_panel` holds only that part."""


class TileSums:
    """A builder of the loops that compute the sums of a kernel's register tiles."""

    def __init__(self, contraction: Contraction, build: LoopBuilder) -> None:
        self.contraction = contraction
        self.build = build
        kernel = contraction.stage.kernel
        self.row, self.column = kernel.axes.data[-2:]
        self.height, self.width = kernel.tile_sizes
        self.axes = contraction.loop_axes
        self.group = contraction.group

        left = contraction.left
        is_guarded = bool(left.bounds) and not kernel.pack_rows
        self.skips_taps = is_guarded and left.fill == 0 and self.row.name not in left.guarded_axes
        """Whether all the rows of a tile become zeros together, so that a branch can skip the tap."""
        self.padding_row: SSAValue | None = None
        """The padding that is read in place of a row that is out of bounds, if no branch skips it."""
        if is_guarded and not self.skips_taps:
            length = int(upper_limit(self.axes[-1].length)) * self.group
            padding = dense_attr(np.full(length, left.fill, left.dtype))
            self.padding_row = build.make(loops.DataOp, [], flat_memory(left.dtype), value=padding)

        self._decoding_depths = _decoding_depths(contraction)
        self._unrolled = _unrolled_axes(contraction)

    def lower(self, point: Point, site: TileSite) -> Carried:
        """Return a vector of sums for each row of a tile. `point` is at the tile's first column."""
        blocks = self.contraction.block_sum
        if blocks is None:
            return self._lower_sum(point, site)

        def add_blocks(point: Point, depth: int, totals: Carried) -> Carried:
            if depth == len(blocks.axes.data):
                return self._add_block(point, site, totals)
            axis, *inner_axes = blocks.axes.data[depth:]

            def step(position: Length, totals: Carried) -> Carried:
                return add_blocks(point.at({axis.name: position}), depth + 1, totals)

            return self._in_chunks(
                blocks, axis, inner_axes, lambda span, totals: self.build.loop(*span, step, totals), totals
            )

        return add_blocks(point, 0, self._zeros(blocks, len(site.rows)))

    def _zeros(self, stage: kernels.StageOp, rows: int) -> Carried:
        element = value_type(kernels.dtype_of(stage.results[0]))
        return [self.build.constant(0, with_lanes(element, self.width))] * rows

    def _in_chunks(
        self,
        stage: kernels.StageOp,
        axis: Axis,
        inner_axes: Sequence[Axis],
        accumulate: Callable[[Span, Carried], Carried],
        sums: Carried,
    ) -> Carried:
        """Run `accumulate` over one axis of a stage. A long sum of floats is added in chunks."""
        dtype = kernels.dtype_of(stage.results[0])
        if dtype.kind != "f" or axis.name in self._unrolled:
            return accumulate(Span(0, axis.length), sums)

        def add(sums: Carried, partial_sums: Carried) -> Carried:
            pairs = zip(sums, partial_sums, strict=True)
            return [scalar_functions.apply(self.build, "add", pair, dtype) for pair in pairs]

        terms_per_step = product(inner.length for inner in inner_axes)
        zeros = self._zeros(stage, len(sums))
        return chunked_sum(self.build, axis.length, terms_per_step, accumulate, sums, zeros, add)

    def _add_block(self, point: Point, site: TileSite, totals: Carried) -> Carried:
        """Compute one block's sums, and add to the totals what the rest of the outer stage makes of them."""
        stage = self.contraction.stage
        blocks = self.contraction.block_sum
        assert blocks is not None
        dtype = kernels.dtype_of(blocks.results[0])
        (term,) = kernels.yielded(blocks)
        last = term.owner
        factors = last.inputs if isinstance(last, kernels.ApplyOp) and last.function.data == "mul" else ()
        # Whatever is read by column is in whole panels, so no lane needs a mask.
        columns = point.axes[self.column.name] + self.build.lane(self.width)
        new_totals = []
        for row, block_sum, total in zip(site.rows, self._lower_sum(point, site), totals, strict=True):
            at = point.at({self.row.name: row}).along(self.column.name, columns, self.width, None)
            at.values[stage.results[0]] = block_sum
            (value,) = at.lower(op for op in blocks.body.ops if op is not stage)
            if factors:
                a, b = (at.values[factor] for factor in factors)
                new_totals.append(scalar_functions.multiply_add(self.build, a, b, total))
            else:
                new_totals.append(scalar_functions.apply(self.build, "add", [total, value], dtype))
        return new_totals

    def _lower_sum(self, point: Point, site: TileSite) -> Carried:
        self._decode(point, site, depth=-1)
        return self._add_terms(point, site, 0, self._zeros(self.contraction.stage, len(site.rows)))

    def _add_terms(self, point: Point, site: TileSite, depth: int, sums: Carried) -> Carried:
        """Build the loops over the sum's axes from `depth` inwards, and return a new sum for each row."""
        axis, *inner_axes = self.axes[depth:]

        def step(position: Length, sums: Carried) -> Carried:
            at = point.at({axis.name: position})
            self._decode(at, site, depth)
            return self._add_terms(at, site, depth + 1, sums)

        def accumulate(span: Span, sums: Carried) -> Carried:
            if inner_axes:
                return self._loop(axis, span, step, sums)

            def microkernel() -> Carried:
                build_loop = self._decoding_microkernel if self._decodes(site) else self._microkernel
                return build_loop(point.at({axis.name: span.first}), site, span.steps, sums)

            if self.skips_taps:
                is_inside = point.in_bounds(self.contraction.left.bounds)
                return self.build.branch(is_inside, microkernel, lambda _: sums)
            return microkernel()

        if depth == 0 and site.slab:
            return accumulate(site.slab, sums)
        return self._in_chunks(self.contraction.stage, axis, inner_axes, accumulate, sums)

    def _loop(
        self, axis: Axis, span: Span, step: Callable[[Length, Carried], Carried], sums: Carried
    ) -> Carried:
        if axis.name not in self._unrolled or not isinstance(span.steps, int):
            return self.build.loop(*span, step, sums)
        for position in range(size_hint(span.steps)):
            sums = step(span.first + position, sums)
        return sums

    def _row_pointers(self, point: Point, site: TileSite) -> tuple[list[SSAValue], Length]:
        """Return a pointer to each row of the left operand at a term, and their step to the next term."""
        build = self.build
        left = self.contraction.left
        if site.packed_rows:
            start = site.number_in_block * packed_tile_size(self.contraction)
            start += term_number(self.contraction, point) * self.height
            return [build.view(site.packed_rows, start + r) for r in range(len(site.rows))], self.height
        pointers = []
        for row in site.rows:
            at = self._at_group(point.at({self.row.name: row}), 0)
            pointer = at.pointer_to(left.read)
            if self.padding_row is not None:
                pointer = build.select(at.in_bounds(left.bounds), pointer, self.padding_row)
            pointers.append(pointer)
        # The lowering has ruled out a step of None, here and for the panel.
        return pointers, left.step(self.axes[-1].name) or 0

    def _at_group(self, point: Point, position: Length) -> Point:
        """Return a point at some position within a group of narrow terms, if the sum has such groups."""
        if self.group == 1:
            return point
        return point.at({self.contraction.stage.axes.data[-1].name: position})

    @property
    def _narrow_types(self) -> dict[str, NamesAttr]:
        """The property that names the operands' types, if they are narrower than the sums."""
        if self.group == 1:
            return {}
        types = NAMES[self.contraction.left.dtype], NAMES[self.contraction.right.dtype]
        return {"narrow": NamesAttr(types)}

    # The microkernel of operands that lie in memory as they are multiplied.

    def _microkernel(self, point: Point, site: TileSite, count: Length, sums: Carried) -> Carried:
        """Build the `loops.contract` that adds `count` terms of the innermost axis, starting at `point`."""
        build = self.build
        right = self.contraction.right
        point = self._at_group(point, 0)
        row_pointers, row_step = self._row_pointers(point, site)
        panel_step: Length
        if site.packed_panel:
            panel = build.view(site.packed_panel, self._packed_offset(point, site.slab))
            panel_step = self.width
        else:
            panel = point.pointer_to(right.read)
            panel_step = right.step(self.axes[-1].name) or 0
        ahead = panel  # A panel that has just been decoded has no next one to prefetch.
        ahead_step: Length = 0
        if not right.decoding:
            offset, ahead_step = self._next_panel_share(point, site.number_in_block, count)
            ahead = build.view(point.values[right.read.tensor], offset)
        operands = [
            build.index(count),
            build.index(row_step),
            panel,
            build.index(panel_step),
            ahead,
            build.index(ahead_step),
            *row_pointers,
            *sums,
        ]
        types = [total.type for total in sums]
        op = loops.ContractOp.create(operands=operands, result_types=types, properties=self._narrow_types)
        build.insert(op)
        return op.results

    def _packed_offset(self, point: Point, slab: Span | None) -> Length:
        """Return where a term is in a packed panel, or in a packed slab of one."""
        skipped = slab.first * product(axis.length for axis in self.axes[1:]) if slab else 0
        return (term_number(self.contraction, point) - skipped) * self.width

    def _next_panel_share(self, point: Point, tile_in_block: Length, count: Length) -> tuple[Length, Length]:
        """Return the offset and the stride of the part of the next panel that this microkernel prefetches."""
        read = self.contraction.right.read
        summed = self.contraction.summed_axes
        share = minimum(tile_in_block, PREFETCHING_TILES - 1)
        step = stride(read.offset, self.axes[-1].name)
        if stride(read.offset, self.column.name) == 1 and step is not None and step != self.width:
            # In a row-major operand the next panel lies beside this one. They may share a cache line, which
            # is then loaded already, so the prefetch starts almost a line into the next panel.
            line_elements = CACHE_LINE // self.contraction.dtype.itemsize
            beside = point.resolve(read.offset) + self.width + line_elements - 1
            return beside + share * count // PREFETCHING_TILES * step, step
        # Otherwise each panel is contiguous, so the next starts one panel's size further on.
        depth = self.contraction.depth
        panel_start = point.at(dict.fromkeys(summed, 0)).resolve(read.offset)
        terms = depth * share + term_number(self.contraction, point)
        offset = panel_start + depth * self.width + terms * self.width // PREFETCHING_TILES
        return offset, self.width * self.group

    # The microkernel that decodes its right operand in registers.

    def decode_slab(self, point: Point, slab: Span, packed: SSAValue) -> None:
        """Decode a part of a panel into scratch memory, for many tiles to read."""
        decoding = self.contraction.right.decoding
        assert decoding is not None
        site = TileSite(rows=(), number_in_block=0)

        def decode_from(point: Point, depth: int) -> Carried:
            self._decode(point, site, depth - 1)
            if depth == len(self.axes):
                columns = self.build.broadcast(point.values[kernels.yielded(decoding)[0]], self.width)
                self.build.store(columns, packed, self._packed_offset(point, slab))
                return ()
            axis = self.axes[depth]
            span = slab if depth == 0 else Span(0, axis.length)
            return self._loop(axis, span, lambda k, _: decode_from(point.at({axis.name: k}), depth + 1), ())

        decode_from(point, 0)

    def _decodes(self, site: TileSite) -> bool:
        return self.contraction.right.decoding is not None and site.packed_panel is None

    def _decode(self, point: Point, site: TileSite, depth: int) -> None:
        """Lower the ops of the decoding that belong in the loop at some depth, for a whole row of columns."""
        if not self._decodes(site):
            return
        lanes = self.width * self.group
        lane = self.build.lane(lanes)
        column = point.axes[self.column.name] + lane // self.group
        at = replace(self._at_group(point, lane % self.group).at({self.column.name: column}), width=lanes)
        ops = [op for op, own_depth in self._decoding_depths.items() if own_depth == depth]
        at.lower(ops)

        codes = self.contraction.right.read
        if codes in ops:
            itemsize = kernels.dtype_of(codes.tensor).itemsize
            ahead = self._at_group(point, 0).resolve(codes.offset) + CODES_PREFETCH_BYTES // itemsize
            for offset in range(0, lanes, CACHE_LINE // itemsize):
                self.build.prefetch(point.values[codes.tensor], ahead + offset)

    def _decoding_microkernel(self, point: Point, site: TileSite, count: Length, sums: Carried) -> Carried:
        """Build the loop that decodes and adds `count` terms of the innermost axis, starting at `point`."""
        build = self.build
        axis = self.axes[-1]
        decoding = self.contraction.right.decoding
        assert decoding is not None
        row_pointers, row_step = self._row_pointers(point, site)
        left_type = with_lanes(value_type(self.contraction.left.dtype), self.group)

        def step(k: Length, sums: Carried) -> Carried:
            self._decode(point.at({axis.name: point.axes[axis.name] + k}), site, len(self.axes) - 1)
            columns = build.broadcast(point.values[kernels.yielded(decoding)[0]], self.width * self.group)
            new_sums = []
            for pointer, total in zip(row_pointers, sums, strict=True):
                left = build.load(pointer, k * row_step, left_type)
                if self.group == 1:
                    new_sums.append(build.apply(math.FmaOp, left, columns, total))
                else:
                    new_sums.append(
                        build.make(loops.DotOp, [left, columns, total], total.type, **self._narrow_types)
                    )
            return new_sums

        return self._loop(axis, Span(0, count), step, sums)


def _decoding_depths(contraction: Contraction) -> dict[Operation, int]:
    """Return, for each op of a decoding, the innermost of the sum's loops that it depends on, or -1."""
    decoding = contraction.right.decoding
    depth_of_axis = {axis.name: depth for depth, axis in enumerate(contraction.loop_axes)}
    depths: dict[Operation, int] = {}
    for op in kernels.ops_within(decoding)[:-1] if decoding else []:
        by_axes = [depth_of_axis.get(name, -1) for index in op.indices() for name in names(index)]
        by_operands = [depths.get(x.owner, -1) for x in op.operands]  # type: ignore[arg-type]
        depths[op] = max(by_axes + by_operands, default=-1)
    return depths


def _unrolled_axes(contraction: Contraction) -> set[str]:
    """Return the short innermost axes of a decoding microkernel. Unrolled, their shifts are constants."""
    unrolled: set[str] = set()
    steps: Length = 1
    for name, length in reversed(contraction.loop_axes):
        steps *= length
        if not contraction.right.decoding or not isinstance(steps, int) or steps > MAX_UNROLLED_STEPS:
            break
        unrolled.add(name)
    return unrolled
