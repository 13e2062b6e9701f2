"""The types of the loops level, and a builder of arithmetic on its scalars and vectors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

import numpy as np
from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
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
from ngraph.support.third_party.xdsl_ops import create_op

INDEX = IndexType()
Operand = SSAValue | float


@cache
def value_type(dtype: DType) -> Attribute:
    """Return the loops-level type of one element.

    Integer types are signless, and each op says how it reads them. A 16-bit float is held as an i16.
    """
    return {F32: f32, F64: f64, BOOL: i1}.get(dtype) or IntegerType(8 * dtype.itemsize)


def stored_type(dtype: DType) -> Attribute:
    """Return the type of one element in memory, where a bool takes a byte."""
    return i8 if dtype == BOOL else value_type(dtype)


@cache
def flat_memory(dtype: DType) -> Attribute:
    """Return the type of a buffer: a one-dimensional memref of unknown size."""
    return MemRefType(stored_type(dtype), [DYNAMIC_INDEX])


@cache
def with_lanes(element: Attribute, width: int) -> Attribute:
    """Return the vector type of `width` elements, or the scalar type if the width is 1."""
    return element if width == 1 else VectorType(element, [width])


def constant_value(literal: Literal, dtype: DType) -> float:
    """Return the Python number for a scalar literal's constant. A 16-bit float gives its bits."""
    value = literal.array(dtype)
    if dtype in HALVES:
        value = value.view(np.uint16)
    number: float = value.item()
    return number


def dense_attr(values: Array) -> Attribute:
    """Return an attribute that holds an array's elements, flattened in row-major order."""
    type = TensorType(stored_type(values.dtype), [values.size])
    data = BytesAttr(np.ascontiguousarray(values).tobytes())
    return DenseIntOrFPElementsAttr(type, data)  # type: ignore[type-var]


@cached
def _number_attr(value: float, spelling: str, type: Attribute) -> Attribute:
    """Return a scalar's attribute. `spelling` only keeps 0.0 and -0.0 apart in the cache."""
    if isinstance(type, AnyFloat):
        return FloatAttr(float(value), type)
    assert isinstance(type, IntegerType | IndexType)
    return IntegerAttr(int(value), type, truncate_bits=True)


class ValueBuilder(ABC):
    """A builder of arithmetic on scalars and vectors. Subclasses decide where the ops go.

    A scalar operand beside a vector is broadcast, and a Python number becomes a constant.
    """

    def __init__(self) -> None:
        self._constants: dict[object, SSAValue] = {}

    @abstractmethod
    def insert(self, op: Operation, *, constant: bool = False) -> None:
        """Place an op. A `constant` op is reused, so it must dominate all that is built later."""

    def make(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        result: Attribute,
        /,
        **properties: Attribute,
    ) -> SSAValue:
        """Insert an op that has one result, of type `result`, and return that result."""
        op = create_op(kind, operands=operands, result_types=[result], properties=properties)
        self.insert(op)
        (value,) = op.results
        return value

    def constant(self, value: float, type: Attribute) -> SSAValue:
        """Return a scalar constant, or a vector with it in every lane. Each is built only once."""
        spelling = repr(value)
        key = spelling if type is INDEX else (spelling, type)  # A type is slow to hash.
        if known := self._constants.get(key):
            return known
        op: Operation
        if isinstance(type, VectorType):
            scalar = self.constant(value, element_of(type))
            op = create_op(vector.BroadcastOp, operands=[scalar], result_types=[type])
        else:
            number = _number_attr(value, spelling, type)
            op = create_op(arith.ConstantOp, result_types=[type], properties={"value": number})
        self.insert(op, constant=True)
        self._constants[key] = op.results[0]
        return op.results[0]

    def broadcast(self, value: SSAValue, width: int) -> SSAValue:
        """Return a scalar repeated in `width` lanes. A value that has that width is returned as it is."""
        if width_of(value.type) == width:
            return value
        type = with_lanes(value.type, width)
        producer = value.owner
        if isinstance(producer, arith.ConstantOp) and isinstance(producer.value, FloatAttr | IntegerAttr):
            return self.constant(producer.value.value.data, type)
        return self.make(vector.BroadcastOp, [value], type)

    def unify(self, operands: Sequence[Operand], width: int = 1) -> list[SSAValue]:
        """Return the operands as values of one width: the widest operand's, and at least `width`.

        Python numbers become constants with the element type of the first operand that is a value.
        """
        values = [x for x in operands if isinstance(x, SSAValue)]
        if width == 1 and len(values) == len(operands) and all(x.type is values[0].type for x in values):
            return values  # This is only a shortcut: the code below would give the same values.
        width = max(width, *(width_of(x.type) for x in values))
        type = with_lanes(element_of(values[0].type), width)
        return [
            self.broadcast(x, width) if isinstance(x, SSAValue) else self.constant(x, type) for x in operands
        ]

    def apply(self, kind: type[Operation], *operands: Operand) -> SSAValue:
        """Insert an op whose operands and result all have one type, and return its result."""
        values = self.unify(operands)
        return self.make(kind, values, values[0].type)

    def compare(self, predicate: str, left: Operand, right: Operand) -> SSAValue:
        """Compare lane by lane, with one of `arith`'s predicates, such as "ult" or "oeq"."""
        values = self.unify([left, right])
        type = with_lanes(i1, width_of(values[0].type))
        return self.make(loops.CompareOp, values, type, predicate=NameAttr(predicate))

    def select(self, condition: SSAValue, if_true: Operand, if_false: Operand) -> SSAValue:
        choices = self.unify([if_true, if_false], width_of(condition.type))
        kind = loops.SelectOp if isinstance(condition.type, VectorType) else arith.SelectOp
        return self.make(kind, [condition, *choices], choices[0].type)

    def convert(self, value: SSAValue, element: Attribute, unsigned: bool = False) -> SSAValue:
        """Convert each lane to another element type, as `loops.convert` does."""
        if element_of(value.type) == element:
            return value
        flags = {"unsigned": UnitAttr()} if unsigned else {}
        return self.make(loops.ConvertOp, [value], with_lanes(element, width_of(value.type)), **flags)

    def bitcast(self, value: SSAValue, element: Attribute) -> SSAValue:
        if element_of(value.type) == element:
            return value
        return self.make(arith.BitcastOp, [value], with_lanes(element, width_of(value.type)))

    def shuffle(self, a: SSAValue, b: SSAValue, lanes: Sequence[int]) -> SSAValue:
        """Return a vector of the given lanes, which are numbered through `a` and then through `b`."""
        type = with_lanes(element_of(a.type), len(lanes))
        mask = DenseArrayBase.from_list(i64, list(lanes))
        return self.make(vector.ShuffleOp, [a, b], type, mask=mask)

    def lane_mask(self, count: SSAValue, width: int) -> SSAValue:
        """Return a mask of `width` lanes, of which the first `count` are on."""
        return self.make(vector.CreateMaskOp, [count], VectorType(i1, [width]))

    def all_of(self, conditions: Sequence[SSAValue]) -> SSAValue:
        """Return the `and` of the conditions, which is true if there are none."""
        if not conditions:
            return self.constant(1, i1)
        result = conditions[0]
        for condition in conditions[1:]:
            result = self.apply(arith.AndIOp, result, condition)
        return result

    def reduce_lanes(self, kind: vector.CombiningKindFlag, value: SSAValue) -> SSAValue:
        """Combine a vector's lanes into a scalar. A scalar is returned as it is."""
        if width_of(value.type) == 1:
            return value
        combiner = vector.CombiningKindAttr(kind)
        return self.make(vector.ReductionOp, [value], element_of(value.type), kind=combiner)
