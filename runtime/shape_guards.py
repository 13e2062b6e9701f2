"""Shape guards: the conditions on input shapes under which a compiled program is valid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ngraph.dialects.symbolic.lengths import Length, evaluate, symbols
from ngraph.runtime.signature import TensorSpec, input_mismatch
from ngraph.support.arrays import Array
from ngraph.support.errors import CheckFailed


@dataclass(frozen=True)
class Constraint:
    """An inequality, `slack >= 0`, that a program requires of its inputs' dynamic dimensions."""

    slack: Length
    message: str
    is_checked_on_entry: bool
    """Whether every call starts by checking it. Any other is checked only if the call reaches its op."""

    def is_violated(self, lengths: Mapping[str, int]) -> bool:
        return evaluate(self.slack, lengths) < 0


@dataclass(frozen=True)
class ShapeGuards:
    """A program's conditions on the shapes of its inputs, and the axes that give its symbols values."""

    specs: tuple[TensorSpec, ...]
    sources: dict[str, tuple[int, int]]
    """The positions of the input and of the axis that bind each symbol."""
    expected_lengths: list[tuple[int, int, Length]]
    """The positions of other inputs and axes, each with the length that it must have."""
    constraints: list[Constraint]

    def bind(self, arrays: Sequence[Array]) -> dict[str, int]:
        """Return the symbols' values, from the inputs' shapes. Raise ArgumentError if the shapes conflict."""
        if not (self.sources or self.expected_lengths):
            return {}
        lengths = {name: arrays[position].shape[axis] for name, (position, axis) in self.sources.items()}
        for position, axis, expected in self.expected_lengths:
            if arrays[position].shape[axis] != evaluate(expected, lengths):
                raise input_mismatch(self.specs[position], arrays[position], self._origins(expected, lengths))
        return lengths

    def check(self, lengths: Mapping[str, int]) -> None:
        """Make the checks that a call would start with, which saves compiling a program that must fail."""
        if message := self.failed_entry_check(lengths):
            raise self.explained(message, lengths)

    def failed_entry_check(self, lengths: Mapping[str, int]) -> str | None:
        """Return the message of the first check on entry that these lengths fail, or None if all pass."""
        for constraint in self.constraints:
            if constraint.is_checked_on_entry and constraint.is_violated(lengths):
                return constraint.message
        return None

    def are_violated(self, lengths: Mapping[str, int]) -> bool:
        """Tell whether any constraint fails. If none does, a failed call is due to the inputs' values."""
        return any(constraint.is_violated(lengths) for constraint in self.constraints)

    @staticmethod
    def explained(message: str, lengths: Mapping[str, int]) -> CheckFailed:
        """Return the error for a failed check, with the values of the symbols that its message mentions."""
        values = ", ".join(f"{name} = {value}" for name, value in lengths.items() if name in message)
        return CheckFailed(f"{message} (here {values})" if values else message)

    def _origins(self, length: Length, lengths: Mapping[str, int]) -> str:
        """Return a clause for an error message that says which inputs bound the symbols in `length`."""
        origins = []
        for symbol in symbols([length]):
            position, _ = self.sources[symbol]
            origins.append(
                f"'{self.specs[position].name}' has {symbol.removeprefix('?')} = {lengths[symbol]}"
            )
        return f", while input {' and '.join(origins)}" if origins else ""
