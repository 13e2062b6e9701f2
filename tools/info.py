"""`ngraph info`, which describes a model without compiling it."""

import re
from collections import Counter

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import location_prefix
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.walking import nested_ops
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import describe
from ngraph.support.arrays import kind_of
from ngraph.support.tables import format_table
from ngraph.support.terminal import printable
from ngraph.support.units import format_si

_OPERATOR_OF_SOURCE = re.compile(r"(?s).*\(([^()]+)\): ")
"""An importer ends an op's location with the operator or the layer that it came from."""


def describe_model(model: Model) -> str:
    parts = [_signature(model)]
    if isinstance(model.general, Program):
        parts += [_operators(model.general), _weights(model.general)]
    else:
        parts.append(f"To list its operators and weights, give --shape, because {model.general}")
    return printable("\n\n".join(parts))


def _signature(model: Model) -> str:
    rows = [["", "Name", "Type"]]
    for role, specs in (("input", model.inputs), ("output", model.outputs)):
        for spec in specs:
            kind = "" if spec.kind == "tensor" else f"{spec.kind} of "
            rows.append([role, printable(spec.name), kind + printable(describe(spec.dtype, spec.shape))])
    return format_table(rows, figures=())


def _operators(program: Program) -> str:
    """Count the model's own nodes that compute something, or else the ops of its IR."""
    operators: dict[object, str] = {}
    for op in nested_ops(program.function):
        if isinstance(op, axes.TensorOp) and op.operands:
            node = _OPERATOR_OF_SOURCE.fullmatch(location_prefix(op))
            operators[node[0] if node else op] = node[1] if node else op.name
    counts = [[printable(name), f"{count:,}"] for name, count in Counter(operators.values()).most_common()]
    return format_table([["Operator", "Count"], *counts, ["Total", f"{len(operators):,}"]], figures={1})


def _weights(program: Program) -> str:
    ops = nested_ops(program.function)
    types = list({op.key.data: op.type for op in ops if isinstance(op, axes.WeightOp)}.values())
    # An importer writes a small weight into the IR itself.
    constants = [op.type for op in ops if isinstance(op, axes.ConstantOp) and not op.is_splat]
    types += [type for type in constants if kind_of(type.dtype) == "f"]
    groups: dict[str, list[tuple[int, int]]] = {}
    for type in types:
        count = evaluate(type.size, {})
        groups.setdefault(type.dtype.name, []).append((count, count * type.dtype.itemsize))
    for variable in program.state:
        groups.setdefault(f"{variable.dtype.name} variables", []).append((variable.size, variable.nbytes))
    groups["Total"] = [sizes for group in groups.values() for sizes in group]

    rows = [["Weights", "Tensors", "Elements", "Bytes"]]
    for name, group in groups.items():
        elements = sum(count for count, _ in group)
        size = sum(size for _, size in group)
        rows.append([name, f"{len(group):,}", f"{elements:,}", format_si(size, "B")])
    return format_table(rows, figures={1, 2, 3})
