"""Building axes-level IR from Python, with the result types worked out."""

from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects.builtin import LocationAttr, StringAttr, UnitAttr, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import Axis, LengthAttr, LiteralAttr, NameAttr, NamesAttr, as_axes, fresh_name
from ngraph.dialects.symbolic.lengths import Length, maximum, product, symbol
from ngraph.dialects.tensor_axes import collectives as ranks
from ngraph.dialects.tensor_axes.base import AxesOp, Requirement, TensorType, type_of, without
from ngraph.dialects.tensor_axes.bits import BitcastOp
from ngraph.dialects.tensor_axes.collectives import Group, GroupAttr
from ngraph.dialects.tensor_axes.control import IfOp, ScanOp, WhileOp, YieldOp, yielded
from ngraph.dialects.tensor_axes.conv_transpose import transposed
from ngraph.dialects.tensor_axes.elementwise import ELEMENTWISE, CastOp
from ngraph.dialects.tensor_axes.expr import Expr
from ngraph.dialects.tensor_axes.indexing import MAX_PIECES, ConcatOp, GatherOp, ScatterAddOp, ScatterOp
from ngraph.dialects.tensor_axes.leaves import ConstantOp, IotaOp, LengthOp
from ngraph.dialects.tensor_axes.measuring import MeasureOp, RequireOp
from ngraph.dialects.tensor_axes.placement import PLACEMENT
from ngraph.dialects.tensor_axes.reductions import CumsumOp, DotOp, ReduceOp
from ngraph.dialects.tensor_axes.sorting import ArgsortOp
from ngraph.dialects.tensor_axes.views import (
    BroadcastOp,
    MergeOp,
    PadOp,
    RenameOp,
    ReorderOp,
    SliceOp,
    SplitOp,
)
from ngraph.dialects.tensor_axes.windows import ConvOp, PoolOp, Window, WindowsAttr
from ngraph.support.dtypes import I32, I64, Array, DType, extremes, widened

Values = Sequence[SSAValue]


class AxesBuilder:
    """Each op is verified as it is made, then handed to `insert`. Ops with no effect are left out."""

    def __init__(self, insert: Callable[[Operation], object]) -> None:
        self._insert = insert
        self.location: LocationAttr = UnknownLoc()
        self.placement: Attribute | None = None
        """Both are given to each new op."""

    def follow(self, op: Operation) -> None:
        """The next ops stem from this one."""
        self.location, self.placement = op.location, op.attributes.get(PLACEMENT)

    def insert(self, op: AxesOp) -> SSAValue:
        return self.insert_any(op)[0]

    def insert_any(self, op: Operation) -> Sequence[SSAValue]:
        op.location = self.location
        if self.placement:
            op.attributes[PLACEMENT] = self.placement
        self._insert(op)
        return op.results

    def make(
        self,
        kind: type[AxesOp],
        operands: Sequence[SSAValue],
        result: TensorType | Sequence[str] | None = None,
        /,
        **properties: Attribute,
    ) -> SSAValue:
        return self.insert(kind.make(operands, result, **properties))

    def scalar(self, value: float | Array, dtype: DType) -> SSAValue:
        return self.full(value, TensorType.of({}, dtype))

    def full(self, value: float | Array, type: TensorType) -> SSAValue:
        return self.insert(ConstantOp.of(value, type))

    def iota(self, axis: Axis, dtype: DType) -> SSAValue:
        return self.make(IotaOp, [], TensorType.of(dict([axis]), dtype), along=NameAttr(axis.name))

    def position(self, lengths: Mapping[str, Length], dtype: DType) -> SSAValue:
        """Each element's row-major position."""
        position = self.scalar(0, dtype)
        for count, axis in enumerate(as_axes(lengths)):
            along = self.iota(axis, dtype)
            position = (
                self.apply("add", self.apply("mul", position, self.length(axis.length, dtype)), along)
                if count
                else along
            )
        return position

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

    def expr(self, x: SSAValue) -> Expr:
        """Wrap a value so that Python's operators build ops on it, which broadcast by name."""
        return Expr(x, self, self.apply)

    def cast(self, x: SSAValue, dtype: DType) -> SSAValue:
        if type_of(x).dtype == dtype:
            return x
        return self.make(CastOp, [x], TensorType.of(type_of(x).lengths, dtype))

    def widen(self, x: SSAValue) -> SSAValue:
        """Convert a 16-bit float to f32, for an operator to compute in. Any other type is left as it is."""
        return self.convert(x, widened(type_of(x).dtype))

    def convert(self, x: SSAValue, dtype: DType) -> SSAValue:
        """Change type inside an operator. Between 16 bits and f32 the cast is implicit."""
        source = type_of(x).dtype
        if source == dtype or widened(source) != widened(dtype):
            return self.cast(x, dtype)
        return self.make(CastOp, [x], TensorType.of(type_of(x).lengths, dtype), implicit=UnitAttr())

    def bitcast(self, x: SSAValue, dtype: DType) -> SSAValue:
        if isinstance(x.owner, BitcastOp):
            x = self.reorder(x.owner.x, type_of(x).names) if type_of(x.owner.x).dtype == dtype else x
        if type_of(x).dtype == dtype:
            return x
        return self.make(BitcastOp, [x], TensorType.of(type_of(x).lengths, dtype))

    def cumsum(self, x: SSAValue, along: str) -> SSAValue:
        return self.make(CumsumOp, [x], along=NameAttr(along))

    def reduce(self, kind: str, x: SSAValue, over: Sequence[str]) -> SSAValue:
        return self.make(ReduceOp, [x], kind=NameAttr(kind), over=NamesAttr(tuple(over))) if over else x

    def mean(self, x: SSAValue, over: Sequence[str]) -> SSAValue:
        total = self.reduce("sum", self.widen(x), over)
        count = product(type_of(x).lengths[name] for name in over)
        mean = self.apply("div", total, self.length(count, type_of(total).dtype))
        return self.convert(mean, type_of(x).dtype)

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

    def slice(self, x: SSAValue, along: str, start: Length, count: Length, step: Length = 1) -> SSAValue:
        result = TensorType.of(type_of(x).lengths | {along: count}, type_of(x).dtype)
        if result == x.type and (start, step) == (0, 1):
            return x
        return self.make(
            SliceOp, [x], result, along=NameAttr(along), start=LengthAttr(start), step=LengthAttr(step)
        )

    def item(self, x: SSAValue, along: str, position: Length) -> SSAValue:
        """One slice, without its axis."""
        return self.split(self.slice(x, along, position, 1), along, {})

    def pad(self, x: SSAValue, along: str, before: Length, after: Length, fill: float | Array) -> SSAValue:
        if not (before or after):
            return x
        amounts = {"before": LengthAttr(before), "after": LengthAttr(after)}
        return self.make(
            PadOp, [x], along=NameAttr(along), fill=LiteralAttr.of(fill, type_of(x).dtype), **amounts
        )

    def flip(self, x: SSAValue, along: str) -> SSAValue:
        length = type_of(x).lengths[along]
        return self.slice(x, along, length - 1, length, -1)

    def dilate(self, x: SSAValue, along: str, step: int) -> SSAValue:
        """With `step - 1` zeros after each element."""
        if step == 1:
            return x
        gap = fresh_name("gap", type_of(x).names)
        return self.merge(self.pad(self.merge(x, [], gap), gap, 0, step - 1, 0), [along, gap], along)

    def place(self, x: SSAValue, along: str, start: Length, length: Length) -> SSAValue:
        """Zeros of the given length, with x from `start` onwards. What falls outside is cut off."""
        after = maximum(length - start - type_of(x).lengths[along], 0)
        return self.slice(self.pad(x, along, maximum(start, 0), after, 0), along, maximum(-start, 0), length)

    def unslice(self, x: SSAValue, along: str, start: Length, step: int, length: Length) -> SSAValue:
        """Zeros of the given length, with x where a slice from `start` in steps of `step` would find it."""
        if step < 0:
            x, start = self.flip(x, along), start + (type_of(x).lengths[along] - 1) * step
        return self.place(self.dilate(x, along, abs(step)), along, start, length)

    def concat(self, operands: Sequence[SSAValue], along: str) -> SSAValue:
        while len(operands) > MAX_PIECES:
            starts = range(0, len(operands), MAX_PIECES)
            operands = [self.concat(operands[start : start + MAX_PIECES], along) for start in starts]
        return self.make(ConcatOp, operands, along=NameAttr(along))

    def gather(self, table: SSAValue, indices: Mapping[str, SSAValue]) -> SSAValue:
        return self.make(GatherOp, [table, *indices.values()], along=NamesAttr(tuple(indices)))

    def scatter_add(self, table: SSAValue, updates: SSAValue, indices: Mapping[str, SSAValue]) -> SSAValue:
        return self.make(ScatterAddOp, [table, updates, *indices.values()], along=NamesAttr(tuple(indices)))

    def scatter(
        self, kind: str, table: SSAValue, updates: SSAValue, indices: Mapping[str, SSAValue]
    ) -> SSAValue:
        """`kind` is last, or any reduction."""
        if kind == "sum":
            return self.scatter_add(table, updates, indices)
        operands = [table, updates, *indices.values()]
        return self.make(ScatterOp, operands, kind=NameAttr(kind), along=NamesAttr(tuple(indices)))

    def argsort(self, x: SSAValue, along: str) -> SSAValue:
        return self.make(ArgsortOp, [x], along=NameAttr(along))

    def measure(self, x: SSAValue, name: str) -> Length:
        self._verified(MeasureOp.create(operands=[x], properties={"length": LengthAttr(symbol(name))}))
        return symbol(name)

    def require(self, requirement: Requirement) -> None:
        slack, message = LengthAttr(requirement.slack), StringAttr(requirement.message)
        if not requirement.is_proven:
            self._verified(RequireOp.create(properties={"slack": slack, "complaint": message}))

    def first_position(self, x: SSAValue, extreme: SSAValue, over: Sequence[str]) -> SSAValue:
        """The row-major position along some axes at which x first equals its max or min, or is NaN."""
        found = self.apply("or", self.apply("equal", x, extreme), self.apply("not_equal", x, x))
        positions = self.position({name: type_of(x).lengths[name] for name in over}, I32)
        return self.reduce("min", self.apply("where", found, positions, extremes(I32)[1]), over)

    def conv(self, x: SSAValue, filter: SSAValue, over: Sequence[str], windows: Sequence[Window]) -> SSAValue:
        return self.make(
            ConvOp, [x, filter], over=NamesAttr(tuple(over)), windows=WindowsAttr(tuple(windows))
        )

    def pool(self, kind: str, x: SSAValue, windows: Sequence[Window]) -> SSAValue:
        return self.make(PoolOp, [x], kind=NameAttr(kind), windows=WindowsAttr(tuple(windows)))

    def transposed_conv(
        self, y: SSAValue, filter: SSAValue, windows: Sequence[Window], lengths: Mapping[str, Length]
    ) -> SSAValue:
        """The transpose of a convolution whose input has the given axes, applied to y."""
        over = [name for name in type_of(filter).names if name in type_of(y).names and name not in lengths]
        return transposed(self, y, filter, over, windows, lengths)

    def conform(self, x: SSAValue, type: TensorType) -> SSAValue:
        """Summed over the axes that the type lacks, then broadcast and converted to it."""
        summed = self.reduce("sum", x, [name for name in type_of(x).names if name not in type.names])
        return self.broadcast(self.convert(summed, type.dtype), type.lengths)

    # Collectives.

    def rank_scatter(self, x: SSAValue, along: str, group: Group) -> SSAValue:
        return self.make(ranks.RankScatterOp, [x], along=NameAttr(along), group=GroupAttr(group))

    def rank_gather(self, x: SSAValue, along: str, length: Length, group: Group) -> SSAValue:
        whole = TensorType.of(type_of(x).lengths | {along: length}, type_of(x).dtype)
        return self._collective(
            ranks.RankGatherOp, [x], [whole], along=NameAttr(along), group=GroupAttr(group)
        )[0]

    def rank_broadcast(self, x: SSAValue, group: Group) -> SSAValue:
        return self._collective(ranks.RankBroadcastOp, [x], [x.type], group=GroupAttr(group))[0]

    def all_reduce(self, values: Values, group: Group) -> Values:
        return self._collective(ranks.AllReduceOp, values, [x.type for x in values], group=GroupAttr(group))

    def summable(self, x: SSAValue) -> SSAValue:
        """In a type that `all_reduce` takes."""
        dtype = widened(type_of(x).dtype)
        return self.convert(x, dtype if dtype in ranks.SUMMABLE else I64)

    def summed(self, x: SSAValue, group: Group) -> SSAValue:
        return self.convert(self.all_reduce([self.summable(x)], group)[0], type_of(x).dtype)

    def send(self, x: SSAValue, rank: int) -> SSAValue:
        return self._collective(ranks.SendOp, [x], [ranks.TOKEN], peer=ranks.peer(rank))[0]

    def receive(self, token: SSAValue, rank: int, type: TensorType) -> SSAValue:
        return self._collective(ranks.ReceiveOp, [token], [type], peer=ranks.peer(rank))[0]

    def _collective(
        self, kind: type[Operation], operands: Values, types: Sequence[Attribute], **properties: Attribute
    ) -> Values:
        return self._verified(kind.create(operands=operands, result_types=types, properties=properties))

    # Regions. While a body is being built, this builder writes into it.

    def region(self, types: Sequence[Attribute], body: Callable[[Values], Values]) -> Region:
        block, outer = Block(arg_types=types), self._insert
        self._insert = block.add_op
        try:
            block.add_op(YieldOp.create(operands=body(block.args)))
        except Exception:
            block.drop_all_references()
            raise
        finally:
            self._insert = outer
        return Region(block)

    def scan(
        self,
        steps: Axis,
        carried: Values,
        read: Values,
        body: Callable[[Values, Values], Values],
        reverse: bool = False,
    ) -> Values:
        """`body(carried, read)` gives the next carried values, and then any to be stacked along the axis."""
        slices = [TensorType.of(without(type_of(x).lengths, [steps.name]), type_of(x).dtype) for x in read]
        count = len(carried)

        def step(arguments: Values) -> Values:
            results = body(arguments[:count], arguments[count:])
            return [*self._like(results[:count], carried), *results[count:]]

        return self._verified(
            ScanOp.of(steps, carried, read, self.region([*(x.type for x in carried), *slices], step), reverse)
        )

    def while_loop(self, condition: SSAValue, carried: Values, body: Callable[[Values], Values]) -> Values:
        """`body(carried)` gives the next condition, and then the next carried values."""
        types = [x.type for x in carried]
        region = self.region(types, lambda arguments: self._like(body(arguments), [condition, *carried]))
        return self._verified(
            WhileOp.create(operands=[condition, *carried], result_types=types, regions=[region])
        )

    def branch(
        self, condition: SSAValue, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> Values:
        first = self.region([], lambda _: then())
        values = yielded(first)
        second = self.region([], lambda _: self._like(otherwise(), values))
        return self._verified(
            IfOp.create(operands=[condition], result_types=[x.type for x in values], regions=[first, second])
        )

    def _like(self, values: Values, models: Values) -> Values:
        return [self.broadcast(x, type_of(model).lengths) for x, model in zip(values, models, strict=True)]

    def _verified(self, op: Operation) -> Values:
        try:
            op.verify_()
        except VerifyException:
            op.drop_all_references()
            raise
        return self.insert_any(op)
