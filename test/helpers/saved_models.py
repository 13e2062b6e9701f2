"""Small computations to save. Run with a folder, it writes them as the fixtures were."""

import sys
from pathlib import Path

import numpy as np

import ngraph as ng
from ngraph.frontends import neon

W = np.sin(np.arange(80, dtype=np.float32)).reshape(20, 4)


def batch(step, size=6):
    x = np.cos(np.arange(20 * size, dtype=np.float32) + step).reshape(20, size)
    return {"x": x, "label": (np.arange(size) + step) % 4}


def predictor(transformer):
    features, classes = ng.make_axis(20, "F"), ng.make_axis(4, "Y")
    x = ng.placeholder([features, ng.make_axis(name="N")]).named("x")
    w = ng.variable([features, classes], initial_value=W).named("w")
    return transformer.computation(ng.softmax(ng.dot(w, x)).named("y"), x)


def training(transformer):
    """With dropout, momentum, a constant and a variable that does not train. It sets the batch length."""
    ng.seed(1)
    n = neon.ax.N
    n.length = 6
    features, classes = ng.make_axis(20, "F"), ng.make_axis(4, "Y")
    x, label = ng.placeholder([features, n]), ng.placeholder([n], dtype=np.int32)
    w = ng.variable([features, classes], initial_value=W).named("w")
    scale = ng.persistent_tensor([classes], initial_value=[0.3, 0.7, 1.1, 1.3]).named("scale")
    y = ng.softmax(ng.dot(w * ng.constant(W[::-1], w.axes), neon.Dropout(0.7)(x)) * scale)
    cost = ng.cross_entropy_multi(y, ng.one_hot(label, classes))
    outputs = {"step": neon.GradientDescentMomentum(0.5, 0.9)(cost), "cost": ng.mean(cost, out_axes=())}
    return neon.make_bound_computation(transformer, outputs, {"x": x, "label": label})


if __name__ == "__main__":
    with ng.transformers.make_transformer_factory("reference")() as transformer:
        predictor(transformer).save(Path(sys.argv[1], "predictor_v1.ngraph"))
        step = training(transformer)
        step(batch(0))
        step.save(Path(sys.argv[1], "training_v1.ngraph"))
        print([float(step(batch(k, size))["cost"]) for k, size in ((1, 6), (2, 6), (3, 2), (4, 6))])
