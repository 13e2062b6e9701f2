"""ONNX's branches and loops."""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    NeedsSpecialization,
    control,
    dtype_of,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional.values import Nesting, Value, flatten_values, unflatten_values
from ngraph.support.dtypes import BOOL, I64

MAX_UNROLLED = 1024


class _OneNesting:
    """Sequences pass through a branch or a loop as their items, so they must keep their lengths."""

    def __init__(self, what: str, unknown: SSAValue) -> None:
        self._what, self._unknown = what, unknown
        self.nesting: Nesting = ()

    def flat(self, values: Sequence[Value]) -> list[SSAValue]:
        tensors, nesting = flatten_values(values)
        if self.nesting and repr(nesting) != repr(self.nesting):  # Since True equals 1.
            raise NeedsSpecialization(
                f"the length of a sequence, or whether a value is there, depends on {self._what}",
                self._unknown,
            )
        self.nesting = nesting
        return tensors


def _truth(node: Node, value: Value) -> SSAValue:
    if not isinstance(value, SSAValue) or dtype_of(value) != BOOL:
        raise Invalid("a condition must be one bool")
    return node.build.reshape(value, [])


def _only_tensors(values: Sequence[Value]) -> list[SSAValue]:
    if len(tensors := [x for x in values if isinstance(x, SSAValue)]) < len(values):
        raise Invalid("its body must give tensors to stack")
    return tensors


@translates("If")
def if_(node: Node) -> list[Value]:
    condition = _truth(node, node[0])
    if len(node.graph("then_branch").output) != len(node.graph("else_branch").output):
        raise Invalid("its branches must give the same number of results")
    if (known := node.build.evaluator.value_of(condition)) is not None:
        return node.run("then_branch" if known else "else_branch", [])
    results = _OneNesting("the branch", condition)
    tensors = control.branch(
        node.build,
        condition,
        lambda: results.flat(node.run("then_branch", [])),
        lambda: results.flat(node.run("else_branch", [])),
    )
    return unflatten_values(iter(tensors), results.nesting)


@translates("Loop")
def loop(node: Node) -> list[Value]:
    build, first = node.build, node.inputs[2:]
    most = None if node.optional(0) is None else node.integer_input(0)
    starts = build.named.scalar(True, BOOL) if node.optional(1) is None else _truth(node, node[1])

    def step(count: SSAValue, carried: Sequence[Value]) -> tuple[SSAValue, list[Value], list[SSAValue]]:
        true = build.named.scalar(True, BOOL)
        results = node.run("body", [count, true, *carried], count)
        if len(results) <= len(first):
            raise Invalid(f"its body must give a condition and {len(first)} values to carry")
        goes_on = true if node.optional(1) is None else _truth(node, results[0])
        return goes_on, results[1 : 1 + len(first)], _only_tensors(results[1 + len(first) :])

    state = _OneNesting("the step", starts)

    def flat_step(count: SSAValue, carried: Sequence[SSAValue]) -> control.Step:
        goes_on, following, stacked = step(count, unflatten_values(iter(carried), state.nesting))
        return control.Step(goes_on, state.flat(following), stacked)

    try:
        results = iter(control.loop(build, most, starts, state.flat(first), flat_step))
    except NeedsSpecialization as reason:
        if reason.unknown is not starts and build.evaluator.dependencies(reason.unknown):
            raise  # Knowing more of the inputs may be enough.
        return _unrolled(node, most, starts, step, reason)
    return [*unflatten_values(results, state.nesting), *results]


def _unrolled(
    node: Node,
    most: Integer | None,
    goes_on: SSAValue,
    step: Callable[[SSAValue, Sequence[Value]], tuple[SSAValue, list[Value], list[SSAValue]]],
    reason: NeedsSpecialization,
) -> list[Value]:
    """For a body that differs from step to step in more than its lengths."""
    build, carried, rows = node.build, list(node.inputs[2:]), list[list[SSAValue]]()

    def decided(number: Integer) -> int:
        if not isinstance(number, int):
            raise NeedsSpecialization(f"{reason}, so it needs to know its number of steps", number)
        return number

    while (most is None or len(rows) < decided(most)) and decided(build.evaluator.integers(goes_on)[0]):
        if len(rows) == MAX_UNROLLED:
            raise Invalid(
                f"{reason}, and it takes over {MAX_UNROLLED} steps, which are too many to write out"
            )
        goes_on, carried, stacked = step(build.named.scalar(len(rows), I64), carried)
        rows.append(stacked)
    if not rows and len(node.proto.output) > len(carried):
        empty = step(build.named.scalar(0, I64), carried)[2]
        return [*carried, *(build.full([0, *shape_of(x)], 0, dtype_of(x)) for x in empty)]
    return [*carried, *(build.stack(column, 0) for column in zip(*rows, strict=True))]


@translates("Scan")
def scan(node: Node) -> Sequence[Value]:
    count = node.integer("num_scan_inputs")
    operands = [node[i] for i in range(node.opset < 9, len(node.inputs))]
    if not 0 < count <= len(operands):
        raise Invalid(f"it cannot scan {count} of {len(operands)} inputs")
    state, read = operands[:-count], operands[-count:]
    if node.opset < 9:
        return _batched_scan(node, state, read)
    build, stacks = node.build, len(node.graph("body").output) - len(state)
    read = [
        _turned(node, build.move_axis(x, axis, 0), backwards)
        for x, axis, backwards in zip(
            read,
            _each(node, "scan_input_axes", count),
            _each(node, "scan_input_directions", count),
            strict=True,
        )
    ]
    results = _scanned(
        node,
        state,
        read,
        lambda step, carried, items: _only_tensors(node.run("body", [*carried, *items], step)),
    )
    pairs = zip(
        _each(node, "scan_output_axes", stacks), _each(node, "scan_output_directions", stacks), strict=True
    )
    return [
        *results[: len(state)],
        *(
            build.move_axis(_turned(node, y, backwards), 0, axis)
            for y, (axis, backwards) in zip(results[len(state) :], pairs, strict=True)
        ),
    ]


def _each(node: Node, attribute: str, count: int) -> list[int]:
    if len(values := node.integers(attribute, [0] * count)) != count:
        raise Invalid(f"{attribute} must have {count} numbers, but is {values}")
    return values


def _turned(node: Node, x: SSAValue, backwards: int) -> SSAValue:
    return node.build.named.flip(x, names_of(x)[0]) if backwards else x


def _scanned(
    node: Node,
    state: Sequence[SSAValue],
    read: Sequence[SSAValue],
    body: Callable[[SSAValue, Sequence[SSAValue], Sequence[SSAValue]], Sequence[SSAValue]],
) -> Sequence[SSAValue]:
    """Along the first axis of each that is read."""
    build, count = node.build, shape_of(read[0])[normalize_axis(0, len(shape_of(read[0])))]
    read = [
        build.fit(x, [count, *shape_of(x)[1:]], "its inputs must have one length to scan along") for x in read
    ]

    def step(number: SSAValue, carried: Sequence[SSAValue], items: Sequence[SSAValue]) -> control.Step:
        if len(results := body(number, carried, items)) < len(state):
            raise Invalid(f"its body must give {len(state)} values to carry")
        return control.Step(build.named.scalar(True, BOOL), results[: len(state)], results[len(state) :])

    return control.scan(build, count, state, read, step)


def _batched_scan(node: Node, state: Sequence[SSAValue], read: Sequence[SSAValue]) -> Sequence[SSAValue]:
    """Opset 8 has a batch axis ahead of the steps, and a number of steps for each of its items."""
    build, f = node.build, node.build.apply
    if min(len(shape_of(x)) for x in read) < 2:
        raise Invalid("its inputs must have a batch axis and an axis to scan along")
    batch, longest = shape_of(read[0])[:2]
    counts = build.expand(build.evaluator.tensor(longest), [batch]) if node.optional(0) is None else node[0]

    def item(_: SSAValue, __: Sequence[SSAValue], given: Sequence[SSAValue]) -> Sequence[SSAValue]:
        count, steps = given[0], build.arange(longest, I64)
        mirrored = f("where", f("less", steps, count), f("sub", f("sub", count, 1), steps), steps)
        pairs = zip(given[1 + len(state) :], _each(node, "directions", len(read)), strict=True)

        def step(number: SSAValue, carried: Sequence[SSAValue], items: Sequence[SSAValue]) -> list[SSAValue]:
            results = _only_tensors(node.run("body", [*carried, *items], number))
            otherwise: list[SSAValue | float] = [*carried, *[0] * (len(results) - len(carried))]
            return [
                f("where", f("less", number, count), *pair) for pair in zip(results, otherwise, strict=False)
            ]

        return _scanned(
            node,
            given[1 : 1 + len(state)],
            [build.gather(x, [mirrored], 0) if back else x for x, back in pairs],
            step,
        )

    return _scanned(node, [], [counts, *state, *read], item)
