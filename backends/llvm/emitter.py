"""Translating a loops-level module to LLVM IR: how each function is declared, and which source it goes in.

An entry function becomes `i32 (ptr context, ptr slots)`. The slots hold its parameters, 8 bytes each,
and it returns the context's status. Any other function takes the context and then its own parameters.
A private function with a result, such as a polynomial from `expand-math`, is inlined into its callers.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from llvmlite import ir
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ngraph.backends.llvm.builder import I32, POINTER, VOID, Value, llvm_type
from ngraph.backends.llvm.functions import FunctionEmitter, define
from ngraph.backends.unsupported import Unsupported
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import functions_by_name, is_entry
from ngraph.dialects.walking import nested_ops, ops_of
from ngraph.support.targets import Target
from ngraph.transforms.rewriting import LOOPS, check_level


@dataclass(frozen=True)
class Emitted:
    """The LLVM IR of a module."""

    source: str
    messages: list[str]
    """The error message for each positive status, from 1 upwards."""


def symbol_name(function: str) -> str:
    """Return a function's linker symbol. The prefix keeps a function called `exp` apart from libm's."""
    escaped = (c if c.isascii() and (c.isalnum() or c in "_.") else f"${ord(c):x}$" for c in function)
    return "ngraph." + "".join(escaped)


def emit(module: ModuleOp, target: Target, only: Collection[str] = ()) -> Emitted:
    """Translate a module to one source. `only` names the entry functions that are wanted, if not all are."""
    messages: list[str] = []
    (source,) = emit_parts(module, target, messages, math.inf, only)
    return Emitted(source, messages)


def emit_parts(
    module: ModuleOp, target: Target, messages: list[str], size: float, only: Collection[str] = ()
) -> Iterator[str]:
    """Yield sources of about `size` ops each, which can be compiled separately and linked.

    The message of each check is added to `messages`. `only` is as for `emit`.
    """
    check_level(module, LOOPS, "the LLVM back end")
    by_name = functions_by_name(module)
    functions = _reachable_from(only, by_name) if only else list(by_name.values())
    callees = {}
    op_counts = {}
    for function in functions:
        ops = nested_ops(function)
        callees[function] = [by_name[op.callee.string_value()] for op in ops if type(op) is func.CallOp]
        op_counts[function] = 1 + len(ops)

    # A long entry function gets a source to itself and is not optimised. It only makes calls, and LLVM would
    # take quadratic time to allocate its registers.
    long_entries = [f for f in functions if is_entry(f) and op_counts[f] + len(f.args) > size]
    others = [f for f in functions if f not in long_entries]
    if size != math.inf:
        others = [f for f in others if not _is_inlined(f)]  # Each part gets a copy of those that it calls.
    parts = [[entry] for entry in long_entries] + _split(others, op_counts, size)

    for part in parts:
        _add_inlined_callees(part, callees)
        output = ir.Module()
        output.triple = target.triple
        used = list(part)
        for function in part:
            used += callees[function]
        is_linked = len(parts) > 1
        declared = {f.sym_name.data: _declare(output, f, is_linked) for f in dict.fromkeys(used)}
        for function in part:
            definition = declared[function.sym_name.data]
            if function in long_entries:
                definition.attributes.add("noinline")
                definition.attributes.add("optnone")
            context = definition.args[0]
            emitter = FunctionEmitter(definition, target, context, declared, messages, is_entry(function))
            emitter.emit_function(function)
        yield str(output)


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


def _split(
    functions: list[func.FuncOp], op_counts: Mapping[func.FuncOp, int], size: float
) -> list[list[func.FuncOp]]:
    """Split functions into consecutive parts, starting a new part whenever one has reached `size` ops."""
    parts: list[list[func.FuncOp]] = [[]]
    ops_in_part = 0
    for function in functions:
        if ops_in_part >= size:
            parts.append([])
            ops_in_part = 0
        parts[-1].append(function)
        ops_in_part += op_counts[function]
    return parts


def _add_inlined_callees(part: list[func.FuncOp], callees: Mapping[func.FuncOp, list[func.FuncOp]]) -> None:
    """Append the functions that are inlined into a part. The loop goes on to visit those that it appends."""
    for function in part:
        for callee in callees[function]:
            if _is_inlined(callee) and callee not in part:
                part.append(callee)


def _is_inlined(function: func.FuncOp) -> bool:
    return bool(function.function_type.outputs.data) and not is_entry(function)


def _declare(output: Value, function: func.FuncOp, is_linked: bool) -> Value:
    """Add a function, still without its body, to an LLVM module. `is_linked` says that there are others."""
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
    linkage = "hidden" if is_linked and not _is_inlined(function) else "internal"
    declaration = define(output, name, result, [POINTER, *parameters], linkage)
    if _is_inlined(function):
        declaration.attributes.add("alwaysinline")
    return declaration
