"""Small models and data, under the names that the manual's examples use."""

import re
import shutil

import numpy as np
from dataset_files import FILES, MNIST, write
from google.protobuf import text_format
from keras_files import archive, layer
from language_models import write_gguf, write_llama
from onnx_models import floats, model, node
from paths import ROOT
from tensorflow_graphs import Graph
from tensorflow_models import variable

import ngraph as ng

PIXELS = floats(1, 3, 224, 224)


def classifier():
    nodes = [
        node("ReduceMean", "pixel_values over", "colours", keepdims=0),
        node("MatMul", "colours mix", "features"),
        node("Relu", "features", "hidden"),
        node("MatMul", "hidden w", "logits"),
    ]
    weights = {"over": np.array([2, 3]), "mix": floats(3, 32), "w": floats(32, 10)}
    return model(nodes, {"pixel_values": ("N", 3, 224, 224)}, weights, ["logits"])


def embedding():
    ids = np.zeros((1, 8), np.int64)
    return model([node("Gather", "table ids")], {"ids": ids}, {"table": floats(16, 4)})


def attention():
    nodes = [node("Log", "mask", "bias"), node("Add", "x bias", "scores"), node("Softmax", "scores")]
    return model(nodes, {"x": ("N", 3), "mask": ("N", 3)})


def keras_model():
    def sequential(name, *layers):
        return {"class_name": "Sequential", "config": {"name": name, "layers": layers}}

    image = layer("InputLayer", "image", batch_shape=[None, None, None, 3])
    pool = layer("GlobalAveragePooling2D", "pool", data_format="channels_last")
    del image["inbound_nodes"], pool["inbound_nodes"]
    return archive(sequential("model", image, sequential("base", pool)), {})


def frozen_graph():
    g = Graph()
    g.TopKV2(g.Mean(g.placeholder("image", [1, 224, 224, 3]), [1, 2], name="logits"), 2, name="top_k")
    return g.proto


def training_graph():
    g = Graph()
    error = g.Sub(
        g.Mul(variable(g, "w", np.zeros(2, "f")), g.placeholder("x", [2])), g.placeholder("labels", [2])
    )
    g.L2Loss(error, name="loss")
    g.NoOp("^" + g.ApplyGradientDescent("w", 0.5, g.Mul(error, "x")), name="train")
    return g.proto


def write_stand_ins(folder):
    messages = dict.fromkeys(["model.onnx", "resnet18.onnx", "resnet50.onnx"], classifier())
    messages |= {"bert.onnx": embedding(), "attention.onnx": attention(), "frozen_model.pb": frozen_graph()}
    write(folder, {name: message.SerializeToString() for name, message in messages.items()})
    write(folder, FILES[MNIST] | {"model.keras": keras_model()})
    (folder / "training.pbtxt").write_text(text_format.MessageToString(training_graph()))

    arrays = {"cat": PIXELS, "ids": np.arange(8)[None], "x": np.zeros((2, 3)), "mask": [[1.0] * 3, [0.0] * 3]}
    for name, values in arrays.items():
        np.save(folder / name, values)
    np.savez(folder / "images", pixel_values=PIXELS)

    ng.load(folder / "model.onnx").save(folder / "digits.ngraph")
    ng.load(folder / "model.onnx").save(folder / "net.mlir")
    write_gguf(write_llama(folder / "smollm2"), folder / "smollm2.gguf")
    shutil.copytree(ROOT / "examples" / "ir", folder / "examples" / "ir")
    shutil.copy(ROOT / "examples" / "digits.mlir", folder / "examples")
    profiling = (ROOT / "docs" / "profiling.md").read_text(encoding="utf-8")
    (folder / "mine.toml").write_text(re.search(r"```toml\n(.*?)```", profiling, re.DOTALL)[1])
