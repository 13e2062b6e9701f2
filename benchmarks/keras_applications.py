"""Networks from keras.applications, as `.keras` files and as frozen graphs, beside TensorFlow.

It exits with 1 unless both forms match Keras and are faster than TensorFlow at its best.
"""

import argparse
import math
import multiprocessing
import sys
from pathlib import Path

import numpy as np
from harness import print_heading, print_row, race, relative_error, time_ratio

MODELS = ["MobileNetV2", "EfficientNetB0", "ResNet50"]
FOLDER = Path(__file__).parents[1] / "build" / "models"
MAX_ERROR = 1e-4


def images(count, shape, seed):
    """Return random images of 7 x 7 blocks of differing brightness, which pooling does not make alike."""
    random = np.random.default_rng(seed)
    height, width, _ = shape
    blocks = random.uniform(0, 200, (count, 7, 7, 3))
    enlarged = blocks.repeat(math.ceil(height / 7), axis=1).repeat(math.ceil(width / 7), axis=2)
    noise = random.uniform(0, 55, (count, *shape))
    return (enlarged[:, :height, :width] + noise).astype(np.float32)


def save(name):
    """Write a network with random weights, as a `.keras` file and as a frozen graph.

    Each batch norm takes the statistics of some images, so that the signal keeps its size.
    """
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    random = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0
            layer.beta.assign(random.normal(0.5, 0.1, layer.beta.shape))
    model(images(8, model.input_shape[1:], 0), training=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    model.save(FOLDER / f"{name}.keras")
    traced = tf.function(lambda x: model(x, training=False)).get_concrete_function(
        tf.TensorSpec(model.input_shape)
    )
    graph = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    (FOLDER / f"{name}.pb").write_bytes(graph.SerializeToString())


def _ngraph(threads, path, batch):
    import ngraph as ng

    executable = ng.compile(path, threads=threads)
    first, second = (images(batch, executable.inputs[0].shape[1:], seed) for seed in (1, 2))
    assert relative_error(executable(second)[0], executable(first)[0]) > 100 * MAX_ERROR
    return lambda: executable(first)[0]


def from_keras(threads, name, batch):
    return _ngraph(threads, FOLDER / f"{name}.keras", batch)


def from_graph(threads, name, batch):
    return _ngraph(threads, FOLDER / f"{name}.pb", batch)


def _tensorflow(threads, name, batch, is_frozen, **options):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    import keras
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = keras.saving.load_model(FOLDER / f"{name}.keras")
    x = tf.constant(images(batch, model.input_shape[1:], 1))
    run = tf.function(lambda x: [model(x, training=False)], **options).get_concrete_function(x)
    run = convert_variables_to_constants_v2(run) if is_frozen else run
    return lambda: run(x)[0].numpy()


def traced(threads, name, batch):
    return _tensorflow(threads, name, batch, is_frozen=False)


def frozen(threads, name, batch):
    return _tensorflow(threads, name, batch, is_frozen=True)


def xla(threads, name, batch):
    return _tensorflow(threads, name, batch, is_frozen=False, jit_compile=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="any in keras.applications")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    names = "ngraph, .keras", "ngraph, frozen", "tf.function", "TensorFlow, frozen", "XLA"
    print_heading("Model", *names, "To the fastest", "Compile", "Error")
    all_met = True
    for name in args.models or MODELS:
        if not (FOLDER / f"{name}.pb").exists():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(save, [name])
        engines = dict(zip(names, (from_keras, from_graph, traced, frozen, xla), strict=True))
        results = list(race(engines, args.threads, args.rounds, name, args.batch).values())
        ours, theirs = results[:2], results[2:]
        ratios = [max(time_ratio(each, peer) for peer in theirs) for each in ours]
        error = max(relative_error(each.output, theirs[0].output) for each in ours)
        all_met &= max(ratios) < 1 and error <= MAX_ERROR
        print_row(
            name,
            *(f"{result.seconds * 1e3:.1f} ms" for result in results),
            ", ".join(f"{ratio:.2f}" for ratio in ratios),
            ", ".join(f"{each.first_result_seconds:.1f} s" for each in ours),
            f"{error:.0e}",
        )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
