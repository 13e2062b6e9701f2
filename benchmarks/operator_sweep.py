"""Every ONNX operator beside ONNX Runtime, with static and with dynamic shapes, and a list of the worst.

The two take turns in one process. It exits with 1 if a case is wrong or misses a target.
"""

import argparse
import re
import statistics
import sys
import time
from typing import NamedTuple

import numpy as np
import onnxruntime as ort
from harness import print_heading, print_row
from operator_cases import FAMILIES, RANDOM_OPERATORS, Case

import ngraph as ng

MAX_RATIO = 2
SLACK_SECONDS = 20e-6
MAX_MEAN_RATIO = 0.8
ROUND_SECONDS = 0.004
TOLERANCE = 2e-3


class Timing(NamedTuple):
    name: str
    ours: float
    theirs: float
    is_right: bool

    @property
    def share_of_limit(self) -> float:
        return self.ours / (MAX_RATIO * self.theirs + SLACK_SECONDS)


def round_seconds(call) -> float:
    call()
    times = []
    deadline = time.perf_counter() + ROUND_SECONDS
    while (start := time.perf_counter()) < deadline or not times:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def agree(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    if want.dtype.kind == "f":
        return np.allclose(got, want, TOLERANCE, TOLERANCE * np.median(np.abs(want)) + 1e-6, equal_nan=True)
    return np.abs(got.astype(np.int64) - want).max(initial=0) <= (
        want.dtype == np.uint8
    )  # Codes may round apart.


def measure(case: Case, is_dynamic: bool, args: argparse.Namespace) -> Timing:
    model = case.model(is_dynamic)
    feed = case.feed()
    options = ort.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Its threads would slow our turn.
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    executable = ng.compile(model, threads=args.threads)
    calls = (lambda: executable(**feed)), (lambda: session.run(None, feed))
    got, want = (call() for call in calls)
    is_right = case.operator in RANDOM_OPERATORS or all(map(agree, got, want))
    rounds = [[round_seconds(call) for call in calls] for _ in range(args.rounds)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return Timing(f"{case}{', dynamic' * is_dynamic}", ours, theirs, is_right)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regular expression for cases or their families"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worst", type=int, default=20, help="the rows to list, beside all that miss")
    args = parser.parse_args()

    cases = [
        case
        for family in FAMILIES
        for case in family()
        if re.search(args.pattern, f"{case} {family.__name__}")
    ]
    timings = [measure(case, is_dynamic, args) for case in cases for is_dynamic in (False, True)]
    timings.sort(key=lambda timing: (timing.is_right, -timing.share_of_limit))
    missed = [timing for timing in timings if not timing.is_right or timing.share_of_limit > 1]
    print_heading("Case", "ngraph, µs", "ONNX Runtime, µs", "Ratio", "Targets")
    for timing in timings[: max(args.worst, len(missed))]:
        verdict = "WRONG" if not timing.is_right else "MISSED" if timing in missed else "met"
        times = f"{timing.ours * 1e6:.0f}", f"{timing.theirs * 1e6:.0f}", f"{timing.ours / timing.theirs:.2f}"
        print_row(timing.name, *times, verdict)
    mean = statistics.geometric_mean(timing.ours / timing.theirs for timing in timings)
    print(f"\n{len(timings)} cases, of which {len(missed)} miss. Geometric mean: {mean:.2f}")
    return int(bool(missed) or mean >= MAX_MEAN_RATIO)


if __name__ == "__main__":
    sys.exit(main())
