"""Sorting. A sorted tensor is a gather at the positions that this op gives, which also differentiates it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def

from ngraph.dialects.attributes import Axis, NameAttr
from ngraph.dialects.tensor_axes.base import Named, TensorType, check_axes, tensor_syntax, type_of
from ngraph.dialects.tensor_axes.composites import CompositeOp
from ngraph.support.dtypes import I32, I64, widened

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@irdl_op_definition
class ArgsortOp(CompositeOp):
    """`axes.argsort %x along K`: the i32 positions of a stable, rising order, in which NaN goes last."""

    name = "axes.argsort"
    along = prop_def(NameAttr)
    assembly_format = tensor_syntax("%x `along` $along")

    def infer(self) -> TensorType:
        check_axes([self.along.data], type_of(self.x))
        return TensorType.of(type_of(self.x).lengths, I32)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        keys = x.values.astype(widened(x.values.dtype))
        return Named(np.argsort(keys, x.names.index(self.along.data), kind="stable"), x.names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        """A bitonic network: about log2(n)**2 / 2 rounds, in each of which all elements move at once.

        Merging runs of `size`, each element first meets its mirror image and then those `gap` away. Every
        exchange is upwards, so a partner beyond the end can be skipped, and any length will do.
        """
        f, along = build.apply, self.along.data
        axis = Axis(along, type_of(self.x).lengths[along])
        here, count = build.iota(axis, I64), build.length(axis.length, I64)

        def exchange(carried: Sequence[SSAValue]) -> list[SSAValue]:
            size, gap, keys, origins = carried
            partner = f("xor", here, f("where", f("equal", f("add", gap, gap), size), f("sub", size, 1), gap))
            partner = f("where", f("less", partner, count), partner, here)
            their_keys, their_origins = (build.gather(x, {along: partner}) for x in (keys, origins))
            they_lead = f("or", _below(build, their_keys, keys), f("less", their_origins, origins))
            they_lead = f("and", they_lead, f("not", _below(build, keys, their_keys)))
            swaps = f("xor", they_lead, f("less", partner, here))
            merged = f("equal", gap, 1)
            size, gap = (
                f("where", merged, f("add", size, size), size),
                f("where", merged, size, f("div", gap, 2)),
            )
            moved = [f("where", swaps, their_keys, keys), f("where", swaps, their_origins, origins)]
            return [f("less", f("div", size, 2), count), size, gap, *moved]

        origins = build.broadcast(build.iota(axis, I32), type_of(self.x).lengths)
        start = [build.scalar(2, I64), build.scalar(1, I64), self.x, origins]
        return build.while_loop(f("less", 1, count), start, exchange)[-1]


def _below(build: AxesBuilder, a: SSAValue, b: SSAValue) -> SSAValue:
    f = build.apply
    return f("or", f("less", a, b), f("and", f("equal", a, a), f("not_equal", b, b)))
