"""The protocols that every device implements, and the options and statistics that they exchange."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from ngraph.runtime.memory import aligned_empty
from ngraph.support.arrays import Array, DType

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

    from ngraph.runtime.program import Program
    from ngraph.transforms.pipeline import Watch


@dataclass(frozen=True)
class Options:
    """The settings of one compile."""

    threads: int
    disabled: frozenset[type[ModulePass]] = frozenset()
    """The passes that the user has switched off."""
    target: str | None = None
    """The target to make schedules for, or None for the device's own. Tests use it to run any schedule."""
    precision: str = "f32"
    """The precision of products of f32: "f32", "bf16", or "tf32" for a GPU's tensor cores."""
    strict: bool = False
    """Whether to skip the passes that change how floats are rounded."""
    watch: Watch | None = None
    """A profiler's hook into the pipeline. It may change the program, so the disk cache is not used."""

    @property
    def skipped(self) -> frozenset[type[ModulePass]]:
        """The passes that must not run, because of `disabled` or of `strict`."""
        from ngraph.transforms.pipeline import REROUNDING

        return self.disabled.union(REROUNDING) if self.strict else self.disabled


@dataclass(frozen=True)
class Stats:
    """The cost of one call. Sizes that depend on run-time lengths are those of the latest call."""

    kernels: int = 0
    """The number of kernel launches in a call. One inside a loop counts once."""
    copies: int = 0
    """The number of kernel launches in a call that only move data."""
    arena_bytes: int = 0
    """The working memory, beside the inputs, outputs and weights."""
    peak_live_bytes: int = 0
    """The most working memory that is in use at once, which is the least that an arena could be."""
    compilations: int = 0
    """The number of programs that have been compiled so far, specialized ones included."""
    weight_bytes: int = 0
    """The memory of the weights, as the kernels read them."""


Cached = Literal["nothing", "code", "everything"]
"""How much of a program came from the disk cache. With "code", its weights were new."""


class Runner(Protocol):
    """A program made ready for one device."""

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        """Return the outputs, and update the variables. `lengths` has the value of each dynamic dimension."""

    def stats(self, lengths: Mapping[str, int]) -> Stats: ...


class Device(Protocol):
    """A place to run programs, which compiles them and holds the memory of their variables."""

    def compile(self, program: Program, options: Options) -> Runner: ...

    def adopt(self, value: object) -> Array | None:
        """Return a caller's array, uncopied, if it is already in a GPU's memory, and otherwise None."""

    def allocate(self, shape: Sequence[int], dtype: DType) -> Array:
        """Return uninitialised memory for a variable."""

    def write(self, memory: Array, values: Array) -> None:
        """Copy values from the host into a variable's memory, broadcasting them to its shape."""

    def read(self, memory: Array) -> Array:
        """Return a copy of a variable's values, on the host."""


@dataclass(frozen=True)
class HostDevice:
    """A `Device` whose memory is the host's, made from the function that compiles its programs."""

    compile: Callable[[Program, Options], Runner]

    def adopt(self, value: object) -> None:
        """Return None, since host arrays take the usual path, which checks and converts them."""
        return

    def allocate(self, shape: Sequence[int], dtype: DType) -> Array:
        return aligned_empty(shape, dtype)

    def write(self, memory: Array, values: Array) -> None:
        memory[...] = values

    def read(self, memory: Array) -> Array:
        return memory.copy()
