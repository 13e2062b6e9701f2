"""Lengths that depend on values, and the conditions on lengths that each call checks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, Region
from xdsl.irdl import irdl_op_definition, operand_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.syntax import syntax
from ngraph.dialects.tensor_axes.base import Requirement, TensorOp, TensorType, type_of
from ngraph.dialects.tensor_axes.control import IfOp
from ngraph.dialects.tensors import MAX_MEASURED, Measuring, measured_in
from ngraph.support.dtypes import I64
from ngraph.support.lengths import Length, from_atom, maximum, names, terms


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
    complaint = prop_def(StringAttr)
    assembly_format = "$slack `at_least_zero` `else` $complaint attr-dict"

    def all_requirements(self) -> Iterator[Requirement]:
        yield Requirement(self.slack.data, self.complaint.data)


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
            sizes = [type_of(y).size for y in op.results] if measured and isinstance(op, TensorOp) else []
            checks = [check for size in sizes if names(size) & measured for check in _addressable(size)]
            if isinstance(op, TensorOp) and not op.needs_no_check:
                checks += op.all_requirements()
            for check in checks:
                if not check.is_proven:
                    used = names(check.slack)
                    gate = next(g for g in reversed(gates) if isinstance(g, Region) or g.symbol in used)
                    found.setdefault(gate, {}).setdefault(check.slack, (op, check.complaint))
            for inner in op.regions:
                visit(inner, [*gates, inner] if isinstance(op, IfOp) else gates)

    visit(body, [body])
    return found


def _addressable(size: Length) -> Iterator[Requirement]:
    """Factor by factor, so that no check overflows once those before it hold."""
    for atoms, coefficient in terms(size):
        room: Length = MAX_MEASURED // abs(coefficient)
        for atom in atoms:
            for argument in atom.args:
                yield from _addressable(argument)
            if len(atoms) > 1 or abs(coefficient) > 1:
                yield Requirement.at_most(from_atom(atom), room, "the result has too many elements")
                room //= maximum(from_atom(atom), 1)
