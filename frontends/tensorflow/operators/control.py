"""TensorFlow's ops for control flow.

TensorFlow 2's branches and loops are single nodes that name functions. TensorFlow 1's are patterns of nodes,
which `planning` has already made into structured steps, so those nodes only pass their values on.
"""

from collections.abc import Sequence

from ngraph.frontends.positional import Invalid
from ngraph.frontends.tensorflow import control_flow
from ngraph.frontends.tensorflow.graphs import TensorRef
from ngraph.frontends.tensorflow.library import CALL_OPS
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.scope import Scope
from ngraph.frontends.tensorflow.values import Value
from ngraph.support.dtypes import I32

# TensorFlow 1.


@translates("Switch", "RefSwitch", outputs="output_false output_true")
def switch(node: Node) -> Sequence[Value]:
    """Return the input as both outputs. The plan runs the consumers of each only on their own side."""
    return [node.inputs[0], node.inputs[0]]


@translates("Merge", "RefMerge", outputs="output value_index")
def merge(node: Node) -> Sequence[Value]:
    """Translate a Merge that has only one input. Any other is part of a planned branch or loop."""
    return [node.inputs[0], node.build.named.scalar(0, I32)]


@translates("Enter", "RefEnter", "Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond")
def pass_through(node: Node) -> Value:
    """Return the input without reading it, so that a TensorFlow 1 variable stays a reference."""
    return node.inputs[0]


# TensorFlow 2.


@translates(*CALL_OPS)
def call(node: Node) -> Sequence[Value]:
    """Refuse a call. It would have been inlined when the graph was read, if its function existed."""
    raise Invalid("its function is not in the graph's library")


@translates("If", "StatelessIf")
def if_(node: Node) -> Sequence[Value]:
    arguments = node.inputs[1:]
    return control_flow.branch(
        node.scope,
        node.value(0),
        lambda scope: scope.call(node, node.text("then_branch"), arguments),
        lambda scope: scope.call(node, node.text("else_branch"), arguments),
    )


@translates("Case", "StatelessCase")
def case(node: Node) -> Sequence[Value]:
    """Call the branch at an index, by binary search. An index that is out of range takes the last one."""
    index = node.build.expr(node.scalar(0))
    branches = node.attribute("branches", list)
    if not branches:
        raise Invalid("it has no branches")

    def choose_among(scope: Scope, start: int, end: int) -> Sequence[Value]:
        if end - start == 1:
            return scope.call(node, str(branches[start]), node.inputs[1:])
        middle = (start + end) // 2
        # A negative index always goes to the upper half, and so reaches the last branch.
        is_in_lower_half = (index >= 0) & (index < middle)
        return control_flow.branch(
            scope,
            is_in_lower_half.value,
            lambda inner: choose_among(inner, start, middle),
            lambda inner: choose_among(inner, middle, end),
        )

    return choose_among(node.scope, 0, len(branches))


@translates("While", "StatelessWhile")
def while_(node: Node) -> Sequence[Value]:
    body = node.scope.file.library[node.text("body")]
    # TensorFlow passes all that a loop uses from outside as values that the body returns unchanged.
    invariant = [
        position
        for position, (argument, result) in enumerate(zip(body.arguments, body.results, strict=False))
        if body.skip_identities(result) == TensorRef(argument)
    ]
    return control_flow.loop(
        node.scope,
        node.inputs,
        lambda scope, values: scope.call(node, node.text("cond"), values),
        lambda scope, values: scope.call(node, node.text("body"), values),
        invariant,
    )
