"""Arithmetic on lengths, kept simple by what is usual: a free length is neither empty nor enormous.

Whatever is taken for granted is also required of each call. One that breaks it is given a program of its
own, so a guess costs time at worst. There is no such way out for a length that is measured in mid-call,
and nothing is guessed of those.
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

ENORMOUS = 2**28
_UNUSUAL = "at these lengths the model must be imported anew, with shapes="
_SAMPLES = ((97, 128, 179, 250), (40_009, 48_000, 65_536, 77_775))
"""Small lengths, as within a table of positions, and large ones, as ahead of many strides."""


def _direction(value: Length) -> int | None:
    """1 or -1 if it can only grow or only shrink as its symbols grow, and 0 if it is constant."""
    varying = [term for term in terms(value) if term[0]]
    for atom in (atom for atoms, _ in varying for atom in atoms):
        divides_unevenly = atom.function == "mod" or (atom.function == "floordiv" and names(atom.args[1]))
        if divides_unevenly or any(_direction(argument) not in (0, 1) for argument in atom.args):
            return None
    signs = {1 if coefficient > 0 else -1 for _, coefficient in varying} or {0}
    return signs.pop() if len(signs) == 1 else None


class Arithmetic:
    def __init__(self, named: AxesBuilder, least: int) -> None:
        """`least` is the shortest that a free length usually is."""
        self._named, self._least = named, least
        self._raised: dict[str, int] = {}
        self.measured: set[str] = set()
        self.equalities: dict[str, Length] = {}
        """Free lengths that have turned out to equal others. The model is simpler if imported with these."""
        self.required: set[Length] = set()
        self.is_conditional = False

    def is_free(self, *values: Length) -> bool:
        """Whether they are known when a call starts."""
        return all(self.measured.isdisjoint(names(value)) for value in values)

    def require(self, slack: Length, message: str) -> None:
        """That `slack` is at least zero, now if that can be told and otherwise in each call."""
        if Requirement(slack, message).is_refuted:
            raise Invalid(message)
        if slack not in self.required:
            self.required.add(slack)
            self._named.require(Requirement(slack, message))

    def rely_on(self, slack: Length) -> None:
        """An op requires this, so no shorter length is usual."""
        if (
            len(names(slack)) == 1
            and self.is_free(slack)
            and _direction(slack) == 1
            and not self.is_conditional
        ):
            (name,) = names(slack)
            fits = bisect_left(range(ENORMOUS), 0, key=lambda length: evaluate(slack, {name: length}))
            self._raised[name] = max(fits, self._raised.get(name, self._least))

    def usually(self, slack: Length) -> bool:
        """Whether `slack` is at least zero at all usual lengths. If so, it is required."""
        if isinstance(slack, int) or is_nonnegative(slack):
            return is_nonnegative(slack)
        if not self.is_free(slack) or not (direction := _direction(slack)):
            return False
        worst = {
            name: self._raised.get(name, self._least) if direction > 0 else ENORMOUS for name in slack.names
        }
        if holds := evaluate(slack, worst) >= 0:
            self.require(slack, _UNUSUAL)
        return holds

    def likely_equal(self, a: Length, b: Length) -> bool:
        """Whether they seem to be one length spelled in two ways, as an exporter's formula and ours are."""
        symbols = sorted(names(a) | names(b))
        return a == b or (
            self.is_free(a, b)
            and names(a) == names(b) != frozenset()
            and any(
                all(
                    evaluate(a - b, {name: n + 7 * i for i, name in enumerate(symbols)}) == 0 for n in samples
                )
                for samples in _SAMPLES
            )
        )

    def same(self, a: Length, b: Length, message: str) -> Length:
        """Two lengths must be equal. Returns the simpler."""
        if a == b:
            return a
        self.require(Requirement.equal(a, b, message).slack, message)
        if self.is_free(a, b) and not self.is_conditional:
            self._learn(substitute(a, self.equalities), substitute(b, self.equalities))
        return min(
            a, b, key=lambda n: (not isinstance(n, int), not self.is_free(n), not as_variable(n), len(str(n)))
        )

    def _learn(self, a: Length, b: Length) -> None:
        for alone, other in ((b, a), (a, b)):
            if (name := as_variable(alone)) and name not in names(other):
                self.equalities = {n: substitute(v, {name: other}) for n, v in self.equalities.items()}
                self.equalities[name] = other
                return

    def minimum(self, a: Length, b: Length) -> Length:
        return a if self.usually(b - a) else b if self.usually(a - b) else lengths.minimum(a, b)

    def maximum(self, a: Length, b: Length) -> Length:
        return b if self.usually(b - a) else a if self.usually(a - b) else lengths.maximum(a, b)

    def less(self, a: Length, b: Length) -> Length:
        """1 or 0."""
        if self.usually(b - a - 1):
            return 1
        return 0 if self.usually(a - b) else lengths.minimum(lengths.maximum(b - a, 0), 1)

    def _differ(self, a: Length, b: Length) -> Length:
        return self.less(a, b) + self.less(b, a)

    def _quotient(self, a: Length, b: Length) -> Length:
        """Rounded toward zero. To round down instead, a model divides `n - n mod b`."""
        for atoms, coefficient in terms(a):
            if len(atoms) == 1 and coefficient == -1:
                whole = a + (rest := lengths.from_atom(atoms[0]))
                if whole % b == rest:
                    return whole // b
        exact = lengths.exact_quotient(a, b)
        return self.maximum(a, 0) // b - self.maximum(-a, 0) // b if exact is None else exact

    def apply(self, function: str, *x: Length) -> Length | None:
        """An elementwise function of whole numbers, or of truths as 1 and 0, if lengths can express it."""
        if function in ("div", "floor_div", "mod"):
            if isinstance(x[1], int) and x[1] < 0:
                flipped = self.apply(function, -x[0], -x[1])
                return -flipped if function == "mod" and flipped is not None else flipped
            if not self.usually(x[1] - 1):
                return None
        rules: dict[str, Callable[..., Length]] = {
            "add": lambda a, b: a + b,
            "sub": lambda a, b: a - b,
            "mul": lambda a, b: a * b,
            "neg": lambda a: -a,
            "div": self._quotient,
            "floor_div": lengths.floordiv,
            "mod": lengths.mod,
            "min": self.minimum,
            "max": self.maximum,
            "abs": lambda a: self.maximum(a, -a),
            "relu": lambda a: self.maximum(a, 0),
            "sign": lambda a: self.less(0, a) - self.less(a, 0),
            "less": self.less,
            "greater": lambda a, b: self.less(b, a),
            "less_equal": lambda a, b: 1 - self.less(b, a),
            "greater_equal": lambda a, b: 1 - self.less(a, b),
            "not_equal": self._differ,
            "equal": lambda a, b: 1 - self._differ(a, b),
            "where": lambda condition, a, b: b + condition * (a - b),
            "and": lambda a, b: a * b,
            "or": lambda a, b: a + b - a * b,
            "xor": lambda a, b: a + b - 2 * a * b,
            "not": lambda a: 1 - a,
        }
        return rules[function](*x) if function in rules else None
