"""The loop builder for a GPU kernel, which adds the grid, shared memory and barriers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from xdsl.dialects import vector
from xdsl.dialects.builtin import MemRefType, UnitAttr, bf16, f16, f32, i16
from xdsl.ir import Attribute, Block, Region, SSAValue

from ngraph.dialects import loops
from ngraph.dialects.attributes import Bound, LengthAttr
from ngraph.dialects.loops import element_of, width_of
from ngraph.dialects.symbolic.lengths import Length, as_variable
from ngraph.dialects.symbolic.ranges import simplify, stays_below
from ngraph.support.dtypes import F16, DType
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import INDEX


class GridBuilder(LoopBuilder):
    """A builder of one GPU kernel. It tracks its variables' ranges, to remove divisions and bounds tests."""

    is_for_cpu = False
    unaligned: Collection[SSAValue] = ()
    """The buffers that may start at an address which is not aligned for a vector."""

    def can_vectorize(self, memory: SSAValue, offset: Length, width: int, is_masked: bool) -> bool:
        """Tell whether contiguous elements can be one access, which a GPU needs aligned and unmasked."""
        return not is_masked and offset % width == 0 and memory not in self.unaligned

    # A GPU has instructions that convert 16-bit floats.

    def widen(self, half: SSAValue, dtype: DType) -> SSAValue:
        return self.convert(self.bitcast(half, f16 if dtype == F16 else bf16), f32)

    def narrow(self, value: SSAValue, dtype: DType) -> SSAValue:
        return self.bitcast(self.convert(value, f16 if dtype == F16 else bf16), i16)

    def let_below(self, value: Length, limit: Length) -> Length:
        """Return a variable for an expression, as `let` does, and record that it stays below `limit`."""
        value = self.let(simplify(value, self.ranges))
        if name := as_variable(value):
            self.ranges.setdefault(name, limit)
        return value

    def grid(
        self, blocks: Length, threads: int, is_narrow: bool, body: Callable[[Length, Length], object]
    ) -> None:
        """Build a grid whose threads each run `body(block, thread)`. A narrow one has 32-bit indices."""
        count = self.index(blocks)
        body_block = Block(arg_types=[INDEX, INDEX])
        with self._inside_task(body_block):
            block = self.bind(body_block.args[0])
            thread = self.bind(body_block.args[1])
            body(self.let_below(block, blocks), self.let_below(thread, threads))
        properties: dict[str, Attribute] = {"threads": LengthAttr(threads)}
        if is_narrow:
            properties["narrow"] = UnitAttr()
        regions = [Region(body_block)]
        self.insert(loops.GridOp.create(operands=[count], properties=properties, regions=regions))

    def shared(self, element: Attribute, size: int) -> SSAValue:
        """Allocate an array in the block's shared memory."""
        with self._at_depth(self._task_depth):
            return self.make(loops.SharedOp, [], MemRefType(element, [size]))

    def barrier(self, in_warp: bool = False) -> None:
        """Wait for all the threads of the block, or only for those of the warp."""
        self.insert(loops.BarrierOp.create(properties={"warp": UnitAttr()} if in_warp else {}))

    def unrolled_loop(
        self, count: int, body: Callable[[Length, Carried], Carried], carried: Carried = ()
    ) -> Carried:
        """Build a loop from 0 that the CUDA compiler must unroll."""

        def step(i: Length, carried: Carried) -> Carried:
            return body(self.let_below(i, count), carried)

        return self.loop(0, count, step, carried, unroll=True)

    def if_in_bounds(
        self, bounds: Sequence[Bound], inside: Callable[[], Carried], otherwise: Sequence[SSAValue] = ()
    ) -> Carried:
        """Return the values of `inside` if all the bounds hold, or else `otherwise`.

        A bound that the known ranges prove is not tested.
        """
        simplified = [Bound(simplify(position, self.ranges), length) for position, length in bounds]
        unproven = [bound for bound in simplified if not stays_below(*bound, self.ranges)]
        if not unproven:
            return inside()
        return self.branch(self.in_bounds(unproven), inside, lambda _: otherwise)

    def extract_lanes(self, value: SSAValue) -> list[SSAValue]:
        """Return each lane of a vector as a scalar. A scalar is its own only lane."""
        width = width_of(value.type)
        if width == 1:
            return [value]
        extracts = [vector.ExtractOp(value, [lane], element_of(value.type)) for lane in range(width)]
        for op in extracts:
            self.insert(op)
        return [op.result for op in extracts]
