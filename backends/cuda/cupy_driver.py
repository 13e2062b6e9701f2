"""The driver for a real GPU, through cupy. It is kept thin, since the emulator cannot test this code."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ngraph.backends.cuda.driver import DeviceArray, Kernel
from ngraph.backends.cuda.nvrtc import INSTALL, cubin_file
from ngraph.support.dtypes import Array, DType
from ngraph.support.errors import ArgumentError, NGraphError

MIN_CAPABILITY = 80
"""The compute capability that brought bf16, tf32 and a maximum that keeps NaN."""
DLPACK_CUDA = (2, 13)
"""DLPack's numbers for device memory and for managed memory."""
NO_DEVICE = 100
"""The status `cudaErrorNoDevice`."""
TRY_EMULATOR = "To try the same kernels without a GPU, use device='cuda-emulator'."


def _import_cupy() -> Any:
    """Return the cupy module, or raise an error that says what is missing: cupy, a driver or a GPU."""
    try:
        import cupy
    except ImportError as error:
        raise NGraphError(
            f"device 'cuda' needs cupy, which cannot be imported; {INSTALL}. {TRY_EMULATOR}"
        ) from error
    runtime = cupy.cuda.runtime
    # A version is 1000 * major + 10 * minor, or 0 if there is no driver.
    installed = runtime.driverGetVersion() // 1000
    needed = runtime.runtimeGetVersion() // 1000
    if installed < needed:
        found = f"the one here is for CUDA {installed}" if installed else "none is installed"
        raise NGraphError(
            f"device 'cuda' needs an NVIDIA driver for CUDA {needed}, and {found}; "
            f"get it from https://www.nvidia.com/drivers or your system's packages. {TRY_EMULATOR}"
        )
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != NO_DEVICE:
            raise NGraphError(f"device 'cuda' cannot start: {error}. {TRY_EMULATOR}") from None
        count = 0
    if not count:
        raise NGraphError(
            "device 'cuda' needs a GPU, and the driver finds none; check nvidia-smi, CUDA_VISIBLE_DEVICES "
            f"and, in a container, its --gpus. {TRY_EMULATOR}"
        )
    return cupy


def choose_gpu(number: int) -> None:
    """Make GPU `number` the current one. A number past the last GPU wraps around."""
    runtime = _import_cupy().cuda.runtime
    runtime.setDevice(number % runtime.getDeviceCount())


class CupyDriver:
    """A `Driver` for the GPU that is current when it is made. Work goes to the caller's current stream."""

    def __init__(self) -> None:
        self._cupy = _import_cupy()
        self._cuda = self._cupy.cuda
        self._runtime = self._cupy.cuda.runtime
        self._id = self._runtime.getDevice()
        capability = int(self._cuda.Device(self._id).compute_capability)
        if capability < MIN_CAPABILITY:
            raise NGraphError(
                f"device 'cuda' needs a GPU of sm_{MIN_CAPABILITY} (Ampere) or later, not sm_{capability}"
            )
        self._architecture = f"sm_{capability}"
        # Schedules are made for one of two targets, but the code is compiled for the exact architecture.
        self.target = "sm_90" if capability >= 90 else "sm_80"

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with self._cuda.Device(self._id):
                yield
        except (self._runtime.CUDARuntimeError, self._cuda.driver.CUDADriverError) as error:
            raise NGraphError(f"the GPU reports an error: {error}") from None

    def load(self, source: str, names: Collection[str]) -> Mapping[str, Kernel]:
        module = self._cupy.RawModule(path=str(cubin_file(source, self._architecture)))
        return {name: partial(_launch, module.get_function(name)) for name in names}

    def empty(self, shape: Sequence[int], dtype: DType) -> DeviceArray:
        return self._cupy.empty(tuple(shape), dtype)

    def adopt(self, value: Any) -> DeviceArray | None:
        if not hasattr(value, "__dlpack_device__"):
            return None
        device_type, device_id = value.__dlpack_device__()
        if device_type not in DLPACK_CUDA:
            return None
        if device_id != self._id:
            raise ArgumentError(f"it is on GPU {device_id}, and the model on GPU {self._id}")
        return value if isinstance(value, self._cupy.ndarray) else self._cupy.from_dlpack(value)

    def address(self, array: DeviceArray) -> int:
        return int(array.data.ptr)

    def write(self, address: int, values: Array) -> None:
        # A copy from memory that is not pinned returns only once it has read the values, so they may change.
        self._copy(address, values.ctypes.data, values.nbytes, self._runtime.memcpyHostToDevice)

    def read(self, address: int, values: Array) -> None:
        self._copy(values.ctypes.data, address, values.nbytes, self._runtime.memcpyDeviceToHost)
        self.finish()

    def _copy(self, destination: int, source: int, size: int, kind: int) -> None:
        if size:
            self._runtime.memcpyAsync(destination, source, size, kind, self._cuda.get_current_stream().ptr)

    def record(self, launch_all: Callable[[], None]) -> Callable[[], None]:
        with self._cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                launch_all()
            finally:
                graph = stream.end_capture()
        replay: Callable[[], None] = graph.launch
        return replay

    def finish(self) -> None:
        self._cuda.get_current_stream().synchronize()


def _launch(kernel: Any, blocks: int, threads: int, arguments: Sequence[int]) -> None:
    """Launch a kernel with 64-bit arguments. cupy checks none, and passes a NumPy scalar as its bytes."""
    kernel((blocks,), (threads,), tuple(map(np.int64, arguments)))
