"""The tensor type of the axes level, and what each of its ops provides."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import irdl_attr_definition, result_def, traits_def
from xdsl.rewriter import Rewriter
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import Spelled
from ngraph.dialects.symbolic.lengths import Length, cached, evaluate, is_nonnegative, minimum, substitute
from ngraph.dialects.tensors import NamedTensorType, check_integers, check_length
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import CODED, NAMES, Array

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@irdl_attr_definition
class TensorType(NamedTensorType):
    """A pure value. The order of its axes is the order that a caller sees, and says nothing of memory."""

    name = "axes.tensor"
    has_storage_types = True


def type_of(value: SSAValue) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def tensor_syntax(pattern: str) -> str:
    return syntax(f"{pattern} attr-dict `:` type($result)")


class Requirement(NamedTuple):
    """A condition on lengths. The verifier decides it if it can; otherwise each call checks it."""

    slack: Length
    """It holds when this is at least zero."""
    message: str

    @staticmethod
    def equal(a: Length, b: Length, message: str) -> Requirement:
        return Requirement(minimum(a - b, b - a), message)

    @staticmethod
    def at_most(a: Length, b: Length, message: str) -> Requirement:
        return Requirement(b - a, message)

    @staticmethod
    def not_negative(axis: str, length: Length) -> Requirement:
        return Requirement.at_most(0, length, f"axis '{axis}' would have a negative length, {length}")

    @property
    def is_proven(self) -> bool:
        return is_nonnegative(self.slack)

    @property
    def is_refuted(self) -> bool:
        return is_nonnegative(-1 - self.slack)


@dataclass(frozen=True)
class Named:
    """An array with named axes: what the NumPy meanings work on."""

    values: Array
    names: tuple[str, ...]

    def aligned(self, names: Sequence[str]) -> Array:
        """The values with their axes in the given order, and a length of 1 where they lack one."""
        order = [self.names.index(name) for name in names if name in self.names]
        missing = tuple(i for i, name in enumerate(names) if name not in self.names)
        return np.expand_dims(self.values.transpose(order), missing)

    def axes(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(map(self.names.index, names))

    def others(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in names)


class TensorOp(Op):
    """Any op of this dialect but the one that ends a body."""

    def all_requirements(self) -> Iterator[Requirement]:
        return iter(())

    @property
    def needs_no_check(self) -> bool:
        """Whether its lengths are right in every call, so that rewriting it away loses no error."""
        return all(requirement.is_proven for requirement in self.all_requirements())

    def lengths_used(self) -> list[Length]:
        """Every length in the results' types and in the properties."""
        found = [length for result in self.results for length in type_of(result).shape]

        def note(length: Length) -> Length:
            found.append(length)
            return length

        self.mapped_properties(note)
        return found

    def mapped_properties(self, change: Callable[[Length], Length]) -> dict[str, Attribute]:
        return {
            name: value.map_lengths(change) if isinstance(value, Spelled) else value
            for name, value in self.properties.items()
        }

    def check_types(self) -> None:
        pass

    def verify_(self) -> None:
        for length in self.lengths_used():
            check_length(length)
            check_integers(length)
        self.check_types()
        for requirement in self.all_requirements():
            if requirement.is_refuted:
                raise VerifyException(requirement.message)
            if not requirement.is_proven:
                check_integers(requirement.slack)


def tensor_ops(root: Operation) -> Iterator[TensorOp]:
    return iter(ops_of(TensorOp, root))


def substitute_lengths(root: Operation, symbols: Mapping[str, Length]) -> None:
    """Replace symbols throughout an op and its regions."""
    for op in root.walk():
        if isinstance(op, TensorOp):
            op.properties = op.mapped_properties(lambda length: substitute(length, symbols))
        for value in (*op.results, *(arg for region in op.regions for arg in region.block.args)):
            old = type_of(value)
            lengths = {name: substitute(length, symbols) for name, length in old.data.axes}
            Rewriter.replace_value_with_new_type(value, TensorType.of(lengths, old.dtype))


@dataclass
class _Findings:
    """What has been worked out about every op of one class, with the same types and properties."""

    verified_type: TensorType | None = None
    needs_no_check: bool | None = None


@cached
def _findings(*signature: Hashable) -> _Findings:
    return _Findings()


class AxesOp(TensorOp):
    """An op with one tensor result, whose type may list its axes in any order."""

    result = result_def(TensorType)
    traits = traits_def(Pure())
    ONLY_MOVES: ClassVar[bool] = False
    """Whether its elements are its operands', bit for bit, so that they may be of a storage type."""

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue],
        result: TensorType | Sequence[str] | None = None,
        /,
        **properties: Attribute,
    ) -> Self:
        """Build and verify an op. A result type that the operands imply can be just an order, or None."""
        wanted = result if result is None or isinstance(result, TensorType) else tuple(result)
        known = _findings(cls, wanted, *[x.type for x in operands], *properties.items())
        if known.verified_type is not None:
            return cls.create(operands=operands, result_types=[known.verified_type], properties=properties)
        declared = result if isinstance(result, TensorType) else operands[-1].type
        op = cls.create(operands=operands, result_types=[declared], properties=properties)
        try:
            if not isinstance(result, TensorType):
                inferred = op.infer()
                lengths = inferred.lengths
                ordered = (
                    inferred
                    if result is None
                    else TensorType.of({n: lengths[n] for n in result}, inferred.dtype)
                )
                Rewriter.replace_value_with_new_type(op.results[0], ordered)
            op.verify_()
        except VerifyException:
            op.drop_all_references()
            raise
        known.verified_type = op.type
        return op

    @property
    def needs_no_check(self) -> bool:
        known = _findings(type(self), self.type, *self.input_types, *self.properties.items())
        if known.needs_no_check is None:
            known.needs_no_check = super().needs_no_check
        return known.needs_no_check

    @property
    def can_fail(self) -> bool:
        """Whether some values of its operands fail the call. Its meaning then raises a `ValueFailure`."""
        return False

    @property
    def type(self) -> TensorType:
        return type_of(self.results[0])

    @property
    def input_types(self) -> list[TensorType]:
        return [type_of(operand) for operand in self.operands]

    def infer(self) -> TensorType:
        """The type rule: the result's type, up to the order of its axes.

        It and the requirements may read only types and properties, since their outcome is cached.
        """
        raise NotImplementedError

    def requirements(self) -> Iterator[Requirement]:
        """What the lengths must satisfy. By default, axes of one name have one length."""
        return agreement(self.input_types)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        """The result by NumPy, given the symbols' values. It is broadcast to the result's type."""
        raise NotImplementedError

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        """The derivative: what the result's cotangent adds to that of one float operand, or None for zero.

        The caller sums it over the axes that the operand lacks, and broadcasts it along those that it lacks.
        """
        raise NotImplementedError

    def evaluate(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Array:
        named = [Named(values, type.names) for values, type in zip(inputs, self.input_types, strict=True)]
        with np.errstate(all="ignore"):
            values = self.meaning(named, lengths).aligned(self.type.names).astype(self.type.dtype, copy=False)
        return np.broadcast_to(values, [evaluate(length, lengths) for length in self.type.shape])

    def all_requirements(self) -> Iterator[Requirement]:
        yield from self.requirements()
        inferred = self.infer().lengths
        for name, length in self.type.data.axes:
            if not is_nonnegative(length):
                yield Requirement.not_negative(name, length)
            if length != inferred[name]:
                message = f"axis '{name}' of the result has length {inferred[name]}, not {length}"
                yield Requirement.equal(length, inferred[name], message)

    def check_types(self) -> None:
        for dtype in () if self.ONLY_MOVES else (type.dtype for type in (self.type, *self.input_types)):
            if dtype in CODED:
                raise VerifyException(f"{NAMES[dtype]} is for storage alone; read its bits with axes.bitcast")
        inferred = self.infer()
        if inferred.dtype != self.type.dtype or set(inferred.names) != set(self.type.names):
            raise VerifyException(f"the result is {inferred.brief()}, but is declared {self.type.brief()}")


def union(types: Iterable[TensorType]) -> dict[str, Length]:
    """The axes of all the types, in order of first appearance. A fixed length wins over a free one."""
    lengths: dict[str, Length] = {}
    for type in types:
        for name, length in type.data.axes:
            if name not in lengths or (isinstance(length, int) and not isinstance(lengths[name], int)):
                lengths[name] = length
    return lengths


def without(lengths: Mapping[str, Length], names: Sequence[str]) -> dict[str, Length]:
    return {name: length for name, length in lengths.items() if name not in names}


def agreement(types: Sequence[TensorType], but: Sequence[str] = ()) -> Iterator[Requirement]:
    first: dict[str, TensorType] = {}
    for type in types:
        for name, length in type.data.axes:
            other = first.setdefault(name, type)
            if name not in but and other is not type and other.lengths[name] != length:
                yield Requirement.equal(
                    length,
                    other.lengths[name],
                    f"axis '{name}' has different lengths in {other.brief()} and {type.brief()}; "
                    "if these are different axes, rename one",
                )


def check_axes(names: Sequence[str], type: TensorType) -> None:
    """Each name is an axis of `type`, and is listed once."""
    for position, name in enumerate(names):
        if name not in type.names:
            raise VerifyException(f"{type.brief()} has no axis '{name}'")
        if name in names[:position]:
            raise VerifyException(f"axis '{name}' is listed twice")
