"""What all passes share: a check of the level that they get, and a pattern walk that keeps locations."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Block, Operation, Region
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriterListener,
    PatternRewriteWalker,
    RewritePattern,
)
from xdsl.rewriter import InsertPoint
from xdsl.traits import IsTerminator, MemoryEffect
from xdsl.transforms.dead_code_elimination import would_be_trivially_dead
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.diagnostics import check_dialects, error_at
from ngraph.dialects.functions import functions
from ngraph.dialects.kernels import BufferType, KernelOp
from ngraph.dialects.symbolic.lengths import TooComplex
from ngraph.dialects.tensor_axes import PLACEMENT, GradOp
from ngraph.dialects.tensors import NamedTensorType
from ngraph.dialects.walking import nested_ops, ops_of


class Level(NamedTuple):
    name: str
    dialects: tuple[str, ...]


AXES = Level("axes", ("axes",))
LAYOUT = Level("layout", ("kernels",))
LOOPS = Level("loops", ("loops", "func", "scf", "arith", "math", "memref", "vector"))


def check_level(module: ModuleOp, level: Level, user: str) -> None:
    for function in functions(module):
        if function.is_declaration:
            raise error_at(function, "has no body")
        for type in function.function_type.inputs if level is LAYOUT else ():
            if not isinstance(type, NamedTensorType | BufferType):
                raise error_at(function, f"takes only tensors and buffers at the layout level, not {type}")
    check_dialects(module, level.dialects, f"{user} works on the {level.name} level, which has no such op")


@dataclass(frozen=True)
class Pass(ModulePass):
    level: ClassVar[Level]
    takes_gradients: ClassVar[bool] = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_level(op, self.level, self.name)
        if self.level is AXES and not self.takes_gradients:
            for request in ops_of(GradOp, op):
                raise error_at(request, f"{self.name} could change this gradient; run differentiate first")
        self.run(op)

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
    """Apply patterns, until none fires or in one walk. New ops take the matched op's location and placement.

    The ops of kernels' bodies, which are most of the layout level, are visited only with `into_kernels`.
    """
    _Walker(patterns, repeat, reverse, inner_first, into_kernels).rewrite_module(module)


def remove_dead_ops(module: ModuleOp) -> None:
    rewrite(module, [], repeat=False, reverse=True)


@cache
def _matched_by(method: Callable[..., None]) -> Any:
    """The class of op that `op_type_rewrite_pattern` has limited a method to, or else any."""
    return inspect.getclosurevars(method).nonlocals.get("expected_type", Operation)


@cache
def _may_be_pure(kind: type[Operation]) -> bool:
    return kind.has_trait(MemoryEffect) and not kind.has_trait(IsTerminator)


def _is_dead(op: Operation) -> bool:
    for result in op.results:
        if result.first_use is not None:
            return False
    return _may_be_pure(type(op)) and would_be_trivially_dead(op)


class _Walker(PatternRewriteWalker):
    """xDSL's greedy walk, in its order, but a pattern is offered only the ops of the class that it takes."""

    def __init__(
        self,
        patterns: Sequence[RewritePattern],
        repeat: bool,
        reverse: bool,
        inner_first: bool,
        into_kernels: bool,
    ) -> None:
        super().__init__(
            GreedyRewritePatternApplier(list(patterns)),
            apply_recursively=repeat,
            walk_reverse=reverse,
            walk_regions_first=inner_first,
            listener=PatternRewriterListener(operation_insertion_handler=[self._locate]),
        )
        self._into_kernels = into_kernels
        self._patterns_for = cache(
            lambda kind: [p for p in patterns if issubclass(kind, _matched_by(type(p).match_and_rewrite))]
        )

    def _populate_worklist(self, op: Operation | Region | Block) -> None:
        # The list is a stack, so the last to be visited goes on first.
        for block in op.blocks if isinstance(op, Region) else ():
            for inner in block.ops if self.walk_reverse else reversed(block.ops):
                if self.walk_regions_first:
                    self._worklist.push(inner)
                if inner.regions and (self._into_kernels or not isinstance(inner, KernelOp)):
                    for region in inner.regions if self.walk_reverse else reversed(inner.regions):
                        self._populate_worklist(region)
                if not self.walk_regions_first:
                    self._worklist.push(inner)

    def _process_worklist(self, listener: PatternRewriterListener) -> bool:
        has_changed, rewriter = False, None
        while self._worklist:
            op = self._worklist.pop()
            if (is_dead := _is_dead(op)) or self._patterns_for(type(op)):
                if rewriter is None:
                    rewriter = PatternRewriter(op)
                    rewriter.extend_from_listener(listener)
                rewriter.has_done_action = False
                if is_dead:
                    rewriter.erase(op)
                else:
                    self._match(op, rewriter)
                has_changed |= rewriter.has_done_action
        return has_changed

    def _match(self, op: Operation, rewriter: PatternRewriter) -> None:
        self._location, self._placement = op.location, op.attributes.get(PLACEMENT)
        rewriter.current_operation, rewriter.insertion_point = op, InsertPoint.before(op)
        rewriter.name_hint = None
        try:
            for pattern in self._patterns_for(type(op)):
                pattern.match_and_rewrite(op, rewriter)
                if rewriter.has_done_action:
                    return
        except (VerifyException, TooComplex) as error:  # What it lowers to is beyond a limit.
            raise error_at(op, error) from None

    def _locate(self, op: Operation) -> None:
        for inner in (op, *nested_ops(op)):
            if type(inner.location) is UnknownLoc:
                inner.location = self._location
                if self._placement:
                    inner.attributes[PLACEMENT] = self._placement
