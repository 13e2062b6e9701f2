"""The attributes that describe a function's arguments and results, and helpers that read them.

An entry function is one that callers can run, as opposed to a private one such as an outlined kernel.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute

NAME = "ng.name"
"""The attribute that holds the name by which callers know an argument, a result or an inline parameter."""
RESULT = "ng.result"
"""The attribute that marks an argument as the memory for a result, and holds that result's name."""
UPDATES = "ng.updates"
"""The attribute that marks a result as a variable's new value, and holds that argument's position."""
WRITES = "ng.writes"
"""The attribute that marks one of the last outputs as an input's new value, and holds that input's position.

An executable copies it into the caller's array. Anywhere else it is an output like any other.
"""
ROW_MAJOR = "ng.row_major"
"""The attribute that marks such an output as right only if the caller's array is row-major."""
CALL = "ng.call"
"""The attribute that marks a u64 argument, after the inputs, which receives the number of the call.

An executable counts its calls, and that number seeds a program's random numbers, so each call draws new ones.
"""
ARENA = "ng.arena"
"""The attribute that holds the size in bytes of an entry function's arena, once its memory is planned.

The arena is the one block of working memory in which a call's temporary tensors lie.
"""
UNALIGNED = "ng.unaligned"
"""The attribute that marks a GPU kernel's buffer as possibly not starting at a multiple of 16 bytes."""
PREPARE = "ng.prepare"
"""The name of the entry function that runs once, to turn a model's weights into those that kernels read."""


def functions(module: ModuleOp) -> list[func.FuncOp]:
    return [op for op in module.ops if isinstance(op, func.FuncOp)]


def functions_by_name(module: ModuleOp) -> dict[str, func.FuncOp]:
    return {function.sym_name.data: function for function in functions(module)}


def is_entry(function: func.FuncOp) -> bool:
    """Tell whether a function is public, so that callers can run it."""
    return function.sym_visibility != StringAttr("private")


def entry_functions(module: ModuleOp) -> list[func.FuncOp]:
    """Return a module's entry functions."""
    return [function for function in functions(module) if is_entry(function)]


def name_attrs(names: Sequence[str | None]) -> ArrayAttr[DictionaryAttr] | None:
    """Return the `arg_attrs` or `res_attrs` that give these names, or None if there is no name to give."""
    if all(name is None for name in names):
        return None
    return ArrayAttr(DictionaryAttr({} if name is None else {NAME: StringAttr(name)}) for name in names)


def _attribute_of_each(
    attributes: ArrayAttr[DictionaryAttr] | None, key: str, count: int
) -> list[Attribute | None]:
    """Return one attribute of each of `count` arguments or results, with None for those that lack it."""
    found = [entry.data.get(key) for entry in attributes or ()]
    padding = [None] * (count - len(found))
    return [*found[:count], *padding]


def given_names(attributes: ArrayAttr[DictionaryAttr] | None, count: int) -> list[str | None]:
    """Return the `ng.name` of each of `count` arguments or results, with None for those that have none."""
    names = _attribute_of_each(attributes, NAME, count)
    return [name.data if isinstance(name, StringAttr) else None for name in names]


def updated_arguments(function: func.FuncOp) -> list[int | None]:
    """Return the position of the argument that each result updates, with None for an ordinary result."""
    marks = _attribute_of_each(function.res_attrs, UPDATES, len(function.function_type.outputs))
    return [mark.value.data if isinstance(mark, IntegerAttr) else None for mark in marks]


class WrittenInput(NamedTuple):
    """An input whose new value is a result."""

    position: int
    must_be_row_major: bool


def written_inputs(function: func.FuncOp) -> list[WrittenInput]:
    """Return the input that each result with `ng.writes` is the new value of."""
    return [
        WrittenInput(position.value.data, ROW_MAJOR in marks.data)
        for marks in function.res_attrs or ()
        if isinstance(position := marks.data.get(WRITES), IntegerAttr)
    ]


def argument_names(function: func.FuncOp) -> list[str]:
    """Return each argument's name for callers: its `ng.name`, else its SSA name, else `input0` and so on."""
    given = given_names(function.arg_attrs, len(function.args))
    # xDSL's name hints need not be distinct, so only the first argument with a hint may use it.
    hints = [arg.name_hint for arg in function.args]
    names = []
    for position, (name, hint) in enumerate(zip(given, hints, strict=True)):
        if name:
            names.append(name)
        elif hint and hint not in hints[:position]:
            names.append(hint)
        else:
            names.append(f"input{position}")
    return names


def result_names(function: func.FuncOp) -> list[str]:
    """Return each result's name for callers: its `ng.name`, else `output0` and so on."""
    given = given_names(function.res_attrs, len(function.function_type.outputs))
    return [name or f"output{position}" for position, name in enumerate(given)]
