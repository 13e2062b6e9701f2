"""Random ops. Their bits depend on the seed, the call, the op, the loop step and the element alone."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from ngraph.dialects.tensor_axes import RandomOp
from ngraph.frontends.graph.checks import type_with
from ngraph.frontends.graph.elementwise import cast, cos, equal, log, sqrt, where
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import conformed
from ngraph.frontends.graph.nodes import Op, Steps, open_bodies
from ngraph.frontends.graph.shapes import broadcast
from ngraph.support.dtypes import F32, F64, kind_of

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture


class Seed:
    """The start of every transformer's counter. A transformer restarts when it sees a new one."""

    current: Seed

    def __init__(self, entropy: int | None) -> None:
        self._entropy = entropy
        # A child of the seed, so that what is drawn in Python is independent of the counter.
        self.generator = None if entropy is None else np.random.default_rng(entropy).spawn(1)[0]

    def counter(self) -> int:
        return int(np.random.SeedSequence(self._entropy).generate_state(1, np.uint64)[0])


Seed.current = Seed(None)


def seed(value: int | None) -> None:
    """Restart the random numbers of every transformer. With None, each takes the system's entropy."""
    if value is not None and not (isinstance(value, numbers.Integral) and value >= 0):
        raise user_error(f"a seed is a whole number of at least 0, or None, not {value!r}")
    Seed.current = Seed(None if value is None else int(value))


def generator() -> np.random.Generator:
    """For draws made in Python, such as first weights. It follows `seed`, or else NumPy's global state."""
    return Seed.current.generator or np.random.default_rng(np.random.randint(2**63, dtype=np.int64))


class Random(Op):
    """Uniform in [0, 1), with the axes of another op."""

    def __init__(self, like: Op) -> None:
        super().__init__("random", (), like.axes, F64 if like.dtype == F64 else F32)
        for body in open_bodies.get():
            body.is_random = True

    def _steps(self, capture: Capture) -> Steps:
        yield from ()
        key = capture.fresh_key(self)
        return capture.builder_for(self).make(RandomOp, [key], type_with(self.axes, self.dtype))


def _like(values: Op, x: Op) -> Op:
    values = conformed(values, x.axes)
    return broadcast(cast(values, x.dtype if kind_of(x.dtype) == "f" else F32), x.axes)


def uniform(x: Any, low: Any = 0, high: Any = 1) -> Op:
    """In [low, high), with x's axes, and fresh on each call. It never needs x's values."""
    x = operand(x)
    low, high = (end if isinstance(end, numbers.Real) else operand(end) for end in (low, high))
    values = _like(low + (high - low) * Random(x), x)
    return _like(where(equal(values, high), low, values), x)  # Rounding can reach the upper end.


def normal(x: Any, loc: Any = 0, scale: Any = 1) -> Op:
    """With x's axes, and fresh on each call. It never needs x's values."""
    x = operand(x)
    return _like(loc + scale * sqrt(-2 * log(1 - Random(x))) * cos(2 * math.pi * Random(x)), x)
