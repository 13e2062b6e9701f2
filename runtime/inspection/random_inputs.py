"""Made-up inputs, for running a model whose own are not at hand."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from ngraph.runtime.signature import TensorSpec, describe
from ngraph.support.arrays import Array, kind_of
from ngraph.support.errors import ArgumentError
from ngraph.support.platform.memory_limit import allocating
from ngraph.support.terminal import printable

SEED = 0


def random_inputs(specs: Sequence[TensorSpec], missing: str) -> dict[str, Array]:
    """Seeded, with 1 for each free length. It says so, and names the option that is `missing`."""
    generator = np.random.default_rng(SEED)
    inputs = {spec.name: _random(spec, generator, missing) for spec in specs}
    if made := "; ".join(f"{name}: {describe(x.dtype, x.shape)}" for name, x in inputs.items()):
        print(
            f"No {missing} was given, so running on random inputs (seed {SEED}): {printable(made)}",
            file=sys.stderr,
        )
    return inputs


def _random(spec: TensorSpec, generator: np.random.Generator, missing: str) -> Array:
    if spec.kind.endswith("sequence"):
        raise ArgumentError(f"input '{spec.name}' is a sequence, which only Python can pass")
    if spec.shape is None or spec.dtype is None:
        raise ArgumentError(
            f"input '{spec.name}' has no declared shape; give it a shape, or values with {missing}"
        )
    shape = [length if isinstance(length, int) else 1 for length in spec.shape]
    with allocating(8 * math.prod(shape), f"to make up input '{spec.name}'"):
        if kind_of(spec.dtype) == "f":
            return np.asarray(generator.standard_normal(shape), spec.dtype)
        # 0 and 1 are valid as ids, as masks and as indices.
        return np.asarray(generator.integers(0, 2, shape), spec.dtype)
