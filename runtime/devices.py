"""What a device provides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from ngraph.runtime.memory import aligned_empty
from ngraph.support.arrays import Array, DType

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

    from ngraph.runtime.program import Program
    from ngraph.transforms.pipeline import Watch


@dataclass(frozen=True)
class Options:
    threads: int
    disabled: frozenset[type[ModulePass]] = frozenset()
    target: str | None = None
    """What the schedules are made for, if not for the device itself, so that tests can run any."""
    precision: str = "f32"
    strict: bool = False
    watch: Watch | None = None
    """A profiler's. It may change the program, so the cache is not used."""

    @property
    def skipped(self) -> frozenset[type[ModulePass]]:
        from ngraph.transforms.pipeline import REROUNDING

        return self.disabled.union(REROUNDING) if self.strict else self.disabled


@dataclass(frozen=True)
class Stats:
    """What one call costs. Sizes that depend on run-time lengths are those of the latest call."""

    kernels: int = 0
    """Kernel launches in a call. One inside a loop counts once."""
    copies: int = 0
    """Those of the launches that only move data."""
    arena_bytes: int = 0
    """Working memory, beside the inputs, outputs and weights."""
    peak_live_bytes: int = 0
    """The most that is in use at once: the least that an arena could be."""
    compilations: int = 0


class Runner(Protocol):
    """A program made ready for one device."""

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]: ...

    def stats(self, lengths: Mapping[str, int]) -> Stats: ...


class Device(Protocol):
    """It compiles programs, and holds the memory of their variables."""

    def compile(self, program: Program, options: Options) -> Runner: ...

    def adopt(self, value: object) -> Array | None:
        """A caller's array, if it is in memory that this device has apart from the host's."""

    def allocate(self, shape: Sequence[int], dtype: DType) -> Array: ...

    def write(self, memory: Array, values: Array) -> None: ...

    def read(self, memory: Array) -> Array: ...


@dataclass(frozen=True)
class HostDevice:
    compile: Callable[[Program, Options], Runner]

    def adopt(self, value: object) -> None:
        return None

    def allocate(self, shape: Sequence[int], dtype: DType) -> Array:
        return aligned_empty(shape, dtype)

    def write(self, memory: Array, values: Array) -> None:
        memory[...] = values

    def read(self, memory: Array) -> Array:
        return memory.copy()
