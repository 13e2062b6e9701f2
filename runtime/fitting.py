"""Whether a program is for inputs of some lengths."""

from collections.abc import Mapping, Sequence

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import place
from ngraph.runtime.program import Program
from ngraph.runtime.signature import mismatch
from ngraph.support.dtypes import Array
from ngraph.support.errors import CheckFailed
from ngraph.support.lengths import Length, as_variable, evaluate, names, symbols


class Fitting:
    def __init__(self, program: Program) -> None:
        self._specs = program.inputs
        self._sources: dict[str, tuple[int, int]] = {}
        self._checks: list[tuple[int, int, Length]] = []
        for position, type in enumerate(program.input_types):
            for axis, length in enumerate(type.shape):
                name = as_variable(length)
                if name and name not in self._sources:
                    self._sources[name] = position, axis
                elif program.is_narrowed or not isinstance(length, int):
                    self._checks.append((position, axis, length))
        body = program.function.body
        gates = axes.unproven_requirements(body) if self._sources else {}
        self._requirements = [
            (gate is body, slack, place(op) + complaint)
            for gate, checks in gates.items()
            for slack, (op, complaint) in checks.items()
            if names(slack).issubset(self._sources)
        ]

    @property
    def symbols(self) -> list[str]:
        return list(self._sources)

    def bind(self, arrays: Sequence[Array]) -> dict[str, int]:
        """The values of the symbols, read off the shapes of the inputs."""
        if not (self._sources or self._checks):
            return {}
        lengths = {name: arrays[position].shape[axis] for name, (position, axis) in self._sources.items()}
        for position, axis, length in self._checks:
            if arrays[position].shape[axis] != evaluate(length, lengths):
                origins = [
                    f"'{self._specs[self._sources[n][0]].name}' has {n[1:]} = {lengths[n]}"
                    for n in symbols([length])
                ]
                more = f", while input {' and '.join(origins)}" if origins else ""
                raise mismatch(self._specs[position], arrays[position], more)
        return lengths

    def check(self, lengths: Mapping[str, int]) -> None:
        """Make the checks that a call would start with, which saves compiling a program that must fail."""
        for is_first, slack, complaint in self._requirements:
            if is_first and evaluate(slack, lengths) < 0:
                raise self.explained(complaint, lengths)

    def is_at_fault(self, lengths: Mapping[str, int]) -> bool:
        """Whether a call failed because of its inputs' lengths, rather than their values."""
        return any(evaluate(slack, lengths) < 0 for _, slack, _ in self._requirements)

    @staticmethod
    def explained(complaint: str, lengths: Mapping[str, int]) -> CheckFailed:
        where = ", ".join(f"{name} = {value}" for name, value in lengths.items() if name in complaint)
        return CheckFailed(f"{complaint} (here {where})" if where else complaint)
