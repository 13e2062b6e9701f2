"""An exported library's C header."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template

from ngraph.dialects.attributes import fresh_name
from ngraph.runtime.export.description import MESSAGES, Description, Error, Tensor
from ngraph.support.dtypes import BOOL, F32, F64, DType

_PLAIN = {F32: "float", F64: "double", BOOL: "bool"}


def filled(template: str, **values: object) -> str:
    return Template(Path(__file__).with_name(template).read_text(encoding="utf-8")).substitute(values)


def commented(text: object) -> str:
    """A model's names stay text: nothing in them can end a comment or a line."""
    return re.sub(r"(?<=[*/?])(?=[*/?])", " ", json.dumps(str(text))[1:-1])


def _c_type(dtype: DType) -> str:
    """One that C lacks is passed as its bits."""
    return _PLAIN.get(dtype) or f"{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"


def _identifiers(prefix: str, names: Sequence[str], taken: list[str]) -> list[str]:
    """The prefix keeps them from being keywords or macros."""
    for name in names:
        taken.append(fresh_name(re.sub(r"[^A-Za-z0-9]+", "_", f"{prefix}_{name}").rstrip("_"), taken))
    return taken[len(taken) - len(names) :]


def header(model: Description, target: str) -> str:
    taken: list[str] = []
    lengths = _identifiers("length", [symbol[1:] for symbol in model.lengths], taken)
    inputs, outputs = (
        _identifiers(prefix, [tensor.spec.name for tensor in tensors], taken)
        for prefix, tensors in (("in", model.inputs), ("out", model.outputs))
    )

    def given(name: str, y: Tensor) -> str:
        capacity, count = (_identifiers(word, [name], taken)[0] for word in ("capacity", "count"))
        return f"{_c_type(y.type.dtype)} *{name}" + f", int64_t {capacity}, int64_t *{count}" * bool(y.kept)

    leading = [f"{model.name}_context *context", *(f"int64_t {name}" for name in lengths)]
    parameters = [
        *leading,
        *(f"const {_c_type(x.type.dtype)} *{name}" for name, x in zip(inputs, model.inputs, strict=True)),
        *map(given, outputs, model.outputs),
    ]
    meanings = [
        *(f"the length {symbol[1:]}" for symbol in model.lengths),
        *(x.spec for x in (*model.inputs, *model.outputs)),
    ]
    macro = model.name.upper()
    return filled(
        "library.h",
        name=model.name,
        NAME=macro,
        target=target,
        longest=model.longest,
        outputs=len(model.outputs),
        rank=max([1, *(len(y.type.shape) for y in model.outputs)]),
        errors=",\n".join(
            f"  /* {MESSAGES[code]} */\n  {macro}_{code.name} = {code.value}" for code in Error
        ),
        tensors="".join(
            f" *   {name}: {commented(meaning)}\n"
            for name, meaning in zip((*lengths, *inputs, *outputs), meanings, strict=True)
        ),
        parameters=",\n    ".join(parameters),
        leading=", ".join(leading),
    )
