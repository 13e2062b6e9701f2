"""Multi-head attention along the time axis, REC."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

import ngraph as ng
from ngraph.frontends.graph.axes import RECURRENT, Axes, Axis
from ngraph.frontends.graph.checks import axes_mismatch, checked_flag, checked_int
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.matching import invert, rename_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.arguments import positive, up_to_one
from ngraph.frontends.neon.layer import Layer, apply_to_parts
from ngraph.support.dtypes import BOOL, widened

QUERY = Axis(name=RECURRENT)
"""The time axis of the queries. Axes are equal by name, so this stands for any input's REC."""
KEY = Axis(name="KEY")
"""The memory's time axis, renamed so that the scores can have both."""
ROTARY_BASE = 10_000.0
"""The usual base of the rotary frequencies, which `rotary=True` stands for."""


def _checked_rotary_base(rotary: Any) -> float | None:
    if isinstance(rotary, bool | np.bool_):
        return ROTARY_BASE if rotary else None
    return positive(rotary, "rotary, unless it is True or False,")


def _rotate(x: Op, depth: Axis, pair_count: int, base: float) -> Op:
    """Turn each pair of features, which has one in each half of `depth`, by its step's angle."""
    half = Axis(2)
    pair = Axis(pair_count)
    dtype = widened(x.dtype)
    frequencies = ng.constant(base ** (-np.arange(pair_count) / pair_count), pair, dtype)
    (steps,) = x.axes & QUERY
    angles = ng.arange(steps, dtype) * frequencies
    signed_sines = ng.sin(angles) * ng.constant([-1, 1], half, dtype)

    def turn(pairs: Op) -> Op:
        swapped = ng.slice_along_axis(pairs, half, slice(None, None, -1))
        return pairs * ng.cos(angles) + swapped * signed_sines

    return apply_to_parts(turn, x, depth, Axes([half, pair]))


class MultiHeadAttention(Layer):
    """Multi-head scaled dot-product attention along REC. The output has the input's axes.

    num_heads: the number of heads, among which the input's features are divided.
    init: the initialiser for the query, key, value and output projections.
    bias_init: the initialiser for their biases, or None for no biases.
    causal: whether each step attends only to itself and to earlier steps.
    rotary: whether to give the queries and the keys rotary positions, or the base of their frequencies.
    keep: the probability with which dropout keeps each attention weight. Inference keeps them all.
    """

    def __init__(
        self,
        num_heads: int,
        init: Any,
        bias_init: Any = None,
        causal: bool = False,
        *,
        rotary: bool | float = False,
        keep: float = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.num_heads = checked_int(num_heads, "num_heads")
        self.init = init
        self.bias_init = bias_init
        self.causal = checked_flag(causal, "causal")
        self.keep = up_to_one(keep, "keep")
        self._rotary_base = _checked_rotary_base(rotary)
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
        is_self_attention = memory is x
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
        if self._rotary_base is not None and depth % 2:
            remedy = "Give the features a length that is a multiple of twice num_heads."
            raise axes_mismatch(f"rotary positions need an even depth, not {depth}", {"input": x}, remedy)
        self._depth.length = depth

        head_axes = Axes([self._heads, self._depth])
        query = self._affine("query", x, head_axes)
        key = self._affine("key", memory, head_axes)
        value = self._affine("value", memory, head_axes)
        if self._rotary_base is not None:
            query = _rotate(query, self._depth, depth // 2, self._rotary_base)
            key = _rotate(key, self._depth, depth // 2, self._rotary_base)
        key = rename_axes(key, {QUERY: KEY})
        value = rename_axes(value, {QUERY: KEY})
        mixed = self._attend(query, key, value, mask, is_self_attention)
        output = ng.broadcast(self._affine("output", mixed, features), x.axes)
        return rename_axes(output, invert(renames))

    def _attend(self, query: Op, key: Op, value: Op, mask: Op | None, is_self_attention: bool) -> Op:
        """Return the weighted mean of the values that each query may see."""
        masks = [] if mask is None else [self._checked_mask(as_operand(mask), query.axes | key.axes)]
        options: dict[str, Any] = {}
        if self.causal and is_self_attention:
            options["causal_axis"] = QUERY
        elif self.causal:
            # `causal_axis` aligns the last steps of two sequences, but this layer aligns their first.
            (key_steps,) = key.axes & KEY
            (query_steps,) = query.axes & QUERY
            masks.append(ng.less_equal(ng.arange(key_steps), ng.arange(query_steps), BOOL))
        if masks:
            options["mask"] = reduce(ng.minimum, masks)
        if self.keep < 1 and not Layer.inference_mode:
            options["dropout"] = 1 - self.keep
        mixed = ng.attention(query, key, value, self._depth, KEY, **options)
        if "dropout" in options:
            mixed.metadata["dropout"] = self  # By this, loop_eval knows a graph that was built for training.
        return mixed

    def _affine(self, role: str, x: Op, outputs: Axes) -> Op:
        """Apply one of the four projections, with its bias if there is one."""
        y = self._project(f"{role}_weight", x, outputs, self.init)
        return y if self.bias_init is None else y + self._tensor(f"{role}_bias", outputs, self.bias_init)

    def _checked_mask(self, mask: Op, allowed: Axes) -> Op:
        """Return the user's mask as bools, with KEY as the axis of the keys."""
        over_keys = mask if KEY in mask.axes else rename_axes(mask, {QUERY: KEY})
        if extra := over_keys.axes - allowed:
            remedy = "Give it only N, REC and KEY."
            raise axes_mismatch(f"the mask has the extra axis '{extra[0].name}'", {"mask": mask}, remedy)
        return ng.cast(over_keys, BOOL)
