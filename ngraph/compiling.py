"""`ng.compile`. The compiler is imported only where the cache does not serve."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ngraph.frontends.common.registry import KERAS_LAYERS, TENSORFLOW_OPS
from ngraph.runtime.device_registry import DEVICES, WITH_TF32
from ngraph.runtime.devices import Device, Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.signature import Shapes
from ngraph.sources import Source, as_path, checked_outputs, checked_shapes, is_torch_module, listed
from ngraph.support.arguments import flag, is_among
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.progress import showing_progress
from ngraph.support.settings import MAX_THREADS, default_threads, reuses_programs

if TYPE_CHECKING:
    import torch

    from ngraph.runtime.model import Model


def compile(
    source: Source | torch.nn.Module,
    *,
    device: str = "cpu",
    threads: int | None = None,
    outputs: str | Sequence[str] | None = None,
    shapes: Shapes | None = None,
    example_inputs: object = None,
    strict: bool = False,
    precision: str | None = None,
    disable: str | Iterable[str] = (),
) -> Executable:
    """Compile a `Model`, a PyTorch module, or anything that `load` takes.

    outputs, shapes: as for `load`.
    device: "cpu"; "cuda" or "gpu"; "cuda-emulator", which runs the GPU's kernels on the CPU; or "reference",
        the NumPy interpreter.
    threads: by default NGRAPH_NUM_THREADS, or else every core that the process may use.
    example_inputs: for a PyTorch module, what to call it with: a tensor or an array, a tuple, or a dict by
        keyword. The module is compiled in eval mode, for any lengths that it takes.
    strict: forbid rewrites that round differently from the graph as written, such as folding a scale
        into weights.
    precision: None or "f32", which both compute in the model's own types. On a GPU, "tf32" lets tensor
        cores multiply f32 with ten bits of fraction.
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
    shapes: Shapes | None = None,
    example_inputs: object = None,
) -> Executable:
    if example_inputs is None:
        with showing_progress():
            # A user's converter may have changed though the file has not.
            is_indexed = device == "cpu" and reuses_programs() and not (KERAS_LAYERS or TENSORFLOW_OPS)
            if is_indexed and (path := as_path(source)):
                return _compile_file(path, checked_outputs(outputs), checked_shapes(shapes), options)
            return Executable(_load(source, outputs, shapes), device, options)
    if not is_torch_module(source):
        raise ArgumentError(
            f"example_inputs is for a torch.nn.Module, not a {type(source).__name__}; "
            "leave it out, and fix any lengths with shapes="
        )
    if find_spec("onnxscript") is None:
        raise NGraphError("PyTorch needs onnxscript to export a module: pip install onnxscript")
    from ngraph.frontends.pytorch.executable import ModuleExecutable

    names, lengths = checked_outputs(outputs), checked_shapes(shapes)
    return ModuleExecutable(source, example_inputs, names, lengths, device, options)


def _load(source: Source, outputs: str | Sequence[str] | None, shapes: Shapes | None) -> Model:
    from ngraph.loading import load

    return load(source, outputs, shapes)


def _compile_file(path: Path, outputs: list[str] | None, shapes: Shapes, options: Options) -> Executable:
    from ngraph.runtime.cpu.file_index import compile_file

    try:
        whole = path.absolute()
    except OSError:  # The working directory is gone.
        return Executable(_load(path, outputs, shapes), "cpu", options)

    def reload() -> Model:
        """The working directory may have changed."""
        from ngraph.loading import load_path

        return load_path(whole, outputs, shapes, str(path))

    request = repr((str(path), str(whole), outputs, shapes))  # Messages give the path as it was given.
    return compile_file(request, options, lambda: _load(path, outputs, shapes), reload)


def checked_device(device: str) -> str:
    if not is_among(device, DEVICES):
        raise ArgumentError(f"there is no device {device!r}; choose from {', '.join(DEVICES)}")
    return device


def checked_options(
    device: str,
    /,
    threads: int | None = None,
    strict: bool = False,
    precision: str | None = None,
    disable: str | Iterable[str] = (),
    **unknown: object,
) -> Options:
    if unknown:
        raise ArgumentError(
            f"there is no option {min(unknown)!r}; choose from threads, strict, precision, disable"
        )
    checked_device(device)
    if threads is not None and not (isinstance(threads, numbers.Integral) and threads >= 1):
        raise ArgumentError(f"threads must be a whole number of at least 1, but is {threads!r}")
    if not is_among(precision, (None, "f32", "tf32") if device in WITH_TF32 else (None, "f32")):
        raise ArgumentError(f"precision {precision!r} is not available on the {device} device; leave it out")
    if device == "hetr":
        from ngraph.runtime.mpi.job import job

        threads = threads or job().threads
    threads = min(int(threads or default_threads()), MAX_THREADS)
    options = Options(threads, precision=precision or "f32", strict=flag(strict, "strict"))
    names = [] if disable is None else listed(disable)
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"disable must name passes, such as 'fusion', but is {disable!r}")
    if not names:
        return options
    from ngraph.transforms.pipeline import optional_passes

    return replace(options, disabled=optional_passes(names))
