"""Building axes-level IR from Python, with the result types worked out."""

from collections.abc import Callable, Mapping, Sequence

from xdsl.ir import Attribute, Operation, SSAValue

from ngraph.dialects.attributes import LengthAttr, LiteralAttr, NameAttr, NamesAttr
from ngraph.dialects.tensor_axes.base import AxesOp, TensorType, type_of
from ngraph.dialects.tensor_axes.elementwise import ELEMENTWISE
from ngraph.dialects.tensor_axes.leaves import ConstantOp, LengthOp
from ngraph.dialects.tensor_axes.reductions import DotOp, ReduceOp
from ngraph.dialects.tensor_axes.views import (
    BroadcastOp,
    MergeOp,
    PadOp,
    RenameOp,
    ReorderOp,
    SliceOp,
    SplitOp,
)
from ngraph.support.dtypes import DType
from ngraph.support.lengths import Length, product


class AxesBuilder:
    """Each op is verified as it is made, then handed to `insert`. Ops with no effect are left out."""

    def __init__(self, insert: Callable[[Operation], object]) -> None:
        self._insert = insert

    def insert(self, op: AxesOp) -> SSAValue:
        self._insert(op)
        return op.results[0]

    def make(
        self,
        kind: type[AxesOp],
        operands: Sequence[SSAValue],
        result: TensorType | Sequence[str] | None = None,
        /,
        **properties: Attribute,
    ) -> SSAValue:
        return self.insert(kind.make(operands, result, **properties))

    def scalar(self, value: float, dtype: DType) -> SSAValue:
        return self.insert(ConstantOp.of(value, TensorType.of({}, dtype)))

    def length(self, value: Length, dtype: DType) -> SSAValue:
        if isinstance(value, int):
            return self.scalar(value, dtype)
        return self.make(LengthOp, [], TensorType.of({}, dtype), value=LengthAttr(value))

    def apply(
        self, function: str, *operands: SSAValue | float, order: Sequence[str] | None = None
    ) -> SSAValue:
        """An elementwise op. A Python number takes the type of the last operand that has one."""
        dtype = [type_of(x).dtype for x in operands if isinstance(x, SSAValue)][-1]
        values = [x if isinstance(x, SSAValue) else self.scalar(x, dtype) for x in operands]
        return self.make(ELEMENTWISE[function], values, order)

    def cast(self, x: SSAValue, dtype: DType) -> SSAValue:
        if type_of(x).dtype == dtype:
            return x
        return self.make(ELEMENTWISE["cast"], [x], TensorType.of(type_of(x).lengths, dtype))

    def reduce(self, kind: str, x: SSAValue, over: Sequence[str]) -> SSAValue:
        return self.make(ReduceOp, [x], kind=NameAttr(kind), over=NamesAttr(tuple(over))) if over else x

    def mean(self, x: SSAValue, over: Sequence[str]) -> SSAValue:
        total = self.reduce("sum", x, over)
        count = product(type_of(x).lengths[name] for name in over)
        return self.apply("div", total, self.length(count, type_of(x).dtype))

    def dot(self, x: SSAValue, y: SSAValue, over: Sequence[str]) -> SSAValue:
        return self.make(DotOp, [x, y], over=NamesAttr(tuple(over)))

    def reorder(self, x: SSAValue, names: Sequence[str]) -> SSAValue:
        lengths = type_of(x).lengths
        return self.broadcast(x, {name: lengths[name] for name in names})

    def broadcast(self, x: SSAValue, lengths: Mapping[str, Length]) -> SSAValue:
        result = TensorType.of(lengths, type_of(x).dtype)
        if result == x.type:
            return x
        return self.make(ReorderOp if len(lengths) == len(type_of(x).names) else BroadcastOp, [x], result)

    def rename(self, x: SSAValue, mapping: Mapping[str, str]) -> SSAValue:
        changed = {old: new for old, new in mapping.items() if old != new}
        if not changed:
            return x
        return self.make(RenameOp, [x], old=NamesAttr(tuple(changed)), new=NamesAttr(tuple(changed.values())))

    def split(self, x: SSAValue, axis: str, parts: Mapping[str, Length]) -> SSAValue:
        lengths: dict[str, Length] = {}
        for name, length in type_of(x).data.axes:
            lengths |= parts if name == axis else {name: length}
        result = TensorType.of(lengths, type_of(x).dtype)
        return self.make(SplitOp, [x], result, axis=NameAttr(axis), parts=NamesAttr(tuple(parts)))

    def merge(self, x: SSAValue, parts: Sequence[str], axis: str) -> SSAValue:
        if len(parts) == 1:
            return self.rename(x, {parts[0]: axis})
        return self.make(MergeOp, [x], parts=NamesAttr(tuple(parts)), axis=NameAttr(axis))

    def slice(self, x: SSAValue, along: str, start: Length, count: Length, step: int = 1) -> SSAValue:
        result = TensorType.of(type_of(x).lengths | {along: count}, type_of(x).dtype)
        if result == x.type and (start, step) == (0, 1):
            return x
        return self.make(
            SliceOp, [x], result, along=NameAttr(along), start=LengthAttr(start), step=LengthAttr(step)
        )

    def pad(self, x: SSAValue, along: str, before: Length, after: Length, fill: float) -> SSAValue:
        if not (before or after):
            return x
        amounts = {"before": LengthAttr(before), "after": LengthAttr(after)}
        return self.make(
            PadOp, [x], along=NameAttr(along), fill=LiteralAttr.of(fill, type_of(x).dtype), **amounts
        )
