"""`ngraph verify`: says whether a compiled model agrees with the reference, and if not, where it fails."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from xdsl.ir import BlockArgument, Operation, SSAValue

from ngraph.backends.reference.nan_origins import Origin, nan_origin
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import place
from ngraph.dialects.functions import argument_names, functions, naming, updates
from ngraph.runtime.inspection.verify.bisection import Cut, first_difference
from ngraph.runtime.inspection.verify.comparison import Comparison, Gap, Outcome
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.reference import ReferenceRunner
from ngraph.runtime.signature import describe
from ngraph.runtime.specialization import tensors
from ngraph.support.dtypes import U64, kind_of
from ngraph.support.terminal import printable
from ngraph.transforms.axes.differentiate import Differentiate


def verify(model: Model, comparison: Comparison) -> bool:
    """Print the findings. True if every output agrees and none holds NaN."""
    program, lengths, comparison = _program(model, comparison)
    outcome = comparison.run(program)
    if outcome.device_failure and outcome.reference_failure:
        raise outcome.reference_failure
    for spec, gap in zip(program.outputs, outcome.gaps, strict=False):
        print(f"{printable(spec.name)}: {describe(gap.want.dtype, gap.want.shape)} {_verdict(gap)}")
    if outcome.differs:
        print(
            printable(
                "\n".join(_difference(program, first_difference(program, outcome, comparison, _announce)))
            )
        )
    if holds_nan := any(map(_nans, outcome.gaps)):
        reference = ReferenceRunner(program, comparison.reference_options)
        origin = nan_origin(reference.interpreter, comparison.inputs, lengths)
        assert origin is not None
        print(printable("\n".join(_birth(program, origin))))
    return not (outcome.differs or holds_nan)


def _program(model: Model, comparison: Comparison) -> tuple[Program, Mapping[str, int], Comparison]:
    """What an executable would run on these inputs, with its gradients written out as ops."""
    program, lengths = model.program_for(comparison.inputs)
    module = program.module.clone()
    if program.counts_calls or program.state:  # They become inputs, and the variables outputs too.
        function, names = functions(module)[0], argument_names(program.function)
        written = [f"{names[i]} afterwards" for i in updates(function) if i is not None]
        function.arg_attrs = naming(names)
        function.res_attrs = naming([*(spec.name for spec in program.outputs), *written])
    inputs = [*tensors(comparison.inputs), *[np.zeros((), U64)] * program.counts_calls, *program.state]
    Differentiate().run(module)
    return Program(module, program.weights), lengths, replace(comparison, inputs=inputs)


def _announce(count: int, total: int, op: Operation) -> None:
    print(f"Comparing up to op {count} of {total}: {printable(place(op))}{op.name}", file=sys.stderr)


def _nans(gap: Gap) -> int:
    return int(np.count_nonzero(gap.want != gap.want))


def _verdict(gap: Gap) -> str:
    nans = f", and is NaN in {_nans(gap)} of {gap.want.size} elements" if _nans(gap) else ""
    return f"{'differs' if gap.differs else 'agrees'} ({_error(gap)}){nans}"


def _error(gap: Gap) -> str:
    if gap.got.shape != gap.want.shape:
        return f"the compiled model gives the shape {list(gap.got.shape)}"
    if kind_of(gap.want.dtype) != "f":
        return f"{np.count_nonzero(gap.got != gap.want)} of {gap.want.size} elements are unequal"
    if np.isinf(gap.error):
        return "a NaN or an infinity is out of place"
    return f"error {gap.error:.2g}, tolerance {gap.tolerance:g}"


def _difference(program: Program, cut: Cut) -> Iterator[str]:
    yield "The first difference:"
    if not cut.outcome.gaps:
        yield f"  {place(cut.op)}{cut.op.name}"
        yield from _failures(cut.outcome)
        return
    value, gap = next(pair for pair in zip(cut.results, cut.outcome.gaps, strict=True) if pair[1].differs)
    yield f"  {_source(program, value)}"
    if value.owner is not cut.op:
        yield f"  but only in a program that goes on to {place(cut.op)}{cut.op.name}"
    yield f"  {_error(gap)}"
    if gap.got.shape == gap.want.shape:
        yield f"  at {list(gap.worst)}: compiled {gap.got[gap.worst]!s}, reference {gap.want[gap.worst]!s}"


def _failures(outcome: Outcome) -> Iterator[str]:
    for name, failure in (("compiled", outcome.device_failure), ("reference", outcome.reference_failure)):
        yield f"  {name}: {f'fails with {failure}' if failure else 'passes every check'}"


def _birth(program: Program, origin: Origin) -> Iterator[str]:
    yield "The first NaN that reaches an output comes from:"
    yield f"  {_source(program, origin.value)}"
    if origin.infinity:
        yield "It is made from an infinity, which comes from:"
        yield f"  {_source(program, origin.infinity.value)}"


def _source(program: Program, value: SSAValue) -> str:
    type = axes.type_of(value).brief()
    if isinstance(value, BlockArgument):
        return f"input '{program.inputs[value.index].name}' : {type}"
    op = value.owner
    assert isinstance(op, Operation)
    key = f" '{op.key.data}'" if isinstance(op, axes.WeightOp) else ""
    name = f"%{value.name_hint} = " if value.name_hint and not key else ""
    return f"{place(op)}{name}{op.name}{key} : {type}"
