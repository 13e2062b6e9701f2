"""Integers that are known only at run time: lengths, and the indices that run along them.

A `Length` is an `int` or a `SymInt`: a polynomial with integer coefficients over variables and over
floordiv, mod, min and max of other lengths. Expressions are kept in a normal form, so `==` is a
cheap test that is right whenever it says yes.

A variable is either a *symbol*, spelled `?N`, which an argument's length binds, or an iteration axis
of a kernel. Neither is ever negative, and nor is a divisor. Dividing by zero gives zero.

The normal form is a sorted sum of *terms*. A term is a coefficient times a product of *atoms*, and an atom
is a variable or a call of one of the four functions. `2*?N*i + (i mod 4) + 1` has three terms, and its
atoms are `?N`, `i` and `i mod 4`.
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
"""The most elements in a tensor, which keeps every byte offset well inside 64 bits."""
MAX_SYMBOL = 2**48
"""The largest value of a symbol. It tells which lengths cannot overflow, and so need no check."""
MAX_INTEGER = 2**62
"""The largest integer in a length, which leaves room to add the length's other terms in 64 bits."""

# A normal form can be exponentially larger than the expression that it was made from, so it has limits.
MAX_TERMS = 2048
MAX_FACTORS = 64
MAX_DEPTH = 100
MAX_ATOM_CHARACTERS = 2**16

LENGTH_HINT = 64
"""The size hint of a symbol: the value that schedules and memory plans assume it has."""
QUOTIENT_HINT = 15
"""The smallest size hint of a dynamic length that has been divided."""
LARGE_DIVISOR = 8 * LENGTH_HINT
"""The smallest divisor that is taken for the chunk size of a split reduction, rather than for a stride."""

DIVISIONS = ("floordiv", "mod")
"""The two functions that are written between their operands, and whose second operand is a divisor."""

_NO_NAMES: frozenset[str] = frozenset()

cached = lru_cache(2**14, typed=True)
"""A decorator that memoizes a pure function. Models repeat their layers, so most calls are cache hits."""


class TooComplex(NGraphError):
    """The error for a length whose normal form exceeds one of the limits above."""

    def __init__(self, excess: str) -> None:
        super().__init__(f"a length {excess}; fix some of the dynamic dimensions, or write it more simply")


def check_term_count(count: int) -> None:
    if count > MAX_TERMS:
        raise TooComplex(f"multiplies out to more than {MAX_TERMS} terms")


class Atom(str):
    """A factor of a term: a variable, or a call of floordiv, mod, min or max.

    An atom is a `str` of its own text, so that it compares, hashes and sorts at a string's speed.
    """

    function: str | None
    """The name of the function that is called, or None for a variable."""
    args: tuple[Length, ...]
    names: frozenset[str]
    """The names of all the variables inside it."""
    depth: int
    """How deeply calls nest in it, which is 0 for a variable."""

    def __new__(
        cls, text: str, function: str | None, args: tuple[Length, ...], names: frozenset[str]
    ) -> Atom:
        atom = super().__new__(cls, text)
        atom.function = function
        atom.args = args
        atom.names = names
        inner_depths = [inner.depth for arg in args for inner in outer_atoms(arg)]
        atom.depth = 1 + max(inner_depths, default=0) if args else 0
        if atom.depth > MAX_DEPTH:
            raise TooComplex(f"nests floordiv, mod, min and max more than {MAX_DEPTH} deep")
        if args and len(text) > MAX_ATOM_CHARACTERS:
            raise TooComplex(f"multiplies out to more than {MAX_ATOM_CHARACTERS} characters")
        return atom

    @property
    def name(self) -> str:
        """The name of an atom that is a variable."""
        (name,) = self.names
        return name


Monomial: TypeAlias = tuple[Atom, ...]
"""A product of atoms, in sorted order. The empty product belongs to the constant term."""
Term: TypeAlias = tuple[Monomial, int]
"""A monomial and its coefficient."""


class SymInt:
    """A polynomial that is not a constant. Make one with `variable` and arithmetic."""

    __slots__ = ("_hash", "names", "terms")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.names = _NO_NAMES.union(*[atom.names for atoms, _ in terms for atom in atoms])
        self._hash = hash(terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, SymInt) and self.terms == other.terms)

    def __add__(self, other: Length) -> Length:
        return _sum(self, other) if other else self

    def __mul__(self, other: Length) -> Length:
        return self if type(other) is int and other == 1 else _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return _sum(self, -other)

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
            is_first = not text
            if coefficient < 0:
                text += "-" if is_first else " - "
            elif not is_first:
                text += " + "
            text += _spell_unsigned_term(atoms, coefficient, is_first)
        return text


def _spell_unsigned_term(atoms: Monomial, coefficient: int, is_first: bool) -> str:
    """Return a term's text without its sign."""
    has_unary_minus = is_first and coefficient < 0
    if len(atoms) == 1 and abs(coefficient) == 1 and not has_unary_minus:
        return atoms[0]
    # Beside a `*` or after a unary minus, `a mod b` needs parentheses to be read back as one atom.
    factors = [f"({atom})" if atom.function in DIVISIONS else atom for atom in atoms]
    if abs(coefficient) != 1 or not atoms:
        factors.insert(0, str(abs(coefficient)))
    return "*".join(factors)


# Taking lengths apart, and putting them together.


def terms(value: Length) -> tuple[Term, ...]:
    """Return the terms of a length's normal form. Zero has none, and any other integer has one."""
    if isinstance(value, SymInt):
        return value.terms
    constant_term = ((), value)
    return (constant_term,) if value else ()


def outer_atoms(value: Length) -> list[Atom]:
    """Return the atoms of a length's terms, without looking inside calls."""
    return [atom for atoms, _ in terms(value) for atom in atoms]


def from_terms(parts: Iterable[Term]) -> Length:
    """Return the sum of some terms, in normal form: like terms combined, sorted, and the constant last."""
    summed: dict[Monomial, int] = {}
    for atoms, coefficient in parts:
        summed[atoms] = summed.get(atoms, 0) + coefficient
    constant = summed.pop((), 0)
    varying = sorted([(atoms, coefficient) for atoms, coefficient in summed.items() if coefficient])
    return SymInt((*varying, *terms(constant))) if varying else constant


@cached
def from_term(term: Term) -> Length:
    """Return the length that consists of one term."""
    return from_terms([term])


@cached
def _sum(a: SymInt, b: Length) -> Length:
    return from_terms(a.terms + terms(b))


@cached
def _product(a: SymInt, b: Length) -> Length:
    if isinstance(b, SymInt):
        check_term_count(len(a.terms) * len(b.terms))
    parts = []
    for a_atoms, a_coefficient in a.terms:
        for b_atoms, b_coefficient in terms(b):
            parts.append((tuple(sorted(a_atoms + b_atoms)), a_coefficient * b_coefficient))
    if any(len(atoms) > MAX_FACTORS for atoms, _ in parts):
        raise TooComplex(f"multiplies more than {MAX_FACTORS} factors together")
    return from_terms(parts)


@cached
def from_atom(atom: Atom) -> SymInt:
    """Return the length that consists of one atom."""
    term = ((atom,), 1)
    return SymInt((term,))


def as_atom(value: Length) -> Atom | None:
    """Return the atom that a length consists of, or None if the length is anything but one atom."""
    match terms(value):
        case [((atom,), 1)]:
            return atom
    return None


def as_variable(value: Length) -> str | None:
    """Return the name of the variable that a length consists of, or None if the length is anything else."""
    atom = as_atom(value)
    return atom.name if atom and atom.function is None else None


def spell(name: str) -> str:
    """Return a name as the IR writes it: bare if it is an identifier and no keyword, otherwise quoted."""
    # `along` can follow a bare `?`, as in `R:? along H`, where it must not be read as the symbol's name.
    is_keyword = name in FUNCTIONS or name == "along"
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$.]*", name) and not is_keyword:
        return name
    escaped = re.sub(r'[\\"\x00-\x1f\x7f]', lambda match: f"\\{ord(match[0]):02X}", name)
    return f'"{escaped}"'


@cached
def variable(name: str) -> SymInt:
    """Return the variable of this name: a symbol if the name starts with `?`, otherwise an iteration axis."""
    text = f"?{spell(name[1:])}" if is_symbol(name) else spell(name)
    return from_atom(Atom(text, None, (), frozenset([name])))


def symbol(name: str) -> SymInt:
    """Return the symbol `?name`."""
    return variable(f"?{name}")


def is_symbol(name: str) -> bool:
    return name.startswith("?")


def names(value: Length) -> frozenset[str]:
    """Return the names of all the variables in a length, both symbols and iteration axes."""
    return value.names if isinstance(value, SymInt) else _NO_NAMES


def symbols(values: Iterable[Length]) -> list[str]:
    """Return the names of the symbols in some lengths, sorted, each with its `?`."""
    used = _NO_NAMES.union(*[value.names for value in values if isinstance(value, SymInt)])
    return sorted(filter(is_symbol, used))


def atoms_within(value: Length) -> Iterator[Atom]:
    """Yield every atom in a length, including those inside calls."""
    for atom in outer_atoms(value):
        yield atom
        for arg in atom.args:
            yield from atoms_within(arg)


@cached
def has_small_integers(value: Length) -> bool:
    """Tell whether every coefficient in a length, at any depth, is within `MAX_INTEGER`."""
    if any(abs(coefficient) > MAX_INTEGER for _, coefficient in terms(value)):
        return False
    return all(has_small_integers(arg) for atom in outer_atoms(value) for arg in atom.args)


def product(values: Iterable[Length]) -> Length:
    result: Length = 1
    for value in values:
        result = result * value
    return result


# The four functions. Each simplifies what it can, and makes a new atom of what is left.


def _call(function: str, a: Length, b: Length) -> SymInt:
    """Return a call of one of the four functions as an atom, without simplifying it."""
    if function in DIVISIONS:
        text = f"{_spell_operand(a)} {function} {_spell_operand(b)}"
    else:
        a, b = sorted((a, b), key=str)  # Both orders of min's or max's operands must give one atom.
        text = f"{function}({a}, {b})"
    return from_atom(Atom(text, function, (a, b), names(a) | names(b)))


def _spell_operand(value: Length) -> str:
    """Return the text of an operand of floordiv or mod, in parentheses where it needs them."""
    if isinstance(value, int):
        needs_parentheses = value < 0
    else:
        atom = as_atom(value)
        needs_parentheses = atom is None or atom.function in DIVISIONS
    return f"({value})" if needs_parentheses else str(value)


@cached
def divide_terms(value: Length, divisor: Length) -> tuple[Length, Length]:
    """Return `(q, r)` with `value == q * divisor + r`, where `q` takes every term that divides exactly."""
    # A divisor that is not a single term is only recognized whole: there is no polynomial division.
    if len(terms(divisor)) != 1:
        return (1, 0) if value == divisor else (0, value)
    divisor_atoms, divisor_coefficient = terms(divisor)[0]
    quotient = []
    rest = []
    for atoms, coefficient in terms(value):
        has_factors = all(atoms.count(atom) >= divisor_atoms.count(atom) for atom in divisor_atoms)
        if not has_factors or coefficient % divisor_coefficient:
            rest.append((atoms, coefficient))
            continue
        remaining = list(atoms)
        for atom in divisor_atoms:
            remaining.remove(atom)
        quotient.append((tuple(remaining), coefficient // divisor_coefficient))
    return from_terms(quotient), from_terms(rest)


@cached
def floordiv(value: Length, divisor: Length) -> Length:
    """Return `value // divisor`, simplified. Dividing by zero gives zero."""
    if divisor == 0:
        return 0
    quotient, rest = divide_terms(value, divisor)
    if rest == 0:
        return quotient
    if isinstance(rest, int) and isinstance(divisor, int):
        return quotient + rest // divisor
    atom = as_atom(rest)
    if atom and atom.function == "floordiv":
        # (x // a) // b is x // (a*b).
        dividend, inner_divisor = atom.args
        combined = inner_divisor * divisor
        if has_small_integers(combined):
            return quotient + floordiv(dividend, combined)
    if atom and atom.function == "mod":
        # (x mod (k*b)) // b is (x // b) mod k.
        dividend, modulus = atom.args
        period = exact_quotient(modulus, divisor)
        if period:
            return quotient + mod(floordiv(dividend, divisor), period)
    return quotient + _call("floordiv", rest, divisor)


@cached
def mod(value: Length, divisor: Length) -> Length:
    """Return `value % divisor`, simplified. A divisor of zero gives zero."""
    _, rest = divide_terms(value, divisor)
    if divisor == 0 or rest == 0:
        return 0
    if isinstance(rest, int) and isinstance(divisor, int):
        return rest % divisor
    atom = as_atom(rest)
    if atom and atom.function == "mod":
        # (x mod (k*b)) mod b is x mod b.
        dividend, modulus = atom.args
        if exact_quotient(modulus, divisor):
            return mod(dividend, divisor)
    return _call("mod", rest, divisor)


def exact_quotient(value: Length, divisor: Length) -> Length | None:
    """Return `value / divisor`, or None unless the division provably leaves no remainder."""
    quotient, rest = divide_terms(value, divisor)
    return quotient if rest == 0 else None


@overload
def ceildiv(value: int, divisor: int) -> int: ...
@overload
def ceildiv(value: Length, divisor: Length) -> Length: ...
def ceildiv(value: Length, divisor: Length) -> Length:
    return (value + divisor - 1) // divisor if divisor else 0


def minimum(a: Length, b: Length) -> Length:
    if is_nonnegative(b - a):
        return a
    if is_nonnegative(a - b):
        return b
    return _call("min", a, b)


def maximum(a: Length, b: Length) -> Length:
    if is_nonnegative(b - a):
        return b
    if is_nonnegative(a - b):
        return a
    return _call("max", a, b)


FUNCTIONS: dict[str, Callable[[Length, Length], Length]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
}


# Proving, substituting and estimating.


@cached
def is_nonnegative(value: Length) -> bool:
    """Tell whether a length is provably at least zero, whatever values its variables have."""
    return _lower_bound(value) >= 0


def _lower_bound(value: Length) -> float:
    """Return a number that a length is never below, or -inf if none is known."""
    total = 0.0
    for atoms, coefficient in terms(value):
        lows = [_atom_lower_bound(atom) for atom in atoms]
        # No atom has a known upper bound, so a term that multiplies one by a negative number has no floor.
        if atoms and coefficient < 0:
            return -math.inf
        if len(atoms) > 1 and min(lows) < 0:
            return -math.inf
        total += coefficient * math.prod(lows)
    return total


@cached
def _atom_lower_bound(atom: Atom) -> float:
    match atom.function, atom.args:
        case "floordiv", (dividend, divisor):
            low = _lower_bound(dividend)
            if isinstance(divisor, int) and math.isfinite(low):
                return low // divisor
            # Whatever the divisor is, the quotient lies between the dividend and zero.
            return min(low, 0)
        case "min", (a, b):
            return min(_lower_bound(a), _lower_bound(b))
        case "max", (a, b):
            return max(_lower_bound(a), _lower_bound(b))
    return 0  # Neither a variable nor a mod is ever negative.


def map_atoms(value: Length, replace: Callable[[Atom], Length]) -> Length:
    """Return a length with each atom of its terms replaced. `replace` must look inside calls itself."""
    if isinstance(value, int):
        return value
    parts: list[Term] = []
    for atoms, coefficient in value.terms:
        replaced = replace(atoms[0]) if len(atoms) == 1 else product(map(replace, atoms))
        parts += [(factors, inner * coefficient) for factors, inner in terms(replaced)]
    return from_terms(parts)


def substitute(value: Length, values: Mapping[str, Length]) -> Length:
    """Return a length with its variables replaced by the given values, all at once."""
    if isinstance(value, int) or value.names.isdisjoint(values):
        return value
    # Only the variables that occur go into the cache's key, so that more calls hit it.
    pairs = [(name, values[name]) for name in value.names if name in values]
    return _substitute(value, tuple(pairs))


@cached
def _substitute(value: SymInt, pairs: tuple[tuple[str, Length], ...]) -> Length:
    values = dict(pairs)

    def replace(atom: Atom) -> Length:
        if atom.names.isdisjoint(values):
            return from_atom(atom)
        if atom.function is None:
            return values[atom.name]
        left, right = atom.args
        return FUNCTIONS[atom.function](substitute(left, values), substitute(right, values))

    return map_atoms(value, replace)


def evaluate(value: Length, values: Mapping[str, int]) -> int:
    """Return the integer that a length stands for. `values` must have every variable in it."""
    result = substitute(value, values)
    assert isinstance(result, int), f"{result} is not bound"
    return result


def size_hint(value: Length) -> int:
    """Return a guess at a length's value, for choices that affect speed alone."""
    return value if isinstance(value, int) else _size_hint(value)


@cached
def _size_hint(value: SymInt) -> int:
    return sum(coefficient * math.prod(map(_atom_size_hint, atoms)) for atoms, coefficient in terms(value))


@cached
def _atom_size_hint(atom: Atom) -> int:
    if atom.function is None:
        return LENGTH_HINT
    left, right = (size_hint(arg) for arg in atom.args)
    guess = evaluate(FUNCTIONS[atom.function](left, right), {})
    if atom.function == "max" and left == right == 0:
        # This is the length of a slice between two dynamic positions, whose hints cancel.
        return LENGTH_HINT
    if atom.function != "floordiv":
        return guess
    # A quotient's hint is normally raised to `QUOTIENT_HINT`, at the end. But a divisor this large is the
    # chunk size of a long reduction that was split into chunks, and the quotient counts them.
    if guess > 0 and right >= LARGE_DIVISOR:
        # Raising that count would make the chunks together seem longer than the whole reduction.
        return guess
    # A model's strides may divide a length many times, as from audio samples to frames. That would bring
    # `LENGTH_HINT` down to 0, although real inputs are long enough to leave several elements.
    return max(guess, QUOTIENT_HINT)


@cached
def stride(value: Length, name: str) -> Length | None:
    """Return how far a value moves when the variable `name` grows by one, or None if that step varies."""
    if name not in names(value):
        return 0
    step, rest = divide_terms(value, variable(name))
    return None if name in names(step) | names(rest) else step
