"""Replaces each `axes.grad` with the ops that compute it, by reverse-mode autodiff. Axes level in and out.

    %y = axes.exp %x                                   %y = axes.exp %x
    %dx = axes.grad %y times %seed by %x    becomes    %dx = axes.mul %seed, %y

It runs before any other pass, since they may merge or remove the value that a gradient is taken by. Gradients
of one value with one seed share a backward pass. The backward pass is made of ordinary ops, so it can be
differentiated again.

The gradient of a scan is a scan in the other direction. The forward scan saves its carried values and its
costly intermediates as residuals, and the backward scan rematerializes the rest of each step.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.functions import functions
from ngraph.dialects.symbolic.lengths import symbols, variable
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import substitute_lengths
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.axes.autodiff import backward_pass, cotangents_or_zeros
from ngraph.transforms.axes.editing import operands_and_captures, replace_op
from ngraph.transforms.axes.patterns.attention_matching import MakeAttention
from ngraph.transforms.axes.rematerialization import rematerialize
from ngraph.transforms.rewriting import AXES, Pass, rewrite

_Marker = axes.CheckpointOp | axes.CustomGradientOp


def _forward_ops(value: SSAValue) -> list[Operation]:
    """Return the ops that a value depends on, in topological order."""
    # This is a depth-first search. An op is pushed twice, and recorded the second time, after its producers.
    postorder: dict[Operation, None] = {}
    stack = [(value.owner, False)]
    while stack:
        op, are_producers_done = stack.pop()
        if not isinstance(op, Operation) or op in postorder:
            continue
        if are_producers_done:
            postorder[op] = None
        else:
            stack.append((op, True))
            stack += [(x.owner, False) for x in reversed(operands_and_captures(op))]

    # All ranks must reach their collectives in the same order, and program order is the one that they share.
    if any(axes.communicates(op) for op in postorder):
        module = next(iter(postorder)).get_toplevel_object()
        return [op for op in module.walk() if op in postorder]
    return list(postorder)


def _later_ops(op: Operation) -> Iterator[Operation]:
    """Yield the ops that follow an op in its block."""
    later = op.next_op
    while later is not None:
        yield later
        later = later.next_op


def _make_measured_symbols_unique(function: func.FuncOp) -> None:
    """Give each `axes.measure`, which defines a data-dependent dimension, a symbol that no other sets.

    The backward pass rematerializes a body further down the function, where a later measure of the same
    symbol would already be in scope.
    """
    ops = list(axes.tensor_ops(function))
    measures = [op for op in ops if isinstance(op, axes.MeasureOp)]
    if len({op.symbol for op in measures}) == len(measures):
        return

    taken: set[str] = set()
    for op in ops:
        taken.update(symbols(op.lengths_used()))
    for argument in function.args:
        taken.update(symbols(type_of(argument).shape))

    # The last measure of a symbol keeps its name, since the function's result types may use it.
    seen = set()
    for measure in reversed(measures):
        old = measure.symbol
        if old in seen:
            new = fresh_name(old, taken)
            taken.add(new)
            for op_in_scope in (measure, *_later_ops(measure)):
                substitute_lengths(op_in_scope, {old: variable(new)})
        seen.add(old)


@dataclass
class ExpandGradients(RewritePattern):
    """Replaces an `axes.grad`, and the others that can share its backward pass.

    The walk is in program order, so a backward pass never meets an `axes.grad` that is not yet expanded.
    """

    has_measures: bool
    """Whether the module has any data-dependent dimension. If not, the search for them is skipped."""
    passes: list[tuple[list[Operation], list[Operation]]] = field(default_factory=list)
    """The forward ops and the backward ops of each backward pass that has been built."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.GradOp, rewriter: PatternRewriter) -> None:
        grad_ops = self._sharing_backward_pass(op)
        independents = [grad_op.independent for grad_op in grad_ops]
        forward = _forward_ops(op.dependent)
        backward: list[Operation] = []
        build = AxesBuilder(lambda new: backward.append(rewriter.insert(new)))
        cotangents = backward_pass(build, forward, [(op.dependent, op.seed)], independents)
        self.passes.append(([each for each in forward if each.parent is op.parent], list(backward)))

        # The backward pass left the builder with a forward op's location and placement.
        build.location = op.location
        build.placement = None
        gradients = cotangents_or_zeros(build, cotangents, independents)
        # The reorder makes each gradient a distinct value, since a later gradient may be taken by it.
        results = [
            build.make(axes.ReorderOp, [gradient], grad_op.type)
            for gradient, grad_op in zip(gradients, grad_ops, strict=True)
        ]
        for grad_op, result in zip(grad_ops, results, strict=True):
            rewriter.replace(grad_op, [], [result])

    def _sharing_backward_pass(self, op: axes.GradOp) -> list[axes.GradOp]:
        """Return the gradients in the op's block that have its dependent and its seed, the op included.

        All are computed where the op is, so any that uses a dimension measured further down is left out.
        """
        measured_later: set[str] = set()
        if self.has_measures:
            measured_later = {later.symbol for later in _later_ops(op) if isinstance(later, axes.MeasureOp)}
        found = []
        for user in dict.fromkeys(use.operation for use in op.dependent.uses):
            if not isinstance(user, axes.GradOp) or user.parent is not op.parent:
                continue
            if user.dependent is not op.dependent or user.seed is not op.seed:
                continue
            if measured_later.isdisjoint(symbols(user.lengths_used())):
                found.append(user)
        return found


class RemoveMarker(RewritePattern):
    """Replaces a checkpoint or a custom gradient, once expanded, with the tensors it passes on."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: axes.CheckpointOp | axes.CustomGradientOp, rewriter: PatternRewriter
    ) -> None:
        if isinstance(op, axes.CheckpointOp):
            replace_op(op, op.x, rewriter)
        else:
            rewriter.replace(op, [], op.values)


@dataclass(frozen=True)
class Differentiate(Pass):
    """The `differentiate` pass."""

    name = "differentiate"
    level = AXES
    takes_gradients = True  # Without this, `Pass` refuses a module that has `axes.grad` ops.

    def run(self, module: ModuleOp) -> None:
        ops = list(axes.tensor_ops(module))
        if any(isinstance(op, axes.GradOp) for op in ops):
            _expand_gradients(module)
        if any(isinstance(op, axes.GradOp | _Marker) for op in ops):
            # Walking backwards, this also erases the ops that the expansion has left dead.
            rewrite(module, [RemoveMarker()], repeat=False, reverse=True)


def _expand_gradients(module: ModuleOp) -> None:
    for function in functions(module):
        _make_measured_symbols_unique(function)
    # Once a backward pass uses a softmax's weights, it is too late to make an attention of them.
    rewrite(module, [MakeAttention()], repeat=False)
    expansion = ExpandGradients(has_measures=bool(measured_in(module)))
    rewrite(module, [expansion], repeat=False)
    # Until now, a gradient could be taken by a forward value, and had to find all its uses.
    for forward, backward in expansion.passes:
        rematerialize(_present(forward), _present(backward))


def _present(ops: list[Operation]) -> list[Operation]:
    return [op for op in ops if op.parent is not None]
