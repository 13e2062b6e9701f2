"""A table of a model's layers, with their output axes and their numbers of parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.checks import check_function
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, reachable
from ngraph.frontends.neon.inventory import is_training_only, is_unnamed
from ngraph.frontends.neon.layer import Layer, call_observer

_HEADINGS = ("Layer", "Output", "Parameters", "Untrained")


@dataclass
class _Row:
    """One call of a layer."""

    label: str
    outputs: list[Op] = field(default_factory=list)
    tensors: set[Op] = field(default_factory=set)
    """The weights and statistics that the layer reads itself, and not through a layer inside it."""


def _ops_in(value: Any) -> list[Op]:
    """Return the ops in a layer's arguments or result, which may be nested in lists, tuples and dicts."""
    if isinstance(value, Mapping):
        return _ops_in(list(value.values()))
    if isinstance(value, list | tuple):
        return [op for part in value for op in _ops_in(part)]
    return [value] if isinstance(value, Op) else []


def _is_model_tensor(op: Op) -> bool:
    is_kept = isinstance(op, Tensor) and op._is_persistent and op._kind != "placeholder"
    return is_kept and not is_training_only(op)


def _label(model: Any) -> str:
    if not isinstance(model, Layer):
        return getattr(model, "__name__", type(model).__name__)
    # A user's layer may not have called `Layer.__init__`, which `_class_and_name` relies on.
    return type(model).__name__ + (f" '{model.name}'" if model.name else "")


class _Recorder:
    """An observer of layers' calls, which makes a row for each."""

    def __init__(self) -> None:
        self.rows: list[_Row] = []
        self._running: list[Any] = []
        self._claimed: set[Op] = set()
        """The ops that belong to the calls that have finished."""

    def __call__(self, method: Callable[..., Any], layer: Any, /, *positional: Any, **named: Any) -> Any:
        # A part of a layer, such as an Affine's Linear or a call of its base class, gets no row of its own.
        is_part = bool(self._running) and getattr(layer, "_owner", layer) is self._running[-1]
        if is_part:
            return method(layer, *positional, **named)
        row = _Row("  " * len(self._running) + _label(layer))
        self.rows.append(row)
        self._running.append(layer)
        try:
            result = method(layer, *positional, **named)
        finally:
            self._running.pop()
        row.outputs = _ops_in(result)
        row.tensors = self._claim(set(_ops_in([positional, named])), row.outputs)
        return result

    def _claim(self, inputs: set[Op], outputs: list[Op]) -> set[Op]:
        """Claim the unclaimed ops between a call's inputs and outputs. Return the tensors that they read."""
        between = set(reachable(outputs, enter=lambda op: op not in inputs, into_bodies=True))
        own = between - inputs - self._claimed
        self._claimed |= own
        return {arg for op in own for arg in op.args if _is_model_tensor(arg)}


def _format_axis(axis: Axis) -> str:
    return repr(axis).rpartition(": ")[2] if is_unnamed(axis) else repr(axis)


def _format_counts(tensors: Iterable[Op], counted: set[Op]) -> list[str]:
    """Return the cells for the trained and the untrained elements, leaving out those already counted."""
    cells = []
    for is_trained in (True, False):
        chosen = {tensor for tensor in tensors if (tensor._kind == "variable") == is_trained}
        size = sum(tensor.axes.size or 0 for tensor in chosen - counted)
        parts = [f"{size:,}"] if size else []
        if chosen & counted:
            parts.append("shared")
        cells.append(" + ".join(parts))
    return cells


def _format_table(rows: list[_Row]) -> str:
    table = [list(_HEADINGS)]
    counted: set[Op] = set()
    for row in rows:
        outputs = ", ".join(f"({', '.join(map(_format_axis, op.axes))})" for op in row.outputs)
        table.append([row.label, outputs, *_format_counts(row.tensors, counted)])
        counted |= row.tensors
    table.append(["Total", "", *(cell or "0" for cell in _format_counts(counted, set()))])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    template = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>>", widths, strict=True))
    heading, *body, total = (template.format(*cells).rstrip() for cells in table)
    rule = "-" * len(heading)
    return "\n".join([heading, rule, *body, rule, total])


def summary(model: Callable[..., Any], x: Any, *others: Any) -> str:
    """Call a model on ops, and return a table of its layers, their output axes and their parameters.

    model: a layer, or any function of ops that calls layers.
    x, others: the model's inputs, such as placeholders. Nothing is compiled or computed.

    A weight that several layers or calls share is counted once, in the first row that uses it.
    """
    if isinstance(model, type):
        raise user_error(f"model is the class {model.__name__}; make one, as in {model.__name__}()")
    check_function(model, "model", 1 + len(others))
    recorder = _Recorder()
    token = call_observer.set(recorder)
    try:
        result = recorder(lambda called, *inputs: called(*inputs), model, x, *others)
    finally:
        call_observer.reset(token)
    if not _ops_in(result):
        raise user_error(f"a model must return an op, or a list or dict of ops, not {result!r}")
    return _format_table(recorder.rows)
