"""Deciding which of a loaded model's weights are parameters, and which of those `trainable=` chooses.

The importer records what it knows as `Roles`. A `frozen` weight is no parameter. A `folded` parameter was
merged with other tensors, and cannot be trained. An `unclear` weight trains only if the user names it. A
`transposed` weight is the transpose of a parameter, and goes by that parameter's name.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.frontends.graph.checks import checked_flag
from ngraph.frontends.graph.locations import user_error
from ngraph.runtime.weights import Roles, key_of
from ngraph.support.dtypes import Array, kind_of

MAX_LISTED = 4
"""The most names that a message lists."""
MASK_THRESHOLD = -100.0
"""The highest value that counts as masking, in an additive mask of zeros and one other number."""
SURE_MASK_THRESHOLD = -1e9
"""A value so low that any tensor that holds it is a mask, whatever was added to it."""

_STATISTIC = re.compile(r"(running|moving)_(mean|var|variance)\b")
_EXPORT_AGAIN = "export the model again with torch.onnx.export(..., dynamo=True, optimize=False)"


def checked_trainable(trainable: Any) -> bool | list[str]:
    """Return the `trainable=` argument as a flag, or as a list of names and patterns."""
    if isinstance(trainable, str):
        return [trainable]
    if not np.iterable(trainable):
        return checked_flag(trainable, "trainable")
    patterns = list(trainable)
    if isinstance(trainable, Mapping) or not patterns or not all(isinstance(p, str) for p in patterns):
        raise user_error(
            f"trainable must be True, False, or one or more names or patterns, not {trainable!r}"
        )
    return patterns


def chosen_parameters(
    function: func.FuncOp, weights: Mapping[str, Array], choice: bool | Sequence[str]
) -> set[str]:
    """Return the names of the parameters to train, and refuse a choice that would train anything else."""
    if not choice:
        return set()
    roles = Roles.of(function)
    names = {key: roles.transposed.get(key, key) for key in weights}
    candidates = _differentiable_weights(function) - roles.frozen
    if roles.state_dict is None:
        candidates = {key for key in candidates if not _is_buffer(key, weights[key])}
    parameters = {names[key] for key in candidates}
    known = parameters | roles.folded | roles.custom_gradient
    if isinstance(choice, bool):
        chosen = known
    else:
        chosen = set()
        # A tied parameter goes by any of its names.
        tied = {name: key for name, key in (roles.state_dict or {}).items() if key in known}
        for pattern in choice:
            matches = _matching_parameters(pattern, {*known, *tied}, names.values())
            chosen.update(tied.get(name, name) for name in matches)
    if hidden := chosen & roles.custom_gradient:
        raise user_error(
            f"cannot train {_quoted(hidden)}: the gradient passes through a torch.autograd.Function or a "
            "hook, whose backward code an export does not hold. Name other parameters in trainable=, or "
            'train the module under torch.compile(backend="ngraph")'
        )
    if folded := chosen & roles.folded:
        intact = parameters - roles.folded - roles.unclear
        others = f", or name others in trainable=, such as {_quoted(intact)}" if intact else ""
        raise user_error(
            f"cannot train {_quoted(folded)}: the model has these parameters merged with other tensors, "
            f"or folded into them. To keep them whole, {_EXPORT_AGAIN}{others}"
        )
    unclear = chosen & roles.unclear
    if unclear and isinstance(choice, bool):
        raise user_error(
            f"the file does not show whether {_quoted(unclear)} are parameters, buffers or folded constants; "
            f'{_EXPORT_AGAIN}, or name the weights to train, as in trainable=["*.weight", "*.bias"]'
        )
    if not chosen:
        raise user_error("the model has no parameters that a gradient reaches; call it without trainable=")
    return chosen


def _matching_parameters(pattern: str, parameters: Collection[str], weights: Collection[str]) -> list[str]:
    """Return the parameters that a name or pattern matches, or raise an error that says why none does."""
    if pattern in parameters:  # A name may have brackets in it.
        return [pattern]
    if found := [name for name in parameters if fnmatchcase(name, pattern)]:
        return found
    if frozen := {name for name in weights if name == pattern or fnmatchcase(name, pattern)}:
        raise user_error(
            f"trainable: {pattern!r} matches only {_quoted(frozen)}, which cannot be trained: a statistic, "
            "a constant, a frozen layer's weight or one that no gradient reaches is no parameter"
        )
    similar = [name for name in parameters if pattern.strip("*") in name]
    raise user_error(
        f"trainable: {pattern!r} matches no parameter. The model has {_quoted(similar or parameters)}; "
        "give a whole name, or a pattern with * in it"
    )


def _quoted(names: Collection[str]) -> str:
    """Return the first few names in quotes, and a count of the rest, for a message."""
    shown = ", ".join(map(repr, sorted(names)[:MAX_LISTED])) or "none"
    return f"{shown} and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else shown


def _differentiable_weights(function: func.FuncOp) -> set[str]:
    """Return the keys of the weights that a gradient of the function's results can reach."""
    seen: set[Operation] = set()
    *_, terminator = function.body.block.ops
    worklist = [terminator]
    while worklist:
        op = worklist.pop()
        if op in seen:
            continue
        seen.add(op)
        for x in _differentiated_operands(op):
            if isinstance(x.owner, Operation) and kind_of(axes.type_of(x).dtype) == "f":
                worklist.append(x.owner)
    return {key for op in seen if (key := key_of(op)) is not None}


def _differentiated_operands(op: Operation) -> Iterator[SSAValue]:
    """Yield the values that an op passes a cotangent to, including those that its regions yield."""
    if isinstance(op, axes.ElementwiseOp):
        # This has an entry for each operand, which is None where no gradient passes.
        derivatives = scalars.FUNCTIONS[op.function].derivatives
        yield from (x for x, derivative in zip(op.operands, derivatives, strict=True) if derivative)
        return
    yield from op.operands
    for region in op.regions:
        yield from axes.yielded(region)


def _is_buffer(key: str, values: Array) -> bool:
    """Tell whether a weight is plainly a running statistic or a mask. Most formats cannot say so."""
    if _STATISTIC.search(key):
        return True
    # One number shows no pattern, so it is not taken for a mask.
    if values.size < 2:
        return False
    lowest = float(values.min())
    if lowest <= SURE_MASK_THRESHOLD:
        return True
    if lowest <= MASK_THRESHOLD:
        return bool(values.max() == 0 and np.all((values == 0) | (values == lowest)))
    # The masks that remain are of zeros and ones.
    if lowest != 0:
        return False
    if key.endswith("mask"):
        return bool(np.all((values == 0) | (values == 1)))
    return _is_causal_mask(values)


def _is_causal_mask(values: Array) -> bool:
    """Tell whether the last two axes hold a triangle of ones, and are large enough to rule out chance."""
    if values.ndim < 2 or min(values.shape[-2:]) < 3:
        return False
    ones = np.ones(values.shape[-2:], bool)
    triangles = np.tril(ones), np.triu(ones), np.tril(ones, -1), np.triu(ones, 1)
    return any(np.all(values == triangle) for triangle in triangles)
