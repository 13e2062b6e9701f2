"""A multilayer perceptron that learns the MNIST digits."""

import argparse
import gzip
import sys
from pathlib import Path

import numpy as np

import ngraph as ng

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the folder that holds MNIST's four *-ubyte.gz files")
parser.add_argument("--steps", type=int, default=2000)
args = parser.parse_args()


def read_values(name, header_bytes):
    """Return the values in one of MNIST's files, which has a header and then one byte for each value."""
    try:
        data = gzip.decompress((args.data / name).read_bytes())
    except OSError as error:
        sys.exit(f"cannot read MNIST: {error}")
    return np.frombuffer(data, np.uint8, offset=header_bytes)


def read(part):
    """Return the images, scaled to [0, 1], and the labels."""
    pixels = read_values(f"{part}-images-idx3-ubyte.gz", header_bytes=16)
    labels = read_values(f"{part}-labels-idx1-ubyte.gz", header_bytes=8)
    return pixels.reshape(-1, 28, 28) / np.float32(255), labels


random = np.random.default_rng(0)
N, H, W = ng.make_axis(name="N"), ng.make_axis(28, "H"), ng.make_axis(28, "W")
Hidden, Digit = ng.make_axis(100, "Hidden"), ng.make_axis(10, "Digit")


def layer(x, outputs):
    """Apply a dense layer. Its weights take all x's axes but the batch, so images need no flattening."""
    inputs = x.axes.feature_axes()
    weights = ng.variable(
        inputs + outputs, initial_value=lambda axes: random.normal(0, inputs.size**-0.5, axes.lengths)
    )
    return ng.dot(x, weights) + ng.variable(outputs)


def momentum(variable):
    """Return the op that takes one step of gradient descent with momentum on a variable."""
    velocity = ng.persistent_tensor(variable.axes)
    return ng.sequential(
        [
            ng.assign(velocity, 0.9 * velocity - 0.1 * ng.deriv(loss, variable)),
            ng.assign(variable, variable + velocity),
        ]
    )


image, label = ng.placeholder([N, H, W]), ng.placeholder([N], np.int32)
hidden = ng.relu(layer(image, Hidden))
probabilities = ng.softmax(layer(hidden, Digit))
loss = ng.mean(ng.cross_entropy_multi(probabilities, ng.one_hot(label, Digit)), out_axes=())
update = ng.doall([momentum(variable) for variable in loss.variables()])
accuracy = ng.mean(ng.equal(ng.argmax(probabilities), label), out_axes=())

images, labels = read("train")
with ng.transformers.make_transformer() as transformer:
    train = transformer.computation(ng.sequential([update, loss]), image, label)
    for step in range(args.steps):
        batch = random.integers(0, len(images), 128)
        cost = train(images[batch], labels[batch])
        if step % 500 == 0:
            print(f"step {step:4}: loss {cost:.4f}")
    evaluate = transformer.computation(accuracy, image, label)
    print(f"accuracy {evaluate(*read('t10k')):.1%}")
