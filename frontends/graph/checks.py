"""Checking an op's operands as it is made, so that a user error is reported at the user's line."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.symbolic.lengths import MAX_INTEGER, Length
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, make_axes
from ngraph.frontends.graph.locations import axes_error, user_error
from ngraph.frontends.graph.nodes import Computed, Emit, Op
from ngraph.support import arguments
from ngraph.support.dtypes import BY_NAME, F32, NAMES, DType
from ngraph.support.errors import UnmatchedAxesError

RENAME = "If these are different axes, rename one with ng.cast_axes."


def as_dtype(dtype: Any, default: DType = F32) -> DType:
    """From anything that NumPy takes, or one of the IR's names such as "bf16"."""
    if dtype is None:
        return default
    try:
        found = (
            BY_NAME[dtype]
            if isinstance(dtype, str) and dtype in ("f16", "bf16", "f32", "f64")
            else np.dtype(dtype)
        )
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found not in NAMES:
        raise user_error(
            f"{dtype!r} is not an element type; choose from {', '.join(known.name for known in NAMES)}"
        )
    return found


def unmatched(problem: str, operands: Mapping[str, Op | Axes], remedy: str) -> UnmatchedAxesError:
    """Lists each operand with its axes and its origin."""
    shown = {label: str(x.axes if isinstance(x, Op) else x) for label, x in operands.items()}
    labels, axes = max(map(len, shown), default=0) + 1, max(map(len, shown.values()), default=0)
    lines = [problem]
    for label, x in operands.items():
        origin = f"'{x.name}', made at {x._place}" if isinstance(x, Op) else ""
        lines.append(f"  {label + ':':{labels}} {shown[label]:{axes}}  {origin}".rstrip())
    return axes_error("\n".join([*lines, remedy]))


def labelled(ops: Sequence[Op]) -> dict[str, Op | Axes]:
    labels = {1: ["operand"], 2: ["left", "right"]}.get(len(ops)) or [f"operand {i}" for i in range(len(ops))]
    return dict(zip(labels, ops, strict=True))


def merged(verb: str, operands: Mapping[str, Op | Axes], but: AxesLike = ()) -> Axes:
    """All the operands' axes. Those of one name must have one length, and one whose length is set wins."""
    found: dict[str, Axis] = {}
    for x in operands.values():
        for axis in x.axes if isinstance(x, Op) else x:
            first = found.setdefault(axis.name, axis)
            if first is axis or axis.length is None or axis in make_axes(but):
                continue
            if first.length is None:
                found[axis.name] = axis
            elif first.length != axis.length:
                raise unmatched(
                    f"cannot {verb} tensors whose axis '{axis.name}' has different lengths", operands, RENAME
                )
    return Axes(found.values())


def among(verb: str, x: Op, axes: AxesLike) -> Axes:
    """x's own axes of the given names, in the given order."""
    wanted = make_axes(axes)
    if missing := wanted - x.axes:
        problem = f"cannot {verb} axis '{missing[0].name}', which the tensor lacks"
        raise unmatched(problem, {"operand": x, "axes": wanted}, "Choose from the operand's axes.")
    return Axes(x.axes[x.axes.index(axis)] for axis in wanted)


def one_axis(axis: AxesLike) -> Axis:
    axes = make_axes(axis)
    if len(axes) != 1:
        raise axes_error(f"expected one axis, but got {axes}")
    return axes[0]


def new_axis(verb: str, x: Op, axis: AxesLike) -> Axis:
    new = one_axis(axis)
    if new in x.axes:
        problem = f"cannot {verb} axis '{new.name}', which the tensor already has"
        raise unmatched(problem, {"operand": x, "axis": Axes(new)}, "Give the new axis another name.")
    return new


def whole(value: Any, what: str, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise user_error(f"{what} must be a whole number of at least {least}, not {value!r}")
    if int(value) > MAX_INTEGER:
        raise user_error(f"{what} must be at most {MAX_INTEGER:,}, not {value!r}")
    return int(value)


def flag(value: Any, what: str) -> bool:
    return arguments.flag(value, what, user_error)


def check_function(function: Any, what: str, arity: int) -> None:
    if not callable(function):
        raise user_error(f"{what} must be a function, such as a lambda, not {function!r}")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return
    try:
        signature.bind(*range(arity))
    except TypeError:
        raise user_error(
            f"{what} is called with {arity} argument{'s' * (arity != 1)}, but takes {signature}"
        ) from None


def as_mapping(value: Any, what: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise user_error(f"expected a dict {what}, but got {value!r}")
    return value


def type_with(axes: Axes, dtype: DType) -> TensorType:
    return TensorType.of(axes._resolved(), dtype)


def renamed(build: AxesBuilder, value: SSAValue, axes: Axes) -> SSAValue:
    """With the given axes, by position. Those that have a length must agree with the value's."""
    value = build.rename(value, dict(zip(type_of(value).names, axes.names, strict=True)))
    lengths = type_of(value).lengths | {axis.name: axis.length for axis in axes if axis.length is not None}
    return build.broadcast(value, lengths)


def inferred(
    kind: str, args: Sequence[Op], emit: Emit, axes: AxesLike | None = None, resized: Collection[str] = ()
) -> Computed:
    """An op that is checked, and whose axes are found, by trying `emit` on stand-ins for its arguments.

    If `axes` is given, it names the result's axes by position. An axis that keeps its length is taken to
    be the argument's own, unless it is named in `resized`.
    """

    def result_type() -> TensorType:
        block = Block(arg_types=[type_with(x.axes, x.dtype) for x in args])
        return type_of(emit(AxesBuilder(block.add_op), *block.args))

    def length_at(position: int) -> Length:
        return result_type().shape[position]

    try:
        type = result_type()
    except VerifyException as error:
        raise unmatched(
            f"{kind}: {error}", labelled(args), "Check the operands' axes and their lengths."
        ) from None
    given = [axis for x in args for axis in x.axes]
    known = {(axis.name, axis._resolved()): axis for axis in given if axis.name not in resized}
    found = Axes(
        known.get(axis) or Axis._derived(*axis, given, partial(length_at, i))
        for i, axis in enumerate(type.data.axes)
    )
    if axes is None:
        return Computed(kind, args, found, type.dtype, emit)
    result = _fitted(kind, found, make_axes(axes), labelled(args))
    return Computed(
        kind, args, result, type.dtype, lambda build, *values: renamed(build, emit(build, *values), result)
    )


def with_axes(kind: str, y: Op, axes: AxesLike, operands: Mapping[str, Op | Axes]) -> Op:
    """The result of an op that is made of others, with its axes named by position."""
    result = _fitted(kind, y.axes, make_axes(axes), operands)
    return Computed(kind, [y], result, y.dtype, lambda build, value: renamed(build, value, result))


def _fitted(kind: str, found: Axes, wanted: Axes, operands: Mapping[str, Op | Axes]) -> Axes:
    """The wanted axes. Those without a length take it from the one found at their position."""
    pairs = list(zip(found, wanted, strict=False))
    if len(wanted) != len(found) or any(len({a.length, b.length} - {None}) > 1 for a, b in pairs):
        raise unmatched(
            f"{kind}: the axes do not fit the result",
            {**operands, "result": found, "axes": wanted},
            "Give one axis of the right length for each.",
        )
    return Axes(
        new if new.length is not None or new.is_flattened else old._renamed(new) for old, new in pairs
    )
