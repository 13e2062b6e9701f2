"""Translating a layer on 16-bit floats, so that no sum, count, square or scale is held in 16 bits."""

from collections.abc import Callable
from dataclasses import replace

from ngraph.frontends.keras.call import Call, MaskedTensor
from ngraph.frontends.keras.structure import CELLS
from ngraph.frontends.positional import dtype_of
from ngraph.support.dtypes import F32, HALVES, DType, kind_of


def translate_in_f32(call: Call, translate: Callable[[Call], list[MaskedTensor]]) -> list[MaskedTensor]:
    """Translate a call with its 16-bit inputs widened to f32, and round each of its results once."""
    half_type = _half_type(call)
    if half_type is None:
        return translate(call)
    named = call.build.named
    layer = call.layer

    def widen(x: MaskedTensor) -> MaskedTensor:
        return MaskedTensor(named.widen(x.value), x.mask)

    widened = call.arguments.map(MaskedTensor, widen)
    results = translate(replace(call, arguments=widened, half_type=half_type))

    result_type = half_type
    # An activation that is a layer has its own dtype policy, as a last softmax in f32 does.
    # `CELLS` has the recurrent layers, whose activation is within a step and does not give the result.
    if "activation" in layer.sublayers and layer.builtin_class not in CELLS:
        result_type = layer.sublayers["activation"].dtype or half_type

    def narrow(y: MaskedTensor) -> MaskedTensor:
        # Only f32 results stand for 16-bit ones. Any other, such as a boolean, keeps its type.
        if dtype_of(y.value) != F32:
            return y
        return MaskedTensor(named.convert(y.value, result_type), y.mask)

    return [narrow(y) for y in results]


def _half_type(call: Call) -> DType | None:
    """Return the 16-bit type of a layer's policy, or else that of all its float inputs, if there is one."""
    if not call.layer.is_op and call.layer.dtype is not None:
        return call.layer.dtype if call.layer.dtype in HALVES else None
    dtypes = {dtype_of(x.value) for x in call.arguments.all(MaskedTensor)}
    floats = {dtype for dtype in dtypes if kind_of(dtype) == "f"}
    return floats.pop() if len(floats) == 1 and floats.issubset(HALVES) else None
