"""`ng.metadata`: notes on the ops that are made in a block, among them where those are to run."""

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

current: ContextVar[Mapping[str, Any]] = ContextVar("metadata")
RESERVED = ("carried", "optimizer", "variable")
"""By these, neon tells what a checkpoint's tensors are for."""


@contextmanager
def metadata(**notes: Any) -> Iterator[None]:
    """Each op that is made inside gets these in its `metadata`. The `hetr` transformer heeds three:

    device_id: a rank, or several, as in ("0", "1"). By default it is all of them.
    parallel: an axis for them to share out.
    device: what they compute on, such as "cpu" or "cuda": one for all, or one for each.
    """
    if taken := [name for name in RESERVED if name in notes]:
        raise user_error(f"ngraph itself gives ops the note '{taken[0]}'; choose another name")
    merged = {**current.get({}), **notes}
    placement_in(merged)
    token = current.set(merged)
    try:
        yield
    finally:
        current.reset(token)


def _listed(value: Any) -> Sequence[Any]:
    return () if value is None else value if isinstance(value, tuple | list | range) else [value]


def _parts(axis: Axis) -> list[Axis]:
    if isinstance(axis, FlattenedAxis):
        return [part for each in axis.axes for part in _parts(each)]
    return [axis]


def placement_in(notes: Mapping[str, Any], axes: Sequence[Axis] = ()) -> Placement | None:
    """`axes` are those of an op and its operands, which may have the one to share out only as a part."""
    ids, axis, devices = map(notes.get, ("device_id", "parallel", "device"))
    if ids is axis is devices is None:
        return None
    are_ranks = all(
        isinstance(each, str | numbers.Integral) and str(each).isdecimal() for each in _listed(ids)
    )
    ranks = tuple(map(int, _listed(ids))) if are_ranks else ()
    if ids is not None and (not ranks or len(set(ranks)) < len(ranks)):
        raise user_error(f'device_id is a rank or several different ones, as in ("0", "1"), not {ids!r}')
    if not isinstance(axis, Axis | None):
        raise user_error(f"parallel is the axis to share out, not {axis!r}")
    choices = [name for name in DEVICES if name != "hetr"]
    if not all(is_among(name, choices) for name in _listed(devices)):
        raise user_error(f"a rank cannot use the device {devices!r}; choose from {', '.join(choices)}")
    placement = Placement(ranks, None if axis is None else axis.name, tuple(_listed(devices)))
    for flat in () if axis is None or axis in axes else axes:
        if axis in (parts := _parts(flat)):
            lengths, at = [part.length or 0 for part in parts], parts.index(axis)
            if all(around := (math.prod(lengths[:at]), math.prod(lengths[at + 1 :]))):
                return placement._replace(axis=flat.name, around=around)
    return placement
