"""Replacing each operator that has no translation by PyTorch's own formula for it, one node at a time.

Tracing a whole graph again would take several times as long as exporting it. It would also add shape guards
for operators that need none here. So each formula is traced alone, once for each distinct call, and is kept
as a graph in the node's metadata.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch

import ngraph.frontends.pytorch.operators  # noqa: F401
from ngraph.frontends.pytorch.call import operator_name, traced, traced_tensors, translation_of
from ngraph.frontends.pytorch.mutation import has_effect, writes_tensor
from ngraph.frontends.pytorch.tensors import real_dtype
from ngraph.support.third_party.torch import decompositions_of, fake_mode_of, schema_of, trace, tree_leaves

DECOMPOSITION = "ngraph_decomposition"
"""The key in a node's metadata of its formula: a graph that takes the node's `all_input_nodes`."""


def subgraphs(node: torch.fx.Node) -> Iterator[torch.fx.GraphModule]:
    """Yield the bodies of a node, such as a loop's."""
    for argument in node.all_input_nodes:
        if argument.op == "get_attr":
            value = operator.attrgetter(argument.target)(node.graph.owning_module)
            if isinstance(value, torch.fx.GraphModule):
                yield value


def find_unsupported(module: torch.fx.GraphModule) -> dict[torch.fx.Node, str]:
    """Decompose a graph's nodes as needed. Return those that cannot be, each with the operator to blame."""
    decomposer = _Decomposer(fake_mode_of(tree_leaves(traced(list(module.graph.nodes)))))
    blamed = {node: decomposer.blame(node) for node in module.graph.nodes}
    return {node: name for node, name in blamed.items() if name is not None}


class _Decomposer:
    def __init__(self, fake_mode: Any) -> None:
        self._fake_mode = fake_mode
        self._formulas: dict[str, torch.fx.GraphModule | None] = {}
        """The formula for each distinct call, or None if it has none that can be translated."""

    def blame(self, node: torch.fx.Node) -> str | None:
        """Make a node ready to translate, or else return the name of the operator that stands in the way."""
        if node.op != "call_function" or node.target is operator.getitem:
            return None
        if node.meta.get(DECOMPOSITION):
            return None
        if translation_of(node) is not None and not writes_tensor(node):
            inner = (self.blame(each) for body in subgraphs(node) for each in body.graph.nodes)
            return next(filter(None, inner), None)
        if schema_of(node.target) is not None and not writes_tensor(node):
            node.meta[DECOMPOSITION] = self._formula(node)
        return None if node.meta.get(DECOMPOSITION) else _described(node)

    def _formula(self, node: torch.fx.Node) -> torch.fx.GraphModule | None:
        key = _call_signature(node)
        if key not in self._formulas:
            # A formula may lead back to its own operator, and this entry then ends the recursion.
            self._formulas[key] = None
            for function in decompositions_of(node.target):
                formula = self._trace_formula(node, function)
                if formula is not None and not any(map(self.blame, formula.graph.nodes)):
                    self._formulas[key] = formula
                    break
        return self._formulas[key]

    def _trace_formula(self, node: torch.fx.Node, function: Any) -> torch.fx.GraphModule | None:
        inputs = node.all_input_nodes

        def call(*values: Any) -> list[Any]:
            by_node = dict(zip(inputs, values, strict=True))
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), by_node.__getitem__)
            args = [list(x) if isinstance(x, list) else x for x in args]  # A graph's own lists are immutable.
            return tree_leaves(function(*args, **kwargs))

        try:
            formula = trace(call, traced(inputs), self._fake_mode)
            if any(map(writes_tensor, formula.graph.nodes)):
                formula = trace(torch.func.functionalize(formula), traced(inputs), self._fake_mode)
        except Exception:  # A formula may refuse these arguments in any way, or need their values.
            return None
        formula.graph.eliminate_dead_code(has_effect)
        return formula


def _call_signature(node: torch.fx.Node) -> str:
    """Return a text that two nodes share only if one formula serves both."""
    positions = {each: position for position, each in enumerate(node.all_input_nodes)}
    arguments = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: f"%{positions[each]}")
    values = [
        (x.dtype, x.device, x.shape, x.layout == torch.strided and x.stride()) if torch.is_tensor(x) else x
        for x in traced(node.all_input_nodes)
    ]
    return repr((str(node.target), arguments, values))


def _described(node: torch.fx.Node) -> str:
    """Return a node's operator, with the kind of tensor that it has if that is the obstacle."""
    name = str(node.target) if schema_of(node.target) else operator_name(node.target)
    name = name.removesuffix(".default")
    for x in traced_tensors(node):
        if real_dtype(x.dtype) is None or x.is_complex():
            return f"{name} on {x.dtype}"
        if x.layout != torch.strided:
            return f"{name} on {x.layout}"
    return name
