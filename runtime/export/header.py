"""The C header of an exported library, made from the template library.h."""

import re

from ngraph.dialects.attributes import fresh_name
from ngraph.runtime.export.description import MESSAGES, ErrorCode, ExportedModel
from ngraph.runtime.export.templates import escape_for_comment, fill_template
from ngraph.support.dtypes import BOOL, F32, F64, DType

_BUILTIN_TYPES = {F32: "float", F64: "double", BOOL: "bool"}


def c_header(model: ExportedModel, target_name: str) -> str:
    """Return the template library.h, with the model's parameters and error codes filled in."""
    taken: list[str] = []

    def identifier(prefix: str, name: str) -> str:
        """Return a new C identifier for a name. The prefix keeps it from being a keyword or a macro."""
        sanitized = re.sub(r"[^A-Za-z0-9]+", "_", f"{prefix}_{name}").rstrip("_")
        taken.append(fresh_name(sanitized, taken))
        return taken[-1]

    # `run` and `output_shape` both start with the context and the dynamic dimensions.
    leading = [f"{model.name}_context *context"]
    meanings: dict[str, object] = {}
    for symbol in model.dimensions:
        dimension = symbol.removeprefix("?")
        name = identifier("length", dimension)
        leading.append(f"int64_t {name}")
        meanings[name] = f"the length {dimension}"

    parameters = list(leading)
    for tensor in model.inputs:
        name = identifier("in", tensor.spec.name)
        parameters.append(f"const {_c_type(tensor.type.dtype)} *{name}")
        meanings[name] = tensor.spec
    for tensor in model.outputs:
        name = identifier("out", tensor.spec.name)
        parameter = f"{_c_type(tensor.type.dtype)} *{name}"
        # An output with a data-dependent shape also takes the room that the caller has for it, and a place
        # for the number of its elements.
        if tensor.kept:
            parameter += f", int64_t {identifier('capacity', name)}, int64_t *{identifier('count', name)}"
        parameters.append(parameter)
        meanings[name] = tensor.spec

    macro_prefix = model.name.upper()
    enumerators = [
        f"  /* {MESSAGES[code]} */\n  {macro_prefix}_{code.name} = {code.value}" for code in ErrorCode
    ]
    output_ranks = [len(tensor.type.shape) for tensor in model.outputs]
    return fill_template(
        "library.h",
        name=model.name,
        NAME=macro_prefix,
        target=target_name,
        longest=model.max_length,
        outputs=len(model.outputs),
        rank=max([1, *output_ranks]),  # C has no arrays of length 0.
        errors=",\n".join(enumerators),
        tensors="".join(f" *   {name}: {escape_for_comment(text)}\n" for name, text in meanings.items()),
        parameters=",\n    ".join(parameters),
        leading=", ".join(leading),
    )


def _c_type(dtype: DType) -> str:
    """Return the C type of an element. A type that C lacks, such as f16, is passed as its bits."""
    if dtype in _BUILTIN_TYPES:
        return _BUILTIN_TYPES[dtype]
    bits = 8 * dtype.itemsize
    return f"int{bits}_t" if dtype.kind == "i" else f"uint{bits}_t"
