"""A model as one `.ngraph` file. docs/saving.md has the format, which every later release must read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from xdsl.dialects import func
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import CALL, argument_names, result_names, updated_arguments
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.dialects.text.io import to_text
from ngraph.runtime.formats.mlir_file import adapt, parse_model
from ngraph.runtime.formats.sealed_file import MALFORMED_JSON_ERRORS, damage_error, read_sealed, write_sealed
from ngraph.runtime.formats.tensor_file import check_bools
from ngraph.runtime.program import Program
from ngraph.runtime.signature import Shapes, TensorSpec
from ngraph.support.dtypes import U8, Array
from ngraph.support.errors import ArgumentError, NGraphError

# The names of the tensors that hold IR text. A program is "narrowed" if it fixes dimensions that its model
# declares dynamic. It may then have a fallback: a more general program, for the inputs that it rejects.
PROGRAM = "program"
FALLBACK = "fallback"
# The prefixes of the other tensors' names.
WEIGHT = "weight/"
VARIABLE = "variable/"


class NgraphFileContents(NamedTuple):
    """The contents of a `.ngraph` file."""

    program: Program
    """The program, with the variables' values as its `state`."""
    outputs: Sequence[TensorSpec]
    calls: int
    """The number of the next call, which seeds the program's random numbers."""


def write_saved(saved: NgraphFileContents, path: Path) -> None:
    program = saved.program
    tensors: dict[str, Array] = {}
    for name, part in ((PROGRAM, program), (FALLBACK, program.fallback)):
        if part is None:
            continue
        tensors[name] = _encode_text(part, f"cannot save to {path}")
        for key, values in _used_weights(part).items():
            tensors[WEIGHT + key] = values
    for (name, _), values in zip(_variable_types(program), program.state, strict=True):
        tensors[VARIABLE + name] = values

    # An output holds one tensor (True), nothing (False), or a sequence of so many tensors (a number).
    nesting = [True] * len(saved.outputs) if program.nesting is None else program.nesting
    outputs = [
        {"name": spec.name, "kind": spec.kind, "holds": holds}
        for spec, holds in zip(saved.outputs, nesting, strict=True)
    ]
    write_sealed(path, tensors, {"outputs": outputs, "narrowed": program.is_narrowed, "calls": saved.calls})


def _encode_text(program: Program, error_prefix: str) -> Array:
    """Return a program's IR as an array of UTF-8 bytes, after checking that it can be loaded again."""
    names = [*argument_names(program.function), *result_names(program.function), *program.weights]
    try:
        "".join(names).encode()  # A name with a lone surrogate would come back from the text changed.
    except UnicodeEncodeError as error:
        raise NGraphError(f"{error_prefix}: one of the model's names is not text: {error}") from None
    text = to_text(program.module)
    parse_model(text, error_prefix)  # A failure now is better than one after the original is gone.
    return np.frombuffer(text.encode(), U8)


def read_saved(
    file: BinaryIO, source: str, outputs: Sequence[str] | None, shapes: Shapes
) -> NgraphFileContents:
    """Read a `.ngraph` file, and apply `ng.load`'s `outputs` and `shapes`. Errors call the file `source`."""
    tensors, notes = read_sealed(file, source)

    def read_program(name: str, location: str) -> Program:
        module, value_names = parse_model(tensors[name].tobytes().decode(), location)
        program = _attach_values(Program(module, {}), tensors, notes, source)
        if outputs is not None and program.state:
            raise ArgumentError(
                f"outputs= cannot take a part of {source}, which writes its variables in every call; "
                "save a computation that has only those results"
            )
        adapt(program, value_names, outputs, shapes)
        # The nesting groups results into sequences and optionals. Outputs that are chosen by name are plain
        # tensors.
        nesting = program.nesting if outputs is None else None
        return replace(program, weights=_used_weights(program), nesting=nesting)

    # The helpers raise ValueError wherever the file's parts contradict each other.
    try:
        fallback = read_program(FALLBACK, f"{source} (fallback)") if FALLBACK in tensors else None
        if fallback and (shapes or outputs):
            program = fallback  # Only the fallback still has the dynamic dimensions.
        else:
            program = read_program(PROGRAM, source)
            program = replace(program, is_narrowed=bool(notes["narrowed"]), fallback=fallback)
        if fallback and _interface(fallback) != _interface(program):
            raise ValueError("the program and its fallback take or return different things")
        specs = program.outputs if outputs else _output_specs(fallback or program, notes["outputs"])
        # The conversion to uint64 refuses a count that the program could not take.
        return NgraphFileContents(program, specs, int(np.uint64(notes["calls"])))
    except NGraphError:  # An ArgumentError is a ValueError too, but is no sign of damage.
        raise
    except (*MALFORMED_JSON_ERRORS, OverflowError):
        raise damage_error(source, "its tensors and notes do not fit its program") from None


def _weight_ops(program: Program) -> list[axes.WeightOp]:
    return [op for op in program.function.walk() if isinstance(op, axes.WeightOp)]


def _used_weights(program: Program) -> dict[str, Array]:
    return {op.key.data: program.weights[op.key.data] for op in _weight_ops(program)}


def _variable_types(program: Program) -> list[tuple[str, axes.TensorType]]:
    """Return the name and the type of each variable. The variables are the function's last arguments."""
    function = program.function
    arguments = list(zip(argument_names(function), map(axes.type_of, function.args), strict=True))
    return arguments[len(arguments) - len(program.state) :]


def _interface(program: Program) -> list[object]:
    """Return what a program must share with its fallback: the variables, and each tensor's rank and dtype."""
    inputs = [(len(spec.shape or ()), spec.dtype) for spec in program.inputs]
    outputs = [(len(spec.shape or ()), spec.dtype) for spec in program.outputs]
    return [_variable_types(program), inputs, outputs]


def _attach_values(
    parsed: Program, tensors: Mapping[str, Array], notes: Mapping[str, Any], source: str
) -> Program:
    """Return a parsed program with what its text lacks: its weights, its variables and its nesting."""

    def typed_tensor(name: str, value: SSAValue) -> Array:
        """View a tensor's raw bytes as the type that its value has in the IR."""
        type = axes.type_of(value)
        if symbols(type.shape):
            raise ValueError("a stored tensor has a dynamic dimension")
        values = tensors[name].view(type.dtype).reshape(type.shape)  # type: ignore[arg-type]
        check_bools(values, name, source)
        return values

    function = parsed.function
    variable_count = sum(name.startswith(VARIABLE) for name in tensors)
    first_variable = len(function.args) - variable_count
    _check_argument_order(function, first_variable)

    weights: dict[str, Array] = {}
    for op in _weight_ops(parsed):
        values = typed_tensor(WEIGHT + op.key.data, op.result)
        earlier = weights.setdefault(op.key.data, values)
        if (earlier.dtype, earlier.shape) != (values.dtype, values.shape):
            raise ValueError("one weight is declared with two types")

    arguments = list(zip(argument_names(function), function.args, strict=True))
    state = [typed_tensor(VARIABLE + name, arg) for name, arg in arguments[first_variable:]]
    nesting = [output["holds"] for output in notes["outputs"]]
    are_all_tensors = all(holds is True for holds in nesting)
    return replace(parsed, weights=weights, state=state, nesting=None if are_all_tensors else nesting)


def _check_argument_order(function: func.FuncOp, first_variable: int) -> None:
    """Check that a function maps (inputs, perhaps the call's number, variables) to (outputs, updates)."""
    if first_variable < 0:
        raise ValueError("there are more variables than arguments")
    call_numbers = [position for position, marks in enumerate(function.arg_attrs or ()) if CALL in marks.data]
    if call_numbers not in ([], [first_variable - 1]):
        raise ValueError("the call's number is not just before the variables")

    updated_by_result = updated_arguments(function)
    output_count = updated_by_result.count(None)
    for position in updated_by_result[output_count:]:
        if position is None or position < first_variable:
            raise ValueError("the last results do not all update variables")


def _output_specs(program: Program, listed: Sequence[Mapping[str, Any]]) -> list[TensorSpec]:
    """Describe the outputs that the notes list, each of which takes some of the program's results in turn."""
    counts = [output["holds"] for output in listed]  # True counts as one result, and False as none.
    if not all(isinstance(count, int) for count in counts) or sum(counts) != len(program.outputs):
        raise ValueError("the outputs do not account for the program's results")

    results = iter(program.outputs)
    specs = []
    for output in listed:
        held = list(islice(results, output["holds"]))
        dtype = held[0].dtype if held else None
        shape = held[0].shape if output["holds"] is True else None
        specs.append(TensorSpec(str(output["name"]), dtype, shape, str(output["kind"])))
    return specs
