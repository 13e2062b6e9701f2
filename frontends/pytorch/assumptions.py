"""What an export took for granted about the inputs' lengths.

Tracing follows one side of `if x.shape[1] > 4`, and turns `len(x)` into a number. PyTorch notes each such
step, but its ONNX file keeps none of the notes, and gives wrong answers at other lengths.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch


class Assumptions:
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        fed = program.graph_signature.user_inputs
        tensors = [node.meta["val"] for node in program.graph.nodes if node.name in fed]
        notes = tensors[0].fake_mode.shape_env
        # `_expr` is the axis's own symbol, and `expr` what that has since been found to equal.
        self._shapes = [[_own(length) for length in tensor.shape] for tensor in tensors]
        symbols = {symbol for shape in self._shapes for length in shape for symbol in length.free_symbols}
        facts = [guard.expr for guard in notes.guards]
        facts += (check.expr for checks in notes.deferred_runtime_asserts.values() for check in checks)
        self._unsqueezed = list(_not_squeezed(program))
        facts += self._unsqueezed
        self._same: dict[sympy.Symbol, sympy.Expr] = {}
        for symbol in symbols:
            bounds, equal = notes.var_to_range[symbol], notes.replace(symbol)
            facts += [sympy.Eq(symbol, equal), symbol >= bounds.lower]
            facts += [symbol <= bounds.upper] if bounds.upper.is_Integer else []
            self._same[symbol] = bounds.lower if bounds.is_singleton() else equal
        # The rest are about sizes that depend on the data, which the graph computes.
        self._facts = {fact for fact in facts if fact.free_symbols and fact.free_symbols <= symbols}
        for fact in self._facts:
            if isinstance(fact, sympy.Eq) and fact.lhs.is_Symbol and fact.rhs.is_Integer:
                self._same[fact.lhs] = fact.rhs

    def declared(self, names: Sequence[str]) -> list[list[int | str]]:
        """The inputs' shapes. A free length is named after the first axis that has it."""
        labels: dict[sympy.Expr, str] = {}

        def shown(length: sympy.Expr, label: str) -> int | str:
            length = length.xreplace(self._same).xreplace(self._same)
            return int(length) if length.is_Integer else labels.setdefault(length, label)

        return [
            [shown(length, f"{name}.{axis}") for axis, length in enumerate(shape)]
            for name, shape in zip(names, self._shapes, strict=True)
        ]

    def hold(self, shapes: Sequence[Sequence[int]]) -> bool:
        return self._check(self._facts, shapes)

    def fit(self, shapes: Sequence[Sequence[int]]) -> bool:
        """Whether at least the fixed lengths are right, and each `squeeze` drops the axes that it did."""
        fixed = {sympy.Eq(symbol, length) for symbol, length in self._same.items() if length.is_Integer}
        return self._check(fixed | self._facts.intersection(self._unsqueezed), shapes)

    def _check(self, facts: set[sympy.Basic], shapes: Sequence[Sequence[int]]) -> bool:
        values: dict[sympy.Expr, sympy.Integer] = {}
        for own, shape in zip(self._shapes, shapes, strict=True):
            for length, value in zip(own, map(sympy.Integer, shape), strict=True):
                if (length if length.is_Integer else values.setdefault(length, value)) != value:
                    return False
        try:
            return all(fact.xreplace(values) == sympy.true for fact in facts)
        except (ArithmeticError, AssertionError):  # Such as a remainder by a length of 0.
            return False


def _not_squeezed(program: torch.export.ExportedProgram) -> Iterator[sympy.Basic]:
    """Tracing takes it that `squeeze` keeps a free axis, and makes no note of that."""
    for node in program.graph.nodes:
        if getattr(node.target, "overloadpacket", None) is torch.ops.aten.squeeze:
            shape = node.args[0].meta["val"].shape
            axes = node.args[1] if len(node.args) > 1 and shape else range(len(shape))
            for axis in [axes] if isinstance(axes, int) else axes:
                yield sympy.Ne(_own(shape[axis]), 1)


def _own(length: Any) -> sympy.Expr:
    return length.node._expr if isinstance(length, torch.SymInt) else sympy.Integer(length)
