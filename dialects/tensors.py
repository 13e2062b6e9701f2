"""What the tensor types of the axes and the kernels dialects have in common."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Self, cast

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Data, Operation, Region, SSAValue, TypeAttribute
from xdsl.irdl import opt_prop_def, prop_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import Axis, LengthAttr, NameAttr, as_axes
from ngraph.dialects.literals import Literal
from ngraph.dialects.symbolic.lengths import (
    MAX_ELEMENTS,
    MAX_SYMBOL,
    Length,
    as_variable,
    cached,
    has_small_integers,
    is_symbol,
    names,
    product,
    terms,
)
from ngraph.dialects.text.syntax import Nominal, Op
from ngraph.support.dtypes import BY_NAME, NAMES, STORAGE_TYPES, U8, DType
from ngraph.support.properties import cached_property

MAX_RANK = 32
MAX_MEASURED = MAX_SYMBOL
"""Bounds each term of a size that is known only in mid-call, where sums of them must not overflow."""
NOT_A_LENGTH = "a length that depends on values is negative, or too large"

_AXIS = re.compile(r'([\w$.]+|"(\\.|[^"\\])*")\s*:')


def parse_dtype(parser: AttrParser, or_else: str = "", stored: bool = False) -> DType:
    name = parser.parse_optional_keyword_in(known := BY_NAME | (STORAGE_TYPES if stored else {}))
    if name is None:
        parser.raise_error(f"expected {or_else}an element type: {', '.join(BY_NAME)}")
    return known[name]


class Contents(NamedTuple):
    axes: tuple[Axis, ...]
    dtype: DType


class NamedTensorType(Data[Contents], TypeAttribute, metaclass=Nominal):
    """`<N:?, F:784, f32>`: named axes with their lengths, then the element type."""

    has_storage_types: ClassVar[bool] = False

    @classmethod
    def of(cls, lengths: Mapping[str, Length], dtype: DType) -> Self:
        return cast(Self, _shared_type(cls, tuple(lengths.items()), dtype))

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def lengths(self) -> dict[str, Length]:
        return dict(self.data.axes)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.data.axes)

    @cached_property
    def shape(self) -> tuple[Length, ...]:
        return tuple(axis.length for axis in self.data.axes)

    @cached_property
    def size(self) -> Length:
        return product(self.shape)

    @property
    def nbytes(self) -> Length:
        return self.size * self.dtype.itemsize

    def brief(self) -> str:
        return f"<{', '.join([*map(str, self.data.axes), NAMES[self.dtype]])}>"

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.brief())

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Contents:
        axes = []
        with parser.in_angle_brackets():
            while _AXIS.match(parser.lexer.input.content, parser.pos):
                axes.append(Axis.parse(parser))
                parser.parse_punctuation(",", " and an element type")
            return Contents(
                tuple(axes), parse_dtype(parser, "an axis such as N:8, or ", cls.has_storage_types)
            )

    def verify(self) -> None:
        seen = set()
        for name, length in self.data.axes:
            if name in seen:
                raise VerifyException(f"axis '{name}' appears twice in {self.brief()}")
            seen.add(name)
            if not name or is_symbol(name):
                raise VerifyException(f"'{name}' cannot name an axis: it is empty or starts with ?")
            if isinstance(length, int) and length < 0:
                raise VerifyException(f"axis '{name}' has the negative length {length}")
            for stray in sorted(n for n in names(length) if not is_symbol(n)):
                raise VerifyException(
                    f"the length of axis '{name}' uses '{stray}'; write ?{stray} for a symbol"
                )
        if len(seen) > MAX_RANK:
            raise VerifyException(f"a tensor has at most {MAX_RANK} axes, but this one has {len(seen)}")
        if math.prod(_scale(n) for n in self.shape) > MAX_ELEMENTS:
            raise VerifyException(f"{self.brief()} has too many elements to address: the limit is 2**56")


def _scale(length: Length) -> int:
    """A fixed length, or the largest multiple of a free one."""
    return max((abs(c) for atoms, c in terms(length) if atoms or isinstance(length, int)), default=1)


@cached
def _shared_type(
    kind: type[NamedTensorType], axes: tuple[tuple[str, Length], ...], dtype: DType
) -> NamedTensorType:
    return kind(Contents(as_axes(dict(axes)), dtype))


def named_type(value: SSAValue) -> NamedTensorType:
    """A tensor's type at either level."""
    assert isinstance(value.type, NamedTensorType)
    return value.type


def check_literal(literal: Literal, type: NamedTensorType, splat: bool) -> None:
    """A literal has the type's shape or, where `splat` allows it, is one number."""
    if mismatch := literal.mismatch(type.dtype):
        raise VerifyException(mismatch)
    if literal.shape != type.shape and (literal.shape or not splat):
        raise VerifyException(f"a list of shape {list(literal.shape)} does not fill {type.brief()}")


def check_integers(length: Length) -> None:
    if not has_small_integers(length):
        raise VerifyException("its lengths need a number above the limit of 2**62")


def check_length(length: Length) -> None:
    for name in sorted(name for name in names(length) if not is_symbol(name)):
        raise VerifyException(f"a length uses '{name}'; write ?{name} for a symbol")


class Effect(Op):
    """An op that runs though nothing uses it, as often as it is reached."""


class Communicating(Effect):
    """An op that other ranks count on."""


class Printing(Effect):
    """An op that prints its operand. With `of i4` and the like, its bytes stand for that storage type."""

    label = prop_def(StringAttr)
    stored = opt_prop_def(NameAttr)

    @property
    def dtype(self) -> DType:
        dtype = named_type(self.operands[0]).dtype
        if self.stored and (dtype != U8 or self.stored.data not in STORAGE_TYPES):
            raise VerifyException(f"only u8 can stand for another type, one of {', '.join(STORAGE_TYPES)}")
        return STORAGE_TYPES[self.stored.data] if self.stored else dtype


class Measuring(Op):
    """An op that sets a symbol to its operand's value, for the rest of its block."""

    length = prop_def(LengthAttr)

    @property
    def symbol(self) -> str:
        name = as_variable(self.length.data)
        if name is None or not is_symbol(name):
            raise VerifyException(f"it sets a symbol, such as ?K, not {self.length.data}")
        return name


def measured_in(root: Operation | Region) -> set[str]:
    return {op.symbol for op in root.walk() if isinstance(op, Measuring)}
