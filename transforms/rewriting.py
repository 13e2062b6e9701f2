"""The base class of every pass, which checks the level of its input, and the driver of pattern rewrites."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation, Region
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriterListener,
    RewritePattern,
)
from xdsl.rewriter import InsertPoint
from xdsl.traits import IsTerminator, MemoryEffect
from xdsl.transforms.dead_code_elimination import would_be_trivially_dead
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.worklist import Worklist

from ngraph.dialects.diagnostics import check_dialects, error_at
from ngraph.dialects.functions import functions
from ngraph.dialects.kernels import BufferType, KernelOp
from ngraph.dialects.symbolic.lengths import TooComplex
from ngraph.dialects.tensor_axes import PLACEMENT, GradOp
from ngraph.dialects.tensors import NamedTensorType
from ngraph.dialects.walking import nested_ops, ops_of
from ngraph.support.third_party.xdsl import HookedWalker, matched_op_type, ops_in
from ngraph.support.third_party.xdsl_ops import dismantle


class Level(NamedTuple):
    """A level of the IR, with the dialects whose ops may appear in its functions."""

    name: str
    dialects: tuple[str, ...]


AXES = Level("axes", ("axes",))
LAYOUT = Level("layout", ("kernels",))
LOOPS = Level("loops", ("loops", "func", "scf", "arith", "math", "memref", "vector"))


def check_level(module: ModuleOp, level: Level, user: str) -> None:
    """Raise an error unless a module is wholly at one level. `user` names the pass or emitter that asks."""
    for function in functions(module):
        if function.is_declaration:
            raise error_at(function, "has no body")
        if level is not LAYOUT:
            continue
        for type in function.function_type.inputs:
            if not isinstance(type, NamedTensorType | BufferType):
                raise error_at(function, f"takes only tensors and buffers at the layout level, not {type}")
    check_dialects(module, level.dialects, f"{user} works on the {level.name} level, which has no such op")


@dataclass(frozen=True)
class Pass(ModulePass):
    """A pass that first checks that its input is at its `level`. A subclass implements `run`."""

    level: ClassVar[Level]
    takes_gradients: ClassVar[bool] = False
    """Whether the pass may run before `differentiate`, while the module still has `axes.grad` ops."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.check_input(op)
        self.run(op)

    def check_input(self, module: ModuleOp) -> None:
        check_level(module, self.level, self.name)
        if self.level is AXES and not self.takes_gradients:
            gradients = ops_of(GradOp, module)
            if gradients:
                message = f"{self.name} could change this gradient; run differentiate first"
                raise error_at(gradients[0], message)

    @abstractmethod
    def run(self, module: ModuleOp) -> None: ...


def rewrite(
    module: ModuleOp,
    patterns: Sequence[RewritePattern],
    *,
    repeat: bool = True,
    reverse: bool = False,
    inner_first: bool = False,
    into_kernels: bool = False,
) -> None:
    """Apply patterns greedily, and erase dead ops on the way.

    New ops inherit the location and the placement of the op that was matched.

    repeat: go on until no pattern fires, rather than stop after one walk.
    reverse: visit each block's ops from last to first.
    inner_first: visit the ops in a region before the op that holds it.
    into_kernels: also visit the bodies of kernels, which hold most of the layout level's ops.
    """
    walker = _Walker(patterns, repeat, reverse, inner_first, into_kernels)
    walker.rewrite_module(module)
    walker.listener = PatternRewriterListener()  # It refers to the walker, and through that to the patterns.
    while walker.erased:
        dismantle(walker.erased.pop())


def remove_dead_ops(module: ModuleOp) -> None:
    # Going backwards erases users before their producers, so one walk removes a whole dead chain.
    rewrite(module, [], repeat=False, reverse=True)


@cache
def _may_be_pure(kind: type[Operation]) -> bool:
    """Tell whether an op of this class could be erased once it is unused."""
    return kind.has_trait(MemoryEffect) and not kind.has_trait(IsTerminator)


def _is_dead(op: Operation) -> bool:
    """Tell whether an op is unused and has no effect. The cheap tests come first, since every op is asked."""
    for result in op.results:
        if result.first_use is not None:
            return False
    return _may_be_pure(type(op)) and would_be_trivially_dead(op)


class _Walker(HookedWalker):
    """xDSL's greedy walk, in its order, but a pattern is offered only the ops of the class that it takes."""

    def __init__(
        self,
        patterns: Sequence[RewritePattern],
        repeat: bool,
        reverse: bool,
        inner_first: bool,
        into_kernels: bool,
    ) -> None:
        self.erased: list[Operation] = []
        super().__init__(
            GreedyRewritePatternApplier(list(patterns)),
            apply_recursively=repeat,
            walk_reverse=reverse,
            walk_regions_first=inner_first,
            listener=PatternRewriterListener(
                operation_insertion_handler=[self._inherit_origin],
                operation_removal_handler=[self.erased.append],
            ),
        )

        @cache
        def patterns_for(kind: type[Operation]) -> list[RewritePattern]:
            return [pattern for pattern in patterns if issubclass(kind, matched_op_type(type(pattern)))]

        self._patterns_for = patterns_for
        self._into_kernels = into_kernels

    def fill_worklist(self, worklist: Worklist[Operation], region: Region) -> None:
        # The worklist is a stack, so the op that is to be visited last is pushed first.
        for block in region.blocks:
            ops = ops_in(block)
            for op in ops if self.walk_reverse else reversed(ops):
                if self.walk_regions_first:
                    worklist.push(op)
                if op.regions and (self._into_kernels or not isinstance(op, KernelOp)):
                    bodies = op.regions if self.walk_reverse else reversed(op.regions)
                    for body in bodies:
                        self.fill_worklist(worklist, body)
                if not self.walk_regions_first:
                    worklist.push(op)

    def drain_worklist(self, worklist: Worklist[Operation], listener: PatternRewriterListener) -> bool:
        has_changed = False
        rewriter = None  # One serves every op, but it cannot be made without an op.
        while worklist:
            op = worklist.pop()
            is_dead = _is_dead(op)
            if not is_dead and not self._patterns_for(type(op)):
                continue
            if rewriter is None:
                rewriter = PatternRewriter(op)
                rewriter.extend_from_listener(listener)
            rewriter.has_done_action = False
            if is_dead:
                rewriter.erase(op)
            else:
                self._try_patterns(op, rewriter)
            has_changed |= rewriter.has_done_action
        return has_changed

    def _try_patterns(self, op: Operation, rewriter: PatternRewriter) -> None:
        """Offer an op to each pattern that takes its class, until one of them changes the IR."""
        self._matched_location = op.location
        self._matched_placement = op.attributes.get(PLACEMENT)
        rewriter.current_operation = op
        rewriter.insertion_point = InsertPoint.before(op)
        try:
            for pattern in self._patterns_for(type(op)):
                pattern.match_and_rewrite(op, rewriter)
                if rewriter.has_done_action:
                    return
        except (VerifyException, TooComplex) as error:
            # A valid op can lower to ops that exceed one of the IR's limits.
            raise error_at(op, error) from None

    def _inherit_origin(self, new_op: Operation) -> None:
        """Give the matched op's location and placement to each newly inserted op that has no location."""
        for op in (new_op, *nested_ops(new_op)):
            if type(op.location) is UnknownLoc:
                op.location = self._matched_location
                if self._matched_placement:
                    op.attributes[PLACEMENT] = self._matched_placement
