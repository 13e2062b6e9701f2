"""The whole compiler, in order. `ngraph-opt` and `ng.compile` run these same lists."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from ngraph.dialects.incremental_verifier import IncrementalVerifier
from ngraph.dialects.text.io import to_text
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError
from ngraph.support.progress import begin_step
from ngraph.support.settings import Debug, debug, verifies_each_pass
from ngraph.transforms.axes.canonicalize import Canonicalize
from ngraph.transforms.axes.decompose import Decompose
from ngraph.transforms.axes.differentiate import Differentiate
from ngraph.transforms.axes.fold_constants import FoldConstants
from ngraph.transforms.axes.fold_scales import FoldScales
from ngraph.transforms.axes.gather_constants import GatherConstants
from ngraph.transforms.axes.hoist_from_loops import HoistFromLoops
from ngraph.transforms.axes.merge_siblings import MergeSiblings
from ngraph.transforms.axes.orient_loops import OrientLoops
from ngraph.transforms.axes.partition import Partition
from ngraph.transforms.axes.promote_halves import PromoteHalves
from ngraph.transforms.axes.quantization.products import IntegerProducts
from ngraph.transforms.axes.quantization.propagation import PropagateQuantization
from ngraph.transforms.axes.quantization.requantization import Requantize
from ngraph.transforms.axes.recognize_attention import RecognizeAttention
from ngraph.transforms.axes.recognize_composites import RecognizeComposites
from ngraph.transforms.axes.round_products import RoundProducts
from ngraph.transforms.axes.simplify_windows import SimplifyWindows
from ngraph.transforms.axes.sink_from_loops import SinkFromLoops
from ngraph.transforms.conversion.axes_to_kernels import AxesToKernels
from ngraph.transforms.conversion.kernels_to_loops import KernelsToLoops
from ngraph.transforms.kernels.cpu.fuse_attention import FuseAttention
from ngraph.transforms.kernels.cpu.merge_similar import MergeSimilarKernels
from ngraph.transforms.kernels.cpu.parallelize import Parallelize
from ngraph.transforms.kernels.cpu.split_preparation import SplitPreparation
from ngraph.transforms.kernels.cpu.tile import Tile
from ngraph.transforms.kernels.cpu.vectorize import Vectorize
from ngraph.transforms.kernels.cpu.version_products import VersionProducts
from ngraph.transforms.kernels.cpu.winograd import Winograd
from ngraph.transforms.kernels.expand_softmax import ExpandSoftmax
from ngraph.transforms.kernels.fusion.elide_copies import ElideCopies
from ngraph.transforms.kernels.fusion.fuse_kernels import FuseKernels
from ngraph.transforms.kernels.fusion.fuse_results import FuseResults
from ngraph.transforms.kernels.fusion.fuse_rows import FuseRows
from ngraph.transforms.kernels.fusion.inline_decodings import InlineDecodings
from ngraph.transforms.kernels.gpu.map_threads import MapThreads
from ngraph.transforms.kernels.gpu.tile_blocks import TileBlocks
from ngraph.transforms.kernels.hoist_constants import HoistConstants
from ngraph.transforms.kernels.hoist_invariants import HoistInvariants
from ngraph.transforms.kernels.layout.assign_layouts import AssignLayouts
from ngraph.transforms.kernels.memory.outline_kernels import OutlineKernels
from ngraph.transforms.kernels.memory.plan_arena import PlanArena
from ngraph.transforms.kernels.memory.reuse_buffers import ReuseBuffers
from ngraph.transforms.kernels.merge_kernels import MergeKernels
from ngraph.transforms.kernels.order_loops import OrderLoops
from ngraph.transforms.kernels.split_reductions import SplitReductions
from ngraph.transforms.kernels.time_kernels import TimeKernels
from ngraph.transforms.loops.cpu.expand_math import ExpandMath
from ngraph.transforms.rewriting import Pass

Passes = Sequence[type[ModulePass]]
Watch = Callable[[type[ModulePass], ModuleOp], AbstractContextManager[None]]
"""A function that returns a context manager to wrap one pass, so as to see the module before and after."""

# Axes level: fold constants, and remove dead and repeated ops.
CLEAN: Passes = [FoldConstants, Canonicalize, CommonSubexpressionElimination]
# Axes level: compute on a quantized model's codes.
ON_CODES: Passes = [PropagateQuantization, Requantize, IntegerProducts]
# Axes level: algebraic rewrites, made while composite ops are still whole.
REWRITE: Passes = [RecognizeComposites, GatherConstants, FoldScales, SimplifyWindows, RecognizeAttention]
# Axes level: make fewer and larger dots, and move work out of loops.
REGROUP: Passes = [MergeSiblings, HoistFromLoops, SinkFromLoops, OrientLoops]
# Axes level: settle what a program computes. The reference device runs these too.
DEFINE: Passes = [Differentiate, PromoteHalves]
# The whole axes level, for every device.
SIMPLIFY: Passes = [*DEFINE, *CLEAN, *ON_CODES, *REWRITE, Decompose, *CLEAN, *REGROUP, RoundProducts, *CLEAN]

# Layout level: inline producers into their consumers.
FUSE_MORE: Passes = [FuseRows, FuseResults, ElideCopies]
FUSE: Passes = [FuseKernels, *FUSE_MORE]
# Layout level: choose layouts, then move weight packing out of the call, and invariant kernels out of loops.
LAY_OUT: Passes = [AssignLayouts, HoistConstants, HoistInvariants]
# Layout level: bufferize, and leave one function for each distinct kernel.
OUTLINE: Passes = [OutlineKernels, ReuseBuffers, OrderLoops, MergeKernels]

# A CPU, in three stages: kernels with layouts, then their schedules and a memory plan, then loops.
CPU_LAYOUT: Passes = [
    *SIMPLIFY,
    AxesToKernels,
    FuseKernels,
    InlineDecodings,
    *FUSE_MORE,
    FuseAttention,
    ExpandSoftmax,
    Winograd,
    SplitReductions,
    VersionProducts,
    Tile,
    *LAY_OUT,
]
CPU_SCHEDULE: Passes = [*CPU_LAYOUT, SplitPreparation, *OUTLINE, Vectorize, Parallelize, PlanArena]
CPU_LOOPS: Passes = [KernelsToLoops, ExpandMath]

# A GPU, in the same three stages.
GPU_LAYOUT: Passes = [*SIMPLIFY, AxesToKernels, *FUSE, SplitReductions, TileBlocks, *LAY_OUT]
GPU_SCHEDULE: Passes = [*GPU_LAYOUT, *OUTLINE, MapThreads, PlanArena]
GPU_LOOPS: Passes = [KernelsToLoops]

OPTIONAL: dict[str, Passes] = {
    "canonicalization": [Canonicalize, CommonSubexpressionElimination, SimplifyWindows, RecognizeComposites],
    "folding": [FoldConstants, GatherConstants, FoldScales, HoistFromLoops, HoistConstants, HoistInvariants],
    "fusion": [MergeSiblings, SinkFromLoops, *FUSE, InlineDecodings, RecognizeAttention, FuseAttention],
    "tiling": [OrientLoops, VersionProducts, Tile, TileBlocks],
    "winograd": [Winograd],
    "reuse": [ReuseBuffers],
    "merging": [MergeKernels, MergeSimilarKernels],
    "vectorization": [Vectorize],
    "parallelization": [Parallelize, SplitReductions],
}
"""The passes that a user can disable, by the name of their group."""
REROUNDING: Passes = [PromoteHalves, Requantize, RecognizeComposites, GatherConstants, FoldScales, Winograd]
"""The passes that change rounding, which `strict` skips."""


def optional_passes(names: Iterable[str]) -> frozenset[type[ModulePass]]:
    """Return the passes that some names stand for. Each names a group in `OPTIONAL`, or one of its passes."""
    single_passes = {kind.name: [kind] for group in OPTIONAL.values() for kind in group}
    known = OPTIONAL | single_passes
    chosen: set[type[ModulePass]] = set()
    for name in names:
        if name not in known:
            raise ArgumentError(f"cannot disable {name!r}; the optional passes are {', '.join(OPTIONAL)}")
        chosen.update(known[name])
    return frozenset(chosen)


def run(
    passes: Passes,
    module: ModuleOp,
    target: str,
    disabled: Collection[type[ModulePass]] = (),
    precision: str = "f32",
    weights: Mapping[str, Array] | None = None,
    watch: Watch | None = None,
) -> None:
    """Run passes on a module, in place. Each gets whichever of target, precision and weights it declares."""
    given = {"target": target, "precision": precision, "weights": weights}
    verifier = IncrementalVerifier()
    enabled = [kind for kind in passes if kind not in disabled]
    for position, kind in enumerate(enabled):
        options = {field.name: given[field.name] for field in fields(kind) if field.name in given}
        with watch(kind, module) if watch else nullcontext():
            _run_one(kind(**options), module, checks_input=position == 0)
        if verifies_each_pass():
            verifier.verify(module)


def _run_one(step: ModulePass, module: ModuleOp, checks_input: bool) -> None:
    """Run one pass, with the progress report and the debug output that the settings ask for."""
    start = time.perf_counter()
    begin_step(step.name)
    # Each pass of a pipeline leaves the level that the next one takes, so only the first checks its input.
    if isinstance(step, Pass) and not checks_input:
        step.run(module)
    else:
        step.apply(Context(), module)
    debug(Debug.TIMES, lambda: f"{step.name:20} {time.perf_counter() - start:8.3f} s")
    debug(Debug.IR, lambda: f"// After {step.name}\n{to_text(module)}")


@dataclass(frozen=True)
class Pipeline(ModulePass):
    """A list of passes that `ngraph-opt` runs under one name. Each starts from the axes level."""

    passes: ClassVar[Passes]
    target: str = "host"
    precision: str = "f32"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run(self.passes, op, self.target, precision=self.precision)


class AxesPipeline(Pipeline):
    """The passes that leave simplified primitives, at the axes level."""

    name = "axes-pipeline"
    passes = SIMPLIFY


class LayoutPipeline(Pipeline):
    """The passes that leave fused kernels over laid-out tensors, and a function that prepares the weights."""

    name = "layout-pipeline"
    passes = CPU_LAYOUT


class SchedulePipeline(Pipeline):
    """The passes that leave one scheduled function for each distinct kernel, and offsets in one arena."""

    name = "schedule-pipeline"
    passes = CPU_SCHEDULE


class CpuPipeline(Pipeline):
    """All the passes for a CPU. They leave loops, which `-t llvm` and `-t asm` translate."""

    name = "cpu-pipeline"
    passes = (*CPU_SCHEDULE, MergeSimilarKernels, *CPU_LOOPS)


@dataclass(frozen=True)
class CudaSchedulePipeline(Pipeline):
    """The passes that leave one function for each distinct kernel, scheduled for a GPU, and one arena."""

    name = "cuda-schedule-pipeline"
    passes = GPU_SCHEDULE
    target: str = "sm_90"


class CudaPipeline(CudaSchedulePipeline):
    """All the passes for a GPU. They leave loops, which `-t cuda` translates."""

    name = "cuda-pipeline"
    passes = (*GPU_SCHEDULE, *GPU_LOOPS)


PIPELINES: Passes = [
    AxesPipeline,
    LayoutPipeline,
    SchedulePipeline,
    CpuPipeline,
    CudaSchedulePipeline,
    CudaPipeline,
]
ALL: Passes = [
    *dict.fromkeys([*CpuPipeline.passes, *CudaPipeline.passes]),
    # These two are in no pipeline. The runtime applies them itself, for an MPI job and for a profile.
    Partition,
    TimeKernels,
    *PIPELINES,
]
"""Every pass and pipeline that `ngraph-opt` offers, each listed once."""
