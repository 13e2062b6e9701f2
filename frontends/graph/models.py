"""A loaded model as part of a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import SSAValue

import ngraph as ng
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import argument_names
from ngraph.dialects.symbolic.lengths import Length, as_variable, substitute, symbol
from ngraph.dialects.tensors import measured_in
from ngraph.frontends.graph.axes import Axes, Axis, Fresh
from ngraph.frontends.graph.checks import unmatched
from ngraph.frontends.graph.control import Result
from ngraph.frontends.graph.elementwise import cast, weak_operand
from ngraph.frontends.graph.leaves import constant
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, Steps, run_all
from ngraph.frontends.graph.parameters import checked_choice, chosen_parameters
from ngraph.frontends.graph.randomness import uniform
from ngraph.frontends.graph.weights import Leaves, refuse_trained
from ngraph.runtime import model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec, by_name
from ngraph.runtime.specialization import Specializer
from ngraph.runtime.weights import Roles, key_of, weights_of, with_values
from ngraph.support.dtypes import F32, F64, U64, Array, kind_of
from ngraph.support.errors import ArgumentError, NeedsInputs

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture
    from ngraph.transformers import Transformer


def _symbols(program: Program, shapes: Sequence[Sequence[Length]]) -> dict[str, Length]:
    found: dict[str, Length] = {}
    for type, shape in zip(program.input_types, shapes, strict=True):
        for name, length in zip(map(as_variable, type.shape), shape, strict=True):
            if name:
                found.setdefault(name, length)
    return found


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
        if (key := key_of(op)) is not None and key in weights:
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
        self._leaves = Leaves()
        self._joined: Program | None = None
        """The first program that joined a graph. It stands for a model that has no general one."""
        super().__init__(
            loaded._general,
            loaded._specializer,
            loaded.inputs,
            loaded.outputs,
            loaded._variables,
            loaded._calls,
        )

    def __call__(
        self, /, *positional: Any, trainable: bool | str | Iterable[str] = False, **named: Any
    ) -> tuple[Op, ...]:
        """Join a graph. The inputs' axes match by position, and the result is always a tuple.

        `trainable` makes variables of the parameters: of all if it is True, or else of those that match its
        names or shell patterns, such as `"classifier.*"`. Every call shares the same variables.
        """
        if self._variables:
            raise user_error(
                "a model that writes variables cannot join a graph; save a computation that writes none, "
                "or import a TensorFlow graph with TFImporter"
            )
        given, choice = by_name(self.inputs, positional, named), checked_choice(trainable)
        inputs = [
            weak_operand(x, spec.dtype or F32, exactly=True)
            for x, spec in zip(given, self.inputs, strict=True)
        ]
        for x, spec in zip(inputs, self.inputs, strict=True):
            if kind_of(x.dtype) == "f" and spec.dtype is not None and kind_of(spec.dtype) != "f":
                raise user_error(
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
        call = Call(program, [*inputs, *draws], self._weight_ops(program, choice))
        types = program.output_types
        return tuple(
            Output(call, i, _output_axes(program, inputs, type, call.measured), type.dtype)
            for i, type in enumerate(types)
        )

    def with_weights(self, transformer: Transformer) -> Model:
        """A new model whose parameters have their present values in a transformer. This one is unchanged."""
        values = self._present_values(transformer)
        general, specializer = self._loaded, self._specializer
        if isinstance(general, Program):
            general = with_values(general, values)
        if specializer is not None:
            translate = specializer.translate
            specializer = Specializer(self.inputs, lambda case: with_values(translate(case), values))
        trained = Model(model.Model(general, specializer, self.inputs, self.outputs, calls=self._calls))
        if self._joined is not None:
            trained._joined = with_values(self._joined, values)
        return trained

    def state_dict(self) -> dict[str, Array]:
        """Copies of the model's weights and of its own variables, by name."""
        program = self._program()
        transposed = Roles.of(program.function).transposed
        arrays = {
            transposed.get(key, key): values.T if key in transposed else values
            for key, values in weights_of(program).items()
        }
        names = argument_names(program.function)
        arrays.update(zip(names[len(names) - len(self._variables) :], self._variables, strict=True))
        return {name: np.array(values, order="C") for name, values in arrays.items()}

    @property
    def _general(self) -> Program | NeedsInputs:
        refuse_trained(self._leaves.parameters.values())
        return self._loaded

    def _program(self) -> Program:
        if isinstance(self._general, NeedsInputs) and self._joined is not None:
            return self._joined
        return super()._program()

    def _present_values(self, transformer: Transformer) -> dict[str, Array]:
        """The values in a transformer of the weights that have variables, by key."""
        if not isinstance(transformer, ng.transformers.Transformer):
            raise user_error(
                f"with_weights takes the transformer that trained the model, not {transformer!r}"
            )
        if not self._leaves.parameters:
            raise user_error(
                "this model has no variables in any transformer; call with_weights on the model that "
                "was called with trainable="
            )
        found = {}
        for parameter, values in transformer._values_of(self._leaves.parameters.values()).items():
            for key, is_transposed in parameter._keys.items():
                found[key] = np.ascontiguousarray(values.T) if is_transposed else values
        return found

    def _weight_ops(self, program: Program, choice: bool | Sequence[str]) -> dict[str, Op]:
        weights = weights_of(program)
        chosen = chosen_parameters(program.function, weights, choice)
        transposed = Roles.of(program.function).transposed
        ops = {}
        for key, values in weights.items():
            name = transposed.get(key, key)
            leaf = self._leaves.variable if name in chosen else self._leaves.constant
            ops[key] = leaf(key, name, values)
        if chosen and self._joined is None and isinstance(self._loaded, NeedsInputs):
            self._joined = replace(program, is_narrowed=True)
        return ops

    def _program_in_graph(self, inputs: Sequence[Op]) -> Program:
        general = self._loaded
        if isinstance(general, Program) and (
            self._specializer is None or (_fits(general, self.inputs, inputs) and general.nesting is None)
        ):
            program = general
        else:
            assert self._specializer is not None
            try:
                program = self._specializer.for_shapes([x.shape for x in inputs])
            except NeedsInputs as reason:
                raise user_error(
                    f"{reason}, which a graph cannot tell it; give each axis of its inputs a length"
                ) from None
        if program.nesting is not None:
            raise user_error("a graph has no sequences or optionals; choose tensors with outputs=")
        return program


def _fits(program: Program, specs: Sequence[TensorSpec], inputs: Sequence[Op]) -> bool:
    if any(x.axes.size is None for x in inputs):
        return True
    _check_shared_lengths(program, dict(zip((spec.name for spec in specs), inputs, strict=True)))
    guards = program.shape_guards()
    with suppress(ArgumentError):
        guards.check(guards.bind([np.broadcast_to(0, [n or 0 for n in x.shape]) for x in inputs]))
        return True
    return False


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
        axis = next((axis for axis in kept if axis not in found), None)
        if axis is None:
            axis = new._marked(Fresh.ANY)
        elif isinstance(length, int) and not (axis.is_batch or axis.is_recurrent or axis.is_flattened):
            # The user did not choose this name for the output, so it must form no outer product either.
            axis = new.named(axis.name)._marked(Fresh.ANY)
        found.append(axis)
    return Axes(found)
