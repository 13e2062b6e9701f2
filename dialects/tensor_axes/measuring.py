"""Lengths that depend on values, and the conditions on lengths that each call checks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, Region
from xdsl.irdl import irdl_op_definition, operand_def, prop_def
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
    terms,
)
from ngraph.dialects.tensor_axes.base import Requirement, TensorOp, TensorType, type_of
from ngraph.dialects.tensor_axes.control import IfOp
from ngraph.dialects.tensors import MAX_MEASURED, Measuring, measured_in
from ngraph.dialects.text.syntax import syntax
from ngraph.support.dtypes import I64


@irdl_op_definition
class MeasureOp(TensorOp, Measuring):
    """`axes.measure ?K = %count` sets a symbol to an i64 scalar, for the rest of its block.

    A value that is negative fails the call.
    """

    name = "axes.measure"
    x = operand_def(TensorType)
    assembly_format = syntax("$length `=` %x attr-dict")

    def check_types(self) -> None:
        _ = self.symbol
        if self.x.type != TensorType.of({}, I64):
            raise VerifyException(f"takes one i64, not {type_of(self.x).brief()}")


@irdl_op_definition
class RequireOp(TensorOp):
    """`axes.require ?N - 1 at_least_zero else "..."` fails the call unless its lengths satisfy that."""

    name = "axes.require"
    slack = prop_def(LengthAttr)
    # Stored files that are in the generic form spell out the name of this property.
    message = prop_def(StringAttr, prop_name="complaint")
    assembly_format = "$slack `at_least_zero` `else` $complaint attr-dict"

    def all_requirements(self) -> Iterator[Requirement]:
        yield Requirement(self.slack.data, self.message.data)


Gate: TypeAlias = Region | MeasureOp
"""Where checks are made: on entering a function's body or a branch, or once a symbol is set."""


def unproven_requirements(body: Region) -> dict[Gate, dict[Length, tuple[Operation, str]]]:
    """What to check at each gate, in order, with the first op that needs it."""
    found: dict[Gate, dict[Length, tuple[Operation, str]]] = {}
    measured = measured_in(body)

    def visit(region: Region, gates: Sequence[Gate]) -> None:
        for op in region.ops:
            if isinstance(op, MeasureOp):
                gates = [*gates, op]
            for check in _requirements(op, measured) if isinstance(op, TensorOp) else ():
                if not check.is_proven:
                    used = names(check.slack)
                    gate = next(g for g in reversed(gates) if isinstance(g, Region) or g.symbol in used)
                    found.setdefault(gate, {}).setdefault(check.slack, (op, check.message))
            for inner in op.regions:
                visit(inner, [*gates, inner] if isinstance(op, IfOp) else gates)

    visit(body, [body])
    return found


def _requirements(op: TensorOp, measured: set[str]) -> Iterator[Requirement]:
    """Generated code works in 64 bits, so an op's own come after those that keep that exact."""
    own = [] if op.needs_no_check else [check for check in op.all_requirements() if not check.is_proven]
    for y in op.results if measured else ():
        if names(size := type_of(y).size) & measured:
            yield from _bounded(size, MAX_MEASURED, "the result has too many elements")
    for length in (*op.lengths_used(), *(check.slack for check in own)):
        if not isinstance(length, int) and _may_overflow(length):
            yield from _bounded(length, MAX_INTEGER, "one of its lengths is too large to work out in 64 bits")
    yield from own


@cached
def _may_overflow(length: Length) -> bool:
    return _magnitude(length) >= 2**63 or any(
        _may_overflow(argument) for atoms, _ in terms(length) for atom in atoms for argument in atom.args
    )


@cached
def _magnitude(length: Length) -> int:
    """The most that it can be, either side of zero."""
    return sum(
        abs(coefficient) * math.prod(max(map(_magnitude, atom.args), default=MAX_SYMBOL) for atom in atoms)
        for atoms, coefficient in terms(length)
    )


def _bounded(length: Length, limit: int, message: str) -> Iterator[Requirement]:
    """Each term is held to a limit factor by factor, so that no check overflows once those before it hold."""
    # Their sum must fit too, so those that may be large share what the others leave.
    parts = list(map(from_term, terms(length)))
    small = [_magnitude(part) for part in parts if isinstance(part, int) or _magnitude(part) <= MAX_MEASURED]
    share = max(2**63 - 1 - sum(small), 0) // max(len(parts) - len(small), 1)
    for atoms, coefficient in terms(length):
        room: Length = min(limit, share) // abs(coefficient)
        for atom in atoms:
            for argument in atom.args:
                yield from _bounded(argument, limit, message)
            factor = maximum(from_atom(atom), -from_atom(atom))
            if len(atoms) > 1 or abs(coefficient) > 1 or _magnitude(factor) > min(share, MAX_INTEGER):
                yield Requirement.at_most(factor, room, message)
                room //= maximum(factor, 1)
