"""Descriptions of CPUs and GPUs: all that the schedules know about the machine."""

import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ngraph.support.arrays import DType
from ngraph.support.errors import ArgumentError

KIB = 1024
CACHE_LINE = 64
WARP = 32
MAX_BLOCK_THREADS = 1024
WIDEST_ACCESS = 16
"""Bytes that one of a GPU's threads loads or stores at once."""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    l2_bytes: int
    multiprocessors: int = 0
    """A GPU has some. Its vector is the memory that a warp reads at once."""

    @property
    def is_wasm(self) -> bool:
        return self.triple.startswith("wasm")

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


_X86 = "x86_64-unknown-linux-gnu"
_NAMED = {
    "x86-64-v2": Target(_X86, "x86-64-v2", "", 16, 16, 256 * KIB),
    "x86-64-v3": Target(_X86, "x86-64-v3", "", 32, 16, 512 * KIB),
    "x86-64-v4": Target(_X86, "x86-64-v4", "", 64, 32, 1024 * KIB),
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32, 512 * KIB),
    # It has no registers of its own. An engine on x86 has 16, and needs two beside a tile's.
    "wasm32": Target("wasm32-unknown-unknown", "generic", "+simd128", 16, 14, 512 * KIB),
    "sm_80": Target("nvptx64", "sm_80", "", 128, 255, 40 * KIB * KIB, multiprocessors=108),
    "sm_90": Target("nvptx64", "sm_90", "", 128, 255, 50 * KIB * KIB, multiprocessors=132),
}


def find_target(name: str) -> Target:
    if name == "host":
        return _host()
    if name not in _NAMED:
        raise ArgumentError(f"unknown target {name!r}; choose from host, {', '.join(_NAMED)}")
    return _NAMED[name]


def find_gpu(name: str) -> Target:
    return _of_kind(name, is_gpu=True)


def find_cpu(name: str) -> Target:
    return _of_kind(name, is_gpu=False)


def _of_kind(name: str, is_gpu: bool) -> Target:
    if bool((target := find_target(name)).multiprocessors) != is_gpu:
        others = [other for other, known in _NAMED.items() if bool(known.multiprocessors) == is_gpu]
        raise ArgumentError(f"{name} is not a {'GPU' if is_gpu else 'CPU'}; choose from {', '.join(others)}")
    return target


def host_family() -> str:
    """The named target whose instructions this machine has."""
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features()
    if platform.machine().lower() in ("aarch64", "arm64"):
        return "aarch64"
    if features.get("avx512f"):
        return "x86-64-v4"
    return "x86-64-v3" if features.get("avx2") and features.get("fma") else "x86-64-v2"


@cache
def _host() -> Target:
    import llvmlite.binding as llvm

    like = _NAMED[host_family()]
    return replace(
        like,
        triple=llvm.get_process_triple(),
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        l2_bytes=_host_l2_bytes() or like.l2_bytes,
    )


def _host_l2_bytes() -> int | None:
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip("K\n")) * KIB
    except (OSError, ValueError):
        return None
