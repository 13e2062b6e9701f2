"""Arithmetic at the loops level, on scalars and vectors alike. A scalar beside a vector is broadcast."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

import numpy as np
from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    UNKNOWN_LOC,
    AnyFloat,
    BytesAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    TensorType,
    UnitAttr,
    VectorType,
    f32,
    f64,
    i1,
    i8,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue

from ngraph.dialects import loops
from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.literals import Literal
from ngraph.dialects.loops import element_of, width_of
from ngraph.dialects.symbolic.lengths import cached
from ngraph.support.dtypes import BOOL, F32, F64, HALVES, Array, DType

INDEX = IndexType()
Operand = SSAValue | float


@cache
def value_type(dtype: DType) -> Attribute:
    """Integers have no sign at this level: the ops on them do. A 16-bit float is its bits."""
    return {F32: f32, F64: f64, BOOL: i1}.get(dtype) or IntegerType(8 * dtype.itemsize)


def number_of(literal: Literal, dtype: DType) -> float:
    """A scalar as a constant of its `value_type` holds it."""
    value = literal.array(dtype)
    number: float = (value.view(np.uint16) if dtype in HALVES else value).item()
    return number


def stored_type(dtype: DType) -> Attribute:
    return i8 if dtype == BOOL else value_type(dtype)


@cache
def flat_memory(dtype: DType) -> Attribute:
    return MemRefType(stored_type(dtype), [DYNAMIC_INDEX])


@cache
def with_lanes(element: Attribute, width: int) -> Attribute:
    return element if width == 1 else VectorType(element, [width])


def dense(values: Array) -> Attribute:
    type = TensorType(stored_type(values.dtype), [values.size])
    return DenseIntOrFPElementsAttr(type, BytesAttr(np.ascontiguousarray(values).tobytes()))  # type: ignore[type-var]


@cached
def _number(value: float, spelling: str, type: Attribute) -> Attribute:
    """The spelling tells apart the two zeros, which are equal as keys."""
    if isinstance(type, AnyFloat):
        return FloatAttr(float(value), type)
    assert isinstance(type, IntegerType | IndexType)
    return IntegerAttr(int(value), type, truncate_bits=True)


class Values(ABC):
    def __init__(self) -> None:
        self._constants: dict[object, SSAValue] = {}

    @abstractmethod
    def insert(self, op: Operation, *, constant: bool = False) -> None:
        """Place an op. A constant one must go where everything later can use it."""

    def make(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        result: Attribute,
        /,
        **properties: Attribute,
    ) -> SSAValue:
        op = kind.create(
            operands=operands, result_types=[result], properties=properties, location=UNKNOWN_LOC
        )
        self.insert(op)
        return op.results[0]

    def constant(self, value: float, type: Attribute) -> SSAValue:
        key = (repr(value), type)
        if key not in self._constants:
            op: Operation
            if isinstance(type, VectorType):
                op = vector.BroadcastOp.create(
                    operands=[self.constant(value, element_of(type))], result_types=[type]
                )
            else:
                op = arith.ConstantOp.create(result_types=[type], properties={"value": _number(value, *key)})
            self.insert(op, constant=True)
            self._constants[key] = op.results[0]
        return self._constants[key]

    def broadcast(self, value: SSAValue, width: int) -> SSAValue:
        if width_of(value.type) == width:
            return value
        type = with_lanes(value.type, width)
        if isinstance(value.owner, arith.ConstantOp) and isinstance(
            number := value.owner.value, FloatAttr | IntegerAttr
        ):
            return self.constant(number.value.data, type)
        return self.make(vector.BroadcastOp, [value], type)

    def alike(self, operands: Sequence[Operand], width: int = 1) -> list[SSAValue]:
        """The operands at one width. Python numbers take the type of the first value."""
        values = [x for x in operands if isinstance(x, SSAValue)]
        if width == 1 and len(values) == len(operands) and all(x.type is values[0].type for x in values):
            return values
        width = max(width, *(width_of(x.type) for x in values))
        type = with_lanes(element_of(values[0].type), width)
        return [
            self.broadcast(x, width) if isinstance(x, SSAValue) else self.constant(x, type) for x in operands
        ]

    def apply(self, kind: type[Operation], *operands: Operand) -> SSAValue:
        """An op whose operands and result have one type."""
        values = self.alike(operands)
        return self.make(kind, values, values[0].type)

    def compare(self, predicate: str, left: Operand, right: Operand) -> SSAValue:
        values = self.alike([left, right])
        return self.make(
            loops.CompareOp, values, with_lanes(i1, width_of(values[0].type)), predicate=NameAttr(predicate)
        )

    def select(self, condition: SSAValue, if_true: Operand, if_false: Operand) -> SSAValue:
        values = self.alike([if_true, if_false], width_of(condition.type))
        if not isinstance(condition.type, VectorType):
            return self.make(arith.SelectOp, [condition, *values], values[0].type)
        return self.make(loops.SelectOp, [condition, *values], values[0].type)

    def convert(self, value: SSAValue, element: Attribute, unsigned: bool = False) -> SSAValue:
        if element_of(value.type) == element:
            return value
        flags = {"unsigned": UnitAttr()} if unsigned else {}
        return self.make(loops.ConvertOp, [value], with_lanes(element, width_of(value.type)), **flags)

    def bitcast(self, value: SSAValue, element: Attribute) -> SSAValue:
        if element_of(value.type) == element:
            return value
        return self.make(arith.BitcastOp, [value], with_lanes(element, width_of(value.type)))

    def shuffle(self, a: SSAValue, b: SSAValue, lanes: Sequence[int]) -> SSAValue:
        """Lanes count through a, and then b."""
        type, mask = with_lanes(element_of(a.type), len(lanes)), DenseArrayBase.from_list(i64, list(lanes))
        return self.make(vector.ShuffleOp, [a, b], type, mask=mask)

    def all_of(self, conditions: Sequence[SSAValue]) -> SSAValue:
        first, *others = conditions or [self.constant(1, i1)]
        for other in others:
            first = self.apply(arith.AndIOp, first, other)
        return first

    def across_lanes(self, kind: vector.CombiningKindFlag, value: SSAValue) -> SSAValue:
        if width_of(value.type) == 1:
            return value
        return self.make(
            vector.ReductionOp, [value], element_of(value.type), kind=vector.CombiningKindAttr(kind)
        )
