"""Pretrained networks beside ONNX Runtime and OpenVINO, in f32 on the same number of threads.

It exits with 1 if a model misses a target.
"""

import argparse
import sys

from harness import print_heading, print_row, race, relative_error, time_ratio
from models import MODELS

WITH_TARGETS = ["resnet50", "resnet18", "minilm", "minilm-xenova"]
MAX_ERROR = 1e-4
MAX_TIME_RATIO = 1.3
MAX_COMPILE_SECONDS = 15


def ngraph(threads, path, feed):
    import ngraph as ng

    executable = ng.compile(path, threads=threads)
    return lambda: executable(**feed)[0]


def onnxruntime(threads, path, feed):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]


def openvino(threads, path, feed):
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feed.items()})
    # Left to itself it takes bf16 where the CPU has it.
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    if unknown := set(args.models) - MODELS.keys():
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    paths = {name: MODELS[name].path() for name in args.models or WITH_TARGETS}

    print_heading(
        "Model", "ngraph", "ONNX Runtime", "OpenVINO", "To the faster", "Compile", "Error", "Targets"
    )
    all_met = True
    for name, path in paths.items():
        engines = {"ngraph": ngraph, "onnxruntime": onnxruntime, "openvino": openvino}
        ours, *peers = results = race(engines, args.threads, args.rounds, path, MODELS[name].feed(1)).values()
        ratio = max(time_ratio(ours, peer) for peer in peers)
        error, compiling = relative_error(ours.output, peers[0].output), ours.first_result_seconds
        met = error <= MAX_ERROR and ratio <= MAX_TIME_RATIO and compiling <= MAX_COMPILE_SECONDS
        all_met &= met
        times = (f"{result.seconds * 1e3:.1f} ms" for result in results)
        print_row(
            name, *times, f"{ratio:.2f}", f"{compiling:.1f} s", f"{error:.0e}", "met" if met else "MISSED"
        )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
