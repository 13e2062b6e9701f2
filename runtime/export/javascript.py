"""The ES module that loads and runs an exported WebAssembly model, and its TypeScript declarations."""

import json

from ngraph.dialects.symbolic.lengths import as_variable
from ngraph.runtime.export.description import ErrorCode, ExportedModel, ExportedTensor
from ngraph.runtime.export.templates import escape_for_comment, fill_template
from ngraph.support.dtypes import F32, F64, DType

_MATH_FUNCTIONS = ("sin", "cos", "atan", "exp", "log", "tanh", "pow", "erf", "fmod")
LIBM = [name + suffix for name in _MATH_FUNCTIONS for suffix in ("", "f")]
"""The C math functions that the WebAssembly code may import. module.mjs supplies them."""


def array_name(dtype: DType) -> str:
    """Return JavaScript's typed array for a dtype. A type such as f16 is passed as its bits."""
    bits = 8 * dtype.itemsize
    if dtype in (F32, F64):
        return f"Float{bits}Array"
    kind = "Int" if dtype.kind == "i" else "Uint"
    return f"Big{kind}64Array" if bits == 64 else f"{kind}{bits}Array"


def es_module(model: ExportedModel, weight_bytes: int) -> str:
    """Return the template module.mjs, with the model's description as its constant `MODEL`."""
    description = {
        "inputs": [_describe_tensor(tensor) for tensor in model.inputs],
        "outputs": [_describe_tensor(tensor) for tensor in model.outputs],
        "lengths": model.dimensions,
        "rank": model.max_rank + 1,  # The length of a buffer for shapes, which must not be empty.
        "weightBytes": weight_bytes,
        "errors": {code.name: code.value for code in ErrorCode},
    }
    # With `<` escaped, a name such as "</script>" cannot end a script that is inlined in a page.
    literal = json.dumps(description).replace("<", "\\u003c")
    return fill_template("module.mjs", name=model.name, model=literal)


def _describe_tensor(tensor: ExportedTensor) -> dict[str, object]:
    """Describe a tensor. Each length in its shape is a number, a symbol, or None if it is an expression."""
    return {
        "name": tensor.spec.name,
        "text": str(tensor.spec),
        "array": array_name(tensor.type.dtype),
        "shape": [length if isinstance(length, int) else as_variable(length) for length in tensor.type.shape],
        "isMeasured": bool(tensor.kept),  # This says whether its shape depends on the data.
    }


def type_declarations(model: ExportedModel) -> str:
    """Return the template module.d.mts, with a member for each input and output."""
    # An input with a static size has no dynamic dimension to tell, so a bare array will do.
    inputs = [_member(tensor, may_omit_shape=isinstance(tensor.type.size, int)) for tensor in model.inputs]
    outputs = [_member(tensor, may_omit_shape=False) for tensor in model.outputs]
    return fill_template("module.d.mts", inputs="".join(inputs), outputs="".join(outputs))


def _member(tensor: ExportedTensor, may_omit_shape: bool) -> str:
    array = array_name(tensor.type.dtype)
    type = f"Tensor<{array}> | {array}" if may_omit_shape else f"Tensor<{array}>"
    return f"  /** {escape_for_comment(tensor.spec)} */\n  {json.dumps(tensor.spec.name)}: {type};\n"
