"""MiniLM at 40 different batch sizes and lengths, after one compilation, beside ONNX Runtime.

It exits with 1 if it misses the target.
"""

import argparse
import sys

import numpy as np
from harness import print_heading, print_row, race, relative_error, time_ratio
from models import MODELS

SHAPES = 40
MAX_ERROR = 1e-4
MAX_TIME_RATIO = 1.1


def feeds():
    """Return inputs with batches of 1 to 16 and lengths of 4 to 256, log-uniform as requests are."""
    generator = np.random.default_rng(0)
    made = {}
    while len(made) < SHAPES:
        logarithms = generator.uniform(np.log([1, 4]), np.log([17, 257]))
        shape = tuple(np.exp(logarithms).astype(int))
        batch, length = shape
        used = generator.integers(length // 2, length + 1, (batch, 1))
        used[0] = length  # A batch is padded to its longest sentence.
        mask = (np.arange(length) < used).astype(np.int64)
        ids = generator.integers(1000, 30000, shape) * mask
        made[shape] = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return list(made.values())


def one_pass(run):
    """Return a function that runs every feed, and gives each sentence's first embedding.

    That embedding depends on all the other tokens, and is cheap to gather.
    """
    inputs = feeds()
    return lambda: np.concatenate([run(feed)[0][:, 0] for feed in inputs])


def ngraph(threads, path):
    import ngraph as ng

    executable = ng.compile(path, threads=threads)

    def run(feed):
        results = executable(**feed)
        if executable.stats.compilations != 1:
            sys.exit("MISSED: the model was compiled again for a new shape")
        return results

    one_pass(run)()
    return one_pass(lambda feed: executable(**feed))


def onnxruntime(threads, path):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return one_pass(lambda feed: session.run(None, feed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    engines = {"ngraph": ngraph, "onnxruntime": onnxruntime}
    path = MODELS["minilm-xenova"].path()
    try:
        ours, theirs = race(engines, args.threads, args.rounds, path).values()
    except EOFError:  # The engine has said why it stopped.
        return 1
    ratio = time_ratio(ours, theirs)
    error = relative_error(ours.output, theirs.output)
    met = ratio <= MAX_TIME_RATIO and error <= MAX_ERROR
    tokens = sum(feed["input_ids"].size for feed in feeds())
    print_heading("Shapes", "Tokens", "ngraph", "ONNX Runtime", "Ratio", "Error", "Target")
    times = (f"{result.seconds * 1e3:.0f} ms" for result in (ours, theirs))
    print_row(SHAPES, f"{tokens:,}", *times, f"{ratio:.2f}", f"{error:.0e}", "met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
