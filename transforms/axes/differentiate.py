"""Replaces each `axes.grad` with the ops that compute it, by reverse mode. Axes level in and out.

It runs before any other pass, since they may merge or remove the value that a gradient is taken by.
The gradients of one dependent come from one backward sweep. What it writes can be differentiated again.

Each op holds its own derivative. Those of regions are here, since they are sweeps themselves: a scan's
is a scan the other way, which reads the carried and the costly values that the first one saved, and
recomputes the rest of each step.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import functions
from ngraph.dialects.symbolic.lengths import size_hint, symbols, variable
from ngraph.dialects.tensor_axes import AxesBuilder, halves, type_of
from ngraph.dialects.tensor_axes.base import substitute_lengths
from ngraph.dialects.tensor_axes.control import stack_of
from ngraph.dialects.tensors import measured_in
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import kind_of
from ngraph.transforms.rewriting import AXES, Pass, remove_dead_ops, rewrite

Cotangents = dict[SSAValue, SSAValue]

COSTLY = 16
"""An elementwise function of this cost is saved: exp and tanh, but not a division."""
MAX_SAVED_GROWTH = 4
"""A value larger than this, beside all that a step takes and gives, is not: the scan may be saving memory."""


def _is_float(value: SSAValue) -> bool:
    return kind_of(type_of(value).dtype) == "f"


def _inputs(op: Operation) -> Sequence[SSAValue]:
    return [*op.operands, *axes.captured(op)] if op.regions else op.operands


def _ancestors(value: SSAValue) -> list[Operation]:
    """The ops behind a value, each after those that it uses."""
    order: dict[Operation, None] = {}
    pending = [(value.owner, False)]
    while pending:
        op, expanded = pending.pop()
        if isinstance(op, Operation) and op not in order:
            if expanded:
                order[op] = None
            else:
                pending += [(op, True), *((x.owner, False) for x in reversed(_inputs(op)))]
    if any(map(axes.communicates, order)):  # The ranks must go back through those in one order.
        return [op for op in next(iter(order)).get_toplevel_object().walk() if op in order]
    return list(order)


def sweep(
    build: AxesBuilder,
    ops: Sequence[Operation],
    seeds: Iterable[tuple[SSAValue, SSAValue]],
    by: Iterable[SSAValue],
) -> Cotangents:
    """Carry cotangents back through some ops, along the paths that lead to the values `by`."""
    active = set(by)
    for op in ops:
        stops = isinstance(op, axes.ElementwiseOp) and op.function == "stop_gradient"
        if not stops and not active.isdisjoint(_inputs(op)):
            active.update(filter(_is_float, op.results))
    cotangents: Cotangents = {}

    def add(value: SSAValue, part: SSAValue) -> None:
        part = build.conform(part, type_of(value))
        cotangents[value] = build.apply("add", cotangents[value], part) if value in cotangents else part

    for value, seed in seeds:
        add(value, seed)
    for op in reversed(ops):
        if any(result in cotangents for result in op.results):
            build.follow(op)
            for value, part in _pull_back(build, op, cotangents, active):
                add(value, part)
    return cotangents


def _pull_back(
    build: AxesBuilder, op: Operation, cotangents: Cotangents, active: set[SSAValue]
) -> Iterable[tuple[SSAValue, SSAValue]]:
    # The gradient may not need the op itself, but has no meaning unless its windows fit.
    for requirement in op.requirements() if isinstance(op, axes.SlidingOp) else ():
        build.require(requirement)
    if isinstance(op, axes.AxesOp):
        return _pull_back_primitive(build, op, cotangents[op.result], active)
    if active.isdisjoint(_inputs(op)):
        return []
    if isinstance(op, axes.CollectiveOp):
        return zip(op.operands, op.pull_back(build, _or_zeros(build, cotangents, op.results)), strict=True)
    outside = [x for x in axes.captured(op) if x in active]
    if isinstance(op, axes.ScanOp):
        return _pull_back_scan(build, op, cotangents, active, outside)
    if isinstance(op, axes.IfOp):
        seeds = {i: cotangents[y] for i, y in enumerate(op.results) if y in cotangents}
        then, otherwise = (lambda r=region: _replay(build, r, {}, seeds, outside) for region in op.regions)
        return zip(outside, build.branch(op.condition, then, otherwise), strict=True)
    raise error_at(
        op, "has no derivative, since its number of steps is not known; use a scan, or stop_gradient"
    )


def _pull_back_primitive(
    build: AxesBuilder, op: axes.AxesOp, cotangent: SSAValue, active: set[SSAValue]
) -> list[tuple[SSAValue, SSAValue]]:
    wanted = [(position, x) for position, x in enumerate(op.operands) if x in active]
    # A derivative's counts and squares need f32. That of a contraction is one op, which sums in f32 anyway.
    if halves.is_arithmetic(op) and halves.has_halves(op) and not isinstance(op, axes.DotOp | axes.ConvOp):
        wide = halves.compute_in_f32(build, op).owner
        assert isinstance(wide, axes.AxesOp)
        op, cotangent = wide, build.widen(cotangent)
    parts = [(x, op.pull_back(build, cotangent, position)) for position, x in wanted]
    return [(x, part) for x, part in parts if part is not None]


def _or_zeros(build: AxesBuilder, cotangents: Cotangents, values: Iterable[SSAValue]) -> list[SSAValue]:
    return [cotangents[x] if x in cotangents else build.full(0, type_of(x)) for x in values]


def _replay(
    build: AxesBuilder,
    body: Region,
    known: Mapping[SSAValue, SSAValue],
    seeds: Mapping[int, SSAValue],
    by: Sequence[SSAValue],
) -> list[SSAValue]:
    """Run a body again without its prints, and pull back the cotangents of what it yields at some positions.

    `known` has its arguments, and any other values that need not be computed again.
    """
    copies: dict[SSAValue, SSAValue] = {x: known[x] for x in body.block.args}
    ops = []
    for op in list(body.ops)[:-1]:
        if not isinstance(op, axes.PrintOp):
            build.follow(op)
            build.insert_any(copy := op.clone(copies))
            axes.remove_prints(copy)
            ops.append(copy)
    results = [copies.get(y, y) for y in axes.yielded(body)]
    parts = _or_zeros(build, sweep(build, ops, [(results[i], seed) for i, seed in seeds.items()], by), by)
    for old in (x for x in known if x not in body.block.args):
        copies[old].replace_all_uses_with(known[old])
    return parts


def _pull_back_scan(
    build: AxesBuilder,
    op: axes.ScanOp,
    cotangents: Cotangents,
    active: set[SSAValue],
    outside: list[SSAValue],
) -> Iterable[tuple[SSAValue, SSAValue]]:
    count = len(op.carried)
    floats = [i for i in range(count) if _is_float(op.carried[i])]
    seeded = [i for i in range(count, len(op.results)) if op.results[i] in cotangents]
    wanted = [i for i, x in enumerate(op.operands) if i >= count and x in active]
    known = [*op.body.block.args, *_worth_saving(op)]
    stacks = [stack_of(op, x)[0] for x in known]

    def step(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        values = {
            old: build.rename(x, dict(zip(type_of(x).names, type_of(old).names, strict=True)))
            for old, x in zip(known, read, strict=False)
        }
        arguments = [values[x] for x in op.body.block.args]
        seeds = dict(zip(floats + seeded, [*carried[: len(floats)], *read[len(known) :]], strict=True))
        by = [*(arguments[i] for i in floats), *outside, *(arguments[i] for i in wanted)]
        parts = _replay(build, op.body, values, seeds, by)
        build.location = op.location
        # What the body captures gets a part from every step.
        for position in range(len(floats), len(carried)):
            parts[position] = build.apply("add", carried[position], build.widen(parts[position]))
        return parts

    totals = [build.widen(zeros) for zeros in _or_zeros(build, {}, outside)]
    start = [*_or_zeros(build, cotangents, (op.results[i] for i in floats)), *totals]
    read = [*stacks, *(cotangents[op.results[i]] for i in seeded)]
    results = build.scan(op.steps.data, start, read, step, reverse=not op.reverse)
    pairs = zip(
        [*(op.operands[i] for i in floats), *outside, *(op.operands[i] for i in wanted)], results, strict=True
    )
    return [(x, part) for x, part in pairs if x in active]


def _worth_saving(scan: axes.ScanOp) -> list[SSAValue]:
    """The values of a step that cost more to compute than to read. Those that go unused are dropped later."""
    block, measured = scan.body.block, measured_in(scan)
    room = MAX_SAVED_GROWTH * sum(size_hint(type_of(x).size) for x in (*block.args, *axes.yielded(scan.body)))
    changing, worth = set[SSAValue](block.args), list[SSAValue]()
    for op in block.ops:
        if changing.isdisjoint(_inputs(op)):
            continue
        changing.update(op.results)
        is_cheap = isinstance(op, axes.ViewOp | axes.ConcatOp | axes.RandomOp) or (
            isinstance(op, axes.ElementwiseOp) and scalars.FUNCTIONS[op.function].cost < COSTLY
        )
        if isinstance(op, axes.AxesOp) and not is_cheap and size_hint(op.type.size) <= room:
            worth += op.results if measured.isdisjoint(symbols(op.type.shape)) else ()
    return worth


def _following(op: Operation) -> Iterator[Operation]:
    later = op.next_op
    while later is not None:
        yield later
        later = later.next_op


def _name_measures_apart(function: func.FuncOp) -> None:
    """A body is replayed further on, where its symbol must not have been set again."""
    ops = list(axes.tensor_ops(function))
    measures = [op for op in ops if isinstance(op, axes.MeasureOp)]
    if len({op.symbol for op in measures}) == len(measures):
        return
    lengths = [length for op in ops for length in op.lengths_used()]
    taken = set(symbols([*lengths, *(length for x in function.args for length in type_of(x).shape)]))
    seen = set()
    for measure in reversed(measures):  # The last keeps its name, since the function's results may use it.
        if (old := measure.symbol) in seen:
            taken.add(new := fresh_name(old, taken))
            for op in (measure, *_following(measure)):
                substitute_lengths(op, {old: variable(new)})
        seen.add(old)


@dataclass
class ExpandGradients(RewritePattern):
    """Earlier requests are met first, so a sweep never finds one in its way."""

    has_measures: bool

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.GradOp, rewriter: PatternRewriter) -> None:
        users = (use.operation for use in op.dependent.uses)
        alike = [
            u
            for u in users
            if isinstance(u, axes.GradOp) and u.parent is op.parent and u.operands[:2] == op.operands[:2]
        ]
        following = _following(op) if self.has_measures else ()
        unknown = {later.symbol for later in following if isinstance(later, axes.MeasureOp)}
        requests = [u for u in dict.fromkeys(alike) if unknown.isdisjoint(symbols(u.lengths_used()))]
        build = AxesBuilder(rewriter.insert)
        independents = [request.independent for request in requests]
        cotangents = sweep(build, _ancestors(op.dependent), [(op.dependent, op.seed)], independents)
        build.location, build.placement = op.location, None
        # Each gets a value of its own, since a later gradient may be taken by it.
        answers = [
            build.make(axes.ReorderOp, [x], r.type)
            for x, r in zip(_or_zeros(build, cotangents, independents), requests, strict=True)
        ]
        for request, answer in zip(requests, answers, strict=True):
            rewriter.replace(request, [], [answer])


@dataclass(frozen=True)
class Differentiate(Pass):
    name = "differentiate"
    level = AXES
    takes_gradients = True

    def run(self, module: ModuleOp) -> None:
        if ops_of(axes.GradOp, module):
            for function in functions(module):
                _name_measures_apart(function)
            rewrite(module, [ExpandGradients(bool(measured_in(module)))], repeat=False)
            remove_dead_ops(module)
