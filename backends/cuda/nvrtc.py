"""Compiling CUDA C++ to a cubin. It needs no GPU and no driver."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ngraph.support.cache.store import cached
from ngraph.support.errors import NGraphError

INSTALL = "install ngraph with its cuda extra: pip install '.[cuda]' in its folder"
OPTIONS = ("--fmad=false", "--split-compile=0", "--diag-suppress=177,550")
"""Products are fused only where the IR says so. cupy's own way to compile would also flush subnormals."""


class Compiled(NamedTuple):
    cubin: bytes
    log: str


def _library() -> Any:
    try:
        from cupy_backends.cuda.libs import nvrtc
    except ImportError as error:
        raise NGraphError(
            f"device 'cuda' needs cupy, which cannot be imported ({error}); {INSTALL}"
        ) from None
    try:
        nvrtc.getVersion()
    except (RuntimeError, OSError, ImportError) as error:
        raise NGraphError(f"device 'cuda' needs NVIDIA's NVRTC library ({error}); {INSTALL}") from None
    return nvrtc


def compile_cubin(source: str, architecture: str, options: Sequence[str] = ()) -> Compiled:
    nvrtc = _library()
    program = nvrtc.createProgram(source, "ngraph.cu", [], [])
    try:
        nvrtc.compileProgram(program, [f"--gpu-architecture={architecture}", *OPTIONS, *options])
        # cupy drops the last byte as if it ended a string. It is a zero that the ELF's last table needs.
        cubin = nvrtc.getCUBIN(program)
        return Compiled(cubin + bytes(-len(cubin) % 8), nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program).strip()[:2000]
        raise NGraphError(f"NVRTC cannot compile the kernels for {architecture}: {error}\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)


def cubin_file(source: str, architecture: str) -> Path:
    key = (source, architecture, *OPTIONS, str(_library().getVersion()))
    return cached(key, ".cubin", lambda: compile_cubin(source, architecture).cubin)
