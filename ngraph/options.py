"""Checking the options that `ng.compile`, `ng.load`, `ng.profile` and the transformers share."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ngraph.runtime.device_registry import DEVICES, TF32_DEVICES
from ngraph.runtime.devices import Options
from ngraph.support.arguments import checked_flag, is_among
from ngraph.support.errors import ArgumentError
from ngraph.support.settings import MAX_THREADS, default_threads
from ngraph.support.targets import find_target


def as_list(one_or_many: Any) -> list[Any]:
    """Return a list of the items of an iterable, or of the one item that was given. A string is one item."""
    is_many = np.iterable(one_or_many) and not isinstance(one_or_many, str)
    return list(one_or_many) if is_many else [one_or_many]


def checked_outputs(outputs: Any) -> list[str] | None:
    """Return the names that `outputs=` gives, or None for the model's own outputs."""
    if outputs is None:
        return None
    names = as_list(outputs)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) != len(names):
        raise ArgumentError(f"outputs must be one or more different names, but is {outputs!r}")
    return names


def checked_device(device: str) -> str:
    if not is_among(device, DEVICES):
        raise ArgumentError(f"there is no device {device!r}; choose from {', '.join(DEVICES)}")
    return device


def gainful_precision(precision: str | None, target: str | None) -> str | None:
    """Return a precision, or warn and return None if it is bf16 and a target gains nothing by that."""
    if precision != "bf16" or (target is not None and find_target(target).multiplies_bf16):
        return precision
    processor = "the reference device" if target is None else "this CPU" if target == "host" else target
    # The warning comes from this one line, so Python shows it only once.
    warnings.warn(f"{processor} has no fast products of bf16, so the model stays in f32", stacklevel=1)
    return None


def checked_options(
    device: str,
    /,
    threads: int | None = None,
    strict: bool = False,
    precision: str | None = None,
    disable: str | Iterable[str] = (),
    **unknown: object,
) -> Options:
    """Return the compiler's options for a device, given the keyword arguments that `ng.compile` documents."""
    if unknown:
        raise ArgumentError(
            f"there is no option {min(unknown)!r}; choose from threads, strict, precision, disable"
        )
    checked_device(device)
    if threads is not None and not (isinstance(threads, numbers.Integral) and threads >= 1):
        raise ArgumentError(f"threads must be a whole number of at least 1, but is {threads!r}")
    precisions = (None, "f32", "bf16", "tf32") if device in TF32_DEVICES else (None, "f32", "bf16")
    if not is_among(precision, precisions):
        raise ArgumentError(
            f"precision {precision!r} is not available on the {device} device; "
            f"choose from {', '.join(filter(None, precisions))}"
        )
    if device in ("cpu", "reference"):
        precision = gainful_precision(precision, "host" if device == "cpu" else None)
    if device == "hetr":
        from ngraph.runtime.mpi.job import job

        # "hetr" runs on MPI ranks, so the job decides each rank's default.
        threads = threads or job().threads
    threads = min(int(threads or default_threads()), MAX_THREADS)
    options = Options(threads, precision=precision or "f32", strict=checked_flag(strict, "strict"))

    disabled = [] if disable is None else as_list(disable)
    if not all(isinstance(name, str) for name in disabled):
        raise ArgumentError(f"disable must name passes, such as 'fusion', but is {disable!r}")
    if not disabled:
        return options  # A compile that the cache serves must not pay to import the pipeline.
    from ngraph.transforms.pipeline import optional_passes

    return replace(options, disabled=optional_passes(disabled))
