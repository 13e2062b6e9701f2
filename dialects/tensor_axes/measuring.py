"""Data-dependent dimensions, and the shape guards that each call must check.

A requirement that the verifier cannot prove becomes a guard. So does the absence of overflow, wherever a
length could exceed the 64 bits in which generated code computes it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, Region
from xdsl.irdl import operand_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.symbolic.lengths import (
    MAX_INTEGER,
    MAX_SYMBOL,
    Length,
    cached,
    from_atom,
    from_term,
    maximum,
    names,
    outer_atoms,
    terms,
)
from ngraph.dialects.tensor_axes.base import Requirement, TensorOp, TensorType, type_of
from ngraph.dialects.tensor_axes.control import IfOp
from ngraph.dialects.tensors import MAX_MEASURED, MeasureOpBase, measured_in
from ngraph.dialects.text.syntax import syntax
from ngraph.support.dtypes import I64
from ngraph.support.third_party.xdsl_ops import op_definition

_INT64_MAX = 2**63 - 1


@op_definition
class MeasureOp(TensorOp, MeasureOpBase):
    """The definition of a data-dependent dimension, which sets a symbol to an i64 for the rest of its block.

    Example: `axes.measure ?K = %count`

    A value that is negative fails the call.
    """

    name = "axes.measure"
    x = operand_def(TensorType)
    assembly_format = syntax("$length `=` %x attr-dict")

    def check_types(self) -> None:
        _ = self.symbol  # Reading this property verifies it.
        if self.x.type != TensorType.of({}, I64):
            raise VerifyException(f"takes one i64, not {type_of(self.x).brief()}")


@op_definition
class RequireOp(TensorOp):
    """A shape guard, which fails the call with a message if an expression of lengths is negative.

    Example: `axes.require ?N - 1 at_least_zero else "N must not be empty"`
    """

    name = "axes.require"
    slack = prop_def(LengthAttr)
    # The property's name is part of the stored format, since files in MLIR's generic form spell it out.
    message = prop_def(StringAttr, prop_name="complaint")
    assembly_format = "$slack `at_least_zero` `else` $complaint attr-dict"

    def all_requirements(self) -> Iterator[Requirement]:
        yield Requirement(self.slack.data, self.message.data)


GuardPoint: TypeAlias = Region | MeasureOp
"""A point at which shape guards run: on entering a function's body or a branch, or just after a measure."""


def unproven_requirements(body: Region) -> dict[GuardPoint, dict[Length, tuple[Operation, str]]]:
    """Return the shape guards of a function's body, grouped by the point at which they run.

    Each group maps an expression that must not be negative to the first op that needs that, and a message.
    A guard runs as early as it can: once its symbols are set, and its branch is taken.
    """
    guards: dict[GuardPoint, dict[Length, tuple[Operation, str]]] = {}
    measured = measured_in(body)

    def add_guards(op: TensorOp, points: Sequence[GuardPoint]) -> None:
        for requirement in _requirements(op, measured):
            if not requirement.is_proven:
                group = guards.setdefault(_earliest_point(requirement, points), {})
                group.setdefault(requirement.slack, (op, requirement.message))

    def visit(region: Region, points: Sequence[GuardPoint]) -> None:
        for op in region.ops:
            if isinstance(op, MeasureOp):
                points = [*points, op]
            if isinstance(op, TensorOp):
                add_guards(op, points)
            for inner in op.regions:
                # A branch is a guard point, so that its guards fail only calls that take it. A loop is not.
                visit(inner, [*points, inner] if isinstance(op, IfOp) else points)

    visit(body, [body])
    return guards


def _earliest_point(requirement: Requirement, points: Sequence[GuardPoint]) -> GuardPoint:
    """Return the earliest of the guard points passed so far at which a requirement can be checked."""
    # A guard moves back until it meets the start of its branch or function, or a measure that it uses.
    used = names(requirement.slack)
    return next(point for point in reversed(points) if isinstance(point, Region) or point.symbol in used)


def _requirements(op: TensorOp, measured: set[str]) -> Iterator[Requirement]:
    """Yield an op's unproven requirements, after those that keep their arithmetic within 64 bits.

    `measured` has the function's data-dependent symbols. A size that uses one has the tighter limit
    `MAX_MEASURED`, since such sizes are added up in the middle of a call.
    """
    own = []
    if not op.needs_no_check:
        own = [requirement for requirement in op.all_requirements() if not requirement.is_proven]
    if measured:
        for result in op.results:
            size = type_of(result).size
            if names(size) & measured:
                yield from _overflow_guards(size, MAX_MEASURED, "the result has too many elements")
    slacks = [requirement.slack for requirement in own]
    for length in (*op.lengths_used(), *slacks):
        if not isinstance(length, int) and _may_overflow(length):
            yield from _overflow_guards(
                length, MAX_INTEGER, "one of its lengths is too large to work out in 64 bits"
            )
    yield from own


@cached
def _may_overflow(length: Length) -> bool:
    """Tell whether a length, or any expression inside it, could fall outside 64 bits."""
    if _magnitude(length) > _INT64_MAX:
        return True
    return any(_may_overflow(argument) for atom in outer_atoms(length) for argument in atom.args)


@cached
def _magnitude(length: Length) -> int:
    """Return an upper bound on a length's absolute value, given that no symbol exceeds `MAX_SYMBOL`."""
    total = 0
    for atoms, coefficient in terms(length):
        # None of floordiv, mod, min and max gives more than its larger argument. A symbol has no arguments.
        factors = [max(map(_magnitude, atom.args), default=MAX_SYMBOL) for atom in atoms]
        total += abs(coefficient) * math.prod(factors)
    return total


@cached
def _overflow_guards(length: Length, limit: int, message: str) -> list[Requirement]:
    """Return requirements that hold each term of a length to a limit, and their sum to 64 bits.

    A term is checked factor by factor, so that no check overflows once those before it hold. For `3*a*b`
    they are `a <= limit // 3`, and then `b <= limit // 3 // a`.
    """
    guards = []
    term_budget = _budget_per_large_term(length)
    for atoms, coefficient in terms(length):
        room: Length = min(limit, term_budget) // abs(coefficient)
        is_product = len(atoms) > 1 or abs(coefficient) > 1
        for atom in atoms:
            for argument in atom.args:
                guards += _overflow_guards(argument, limit, message)
            absolute = maximum(from_atom(atom), -from_atom(atom))
            # A lone atom with a coefficient of 1 or -1 multiplies nothing, so it needs a guard only if its
            # own bound is too large.
            if is_product or _magnitude(absolute) > min(term_budget, MAX_INTEGER):
                guards.append(Requirement.at_most(absolute, room, message))
                room //= maximum(absolute, 1)
    return guards


def _budget_per_large_term(length: Length) -> int:
    """Return how large each term that may be large can be, if they share what the others leave of 64 bits."""
    parts = [from_term(term) for term in terms(length)]
    # A term counts as small if it is constant or cannot exceed `MAX_MEASURED`. Its whole bound is set aside.
    small = [_magnitude(part) for part in parts if isinstance(part, int) or _magnitude(part) <= MAX_MEASURED]
    large_count = len(parts) - len(small)
    return max(_INT64_MAX - sum(small), 0) // max(large_count, 1)
