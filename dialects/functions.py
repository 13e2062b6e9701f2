"""Entry functions: how a module names what goes in and what comes out."""

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, ModuleOp, StringAttr

NAME = "ng.name"
"""On an argument, a result or an inline parameter: what callers know it as."""
RESULT = "ng.result"
"""On an argument that the function writes: the name of the result that it has replaced."""
UPDATES = "ng.updates"
"""On a result: the position of the argument, a variable, whose memory takes this new value."""
CALL = "ng.call"
"""On a u64 argument that follows the inputs: the executable passes the number of the call."""
ARENA = "ng.arena"
"""On an entry function whose memory is planned: the arena's size in bytes."""
UNALIGNED = "ng.unaligned"
"""On a GPU kernel's buffer: it may not start at a multiple of 16 bytes."""
PREPARE = "ng.prepare"
"""The entry function that runs once, to make the weights that kernels want from those that a model has."""


def functions(module: ModuleOp) -> list[func.FuncOp]:
    return [op for op in module.ops if isinstance(op, func.FuncOp)]


def functions_by_name(module: ModuleOp) -> dict[str, func.FuncOp]:
    return {function.sym_name.data: function for function in functions(module)}


def is_entry(function: func.FuncOp) -> bool:
    return function.sym_visibility != StringAttr("private")


def entries(module: ModuleOp) -> list[func.FuncOp]:
    return list(filter(is_entry, functions(module)))


def naming(names: Sequence[str | None]) -> ArrayAttr[DictionaryAttr] | None:
    """The `arg_attrs` or `res_attrs` that give these names."""
    if all(name is None for name in names):
        return None
    return ArrayAttr(DictionaryAttr({} if name is None else {NAME: StringAttr(name)}) for name in names)


def given_names(attributes: ArrayAttr[DictionaryAttr] | None, count: int) -> list[str | None]:
    found = [entry.data.get(NAME) for entry in attributes or ()] + [None] * count
    return [name.data if isinstance(name, StringAttr) else None for name in found[:count]]


def updates(function: func.FuncOp) -> list[int | None]:
    """For each result, the position of the argument that it updates, if it does."""
    found = [entry.data.get(UPDATES) for entry in function.res_attrs or ()]
    found += [None] * (count := len(function.function_type.outputs))
    return [position.value.data if isinstance(position, IntegerAttr) else None for position in found[:count]]


def argument_names(function: func.FuncOp) -> list[str]:
    given = given_names(function.arg_attrs, len(function.args))
    hints = [arg.name_hint for arg in function.args]
    return [
        name or (hint if hint and hint not in hints[:position] else f"input{position}")
        for position, (name, hint) in enumerate(zip(given, hints, strict=True))
    ]


def result_names(function: func.FuncOp) -> list[str]:
    given = given_names(function.res_attrs, len(function.function_type.outputs))
    return [name or f"output{position}" for position, name in enumerate(given)]
