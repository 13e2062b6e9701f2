"""A kernel's scalar body as loops-level ops, for one point of its axes or one vector of points.

A value stays a scalar for as long as it is the same in every lane.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import MemRefType, StringAttr, VectorType, i1, i8
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.attributes import Bound
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.loops import element_of
from ngraph.dialects.symbolic.lengths import (
    Length,
    from_terms,
    names,
    size_hint,
    substitute,
    terms,
)
from ngraph.dialects.symbolic.ranges import simplify
from ngraph.support.dtypes import BOOL, I64
from ngraph.transforms.conversion.kernels_to_loops.mixing import mixed
from ngraph.transforms.conversion.kernels_to_loops.stages import Stage
from ngraph.transforms.loops import scalar_functions
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import INDEX, Operand, number_of, value_type, with_lanes


@dataclass(frozen=True)
class Point:
    """Where in a kernel ops are being made."""

    build: LoopBuilder
    values: dict[SSAValue, SSAValue]
    """What each value of the kernel has become."""
    axes: Mapping[str, Length]
    width: int = 1
    mask: SSAValue | None = None
    """The lanes that count, if not all do. At least one does."""
    checked: Mapping[kernels.LookupOp, Mapping[str, Length]] = field(default_factory=dict)
    """The axes of those lookups that are already known to be in range here."""

    def at(self, axes: Mapping[str, Length]) -> Point:
        return replace(self, axes={**self.axes, **axes})

    def along(self, axis: str, position: Length, width: int, mask: SSAValue | None) -> Point:
        point = self.at({axis: position})
        return point if width == 1 else replace(point, width=width, mask=mask)

    def resolve(self, index: Length) -> Length:
        """A kernel's index in terms of the builder's variables."""
        lanes = dict.fromkeys(names(self.build.lane(self.width)), self.width) if self.width > 1 else {}
        return simplify(substitute(index, self.axes), lanes | self.build.ranges)

    def within(self, bounds: Iterable[Bound]) -> SSAValue:
        return self.build.within([Bound(self.resolve(position), length) for position, length in bounds])

    def lower(self, ops: Iterable[Operation]) -> list[SSAValue]:
        """Make the ops. Returns what they yield."""
        for op in ops:
            if isinstance(op, kernels.YieldOp):
                return [self.values[x] for x in op.operands]
            self.values.update(zip(op.results, self._results(op), strict=True))
        return []

    def _results(self, op: Operation) -> Sequence[SSAValue]:
        build, operands = self.build, [self.values[x] for x in op.operands]
        match op:
            case kernels.ReadOp():
                value = self.load(operands[0], self.resolve(op.offset))
                return [build.compare("ne", value, 0) if kernels.dtype_of(op.result) == BOOL else value]
            case kernels.WriteOp():
                is_bool = kernels.dtype_of(op.value) == BOOL
                self.store(
                    build.convert(operands[0], i8, True) if is_bool else operands[0],
                    operands[1],
                    self.resolve(op.offset),
                )
                return []
            case kernels.ScalarOp():
                dtype = kernels.dtype_of(op.result)
                return [build.constant(number_of(op.value.data, dtype), value_type(dtype))]
            case kernels.IndexOp():
                position = build.convert(build.index(self.resolve(op.value.data)), value_type(I64))
                return [scalar_functions.cast(build, position, I64, kernels.dtype_of(op.result))]
            case kernels.ApplyOp(function=function):
                dtype = kernels.dtype_of(op.inputs[-1])
                if function.data == "cast":
                    return [scalar_functions.cast(build, operands[0], dtype, kernels.dtype_of(op.result))]
                if function.data == "bitcast":
                    return [build.bitcast(operands[0], value_type(kernels.dtype_of(op.result)))]
                return [scalar_functions.apply(build, function.data, operands, dtype)]
            case kernels.ClockOp():
                return [build.make(loops.ClockOp, [], op.result.type)]
            case kernels.GuardOp():
                otherwise = number_of(op.otherwise.data, kernels.dtype_of(op.result))
                return self._guarded(op, self.within(op.bounds.data), otherwise)
            case kernels.FallbackOp():
                return self._guarded(op, operands[0], build.broadcast(operands[1], self.width))
            case kernels.LookupOp():
                return self._lookup(op, operands)
            case kernels.StageOp():
                return Stage(op, self).lower()
            case kernels.MixOp():
                return [self._mix(op)]
            case kernels.PickOp():
                return [self._pick(operands[0], op)]
        raise error_at(op, "has no lowering for this kind of processor")

    def _mix(self, op: kernels.MixOp) -> SSAValue:
        """Its values wait in scratch memory."""
        points = itertools.product(*(range(size_hint(length)) for length in op.lengths.values()))
        given = (self.at(dict(zip(op.lengths, at, strict=True))).lower(op.body.ops)[0] for at in points)
        waiting = self.build.scratch(op.result.type, op.count * self.width)
        for position, value in mixed(self.build, op.matrices, given):
            self.build.store(self.build.broadcast(value, self.width), waiting, position * self.width)
        return waiting

    def _pick(self, waiting: SSAValue, op: kernels.PickOp) -> SSAValue:
        """A mix that is outside the vector loop left scalars, and one inside it left vectors."""
        mix, position = op.mixed.owner, self.resolve(op.position.data)
        assert isinstance(mix, kernels.MixOp) and isinstance(waiting.type, MemRefType)
        if waiting.type.element_count() == mix.count:
            return self.load(waiting, position)
        if any(map(self.build.is_vector, names(position))):
            return self.load(waiting, position * self.width + self.build.lane(self.width))
        return self.build.load(waiting, position * self.width, with_lanes(op.result.type, self.width))

    def _guarded(self, op: Operation, condition: SSAValue, otherwise: Operand) -> Carried:
        """An op's body where the condition holds. It is skipped if that is so in no lane."""
        build, point, by_lane = self.build, self, isinstance(condition.type, VectorType)
        if by_lane:
            condition = build.all_of([condition, self.mask] if self.mask else [condition])
            point = replace(self, mask=condition)

        def inside() -> Carried:
            (value,) = point.lower(op.regions[0].ops)
            return [
                build.select(condition, value, otherwise) if by_lane else build.alike([value, otherwise])[0]
            ]

        match list(op.regions[0].ops):
            case [kernels.ReadOp() as read, _] if by_lane and build.is_for_cpu:
                if self.split_offset(self.resolve(read.offset))[1] != 0:
                    return inside()  # A load under a mask of no lanes touches nothing.
        anywhere = build.across_lanes(vector.CombiningKindFlag.OR, condition)
        return build.branch(anywhere, inside, lambda values: build.alike([values[0], otherwise])[1:])

    def _lookup(self, op: kernels.LookupOp, positions: list[SSAValue]) -> Carried:
        """One bad lane fails the call, so the others need not go on under a mask, which slows each access."""
        if op in self.checked:
            return self.at(self.checked[op]).lower(op.body.ops)
        build, found, valid = self.build, {}, []
        for (name, length), given, position, message in zip(
            op.axes.data, op.positions, positions, op.messages.data, strict=True
        ):
            unsigned = kernels.dtype_of(given).kind == "u"
            position, limit = build.convert(position, INDEX, unsigned), build.index(length)
            if not unsigned:
                position = build.select(
                    build.compare("slt", position, 0), build.apply(arith.AddiOp, position, limit), position
                )
            fine = build.compare("ult", position, limit)
            if self.mask:
                fine = build.select(self.mask, fine, 1)
            valid.append(fine := build.across_lanes(vector.CombiningKindFlag.AND, fine))
            build.insert(loops.CheckOp.create(operands=[fine], properties={"message": StringAttr(message)}))
            found[name] = build.bind(position)
        return self.at(found)._guarded(op, build.all_of(valid), 0)

    def split_offset(self, offset: Length) -> tuple[Length, Length]:
        """An offset as the part that all lanes share, and the rest."""
        is_vector = self.build.is_vector
        own = from_terms(
            term for term in terms(offset) if any(is_vector(n) for atom in term[0] for n in atom.names)
        )
        return offset - own, own

    def _is_one_access(self, memory: SSAValue, shared: Length, own: Length) -> bool:
        return own == self.build.lane(self.width) and self.build.can_vectorize(
            memory, shared, self.width, bool(self.mask)
        )

    def _lanes_on(self) -> SSAValue:
        return self.mask or self.build.constant(1, with_lanes(i1, self.width))

    def load(self, memory: SSAValue, offset: Length) -> SSAValue:
        build, (shared, own) = self.build, self.split_offset(offset)
        if own == 0:
            return build.load(memory, shared, element_of(memory.type))
        type = with_lanes(element_of(memory.type), self.width)
        if own == 2 * build.lane(self.width) and build.is_for_cpu:
            return self._load_even(memory, shared)
        if not self._is_one_access(memory, shared, own):
            return build.make(
                loops.GatherOp, [build.view(memory, shared), build.index(own), self._lanes_on()], type
            )
        if self.mask:
            return build.make(
                vector.MaskedLoadOp, [memory, build.index(shared), self.mask, build.constant(0, type)], type
            )
        return build.load(memory, shared, type)

    def _load_even(self, memory: SSAValue, offset: Length) -> SSAValue:
        """Every second element, by one load of twice the width."""
        build, width, on = self.build, self.width, self._lanes_on()
        spread = [lane // 2 + lane % 2 * width for lane in range(2 * width)]
        mask = build.shuffle(on, build.constant(0, on.type), spread)
        type = with_lanes(element_of(memory.type), 2 * width)
        wide = build.make(
            vector.MaskedLoadOp, [memory, build.index(offset), mask, build.constant(0, type)], type
        )
        return build.shuffle(wide, wide, range(0, 2 * width, 2))

    def store(self, value: SSAValue, memory: SSAValue, offset: Length) -> None:
        build, (shared, own) = self.build, self.split_offset(offset)
        value = build.broadcast(value, self.width)
        if self.width > 1 and not self._is_one_access(memory, shared, own):
            offsets = build.broadcast(build.index(own), self.width)
            build.insert(
                loops.ScatterOp.create(
                    operands=[build.view(memory, shared), offsets, self._lanes_on(), value]
                )
            )
        elif self.mask:
            build.insert(
                vector.MaskedStoreOp.create(operands=[memory, build.index(shared), self.mask, value])
            )
        else:
            build.store(value, memory, shared)
