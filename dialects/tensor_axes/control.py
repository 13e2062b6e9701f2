"""Loops and branches. A body may use any value defined before its op."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_attr_definition,
    irdl_op_definition,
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

from ngraph.dialects.attributes import Axis, NamesAttr, Spelled, fresh_name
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

RunRegion: TypeAlias = Callable[[Region, Sequence[Array]], Sequence[Array]]


@irdl_op_definition
class YieldOp(Op):
    """`axes.yield %a, %b` ends the body of a loop or a branch with its values."""

    name = "axes.yield"
    values = var_operand_def(TensorType)
    traits = traits_def(IsTerminator())
    assembly_format = syntax("%values attr-dict")


def yielded(region: Region) -> Sequence[SSAValue]:
    last = region.block.last_op
    if not isinstance(last, YieldOp):
        raise VerifyException("its body must end with axes.yield")
    return last.operands


def _check_types(what: str, found: Sequence[Attribute], expected: Sequence[Attribute]) -> None:
    def listed(types: Sequence[Attribute]) -> str:
        return ", ".join(type.brief() if isinstance(type, TensorType) else str(type) for type in types)

    if tuple(found) != tuple(expected):
        raise VerifyException(f"{what} must be ({listed(expected)}), not ({listed(found)})")


def _check_condition(condition: SSAValue) -> None:
    _check_types("the condition", [condition.type], [TensorType.of({}, BOOL)])


def _types(values: Sequence[SSAValue]) -> list[Attribute]:
    return [value.type for value in values]


class ControlOp(TensorOp):
    outputs = var_result_def(TensorType)
    traits = traits_def(PureUnlessEffect())

    def run(
        self, inputs: Sequence[Array], lengths: Mapping[str, int], run_region: RunRegion
    ) -> Sequence[Array]:
        """The NumPy meaning."""
        raise NotImplementedError


def captured(op: Operation) -> list[SSAValue]:
    """The values from outside that an op's bodies use."""
    inside: set[SSAValue] = set()
    used: dict[SSAValue, None] = {}
    for inner in op.walk():
        inside.update(inner.results, *(block.args for region in inner.regions for block in region.blocks))
        if inner is not op:
            used |= {x: None for x in inner.operands if x not in inside}
    return list(used)


@irdl_attr_definition
class AxisAttr(Spelled[Axis]):
    name = "axes.axis"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Axis:
        with parser.in_square_brackets():
            return Axis.parse(parser)

    def spelling(self) -> str:
        return f"[{self.data}]"

    def map_lengths(self, change: Callable[[Length], Length]) -> Self:
        return self.new(Axis(self.data.name, change(self.data.length)))


@irdl_op_definition
class ScanOp(ControlOp):
    """`axes.scan [T:10] carrying (%h) reading (%xs) { ^bb0(%h: ..., %x: ...): ... axes.yield %h2, %y }`

    The body takes the carried values and one slice of each that is read. It yields the next carried
    values and any others. The results are the last carried values, then the others stacked along the axis.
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
        along, count, values = self.steps.data.name, len(self.carried), yielded(self.body)
        slices = []
        for type in map(type_of, self.read):
            check_axes([along], type)
            slices.append(TensorType.of(without(type.lengths, [along]), type.dtype))
        _check_types("the body's arguments", self.body.block.arg_types, [*self.carried.types, *slices])
        _check_types("the next carried values", _types(values[:count]), self.carried.types)
        stacks = [stacked(self.steps.data, type_of(y)) for y in values[count:]]
        _check_types("the results", self.result_types, [*self.carried.types, *stacks])

    def all_requirements(self) -> Iterator[Requirement]:
        along, count = self.steps.data
        yield Requirement.not_negative(along, count)
        for type in map(type_of, self.read):
            message = f"the scan takes {count} steps, but reads {type.brief()}"
            yield Requirement.equal(type.lengths[along], count, message)

    def run(
        self, inputs: Sequence[Array], lengths: Mapping[str, int], run_region: RunRegion
    ) -> Sequence[Array]:
        (along, steps), count = self.steps.data, len(self.carried)
        carried = inputs[:count]
        read = [
            np.moveaxis(x, type_of(v).names.index(along), 0)
            for x, v in zip(inputs[count:], self.read, strict=True)
        ]
        types = map(type_of, self.outputs[count:])
        stacks = [np.empty([evaluate(n, lengths) for n in type.shape], type.dtype) for type in types]
        for step in range(evaluate(steps, lengths))[:: -1 if self.reverse else 1]:
            results = run_region(self.body, [*carried, *(x[step, ...] for x in read)])
            carried = results[:count]
            for stack, y in zip(stacks, results[count:], strict=True):
                stack[step] = y
        return [*carried, *stacks]


def stacked(steps: Axis, type: TensorType) -> TensorType:
    if steps.name in type.names:
        raise VerifyException(f"cannot stack {type.brief()} along '{steps.name}', which it already has")
    return TensorType.of(dict([steps]) | type.lengths, type.dtype)


def stack_of(scan: ScanOp, value: SSAValue) -> tuple[SSAValue, dict[str, str]]:
    """Every step's value of something in a scan's body, and the name that each of its axes has there.

    If the scan neither reads nor stacks it yet, it is made to, in place, so that its other results stay.
    """
    along, count, last = scan.steps.data.name, len(scan.carried), scan.body.block.last_op
    names = {name: name for name in type_of(value).names}
    wholes = (*scan.read, *scan.results[count:])
    for piece, whole in zip(
        (*scan.body.block.args[count:], *yielded(scan.body)[count:]), wholes, strict=True
    ):
        if piece is value:
            return whole, names
    assert last is not None
    if along in names:
        names[along] = fresh_name(along, names)
        rename = RenameOp.make([value], old=NamesAttr((along,)), new=NamesAttr((names[along],)))
        Rewriter.insert_op(rename, InsertPoint.before(last))
        value = rename.result
    last.operands = [*last.operands, value]
    stack = OpResult(stacked(scan.steps.data, type_of(value)), scan, len(scan.results))
    scan.results = SSAValues([*scan.results, stack])
    return stack, names


@irdl_op_definition
class WhileOp(ControlOp):
    """`axes.while %go carrying (%x) { ^bb0(%x: ...): ... axes.yield %go2, %x2 }`

    The body yields the next condition, and then the next carried values.
    """

    name = "axes.while"
    condition = operand_def(TensorType)
    carried = var_operand_def(TensorType)
    body = region_def("single_block")
    assembly_format = syntax("%condition `carrying` ` ` `(` %carried `)` $body attr-dict `:` type($outputs)")

    def check_types(self) -> None:
        _check_condition(self.condition)
        _check_types("the body's arguments", self.body.block.arg_types, self.carried.types)
        _check_types("the next condition and carried values", _types(yielded(self.body)), self.operand_types)
        _check_types("the results", self.result_types, self.carried.types)

    def run(
        self, inputs: Sequence[Array], lengths: Mapping[str, int], run_region: RunRegion
    ) -> Sequence[Array]:
        while inputs[0]:
            inputs = run_region(self.body, inputs[1:])
        return inputs[1:]


@irdl_op_definition
class IfOp(ControlOp):
    """`axes.if %condition { ... axes.yield %a } else { ... axes.yield %b }` runs one of its bodies."""

    name = "axes.if"
    condition = operand_def(TensorType)
    then = region_def("single_block")
    otherwise = region_def("single_block")
    assembly_format = syntax("%condition $then `else` $otherwise attr-dict `:` type($outputs)")

    def check_types(self) -> None:
        _check_condition(self.condition)
        for region in self.regions:
            _check_types("the body's arguments", region.block.arg_types, [])
            _check_types("what each body yields", _types(yielded(region)), self.result_types)

    def run(
        self, inputs: Sequence[Array], lengths: Mapping[str, int], run_region: RunRegion
    ) -> Sequence[Array]:
        return run_region(self.then if inputs[0] else self.otherwise, [])
