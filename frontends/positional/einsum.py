"""Einstein summation, as dots of two operands at a time.

Each label becomes the name of an axis. A label is a letter of the equation, or else d0, d1, ... for the axes
of an ellipsis, counted from the last.
"""

import re
from collections.abc import Collection, Sequence
from itertools import chain, combinations

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, product, size_hint
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Invalid, format_shape, fresh_names, names_of, shape_of
from ngraph.support.dtypes import I64

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def einsum(build: PositionalBuilder, equation: str, operands: Sequence[SSAValue]) -> SSAValue:
    """Evaluate an equation as NumPy does: an axis of length 1 broadcasts, and so do the ellipses."""
    named = build.named
    terms, output = _parse(equation, operands)
    factors = [_label_axes(build, x, labels) for x, labels in zip(operands, terms, strict=True)]
    lengths = {label: _broadcast_length(build, label, factors) for label in dict.fromkeys(chain(*terms))}
    factors = [_fit_to_lengths(build, x, lengths) for x in factors]
    # An axis that only one factor has is summed first, which makes the dots smaller.
    for i, x in enumerate(factors):
        others = factors[:i] + factors[i + 1 :]
        factors[i] = named.reduce("sum", x, _summable_axes(x, others, output))
    while len(factors) > 1:
        factors = _contract_cheapest_pair(named, factors, output)
    return named.reorder(factors[0], output)


def _split_term(text: str) -> tuple[str, ...]:
    """Return a term's letters before any ellipsis, the ellipsis or "", and the letters after it."""
    match = _TERM.fullmatch(text)
    if not match:
        raise Invalid(f"the term '{text}' must be letters, with at most one ellipsis")
    return match.groups("")


def _ellipsis_labels(rank: int) -> list[str]:
    return fresh_names(rank)[::-1]


def _parse(equation: str, operands: Sequence[SSAValue]) -> tuple[list[list[str]], list[str]]:
    """Return the labels of each operand's axes, and those of the result's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise Invalid(f"the equation '{equation}' has {len(texts)} terms for {len(operands)} operands")

    terms = []
    max_ellipsis_rank = 0
    for text, x in zip(texts, operands, strict=True):
        before, ellipsis, after = _split_term(text)
        ellipsis_rank = len(shape_of(x)) - len(before + after)
        if ellipsis_rank < 0 or (ellipsis_rank > 0 and not ellipsis):
            raise Invalid(f"the term '{text}' does not fit the shape {format_shape(shape_of(x))}")
        terms.append([*before, *_ellipsis_labels(ellipsis_rank), *after])
        max_ellipsis_rank = max(max_ellipsis_rank, ellipsis_rank)

    if not arrow:
        used_once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        right = "..." + "".join(used_once)
    before, ellipsis, after = _split_term(right)
    letters = before + after
    for letter in letters:
        if letter not in left or letters.count(letter) > 1:
            raise Invalid(f"the result's '{letter}' must be in an operand, and only once in the result")
    return terms, [*before, *_ellipsis_labels(max_ellipsis_rank if ellipsis else 0), *after]


def _label_axes(build: PositionalBuilder, x: SSAValue, labels: Sequence[str]) -> SSAValue:
    """Name x's axes by their labels, and take the diagonal wherever a label repeats."""
    shape = [shape_of(x)[labels.index(label)] for label in labels]
    message = f"axes with one letter must have one length, but the shape is {format_shape(shape_of(x))}"
    x = build.fit(x, shape, message)
    names = []
    diagonals = {}
    for position, label in enumerate(labels):
        earlier_uses = labels[:position].count(label)
        name = label + "'" * earlier_uses
        names.append(name)
        if earlier_uses:
            diagonals[name] = build.named.iota(Axis(label, shape[position]), I64)
    x = build.rename(x, names)
    return build.named.gather(x, diagonals) if diagonals else x


def _broadcast_length(build: PositionalBuilder, label: str, factors: Sequence[SSAValue]) -> Length:
    """Return the length that all the axes with one label broadcast to."""
    lengths = [type_of(x).lengths[label] for x in factors if label in names_of(x)]
    try:
        return build.broadcast_shapes([[length] for length in lengths])[0]
    except Invalid:
        is_letter = len(label) == 1
        what = f"'{label}'" if is_letter else "an axis of the ellipsis"
        raise Invalid(f"{what} cannot have all the lengths {format_shape(lengths)}") from None


def _fit_to_lengths(build: PositionalBuilder, x: SSAValue, lengths: dict[str, Length]) -> SSAValue:
    """Give each axis its label's length. One of length 1 that broadcasts is dropped, which saves copies."""
    stretched = [
        i for i, (name, length) in enumerate(type_of(x).data.axes) if length == 1 and lengths[name] != 1
    ]
    x = build.squeeze(x, stretched)
    return build.rename(build.expand(x, [lengths[name] for name in names_of(x)]), names_of(x))


def _summable_axes(x: SSAValue, others: Sequence[SSAValue], output: Collection[str]) -> list[str]:
    """Return the axes of x that neither the other factors nor the output have."""
    needed = set(output).union(*map(names_of, others))
    return [name for name in names_of(x) if name not in needed]


def _contract_cheapest_pair(
    named: AxesBuilder, factors: Sequence[SSAValue], output: Collection[str]
) -> list[SSAValue]:
    """Replace two factors by their contraction: the pair that leaves the least to store, by size hints.

    Ties go to the pair that takes the fewest multiplications. An axis that only one factor has, and that the
    output lacks, must be summed already. So the summable axes of either factor are those of the pair.

    A size hint is a length's value, or a guess at it if the length is dynamic.
    """

    def others(pair: tuple[int, int]) -> list[SSAValue]:
        return [x for i, x in enumerate(factors) if i not in pair]

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        a, b = (factors[i] for i in pair)
        over = _summable_axes(a, others(pair), output)
        lengths = type_of(a).lengths | type_of(b).lengths
        result_size = size_hint(product(length for name, length in lengths.items() if name not in over))
        growth = result_size - size_hint(type_of(a).size) - size_hint(type_of(b).size)
        return growth, size_hint(product(lengths.values()))

    cheapest = min(combinations(range(len(factors)), 2), key=cost)
    a, b = (factors[i] for i in cheapest)
    over = _summable_axes(a, others(cheapest), output)
    contracted = named.dot(a, b, over) if over else named.apply("mul", a, b)
    return [contracted, *others(cheapest)]
