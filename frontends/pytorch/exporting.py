"""Tracing a module with `torch.export`, with as many dynamic dimensions as it allows."""

import io
import logging
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ngraph.frontends.pytorch.attributes import is_close, restored_afterwards, varied
from ngraph.frontends.pytorch.flattening import Findings, FlatModule, error_summary
from ngraph.frontends.pytorch.importer import ExportImporter, Trace
from ngraph.frontends.pytorch.weights import ModuleWeights
from ngraph.runtime.signature import Shapes
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.gc_pause import collection_paused
from ngraph.support.third_party.torch import (
    causal_masks_undetected,
    recurrent_layers_unrolled_by,
    size_oblivious,
)

MIN_DYNAMIC_LENGTH = 2
"""The least length that is traced as dynamic. At 0 or 1, operators take paths that serve no other length."""

DynamicAxes: TypeAlias = list[list[int]]
"""The positions of each input's dynamic dimensions."""

_TOLERANCE = 1e-2
"""The share of a result's largest magnitude by which a trace, whose kernels may differ, can differ."""
_HALF_TOLERANCE = 0.25
_EXPORTER_LOCK = threading.RLock()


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


def export(
    flat: FlatModule,
    weights: ModuleWeights,
    tensors: Sequence[torch.Tensor],
    outputs: Sequence[str] | None,
    fixed: Shapes,
) -> ExportImporter:
    """Trace a module at some inputs, and return the importer of that trace. `fixed` is the user's `shapes=`.

    Some modules can be traced only once a certain dimension is static, so ever fewer are left dynamic.
    """
    for choice in _dynamic_axes_to_try(flat, tensors, fixed):
        dynamic_shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in choice)
        try:
            with _tracing(flat) as findings:
                # The dimensions all belong to the one parameter `*tensors`.
                inputs = tuple(x.clone() for x in tensors)
                program = torch.export.export(flat, inputs, dynamic_shapes=(dynamic_shapes,))
                trace = Trace(
                    program,
                    flat.label,
                    weights,
                    flat.input_names,
                    findings.output_names,
                    prefix="module.",
                    custom_gradient=findings.custom_gradient,
                )
                importer = ExportImporter(trace, outputs, fixed)
            _check_against_module(flat, importer, tensors)
            return importer
        except Exception as error:
            failure = error
            if isinstance(error, GuardOnDataDependentSymNode | ArgumentError):
                break
    if isinstance(failure, GuardOnDataDependentSymNode):
        raise NGraphError(
            f"PyTorch cannot export {flat.label}: it has a data-dependent branch{_users_line(failure)}. "
            "Write that with torch.where, torch.cond or torch.while_loop, "
            'or use torch.compile(backend="ngraph")'
        ) from failure
    if isinstance(failure, NGraphError) and flat.label in str(failure):
        raise failure
    raise NGraphError(f"PyTorch cannot export {flat.label}: {error_summary(failure)}") from failure


def _users_line(error: Exception) -> str:
    """Return the innermost place in an error's traceback that is neither PyTorch's code nor ours."""
    places = [
        f", at {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "ngraph")
    ]
    return places[-1] if places else ""


def _check_against_module(
    flat: FlatModule, importer: ExportImporter, tensors: Sequence[torch.Tensor]
) -> None:
    """Raise if a trace has taken another path than the module, as for `isinstance(x.shape[0], int)`."""
    inputs = [varied(x) for x in tensors]
    try:
        with restored_afterwards(flat.mutable_roots()):
            wanted = flat.run(inputs)
        results = importer.run_in_pytorch(inputs)
    except Exception:  # The made-up values may be invalid for this module, and then show nothing.
        return
    for name in results.keys() & wanted.keys():
        is_half = results[name].dtype in (torch.float16, torch.bfloat16)
        if not is_close(results[name], wanted[name], _HALF_TOLERANCE if is_half else _TOLERANCE):
            raise NGraphError(
                f"{flat.label} gives another '{name}' when it is traced than when it is called. It may test "
                "whether it is being traced, or whether gradients are enabled"
            )


@contextmanager
def _tracing(flat: FlatModule) -> Iterator[Findings]:
    """Set PyTorch up to trace a module, whatever modes the caller is in, and leave the module as it was."""
    flat.findings = Findings()
    try:
        with (
            collection_paused(),
            restored_afterwards(flat.mutable_roots()),
            flat.in_eval_mode(),
            torch.inference_mode(False),
            torch.enable_grad(),
            size_oblivious(),
            causal_masks_undetected(),
            recurrent_layers_unrolled_by(_recurrent_results),
        ):
            yield flat.findings
    finally:
        flat.findings = None


def _recurrent_results(
    x: torch.Tensor, states: Any, parameters: Any, *settings: Any
) -> tuple[torch.Tensor, ...]:
    """Return tensors of the shapes that a recurrent layer gives, and that depend on all that it reads."""
    *_, is_bidirectional, _ = settings
    states = [states] if torch.is_tensor(states) else list(states)
    link = sum(each.sum() for each in (x, *states, *parameters))
    features = states[0].shape[-1] * (2 if is_bidirectional else 1)
    return tuple(
        x.new_empty(shape) + link for shape in [(*x.shape[:2], features), *(each.shape for each in states)]
    )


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


# Choosing the inputs to trace at.


def lengthen_short_axes(
    flat: FlatModule, examples: Sequence[torch.Tensor], outputs: list[str], fixed: Shapes
) -> Sequence[torch.Tensor]:
    """Return the examples with lengths of 0 or 1 raised to 2, wherever the module gives the same outputs.

    All axes are tried at once, and then each position alone. If none can grow, `examples` itself comes back.
    """
    short_axes = {axis for x in examples for axis, n in enumerate(x.shape) if n < MIN_DYNAMIC_LENGTH}
    tensors = examples
    for axes in [short_axes, *({axis} for axis in sorted(short_axes))]:
        longer = [
            _lengthened(x, axes, fixed.get(name)) for name, x in zip(flat.input_names, tensors, strict=True)
        ]
        if [x.shape for x in longer] == [x.shape for x in tensors]:
            continue
        # A module may refuse a length in any way.
        with suppress(Exception), restored_afterwards(flat.mutable_roots()):
            if list(flat.run(longer)) == outputs:
                tensors = longer
    return tensors


def _lengthened(
    tensor: torch.Tensor, axes: set[int], fixed: Sequence[int | str | None] | None
) -> torch.Tensor:
    shape = [max(n, MIN_DYNAMIC_LENGTH) if axis in axes else n for axis, n in enumerate(tensor.shape)]
    return resized(resized(tensor, shape), fixed or shape)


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
