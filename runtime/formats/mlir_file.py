"""A program as axes-level text, with its weights in a `.safetensors` file of the same name beside it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors.numpy
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import check_tensor_function, error_at, verify
from ngraph.dialects.functions import PREPARE, UPDATES, argument_names, entries, naming, result_names, updates
from ngraph.dialects.symbolic.lengths import Length, as_variable, substitute
from ngraph.dialects.text.io import decode, parse_with_names, to_text
from ngraph.runtime.formats.tensor_file import opened, read_tensor, record_tensors
from ngraph.runtime.program import Program
from ngraph.runtime.signature import Shapes, check_shapes, describe
from ngraph.support.cache.dependencies import record_path
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import absolute, looking_in, read_bytes, write_together
from ngraph.transforms.rewriting import AXES, check_level, remove_dead_ops

_MARK = {"ngraph": "weights"}


def save_text(program: Program, path: Path) -> None:
    if "__metadata__" in program.weights:
        raise NGraphError(f"cannot write {path}: safetensors reserves the name of the weight '__metadata__'")
    companions: dict[Path, bytes] = {}
    if program.weights:
        dense = {key: np.require(weight, requirements="C") for key, weight in program.weights.items()}
        # Through a link, the text must find the new weights by either of its names.
        by_link, by_target = _weights_files(path)
        if (
            not os.path.realpath(absolute(path)).lower().endswith(".mlir")
        ):  # net.v1 and net.v2 must not share them.
            by_target = by_link
        places = [by_target, *[by_link] * os.path.exists(by_link)]
        for place in filter(os.path.exists, places):
            if not _is_ours(place) and not _may_own_weights(path):
                raise NGraphError(
                    f"cannot write {path}: its weights would replace {place}, which was not saved with it; "
                    "choose another name"
                )
        companions = dict.fromkeys(places, safetensors.numpy.save(dense, _MARK))
    write_together(path, to_text(program.module).encode(), companions)


def _weights_files(path: Path) -> list[Path]:
    """Beside the text, and beside what that is a link to."""
    target = Path(os.path.realpath(absolute(path))) if os.path.islink(path) else path
    return [text.with_suffix(".safetensors") for text in (path, target)]


def _may_own_weights(path: Path) -> bool:
    """Tell whether the weights beside a path may be those of a text, or of an unfinished save, at it."""
    if not os.path.isfile(path):
        return os.path.exists(path)
    text = read_bytes(path)
    return b"axes.weight" in text or b"func.func" not in text


def _is_ours(file: Path) -> bool:
    with suppress(NGraphError), opened(file, "the weights in") as stored:
        return bool(stored.metadata() == _MARK)
    return False


def load_text(text: str, path: Path | None, outputs: Sequence[str] | None, shapes: Shapes) -> Program:
    module, spelled = parse_model(text, str(path or "<text>"))
    function = (program := Program(module, {})).function
    if any(position is not None for position in updates(function)):
        raise error_at(function, f"has a result marked {UPDATES}, but a model's inputs are never written")
    adapt(program, spelled, outputs, shapes)
    return Program(module, _load_weights(function, text, path))


def parse_model(text: str, source: str) -> tuple[ModuleOp, dict[SSAValue, str]]:
    """A module of the entry function alone, and the name that the text gave each value."""
    module, spelled = parse_with_names(text, source)
    function = _choose_entry(module, source)
    check_tensor_function(function)
    function.detach()
    check_level(module := ModuleOp([function]), AXES, "a model")
    return module, spelled


def adapt(
    program: Program, spelled: Mapping[SSAValue, str], outputs: Sequence[str] | None, shapes: Shapes
) -> None:
    """Apply `ng.load`'s arguments, in place, to a program that has just been parsed."""
    if outputs is not None:
        _choose_outputs(program.function, outputs, spelled)
    if shapes:
        _fix_lengths(program, shapes)
    remove_dead_ops(program.module)
    verify(program.module)


def _choose_entry(module: ModuleOp, source: str) -> func.FuncOp:
    for op in module.ops:
        if not isinstance(op, func.FuncOp):
            raise error_at(op, "must be inside a func.func")
    public = [function for function in entries(module) if function.sym_name.data != PREPARE]
    chosen = [function for function in public if len(public) == 1 or function.sym_name.data == "main"]
    if not chosen:
        raise NGraphError(
            f"{source}:1:1: a model has one public function, or one called @main; this has {len(public)}"
        )
    return chosen[0]


def _choose_outputs(function: func.FuncOp, outputs: Sequence[str], spelled: Mapping[SSAValue, str]) -> None:
    old = function.get_return_op()
    assert old is not None
    defined = [*function.args, *(result for op in function.body.ops for result in op.results)]
    known = {spelled[value]: value for value in defined if value in spelled}
    known |= zip(result_names(function), old.operands, strict=True)
    for name in outputs:
        if name.removeprefix("%") not in known:
            raise ArgumentError(
                f"the model has no value '{name}'; its results are {', '.join(result_names(function))}"
            )
    old.operands = [known[name.removeprefix("%")] for name in outputs]
    function.update_function_type()
    function.res_attrs = naming([name.removeprefix("%") for name in outputs])


def _fix_lengths(program: Program, shapes: Shapes) -> None:
    function = program.function
    types = dict(zip(argument_names(function), program.input_types, strict=False))
    check_shapes(shapes, program.inputs)
    values: dict[str, Length] = {}
    for name, shape in shapes.items():
        for length, wanted in zip(types[name].shape, shape, strict=True):
            if (symbol := as_variable(length)) and isinstance(wanted, int):
                values.setdefault(symbol, wanted)
    for name, shape in shapes.items():
        for (axis, length), wanted in zip(types[name].data.axes, shape, strict=True):
            if (
                isinstance(now := substitute(length, values), int)
                and now != wanted
                and (length == now or isinstance(wanted, int))
            ):
                raise ArgumentError(
                    f"shapes: axis '{axis}' of input '{name}' must have length {now} in this IR"
                )

    try:
        axes.substitute_lengths(function, values)
    except VerifyException as error:
        raise ArgumentError(f"shapes: at these lengths, {error}") from None
    function.update_function_type()


def _load_weights(function: func.FuncOp, text: str, path: Path | None) -> dict[str, Array]:
    ops = [op for op in function.walk() if isinstance(op, axes.WeightOp)]
    if not ops:
        return {}
    if path is None:
        raise error_at(
            ops[0], "weights come from a .safetensors file beside a .mlir file, so load the IR from a file"
        )
    beside = _weights_files(path)
    for candidate in beside:
        record_path(candidate)
    file = next((candidate for candidate in beside if os.path.exists(candidate)), None)
    if file is None:
        raise error_at(ops[0], f"its values should be in {beside[0]}, which does not exist")
    weights: dict[str, Array] = {}
    with looking_in(file), file.open("rb") as held, opened(file, "the weights in") as stored:
        if not _is_still_the_pair(path, text, file, held):
            raise NGraphError(f"{path} was saved anew while it was read; load it again")
        keys = set(stored.keys())
        for op in ops:
            if (key := op.key.data) not in keys:
                raise error_at(op, f"{file} has no tensor '{key}'")
            weight = weights[key] = read_tensor(stored, key, file)
            if (weight.dtype, weight.shape) != (op.type.dtype, op.type.shape):
                found = describe(weight.dtype, weight.shape)
                raise error_at(op, f"'{key}' is declared {op.type.brief()}, but {file} holds {found}")
        record_tensors(held, file, weights)
    return weights


def _is_still_the_pair(path: Path, text: str, file: Path, held: BinaryIO) -> bool:
    """Tell whether the text that was read and the weights that are open were in place at the same moment.

    A save takes the old text away before it replaces the weights, and puts the new text there last.
    """
    if os.path.isfile(path) and decode(read_bytes(path), str(path)) != text:
        return False
    return os.path.samestat(os.fstat(held.fileno()), file.stat())
