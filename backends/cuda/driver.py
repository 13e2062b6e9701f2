"""All that the runtime asks of a GPU. cupy provides it, and so does the emulator."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from ngraph.support.dtypes import Array, DType
from ngraph.support.targets import WIDEST_ACCESS

MAX_BLOCKS = 2**31 - 1
MAX_ARGUMENTS = 32_764 // 8
"""Each is 64 bits. CUDA 12.1 raised the limit to this."""

DeviceArray: TypeAlias = Any
"""It has NumPy's attributes, and keeps its memory alive."""
Kernel: TypeAlias = Callable[[int, int, Sequence[int]], None]
"""Launched with a number of blocks, the threads in each, and its arguments: lengths and addresses."""


class Driver(Protocol):
    """Work is done in the order in which it is asked for, and may not be done until `read` or `finish`."""

    target: str
    """What schedules are made for."""

    def active(self) -> AbstractContextManager[None]:
        """Every other call is made inside this, which turns the driver's errors into ours."""

    def load(self, source: str, names: Collection[str]) -> Mapping[str, Kernel]: ...

    def empty(self, shape: Sequence[int], dtype: DType) -> DeviceArray:
        """At a multiple of 16 bytes."""

    def adopt(self, value: object) -> DeviceArray | None:
        """A caller's array without a copy, if it is on a GPU."""

    def address(self, array: DeviceArray) -> int: ...

    def write(self, address: int, values: Array) -> None: ...

    def read(self, address: int, values: Array) -> None: ...

    def record(self, launch_all: Callable[[], None]) -> Callable[[], None]:
        """A graph of the launches that a function makes. They run only when the graph is called."""

    def finish(self) -> None: ...


def dense(array: DeviceArray, driver: Driver) -> DeviceArray:
    """The same, or a copy if it is not row-major from a multiple of 16 bytes."""
    is_dense = array.flags.c_contiguous and driver.address(array) % WIDEST_ACCESS == 0
    return array if is_dense else array.copy("C")
