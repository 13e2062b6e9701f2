"""Small TensorFlow graphs with variables and control flow."""

import numpy as np
from tensorflow_graphs import Graph, Shape

import ngraph as ng

F32 = np.dtype(np.float32)
X = np.arange(6, dtype=F32).reshape(2, 3)


def layer():
    g = Graph()
    g.Relu(g.MatMul(g.placeholder("x", [None, 3]), g.constant(X.T - 2, name="w"), name="product"), name="y")
    return g


def reference(g, *outputs, **options):
    return ng.compile(g.proto, outputs=outputs or None, device="reference", **options)


def cond(g, predicate, x, then, otherwise):
    switch = g.Switch(x, predicate)
    return g.Merge(otherwise(f"{switch}:0"), then(f"{switch}:1"))


def while_loop(g, first, condition, body):
    """`condition` and `body` take a function that brings a value into the loop, and the loop's values."""

    def enter(x):
        return g.Enter(x, frame_name=frame, is_constant=True)

    frame = f"loop{len(g.nodes)}"
    merges = [g.Merge(g.Enter(x, frame_name=frame), f"{frame}/next{i}") for i, x in enumerate(first)]
    goes_on = g.LoopCond(condition(enter, *merges))
    switches = [g.Switch(merge, goes_on) for merge in merges]
    for i, x in enumerate(body(enter, *(g.Identity(f"{switch}:1") for switch in switches))):
        g.NextIteration(x, name=f"{frame}/next{i}")
    return [*map(g.Exit, switches)]


def recurrence(g, x, gain):
    count = g.Size(x)
    array = g.TensorArrayV3(count, dtype=F32)

    def step(enter, i, h, flow):
        h = g.Add(g.Mul(h, enter(gain)), g.GatherV2(enter(x), i, enter(0)))
        return g.Add(i, enter(1)), h, g.TensorArrayWriteV3(enter(array), i, h, flow)

    *_, flow = while_loop(g, [0, 0.0, f"{array}:1"], lambda enter, i, *_: g.Less(i, enter(count)), step)
    return g.TensorArrayGatherV3(array, g.Range(0, count, 1), flow, name="y")


def variable(g, name, first):
    g.Assign(g.VariableV2(name=name, dtype=F32, shape=Shape(np.shape(first))), first, name=f"{name}/Assign")
    return g.Identity(name, name=f"{name}/read")


def regression():
    g = Graph()
    w, x = variable(g, "w", np.zeros(2, F32)), g.placeholder("x", [None, 2])
    error = g.Sub(g.Mul(w, 1.0, name="scaled"), g.Mean(x, 0), name="error")
    g.Add(g.L2Loss(error), g.Sum(w, 0), name="loss")
    g.NoOp("^" + g.ApplyGradientDescent("w", 0.5, error), name="train")
    g.NoOp("^w/Assign", name="init")
    return g
