"""TensorFlow's stateless random ops, with the numbers that it gives on a CPU.

They come from Philox4x32-10 (Salmon et al., 2011). Each of its 32-bit words is held in a u64.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import ceildiv, product
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.distributions import integers_between
from ngraph.frontends.positional.selection import ravel
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.operands import float_type, length_inputs
from ngraph.support.dtypes import F64, I32, I64, U64, DType, widened

_WORD = 2**32
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_PHILOX, _AUTOMATIC = 1, 3
_RESERVED = 64
"""Blocks that are set aside for each truncated normal."""
_CANDIDATES = 20
"""Normals from which a block's worth of truncated ones is taken. They fall short once in 10**19 times."""


class _Stream(NamedTuple):
    key: SSAValue
    low: SSAValue
    high: SSAValue
    """The halves of a counter of 128 bits."""


def _words(build: PositionalBuilder, x: SSAValue) -> list[SSAValue]:
    return [build.apply("and", x, _WORD - 1), build.apply("shift_right", x, 32)]


def _joined(build: PositionalBuilder, low: SSAValue, high: SSAValue) -> SSAValue:
    return build.apply("or", low, build.apply("mul", high, _WORD))


def _blocks(build: PositionalBuilder, stream: _Stream, numbers: SSAValue) -> list[SSAValue]:
    """The four words of each of these blocks."""
    f = build.apply
    low = f("add", stream.low, numbers)
    high = f("add", stream.high, build.named.cast(f("less", low, numbers), U64))
    (a, b), (c, d), key = (_words(build, x) for x in (low, high, stream.key))
    for _ in range(_ROUNDS):
        first, second = (_words(build, f("mul", x, m)) for x, m in zip((a, c), _MULTIPLIERS, strict=True))
        a, b = f("xor", f("xor", second[1], b), key[0]), second[0]
        c, d = f("xor", f("xor", first[1], d), key[1]), first[0]
        key = [f("and", f("add", k, step), _WORD - 1) for k, step in zip(key, _KEY_STEPS, strict=True)]
    return [a, b, c, d]


def _items(node: Node, position: int, count: int, what: str) -> list[SSAValue]:
    named, x = node.build.named, expect_axes(node.build, node.indices(position), what, [("d0", count)])
    return [named.item(named.cast(x, U64), "d0", i) for i in range(count)]


def _seeded(node: Node, position: int) -> _Stream:
    build, zero = node.build, node.build.full([], 0, U64)
    scrambler = _Stream(build.named.scalar(_SCRAMBLING_KEY, U64), *_items(node, position, 2, "the seed"))
    a, b, c, d = _blocks(build, scrambler, zero)
    return _Stream(_joined(build, a, b), zero, _joined(build, c, d))


def _stream(node: Node) -> _Stream:
    if not node.op.endswith("V2"):
        return _seeded(node, 1)
    if (algorithm := node.axis(3)) not in (_PHILOX, _AUTOMATIC):
        raise Invalid(f"the algorithm {algorithm} is not supported, only Philox")
    return _Stream(*_items(node, 1, 1, "the key"), *_items(node, 2, 2, "the counter"))


@translates("StatelessRandomGetAlg")
def algorithm(node: Node) -> SSAValue:
    return node.build.full([], _PHILOX, I32)


@translates("StatelessRandomGetKeyCounter", outputs="key counter")
def key_and_counter(node: Node) -> list[SSAValue]:
    key, *counter = _seeded(node, 0)
    return [node.build.stack([key], 0), node.build.stack(counter, 0)]


@translates("StatelessRandomGetKeyCounterAlg", outputs="key counter alg")
def key_counter_and_algorithm(node: Node) -> list[SSAValue]:
    return [*key_and_counter(node), node.build.full([], _PHILOX, I32)]


def _width(dtype: DType) -> int:
    """How many numbers a block makes."""
    return 2 if dtype.itemsize == 8 else 4


def _numbers(node: Node, dtype: DType) -> SSAValue:
    """Of the blocks that fill the shape."""
    return node.build.arange(ceildiv(product(length_inputs(node, 0)), _width(dtype)), U64)


def _result(node: Node, rows: SSAValue) -> SSAValue:
    build, shape = node.build, length_inputs(node, 0)
    return build.reshape(build.slice(ravel(build, rows), 0, 0, product(shape)), shape)


def _fractions(build: PositionalBuilder, words: Sequence[SSAValue], dtype: DType) -> list[SSAValue]:
    """In [0, 1), from the lowest bits."""
    f, cast, spacing = build.apply, build.named.cast, float(ml_dtypes.finfo(dtype).eps)
    if dtype == F64:
        words = [_joined(build, words[i + 1], words[i]) for i in (0, 2)]
    whole = (cast(f("and", x, round(1 / spacing) - 1), I64 if dtype == F64 else I32) for x in words)
    return [f("mul", cast(x, widened(dtype)), spacing) for x in whole]


def _normals(node: Node, numbers: SSAValue, dtype: DType) -> SSAValue:
    """With one more axis than the blocks' numbers."""
    build, f, drawn = node.build, node.build.apply, []
    fractions = _fractions(build, _blocks(build, _stream(node), numbers), dtype)
    for first, second in zip(fractions[::2], fractions[1::2], strict=True):
        radius, angle = f("sqrt", f("mul", f("log", f("max", first, 1e-7)), -2)), f("mul", second, math.tau)
        drawn += [f("mul", radius, f(function, angle)) for function in ("sin", "cos")]
    return build.stack(drawn, -1)


@translates("StatelessRandomUniform", "StatelessRandomUniformV2")
def uniform(node: Node) -> SSAValue:
    build, dtype = node.build, float_type(node)
    fractions = _fractions(build, _blocks(build, _stream(node), _numbers(node, dtype)), dtype)
    return build.named.convert(_result(node, build.stack(fractions, 1)), dtype)


@translates("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def uniform_integers(node: Node) -> SSAValue:
    build, dtype = node.build, dtype_of(node.indices(-1))
    words = _blocks(build, _stream(node), _numbers(node, dtype))
    words = words if _width(dtype) == 4 else [_joined(build, words[i], words[i + 1]) for i in (0, 2)]
    return integers_between(build, _result(node, build.stack(words, 1)), node.scalar(-2), node.scalar(-1))


@translates("StatelessRandomNormal", "StatelessRandomNormalV2")
def normal(node: Node) -> SSAValue:
    dtype = float_type(node)
    return node.build.named.convert(
        _result(node, _normals(node, _numbers(node, dtype), widened(dtype))), dtype
    )


@translates("StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
def truncated_normal(node: Node) -> SSAValue:
    """Each block's worth has a stretch of the stream, and takes its first normals that are below 2."""
    build, f, width = node.build, node.build.apply, _width(dtype := float_type(node))
    starts = build.unsqueeze(f("mul", _numbers(node, dtype), _RESERVED * width), [1])
    drawn = _normals(node, f("add", starts, build.arange(_CANDIDATES // width, U64)), widened(dtype))
    drawn = build.rename(
        build.reshape(drawn, [shape_of(drawn)[0], 1, _CANDIDATES]), ["block", "place", "turn"]
    )
    is_kept = f("less", f("abs", drawn), 2)
    places = f("sub", build.named.cumsum(build.named.cast(is_kept, I32), "turn"), 1)
    is_taken = f("and", is_kept, f("equal", places, build.unsqueeze(build.arange(width, I32), [1])))
    taken = build.reduce("sum", f("where", is_taken, drawn, 0), [2], keep=False)
    return build.named.convert(_result(node, taken), dtype)
