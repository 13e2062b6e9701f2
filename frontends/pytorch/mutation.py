"""Functionalization: ridding an exported graph of its writes to tensors.

Most writes, such as `relu_` and `out += identity`, go to a tensor that nothing else reads afterwards. Those
simply become the operator that returns a new tensor. A graph with any other write, as to a view or a buffer,
goes through PyTorch's functionalization, which traces the whole of it again.
"""

import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from ngraph.frontends.pytorch.call import operator_name, schema_arguments, traced
from ngraph.support.third_party.torch import (
    fake_mode_of,
    schema_of,
    storage_id,
    stride_choices_unguarded,
    tree_leaves,
)

_TRAINING_FLAGS = {
    "batch_norm": "training",
    "native_batch_norm": "training",
    "instance_norm": "use_input_stats",
}
"""The operators that update their running statistics if a flag is set, though their schemas do not say so."""
_VIEWS_OR_COPIES = ("contiguous", "reshape", "reshape_as", "flatten", "ravel")
_COMPARISONS = ("eq_", "ne_", "lt_", "le_", "gt_", "ge_")
"""The in-place operators whose result has another type than that of their plain form."""


def writes_tensor(node: torch.fx.Node) -> bool:
    """Tell whether a node changes one of its arguments."""
    schema = schema_of(node.target)
    if schema is None:
        return False
    flag = _TRAINING_FLAGS.get(schema.name.removeprefix("aten::"))
    if flag is None:
        return bool(schema.is_mutable)
    arguments = {parameter.name: argument for parameter, argument in schema_arguments(node)}
    return bool(arguments[flag]) and arguments["running_mean"] is not None


def has_effect(node: torch.fx.Node) -> bool:
    """Tell whether a node must stay though nothing reads it. An operator with no result is an assertion."""
    schema = schema_of(node.target)
    if schema is None:
        return bool(node.op != "call_function" or node.is_impure())
    return not schema.returns or writes_tensor(node)


def producer(node: torch.fx.Node) -> torch.fx.Node:
    """Return the node that computes a value, which for one of several results is not the value's own."""
    while node.target is operator.getitem:
        node = node.args[0]
    return node


def is_view(node: torch.fx.Node) -> bool:
    """Tell whether a node's results share the memory of its first argument."""
    call = producer(node)
    base: Any = traced(call.args[0]) if call.op == "call_function" and call.args else None
    results = [x for x in tree_leaves(traced(call)) if torch.is_tensor(x)]
    if not all(torch.is_tensor(x) and x.layout == torch.strided for x in (base, *results)):
        return False
    return bool(results) and all(storage_id(x) == storage_id(base) for x in results)


def stride_dependent_writes(graph: torch.fx.Graph) -> list[torch.fx.Node]:
    """Return the tensors that a write reaches only if an operator such as `reshape` makes a view."""
    reached = []
    for node in filter(writes_tensor, graph.nodes):
        is_uncertain = False
        is_seen = False
        while is_view(node) or _may_copy(node):
            is_uncertain |= _may_copy(node)
            node = producer(node).args[0]
            readers = [user for user in node.users if user.op == "output" or any(_storages(user))]
            is_seen |= is_uncertain and (len(readers) > 1 or node.op == "placeholder")
        if is_seen:
            reached.append(node)
    return reached


def _may_copy(node: torch.fx.Node) -> bool:
    schema = schema_of(node.target)
    name = schema and schema.name.removeprefix("aten::")
    return name in _VIEWS_OR_COPIES or (name == "to" and node.kwargs.get("memory_format") is not None)


def functionalize(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """Return a program that writes to no tensor. Its signature lists new values for those that it wrote."""
    graphs = [each for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)]
    needs_tracing = False
    for module in graphs:
        _detach_results_without_grad(module.graph)
        _remove_private_writes(module.graph)
        module.recompile()
        needs_tracing |= any(writes_tensor(node) or _enables_autocast(node) for node in module.graph.nodes)
    if not needs_tracing:
        return program
    # PyTorch would keep `instance_norm` whole, and so lose its writes.
    hidden_writer = torch.ops.aten.instance_norm.default
    with stride_choices_unguarded(fake_mode_of(tree_leaves(traced(list(program.graph.nodes))))):
        return program.run_decompositions(
            {hidden_writer: torch.export.default_decompositions()[hidden_writer]}
        )


def _enables_autocast(node: torch.fx.Node) -> bool:
    """Tell whether a node is a block under autocast, whose casts appear only when it is traced again."""
    is_block = node.op == "call_function" and operator_name(node.target) == "higher_order.wrap_with_autocast"
    return is_block and bool(node.args[2])


def _detach_results_without_grad(graph: torch.fx.Graph) -> None:
    """Detach the results of each `no_grad` block, since functionalization dissolves the block itself."""
    for block in graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.wrap_with_set_grad_enabled
    ):
        is_grad_enabled = block.args[0]
        for result in list(block.users):
            if is_grad_enabled or not torch.is_tensor(traced(result)):
                continue
            with graph.inserting_after(result):
                detached = graph.call_function(torch.ops.aten.detach.default, (result,))
            detached.meta = dict(result.meta)
            # The signature knows an output by its node's name, which must therefore pass to the new node.
            detached.name, result.name = result.name, detached.name
            result.replace_all_uses_with(detached)
            detached.args = (result,)


def _storages(node: torch.fx.Node) -> Iterator[int]:
    for value in tree_leaves(traced(node)):
        if torch.is_tensor(value) and value.layout == torch.strided:
            yield storage_id(value)


def _remove_private_writes(graph: torch.fx.Graph) -> None:
    """Replace each in-place operator by its plain form, if the old contents are never seen again."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    aliases = defaultdict[int, list[torch.fx.Node]](list)
    for node in graph.nodes:
        plain = _plain_form(node)
        if plain is not None:
            views = [view for storage in _storages(node.args[0]) for view in aliases[storage]]
            is_private = all(view.op == "call_function" for view in views)
            is_read_later = any(positions[user] > positions[node] for view in views for user in view.users)
            if views and is_private and not is_read_later:
                node.target = plain
        for storage in _storages(node):
            aliases[storage].append(node)


def _plain_form(node: torch.fx.Node) -> Any:
    """Return the overload that computes what an in-place node writes to its first argument, or None."""
    if not writes_tensor(node) or not node.args:
        return None
    schema = schema_of(node.target)
    namespace, _, name = schema.name.partition("::")
    changes_shape = torch.Tag.inplace_view in node.target.tags and name != "detach_"
    if namespace != "aten" or not name.endswith("_") or changes_shape or name in _COMPARISONS:
        return None
    try:
        plain = operator.attrgetter(f"{name[:-1]}.{schema.overload_name or 'default'}")(torch.ops.aten)
    except AttributeError:
        return None
    names = [[parameter.name for parameter in each.arguments] for each in (schema, schema_of(plain))]
    return plain if names[0] == names[1] else None
