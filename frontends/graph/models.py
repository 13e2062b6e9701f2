"""Calling a loaded model from a graph, by inlining its program when the graph is captured.

A model's `general` program serves all usual inputs. If the importer could make none, `general` is the
`NeedsInputs` error that says why. Its `specializer`, if it has one, makes a program for given shapes. A
program has a `nesting` only if some output is a sequence or an optional.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis as TypedAxis
from ngraph.dialects.symbolic.lengths import Length, as_variable, substitute, symbol
from ngraph.dialects.tensors import measured_in
from ngraph.frontends.graph.axes import Axes, Axis, Fresh
from ngraph.frontends.graph.checks import axes_mismatch
from ngraph.frontends.graph.elementwise import cast
from ngraph.frontends.graph.inference import rename_by_position
from ngraph.frontends.graph.leaves import constant
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, Result, Steps, evaluate_all
from ngraph.frontends.graph.parameters import checked_trainable, chosen_parameters
from ngraph.frontends.graph.promotion import typed_operand
from ngraph.frontends.graph.randomness import uniform
from ngraph.frontends.graph.weights import ModelLeaves
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec, match_inputs
from ngraph.runtime.weights import Roles, key_of, weights_of
from ngraph.support.dtypes import F32, F64, U64, kind_of
from ngraph.support.errors import ArgumentError, NeedsInputs

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture

_MAX_EXACT_F64 = 2.0**53
"""The bound up to which float64 holds every integer."""


# Inlining a program's IR.


def _bind_symbols(program: Program, shapes: Sequence[Sequence[Length]]) -> dict[str, Length]:
    """Return the length that each of a program's dynamic dimensions has, for inputs of these shapes."""
    bound: dict[str, Length] = {}
    for type, shape in zip(program.input_types, shapes, strict=True):
        for declared, actual in zip(type.shape, shape, strict=True):
            if name := as_variable(declared):
                bound.setdefault(name, actual)
    return bound


def inline_program(
    build: axes.AxesBuilder,
    program: Program,
    inputs: Sequence[SSAValue],
    weights: Mapping[str, SSAValue],
    data_dependent: Mapping[str, Length],
) -> list[SSAValue]:
    """Insert a copy of a program's ops with a builder, and return their results.

    `weights` replace the program's own, by key. `data_dependent` has new symbols for its data-dependent
    dimensions.
    """
    function = program.function.clone()
    # A random program's last argument is the call's number, which is not among its `input_types`.
    shapes = [axes.type_of(x).shape for x in inputs[: len(program.input_types)]]
    axes.substitute_lengths(function, {**_bind_symbols(program, shapes), **data_dependent})

    def replace_value(old: SSAValue, new: SSAValue) -> None:
        """Replace a value of the program with `new`, which is given its axis names and its type."""
        type = axes.type_of(old)
        # The two have the same axes after the rename, so `sum_to_type` has nothing to sum.
        old.replace_all_uses_with(build.sum_to_type(rename_by_position(build, new, type.names), type))

    for argument, value in zip(function.args, inputs, strict=True):
        replace_value(argument, value)
    for op in list(function.walk()):
        key = key_of(op)
        if key is not None and key in weights:
            replace_value(op.results[0], weights[key])
    *ops, terminator = function.body.ops
    for op in ops:
        op.detach()
        build.location = op.location
        build.insert_any(op)
    results = list(terminator.operands)
    # The terminator is left behind, and must not count as a use of the results.
    terminator.drop_all_references()
    return results


class Call(Op):
    """One call of a program. Its arguments are the inputs and then the weights, and its value is a list."""

    def __init__(self, program: Program, inputs: Sequence[Op], weights: Mapping[str, Op]) -> None:
        # The op's own axes and type are dummies, since each `Output` has the real ones.
        super().__init__("model", [*inputs, *weights.values()], Axes(), F32)
        self._program = program
        self._weight_keys = list(weights)
        self.data_dependent = {
            name: symbol(f"{name.removeprefix('?')}.{self.name}") for name in measured_in(program.function)
        }
        """This call's own symbol for each data-dependent dimension, since a model may be called twice."""

    def _steps(self, capture: Capture) -> Steps:
        values = yield from evaluate_all(self.args)
        input_count = len(self._program.function.args)
        inputs = values[:input_count]
        weights = dict(zip(self._weight_keys, values[input_count:], strict=True))
        return inline_program(capture.builder_for(self), self._program, inputs, weights, self.data_dependent)


class Output(Result):
    """One result of a `Call`, with the graph's axis names in place of the program's."""

    def _steps(self, capture: Capture) -> Steps:
        value = yield from super()._steps(capture)
        return rename_by_position(capture.builder_for(self), value, self.axes.names)


# Making the ops for a call.


def call_model(
    model: Model, leaves: ModelLeaves, positional: Sequence[Any], named: Mapping[str, Any], trainable: Any
) -> tuple[Op, ...]:
    """Return the ops for a model's outputs, given the arguments of `ng.Model.__call__`."""
    if model.variables:
        raise user_error(
            "a model that writes variables cannot join a graph; save a computation that writes none, "
            "or import a TensorFlow graph with TFImporter"
        )
    arguments = match_inputs(model.inputs, positional, named)
    choice = checked_trainable(trainable)
    inputs = [typed_operand(x, spec.dtype or F32) for x, spec in zip(arguments, model.inputs, strict=True)]
    for x, spec in zip(inputs, model.inputs, strict=True):
        _check_input(x, spec)
    program = _choose_program(model, inputs)
    _check_shared_lengths(program, model.inputs, inputs)

    call_inputs = list(inputs)
    if program.takes_call_number:
        # The program seeds its random numbers with the call's number, so the graph draws one for it.
        call_inputs.append(cast(uniform(constant(0, dtype=F64), 0, _MAX_EXACT_F64), U64))
    call = Call(program, call_inputs, _weight_ops(model, leaves, program, choice))
    return tuple(
        Output(call, position, _output_axes(program, inputs, type, call.data_dependent), type.dtype)
        for position, type in enumerate(program.output_types)
    )


def _check_input(x: Op, spec: TensorSpec) -> None:
    """Refuse a float where the model takes an integer, and a rank or a static length that differs."""
    if kind_of(x.dtype) == "f" and spec.dtype is not None and kind_of(spec.dtype) != "f":
        raise user_error(
            f"the model takes {spec}, but {x._described()} is {x.dtype.name}; convert it with ng.cast"
        )
    if spec.shape is None:
        return
    pairs = zip(spec.shape, x.shape, strict=False)
    lengths_differ = any(isinstance(wanted, int) and actual not in (wanted, None) for wanted, actual in pairs)
    if len(spec.shape) != len(x.axes) or lengths_differ:
        remedy = "Reorder it with ng.axes_with_order, or load the model with shapes=."
        raise axes_mismatch(f"the model takes {spec}", {"input": x}, remedy)


def _choose_program(model: Model, inputs: Sequence[Op]) -> Program:
    """Return the model's general program if it serves these inputs, or else one specialised for them."""
    general = model.general
    if model.specializer is None:
        assert isinstance(general, Program)
        program = general
    elif isinstance(general, Program) and _passes_guards(general, model, inputs) and general.nesting is None:
        program = general
    else:
        try:
            program = model.specializer.for_shapes([x.shape for x in inputs])
        except NeedsInputs as reason:
            raise user_error(
                f"{reason}, which a graph cannot tell it; give each axis of its inputs a length"
            ) from None
    if program.nesting is not None:
        raise user_error("a graph has no sequences or optionals; choose tensors with outputs=")
    return program


def _passes_guards(program: Program, model: Model, inputs: Sequence[Op]) -> bool:
    """Tell whether inputs pass a program's shape guards. Dynamic inputs do, and are checked at each call."""
    if any(x.axes.size is None for x in inputs):
        return True
    _check_shared_lengths(program, model.inputs, inputs)
    # The guards read only the shapes of the arrays that they are given.
    stand_ins = [np.broadcast_to(0, [length or 0 for length in x.shape]) for x in inputs]
    guards = program.shape_guards()
    try:
        guards.check(guards.bind(stand_ins))
    except ArgumentError:
        return False
    return True


def _check_shared_lengths(program: Program, specs: Sequence[TensorSpec], inputs: Sequence[Op]) -> None:
    """Refuse inputs that give one of the program's dimensions two different lengths."""
    seen: dict[Length, int] = {}
    for type, x in zip(program.input_types, inputs, strict=True):
        for declared, actual in zip(type.shape, x.shape, strict=True):
            if actual is not None and seen.setdefault(declared, actual) != actual:
                operands = {spec.name: each for spec, each in zip(specs, inputs, strict=True)}
                problem = f"the model's inputs must agree on the length {declared}"
                raise axes_mismatch(problem, operands, "Give those axes one length.")


def _weight_ops(
    model: Model, leaves: ModelLeaves, program: Program, choice: bool | Sequence[str]
) -> dict[str, Op]:
    """Return an op for each weight by key: a variable if its parameter is chosen, or else a constant."""
    weights = weights_of(program)
    chosen = chosen_parameters(program.function, weights, choice)
    # A weight that is a parameter's transpose maps to that parameter's name.
    transposed = Roles.of(program.function).transposed
    ops = {}
    for key, values in weights.items():
        name = transposed.get(key, key)
        make_leaf = leaves.variable if name in chosen else leaves.constant
        ops[key] = make_leaf(key, name, values)
    # The trained model must have a program to save, even if it has no general one. This specialised program
    # stands in. `is_narrowed` says that it fixes lengths which the model leaves open, so calls check them.
    if chosen and model.stand_in is None and isinstance(model.general, NeedsInputs):
        model.stand_in = replace(program, is_narrowed=True)
    return ops


def _output_axes(
    program: Program, inputs: Sequence[Op], output: axes.TensorType, data_dependent: Mapping[str, Length]
) -> Axes:
    """Return the graph's axes for one output: an input's axis where the model keeps it, or a fresh one.

    Axes that the user made match by name, so two different ones broadcast to an outer product. A fresh axis
    matches by length instead, so that `model(x)[0] - target` is elementwise.
    `Fresh.ANY` lets it match any axis, N and REC included.
    """
    input_axes: list[tuple[TypedAxis, Axis]] = []
    for type, x in zip(program.input_types, inputs, strict=True):
        input_axes.extend(zip(type.data.axes, x.axes, strict=True))
    graph_axes = [axis for _, axis in input_axes]

    def actual_length(length: Length) -> Length:
        shapes = [list(x.axes._resolved().values()) for x in inputs]
        return substitute(length, {**_bind_symbols(program, shapes), **data_dependent})

    result: list[Axis] = []
    for position, output_axis in enumerate(output.data.axes):
        length = output_axis.length
        # The user may still change the lengths of the inputs' axes, and this length then follows them.
        derived = Axis._make_derived(
            Axis().name, actual_length(length), inputs=graph_axes, recompute=partial(actual_length, length)
        )
        kept = [
            axis
            for declared, axis in input_axes
            if _is_same_dimension(output_axis, position, declared, axis) and axis not in result
        ]
        if not kept:
            result.append(derived._mark_fresh(Fresh.ANY))
            continue
        axis = kept[0]
        if isinstance(length, int) and not (axis.is_batch or axis.is_recurrent or axis.is_flattened):
            # The axis keeps the input's name, but is fresh too, since the user did not choose that name for
            # the output. N, REC and a dynamic axis are surely the input's own, and a flattened axis
            # must keep its parts, so those stay as they are.
            axis = derived.named(axis.name)._mark_fresh(Fresh.ANY)
        result.append(axis)
    return Axes(result)


def _is_same_dimension(output_axis: TypedAxis, position: int, input_axis: TypedAxis, given: Axis) -> bool:
    """Tell whether a program's output axis at some position is its input axis, which the graph has `given`.

    Equal symbolic lengths show that it is. Equal static ones need the same name too, or a leading batch.
    """
    if input_axis.length != output_axis.length:
        return False
    is_symbolic = not isinstance(output_axis.length, int)
    return is_symbolic or input_axis.name == output_axis.name or (given.is_batch and position == 0)
