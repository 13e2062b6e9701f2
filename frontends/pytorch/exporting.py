"""Exporting a module to ONNX with as many dynamic dimensions as it allows, and importing the result."""

import io
import logging
import operator
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import onnx_ir
import torch
from onnxscript import opset18
from torch.nn.attention import SDPBackend, sdpa_kernel

from ngraph.frontends.onnx.importer import load_onnx
from ngraph.frontends.pytorch.assumptions import Assumptions
from ngraph.frontends.pytorch.flattening import FlatModule, error_summary
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes
from ngraph.support.errors import NGraphError
from ngraph.support.settings import Debug, debug
from ngraph.support.third_party.torch import recurrent_layers_as_loops

MIN_DYNAMIC_LENGTH = 2
"""The least value that PyTorch assumes a dynamic dimension to have. It fixes a traced length of 0 or 1."""

DynamicAxes: TypeAlias = list[list[int]]
"""The positions of each input's dynamic dimensions."""

_EXPORTER_LOCK = threading.RLock()
_ATTENTION_KERNELS: tuple[Callable[[], Any], ...] = nullcontext, partial(sdpa_kernel, SDPBackend.MATH)
"""The contexts to export in: PyTorch's own choice of attention kernel, and then only the plain one.

Attention with a learned bias needs the second, or the exporter's steps disagree on the result's strides.
"""


@contextmanager
def quietly() -> Iterator[None]:
    """Silence PyTorch's warnings, logs and prints.

    This holds a lock, since those three and the exporter's own state all belong to the whole process.
    """
    with _EXPORTER_LOCK, warnings.catch_warnings(action="ignore"):
        level = logging.root.manager.disable
        logging.disable()
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                yield
        finally:
            logging.disable(level)


class Export:
    """A module as ONNX, traced at some inputs, with the shape guards of that trace."""

    def __init__(
        self, flat: FlatModule, tensors: Sequence[torch.Tensor], outputs: Sequence[str], fixed: Shapes
    ) -> None:
        """`outputs` names the module's results, and `fixed` is the user's `shapes=`."""
        self._program = _trace_to_onnx(flat, tensors, fixed)
        traced = self._program.exported_program
        written_buffers = list(traced.graph_signature.buffers_to_mutate.values())
        if written_buffers:
            name = written_buffers[0].removeprefix("module.")
            raise NGraphError(
                f"{flat.label} writes to its buffer '{name}' in eval mode, but a compiled model keeps "
                "no state; pass that tensor in, and return its new value"
            )
        self._label = flat.label
        self.assumptions = Assumptions(traced)
        self.shapes = self.assumptions.declared_shapes(flat.input_names)
        graph = self._program.model.graph
        _rename_values(graph, [*flat.input_names, *outputs])
        _declare_shapes(graph, self.shapes)

    def load(self, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
        """Import the ONNX model. Its weights go through a file, since protobuf holds at most 2 GB."""
        try:
            with tempfile.TemporaryDirectory(prefix="ngraph-") as folder:
                path = Path(folder, f"{self._label}.onnx")
                with quietly():
                    self._program.save(path, external_data=True)
                return load_onnx(path.read_bytes(), path, outputs, shapes, self._label)
        except OSError as error:
            raise NGraphError(
                f"cannot write the export of {self._label}: {error}; set TMPDIR to a folder with more room"
            ) from None


# Choosing the inputs to trace at.


def general_export(
    flat: FlatModule, examples: Sequence[torch.Tensor], outputs: list[str], fixed: Shapes
) -> Export:
    """Export a module so that even a dimension whose example is 0 or 1 stays dynamic, if it can."""
    lengthened = _lengthen_short_axes(flat, examples, outputs)
    # The lengthened trace is kept only if it succeeds, and has fixed nothing that the examples contradict.
    if lengthened is not examples:
        with suppress(NGraphError):
            export = Export(flat, lengthened, outputs, fixed)
            if export.assumptions.may_suit([x.shape for x in examples]):
                return export
    return Export(flat, examples, outputs, fixed)


def _lengthen_short_axes(
    flat: FlatModule, examples: Sequence[torch.Tensor], outputs: list[str]
) -> Sequence[torch.Tensor]:
    """Return the examples with lengths of 0 or 1 raised to 2, wherever the module gives the same outputs.

    All axes are tried at once, and then each position alone. If none can grow, `examples` itself comes back.
    """
    short_axes = {axis for x in examples for axis, n in enumerate(x.shape) if n < MIN_DYNAMIC_LENGTH}
    tensors = examples
    for axes in [short_axes, *({axis} for axis in sorted(short_axes))]:
        longer = [_lengthened(x, axes) for x in tensors]
        if [x.shape for x in longer] == [x.shape for x in tensors]:
            continue
        with suppress(Exception), quietly():  # A module may refuse a length in any way.
            if list(flat.run(longer)) == outputs:
                tensors = longer
    return tensors


def _lengthened(tensor: torch.Tensor, axes: set[int]) -> torch.Tensor:
    shape = [max(n, MIN_DYNAMIC_LENGTH) if axis in axes else n for axis, n in enumerate(tensor.shape)]
    return resized(tensor, shape)


def resized(tensor: torch.Tensor, shape: Sequence[int | str | None]) -> torch.Tensor:
    """Return a tensor repeated or cut to a shape, which keeps ids and masks valid.

    An axis keeps its length unless `shape` gives it a number.
    """
    lengths = [new if isinstance(new, int) else old for new, old in zip(shape, tensor.shape, strict=True)]
    if not tensor.numel():
        return tensor.new_zeros(lengths)
    for axis, length in enumerate(lengths):
        if length != tensor.shape[axis]:
            indices = torch.arange(length, device=tensor.device) % tensor.shape[axis]
            tensor = tensor.index_select(axis, indices)
    return tensor


# Running the exporter.


def _floor_divide(a: Any, b: Any) -> Any:
    """Translate `//` of lengths. The exporter's own version rounds toward zero, which breaks `-(-n // 4)`."""
    # ONNX's integer Mod has the divisor's sign, as Python's does, so this division is exact.
    return opset18.Div(opset18.Sub(a, opset18.Mod(a, b)), b)


def _squeeze(x: Any, dim: int) -> Any:
    return _squeeze_several(x, [dim])


def _squeeze_several(x: Any, dim: Sequence[int]) -> Any:
    """Translate `squeeze`, which keeps an axis that is not 1 long. The exporter's own version drops it."""
    dropped = [axis for axis in dim if len(x.shape) and x.shape[axis] == 1]
    return opset18.Squeeze(x, dropped) if dropped else opset18.Identity(x)


_TRANSLATIONS = {
    operator.floordiv: _floor_divide,
    torch.ops.aten.squeeze.dim: _squeeze,
    torch.ops.aten.squeeze.dims: _squeeze_several,
}
"""The replacements for translations to ONNX that the exporter gets wrong."""


def _dynamic_axes_to_try(
    flat: FlatModule, tensors: Sequence[torch.Tensor], fixed: Shapes
) -> list[DynamicAxes]:
    """Return the distinct choices of dynamic dimensions, from the most to none."""
    every: DynamicAxes = []
    without_features: DynamicAxes = []
    batch_only: DynamicAxes = []
    for name, x in zip(flat.input_names, tensors, strict=True):
        axes = [axis for axis, length in enumerate(x.shape) if length >= MIN_DYNAMIC_LENGTH]
        if name in fixed:
            # The tensors have the lengths that `shapes=` fixes, so an entry that differs is a dynamic one.
            axes = [axis for axis in axes if fixed[name][axis] != x.shape[axis]]
        every.append(axes)
        # The features are the last axis, unless that is also the batch.
        without_features.append([axis for axis in axes if axis == 0 or axis != x.ndim - 1])
        batch_only.append([axis for axis in axes if axis == 0])
    none: DynamicAxes = [[] for _ in tensors]
    choices = [every, without_features, batch_only, none]
    return [choice for i, choice in enumerate(choices) if choice not in choices[:i]]


def _trace_to_onnx(flat: FlatModule, tensors: Sequence[torch.Tensor], fixed: Shapes) -> Any:
    """Return the `ONNXProgram` of the first attempt that succeeds, with ever fewer dynamic dimensions.

    The exporter fails on some modules only while a certain dimension is dynamic, as one that is chunked.
    """
    failures: list[Exception] = []
    for choice, attention_kernels in product(_dynamic_axes_to_try(flat, tensors, fixed), _ATTENTION_KERNELS):
        dynamic_shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in choice)
        try:
            # An LSTM or a GRU is traced as a loop, since unrolling it would fix the sequence's length.
            with quietly(), flat.in_eval_mode(), recurrent_layers_as_loops(), attention_kernels():
                return torch.onnx.export(
                    flat,
                    tuple(x.clone() for x in tensors),
                    dynamic_shapes=(dynamic_shapes,),  # They all belong to the one parameter `*tensors`.
                    custom_translation_table=_TRANSLATIONS,
                    dynamo=True,
                    verbose=False,
                )
        except Exception as error:
            failures.append(error)
            debug(Debug.TIMES, lambda: f"an attempt to export failed: {error_summary(failures[-1])}")
    last = failures[-1]
    raise NGraphError(f"PyTorch cannot export {flat.label} to ONNX: {error_summary(last)}") from last


# Tidying the ONNX graph.


def _rename_values(graph: onnx_ir.Graph, names: Sequence[str]) -> None:
    """Give the inputs and then the outputs these names, and move any other value out of their way.

    The exporter's own `input_names` lets an input called `add` clash with the result of an addition. Weights
    also lose the prefix that `FlatModule` gave them.
    """
    node_results = (value for node in graph.all_nodes() for value in node.outputs)
    values = [*graph.inputs, *graph.initializers.values(), *node_results]
    taken = {*names, *(value.name for value in values)}
    for value in values:
        name = value.name.removeprefix("module.")
        if name != value.name or name in names:
            while name in taken:
                name += "_"
            value.name = name
            taken.add(name)
    for value, name in zip((*graph.inputs, *graph.outputs), names, strict=True):
        value.name = name


def _declare_shapes(graph: onnx_ir.Graph, shapes: Sequence[Sequence[int | str]]) -> None:
    """Give the inputs these shapes, and update the outputs' to match.

    The exporter declares even a fixed length as dynamic, under a name such as `s53`.
    """
    replacements: dict[object, int | str] = {}
    for value, shape in zip(graph.inputs, shapes, strict=True):
        replacements |= dict(zip(value.shape, shape, strict=True))
        value.shape = onnx_ir.Shape(shape)
    for value in graph.outputs:
        if value.shape is not None:
            value.shape = onnx_ir.Shape([replacements.get(length, length) for length in value.shape])
