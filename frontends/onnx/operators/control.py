"""ONNX's control flow: If, Loop and Scan.

A loop's *carried* values pass from each step to the next. Its *stacked* values, which ONNX calls scan
outputs, are collected from all steps along a new axis.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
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
"""The most steps of a loop that has to be unrolled."""

Tensors: TypeAlias = Sequence[SSAValue]


class _Flattener:
    """A converter between the values that pass through a branch or a loop and their tensors.

    The IR has only tensors, so a sequence passes through as its items. It must therefore have the same length
    on both sides of a branch, or at every step of a loop. The same goes for whether an optional is empty.
    """

    def __init__(self, cause: str, condition: SSAValue) -> None:
        """If the values' nesting varies, the error blames `cause` and asks to specialize on `condition`."""
        self._cause = cause
        self._condition = condition
        self.nesting: Nesting = ()
        """The values' nesting so far: True for a tensor, False for None, and a length for a sequence."""

    def flatten(self, values: Sequence[Value]) -> list[SSAValue]:
        tensors, nesting = flatten_values(values)
        # `==` would take a tensor, which is True, for a sequence of length 1.
        if self.nesting and repr(nesting) != repr(self.nesting):
            raise NeedsSpecialization(
                f"the length of a sequence, or whether a value is there, depends on {self._cause}",
                self._condition,
            )
        self.nesting = nesting
        return tensors


def _as_condition(node: Node, value: Value) -> SSAValue:
    """Check that a value is one bool, and return it as a scalar."""
    if not isinstance(value, SSAValue) or dtype_of(value) != BOOL:
        raise Invalid("a condition must be one bool")
    return node.build.reshape(value, [])


def _expect_tensors(values: Sequence[Value]) -> list[SSAValue]:
    tensors = [x for x in values if isinstance(x, SSAValue)]
    if len(tensors) < len(values):
        raise Invalid("its body must give tensors to stack")
    return tensors


# If.


@translates("If")
def if_(node: Node) -> list[Value]:
    """Emit a branch, or only the side that is taken if the condition is constant."""
    condition = _as_condition(node, node[0])
    if len(node.graph("then_branch").output) != len(node.graph("else_branch").output):
        raise Invalid("its branches must give the same number of results")
    constant = node.build.evaluator.value_of(condition)
    if constant is not None:
        return node.translate("then_branch" if constant else "else_branch", [])

    flattener = _Flattener("the branch", condition)
    tensors = control.branch(
        node.build,
        condition,
        lambda: flattener.flatten(node.translate("then_branch", [])),
        lambda: flattener.flatten(node.translate("else_branch", [])),
    )
    return unflatten_values(iter(tensors), flattener.nesting)


# Loop. Its inputs are an optional trip count, an optional condition, and the initial carried values.


class _LoopStep(NamedTuple):
    """The results of a Loop's body. Unlike in `control.Step`, the carried values need not be tensors."""

    continues: SSAValue
    carried: list[Value]
    stacked: list[SSAValue]


@translates("Loop")
def loop(node: Node) -> list[Value]:
    """Emit a loop, or unroll it if its steps differ in more than their lengths, as when a sequence grows."""
    build = node.build
    max_steps = None if node.optional(0) is None else node.integer_input(0)
    starts = build.named.scalar(True, BOOL) if node.optional(1) is None else _as_condition(node, node[1])
    initial = node.inputs[2:]
    flattener = _Flattener("the step", starts)

    def body(number: SSAValue, tensors: Tensors) -> control.Step:
        step = _loop_step(node, number, unflatten_values(iter(tensors), flattener.nesting))
        return control.Step(step.continues, flattener.flatten(step.carried), step.stacked)

    try:
        results = iter(control.loop(build, max_steps, starts, flattener.flatten(initial), body))
    except NeedsSpecialization as reason:
        # Both the flattener and `control.loop` blame `starts` if a nesting or a rank varies between steps.
        nesting_varies = reason.unknown is starts
        if not nesting_varies and build.evaluator.dependencies(reason.unknown):
            raise  # Specializing on the model's inputs may be enough, without unrolling.
        return _unroll(node, max_steps, starts, initial, reason)
    carried = unflatten_values(results, flattener.nesting)
    stacked = list(results)
    return [*carried, *stacked]


def _loop_step(node: Node, number: SSAValue, carried: Sequence[Value]) -> _LoopStep:
    """Translate a Loop's body once, for the step with the given number."""
    true = node.build.named.scalar(True, BOOL)
    results = node.translate("body", [number, true, *carried], number)
    if len(results) <= len(carried):
        raise Invalid(f"its body must give a condition and {len(carried)} values to carry")
    condition, *values = results
    # A loop that has no condition among its inputs ignores its body's.
    continues = true if node.optional(1) is None else _as_condition(node, condition)
    return _LoopStep(continues, values[: len(carried)], _expect_tensors(values[len(carried) :]))


def _unroll(
    node: Node,
    max_steps: Integer | None,
    starts: SSAValue,
    initial: Sequence[Value],
    reason: NeedsSpecialization,
) -> list[Value]:
    """Translate a Loop's body once for each step. `reason` says why it could not be emitted as a loop."""
    build = node.build

    def static(number: Integer) -> int:
        if not isinstance(number, int):
            raise NeedsSpecialization(f"{reason}, so it needs to know its number of steps", number)
        return number

    continues = starts
    carried = initial
    stacked_by_step: list[list[SSAValue]] = []
    while max_steps is None or len(stacked_by_step) < static(max_steps):
        if not static(build.evaluator.integers(continues)[0]):
            break
        if len(stacked_by_step) == MAX_UNROLLED:
            raise Invalid(
                f"{reason}, and it takes over {MAX_UNROLLED} steps, which are too many to write out"
            )
        number = build.named.scalar(len(stacked_by_step), I64)
        continues, carried, stacked = _loop_step(node, number, carried)
        stacked_by_step.append(stacked)

    # A Loop's outputs are its carried values, and then its stacks.
    has_stacked_outputs = len(node.proto.output) > len(carried)
    if has_stacked_outputs and not stacked_by_step:
        # The stacks are empty, and the body is translated only to find their types.
        examples = _loop_step(node, build.named.scalar(0, I64), carried).stacked
        stacks = [build.full([0, *shape_of(x)], 0, dtype_of(x)) for x in examples]
    else:
        stacks = [build.stack(items, 0) for items in zip(*stacked_by_step, strict=True)]
    return [*carried, *stacks]


# Scan. Its inputs are the initial carried values, and then the tensors of which each step reads one slice.


@translates("Scan")
def scan(node: Node) -> Tensors:
    is_batched = node.opset < 9
    scanned_count = node.integer("num_scan_inputs")
    first_operand = 1 if is_batched else 0  # A batched Scan's input 0 holds the sequences' lengths.
    operands = [node[position] for position in range(first_operand, len(node.inputs))]
    if not 0 < scanned_count <= len(operands):
        raise Invalid(f"it cannot scan {scanned_count} of {len(operands)} inputs")
    initial = operands[:-scanned_count]
    scanned = operands[-scanned_count:]
    if is_batched:
        return _batched_scan(node, initial, scanned)
    return _scan_along_any_axes(node, initial, scanned)


def _scan_along_any_axes(node: Node, initial: Tensors, scanned: Tensors) -> Tensors:
    """Emit a Scan of opset 9 or later, where each scanned or stacked tensor has an axis and a direction."""
    build = node.build

    def oriented(x: SSAValue, is_reversed: int) -> SSAValue:
        return build.named.flip(x, names_of(x)[0]) if is_reversed else x

    def body(number: SSAValue, carried: Tensors, slices: Tensors) -> Tensors:
        return _expect_tensors(node.translate("body", [*carried, *slices], number))

    input_axes = _one_per_tensor(node, "scan_input_axes", len(scanned))
    input_directions = _one_per_tensor(node, "scan_input_directions", len(scanned))
    inputs = [
        oriented(build.move_axis(x, axis, 0), is_reversed)
        for x, axis, is_reversed in zip(scanned, input_axes, input_directions, strict=True)
    ]
    results = _scan_along_first_axis(node, initial, inputs, body)
    carried = results[: len(initial)]
    stacks = results[len(initial) :]

    output_axes = _one_per_tensor(node, "scan_output_axes", len(stacks))
    output_directions = _one_per_tensor(node, "scan_output_directions", len(stacks))
    outputs = [
        build.move_axis(oriented(y, is_reversed), 0, axis)
        for y, axis, is_reversed in zip(stacks, output_axes, output_directions, strict=True)
    ]
    return [*carried, *outputs]


def _batched_scan(node: Node, initial: Tensors, scanned: Tensors) -> Tensors:
    """Emit a Scan of opset 8, as a scan over the batch around a scan over time.

    Every operand has the batch as its first axis, and each sequence of the batch has a length of its own.
    """
    build = node.build
    if any(len(shape_of(x)) < 2 for x in scanned):
        raise Invalid("its inputs must have a batch axis and an axis to scan along")
    batch, longest = shape_of(scanned[0])[:2]
    lengths = node.optional(0)
    if lengths is None:
        lengths = build.expand(build.evaluator.tensor(longest), [batch])

    def scan_one_sequence(_number: SSAValue, _carried: Tensors, slices: Tensors) -> Tensors:
        length, *operands = slices
        own_initial = operands[: len(initial)]
        own_scanned = operands[len(initial) :]
        # A backward input is reversed within the sequence's length, and its padding stays at the end.
        time = build.expr(build.arange(longest, I64))
        mirrored = where(time < length, build.expr(length) - 1 - time, time)
        directions = _one_per_tensor(node, "directions", len(scanned))
        inputs = [
            build.gather(x, [mirrored.value], 0) if is_reversed else x
            for x, is_reversed in zip(own_scanned, directions, strict=True)
        ]

        def body(number: SSAValue, carried: Tensors, step_slices: Tensors) -> Tensors:
            results = _expect_tensors(node.translate("body", [*carried, *step_slices], number))
            # Beyond its end a sequence keeps its carried values, and stacks zeros.
            masked = []
            for position, result in enumerate(results):
                beyond_end = carried[position] if position < len(carried) else 0
                masked.append(where(build.expr(number) < length, result, beyond_end).value)
            return masked

        return _scan_along_first_axis(node, own_initial, inputs, body)

    return _scan_along_first_axis(node, [], [lengths, *initial, *scanned], scan_one_sequence)


def _scan_along_first_axis(
    node: Node, initial: Tensors, scanned: Tensors, body: Callable[[SSAValue, Tensors, Tensors], Tensors]
) -> Tensors:
    """Emit a scan over `body(step number, carried, slices)`.

    Both the body and this function return the carried values, followed by the stacked ones.
    """
    build = node.build
    first_shape = shape_of(scanned[0])
    step_count = first_shape[normalize_axis(0, len(first_shape))]  # This refuses a scalar.
    message = "its inputs must have one length to scan along"
    scanned = [build.fit(x, [step_count, *shape_of(x)[1:]], message) for x in scanned]

    def step(number: SSAValue, carried: Tensors, slices: Tensors) -> control.Step:
        results = body(number, carried, slices)
        if len(results) < len(initial):
            raise Invalid(f"its body must give {len(initial)} values to carry")
        continues = build.named.scalar(True, BOOL)
        return control.Step(continues, results[: len(initial)], results[len(initial) :])

    return control.scan(build, step_count, initial, scanned, step)


def _one_per_tensor(node: Node, attribute: str, count: int) -> list[int]:
    """Return an attribute that has an axis or a direction for each of `count` tensors. The default is 0."""
    values = node.integers(attribute, [0] * count)
    if len(values) != count:
        raise Invalid(f"{attribute} must have {count} numbers, but is {values}")
    return values
