"""The loops and branches of the axes level. A body may use any value that is defined before its op."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_attr_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import Axis, NamesAttr, TextAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, evaluate
from ngraph.dialects.tensor_axes.base import (
    Requirement,
    TensorOp,
    TensorType,
    check_axes,
    type_of,
    without,
)
from ngraph.dialects.tensor_axes.effects import PureUnlessEffect
from ngraph.dialects.tensor_axes.views import RenameOp
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.support.dtypes import BOOL, Array
from ngraph.support.third_party.xdsl_ops import op_definition

RunRegion: TypeAlias = Callable[[Region, Sequence[Array]], Sequence[Array]]
"""The interpreter's callback that runs a body on some arguments, and returns what the body yields."""


@op_definition
class YieldOp(Op):
    """The terminator of the body of a loop or a branch, with the values that the body gives.

    Example: `axes.yield %a, %b`
    """

    name = "axes.yield"
    values = var_operand_def(TensorType)
    traits = traits_def(IsTerminator())
    assembly_format = syntax("%values attr-dict")


def yielded(region: Region) -> Sequence[SSAValue]:
    """Return the operands of the `axes.yield` that ends a body."""
    last = region.block.last_op
    if not isinstance(last, YieldOp):
        raise VerifyException("its body must end with axes.yield")
    return last.operands


def check_same_types(what: str, found: Sequence[Attribute], expected: Sequence[Attribute]) -> None:
    """Check that two lists of types are equal. `what` names the values in the error."""

    def listed(types: Sequence[Attribute]) -> str:
        return ", ".join(type.brief() if isinstance(type, TensorType) else str(type) for type in types)

    if tuple(found) != tuple(expected):
        raise VerifyException(f"{what} must be ({listed(expected)}), not ({listed(found)})")


def _check_condition(condition: SSAValue) -> None:
    check_same_types("the condition", [condition.type], [TensorType.of({}, BOOL)])


def _types(values: Sequence[SSAValue]) -> list[Attribute]:
    return [value.type for value in values]


class ControlOp(TensorOp):
    """The base of a loop or a branch."""

    outputs = var_result_def(TensorType)
    traits = traits_def(PureUnlessEffect())

    def run(
        self, inputs: Sequence[Array], lengths: Mapping[str, int], run_region: RunRegion
    ) -> Sequence[Array]:
        """Compute the results with NumPy. `lengths` has the value of each symbol."""
        raise NotImplementedError


def captured_values(op: Operation) -> list[SSAValue]:
    """Return the values from outside an op that its bodies use, in order of first use."""
    defined_inside: set[SSAValue] = set()
    used: dict[SSAValue, None] = {}  # The dict serves as an ordered set.
    for inner in op.walk():
        defined_inside.update(inner.results)
        for region in inner.regions:
            defined_inside.update(arg for block in region.blocks for arg in block.args)
        if inner is not op:
            used |= {x: None for x in inner.operands if x not in defined_inside}
    return list(used)


@irdl_attr_definition
class AxisAttr(TextAttr[Axis]):
    """One axis with its length, such as `[T:10]`."""

    name = "axes.axis"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Axis:
        with parser.in_square_brackets():
            return Axis.parse(parser)

    def spelling(self) -> str:
        return f"[{self.data}]"

    def map_lengths(self, change: Callable[[Length], Length]) -> Self:
        return self.new(Axis(self.data.name, change(self.data.length)))


@op_definition
class ScanOp(ControlOp):
    """A loop over one axis, which carries values from step to step and stacks each step's outputs.

    Example: `axes.scan [T:10] carrying (%h) reading (%xs) { ^bb0(%h: ..., %x: ...): ... axes.yield %h2, %y }`

    The body takes the carried values, and one slice of each tensor that is read. It yields the next carried
    values, and then any outputs. The results are the last carried values, and then the outputs stacked along
    the axis. With `reverse`, the steps run from the last position to the first.
    """

    name = "axes.scan"
    steps = prop_def(AxisAttr)
    reverse = opt_prop_def(UnitAttr)
    carried = var_operand_def(TensorType)
    read = var_operand_def(TensorType)
    body = region_def("single_block")
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    assembly_format = syntax(
        "$steps (`reverse` $reverse^)? `carrying` ` ` `(` %carried `)` `reading` ` ` `(` %read `)` $body "
        "attr-dict `:` type($outputs)"
    )

    @staticmethod
    def of(
        steps: Axis, carried: Sequence[SSAValue], read: Sequence[SSAValue], body: Region, reverse: bool
    ) -> ScanOp:
        stacks = [stacked(steps, type_of(y)) for y in yielded(body)[len(carried) :]]
        return ScanOp.build(
            operands=[carried, read],
            result_types=[[*_types(carried), *stacks]],
            properties={"steps": AxisAttr(steps), "reverse": UnitAttr() if reverse else None},
            regions=[body],
        )

    def check_types(self) -> None:
        along = self.steps.data.name
        carried_count = len(self.carried)
        values = yielded(self.body)
        slices = []
        for type in map(type_of, self.read):
            check_axes([along], type)
            slices.append(unstacked(along, type))
        check_same_types("the body's arguments", self.body.block.arg_types, [*self.carried.types, *slices])
        check_same_types("the next carried values", _types(values[:carried_count]), self.carried.types)
        stacks = [stacked(self.steps.data, type_of(y)) for y in values[carried_count:]]
        check_same_types("the results", self.result_types, [*self.carried.types, *stacks])

    def all_requirements(self) -> Iterator[Requirement]:
        along, count = self.steps.data
        yield Requirement.not_negative(along, count)
        for type in map(type_of, self.read):
            message = f"the scan takes {count} steps, but reads {type.brief()}"
            yield Requirement.equal(type.lengths[along], count, message)

    def run(
        self, inputs: Sequence[Array], lengths: Mapping[str, int], run_region: RunRegion
    ) -> Sequence[Array]:
        along, step_count = self.steps.data
        carried_count = len(self.carried)
        carried = inputs[:carried_count]
        sequences = [
            np.moveaxis(array, type_of(operand).names.index(along), 0)
            for array, operand in zip(inputs[carried_count:], self.read, strict=True)
        ]
        stacks = []
        for type in map(type_of, self.outputs[carried_count:]):
            shape = [evaluate(length, lengths) for length in type.shape]
            stacks.append(np.empty(shape, type.dtype))

        steps = range(evaluate(step_count, lengths))
        for step in reversed(steps) if self.reverse else steps:
            slices = [sequence[step, ...] for sequence in sequences]
            results = run_region(self.body, [*carried, *slices])
            carried = results[:carried_count]
            for stack, y in zip(stacks, results[carried_count:], strict=True):
                stack[step] = y
        return [*carried, *stacks]


def stacked(steps: Axis, type: TensorType) -> TensorType:
    """Return the type that a scan's output has once it is stacked, with the axis of steps first."""
    if steps.name in type.names:
        raise VerifyException(f"cannot stack {type.brief()} along '{steps.name}', which it already has")
    return TensorType.of(dict([steps]) | type.lengths, type.dtype)


def unstacked(along: str, type: TensorType) -> TensorType:
    """Return the type of one step's slice of a tensor that a scan reads."""
    return TensorType.of(without(type.lengths, [along]), type.dtype)


def stack_of(scan: ScanOp, value: SSAValue) -> tuple[SSAValue, dict[str, str]]:
    """Return a tensor outside a scan that holds what a value in its body is at every step.

    Also return the name that each of the value's axes has in that tensor. Unless the scan already reads or
    stacks the value, it gains a result for it, in place, so that its other results stay valid.
    """
    along = scan.steps.data.name
    carried_count = len(scan.carried)
    names = {name: name for name in type_of(value).names}
    slices = (*scan.body.block.args[carried_count:], *yielded(scan.body)[carried_count:])
    wholes = (*scan.read, *scan.results[carried_count:])
    for piece, whole in zip(slices, wholes, strict=True):
        if piece is value:
            return whole, names

    terminator = scan.body.block.last_op
    assert terminator is not None
    if along in names:  # The value has an axis that is named like the axis of steps.
        names[along] = fresh_name(along, names)
        rename = RenameOp.make([value], old=NamesAttr((along,)), new=NamesAttr((names[along],)))
        Rewriter.insert_op(rename, InsertPoint.before(terminator))
        value = rename.result
    terminator.operands = [*terminator.operands, value]
    stack = OpResult(stacked(scan.steps.data, type_of(value)), scan, len(scan.results))
    scan.results = SSAValues([*scan.results, stack])
    return stack, names


@op_definition
class WhileOp(ControlOp):
    """A loop that runs for as long as a bool scalar is true.

    Example: `axes.while %go carrying (%x) { ^bb0(%x: ...): ... axes.yield %go2, %x2 }`

    The body takes the carried values. It yields the next condition, and then the next carried values. The
    results are the last carried values.
    """

    name = "axes.while"
    condition = operand_def(TensorType)
    carried = var_operand_def(TensorType)
    body = region_def("single_block")
    assembly_format = syntax("%condition `carrying` ` ` `(` %carried `)` $body attr-dict `:` type($outputs)")

    def check_types(self) -> None:
        _check_condition(self.condition)
        check_same_types("the body's arguments", self.body.block.arg_types, self.carried.types)
        check_same_types(
            "the next condition and carried values", _types(yielded(self.body)), self.operand_types
        )
        check_same_types("the results", self.result_types, self.carried.types)

    def run(
        self, inputs: Sequence[Array], lengths: Mapping[str, int], run_region: RunRegion
    ) -> Sequence[Array]:
        condition, *carried = inputs
        while condition:
            condition, *carried = run_region(self.body, carried)
        return carried


@op_definition
class IfOp(ControlOp):
    """A branch on a bool scalar, whose results are the values that the chosen body yields.

    Example: `axes.if %condition { ... axes.yield %a } else { ... axes.yield %b }`
    """

    name = "axes.if"
    condition = operand_def(TensorType)
    then = region_def("single_block")
    otherwise = region_def("single_block")
    assembly_format = syntax("%condition $then `else` $otherwise attr-dict `:` type($outputs)")

    def check_types(self) -> None:
        _check_condition(self.condition)
        for region in self.regions:
            check_same_types("the body's arguments", region.block.arg_types, [])
            check_same_types("what each body yields", _types(yielded(region)), self.result_types)

    def run(
        self, inputs: Sequence[Array], lengths: Mapping[str, int], run_region: RunRegion
    ) -> Sequence[Array]:
        return run_region(self.then if inputs[0] else self.otherwise, [])
