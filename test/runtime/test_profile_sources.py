"""A profile's kernels name the nodes that they compute, and no others."""

from collections import Counter

import numpy as np
import pytest
from onnx_models import floats, ints, model
from profiles import here, named, nodes_of, profiled, with_a_known_roofline  # noqa: F401

import ngraph as ng

LAYERS, WIDTH = 3, 32


def groups_of(nodes, inputs, weights=None, outputs=None, **options):
    """Profile a model, and return the names of each kernel's nodes."""
    proto = model(nodes, inputs, weights, outputs or nodes[-1].output)
    return [nodes_of(kernel) for kernel in profiled(proto, inputs, **options).kernels]


def layer_norm(x, y, is_spelled_out):
    """Return the nodes of a layer norm from `x` to `y`: one node, or else its seven steps."""
    if not is_spelled_out:
        return [named("LayerNormalization", f"{x} gain bias", y)]
    return [
        named("ReduceMean", f"{x} last", f"{y}.mean"),
        named("Sub", f"{x} {y}.mean", f"{y}.centred"),
        named("Pow", f"{y}.centred two", f"{y}.square"),
        named("ReduceMean", f"{y}.square last", f"{y}.variance"),
        named("Add", f"{y}.variance epsilon", f"{y}.safe"),
        named("Sqrt", f"{y}.safe", f"{y}.root"),
        named("Div", f"{y}.centred {y}.root", y),
    ]


def encoder(is_spelled_out):
    """Return the nodes and weights of equal attention layers, which share one mask.

    Each node's name starts with its layer's number.
    """
    weights = {"gain": floats(WIDTH), "bias": floats(WIDTH, seed=1), "last": ints(-1), "first": ints(0)}
    weights |= {"two": np.float32(2), "epsilon": np.float32(1e-5), "scale": np.float32(0.3)}
    nodes = []
    x = "x"
    for n in range(LAYERS):
        weights |= {f"{n}w{name}": floats(WIDTH, WIDTH, seed=4 * n + i) for i, name in enumerate("qkvo")}
        nodes += [
            *(named("MatMul", f"{x} {n}w{name}", f"{n}{name}") for name in "qkv"),
            named("Mul", f"{n}q scale", f"{n}scaled"),
            named("Transpose", f"{n}k", f"{n}turned"),
            named("MatMul", f"{n}scaled {n}turned", f"{n}scores"),
            named("Unsqueeze", "mask first", f"{n}mask"),
            named("Add", f"{n}scores {n}mask", f"{n}masked"),
            named("Softmax", f"{n}masked", f"{n}shares"),
            named("MatMul", f"{n}shares {n}v", f"{n}mixed"),
            named("MatMul", f"{n}mixed {n}wo", f"{n}dense"),
            named("Gelu", f"{n}dense", f"{n}gelu"),
            *layer_norm(f"{n}gelu", f"{n}norm", is_spelled_out),
        ]
        x = f"{n}norm"
    return nodes, weights


@pytest.mark.on_devices
@pytest.mark.parametrize("is_spelled_out", [False, True])
def test_repeated_layers_name_their_own_nodes(is_spelled_out):
    nodes, weights = encoder(is_spelled_out)
    groups = groups_of(nodes, {"x": floats(16, WIDTH), "mask": floats(16)}, weights)
    assert all(len({name[0] for name in group}) == 1 for group in groups), groups
    counts = Counter(name for group in groups for name in group)
    for node in nodes:
        if node.op_type not in ("Transpose", "Unsqueeze"):
            # A softmax and its product become one attention op, which a GPU runs as two kernels.
            most = {"MatMul": 3, "Softmax": 2}.get(node.op_type, 1)
            assert 1 <= counts[node.name] <= most, (node.name, groups)
    for n in range(LAYERS):
        assert [f"{n}q", f"{n}k", f"{n}v", f"{n}scaled"] in groups


@pytest.mark.on_devices
@pytest.mark.parametrize("disable", [(), "fusion"])
def test_nodes_that_share_a_dynamic_dimension_are_named_apart(disable):
    nodes = [named("ReduceMean", f"x{n} last", f"mean{n}") for n in range(3)]
    inputs = {f"x{n}": floats(4, 50, seed=n) for n in range(3)}
    proto = model(nodes, dict.fromkeys(inputs, (4, "F")), {"last": ints(-1)}, [n.name for n in nodes])
    kernels = profiled(proto, inputs, disable=disable).kernels
    assert {tuple(nodes_of(kernel)) for kernel in kernels if kernel.flops > 1} == {(n.name,) for n in nodes}


@pytest.mark.on_devices
def test_equal_nodes_are_both_named_by_the_kernel_that_is_kept():
    nodes = [
        named("Add", "x z", "add0"),
        named("Add", "z x", "add1"),
        *(named("Exp", f"add{n}", f"exp{n}") for n in range(2)),
        named("Mul", "exp0 exp1", "product"),
    ]
    groups = groups_of(nodes, {"x": floats(64), "z": floats(64, seed=1)})
    assert [sorted(group) for group in groups] == [["add0", "add1", "exp0", "exp1", "product"]]


def test_a_node_that_shares_one_step_of_another_is_named_there_alone():
    nodes = [named("Softmax", "x", "shares"), named("ReduceMax", "x last", "largest")]
    groups = groups_of(
        nodes, {"x": floats(4, 50)}, {"last": ints(-1)}, ["shares", "largest"], disable="fusion"
    )
    assert groups[0] == ["shares", "largest"]
    assert groups.count(["shares"]) >= 3 and groups.count(["shares", "largest"]) == 1


@pytest.mark.on_devices
@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_widening_and_rounding_add_no_names(name):
    nodes = [named("MatMul", "x w", "first"), named("MatMul", "first w", "second")]
    x, w = floats(16, 32).astype(np.float16), floats(32, 32).astype(np.float16)
    kernels = profiled(model(nodes, {"x": x}, {"w": w}, ["second"]), x, device=name).kernels
    products = [(nodes_of(kernel), kernel.flops) for kernel in kernels if kernel.flops]
    assert products == [(["first"], 2 * 16 * 32 * 32), (["second"], 2 * 16 * 32 * 32)]


def test_dead_nodes_are_in_no_kernel():
    nodes = [
        named("Exp", "x", "unchosen"),
        named("Where", "no unchosen x", "chosen"),
        named("Pow", "chosen two", "square"),
    ]
    assert groups_of(nodes, {"x": floats(9)}, {"no": np.False_, "two": np.float32(2)}) == [["square"]]


@pytest.mark.on_devices
def test_a_folded_scale_is_named_by_the_product_before_it():
    nodes = [
        named("MatMul", "x w", "first"),
        named("Mul", "first a", "first_scale"),
        named("MatMul", "first_scale v", "second"),
        named("Mul", "second b", "second_scale"),
    ]
    weights = {"w": floats(32, 32), "v": floats(32, 32, seed=1), "a": floats(32), "b": floats(32, seed=1)}
    groups = groups_of(nodes, {"x": floats(16, 32)}, weights)
    assert groups == [["first", "first_scale"], ["second", "second_scale"]]


def test_the_stages_of_winograd_name_the_convolution_and_only_the_last_its_epilogue():
    nodes = [
        named("Conv", "x w", "conv", pads=[1] * 4),
        named("BatchNormalization", "conv c c c c", "norm"),
        named("Relu", "norm", "relu"),
        named("MaxPool", "relu", "pool", kernel_shape=[3, 3]),
    ]
    weights = {"w": floats(64, 64, 3, 3), "c": 1 + np.abs(floats(64))}
    groups = groups_of(nodes, {"x": floats(1, 64, 28, 28)}, weights)
    assert groups.count(["conv"]) >= 2
    assert [group for group in groups if group not in (["conv"], ["pool"])] == [["conv", "norm", "relu"]]


@pytest.mark.on_devices
def test_packing_and_partial_sums_name_the_product_and_not_its_epilogue():
    nodes = [named("MatMul", "a b", "product"), named("Tanh", "product", "tanh")]
    *earlier, last = groups_of(nodes, {"a": floats(8, 5000), "b": floats(5000, 16)})
    assert earlier and all(group == ["product"] for group in earlier)
    assert last == ["product", "tanh"]


@pytest.mark.on_devices
def test_gradients_name_their_own_layers():
    batch, features = ng.make_axis(8, "N"), ng.make_axis(32)
    x, z = ng.placeholder([batch, features]), ng.placeholder([batch, features])
    first, first_line = ng.sum(ng.sigmoid(x), out_axes=()), here()
    second, second_line = ng.sum(ng.sigmoid(z), out_axes=()), here()
    run = ng.transformers.make_transformer().computation([ng.deriv(first, x), ng.deriv(second, z)], x, z)
    assert [kernel.sources for kernel in profiled(run).kernels] == [(first_line,), (second_line,)]


def test_a_product_that_is_hoisted_from_a_loop_keeps_its_line():
    time, features, hidden = ng.make_axis(5), ng.make_axis(16), ng.make_axis(32)
    x, w = ng.placeholder([time, features]), ng.variable([features, hidden], initial_value=0.1)
    lines = {}

    def step(state, item):
        product, lines["product"] = ng.dot(item, w), here()
        following, lines["tanh"] = ng.tanh(state + product), here()
        return following, following

    last, _ = ng.scan(step, ng.constant(0, [hidden]), x, time)
    kernels = profiled(ng.transformers.make_transformer().computation(last, x)).kernels
    assert [(k.sources, k.launches) for k in kernels if k.flops] == [
        ((lines["product"],), 1),
        ((lines["tanh"],), 5),
    ]
