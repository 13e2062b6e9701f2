"""Hardware profiles, and the energy that they give to a kernel's arithmetic and traffic."""

from __future__ import annotations

import math
import os
import reprlib
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ngraph.dialects.scalars import FUNCTIONS
from ngraph.dialects.text.io import decode
from ngraph.runtime.inspection.profile.work import Launch
from ngraph.support.dtypes import BY_NAME, kind_of
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import read_bytes, refuse_stand_in

SHIPPED = Path(__file__).with_name("chips")
DEFAULT = "7nm"
PICO = 1e-12
ACCESS_BYTES = 8
MAX_BYTES = 2**14
"""Of a file. tomllib takes time and memory that grow with the square of a dotted key's length."""


@dataclass(frozen=True)
class Estimate:
    """Energy on one hardware profile. It is worked out, not measured."""

    arithmetic_joules: float
    memory_joules: dict[str, float]
    """By level of memory."""
    traffic: dict[str, float]
    """The bytes that each level serves."""

    @property
    def joules(self) -> float:
        """Arithmetic and memory together."""
        return self.arithmetic_joules + sum(self.memory_joules.values())


class Level(NamedTuple):
    name: str
    bytes: float
    access: float


class Costs(NamedTuple):
    add: float
    multiply: float


@dataclass(frozen=True)
class Hardware:
    """Energies are in picojoules."""

    name: str
    source: str
    instruction: float
    operations: Mapping[str, Costs]
    levels: list[Level]

    def estimate(self, launches: Counter[Launch]) -> Estimate:
        arithmetic, traffic = 0.0, {level.name: 0.0 for level in self.levels}
        for launch, count in launches.items():
            work = launch.work
            arithmetic += count * sum(n * self._cost(*kind) for kind, n in work.arithmetic.items())
            arithmetic += count * self.instruction * work.accesses
            for level, above in zip(self.levels, (0, *(level.bytes for level in self.levels)), strict=False):
                traffic[level.name] += count * launch.traffic(above)
        memory = {
            level.name: traffic[level.name] / ACCESS_BYTES * level.access * PICO for level in self.levels
        }
        return Estimate(arithmetic * PICO, memory, traffic)

    def _cost(self, function: str, type: str) -> float:
        """A function of several instructions, such as `exp`, counts as so many multiplications."""
        costs, steps = self._costs(type), FUNCTIONS[function].cost
        return steps * (self.instruction + (costs.multiply if function == "mul" or steps > 1 else costs.add))

    def _costs(self, type: str) -> Costs:
        """From the nearest listed type. An adder grows with the width, and a multiplier with its square."""
        dtype = BY_NAME[type]

        def remoteness(other: str) -> tuple[bool, float, bool]:
            is_float = [kind_of(each) == "f" for each in (dtype, BY_NAME[other])]
            return (
                len(set(is_float)) > 1,
                abs(math.log(dtype.itemsize / BY_NAME[other].itemsize)),
                other != type,
            )

        if (nearest := min(self.operations, key=remoteness, default=None)) is None:
            return Costs(0, 0)
        (add, multiply), ratio = self.operations[nearest], dtype.itemsize / BY_NAME[nearest].itemsize
        return Costs(add * ratio, multiply * ratio**2)


def load_hardware(name: object) -> Hardware:
    """One that is shipped, by its name, or else a TOML file."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    if not isinstance(name, str | os.PathLike) or not (
        name in shipped or os.path.exists(name) or str(name).lower().endswith(".toml")
    ):
        raise ArgumentError(
            f"there is no hardware {name!r}; give a TOML file, or one of {', '.join(shipped)}"
        )
    path = shipped.get(name, Path(name))  # type: ignore[arg-type]
    refuse_stand_in(data := read_bytes(path), str(path))
    if len(data) > MAX_BYTES:
        raise NGraphError(f"{path}: a hardware profile has at most {MAX_BYTES:,} bytes")
    try:
        return _hardware(tomllib.loads(decode(data, str(path))), path.stem)
    except RecursionError:
        raise NGraphError(f"{path}: it nests too deeply; a profile's tables nest at most 2 deep") from None
    except ValueError as error:  # tomllib's errors are ValueErrors.
        raise NGraphError(f"{path}: {error}") from None


def _hardware(table: dict[str, Any], name: str) -> Hardware:
    _check(
        table,
        "the file",
        {"memory": list},
        {"name": str, "source": str, "instruction": float, "operations": dict},
    )
    operations = {}
    for type, costs in table.get("operations", {}).items():
        if type not in BY_NAME:
            raise ValueError(f"[operations] has no type {type!r}; they are called f32, bf16, i8 and so on")
        operations[type] = Costs(**_check(costs, f"operations.{type}", {"add": float, "multiply": float}))
    if not operations and "instruction" not in table:
        raise ValueError("arithmetic would be free; give [operations], or the cost of an instruction")
    if not (memories := table["memory"]):
        raise ValueError("it needs at least one [[memory]]")
    levels: list[Level] = []
    for number, level in enumerate(memories, 1):
        sized = {"bytes": float} if number < len(memories) else {}  # The last holds everything.
        _check(level, f"memory {number}", {"name": str, "access": float, **sized}, {"bytes": float})
        size = level["bytes"] if sized else math.inf
        if any(other.bytes >= size or other.name == level["name"] for other in levels):
            raise ValueError(f"memory {number} needs a name of its own, and more bytes than those before it")
        levels.append(Level(level["name"], size, level["access"]))
    return Hardware(
        table.get("name", name), table.get("source", ""), table.get("instruction", 0), operations, levels
    )


_KINDS = {
    float: "a number of at least 0",
    str: "a string",
    dict: "a table",
    list: "an array of tables, [[memory]]",
}


def _check(
    table: Any, what: str, needed: Mapping[str, type], optional: Mapping[str, type] = {}
) -> dict[str, Any]:
    kinds = {**needed, **optional}
    if not isinstance(table, dict):
        raise ValueError(f"{what} must be a table of {', '.join(kinds)}")
    for key, value in table.items():
        if key not in kinds:
            raise ValueError(f"{what} has the unknown key {key!r}; choose from {', '.join(kinds)}")
        if not (
            type(value) in (int, float) and 0 <= value < 2**63
            if kinds[key] is float
            else isinstance(value, kinds[key])
        ):
            raise ValueError(f"in {what}, {key} must be {_KINDS[kinds[key]]}, not {reprlib.repr(value)}")
    for key in needed:
        if key not in table:
            raise ValueError(f"{what} lacks {key}, {_KINDS[needed[key]]}")
    return table
