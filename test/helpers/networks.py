"""Whole networks for tests."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

import ngraph as ng


def from_the_onnx_package(name):
    """Its networks have weights of one number. Here they get ones that keep the variance, and no softmax."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    positive = {node.input[i] for node in graph.node if node.op_type == "BatchNormalization" for i in (1, 4)}
    for node in list(graph.node):
        if node.op_type == "ConstantOfShape":
            shape, (name,) = shapes[node.input[0]], node.output
            spread = np.sqrt(1.5 / np.prod(shape[1:])) if len(shape) > 1 else 0.1
            values = random.uniform(0.7, 1.1, shape) if name in positive else random.normal(0, spread, shape)
            graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
            graph.node.remove(node)
        elif node.op_type == "Softmax":
            node.op_type = "Identity"
    stored = {tensor.name for tensor in graph.initializer}
    for declared in [declared for declared in graph.input if declared.name in stored]:
        graph.input.remove(declared)
    model.ir_version = 7
    return model, {graph.input[0].name: random.standard_normal((1, 3, 224, 224), np.float32)}


def resnet18():
    """With weights that keep the variance, and its batch norms folded, as exporters leave them."""
    random, nodes, weights = np.random.default_rng(0), [], {}

    def add(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def stored(*shape):
        spread = np.sqrt(1.5 / np.prod(shape[1:])) if len(shape) > 1 else 0.1
        weights[name := f"w{len(weights)}"] = random.normal(0, spread, shape).astype(np.float32)
        return name

    def conv(x, given, made, taps, stride):
        window = {"strides": [stride] * 2, "pads": [taps // 2] * 4}
        return add("Conv", x, stored(made, given, taps, taps), stored(made), **window)

    x = add("MaxPool", add("Relu", conv("x", 3, 64, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for given, made in pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        stride = made // given
        y = conv(add("Relu", conv(x, given, made, 3, stride)), made, made, 3, 1)
        x = add("Relu", add("Add", y, conv(x, given, made, 1, stride) if stride > 1 else x))
    logits = add(
        "Gemm", add("Flatten", add("GlobalAveragePool", x)), stored(1000, 512), stored(1000), transB=1
    )
    feed = {"x": random.standard_normal((1, 3, 224, 224), np.float32)}
    return onnx_models.model(nodes, feed, weights, [logits]), feed


def minilm(tokens=128):
    try:
        model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except OSError as error:
        pytest.skip(f"cannot fetch MiniLM from Hugging Face: {error}")
    mask = (np.arange(tokens) < tokens * 7 // 8).astype(np.int64)[None]
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    return model, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def cnn_training_step(transformer, batch, size, widths, batch_norm):
    """Convolutions, pools and a dense layer, with momentum. Returns the step and a batch for it."""
    random = np.random.default_rng(0)

    def variable(axes, fan_in):
        return ng.variable(axes, initial_value=random.normal(0, fan_in**-0.5, [axis.length for axis in axes]))

    N, Y, R, S = (ng.make_axis(*axis) for axis in ((batch, "N"), (10, "Y"), (3, "R"), (3, "S")))
    image = y = ng.placeholder([N, ng.make_axis(3, "C"), ng.make_axis(size, "H"), ng.make_axis(size, "W")])
    label = ng.placeholder([N], dtype=np.int32)
    for width in widths:
        C, H, W = (y.axes.find_by_name(name)[0] for name in "CHW")
        y = ng.conv(y, variable([ng.make_axis(width, "K"), C, R, S], 9 * C.length), {H: R, W: S}, padding=1)
        y, C = ng.map_roles(y, {"K": "C"}), ng.make_axis(width, "C")
        if batch_norm:
            y = (
                (y - ng.mean(y, out_axes=[C]))
                / ng.sqrt(ng.variance(y, out_axes=[C]) + 1e-3)
                * variable([C], 1)
            )
        y = ng.pool(ng.relu(y + variable([C], 100)), {H: 2, W: 2}, "max", strides=2)
    features = y.axes.sample_axes()
    logits = ng.dot(y, variable([*features, Y], features.size)) + variable([Y], 100)
    loss = ng.mean(ng.cross_entropy_multi(ng.softmax(logits), ng.one_hot(label, Y)), out_axes=())
    updates = []
    for weights in loss.variables():
        velocity = ng.persistent_tensor(weights.axes, initial_value=0)
        change = 0.9 * velocity - 0.01 * ng.deriv(loss, weights)
        updates += [ng.assign(velocity, change), ng.assign(weights, weights + change)]
    feed = random.standard_normal(image.axes.lengths, np.float32), random.integers(0, 10, batch)
    return transformer.computation([loss, ng.doall(updates)], image, label), feed
