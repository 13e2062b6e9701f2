"""The shape guards of an export: what tracing assumed about the inputs' lengths.

Tracing follows one side of `if x.shape[1] > 4`, and turns `len(x)` into a number. PyTorch records a guard for
each such step, but its ONNX file keeps none of them, and so gives wrong answers at other lengths.
"""

from collections.abc import Iterator, Sequence

import sympy
import torch

from ngraph.support.third_party.torch import ShapeEnvironment, traced_length


class Assumptions:
    """The conditions on the inputs' shapes under which an exported program is right."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        input_names = program.graph_signature.user_inputs
        # A node's "val" is the fake tensor that it had in tracing, whose lengths are symbolic.
        inputs = [node.meta["val"] for node in program.graph.nodes if node.name in input_names]
        self._shapes = [[traced_length(length) for length in tensor.shape] for tensor in inputs]
        symbols = {symbol for shape in self._shapes for length in shape for symbol in length.free_symbols}

        # One trace's tensors share one record of guards and bounds, so any input leads to it.
        environment = ShapeEnvironment(inputs[0])
        self._squeeze_guards = list(_squeeze_guards(program))
        guards = [*environment.guards(), *self._squeeze_guards]
        self._replacements: dict[sympy.Symbol, sympy.Expr] = {}
        """The number or the expression that each symbol is known to equal, which may be the symbol itself."""
        for symbol in symbols:
            lower, upper = environment.bounds(symbol)
            replacement = environment.replacement(symbol)
            guards += [sympy.Eq(symbol, replacement), symbol >= lower]
            if upper is not None:
                guards.append(symbol <= upper)
            self._replacements[symbol] = lower if lower == upper else replacement

        # Any other guard is about a data-dependent dimension, which the graph computes.
        self._guards = {guard for guard in guards if guard.free_symbols and guard.free_symbols <= symbols}
        for guard in self._guards:
            if isinstance(guard, sympy.Eq) and guard.lhs.is_Symbol and guard.rhs.is_Integer:
                self._replacements[guard.lhs] = guard.rhs

    def declared_shapes(self, input_names: Sequence[str]) -> list[list[int | str]]:
        """Return the inputs' shapes. A dynamic dimension is named for the first axis that has it: `x.0`."""
        labels: dict[sympy.Expr, str] = {}

        def dimension(length: sympy.Expr, label: str) -> int | str:
            # A symbol may equal another symbol, which in turn equals a number.
            length = length.xreplace(self._replacements).xreplace(self._replacements)
            return int(length) if length.is_Integer else labels.setdefault(length, label)

        return [
            [dimension(length, f"{name}.{axis}") for axis, length in enumerate(shape)]
            for name, shape in zip(input_names, self._shapes, strict=True)
        ]

    def hold_for(self, shapes: Sequence[Sequence[int]]) -> bool:
        """Tell whether inputs of these shapes pass every guard."""
        return self._all_hold(self._guards, shapes)

    def may_suit(self, shapes: Sequence[Sequence[int]]) -> bool:
        """Tell whether the fixed lengths match these shapes, and each `squeeze` would drop the same axes.

        This decides only whether to keep an export that was traced on lengthened examples, as the general
        one. A fixed length or a squeeze that differs shows that lengthening changed the module's shapes.
        The other guards are left to `hold_for`, which each call must still pass.
        """
        guards = self._guards.intersection(self._squeeze_guards)
        for symbol, length in self._replacements.items():
            if length.is_Integer:
                guards.add(sympy.Eq(symbol, length))
        return self._all_hold(guards, shapes)

    def _all_hold(self, guards: set[sympy.Basic], shapes: Sequence[Sequence[int]]) -> bool:
        """Tell whether the shapes match the traced ones, and give their symbols values that pass `guards`."""
        values: dict[sympy.Expr, sympy.Integer] = {}
        for traced_shape, shape in zip(self._shapes, shapes, strict=True):
            for length, value in zip(traced_shape, map(sympy.Integer, shape), strict=True):
                expected = length if length.is_Integer else values.setdefault(length, value)
                if value != expected:
                    return False
        try:
            return all(guard.xreplace(values) == sympy.true for guard in guards)
        except (ArithmeticError, AssertionError):  # A guard may take a remainder by a length of 0.
            return False


def _squeeze_guards(program: torch.export.ExportedProgram) -> Iterator[sympy.Basic]:
    """Yield `length != 1` for each axis that a `squeeze` looks at.

    Tracing assumes that of every dynamic dimension, but records no guard.
    """
    for node in program.graph.nodes:
        if getattr(node.target, "overloadpacket", None) is not torch.ops.aten.squeeze:
            continue
        shape = node.args[0].meta["val"].shape
        # Without a `dim`, the op looks at every axis. A scalar has none, whatever its `dim` is.
        axes = node.args[1] if len(node.args) > 1 and shape else range(len(shape))
        if isinstance(axes, int):
            axes = [axes]
        for axis in axes:
            yield sympy.Ne(traced_length(shape[axis]), 1)
