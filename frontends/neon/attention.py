"""Attention along REC."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import ngraph as ng
from ngraph.frontends.graph.axes import RECURRENT, Axes, Axis
from ngraph.frontends.graph.checks import flag, unmatched, whole
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.matching import inverse, renamed
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.layer import Layer
from ngraph.support.dtypes import BOOL

QUERY, KEY = Axis(name=RECURRENT), Axis(name="KEY")
MASKED = -1e30
"""Not minus infinity, which would make NaN of a step that may see nothing."""


def _positions(axes: Axes) -> Op:
    """0, 1, 2 and so on along one axis, whose length may be free: sorting is stable."""
    return ng.argsort(ng.constant(0, axes), axes[0])


class MultiHeadAttention(Layer):
    """Scaled dot-product attention. The heads share out the input's features, which the output has too."""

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
        self.num_heads = whole(num_heads, "num_heads")
        self.init, self.bias_init, self.causal = init, bias_init, flag(causal, "causal")
        self._heads, self._depth = Axis(self.num_heads), Axis()

    def __call__(self, x: Op, memory: Op | None = None, mask: Op | None = None) -> Op:
        """Each step of x attends to the steps of `memory`, by default x, where `mask` is not zero.

        A mask's REC runs over those steps. To differ between x's steps, it has REC for x's and KEY for those.
        """
        x = operand(x)
        memory = x if memory is None else operand(memory)
        for label, each in (("input", x), ("memory", memory)):
            if QUERY not in each.axes:
                remedy = "Name its time axis so with ng.map_roles."
                raise unmatched(f"attention's {label} needs the axis 'REC'", {label: each}, remedy)
        x, renames = self._as_at_first(x, x.axes.feature_axes())
        features = self._first_axes["input"]
        if not features.size or features.size % self.num_heads:
            remedy = "Give them a length that is a multiple of num_heads."
            raise unmatched(f"cannot share the features among {self.num_heads} heads", {"input": x}, remedy)
        self._depth.length = depth = features.size // self.num_heads

        split = Axes([self._heads, self._depth])
        query = self._affine("query", x, split) * (1 / math.sqrt(depth))
        key, value = (renamed(self._affine(role, memory, split), {QUERY: KEY}) for role in ("key", "value"))
        scores = ng.dot(query, key, self._depth)
        allowed = [] if mask is None else [self._mask(operand(mask), scores)]
        if self.causal:
            allowed.append(ng.less_equal(_positions(key.axes & KEY), _positions(query.axes & QUERY), BOOL))
        if allowed:
            is_seen = reduce(ng.minimum, allowed)
            scores = ng.where(ng.broadcast(is_seen, scores.axes), scores, MASKED)
        weights = ng.softmax(scores, KEY)
        if mask is not None:
            weights *= is_seen
        mixed = ng.dot(value, weights, KEY)
        return renamed(ng.broadcast(self._affine("output", mixed, features), x.axes), inverse(renames))

    def _affine(self, role: str, x: Op, outputs: Axes) -> Op:
        y = self._project(f"{role}_weight", x, outputs, self.init)
        return y if self.bias_init is None else y + self._tensor(f"{role}_bias", outputs, self.bias_init)

    def _mask(self, mask: Op, scores: Op) -> Op:
        over_keys = mask if KEY in mask.axes else renamed(mask, {QUERY: KEY})
        if extra := over_keys.axes - scores.axes:
            remedy = "Give it only N, REC and KEY."
            raise unmatched(f"the mask has the extra axis '{extra[0].name}'", {"mask": mask}, remedy)
        return ng.cast(over_keys, BOOL)
