"""A computation's program, whose state belongs to a transformer, as a model that stands alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.functions import NAME, UPDATES, argument_names, functions, naming, updates
from ngraph.runtime.memory import bytes_of
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec
from ngraph.support.dtypes import CODED, Array
from ngraph.transforms.rewriting import remove_dead_ops


def snapshot(
    program: Program,
    free: Program | None,
    values: Sequence[Array],
    inputs: Sequence[str],
    outputs: Sequence[tuple[str, bool]],
    trains: bool,
) -> Model:
    """`free` is the same with its batch length left free, and `values` are those of their state.

    Each output has a name, and says whether it has a value. One that `trains` must go on bit for bit, so
    it keeps both programs, and all its variables: folding weights together would round otherwise.
    """
    value_of = dict(zip(map(id, program.state), values, strict=True))
    labels, nesting = _distinct(name for name, _ in outputs), [has_value for _, has_value in outputs]
    results = list(compress(labels, nesting))
    weights: dict[str, Array] = {}

    def alone(part: Program) -> Program:
        module = without_prints(part).module.clone()
        (function,) = functions(module)
        for op in function.walk():
            op.attributes.pop(axes.PLACEMENT, None)
            if isinstance(op, axes.WeightOp):
                op.key = _stored(weights, op.key.data, part.weights[op.key.data])
        state = [value_of[id(memory)] for memory in part.state]
        state = _rewrite_signature(function, inputs, results, state, None if trains else weights)
        return Program(module, weights, state, None if all(nesting) else nesting)

    if trains and free:
        whole = replace(alone(program), is_narrowed=True, fallback=alone(free))
    else:
        whole = alone(free or program)
    specs = {spec.name: spec for spec in (whole.fallback or whole).outputs}
    described = [specs.get(label, TensorSpec(label, None, None)) for label in labels]
    return Model(whole, outputs=described, variables=whole.state)


def without_prints(program: Program) -> Program:
    if not axes.prints(program.module):
        return program
    axes.remove_prints(module := program.module.clone())
    remove_dead_ops(module)
    return replace(program, module=module)


def _stored(weights: dict[str, Array], wanted: str, values: Array) -> StringAttr:
    """Its key among the weights, to which it is added unless it is there already."""
    held = weights.get(wanted, values)
    is_same = (held.dtype, held.shape) == (values.dtype, values.shape) and (
        held is values or bytes_of(held) == bytes_of(values)
    )
    weights[key := wanted if is_same else fresh_name(wanted, weights)] = values
    return StringAttr(key)


def _rewrite_signature(
    function: func.FuncOp,
    inputs: Sequence[str],
    results: Sequence[str],
    values: Sequence[Array],
    weights: dict[str, Array] | None,
) -> list[Array]:
    """Name all, and move to any `weights` the variables that are only read. It gives the others' values."""
    block, names, state = function.body.block, _distinct(inputs), []
    written = [block.args[position] for position in updates(function) if position is not None]
    start = InsertPoint.at_start(block)
    variables = zip(block.args[len(inputs) :], argument_names(function)[len(inputs) :], values, strict=True)
    for argument, name, value in variables:
        if weights is None or argument in written or value.dtype in CODED:  # No weight has such a type.
            names.append(fresh_name(name, names))
            state.append(value)
        else:
            weights[key := fresh_name(name, weights)] = value
            weight = axes.WeightOp.make([], axes.type_of(argument), key=StringAttr(key))
            Rewriter.insert_op(weight, start)
            argument.replace_all_uses_with(weight.result)
            block.erase_arg(argument)
    function.update_function_type()
    function.arg_attrs = naming(names)
    _mark_results(function, results, [argument.index for argument in written])
    return state


def _distinct(wanted: Iterable[str]) -> list[str]:
    names: list[str] = []
    for name in wanted:
        names.append(fresh_name(name, names))
    return names


def _mark_results(function: func.FuncOp, results: Sequence[str], updated: Sequence[int]) -> None:
    """The updates are named too, since the name that one has by default may be an output's."""
    arguments = argument_names(function)
    names = _distinct([*results, *(f"new {arguments[position]}" for position in updated)])
    marks = [
        {} if at is None else {UPDATES: IntegerAttr(at, 64)} for at in (*[None] * len(results), *updated)
    ]
    named = [
        DictionaryAttr({NAME: StringAttr(name), **mark}) for name, mark in zip(names, marks, strict=True)
    ]
    function.res_attrs = ArrayAttr(named) if named else None
