"""A loaded model as part of a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import NAME
from ngraph.dialects.tensors import measured_in
from ngraph.graph.axes import Axes, Axis, Fresh
from ngraph.graph.checks import flag, unmatched
from ngraph.graph.control import Result
from ngraph.graph.elementwise import cast, weak_operand
from ngraph.graph.leaves import Constant, constant, variable
from ngraph.graph.nodes import Op, Steps, run_all
from ngraph.graph.places import mistake
from ngraph.graph.randomness import uniform
from ngraph.runtime import model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import by_name
from ngraph.support.dtypes import F32, F64, U64, Array, kind_of
from ngraph.support.errors import ArgumentError, NeedsInputs
from ngraph.support.lengths import Length, as_variable, substitute, symbol

if TYPE_CHECKING:
    from ngraph.graph.capture import Capture


def _symbols(program: Program, shapes: Sequence[Sequence[Length]]) -> dict[str, Length]:
    found: dict[str, Length] = {}
    for type, shape in zip(program.input_types, shapes, strict=True):
        for name, length in zip(map(as_variable, type.shape), shape, strict=True):
            if name:
                found.setdefault(name, length)
    return found


def _key(op: Operation) -> str | None:
    """The name of a parameter: a weight, or a named inline constant."""
    name = op.key if isinstance(op, axes.WeightOp) else op.attributes.get(NAME)
    return (
        name.data
        if isinstance(op, axes.WeightOp | axes.ConstantOp) and isinstance(name, StringAttr)
        else None
    )


def _parameters(program: Program) -> dict[str, Array]:
    return {
        key: program.weights[key] if isinstance(op, axes.WeightOp) else np.array(op.evaluate([], {}))
        for op in program.function.walk()
        if isinstance(op, axes.AxesOp) and (key := _key(op)) is not None
    }


class Call(Op):
    """A copy of a program's ops. Its value is the list of their results."""

    def __init__(self, program: Program, inputs: Sequence[Op], weights: Mapping[str, Op]) -> None:
        super().__init__("model", [*inputs, *weights.values()], Axes(), F32)
        self._program, self._keys = program, list(weights)
        self.measured = {name: symbol(f"{name[1:]}.{self.name}") for name in measured_in(program.function)}
        """Its own symbols, since a model may be called twice."""

    def _steps(self, capture: Capture) -> Steps:
        values = yield from run_all(self.args)
        count = len(self._program.function.args)
        weights = dict(zip(self._keys, values[count:], strict=True))
        return inlined(capture.builder_for(self), self._program, values[:count], weights, self.measured)


def inlined(
    build: axes.AxesBuilder,
    program: Program,
    inputs: Sequence[SSAValue],
    weights: Mapping[str, SSAValue],
    measured: Mapping[str, Length],
) -> list[SSAValue]:
    """The results of a copy of a program's ops. `measured` renames the lengths that it measures."""
    function = program.function.clone()
    shapes = [axes.type_of(x).shape for x in inputs[: len(program.input_types)]]
    axes.substitute_lengths(function, {**_symbols(program, shapes), **measured})

    def stand_in(old: SSAValue, value: SSAValue) -> None:
        type = axes.type_of(old)
        value = build.rename(value, dict(zip(axes.type_of(value).names, type.names, strict=True)))
        old.replace_all_uses_with(build.conform(value, type))

    for argument, value in zip(function.args, inputs, strict=True):
        stand_in(argument, value)
    for op in list(function.walk()):
        if (key := _key(op)) is not None and key in weights:
            stand_in(op.results[0], weights[key])
    *ops, last = function.body.ops
    for op in ops:
        op.detach()
        build.location = op.location
        build.insert_any(op)
    results = list(last.operands)
    last.drop_all_references()
    return results


class Output(Result):
    def _steps(self, capture: Capture) -> Steps:
        value = yield from super()._steps(capture)
        return capture.builder_for(self).rename(
            value, dict(zip(axes.type_of(value).names, self.axes.names, strict=True))
        )


class Model(model.Model):
    """An axes-level program and its weights. `ng.load` makes one, and `str(model)` is its IR."""

    def __init__(self, loaded: model.Model) -> None:
        super().__init__(
            loaded._general,
            loaded._specializer,
            loaded.inputs,
            loaded.outputs,
            loaded._variables,
            loaded._calls,
        )
        self._leaves: dict[tuple[str, bool], Op] = {}

    def __call__(self, /, *positional: Any, trainable: bool = False, **named: Any) -> tuple[Op, ...]:
        """Join a graph. The inputs' axes match by position, and the result is always a tuple.

        With `trainable`, each float weight is a variable named by its key, the same one in every call.
        """
        if self._variables:
            raise mistake(
                "a model that writes variables cannot join a graph; save a computation that writes none, "
                "or import a TensorFlow graph with TFImporter"
            )
        given, trainable = by_name(self.inputs, positional, named), flag(trainable, "trainable")
        inputs = [
            weak_operand(x, spec.dtype or F32, exactly=True)
            for x, spec in zip(given, self.inputs, strict=True)
        ]
        for x, spec in zip(inputs, self.inputs, strict=True):
            if kind_of(x.dtype) == "f" and spec.dtype is not None and kind_of(spec.dtype) != "f":
                raise mistake(
                    f"the model takes {spec}, but {x._described()} is {x.dtype.name}; convert it with ng.cast"
                )
            pairs = zip(spec.shape or (), x.shape, strict=False)
            if spec.shape is not None and (
                len(spec.shape) != len(x.axes)
                or any(isinstance(a, int) and b not in (a, None) for a, b in pairs)
            ):
                remedy = "Reorder it with ng.axes_with_order, or load the model with shapes=."
                raise unmatched(f"the model takes {spec}", {"input": x}, remedy)
        program = self._program_in_graph(inputs)
        _check_shared_lengths(program, dict(zip((spec.name for spec in self.inputs), inputs, strict=True)))
        draws = [cast(uniform(constant(0, dtype=F64), 0, 2.0**53), U64)] if program.counts_calls else []
        call = Call(
            program,
            [*inputs, *draws],
            {key: self._leaf(key, values, trainable) for key, values in _parameters(program).items()},
        )
        types = program.output_types
        return tuple(
            Output(call, i, _output_axes(program, inputs, type, call.measured), type.dtype)
            for i, type in enumerate(types)
        )

    def _program_in_graph(self, inputs: Sequence[Op]) -> Program:
        if self._specializer is None or (self._general_fits(inputs) and self._program().nesting is None):
            program = self._program()
        else:
            try:
                program = self._specializer.for_shapes([x.shape for x in inputs])
            except NeedsInputs as reason:
                raise mistake(
                    f"{reason}, which a graph cannot tell it; give each axis of its inputs a length"
                ) from None
        if program.nesting is not None:
            raise mistake("a graph has no sequences or optionals; choose tensors with outputs=")
        return program

    def _general_fits(self, inputs: Sequence[Op]) -> bool:
        if not isinstance(self._general, Program) or any(x.axes.size is None for x in inputs):
            return isinstance(self._general, Program)
        _check_shared_lengths(
            self._general, dict(zip((spec.name for spec in self.inputs), inputs, strict=True))
        )
        fitting = self._general.fitting()
        with suppress(ArgumentError):
            fitting.check(fitting.bind([np.broadcast_to(0, [n or 0 for n in x.shape]) for x in inputs]))
            return True
        return False

    def _leaf(self, key: str, values: Array, trainable: bool) -> Op:
        trains = trainable and kind_of(values.dtype) == "f"
        if (key, trains) not in self._leaves:
            own = Axes(map(Axis, values.shape))
            self._leaves[key, trains] = (
                variable(own, values.dtype, values) if trains else Constant(values, own)
            ).named(key)
        return self._leaves[key, trains]


def _check_shared_lengths(program: Program, inputs: Mapping[str, Op]) -> None:
    found: dict[Length, int] = {}
    for type, x in zip(program.input_types, inputs.values(), strict=True):
        for length, actual in zip(type.shape, x.shape, strict=True):
            if actual is not None and found.setdefault(length, actual) != actual:
                raise unmatched(
                    f"the model's inputs must agree on the length {length}",
                    inputs,
                    "Give those axes one length.",
                )


def _output_axes(
    program: Program, inputs: Sequence[Op], output: axes.TensorType, measured: Mapping[str, Length]
) -> Axes:
    """New axes, but an input's where the model keeps it: by name, by its free length, or as the batch."""
    given = [
        (typed, axis)
        for type, x in zip(program.input_types, inputs, strict=True)
        for typed, axis in zip(type.data.axes, x.axes, strict=True)
    ]

    def actual(length: Length) -> Length:
        shapes = [list(x.axes._resolved().values()) for x in inputs]
        return substitute(length, {**_symbols(program, shapes), **measured})

    found: list[Axis] = []
    for position, (name, length) in enumerate(output.data.axes):
        kept = (
            axis
            for typed, axis in given
            if typed.length == length
            and (typed.name == name or not isinstance(length, int) or (axis.is_batch and not position))
        )
        new = Axis._derived(Axis().name, actual(length), [axis for _, axis in given], partial(actual, length))
        found.append(next((axis for axis in kept if axis not in found), new._marked(Fresh.ANY)))
    return Axes(found)
