"""A driver that compiles the same CUDA source with g++, and runs its threads as fibers on the CPU.

It is for testing. It is slow, and cannot show a kernel's speed, a tensor core's rounding, or a race between
blocks.
"""

import ctypes
import math
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from ngraph.backends.cuda.driver import MAX_ARGUMENTS, MAX_BLOCKS, Kernel
from ngraph.support.cache.store import cached_file
from ngraph.support.dtypes import Array, DType
from ngraph.support.errors import NGraphError
from ngraph.support.platform import libc, processor
from ngraph.support.platform.memory_limit import require_memory
from ngraph.support.settings import emulator_options
from ngraph.support.targets import MAX_BLOCK_THREADS, WARP

FLAGS = ("-std=c++17", "-shared", "-fPIC", "-w", "-ffp-contract=off", "-fno-strict-aliasing")
SANITIZER_FLAGS = (
    "-g",
    "-fsanitize=address,alignment,signed-integer-overflow",
    "-fno-sanitize-recover=all",
    "--param=asan-stack=0",
)
POISON = 0xFF
"""The byte that fills new memory, which so reads as NaN in every float type."""

_fibers_lock = threading.RLock()
"""The lock that lets one kernel run at a time. There is one set of fibers, and shared memory is static."""


class EmulatedArray(np.ndarray[Any, Any]):
    """An array on the emulated GPU. `np.asarray` reads it, and `x.view(EmulatedArray)` makes one."""


class Emulator:
    """A `Driver` that runs each launch to its end on the CPU, and keeps its arrays in host memory."""

    target = "sm_90"

    def __init__(self) -> None:
        _find_compiler()  # Without g++, fail now and not at the first kernel.
        self._recorded: list[Callable[[], None]] | None = None
        """The launches that `record` has captured so far, or None outside `record`."""

    @contextmanager
    def active(self) -> Iterator[None]:
        with _fibers_lock:
            yield

    def load(self, source: str, names: Collection[str]) -> Mapping[str, Kernel]:
        # This macro of emulated.h defines `emulate_<name>`, an entry point that unpacks a kernel's arguments.
        exports = "".join(f"NG_EXPORT({name})\n" for name in names)
        sanitizes = "sanitize" in emulator_options()
        if sanitizes and not libc.has_symbol("__asan_init"):
            raise NGraphError(
                "NGRAPH_EMULATOR=sanitize needs Python started with "
                'LD_PRELOAD="$(g++ -print-file-name=libasan.so) libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0'
            )
        flags = SANITIZER_FLAGS if sanitizes else ()
        library = _compile_library(_read_source("emulated.h") + source + exports, "-O1", *flags)
        return {name: partial(self._launch, name, library[f"emulate_{name}"]) for name in names}

    def _launch(self, name: str, entry: Any, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        if self._recorded is not None:
            self._recorded.append(partial(self._launch, name, entry, blocks, threads, tuple(arguments)))
            return
        is_valid_grid = 0 < blocks <= MAX_BLOCKS and threads in range(WARP, MAX_BLOCK_THREADS + 1, WARP)
        if not is_valid_grid or len(arguments) > MAX_ARGUMENTS:
            raise NGraphError(f"the emulator stopped {name}: a GPU would refuse its grid or its arguments")
        values = (ctypes.c_int64 * len(arguments))(*arguments)
        run_grid = _load_scheduler()
        # The `reverse` option runs blocks, warps and lanes backwards, which shows code that relies on an
        # order.
        fault = run_grid(entry, blocks, threads, values, len(values), "reverse" in emulator_options())
        if fault:
            raise NGraphError(f"the emulator stopped {name}: {fault.decode()}")

    def empty(self, shape: Sequence[int], dtype: DType) -> Array:
        require_memory(math.prod(shape) * dtype.itemsize)
        array = np.empty(shape, dtype).view(EmulatedArray)
        ctypes.memset(self.address(array), POISON, array.nbytes)
        return array

    def adopt(self, value: object) -> Array | None:
        return value if isinstance(value, EmulatedArray) else None

    def address(self, array: Array) -> int:
        assert isinstance(array, EmulatedArray), "a GPU cannot reach the host's memory"
        return array.ctypes.data

    def write(self, address: int, values: Array) -> None:
        self._copy(address, values.ctypes.data, values)

    def read(self, address: int, values: Array) -> None:
        self._copy(values.ctypes.data, address, values)

    def _copy(self, destination: int, source: int, values: Array) -> None:
        assert self._recorded is None, "a graph cannot hold a copy that the host waits for"
        assert values.flags.c_contiguous
        ctypes.memmove(destination, source, values.nbytes)

    def record(self, launch_all: Callable[[], None]) -> Callable[[], None]:
        launches = self._recorded = []
        try:
            launch_all()
        finally:
            self._recorded = None

        def replay() -> None:
            for launch in launches:
                launch()

        return replay

    def finish(self) -> None:
        pass  # Every launch and copy has ended by the time that its call returns.


def _find_compiler() -> str:
    path = shutil.which("g++")
    if path is None:
        raise NGraphError(
            "device 'cuda-emulator' needs g++, which is not on the PATH; install your system's package"
        )
    return path


def _read_source(name: str) -> str:
    """Return a C++ file of this folder, with fibers.h written out in place of its `#include`."""
    folder = files(__package__)
    header = folder.joinpath("fibers.h").read_text(encoding="utf-8")
    return folder.joinpath(name).read_text(encoding="utf-8").replace('#include "fibers.h"\n', header)


def _compile_library(source: str, *flags: str) -> ctypes.CDLL:
    """Compile C++ to a shared library, unless it is in the cache, and load it."""
    compiler = _find_compiler()

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "kernels.so")
            # A sanitiser that this process has preloaded would find leaks in the compiler.
            environment = libc.environment_without_preloads()
            command = [compiler, *FLAGS, *flags, "-x", "c++", "-", "-o", str(output)]
            run = subprocess.run(
                command, input=source, env=environment, capture_output=True, text=True, check=False
            )
            if run.returncode:
                raise NGraphError(f"g++ cannot compile the kernels for the emulator:\n{run.stderr[:2000]}")
            return output.read_bytes()

    key = (source, os.path.realpath(compiler), processor.architecture(), *FLAGS, *flags)
    return ctypes.CDLL(str(cached_file(key, ".so", build)))


@cache
def _load_scheduler() -> Any:
    """Return `run_grid` of fibers.cpp."""
    run_grid = _compile_library(_read_source("fibers.cpp"), "-O2").run_grid
    run_grid.argtypes = [
        ctypes.c_void_p,  # entry
        ctypes.c_uint,  # blocks
        ctypes.c_uint,  # threads
        ctypes.c_void_p,  # arguments
        ctypes.c_ulong,  # count
        ctypes.c_bool,  # reverse
    ]
    run_grid.restype = ctypes.c_char_p
    return run_grid
