"""Reverse-mode autodiff of axes-level IR, for the `differentiate` pass.

A value's cotangent is the gradient of the output by that value. The backward pass visits the ops in reverse,
and applies each op's vector-Jacobian product (VJP), which maps the cotangents of its results to contributions
to those of its operands. An ordinary op defines its VJP in its `pull_back` method. The VJPs of scans and
branches are here, since they run a backward pass over a body.

A value is active if it depends differentiably on one that the gradient is taken by. Only active values need
cotangents.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import partial

from xdsl.ir import Operation, Region, SSAValue

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import size_hint, symbols
from ngraph.dialects.tensor_axes import AxesBuilder, halves, type_of
from ngraph.dialects.tensor_axes.control import stack_of
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.axes.editing import is_float, operands_and_captures
from ngraph.transforms.axes.query_blocks import QueryBlock, QueryBlocks, long_query_axis
from ngraph.transforms.axes.rematerialization import checkpointed

Cotangents = dict[SSAValue, SSAValue]
"""The cotangent of each forward value that has one so far. A missing entry stands for zero."""
Contributions = Iterable[tuple[SSAValue, SSAValue]]
"""Pairs of a forward value and a term to add to its cotangent."""

MIN_RESIDUAL_COST = 16
"""The cost from which an elementwise result is saved, not rematerialized: exp and tanh, but no division."""
MAX_RESIDUAL_GROWTH = 4
"""The largest size of a residual, as a multiple of all that a step takes and yields.

A larger value is rematerialized, since the scan may be there to save memory.
"""


def backward_pass(
    build: AxesBuilder, ops: Sequence[Operation], seeds: Contributions, independents: Iterable[SSAValue]
) -> Cotangents:
    """Propagate the seed cotangents back through `ops` as far as `independents`, and return all cotangents.

    `ops` must be in topological order.
    """
    roots = set(independents)
    active = _active_values(ops, roots)
    cotangents: Cotangents = {}

    def accumulate(contributions: Contributions) -> None:
        for value, term in contributions:
            # This undoes any broadcasting: it sums over the axes that the value lacks.
            term = build.sum_to_type(term, type_of(value))
            if value in cotangents:
                term = build.apply("add", cotangents[value], term)
            cotangents[value] = term

    accumulate(seeds)
    for op in reversed(ops):
        if any(result in cotangents for result in op.results):
            build.inherit_origin(op)  # The VJP's ops get the forward op's location and placement.
            if isinstance(op, axes.CustomGradientOp):
                _check_custom_inputs(op, ops, roots)
            accumulate(_vjp(build, op, cotangents, active, roots))
    return cotangents


def cotangents_or_zeros(
    build: AxesBuilder, cotangents: Cotangents, values: Iterable[SSAValue]
) -> list[SSAValue]:
    """Return the cotangent of each value, with a tensor of zeros for any that has none."""
    return [cotangents[x] if x in cotangents else build.full(0, type_of(x)) for x in values]


def _active_values(
    ops: Sequence[Operation], independents: Set[SSAValue], stops: Set[SSAValue] = frozenset()
) -> set[SSAValue]:
    """Return `independents`, and the floats that depend on them, but not by `stop_gradient` or `stops`."""
    active = set(independents - stops)
    for op in ops:
        if isinstance(op, axes.ElementwiseOp) and op.function == "stop_gradient":
            continue
        if not active.isdisjoint(operands_and_captures(op)):
            active.update(result for result in op.results if is_float(result) and result not in stops)
    return active


def _vjp(
    build: AxesBuilder,
    op: Operation,
    cotangents: Cotangents,
    active: set[SSAValue],
    independents: set[SSAValue],
) -> Contributions:
    """Build an op's VJP, and return its contributions to the values that the op uses."""
    # The forward op may turn out to be dead, but the gradient has no meaning unless its windows fit.
    if isinstance(op, axes.SlidingOp):
        for requirement in op.requirements():
            build.require(requirement)
    if isinstance(op, axes.AttentionOp) and (queries := long_query_axis(op)) is not None:
        return _attention_vjp(build, QueryBlocks(op, queries, independents), cotangents[op.result], active)
    if isinstance(op, axes.AxesOp):
        return _ordinary_vjp(build, op, cotangents[op.result], active)
    if active.isdisjoint(operands_and_captures(op)):
        return []
    if isinstance(op, axes.CollectiveOp):
        result_cotangents = cotangents_or_zeros(build, cotangents, op.results)
        return zip(op.operands, op.pull_back(build, result_cotangents), strict=True)
    if isinstance(op, axes.ScanOp):
        return _scan_vjp(build, op, cotangents, active)
    if isinstance(op, axes.IfOp):
        return _branch_vjp(build, op, cotangents, active)
    if isinstance(op, axes.CustomGradientOp):
        return _custom_vjp(build, op, cotangents, active)
    raise error_at(
        op, "has no derivative, since its number of steps is not known; use a scan, or stop_gradient"
    )


def _ordinary_vjp(
    build: AxesBuilder, op: axes.AxesOp, cotangent: SSAValue, active: set[SSAValue]
) -> Contributions:
    """Apply the `pull_back` of an op with one result and no regions, once for each active operand."""
    # A VJP may compute counts and squares, for which 16-bit floats are too narrow, so the rule is taken from
    # an f32 copy of the op. A contraction needs no copy: its VJP is one op, which sums in f32 anyway.
    rule = op
    if halves.is_arithmetic(op) and halves.has_halves(op) and not isinstance(op, axes.DotOp | axes.ConvOp):
        wide_op = halves.compute_in_f32(build, op).owner
        assert isinstance(wide_op, axes.AxesOp)
        rule = wide_op
        cotangent = build.widen(cotangent)

    contributions = []
    for position, operand in enumerate(op.operands):
        if operand not in active:
            continue
        term = rule.pull_back(build, cotangent, position)
        # None stands for a contribution of zero.
        if term is not None:
            contributions.append((operand, term))
    return contributions


def _attention_vjp(
    build: AxesBuilder, blocks: QueryBlocks, cotangent: SSAValue, active: set[SSAValue]
) -> Contributions:
    """Differentiate a long attention, and the formula of its scores, one block of queries at a time."""
    leaves = [part for part in blocks.leaves() if part.whole in active]

    def gradients(block: QueryBlock) -> list[SSAValue]:
        copy = block.attention()
        tiles = [block.tile(part) for part in leaves]
        seed = block.slice(blocks.result._replace(whole=cotangent))
        result = block.slice(blocks.result)
        seeds = _ordinary_vjp(build, copy, seed, _active_values(block.formula, set(tiles)))
        copy.result.replace_all_uses_with(result)
        return cotangents_or_zeros(build, backward_pass(build, block.formula, seeds, tiles), tiles)

    totals = blocks.accumulate(build, leaves, gradients) if leaves else []
    return [(part.whole, total) for part, total in zip(leaves, totals, strict=True)]


def _check_custom_inputs(
    op: axes.CustomGradientOp, ops: Sequence[Operation], independents: set[SSAValue]
) -> None:
    """Refuse a custom gradient whose values are also active by a path that its body does not cover."""
    if not _active_values(ops, independents, set(op.inputs)).isdisjoint(op.values):
        raise error_at(
            op, "gives no gradient for a value that its function uses or makes; pass that by position"
        )


def _custom_vjp(
    build: AxesBuilder, op: axes.CustomGradientOp, cotangents: Cotangents, active: set[SSAValue]
) -> Contributions:
    """Inline a custom gradient's body."""
    seeds = cotangents_or_zeros(build, cotangents, op.results)
    copies: dict[SSAValue, SSAValue] = dict(zip(op.body.block.args, seeds, strict=True))
    *body, _terminator = op.body.ops
    for inner in body:
        build.inherit_origin(inner)
        build.insert_any(inner.clone(copies))
    pairs = zip(op.inputs, axes.yielded(op.body), strict=True)
    return [(x, copies.get(gradient, gradient)) for x, gradient in pairs if x in active]


def _body_vjp(
    build: AxesBuilder,
    body: Region,
    residuals: Mapping[SSAValue, SSAValue],
    seeds: Mapping[int, SSAValue],
    independents: Sequence[SSAValue],
) -> list[SSAValue]:
    """Rematerialize a body, run a backward pass over the copy, and return the cotangents of `independents`.

    `residuals` maps the body's arguments, and any other of its values that were saved, to the saved copies.
    `seeds` has the cotangents of the yielded values, by position. The copy leaves out the body's prints.
    """
    copies: dict[SSAValue, SSAValue] = {x: residuals[x] for x in body.block.args}
    copied_ops = []
    *ops, _terminator = body.ops
    for op in ops:
        if isinstance(op, axes.PrintOp):
            continue
        copy = op.clone(copies)
        build.inherit_origin(op)
        build.insert_any(copy)
        axes.remove_prints(copy)
        copied_ops.append(copy)

    yielded = [copies.get(y, y) for y in axes.yielded(body)]
    yielded_seeds = [(yielded[position], seed) for position, seed in seeds.items()]
    cotangents = backward_pass(build, copied_ops, yielded_seeds, independents)
    gradients = cotangents_or_zeros(build, cotangents, independents)

    # The backward pass had to see every op. Now the residuals can replace the copies, which become dead.
    for original, residual in residuals.items():
        if original not in body.block.args:
            copies[original].replace_all_uses_with(residual)
    return gradients


def _branch_vjp(
    build: AxesBuilder, op: axes.IfOp, cotangents: Cotangents, active: set[SSAValue]
) -> Contributions:
    """Branch on the same condition, with each side running the backward pass of the forward body."""
    captures = [x for x in axes.captured_values(op) if x in active]
    seeds = {result.index: cotangents[result] for result in op.results if result in cotangents}
    then = partial(_body_vjp, build, op.then, {}, seeds, captures)
    otherwise = partial(_body_vjp, build, op.otherwise, {}, seeds, captures)
    return zip(captures, build.branch(op.condition, then, otherwise), strict=True)


def _scan_vjp(
    build: AxesBuilder, op: axes.ScanOp, cotangents: Cotangents, active: set[SSAValue]
) -> Contributions:
    """Build the backward scan, which visits the steps of a forward scan in the opposite order.

    It carries:  the cotangents of the carried floats, then a running total for each captured value.
    It reads:    the residuals, then the cotangents of the stacked results.
    It stacks:   the cotangents of the slices that the forward scan reads.
    """
    captures = [x for x in axes.captured_values(op) if x in active]
    # These three lists hold positions among the forward scan's operands or results.
    carried_count = len(op.carried)
    carried_floats = [i for i in range(carried_count) if is_float(op.carried[i])]
    seeded_stacks = [i for i in range(carried_count, len(op.results)) if op.results[i] in cotangents]
    active_sequences = [i for i in range(carried_count, len(op.operands)) if op.operands[i] in active]

    saved = [*op.body.block.args, *_choose_residuals(op)]
    # `stack_of` gives a value's copies from all the steps. If need be, it adds a result to the forward scan.
    residual_stacks = [stack_of(op, x)[0] for x in saved]

    def backward_step(carried: Sequence[SSAValue], slices: Sequence[SSAValue]) -> list[SSAValue]:
        carried_cotangents = carried[: len(carried_floats)]
        residual_slices = slices[: len(saved)]
        stack_cotangents = slices[len(saved) :]

        residuals = {}
        for original, residual in zip(saved, residual_slices, strict=True):
            # Stacking renames an axis that has the same name as the scan's, so restore the names.
            names = dict(zip(type_of(residual).names, type_of(original).names, strict=True))
            residuals[original] = build.rename(residual, names)
        arguments = [residuals[x] for x in op.body.block.args]

        seeds = dict(zip(carried_floats, carried_cotangents, strict=True))
        seeds.update(zip(seeded_stacks, stack_cotangents, strict=True))
        independents = [
            *(arguments[i] for i in carried_floats),
            *captures,
            *(arguments[i] for i in active_sequences),
        ]
        gradients = _body_vjp(build, op.body, residuals, seeds, independents)

        # Every step contributes to a captured value, so add this step's term to the running total.
        build.location = op.location
        for position in range(len(carried_floats), len(carried)):
            gradients[position] = build.apply("add", carried[position], build.widen(gradients[position]))
        return gradients

    zeros = [build.full(0, type_of(x)) for x in captures]
    # The totals of 16-bit values are kept in f32, so that they are not rounded at every step.
    initial_totals = [build.widen(x) for x in zeros]
    initial_cotangents = cotangents_or_zeros(build, cotangents, [op.results[i] for i in carried_floats])
    initial = [*initial_cotangents, *initial_totals]
    sequences = [*residual_stacks, *(cotangents[op.results[i]] for i in seeded_stacks)]
    gradients = build.scan(op.steps.data, initial, sequences, backward_step, reverse=not op.reverse)

    inputs = [
        *(op.operands[i] for i in carried_floats),
        *captures,
        *(op.operands[i] for i in active_sequences),
    ]
    return [(x, gradient) for x, gradient in zip(inputs, gradients, strict=True) if x in active]


def _choose_residuals(scan: axes.ScanOp) -> list[SSAValue]:
    """Return the values of a step that cost more to rematerialize than to save and read back.

    Any that the backward scan does not use are removed later, by `canonicalize`.
    """
    block = scan.body.block
    measured = measured_in(scan)
    step_size = sum(size_hint(type_of(x).size) for x in (*block.args, *axes.yielded(scan.body)))
    varying: set[SSAValue] = set(block.args)
    recomputed = checkpointed(list(block.ops))
    residuals: list[SSAValue] = []
    for op in block.ops:
        if varying.isdisjoint(operands_and_captures(op)):  # The op is loop-invariant.
            continue
        varying.update(op.results)
        if not isinstance(op, axes.AxesOp) or _is_cheap_to_rematerialize(op) or op in recomputed:
            continue
        # A value whose shape is data-dependent may differ in size between steps, and so cannot be stacked.
        is_stackable = measured.isdisjoint(symbols(op.type.shape))
        if is_stackable and size_hint(op.type.size) <= MAX_RESIDUAL_GROWTH * step_size:
            residuals.append(op.result)
    return residuals


def _is_cheap_to_rematerialize(op: axes.AxesOp) -> bool:
    if isinstance(op, axes.ElementwiseOp):
        return scalars.FUNCTIONS[op.function].cost < MIN_RESIDUAL_COST
    return isinstance(op, axes.ViewOp | axes.ConcatOp | axes.RandomOp)
