"""A model's inputs for the commands: from .npy files, or made up."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ngraph.runtime.signature import TensorSpec, describe
from ngraph.support.arrays import Array, kind_of
from ngraph.support.errors import ArgumentError, NGraphError

SEED = 0


def name_and_value(option: str, text: str, names: Sequence[str] = ()) -> tuple[str, str]:
    """Split NAME=VALUE. Either side may hold an equals sign, so a known name goes first."""
    name = next((name for name in names if text.startswith(f"{name}=")), text.partition("=")[0])
    if not name or len(text) <= len(name) + 1:
        raise ArgumentError(f"{option} takes NAME=VALUE, but got '{text}'")
    return name, text[len(name) + 1 :]


def gather_inputs(specs: Sequence[TensorSpec], assignments: Sequence[str]) -> dict[str, Array]:
    """Read each NAME=FILE.npy. With none, make seeded random inputs and say so."""
    if specs and not assignments:
        generator = np.random.default_rng(SEED)
        inputs = {spec.name: _random(spec, generator) for spec in specs}
        made = "; ".join(f"{name}: {describe(x.dtype, x.shape)}" for name, x in inputs.items())
        print(f"No --input was given, so running on random inputs (seed {SEED}): {made}", file=sys.stderr)
        return inputs
    inputs = {}
    for assignment in assignments:
        name, file = name_and_value("--input", assignment, [spec.name for spec in specs])
        if name in inputs:
            raise ArgumentError(f"input '{name}' is given twice")
        inputs[name] = _read(name, Path(file))
    return inputs


def _random(spec: TensorSpec, generator: np.random.Generator) -> Array:
    if spec.kind.endswith("sequence"):
        raise ArgumentError(f"input '{spec.name}' is a sequence, which only Python can pass")
    if spec.shape is None or spec.dtype is None:
        raise ArgumentError(f"input '{spec.name}' has no declared shape; give it with --shape or --input")
    shape = [length if isinstance(length, int) else 1 for length in spec.shape]
    # 0 and 1 are valid as ids, as masks and as indices.
    values = (
        generator.standard_normal(shape) if kind_of(spec.dtype) == "f" else generator.integers(0, 2, shape)
    )
    return np.asarray(values, spec.dtype)


def _read(name: str, path: Path) -> Array:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise NGraphError(f"input '{name}': cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, SyntaxError) as error:
        raise NGraphError(f"input '{name}': {path} is not a whole .npy file of numbers: {error}") from None
