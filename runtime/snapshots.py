"""Turns a graph computation into a model that stands alone, so that it can be saved.

A computation's program keeps its variables in a transformer. The snapshot holds their current values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr
from xdsl.ir import Attribute
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.functions import NAME, UPDATES, argument_names, functions, name_attrs, updated_arguments
from ngraph.runtime.memory import bytes_of
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec
from ngraph.support.dtypes import STORAGE_DTYPES, Array
from ngraph.transforms.rewriting import remove_dead_ops


def snapshot(
    program: Program,
    dynamic_batch_program: Program | None,
    values: Sequence[Array],
    inputs: Sequence[str],
    outputs: Sequence[tuple[str, bool]],
    trains: bool,
) -> Model:
    """Return a computation's program as a model, with `values` as the values of its variables.

    `dynamic_batch_program` is the same program with a dynamic batch dimension, if there is one. `inputs` has
    the inputs' names, and `outputs` has each output's name and whether it has a value.

    Usually the model keeps only the more general program, and variables that are only read become weights. A
    computation that `trains` must resume bit for bit, so it keeps both programs and all its variables:
    folding weights together would round differently.
    """
    # The two programs share their variables' memory, so its identity tells which value is whose.
    value_by_memory_id = dict(zip(map(id, program.state), values, strict=True))
    output_names = _distinct(name for name, _ in outputs)
    nesting = [has_value for _, has_value in outputs]
    result_names = [name for name, has_value in zip(output_names, nesting, strict=True) if has_value]
    weights: dict[str, Array] = {}  # Both programs share them.

    def detach(original: Program) -> Program:
        """Copy a program without its prints, its placement on ranks, or its ties to the transformer."""
        module = without_prints(original).module.clone()
        (function,) = functions(module)
        for op in function.walk():
            op.attributes.pop(axes.PLACEMENT, None)
            if isinstance(op, axes.WeightOp):
                op.key = StringAttr(_add_weight(weights, op.key.data, original.weights[op.key.data]))
        state = [value_by_memory_id[id(memory)] for memory in original.state]
        state = _rewrite_signature(function, inputs, result_names, state, None if trains else weights)
        return Program(module, weights, state, None if all(nesting) else nesting)

    if trains and dynamic_batch_program:
        # The program with the fixed batch size runs where it fits, and the dynamic one is its fallback.
        detached = replace(detach(program), is_narrowed=True, fallback=detach(dynamic_batch_program))
    else:
        detached = detach(dynamic_batch_program or program)
    result_specs = {spec.name: spec for spec in (detached.fallback or detached).outputs}
    output_specs = [result_specs.get(name, TensorSpec(name, None, None)) for name in output_names]
    return Model(detached, outputs=output_specs, variables=detached.state)


def without_prints(program: Program) -> Program:
    """Return a program without its print ops, or the ops that only they need."""
    if not axes.contains_print(program.module):
        return program
    module = program.module.clone()
    axes.remove_prints(module)
    remove_dead_ops(module)
    return replace(program, module=module)


def _add_weight(weights: dict[str, Array], key: str, values: Array) -> str:
    """Add a weight and return its key, which is a fresh one if `key` already holds other values."""
    if key in weights and not _are_same(weights[key], values):
        key = fresh_name(key, weights)
    weights[key] = values
    return key


def _are_same(a: Array, b: Array) -> bool:
    return a is b or (a.dtype == b.dtype and a.shape == b.shape and bytes_of(a) == bytes_of(b))


def _rewrite_signature(
    function: func.FuncOp,
    inputs: Sequence[str],
    results: Sequence[str],
    values: Sequence[Array],
    weights: dict[str, Array] | None,
) -> list[Array]:
    """Name a function's arguments and results, and return the values of the variables that remain.

    `values` has each variable's value. Unless `weights` is None, a variable that is only read moves there.
    """
    block = function.body.block
    names = _distinct(inputs)
    remaining_values = []
    written = [block.args[position] for position in updated_arguments(function) if position is not None]
    start = InsertPoint.at_start(block)
    variables = block.args[len(inputs) :]
    variable_names = argument_names(function)[len(inputs) :]
    for variable, name, value in zip(variables, variable_names, values, strict=True):
        # A variable of a storage type, such as i4, stays a variable, since no weight has such a type.
        if weights is None or variable in written or value.dtype in STORAGE_DTYPES:
            names.append(fresh_name(name, names))
            remaining_values.append(value)
            continue
        key = fresh_name(name, weights)
        weights[key] = value
        weight = axes.WeightOp.make([], axes.type_of(variable), key=StringAttr(key))
        Rewriter.insert_op(weight, start)
        variable.replace_all_uses_with(weight.result)
        block.erase_arg(variable)
    function.update_function_type()
    function.arg_attrs = name_attrs(names)
    _mark_results(function, results, [variable.index for variable in written])
    return remaining_values


def _distinct(wanted: Iterable[str]) -> list[str]:
    """Return some names with each repeated one replaced by a fresh name."""
    names: list[str] = []
    for name in wanted:
        names.append(fresh_name(name, names))
    return names


def _mark_results(function: func.FuncOp, results: Sequence[str], updated: Sequence[int]) -> None:
    """Name a function's outputs, and mark the results after them as updates of the arguments at `updated`.

    The updates are named too, since an update's default name may be an output's.
    """
    arguments = argument_names(function)
    update_names = [f"new {arguments[position]}" for position in updated]
    names = _distinct([*results, *update_names])
    attributes: list[dict[str, Attribute]] = [{NAME: StringAttr(name)} for name in names]
    for update_attributes, position in zip(attributes[len(results) :], updated, strict=True):
        update_attributes[UPDATES] = IntegerAttr(position, 64)
    function.res_attrs = ArrayAttr(map(DictionaryAttr, attributes)) if attributes else None
