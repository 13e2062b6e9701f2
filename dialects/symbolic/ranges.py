"""Range analysis: simplifying an index expression, given that each variable runs from 0 up to a length.

This is what makes composed views cheap: `(32*h + d) floordiv 32` is `h` when `d` stays below 32.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ngraph.dialects.symbolic.lengths import (
    DIVISIONS,
    FUNCTIONS,
    MAX_SYMBOL,
    Atom,
    Length,
    atoms_within,
    cached,
    divide_terms,
    evaluate,
    floordiv,
    from_atom,
    from_term,
    from_terms,
    is_nonnegative,
    map_atoms,
    mod,
    names,
    outer_atoms,
    product,
    size_hint,
    stride,
    substitute,
    terms,
    variable,
)

Ranges: TypeAlias = Mapping[str, Length]
"""Iteration axes and their lengths."""


def bounds(value: Length, ranges: Ranges) -> tuple[Length, Length] | None:
    """Return inclusive lower and upper bounds on a value, in terms of symbols, or None if none are known."""
    low: Length = 0
    high: Length = 0
    for atoms, coefficient in terms(value):
        limits = _product_bounds(atoms, ranges)
        if limits is None:
            return None
        least, greatest = limits
        if coefficient < 0:
            least, greatest = greatest, least
        low += least * coefficient
        high += greatest * coefficient
    return low, high


def _product_bounds(atoms: Sequence[Atom], ranges: Ranges) -> tuple[Length, Length] | None:
    """Return bounds on a product of atoms, or None if one is unbounded, or a negative one could flip it."""
    low: Length = 1
    high: Length = 1
    for atom in atoms:
        limits = _atom_bounds(atom, ranges)
        if limits is None:
            return None
        least, greatest = limits
        if len(atoms) > 1 and not is_nonnegative(least):
            return None
        low *= least
        high *= greatest
    return low, high


def _atom_bounds(atom: Atom, ranges: Ranges) -> tuple[Length, Length] | None:
    # An atom with no iteration axis in it is constant over the ranges, and so is its own bound.
    if atom.names.isdisjoint(ranges):
        return from_atom(atom), from_atom(atom)
    if atom.function is None:
        return 0, ranges[atom.name] - 1
    left, right = (bounds(arg, ranges) for arg in atom.args)
    if right is None:
        return None
    right_low, right_high = right
    # The rules below hold only for a divisor that is the same throughout the ranges.
    if atom.function in DIVISIONS and right_low != right_high:
        return None
    if atom.function == "mod":
        return 0, right_low - 1
    if left is None:
        return None
    # Min, max and division by a fixed divisor are monotonic, so they map bounds to bounds.
    left_low, left_high = left
    function = FUNCTIONS[atom.function]
    return function(left_low, right_low), function(left_high, right_high)


@cached
def upper_limit(value: Length) -> float:
    """Return a number that a length never exceeds, or infinity if its symbols can make it huge."""
    limits = bounds(value, dict.fromkeys(names(value), MAX_SYMBOL**2))
    if limits is None or not isinstance(limits[1], int) or limits[1] > max(MAX_SYMBOL, size_hint(value)):
        return math.inf
    return limits[1]


def stays_below(value: Length, length: Length, ranges: Ranges) -> bool:
    """Tell whether `0 <= value < length` provably holds throughout the ranges."""
    limits = bounds(value, ranges)
    if limits is None:
        return False
    low, high = limits
    return is_nonnegative(low) and is_nonnegative(length - 1 - high)


def simplify(value: Length, ranges: Ranges) -> Length:
    """Return an index without the divisions that the ranges make needless, and without axes of length 1."""
    if isinstance(value, int):
        return value
    # Only the axes that occur go into the cache's key, so that more calls hit it.
    pairs = [(name, ranges[name]) for name in value.names if name in ranges]
    return _simplify(value, tuple(pairs))


@cached
def _simplify(value: Length, pairs: tuple[tuple[str, Length], ...]) -> Length:
    ranges = dict(pairs)

    def simplify_atom(atom: Atom) -> Length:
        if atom.function is None:
            return 0 if ranges.get(atom.name) == 1 else from_atom(atom)
        left, right = (simplify(arg, ranges) for arg in atom.args)
        if atom.function in DIVISIONS:
            quotient, remainder = _divmod(left, right, ranges)
            return remainder if atom.function == "mod" else quotient
        return FUNCTIONS[atom.function](left, right)

    if all(atom.function is None and ranges.get(atom.name) != 1 for atom in outer_atoms(value)):
        return value  # There is nothing to simplify.
    return _recombine(map_atoms(value, simplify_atom), ranges)


def _divmod(value: Length, divisor: Length, ranges: Ranges) -> tuple[Length, Length]:
    """Return `value floordiv divisor` and `value mod divisor`, each simplified by the ranges."""
    quotient, rest = divide_terms(value, divisor)
    if stays_below(rest, divisor, ranges):
        return quotient, rest
    if isinstance(divisor, int) and divisor:
        # In (16*p + lane) floordiv 32, a lane below 16 never carries, so it is p floordiv 2.
        common_factors = {math.gcd(coefficient, divisor) for _, coefficient in terms(rest)} - {1}
        for unit in sorted(common_factors, reverse=True):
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
            # Write `x mod c` as `x - c*(x floordiv c)`, and keep that if it cancels another division.
            x, c = atom.args
            other_atoms = atoms[:position] + atoms[position + 1 :]
            scale = from_terms([(other_atoms, coefficient)])
            quotient, _ = _divmod(x, c, ranges)
            candidate = value + scale * (x - c * quotient - from_atom(atom))
            # The rewrite trades the mod for a floordiv. Two fewer calls mean that this floordiv cancelled one
            # that was already there.
            if count_calls(candidate) < count_calls(value) - 1:
                return _recombine(candidate, ranges)
    return value


@cached
def count_calls(value: Length) -> int:
    """Return how many calls of floordiv, mod, min and max an index has, as a measure of its cost."""
    return sum(atom.function is not None for atom in atoms_within(value))


@cached
def lane_step(offset: Length, axis: str, width: int) -> Length | None:
    """Return the distance in memory between adjacent lanes of a vector along `axis`, or None if it varies.

    The vector is taken to start at a multiple of its width, which can make a blocked layout contiguous.
    """
    step = stride(offset, axis)
    if step is not None:
        return step
    # Split the axis into a vector's number and a lane, under two made-up names, and follow the lane.
    by_lane = substitute(offset, {axis: variable("#vector") * width + variable("#lane")})
    return stride(simplify(by_lane, {"#lane": width}), "#lane")


@cached
def lane_offsets(offset: Length, axis: str, width: int) -> tuple[int, ...] | None:
    """Return each lane's distance from the first in a vector along `axis`, or None unless they are constants.

    As for `lane_step`, the vector starts at a multiple of its width.
    """
    by_lane = substitute(offset, {axis: variable("#vector") * width + variable("#lane")})
    by_lane = simplify(by_lane, {"#lane": width})
    varying = from_terms(term for term in terms(by_lane) if "#lane" in names(from_term(term)))
    if names(varying) - {"#lane"}:
        return None
    offsets = [evaluate(varying, {"#lane": lane}) for lane in range(width)]
    return tuple(each - offsets[0] for each in offsets)


def linearize(indices: Sequence[Length], lengths: Sequence[Length]) -> Length:
    """Return the row-major position of the element at some indices."""
    return _linearize(tuple(indices), tuple(lengths))


@cached
def _linearize(indices: tuple[Length, ...], lengths: tuple[Length, ...]) -> Length:
    position: Length = 0
    for index, length in zip(indices, lengths, strict=True):
        position = position * length + index
    return position


def delinearize(position: Length, lengths: Sequence[Length]) -> list[Length]:
    """Return the indices of the element at a row-major position."""
    return list(_delinearize(position, tuple(lengths)))


@cached
def _delinearize(position: Length, lengths: tuple[Length, ...]) -> list[Length]:
    indices = []
    for axis, length in enumerate(lengths):
        index = floordiv(position, product(lengths[axis + 1 :]))
        # The outermost index cannot wrap around, so it needs no mod.
        indices.append(index if axis == 0 else mod(index, length))
    return indices
