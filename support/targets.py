"""Descriptions of CPUs and GPUs: all that the schedules know about the machine."""

from dataclasses import dataclass, replace
from functools import cache

from ngraph.support.arrays import DType
from ngraph.support.errors import ArgumentError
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

    @property
    def is_wasm(self) -> bool:
        return self.triple.startswith("wasm")

    def lanes(self, dtype: DType) -> int:
        """Return how many elements of a type fit in a vector."""
        return self.vector_bytes // dtype.itemsize


_X86 = "x86_64-unknown-linux-gnu"
_NAMED = {
    "x86-64-v2": Target(_X86, "x86-64-v2", "", 16, 16, 256 * KIB),
    "x86-64-v3": Target(_X86, "x86-64-v3", "", 32, 16, 512 * KIB),
    "x86-64-v4": Target(_X86, "x86-64-v4", "", 64, 32, 1024 * KIB),
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32, 512 * KIB),
    # WebAssembly has no registers. An engine on x86 has 16, of which it needs two for itself.
    "wasm32": Target("wasm32-unknown-unknown", "generic", "+simd128", 16, 14, 512 * KIB),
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
    """Return the name of the most capable named target whose instructions this machine has."""
    import llvmlite.binding as llvm

    if is_arm64():
        return "aarch64"
    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        return "x86-64-v4"
    return "x86-64-v3" if features.get("avx2") and features.get("fma") else "x86-64-v2"


@cache
def _host() -> Target:
    """Return this machine's CPU: its family's vectors, with its own features and cache size."""
    import llvmlite.binding as llvm

    family = _NAMED[host_family()]
    return replace(
        family,
        triple=llvm.get_process_triple(),
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        l2_bytes=l2_cache_bytes() or family.l2_bytes,
    )
