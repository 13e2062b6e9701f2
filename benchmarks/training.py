"""A training step with momentum SGD, against PyTorch and JAX. It exits with 1 if a target is missed.

Each engine starts from the same weights, takes NumPy arrays and gives the batch's loss.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from harness import print_heading, print_row, race, relative_error, time_ratio

RATE = 1e-3
MOMENTUM = 0.9
MEAN_RATIO = 0.6
COMPILE_SECONDS = 5


@dataclass(frozen=True)
class Network:
    """A network that each engine builds: any convolutions, or a recurrent cell, and then dense layers."""

    batch: int
    sample: tuple[int, ...]
    """One input's shape: (features,), (channels, height, width) or (steps, symbols)."""
    dense: tuple[int, ...]
    filters: tuple[int, ...] = ()
    """The channels of each stage, which is a 5 x 5 convolution, a ReLU and a 2 x 2 max pool."""
    cell: str | None = None
    units: int = 0

    def data(self):
        """Return a batch of inputs and their labels."""
        random = np.random.default_rng(0)
        if not self.cell:
            inputs = random.standard_normal((self.batch, *self.sample), np.float32)
            return inputs, random.integers(self.dense[-1], size=self.batch)
        steps, symbols = self.sample
        text = random.integers(symbols, size=(self.batch, steps + 1))
        return np.eye(symbols, dtype=np.float32)[text[:, :-1]], text[:, 1:].copy()

    def weights(self):
        """Return the filters, the cell's two matrices and the dense layers', each with its outputs first."""
        random = np.random.default_rng(1)

        def drawn(*shape):
            return random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))

        filters = [drawn(k, c, 5, 5) for c, k in pairwise((self.sample[0], *self.filters))]
        cell = [drawn(self.units, n) for n in (self.sample[1], self.units)] if self.cell else []
        features = self.units or self.sample[0]
        side = self.sample[-1]
        for channels in self.filters:
            side = (side - 4) // 2
            features = channels * side * side
        return filters, cell, [drawn(out, n) for n, out in pairwise((features, *self.dense))]


NETWORKS = {
    "MLP": Network(128, (784,), (100, 10)),
    "Wide MLP": Network(200, (1001,), (1203, 777, 515, 333, 37)),
    "CNN": Network(128, (3, 32, 32), (500, 10), filters=(16, 32)),
    "RNN": Network(50, (150, 50), (50,), cell="RNN", units=500),
    "LSTM": Network(50, (150, 50), (50,), cell="LSTM", units=256),
}


def training_step(threads, net, is_shared=False):
    """Return ngraph's computation of a step. With `is_shared`, the ranks of an MPI job shard the batch."""
    import ngraph as ng
    from ngraph.frontends import neon

    filters, cell, dense = net.weights()
    neon.ax.N.length = net.batch
    neon.ax.Y.length = net.dense[-1]
    if net.cell:
        names = ["REC", "F"]
    elif filters:
        names = ["C", "H", "W"]
    else:
        names = ["F"]
    x = ng.placeholder([neon.ax.N, *map(ng.make_axis, net.sample, names)])
    labels = ng.placeholder(x.axes[: 2 if net.cell else 1], dtype=np.int64)

    def initializer(w):
        return lambda axes: w.reshape(axes.lengths)

    layers = []
    relu = neon.Rectlin()
    for w in filters:
        init = initializer(np.moveaxis(w, 0, -1))
        layers.append(neon.Convolution((5, 5, len(w)), init, bias_init=0, activation=relu))
        layers.append(neon.Pooling((2, 2), strides=2))
    if net.cell == "RNN":
        layers.append(neon.Recurrent(net.units, *map(initializer, cell), neon.Tanh()))
    elif net.cell:
        layers.append(neon.LSTM(net.units, *map(initializer, cell), neon.Tanh(), neon.Logistic()))
    layers += [neon.Affine(initializer(w), len(w), bias_init=0, activation=relu) for w in dense[:-1]]
    layers.append(neon.Affine(initializer(dense[-1]), axes=neon.ax.Y, bias_init=0, activation=neon.Softmax()))

    cost = ng.cross_entropy_multi(neon.Sequential(layers)(x), ng.one_hot(labels, neon.ax.Y))
    cost = ng.mean(cost, out_axes=neon.ax.N)
    update = neon.GradientDescentMomentum(RATE, MOMENTUM)(cost)
    device, options = ("hetr", {"parallel": neon.ax.N}) if is_shared else ("cpu", {})
    transformer = ng.transformers.make_transformer_factory(device, threads=threads, **options)()
    return transformer.computation(ng.sequential([update, ng.mean(cost, out_axes=())]), x, labels)


def ours(threads, net, is_shared=False):
    step = training_step(threads, net, is_shared)
    batch = net.data()
    return lambda: step(*batch)


def pytorch(threads, net):
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)

    def with_biases(group):
        return [(torch.tensor(w, requires_grad=True), torch.zeros(len(w), requires_grad=True)) for w in group]

    filters, cell, dense = net.weights()
    filters = with_biases(filters)
    cell = [torch.tensor(w) for w in cell]
    dense = with_biases(dense)
    parameters = [p for pair in filters + dense for p in pair]
    if net.cell:
        recurrent = getattr(torch.nn, net.cell)(net.sample[1], net.units, batch_first=True)
        for p, start in zip(recurrent.parameters(), [*cell, None, None], strict=True):
            p.data = torch.zeros_like(p) if start is None else start.repeat(len(p) // net.units, 1)
        recurrent.bias_hh_l0.requires_grad_(False)  # The other engines' cells have only one bias.
        parameters += recurrent.parameters()
    optimizer = torch.optim.SGD(parameters, RATE, MOMENTUM)
    batch = net.data()

    def step():
        x, labels = map(torch.from_numpy, batch)
        for w, b in filters:
            x = functional.max_pool2d(functional.conv2d(x, w, b).relu(), 2)
        x = recurrent(x)[0].flatten(0, 1) if net.cell else x.flatten(1)
        for w, b in dense[:-1]:
            x = functional.linear(x, w, b).relu()
        loss = functional.cross_entropy(functional.linear(x, *dense[-1]), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def jax(threads, net):
    import os

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # It has no setting for threads.
    import jax
    from jax import lax, nn
    from jax import numpy as jnp

    filters, cell, dense = net.weights()
    cell = [np.tile(w, (4 if net.cell == "LSTM" else 1, 1)) for w in cell]

    def with_bias(w):
        return w.T, np.zeros(len(w), np.float32)

    cell_weights = [with_bias(cell[0]), cell[1].T] if cell else []
    weights = [[with_bias(w) for w in filters], cell_weights, [with_bias(w) for w in dense]]

    def recur(x, input_layer, recurrent_weight):
        def advance(state, x):
            h, c = state
            z = x + h @ recurrent_weight
            if net.cell == "RNN":
                h = jnp.tanh(z)
                return (h, c), h
            i, f, g, o = jnp.split(z, 4, axis=1)
            c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
            h = nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros((net.batch, net.units))
        w, b = input_layer
        _, states = lax.scan(advance, (zeros, zeros), x.swapaxes(0, 1) @ w + b)
        return states

    def loss_of(weights, x, labels):
        filters, cell, dense = weights
        if filters:  # Channels go last, which is XLA's faster layout.
            x = x.transpose(0, 2, 3, 1)
            window = (1, 2, 2, 1)
            for w, b in filters:
                x = lax.conv_general_dilated(
                    x, w, (1, 1), "VALID", dimension_numbers=("NHWC", "WHIO", "NHWC")
                )
                x = lax.reduce_window(nn.relu(x + b), -jnp.inf, lax.max, window, window, "VALID")
            x = x.transpose(0, 3, 1, 2).reshape(net.batch, -1)
        if cell:
            x, labels = recur(x, *cell), labels.T
        for w, b in dense[:-1]:
            x = nn.relu(x @ w + b)
        logs = nn.log_softmax(x @ dense[-1][0] + dense[-1][1])
        return -(logs * nn.one_hot(labels, net.dense[-1])).sum(-1).mean()

    def update(weights, velocity, *batch):
        loss, gradient = jax.value_and_grad(loss_of)(weights, *batch)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradient)
        return loss, jax.tree.map(lambda w, v: w - RATE * v, weights, velocity), velocity

    compiled = jax.jit(update, donate_argnums=(0, 1))
    batch = net.data()
    velocity = jax.tree.map(jnp.zeros_like, weights)
    weights = jax.tree.map(jnp.array, weights)

    def step():
        nonlocal weights, velocity
        loss, weights, velocity = jax.block_until_ready(compiled(weights, velocity, *batch))
        return float(loss)

    return step


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=f"of {', '.join(NETWORKS)} (default: all)")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    engines = {"ngraph": ours, "PyTorch": pytorch, "JAX": jax}
    ratios = []
    is_met = True
    print_heading("Network", *(f"{name}, ms" for name in engines), "To the faster", "First step, s", "Error")
    for name in args.networks or NETWORKS:
        results = race(engines, args.threads, args.rounds, NETWORKS[name])
        own, *peers = results.values()
        ratios.append(max(time_ratio(own, peer) for peer in peers))
        error = max(relative_error(own.output, peer.output) for peer in peers)
        times = (f"{result.seconds * 1e3:.3g}" for result in results.values())
        print_row(name, *times, f"{ratios[-1]:.2f}", f"{own.first_result_seconds:.1f}", f"{error:.0e}")
        is_met &= ratios[-1] <= 1 and own.first_result_seconds <= COMPILE_SECONDS and error <= 1e-4
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean: {mean:.2f}; the target is {MEAN_RATIO}.")
    return 0 if is_met and mean <= MEAN_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
