"""Schedules and the runtime of the CUDA devices: on the emulator, or with `--devices cuda` on a GPU."""

import signal
import threading
import zlib

import ml_dtypes
import numpy as np
import pytest
from differential import check
from graphs import Graph, assert_matches_reference, compile_for, relative_error
from networks import cnn_training_step, minilm, resnet18

import ngraph as ng
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, LiteralAttr, NamesAttr
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.runtime.cuda.entry import Library
from ngraph.runtime.device_registry import DEVICES

pytestmark = [pytest.mark.on_devices, pytest.mark.gpu_only]

F32 = np.dtype(np.float32)


def assert_close(model, feed, device, tolerance, **options):
    got = ng.compile(model, device=device, **options)(*feed)
    for ours, want in zip(got, ng.compile(model, device="reference")(*feed), strict=True):
        assert relative_error(ours, want) <= tolerance


# Schedules.

PRECISIONS = {
    "f32": (np.float32, None, 1e-5),
    "tf32": (np.float32, "tf32", 2e-3),
    "f16": (np.float16, None, 2e-3),
    "bf16": (ml_dtypes.bfloat16, None, 1e-2),
    "f64": (np.float64, None, 1e-12),
}


@pytest.mark.parametrize("kind", PRECISIONS)
@pytest.mark.parametrize(
    ("m", "k", "n", "orders"),
    [
        (1400, 72, 1536, ("MK", "KN")),  # The largest tile, with rows left over.
        (1536, 40, 1400, ("KM", "NK")),
        (77, 35, 50, ("KM", "KN")),  # No vector loads.
        (40, 2051, 24, ("MK", "NK")),  # Split, with terms left over.
    ],
)
def test_matmul_in_each_precision(device, kind, m, k, n, orders):
    (dtype, precision, tolerance), g, lengths = PRECISIONS[kind], Graph(), {"M": m, "K": k, "N": n}
    a, b = (g.input(dtype, **{name: lengths[name] for name in order}) for order in orders)
    y = g.apply("relu", g.apply("add", g.dot(a, b, "K"), g.input(dtype, N=n)), order="MN")
    assert_close(g.model(y), g.feed(), device, tolerance, precision=precision)


def test_tf32_is_used_only_when_asked_for(device):
    g = Graph()
    model = g.model(g.dot(g.input(M=32, K=32), g.input(K=32, N=32), "K"))
    a, b = np.full((32, 32), 1 + 2.0**-12, F32), np.eye(32, dtype=F32)
    np.testing.assert_array_equal(ng.compile(model, device=device)(a, b)[0], a)
    np.testing.assert_array_equal(
        ng.compile(model, device=device, precision="tf32")(a, b)[0], np.ones_like(a)
    )


@pytest.mark.parametrize("kind", ["f32", "tf32", "bf16"])
@pytest.mark.parametrize("stride", [1, 2])
def test_convolution_and_its_gradients(device, kind, stride):
    (dtype, precision, tolerance), g = PRECISIONS[kind], Graph()
    x, w = g.input(dtype, N=4, H=18, W=17, C=32), g.input(dtype, K=48, R=3, S=3, C=32)
    y = g.conv(
        x, w, "C", [axes.Window(Axis(taps, 3), along, stride, 1, 1, 1) for taps, along in ("RH", "SW")]
    )
    seed = g.input(dtype, **y.type.lengths)
    model = g.model(y, *(g.make(axes.GradOp, [y, seed, by]) for by in (x, w)))
    assert_close(model, g.feed(), device, tolerance, precision=precision)


@pytest.mark.parametrize(
    ("rows", "columns"), [(70, 10), (37, 100), (9, 1000), (5, 2048), (3, 5001), (2, 40_000), (5, None)]
)
@pytest.mark.parametrize("kind", ["f32", "f16"])
def test_softmax_and_layer_norm_are_one_kernel_each(rows, columns, kind):
    g, over, (dtype, _, tolerance) = Graph(), NamesAttr(("C",)), PRECISIONS[kind]
    x, y = (g.input(dtype, R=rows, C=columns or symbol("C")) for _ in range(2))
    normalized = g.make(axes.NormalizeOp, [y], over=over, epsilon=LiteralAttr.of(1e-5, F32))
    model = g.model(
        g.make(axes.SoftmaxOp, [x], over=over), g.apply("mul", normalized, g.input(dtype, R=rows))
    )
    assert assert_matches_reference(model, g.feed(C=333), g.feed(C=4), tolerance=tolerance).stats.kernels == 2


@pytest.mark.parametrize(
    ("lengths", "over"),
    [
        ({"A": 1_000_003}, "A"),
        ({"A": 3, "B": 100_000}, "B"),
        ({"A": 20_011, "B": 40}, "A"),
        ({"A": 16, "B": 31, "C": 31, "D": 24}, "ABC"),
        ({"A": symbol("N"), "B": 8}, "A"),
    ],
)
def test_a_long_reduction_takes_two_stages_and_repeats_its_bits(lengths, over):
    for kind in ("sum", "max"):
        g = Graph()
        model, feed = g.model(g.reduce(kind, g.apply("abs", g.input(**lengths)), over)), g.feed(N=70_001)
        compiled = assert_matches_reference(model, feed, g.feed(N=1), tolerance=1e-6)
        assert compiled.stats.kernels == 2
        assert len({compiled(*feed)[0].tobytes() for _ in range(3)}) == 1


def test_a_step_of_a_stack_may_start_anywhere():
    g = Graph()

    def step(carried, read):
        following = g.apply("tanh", g.apply("add", carried[0], read[0]))
        return [following, g.apply("neg", following)]

    _, stack = g.scan(Axis("T", 5), [g.input(F=1001)], [g.input(T=5, F=1001)], step)
    assert_matches_reference(g.model(stack), g.feed())


@pytest.mark.parametrize("part", range(4))
def test_random_graphs_agree_with_the_reference(device, part):
    for seed in range(1000 + 10 * part, 1010 + 10 * part):
        check(seed, device)


# Whole networks.


@pytest.mark.parametrize("network", [resnet18, pytest.param(minilm, marks=pytest.mark.long)])
def test_a_network_matches_the_reference(device, network):
    proto, feed = network()
    model = ng.load(proto, shapes={name: x.shape for name, x in feed.items()})
    assert_close(model, list(feed.values()), device, 1e-4)


def test_an_mlp_trains(device):
    random = np.random.default_rng(0)
    N, F, H, Y = (ng.make_axis(*axis) for axis in ((64, "N"), (20, "F"), (48, "H"), (4, "Y")))
    x, label = ng.placeholder([N, F]), ng.placeholder([N], dtype=np.int32)
    first, second = (
        ng.variable(pair, initial_value=random.normal(0, 0.2, [a.length for a in pair]))
        for pair in ([F, H], [H, Y])
    )
    scores = ng.dot(ng.relu(ng.dot(x, first)), second)
    loss = ng.mean(ng.cross_entropy_multi(ng.softmax(scores), ng.one_hot(label, Y)), out_axes=())
    update = ng.doall([ng.assign(w, w - 0.5 * ng.deriv(loss, w)) for w in (first, second)])
    batches = random.standard_normal((60, 64, 20), np.float32)

    def losses(name):
        step = ng.transformers.make_transformer_factory(name)().computation([loss, update], x, label)
        return [float(step(batch, batch[:, :4].argmax(1))[0]) for batch in batches]

    ours = losses(device)
    assert ours[-1] < ours[0] / 3
    np.testing.assert_allclose(ours[:10], losses("reference")[:10], rtol=1e-4)


def test_a_cnn_follows_the_reference(device):
    made = [ng.transformers.make_transformer_factory(name)() for name in (device, "reference")]
    (step, feed), (reference, _) = (cnn_training_step(each, 8, 16, [16, 32], True) for each in made)
    for _ in range(4):
        assert step(*feed)[0] == pytest.approx(reference(*feed)[0], rel=1e-3)


# The runtime.


def two_kernels():
    g = Graph()
    return g.model(
        g.dot(
            g.apply("tanh", g.dot(g.input(N=symbol("N"), F=16), g.weight(F=16, H=24), "F")),
            g.weight(H=24, K=8),
            "H",
        )
    ), g


def on_device(memory, values):
    memory.write(array := memory.allocate(values.shape, values.dtype), values)
    return array


def test_arrays_stay_where_they_came_from(device):
    (model, g), memory = two_kernels(), DEVICES[device]()
    compiled, (x,) = ng.compile(model, device=device), g.feed(N=9)
    (want,) = compiled(x)
    assert type(want) is np.ndarray
    odd = on_device(memory, np.append(0, x).astype(F32))[1:].reshape(x.shape)  # It is not aligned.
    for given in (
        on_device(memory, x),
        on_device(memory, x.T.copy()).T,
        on_device(memory, x.astype(np.float64)),
        odd,
    ):
        (got,) = compiled(given)
        assert memory.adopt(got) is got
        np.testing.assert_array_equal(memory.read(got), want)
    with pytest.raises(ng.NGraphError, match=r"expected float32\[N, 16\], but got float32\[16, 9\]"):
        compiled(on_device(memory, x).T)


@pytest.fixture
def calls(device, monkeypatch):
    """The names of the driver's methods, as they are called."""
    kind, made = type(DEVICES[device]().driver), []
    for name in ("record", "write", "empty"):
        method = getattr(kind, name)
        monkeypatch.setattr(
            kind, name, lambda *args, name=name, method=method: made.append(name) or method(*args)
        )
    return made


def test_a_call_is_recorded_once_and_then_replayed(device, calls):
    model, g = two_kernels()
    compiled, reference = ng.compile(model, device=device), ng.compile(model, device="reference")
    for rows, records in [(40, 0), (40, 1), (40, 0), (3, 0), (3, 1), (40, 0), (0, 0), (500, 0), (500, 1)]:
        calls.clear()
        feed = g.feed(N=rows)
        assert relative_error(compiled(*feed)[0], reference(*feed)[0]) < 1e-5
        assert calls.count("record") == records
        assert calls.count("write") == 1  # The input, and no weight.


def test_variables_stay_on_the_device(device, calls):
    w = ng.variable(ng.make_axis(1000), initial_value=1)
    transformer = ng.transformers.make_transformer_factory(device)()
    double = transformer.computation(ng.assign(w, w + ng.sum(w) / 1000))
    double()
    calls.clear()
    for _ in range(4):
        double()
    assert not {"write", "empty"} & set(calls)
    np.testing.assert_array_equal(transformer.get_tensor_view_value(w), np.full(1000, 32, F32))


def test_the_body_of_a_while_loop_is_replayed(device, calls):
    g = Graph()

    def step(carried):
        count = g.apply("add", carried[0], 1)
        return [g.apply("less", count, 50), count, g.apply("add", g.flip(carried[1], "F"), 1)]

    model = g.model(g.while_loop(g.input(np.bool_), [g.input(np.int32), g.input(F=8)], step)[1])
    (got,) = ng.compile(model, device=device)(True, 0, np.zeros(8))
    np.testing.assert_array_equal(got, np.full(8, 50, F32))
    assert calls.count("record") == 1


def test_a_failed_call_changes_no_variable_even_when_replayed(device):
    V, N = ng.make_axis(10, "V"), ng.make_axis(4, "N")
    table, count, ids = (
        ng.variable([V], initial_value=1),
        ng.variable((), initial_value=0),
        ng.placeholder([N], np.int32),
    )
    transformer = ng.transformers.make_transformer_factory(device)()
    found = ng.gather(table, ids, V)
    step = transformer.computation([ng.assign(count, count + 1), found, ng.assign(table, table * 2)], ids)
    for done in range(1, 4):
        step([0, 1, 2, 3])
        with pytest.raises(ng.NGraphError, match="out of range"):
            step([0, 1, 2, 10])
        assert transformer.get_tensor_view_value(count) == done
        assert set(transformer.get_tensor_view_value(table)) == {2**done}


def test_many_threads_may_call_one_executable():
    model, g = two_kernels()
    compiled, feeds = compile_for(model), [g.feed(N=rows) for rows in (5, 17, 40, 64)]
    wanted, got = [zlib.crc32(compiled(*feed)[0]) for feed in feeds], [set() for _ in feeds]

    def call(feed, seen):
        seen.update(zlib.crc32(compiled(*feed)[0]) for _ in range(30))

    threads = [threading.Thread(target=call, args=pair) for pair in zip(feeds, got, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert got == [{each} for each in wanted]


def test_an_interrupt_waits_until_every_variable_is_written(device, monkeypatch, request):
    a, b = (ng.variable(ng.make_axis(length), initial_value=0) for length in (3, 5))
    transformer = ng.transformers.make_transformer_factory(device)()
    step, launch_all = transformer.computation([ng.assign(a, a + 1), ng.assign(b, b + 1)]), Library.launch_all

    def interrupted(self, launches, addresses):
        for launch in launches:
            launch_all(self, [launch], addresses)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Library, "launch_all", interrupted)
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread is interrupted")
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with pytest.raises(KeyboardInterrupt):
        step()
    assert [set(transformer.get_tensor_view_value(x)) for x in (a, b)] == [{1}, {1}]


def test_a_long_tiled_sum_is_taken_in_runs():
    g = Graph()
    x, y = g.input(B=symbol("N"), K=60_000, F=8), g.input(B=symbol("N"), K=60_000, H=8)
    feed = np.full((1, 60_000, 8), 0.1, F32), np.ones((1, 60_000, 8), F32)
    assert_matches_reference(g.model(g.dot(x, y, "K")), feed, tolerance=1e-4)
