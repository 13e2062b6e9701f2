"""A kernel's scalar body as loops-level ops, for one point of its axes or one vector of points.

A value stays a scalar for as long as it is the same in every lane.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects import arith, math, vector
from xdsl.dialects.builtin import MemRefType, StringAttr, VectorType, i1, i8
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels, loops, scalars
from ngraph.dialects.attributes import Bound
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.loops import element_of
from ngraph.support.dtypes import BOOL, I64
from ngraph.support.lengths import Length, ceildiv, from_terms, names, product, substitute, terms, typical
from ngraph.support.ranges import simplify
from ngraph.transforms.kernels_to_loops.mixing import mixed
from ngraph.transforms.kernels_to_loops.ranges import Span, each_vector, in_runs
from ngraph.transforms.loop_tools import scalar_functions
from ngraph.transforms.loop_tools.builder import Carried, LoopBuilder
from ngraph.transforms.loop_tools.values import INDEX, number_of, value_type, with_lanes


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
            case kernels.GuardOp():
                return self._guarded(
                    op,
                    self.within(op.bounds.data),
                    number_of(op.otherwise.data, kernels.dtype_of(op.result)),
                )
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
        """Its values wait on the stack."""
        points = itertools.product(*(range(typical(length)) for length in op.lengths.values()))
        given = [self.at(dict(zip(op.lengths, at, strict=True))).lower(op.body.ops)[0] for at in points]
        waiting = self.build.scratch(op.result.type, op.count * self.width)
        for position, value in enumerate(mixed(self.build, op.matrices, given)):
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

    def _guarded(self, op: Operation, condition: SSAValue, otherwise: float) -> Carried:
        """An op's body where the condition holds. It is skipped if that is so in no lane."""
        build, point, by_lane = self.build, self, isinstance(condition.type, VectorType)
        if by_lane:
            condition = build.all_of([condition, self.mask] if self.mask else [condition])
            point = replace(self, mask=condition)

        def inside() -> Carried:
            (value,) = point.lower(op.regions[0].ops)
            return [build.select(condition, value, otherwise) if by_lane else value]

        anywhere = build.across_lanes(vector.CombiningKindFlag.OR, condition)
        return build.branch(anywhere, inside, lambda values: [build.constant(otherwise, values[0].type)])

    def _lookup(self, op: kernels.LookupOp, positions: list[SSAValue]) -> Carried:
        build, found, valid = self.build, {}, []
        for (name, length), given, position, complaint in zip(
            op.axes.data, op.positions, positions, op.complaints.data, strict=True
        ):
            unsigned = kernels.dtype_of(given).kind == "u"
            position, limit = build.convert(position, INDEX, unsigned), build.index(length)
            if not unsigned:
                position = build.select(
                    build.compare("slt", position, 0), build.apply(arith.AddiOp, position, limit), position
                )
            valid.append(fine := build.compare("ult", position, limit))
            if self.mask:
                fine = build.select(self.mask, fine, 1)
            fine = build.across_lanes(vector.CombiningKindFlag.AND, fine)
            build.insert(
                loops.CheckOp.create(operands=[fine], properties={"complaint": StringAttr(complaint)})
            )
            found[name] = build.bind(position)
        return self.at(found)._guarded(op, build.all_of(valid), 0)

    def _split_offset(self, offset: Length) -> tuple[Length, Length]:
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
        build, (shared, own) = self.build, self._split_offset(offset)
        if own == 0:
            return build.load(memory, shared, element_of(memory.type))
        type = with_lanes(element_of(memory.type), self.width)
        if not self._is_one_access(memory, shared, own):
            return build.make(
                loops.GatherOp, [build.view(memory, shared), build.index(own), self._lanes_on()], type
            )
        if self.mask:
            return build.make(
                vector.MaskedLoadOp, [memory, build.index(shared), self.mask, build.constant(0, type)], type
            )
        return build.load(memory, shared, type)

    def store(self, value: SSAValue, memory: SSAValue, offset: Length) -> None:
        build, (shared, own) = self.build, self._split_offset(offset)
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


class Stage:
    """An inner loop nest, whose totals are carried as vectors if it or a loop around it is a vector loop."""

    def __init__(self, op: kernels.StageOp, point: Point) -> None:
        self.op, self.point, self.build = op, point, point.build
        self.reductions = list(zip(op.kinds.data, map(kernels.dtype_of, op.results), strict=True))
        width = max(op.width, point.width)
        self.fresh = [
            self.build.constant(
                scalars.REDUCTIONS[kind].identity(dtype), with_lanes(value_type(dtype), width)
            )
            for kind, dtype in self.reductions
        ]
        self.steps = [*op.lengths.values()]
        if op.vector:
            self.steps[-1] = ceildiv(self.steps[-1], op.width)

    def lower(self) -> Carried:
        return self.across_lanes(self._nest(self.point, 0, self.fresh))

    @property
    def sums_floats(self) -> bool:
        return any(kind == "sum" and dtype.kind == "f" for kind, dtype in self.reductions)

    def across_lanes(self, totals: Carried) -> Carried:
        if not self.op.vector:
            return totals
        pairs = zip(totals, self.reductions, strict=True)
        return [
            scalar_functions.reduce_lanes(self.build, kind, total, dtype) for total, (kind, dtype) in pairs
        ]

    def _nest(self, point: Point, depth: int, totals: Carried) -> Carried:
        if depth == len(self.steps):
            return self.step(point, totals)
        name, length = self.op.axes.data[depth]
        width = self.op.width if depth == len(self.steps) - 1 else 1

        def inner(position: Length, mask: SSAValue | None, totals: Carried) -> Carried:
            return self._nest(point.along(name, position, width, mask), depth + 1, totals)

        def run(span: Span, totals: Carried) -> Carried:
            return each_vector(self.build, span, length, width, inner, totals)

        if not self.sums_floats:
            return run((0, self.steps[depth]), totals)
        return in_runs(
            self.build,
            self.steps[depth],
            product(self.steps[depth + 1 :]),
            run,
            totals,
            self.fresh,
            self.combine,
        )

    def step(self, point: Point, totals: Carried) -> Carried:
        *ops, last = self.op.body.ops
        factors = self._factors()
        point.lower(ops[:-1] if factors else ops)
        if factors:
            combined: Carried = [self.build.apply(math.FmaOp, *(point.values[x] for x in factors), totals[0])]
        else:
            combined = self.combine(totals, point.lower([last]))
        if self.op.vector and point.mask:
            return [
                self.build.select(point.mask, new, old) for new, old in zip(combined, totals, strict=True)
            ]
        return combined

    def _factors(self) -> Sequence[SSAValue]:
        """The operands of the multiplication that ends the body, if the stage is a float sum of products."""
        last = self.op.body.block.last_op
        multiply = last and last.prev_op
        if not isinstance(multiply, kernels.ApplyOp) or multiply.function.data != "mul":
            return ()
        is_float_sum = [(kind, dtype.kind) for kind, dtype in self.reductions] == [("sum", "f")]
        return multiply.inputs if is_float_sum and kernels.yielded(self.op)[0] is multiply.result else ()

    def combine(self, totals: Carried, values: Carried) -> Carried:
        return [
            scalar_functions.apply(self.build, scalars.REDUCTIONS[kind].function, [total, value], dtype)
            for total, value, (kind, dtype) in zip(totals, values, self.reductions, strict=True)
        ]
