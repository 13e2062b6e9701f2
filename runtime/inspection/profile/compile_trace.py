"""Watching a program being compiled: its graph, what each step of a call comes from, and its memory plan."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import entries, functions
from ngraph.dialects.symbolic.lengths import Length, size_hint
from ngraph.dialects.text.io import to_text
from ngraph.dialects.walking import ops_of
from ngraph.runtime.inspection.profile.operations import Arithmetic, defined, executed
from ngraph.runtime.inspection.profile.provenance import (
    Origins,
    constant_ops,
    numbers_in,
    only_moves,
    source_of,
    working_ops,
)
from ngraph.transforms.axes.decompose import Decompose
from ngraph.transforms.axes.differentiate import Differentiate
from ngraph.transforms.conversion.axes_to_kernels import AxesToKernels
from ngraph.transforms.kernels.memory.outline_kernels import OutlineKernels
from ngraph.transforms.kernels.memory.plan_arena import PlanArena
from ngraph.transforms.kernels.time_kernels import steps_of

_LEAVES = axes.ConstantOp | axes.WeightOp


@dataclass(eq=False)
class Step:
    """What is timed in a call: a launch, a measure, an exchange, or on the reference device an op."""

    name: str
    op: Operation
    origins: list[Operation] = field(default_factory=list)
    """The ops of the graph that it computes, in order. An op may be spread over several steps."""
    arithmetic: list[Arithmetic] = field(default_factory=list)
    """As the graph defines it, for one launch. Each op's is given to the step that does most of it."""
    kernel: kernels.KernelOp | None = None

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(source_of, self.origins))))


class Inspection:
    """Its `watch` goes in the options of one compile."""

    graph: func.FuncOp
    """As it was written, with its gradients expanded."""
    gradients: set[Operation]
    """The ops in it that those became."""
    planned: func.FuncOp | None = None
    """The main function, with its allocations placed. The reference device has none."""
    steps: list[Step]

    def __init__(self, keeps_text: bool) -> None:
        self.texts: list[tuple[str, str]] = []
        """With `keeps_text`, the name of each pass and the IR after it, behind the program as it came."""
        self._keeps_text, self._origins = keeps_text, Origins()
        self._is_above_kernels = True

    @contextmanager
    def watch(self, kind: type[ModulePass], module: ModuleOp) -> Iterator[None]:
        if kind is Differentiate:
            self._note("input", module)
            self._forward = set(module.walk())
        if kind is AxesToKernels:
            self._count_primitives(module)
        if not self._is_above_kernels:
            _locate_at_reductions(module)
        is_followed = self._is_above_kernels and kind is not Differentiate
        with self._origins.following(kind, module) if is_followed else nullcontext():
            yield
        self._note(kind.name, module)
        if kind is Differentiate:
            self._origins.number(axes.tensor_ops(module))
            self.graph, self._written = functions(module.clone())[0], module
            self._ops: list[Operation] = list(axes.tensor_ops(self.graph))
            pairs = zip(self._ops, axes.tensor_ops(module), strict=True)
            self.gradients = {copy for copy, op in pairs if op not in self._forward}
        if kind is OutlineKernels:  # Before identical kernels are merged, and lose their own origins.
            self._outlined = self._describe_launches(module)
        if kind is PlanArena:
            self._describe_steps(module)

    def describe_interpreted(self) -> dict[Operation, int]:
        """For the reference device, whose steps are the ops that it runs. Returns the number of each."""
        primitives, arithmetic = self._written.clone(), defaultdict[int, list[Arithmetic]](list)
        Decompose().run(primitives)
        for op in axes.tensor_ops(primitives):
            arithmetic[numbers_in(op.location)[0]] += defined(op)
        run = list(axes.tensor_ops(self._written))
        self.steps = []
        for position, op in enumerate(run):
            name = f"{op.name.removeprefix('axes.')}_{position}"
            (number,) = numbers_in(op.location)
            self.steps.append(Step(name, op, self._from([number]), arithmetic[number]))
        return {op: number for number, op in enumerate(run) if not isinstance(op, _LEAVES | axes.ControlOp)}

    def _note(self, name: str, module: ModuleOp) -> None:
        if self._keeps_text:
            self.texts.append((name, to_text(module)))

    def _count_primitives(self, module: ModuleOp) -> None:
        self._is_above_kernels = False
        numbered = self._origins.number(axes.tensor_ops(module))
        self._arithmetic = {number: list(defined(op)) for number, op in numbered.items()}
        working = working_ops(module)
        stored = {op for op in constant_ops(module) if isinstance(op, _LEAVES) or only_moves(op)}
        self._working = {number for number, op in numbered.items() if op in working}
        self._stored = {number for number, op in numbered.items() if op in stored}

    def _from(self, numbers: Iterable[int]) -> list[Operation]:
        """The graph's ops that some numbers stand for, in order."""
        firsts = sorted(self._origins.behind(numbers))
        found = (self._ops[number] for number in firsts if number < len(self._ops))
        return [op for op in found if not isinstance(op, _LEAVES)]

    def _main_origins(self, body: list[kernels.BodyOp]) -> list[Operation]:
        """What a kernel computes from the inputs, or else what it writes, as for a copy or a fill."""
        computed = _numbers(op for op in body if not isinstance(op, kernels.AccessOp | kernels.YieldOp))
        written = _numbers(op for op in body if isinstance(op, kernels.WriteOp))
        return self._from(computed & self._working) or self._from(written) or self._from(_numbers(body))

    def _find_origins(self, bodies: Mapping[Step, list[kernels.BodyOp]]) -> None:
        """A view or a constant adds its node only to a kernel that has that node to itself.

        Otherwise a kernel would name the node whose result it reads, or the first to use its epsilon.
        """
        touched = {step: self._from(_numbers(body) - self._stored) for step, body in bodies.items()}
        kernel_counts = Counter(source for ops in touched.values() for source in set(map(source_of, ops)))
        order = {op: position for position, op in enumerate(self._ops)}
        for step, body in bodies.items():
            unshared = [op for op in touched[step] if kernel_counts[source_of(op)] == 1]
            step.origins = sorted({*self._main_origins(body), *unshared}, key=order.__getitem__)

    def _describe_launches(self, module: ModuleOp) -> dict[Operation, Step]:
        outlined = _kernels_in(module)
        launches = [op for op in steps_of(entries(module)[0]) if isinstance(op, kernels.LaunchOp)]
        steps = [Step(launch.callee.string_value(), launch) for launch in launches]
        bodies = {step: outlined[step.name].body_ops() for step in steps}
        self._find_origins(bodies)
        shares: defaultdict[int, defaultdict[Step, int]] = defaultdict(lambda: defaultdict(int))
        for step, body in bodies.items():
            for op in body:
                count: Length = sum(each.times for each in executed(op))
                for number in numbers_in(op.location) if count != 0 else ():
                    shares[number][step] += 0 if isinstance(op, kernels.MixOp) else size_hint(count)
        for number, share in shares.items():
            max(share, key=share.__getitem__).arithmetic += self._arithmetic.get(number, [])
        return {step.op: step for step in steps}

    def _describe_steps(self, module: ModuleOp) -> None:
        """In a copy, since the passes go on."""
        copy = module.clone()
        self.planned, bodies, self.steps = entries(copy)[0], _kernels_in(copy), []
        for op, own in zip(steps_of(entries(module)[0]), steps_of(self.planned), strict=True):
            if isinstance(own, kernels.LaunchOp):
                step = self._outlined[op]
                step.op, step.kernel = own, bodies[own.callee.string_value()]
            else:
                words = [own.name.removeprefix("kernels.")]
                words += [own.route.data.kind] if isinstance(own, kernels.PostOp | kernels.CollectOp) else []
                step = Step(f"{'_'.join(words)}_{len(self.steps)}", own, self._from(_numbers([own])))
            self.steps.append(step)


def _numbers(ops: Iterable[Operation]) -> set[int]:
    return {number for op in ops for number in numbers_in(op.location)}


def _locate_at_reductions(module: ModuleOp) -> None:
    """Give each kernel the location of its first stage, in place of its epilogue's.

    What a pass adds to a kernel takes that location, and packing or partial sums serve the stage.
    """
    for kernel in ops_of(kernels.KernelOp, module):
        located = (stage.location for stage in kernel.stages() if numbers_in(stage.location))
        kernel.location = next(located, kernel.location)


def _kernels_in(module: ModuleOp) -> Mapping[str, kernels.KernelOp]:
    return {
        f.sym_name.data: op
        for f in functions(module)
        for op in f.body.ops
        if isinstance(op, kernels.KernelOp)
    }
