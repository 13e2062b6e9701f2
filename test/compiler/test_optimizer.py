"""What the optimiser makes of whole programs: their kernels, their memory, and the same bytes each time."""

import math
import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from graphs import Graph, assert_matches_reference, count_ops, relative_error
from networks import cnn_training_step, from_the_onnx_package, minilm
from paths import HELPERS

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.functions import ARENA, functions
from ngraph.dialects.tensor_axes import NormalizeOp, SoftmaxOp, Window
from ngraph.transforms import pipeline


class Schedule:
    """A program's kernel calls in order, and its memory as worked out from those alone."""

    def __init__(self, program, target, disable=()):
        module = program.module.clone()
        pipeline.run(pipeline.SchedulePipeline.passes, module, target, pipeline.optional_passes(disable))
        main, *others = functions(module)
        bodies = {function.sym_name.data: list(function.walk()) for function in others}
        self.calls = [op for op in main.body.ops if isinstance(op, kernels.LaunchOp)]
        self.arena = main.attributes[ARENA].data
        self.kinds = [self._kind(bodies[call.callee.string_value()]) for call in self.calls]

    @staticmethod
    def _kind(ops):
        if any(isinstance(op, kernels.KernelOp) and op.tile for op in ops):
            return "contraction"
        if any(isinstance(op, kernels.SoftmaxOp) for op in ops):
            return "attention"
        computes = any(
            isinstance(op, kernels.ApplyOp | kernels.MixOp)
            or (isinstance(op, kernels.StageOp) and op.results)
            for op in ops
        )
        return "other" if computes else "copy"

    def live(self):
        """For each call, the byte ranges of the arena that it or a later call needs, and one has written."""
        used = [{x for x in call.operands if isinstance(x.owner, kernels.AllocOp)} for call in self.calls]
        for now in range(len(used)):
            tensors = set().union(*used[: now + 1]) & set().union(*used[now:])
            yield sorted(
                (x.owner.offset.data, x.owner.offset.data + math.prod(x.type.shape) * x.type.dtype.itemsize)
                for x in tensors
            )

    def assert_arena_is_near_the_peak(self):
        peak = 0
        for ranges in self.live():
            ends = [0, *(end for _, end in ranges)]
            assert all(start >= end for (start, _), end in zip(ranges, ends, strict=False)), (
                "two buffers overlap"
            )
            peak = max(peak, sum(end - start for start, end in ranges))
        assert peak <= self.arena <= 1.05 * peak


def compiled_as_onnx_runtime_runs_it(model, feed, disable=()):
    """`disable` is for the schedules alone."""
    loaded = ng.load(model, shapes={name: x.shape for name, x in feed.items()})
    executable = ng.compile(loaded)
    (want,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    assert relative_error(executable(**feed)[0], want) < 1e-4
    return executable, [
        Schedule(loaded._runtime_model.general, target, disable) for target in ("x86-64-v3", "x86-64-v4")
    ]


@pytest.mark.long
def test_resnet_50():
    """This one has its batch norms apart from its convolutions. Kernels are counted without Winograd."""
    executable, schedules = compiled_as_onnx_runtime_runs_it(*from_the_onnx_package("resnet50"), ["winograd"])
    assert executable.stats.arena_bytes <= 12e6
    for schedule in schedules:
        assert len(schedule.calls) <= 60
        assert schedule.kinds.count("contraction") == 54
        assert "copy" not in schedule.kinds[schedule.kinds.index("contraction") :]
        assert schedule.arena <= 12e6
        schedule.assert_arena_is_near_the_peak()


@pytest.mark.long
def test_minilm():
    executable, schedules = compiled_as_onnx_runtime_runs_it(*minilm())
    assert executable.stats.copies == 0
    for schedule in schedules:
        assert "copy" not in schedule.kinds
        assert schedule.kinds.count("contraction") == 6 * 4  # Q, K and V are one.
        assert schedule.kinds.count("attention") == 6
        schedule.assert_arena_is_near_the_peak()


@pytest.mark.posix("ONNX Runtime, which crashes on this model under Wine")
def test_squeezenet_writes_straight_into_its_concats():
    _, schedules = compiled_as_onnx_runtime_runs_it(*from_the_onnx_package("squeezenet"))
    for schedule in schedules:
        assert "copy" not in schedule.kinds[1:]
        schedule.assert_arena_is_near_the_peak()


@pytest.mark.parametrize(
    "network",
    [
        (16, 32, [32, 64], False),
        pytest.param((8, 32, [16, 32, 64], True), marks=pytest.mark.long),
        (5, 28, [6, 16], False),
    ],
)
def test_a_cnn_training_step(network):
    step, feed = cnn_training_step(ng.transformers.make_transformer(), *network)
    reference, _ = cnn_training_step(ng.transformers.make_transformer_factory("reference")(), *network)
    for _ in range(2):
        assert step(*feed)[0] == pytest.approx(reference(*feed)[0], rel=1e-4)
    for target in ("x86-64-v3", "x86-64-v4"):
        Schedule(step._program, target).assert_arena_is_near_the_peak()


@pytest.mark.parametrize("summed", "PQ")
@pytest.mark.parametrize("lengths", [(24, 40, 30, 32), (35, 6, 10, 21), (256, 512, 1024, 128)])
def test_views_and_arithmetic_fuse_into_a_sum(summed, lengths):
    g, (rows, columns, p, q) = Graph(), lengths
    x, a, b = g.input(R=rows, C=columns), g.input(Q=q), g.input(P=p, Q=q)
    reshaped = g.split(g.merge(g.reorder(x, "CR"), "CR", "all"), "all", {"P": p, "Q": q})
    total = g.reduce("sum", g.apply("tanh", g.apply("add", g.apply("mul", reshaped, a), b)), summed)
    model = g.model(total)
    assert_matches_reference(model, g.feed())
    assert count_ops(model, kernels.KernelOp) == 1


def test_a_broadcast_constant_is_never_written_out():
    """Its elements would fill 40 GB."""
    g, n = Graph(), 100_000
    x, rows, columns = g.input(C=4), g.weight(R=n), g.weight(C=n)
    table = g.apply("tanh", g.apply("add", g.broadcast(rows, {"R": n, "C": n}), columns))
    corner = g.slice(g.slice(table, "R", 7, 3), "C", n - 4, 4)
    (got,) = ng.compile(g.model(g.apply("mul", corner, x)))(np.ones(4))
    np.testing.assert_allclose(got, np.tanh(g.weights["w0"][7:10, None] + g.weights["w1"][-4:]), rtol=1e-5)


def test_a_strided_deconvolution_is_tiled_and_multiplies_no_zeros():
    g = Graph()
    y, w = g.input(K=32, H=8, W=8), g.weight(K=32, C=48, R=3, S=3)
    windows = [Window(Axis(taps, 3), along, 2, 1, 1, 1) for taps, along in ("RH", "SW")]
    model, (spot,) = g.model(g.transposed_conv(y, w, windows, {"C": 48, "H": 16, "W": 16})), g.feed()
    spot[0, 3, 3] = np.inf  # It would turn a product with a zero into NaN.
    (got,) = ng.compile(model)(spot)
    assert np.isinf(got).sum() == 48 * 9 and not np.isnan(got).any()
    assert Schedule(model._runtime_model.general, "x86-64-v3").kinds.count("contraction") == 4


def test_strict_rounds_as_the_graph_is_written():
    g = Graph()
    x, w, scale = g.input(N=9, F=1), g.weight(F=1, H=100), g.weight(H=100)
    chain = g.apply("add", g.apply("mul", g.apply("add", g.apply("mul", x, 0.3), 0.7), 1.7), 0.9)
    model, (values,) = g.model(g.apply("mul", g.dot(x, w, "F"), scale), chain), g.feed()
    f = np.float32
    wanted = values * g.weights["w0"] * g.weights["w1"], (values * f(0.3) + f(0.7)) * f(1.7) + f(0.9)
    for strict in (True, False):
        for got, want in zip(ng.compile(model, strict=strict)(values), wanted, strict=True):
            assert np.array_equal(got, want) == strict
            assert relative_error(got, want) < 1e-6


DIGEST = """
import hashlib
import ngraph as ng
from networks import cnn_training_step
from random_graphs import RandomGraph
from ngraph.backends.llvm.emitter import emit
from ngraph.backends.llvm.machine import to_object
from ngraph.support.targets import find_target
from ngraph.transforms import pipeline

step, _ = cnn_training_step(ng.transformers.make_transformer_factory("reference")(), 4, 8, [16], True)
for program in [step._program, *(RandomGraph(seed).program() for seed in range(20))]:
    pipeline.run(pipeline.CpuPipeline.passes, program.module, "host")
    code = to_object(emit(program.module, find_target("host")).source, find_target("host"))
    print(hashlib.sha256(code).hexdigest())
"""


@pytest.mark.long
def test_the_code_does_not_depend_on_the_hash_seed():
    def digests(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed, "NGRAPH_VERIFY": "0"}
        return subprocess.check_output([sys.executable, "-c", DIGEST], env=environment, cwd=HELPERS)

    first, *others = map(digests, "012")
    assert len(first.split()) == 21
    assert others == [first, first]


def test_reshapes_that_do_not_cancel_stop_fusing():
    """Each would double the divisions in an index, so that compiling 24 would take days."""
    g = Graph()
    x = g.input(R=6, C=10)
    for rows in [4, 6] * 12:
        x = g.split(g.merge(x, "CR", "all"), "all", {"R": rows, "C": 60 // rows})
    assert 1 < assert_matches_reference(g.model(x), g.feed()).stats.kernels < 24


def test_a_constant_operand_is_not_packed_along_an_axis_that_it_lacks():
    g = Graph()
    total = g.reduce("sum", g.apply("mul", g.weight(R=3000), g.input(C=3000)), "C")
    assert assert_matches_reference(g.model(total), g.feed(), tolerance=1e-4).stats.arena_bytes == 0


@pytest.mark.parametrize(
    "lengths", [{"N": 1, "C": 1000}, {"N": 1, "C": 10, "H": 64, "W": 64}, {"C": 21, "W": 9}]
)
def test_a_softmax_is_one_kernel_along_any_axis(lengths):
    g = Graph()
    y = g.make(SoftmaxOp, [g.input(**lengths)], over=NamesAttr(("C",)))
    assert assert_matches_reference(g.model(y), g.feed()).stats.kernels == 1


LAYER_NORMS = {
    "gain first": lambda f, x, mean, root, gain, shift: f(
        "add", f("div", f("mul", gain, f("sub", x, mean)), root), shift
    ),
    "flax": lambda f, x, mean, root, gain, shift: f(
        "add", f("mul", f("sub", x, mean), f("mul", f("div", 1, root), gain)), shift
    ),
    "keras": lambda f, x, mean, root, gain, shift: f(
        "add", f("mul", x, scale := f("mul", f("div", 1, root), gain)), f("sub", shift, f("mul", mean, scale))
    ),
}


@pytest.mark.parametrize("form", LAYER_NORMS)
@pytest.mark.parametrize("variance", ["centred", "of squares", "clipped", "of another"])
def test_layer_norm_is_recognised_as_each_exporter_writes_it(form, variance):
    g = Graph()
    f, x = g.apply, g.input(N=5, F=70)
    mean = g.mean(x, "F")
    if variance in ("centred", "of another"):
        centred = f("sub", x if variance == "centred" else g.input(N=5, F=70), mean)
        spread = g.mean(f("mul", centred, centred), "F")
    else:
        spread = f("sub", g.mean(f("mul", x, x), "F"), f("mul", mean, mean))
        spread = f("max", 0, spread) if variance == "clipped" else spread
    model = g.model(
        LAYER_NORMS[form](f, x, mean, f("sqrt", f("add", spread, 1e-5)), g.weight(F=70), g.weight(F=70))
    )
    module = model._runtime_model.general.module.clone()
    pipeline.run([*pipeline.CLEAN, pipeline.RecognizeComposites], module, "host")
    assert any(isinstance(op, NormalizeOp) for op in module.walk()) == (variance != "of another")
    assert_matches_reference(model, g.feed())


@pytest.mark.parametrize(
    ("x", "w", "scale"), [(1e-3, 10, 1e38), (1e20, 1e-20, 1e-30), (1, [1, -0.5], np.inf)]
)
def test_an_extreme_scale_among_the_weights_is_not_folded(x, w, scale):
    g = Graph()
    y = g.apply("mul", g.dot(g.input(F=80), g.weight(F=80, H=80), "F"), g.weight(H=80))
    g.weights["w0"].T[:], g.weights["w1"][:] = np.resize(w, 80), scale
    assert_matches_reference(g.model(y), [np.full(80, x, np.float32)])


def test_a_cube_of_16_bits_is_rounded_once():
    g = Graph()
    assert_matches_reference(g.model(g.apply("pow", g.input(np.float16, N=500), 3)), g.feed(), tolerance=0)
