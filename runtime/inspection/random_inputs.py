"""Random inputs, for running a model when the user gives none."""

import math
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from ngraph.runtime.signature import TensorSpec, describe
from ngraph.support.arrays import Array, kind_of
from ngraph.support.errors import ArgumentError
from ngraph.support.platform.memory_limit import allocating
from ngraph.support.terminal import printable

SEED = 0
_GENERATED_ITEM_BYTES = 8
"""NumPy generates 64-bit values, whatever the input's type."""


def random_inputs(
    specs: Sequence[TensorSpec], option: str, lengths: Mapping[str, int] = {}
) -> dict[str, Array]:
    """Return seeded random inputs, and say so on standard error.

    `option` is the argument or the flag by which the user could give real inputs. Messages name it.
    A dynamic dimension that is not in `lengths` gets 1.
    """
    generator = np.random.default_rng(SEED)
    inputs = {spec.name: _random_array(spec, lengths, generator, option) for spec in specs}
    if inputs:
        summary = "; ".join(f"{name}: {describe(x.dtype, x.shape)}" for name, x in inputs.items())
        print(
            f"No {option} was given, so running on random inputs (seed {SEED}): {printable(summary)}",
            file=sys.stderr,
        )
    return inputs


def _random_array(
    spec: TensorSpec, lengths: Mapping[str, int], generator: np.random.Generator, option: str
) -> Array:
    if spec.kind.endswith("sequence"):
        raise ArgumentError(f"input '{spec.name}' is a sequence, which only Python can pass")
    if spec.shape is None or spec.dtype is None:
        raise ArgumentError(
            f"input '{spec.name}' has no declared shape; give it a shape, or values with {option}"
        )
    shape = [length if isinstance(length, int) else lengths.get(length, 1) for length in spec.shape]
    with allocating(_GENERATED_ITEM_BYTES * math.prod(shape), f"to make up input '{spec.name}'"):
        if kind_of(spec.dtype) == "f":
            return np.asarray(generator.standard_normal(shape), spec.dtype)
        # 0 and 1 are valid as ids, as masks and as indices.
        return np.asarray(generator.integers(0, 2, shape), spec.dtype)
