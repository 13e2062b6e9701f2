"""Compiling CUDA C++ to a cubin with NVRTC, which needs no GPU and no driver."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ngraph.support.cache.store import cached_file
from ngraph.support.errors import NGraphError
from ngraph.support.third_party.cupy import CompileError, Nvrtc

INSTALL = "install ngraph with its cuda extra: pip install '.[cuda]' in its folder"
OPTIONS = ("--fmad=false", "--split-compile=0", "--diag-suppress=177,550")
"""NVRTC's options: fuse a multiply-add only where the IR does, use all cores, and allow unused variables."""
MAX_LOG_CHARACTERS = 2000


class Compiled(NamedTuple):
    """A compiled module, with what the compiler printed."""

    cubin: bytes
    log: str


def _load_nvrtc() -> Nvrtc:
    """Return the compiler, or raise an error that says what to install."""
    try:
        nvrtc = Nvrtc()
    except ImportError as error:
        raise NGraphError(
            f"device 'cuda' needs cupy, which cannot be imported ({error}); {INSTALL}"
        ) from None
    try:
        nvrtc.version()
    except (RuntimeError, OSError, ImportError) as error:
        raise NGraphError(f"device 'cuda' needs NVIDIA's NVRTC library ({error}); {INSTALL}") from None
    return nvrtc


def compile_cubin(source: str, architecture: str, options: Sequence[str] = ()) -> Compiled:
    """Compile for an architecture such as "sm_90", with `options` after the usual ones."""
    all_options = [f"--gpu-architecture={architecture}", *OPTIONS, *options]
    try:
        cubin, log = _load_nvrtc().compile(source, "ngraph.cu", all_options)
    except CompileError as error:
        log = error.log.strip()[:MAX_LOG_CHARACTERS]
        raise NGraphError(f"NVRTC cannot compile the kernels for {architecture}: {error}\n{log}") from None
    return Compiled(cubin, log)


def cubin_file(source: str, architecture: str) -> Path:
    """Return the path of a source's cubin in the cache, compiling it if it is not there."""
    key = (source, architecture, *OPTIONS, str(_load_nvrtc().version()))
    return cached_file(key, ".cubin", lambda: compile_cubin(source, architecture).cubin)
