"""Finds the narrow tensors behind a product's operands, which a microkernel can read as they are."""

from collections.abc import Collection

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.halves import Narrower
from ngraph.support.dtypes import BYTES, DType, accumulator_of
from ngraph.transforms.axes.analysis.products import Product, is_matrix_product
from ngraph.transforms.axes.editing import builder_at


def narrow_operands(module: ModuleOp, dtypes: Collection[DType], in_groups: bool = False) -> None:
    """Make each dot or convolution read the tensors of these types that both its operands were widened from.

    With `in_groups`, a summed axis is padded with zeros if none has whole groups for a CPU's microkernel.

    The result keeps its type. Such a mixed op does not verify at the axes level, so the calling pass must
    replace it.
    """
    ops = list(axes.tensor_ops(module))
    cast_sources = {op.input_types[0].dtype for op in ops if isinstance(op, axes.CastOp)}
    for op in ops:
        if not isinstance(op, Product):
            continue
        wide = op.input_types[0].dtype
        candidates = [x for x in dtypes if x in cast_sources and x != wide and accumulator_of(x) == wide]
        build = builder_at(InsertPoint.before(op), op)
        operands = _narrowed(op, candidates, build)
        if operands is None:
            continue
        if in_groups and is_matrix_product(op):
            operands = _padded_to_groups(op, operands, build)
        op.operands = operands


def _narrowed(op: Product, dtypes: list[DType], build: AxesBuilder) -> list[SSAValue] | None:
    """Return a product's operands in one of some types, or None. Bytes may differ in sign."""
    left, right = ([Narrower(build, dtype).narrow(x) for dtype in dtypes] for x in op.operands)
    for a in filter(None, left):
        for b in filter(None, reversed(right)):
            if type_of(a).dtype == type_of(b).dtype or type_of(a).dtype in BYTES:
                return [a, b]
    return None


def _padded_to_groups(op: Product, operands: list[SSAValue], build: AxesBuilder) -> list[SSAValue]:
    group = op.type.dtype.itemsize // type_of(operands[0]).dtype.itemsize
    lengths = {name: type_of(operands[0]).lengths[name] for name in op.over.data}
    if not lengths or any(length % group == 0 for length in lengths.values()):
        return operands
    longest = max(lengths, key=lambda name: size_hint(lengths[name]))
    return [build.pad(x, longest, 0, -type_of(x).lengths[longest] % group, 0) for x in operands]
