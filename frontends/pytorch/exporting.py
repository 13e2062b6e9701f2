"""Exporting a module with its lengths free, and importing the result."""

import io
import logging
import operator
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from onnxscript import opset18
from torch.export import _patches
from torch.nn.attention import SDPBackend, sdpa_kernel

from ngraph.frontends.onnx.importer import load_onnx
from ngraph.frontends.pytorch.assumptions import Assumptions
from ngraph.frontends.pytorch.flattening import FlatModule, summary
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes
from ngraph.support.errors import NGraphError
from ngraph.support.settings import Debug, debug

_ONE_AT_A_TIME = threading.RLock()
_ATTENTION: tuple[Callable[[], Any], ...] = nullcontext, partial(sdpa_kernel, SDPBackend.MATH)


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter warns, logs and prints. All three are the whole process's, as is its own state."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        level = logging.root.manager.disable
        logging.disable()
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                yield
        finally:
            logging.disable(level)


@contextmanager
def _loops_kept() -> Iterator[None]:
    """The exporter does this only for its first step. The next unrolls an LSTM, which fixes its length."""

    def forget() -> None:
        for layer in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            layer._dispatch_cache.clear()

    with _patches.register_lstm_while_loop_decomposition(), _patches.register_gru_while_loop_decomposition():
        forget()
        try:
            yield
        finally:
            forget()


def _floor_divide(a: Any, b: Any) -> Any:
    """Of lengths. The exporter's own rounds toward zero, which breaks `-(-n // 4)`."""
    return opset18.Div(opset18.Sub(a, opset18.Mod(a, b)), b)


def _squeeze(x: Any, dim: int) -> Any:
    return _squeeze_several(x, [dim])


def _squeeze_several(x: Any, dim: Sequence[int]) -> Any:
    """The exporter's own drops an axis whatever its length, while PyTorch keeps any that is not 1."""
    dropped = [axis for axis in dim if len(x.shape) and x.shape[axis] == 1]
    return opset18.Squeeze(x, dropped) if dropped else opset18.Identity(x)


_TRANSLATIONS = {
    operator.floordiv: _floor_divide,
    torch.ops.aten.squeeze.dim: _squeeze,
    torch.ops.aten.squeeze.dims: _squeeze_several,
}


def _choices(flat: FlatModule, tensors: Sequence[torch.Tensor], fixed: Shapes) -> list[list[list[int]]]:
    """Each input's free axes: all that may be; then without the last, often features; the batch; none."""
    every = [
        [axis for axis, n in enumerate(x.shape) if n > 1 and not (name in fixed and fixed[name][axis] == n)]
        for name, x in zip(flat.input_names, tensors, strict=True)
    ]
    leading = [
        [axis for axis in free if axis < max(x.ndim - 1, 1)] for free, x in zip(every, tensors, strict=True)
    ]
    batch = [[0] if 0 in free else [] for free in every]
    choices = [every, leading, batch, [list[int]() for _ in every]]
    return [choice for i, choice in enumerate(choices) if choice not in choices[:i]]


def _exported(flat: FlatModule, tensors: Sequence[torch.Tensor], fixed: Shapes) -> Any:
    """The exporter fails on some modules only while a length is free, as when it is chunked.

    It fails on attention with a learned bias unless it is held to one kernel, since its steps disagree
    on the result's strides.
    """
    failures: list[Exception] = []
    for choice, attention in product(_choices(flat, tensors, fixed), _ATTENTION):
        try:
            with quietly(), flat.evaluating(), _loops_kept(), attention():
                return torch.onnx.export(
                    flat,
                    tuple(x.clone() for x in tensors),
                    dynamic_shapes=(tuple(dict.fromkeys(free, torch.export.Dim.AUTO) for free in choice),),
                    custom_translation_table=_TRANSLATIONS,
                    dynamo=True,
                    verbose=False,
                )
        except Exception as error:
            failures.append(error)
            debug(Debug.TIMES, lambda: f"an attempt to export failed: {summary(failures[-1])}")
    last = failures[-1]
    raise NGraphError(f"PyTorch cannot export {flat.label} to ONNX: {summary(last)}") from last


class Export:
    """A module as ONNX, traced at some inputs. A length of 0 or 1 among them stays fixed."""

    def __init__(
        self, flat: FlatModule, tensors: Sequence[torch.Tensor], outputs: Sequence[str], fixed: Shapes
    ) -> None:
        self._program = _exported(flat, tensors, fixed)
        traced = self._program.exported_program
        if written := [
            name.removeprefix("module.") for name in traced.graph_signature.buffers_to_mutate.values()
        ]:
            raise NGraphError(
                f"{flat.label} writes to its buffer '{written[0]}' in eval mode, but a compiled model keeps "
                "no state; pass that tensor in, and return its new value"
            )
        self._label, self.assumptions = flat.label, Assumptions(traced)
        self.shapes = self.assumptions.declared(flat.input_names)
        graph = self._program.model.graph
        _rename(graph, [*flat.input_names, *outputs])
        _declare(graph, self.shapes)

    def load(self, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
        """The weights go through a file of their own, since a protobuf message holds at most 2 GB."""
        try:
            with tempfile.TemporaryDirectory(prefix="ngraph-") as folder:
                with quietly():
                    self._program.save(path := Path(folder, f"{self._label}.onnx"), external_data=True)
                return load_onnx(path.read_bytes(), path, outputs, shapes, self._label)
        except OSError as error:
            raise NGraphError(
                f"cannot write the export of {self._label}: {error}; set TMPDIR to a folder with more room"
            ) from None


def _rename(graph: onnx_ir.Graph, names: Sequence[str]) -> None:
    """The exporter's own `input_names` lets an input called `add` clash with the result of an addition."""
    inner = (value for node in graph.all_nodes() for value in node.outputs)
    values = [*graph.inputs, *graph.initializers.values(), *inner]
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


def _declare(graph: onnx_ir.Graph, shapes: Sequence[Sequence[int | str]]) -> None:
    """The exporter declares even a fixed length as free, under a name such as `s53`."""
    new: dict[object, int | str] = {}
    for value, shape in zip(graph.inputs, shapes, strict=True):
        new |= dict(zip(value.shape, shape, strict=True))
        value.shape = onnx_ir.Shape(shape)
    for value in graph.outputs:
        if value.shape is not None:
            value.shape = onnx_ir.Shape([new.get(length, length) for length in value.shape])
