"""Symbolic lengths agree with integers, however they are normalised, simplified or printed."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.context import Context
from xdsl.parser import Parser

from ngraph.dialects.symbolic.lengths import (
    FUNCTIONS,
    ceildiv,
    evaluate,
    is_nonnegative,
    size_hint,
    stride,
    substitute,
    symbol,
    variable,
)
from ngraph.dialects.symbolic.ranges import bounds, delinearize, linearize, simplify
from ngraph.dialects.text.grammar import parse_length

i, j, N, M = variable("i"), variable("j"), symbol("N"), symbol("M")

SYMBOLIC = FUNCTIONS | {"+": lambda a, b: a + b, "-": lambda a, b: a - b, "*": lambda a, b: a * b}
CONCRETE = SYMBOLIC | {"floordiv": lambda a, b: a // b, "mod": lambda a, b: a % b, "min": min, "max": max}

divisors = st.sampled_from([1, 2, 3, 4, 6, 8, 12, "?N"])
trees = st.recursive(
    st.sampled_from(["i", "j", "?N"]) | st.integers(-9, 12),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["floordiv", "mod", "*"]), inner, divisors)
    ),
    max_leaves=8,
)


def fold(tree, functions, leaf):
    if isinstance(tree, tuple):
        return functions[tree[0]](fold(tree[1], functions, leaf), fold(tree[2], functions, leaf))
    return leaf(tree) if isinstance(tree, str) else tree


@settings(max_examples=600)
@given(trees, st.sampled_from([1, 2, 4, 6, N]), st.sampled_from([1, 3, 4]))
def test_every_form_has_the_value_of_the_original(tree, i_length, j_length):
    expression, ranges = fold(tree, SYMBOLIC, variable), {"i": i_length, "j": j_length}
    simple, limits = simplify(expression, ranges), bounds(expression, ranges)
    assert parse_length(Parser(Context(), str(expression))) == expression
    for n in (1, 2, 5):
        for at in itertools.product(range(evaluate(i_length, {"?N": n})), range(j_length)):
            values = {"i": at[0], "j": at[1], "?N": n}
            want = fold(tree, CONCRETE, values.get)
            assert evaluate(expression, values) == evaluate(simple, values) == want
            assert want >= 0 or not is_nonnegative(expression)
            assert limits is None or evaluate(limits[0], values) <= want <= evaluate(limits[1], values)


@pytest.mark.parametrize("lengths", [(12, 32), (3, 5, 7), (N, 56, 56), (N, M, 4), (4, N, M)])
def test_a_split_and_a_merge_cancel(lengths):
    position = variable("p")
    assert simplify(linearize(delinearize(position, lengths), lengths), {}) == position
    ranges = dict(zip("abc", lengths, strict=False))
    indices = [variable(name) for name in ranges]
    assert [simplify(x, ranges) for x in delinearize(linearize(indices, lengths), lengths)] == indices


def test_equal_polynomials_are_equal():
    assert (N + 1) * (N - 1) == N * N - 1
    assert (4 * N + 8) // 4 == N + 2
    assert N - N == 0
    assert substitute(N * M, {"?N": M, "?M": N + 1}) == M * N + M


def test_stride():
    assert stride(3 * i * N + j, "i") == 3 * N
    assert stride(j, "i") == 0
    assert stride(i // 2, "i") is None
    assert stride(i * i, "i") is None


def test_a_divided_length_is_guessed_to_be_long_enough_to_tile():
    samples = symbol("samples")
    assert size_hint(((samples // 80 - 3) // 2 - 1) // 2 + 1) >= 8
    assert size_hint(ceildiv(samples, 512) * 512) == 512
