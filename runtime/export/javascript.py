"""The ES module that loads and runs an exported WebAssembly model, and its type declarations."""

import json

from ngraph.dialects.symbolic.lengths import as_variable
from ngraph.runtime.export.description import Description, Error, Tensor
from ngraph.runtime.export.header import commented, filled
from ngraph.support.dtypes import F32, F64, DType

_FUNCTIONS = ("sin", "cos", "atan", "exp", "log", "tanh", "pow", "erf", "fmod")
LIBM = [name + suffix for name in _FUNCTIONS for suffix in ("", "f")]
"""What the module gives the code."""


def array_name(dtype: DType) -> str:
    bits = 8 * dtype.itemsize
    kind = "Float" if dtype in (F32, F64) else "Big" * (bits == 64) + ("Int" if dtype.kind == "i" else "Uint")
    return f"{kind}{bits}Array"


def module(model: Description, weight_bytes: int) -> str:
    def described(x: Tensor) -> dict[str, object]:
        shape = [n if isinstance(n, int) else as_variable(n) for n in x.type.shape]
        facts = {"name": x.spec.name, "text": str(x.spec), "array": array_name(x.type.dtype), "shape": shape}
        return {**facts, "isMeasured": bool(x.kept)}

    facts = {
        "inputs": [*map(described, model.inputs)],
        "outputs": [*map(described, model.outputs)],
        "lengths": model.lengths,
        "rank": model.highest_rank + 1,
        "weightBytes": weight_bytes,
        "errors": {code.name: code.value for code in Error},
    }
    return filled("module.mjs", name=model.name, model=json.dumps(facts).replace("<", "\\u003c"))


def declarations(model: Description) -> str:
    def member(x: Tensor, may_be_bare: bool) -> str:
        array = array_name(x.type.dtype)
        bare = f" | {array}" * (may_be_bare and isinstance(x.type.size, int))
        return f"  /** {commented(x.spec)} */\n  {json.dumps(x.spec.name)}: Tensor<{array}>{bare};\n"

    inputs, outputs = (member(x, True) for x in model.inputs), (member(y, False) for y in model.outputs)
    return filled("module.d.mts", inputs="".join(inputs), outputs="".join(outputs))
