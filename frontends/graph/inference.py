"""Inferring a graph op's axes and element type from the IR that it emits.

The axes dialect has a type rule for every op, so the graph API runs those rules rather than repeat them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from xdsl.ir import Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, lengths_conflict, make_axes
from ngraph.frontends.graph.checks import Labelled, axes_mismatch, label_operands
from ngraph.frontends.graph.nodes import Computed, Emit, Op
from ngraph.support.dtypes import DType


def tensor_type(axes: Axes, dtype: DType) -> TensorType:
    """Return the IR type of a tensor with these axes, at their present lengths."""
    return TensorType.of(axes._resolved(), dtype)


def rename_by_position(build: AxesBuilder, value: SSAValue, names: Sequence[str]) -> SSAValue:
    """Give an IR value's axes new names, in order."""
    return build.rename(value, dict(zip(type_of(value).names, names, strict=True)))


def infer_op(
    kind: str, args: Sequence[Op], emit: Emit, axes: AxesLike | None = None, resized: Collection[str] = ()
) -> Computed:
    """Make an op that is checked, and whose type is found, by running `emit` on stand-ins for its arguments.

    A result axis with the name and length of an argument's axis is that same axis, unless its name is in
    `resized`. Any other is a derived axis. If `axes` is given, it then renames them all by position.
    """

    def infer_type() -> TensorType:
        block = Block(arg_types=[tensor_type(x.axes, x.dtype) for x in args])
        return type_of(emit(AxesBuilder(block.add_op), *block.args))

    def infer_length(position: int) -> Length:
        return infer_type().shape[position]

    try:
        result_type = infer_type()
    except VerifyException as error:
        remedy = "Check the operands' axes and their lengths."
        raise axes_mismatch(f"{kind}: {error}", label_operands(args), remedy) from None

    input_axes = [axis for x in args for axis in x.axes]
    reusable = {(axis.name, axis._resolved()): axis for axis in input_axes if axis.name not in resized}
    inferred = []
    for position, (name, length) in enumerate(result_type.data.axes):
        axis = reusable.get((name, length))
        if axis is None:
            # If the user later changes an input axis's length, this length is inferred again.
            axis = Axis._make_derived(name, length, input_axes, recompute=partial(infer_length, position))
        inferred.append(axis)
    if axes is None:
        return Computed(kind, args, Axes(inferred), result_type.dtype, emit)

    result_axes = _apply_names(kind, Axes(inferred), make_axes(axes), label_operands(args))

    def emit_renamed(build: AxesBuilder, *values: SSAValue) -> SSAValue:
        return _conform(build, emit(build, *values), result_axes)

    return Computed(kind, args, result_axes, result_type.dtype, emit_renamed)


def with_axes(kind: str, y: Op, axes: AxesLike, operands: Labelled) -> Op:
    """Return y with its axes renamed by position. `kind` and `operands` are what an error is about."""
    result_axes = _apply_names(kind, y.axes, make_axes(axes), operands)
    return Computed(kind, [y], result_axes, y.dtype, lambda build, value: _conform(build, value, result_axes))


def _apply_names(kind: str, actual: Axes, wanted: Axes, operands: Labelled) -> Axes:
    """Return the wanted axes. One that has no length takes that of the actual axis at its position."""
    if len(wanted) != len(actual) or any(map(lengths_conflict, actual, wanted)):
        raise axes_mismatch(
            f"{kind}: the axes do not fit the result",
            {**operands, "result": actual, "axes": wanted},
            "Give one axis of the right length for each.",
        )
    return Axes(
        # A flattened axis is kept as it is, since it takes its length from its parts.
        new if new.length is not None or new.is_flattened else old._renamed_to(new)
        for old, new in zip(actual, wanted, strict=True)
    )


def _conform(build: AxesBuilder, value: SSAValue, axes: Axes) -> SSAValue:
    """Rename an IR value's axes by position. The builder verifies any lengths that `axes` have by now."""
    value = rename_by_position(build, value, axes.names)
    static_lengths = {axis.name: axis.length for axis in axes if axis.length is not None}
    return build.broadcast(value, type_of(value).lengths | static_lengths)
