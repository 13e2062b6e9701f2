"""A small network to save in checkpoints, and to restore."""

import numpy as np
from paths import FIXTURES

import ngraph as ng
from ngraph.frontends import neon

VERSION_1 = FIXTURES / "checkpoint_v1.safetensors"
X = np.arange(12, dtype=np.float32).reshape(2, 3, 2) / 10
reference = ng.transformers.make_transformer_factory("reference")


class Network:
    def __init__(self, hidden=3, batch=2):
        self.batches = neon.ArrayIterator({"x": {"data": X, "axes": ("REC", "F")}}, batch, 6, shuffle=True)
        self.inputs = self.batches.make_placeholders()
        layers = [
            neon.Dropout(0.9),
            neon.Affine(neon.XavierInit(), 2, batch_norm=True),
            neon.Recurrent(hidden, neon.XavierInit(), activation=neon.Tanh(), reset_cells=False),
            neon.Affine(neon.XavierInit(), 1, bias_init=0, name="head"),
        ]
        cost = ng.square(neon.Sequential(layers)(self.inputs["x"]) - 1)
        optimizer = neon.GradientDescentMomentum({"name": "exp", "base_lr": 0.1, "gamma": 0.9}, 0.9)
        self.training = {"cost": ng.sequential([optimizer(cost), cost])}
        with neon.Layer.inference_mode_on():
            self.inference = {"y": neon.Sequential(layers)(self.inputs["x"])}

    def bound(self, transformer, outputs):
        return neon.make_bound_computation(transformer, outputs, self.inputs)


def restore(transformer, computation, file, **options):
    saver = neon.Saver()
    saver.setup_restore(transformer, computation, file, **options)
    saver.restore()
