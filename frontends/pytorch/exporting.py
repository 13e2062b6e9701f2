"""Exporting a module with its lengths free, and importing the result."""

import io
import logging
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import onnx_ir
import torch
from torch.export import _patches

from ngraph.frontends.onnx.importer import load_onnx
from ngraph.frontends.pytorch.assumptions import Assumptions
from ngraph.frontends.pytorch.flattening import FlatModule, summary
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes
from ngraph.support.errors import NGraphError

_ONE_AT_A_TIME = threading.RLock()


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
        for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            operator._dispatch_cache.clear()

    with _patches.register_lstm_while_loop_decomposition(), _patches.register_gru_while_loop_decomposition():
        forget()
        try:
            yield
        finally:
            forget()


class Export:
    """A module as ONNX, traced at some inputs. A length of 0 or 1 among them stays fixed."""

    def __init__(self, flat: FlatModule, tensors: Sequence[torch.Tensor], outputs: Sequence[str]) -> None:
        free = tuple(
            {axis: torch.export.Dim.AUTO for axis, n in enumerate(x.shape) if n > 1} for x in tensors
        )
        try:
            with flat.evaluating(), _loops_kept():
                self._program = torch.onnx.export(
                    flat,
                    tuple(x.clone() for x in tensors),
                    dynamic_shapes=(free,),
                    dynamo=True,
                    verbose=False,
                )
        except Exception as error:
            raise NGraphError(f"PyTorch cannot export {flat.label} to ONNX: {summary(error)}") from error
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
