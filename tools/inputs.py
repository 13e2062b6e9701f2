"""A model's inputs for the commands: from .npy files, or made up."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ngraph.runtime.samples import random_inputs
from ngraph.runtime.signature import TensorSpec
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError, NGraphError


def name_and_value(option: str, text: str, names: Sequence[str] = ()) -> tuple[str, str]:
    """Split NAME=VALUE. Either side may hold an equals sign, so a known name goes first."""
    name = next((name for name in names if text.startswith(f"{name}=")), text.partition("=")[0])
    if not name or len(text) <= len(name) + 1:
        raise ArgumentError(f"{option} takes NAME=VALUE, but got '{text}'")
    return name, text[len(name) + 1 :]


def gather_inputs(specs: Sequence[TensorSpec], assignments: Sequence[str]) -> dict[str, Array]:
    """Read each NAME=FILE.npy. With none, make seeded random inputs and say so."""
    if not assignments:
        return random_inputs(specs, "--input")
    inputs = {}
    for assignment in assignments:
        name, file = name_and_value("--input", assignment, [spec.name for spec in specs])
        if name in inputs:
            raise ArgumentError(f"input '{name}' is given twice")
        inputs[name] = _read(name, Path(file))
    return inputs


def _read(name: str, path: Path) -> Array:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise NGraphError(f"input '{name}': cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, SyntaxError) as error:
        raise NGraphError(f"input '{name}': {path} is not a whole .npy file of numbers: {error}") from None
