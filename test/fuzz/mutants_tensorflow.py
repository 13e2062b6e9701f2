"""Damaged TensorFlow graphs, for `fuzz_files.py`."""

from functools import cache

import numpy as np
import tensorflow_cases
from damaged_models import IS_LONG_RUN, check_against_reference
from google.protobuf import text_format
from mutations import mutated_bytes, mutated_message, mutated_text
from tensorboard.compat.proto import graph_pb2
from tensorflow_array_cases import CASES
from tensorflow_graphs import Graph, one_node
from tensorflow_models import cond, layer, recurrence, regression

import ngraph as ng

X, W = (np.random.default_rng(0).normal(size=s).astype("f") for s in ((1, 4, 4, 2), (2, 2, 2, 2)))
WINDOW = {"strides": [1, 2, 1, 1], "padding": "SAME", "data_format": "NHWC", "T": X.dtype}
NODES = [
    *(case[:3] for case in CASES),
    ("Conv2D", [X, W.tolist()], WINDOW | {"dilations": [1, 1, 2, 1]}),
    ("Conv2DBackpropInput", [[1, 8, 4, 2], W, X], WINDOW),
    ("DepthwiseConv2dNative", [X, W], WINDOW),
    ("AvgPool", [X], WINDOW | {"ksize": [1, 2, 3, 1]}),
    ("MaxPoolWithArgmax", [X], WINDOW | {"ksize": [1, 2, 3, 1], "Targmax": np.int64}),
    ("FusedBatchNormV3", [X, *[[1.0, 2.0]] * 4], {"epsilon": 0.1, "is_training": False}),
    ("LRN", [X], {"depth_radius": 1, "bias": 2.0}),
    ("ResizeBilinear", [X, [3, 5]], {"align_corners": True}),
    ("StridedSlice", [X, [0, 3], [1, 0], [1, -2]], {"begin_mask": 1, "shrink_axis_mask": 1}),
    ("ConcatV2", [X, X, 1], {"N": 2}),
    ("Split", [1, X], {"num_split": 2}),
    ("Unpack", [X], {"num": 4, "axis": 2}),
    ("TopKV2", [X, 1], {"sorted": True}),
    ("DynamicPartition", [X[0], [0, 1, 1, 0]], {"num_partitions": 2}),
    ("Einsum", [X, W], {"equation": "nhwc,abcd->nad", "N": 2}),
    ("Tile", [X, [2, 1, 1, 2]], {}),
]


def _branch(g):
    x = g.placeholder("x", [None])
    cond(g, g.Less(g.Size(x), 5), x, lambda x: g.GatherV2(x, [0], 0), g.Neg)


def _functions(g):
    halve = g.function("halve", ["x"], lambda f, x: [f.Mul(x, 0.5)])
    negate = g.function("negate", ["x"], lambda f, x: [f.Neg(f.PartitionedCall(x, f=halve))])
    g.If(g.placeholder("p", [], bool), g.placeholder("x", [2]), then_branch=halve, else_branch=negate)


def _loop(g):
    recurrence(g, g.placeholder("x", [None]), 2.0)


def _valid_graph(rng):
    """Return a small valid GraphDef, and any inputs that suit it."""
    if rng.random() < 0.7:
        op, inputs, attributes = rng.choice(NODES)
        graph, fed = one_node(op, *inputs, free=rng.random() < 0.3, **attributes)
        return graph.proto, fed
    if rng.random() < 0.3:
        return rng.choice([layer, regression])().proto, {}
    graph = Graph()
    add_nodes = rng.choice([_branch, _functions, _loop])
    add_nodes(graph)
    return graph.proto, {}


def _check(proto, fed, rng, folder):
    """Damage a GraphDef's structure, bytes or text, then load it and compare it with the reference."""
    # The order of a map is otherwise the process's own, and a seed would not repeat.
    binary = {"deterministic": True}
    chance = rng.random()
    if chance < 0.6:
        name, data = "model.pb", mutated_message(proto, rng).SerializeToString(**binary)
    elif chance < 0.75:
        name, data = "model.pb", mutated_bytes(proto.SerializeToString(**binary), rng)
    else:
        name, data = "model.pbtxt", mutated_text(text_format.MessageToString(proto), rng).encode()
    (folder / name).write_bytes(data)
    check_against_reference(ng.load(folder / name), fed)


def own_graph(rng, folder):
    _check(*_valid_graph(rng), rng, folder)


@cache
def _cases():
    return list(tensorflow_cases.read_cases().values())


def recorded_graph(rng, folder):
    files = rng.choice(_cases())
    proto = graph_pb2.GraphDef.FromString(files[tensorflow_cases.MODEL])
    _check(proto, tensorflow_cases.recorded(files, "placeholder"), rng, folder)


READERS = {"tensorflow": own_graph}
if IS_LONG_RUN and tensorflow_cases.ARCHIVE.exists():
    READERS["tensorflow-recorded"] = recorded_graph
