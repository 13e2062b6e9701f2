"""Translating the steps of a plan to IR, while tracking each node's values and each resource's content."""

from __future__ import annotations

import zlib
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

from xdsl.ir import SSAValue

from ngraph.frontends.common.messages import error_context, set_name_hint, source_location
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.distributions import key_for
from ngraph.frontends.tensorflow import control_flow
from ngraph.frontends.tensorflow.arities import check_input_count
from ngraph.frontends.tensorflow.graphs import Graph, NodeDef, TensorRef
from ngraph.frontends.tensorflow.halves import translate_in_f32
from ngraph.frontends.tensorflow.node import Node, translation_of, writes_variable
from ngraph.frontends.tensorflow.planning import make_plan
from ngraph.frontends.tensorflow.plans import Branch, Loop, Plan, Side, defined_nodes, describe_step
from ngraph.frontends.tensorflow.protos import element_type, is_numeric
from ngraph.frontends.tensorflow.values import Resource, TensorList, Value, describe_kind
from ngraph.support.dtypes import BOOL, I32

if TYPE_CHECKING:
    from ngraph.frontends.tensorflow.files import GraphFile

_MERGE_OUTPUTS = 2
"""The number of a Merge's results, which are the live input and that input's position."""


class ExternalValues(Protocol):
    """The source of the values that a graph does not compute itself."""

    def placeholder(self, name: str) -> SSAValue | None:
        """Return the value that is fed to a placeholder, or None if it is not fed."""

    def variable(self, name: str) -> SSAValue:
        """Return the value that a variable has before the graph writes to it."""

    def call_number(self) -> SSAValue:
        """Return a u64 scalar that differs from call to call, for random keys."""


@dataclass(frozen=True)
class Scope:
    """The state of translating the main graph, a function, a side of a branch or the body of a loop.

    The IR is pure, so a write to a resource emits nothing. It only changes the value that later reads get.
    """

    build: PositionalBuilder
    file: GraphFile
    externals: ExternalValues
    graph: Graph
    values: MutableMapping[str, Sequence[Value]] = field(default_factory=dict)
    """The results of each node that has been translated."""
    state: dict[Resource, SSAValue | TensorList] = field(default_factory=dict)
    """The present content of each resource. A variable is added at its first use."""
    written: dict[Resource, None] = field(default_factory=dict)
    """The resources that have been written since the innermost branch or loop began, as an ordered set."""
    is_in_body: bool = False
    """Whether the scope is inside a branch or a loop."""
    step_numbers: tuple[SSAValue, ...] = ()
    """The number of the current step of each enclosing loop, on which random numbers depend."""
    call_stack: tuple[str, ...] = ()
    """The descriptions of the nodes whose functions are being translated. It is empty in the main graph."""

    @property
    def is_in_function(self) -> bool:
        return bool(self.call_stack)

    # The values of nodes.

    def __getitem__(self, tensor: TensorRef) -> Value:
        """Return a result of a node that has been translated."""
        node = self.graph.nodes[tensor.node]
        results = self.values[tensor.node]
        position = tensor.position
        output_names = translation_of(node).outputs if tensor.output else ()
        if output_names:
            if tensor.output not in output_names:
                raise Invalid(f"{node} has no output {tensor.output}")
            # In a function, a tensor names an output of its op. Each named output is one tensor.
            position += output_names.index(tensor.output)
        if position >= len(results):
            raise Invalid(f"{node} has no output {tensor.output or position}")
        return results[position]

    def fetch(self, tensor: TensorRef) -> SSAValue | None:
        """Return a tensor as an output for the user, or None if its node has no results, as a NoOp has none.

        A variable gives its present value.
        """
        if tensor.position == 0 and self._has_no_results(tensor):
            return None
        with error_context(f"'{tensor}'"):
            value = self.dereference(self[tensor])
            if isinstance(value, Resource) and value.is_variable:
                value = self.read(value)
            if not isinstance(value, SSAValue):
                raise Invalid(f"it is {describe_kind(value)}, which cannot be a result")
        return value

    def _has_no_results(self, tensor: TensorRef) -> bool:
        """Tell whether a tensor's node has no results in TensorFlow."""
        if not self.values[tensor.node]:
            return True
        # An op that writes through a handle has none. But it shares the translation of its TensorFlow 1 twin,
        # which returns the variable.
        value = self[tensor]
        is_handle = isinstance(value, Resource) and not value.is_reference
        return is_handle and writes_variable(self.graph.nodes[tensor.node])

    # Translating steps.

    def run(self, plan: Plan) -> None:
        """Translate those of a plan's steps that have not been translated yet."""
        for step in plan:
            # A step defines all its nodes at once, so the first tells whether it has been translated.
            if defined_nodes(step)[0] in self.values:
                continue
            label = describe_step(step)
            location = ": ".join([self.file.source, *self.call_stack, label])
            with source_location(self.build, location), error_context(label):
                if isinstance(step, Branch):
                    self._translate_branch(step)
                elif isinstance(step, Loop):
                    self._translate_loop(step)
                else:
                    self._translate_node(step)

    def _translate_node(self, definition: NodeDef) -> None:
        inputs = [self[tensor] for tensor in definition.operands]
        check_input_count(definition)
        translation = translation_of(definition)
        node = Node(definition, inputs, self)
        # Some translations get their 16-bit floats as f32, and their results are then rounded.
        results = translate_in_f32(node, translation) if translation.is_in_f32 else translation.apply(node)
        self.values[definition.name] = results
        _check_declared_types(definition, [*inputs, *results])
        for result in results:
            set_name_hint(result, definition.name)

    def _translate_branch(self, branch: Branch) -> None:
        def translate_side(side: Side, scope: Scope) -> list[Value]:
            # Each Merge has two results: the input that is alive on this side, and that input's position.
            scope.run(side.plan)
            results: list[Value] = []
            for merge, position in side.merge_inputs.items():
                results.append(scope[self.graph.nodes[merge].inputs[position]])
                results.append(self.build.named.scalar(position, I32))
            return results

        then = partial(translate_side, branch.then)
        otherwise = partial(translate_side, branch.otherwise)
        results = control_flow.branch(self, self[branch.predicate], then, otherwise)
        for i, merge in enumerate(branch.merges):
            self.values[merge.name] = results[_MERGE_OUTPUTS * i : _MERGE_OUTPUTS * (i + 1)]

    def _translate_loop(self, loop: Loop) -> None:
        entering = {node.name: self[node.inputs[0]] for node in loop.enters}

        def translate(
            plan: Plan, results: Sequence[str], scope: Scope, carried: Sequence[Value]
        ) -> list[Value]:
            # A frame sees only the values of its Enter nodes, and of its variables' Merge nodes.
            arguments = entering | dict(zip(loop.variables, carried, strict=True))
            frame = replace(scope, values={name: [value] for name, value in arguments.items()})
            frame.run(plan)
            return [frame[TensorRef(name)] for name in results]

        variables = loop.variables.values()
        initial = [entering[variable.enter] for variable in variables]
        condition = partial(translate, loop.condition, [loop.predicate])
        body = partial(translate, loop.body, [variable.next_iteration for variable in variables])
        last_values = control_flow.loop(self, initial, condition, body)

        by_merge = dict(zip(loop.variables, last_values, strict=True))
        for exit_node, merge in loop.exits.items():
            self.values[exit_node] = [by_merge[merge]]

    def for_body(self, step_number: SSAValue | None = None) -> Scope:
        """Return a scope for a side of a branch, or for a step of a loop. It leaves this one unchanged."""
        step_numbers = self.step_numbers if step_number is None else (*self.step_numbers, step_number)
        return replace(
            self,
            values=ChainMap({}, self.values),
            state=dict(self.state),
            written={},
            is_in_body=True,
            step_numbers=step_numbers,
        )

    def call(self, caller: Node, function: str, inputs: Sequence[Value]) -> list[Value]:
        """Translate a function of the library in place, and return its results. It shares this state."""
        body = self.file.library[function]
        if len(inputs) != len(body.arguments):
            raise Invalid(f"its function takes {len(body.arguments)} inputs, but is given {len(inputs)}")
        callee = replace(
            self,
            graph=body,
            values={name: [value] for name, value in zip(body.arguments, inputs, strict=True)},
            call_stack=(*self.call_stack, str(caller.definition)),
        )
        callee.run(make_plan(body, body.roots))
        return [callee[result] for result in body.results]

    # Resources.

    def can_see(self, resource: Resource) -> bool:
        """Tell whether a resource exists in this scope, which is false if it was made inside a body."""
        if resource.is_variable or resource.is_assertion:
            return True
        return resource in self.state or resource.primal in self.state

    def content(self, resource: Resource) -> SSAValue | TensorList:
        """Return what a resource holds. Until written, an assertion is true, and a gradient is zeros."""
        if resource in self.state:
            return self.state[resource]
        if resource.is_variable:
            self.state[resource] = self.externals.variable(resource.name)
            return self.state[resource]
        if resource.is_assertion:
            return self.build.named.scalar(True, BOOL)
        primal = None if resource.primal is None else self.state.get(resource.primal)
        if not isinstance(primal, TensorList):
            raise Invalid(f"'{resource.name}' is used outside the branch or loop that makes it")
        return primal.zeros_like(self.build)

    def read(self, resource: Resource) -> SSAValue:
        """Return the content of a resource that must hold a tensor."""
        value = self.content(resource)
        if not isinstance(value, SSAValue):
            raise Invalid(f"'{resource.name}' is not a variable")
        return value

    def dereference(self, value: Value) -> Value:
        """Return the content of a TensorFlow 1 variable. Any other value is returned as it is."""
        return self.read(value) if isinstance(value, Resource) and value.is_reference else value

    def dereference_all(self, values: Sequence[Value]) -> list[Value]:
        return [self.dereference(value) for value in values]

    def write(self, resource: Resource, value: SSAValue | TensorList) -> None:
        """Set a resource's content. A variable must keep its type and its shape."""
        if resource.is_variable:
            old = self.read(resource)
            if not isinstance(value, SSAValue) or dtype_of(value) != dtype_of(old):
                raise Invalid(f"the variable '{resource.name}' holds only {dtype_of(old)}")
            message = (
                f"'{resource.name}' has the shape {format_shape(shape_of(old))}, "
                f"not {format_shape(shape_of(value))}"
            )
            value = self.build.fit(value, shape_of(old), message)
        self.state[resource] = value
        self.written[resource] = None
        if resource.is_assertion and not self.is_in_body:  # It has left the outermost body.
            # This is the top-level check that `add_assertion` describes. The resource's name is the message.
            self.build.evaluator.check(self.read(resource), resource.name)

    def add_assertion(self, condition: SSAValue, message: str) -> None:
        """Fail the call with a message, unless a condition holds.

        A branch or a loop that only checks would be removed as dead. So inside one the condition is also
        written to a resource, which makes it a result, and `write` checks that at the top level.
        """
        self.build.evaluator.check(condition, message)
        if self.is_in_body:
            assertion = Resource(message, is_assertion=True)
            held_so_far = self.build.expr(self.read(assertion))
            self.write(assertion, (held_so_far & condition).value)

    # Random numbers.

    def random_key(self, node: Node) -> SSAValue:
        """Return a key that depends on the call, each loop's step, and a node's seeds or else its name."""
        seeds = (node.integer("seed", 0), node.integer("seed2", 0))
        identity = seeds if any(seeds) else (*self.call_stack, node.definition.name)
        seed = zlib.crc32(repr(identity).encode())
        return key_for(self.build, seed, (self.externals.call_number(), *self.step_numbers))


def _check_declared_types(node: NodeDef, values: Sequence[Value]) -> None:
    """Refuse a node whose attribute `T` or `dtype` is the type of none of its inputs and results.

    Translations go by the types of the values, and would otherwise ignore the mismatch.
    """
    tensors = [x for x in values if isinstance(x, SSAValue)]
    if not tensors or len(tensors) < len(values):
        return  # The attribute may describe what a list or a handle holds.
    dtypes = dict.fromkeys(dtype_of(x) for x in tensors)
    for name in ("T", "dtype"):
        if name not in node.attributes:
            continue
        code = node.attributes[name].type
        if is_numeric(code) and element_type(code) not in dtypes:
            found = " and ".join(map(str, dtypes))
            raise Invalid(f"its attribute '{name}' is {element_type(code)}, but its tensors hold {found}")
