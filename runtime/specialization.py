"""Choosing how much of a call's inputs an imported program may take for granted.

Most models have one program for all inputs. Some need to know more: a rank, the length of a sequence, a
list of axes that is an input. And a call may break what the one program assumes, as a free length does that
broadcasts as 1. Each gets the most general program that serves it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ngraph.runtime.signature import TensorSpec
from ngraph.support.arrays import Array
from ngraph.support.errors import NeedsInputs, NGraphError
from ngraph.support.settings import Debug, debug

if TYPE_CHECKING:
    from ngraph.runtime.program import Program

MAX_VALUES = 256
"""Elements in an input whose values a program may depend on. A larger one is data, and would never repeat."""
CACHED_REFUSALS = 256

Shape: TypeAlias = tuple[int | str, ...]


@dataclass(frozen=True)
class InputKey:
    """What is known of one tensor."""

    shape: Shape
    bits: bytes | None = None
    values: Array | None = field(default=None, compare=False)


@dataclass(frozen=True)
class SpecializationKey:
    inputs: tuple[InputKey | tuple[InputKey, ...] | None, ...]
    """A tensor, a sequence, or an optional input that is absent."""
    least: int = 1
    """The shortest that a free length is."""


class Specializer:
    def __init__(
        self, specs: Sequence[TensorSpec], translate: Callable[[SpecializationKey], Program]
    ) -> None:
        self._specs, self.translate = specs, translate
        self.lock = threading.RLock()
        """For each step of `programs`, where threads may share it: all of a model's executables do."""
        self._by_value: set[int] = set()
        self._by_length: set[str] = set()
        self._refused: set[Hashable] = set()

    def general(self) -> Program | NeedsInputs:
        """The program for the inputs as declared, or the reason why there is none."""
        for spec in self._specs:
            if spec.kind != "tensor" or spec.shape is None:
                what = "has no declared shape" if spec.kind == "tensor" else f"is of kind {spec.kind}"
                return NeedsInputs(f"the input '{spec.name}' {what}")
        try:
            return self.translate(
                SpecializationKey(tuple(InputKey(spec.shape or ()) for spec in self._specs))
            )
        except NeedsInputs as reason:
            return NeedsInputs(str(reason))  # Without its traceback, which holds the whole attempt.

    def for_shapes(self, shapes: Sequence[Sequence[int | None]]) -> Program:
        """For tensors of these shapes, in which None is a free length."""

        def given(spec: TensorSpec, shape: Sequence[int | None]) -> InputKey:
            names = spec.shape or [f"{spec.name}.{axis}" for axis in range(len(shape))]
            return InputKey(tuple(name if n is None else n for name, n in zip(names, shape, strict=True)))

        return self.translate(SpecializationKey(tuple(map(given, self._specs, shapes))))

    def programs(
        self,
        inputs: Sequence[Any],
        has: Callable[[SpecializationKey], bool] = lambda _: False,
        skip_declared: bool = False,
    ) -> Iterator[tuple[SpecializationKey, Program | None]]:
        """From the most general to the most exact. One that the caller `has` is not made again."""
        tried = {self._declared(inputs)} if skip_declared and not self._by_value else set()
        levels = [self._declared, self._unusual, self._exact]
        while levels:
            if (case := levels[0](inputs)) in tried or case in self._refused:
                del levels[0]
                continue
            tried.add(case)
            try:
                program = None if has(case) else self.translate(case)
            except NeedsInputs as reason:
                self._heed(reason, case, inputs, levels[0] != self._declared)
                if reason.values:  # With those known, the declared lengths may do after all.
                    levels = [self._declared, self._unusual, self._exact]
            else:
                yield case, program

    def _heed(
        self, reason: NeedsInputs, case: SpecializationKey, inputs: Sequence[Any], fixing: bool
    ) -> None:
        debug(Debug.TIMES, lambda: f"specialising, because {reason}")
        for position in reason.values:
            if sum(x.size for x in tensors([inputs[position]])) > MAX_VALUES:
                raise NGraphError(
                    f"{reason}, and that depends on the values of '{self._specs[position].name}', "
                    "which is too large to compile for each"
                )
        if case == self._exact(inputs) and not reason.values:
            raise NGraphError(f"{reason}, and that changes while the model runs")
        self._by_value.update(reason.values)
        self._by_length.update(reason.lengths if fixing and not reason.values else ())
        if len(self._refused) >= CACHED_REFUSALS:
            self._refused.clear()
        self._refused.add(case)

    def _declared(self, inputs: Sequence[Any]) -> SpecializationKey:
        return self._case(inputs, lambda name, _: name)

    def _unusual(self, inputs: Sequence[Any]) -> SpecializationKey:
        """Lengths of 0 and 1 are fixed, and those that share a name but differ get names of their own."""
        seen: dict[str, int] = {}

        def choose(name: str, length: int) -> int | str:
            while seen.setdefault(name, length) != length:
                name += "'"
            return length if length <= 1 or name in self._by_length else name

        return self._case(inputs, choose, least=2)

    def _exact(self, inputs: Sequence[Any]) -> SpecializationKey:
        return self._case(inputs, lambda _, length: length)

    def _case(
        self, inputs: Sequence[Any], choose: Callable[[str, int], int | str], least: int = 1
    ) -> SpecializationKey:
        def given(position: int, name: str, declared: Shape | None, x: Any) -> InputKey:
            if position in self._by_value:
                values = np.array(x if isinstance(x, np.ndarray) else x.get())  # It may be on a GPU.
                return InputKey(values.shape, values.tobytes(), values)
            names = [f"{name}.{axis}" for axis in range(len(x.shape))] if declared is None else declared
            return InputKey(
                tuple(
                    choose(n, length) if isinstance(n, str) else n
                    for n, length in zip(names, x.shape, strict=True)
                )
            )

        found = tuple(
            None
            if x is None
            else tuple(given(i, f"{spec.name}.{k}", None, item) for k, item in enumerate(x))
            if isinstance(x, list)
            else given(i, spec.name, spec.shape, x)
            for i, (spec, x) in enumerate(zip(self._specs, inputs, strict=True))
        )
        has_free = any(
            str in map(type, each.shape)
            for x in found
            for each in ([x] if isinstance(x, InputKey) else x or ())
        )
        return SpecializationKey(found, least if has_free else 1)


def tensors(inputs: Sequence[Any]) -> list[Array]:
    """With sequences spread out and absent inputs left out, as a program takes them."""
    return [item for x in inputs if x is not None for item in (x if isinstance(x, list) else [x])]
