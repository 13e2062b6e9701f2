"""The interface through which the runtime uses a GPU. cupy_driver.py and emulator.py implement it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from ngraph.support.dtypes import Array, DType
from ngraph.support.targets import WIDEST_ACCESS

MAX_BLOCKS = 2**31 - 1
MAX_ARGUMENTS = 32_764 // 8
"""The most arguments that a kernel can take, at 8 bytes each. CUDA 12.1 raised the limit to 32,764 bytes."""

DeviceArray: TypeAlias = Any
"""An array on the GPU, which has NumPy's attributes and keeps its memory alive."""
Kernel: TypeAlias = Callable[[int, int, Sequence[int]], None]
"""A function that launches a kernel, given its blocks, the threads in each, and its lengths and addresses."""


class Driver(Protocol):
    """A GPU. It does work in the order of the calls, but may not have done it until `read` or `finish`."""

    target: str
    """The name of the target that schedules are made for, such as "sm_90"."""

    def active(self) -> AbstractContextManager[None]:
        """Return the context that every other call is made in, which turns GPU errors into `NGraphError`."""

    def load(self, source: str, names: Collection[str]) -> Mapping[str, Kernel]:
        """Compile CUDA C++, and return the kernels with the given names."""

    def empty(self, shape: Sequence[int], dtype: DType) -> DeviceArray:
        """Allocate an uninitialised array that is aligned to 16 bytes."""

    def adopt(self, value: object) -> DeviceArray | None:
        """Return a caller's array without copying it, or None if it is not on a GPU."""

    def address(self, array: DeviceArray) -> int: ...

    def write(self, address: int, values: Array) -> None:
        """Copy a contiguous host array to the GPU."""

    def read(self, address: int, values: Array) -> None:
        """Fill a contiguous host array from the GPU, once the earlier work is done."""

    def record(self, launch_all: Callable[[], None]) -> Callable[[], None]:
        """Capture the launches that `launch_all` makes, without running them. Return their replay."""

    def finish(self) -> None:
        """Wait for all the work that has been asked for."""


def dense(array: DeviceArray, driver: Driver) -> DeviceArray:
    """Return the array if it is row-major and aligned to 16 bytes, or else a copy that is."""
    is_dense = array.flags.c_contiguous and driver.address(array) % WIDEST_ACCESS == 0
    return array if is_dense else array.copy("C")
