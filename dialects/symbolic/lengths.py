"""Integers that are known only at run time: lengths, and the indices that run along them.

A `Length` is an `int` or an `SymInt`: a polynomial with integer coefficients over variables and over
floordiv, mod, min and max of other lengths. Expressions are kept in a normal form, so `==` is a
cheap test that is right whenever it says yes.

A variable is either a *symbol*, spelled `?N`, which an argument's length binds, or an iteration axis
of a kernel. Neither is ever negative, and nor is a divisor. Dividing by zero gives zero.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TypeAlias, Union, overload

from ngraph.support.errors import NGraphError

Length: TypeAlias = Union[int, "SymInt"]

MAX_ELEMENTS = 2**56
"""Keeps every byte offset well inside 64 bits."""
MAX_SYMBOL = 2**48
"""The most that a symbol may stand for. It tells which lengths cannot overflow, and so need no check."""
MAX_INTEGER = 2**62
"""In a length. It leaves room to add the length's other terms in 64 bits."""
MAX_TERMS, MAX_FACTORS, MAX_DEPTH, MAX_SPELLING = 2048, 64, 100, 2**16
"""Of a normal form, which can be exponentially larger than what it was made from."""
LENGTH_HINT = 64
"""What a schedule or a memory plan assumes of a symbol."""
QUOTIENT_HINT = 15

cached = lru_cache(2**14, typed=True)
"""A model repeats its layers, and each pass its questions, so most results are found again."""


class TooComplex(NGraphError):
    def __init__(self, excess: str) -> None:
        super().__init__(f"a length {excess}; fix some of the free lengths, or write it more simply")


def check_term_count(count: int) -> None:
    if count > MAX_TERMS:
        raise TooComplex(f"multiplies out to more than {MAX_TERMS} terms")


class Atom(str):
    """A variable, or one of the four functions applied. Its text identifies and orders it."""

    function: str | None
    args: tuple[Length, ...]
    names: frozenset[str]
    depth: int

    def __new__(
        cls, text: str, function: str | None, args: tuple[Length, ...], names: frozenset[str]
    ) -> Atom:
        atom = super().__new__(cls, text)
        atom.function, atom.args, atom.names = function, args, names
        inner = (each.depth for arg in args for atoms, _ in terms(arg) for each in atoms)
        atom.depth = max(inner, default=0) + bool(args)
        if atom.depth > MAX_DEPTH:
            raise TooComplex(f"nests floordiv, mod, min and max more than {MAX_DEPTH} deep")
        if args and len(text) > MAX_SPELLING:
            raise TooComplex(f"multiplies out to more than {MAX_SPELLING} characters")
        return atom

    @property
    def name(self) -> str:
        """The name of an atom that is a variable."""
        (name,) = self.names
        return name


Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]


class SymInt:
    """A polynomial that is not a constant. Make one with `variable` and arithmetic."""

    __slots__ = ("_hash", "names", "terms")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.names: frozenset[str] = frozenset().union(*[a.names for atoms, _ in terms for a in atoms])
        self._hash = hash(terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, SymInt) and self.terms == other.terms)

    def __add__(self, other: Length) -> Length:
        return _sum(self, other)

    def __mul__(self, other: Length) -> Length:
        return _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + -other

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    def __floordiv__(self, other: Length) -> Length:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Length) -> Length:
        return floordiv(other, self)

    def __mod__(self, other: Length) -> Length:
        return mod(self, other)

    def __rmod__(self, other: Length) -> Length:
        return mod(other, self)

    def __repr__(self) -> str:
        text = ""
        for atoms, coefficient in self.terms:
            bare = len(atoms) == 1 and (coefficient == 1 or (coefficient == -1 and bool(text)))
            factors = [f"({a})" if a.function in ("floordiv", "mod") and not bare else a for a in atoms]
            if abs(coefficient) != 1 or not atoms:
                factors.insert(0, str(abs(coefficient)))
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + "*".join(factors)
        return text


def terms(value: Length) -> tuple[Term, ...]:
    if isinstance(value, SymInt):
        return value.terms
    return (((), value),) if value else ()


def from_terms(parts: Iterable[Term]) -> Length:
    summed: dict[Monomial, int] = {}
    for atoms, coefficient in parts:
        summed[atoms] = summed.get(atoms, 0) + coefficient
    constant = summed.pop((), 0)
    varying = sorted([term for term in summed.items() if term[1]])
    return SymInt((*varying, *terms(constant))) if varying else constant


@cached
def from_term(term: Term) -> Length:
    return from_terms([term])


@cached
def _sum(a: SymInt, b: Length) -> Length:
    return from_terms(a.terms + terms(b))


@cached
def _product(a: SymInt, b: Length) -> Length:
    if isinstance(b, SymInt):
        check_term_count(len(a.terms) * len(b.terms))
    parts = [(tuple(sorted(x + y)), i * j) for x, i in a.terms for y, j in terms(b)]
    if any(len(atoms) > MAX_FACTORS for atoms, _ in parts):
        raise TooComplex(f"multiplies more than {MAX_FACTORS} factors together")
    return from_terms(parts)


@cached
def from_atom(atom: Atom) -> SymInt:
    return SymInt((((atom,), 1),))


def as_atom(value: Length) -> Atom | None:
    """The atom that `value` consists of, if it is nothing more."""
    match terms(value):
        case [((atom,), 1)]:
            return atom
    return None


def as_variable(value: Length) -> str | None:
    """The name of the variable that `value` consists of, if it is nothing more."""
    atom = as_atom(value)
    return atom.name if atom and atom.function is None else None


def spell(name: str) -> str:
    """A name as the IR writes it: bare if it can be, otherwise quoted."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$.]*", name) and name not in FUNCTIONS and name != "along":
        return name
    escaped = re.sub(r'[\\"\x00-\x1f\x7f]', lambda match: f"\\{ord(match[0]):02X}", name)
    return f'"{escaped}"'


@cached
def variable(name: str) -> SymInt:
    text = f"?{spell(name[1:])}" if is_symbol(name) else spell(name)
    return from_atom(Atom(text, None, (), frozenset([name])))


def symbol(name: str) -> SymInt:
    return variable(f"?{name}")


def is_symbol(name: str) -> bool:
    return name.startswith("?")


def names(value: Length) -> frozenset[str]:
    return value.names if isinstance(value, SymInt) else frozenset()


def symbols(values: Iterable[Length]) -> list[str]:
    return sorted({name for value in values for name in names(value) if is_symbol(name)})


def atoms_within(value: Length) -> Iterator[Atom]:
    """Every atom in `value`, those inside other atoms included."""
    for atoms, _ in terms(value):
        for atom in atoms:
            yield atom
            for arg in atom.args:
                yield from atoms_within(arg)


@cached
def has_small_integers(value: Length) -> bool:
    return all(
        abs(coefficient) <= MAX_INTEGER and all(has_small_integers(arg) for a in atoms for arg in a.args)
        for atoms, coefficient in terms(value)
    )


def product(values: Iterable[Length]) -> Length:
    result: Length = 1
    for value in values:
        result = result * value
    return result


def _call(function: str, a: Length, b: Length) -> SymInt:
    if function in ("min", "max"):
        a, b = sorted((a, b), key=str)
        text = f"{function}({a}, {b})"
    else:
        text = f" {function} ".join(_as_operand(x) for x in (a, b))
    return from_atom(Atom(text, function, (a, b), names(a) | names(b)))


def _as_operand(value: Length) -> str:
    atom = as_atom(value)
    simple = value >= 0 if isinstance(value, int) else atom and atom.function not in ("floordiv", "mod")
    return str(value) if simple else f"({value})"


@cached
def divide_terms(value: Length, divisor: Length) -> tuple[Length, Length]:
    """`(q, r)` with `value == q * divisor + r`, where `q` takes every term that divides exactly."""
    if len(terms(divisor)) != 1:
        return (1, 0) if value == divisor else (0, value)
    ((factors, scale),) = terms(divisor)
    quotient, rest = [], []
    for atoms, coefficient in terms(value):
        if coefficient % scale or any(atoms.count(f) < factors.count(f) for f in factors):
            rest.append((atoms, coefficient))
            continue
        left = list(atoms)
        for factor in factors:
            left.remove(factor)
        quotient.append((tuple(left), coefficient // scale))
    return from_terms(quotient), from_terms(rest)


@cached
def floordiv(value: Length, divisor: Length) -> Length:
    if divisor == 0:
        return 0
    quotient, rest = divide_terms(value, divisor)
    if isinstance(rest, int) and (isinstance(divisor, int) or rest == 0):
        return quotient + (rest // divisor if rest else 0)
    if atom := as_atom(rest):
        if atom.function == "floordiv" and has_small_integers(both := atom.args[1] * divisor):
            return quotient + floordiv(atom.args[0], both)
        if atom.function == "mod" and (period := exact_quotient(atom.args[1], divisor)):
            return quotient + mod(floordiv(atom.args[0], divisor), period)
    return quotient + _call("floordiv", rest, divisor)


@cached
def mod(value: Length, divisor: Length) -> Length:
    _, rest = divide_terms(value, divisor)
    if divisor == 0 or rest == 0:
        return 0
    if isinstance(rest, int) and isinstance(divisor, int):
        return rest % divisor
    if (atom := as_atom(rest)) and atom.function == "mod" and exact_quotient(atom.args[1], divisor):
        return mod(atom.args[0], divisor)
    return _call("mod", rest, divisor)


def exact_quotient(value: Length, divisor: Length) -> Length | None:
    quotient, rest = divide_terms(value, divisor)
    return quotient if rest == 0 else None


@overload
def ceildiv(value: int, divisor: int) -> int: ...
@overload
def ceildiv(value: Length, divisor: Length) -> Length: ...
def ceildiv(value: Length, divisor: Length) -> Length:
    return (value + divisor - 1) // divisor if divisor else 0


def minimum(a: Length, b: Length) -> Length:
    return a if is_nonnegative(b - a) else b if is_nonnegative(a - b) else _call("min", a, b)


def maximum(a: Length, b: Length) -> Length:
    return b if is_nonnegative(b - a) else a if is_nonnegative(a - b) else _call("max", a, b)


FUNCTIONS: dict[str, Callable[[Length, Length], Length]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
}


@cached
def is_nonnegative(value: Length) -> bool:
    """Whether `value` is provably at least zero, whatever its variables are."""
    return _least(value) >= 0


def _least(value: Length) -> float:
    total = 0.0
    for atoms, coefficient in terms(value):
        lows = [_least_of_atom(atom) for atom in atoms]
        if atoms and (coefficient < 0 or (len(atoms) > 1 and min(lows) < 0)):
            return -math.inf
        total += coefficient * math.prod(lows)
    return total


def _least_of_atom(atom: Atom) -> float:
    match atom.function, atom.args:
        case "floordiv", (value, divisor):
            low = _least(value)
            return low // divisor if isinstance(divisor, int) and math.isfinite(low) else min(low, 0)
        case "min" | "max", args:
            return (min if atom.function == "min" else max)(map(_least, args))
    return 0


def map_atoms(value: Length, replace: Callable[[Atom], Length]) -> Length:
    if isinstance(value, int):
        return value
    parts: list[Term] = []
    for atoms, coefficient in value.terms:
        parts += terms(product(map(replace, atoms)) * coefficient)
    return from_terms(parts)


def substitute(value: Length, values: Mapping[str, Length]) -> Length:
    """Replace variables, all at once."""
    if isinstance(value, int) or value.names.isdisjoint(values):
        return value
    return _substitute(value, tuple([(name, values[name]) for name in value.names if name in values]))


@cached
def _substitute(value: SymInt, pairs: tuple[tuple[str, Length], ...]) -> Length:
    values = dict(pairs)

    def replace(atom: Atom) -> Length:
        if atom.names.isdisjoint(values):
            return from_atom(atom)
        if atom.function is None:
            return values[atom.name]
        return FUNCTIONS[atom.function](*(substitute(arg, values) for arg in atom.args))

    return map_atoms(value, replace)


def evaluate(value: Length, values: Mapping[str, int]) -> int:
    result = substitute(value, values)
    assert isinstance(result, int), f"{result} is not bound"
    return result


def size_hint(value: Length) -> int:
    """A guess at a length, for choices that affect speed alone.

    However often a length is divided, as a sound's is on its way to frames, some of it is taken to be left.
    """
    if isinstance(value, int):
        return value
    return sum(coefficient * math.prod(map(_atom_size_hint, atoms)) for atoms, coefficient in terms(value))


@cached
def _atom_size_hint(atom: Atom) -> int:
    if atom.function is None:
        return LENGTH_HINT
    guess = evaluate(FUNCTIONS[atom.function](*map(size_hint, atom.args)), {})
    # One that rounds a long divisor up counts the runs of a split sum, which must not outgrow the whole.
    counts_runs = guess > 0 and size_hint(atom.args[1]) >= 8 * LENGTH_HINT
    return max(guess, QUOTIENT_HINT) if atom.function == "floordiv" and not counts_runs else guess


@cached
def stride(value: Length, name: str) -> Length | None:
    """How far `value` moves when a variable grows by one, or None if that is not a fixed step."""
    if name not in names(value):
        return 0
    step, rest = divide_terms(value, variable(name))
    return None if name in names(step) | names(rest) else step
