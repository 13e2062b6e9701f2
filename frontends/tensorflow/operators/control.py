"""TensorFlow 2's branches and loops, and what is left to do of TensorFlow 1's once they are planned."""

from collections.abc import Sequence

from ngraph.frontends.positional import Invalid
from ngraph.frontends.tensorflow import flow
from ngraph.frontends.tensorflow.graphs import CALLS, Tensor
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.scope import Scope
from ngraph.frontends.tensorflow.values import Value
from ngraph.support.dtypes import I32


@translates("Switch", "RefSwitch", outputs="output_false output_true")
def switch(node: Node) -> Sequence[Value]:
    """The plan lets each side see only its own output."""
    return [node.inputs[0]] * 2


@translates("Merge", "RefMerge", outputs="output value_index")
def merge(node: Node) -> Sequence[Value]:
    """One that has lost all its inputs but one."""
    return [node.inputs[0], node.build.named.scalar(0, I32)]


@translates("Enter", "RefEnter", "Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond")
def passing(node: Node) -> Value:
    return node.inputs[0]


@translates(*CALLS)
def call(node: Node) -> Sequence[Value]:
    """Calls are written out as a graph is read, unless their function is missing."""
    raise Invalid("its function is not in the graph's library")


@translates("If", "StatelessIf")
def if_(node: Node) -> Sequence[Value]:
    return flow.branch(
        node.scope,
        node.value(0),
        lambda scope: scope.call(node, node.text("then_branch"), node.inputs[1:]),
        lambda scope: scope.call(node, node.text("else_branch"), node.inputs[1:]),
    )


@translates("Case", "StatelessCase")
def case(node: Node) -> Sequence[Value]:
    """An index that is out of range takes the last branch."""
    f, index, branches = node.build.apply, node.scalar(0), node.attribute("branches", list)
    if not branches:
        raise Invalid("it has no branches")

    def choose(scope: Scope, first: int, end: int) -> Sequence[Value]:
        if end - first == 1:
            return scope.call(node, str(branches[first]), node.inputs[1:])
        middle = (first + end) // 2
        return flow.branch(
            scope,
            f("and", f("greater_equal", index, 0), f("less", index, middle)),
            lambda inner: choose(inner, first, middle),
            lambda inner: choose(inner, middle, end),
        )

    return choose(node.scope, 0, len(branches))


@translates("While", "StatelessWhile")
def while_(node: Node) -> Sequence[Value]:
    body = node.scope.file.library[node.text("body")]
    pairs = enumerate(zip(body.arguments, body.results, strict=False))
    return flow.loop(
        node.scope,
        node.inputs,
        lambda scope, values: scope.call(node, node.text("cond"), values),
        lambda scope, values: scope.call(node, node.text("body"), values),
        fixed=[i for i, (argument, result) in pairs if body.source_of(result) == Tensor(argument)],
    )
