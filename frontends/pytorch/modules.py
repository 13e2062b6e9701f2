"""Loading a `torch.nn.Module`, which is traced again for a call whose shapes take another path through it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import torch

from ngraph.frontends.pytorch.attributes import Snapshot, refuse_hidden_state, restored_afterwards
from ngraph.frontends.pytorch.exporting import export, lengthen_short_axes, quietly, resized
from ngraph.frontends.pytorch.flattening import FlatModule, error_summary
from ngraph.frontends.pytorch.importer import ExportImporter
from ngraph.frontends.pytorch.weights import ModuleWeights
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import (
    Adopt,
    CallingConvention,
    Shapes,
    TensorSpec,
    check_shapes,
    convert_inputs,
)
from ngraph.runtime.specialization import (
    MAX_SPECIALIZATIONS,
    SpecializationCache,
    SpecializationKey,
    Specializer,
)
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.settings import Debug, debug

InputShapes = tuple[tuple[int, ...], ...]


def load_module(
    module: torch.nn.Module, examples: Any, outputs: Sequence[str] | None, shapes: Shapes
) -> Model:
    if examples is None:
        raise ArgumentError(
            f"{type(module).__name__} is a PyTorch module, which must be run to be read: "
            "call ng.compile(module, example_inputs=...), or ng.load likewise"
        )
    with quietly():
        traces = _Traces(FlatModule(module, examples), outputs, shapes)
    first = traces.first
    model = first.model()
    model.specializer = _TracingSpecializer(traces)
    model.convention = _ModuleConvention(traces)
    return model


class _Traces:
    """A module's traces, which all read the copy of its weights that was made when it was loaded."""

    def __init__(self, flat: FlatModule, outputs: Sequence[str] | None, fixed: Shapes) -> None:
        self.flat = flat
        self._outputs = outputs
        self._fixed = fixed
        named = dict(zip(flat.input_names, flat.examples, strict=True))
        check_shapes(fixed, [TensorSpec(name, None, tuple(x.shape)) for name, x in named.items()])
        self.examples = {name: resized(x, fixed.get(name, x.shape)) for name, x in named.items()}

        module = flat.module
        registered = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        self._weights = ModuleWeights(flat.label, module.state_dict(keep_vars=True), dict(registered))
        self.first = self._general_trace(self._output_names())
        if lost := {self._weights.keys[name] for name in flat.written_buffers} - self.first.variables.keys():
            raise NGraphError(
                f"{flat.label} changes its buffer '{min(lost)}' in a way that an export loses, such as by "
                "assigning to `.data`; assign to the buffer itself, or use copy_"
            )
        self._later = SpecializationCache[InputShapes, ExportImporter](MAX_SPECIALIZATIONS)
        self._as_loaded = Snapshot(flat.mutable_roots())

    def _output_names(self) -> list[str]:
        """Run the module, refuse any state that a trace would miss, and return its results' names."""
        flat = self.flat
        examples = list(self.examples.values())
        names: list[str] = []

        def run(tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
            try:
                results = flat.run(tensors)
            except NGraphError as error:
                raise NGraphError(f"{flat.label} cannot be traced: {error}") from None
            except Exception as error:
                raise ArgumentError(
                    f"{flat.label} fails on example_inputs: {error_summary(error)}"
                ) from error
            names[:] = results
            return results

        refuse_hidden_state(flat.label, flat.mutable_roots(), run, examples)
        if not names:
            raise NGraphError(f"{flat.label} returns no tensor")
        return names

    def _export(self, tensors: Sequence[torch.Tensor]) -> ExportImporter:
        return export(self.flat, self._weights, tensors, self._outputs, self._fixed)

    def _general_trace(self, output_names: list[str]) -> ExportImporter:
        """Trace the module so that even a dimension whose example is 0 or 1 stays dynamic, if it can."""
        examples = list(self.examples.values())
        tensors = lengthen_short_axes(self.flat, examples, output_names, self._fixed)
        wanted = [tuple(x.shape) for x in examples]
        # Each attempt gives some dimensions back their examples' lengths, until the trace serves those.
        while (shapes := [tuple(x.shape) for x in tensors]) != wanted:
            try:
                trace = self._export(tensors)
            except NGraphError:
                break
            if trace.assumptions.hold_for(wanted):
                return trace
            shortened = _without_faulty_lengthening(trace, shapes, wanted)
            if shortened == shapes:
                break
            tensors = [resized(x, shape) for x, shape in zip(examples, shortened, strict=True)]
        return self._export(examples)

    def serving(self, shapes: InputShapes) -> ExportImporter:
        """Return a trace whose guards hold for the shapes of a call's inputs, making one if need be."""
        all_shapes = self.first.with_gaps(shapes)
        if self.first.assumptions.hold_for(all_shapes):
            return self.first
        for traced_at, trace in self._later.items():
            if trace.assumptions.hold_for(all_shapes):
                self._later.get(traced_at)  # This marks the trace as just used.
                return trace
        with quietly():
            trace = self._trace_again(all_shapes)
        self._later.add(shapes, trace)
        return trace

    def _trace_again(self, shapes: Sequence[Sequence[int] | None]) -> ExportImporter:
        flat = self.flat
        first = self.first
        tensors = [
            x if shape is None else resized(x, shape)
            for x, shape in zip(self.examples.values(), shapes, strict=True)
        ]
        described = ", ".join(
            f"{name} of shape {tuple(x.shape)}" for name, x in zip(flat.input_names, tensors, strict=True)
        )
        debug(Debug.TIMES, lambda: f"exporting again, as the module takes another path for {described}")
        try:
            # The user may have changed the module since, but all its traces must compute the same function.
            with restored_afterwards(flat.mutable_roots()):
                self._as_loaded.restore()
                trace = self._export(tensors)
        except NGraphError as error:
            # If a length that the first trace fixed is wrong, that makes a plainer error than PyTorch's.
            convert_inputs(first.inputs, [x.cpu() for x in compress(tensors, first.is_input_kept)], {})
            raise ArgumentError(f"{flat.label} cannot take {described}: {error}") from error
        if _interface(trace) != _interface(first):
            raise ArgumentError(
                f"{flat.label} returns other outputs, or writes other tensors, for {described}"
            )
        return trace


def _interface(trace: ExportImporter) -> list[object]:
    return [[spec.name for spec in trace.outputs], list(trace.variables), trace.is_input_kept]


def _without_faulty_lengthening(
    trace: ExportImporter, lengthened: Sequence[tuple[int, ...]], wanted: Sequence[tuple[int, ...]]
) -> list[tuple[int, ...]]:
    """Return the lengthened shapes, with the wanted length wherever the trace cannot shorten them."""
    names = [[f"{position}.{axis}" for axis in range(len(shape))] for position, shape in enumerate(wanted)]
    dimensions = trace.assumptions.declared_shapes(names)

    def shortened(chosen: set[int | str]) -> list[tuple[int, ...]]:
        return [
            tuple(
                short if dimension in chosen else long for dimension, long, short in zip(*axes, strict=True)
            )
            for axes in zip(dimensions, lengthened, wanted, strict=True)
        ]

    distinct = {dimension for shape in dimensions for dimension in shape}
    return shortened({each for each in distinct if not trace.assumptions.hold_for(shortened({each}))})


class _TracingSpecializer(Specializer):
    """A specializer whose keys also say which trace of the module to import."""

    def __init__(self, traces: _Traces) -> None:
        super().__init__(traces.first.open_inputs, _translate)
        self._traces = traces

    def _key_for_shapes(self, shapes: Sequence[Sequence[int | None]]) -> SpecializationKey:
        examples = [self._traces.examples[spec.name] for spec in self._specs]
        key = super()._key_for_shapes(shapes)
        lengths = [tuple(resized(x, shape).shape) for x, shape in zip(examples, shapes, strict=True)]
        return replace(key, trace=self._traces.serving(tuple(lengths)))

    def programs(
        self, inputs: Sequence[Any], is_cached: Any = lambda _: False, skip_declared: bool = False
    ) -> Any:
        # The caller has tried only the first trace's general program.
        is_first = self._declared_key(inputs).trace is self._traces.first
        return super().programs(inputs, is_cached, skip_declared and is_first)

    def _key(
        self, inputs: Sequence[Any], choose: Callable[[str, int], int | str], min_dynamic_length: int = 1
    ) -> SpecializationKey:
        key = super()._key(inputs, choose, min_dynamic_length)
        return replace(key, trace=self._traces.serving(tuple(x.shape for x in inputs)))


def _translate(key: SpecializationKey) -> Program:
    assert isinstance(key.trace, ExportImporter)
    return key.trace.translate(key)


class _ModuleConvention(CallingConvention):
    """A call may give the arguments as `forward` takes them, and lengths that the first trace has fixed."""

    def __init__(self, traces: _Traces) -> None:
        super().__init__(traces.first.inputs)
        self._open_inputs = traces.first.open_inputs
        self._flat = traces.flat
        self.examples = {spec.name: traces.examples[spec.name] for spec in self.inputs}

    def match(self, positional: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        flat = self._flat
        if all(hasattr(value, "__dlpack__") for value in (*positional, *named.values())):
            return super().match(positional, named)
        leaves = flat.leaves_by_name(positional, named)
        if leaves is not None and leaves.keys() <= {*flat.input_names, *flat.constants}:
            positional, named = (), leaves
        for name in named.keys() & flat.constants.keys():
            if not _is_same_constant(named[name], flat.constants[name]):
                raise ArgumentError(
                    f"'{name}' was {flat.constants[name]!r} in example_inputs, and so is a constant, but "
                    f"this call gives {named[name]!r}; compile the module for that value, or make it a tensor"
                )
        return super().match(positional, {name: x for name, x in named.items() if name not in flat.constants})

    def convert(self, values: Sequence[Any], adopt: Adopt) -> list[Any]:
        with suppress(ArgumentError):
            return convert_inputs(self._open_inputs, values, {}, adopt)
        return super().convert(values, adopt)  # This raises, with the signature that the user knows.


def _is_same_constant(given: Any, traced: Any) -> bool:
    return given is traced or (type(given) is type(traced) and (given == traced) is True)
