"""Building small programs for tests, and comparing the CPU with the reference."""

import re

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Region

import ngraph as ng
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.support.targets import cpu_names, find_target, host_family
from ngraph.transforms.pipeline import CPU_LAYOUT, SplitReductions, optional_passes, run
from ngraph.transforms.rewriting import remove_dead_ops

TARGETS = ["host", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"]
DEVICE = "cpu"
"""What `compile_for` compiles for."""


def runnable_targets():
    """Return the named targets whose instructions this machine has."""
    import llvmlite.binding  # A machine that only tests a GPU may lack it.

    features = llvmlite.binding.get_host_cpu_features()
    family = host_family()
    levels = [name for name in cpu_names() if name.startswith(family[:5]) and name[: len(family)] <= family]
    extensions = {name: re.findall(r"\+(\w+)", find_target(name).features) for name in levels}
    return [name for name in levels if all(features.get(each) for each in extensions[name])]


def relative_error(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    got, want = got[finite].astype(np.float64), want[finite].astype(np.float64)
    return np.abs(got - want).max(initial=0) / (np.abs(want).max(initial=0) or 1)


class Graph(axes.AxesBuilder):
    def __init__(self, seed=0):
        self.block = Block()
        super().__init__(self.block.add_op)
        self.random = np.random.default_rng(seed)
        self.weights = {}

    def values(self, shape, dtype):
        dtype = np.dtype(dtype)
        values = (
            self.random.standard_normal(shape) if dtype.kind == "f" else self.random.integers(-2, 3, shape)
        )
        return np.asarray(values).astype(dtype)

    def input(self, dtype=np.float32, /, **lengths):
        return self.block.insert_arg(axes.TensorType.of(lengths, np.dtype(dtype)), len(self.block.args))

    def weight(self, dtype=np.float32, /, **lengths):
        key = f"w{len(self.weights)}"
        self.weights[key] = self.values(list(lengths.values()), dtype)
        return self.make(axes.WeightOp, [], axes.TensorType.of(lengths, np.dtype(dtype)), key=StringAttr(key))

    def model(self, *results):
        self.block.add_op(func.ReturnOp(*results))
        signature = (self.block.arg_types, [result.type for result in results])
        module = ModuleOp([func.FuncOp("main", signature, Region(self.block))])
        remove_dead_ops(module)
        return ng.Model(Model(Program(module, self.weights)))

    def feed(self, **symbols):
        lengths = {f"?{name}": value for name, value in symbols.items()}
        types = [arg.type for arg in self.block.args]
        return [self.values([evaluate(n, lengths) for n in type.shape], type.dtype) for type in types]


def compile_for(model, target="host", threads=2, disable=(), device=None, strict=False):
    """Code for this machine, with the schedules of any target. A GPU takes one of its own in turn."""
    device = device or DEVICE
    if device not in ("cpu", "hetr"):
        target = ("sm_90", "sm_80")[TARGETS.index(target) % 2]
    return Executable(
        model._runtime_model, device, Options(threads, optional_passes(disable), target, strict=strict)
    )


def assert_matches_reference(model, *feeds, tolerance=1e-5, **options):
    compiled, reference = (
        compile_for(model, **options),
        Executable(model._runtime_model, "reference", Options(1)),
    )
    for feed in feeds:
        for got, want in zip(compiled(*feed), reference(*feed), strict=True):
            assert relative_error(got, want) <= tolerance
    return compiled


def count_ops(model, kind, target="host"):
    """Of one kind, in the fused kernels that the CPU's schedules are then made for."""
    module = model._runtime_model.general.module.clone()
    run(CPU_LAYOUT[: CPU_LAYOUT.index(SplitReductions)], module, target)
    return sum(isinstance(op, kind) for op in module.walk())
