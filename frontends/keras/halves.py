"""Translating a layer on 16-bit floats, so that no sum, count, square or scale is held in 16 bits."""

from collections.abc import Callable
from dataclasses import replace

from ngraph.frontends.keras.call import Call, Flow
from ngraph.frontends.keras.structure import CELLS
from ngraph.frontends.positional import dtype_of
from ngraph.support.dtypes import F32, HALVES, DType, kind_of


def translate_in_f32(call: Call, translate: Callable[[Call], list[Flow]]) -> list[Flow]:
    """Translate a call with its inputs widened, and round each of its results once."""
    named, dtype = call.build.named, _half_type(call)
    if dtype is None:
        return translate(call)
    arguments = call.arguments.map(Flow, lambda flow: Flow(named.widen(flow.value), flow.mask))
    results = translate(replace(call, arguments=arguments, half_type=dtype))
    # An activation that is a layer has its own policy, as a last softmax in f32 does.
    if "activation" in call.layer.parts and call.layer.kind not in CELLS:
        dtype = call.layer.parts["activation"].dtype or dtype
    return [Flow(named.convert(y.value, dtype), y.mask) if dtype_of(y.value) == F32 else y for y in results]


def _half_type(call: Call) -> DType | None:
    """Return the 16-bit type of a layer's policy, or else that of all its float inputs, if there is one."""
    dtypes = {dtype_of(flow.value) for flow in call.arguments.all(Flow)}
    floats = {dtype for dtype in dtypes if kind_of(dtype) == "f"}
    if not call.layer.operator.startswith(("ops.", "tf.")) and call.layer.dtype is not None:
        floats = {call.layer.dtype}
    return floats.pop() if len(floats) == 1 and floats.issubset(HALVES) else None
