"""Translating a loops-level module to CUDA C++, with a `__global__` function for each kernel.

A kernel takes its function's parameters, after a pointer to the call's status if any kernel can fail. Entry
functions are not translated, because the runtime's host interpreter runs them.
"""

import re
from collections import Counter
from dataclasses import dataclass
from importlib.resources import files

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ngraph.backends.cuda.functions import KernelEmitter
from ngraph.dialects import loops
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import functions, is_entry
from ngraph.dialects.walking import ops_of
from ngraph.transforms.rewriting import LOOPS, check_level


@dataclass(frozen=True)
class Emitted:
    """The CUDA C++ of a module."""

    source: str
    kernels: dict[str, str]
    """The C++ name of each function's kernel."""
    messages: list[str]
    """The error message for each status, from 1 upwards. If there are none, the kernels take no status."""


def emit(module: ModuleOp) -> Emitted:
    """Translate a module's kernels to one source, which starts with prelude.cuh."""
    check_level(module, LOOPS, "the CUDA back end")
    # Entry functions are left out, since the host interprets them. So they must hold no work for threads.
    for op in ops_of(loops.ParallelOp, module):
        raise error_at(op, "this is for a CPU's threads; lower the program with cuda-pipeline")
    kernels = {f.sym_name.data: f for f in functions(module) if not is_entry(f)}
    checks = []
    for function in kernels.values():
        checks += ops_of(loops.CheckOp, function)
    messages = list(dict.fromkeys(check.message.data for check in checks))
    # A buffer parameter is normally declared `__restrict__`, which would be wrong for these.
    aliased = _aliased_parameters(module)
    cpp_names = {name: _cpp_name(name) for name in kernels}

    parts = [files(__package__).joinpath("prelude.cuh").read_text(encoding="utf-8")]
    for name, function in kernels.items():
        aliased_args = [arg for arg in function.args if (name, arg.index) in aliased]
        parts.append(KernelEmitter(messages).emit_kernel(function, cpp_names[name], aliased_args))
    return Emitted("\n".join(parts), cpp_names, messages)


def _cpp_name(name: str) -> str:
    """Return a kernel's identifier, in which a character that C++ does not allow is `X` and its hex code."""
    return "k_" + re.sub(r"[^A-Za-z0-9_]", lambda match: f"X{ord(match[0]):x}", name)


def _aliased_parameters(module: ModuleOp) -> set[tuple[str, int]]:
    """Return the callee and the position of each argument that some call passes more than once."""
    aliased = set()
    for call in ops_of(func.CallOp, module):
        counts = Counter(call.operands)
        for position, operand in enumerate(call.operands):
            if counts[operand] > 1:
                aliased.add((call.callee.string_value(), position))
    return aliased
