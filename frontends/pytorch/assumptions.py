"""The shape guards of an export: what tracing assumed about the inputs' lengths.

Tracing follows one side of `if x.shape[1] > 4`, and turns `len(x)` into a number. PyTorch records a guard for
each such step. Here a guard is a Python expression, which is parsed and never run. One evaluator tests it on
a call's shapes, and also turns it into a check in the program.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import sympy
import torch

from ngraph.dialects.symbolic.lengths import Length, SymInt, maximum
from ngraph.frontends.positional import Invalid, PositionalBuilder
from ngraph.frontends.pytorch.call import traced
from ngraph.frontends.pytorch.decompositions import DECOMPOSITION, subgraphs
from ngraph.frontends.pytorch.operators.numbers import FUNCTIONS, compute
from ngraph.support.third_party.torch import ShapeEnvironment, python_code, traced_length

Shapes = Sequence[Sequence[Length] | None]
"""The shape of each traced input, or None for one that the chosen outputs do not need."""

_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.USub: "neg", ast.And: "and_", ast.Or: "or_",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
_CALLS = {
    "max": "torch.sym_max",
    "min": "torch.sym_min",
    "float": "torch.sym_float",
    "int": "math.trunc",
    "abs": "operator.abs",
    "round": "builtins.round",
}
_MAX_EXPONENT = 64
"""The highest power in a guard, which keeps a file from asking for a number that fills the memory."""


def axis_variable(position: int, axis: int) -> str:
    """Return the name by which a guard may refer to one length of one input."""
    return f"input{position}_{axis}"


def _evaluate(node: ast.expr, values: Mapping[str, Any], build: PositionalBuilder | None) -> Any:
    """Evaluate an expression. It needs a builder only if some of the values are symbolic."""

    def apply(name: str, *operands: ast.expr) -> Any:
        return compute(build, name, *(_evaluate(operand, values, build) for operand in operands))

    def fold(name: str, operands: Iterator[Any]) -> Any:
        return reduce(lambda a, b: compute(build, name, a, b), operands)

    match node:
        case ast.Constant(value=int() | float()):
            return node.value
        case ast.Name() if node.id in values:
            return values[node.id]
        case ast.UnaryOp(op=ast.Not()):
            return apply("torch.sym_not", node.operand)
        case ast.UnaryOp(op=ast.USub()):
            return apply("operator.neg", node.operand)
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int() | float() as power)) if (
            power <= _MAX_EXPONENT
        ):
            return apply("operator.pow", node.left, node.right)
        case ast.BinOp() if type(node.op) in _OPERATORS and not isinstance(node.op, ast.Pow):
            return apply(f"operator.{_OPERATORS[type(node.op)]}", node.left, node.right)
        case ast.BoolOp():
            return fold(
                f"operator.{_OPERATORS[type(node.op)]}", (_evaluate(x, values, build) for x in node.values)
            )
        case ast.Compare() if all(type(op) in _OPERATORS for op in node.ops):
            steps = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
            return fold(
                "operator.and_", (apply(f"operator.{_OPERATORS[type(op)]}", *pair) for op, pair in steps)
            )
        case ast.IfExp():
            return apply("torch.sym_ite", node.test, node.body, node.orelse)
        case ast.Call() if (name := _CALLS.get(ast.unparse(node.func), ast.unparse(node.func))) in FUNCTIONS:
            if name in ("torch.sym_max", "torch.sym_min"):
                return fold(name, (_evaluate(x, values, build) for x in node.args))
            if len(node.args) == 1 and not name.endswith("pow"):
                return apply(name, *node.args)
    raise Invalid(f"a shape guard holds '{ast.unparse(node)}', which cannot be checked")


def _parse(code: str) -> ast.expr:
    try:
        return ast.parse(code, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Invalid(f"the shape guard '{code[:100]}' cannot be read") from None


class Assumptions:
    """The conditions on the inputs' shapes under which a traced graph is right."""

    def __init__(
        self,
        graph: torch.fx.Graph,
        inputs: Mapping[str, torch.Tensor],
        fake_mode: Any,
        stored: Sequence[str] | None,
    ) -> None:
        """`inputs` are the trace's fake tensors. `stored` has a file's own guards, and is otherwise None."""
        environment = ShapeEnvironment(fake_mode)
        guards = [environment.replacement(guard) for guard in environment.guards()]
        fixed = {
            guard.lhs: guard.rhs
            for guard in guards
            if isinstance(guard, sympy.Eq) and guard.lhs.is_Symbol and guard.rhs.is_Integer
        }

        def simplified(length: int | torch.SymInt) -> sympy.Expr:
            return environment.replacement(traced_length(length)).xreplace(fixed)

        self._shapes = [[simplified(length) for length in x.shape] for x in inputs.values()]
        self._labels: dict[str, str] = {}
        """What messages call each variable: an input's name and an axis, as in `x.1`."""
        for position, (name, shape) in enumerate(zip(inputs, self._shapes, strict=True)):
            for axis, length in enumerate(shape):
                self._labels[axis_variable(position, axis)] = f"{name}.{axis}"
                if length.is_Symbol:
                    self._labels.setdefault(length.name, f"{name}.{axis}")
        symbols = {symbol for shape in self._shapes for length in shape for symbol in length.free_symbols}
        self._hints = {symbol: environment.hint(symbol) for symbol in symbols}
        if stored is None:
            guards += [
                sympy.Ne(simplified(length), 1)
                for length in _squeezed_lengths(graph)
                if simplified(length) != 1
            ]
        for symbol in sorted(symbols, key=str):
            lower, upper = environment.bounds(symbol)
            # A file does not tell a minimum of 2 from PyTorch's own, which PyTorch lets a call go below.
            if lower is not None and (stored is None or lower > 2):
                guards.append(symbol >= lower)
            if upper is not None:
                guards.append(symbol <= upper)
        # Any other guard is about a data-dependent dimension, which the graph itself asserts.
        guards = [guard.xreplace(fixed) for guard in guards]
        kept = [guard for guard in guards if guard.free_symbols and guard.free_symbols <= symbols]
        self._conditions = [
            _parse(code) for code in dict.fromkeys([*map(python_code, kept), *(stored or ())])
        ]

    def exclude_unit_lengths(self) -> None:
        self._conditions += [_parse(f"{symbol} > 1") for symbol in sorted(self._hints, key=str)]

    def declared_shapes(self, names: Sequence[Sequence[int | str] | None]) -> list[tuple[int | str, ...]]:
        """Narrow the inputs' dimensions, given by name: each is a number, or the first that it must equal."""
        labels: dict[sympy.Expr, int | str] = {}
        return [
            tuple(
                int(n) if n.is_Integer else labels.setdefault(n, name)
                for n, name in zip(shape, given, strict=True)
            )
            for shape, given in zip(self._shapes, names, strict=True)
            if given is not None
        ]

    def hold_for(self, shapes: Shapes) -> bool:
        """Tell whether inputs of some static shapes pass every guard."""
        try:
            values, equalities = self._bind(shapes, None)
            is_matched = all(actual == wanted for actual, wanted in equalities)
            return is_matched and all(_evaluate(condition, values, None) for condition in self._conditions)
        except (ArithmeticError, ValueError):  # A guard may divide by a length of 0.
            return False

    def require(self, build: PositionalBuilder, shapes: Shapes) -> None:
        """Emit the guards as checks, for inputs whose shapes may be symbolic."""
        evaluator = build.evaluator
        values, equalities = self._bind(shapes, build)
        for actual, wanted in equalities:
            evaluator.require_equal(actual, wanted, f"it was traced for a length of {wanted}, not {actual}")
        conditions = list(self._conditions)
        while conditions:
            condition = conditions.pop(0)
            if isinstance(condition, ast.BoolOp) and isinstance(condition.op, ast.And):
                conditions += condition.values
                continue
            text = re.sub(r"\w+", lambda word: self._labels.get(word[0], word[0]), ast.unparse(condition))
            message = f"it was traced for inputs where {text}"
            slack = _slack(condition, values, build)
            if slack is not None:
                evaluator.require(slack, message)
                evaluator.raise_lower_bound(slack)
                continue
            # No length expresses the guard, so only the traced lengths are known to pass it.
            used = {node.id for node in ast.walk(condition) if isinstance(node, ast.Name)}
            for symbol, hint in self._hints.items():
                if symbol.name in used or any(name.startswith("input") for name in used):
                    evaluator.require_equal(values[symbol.name], hint, message)

    def _bind(
        self, shapes: Shapes, build: PositionalBuilder | None
    ) -> tuple[dict[str, Any], list[tuple[Any, Any]]]:
        """Return each variable's value, and the pairs of lengths that must be equal."""
        values: dict[str, Any] = {}
        pairs = []
        for position, (traced_shape, shape) in enumerate(zip(self._shapes, shapes, strict=True)):
            for axis, expression in enumerate(traced_shape):
                length = int(expression.xreplace(self._hints)) if shape is None else shape[axis]
                values[axis_variable(position, axis)] = length
                if shape is not None:
                    pairs.append((expression, length))
        for expression, length in sorted(pairs, key=lambda pair: not pair[0].is_Symbol):
            # A symbol that no input has alone is solved for, from a length such as `2 * n + 1`.
            offset, multiple = expression.as_coeff_Add()
            factor, symbol = multiple.as_coeff_Mul()
            if symbol.is_Symbol:
                values.setdefault(symbol.name, (length - int(offset)) // int(factor))
        for symbol, hint in self._hints.items():
            values.setdefault(symbol.name, hint)
        return values, [
            (length, _evaluate(_parse(python_code(wanted)), values, build)) for wanted, length in pairs
        ]


def _slack(condition: ast.expr, values: Mapping[str, Any], build: PositionalBuilder) -> Length | None:
    """Return a length that is at least 0 exactly where a condition holds, or None if there is none."""
    if isinstance(condition, ast.Compare) and len(condition.ops) == 1:
        left, right = (_evaluate(side, values, build) for side in (condition.left, *condition.comparators))
        if isinstance(left, int | SymInt) and isinstance(right, int | SymInt):
            excess = left - right
            distance = maximum(excess, -excess)
            slacks = {ast.GtE: excess, ast.Gt: excess - 1, ast.LtE: -excess, ast.Lt: -excess - 1}
            return (slacks | {ast.Eq: -distance, ast.NotEq: distance - 1}).get(type(condition.ops[0]))
    truth = _evaluate(condition, values, build)
    return truth - 1 if isinstance(truth, int | SymInt) else None


def _squeezed_lengths(graph: torch.fx.Graph) -> Iterator[int | torch.SymInt]:
    """Yield the length of each axis that a `squeeze` looks at. Tracing assumes a dynamic one is not 1."""
    for node in graph.nodes:
        for inner in filter(None, [node.meta.get(DECOMPOSITION), *subgraphs(node)]):
            yield from _squeezed_lengths(inner.graph)
        if getattr(node.target, "overloadpacket", None) is not torch.ops.aten.squeeze:
            continue
        shape = traced(node.args[0]).shape
        # Without a `dim`, the op looks at every axis. A scalar has none, whatever its `dim` is.
        axes = node.args[1] if len(node.args) > 1 and shape else range(len(shape))
        yield from (shape[axis] for axis in ([axes] if isinstance(axes, int) else axes))
