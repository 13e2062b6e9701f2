"""Translating the steps of a plan, among the values and the state that they can see."""

from __future__ import annotations

import zlib
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from xdsl.ir import SSAValue

from ngraph.frontends.common.messages import error_context, set_name_hint, source_location
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.distributions import key_for
from ngraph.frontends.tensorflow import flow
from ngraph.frontends.tensorflow.arities import check_inputs
from ngraph.frontends.tensorflow.graphs import Definition, Graph, Tensor
from ngraph.frontends.tensorflow.halves import translate_in_f32
from ngraph.frontends.tensorflow.messages import element_type, is_numeric
from ngraph.frontends.tensorflow.node import Node, translation_of
from ngraph.frontends.tensorflow.planning import Branch, Loop, Plan, Side, made_by, plan
from ngraph.frontends.tensorflow.values import Items, Resource, Value
from ngraph.support.dtypes import BOOL, I32

if TYPE_CHECKING:
    from ngraph.frontends.tensorflow.files import File


class Outside(Protocol):
    """Where the values come from that a graph does not compute."""

    def fed(self, placeholder: str) -> SSAValue | None: ...

    def first(self, variable: str) -> SSAValue:
        """Its value as the call starts."""

    def call_number(self) -> SSAValue: ...


def _check_type(node: Definition, values: Sequence[Value]) -> None:
    """Translations go by the types of the values, so one of its inputs or results must be as it declares."""
    dtypes = dict.fromkeys(dtype_of(x) for x in values if isinstance(x, SSAValue))
    if not dtypes or not all(isinstance(x, SSAValue) for x in values):
        return
    for name in ("T", "dtype"):
        code = node.attributes[name].type if name in node.attributes else 0
        if is_numeric(code) and element_type(code) not in dtypes:
            found = " and ".join(map(str, dtypes))
            raise Invalid(f"its attribute '{name}' is {element_type(code)}, but its tensors hold {found}")


@dataclass(frozen=True)
class Scope:
    build: PositionalBuilder
    file: File
    outside: Outside
    graph: Graph
    values: MutableMapping[str, Sequence[Value]] = field(default_factory=dict)
    state: dict[Resource, SSAValue | Items] = field(default_factory=dict)
    written: dict[Resource, None] = field(default_factory=dict)
    """Since the innermost branch or loop began."""
    is_inside: bool = False
    steps: tuple[SSAValue, ...] = ()
    """The count of each loop around it, on which its random numbers depend."""
    path: tuple[str, ...] = ()
    """The nodes whose functions it is in."""

    def __getitem__(self, tensor: Tensor) -> Value:
        node, results = self.graph.nodes[tensor.node], self.values[tensor.node]
        position = tensor.position
        if tensor.output and (names := translation_of(node).outputs):
            position += names.index(tensor.output) if tensor.output in names else len(results)
        if position >= len(results):
            raise Invalid(f"{node} has no output {tensor.output or position}")
        return results[position]

    def run(self, steps: Plan) -> None:
        """But for those that have run."""
        for step in steps:
            if made_by(step)[0] in self.values:
                continue
            label = (
                f"the loop '{step.name}'"
                if isinstance(step, Loop)
                else str(step.merges[0] if isinstance(step, Branch) else step)
            )
            with (
                source_location(self.build, ": ".join([self.file.source, *self.path, label])),
                error_context(label),
            ):
                if isinstance(step, Branch):
                    self._branch(step)
                elif isinstance(step, Loop):
                    self._loop(step)
                else:
                    self._translate(step)

    def _translate(self, node: Definition) -> None:
        inputs = [self[x] for x in node.operands]
        check_inputs(node)
        translation, seen = translation_of(node), Node(node, inputs, self)
        results = translate_in_f32(seen, translation) if translation.computes else translation.results(seen)
        self.values[node.name] = results
        _check_type(node, [*inputs, *results])
        for result in results:
            set_name_hint(result, node.name)

    # State.

    def read(self, resource: Resource) -> SSAValue:
        if not isinstance(value := self.content(resource), SSAValue):
            raise Invalid(f"'{resource.name}' is not a variable")
        return value

    def read_through(self, value: Value) -> Value:
        return self.read(value) if isinstance(value, Resource) and value.is_reference else value

    def has(self, resource: Resource) -> bool:
        lasts = resource.is_variable or resource.is_assertion
        return lasts or resource in self.state or resource.primal in self.state

    def content(self, resource: Resource) -> SSAValue | Items:
        if resource not in self.state:
            if resource.is_variable:
                self.state[resource] = self.outside.first(resource.name)
            elif resource.is_assertion:
                return self.build.named.scalar(True, BOOL)
            elif isinstance(primal := self.state.get(resource.primal or resource), Items):
                return primal.zeros(self.build)
            else:
                raise Invalid(f"'{resource.name}' is used outside the branch or loop that makes it")
        return self.state[resource]

    def write(self, resource: Resource, value: SSAValue | Items) -> None:
        if resource.is_variable:
            old = self.read(resource)
            if not isinstance(value, SSAValue) or dtype_of(value) != dtype_of(old):
                raise Invalid(f"the variable '{resource.name}' holds only {dtype_of(old)}")
            message = (
                f"'{resource.name}' has the shape {format_shape(shape_of(old))}, "
                f"not {format_shape(shape_of(value))}"
            )
            value = self.build.fit(value, shape_of(old), message)
        self.state[resource], self.written[resource] = value, None
        if resource.is_assertion and not self.is_inside:
            self.build.evaluator.check(self.read(resource), resource.name)

    def require(self, condition: SSAValue, message: str) -> None:
        """The truth leaves each body around it too, or one that only checks would be dropped as unused."""
        self.build.evaluator.check(condition, message)
        if self.is_inside:
            holds = Resource(message, is_assertion=True)
            self.write(holds, self.build.apply("and", self.read(holds), condition))

    def random_key(self, node: Node) -> SSAValue:
        seeds = node.integer("seed", 0), node.integer("seed2", 0)
        seed = zlib.crc32(repr(seeds if any(seeds) else (*self.path, node.definition.name)).encode())
        return key_for(self.build, seed, (self.outside.call_number(), *self.steps))

    # Functions, branches and loops.

    def inside(self, step: SSAValue | None = None) -> Scope:
        """For a body. Nothing that happens there is seen here."""
        steps = self.steps if step is None else (*self.steps, step)
        return replace(
            self,
            values=ChainMap({}, self.values),
            state=dict(self.state),
            written={},
            is_inside=True,
            steps=steps,
        )

    def call(self, node: Node, name: str, inputs: Sequence[Value]) -> list[Value]:
        body = self.file.library[name]
        if len(inputs) != len(body.arguments):
            raise Invalid(f"its function takes {len(body.arguments)} inputs, but is given {len(inputs)}")
        given: dict[str, Sequence[Value]] = {n: [x] for n, x in zip(body.arguments, inputs, strict=True)}
        inner = replace(self, graph=body, values=given, path=(*self.path, str(node.definition)))
        inner.run(plan(body, [*(result.node for result in body.results), *body.effects]))
        return [inner[result] for result in body.results]

    def _branch(self, step: Branch) -> None:
        def results(side: Side, scope: Scope) -> list[Value]:
            scope.run(side.plan)
            taken = [(self.graph.nodes[name], i) for name, i in side.inputs.items()]
            return [x for m, i in taken for x in (scope[m.inputs[i]], self.build.named.scalar(i, I32))]

        merged = flow.branch(
            self, self[step.predicate], lambda s: results(step.then, s), lambda s: results(step.otherwise, s)
        )
        self.values.update({name: merged[2 * i : 2 * i + 2] for i, name in enumerate(made_by(step))})

    def _loop(self, step: Loop) -> None:
        entering = {node.name: self[node.inputs[0]] for node in step.enters}

        def run(steps: Plan, ends: Sequence[str], scope: Scope, carried: Sequence[Value]) -> list[Value]:
            given = entering | dict(zip(step.variables, carried, strict=True))
            scope = replace(scope, values={name: [value] for name, value in given.items()})
            scope.run(steps)
            return [scope[Tensor(name)] for name in ends]

        last = flow.loop(
            self,
            [entering[enter] for enter, _ in step.variables.values()],
            lambda scope, carried: run(step.condition, [step.goes_on], scope, carried),
            lambda scope, carried: run(
                step.body, [end for _, end in step.variables.values()], scope, carried
            ),
        )
        by_merge = dict(zip(step.variables, last, strict=True))
        self.values.update({name: [by_merge[merge]] for name, merge in step.exits.items()})
