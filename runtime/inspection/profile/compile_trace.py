"""Recording a compilation for the profiler and the viewer.

The record has the graph as the user wrote it, the main function after memory planning, and for each timed
step the ops of the graph that it computes. provenance.py explains the ids by which ops are followed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import entry_functions, functions
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.dialects.text.io import to_text
from ngraph.dialects.walking import ops_of
from ngraph.runtime.inspection.profile.operations import Arithmetic, graph_arithmetic, kernel_arithmetic
from ngraph.runtime.inspection.profile.provenance import (
    Provenance,
    computing_ops,
    constant_ops,
    ids_in,
    only_moves_data,
    source_of,
)
from ngraph.transforms.axes.decompose import Decompose
from ngraph.transforms.axes.differentiate import Differentiate
from ngraph.transforms.conversion.axes_to_kernels import AxesToKernels
from ngraph.transforms.kernels.memory.outline_kernels import OutlineKernels
from ngraph.transforms.kernels.memory.plan_arena import PlanArena
from ngraph.transforms.kernels.time_kernels import timed_ops

_LEAVES = axes.ConstantOp | axes.WeightOp
"""The ops that only name stored data, and compute nothing."""


@dataclass(eq=False)
class Step:
    """A timed part of a call.

    A step is a kernel launch, the read of a data-dependent dimension, or an exchange with other ranks.
    On the reference device, it is an op.
    """

    name: str
    op: Operation
    origins: list[Operation] = field(default_factory=list)
    """The ops of the graph that the step computes, in order. One op may be spread over several steps."""
    arithmetic: list[Arithmetic] = field(default_factory=list)
    """The arithmetic of one launch, as the graph defines it. Each op counts only in its busiest step."""
    kernel: kernels.KernelOp | None = None
    """The kernel that the step launches, if it is a launch."""

    @property
    def sources(self) -> tuple[str, ...]:
        """The distinct model nodes or source lines of the step's origins."""
        sources = (source_of(op) for op in self.origins)
        return tuple(dict.fromkeys(source for source in sources if source))

    def kernel_operands(self) -> dict[SSAValue, SSAValue]:
        """Map each buffer argument of the step's kernel to the tensor that the launch passes for it."""
        assert self.kernel is not None and self.kernel.parent is not None
        return dict(zip(self.kernel.parent.args, self.op.operands, strict=True))


class CompileTrace:
    """The record of one compilation. Its `watch` method must be the `watch` option of that compilation."""

    graph: func.FuncOp
    """A copy of the axes-level function as the user wrote it, with its gradients expanded by autodiff."""
    gradients: set[Operation]
    """The ops in `graph` that autodiff added."""
    planned: func.FuncOp | None = None
    """A copy of the main function after memory planning. It is None on the reference device."""
    steps: list[Step]

    def __init__(self, keeps_text: bool) -> None:
        self.texts: list[tuple[str, str]] = []
        """The input IR, and then each pass's name with the IR after it. It is filled only if `keeps_text`."""
        self._keeps_text = keeps_text
        self._provenance = Provenance()
        self._is_at_axes_level = True

    @contextmanager
    def watch(self, pass_type: type[ModulePass], module: ModuleOp) -> Iterator[None]:
        """Observe one pass, which runs inside this context."""
        if pass_type is Differentiate:  # This is the pipeline's first pass.
            self._keep_text("input", module)
            forward_ops = set(module.walk())
            yield
            self._keep_text(pass_type.name, module)
            self._record_graph(module, forward_ops)
            return

        if pass_type is AxesToKernels:
            self._record_primitives(module)
            self._is_at_axes_level = False
        if self._is_at_axes_level:
            with self._provenance.tracking(pass_type, module):
                yield
        else:
            _locate_kernels_at_stages(module)
            yield
        self._keep_text(pass_type.name, module)

        if pass_type is OutlineKernels:  # Later, identical kernels are merged and lose their own origins.
            self._steps_by_launch = self._describe_launches(module)
        if pass_type is PlanArena:
            self._record_steps(module)

    def record_interpreted_steps(self) -> dict[Operation, int]:
        """Make a step of each op, for the reference device. Return the step number of each op to be timed."""
        # Arithmetic is defined only for primitives, which inherit the id of the op that they come from.
        # `_module` is the module that was watched, which the reference device interprets as it now stands.
        primitives = self._module.clone()
        Decompose(keeps_attention=False).run(primitives)
        arithmetic: defaultdict[int, list[Arithmetic]] = defaultdict(list)
        for op in axes.tensor_ops(primitives):
            arithmetic[ids_in(op.location)[0]] += graph_arithmetic(op)

        self.steps = []
        timed: dict[Operation, int] = {}
        for number, op in enumerate(axes.tensor_ops(self._module)):
            name = f"{op.name.removeprefix('axes.')}_{number}"
            (op_id,) = ids_in(op.location)
            self.steps.append(Step(name, op, self._origins_of([op_id]), arithmetic[op_id]))
            # A loop or a branch is not timed itself, since the ops in its body are.
            if not isinstance(op, _LEAVES | axes.ControlOp):
                timed[op] = number
        return timed

    def _keep_text(self, name: str, module: ModuleOp) -> None:
        if self._keeps_text:
            self.texts.append((name, to_text(module)))

    def _record_graph(self, module: ModuleOp, forward_ops: set[Operation]) -> None:
        """Give the ops their first ids, and copy the graph. An op's id is its position in `_graph_ops`."""
        self._provenance.assign_ids(axes.tensor_ops(module))
        self._module = module
        self.graph = functions(module.clone())[0]
        self._graph_ops: list[Operation] = list(axes.tensor_ops(self.graph))
        copies = zip(self._graph_ops, axes.tensor_ops(module), strict=True)
        self.gradients = {copy for copy, op in copies if op not in forward_ops}

    def _record_primitives(self, module: ModuleOp) -> None:
        """Give new ids to the primitives, the ops that are about to become kernels, and classify them."""
        ops_by_id = self._provenance.assign_ids(axes.tensor_ops(module))
        self._arithmetic_by_id = {op_id: list(graph_arithmetic(op)) for op_id, op in ops_by_id.items()}
        computing = computing_ops(module)
        self._computing_ids = {op_id for op_id, op in ops_by_id.items() if op in computing}
        # Weights, constants and views of them are stored data, which any number of kernels may read.
        stored = {op for op in constant_ops(module) if isinstance(op, _LEAVES) or only_moves_data(op)}
        self._stored_ids = {op_id for op_id, op in ops_by_id.items() if op in stored}

    def _origins_of(self, ids: Iterable[int]) -> list[Operation]:
        """Return the ops of the graph that some ids stand for, in order, without weights and constants."""
        original_ids = sorted(self._provenance.original_ids(ids))
        # An op that a pass made without a location stands only for itself, and has an id beyond the graph's.
        ops = [self._graph_ops[op_id] for op_id in original_ids if op_id < len(self._graph_ops)]
        return [op for op in ops if not isinstance(op, _LEAVES)]

    def _main_origins(self, body: list[kernels.BodyOp]) -> list[Operation]:
        """Return the ops that a kernel computes from the inputs, or for a copy or a fill, that it writes."""
        computed = _ids_of(op for op in body if not isinstance(op, kernels.AccessOp | kernels.YieldOp))
        written = _ids_of(op for op in body if isinstance(op, kernels.WriteOp))
        return (
            self._origins_of(computed & self._computing_ids)
            or self._origins_of(written)
            or self._origins_of(_ids_of(body))
        )

    def _assign_origins(self, bodies: Mapping[Step, list[kernels.BodyOp]]) -> None:
        """Set each step's origins: its main ones, and any op whose source appears in no other kernel.

        Crediting every op that a kernel touches would make it name the node whose result it only reads, or
        the first node to use an epsilon that several share.
        """
        touched = {step: self._origins_of(_ids_of(body) - self._stored_ids) for step, body in bodies.items()}
        kernels_per_source: Counter[str] = Counter()
        for ops in touched.values():
            kernels_per_source.update({source_of(op) for op in ops})

        positions = {op: position for position, op in enumerate(self._graph_ops)}
        for step, body in bodies.items():
            unshared = [op for op in touched[step] if kernels_per_source[source_of(op)] == 1]
            step.origins = sorted({*self._main_origins(body), *unshared}, key=lambda op: positions[op])

    def _assign_arithmetic(self, bodies: Mapping[Step, list[kernels.BodyOp]]) -> None:
        """Credit each primitive's arithmetic to the one step that executes most operations for it."""
        counts_by_id: defaultdict[int, Counter[Step]] = defaultdict(Counter)
        for step, body in bodies.items():
            for op in body:
                count = sum(arithmetic.times for arithmetic in kernel_arithmetic(op))
                if count == 0:
                    continue
                # A Winograd transform (a `MixOp`) has no weight, so that the convolution counts in its
                # products. A count that depends on dynamic dimensions is guessed by `size_hint`.
                weight = 0 if isinstance(op, kernels.MixOp) else size_hint(count)
                for op_id in ids_in(op.location):
                    counts_by_id[op_id][step] += weight
        for op_id, counts in counts_by_id.items():
            busiest = max(counts, key=lambda step: counts[step])
            # Of a kernel's versions just one runs, and it does all the work.
            versions = [step for step in counts if step.kernel and step.kernel.when]
            for step in versions if busiest in versions else [busiest]:
                step.arithmetic += self._arithmetic_by_id.get(op_id, [])

    def _describe_launches(self, module: ModuleOp) -> dict[Operation, Step]:
        """Return a step, with its origins and its arithmetic, for each launch in the main function."""
        kernels_by_name = _outlined_kernels(module)
        launches = [op for op in timed_ops(entry_functions(module)[0]) if isinstance(op, kernels.LaunchOp)]
        steps = [Step(launch.callee.string_value(), launch) for launch in launches]
        bodies = {step: kernels_by_name[step.name].body_ops() for step in steps}
        self._assign_origins(bodies)
        self._assign_arithmetic(bodies)
        return {step.op: step for step in steps}

    def _record_steps(self, module: ModuleOp) -> None:
        """List all the steps. They refer to a copy of the module, since later passes change the original."""
        module_copy = module.clone()
        kernels_by_name = _outlined_kernels(module_copy)
        self.planned = entry_functions(module_copy)[0]
        self.steps = []
        for op, copy in zip(timed_ops(entry_functions(module)[0]), timed_ops(self.planned), strict=True):
            if isinstance(copy, kernels.LaunchOp):
                step = self._steps_by_launch[op]
                step.op = copy
                step.kernel = kernels_by_name[copy.callee.string_value()]
            else:
                name = copy.name.removeprefix("kernels.")
                if isinstance(copy, kernels.PostOp | kernels.CollectOp):
                    # These ops start and finish an exchange between ranks, such as an "all_reduce".
                    name += f"_{copy.route.data.kind}"
                step = Step(f"{name}_{len(self.steps)}", copy, self._origins_of(ids_in(copy.location)))
            self.steps.append(step)


def _ids_of(ops: Iterable[Operation]) -> set[int]:
    return {op_id for op in ops for op_id in ids_in(op.location)}


def _locate_kernels_at_stages(module: ModuleOp) -> None:
    """Give each kernel the location of its first reduction stage, in place of its epilogue's.

    Ops that a pass adds for a kernel inherit its location. Packing and partial sums serve the reduction, so
    they should be credited to it.
    """
    for kernel in ops_of(kernels.KernelOp, module):
        for stage in kernel.stages():
            if ids_in(stage.location):
                kernel.location = stage.location
                break


def _outlined_kernels(module: ModuleOp) -> Mapping[str, kernels.KernelOp]:
    """Return the kernel in each outlined function, by the function's name."""
    found = {}
    for function in functions(module):
        for op in function.body.ops:
            if isinstance(op, kernels.KernelOp):
                found[function.sym_name.data] = op
    return found
