"""The scenarios that test_neon_mpi.py runs under mpiexec. Each compares the ranks with one process."""

import sys

import numpy as np
import on_ranks
from on_ranks import INIT, alone, assert_close, by_batch, hetr, last_layer, train

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.neon import ax

on_ranks.STEPS = 10


def images():
    layers = [
        neon.Convolution((2, 2, 4), INIT, groups=2),
        neon.GroupNorm(2),
        neon.Upsample({"H": 2}, "linear"),
        neon.Convolution((2, 2, 4), INIT, groups=4),
        neon.Upsample({"W": 2}),
        last_layer(),
    ]
    rate = {"name": "cosine", "base_lr": 0.01, "max_iter": 5, "warmup": 2}
    optimizer = neon.AdamW(rate, epsilon=0.01, weight_decay=0.5, accumulate=2, gradient_clip_norm=1)
    shape = [ng.make_axis(4, "C"), ng.make_axis(3, "H"), ng.make_axis(4, "W")]
    train(neon.Sequential(layers), shape, scope=by_batch, optimizer=optimizer)


def sequences():
    ax.REC.length = 5
    attention = neon.MultiHeadAttention(2, INIT, causal=True, rotary=True)
    layers = [neon.RMSNorm(), attention, lambda x: ng.mean(x, ax.REC), last_layer()]
    optimizer = neon.GradientDescentMomentum(lambda i: 0.1 / ng.sqrt(i + 1), 0.5)
    train(neon.Sequential(layers), [ax.REC, ng.make_axis(8)], scope=by_batch, optimizer=optimizer)


def generator():
    """Resume from a generator of tuples, between two updates."""
    ax.N.length = 3
    x = ng.placeholder([ax.N])
    w = ng.variable(())
    with by_batch():
        cost = ng.square(w - x)
    update = neon.AdamW(0.1, accumulate=2)(cost)

    def run(transformer, count, checkpoint=None):
        step = neon.make_bound_computation(transformer, {"update": update}, {"x": x})
        callbacks = [neon.Checkpoint(transformer, step, checkpoint, 2)] if checkpoint else []
        neon.loop_train(((np.arange(3) + n,) for n in range(count)), step, callbacks)
        return transformer.get_tensor_view_value(w)

    run(hetr(), 3, "checkpoint")
    assert_close(run(hetr(), 8, "checkpoint"), run(alone(), 8), "the resumed weight")


if __name__ == "__main__":
    for scenario in sys.argv[1:]:
        globals()[scenario]()
