"""`ngraph verify`, which reports whether a compiled model agrees with the reference, and if not, where."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from xdsl.ir import BlockArgument, Operation, SSAValue

from ngraph.backends.reference.nan_origins import Origin, find_nan_origin
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import location_prefix
from ngraph.dialects.functions import argument_names, functions, name_attrs, updated_arguments
from ngraph.runtime.inspection.verify.bisection import Cut, first_difference
from ngraph.runtime.inspection.verify.comparison import Comparison, Outcome, ResultComparison
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.reference import ReferenceRunner
from ngraph.runtime.signature import describe
from ngraph.runtime.specialization import flatten_inputs
from ngraph.support.dtypes import U64, kind_of
from ngraph.support.terminal import printable
from ngraph.transforms.axes.differentiate import Differentiate


def verify(model: Model, comparison: Comparison) -> bool:
    """Print the findings, and tell whether every output agrees with the reference and none holds a NaN."""
    program, lengths, comparison = _pure_program(model, comparison)
    outcome = comparison.run(program)
    if outcome.device_failure and outcome.reference_failure:
        raise outcome.reference_failure  # The inputs are at fault, not the compiler.
    # If a run-time check failed on one side, there are no results, and this prints nothing.
    for spec, result in zip(program.outputs, outcome.results, strict=False):
        tensor = describe(result.want.dtype, result.want.shape)
        print(f"{printable(spec.name)}: {tensor} {_verdict(result)}")

    # Bisect for the shortest prefix of the program, a `Cut`, whose live values differ from the reference's.
    if outcome.differs:
        cut = first_difference(program, outcome, comparison, _print_progress)
        _print_lines(_report_difference(program, cut))

    holds_nan = any(_count_nans(result) for result in outcome.results)
    if holds_nan:
        reference = ReferenceRunner(program, comparison.reference_options)
        origin = find_nan_origin(reference.interpreter, comparison.inputs, lengths)
        assert origin is not None  # The NaNs that were counted are the reference's own.
        _print_lines(_report_nan(program, origin))
    return not (outcome.differs or holds_nan)


def _pure_program(model: Model, comparison: Comparison) -> tuple[Program, Mapping[str, int], Comparison]:
    """Return the program that the model would run on the comparison's inputs, in a form that can be cut.

    Its gradients are expanded into ops. Its variables and the call's number become plain inputs, and the
    variables' new values plain outputs. Also return the values of its dynamic dimensions, and a comparison
    that feeds those further inputs.
    """
    program, lengths = model.program_for(comparison.inputs)
    module = program.module.clone()
    if program.takes_call_number or program.state:
        function = functions(module)[0]
        input_names = argument_names(program.function)
        output_names = [spec.name for spec in program.outputs]
        output_names += [f"{input_names[i]} afterwards" for i in updated_arguments(function) if i is not None]
        # Replacing the attributes with bare names drops the `ng.call` and `ng.updates` marks.
        function.arg_attrs = name_attrs(input_names)
        function.res_attrs = name_attrs(output_names)
    Differentiate().run(module)

    inputs = list(flatten_inputs(comparison.inputs))
    if program.takes_call_number:
        # The call's number seeds the random numbers. Both sides get the same one, 0.
        inputs.append(np.zeros((), U64))
    inputs += program.state
    return Program(module, program.weights), lengths, replace(comparison, inputs=inputs)


def _print_lines(lines: Iterator[str]) -> None:
    for line in lines:
        print(printable(line))


def _print_progress(count: int, total: int, op: Operation) -> None:
    print(
        f"Comparing up to op {count} of {total}: {printable(location_prefix(op))}{op.name}", file=sys.stderr
    )


def _count_nans(result: ResultComparison) -> int:
    """Count the NaNs in the reference's array. Only a NaN is unequal to itself."""
    return int(np.count_nonzero(result.want != result.want))


def _verdict(result: ResultComparison) -> str:
    """Return a phrase such as "agrees (error 0, tolerance 0.0001)"."""
    verdict = f"{'differs' if result.differs else 'agrees'} ({_describe_error(result)})"
    nans = _count_nans(result)
    if nans:
        verdict += f", and is NaN in {nans} of {result.want.size} elements"
    return verdict


def _describe_error(result: ResultComparison) -> str:
    if result.got.shape != result.want.shape:
        return f"the compiled model gives the shape {list(result.got.shape)}"
    if kind_of(result.want.dtype) != "f":
        return f"{np.count_nonzero(result.got != result.want)} of {result.want.size} elements are unequal"
    if np.isinf(result.error):
        return "a NaN or an infinity is out of place"
    return f"error {result.error:.2g}, tolerance {result.tolerance:g}"


def _report_difference(program: Program, cut: Cut) -> Iterator[str]:
    """Yield the lines that describe the shortest prefix of the program that goes wrong."""
    yield "The first difference:"
    if not cut.outcome.results:  # A run-time check failed on one device only.
        yield f"  {location_prefix(cut.op)}{cut.op.name}"
        yield from _report_failed_checks(cut.outcome)
        return

    compared = zip(cut.live_values, cut.outcome.results, strict=True)
    value, result = next((value, result) for value, result in compared if result.differs)
    yield f"  {_describe_value(program, value)}"
    # The value agreed in a shorter cut, so it goes wrong only when it is compiled with the later op.
    if value.owner is not cut.op:
        yield f"  but only in a program that goes on to {location_prefix(cut.op)}{cut.op.name}"
    yield f"  {_describe_error(result)}"
    if result.got.shape == result.want.shape:
        index = result.worst
        yield f"  at {list(index)}: compiled {result.got[index]!s}, reference {result.want[index]!s}"


def _report_failed_checks(outcome: Outcome) -> Iterator[str]:
    for name, failure in (("compiled", outcome.device_failure), ("reference", outcome.reference_failure)):
        yield f"  {name}: fails with {failure}" if failure else f"  {name}: passes every check"


def _report_nan(program: Program, origin: Origin) -> Iterator[str]:
    yield "The first NaN that reaches an output comes from:"
    yield f"  {_describe_value(program, origin.value)}"
    if origin.infinity:
        yield "It is made from an infinity, which comes from:"
        yield f"  {_describe_value(program, origin.infinity.value)}"


def _describe_value(program: Program, value: SSAValue) -> str:
    """Return a value's definition, as in `m.mlir:4:1: %c = axes.tanh : <A:?, f32>`."""
    type = axes.type_of(value).brief()
    if isinstance(value, BlockArgument):
        return f"input '{program.inputs[value.index].name}' : {type}"
    op = value.owner
    assert isinstance(op, Operation)
    if isinstance(op, axes.WeightOp):
        return f"{location_prefix(op)}{op.name} '{op.key.data}' : {type}"
    assignment = f"%{value.name_hint} = " if value.name_hint else ""
    return f"{location_prefix(op)}{assignment}{op.name} : {type}"
