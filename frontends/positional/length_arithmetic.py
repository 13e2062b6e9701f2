"""Arithmetic on symbolic lengths, simplified by assuming that a dynamic dimension is neither empty nor huge.

For example, `min(N, 2**60)` becomes `N`, and `N < 0` becomes false. Each assumption is also emitted as a
shape guard. A call that breaks one has the model imported again for its own shapes, so a wrong guess costs
time at worst. A data-dependent dimension is measured in mid-call, too late for that, so nothing is assumed
about one.

Conditions are written as a slack: an expression that is at least zero when the condition holds.

A length is a sum of *terms*, each an integer coefficient times a product of *atoms*. An atom is a symbol, or
a call of floordiv, mod, min or max on two lengths.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

from ngraph.dialects.symbolic import lengths
from ngraph.dialects.symbolic.lengths import (
    Length,
    as_variable,
    evaluate,
    is_nonnegative,
    names,
    substitute,
    terms,
)
from ngraph.dialects.tensor_axes import AxesBuilder, Requirement
from ngraph.frontends.positional.shapes import Invalid

MAX_USUAL_LENGTH = 2**28
"""The longest that a dynamic dimension is assumed to be."""
_BROKEN_ASSUMPTION = "at these lengths the model must be imported anew, with shapes="
_SAMPLE_SETS = ((97, 128, 179, 250), (40_009, 48_000, 65_536, 77_775))
"""Lengths at which two expressions are compared.

The small ones fit a table of positions, and the large ones survive many strided convolutions.
"""
_SAMPLE_SPACING = 7
"""The difference between the sample values of successive symbols, so that no two are equal by accident."""


def _monotonicity(value: Length) -> int | None:
    """Return 1 if an expression never shrinks as its symbols grow, and -1 if it never grows.

    A constant gives 0. None means that neither can be shown. Atoms are taken to be nonnegative, so this is a
    guess. It only decides what to assume, and each assumption has a guard.
    """
    signs = set()
    for atoms, coefficient in terms(value):
        if not atoms:
            continue
        for atom in atoms:
            has_dynamic_divisor = atom.function == "floordiv" and bool(names(atom.args[1]))
            if atom.function == "mod" or has_dynamic_divisor:
                return None
            if any(_monotonicity(argument) not in (0, 1) for argument in atom.args):
                return None
        signs.add(1 if coefficient > 0 else -1)
    if not signs:
        return 0
    return signs.pop() if len(signs) == 1 else None


class LengthArithmetic:
    """The assumptions and shape guards of one import, and the arithmetic that relies on them."""

    def __init__(self, named: AxesBuilder, min_length: int) -> None:
        """`min_length` is the shortest that a dynamic dimension is assumed to be."""
        self._named = named
        self._min_length = min_length
        self._lower_bounds: dict[str, int] = {}
        """The symbols that some op needs to be at least `min_length` or longer, each with its bound."""
        self._required: set[Length] = set()
        """The slacks that already have a guard in the current scope."""
        self._is_conditional = False
        """Whether the current scope is inside a branch, whose guards may not hold outside it."""
        self.measured: set[str] = set()
        """The names of the data-dependent dimensions."""
        self.equalities: dict[str, Length] = {}
        """The dynamic dimensions found to equal other lengths. Substituting them simplifies the IR."""

    def is_known_at_entry(self, *values: Length) -> bool:
        """Tell whether some lengths follow from the inputs' shapes, and use no data-dependent dimension."""
        return all(self.measured.isdisjoint(names(value)) for value in values)

    # Guards and assumptions.

    def require(self, slack: Length, message: str) -> None:
        """Require that `slack >= 0`. Fail now if that is never true, and otherwise emit a guard."""
        requirement = Requirement(slack, message)
        if requirement.is_refuted:
            raise Invalid(message)
        if slack not in self._required:
            self._required.add(slack)
            self._named.require(requirement)

    def require_equal(self, a: Length, b: Length, message: str) -> Length:
        """Require that two lengths are equal, and return the simpler expression."""
        if a == b:
            return a
        self.require(Requirement.equal(a, b, message).slack, message)
        # An equality is substituted into the inputs' shapes, so it must hold in every call, from its start.
        if self.is_known_at_entry(a, b) and not self._is_conditional:
            self._record_equality(substitute(a, self.equalities), substitute(b, self.equalities))
        return min(a, b, key=self._complexity)

    def _complexity(self, length: Length) -> tuple[bool, bool, bool, int]:
        """Return a sort key that prefers a constant, then no data-dependent dimension, then a bare symbol."""
        is_dynamic = not isinstance(length, int)
        is_data_dependent = not self.is_known_at_entry(length)
        is_compound = not as_variable(length)
        return is_dynamic, is_data_dependent, is_compound, len(str(length))

    def _record_equality(self, a: Length, b: Length) -> None:
        """Add `a == b` to `equalities`, if one side is a bare symbol that the other does not use."""
        for candidate, replacement in ((b, a), (a, b)):
            name = as_variable(candidate)
            if name and name not in names(replacement):
                self.equalities = {
                    other: substitute(value, {name: replacement}) for other, value in self.equalities.items()
                }
                self.equalities[name] = replacement
                return

    def raise_lower_bound(self, slack: Length) -> None:
        """Note that an op already requires `slack >= 0`, so that `try_assume` may ignore shorter lengths."""
        # A bound follows only if the op runs in every call, and the slack grows with one dynamic dimension.
        if self._is_conditional or len(names(slack)) != 1:
            return
        if not self.is_known_at_entry(slack) or _monotonicity(slack) != 1:
            return
        (name,) = names(slack)
        shortest = bisect_left(range(MAX_USUAL_LENGTH), 0, key=lambda length: evaluate(slack, {name: length}))
        self._lower_bounds[name] = max(shortest, self._lower_bound(name))

    def _lower_bound(self, name: str) -> int:
        return self._lower_bounds.get(name, self._min_length)

    def try_assume(self, slack: Length) -> bool:
        """Tell whether `slack >= 0` at all usual lengths, and if so emit a guard against the others."""
        if is_nonnegative(slack):
            return True
        if isinstance(slack, int) or not self.is_known_at_entry(slack):
            return False
        direction = _monotonicity(slack)
        if direction == 1:
            worst_case = {name: self._lower_bound(name) for name in slack.names}
        elif direction == -1:
            worst_case = dict.fromkeys(slack.names, MAX_USUAL_LENGTH)
        else:
            return False
        if evaluate(slack, worst_case) < 0:
            return False
        self.require(slack, _BROKEN_ASSUMPTION)
        return True

    def likely_equal(self, a: Length, b: Length) -> bool:
        """Tell whether two expressions agree at sample lengths, as an exporter's formula and ours may.

        This proves nothing, so a caller that replaces one by the other must also require that they are equal.
        """
        if a == b:
            return True
        if not self.is_known_at_entry(a, b) or not names(a) or names(a) != names(b):
            return False
        symbols = sorted(names(a))

        def agree_at(sample: int) -> bool:
            values = {name: sample + _SAMPLE_SPACING * i for i, name in enumerate(symbols)}
            return evaluate(a - b, values) == 0

        return any(all(map(agree_at, samples)) for samples in _SAMPLE_SETS)

    # Arithmetic.

    def minimum(self, a: Length, b: Length) -> Length:
        if self.try_assume(b - a):
            return a
        if self.try_assume(a - b):
            return b
        return lengths.minimum(a, b)

    def maximum(self, a: Length, b: Length) -> Length:
        if self.try_assume(b - a):
            return b
        if self.try_assume(a - b):
            return a
        return lengths.maximum(a, b)

    def _less(self, a: Length, b: Length) -> Length:
        """Return an expression that is 1 where `a < b`, and otherwise 0."""
        if self.try_assume(b - a - 1):
            return 1
        if self.try_assume(a - b):
            return 0
        return lengths.minimum(lengths.maximum(b - a, 0), 1)

    def _not_equal(self, a: Length, b: Length) -> Length:
        return self._less(a, b) + self._less(b, a)

    def _truncating_div(self, a: Length, b: Length) -> Length:
        """Divide by a positive length, rounding toward zero."""
        # Exporters write a floor division as `(n - n mod b) / b`. Recognise that as `n // b`.
        for atoms, coefficient in terms(a):
            if len(atoms) == 1 and coefficient == -1:
                subtracted = lengths.from_atom(atoms[0])
                dividend = a + subtracted
                if dividend % b == subtracted:
                    return dividend // b
        exact = lengths.exact_quotient(a, b)
        if exact is not None:
            return exact
        return self.maximum(a, 0) // b - self.maximum(-a, 0) // b

    def _apply_symbolically(self, function: str, *operands: Length) -> Length | None:
        """Apply an elementwise function to lengths, with bools as 1 and 0.

        None means that no length expression gives the result. The operands of the logical functions, and
        the condition of "where", must be 0 or 1.
        """
        if function in ("div", "floor_div", "mod"):
            dividend, divisor = operands
            if isinstance(divisor, int) and divisor < 0:
                # Negating both operands keeps a quotient, and negates a remainder.
                result = self._apply_symbolically(function, -dividend, -divisor)
                return -result if function == "mod" and result is not None else result
            # The rules below need a positive divisor.
            if not self.try_assume(divisor - 1):
                return None
        rules: dict[str, Callable[..., Length]] = {
            "add": lambda a, b: a + b,
            "sub": lambda a, b: a - b,
            "mul": lambda a, b: a * b,
            "neg": lambda a: -a,
            "div": self._truncating_div,
            "floor_div": lengths.floordiv,
            "mod": lengths.mod,
            "min": self.minimum,
            "max": self.maximum,
            "abs": lambda a: self.maximum(a, -a),
            "relu": lambda a: self.maximum(a, 0),
            "sign": lambda a: self._less(0, a) - self._less(a, 0),
            "less": self._less,
            "greater": lambda a, b: self._less(b, a),
            "less_equal": lambda a, b: 1 - self._less(b, a),
            "greater_equal": lambda a, b: 1 - self._less(a, b),
            "not_equal": self._not_equal,
            "equal": lambda a, b: 1 - self._not_equal(a, b),
            "where": lambda condition, a, b: b + condition * (a - b),
            "and": lambda a, b: a * b,
            "or": lambda a, b: a + b - a * b,
            "xor": lambda a, b: a + b - 2 * a * b,
            "not": lambda a: 1 - a,
        }
        return rules[function](*operands) if function in rules else None
