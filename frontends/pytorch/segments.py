"""A run of ATen operators, compiled to be called with PyTorch's tensors, which are not copied either way.

A program takes row-major arrays. So a tensor with other strides is passed with its axes in memory order, and
the program transposes it back, which costs nothing. Results come out in the order of eager's strides likewise.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from xdsl.ir import SSAValue

from ngraph.frontends.common.importing import Draft, Importer
from ngraph.frontends.positional import shape_of
from ngraph.frontends.pytorch.call import traced
from ngraph.frontends.pytorch.tensors import as_array, as_tensor, dtype_of_value, memory_order
from ngraph.frontends.pytorch.translation import Translator
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.signature import TensorSpec
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import I64, U8, Array
from ngraph.support.errors import NGraphError

Node = torch.fx.Node
Order = tuple[int, ...] | None
"""A tensor's axes from the slowest in memory to the fastest, or None for row-major order."""

_NO_SEED = np.zeros((), I64)


class Untranslatable(Exception):
    """The error for a node whose operator has a translation, but not for the arguments that it is given."""

    def __init__(self, node: Node) -> None:
        self.node = node


def _order_of(tensor: Any) -> Order:
    """Return the order in which a traced tensor's axes lie in memory."""
    order = memory_order(tensor) if torch.is_tensor(tensor) else []
    return None if order == sorted(order) else tuple(order)


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _is_length(value: Any) -> bool:
    """Tell whether an argument is a symbolic integer that is passed as the length of an empty array."""
    return isinstance(value, torch.SymInt) and bool(statically_known_true(value >= 0))


def _dimension(length: int | torch.SymInt) -> int | str:
    return int(str(length)) if str(length).isdigit() else str(length)


class _SegmentImporter(Importer):
    """The importer of a segment. Its last input is the seed of its random numbers."""

    source = "torch.compile"

    def __init__(
        self, module: torch.fx.GraphModule, input_orders: Sequence[Order], output_orders: Sequence[Order]
    ) -> None:
        self._module = module
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._input_orders = input_orders
        self._output_orders = output_orders
        self.inputs = [*map(self._spec, self._placeholders, input_orders), TensorSpec("seed", I64, ())]
        results = module.graph.output_node().args[0]
        self.outputs = [TensorSpec(node.name, dtype_of_value(traced(node)), None) for node in results]
        self.draws_random_numbers = False
        self.translator: Translator | None = None

    def _spec(self, node: Node, order: Order) -> TensorSpec:
        value = traced(node)
        if _is_length(value):
            return TensorSpec(node.name, U8, (_dimension(value), 0))
        shape = value.shape if torch.is_tensor(value) else ()
        return TensorSpec(
            node.name,
            dtype_of_value(value),
            tuple(_dimension(shape[axis]) for axis in order or range(len(shape))),
        )

    def results(self, draft: Draft) -> Sequence[SSAValue]:
        build = draft.build
        inputs: list[Any] = list(draft.inputs.values())

        def seed() -> Any:
            self.draws_random_numbers = True
            return inputs[-1]

        arguments = []
        for node, x, order in zip(self._placeholders, inputs, self._input_orders, strict=False):
            if _is_length(traced(node)):
                arguments.append(shape_of(x)[0])
            else:
                arguments.append(x if order is None else build.transpose(x, _inverse(order)))
        self.translator = translator = Translator(build, self.source, seed)
        results = translator.run(self._module, arguments)
        tensors = [translator.as_tensor(x, spec.dtype) for x, spec in zip(results, self.outputs, strict=True)]
        return [
            x if order is None else build.transpose(x, order)
            for x, order in zip(tensors, self._output_orders, strict=True)
        ]

    def roles(self, keys: Set[str]) -> Roles:
        return Roles()


class Segment:
    """A compiled segment. Many threads may run it at once."""

    def __init__(
        self,
        root: torch.fx.GraphModule,
        body: Sequence[Node],
        arguments: Sequence[Node],
        results: Sequence[Node],
        device: str,
        options: Options,
    ) -> None:
        graph = torch.fx.Graph()
        copies: dict[Node, Node] = {}
        for node in arguments:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta["val"] = traced(node)
        for node in body:
            for attribute in node.all_input_nodes:
                if attribute not in copies:
                    copies[attribute] = graph.node_copy(attribute)
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in results])

        self._input_orders = [_order_of(value) for value in traced(arguments)]
        self._output_orders = [_order_of(value) for value in traced(results)]
        importer = _SegmentImporter(
            torch.fx.GraphModule(root, graph), self._input_orders, self._output_orders
        )
        try:
            model = importer.model()
        except NGraphError:
            failed = importer.translator and importer.translator.failed_node
            original = next((node for node, copy in copies.items() if copy is failed), None)
            if original is None:
                raise
            raise Untranslatable(original) from None
        self._importer = importer
        self._executable = Executable(model, device, options)
        self._is_length = [_is_length(value) for value in traced(arguments)]
        self._is_number = [not torch.is_tensor(value) for value in traced(results)]
        self._inverse_orders = [order and _inverse(order) for order in self._output_orders]

    def run(self, values: Sequence[Any]) -> list[Any]:
        inputs = list(map(_as_input, values, self._input_orders, self._is_length))
        # The seed comes from PyTorch's generator, so that `torch.manual_seed` makes a run repeatable.
        seed = (
            torch.randint(2**62, (), device="cpu").numpy()
            if self._importer.draws_random_numbers
            else _NO_SEED
        )
        return list(map(_as_result, self._executable(*inputs, seed), self._inverse_orders, self._is_number))


def _as_input(value: Any, order: Order, is_length: bool) -> Any:
    if not torch.is_tensor(value):
        return np.empty((value, 0), U8) if is_length else value
    array = as_array(value.resolve_neg())
    return array if order is None else array.transpose(order)


def _as_result(array: Array, inverse_order: Sequence[int] | None, is_number: bool) -> Any:
    if is_number:
        return array.item()
    return as_tensor(array.transpose(inverse_order) if inverse_order else array)
