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

i, j = variable("i"), variable("j")
N, M = symbol("N"), symbol("M")

# Each operator of a random expression tree, on symbolic lengths and on plain integers.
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
    """Evaluate an expression tree, taking operators from `functions` and variables from `leaf(name)`."""
    if isinstance(tree, tuple):
        operator, left, right = tree
        return functions[operator](fold(left, functions, leaf), fold(right, functions, leaf))
    return leaf(tree) if isinstance(tree, str) else tree


@settings(max_examples=600)
@given(trees, st.sampled_from([1, 2, 4, 6, N]), st.sampled_from([1, 3, 4]))
def test_every_form_has_the_value_of_the_original(tree, i_length, j_length):
    expression = fold(tree, SYMBOLIC, variable)
    ranges = {"i": i_length, "j": j_length}
    simple = simplify(expression, ranges)
    limits = bounds(expression, ranges)
    assert parse_length(Parser(Context(), str(expression))) == expression
    for n in (1, 2, 5):
        i_count = evaluate(i_length, {"?N": n})
        for i_value, j_value in itertools.product(range(i_count), range(j_length)):
            values = {"i": i_value, "j": j_value, "?N": n}
            want = fold(tree, CONCRETE, values.get)
            assert evaluate(expression, values) == evaluate(simple, values) == want
            assert want >= 0 or not is_nonnegative(expression)
            if limits is not None:
                low, high = limits
                assert evaluate(low, values) <= want <= evaluate(high, values)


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


def test_the_size_hint_of_a_divided_length_is_long_enough_to_tile():
    samples = symbol("samples")
    assert size_hint(((samples // 80 - 3) // 2 - 1) // 2 + 1) >= 8
    assert size_hint(ceildiv(samples, 512) * 512) == 512
