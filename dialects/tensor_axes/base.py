"""The tensor type of the axes level, and the base classes of its ops.

An op with one result defines its type rule (`infer`), its conditions on lengths (`requirements`), its
reference implementation in NumPy (`meaning`) and its VJP (`pull_back`).
"""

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

from ngraph.dialects.attributes import TextAttr
from ngraph.dialects.symbolic.lengths import Length, cached, evaluate, is_nonnegative, minimum, substitute
from ngraph.dialects.tensors import NamedTensorType, check_integers, check_length
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import NAMES, STORAGE_DTYPES, Array

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@irdl_attr_definition
class TensorType(NamedTensorType):
    """A pure tensor value. The order of its axes is what a caller sees, and says nothing of memory."""

    name = "axes.tensor"
    has_storage_types = True


def type_of(value: SSAValue) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def tensor_syntax(pattern: str) -> str:
    """Return the assembly format of an op that is written as `pattern`, a colon and its result's type."""
    return syntax(f"{pattern} attr-dict `:` type($result)")


class Requirement(NamedTuple):
    """A condition on lengths. The verifier decides it if it can; otherwise it becomes a shape guard."""

    slack: Length
    """An expression that is at least zero exactly when the condition holds."""
    message: str

    @staticmethod
    def equal(a: Length, b: Length, message: str) -> Requirement:
        """Return the requirement that `a == b`."""
        return Requirement(minimum(a - b, b - a), message)

    @staticmethod
    def at_most(a: Length, b: Length, message: str) -> Requirement:
        """Return the requirement that `a <= b`."""
        return Requirement(b - a, message)

    @staticmethod
    def not_negative(axis: str, length: Length) -> Requirement:
        return Requirement.at_most(0, length, f"axis '{axis}' would have a negative length, {length}")

    @property
    def is_proven(self) -> bool:
        """Whether the condition holds for all values of the symbols."""
        return is_nonnegative(self.slack)

    @property
    def is_refuted(self) -> bool:
        """Whether the condition fails for all values of the symbols."""
        return is_nonnegative(-1 - self.slack)


@dataclass(frozen=True)
class Named:
    """A NumPy array with named axes, which is what the ops' NumPy meanings take and return."""

    values: Array
    names: tuple[str, ...]

    def aligned(self, names: Sequence[str]) -> Array:
        """Return the values with their axes in the given order, and a length of 1 for each that they lack."""
        order = [self.names.index(name) for name in names if name in self.names]
        missing = tuple(i for i, name in enumerate(names) if name not in self.names)
        return np.expand_dims(self.values.transpose(order), missing)

    def axes(self, names: Iterable[str]) -> tuple[int, ...]:
        """Return NumPy's axis number for each name."""
        return tuple(map(self.names.index, names))

    def others(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the names of this array's axes, without the given ones."""
        return tuple(name for name in self.names if name not in names)


class TensorOp(Op):
    """The base of every op of the dialect except `axes.yield`."""

    def all_requirements(self) -> Iterator[Requirement]:
        """Yield every condition that this op puts on lengths."""
        return iter(())

    @property
    def needs_no_check(self) -> bool:
        """Whether every requirement is proven, so that rewriting the op away loses no shape guard."""
        return all(requirement.is_proven for requirement in self.all_requirements())

    def lengths_used(self) -> list[Length]:
        """Return every length in the results' types and in the properties."""
        found = [length for result in self.results for length in type_of(result).shape]

        def record(length: Length) -> Length:
            found.append(length)
            return length

        self.mapped_properties(record)
        return found

    def mapped_properties(self, change: Callable[[Length], Length]) -> dict[str, Attribute]:
        """Return a copy of the properties, with `change` applied to each length in them."""
        return {
            name: value.map_lengths(change) if isinstance(value, TextAttr) else value
            for name, value in self.properties.items()
        }

    def check_types(self) -> None:
        """Verify the axis names and element types of the operands and results. Requirements cover lengths."""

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
    """Iterate over a snapshot of the axes-level ops at any depth in `root`, in the order of their text."""
    return iter(ops_of(TensorOp, root))


def substitute_lengths(root: Operation, symbols: Mapping[str, Length]) -> None:
    """Replace symbols throughout an op and its regions, in place."""
    for op in root.walk():
        if isinstance(op, TensorOp):
            op.properties = op.mapped_properties(lambda length: substitute(length, symbols))
        arguments = [arg for region in op.regions for arg in region.block.args]
        for value in (*op.results, *arguments):
            old = type_of(value)
            lengths = {name: substitute(length, symbols) for name, length in old.data.axes}
            Rewriter.replace_value_with_new_type(value, TensorType.of(lengths, old.dtype))


@dataclass
class _SignatureFacts:
    """Cached facts about all the ops of one class that have the same types and properties."""

    verified_type: TensorType | None = None
    needs_no_check: bool | None = None


@cached
def _facts_for(*signature: Hashable) -> _SignatureFacts:
    """Return the record that all ops with this signature share. It starts empty, and callers fill it in."""
    return _SignatureFacts()


class AxesOp(TensorOp):
    """The base of a pure op with one tensor result, whose type may list its axes in any order."""

    result = result_def(TensorType)
    traits = traits_def(Pure())
    ONLY_MOVES: ClassVar[bool] = False
    """Whether the op only copies its operands' elements, bit for bit, and so accepts storage types.

    Those are the narrow types, such as i4, that are stored but never computed in.
    """

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue],
        result: TensorType | Sequence[str] | None = None,
        /,
        **properties: Attribute,
    ) -> Self:
        """Create and verify an op, without inserting it anywhere.

        `result` is the result's type. Where the operands imply that type, it may instead be just the order of
        the axes, or None for the type rule's own order.
        """
        wanted = result if result is None or isinstance(result, TensorType) else tuple(result)
        # An op that has the signature of one made before needs neither inference nor verification.
        facts = _facts_for(cls, wanted, *[x.type for x in operands], *properties.items())
        if facts.verified_type is not None:
            return cls.create(operands=operands, result_types=[facts.verified_type], properties=properties)
        # The type rule is a method, so the op first needs some result type, even if only a placeholder.
        declared = result if isinstance(result, TensorType) else operands[-1].type
        op = cls.create(operands=operands, result_types=[declared], properties=properties)
        try:
            if not isinstance(result, TensorType):
                op._infer_result_type(order=result)
            op.verify_()
        except VerifyException:
            op.drop_all_references()
            raise
        facts.verified_type = op.type
        return op

    def _infer_result_type(self, order: Sequence[str] | None) -> None:
        """Set the result's type by the type rule, with its axes in the given order if there is one."""
        inferred = self.infer()
        if order is not None:
            lengths = inferred.lengths
            inferred = TensorType.of({name: lengths[name] for name in order}, inferred.dtype)
        Rewriter.replace_value_with_new_type(self.results[0], inferred)

    @property
    def needs_no_check(self) -> bool:
        facts = _facts_for(type(self), self.type, *self.input_types, *self.properties.items())
        if facts.needs_no_check is None:
            facts.needs_no_check = super().needs_no_check
        return facts.needs_no_check

    @property
    def can_fail(self) -> bool:
        """Whether some values of the operands fail the call. `meaning` then raises a `ValueFailure`."""
        return False

    @property
    def type(self) -> TensorType:
        """The result's type."""
        return type_of(self.results[0])

    @property
    def input_types(self) -> list[TensorType]:
        return [type_of(operand) for operand in self.operands]

    def infer(self) -> TensorType:
        """Return the result's type, up to the order of its axes, or raise if the operands do not suit the op.

        This and `requirements` may read only types and properties, since their outcome is cached.
        """
        raise NotImplementedError

    def requirements(self) -> Iterator[Requirement]:
        """Yield the conditions on the operands' lengths. By default, axes of one name have one length."""
        return matching_lengths(self.input_types)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        """Compute the result with NumPy. `lengths` has the value of each symbol.

        The caller reorders, converts and broadcasts what is returned to the result's type.
        """
        raise NotImplementedError

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        """Build the VJP for the float operand at `position`, given the result's cotangent.

        Return the contribution to that operand's cotangent, or None if it is zero. The caller sums it over
        any axes that the operand lacks, and broadcasts it along any that only the operand has.
        """
        raise NotImplementedError

    def evaluate(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Array:
        """Run the op on plain arrays, whose axes are in the order of the operands' and the result's types."""
        named = [Named(values, type.names) for values, type in zip(inputs, self.input_types, strict=True)]
        with np.errstate(all="ignore"):
            result = self.meaning(named, lengths)
            values = result.aligned(self.type.names).astype(self.type.dtype, copy=False)
        return np.broadcast_to(values, [evaluate(length, lengths) for length in self.type.shape])

    def all_requirements(self) -> Iterator[Requirement]:
        yield from self.requirements()
        # The declared type may write a length differently from the type rule, as `8` for `?N`. The two must
        # then be equal at run time.
        inferred = self.infer().lengths
        for name, length in self.type.data.axes:
            if not is_nonnegative(length):
                yield Requirement.not_negative(name, length)
            if length != inferred[name]:
                message = f"axis '{name}' of the result has length {inferred[name]}, not {length}"
                yield Requirement.equal(length, inferred[name], message)

    def check_types(self) -> None:
        for type in (self.type, *self.input_types):
            if type.dtype in STORAGE_DTYPES and not self.ONLY_MOVES:
                name = NAMES[type.dtype]
                raise VerifyException(f"{name} is for storage alone; read its bits with axes.bitcast")
        inferred = self.infer()
        if inferred.dtype != self.type.dtype or set(inferred.names) != set(self.type.names):
            raise VerifyException(f"the result is {inferred.brief()}, but is declared {self.type.brief()}")


def union(types: Iterable[TensorType]) -> dict[str, Length]:
    """Return the axes of all the types, in order of first appearance. A static length beats a dynamic one."""
    lengths: dict[str, Length] = {}
    for type in types:
        for name, length in type.data.axes:
            if name not in lengths or (isinstance(length, int) and not isinstance(lengths[name], int)):
                lengths[name] = length
    return lengths


def without(lengths: Mapping[str, Length], names: Sequence[str]) -> dict[str, Length]:
    """Return some axes and their lengths, leaving out the named ones."""
    return {name: length for name, length in lengths.items() if name not in names}


def matching_lengths(types: Sequence[TensorType], ignoring: Sequence[str] = ()) -> Iterator[Requirement]:
    """Yield the requirements that axes of one name have the same length in all the types."""
    first_with_axis: dict[str, TensorType] = {}
    for type in types:
        for name, length in type.data.axes:
            other = first_with_axis.setdefault(name, type)
            if name not in ignoring and other is not type and other.lengths[name] != length:
                yield Requirement.equal(
                    length,
                    other.lengths[name],
                    f"axis '{name}' has different lengths in {other.brief()} and {type.brief()}; "
                    "if these are different axes, rename one",
                )


def check_axes(names: Sequence[str], type: TensorType) -> None:
    """Check that each name is an axis of `type`, and is listed only once."""
    for position, name in enumerate(names):
        if name not in type.names:
            raise VerifyException(f"{type.brief()} has no axis '{name}'")
        if name in names[:position]:
            raise VerifyException(f"axis '{name}' is listed twice")
