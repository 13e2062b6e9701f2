"""Random ops and their seed.

The generator is counter-based: a value depends only on the seed, the call, the op, the loop step and the
element's position.
"""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder, RandomOp
from ngraph.frontends.graph.axes import Axes
from ngraph.frontends.graph.elementwise import cast, cos, equal, log, sqrt, where
from ngraph.frontends.graph.inference import tensor_type
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_to_axes
from ngraph.frontends.graph.nodes import Computed, Op, Steps, open_bodies
from ngraph.frontends.graph.shapes import broadcast
from ngraph.support.dtypes import F32, F64, U64, kind_of

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture


class Seed:
    """One call of `ng.seed`. A transformer restarts its counter when it finds a new one in `current`."""

    current: Seed

    def __init__(self, entropy: int | None) -> None:
        self._entropy = entropy
        self.generator = None if entropy is None else np.random.default_rng(entropy).spawn(1)[0]
        """The generator for draws in Python. It is a child of the seed, and so independent of the counter."""

    def initial_counter(self) -> int:
        """Return the number that a transformer's counter starts from. Without a seed, each is different."""
        return int(np.random.SeedSequence(self._entropy).generate_state(1, np.uint64)[0])


Seed.current = Seed(None)


def seed(value: int | None) -> None:
    """Restart the random numbers of every transformer, and of neon's initialisers and shuffling.

    value: a whole number, or None for each transformer to take the system's entropy.
    """
    if value is not None and not (isinstance(value, numbers.Integral) and value >= 0):
        raise user_error(f"a seed is a whole number of at least 0, or None, not {value!r}")
    Seed.current = Seed(None if value is None else int(value))


def host_generator() -> np.random.Generator:
    """Return a generator for draws made in Python. It follows `seed`, or else NumPy's global state."""
    return Seed.current.generator or np.random.default_rng(np.random.randint(2**63, dtype=np.int64))


class RandomKey(Op):
    """A key that no other op, loop step or call gets."""

    def __init__(self) -> None:
        super().__init__("random", (), Axes(), U64)
        for body in open_bodies.get():
            body.is_random = True

    def _steps(self, capture: Capture) -> Steps:
        yield from ()  # This op needs no other, but this must be a generator.
        return capture.fresh_key(self)


def _random(like: Op) -> Op:
    """Return uniform random numbers in [0, 1), with the axes of another op."""
    dtype = F64 if like.dtype == F64 else F32

    def emit(build: AxesBuilder, key: SSAValue) -> SSAValue:
        return build.make(RandomOp, [key], tensor_type(like.axes, dtype))

    return Computed("random", [RandomKey()], like.axes, dtype, emit)


def _conform_to(values: Op, x: Op) -> Op:
    """Give the values x's axes, and its type if that is a float, or else float32."""
    values = match_to_axes(values, x.axes)
    dtype = x.dtype if kind_of(x.dtype) == "f" else F32
    return broadcast(cast(values, dtype), x.axes)


def uniform(x: Any, low: Any = 0, high: Any = 1) -> Op:
    """Return uniform random numbers in [low, high), which are drawn anew on each call.

    x: an op whose axes and float type the result takes. Its values are not needed.
    """
    x = as_operand(x)
    low, high = (end if isinstance(end, numbers.Real) else as_operand(end) for end in (low, high))
    values = _conform_to(low + (high - low) * _random(x), x)
    # Rounding can reach the upper end, which is excluded.
    return _conform_to(where(equal(values, high), low, values), x)


def normal(x: Any, loc: Any = 0, scale: Any = 1) -> Op:
    """Return normal random numbers of mean `loc` and deviation `scale`, which are drawn anew on each call.

    x: an op whose axes and float type the result takes. Its values are not needed.
    """
    x = as_operand(x)
    # This is the Box-Muller transform.
    radius = scale * sqrt(-2 * log(1 - _random(x)))
    angle = 2 * math.pi * _random(x)
    return _conform_to(loc + radius * cos(angle), x)
