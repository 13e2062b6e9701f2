"""The builder of axes-level IR, which infers result types and verifies each op as it is made."""

from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects.builtin import LocationAttr, StringAttr, UnitAttr, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import (
    Axis,
    IndicesAttr,
    LengthAttr,
    LiteralAttr,
    NameAttr,
    NamesAttr,
    as_axes,
    fresh_name,
)
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, maximum, product, symbol
from ngraph.dialects.tensor_axes import collectives
from ngraph.dialects.tensor_axes.attention import AttentionOp, Band
from ngraph.dialects.tensor_axes.base import AxesOp, Requirement, TensorType, type_of
from ngraph.dialects.tensor_axes.bits import BitcastOp, UnpackOp
from ngraph.dialects.tensor_axes.collectives import Group, GroupAttr
from ngraph.dialects.tensor_axes.control import IfOp, ScanOp, WhileOp, YieldOp, unstacked, yielded
from ngraph.dialects.tensor_axes.conv_transpose import transpose_windows
from ngraph.dialects.tensor_axes.elementwise import ELEMENTWISE, CastOp
from ngraph.dialects.tensor_axes.expr import Expr
from ngraph.dialects.tensor_axes.indexing import MAX_PIECES, ConcatOp, GatherOp, ScatterAddOp, ScatterOp
from ngraph.dialects.tensor_axes.leaves import ConstantOp, IotaOp, LengthOp
from ngraph.dialects.tensor_axes.measuring import MeasureOp, RequireOp
from ngraph.dialects.tensor_axes.placement import PLACEMENT
from ngraph.dialects.tensor_axes.quantization import DequantizeOp, QuantizeOp
from ngraph.dialects.tensor_axes.reductions import CumsumOp, DotOp, ReduceOp
from ngraph.dialects.tensor_axes.sorting import ArgsortOp
from ngraph.dialects.tensor_axes.updating import UpdateSliceOp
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
    """A builder with a method for each op of the axes dialect, and for some common combinations of ops.

    Each op is verified, and then handed to the `insert` callback. A method that would change nothing, such as
    a cast to the same type, returns its operand and makes no op.
    """

    def __init__(self, insert: Callable[[Operation], object]) -> None:
        self._insert = insert
        self.location: LocationAttr = UnknownLoc()
        """The source location that each new op gets."""
        self.placement: Attribute | None = None
        """The sharding annotation that each new op gets, if any."""

    def inherit_origin(self, op: Operation) -> None:
        """Give the ops that are built from now on the location and the placement of `op`."""
        self.location = op.location
        self.placement = op.attributes.get(PLACEMENT)

    def insert(self, op: AxesOp) -> SSAValue:
        """Insert an op that has one result, and return that result."""
        return self.insert_any(op)[0]

    def insert_any(self, op: Operation) -> Sequence[SSAValue]:
        """Insert an op of any kind, and return its results."""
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
        """Create, verify and insert an op. The arguments after `kind` are those of `AxesOp.make`."""
        return self.insert(kind.make(operands, result, **properties))

    # Constants and positions.

    def scalar(self, value: float | Array, dtype: DType) -> SSAValue:
        return self.full(value, TensorType.of({}, dtype))

    def full(self, value: float | Array, type: TensorType) -> SSAValue:
        """Build a constant of a given type, from one number or from an array of its shape."""
        return self.insert(ConstantOp.of(value, type))

    def iota(self, axis: Axis, dtype: DType) -> SSAValue:
        """Build 0, 1, 2 and so on along one axis."""
        return self.make(IotaOp, [], TensorType.of(dict([axis]), dtype), along=NameAttr(axis.name))

    def position(self, lengths: Mapping[str, Length], dtype: DType) -> SSAValue:
        """Build a tensor with these axes, in which each element is its own row-major position."""
        position = self.expr(self.scalar(0, dtype))
        for number, axis in enumerate(as_axes(lengths)):
            index = self.expr(self.iota(axis, dtype))
            position = index if number == 0 else position * self.length(axis.length, dtype) + index
        return position.value

    def length(self, value: Length, dtype: DType) -> SSAValue:
        """Build a scalar that holds the value of a length."""
        if isinstance(value, int):
            return self.scalar(value, dtype)
        return self.make(LengthOp, [], TensorType.of({}, dtype), value=LengthAttr(value))

    # Elementwise ops and conversions.

    def apply(
        self, function: str, *operands: SSAValue | float, order: Sequence[str] | None = None
    ) -> SSAValue:
        """Build the elementwise op of this name. `order` is the order of the result's axes.

        A Python number takes the element type of the last operand that is a tensor.
        """
        tensors = [x for x in operands if isinstance(x, SSAValue)]
        dtype = type_of(tensors[-1]).dtype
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
        """Cast for an operator's own purposes, rather than because the program asks.

        Between a 16-bit float and f32 the cast is `implicit`, which lets `promote-halves` skip the rounding.
        """
        source = type_of(x).dtype
        if source == dtype or widened(source) != widened(dtype):
            return self.cast(x, dtype)
        return self.make(CastOp, [x], TensorType.of(type_of(x).lengths, dtype), implicit=UnitAttr())

    def bitcast(self, x: SSAValue, dtype: DType) -> SSAValue:
        """Reinterpret the bits of each element. A bitcast that undoes another cancels it."""
        producer = x.owner
        if isinstance(producer, BitcastOp) and type_of(producer.x).dtype == dtype:
            return self.reorder(producer.x, type_of(x).names)
        if type_of(x).dtype == dtype:
            return x
        return self.make(BitcastOp, [x], TensorType.of(type_of(x).lengths, dtype))

    def unpack(self, x: SSAValue, into: str, bits: int) -> SSAValue:
        """Split each byte into fields of some bits, along a new last axis."""
        result = TensorType.of(type_of(x).lengths | {into: 8 // bits}, type_of(x).dtype)
        return self.make(UnpackOp, [x], result, into=NameAttr(into))

    def quantize(self, x: SSAValue, scale: SSAValue, zero_point: SSAValue) -> SSAValue:
        return self.make(QuantizeOp, [x, scale, zero_point])

    def dequantize(self, codes: SSAValue, scale: SSAValue, zero_point: SSAValue) -> SSAValue:
        return self.make(DequantizeOp, [codes, scale, zero_point])

    # Reductions.

    def cumsum(self, x: SSAValue, along: str) -> SSAValue:
        return self.make(CumsumOp, [x], along=NameAttr(along))

    def reduce(self, kind: str, x: SSAValue, over: Sequence[str]) -> SSAValue:
        if not over:
            return x
        return self.make(ReduceOp, [x], kind=NameAttr(kind), over=NamesAttr(tuple(over)))

    def mean(self, x: SSAValue, over: Sequence[str]) -> SSAValue:
        """Build the mean over some axes. 16-bit floats are summed and divided in f32."""
        total = self.reduce("sum", self.widen(x), over)
        count = product(type_of(x).lengths[name] for name in over)
        mean = self.apply("div", total, self.length(count, type_of(total).dtype))
        return self.convert(mean, type_of(x).dtype)

    def dot(self, x: SSAValue, y: SSAValue, over: Sequence[str]) -> SSAValue:
        return self.make(DotOp, [x, y], over=NamesAttr(tuple(over)))

    def attention(
        self,
        scores: SSAValue,
        values: SSAValue,
        over: str,
        band: Band | None = None,
        is_safe: bool = False,
        factors: SSAValue | None = None,
    ) -> SSAValue:
        properties = band.properties() if band else {}
        if is_safe:
            properties["safe"] = UnitAttr()
        operands = [scores, values] if factors is None else [scores, values, factors]
        return self.make(AttentionOp, operands, over=NameAttr(over), **properties)

    # Views.

    def reorder(self, x: SSAValue, names: Sequence[str]) -> SSAValue:
        lengths = type_of(x).lengths
        return self.broadcast(x, {name: lengths[name] for name in names})

    def broadcast(self, x: SSAValue, lengths: Mapping[str, Length]) -> SSAValue:
        """Give x exactly these axes, in this order, repeating it along those that it lacks."""
        result = TensorType.of(lengths, type_of(x).dtype)
        if result == x.type:
            return x
        adds_axes = len(lengths) != len(type_of(x).names)
        return self.make(BroadcastOp if adds_axes else ReorderOp, [x], result)

    def rename(self, x: SSAValue, mapping: Mapping[str, str]) -> SSAValue:
        changed = {old: new for old, new in mapping.items() if old != new}
        if not changed:
            return x
        return self.make(RenameOp, [x], old=NamesAttr(tuple(changed)), new=NamesAttr(tuple(changed.values())))

    def split(self, x: SSAValue, axis: str, parts: Mapping[str, Length]) -> SSAValue:
        """Reshape one axis into `parts`, of which the last varies fastest. No parts drops an axis of 1."""
        lengths: dict[str, Length] = {}
        for name, length in type_of(x).data.axes:
            lengths |= parts if name == axis else {name: length}
        result = TensorType.of(lengths, type_of(x).dtype)
        return self.make(SplitOp, [x], result, axis=NameAttr(axis), parts=NamesAttr(tuple(parts)))

    def merge(self, x: SSAValue, parts: Sequence[str], axis: str) -> SSAValue:
        """Reshape the axes `parts` into one, the last varying fastest. No parts adds an axis of 1."""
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
        """Select one position along an axis, and drop that axis."""
        return self.split(self.slice(x, along, position, 1), along, {})

    def pad(self, x: SSAValue, along: str, before: Length, after: Length, fill: float | Array) -> SSAValue:
        if not (before or after):
            return x
        amounts = {"before": LengthAttr(before), "after": LengthAttr(after)}
        return self.make(
            PadOp, [x], along=NameAttr(along), fill=LiteralAttr.of(fill, type_of(x).dtype), **amounts
        )

    def flip(self, x: SSAValue, along: str) -> SSAValue:
        """Reverse x along one axis."""
        length = type_of(x).lengths[along]
        return self.slice(x, along, length - 1, length, -1)

    def dilate(self, x: SSAValue, along: str, step: int) -> SSAValue:
        """Insert `step - 1` zeros after each element along an axis."""
        if step == 1:
            return x
        gap = fresh_name("gap", type_of(x).names)
        with_gap_axis = self.merge(x, [], gap)
        padded = self.pad(with_gap_axis, gap, 0, step - 1, 0)
        return self.merge(padded, [along, gap], along)

    def embed(self, x: SSAValue, along: str, start: Length, length: Length) -> SSAValue:
        """Embed x at `start` in an axis of `length` zeros, cutting off whatever falls outside.

        `start` may be negative.
        """
        before = maximum(start, 0)
        after = maximum(length - start - type_of(x).lengths[along], 0)
        padded = self.pad(x, along, before, after, 0)
        return self.slice(padded, along, maximum(-start, 0), length)

    def unslice(self, x: SSAValue, along: str, start: Length, step: int, length: Length) -> SSAValue:
        """Build the transpose of a slice: `length` zeros, with x at `start`, `start + step` and so on."""
        if step < 0:
            start += (type_of(x).lengths[along] - 1) * step
            x = self.flip(x, along)
        return self.embed(self.dilate(x, along, abs(step)), along, start, length)

    # Concatenating, indexing and sorting.

    def concat(self, operands: Sequence[SSAValue], along: str) -> SSAValue:
        """Join tensors along an axis. More than `MAX_PIECES` of them are joined as a tree of concats."""
        while len(operands) > MAX_PIECES:
            starts = range(0, len(operands), MAX_PIECES)
            operands = [self.concat(operands[start : start + MAX_PIECES], along) for start in starts]
        return self.make(ConcatOp, operands, along=NameAttr(along))

    def gather(self, table: SSAValue, indices: Mapping[str, SSAValue]) -> SSAValue:
        """Read a table at some positions. `indices` has an integer tensor for each indexed axis."""
        return self.make(GatherOp, [table, *indices.values()], along=NamesAttr(tuple(indices)))

    def scatter_add(self, table: SSAValue, updates: SSAValue, indices: Mapping[str, SSAValue]) -> SSAValue:
        return self.make(ScatterAddOp, [table, updates, *indices.values()], along=NamesAttr(tuple(indices)))

    def scatter(
        self, kind: str, table: SSAValue, updates: SSAValue, indices: Mapping[str, SSAValue]
    ) -> SSAValue:
        """Combine updates into a table. `kind` is `last`, `sum`, `prod`, `max` or `min`."""
        if kind == "sum":
            return self.scatter_add(table, updates, indices)
        operands = [table, updates, *indices.values()]
        return self.make(ScatterOp, operands, kind=NameAttr(kind), along=NamesAttr(tuple(indices)))

    def update_slice(
        self, x: SSAValue, part: SSAValue, slices: Mapping[str, tuple[Length, Length]]
    ) -> SSAValue:
        """Replace a slice of x. `slices` has the start and the step along each axis that is sliced."""
        starts = IndicesAttr(tuple(start for start, _ in slices.values()))
        steps = IndicesAttr(tuple(step for _, step in slices.values()))
        return self.make(UpdateSliceOp, [x, part], along=NamesAttr(tuple(slices)), starts=starts, steps=steps)

    def argsort(self, x: SSAValue, along: str) -> SSAValue:
        return self.make(ArgsortOp, [x], along=NameAttr(along))

    def first_position(self, x: SSAValue, extreme: SSAValue, over: Sequence[str]) -> SSAValue:
        """Build an argmax or an argmin, given `extreme`, which is the max or the min of x over some axes.

        The result is the first row-major position along those axes at which x equals `extreme`, or is NaN.
        """
        values = self.expr(x)
        is_found = (values == extreme) | (values != values)
        positions = self.position({name: type_of(x).lengths[name] for name in over}, I32)
        _, beyond_any_position = extremes(I32)
        return self.reduce("min", where(is_found, positions, beyond_any_position).value, over)

    # Data-dependent dimensions and shape guards.

    def measure(self, x: SSAValue, name: str) -> Length:
        """Define the symbol `?name` as the value of an i64 scalar, and return that symbol."""
        self._verify_and_insert(
            MeasureOp.create(operands=[x], properties={"length": LengthAttr(symbol(name))})
        )
        return symbol(name)

    def require(self, requirement: Requirement) -> None:
        """Add a shape guard, unless the requirement is proven."""
        if requirement.is_proven:
            return
        properties = {"slack": LengthAttr(requirement.slack), "complaint": StringAttr(requirement.message)}
        self._verify_and_insert(RequireOp.create(properties=properties))

    # Sliding windows, and helpers for autodiff.

    def conv(self, x: SSAValue, filter: SSAValue, over: Sequence[str], windows: Sequence[Window]) -> SSAValue:
        return self.make(
            ConvOp, [x, filter], over=NamesAttr(tuple(over)), windows=WindowsAttr(tuple(windows))
        )

    def pool(self, kind: str, x: SSAValue, windows: Sequence[Window]) -> SSAValue:
        return self.make(PoolOp, [x], kind=NameAttr(kind), windows=WindowsAttr(tuple(windows)))

    def transposed_conv(
        self, y: SSAValue, filter: SSAValue, windows: Sequence[Window], lengths: Mapping[str, Length]
    ) -> SSAValue:
        """Apply to y the transpose of a convolution whose input has the axes `lengths`."""
        # The transpose sums over the output channels: the filter's axes that y has and the input lacks.
        over = [name for name in type_of(filter).names if name in type_of(y).names and name not in lengths]
        return transpose_windows(self, y, filter, over, windows, lengths)

    def sum_to_type(self, x: SSAValue, type: TensorType) -> SSAValue:
        """Give x a type: sum over the axes that the type lacks, convert, and broadcast along the rest."""
        extra_axes = [name for name in type_of(x).names if name not in type.names]
        total = self.reduce("sum", x, extra_axes)
        return self.broadcast(self.convert(total, type.dtype), type.lengths)

    # Collectives.

    def rank_scatter(self, x: SSAValue, along: str, group: Group) -> SSAValue:
        """Select this rank's shard of a tensor that every rank has whole."""
        return self.make(collectives.RankScatterOp, [x], along=NameAttr(along), group=GroupAttr(group))

    def rank_gather(self, x: SSAValue, along: str, length: Length, group: Group) -> SSAValue:
        """Build an all-gather of the shards x. `length` is that of the whole axis."""
        whole = TensorType.of(type_of(x).lengths | {along: length}, type_of(x).dtype)
        properties: dict[str, Attribute] = {"along": NameAttr(along), "group": GroupAttr(group)}
        return self._collective(collectives.RankGatherOp, [x], [whole], **properties)[0]

    def rank_broadcast(self, x: SSAValue, group: Group) -> SSAValue:
        return self._collective(collectives.RankBroadcastOp, [x], [x.type], group=GroupAttr(group))[0]

    def all_reduce(self, values: Values, group: Group) -> Values:
        return self._collective(
            collectives.AllReduceOp, values, [x.type for x in values], group=GroupAttr(group)
        )

    def to_summable(self, x: SSAValue) -> SSAValue:
        """Convert x to an element type that `all_reduce` takes.

        16-bit floats become f32. Bools, and the integers that it does not take, become i64.
        """
        dtype = widened(type_of(x).dtype)
        return self.convert(x, dtype if dtype in collectives.SUMMABLE else I64)

    def sum_over_ranks(self, x: SSAValue, group: Group) -> SSAValue:
        """Build the sum of one tensor, of any element type, over the ranks of a group."""
        (total,) = self.all_reduce([self.to_summable(x)], group)
        return self.convert(total, type_of(x).dtype)

    def send(self, x: SSAValue, rank: int) -> SSAValue:
        """Send x to another rank, and return the token."""
        return self._collective(
            collectives.SendOp, [x], [collectives.TOKEN], peer=collectives.peer_attr(rank)
        )[0]

    def receive(self, token: SSAValue, rank: int, type: TensorType) -> SSAValue:
        return self._collective(collectives.ReceiveOp, [token], [type], peer=collectives.peer_attr(rank))[0]

    def _collective(
        self, kind: type[Operation], operands: Values, types: Sequence[Attribute], **properties: Attribute
    ) -> Values:
        return self._verify_and_insert(
            kind.create(operands=operands, result_types=types, properties=properties)
        )

    # Loops and branches. While a body is being built, this builder writes into it.

    def region(self, types: Sequence[Attribute], body: Callable[[Values], Values]) -> Region:
        """Build a region with arguments of these types, which yields what `body` returns for them."""
        block = Block(arg_types=types)
        outer_insert = self._insert
        self._insert = block.add_op
        try:
            block.add_op(YieldOp.create(operands=body(block.args)))
        except Exception:
            block.drop_all_references()
            raise
        finally:
            self._insert = outer_insert
        return Region(block)

    def scan(
        self,
        steps: Axis,
        carried: Values,
        read: Values,
        body: Callable[[Values, Values], Values],
        reverse: bool = False,
    ) -> Values:
        """Build a scan, and return the last carried values followed by the stacked outputs.

        `body(carried, slices)` returns the next carried values, and then any outputs to be stacked.
        """
        count = len(carried)

        def step(arguments: Values) -> Values:
            results = body(arguments[:count], arguments[count:])
            return [*self._broadcast_like(results[:count], carried), *results[count:]]

        carried_types = [x.type for x in carried]
        slice_types = [unstacked(steps.name, type_of(x)) for x in read]
        region = self.region([*carried_types, *slice_types], step)
        return self._verify_and_insert(ScanOp.of(steps, carried, read, region, reverse))

    def while_loop(self, condition: SSAValue, carried: Values, body: Callable[[Values], Values]) -> Values:
        """Build a while loop, and return the last carried values.

        `body(carried)` returns the next condition, and then the next carried values.
        """
        operands = [condition, *carried]
        types = [x.type for x in carried]
        region = self.region(types, lambda arguments: self._broadcast_like(body(arguments), operands))
        return self._verify_and_insert(
            WhileOp.create(operands=operands, result_types=types, regions=[region])
        )

    def branch(
        self, condition: SSAValue, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> Values:
        """Build an `axes.if`, whose results have the types of the values that `then` returns."""
        then_region = self.region([], lambda _: then())
        then_values = yielded(then_region)
        else_region = self.region([], lambda _: self._broadcast_like(otherwise(), then_values))
        types = [x.type for x in then_values]
        op = IfOp.create(operands=[condition], result_types=types, regions=[then_region, else_region])
        return self._verify_and_insert(op)

    def _broadcast_like(self, values: Values, models: Values) -> Values:
        """Broadcast each value to the axes of the corresponding one in `models`."""
        return [self.broadcast(x, type_of(model).lengths) for x, model in zip(values, models, strict=True)]

    def _verify_and_insert(self, op: Operation) -> Values:
        """Verify and insert an op that `make` cannot build, and return its results."""
        try:
            op.verify_()
        except VerifyException:
            op.drop_all_references()
            raise
        return self.insert_any(op)
