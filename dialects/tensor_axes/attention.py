"""Attention: the mean of some values, weighted by a softmax of scores.

The scores are an operand, so any formula may give them: a dot of queries and keys with a scale, a soft cap, a
bias or a mask. Heads that share their keys are only an axis that the keys lack.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import operand_def, opt_operand_def, opt_prop_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import scalars
from ngraph.dialects.attributes import Axis, LengthAttr, NameAttr, NamesAttr
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, evaluate
from ngraph.dialects.tensor_axes.base import (
    Named,
    TensorType,
    check_axes,
    tensor_syntax,
    type_of,
    union,
    without,
)
from ngraph.dialects.tensor_axes.composites import CompositeOp, SoftmaxOp
from ngraph.support.dtypes import F64, FLOATS, I64
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


class Band(NamedTuple):
    """The keys that each query sees: query i sees key j if `lowest <= j - i <= highest`.

    A bound of None is no bound. Causal attention has a `highest`, and a sliding window adds a `lowest`.
    """

    queries: str
    lowest: Length | None = None
    highest: Length | None = None

    def slacks(self, diagonal: Length) -> list[Length]:
        """Return the numbers that are all at least zero where `j - i` is `diagonal`, if i sees j."""
        slacks = []
        if self.lowest is not None:
            slacks.append(diagonal - self.lowest)
        if self.highest is not None:
            slacks.append(self.highest - diagonal)
        return slacks

    def shifted(self, offset: Length) -> Band:
        """Return the band for a numbering of queries and keys in which `j - i` is larger by an offset."""
        lowest, highest = (None if bound is None else bound + offset for bound in (self.lowest, self.highest))
        return Band(self.queries, lowest, highest)

    def properties(self) -> dict[str, Attribute]:
        bounds = {"lowest": self.lowest, "highest": self.highest}
        given = {name: LengthAttr(bound) for name, bound in bounds.items() if bound is not None}
        return {"queries": NameAttr(self.queries), **given} if given else {}

    def masked(self, build: AxesBuilder, scores: SSAValue, keys: str) -> SSAValue:
        """Return the scores with -inf outside the band."""
        lengths = type_of(scores).lengths
        key, query = (build.expr(build.iota(Axis(name, lengths[name]), I64)) for name in (keys, self.queries))
        masked = build.expr(scores)
        if self.lowest is not None:
            masked = where(key - query >= build.length(self.lowest, I64), masked, -np.inf)
        if self.highest is not None:
            masked = where(key - query <= build.length(self.highest, I64), masked, -np.inf)
        return build.reorder(masked.value, type_of(scores).names)


@op_definition
class AttentionOp(CompositeOp):
    """The sum of some values along an axis of keys, weighted by the softmax of some scores along it.

    Example: `axes.attention %scores, %values over K safe band Q from -127 to 0`

    With `band`, query i sees only the keys j for which `j - i` lies within the bounds, of which either may be
    left out. A key outside has the score -inf, and its value need not be read. If all of a query's scores
    are -inf, its weights are NaN, or with `safe` zeros. With `lenient`, any weight that is NaN becomes zero.
    `times %factors`, after the values, multiplies the weights, as dropout does.
    """

    name = "axes.attention"
    x = operand_def(TensorType)
    values = operand_def(TensorType)
    factors = opt_operand_def(TensorType)
    over = prop_def(NameAttr)
    safe = opt_prop_def(UnitAttr)
    lenient = opt_prop_def(UnitAttr)
    queries = opt_prop_def(NameAttr)
    lowest = opt_prop_def(LengthAttr)
    highest = opt_prop_def(LengthAttr)
    assembly_format = tensor_syntax(
        "%x `,` %values (`times` %factors^)? `over` $over (`safe` $safe^)? (`lenient` $lenient^)? "
        "(`band` $queries^)? (`from` $lowest^)? (`to` $highest^)?"
    )

    @property
    def band(self) -> Band | None:
        if self.queries is None:
            return None
        lowest, highest = (None if bound is None else bound.data for bound in (self.lowest, self.highest))
        return Band(self.queries.data, lowest, highest)

    def infer(self) -> TensorType:
        scores, values, *factors = self.input_types
        check_axes([self.over.data], values)
        check_axes(list(union(factors)), scores)
        check_axes([self.over.data, *([self.queries.data] if self.queries else [])], scores)
        if (self.queries is None) != (self.lowest is None and self.highest is None):
            raise VerifyException("a band needs an axis of queries, and a bound")
        dtype = scalars.common_dtype([type.dtype for type in self.input_types], FLOATS)
        return TensorType.of(without(union(self.input_types), [self.over.data]), dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        scores, values, *factors = inputs
        keys = self.over.data
        x = scores.values.astype(F64)
        if band := self.band:
            key, query = (
                Named(np.arange(x.shape[scores.names.index(name)]), (name,)).aligned(scores.names)
                for name in (keys, band.queries)
            )
            lowest = -np.inf if band.lowest is None else evaluate(band.lowest, lengths)
            highest = np.inf if band.highest is None else evaluate(band.highest, lengths)
            x = np.where((key - query >= lowest) & (key - query <= highest), x, -np.inf)
        weights = SoftmaxOp.of_array(x, scores.axes([keys]), is_safe=bool(self.safe))
        if self.lenient:
            weights = np.where(np.isnan(weights), 0, weights)
        for each in factors:
            weights = weights * each.aligned(scores.names)

        numbers = {name: number for number, name in enumerate(union(self.input_types))}
        weight_axes, value_axes, result_axes = (
            [numbers[name] for name in names] for names in (scores.names, values.names, self.type.names)
        )
        y = np.einsum(weights, weight_axes, values.values.astype(F64), value_axes, result_axes, optimize=True)
        return Named(np.asarray(y), self.type.names)

    def weights(self, build: AxesBuilder) -> SSAValue:
        """Build the weight of each value, before any factors."""
        scores = self.band.masked(build, self.x, self.over.data) if self.band else self.x
        flags = {"safe": UnitAttr()} if self.safe else {}
        weights = build.expr(build.make(SoftmaxOp, [scores], over=NamesAttr((self.over.data,)), **flags))
        return (where(weights != weights, 0, weights) if self.lenient else weights).value

    def _scaled(self, build: AxesBuilder, x: SSAValue) -> SSAValue:
        return x if self.factors is None else build.apply("mul", x, self.factors)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        return build.dot(self._scaled(build, self.weights(build)), self.values, [self.over.data])

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        scores, values, *_ = self.input_types
        weights = self.weights(build)
        if position == 1:
            rows = list(without(self.type.lengths, values.names))
            return build.dot(self._scaled(build, weights), cotangent, rows)
        features = list(without(self.type.lengths, scores.names))
        by_weight = build.dot(cotangent, self.values, features)
        if position == 2:
            return build.apply("mul", weights, by_weight)
        # The weighted mean of those cotangents is also this shorter sum, which needs no pass over the keys.
        mean = build.reduce("sum", build.apply("mul", cotangent, self.result), features)
        return (build.expr(weights) * (build.expr(self._scaled(build, by_weight)) - mean)).value
