"""Splitting one of AOTAutograd's graphs into segments that ngraph compiles, and nodes that PyTorch runs.

PyTorch runs the operators that we lack. It also makes each result that is a view, from that view's base, so
that results share memory and have strides exactly as in eager mode, and no weight is copied to be saved.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

import torch

from ngraph.frontends.pytorch.call import traced_tensors
from ngraph.frontends.pytorch.decompositions import find_unsupported
from ngraph.frontends.pytorch.mutation import has_effect, is_view, producer
from ngraph.frontends.pytorch.segments import Segment, Untranslatable
from ngraph.runtime.devices import Options

Node: TypeAlias = torch.fx.Node


def eager_nodes(module: torch.fx.GraphModule) -> dict[Node, str]:
    """Return the nodes that PyTorch must run, each with how to name its operator."""
    _unwrap_assertions(module.graph)
    eager = find_unsupported(module)
    for node in module.graph.nodes:
        if node.op != "call_function" or node.target is operator.getitem:
            continue
        # A segment takes and returns only real tensors in the host's memory.
        for obstacle in (x for x in traced_tensors(node) if x.is_complex() or not x.is_cpu):
            name = str(node.target).removesuffix(".default")
            eager[node] = f"{name} on {obstacle.dtype if obstacle.is_cpu else obstacle.device.type}"
    return eager


def compile_graph(
    module: torch.fx.GraphModule, weights: Collection[int], device: str, options: Options
) -> tuple[Callable[..., Any], set[str]]:
    """Return a function that computes a graph, and the names of the operators that it leaves to PyTorch.

    `weights` has the positions of the arguments that are not expected to change from call to call.
    """
    eager = eager_nodes(module)
    placeholders = module.graph.find_nodes(op="placeholder")
    weight_nodes = {placeholders[position] for position in weights}
    make_segment = partial(Segment, module, weights=weight_nodes, device=device, options=options)
    while True:
        try:
            return _Partitioner(module, eager, make_segment).finish(), set(eager.values())
        except Untranslatable as error:
            eager[error.node] = f"{str(error.node.target).removesuffix('.default')} with these arguments"


def _unwrap_assertions(graph: torch.fx.Graph) -> None:
    """Make each assertion that AOTAutograd has ordered by a token a plain call, which stays in order."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        token, assertion, *arguments = node.args
        if assertion is not torch.ops.aten._linalg_check_errors.default:
            continue
        for result in list(node.users):
            result.replace_all_uses_with(token)
            graph.erase_node(result)
        node.target = assertion
        node.args = tuple(arguments)
        node.meta["val"] = None


class _Partitioner:
    """The builder of the outer graph, in which one call stands for each segment."""

    def __init__(
        self, module: torch.fx.GraphModule, eager: Collection[Node], make_segment: Callable[..., Segment]
    ) -> None:
        self._module = module
        self._eager = eager
        self._make_segment = make_segment
        self._outer = torch.fx.Graph()
        self._values: dict[Node, Node] = {}
        """The outer graph's node for each value that it has."""

    def finish(self) -> Callable[..., Any]:
        *nodes, output = self._module.graph.nodes
        calls = [node for node in nodes if node.op == "call_function"]
        self._copy([node for node in nodes if node.op != "call_function"])
        # Each result is taken out straight after its call, so that no tuple passes between two parts.
        positions = {node: position for position, node in enumerate(calls)}
        calls.sort(key=lambda node: positions.get(producer(node), -1))
        for is_eager, run in groupby(calls, lambda node: producer(node) in self._eager):
            if is_eager:
                self._copy(list(run))
            else:
                self._add_segment(list(run))
        self._copy([output])
        forward: Callable[..., Any] = torch.fx.GraphModule(self._module, self._outer).forward
        return forward

    def _copy(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._values[node] = self._outer.node_copy(node, self._values.__getitem__)

    def _add_segment(self, nodes: list[Node]) -> None:
        inside = set(nodes)
        needed_later = {node for node in nodes if any(user not in inside for user in node.users)}
        views: list[Node] = []
        for node in reversed(nodes):
            if node in needed_later and is_view(node):
                views.insert(0, node)
                needed_later.update(inside.intersection(node.all_input_nodes))
        results = [node for node in nodes if node in needed_later.difference(views)]

        live = set(results)
        for node in reversed(nodes):
            if node in live or has_effect(node):
                live.update([node, *node.all_input_nodes])
        body = [node for node in nodes if node in live]
        if body:
            self._call_segment(body, results)
        self._copy(views)

    def _call_segment(self, body: list[Node], results: list[Node]) -> None:
        inside = set(body)
        outside = dict.fromkeys(x for node in body for x in node.all_input_nodes if x not in inside)
        arguments = [node for node in outside if node.op != "get_attr"]
        segment = self._make_segment(body, arguments, results)

        def run_segment(*values: Any) -> list[Any]:
            return segment.run(values)

        call = self._outer.call_function(run_segment, tuple(self._values[node] for node in arguments))
        for position, node in enumerate(results):
            self._values[node] = self._outer.call_function(operator.getitem, (call, position))
