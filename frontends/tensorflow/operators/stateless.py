"""TensorFlow's stateless random ops, which give the same numbers as TensorFlow does on a CPU.

The generator is Philox4x32-10 (Salmon et al., 2011). It maps a 64-bit key and a 128-bit counter to a block of
four 32-bit words, and consecutive counters give a stream of blocks. Here each word is held in a u64, so that
the product of two fits. An op computes all the blocks that it needs at once, as a tensor.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
from xdsl.ir import SSAValue

from ngraph.dialects.operators import cos, log, maximum, sin, sqrt, where
from ngraph.dialects.symbolic.lengths import ceildiv, product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.distributions import integers_between
from ngraph.frontends.positional.selection import ravel
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.operands import float_type, length_inputs
from ngraph.support.dtypes import F64, I32, I64, U64, DType, widened

# Philox.

_WORD_BITS = 32
_WORD_MASK = (1 << _WORD_BITS) - 1
_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)


class _Stream(NamedTuple):
    """A Philox key, and the two halves of the counter of the stream's first block. Each is a u64 scalar."""

    key: Expr
    counter_low: Expr
    counter_high: Expr


def _split_words(x: Expr) -> tuple[Expr, Expr]:
    """Return the low word and the high word of a u64."""
    return x & _WORD_MASK, x >> _WORD_BITS


def _join_words(low: Expr, high: Expr) -> Expr:
    return low | (high * (1 << _WORD_BITS))


def _philox(stream: _Stream, block_numbers: Expr) -> list[Expr]:
    """Return the four words of the numbered blocks of a stream, as four tensors."""
    counter_low = stream.counter_low + block_numbers
    # A sum of u64s has wrapped around if it is less than one of its terms.
    carry = (counter_low < block_numbers).cast(U64)
    counter_high = stream.counter_high + carry
    a, b = _split_words(counter_low)
    c, d = _split_words(counter_high)
    key_low, key_high = _split_words(stream.key)
    for _ in range(_ROUNDS):
        a_product_low, a_product_high = _split_words(a * _MULTIPLIERS[0])
        c_product_low, c_product_high = _split_words(c * _MULTIPLIERS[1])
        a = c_product_high ^ b ^ key_low
        b = c_product_low
        c = a_product_high ^ d ^ key_high
        d = a_product_low
        key_low = (key_low + _KEY_INCREMENTS[0]) & _WORD_MASK
        key_high = (key_high + _KEY_INCREMENTS[1]) & _WORD_MASK
    return [a, b, c, d]


# A node's stream. The first version of each op takes a seed, and V2 a key, a counter and an algorithm.

_SCRAMBLING_KEY = 0x02461E29_3EC8F720
"""The fixed key with which TensorFlow turns a seed into a key and a counter."""
_ALGORITHM_PHILOX = 1
_ALGORITHM_AUTO_SELECT = 3


def _u64_scalars(node: Node, position: int, count: int, what: str) -> list[Expr]:
    """Return the elements of an input that must be a vector of `count` integers. Errors call it `what`."""
    build = node.build
    vector = expect_axes(build, node.indices(position), what, [("d0", count)])
    vector = build.named.cast(vector, U64)
    return [build.expr(build.named.item(vector, "d0", i)) for i in range(count)]


def _stream_from_seed(node: Node, position: int) -> _Stream:
    """Return the stream of the seed in an input. One block, with the seed as its counter, scrambles it."""
    build = node.build
    zero = build.expr(build.full([], 0, U64))
    scrambling_key = build.expr(build.named.scalar(_SCRAMBLING_KEY, U64))
    seed_low, seed_high = _u64_scalars(node, position, 2, "the seed")
    a, b, c, d = _philox(_Stream(scrambling_key, seed_low, seed_high), block_numbers=zero)
    return _Stream(key=_join_words(a, b), counter_low=zero, counter_high=_join_words(c, d))


def _stream_of(node: Node) -> _Stream:
    """Return the stream that a node draws from."""
    if not node.op.endswith("V2"):
        return _stream_from_seed(node, 1)
    algorithm = node.axis(3)  # This is no axis, but the method reads any one constant integer.
    if algorithm not in (_ALGORITHM_PHILOX, _ALGORITHM_AUTO_SELECT):
        raise Invalid(f"the algorithm {algorithm} is not supported, only Philox")
    (key,) = _u64_scalars(node, 1, 1, "the key")
    counter_low, counter_high = _u64_scalars(node, 2, 2, "the counter")
    return _Stream(key, counter_low, counter_high)


def _stack(build: PositionalBuilder, parts: Sequence[Expr], axis: int) -> SSAValue:
    return build.stack([part.value for part in parts], axis)


@translates("StatelessRandomGetAlg")
def get_algorithm(node: Node) -> SSAValue:
    return node.build.full([], _ALGORITHM_PHILOX, I32)


@translates("StatelessRandomGetKeyCounter", outputs="key counter")
def get_key_and_counter(node: Node) -> list[SSAValue]:
    stream = _stream_from_seed(node, 0)
    key = _stack(node.build, [stream.key], 0)
    counter = _stack(node.build, [stream.counter_low, stream.counter_high], 0)
    return [key, counter]


@translates("StatelessRandomGetKeyCounterAlg", outputs="key counter alg")
def get_key_counter_and_algorithm(node: Node) -> list[SSAValue]:
    return [*get_key_and_counter(node), get_algorithm(node)]


# Distributions. The first input of each op is the shape of its result.

_MIN_FRACTION = 1e-7
"""The floor that TensorFlow puts under a uniform sample before it takes the logarithm."""
_TRUNCATION = 2
"""The bound of a truncated normal distribution, in standard deviations."""
_BLOCKS_PER_TRUNCATED_SAMPLE = 64
"""The blocks of the stream that TensorFlow reserves for each truncated normal, to allow for rejections."""
_CANDIDATES_PER_GROUP = 20
"""The normals that are drawn for a group of truncated ones. Too few are accepted once in 10**19 groups."""


def _samples_per_block(dtype: DType) -> int:
    """Return how many samples a block's four words give. Each takes one word, or two if it has 64 bits."""
    return 2 if dtype.itemsize == 8 else 4


def _block_numbers(node: Node, dtype: DType) -> Expr:
    """Return 0, 1, 2 and so on, for as many blocks as it takes to fill the node's result."""
    size = product(length_inputs(node, 0))
    return node.build.expr(node.build.arange(ceildiv(size, _samples_per_block(dtype)), U64))


def _to_result_shape(node: Node, samples: SSAValue) -> SSAValue:
    """Give samples, which have a row for each block, the node's shape. The last row's surplus is dropped."""
    build = node.build
    shape = length_inputs(node, 0)
    needed = build.slice(ravel(build, samples), axis=0, start=0, end=product(shape))
    return build.reshape(needed, shape)


def _uniform_fractions(words: Sequence[Expr], dtype: DType) -> list[Expr]:
    """Turn a block's words into floats in [0, 1), each from as many low bits as the type's fraction has."""
    # The masked bits fit this signed type, through which they are cast to floats.
    integer_dtype = I32
    if dtype == F64:
        a, b, c, d = words
        # TensorFlow takes the first word of a pair as a double's high bits, but as an integer's low bits.
        words = [_join_words(low=b, high=a), _join_words(low=d, high=c)]
        integer_dtype = I64
    spacing = float(ml_dtypes.finfo(dtype).eps)
    fraction_mask = round(1 / spacing) - 1
    return [(word & fraction_mask).cast(integer_dtype).cast(widened(dtype)) * spacing for word in words]


def _normal_samples(node: Node, block_numbers: Expr, dtype: DType) -> SSAValue:
    """Return the standard normals of some blocks, along a new last axis, by the Box-Muller transform."""
    fractions = _uniform_fractions(_philox(_stream_of(node), block_numbers), dtype)
    samples = []
    for first, second in zip(fractions[::2], fractions[1::2], strict=True):
        radius = sqrt(log(maximum(first, _MIN_FRACTION)) * -2)
        angle = second * math.tau
        samples += [radius * sin(angle), radius * cos(angle)]
    return _stack(node.build, samples, -1)


@translates("StatelessRandomUniform", "StatelessRandomUniformV2")
def uniform(node: Node) -> SSAValue:
    dtype = float_type(node)
    words = _philox(_stream_of(node), _block_numbers(node, dtype))
    samples = _stack(node.build, _uniform_fractions(words, dtype), 1)
    return node.build.named.convert(_to_result_shape(node, samples), dtype)


@translates("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def uniform_integers(node: Node) -> SSAValue:
    """Draw integers from a half-open range, whose ends are the last two inputs."""
    dtype = dtype_of(node.indices(-1))
    words = _philox(_stream_of(node), _block_numbers(node, dtype))
    if dtype.itemsize == 8:
        a, b, c, d = words
        words = [_join_words(low=a, high=b), _join_words(low=c, high=d)]
    bits = _to_result_shape(node, _stack(node.build, words, 1))
    return integers_between(node.build, bits, node.scalar(-2), node.scalar(-1))


@translates("StatelessRandomNormal", "StatelessRandomNormalV2")
def normal(node: Node) -> SSAValue:
    dtype = float_type(node)
    samples = _normal_samples(node, _block_numbers(node, dtype), widened(dtype))
    return node.build.named.convert(_to_result_shape(node, samples), dtype)


@translates("StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
def truncated_normal(node: Node) -> SSAValue:
    """Draw normals within two standard deviations, by rejection sampling.

    The samples come in groups, each of the size that one block gives. A group has its own stretch of the
    stream, and takes the first normals there that are within the bound. Where TensorFlow loops until it has
    enough, this draws a fixed number of candidates.
    """
    build = node.build
    dtype = float_type(node)
    group_size = _samples_per_block(dtype)
    first_blocks = _block_numbers(node, dtype) * (_BLOCKS_PER_TRUNCATED_SAMPLE * group_size)
    first_blocks = build.expr(build.unsqueeze(first_blocks.value, [1]))
    block_numbers = first_blocks + build.arange(_CANDIDATES_PER_GROUP // group_size, U64)
    normals = _normal_samples(node, block_numbers, widened(dtype))
    normals = build.reshape(normals, [shape_of(normals)[0], 1, _CANDIDATES_PER_GROUP])
    candidates = build.expr(build.rename(normals, ["block", "place", "turn"]))

    # Counting the accepted candidates tells which place in its group each one fills.
    is_accepted = abs(candidates) < _TRUNCATION
    place_filled = build.expr(build.named.cumsum(is_accepted.cast(I32).value, "turn")) - 1
    places = build.unsqueeze(build.arange(group_size, I32), [1])
    is_taken = is_accepted & (place_filled == places)
    samples = build.reduce("sum", where(is_taken, candidates, 0).value, [2], keep=False)
    return build.named.convert(_to_result_shape(node, samples), dtype)
