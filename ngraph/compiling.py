"""`ng.compile`. The importers and the compiler are imported only if the cache does not have the result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ngraph.frontends.common.input_shapes import checked_shapes, read_with_shapes
from ngraph.frontends.common.registry import has_converters
from ngraph.options import checked_options, checked_outputs
from ngraph.runtime.devices import Device, Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.signature import ShapesOrLengths
from ngraph.sources import Source, as_path
from ngraph.support.gc_pause import collection_paused
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.progress import showing_progress
from ngraph.support.settings import reuses_programs

if TYPE_CHECKING:
    import torch

    from ngraph.runtime.model import Model


def compile(
    source: Source | torch.nn.Module,
    *,
    device: str = "cpu",
    threads: int | None = None,
    outputs: str | Sequence[str] | None = None,
    shapes: ShapesOrLengths | None = None,
    example_inputs: object = None,
    strict: bool = False,
    precision: str | None = None,
    disable: str | Iterable[str] = (),
) -> Executable:
    """Compile a model for a device, and return an `Executable` to call with arrays.

    source: a `Model`, a PyTorch module, or anything that `load` takes.
    device: "cpu"; "cuda" or "gpu"; "cuda-emulator", which runs the GPU's kernels on the CPU; "reference", the
        NumPy interpreter; or "hetr", which runs on the ranks of an MPI job.
    threads: the number of CPU threads. The default is NGRAPH_NUM_THREADS, or else every core that the
        process may use.
    outputs, shapes, example_inputs: the same arguments as `load` takes.
    strict: whether to forbid rewrites that round differently from the graph as written, such as folding a
        scale into weights.
    precision: None or "f32", which both compute in the model's own types. "bf16" rounds the operands of
        products with weights to bf16, and sums in f32. On a GPU, "tf32" lets tensor cores multiply f32 with
        ten bits of fraction.
    disable: optional passes to skip, such as "fusion" and "folding".
    """
    with forks_deferred():
        options = checked_options(device, threads, strict, precision, disable)
        return executable_for(source, device, options, outputs, shapes, example_inputs)


def executable_for(
    source: Source | torch.nn.Module,
    device: str | Device,
    options: Options,
    outputs: str | Sequence[str] | None = None,
    shapes: ShapesOrLengths | None = None,
    example_inputs: object = None,
) -> Executable:
    """Do the work of `compile`, with options that have been checked, for a device's name or an open one."""
    with collection_paused(), showing_progress():
        # The index maps a model's file to its cached CPU code. `reuses_programs` is false if the cache is
        # off, or if the passes must run to be verified or printed. A user's converter may have changed
        # though the file has not.
        may_use_index = device == "cpu" and reuses_programs() and not has_converters()
        if may_use_index and example_inputs is None and (path := as_path(source)):
            return _compile_file(path, checked_outputs(outputs), checked_shapes(shapes), options)
        return Executable(_load(source, outputs, shapes, example_inputs), device, options)


def _load(
    source: Source,
    outputs: str | Sequence[str] | None,
    shapes: ShapesOrLengths | None,
    examples: object = None,
) -> Model:
    from ngraph.loading import load

    return load(source, outputs, shapes, example_inputs=examples)._runtime_model


def _compile_file(
    path: Path, outputs: list[str] | None, shapes: ShapesOrLengths, options: Options
) -> Executable:
    """Compile a file for the CPU through the cache's index, which skips the import if it is unchanged."""
    from ngraph.runtime.cpu.file_index import compile_file

    absolute_path = path.absolute()

    def read(file: Path) -> Model:
        from ngraph.loading import read_path

        return read_with_shapes(partial(read_path, file, outputs, label=str(path)), shapes)

    # The path as it was given is part of the key, since the compiled code's messages quote it.
    request = repr((str(path), str(absolute_path), outputs, shapes))
    # A later call may read the file again, by when the working directory may have changed.
    return compile_file(request, options, partial(read, path), partial(read, absolute_path))
