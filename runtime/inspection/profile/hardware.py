"""Loading hardware profiles, which are TOML tables of energy costs, and estimating energy with them."""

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
from ngraph.support.files import read_bytes, refuse_placeholder_file

SHIPPED_PROFILES = Path(__file__).with_name("chips")
"""The folder of the hardware profiles that come with ngraph."""
DEFAULT_HARDWARE = "7nm"
"""The name of the hardware profile that is used if none is chosen."""

_JOULES_PER_PICOJOULE = 1e-12
_ACCESS_BYTES = 8
"""The size of the memory access whose energy a profile gives."""
_MAX_FILE_BYTES = 2**14
"""The size limit of a profile, since tomllib's time and memory are quadratic in a dotted key's length."""


@dataclass(frozen=True)
class Estimate:
    """The energy on one hardware profile, worked out from counts and not measured."""

    arithmetic_joules: float
    """The energy of the operations, with the overhead of their instructions and of loads and stores."""
    memory_joules: dict[str, float]
    """The energy that each level of memory takes."""
    traffic: dict[str, float]
    """The bytes that each level of memory serves."""

    @property
    def joules(self) -> float:
        """The energy of arithmetic and memory together."""
        return self.arithmetic_joules + sum(self.memory_joules.values())


class MemoryLevel(NamedTuple):
    """A cache, or the main memory."""

    name: str
    capacity: float
    """The level's size in bytes, which for the last level is infinite."""
    access_energy: float


class OperationCosts(NamedTuple):
    """The energy of one addition and of one multiplication, in some element type."""

    add: float
    multiply: float


@dataclass(frozen=True)
class Hardware:
    """A hardware profile. Its energies are in picojoules."""

    name: str
    source: str
    """Where the figures come from."""
    instruction_energy: float
    """The overhead of each operation, and of each element that is loaded or stored."""
    operations: Mapping[str, OperationCosts]
    """The costs by element type, such as "f32"."""
    levels: list[MemoryLevel]
    """The memory hierarchy, from the nearest level to the furthest."""

    def estimate(self, launches: Counter[Launch]) -> Estimate:
        """Return the total energy of some launches, each of which runs as often as it is counted."""
        arithmetic = 0.0
        traffic = {level.name: 0.0 for level in self.levels}
        for launch, count in launches.items():
            work = launch.work
            arithmetic += count * sum(
                times * self._function_cost(function, type)
                for (function, type), times in work.arithmetic.items()
            )
            arithmetic += count * self.instruction_energy * work.accesses
            nearer_capacity = 0.0
            for level in self.levels:  # A level serves whatever misses in the level before it.
                traffic[level.name] += count * launch.traffic(nearer_capacity)
                nearer_capacity = level.capacity

        memory_joules = {}
        for level in self.levels:
            accesses = traffic[level.name] / _ACCESS_BYTES
            memory_joules[level.name] = accesses * level.access_energy * _JOULES_PER_PICOJOULE
        return Estimate(arithmetic * _JOULES_PER_PICOJOULE, memory_joules, traffic)

    def _function_cost(self, function: str, type: str) -> float:
        """Return the energy of applying a scalar function once."""
        costs = self._costs(type)
        instructions = FUNCTIONS[function].cost
        # Each instruction of a long function, such as `exp`, is priced as a multiplication.
        energy = costs.multiply if function == "mul" or instructions > 1 else costs.add
        return instructions * (self.instruction_energy + energy)

    def _costs(self, type: str) -> OperationCosts:
        """Return a type's costs, scaled from the nearest type that the profile lists."""
        # Such a profile prices all arithmetic by its cost per instruction.
        if not self.operations:
            return OperationCosts(0, 0)
        dtype = BY_NAME[type]

        def distance(listed: str) -> tuple[bool, float, bool]:
            """Return a key that prefers the same kind of number, then the nearest width, then the type."""
            other = BY_NAME[listed]
            only_one_is_float = (kind_of(dtype) == "f") != (kind_of(other) == "f")
            width_distance = abs(math.log(dtype.itemsize / other.itemsize))
            return only_one_is_float, width_distance, listed != type

        nearest = min(self.operations, key=distance)
        costs = self.operations[nearest]
        width_ratio = dtype.itemsize / BY_NAME[nearest].itemsize
        # An adder grows with the width, and a multiplier with its square.
        return OperationCosts(costs.add * width_ratio, costs.multiply * width_ratio**2)


def load_hardware(name: object) -> Hardware:
    """Load a hardware profile, given the name of a shipped one or the path of a TOML file."""
    path = _find_profile(name)
    data = read_bytes(path)
    # A failed download or save may have left a stub, such as an empty file, which gets its own message.
    refuse_placeholder_file(data, str(path))
    if len(data) > _MAX_FILE_BYTES:
        raise NGraphError(f"{path}: a hardware profile has at most {_MAX_FILE_BYTES:,} bytes")
    try:
        table = tomllib.loads(decode(data, str(path)))
        return _parse_profile(table, default_name=path.stem)
    except RecursionError:
        raise NGraphError(f"{path}: it nests too deeply; a profile's tables nest at most 2 deep") from None
    except ValueError as error:  # tomllib's errors are ValueErrors too.
        raise NGraphError(f"{path}: {error}") from None


def _find_profile(name: object) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED_PROFILES.glob("*.toml"))}
    if isinstance(name, str) and name in shipped:
        return shipped[name]
    if isinstance(name, str | os.PathLike) and (os.path.exists(name) or str(name).lower().endswith(".toml")):
        return Path(name)
    raise ArgumentError(f"there is no hardware {name!r}; give a TOML file, or one of {', '.join(shipped)}")


def _parse_profile(table: dict[str, Any], default_name: str) -> Hardware:
    """Check a profile's TOML and convert it. Raise ValueError for a mistake in it."""
    optional = {"name": str, "source": str, "instruction": float, "operations": dict}
    _check_table(table, "the file", {"memory": list}, optional)
    operations = {}
    for type, costs in table.get("operations", {}).items():
        if type not in BY_NAME:
            raise ValueError(f"[operations] has no type {type!r}; they are called f32, bf16, i8 and so on")
        _check_table(costs, f"operations.{type}", {"add": float, "multiply": float}, {})
        operations[type] = OperationCosts(**costs)
    if not operations and "instruction" not in table:
        raise ValueError("arithmetic would be free; give [operations], or the cost of an instruction")
    return Hardware(
        name=table.get("name", default_name),
        source=table.get("source", ""),
        instruction_energy=table.get("instruction", 0),
        operations=operations,
        levels=_parse_levels(table["memory"]),
    )


def _parse_levels(tables: list[Any]) -> list[MemoryLevel]:
    if not tables:
        raise ValueError("it needs at least one [[memory]]")
    levels: list[MemoryLevel] = []
    for number, table in enumerate(tables, 1):
        is_last = number == len(tables)  # The last level holds everything, and so needs no size.
        required = {"name": str, "access": float}
        if not is_last:
            required["bytes"] = float
        _check_table(table, f"memory {number}", required, {"bytes": float})
        capacity = math.inf if is_last else table["bytes"]
        if any(nearer.capacity >= capacity or nearer.name == table["name"] for nearer in levels):
            raise ValueError(f"memory {number} needs a name of its own, and more bytes than those before it")
        levels.append(MemoryLevel(table["name"], capacity, table["access"]))
    return levels


_TYPE_DESCRIPTIONS = {
    float: "a number of at least 0",
    str: "a string",
    dict: "a table",
    list: "an array of tables, [[memory]]",
}


def _check_table(table: Any, what: str, required: Mapping[str, type], optional: Mapping[str, type]) -> None:
    """Check a TOML table's keys and the types of their values. Messages call the table `what`."""
    types = {**required, **optional}
    if not isinstance(table, dict):
        raise ValueError(f"{what} must be a table of {', '.join(types)}")
    for key, value in table.items():
        if key not in types:
            raise ValueError(f"{what} has the unknown key {key!r}; choose from {', '.join(types)}")
        if not _has_type(value, types[key]):
            wanted = _TYPE_DESCRIPTIONS[types[key]]
            raise ValueError(f"in {what}, {key} must be {wanted}, not {reprlib.repr(value)}")
    for key in required:
        if key not in table:
            raise ValueError(f"{what} lacks {key}, {_TYPE_DESCRIPTIONS[required[key]]}")


def _has_type(value: Any, wanted: type) -> bool:
    if wanted is float:  # An integer will do, but not a bool, a NaN or a number that could overflow.
        return type(value) in (int, float) and 0 <= value < 2**63
    return isinstance(value, wanted)
