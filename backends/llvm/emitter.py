"""Translating a loops-level module to LLVM IR: how each function is declared.

An entry function becomes `i32 (ptr context, ptr slots)`. The slots hold its parameters, 8 bytes each,
and it returns the context's status. Any other function takes the context and then its own parameters.
A private function with a result, such as a polynomial from `expand-math`, is inlined into its callers.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from llvmlite import ir
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ngraph.backends.llvm.builder import I32, POINTER, VOID, Value, llvm_type
from ngraph.backends.llvm.functions import FunctionEmitter, define, symbol_name
from ngraph.backends.unsupported import Unsupported
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import functions_by_name, is_entry
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import Target
from ngraph.support.third_party.llvmlite import take_text
from ngraph.transforms.rewriting import LOOPS, check_level


@dataclass(frozen=True)
class Emitted:
    """The LLVM IR of a module."""

    source: str
    messages: list[str]
    """The error message for each positive status, from 1 upwards."""


def emit(module: ModuleOp, target: Target, only: Collection[str] = ()) -> Emitted:
    """Translate a module to one source. `only` names the entry functions that are wanted, if not all are."""
    messages: list[str] = []
    return Emitted(emit_functions(functions_to_emit(module, only), target, messages), messages)


def functions_to_emit(module: ModuleOp, only: Collection[str] = ()) -> list[func.FuncOp]:
    """Return a loops-level module's functions, or `only` some entry functions and all that they call."""
    check_level(module, LOOPS, "the LLVM back end")
    by_name = functions_by_name(module)
    return _reachable_from(only, by_name) if only else list(by_name.values())


def emit_functions(
    functions: Sequence[func.FuncOp],
    target: Target,
    messages: list[str],
    is_part: bool = False,
    is_optimized: bool = True,
) -> str:
    """Translate some functions to a source, and add the message of each check to `messages`.

    A part of a program is linked with other parts, which may call its kernels, as it may theirs.
    """
    output = ir.Module()
    output.triple = target.triple
    definitions = [_declare(output, function, is_part) for function in functions]
    for function, definition in zip(functions, definitions, strict=True):
        if not is_optimized:
            definition.attributes.add("noinline")
            definition.attributes.add("optnone")
        emitter = FunctionEmitter(definition, target, definition.args[0], messages, is_entry(function))
        emitter.emit_function(function)
    return take_text(output)


def _reachable_from(entries: Collection[str], by_name: Mapping[str, func.FuncOp]) -> list[func.FuncOp]:
    """Return some entry functions and all that they call, in the module's order."""
    reached = set(entries)
    worklist = list(reached)
    while worklist:
        for call in ops_of(func.CallOp, by_name[worklist.pop()]):
            callee = call.callee.string_value()
            if callee not in reached:
                reached.add(callee)
                worklist.append(callee)
    return [function for name, function in by_name.items() if name in reached]


def is_inlined(function: func.FuncOp) -> bool:
    return bool(function.function_type.outputs.data) and not is_entry(function)


def _declare(output: Value, function: func.FuncOp, is_part: bool) -> Value:
    """Add a function, still without its body, to an LLVM module. `is_part` says that there are others."""
    outputs = function.function_type.outputs.data
    max_results = 0 if is_entry(function) else 1
    if len(outputs) > max_results:
        raise error_at(function, "at the loops level only a private function has a result, and only one")
    name = symbol_name(function.sym_name.data)
    if is_entry(function):
        return define(output, name, I32, [POINTER, POINTER], linkage="")
    try:
        result = llvm_type(outputs[0]) if outputs else VOID
        parameters = [llvm_type(type) for type in function.function_type.inputs]
    except Unsupported as missing:
        raise missing.at(function, "LLVM") from None
    # A kernel may be called from another source, but each source has its own copy of an inlined function.
    linkage = "hidden" if is_part and not is_inlined(function) else "internal"
    declaration = define(output, name, result, [POINTER, *parameters], linkage)
    if is_inlined(function):
        declaration.attributes.add("alwaysinline")
    return declaration
