"""`ng.profile` and `ngraph profile`: what is counted, where it comes from, and what is written."""

import json
from itertools import pairwise
from pathlib import Path

import networks
import numpy as np
import pytest
from onnx_models import floats, model, node
from paths import FIXTURES
from profiles import here, named, nodes_of, profiled, with_a_known_roofline  # noqa: F401

import ngraph as ng
from ngraph.frontends import neon
from ngraph.runtime.inspection.profile import profiler
from ngraph.tools import cli

MLP = str(FIXTURES / "mlp_v1.mlir")


def test_resnet_50_counts_as_its_graph_defines_it(monkeypatch):
    monkeypatch.delenv("NGRAPH_VERIFY")
    profile = profiled(*networks.from_the_onnx_package("resnet50"))
    assert profile.flops == pytest.approx(8.2e9, rel=0.01)
    assert sum(kernel.executed_flops for kernel in profile.kernels) < 0.8 * profile.flops  # Winograd
    kinds = [source.rpartition("(")[2] for source in {s for k in profile.kernels for s in k.sources}]
    assert (kinds.count("Conv)"), kinds.count("BatchNormalization)"), kinds.count("Relu)")) == (53, 53, 49)


@pytest.mark.on_devices
def test_a_training_step_is_profiled_on_a_copy_of_its_variables(transformer):
    batch, features, hidden = ng.make_axis(8, "N"), ng.make_axis(32), ng.make_axis(16)
    x, w = ng.placeholder([batch, features]), ng.variable([features, hidden], initial_value=0.1)
    y, forward = ng.dot(x, w), here()
    step = transformer.computation(ng.assign(w, w - ng.deriv(ng.sum(y * y, out_axes=()), w)), x)
    profile = ng.profile(step, {x: np.ones((8, 32))}, seconds=0.01)
    products = [k for k in profile.kernels if k.flops >= 2 * 8 * 32 * 16]
    assert [forward in kernel.sources for kernel in products] == [True, True]
    assert profile.flops == pytest.approx(2 * (2 * 8 * 32 * 16), rel=0.08)
    assert profile.seconds > 0 and profile.joules > 0 and profile.bytes > 0
    np.testing.assert_array_equal(transformer.get_tensor_view_value(w), np.float32(0.1))


@pytest.mark.on_devices
def test_kernels_in_loops_and_branches_count_as_often_as_they_run(transformer):
    axis = ng.make_axis(100)
    x, steps = ng.placeholder(axis), ng.placeholder((), np.int32)

    def step(state):
        return state[0] + 1, ng.cond(state[0] < 2, lambda: ng.exp(state[1]), lambda: ng.tanh(state[1]))

    _, y = ng.while_loop(lambda state: state[0] < steps, step, (ng.constant(0, (), np.int32), x))
    run = transformer.computation(y, x, steps)
    for count, expected in ((7, {"exp": (2, 200), "tanh": (5, 500)}), (1, {"exp": (1, 100)})):
        kernels = {
            k.name.split("_")[0]: (k.launches, k.flops) for k in profiled(run, (np.zeros(100), count)).kernels
        }
        assert {name: kernels[name] for name in kernels.keys() & {"exp", "tanh"}} == expected


@pytest.mark.on_devices
@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_dynamic_and_data_dependent_dimensions_are_those_of_the_call(name):
    nodes = [named("NonZero", "x", "at"), named("Cast", "at", "f", to=1), named("Exp", "f", "y")]
    x = np.zeros(1000, np.float32)
    proto = model(nodes, {"x": x})
    exps = []
    for count in (0, 30):
        x[:count] = 1
        profile = profiled(proto, x, shapes={"x": [None]}, device=name)
        exps.append(sum(kernel.flops for kernel in profile.kernels if "y" in nodes_of(kernel)))
    assert exps[1] - exps[0] == 30


def test_merged_and_recognised_nodes_keep_their_names():
    weights = {name: floats(32, 32, seed=seed) for seed, name in enumerate(["wq", "wk", "wv"])}
    nodes = [
        *(named("MatMul", f"x w{name}", name) for name in "qkv"),
        named("Transpose", "k", "turned"),
        named("MatMul", "q turned", "scores"),
        named("Softmax", "scores", "shares"),
        named("MatMul", "shares v", "y"),
    ]
    kernels = profiled(model(nodes, {"x": floats(16, 32)}, weights)).kernels
    assert [nodes_of(kernel) for kernel in kernels] == [["q", "k", "v"], ["scores", "shares", "y"]]
    assert kernels[0].flops == 3 * 2 * 16 * 32 * 32
    assert kernels[1].flops == pytest.approx(2 * 2 * 16 * 16 * 32 + 5 * 16 * 16, abs=16)


def test_a_split_k_product_counts_once():
    nodes = [named("MatMul", "a b", "y")]
    inputs = {"a": floats(8, 5000), "b": floats(5000, 16)}
    profile = profiled(model(nodes, inputs), inputs)
    assert [kernel.flops for kernel in profile.kernels if "contract" in kernel.name or kernel.flops] == [
        2 * 8 * 5000 * 16
    ]


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("side", "taps", "attributes"),
    [
        (1, 4, {}),
        (4, 3, {"strides": [2, 2]}),
        (4, 4, {"strides": [2, 2], "pads": [1] * 4}),
        (4, 3, {"strides": [2, 2], "dilations": [2, 2]}),
    ],
)
def test_a_transposed_convolution_counts_each_input_for_each_tap(device, side, taps, attributes):
    x = floats(1, 6, side, side)
    weights = {"w": floats(6, 5, taps, taps)}
    proto = model([node("ConvTranspose", "x w", group=2, **attributes)], {"x": x}, weights)
    assert profiled(proto, x, device=device).flops == 2 * x.size * 5 * taps**2


@pytest.mark.parametrize(("taps", "stride", "padding"), [(3, 2, 1), (1, 2, 0)])
def test_each_gradient_of_a_convolution_counts_as_much_as_it(taps, stride, padding):
    x = ng.placeholder([ng.make_axis(8, name) for name in "NCHW"])
    y = neon.Convolution((taps, taps, 8), neon.GaussianInit(), strides=stride, padding=padding)(x)
    error = ng.placeholder(y.axes)
    (w,) = y.variables()
    for result in (y, ng.deriv(y, x, error), ng.deriv(y, w, error)):
        run = ng.transformers.make_transformer().computation(result, x, error)
        assert profiled(run).flops == 2 * y.axes.size * 8 * taps**2


def test_turning_fusion_off_raises_the_traffic():
    fused, apart = (profiled(MLP, np.zeros((256, 20)), disable=names) for names in ((), "fusion"))
    assert fused.flops == apart.flops
    assert apart.bytes > 2 * fused.bytes and apart.joules > fused.joules
    for level in ("8 KB", "32 KB", "1 MB"):
        assert apart.estimates["7nm"].traffic[level] > fused.estimates["7nm"].traffic[level]


def test_the_share_of_the_roofline_is_the_least_time_over_the_measured():
    inputs = {"a": floats(256, 256), "b": floats(256, 256)}
    kernels = profiled(model([node("MatMul", "a b")], inputs), inputs).kernels
    (product,) = (kernel for kernel in kernels if kernel.flops)  # Some targets pack an operand first.
    assert (product.bound, product.roofline * product.seconds) == (
        "compute",
        pytest.approx(2 * 256**3 / 1e11),
    )
    inputs = {"a": floats(1024)}
    (negation,) = profiled(model([node("Neg", "a")], inputs), inputs).kernels
    assert (negation.bound, negation.roofline * negation.seconds) == ("memory", pytest.approx(8192 / 1e11))


def test_times_come_from_the_middle_calls_less_the_cost_of_logging():
    def call(start, first, second):
        """Return the log of a call that runs step 0 once and step 1 twice. Each row costs 10 ns."""
        times = np.cumsum([start, 10, first + 10, second + 10, second + 10])
        return np.column_stack([[-2, -1, 0, 1, 1], np.zeros(5, int), times])

    log = np.concatenate([call(0, 9000, 50), call(10**5, 100, 40), call(10**6, 1, 1), call(10**7, 300, 60)])
    seconds, events = profiler._typical_times(log, 3)
    np.testing.assert_allclose(seconds, [200e-9, 100e-9, 0])
    assert events == [(0, 0, 0, 300), (1, 0, 310, 60), (1, 0, 380, 60)]


def test_a_bound_computation_takes_its_batch_and_names_its_layers():
    data = neon.ArrayIterator({"x": floats(8, 3), "unused": floats(8)}, 4)
    inputs = data.make_placeholders()
    last, made = neon.Linear(neon.GaussianInit(), nout=5, name="last"), here()
    y, called = neon.Sequential([neon.Dropout(), last])(inputs["x"]), here()
    run = neon.make_bound_computation(ng.transformers.make_transformer(), {"y": y}, inputs)
    (product,) = (k for k in profiled(run, next(iter(data))).kernels if k.flops == 2 * 4 * 3 * 5)
    assert product.sources == (f"{called}: layer Linear 'last' ({Path(made).name})",)


def test_a_program_without_kernels_has_an_empty_profile():
    profile = profiled(ng.transformers.make_transformer().computation(None))
    assert (profile.kernels, profile.joules) == ([], 0)
    assert "Total" in str(profile) and json.loads(profile.to_json())["kernels"] == []


def test_the_command_prints_json_alone_and_writes_a_trace(capsys, tmp_path):
    flags = [
        "--seconds",
        "0.01",
        "--hardware",
        "45nm",
        "--hardware",
        "7nm",
        "--trace",
        str(tmp_path / "t.json"),
    ]
    assert cli.main(["profile", MLP, "--json", "--shape", "x=4x20", *flags]) == 0
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    assert "random inputs" in printed.err and "estimate" in report["note"]
    for figure in ("seconds", "flops", "bytes", "joules"):
        assert report[figure] == pytest.approx(sum(kernel[figure] for kernel in report["kernels"]))
    assert report["joules"] == report["estimates"]["45nm"]["joules"] > report["estimates"]["7nm"]["joules"]
    assert report["flops_per_joule"] == report["flops"] / report["joules"]
    events = [e for e in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert [event["name"] for event in events] == [kernel["name"] for kernel in report["kernels"]]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-9 for a, b in pairwise(events))


def test_the_table_compares_hardware_and_shows_names_as_text(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    exp = named("Exp", "x", "y")
    exp.name = "red\x1b[31m\n"
    text = str(profiled(model([exp], {"x": floats(4)}), hardware=["7nm", "hammerblade"]))
    assert "Est. 7nm  Est. hammerblade" in text and "Energy is an estimate" in text and "secondary" in text
    assert r"'red\x1b[31m\n' (Exp)" in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ng.profile(ng.compile(MLP, device="reference")), "pass what was given to ng.compile"),
        (lambda: ng.profile(MLP, hardware="3nm"), "no hardware '3nm'; give a TOML file, or one of 45nm, 7nm"),
        (lambda: ng.profile(MLP, hardware=["7nm", "7nm"]), "with different names"),
        (lambda: ng.profile(MLP, seconds=-1, device="reference"), "seconds must be a number"),
        (lambda: ng.profile(MLP, thread=1), "there is no option 'thread'"),
        (lambda: ng.profile(MLP, np.zeros(3), device="reference"), "input 'x': expected"),
        (
            lambda: ng.profile(ng.transformers.make_transformer().computation(None), threads=1),
            "transformer's",
        ),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises(ng.NGraphError, match=message):
        call()


def test_a_call_with_too_many_launches_is_refused():
    last = ng.while_loop(lambda i: i < 3_000_000, lambda i: i + 1, ng.constant(0, (), np.int32))
    with pytest.raises(ng.NGraphError, match="launches over 2,097,152 kernels"):
        profiled(ng.transformers.make_transformer().computation(last))
