"""Simplifying indices by what is known of their variables: each runs from 0 up to a length.

This is what makes composed views cheap: `(32*h + d) floordiv 32` is `h` when `d` stays below 32.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ngraph.dialects.symbolic.lengths import (
    FUNCTIONS,
    Atom,
    Length,
    atoms_within,
    cached,
    divide_terms,
    floordiv,
    from_atom,
    from_terms,
    is_nonnegative,
    map_atoms,
    mod,
    product,
    stride,
    substitute,
    terms,
    variable,
)

Ranges: TypeAlias = Mapping[str, Length]
"""Iteration axes and their lengths."""


def bounds(value: Length, ranges: Ranges) -> tuple[Length, Length] | None:
    """The least and the greatest that `value` can be, in terms of symbols, if they can be told."""
    low: Length = 0
    high: Length = 0
    for atoms, coefficient in terms(value):
        factors = [limits for atom in atoms if (limits := _atom_bounds(atom, ranges))]
        if len(factors) < len(atoms) or (len(atoms) > 1 and not all(is_nonnegative(f[0]) for f in factors)):
            return None
        ends = [product(f[end] for f in factors) * coefficient for end in (0, 1)]
        low, high = low + ends[coefficient < 0], high + ends[coefficient > 0]
    return low, high


def _atom_bounds(atom: Atom, ranges: Ranges) -> tuple[Length, Length] | None:
    if atom.names.isdisjoint(ranges):
        return from_atom(atom), from_atom(atom)
    if atom.function is None:
        return 0, ranges[atom.name] - 1
    left, right = (bounds(arg, ranges) for arg in atom.args)
    if right is None or (atom.function in ("floordiv", "mod") and right[0] != right[1]):
        return None
    if atom.function == "mod":
        return 0, right[0] - 1
    if left is None:
        return None
    function = FUNCTIONS[atom.function]
    return function(left[0], right[0]), function(left[1], right[1])


def stays_below(value: Length, length: Length, ranges: Ranges) -> bool:
    """Whether `0 <= value < length` provably holds throughout the ranges."""
    limits = bounds(value, ranges)
    return limits is not None and is_nonnegative(limits[0]) and is_nonnegative(length - 1 - limits[1])


def simplify(value: Length, ranges: Ranges) -> Length:
    if isinstance(value, int):
        return value
    return _simplify(value, tuple([(name, ranges[name]) for name in value.names if name in ranges]))


@cached
def _simplify(value: Length, pairs: tuple[tuple[str, Length], ...]) -> Length:
    ranges = dict(pairs)

    def simplify_atom(atom: Atom) -> Length:
        if atom.function is None:
            return 0 if ranges.get(atom.name) == 1 else from_atom(atom)
        left, right = (simplify(arg, ranges) for arg in atom.args)
        if atom.function in ("floordiv", "mod"):
            return _divmod(left, right, ranges)[atom.function == "mod"]
        return FUNCTIONS[atom.function](left, right)

    if all(a.function is None and ranges.get(a.name) != 1 for atoms, _ in terms(value) for a in atoms):
        return value
    return _recombine(map_atoms(value, simplify_atom), ranges)


def _divmod(value: Length, divisor: Length, ranges: Ranges) -> tuple[Length, Length]:
    quotient, rest = divide_terms(value, divisor)
    if stays_below(rest, divisor, ranges):
        return quotient, rest
    if isinstance(divisor, int) and divisor:
        # In (16*p + lane) floordiv 32, a lane below 16 never carries, so it is p floordiv 2.
        for unit in sorted({math.gcd(c, divisor) for _, c in terms(rest)} - {1}, reverse=True):
            coarse, fine = divide_terms(rest, unit)
            if stays_below(fine, unit, ranges):
                high, low = _divmod(coarse, divisor // unit, ranges)
                return quotient + high, low * unit + fine
    return floordiv(value, divisor), mod(value, divisor)


def _recombine(value: Length, ranges: Ranges) -> Length:
    """Turn `c*(x floordiv c) + x mod c` back into `x`."""
    for atoms, coefficient in terms(value):
        for position, atom in enumerate(atoms):
            if atom.function != "mod":
                continue
            x, c = atom.args
            scale = from_terms([(atoms[:position] + atoms[position + 1 :], coefficient)])
            candidate = value + scale * (x - c * _divmod(x, c, ranges)[0] - from_atom(atom))
            if divisions(candidate) < divisions(value) - 1:
                return _recombine(candidate, ranges)
    return value


@cached
def divisions(value: Length) -> int:
    return sum(atom.function is not None for atom in atoms_within(value))


@cached
def lane_step(offset: Length, axis: str, width: int) -> Length | None:
    """How far apart the lanes of a vector are, if it starts at a multiple of its width."""
    if (step := stride(offset, axis)) is not None:
        return step
    across = substitute(offset, {axis: variable("#vector") * width + variable("#lane")})
    return stride(simplify(across, {"#lane": width}), "#lane")


def linearize(indices: Sequence[Length], lengths: Sequence[Length]) -> Length:
    """The row-major position of an element."""
    return _linearize(tuple(indices), tuple(lengths))


@cached
def _linearize(indices: tuple[Length, ...], lengths: tuple[Length, ...]) -> Length:
    position: Length = 0
    for index, length in zip(indices, lengths, strict=True):
        position = position * length + index
    return position


def delinearize(position: Length, lengths: Sequence[Length]) -> list[Length]:
    """The indices of the element at a row-major position."""
    return list(_delinearize(position, tuple(lengths)))


@cached
def _delinearize(position: Length, lengths: tuple[Length, ...]) -> list[Length]:
    indices = [floordiv(position, product(lengths[axis + 1 :])) for axis in range(len(lengths))]
    return indices[:1] + [mod(index, length) for index, length in zip(indices[1:], lengths[1:], strict=True)]
