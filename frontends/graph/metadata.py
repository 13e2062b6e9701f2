"""`ng.metadata`, which attaches notes to ops, and the placement on MPI ranks that those notes ask for."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ngraph.dialects.tensor_axes import Placement
from ngraph.frontends.graph.axes import Axis, FlattenedAxis
from ngraph.frontends.graph.locations import user_error
from ngraph.runtime.device_registry import DEVICES
from ngraph.support.arguments import is_among

current_metadata: ContextVar[Mapping[str, Any]] = ContextVar("metadata")
"""The notes of the enclosing `ng.metadata` blocks."""
RESERVED = ("carried", "optimizer", "variable")
"""The notes by which neon tells what a checkpoint's tensors are for."""


@contextmanager
def metadata(**notes: Any) -> Iterator[None]:
    """Add notes to the `metadata` of every op that is made inside a `with` block.

    The `hetr` transformer reads three of them:

    device_id: the rank that runs the op, or several, as in ("0", "1"). By default it is all of them.
    parallel: the axis along which those ranks shard the op.
    device: what the ranks compute on, such as "cpu" or "cuda": one for all, or one for each.
    """
    for name in RESERVED:
        if name in notes:
            raise user_error(f"ngraph itself gives ops the note '{name}'; choose another name")
    combined = {**current_metadata.get({}), **notes}
    placement_from(combined)  # This reports a bad placement at the line that gives it.
    token = current_metadata.set(combined)
    try:
        yield
    finally:
        current_metadata.reset(token)


def placement_from(notes: Mapping[str, Any], axes: Sequence[Axis] = ()) -> Placement | None:
    """Return the placement that an op's notes ask for, or None if they ask for none.

    `axes` are those of the op and its operands. The sharded axis may be one part of a flattened one.
    """
    device_id = notes.get("device_id")
    sharded = notes.get("parallel")
    device = notes.get("device")
    if device_id is None and sharded is None and device is None:
        return None
    ranks = _checked_ranks(device_id)
    if not isinstance(sharded, Axis | None):
        raise user_error(f"parallel is the axis to share out, not {sharded!r}")
    devices = _checked_devices(device)
    if sharded is None:
        return Placement(ranks, None, devices)
    if sharded not in axes:
        for axis in axes:
            if around := _lengths_around(sharded, axis):
                # The IR sees only the flattened axis, and finds the part by the lengths around it.
                return Placement(ranks, axis.name, devices, outer_and_inner=around)
    return Placement(ranks, sharded.name, devices)


def _as_sequence(value: Any) -> Sequence[Any]:
    if value is None:
        return ()
    return value if isinstance(value, tuple | list | range) else [value]


def _checked_ranks(device_id: Any) -> tuple[int, ...]:
    if device_id is None:
        return ()
    given = _as_sequence(device_id)
    are_numbers = all(isinstance(each, str | numbers.Integral) and str(each).isdecimal() for each in given)
    ranks = tuple(map(int, given)) if are_numbers else ()
    if not ranks or len(set(ranks)) < len(ranks):
        raise user_error(
            f'device_id is a rank or several different ones, as in ("0", "1"), not {device_id!r}'
        )
    return ranks


def _checked_devices(device: Any) -> tuple[str, ...]:
    # "hetr" is the device that spans all the ranks, so no one rank can compute on it.
    choices = [name for name in DEVICES if name != "hetr"]
    devices = tuple(_as_sequence(device))
    if not all(is_among(name, choices) for name in devices):
        raise user_error(f"a rank cannot use the device {device!r}; choose from {', '.join(choices)}")
    return devices


def _lengths_around(part: Axis, flattened: Axis) -> tuple[int, int] | None:
    """Return the products of the lengths before and after one part of a flattened axis.

    None means that the axis has no such part, or that another part is dynamic or empty.
    """
    parts = _unflattened(flattened)
    if part not in parts:
        return None
    position = parts.index(part)
    lengths = [each.length or 0 for each in parts]
    outer = math.prod(lengths[:position])
    inner = math.prod(lengths[position + 1 :])
    return (outer, inner) if outer and inner else None


def _unflattened(axis: Axis) -> list[Axis]:
    if isinstance(axis, FlattenedAxis):
        return [part for each in axis.axes for part in _unflattened(each)]
    return [axis]
