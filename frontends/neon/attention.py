"""Multi-head attention along the time axis, REC."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import ngraph as ng
from ngraph.frontends.graph.axes import RECURRENT, Axes, Axis
from ngraph.frontends.graph.checks import axes_mismatch, checked_flag, checked_int
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.matching import invert, rename_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.layer import Layer
from ngraph.support.dtypes import BOOL

QUERY = Axis(name=RECURRENT)
"""The time axis of the queries. Axes are equal by name, so this stands for any input's REC."""
KEY = Axis(name="KEY")
"""The memory's time axis, renamed so that the scores can have both."""
MASKED = -1e30
"""The score of a masked key. Minus infinity would give NaN for a query whose keys are all masked."""


def _positions(axes: Axes) -> Op:
    """Return 0, 1, 2 and so on along one axis, which may be dynamic. A stable sort of zeros gives that."""
    return ng.argsort(ng.constant(0, axes), axes[0])


class MultiHeadAttention(Layer):
    """Multi-head scaled dot-product attention along REC. The output has the input's axes.

    num_heads: the number of heads, among which the input's features are divided.
    init: the initialiser for the query, key, value and output projections.
    bias_init: the initialiser for their biases, or None for no biases.
    causal: whether each step attends only to itself and to earlier steps.
    """

    def __init__(
        self,
        num_heads: int,
        init: Any,
        bias_init: Any = None,
        causal: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.num_heads = checked_int(num_heads, "num_heads")
        self.init = init
        self.bias_init = bias_init
        self.causal = checked_flag(causal, "causal")
        self._heads = Axis(self.num_heads)
        self._depth = Axis()

    def __call__(self, x: Op, memory: Op | None = None, mask: Op | None = None) -> Op:
        """Return what each step of x gathers from the steps of `memory`.

        memory: the source of the keys and the values, by default x.
        mask: zero for each step of `memory` to ignore, along REC. A mask that differs between the steps of x
            has REC for those, and an axis named KEY for the steps of `memory`.
        """
        x = as_operand(x)
        memory = x if memory is None else as_operand(memory)
        for label, each in (("input", x), ("memory", memory)):
            if QUERY not in each.axes:
                remedy = "Name its time axis so with ng.map_roles."
                raise axes_mismatch(f"attention's {label} needs the axis 'REC'", {label: each}, remedy)
        # The weights have the first call's features. x is renamed to those, and the output is renamed back.
        x, renames = self._match_first_call(x, x.axes.feature_axes())
        features = self._first_axes["input"]
        if not features.size or features.size % self.num_heads:
            remedy = "Give them a length that is a multiple of num_heads."
            raise axes_mismatch(
                f"cannot share the features among {self.num_heads} heads", {"input": x}, remedy
            )
        depth = features.size // self.num_heads
        self._depth.length = depth

        head_axes = Axes([self._heads, self._depth])
        query = self._affine("query", x, head_axes) * (1 / math.sqrt(depth))
        key = rename_axes(self._affine("key", memory, head_axes), {QUERY: KEY})
        value = rename_axes(self._affine("value", memory, head_axes), {QUERY: KEY})
        scores = ng.dot(query, key, self._depth)
        masks = [] if mask is None else [self._checked_mask(as_operand(mask), scores)]
        if self.causal:
            masks.append(ng.less_equal(_positions(key.axes & KEY), _positions(query.axes & QUERY), BOOL))
        if masks:
            is_visible = reduce(ng.minimum, masks)
            scores = ng.where(ng.broadcast(is_visible, scores.axes), scores, MASKED)
        weights = ng.softmax(scores, KEY)
        if mask is not None:
            weights *= is_visible  # A query whose keys are all masked gets zeros, and not their mean.
        mixed = ng.dot(value, weights, KEY)
        output = ng.broadcast(self._affine("output", mixed, features), x.axes)
        return rename_axes(output, invert(renames))

    def _affine(self, role: str, x: Op, outputs: Axes) -> Op:
        """Apply one of the four projections, with its bias if there is one."""
        y = self._project(f"{role}_weight", x, outputs, self.init)
        return y if self.bias_init is None else y + self._tensor(f"{role}_bias", outputs, self.bias_init)

    def _checked_mask(self, mask: Op, scores: Op) -> Op:
        """Return the user's mask as bools, with KEY as the axis of the keys."""
        over_keys = mask if KEY in mask.axes else rename_axes(mask, {QUERY: KEY})
        if extra := over_keys.axes - scores.axes:
            remedy = "Give it only N, REC and KEY."
            raise axes_mismatch(f"the mask has the extra axis '{extra[0].name}'", {"mask": mask}, remedy)
        return ng.cast(over_keys, BOOL)
