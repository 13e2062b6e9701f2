"""Pretrained networks beside ONNX Runtime and OpenVINO, in f32 on the same number of threads.

It exits with 1 if a model misses a target.
"""

import argparse
import statistics
import sys

from harness import print_heading, print_row, race, relative_error, time_ratio
from models import MODELS
from peak import operations, peak

TIME_RATIOS = {
    "resnet18": 0.75,
    "resnet50": 0.9,
    "resnet50-batch8": 0.9,
    "minilm": 0.95,
    "minilm-xenova": 0.95,
    "distilgpt2-64": 1.0,
    "distilgpt2": 1.05,
    **dict.fromkeys(["squeezenet", "shufflenet", "densenet121", "inception_v2"], 1.0),
}
OTHERS = [
    "mobilenet_v2",
    "dinov2-small",
    "vit-base",
    "detr",
    "distilbert",
    "wav2vec2",
    "whisper-tiny-encoder",
]
"""Their ratios' geometric mean is to be at most 1, and each is to compile in `MAX_COMPILE_SECONDS`."""
MAX_COMPILE_SECONDS = 8
LEAST_SPEED_UP = 1.8
MAX_ERROR = 1e-4


def ngraph(threads, path, feed):
    import ngraph as ng

    executable = ng.compile(path, threads=threads)
    return lambda: executable(**feed)[0]


def alone(_, path, feed):
    return ngraph(1, path, feed)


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
    paths = {name: MODELS[name].path() for name in args.models or [*TIME_RATIOS, *OTHERS]}

    names = "Model", "ngraph", "ONNX Runtime", "OpenVINO", "To the faster"
    print_heading(*names, "Share of the peak", "Compile", "Error", "Targets")
    all_met, others, rates, speed_up = True, [], [], None
    for name, path in paths.items():
        engines = {"ngraph": ngraph, "onnxruntime": onnxruntime, "openvino": openvino, "peak": peak}
        engines |= {"alone": alone} if name == "resnet50" and args.threads == 2 else {}
        results = race(engines, args.threads, args.rounds, path, feed := MODELS[name].feed(1))
        ours, *peers = shown = list(results.values())[:3]
        ratio = max(time_ratio(ours, peer) for peer in peers)
        share = operations(path, feed) / results["peak"].output / time_ratio(ours, results["peak"])
        rates.append(results["peak"].output / results["peak"].seconds)
        speed_up = time_ratio(results["alone"], ours) if "alone" in results else speed_up
        error, compiling = relative_error(ours.output, peers[0].output), ours.first_result_seconds
        others += [] if name in TIME_RATIOS else [ratio]
        met = ratio <= TIME_RATIOS[name] if name in TIME_RATIOS else compiling <= MAX_COMPILE_SECONDS
        met &= error <= MAX_ERROR
        all_met &= met
        times = (f"{result.seconds * 1e3:.1f} ms" for result in shown)
        figures = f"{ratio:.2f}", f"{share:.0%}", f"{compiling:.1f} s", f"{error:.0e}"
        print_row(name, *times, *figures, "met" if met else "MISSED")
    print(f"\nThe peak: {statistics.median(rates) / 1e9:.0f} GFLOP/s")
    if speed_up:
        print(f"ResNet-50 on two threads, to one: {speed_up:.2f} times as fast")
        all_met &= speed_up >= LEAST_SPEED_UP
    if others:
        print(f"Geometric mean of the others: {(mean := statistics.geometric_mean(others)):.2f}")
        all_met &= mean <= 1
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
