"""The runtime of an exported model, as LLVM IR: its memory, its thread pool and its start-up checks.

The code is in the `.ll` templates of backends/llvm. This module chooses among them and fills in their values.
"""

from collections.abc import Iterable
from typing import NamedTuple

from llvmlite import ir

from ngraph.backends.llvm.context import read_llvm_sources
from ngraph.runtime.export import weights
from ngraph.runtime.export.description import ErrorCode, ExportedModel
from ngraph.support.dtypes import Array
from ngraph.support.platform.cgroups import USUAL_FILES
from ngraph.support.settings import MAX_THREADS
from ngraph.support.targets import find_cpu

_FIXED_ARENAS = 4
"""The arenas of every model: the call's own, the variables, the scratch memory and the thread pool."""


class X86Features(NamedTuple):
    """The positions of the bits that must be set on a CPU that runs some level of x86-64."""

    cpuid_1_ecx: tuple[int, ...]
    cpuid_7_ebx: tuple[int, ...] = ()
    xcr0: tuple[int, ...] = ()
    """The bits that say which vector registers the operating system saves."""
    cpuid_7_ecx: tuple[int, ...] = ()
    cpuid_7_1_eax: tuple[int, ...] = ()


_SSE4 = (0, 9, 13, 19, 20, 23)  # SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT
_AVX = (12, 22, 26, 27, 28, 29)  # FMA, MOVBE, XSAVE, OSXSAVE, AVX, F16C
_AVX2 = (3, 5, 8)  # BMI1, AVX2, BMI2
_AVX512 = (16, 17, 28, 30, 31)  # AVX-512 F, DQ, CD, BW, VL
_YMM_STATE = (1, 2)
_ZMM_STATE = (5, 6, 7)
_AVX512_VNNI = (11,)
_AVX_VNNI = (4,)
_AVX512_BF16 = (5,)
_V3 = X86Features(_SSE4 + _AVX, _AVX2, _YMM_STATE)
_V4 = X86Features(_SSE4 + _AVX, _AVX2 + _AVX512, _YMM_STATE + _ZMM_STATE)
X86_LEVELS = {
    "x86-64-v2": X86Features(_SSE4),
    "x86-64-v3": _V3,
    "x86-64-v3-vnni": _V3._replace(cpuid_7_1_eax=_AVX_VNNI),
    "x86-64-v4": _V4,
    "x86-64-v4-vnni": _V4._replace(cpuid_7_ecx=_AVX512_VNNI),
    "x86-64-v4-bf16": _V4._replace(cpuid_7_ecx=_AVX512_VNNI, cpuid_7_1_eax=_AVX512_BF16),
}
_ARM_CAPABILITIES = {"aarch64": (), "aarch64-dotprod": (20,)}
"""The bits of Linux's AT_HWCAP that each Arm target needs. NEON itself is part of every aarch64."""
_ANY_X86 = '"target-cpu"="x86-64" "target-features"=""'
"""The LLVM attributes of the functions that must run even on a CPU that fails the check."""


def runtime_source(
    model: ExportedModel, target_name: str, weights_file: Array, variables_end: int, check_count: int
) -> str:
    """Return the runtime's LLVM IR, which accepts only a weights file with the given bytes.

    The variables lie before the offset `variables_end` in that file.
    `check_count` is the number of run-time checks in the model, each of which has an error code.
    """
    target = find_cpu(target_name)
    data_dependent_count = len(model.main.measured)  # Each has an arena, and a slot for its value.
    values: dict[str, object] = {
        "NAME": model.name,
        "NOTES": data_dependent_count,
        "ARENAS": data_dependent_count + _FIXED_ARENAS,
        "FIRST_CALL": model.first_call,
        "WEIGHT_BYTES": len(weights_file),
        "OWN_BYTES": len(weights_file) if target.is_wasm else variables_end,
        "CHECKSUM": weights.checksum(weights_file),
        "MIXER": weights.MIXER,
        "MAX_THREADS": MAX_THREADS,
        # With these two, library.ll finds a code's row in the table of error messages.
        "LOWEST_CODE": min(ErrorCode).value,
        "CODES": len(ErrorCode) + 1 + check_count,  # The 1 is for success.
        "BASELINE": _ANY_X86 if target_name in X86_LEVELS else "",
        **{code.name: code.value for code in ErrorCode},
    }
    if target.is_wasm:
        return read_llvm_sources(["arenas", "library", "wasm"], target, **values)

    parts = ["libc", "arenas", "pool", "library", "cores", "linux"]
    values |= {name: _c_string(path) for name, path in USUAL_FILES.items()}
    if target_name in _ARM_CAPABILITIES:
        values["CAPABILITY_BITS"] = _mask(_ARM_CAPABILITIES[target_name])
        return read_llvm_sources([*parts, "aarch64"], target, **values)

    features = X86_LEVELS[target_name]
    # x86.ll's `suits_cpu` tests these masks when a context is created, to refuse a CPU that lacks them.
    values["BASIC_BITS"] = _mask(features.cpuid_1_ecx)
    values["LATER_BITS"] = _mask(features.cpuid_7_ebx)
    values["VNNI_BITS"] = _mask(features.cpuid_7_ecx)
    values["NEWEST_BITS"] = _mask(features.cpuid_7_1_eax)
    values["STATE_BITS"] = _mask(features.xcr0)
    return read_llvm_sources([*parts, "x86"], target, **values)


def _c_string(text: str) -> str:
    """Return the type and the value of a constant that holds some text."""
    data = bytearray(text.encode() + b"\0")
    return str(ir.Constant(ir.ArrayType(ir.IntType(8), len(data)), data))


def _mask(bits: Iterable[int]) -> int:
    return sum(1 << bit for bit in bits)
