"""Checks on an op's arguments as the op is made, so that a user error is reported at the user's line.

In these functions, `verb` completes the message "cannot ...", and `what` names the argument.
"""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ngraph.dialects.symbolic.lengths import MAX_INTEGER
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, make_axes
from ngraph.frontends.graph.locations import axes_error, user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.support import arguments
from ngraph.support.dtypes import BY_NAME, F32, NAMES, DType
from ngraph.support.errors import UnmatchedAxesError

Labelled: TypeAlias = Mapping[str, Op | Axes]
"""Operands, or bare axes, under the labels that an error message gives them."""

_IR_FLOAT_NAMES = ("f16", "bf16", "f32", "f64")


# Axes.


def axes_mismatch(problem: str, operands: Labelled, remedy: str) -> UnmatchedAxesError:
    """Return an error that states the problem, tabulates the operands' axes and origins, and gives a cure."""
    shown_axes = {label: str(_axes_of(x)) for label, x in operands.items()}
    label_width = max(map(len, shown_axes), default=0) + len(":")
    axes_width = max(map(len, shown_axes.values()), default=0)
    lines = [problem]
    for label, x in operands.items():
        origin = f"'{x.name}', made at {x._place}" if isinstance(x, Op) else ""
        lines.append(f"  {label + ':':{label_width}} {shown_axes[label]:{axes_width}}  {origin}".rstrip())
    return axes_error("\n".join([*lines, remedy]))


def _axes_of(x: Op | Axes) -> Axes:
    return x.axes if isinstance(x, Op) else x


def label_operands(ops: Sequence[Op]) -> Labelled:
    """Give operands default labels for an error message."""
    if len(ops) == 1:
        return {"operand": ops[0]}
    if len(ops) == 2:
        return {"left": ops[0], "right": ops[1]}
    return {f"operand {position}": op for position, op in enumerate(ops)}


def unify_axes(verb: str, operands: Labelled, may_differ: AxesLike = ()) -> Axes:
    """Return the union of the operands' axes, and check that axes of one name have one length.

    Where only some axes of a name have a length, the result has one of those. The lengths of the axes in
    `may_differ` are not compared.
    """
    by_name: dict[str, Axis] = {}
    for x in operands.values():
        for axis in _axes_of(x):
            first = by_name.setdefault(axis.name, axis)
            if first is axis or axis.length is None or axis in make_axes(may_differ):
                continue
            if first.length is None:
                by_name[axis.name] = axis
            elif first.length != axis.length:
                problem = f"cannot {verb} tensors whose axis '{axis.name}' has different lengths"
                remedy = "If these are different axes, rename one with ng.cast_axes."
                raise axes_mismatch(problem, operands, remedy)
    return Axes(by_name.values())


def find_axes(verb: str, x: Op, axes: AxesLike) -> Axes:
    """Return x's own axes of the given names, in the given order. It is an error if x lacks one."""
    wanted = make_axes(axes)
    if missing := wanted - x.axes:
        problem = f"cannot {verb} axis '{missing[0].name}', which the tensor lacks"
        raise axes_mismatch(problem, {"operand": x, "axes": wanted}, "Choose from the operand's axes.")
    return x.axes._select(wanted)


def find_axis(verb: str, x: Op, axis: AxesLike) -> Axis:
    """Return x's own axis of the given name. It is an error if x lacks it."""
    return single_axis(find_axes(verb, x, axis))


def single_axis(axis: AxesLike) -> Axis:
    """Return the axis that was given, either bare or as the only one of a list."""
    axes = make_axes(axis)
    if len(axes) != 1:
        raise axes_error(f"expected one axis, but got {axes}")
    return axes[0]


def checked_new_axis(verb: str, x: Op, axis: AxesLike) -> Axis:
    """Return the one axis that was given. It is an error if x already has it."""
    new = single_axis(axis)
    if new in x.axes:
        problem = f"cannot {verb} axis '{new.name}', which the tensor already has"
        raise axes_mismatch(problem, {"operand": x, "axis": Axes(new)}, "Give the new axis another name.")
    return new


# Plain arguments.


def as_dtype(dtype: Any, default: DType = F32) -> DType:
    """Return the element type for anything that NumPy takes, or for the IR's name of a float, as "bf16"."""
    if dtype is None:
        return default
    if isinstance(dtype, str) and dtype in _IR_FLOAT_NAMES:
        return BY_NAME[dtype]
    try:
        found: DType | None = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found not in NAMES:
        choices = ", ".join(known.name for known in NAMES)
        raise user_error(f"{dtype!r} is not an element type; choose from {choices}")
    return found


def checked_int(value: Any, what: str, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise user_error(f"{what} must be a whole number of at least {least}, not {value!r}")
    if int(value) > MAX_INTEGER:
        raise user_error(f"{what} must be at most {MAX_INTEGER:,}, not {value!r}")
    return int(value)


def checked_flag(value: Any, what: str) -> bool:
    return arguments.checked_flag(value, what, user_error)


def checked_mapping(value: Any, contents: str) -> Mapping[Any, Any]:
    """Return the value if it is a mapping. `contents` completes the message "expected a dict ..."."""
    if not isinstance(value, Mapping):
        raise user_error(f"expected a dict {contents}, but got {value!r}")
    return value


def checked_padding(padding: Any) -> tuple[int, int]:
    """Return the padding before and after an axis, given one number for both or a pair."""
    pair = tuple(padding) if np.iterable(padding) else (padding, padding)
    if len(pair) != 2 or not all(isinstance(n, numbers.Integral) and int(n) >= 0 for n in pair):
        raise user_error(f"padding is a whole number of at least 0, or a pair of them, not {padding!r}")
    if max(pair) > MAX_INTEGER:
        raise user_error(f"padding is at most {MAX_INTEGER:,}, not {padding!r}")
    return int(pair[0]), int(pair[1])


def check_function(function: Any, what: str, arity: int) -> None:
    """Raise an error unless the function can be called with `arity` positional arguments."""
    if not callable(function):
        raise user_error(f"{what} must be a function, such as a lambda, not {function!r}")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return
    try:
        signature.bind(*range(arity))
    except TypeError:
        noun = "argument" if arity == 1 else "arguments"
        raise user_error(f"{what} is called with {arity} {noun}, but takes {signature}") from None
