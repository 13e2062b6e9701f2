"""Einstein summation, as dots of two operands at a time. Each letter becomes the name of an axis."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, product, size_hint
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Invalid, fresh_names, names_of, shape_of, shown
from ngraph.support.dtypes import I64

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def einsum(build: PositionalBuilder, equation: str, operands: Sequence[SSAValue]) -> SSAValue:
    """As in NumPy, an axis of length 1 broadcasts, and an ellipsis may stand for fewer axes than another."""
    named = build.named
    terms, output = _parse(equation, operands)
    factors = [_diagonal(build, x, labels) for x, labels in zip(operands, terms, strict=True)]
    lengths = {
        label: _common_length(build, label, factors) for label in dict.fromkeys(n for t in terms for n in t)
    }
    factors = [_stretched(build, x, lengths) for x in factors]
    for i, x in enumerate(factors):
        factors[i] = named.reduce("sum", x, _unneeded(x, factors[:i] + factors[i + 1 :], output))
    while len(factors) > 1:
        factors = _contract_a_pair(named, factors, output)
    return named.reorder(factors[0], output)


def _parse(equation: str, operands: Sequence[SSAValue]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand's axes, and of the result's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise Invalid(f"the equation '{equation}' has {len(texts)} terms for {len(operands)} operands")

    def parts(text: str) -> tuple[str, ...]:
        if not (match := _TERM.fullmatch(text)):
            raise Invalid(f"the term '{text}' must be letters, with at most one ellipsis")
        return match.groups("")

    terms, widest = [], 0
    for text, x in zip(texts, operands, strict=True):
        before, ellipsis, after = parts(text)
        if (hidden := len(shape_of(x)) - len(before + after)) < 0 or (hidden and not ellipsis):
            raise Invalid(f"the term '{text}' does not fit the shape {shown(shape_of(x))}")
        terms.append([*before, *fresh_names(hidden)[::-1], *after])
        widest = max(widest, hidden)
    once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
    before, ellipsis, after = parts(right if arrow else "..." + "".join(once))
    for letter in before + after:
        if letter not in left or (before + after).count(letter) > 1:
            raise Invalid(f"the result's '{letter}' must be in an operand, and only once in the result")
    return terms, [*before, *fresh_names(widest if ellipsis else 0)[::-1], *after]


def _diagonal(build: PositionalBuilder, x: SSAValue, labels: Sequence[str]) -> SSAValue:
    """x with one axis for each label."""
    shape = [shape_of(x)[labels.index(label)] for label in labels]
    x = build.fit(
        x, shape, f"axes with one letter must have one length, but the shape is {shown(shape_of(x))}"
    )
    names = [label + "'" * labels[:i].count(label) for i, label in enumerate(labels)]
    repeats = {
        name: build.named.iota(Axis(label, length), I64)
        for name, label, length in zip(names, labels, shape, strict=True)
        if name != label
    }
    return build.named.gather(build.rename(x, names), repeats) if repeats else build.rename(x, names)


def _common_length(build: PositionalBuilder, label: str, factors: Sequence[SSAValue]) -> Length:
    found = [type_of(x).lengths[label] for x in factors if label in names_of(x)]
    try:
        return build.broadcast_shapes([[length] for length in found])[0]
    except Invalid:
        what = f"'{label}'" if len(label) == 1 else "an axis of the ellipsis"
        raise Invalid(f"{what} cannot have all the lengths {shown(found)}") from None


def _stretched(build: PositionalBuilder, x: SSAValue, lengths: dict[str, Length]) -> SSAValue:
    """An axis of length 1 that broadcasts is dropped, since matching by name needs no copies."""
    x = build.squeeze(x, [i for i, (name, n) in enumerate(type_of(x).data.axes) if n == 1 != lengths[name]])
    return build.rename(build.expand(x, [lengths[name] for name in names_of(x)]), names_of(x))


def _unneeded(x: SSAValue, others: Sequence[SSAValue], output: Collection[str]) -> list[str]:
    return [
        name for name in names_of(x) if name not in output and all(name not in names_of(y) for y in others)
    ]


def _contract_a_pair(
    named: AxesBuilder, factors: Sequence[SSAValue], output: Collection[str]
) -> list[SSAValue]:
    """The pair that leaves the least to store, and then takes the fewest products, at typical lengths."""

    def plan(pair: tuple[int, int]) -> tuple[tuple[int, int], SSAValue, SSAValue, list[str], list[SSAValue]]:
        a, b = (factors[i] for i in pair)
        rest = [x for i, x in enumerate(factors) if i not in pair]
        over, lengths = _unneeded(a, rest, output), type_of(a).lengths | type_of(b).lengths
        kept = size_hint(product(length for name, length in lengths.items() if name not in over))
        growth = kept - size_hint(type_of(a).size) - size_hint(type_of(b).size)
        return (growth, size_hint(product(lengths.values()))), a, b, over, rest

    _, a, b, over, rest = min(map(plan, combinations(range(len(factors)), 2)), key=lambda found: found[0])
    return [named.dot(a, b, over) if over else named.apply("mul", a, b), *rest]
