"""`ng.compile`."""

import numbers
from collections.abc import Iterable, Sequence

from ngraph.loading import Source, load
from ngraph.runtime.choices import DEVICES, WITH_TF32
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.signature import Shapes
from ngraph.support.errors import ArgumentError
from ngraph.support.settings import default_threads
from ngraph.transforms.pipeline import REROUNDING, optional_passes


def compile(
    source: Source,
    *,
    device: str = "cpu",
    threads: int | None = None,
    outputs: str | Sequence[str] | None = None,
    shapes: Shapes | None = None,
    strict: bool = False,
    precision: str | None = None,
    disable: str | Iterable[str] = (),
) -> Executable:
    """Compile a `Model`, or anything that `load` takes, which also explains `outputs` and `shapes`.

    device: "cpu"; "cuda" or "gpu"; "cuda-emulator", which runs the GPU's kernels on the CPU; or "reference",
        the NumPy interpreter.
    threads: by default NGRAPH_NUM_THREADS, or else every core that the process may use.
    strict: forbid rewrites that round differently from the graph as written, such as folding a scale
        into weights.
    precision: None or "f32", which both compute in the model's own types. On a GPU, "tf32" lets tensor
        cores multiply f32 with ten bits of fraction.
    disable: optional passes to skip, such as "fusion" and "folding".
    """
    options = checked_options(device, threads=threads, strict=strict, precision=precision, disable=disable)
    return Executable(load(source, outputs, shapes), device, options)


def checked_options(
    device: str,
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
    if device not in DEVICES:
        raise ArgumentError(f"there is no device {device!r}; choose from {', '.join(DEVICES)}")
    if threads is not None and not (isinstance(threads, numbers.Integral) and threads >= 1):
        raise ArgumentError(f"threads must be a whole number of at least 1, but is {threads!r}")
    if precision not in (None, "f32") and not (precision == "tf32" and device in WITH_TF32):
        raise ArgumentError(f"precision {precision!r} is not available on the {device} device; leave it out")
    disabled = optional_passes([disable] if isinstance(disable, str) else disable)
    return Options(
        int(threads or default_threads()),
        disabled | REROUNDING if strict else disabled,
        precision=precision or "f32",
    )
