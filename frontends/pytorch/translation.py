"""Translating an FX graph of ATen operators to the axes dialect, node by node.

A node's value is a tensor's `SSAValue`, a `Complex`, a `Scalar`, None, a subgraph, or a list of those. The
graph must write to no tensor, and `decompositions.find_unsupported` must have found nothing in it.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from xdsl.ir import SSAValue

import ngraph.frontends.pytorch.operators  # noqa: F401
from ngraph.dialects.tensor_axes import Expr, derive_key
from ngraph.dialects.tensor_axes.halves import round_result
from ngraph.frontends.common.messages import error_context, set_name_hint, source_location
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.distributions import key_for
from ngraph.frontends.pytorch.call import (
    Call,
    Complex,
    Operands,
    operator_name,
    schema_arguments,
    traced,
    translation_of,
)
from ngraph.frontends.pytorch.decompositions import DECOMPOSITION
from ngraph.frontends.pytorch.tensors import DTYPES, copy_as_array, real_dtype
from ngraph.support.dtypes import BOOL, F32, HALVES, DType, widened
from ngraph.support.third_party.torch import flatten_tree, map_tree, schema_of, tree_leaves, unflatten_tree

_OPERAND_TYPES = ("Tensor", "number", "Optional[Tensor]", "Optional[number]")
"""The types in a schema of the arguments that a pointwise operator computes with."""
_MASKS = ("condition", "mask", "pred")
"""The names of the arguments of pointwise operators that stay bools."""
_WRAPPER = re.compile(r"^(module|L\['self'\])(\.|$)")
"""The start of a submodule's path that `FlatModule` or Dynamo adds."""
_NUMBER_OF_KIND = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}


def node_name(node: torch.fx.Node) -> str:
    """Return how messages and profiles name a node: after the submodule that calls it, as in `fc1/linear`."""
    stack = list(node.meta.get("nn_module_stack", {}).values())
    path = _WRAPPER.sub("", stack[-1][0]) if stack else ""
    return f"{path}/{node.name}" if path else node.name


class Translator:
    """The translator of one program's graph, and of the graphs within it."""

    def __init__(self, build: PositionalBuilder, source: str, seed: Callable[[], SSAValue]) -> None:
        """`source` names the model in messages. `seed` gives a number that differs from call to call."""
        self.build = build
        self.loop_steps: list[SSAValue] = []
        """The step number of each loop around the present node, which varies its random numbers."""
        self.failed_node: torch.fx.Node | None = None
        """The node of the outermost graph whose translation raised an error, if one did."""
        self._source = source
        self._seed = seed
        self._draws = 0

    def random_key(self) -> SSAValue:
        """Return a key for random numbers that no other node, call or step of a loop gets."""
        self._draws += 1
        key = key_for(self.build, 0, [self._seed(), *self.loop_steps])
        return derive_key(self.build.named, key, self._draws)

    def from_parts(self, x: SSAValue) -> Complex:
        """Return a complex tensor, given a real one whose last axis has the two parts."""
        return Complex(*self.build.unstack(x, -1, 2))

    def as_tensor(self, value: Any, dtype: DType | None) -> SSAValue:
        """Return an output as a tensor, though it may be a number."""
        assert dtype is not None
        if isinstance(value, float):
            return self.build.named.scalar(value, dtype)
        return self.build.evaluator.tensor(value, dtype)

    def run(
        self, module: torch.fx.GraphModule, arguments: Sequence[Any], is_formula: bool = False
    ) -> list[Any]:
        """Translate a graph, and return its outputs. A formula's ops keep the location of its operator."""
        values: dict[torch.fx.Node, Any] = {}
        remaining = iter(arguments)
        *nodes, output = module.graph.nodes
        for node in nodes:
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                values[node] = self._attribute(module, node.target)
            elif is_formula:
                values[node] = self._call(node, values)
            else:
                values[node] = self._located_call(node, values)
        return [torch.fx.node.map_arg(result, values.__getitem__) for result in tree_leaves(output.args)]

    def _attribute(self, module: torch.fx.GraphModule, name: str) -> Any:
        value = operator.attrgetter(name)(module)
        if not isinstance(value, torch.Tensor):
            return value
        x = self.build.constant(copy_as_array(value), name)
        return self.from_parts(x) if value.is_complex() else x

    def _located_call(self, node: torch.fx.Node, values: dict[torch.fx.Node, Any]) -> Any:
        label = f"node '{node_name(node)}' ({operator_name(node.target).removesuffix('.default')})"
        try:
            with source_location(self.build, f"{self._source}: {label}"), error_context(label):
                result = self._call(node, values)
        except Exception:
            self.failed_node = node  # The error passes through the nodes around this one, so the last wins.
            raise
        set_name_hint(result, node.name)
        return result

    def _call(self, node: torch.fx.Node, values: dict[torch.fx.Node, Any]) -> Any:
        def look_up(argument: Any) -> Any:
            return torch.fx.node.map_arg(argument, values.__getitem__)

        if node.target is operator.getitem:
            return operator.getitem(*look_up(node.args))
        if formula := node.meta.get(DECOMPOSITION):
            results = self.run(formula, look_up(node.all_input_nodes), is_formula=True)
            _, structure = flatten_tree(traced(node))
            return self._conformed(unflatten_tree(results, structure), traced(node))

        translation = translation_of(node)
        assert translation is not None
        call = Call(self.build, node, self)
        if schema_of(node.target) is None:  # It is arithmetic on Python's numbers, or control flow.
            return translation.function(call, *look_up(node.args), **look_up(node.kwargs))

        dtype = _promoted_dtype(call) if translation.operands is Operands.PROMOTED else None
        positional = []
        named = {}
        for parameter, argument in schema_arguments(node):
            value = look_up(argument)
            if translation.operands is Operands.WIDENED:
                value = map_tree(self._widened, value)
            elif dtype is not None and value is not None and str(parameter.type) in _OPERAND_TYPES:
                value = _promoted(call, value, BOOL if parameter.name in _MASKS else dtype)
            if parameter.kwarg_only:
                named[parameter.name] = value
            else:
                positional.append(value)
        return self._conformed(translation.function(call, *positional, **named), traced(node))

    def _widened(self, value: Any) -> Any:
        return self.build.named.widen(value) if isinstance(value, SSAValue) else value

    def _conformed(self, result: Any, expected: Any) -> Any:
        """Give a translation's results the dtypes and the static lengths that they had in the trace."""
        if result is None or expected is None:
            return None
        if isinstance(expected, list | tuple):
            return [self._conformed(*pair) for pair in zip(result, expected, strict=True)]
        if not isinstance(expected, torch.Tensor):
            return result
        if isinstance(result, Complex):
            return Complex(*(self._conformed(part, expected) for part in result))

        build = self.build
        y = result.value if isinstance(result, Expr) else result
        dtype = real_dtype(expected.dtype)
        assert dtype is not None
        is_unrounded = dtype in HALVES and dtype_of(y) == F32
        y = round_result(build.named, y, dtype) if is_unrounded else build.named.cast(y, dtype)
        if expected.ndim == 0:
            return build.reshape(y, [])  # `Call.at_least_1d` may have added an axis.
        if len(shape_of(y)) != expected.ndim:
            raise Invalid(
                f"its result has the shape {format_shape(shape_of(y))}, but PyTorch's has another rank"
            )
        # PyTorch's expression for a dynamic length has its own symbols, so ours stays.
        pairs = zip(expected.shape, shape_of(y), strict=True)
        return build.fit(y, [theirs if isinstance(theirs, int) else ours for theirs, ours in pairs])


def _promoted_dtype(call: Call) -> DType:
    """Return the type to which a pointwise operator converts its operands."""
    if call.dtype != BOOL:
        return call.dtype
    # The result of a comparison does not tell what its operands are compared as.
    operands: list[Any] = [
        _NUMBER_OF_KIND.get(type(value), value)
        for parameter, argument in schema_arguments(call.node)
        if str(parameter.type) in _OPERAND_TYPES and (value := traced(argument)) is not None
    ]
    # Only the dtypes, and whether a tensor has axes, decide. Real tensors keep the trace's fakes out of it.
    stand_ins = [
        torch.empty([0] if x.ndim else [], dtype=x.dtype) if torch.is_tensor(x) else x for x in operands
    ]
    return DTYPES[torch.result_type(stand_ins[-1], stand_ins[max(len(stand_ins) - 2, 0)])]


def _promoted(call: Call, value: Any, dtype: DType) -> Expr:
    """Convert an operand. In arithmetic on 16-bit floats, a number keeps the precision of f32."""
    is_number = not isinstance(value, SSAValue) or not shape_of(value)
    if not is_number or call.dtype == BOOL:
        value = call.tensor(value, dtype)
    return call.expr(value, widened(dtype))
