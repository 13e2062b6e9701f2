"""A model as one `.ngraph` file. docs/saving.md has the format, which every later release must read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import CALL, argument_names, result_names, updates
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.dialects.text.io import to_text
from ngraph.runtime.formats.mlir_file import adapt, parse_model
from ngraph.runtime.formats.sealed_file import MALFORMED, damaged, read_sealed, write_sealed
from ngraph.runtime.formats.tensor_file import checked
from ngraph.runtime.program import Program
from ngraph.runtime.signature import Shapes, TensorSpec
from ngraph.support.dtypes import U8, Array
from ngraph.support.errors import ArgumentError, NGraphError

PROGRAM, FALLBACK, WEIGHT, VARIABLE = "program", "fallback", "weight/", "variable/"
"""The names of the tensors that are IR text, and what the others' names start with."""


class Saved(NamedTuple):
    program: Program
    """Its state is the variables' values."""
    outputs: Sequence[TensorSpec]
    calls: int
    """The number of the next call, for a program that counts them."""


def write_saved(saved: Saved, path: Path) -> None:
    program, tensors = saved.program, dict[str, Array]()
    for name, part in ((PROGRAM, program), (FALLBACK, program.fallback)):
        if part is not None:
            tensors[name] = _text(part, f"cannot save to {path}")
            tensors |= {WEIGHT + key: part.weights[key] for key, _ in _weights(part)}
    for (name, _), values in zip(_variables(program), program.state, strict=True):
        tensors[VARIABLE + name] = values
    nesting = [True] * len(saved.outputs) if program.nesting is None else program.nesting
    outputs = [
        {"name": spec.name, "kind": spec.kind, "holds": holds}
        for spec, holds in zip(saved.outputs, nesting, strict=True)
    ]
    write_sealed(path, tensors, {"outputs": outputs, "narrowed": program.is_narrowed, "calls": saved.calls})


def _text(program: Program, failure: str) -> Array:
    try:  # The text would spell such a name another way.
        "".join(
            [*argument_names(program.function), *result_names(program.function), *program.weights]
        ).encode()
    except UnicodeEncodeError as error:
        raise NGraphError(f"{failure}: one of the model's names is not text: {error}") from None
    parse_model(text := to_text(program.module), failure)  # Better refused now than when the model is gone.
    return np.frombuffer(text.encode(), U8)


def read_saved(file: BinaryIO, source: str, outputs: Sequence[str] | None, shapes: Shapes) -> Saved:
    tensors, notes = read_sealed(file, source)

    def read(name: str, place: str) -> Program:
        module, spelled = parse_model(tensors[name].tobytes().decode(), place)
        program = _filled(Program(module, {}), tensors, notes, source)
        if outputs is not None and program.state:
            raise ArgumentError(
                f"outputs= cannot take a part of {source}, which writes its variables in every call; "
                "save a computation that has only those results"
            )
        adapt(program, spelled, outputs, shapes)
        used = {key: program.weights[key] for key, _ in _weights(program)}
        return replace(program, weights=used, nesting=program.nesting if outputs is None else None)

    try:
        fallback = read(FALLBACK, f"{source} (fallback)") if FALLBACK in tensors else None
        if fallback and (shapes or outputs):
            program = fallback
        else:
            program = replace(read(PROGRAM, source), is_narrowed=bool(notes["narrowed"]), fallback=fallback)
        if fallback and _interface(fallback) != _interface(program):
            raise ValueError
        specs = program.outputs if outputs else list(_outputs(fallback or program, notes["outputs"]))
        return Saved(program, specs, int(np.uint64(notes["calls"])))
    except NGraphError:
        raise
    except (*MALFORMED, OverflowError):
        raise damaged(source, "its tensors and notes do not fit its program") from None


def _weights(program: Program) -> Iterator[tuple[str, SSAValue]]:
    return ((op.key.data, op.result) for op in program.function.walk() if isinstance(op, axes.WeightOp))


def _variables(program: Program) -> list[tuple[str, axes.TensorType]]:
    arguments = zip(argument_names(program.function), map(axes.type_of, program.function.args), strict=True)
    return list(arguments)[len(program.function.args) - len(program.state) :]


def _interface(program: Program) -> list[object]:
    """All that a program must share with its fallback."""
    types = [
        [(len(spec.shape or ()), spec.dtype) for spec in specs] for specs in (program.inputs, program.outputs)
    ]
    return [_variables(program), types]


def _filled(bare: Program, tensors: Mapping[str, Array], notes: Mapping[str, Any], source: str) -> Program:
    """With all that is not in its text. Each tensor takes the type that the program gives it."""

    def typed(name: str, value: SSAValue) -> Array:
        type = axes.type_of(value)
        if symbols(type.shape):
            raise ValueError
        return checked(tensors[name].view(type.dtype).reshape(type.shape), name, source)  # type: ignore[arg-type]

    function = bare.function
    arguments = list(zip(argument_names(function), function.args, strict=True))
    first = len(arguments) - sum(name.startswith(VARIABLE) for name in tensors)
    counters = [position for position, marks in enumerate(function.arg_attrs or ()) if CALL in marks.data]
    written = [position for position in updates(function) if position is not None]
    are_last = None not in updates(function)[len(updates(function)) - len(written) :]
    if first < 0 or counters not in ([], [first - 1]) or min(written, default=first) < first or not are_last:
        raise ValueError
    weights: dict[str, Array] = {}
    for key, value in _weights(bare):
        values = typed(WEIGHT + key, value)
        if (weights.setdefault(key, values).dtype, weights[key].shape) != (values.dtype, values.shape):
            raise ValueError
    nesting = [output["holds"] for output in notes["outputs"]]
    return replace(
        bare,
        weights=weights,
        state=[typed(VARIABLE + name, value) for name, value in arguments[first:]],
        nesting=None if all(holds is True for holds in nesting) else nesting,
    )


def _outputs(program: Program, listed: Sequence[Mapping[str, Any]]) -> Iterator[TensorSpec]:
    counts = [output["holds"] for output in listed]
    if not all(isinstance(count, int) for count in counts) or sum(counts) != len(program.outputs):
        raise ValueError
    results = iter(program.outputs)
    for output in listed:
        own = list(islice(results, output["holds"]))
        dtype, shape = own[0].dtype if own else None, own[0].shape if output["holds"] is True else None
        yield TensorSpec(str(output["name"]), dtype, shape, str(output["kind"]))
