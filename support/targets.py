"""Descriptions of CPUs and GPUs: all that the schedules know about the machine."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from ngraph.support.arrays import DType
from ngraph.support.errors import ArgumentError
from ngraph.support.microkernels import (
    AVX512_BF16,
    AVX_VNNI,
    NEON_DOT_PRODUCT,
    PAIRWISE,
    Microkernel,
    portable,
)
from ngraph.support.platform.processor import is_arm64, l2_cache_bytes

KIB = 1024
MIB = 1024 * KIB
CACHE_LINE = 64
"""The bytes in a CPU's cache line."""
WARP = 32
"""The threads in a GPU's warp."""
MAX_BLOCK_THREADS = 1024
WIDEST_ACCESS = 16
"""The most bytes that one of a GPU's threads loads or stores at once."""


@dataclass(frozen=True)
class Target:
    """A machine to compile for. `triple`, `cpu` and `features` are as LLVM spells them."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    """The width of a vector register or, on a GPU, of the memory that a warp reads at once."""
    vector_registers: int
    l2_bytes: int
    multiprocessors: int = 0
    """The number of a GPU's streaming multiprocessors, or 0 for a CPU."""
    microkernels: tuple[Microkernel, ...] = ()
    """The instructions that a CPU has for products of narrow types, the best first."""
    converts_f16: bool = False
    """Whether a CPU has instructions to convert between f16 and f32."""

    @property
    def is_wasm(self) -> bool:
        return self.triple.startswith("wasm")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    def lanes(self, dtype: DType) -> int:
        """Return how many elements of a type fit in a vector."""
        return self.vector_bytes // dtype.itemsize

    def microkernel(self, left: str, right: str) -> Microkernel:
        """Return the best microkernel for operands of two types, which are given by name."""
        matching = (each for each in self.microkernels if (each.left, each.right) == (left, right))
        return next(matching, portable(left, right))

    @property
    def multiplies_bf16(self) -> bool:
        """Whether products of bf16 are faster than those of f32."""
        return self.multiprocessors > 0 or self.microkernel("bf16", "bf16").cost == 1

    def extended(self, feature: str, microkernels: tuple[Microkernel, ...]) -> Target:
        """Return this CPU with one more of LLVM's features, and the microkernels that it brings."""
        features = ",".join(filter(None, [self.features, f"+{feature}"]))
        return replace(self, features=features, microkernels=microkernels + self.microkernels)


_X86 = "x86_64-unknown-linux-gnu"
_V3 = Target(_X86, "x86-64-v3", "", 32, 16, 512 * KIB, microkernels=PAIRWISE, converts_f16=True)
_V4 = Target(_X86, "x86-64-v4", "", 64, 32, 1024 * KIB, microkernels=PAIRWISE, converts_f16=True)
_V4_VNNI = _V4.extended("avx512vnni", AVX_VNNI)
_AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32, 512 * KIB, converts_f16=True)
_NAMED = {
    "x86-64-v2": Target(_X86, "x86-64-v2", "", 16, 16, 256 * KIB, microkernels=PAIRWISE),
    "x86-64-v3": _V3,
    "x86-64-v3-vnni": _V3.extended("avxvnni", AVX_VNNI),
    "x86-64-v4": _V4,
    "x86-64-v4-vnni": _V4_VNNI,
    "x86-64-v4-bf16": _V4_VNNI.extended("avx512bf16", AVX512_BF16),
    "aarch64": _AARCH64,
    "aarch64-dotprod": _AARCH64.extended("dotprod", NEON_DOT_PRODUCT),
    # WebAssembly has no registers. An engine on x86 has 16, of which it needs two for itself.
    "wasm32": Target(
        "wasm32-unknown-unknown", "generic", "+simd128", 16, 14, 512 * KIB, microkernels=PAIRWISE
    ),
    "sm_80": Target("nvptx64", "sm_80", "", 128, 255, 40 * MIB, multiprocessors=108),
    "sm_90": Target("nvptx64", "sm_90", "", 128, 255, 50 * MIB, multiprocessors=132),
}


def find_target(name: str) -> Target:
    """Return the CPU or GPU of this name. "host" is the CPU that this process runs on."""
    if name == "host":
        return _host()
    if name not in _NAMED:
        raise ArgumentError(f"unknown target {name!r}; choose from host, {', '.join(_NAMED)}")
    return _NAMED[name]


def cpu_names() -> list[str]:
    return [name for name, target in _NAMED.items() if not target.multiprocessors]


def find_gpu(name: str) -> Target:
    return _find_of_kind(name, is_gpu=True)


def find_cpu(name: str) -> Target:
    return _find_of_kind(name, is_gpu=False)


def _find_of_kind(name: str, is_gpu: bool) -> Target:
    target = find_target(name)
    if bool(target.multiprocessors) != is_gpu:
        others = [other for other, known in _NAMED.items() if bool(known.multiprocessors) == is_gpu]
        raise ArgumentError(f"{name} is not a {'GPU' if is_gpu else 'CPU'}; choose from {', '.join(others)}")
    return target


def host_family() -> str:
    """Return the name of this machine's level of x86-64, or "aarch64"."""
    import llvmlite.binding as llvm

    if is_arm64():
        return "aarch64"
    features = llvm.get_host_cpu_features()
    if all(features.get(f"avx512{name}") for name in ("f", "bw", "dq", "vl")):
        return "x86-64-v4"
    return "x86-64-v3" if all(features.get(name) for name in ("avx2", "fma", "f16c")) else "x86-64-v2"


def nearest_to_host() -> str:
    """Return the name of the most capable named target whose instructions this machine has."""
    import llvmlite.binding as llvm

    family = host_family()
    features = llvm.get_host_cpu_features()

    def has_extensions(name: str) -> bool:
        extensions = set(_NAMED[name].features.split(",")) - {_NAMED[family].features}
        return all(features.get(extension.removeprefix("+")) for extension in extensions)

    return [name for name in _NAMED if name.startswith(family) and has_extensions(name)][-1]


@cache
def _host() -> Target:
    """Return this machine's CPU: its family's vectors, with its own features and cache size."""
    import llvmlite.binding as llvm

    family = _NAMED[nearest_to_host()]
    triple = llvm.get_process_triple()
    return replace(
        family,
        # LLVM's JIT links ELF more dependably than Windows' own format.
        triple=f"{triple}-elf" if "windows" in triple else triple,
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        l2_bytes=l2_cache_bytes() or family.l2_bytes,
    )
