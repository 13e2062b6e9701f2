"""Trains with every kind of state and no seed. `resumable.py FILE N` waits for a kill after step N."""

import signal
import sys

import numpy as np

import ngraph as ng
from ngraph.frontends import neon


def train(checkpoint, *callbacks):
    values = np.random.default_rng(0).normal(size=(10, 3, 2))
    batches = neon.ArrayIterator({"x": {"data": values, "axes": ("N", "REC", "F")}}, 4, 9, shuffle=True)
    inputs = batches.make_placeholders(include_iteration=True)
    recurrent = neon.Recurrent(3, neon.XavierInit(), activation=neon.Tanh(), reset_cells=False)
    cost = ng.square(neon.Sequential([neon.Dropout(), neon.BatchNorm(), recurrent])(inputs["x"]) - 1)
    rate = {"name": "exp", "base_lr": 0.1, "gamma": 0.9}
    update = neon.Adam(rate, iteration=inputs["iteration"])(cost)
    with ng.transformers.make_transformer() as transformer:
        step = neon.make_bound_computation(transformer, {"update": update}, inputs)
        neon.loop_train(batches, step, [neon.Checkpoint(transformer, step, checkpoint, 2), *callbacks])


def wait_to_be_killed(iteration, metrics):
    if iteration == int(sys.argv[2]):
        print("waiting", flush=True)
        signal.pause()


if __name__ == "__main__":
    train(sys.argv[1], wait_to_be_killed)
