"""The ops by which a kernel reads and writes single elements of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue
from xdsl.irdl import (
    operand_def,
    prop_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import (
    IndicesAttr,
)
from ngraph.dialects.kernels.body import BodyOp
from ngraph.dialects.kernels.types import (
    SCALAR_TYPES,
    BufferType,
    TensorType,
    dtype_of,
    scalar_dtype,
)
from ngraph.dialects.symbolic.lengths import Length, size_hint, stride
from ngraph.dialects.symbolic.ranges import linearize
from ngraph.dialects.text.syntax import syntax
from ngraph.support.dtypes import NAMES
from ngraph.support.third_party.xdsl_ops import op_definition

IRREGULAR_STRIDE = 2**62
"""A huge stand-in for the stride of an access that moves by no fixed step, so that such axes rank last."""


class AccessOp(BodyOp):
    """The base of a read or a write of one element. `at` has an index for each axis, or one for a buffer."""

    at = prop_def(IndicesAttr)

    @property
    def tensor(self) -> SSAValue:
        """The tensor or buffer that is accessed, which is the last operand of both a read and a write."""
        return self.operands[-1]

    def indices(self) -> Sequence[Length]:
        return self.at.data

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        self.at = IndicesAttr(tuple(map(change, self.at.data)))

    @property
    def offset(self) -> Length:
        """The element's position in the tensor's memory, counted in elements."""
        type = self.tensor.type
        if isinstance(type, TensorType):
            return linearize(self.at.data, type.shape)
        return self.at.data[0]

    def stride_hint(self, axis: str) -> int:
        """Return a size hint for this access's stride along an axis, in elements, for ranking axes.

        The result is never negative, and is huge if the stride varies.
        """
        step = stride(self.offset, axis)
        return IRREGULAR_STRIDE if step is None else abs(size_hint(step))

    def check_access(self, element: SSAValue) -> None:
        """Verify the number of indices, and the type of the `element` that is read or written."""
        type = self.tensor.type
        rank = len(type.shape) if isinstance(type, TensorType) else 1
        if len(self.at.data) != rank:
            raise VerifyException(
                f"needs one index for each axis, which is {rank}, but has {len(self.at.data)}"
            )
        if scalar_dtype(element) != dtype_of(self.tensor):
            raise VerifyException(f"the tensor holds {NAMES[dtype_of(self.tensor)]}, not {element.type}")


@op_definition
class ReadOp(AccessOp):
    """A read of one element of a tensor or a buffer.

    Example: `kernels.read %x[N, 2*H + R] : f32`
    """

    name = "kernels.read"
    source = operand_def(TensorType | BufferType)
    result = result_def()
    assembly_format = syntax("%source `` $at attr-dict `:` type($result)")

    @staticmethod
    def of(tensor: SSAValue, indices: Sequence[Length]) -> ReadOp:
        properties = {"at": IndicesAttr(tuple(indices))}
        return ReadOp.create(
            operands=[tensor], result_types=[SCALAR_TYPES[dtype_of(tensor)]], properties=properties
        )

    def check(self) -> None:
        self.check_access(self.result)


@op_definition
class WriteOp(AccessOp):
    """A write of one element of a buffer, or of one of the kernel's own results.

    Example: `kernels.write %v to %out[N, H]`
    """

    name = "kernels.write"
    value = operand_def()
    destination = operand_def(TensorType | BufferType)
    assembly_format = syntax("%value `to` %destination `` $at attr-dict")

    @staticmethod
    def of(value: SSAValue, tensor: SSAValue, indices: Sequence[Length]) -> WriteOp:
        return WriteOp.create(operands=[value, tensor], properties={"at": IndicesAttr(tuple(indices))})

    def check(self) -> None:
        self.check_access(self.value)
        # A kernel's results are its body's arguments. A buffer is instead a parameter of the function.
        if isinstance(self.tensor.type, TensorType) and self.tensor.owner is not self.kernel.body.block:
            raise VerifyException("a kernel may write only its own results")
