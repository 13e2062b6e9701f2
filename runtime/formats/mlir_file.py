"""Saving and loading a program as axes-level text, with its weights in a `.safetensors` file beside it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import check_tensor_function, error_at, verify
from ngraph.dialects.functions import (
    PREPARE,
    UPDATES,
    argument_names,
    entry_functions,
    name_attrs,
    result_names,
    updated_arguments,
)
from ngraph.dialects.symbolic.lengths import Length, as_variable, substitute
from ngraph.dialects.text.io import decode, parse_with_names, to_text
from ngraph.runtime.formats.tensor_file import TensorFile, open_tensor_file, read_tensor
from ngraph.runtime.memory import bytes_of
from ngraph.runtime.program import Program
from ngraph.runtime.signature import Shapes, check_shapes, describe
from ngraph.runtime.weights import Roles, remove_dead_ops_but_weights
from ngraph.support.cache.dependencies import record_bytes, record_path
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import absolute, read_bytes, write_together
from ngraph.transforms.rewriting import AXES, check_level, remove_dead_ops

_OUR_METADATA = {"ngraph": "weights"}
"""The metadata that marks a weights file as written by `save_text`, and so as safe to replace."""


def save_text(program: Program, path: Path) -> None:
    """Write a program's IR to `path`, and any weights beside it."""
    if "__metadata__" in program.weights:
        raise NGraphError(f"cannot write {path}: safetensors reserves the name of the weight '__metadata__'")
    weights_files: dict[Path, bytes] = {}
    if program.weights:
        destinations = _weights_destinations(path)
        for destination in destinations:
            _check_replaceable(destination, path)
        dense = {key: np.require(weight, requirements="C") for key, weight in program.weights.items()}
        weights_files = dict.fromkeys(destinations, safetensors.numpy.save(dense, _OUR_METADATA))
    write_together(path, to_text(program.module).encode(), weights_files)


def _weights_candidates(path: Path) -> tuple[Path, Path]:
    """Return where a text's weights may be: beside `path`, and beside its target if it is a symbolic link."""
    target = Path(os.path.realpath(absolute(path))) if os.path.islink(path) else path
    return path.with_suffix(".safetensors"), target.with_suffix(".safetensors")


def _weights_destinations(path: Path) -> list[Path]:
    """Return where to write a text's weights, so that loading finds them by a link's name or its target's."""
    beside_link, beside_target = _weights_candidates(path)
    if not os.path.realpath(absolute(path)).lower().endswith(".mlir"):
        return [beside_link]  # Targets such as net.v1 and net.v2 would share one net.safetensors.
    if os.path.exists(beside_link):
        return [beside_target, beside_link]  # Stale weights beside the link would be found first.
    return [beside_target]


def _check_replaceable(weights_file: Path, path: Path) -> None:
    """Refuse to overwrite a safetensors file that has nothing to do with the text at `path`."""
    if os.path.exists(weights_file) and not _has_our_metadata(weights_file) and not _may_own_weights(path):
        raise NGraphError(
            f"cannot write {path}: its weights would replace {weights_file}, which was not saved with it; "
            "choose another name"
        )


def _may_own_weights(path: Path) -> bool:
    """Tell whether the file now at `path` may own the weights beside it.

    It may if it is IR that uses weights, or if it is no IR at all, as after an unfinished save.
    """
    if not os.path.isfile(path):
        return os.path.exists(path)
    text = read_bytes(path)
    return b"axes.weight" in text or b"func.func" not in text


def _has_our_metadata(weights_file: Path) -> bool:
    with suppress(NGraphError), open_tensor_file(weights_file, "the weights in") as stored:
        return stored.metadata() == _OUR_METADATA
    return False


def load_text(text: str, path: Path | None, outputs: Sequence[str] | None, shapes: Shapes) -> Program:
    """Parse a model's IR, and load its weights. `path` is None for text that came from no file."""
    module, value_names = parse_model(text, str(path or "<text>"))
    program = Program(module, {})
    function = program.function
    if any(position is not None for position in updated_arguments(function)):
        raise error_at(function, f"has a result marked {UPDATES}, but a model's inputs are never written")
    adapt(program, value_names, outputs, shapes)
    return Program(module, _load_weights(function, text, path))


def parse_model(text: str, source: str) -> tuple[ModuleOp, dict[SSAValue, str]]:
    """Return a module that holds only the text's entry function, and the text's name for each value."""
    parsed, value_names = parse_with_names(text, source)
    function = _choose_entry(parsed, source)
    check_tensor_function(function)
    function.detach()
    module = ModuleOp([function])
    check_level(module, AXES, "a model")
    return module, value_names


def adapt(
    program: Program, value_names: Mapping[SSAValue, str], outputs: Sequence[str] | None, shapes: Shapes
) -> None:
    """Apply `ng.load`'s `outputs` and `shapes`, in place, to a program that has just been parsed."""
    if outputs is not None:
        _choose_outputs(program.function, outputs, value_names)
        remove_dead_ops(program.module)
    if shapes:
        _specialize_shapes(program, shapes)
    state_dict = Roles.of(program.function).state_dict or {}
    remove_dead_ops_but_weights(program.module, program.function, set(state_dict.values()))
    verify(program.module)


def _choose_entry(module: ModuleOp, source: str) -> func.FuncOp:
    """Return the module's only public function, or else the one called @main."""
    for op in module.ops:
        if not isinstance(op, func.FuncOp):
            raise error_at(op, "must be inside a func.func")
    # The function that prepares weights is an entry function too, but is never the model.
    public = [function for function in entry_functions(module) if function.sym_name.data != PREPARE]
    for function in public:
        if len(public) == 1 or function.sym_name.data == "main":
            return function
    raise NGraphError(
        f"{source}:1:1: a model has one public function, or one called @main; this has {len(public)}"
    )


def _choose_outputs(
    function: func.FuncOp, outputs: Sequence[str], value_names: Mapping[SSAValue, str]
) -> None:
    """Make a function return the named values. A name is that of a result, or of any top-level SSA value."""
    return_op = function.get_return_op()
    assert return_op is not None
    values = [*function.args, *(result for op in function.body.ops for result in op.results)]
    by_name = {value_names[value]: value for value in values if value in value_names}
    by_name.update(zip(result_names(function), return_op.operands, strict=True))
    for name in outputs:
        if name.removeprefix("%") not in by_name:
            raise ArgumentError(
                f"the model has no value '{name}'; its results are {', '.join(result_names(function))}"
            )

    names = [name.removeprefix("%") for name in outputs]
    return_op.operands = [by_name[name] for name in names]
    function.update_function_type()
    function.res_attrs = name_attrs(names)


def _specialize_shapes(program: Program, shapes: Shapes) -> None:
    """Replace, throughout a program, each dynamic dimension for which `shapes` gives a number."""
    function = program.function
    input_types = dict(zip(argument_names(function), program.input_types, strict=False))
    check_shapes(shapes, program.inputs)

    symbol_values: dict[str, Length] = {}
    for name, shape in shapes.items():
        for length, wanted in zip(input_types[name].shape, shape, strict=True):
            symbol = as_variable(length)
            if symbol and isinstance(wanted, int):
                symbol_values.setdefault(symbol, wanted)

    for name, shape in shapes.items():
        for (axis, length), wanted in zip(input_types[name].data.axes, shape, strict=True):
            specialized = substitute(length, symbol_values)
            if not isinstance(specialized, int) or specialized == wanted:
                continue
            # None or a name is no conflict for a dynamic dimension that another input's shape has fixed.
            if isinstance(length, int) or isinstance(wanted, int):
                raise ArgumentError(
                    f"shapes: axis '{axis}' of input '{name}' must have length {specialized} in this IR"
                )

    try:
        axes.substitute_lengths(function, symbol_values)
    except VerifyException as error:
        raise ArgumentError(f"shapes: at these lengths, {error}") from None
    function.update_function_type()


def _load_weights(function: func.FuncOp, text: str, path: Path | None) -> dict[str, Array]:
    """Read the weights that a function uses, and record the bytes that were read for the cache."""
    ops = [op for op in function.walk() if isinstance(op, axes.WeightOp)]
    if not ops:
        return {}
    if path is None:
        raise error_at(
            ops[0], "weights come from a .safetensors file beside a .mlir file, so load the IR from a file"
        )
    candidates = _weights_candidates(path)
    # Even an absent candidate is recorded, since a file that appears there may change which weights are read.
    for candidate in candidates:
        record_path(candidate)
    file = next(filter(os.path.exists, candidates), None)
    if file is None:
        raise error_at(ops[0], f"its values should be in {candidates[0]}, which does not exist")

    weights: dict[str, Array] = {}
    with open_tensor_file(file, "the weights in") as stored:
        if not _are_from_one_save(path, text, file, stored):
            raise NGraphError(f"{path} was saved anew while it was read; load it again")
        record_bytes(file, 0, stored.header)
        for op in ops:
            key = op.key.data
            if key not in stored.entries:
                raise error_at(op, f"{file} has no tensor '{key}'")
            if key not in weights:
                weights[key] = read_tensor(stored, key, file)
                record_bytes(file, stored.entries[key].start, bytes_of(weights[key]))
            weight = weights[key]
            if (weight.dtype, weight.shape) != (op.type.dtype, op.type.shape):
                found = describe(weight.dtype, weight.shape)
                raise error_at(op, f"'{key}' is declared {op.type.brief()}, but {file} holds {found}")
    return weights


def _are_from_one_save(path: Path, text: str, weights_file: Path, stored: TensorFile) -> bool:
    """Tell whether the text that was read and the weights that are open were in place at the same moment.

    A save takes the old text away before it replaces the weights, and puts the new text there last.
    """
    if os.path.isfile(path) and decode(read_bytes(path), str(path)) != text:
        return False
    return os.path.samestat(os.fstat(stored.file.fileno()), weights_file.stat())
