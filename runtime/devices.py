"""What a device provides, and the reference device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from xdsl.passes import ModulePass

from ngraph.backends.reference.interpreter import interpret
from ngraph.runtime.program import Program
from ngraph.support.dtypes import Array


@dataclass(frozen=True)
class Options:
    threads: int
    disabled: frozenset[type[ModulePass]] = frozenset()
    target: str = "host"
    """What the schedules are made for. The code is always the host's, so tests can run any schedule."""


@dataclass(frozen=True)
class Stats:
    """What one call costs. Sizes that depend on run-time lengths are those of the latest call."""

    kernels: int = 0
    """Kernel launches in a call."""
    copies: int = 0
    """Those of the launches that only move data."""
    arena_bytes: int = 0
    """Working memory, beside the inputs, outputs and weights."""
    peak_live_bytes: int = 0
    """The most that is in use at once: the least that an arena could be."""
    compilations: int = 0


class Runner(Protocol):
    """A program made ready for one device."""

    def __init__(self, program: Program, options: Options) -> None: ...

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]: ...

    def stats(self, lengths: Mapping[str, int]) -> Stats: ...


class ReferenceRunner:
    def __init__(self, program: Program, options: Options) -> None:
        self._program = program

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        return interpret(self._program.function, self._program.weights, inputs, lengths)

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        return Stats()
