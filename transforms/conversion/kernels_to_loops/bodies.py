"""The lowering of a kernel's scalar body, for one point of its axes or for one vector of points.

Each op becomes the same arithmetic on vectors, but a value stays a scalar while it is the same in every lane.
An access is lowered by how its offset varies from lane to lane:

    not at all          a scalar load
    by 1                a vector load or store, masked if some lanes are off
    a little, on a CPU  a wider load or store, and a shuffle
    otherwise           a gather or a scatter
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import zip_longest

from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import MemRefType, StringAttr, VectorType, i1, i8, i32
from xdsl.ir import Attribute, Operation, Region, SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.attributes import Bound
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.loops import element_of
from ngraph.dialects.symbolic.lengths import (
    Length,
    evaluate,
    from_term,
    from_terms,
    names,
    size_hint,
    substitute,
    terms,
)
from ngraph.dialects.symbolic.ranges import simplify
from ngraph.support.dtypes import BOOL, I64
from ngraph.transforms.conversion.kernels_to_loops.cpu.sorting import SortLowering
from ngraph.transforms.conversion.kernels_to_loops.mixing import apply_matrices
from ngraph.transforms.conversion.kernels_to_loops.stages import StageLowering
from ngraph.transforms.kernels.analysis.costs import are_nearby
from ngraph.transforms.kernels.editing import body_ops
from ngraph.transforms.loops import scalar_functions
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import INDEX, Operand, constant_value, value_type, with_lanes


@dataclass(frozen=True)
class Point:
    """A point of a kernel's iteration space, or a vector of points, at which ops of its body are lowered."""

    build: LoopBuilder
    values: dict[SSAValue, SSAValue]
    """The lowered value of each of the kernel's values. Points that derive from this one share the dict."""
    axes: Mapping[str, Length]
    """The position along each axis that is bound so far, in terms of the builder's variables."""
    width: int = 1
    mask: SSAValue | None = None
    """The lanes that are on, or None if all are. At least one is on."""
    checked: Mapping[kernels.LookupOp, Mapping[str, Length]] = field(default_factory=dict)
    """The lookups whose positions are already known to be in range here, with those positions."""
    shared: dict[object, Carried] | None = None
    """The values lowered at neighbouring points in the same block, if they are to be reused."""

    def at(self, axes: Mapping[str, Length]) -> Point:
        """Return this point with the positions of some axes set."""
        return replace(self, axes={**self.axes, **axes})

    def along(self, axis: str, position: Length, width: int, mask: SSAValue | None) -> Point:
        """Return the point at one step of a loop along `axis`. A scalar loop keeps the outer loop's lanes."""
        point = self.at({axis: position})
        return point if width == 1 else replace(point, width=width, mask=mask)

    def resolve(self, index: Length) -> Length:
        """Rewrite an expression over the kernel's axes in terms of the builder's variables."""
        ranges: dict[str, Length] = {}
        if self.width > 1:
            (lane_name,) = names(self.build.lane(self.width))
            ranges[lane_name] = self.width
        return simplify(substitute(index, self.axes), ranges | self.build.ranges)

    def in_bounds(self, bounds: Iterable[Bound]) -> SSAValue:
        """Return the condition that some bounds over the kernel's axes all hold here."""
        return self.build.in_bounds([Bound(self.resolve(position), length) for position, length in bounds])

    def pointer_to(self, read: kernels.ReadOp) -> SSAValue:
        """Return a view of memory that starts at the element which `read` takes here."""
        return self.build.view(self.values[read.tensor], self.resolve(read.offset))

    def lower(self, ops: Iterable[Operation]) -> list[SSAValue]:
        """Lower some ops of the body in order. Return the values of their `kernels.yield`, if any."""
        for op in ops:
            if isinstance(op, kernels.YieldOp):
                return [self.values[x] for x in op.operands]
            values = self._lower_op(op) if self.shared is None else self._lower_shared(op, self.shared)
            self.values.update(zip(op.results, values, strict=True))
        return []

    def _lower_shared(self, op: Operation, shared: dict[object, Carried]) -> Carried:
        """Lower a pure op, unless it has been lowered with the same operands and indices."""
        ops = body_ops(op)
        operands = [self.values[x] for each in ops for x in each.operands if x.owner not in ops]
        key = (op, *operands, *[self.resolve(index) for each in ops for index in each.indices()])
        if key not in shared:
            shared[key] = replace(self, shared=None)._lower_op(op)
        return shared[key]

    def _lower_op(self, op: Operation) -> Sequence[SSAValue]:
        """Lower one op, and return a value for each of its results."""
        build = self.build
        operands = [self.values[x] for x in op.operands]
        match op:
            case kernels.ReadOp():
                value = self.load(operands[0], self.resolve(op.offset))
                if kernels.dtype_of(op.result) == BOOL:  # A bool is a byte in memory, and an i1 as a value.
                    value = build.compare("ne", value, 0)
                return [value]
            case kernels.WriteOp():
                value, memory = operands
                if kernels.dtype_of(op.value) == BOOL:
                    value = build.convert(value, i8, unsigned=True)
                self.store(value, memory, self.resolve(op.offset))
                return []
            case kernels.ScalarOp():
                dtype = kernels.dtype_of(op.result)
                return [build.constant(constant_value(op.value.data, dtype), value_type(dtype))]
            case kernels.IndexOp():
                return [self._lower_index(op)]
            case kernels.ApplyOp():
                return [self._lower_apply(op, operands)]
            case kernels.ClockOp():
                return [build.make(loops.ClockOp, [], op.result.type)]
            case kernels.GuardOp():
                otherwise = constant_value(op.otherwise.data, kernels.dtype_of(op.result))
                return self._lower_guarded(op, self.in_bounds(op.bounds.data), otherwise)
            case kernels.FallbackOp():  # Its body replaces the usual value where a rare condition holds.
                condition, usual = operands
                return self._lower_guarded(op, condition, build.broadcast(usual, self.width))
            case kernels.DecodeOp():
                return self.lower(op.body.ops)
            case kernels.LookupOp():
                return self._lower_lookup(op, operands)
            case kernels.StageOp():
                return StageLowering(op, self).lower()
            case kernels.SortOp() if build.is_for_cpu:
                SortLowering(op, self).lower()
                return []
            case kernels.MixOp():
                return [self._lower_mix(op)]
            case kernels.PickOp():
                return [self._lower_pick(op, operands[0])]
        raise error_at(op, "has no lowering for this kind of processor")

    def _lower_index(self, op: kernels.IndexOp) -> SSAValue:
        build = self.build
        dtype = kernels.dtype_of(op.result)
        position = self.resolve(op.value.data)
        if isinstance(position, int) and dtype.kind in "iu":  # An unrolled loop's shifts become constants.
            return build.constant(position, value_type(dtype))
        return scalar_functions.cast(build, build.convert(build.index(position), value_type(I64)), I64, dtype)

    def _lower_apply(self, op: kernels.ApplyOp, operands: list[SSAValue]) -> SSAValue:
        function = op.function.data
        dtype = kernels.dtype_of(op.inputs[-1])  # The first input of a `where` is its condition.
        if function == "cast":
            return scalar_functions.cast(self.build, operands[0], dtype, kernels.dtype_of(op.result))
        if function == "bitcast":
            return self.build.bitcast(operands[0], value_type(kernels.dtype_of(op.result)))
        return scalar_functions.apply(self.build, function, operands, dtype)

    def _lower_mix(self, op: kernels.MixOp) -> SSAValue:
        """Compute all the results of a mix into scratch memory, and return that memory.

        A mix multiplies its body's values by a small constant matrix along each axis. Its lengths are
        constants, so `size_hint` gives them exactly.
        """
        lengths = [size_hint(length) for length in op.lengths.values()]

        def input_at(positions: Sequence[Length]) -> SSAValue:
            return self.at(dict(zip(op.lengths, positions, strict=True))).lower(op.body.ops)[0]

        return apply_matrices(self.build, op.matrices, lengths, input_at, op.result.type, self.width)

    def _lower_pick(self, op: kernels.PickOp, results: SSAValue) -> SSAValue:
        """Load one result of a mix. They are scalars if the mix is outside the vector loop, else vectors."""
        mix = op.mixed.owner
        assert isinstance(mix, kernels.MixOp) and isinstance(results.type, MemRefType)
        position = self.resolve(op.position.data)
        holds_scalars = results.type.element_count() == mix.count
        if holds_scalars:
            return self.load(results, position)
        if self.build.varies_by_lane(position):
            return self.load(results, position * self.width + self.build.lane(self.width))
        return self.build.load(results, position * self.width, with_lanes(op.result.type, self.width))

    def _lower_guarded(self, op: Operation, condition: SSAValue, otherwise: Operand) -> Carried:
        """Return the value of an op's body where the condition holds, and `otherwise` elsewhere.

        A vector condition masks the body, and a branch skips the body if no lane is on.
        """
        build = self.build
        body = op.regions[0]
        is_per_lane = isinstance(condition.type, VectorType)
        if is_per_lane and self.mask:
            condition = build.all_of([condition, self.mask])
        point = replace(self, mask=condition) if is_per_lane else self

        def inside() -> Carried:
            (value,) = point.lower(body.ops)
            if is_per_lane:
                return [build.select(condition, value, otherwise)]
            # Both arms of the branch must yield one type. `unify` turns a number into a constant, and
            # broadcasts a scalar if the other value is a vector.
            return [build.unify([value, otherwise])[0]]

        def outside(inside_values: Carried) -> Carried:
            return [build.unify([inside_values[0], otherwise])[1]]

        if is_per_lane and build.is_for_cpu and self._is_one_vector_read(body):
            return inside()  # A load with every lane off touches no memory, so it needs no branch.
        is_any_on = build.reduce_lanes(vector.CombiningKindFlag.OR, condition)
        return build.branch(is_any_on, inside, outside)

    def _is_one_vector_read(self, body: Region) -> bool:
        """Tell whether a guarded body is only a read whose offset varies by lane."""
        match list(body.ops):
            case [kernels.ReadOp() as read, _]:
                return self.build.varies_by_lane(self.resolve(read.offset))
        return False

    def _lower_lookup(self, op: kernels.LookupOp, indices: list[SSAValue]) -> Carried:
        """Check a lookup's indices, bind its axes to them, and lower its body.

        One bad lane fails the whole call, so the body is skipped then. A mask would slow every access in it.
        """
        if op in self.checked:
            return self.at(self.checked[op]).lower(op.body.ops)
        positions = {}
        checks = []
        per_axis = zip(op.axes.data, op.positions, indices, op.messages.data, strict=True)
        for axis, original, index, message in per_axis:
            is_unsigned = kernels.dtype_of(original).kind == "u"
            position, is_valid = self._position(index, is_unsigned, axis.length)
            if not op.kernel.checked:
                properties = {"message": StringAttr(message)}
                self.build.insert(loops.CheckOp.create(operands=[is_valid], properties=properties))
            positions[axis.name] = self.build.bind(position)
            checks.append(is_valid)
        return self.at(positions)._lower_guarded(op, self.build.all_of(checks), otherwise=0)

    def _position(self, index: SSAValue, is_unsigned: bool, length: Length) -> tuple[SSAValue, SSAValue]:
        """Return an index as a position, and whether that is in range in every lane that is on.

        A negative index counts from the end.
        """
        build = self.build
        position = build.convert(index, INDEX, is_unsigned)
        limit = build.index(length)
        if not is_unsigned:
            is_negative = build.compare("slt", position, 0)
            position = build.select(is_negative, build.apply(arith.AddiOp, position, limit), position)
        in_range = build.compare("ult", position, limit)
        if self.mask:
            in_range = build.select(self.mask, in_range, 1)
        return position, build.reduce_lanes(vector.CombiningKindFlag.AND, in_range)

    # Memory accesses. Their offsets are in terms of the builder's variables.

    def split_offset(self, offset: Length) -> tuple[Length, Length]:
        """Return an offset's uniform part, which all lanes share, and the part that varies by lane."""
        varying = from_terms(term for term in terms(offset) if self.build.varies_by_lane(from_term(term)))
        return offset - varying, varying

    def _is_one_access(self, memory: SSAValue, uniform: Length, varying: Length) -> bool:
        """Tell whether the lanes' elements are contiguous, and the device can move them as one vector."""
        if varying != self.build.lane(self.width):
            return False
        return self.build.can_vectorize(memory, uniform, self.width, is_masked=bool(self.mask))

    def _active_lanes(self) -> SSAValue:
        return self.mask or self.build.constant(1, with_lanes(i1, self.width))

    def load(self, memory: SSAValue, offset: Length) -> SSAValue:
        """Load the element of each lane that is on, or one scalar if all lanes have the same offset."""
        build = self.build
        uniform, varying = self.split_offset(offset)
        # A scalar load needs no mask, because at least one lane is on.
        if varying == 0:
            return build.load(memory, uniform, element_of(memory.type))
        type = with_lanes(element_of(memory.type), self.width)
        if offsets := self._nearby_offsets(varying):
            return self._load_nearby(memory, uniform, offsets)
        if not self._is_one_access(memory, uniform, varying):
            operands = [build.view(memory, uniform), build.index(varying), self._active_lanes()]
            return build.make(loops.GatherOp, operands, type)
        if self.mask:
            return self._masked_load(memory, uniform, self.mask, type)
        return build.load(memory, uniform, type)

    def _masked_load(self, memory: SSAValue, offset: Length, mask: SSAValue, type: Attribute) -> SSAValue:
        operands = [memory, self.build.index(offset), mask, self.build.constant(0, type)]
        return self.build.make(vector.MaskedLoadOp, operands, type)

    def _nearby_offsets(self, varying: Length) -> list[int] | None:
        """Return the offset of each lane, if they are not contiguous but lie within a few vectors."""
        lane = self.build.lane(self.width)
        if not self.build.is_for_cpu or varying == lane or names(varying) != lane.names:
            return None
        offsets = [evaluate(varying, dict.fromkeys(lane.names, k)) for k in range(self.width)]
        return offsets if are_nearby(offsets) else None

    def _wide_mask(self, positions: Sequence[int]) -> SSAValue:
        """Return the mask of a wide vector, in which the position of each lane that is on is on."""
        build = self.build
        # The lanes are shuffled as integers, since LLVM crashes on some shuffles of bits.
        active = build.convert(self._active_lanes(), i32)
        lanes_at = [[k for k, at in enumerate(positions) if at == each] for each in range(_cover(positions))]
        # Lane `width` of a shuffle is the first of its second operand, which is off.
        layers = zip_longest(*lanes_at, fillvalue=self.width)
        masks = [build.shuffle(active, build.constant(0, active.type), lanes) for lanes in layers]
        return build.compare("slt", reduce(partial(build.apply, arith.OrIOp), masks), 0)

    def _load_nearby(self, memory: SSAValue, uniform: Length, offsets: Sequence[int]) -> SSAValue:
        build = self.build
        positions = [offset - min(offsets) for offset in offsets]
        width = _cover(positions)
        # Whatever lies between two lanes' elements can be read too, and a full mask costs nothing.
        mask = (
            self._wide_mask(positions)
            if self.mask
            else build.lane_mask(build.index(max(positions) + 1), width)
        )
        wide = self._masked_load(
            memory, uniform + min(offsets), mask, with_lanes(element_of(memory.type), width)
        )
        return build.shuffle(wide, wide, positions)

    def _store_nearby(
        self, value: SSAValue, memory: SSAValue, uniform: Length, offsets: Sequence[int]
    ) -> None:
        positions = [offset - min(offsets) for offset in offsets]
        lane_at = {position: lane for lane, position in enumerate(positions)}
        wide = self.build.shuffle(value, value, [lane_at.get(each, 0) for each in range(_cover(positions))])
        operands = [memory, self.build.index(uniform + min(offsets)), self._wide_mask(positions), wide]
        self.build.insert(vector.MaskedStoreOp.create(operands=operands))

    def store(self, value: SSAValue, memory: SSAValue, offset: Length) -> None:
        """Store the element of each lane that is on."""
        build = self.build
        uniform, varying = self.split_offset(offset)
        value = build.broadcast(value, self.width)
        nearby = self._nearby_offsets(varying) if self.width > 1 else None
        if nearby and len(set(nearby)) == self.width:
            self._store_nearby(value, memory, uniform, nearby)
        elif self.width > 1 and not self._is_one_access(memory, uniform, varying):
            offsets = build.broadcast(build.index(varying), self.width)
            operands = [build.view(memory, uniform), offsets, self._active_lanes(), value]
            build.insert(loops.ScatterOp.create(operands=operands))
        elif self.mask:
            operands = [memory, build.index(uniform), self.mask, value]
            build.insert(vector.MaskedStoreOp.create(operands=operands))
        else:
            build.store(value, memory, uniform)


def _cover(positions: Sequence[int]) -> int:
    """Return the width of the narrowest vector that has some positions."""
    return max(1 << max(positions).bit_length(), 2)
