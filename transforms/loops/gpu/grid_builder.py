"""Building the function of a GPU kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from xdsl.dialects import vector
from xdsl.dialects.builtin import MemRefType, UnitAttr, bf16, f16, f32, i16
from xdsl.ir import Attribute, Block, Region, SSAValue

from ngraph.dialects import loops
from ngraph.dialects.attributes import Bound, LengthAttr
from ngraph.dialects.loops import element_of
from ngraph.dialects.symbolic.lengths import Length, as_variable
from ngraph.dialects.symbolic.ranges import simplify, stays_below
from ngraph.support.dtypes import F16, DType
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import INDEX


class GridBuilder(LoopBuilder):
    """It knows the ranges of its variables, which takes divisions and tests out of the kernels."""

    is_for_cpu = False
    unaligned: Collection[SSAValue] = ()
    """The buffers that may start anywhere."""

    def can_vectorize(self, memory: SSAValue, offset: Length, width: int, is_masked: bool) -> bool:
        return not is_masked and offset % width == 0 and memory not in self.unaligned

    def widen(self, half: SSAValue, dtype: DType) -> SSAValue:
        return self.convert(self.bitcast(half, f16 if dtype == F16 else bf16), f32)

    def narrow(self, value: SSAValue, dtype: DType) -> SSAValue:
        return self.bitcast(self.convert(value, f16 if dtype == F16 else bf16), i16)

    def below(self, value: Length, limit: Length) -> Length:
        """A variable for an expression that is known to stay below a limit."""
        value = self.named(simplify(value, self.ranges))
        if name := as_variable(value):
            self.ranges.setdefault(name, limit)
        return value

    def grid(
        self, blocks: Length, threads: int, is_narrow: bool, body: Callable[[Length, Length], object]
    ) -> None:
        count, block = self.index(blocks), Block(arg_types=[INDEX, INDEX])
        with self._task(block):
            number, thread = map(self.bind, block.args)
            body(self.below(number, blocks), self.below(thread, threads))
        properties: dict[str, Attribute] = {"threads": LengthAttr(threads)}
        properties |= {"narrow": UnitAttr()} if is_narrow else {}
        self.insert(loops.GridOp.create(operands=[count], properties=properties, regions=[Region(block)]))

    def shared(self, element: Attribute, size: int) -> SSAValue:
        with self._at(self._task_depth):
            return self.make(loops.SharedOp, [], MemRefType(element, [size]))

    def barrier(self, in_warp: bool = False) -> None:
        self.insert(loops.BarrierOp.create(properties={"warp": UnitAttr()} if in_warp else {}))

    def unrolled(
        self, count: int, body: Callable[[Length, Carried], Carried], carried: Carried = ()
    ) -> Carried:
        return self.loop(0, count, lambda i, inner: body(self.below(i, count), inner), carried, unroll=True)

    def where(
        self, bounds: Sequence[Bound], inside: Callable[[], Carried], otherwise: Sequence[SSAValue] = ()
    ) -> Carried:
        """What `inside` gives if the bounds hold. Those that always do are not tested."""
        tested = [Bound(simplify(position, self.ranges), length) for position, length in bounds]
        tested = [bound for bound in tested if not stays_below(*bound, self.ranges)]
        return self.branch(self.within(tested), inside, lambda _: otherwise) if tested else inside()

    def lanes_of(self, value: SSAValue) -> list[SSAValue]:
        width = loops.width_of(value.type)
        ops = (
            [vector.ExtractOp(value, [lane], element_of(value.type)) for lane in range(width)]
            if width > 1
            else []
        )
        for op in ops:
            self.insert(op)
        return [op.result for op in ops] or [value]
