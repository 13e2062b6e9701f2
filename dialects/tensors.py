"""The base classes that the `axes` and `kernels` dialects share: a tensor type, and ops with effects."""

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
"""The most axes that a tensor may have."""
MAX_MEASURED = MAX_SYMBOL
"""The limit on each term of a data-dependent size.

Such sizes are known only in the middle of a call, where sums of them must not overflow.
"""
NOT_A_LENGTH = "a length that depends on values is negative, or too large"
"""The message of a call in which a measure op gets a value that is out of range."""

_AXIS_START = re.compile(r'([\w$.]+|"(\\.|[^"\\])*")\s*:')
"""A bare or quoted name and then a colon, which tells an axis from the element type."""


def parse_dtype(parser: AttrParser, alternative: str = "", allow_storage_types: bool = False) -> DType:
    """Parse an element type. `alternative` tells the error message what else could have stood here."""
    known = BY_NAME | STORAGE_TYPES if allow_storage_types else BY_NAME
    name = parser.parse_optional_keyword_in(known)
    if name is None:
        parser.raise_error(f"expected {alternative}an element type: {', '.join(BY_NAME)}")
    return known[name]


class AxesAndDType(NamedTuple):
    """The parameter of a tensor type."""

    axes: tuple[Axis, ...]
    dtype: DType


class NamedTensorType(Data[AxesAndDType], TypeAttribute, metaclass=Nominal):
    """The base of both levels' tensor types: named axes and an element type, as in `<N:?, F:784, f32>`."""

    has_storage_types: ClassVar[bool] = False
    """Whether the elements may be of a type that is only stored and never computed in, such as i4."""

    @classmethod
    def of(cls, lengths: Mapping[str, Length], dtype: DType) -> Self:
        """Return the type with these axes, in the mapping's order. Equal types usually share one object."""
        return cast(Self, _interned_type(cls, tuple(lengths.items()), dtype))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.data)

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def lengths(self) -> dict[str, Length]:
        """The length of each axis by name, in a new dict that the caller may change."""
        return dict(self.data.axes)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.data.axes)

    @cached_property
    def shape(self) -> tuple[Length, ...]:
        return tuple(axis.length for axis in self.data.axes)

    @cached_property
    def size(self) -> Length:
        """The number of elements."""
        return product(self.shape)

    @property
    def nbytes(self) -> Length:
        return self.size * self.dtype.itemsize

    def brief(self) -> str:
        """Return the type's text without its dialect's prefix, such as `<N:?, f32>`."""
        parts = [str(axis) for axis in self.data.axes]
        parts.append(NAMES[self.dtype])
        return f"<{', '.join(parts)}>"

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.brief())

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> AxesAndDType:
        axes = []
        with parser.in_angle_brackets():
            while _AXIS_START.match(parser.lexer.input.content, parser.pos):
                axes.append(Axis.parse(parser))
                parser.parse_punctuation(",", " and an element type")
            dtype = parse_dtype(parser, "an axis such as N:8, or ", cls.has_storage_types)
            return AxesAndDType(tuple(axes), dtype)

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
            stray = _first_non_symbol(length)
            if stray is not None:
                raise VerifyException(
                    f"the length of axis '{name}' uses '{stray}'; write ?{stray} for a symbol"
                )
        if len(seen) > MAX_RANK:
            raise VerifyException(f"a tensor has at most {MAX_RANK} axes, but this one has {len(seen)}")
        if math.prod(_static_factor(length) for length in self.shape) > MAX_ELEMENTS:
            raise VerifyException(f"{self.brief()} has too many elements to address: the limit is 2**56")


def _first_non_symbol(length: Length) -> str | None:
    """Return the name of a variable in a length that is not a `?symbol`, or None if there is none."""
    return min((name for name in names(length) if not is_symbol(name)), default=None)


def _static_factor(length: Length) -> int:
    """Return a static length itself, or the largest coefficient of a dynamic one: 4 for `4*?N + 9`."""
    if isinstance(length, int):
        return max(length, 1)  # An empty axis counts as 1, so that the limit still binds the others.
    return max(abs(coefficient) for atoms, coefficient in terms(length) if atoms)


@cached
def _interned_type(
    kind: type[NamedTensorType], axes: tuple[tuple[str, Length], ...], dtype: DType
) -> NamedTensorType:
    return kind(AxesAndDType(as_axes(dict(axes)), dtype))


def named_type(value: SSAValue) -> NamedTensorType:
    """Return the type of a value that is a tensor, at either the axes level or the layout level."""
    assert isinstance(value.type, NamedTensorType)
    return value.type


def check_literal(literal: Literal, type: NamedTensorType, splat: bool) -> None:
    """Check that a literal fits a tensor type. With `splat`, one number may stand for every element."""
    if mismatch := literal.mismatch(type.dtype):
        raise VerifyException(mismatch)
    if splat and not literal.shape:
        return
    if literal.shape != type.shape:
        raise VerifyException(f"a list of shape {list(literal.shape)} does not fill {type.brief()}")


def check_integers(length: Length) -> None:
    """Check that every integer in a length is small enough for 64-bit arithmetic."""
    if not has_small_integers(length):
        raise VerifyException("its lengths need a number above the limit of 2**62")


def check_length(length: Length) -> None:
    """Check that a length depends only on symbols, and on no iteration axis."""
    name = _first_non_symbol(length)
    if name is not None:
        raise VerifyException(f"a length uses '{name}'; write ?{name} for a symbol")


class SideEffectOp(Op):
    """The base of an op with a side effect, which runs each time it is reached, even if nothing uses it."""


class CommunicationOp(SideEffectOp):
    """The base of an op that exchanges data with other ranks, which wait for it."""


class PrintOpBase(SideEffectOp):
    """The base of an op that prints its operand.

    With `of i4` and the like, the operand is u8, and each of its bytes stands for one element of that type.
    """

    label = prop_def(StringAttr)
    stored = opt_prop_def(NameAttr)

    @property
    def dtype(self) -> DType:
        """The type that the elements are printed as. Reading it verifies `stored`."""
        dtype = named_type(self.operands[0]).dtype
        if not self.stored:
            return dtype
        if dtype != U8 or self.stored.data not in STORAGE_TYPES:
            raise VerifyException(f"only u8 can stand for another type, one of {', '.join(STORAGE_TYPES)}")
        return STORAGE_TYPES[self.stored.data]


class MeasureOpBase(Op):
    """The base of an op that defines a data-dependent dimension.

    It sets a symbol to its operand's value, for the rest of its block.
    """

    length = prop_def(LengthAttr)

    @property
    def symbol(self) -> str:
        """The name of the symbol that the op sets, such as `?K`. Reading it verifies `length`."""
        name = as_variable(self.length.data)
        if name is None or not is_symbol(name):
            raise VerifyException(f"it sets a symbol, such as ?K, not {self.length.data}")
        return name


def measured_in(root: Operation | Region) -> set[str]:
    """Return the symbols that measure ops set anywhere in `root`: its data-dependent dimensions."""
    return {op.symbol for op in root.walk() if isinstance(op, MeasureOpBase)}
