"""The types of the layout level."""

from xdsl.dialects.builtin import IntegerType, Signedness, bf16, f16, f32, f64, i1
from xdsl.ir import Attribute, Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.tensors import NamedTensorType, parse_dtype
from ngraph.support.dtypes import BF16, BOOL, BY_NAME, F16, F32, F64, HALVES, NAMES, DType


@irdl_attr_definition
class TensorType(NamedTensorType):
    """A tensor in memory: dense, and row-major in the order listed.

    The list is the layout. A blocked axis is two entries, padded to whole blocks: 100 columns packed
    for 16-wide tiles are `<panel:7, F:784, lane:16, f32>`.
    """

    name = "kernels.tensor"


@irdl_attr_definition
class BufferType(Data[DType], TypeAttribute):
    """A tensor as an outlined kernel sees it: flat memory, such as `!kernels.buffer<f32>`, with one index."""

    name = "kernels.buffer"

    @property
    def dtype(self) -> DType:
        return self.data

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> DType:
        with parser.in_angle_brackets():
            return parse_dtype(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{NAMES[self.data]}>")


def type_of(value: SSAValue) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def _integer_type(dtype: DType) -> IntegerType:
    """Return MLIR's type for an integer dtype. Signed integers use the signless types, such as `i32`."""
    signedness = Signedness.SIGNLESS if dtype.kind == "i" else Signedness.UNSIGNED
    return IntegerType(8 * dtype.itemsize, signedness)


SCALAR_TYPES: dict[DType, Attribute] = {
    F16: f16,
    BF16: bf16,
    F32: f32,
    F64: f64,
    BOOL: i1,
    **{dtype: _integer_type(dtype) for dtype in BY_NAME.values() if dtype.kind in "iu"},
}
"""The builtin type that a scalar of each dtype has inside a kernel."""
_DTYPES = {type: dtype for dtype, type in SCALAR_TYPES.items()}


def dtype_of(value: SSAValue) -> DType:
    """Return the element type of a scalar, a tensor or a buffer."""
    if isinstance(value.type, NamedTensorType | BufferType):
        return value.type.dtype
    return scalar_dtype(value)


def scalar_dtype(value: SSAValue) -> DType:
    """Return the dtype of a value, after checking that it is a scalar."""
    if value.type not in _DTYPES:
        raise VerifyException(f"{value.type} is not a scalar type")
    return _DTYPES[value.type]


def arithmetic_dtype(value: SSAValue) -> DType:
    """Return the dtype of a scalar, after checking that kernels can do arithmetic in it."""
    dtype = scalar_dtype(value)
    if dtype in HALVES:
        raise VerifyException(f"cannot compute in {NAMES[dtype]}; cast to f32 first")
    return dtype
