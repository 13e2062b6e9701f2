"""Whether a program is for inputs of some lengths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ngraph.dialects.symbolic.lengths import Length, evaluate, symbols
from ngraph.runtime.signature import TensorSpec, mismatch
from ngraph.support.arrays import Array
from ngraph.support.errors import CheckFailed


@dataclass(frozen=True)
class ShapeGuards:
    specs: tuple[TensorSpec, ...]
    sources: dict[str, tuple[int, int]]
    """The input and the axis that bind each symbol."""
    checks: list[tuple[int, int, Length]]
    """Other inputs and axes, with the lengths that they must have."""
    requirements: list[tuple[bool, Length, str]]
    """Whether each is checked as a call starts, what must not be negative, and the message."""

    def bind(self, arrays: Sequence[Array]) -> dict[str, int]:
        """The values of the symbols, read off the shapes of the inputs."""
        if not (self.sources or self.checks):
            return {}
        lengths = {name: arrays[position].shape[axis] for name, (position, axis) in self.sources.items()}
        for position, axis, length in self.checks:
            if arrays[position].shape[axis] != evaluate(length, lengths):
                origins = [
                    f"'{self.specs[self.sources[n][0]].name}' has {n[1:]} = {lengths[n]}"
                    for n in symbols([length])
                ]
                more = f", while input {' and '.join(origins)}" if origins else ""
                raise mismatch(self.specs[position], arrays[position], more)
        return lengths

    def check(self, lengths: Mapping[str, int]) -> None:
        """Make the checks that a call would start with, which saves compiling a program that must fail."""
        if message := self.first_message(lengths):
            raise self.explained(message, lengths)

    def first_message(self, lengths: Mapping[str, int]) -> str | None:
        failing = (
            text for is_first, slack, text in self.requirements if is_first and evaluate(slack, lengths) < 0
        )
        return next(failing, None)

    def is_at_fault(self, lengths: Mapping[str, int]) -> bool:
        """Whether a call failed because of its inputs' lengths, rather than their values."""
        return any(evaluate(slack, lengths) < 0 for _, slack, _ in self.requirements)

    @staticmethod
    def explained(message: str, lengths: Mapping[str, int]) -> CheckFailed:
        where = ", ".join(f"{name} = {value}" for name, value in lengths.items() if name in message)
        return CheckFailed(f"{message} (here {where})" if where else message)
