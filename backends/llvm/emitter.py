"""Loops-level IR to LLVM IR: which functions go in which source, and how each is declared.

An entry function becomes `i32 (ptr context, ptr slots)`. The slots hold its parameters, 8 bytes each,
and it returns the context's status. Any other function takes the context and then its own parameters.
One with a result is a formula, which is inlined.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from llvmlite import ir
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ngraph.backends.llvm.builder import (
    I32,
    POINTER,
    VOID,
    Value,
    llvm_type,
)
from ngraph.backends.llvm.functions import FunctionEmitter, define
from ngraph.backends.unsupported import Unsupported
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import functions_by_name, is_entry
from ngraph.dialects.walking import nested_ops, ops_of
from ngraph.support.targets import Target
from ngraph.transforms.rewriting import LOOPS, check_level


@dataclass(frozen=True)
class Emitted:
    source: str
    messages: list[str]
    """What each positive status means, from 1 upwards."""


def symbol_name(function: str) -> str:
    """Prefixed, so that a function called `exp` is not taken for libm's."""
    return "ngraph." + "".join(
        c if c.isascii() and (c.isalnum() or c in "_.") else f"${ord(c):x}$" for c in function
    )


def emit(module: ModuleOp, target: Target, only: Collection[str] = ()) -> Emitted:
    messages: list[str] = []
    (source,) = emit_parts(module, target, messages, math.inf, only)
    return Emitted(source, messages)


def emit_parts(
    module: ModuleOp, target: Target, messages: list[str], size: float, only: Collection[str] = ()
) -> Iterator[str]:
    """Sources of about `size` ops each, which can be compiled apart and linked.

    A longer entry function has one to itself and is `optnone`: it only makes calls, and LLVM would take
    quadratic time over its registers. `only` names the entry functions that are wanted, if not all are.
    """
    check_level(module, LOOPS, "the LLVM back end")
    named = functions_by_name(module)
    parts: list[list[func.FuncOp]] = [[]]
    calls, count, long = {}, 0, []
    for function in _called_from(only, named) if only else named.values():
        ops = [function, *nested_ops(function)]
        calls[function] = [named[op.callee.string_value()] for op in ops if type(op) is func.CallOp]
        if is_entry(function) and len(ops) + len(function.args) > size:
            long.append(function)
        elif not _is_formula(function) or size == math.inf:
            if count >= size:
                parts, count = [*parts, []], 0
            parts[-1].append(function)
            count += len(ops)
    parts = [*([function] for function in long), *parts]
    for part in parts:
        output = ir.Module()
        output.triple = target.triple
        for function in part:  # Each part has its own copy of a formula.
            part += [
                callee
                for callee in dict.fromkeys(calls[function])
                if _is_formula(callee) and callee not in part
            ]
        needed = dict.fromkeys([*part, *(callee for function in part for callee in calls[function])])
        declared = {function.sym_name.data: _declare(output, function, len(parts) > 1) for function in needed}
        for function in part:
            definition = declared[function.sym_name.data]
            for attribute in ("noinline", "optnone") if function in long else ():
                definition.attributes.add(attribute)
            emitter = FunctionEmitter(definition, definition.args[0], declared, messages, is_entry(function))
            emitter.emit_function(function)
        yield str(output)


def _called_from(entries: Collection[str], named: Mapping[str, func.FuncOp]) -> list[func.FuncOp]:
    found = dict.fromkeys(entries)
    pending = list(found)
    while pending:
        callees = [op.callee.string_value() for op in ops_of(func.CallOp, named[pending.pop()])]
        pending += {name: None for name in callees if name not in found}
        found |= dict.fromkeys(callees)
    return [function for name, function in named.items() if name in found]


def _is_formula(function: func.FuncOp) -> bool:
    return bool(function.function_type.outputs.data) and not is_entry(function)


def _declare(output: Value, function: func.FuncOp, is_linked: bool) -> Value:
    outputs = function.function_type.outputs.data
    if len(outputs) > (not is_entry(function)):
        raise error_at(function, "at the loops level only a private function has a result, and only one")
    name = symbol_name(function.sym_name.data)
    if is_entry(function):
        return define(output, name, I32, [POINTER, POINTER], "")
    try:
        result = llvm_type(outputs[0]) if outputs else VOID
        parameters = [POINTER, *map(llvm_type, function.function_type.inputs)]
        defined = define(
            output, name, result, parameters, "hidden" if is_linked and not outputs else "internal"
        )
        if outputs:
            defined.attributes.add("alwaysinline")
        return defined
    except Unsupported as missing:
        raise missing.at(function, "LLVM") from None
