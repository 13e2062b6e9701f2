"""A run of ATen operators, compiled to be called with PyTorch's tensors, which are not copied either way.

A program takes row-major arrays. So a tensor with other strides is passed with its axes in memory order, and
the program transposes it back, which costs nothing. Results get eager's strides likewise.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.frontends.common.importing import Draft, Importer
from ngraph.frontends.positional import shape_of
from ngraph.frontends.pytorch.call import traced
from ngraph.frontends.pytorch.freezing import FrozenWeights, choose_frozen
from ngraph.frontends.pytorch.tensors import as_array, as_tensor, dtype_of_value, memory_order
from ngraph.frontends.pytorch.translation import Translator
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import I64, U8, Array
from ngraph.support.errors import NGraphError
from ngraph.support.platform.forks import forks_deferred

Node: TypeAlias = torch.fx.Node
Order = tuple[int, ...] | None
"""A tensor's axes from the slowest in memory to the fastest, or None for row-major order."""

_NO_SEED = np.zeros((), I64)


class Untranslatable(NGraphError):
    """The error for a node whose operator has a translation, but not for the arguments that it is given."""

    def __init__(self, message: str, node: Node) -> None:
        super().__init__(message)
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
    """The importer of a segment. Its inputs are the arguments that are not frozen, and a random seed."""

    source = "torch.compile"

    def __init__(self, module: torch.fx.GraphModule, frozen: Mapping[int, Array]) -> None:
        """`frozen` has the values of the arguments that are constants, by position."""
        self._module = module
        self._frozen = frozen
        self._arguments = module.graph.find_nodes(op="placeholder")
        self._results = module.graph.output_node().args[0]
        passed = [node for position, node in enumerate(self._arguments) if position not in frozen]
        self.inputs = [*map(_input_spec, passed), TensorSpec("seed", I64, ())]
        self.outputs = [TensorSpec(node.name, dtype_of_value(traced(node)), None) for node in self._results]
        self.draws_random_numbers = False

    def results(self, draft: Draft) -> Sequence[SSAValue]:
        build = draft.build
        inputs: dict[str, Any] = draft.inputs

        def seed() -> Any:
            self.draws_random_numbers = True
            return inputs["seed"]

        arguments: list[Any] = []
        for position, node in enumerate(self._arguments):
            if position in self._frozen:
                arguments.append(build.constant(self._frozen[position], node.name))
            elif _is_length(traced(node)):
                arguments.append(shape_of(inputs[node.name])[0])
            else:
                x = inputs[node.name]
                order = _order_of(traced(node))
                arguments.append(x if order is None else build.transpose(x, _inverse(order)))

        translator = Translator(build, self.source, seed)
        try:
            values = translator.run(self._module, arguments)
        except VerifyException as error:
            raise Untranslatable(f"{self.source}: {error}", translator.failed_node) from None
        results = []
        for node, value in zip(self._results, values, strict=True):
            y = translator.as_tensor(value, dtype_of_value(traced(node)))
            order = _order_of(traced(node))
            results.append(y if order is None else build.transpose(y, order))
        return results

    def roles(self, keys: Set[str]) -> Roles:
        return Roles()


def _input_spec(node: Node) -> TensorSpec:
    value = traced(node)
    if _is_length(value):
        return TensorSpec(node.name, U8, (_dimension(value), 0))
    shape = value.shape if torch.is_tensor(value) else ()
    axes = _order_of(value) or range(len(shape))
    return TensorSpec(node.name, dtype_of_value(value), tuple(_dimension(shape[axis]) for axis in axes))


def _extract(
    root: torch.fx.GraphModule, body: Sequence[Node], arguments: Sequence[Node], results: Sequence[Node]
) -> tuple[torch.fx.GraphModule, dict[Node, Node]]:
    """Return a graph of some nodes, and the copy that it has of each node."""
    graph = torch.fx.Graph()
    copies: dict[Node, Node] = {}
    for node in arguments:
        copies[node] = graph.placeholder(
            f"{node.name}_"
        )  # The underscore keeps any from being called "seed".
        copies[node].meta["val"] = traced(node)
    for node in body:
        for attribute in node.all_input_nodes:
            if attribute not in copies:
                copies[attribute] = graph.node_copy(attribute)
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in results])
    return torch.fx.GraphModule(root, graph), copies


class _Compiled(NamedTuple):
    """A segment's program, and the weights that are frozen in it, if any."""

    executable: Executable
    frozen: FrozenWeights | None
    passed: list[tuple[int, Order, bool]]
    """The position of each argument that the program takes, its order, and whether it is a length."""


class Segment:
    """A segment, which is compiled at its first call, when its weights are known. Many threads may run it."""

    def __init__(
        self,
        root: torch.fx.GraphModule,
        body: Sequence[Node],
        arguments: Sequence[Node],
        results: Sequence[Node],
        weights: Collection[Node],
        device: str,
        options: Options,
    ) -> None:
        self._module, copies = _extract(root, body, arguments, results)
        self._device = device
        self._options = options
        importer = _SegmentImporter(self._module, {})
        try:
            self._model = importer.model()
        except Untranslatable as error:
            error.node = next(node for node, copy in copies.items() if copy is error.node)
            raise
        # A segment that is imported only for given lengths has not yet shown whether it draws any.
        self._draws_random_numbers = importer.draws_random_numbers or not isinstance(
            self._model.general, Program
        )
        self._passing = [(i, _order_of(x), _is_length(x)) for i, x in enumerate(traced(arguments))]
        self._is_number = [not torch.is_tensor(value) for value in traced(results)]
        self._inverse_orders = [order and _inverse(order) for order in map(_order_of, traced(results))]

        chosen = set(choose_frozen([copies[node] for node in arguments if node in weights]))
        self._frozen_positions = [
            position for position, node in enumerate(arguments) if copies[node] in chosen
        ]
        self._compiled: _Compiled | None = None
        self._lock = threading.Lock()

    def _compile(self, stale: _Compiled | None, weights: Sequence[torch.Tensor]) -> _Compiled:
        """Compile with the weights frozen, or as inputs if they have changed once, since they may again."""
        with forks_deferred(), self._lock:
            if self._compiled is not None and self._compiled is not stale:  # Another thread has just done it.
                return self._compiled
            model = self._model
            frozen = None
            passed = self._passing
            if weights and stale is None:
                frozen = FrozenWeights(weights, self._options.threads)
                constants = dict(zip(self._frozen_positions, frozen.arrays, strict=True))
                model = _SegmentImporter(self._module, constants).model()
                passed = [entry for entry in passed if entry[0] not in constants]
            self._compiled = _Compiled(Executable(model, self._device, self._options), frozen, passed)
            return self._compiled

    def run(self, values: Sequence[Any]) -> list[Any]:
        weights = [values[position] for position in self._frozen_positions]
        compiled = self._compiled
        while compiled is None or (compiled.frozen and not compiled.frozen.are_unchanged(weights)):
            compiled = self._compile(compiled, weights)
        inputs = [
            _as_input(values[position], order, is_length) for position, order, is_length in compiled.passed
        ]
        # The seed comes from PyTorch's generator, so that `torch.manual_seed` makes a run repeatable.
        seed = torch.randint(2**62, (), device="cpu").numpy() if self._draws_random_numbers else _NO_SEED
        return list(
            map(_as_result, compiled.executable(*inputs, seed), self._inverse_orders, self._is_number)
        )


def _as_input(value: Any, order: Order, is_length: bool) -> Any:
    if not torch.is_tensor(value):
        return np.empty((value, 0), U8) if is_length else value
    array = as_array(value.resolve_neg())
    return array if order is None else array.transpose(order)


def _as_result(array: Array, inverse_order: Sequence[int] | None, is_number: bool) -> Any:
    if is_number:
        return array.item()
    return as_tensor(array.transpose(inverse_order) if inverse_order else array)
