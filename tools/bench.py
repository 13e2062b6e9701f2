"""`ngraph bench`, which measures an executable's start, latency, throughput and memory."""

import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ngraph.runtime.executable import Executable
from ngraph.runtime.signature import TensorSpec
from ngraph.support.arrays import Array, kind_of
from ngraph.support.units import format_si

BENCH_SECONDS = 2
"""How long the call is repeated for."""
LEAST_CALLS = 5
"""The fewest calls that are timed, however slow the model is."""

_LENGTHS_BY_NAME = {
    r"^past\w*$": 0,  # A decoder then reads a prompt, and its mask is as long as that.
    r"batch|^[nb]$": 1,
    r"channel|^c$": 3,
    r"height|width|^[hw]$": 224,
}
_IMAGE_SIDE = 224
_SAMPLES_OF_SOUND = 16_000
_TOKENS = 128
_CACHE_VERDICTS = {
    "everything": "from the cache",
    "code": "with code from the cache",
    "nothing": "compiled anew",
}


def realistic_lengths(specs: Sequence[TensorSpec]) -> dict[str, int]:
    """Guess a usual length for each dynamic dimension, by its name or else by its place."""
    lengths: dict[str, int] = {}
    for spec in specs:
        for position, name in enumerate(spec.shape or ()):
            if isinstance(name, str):
                lengths.setdefault(name, _realistic_length(spec, position, name))
    return lengths


def _realistic_length(spec: TensorSpec, position: int, name: str) -> int:
    for pattern, length in _LENGTHS_BY_NAME.items():
        if re.search(pattern, name.lower()):
            return length
    rank = len(spec.shape or ())
    is_float = spec.dtype is not None and kind_of(spec.dtype) == "f"
    if position == 0 and not re.search(r"seq|len|time|^t$", name.lower()):
        return 1
    if is_float and rank == 4:
        return _IMAGE_SIDE
    return _SAMPLES_OF_SOUND if is_float and "sample" in name.lower() else _TOKENS


def measure(
    compile: Callable[[], Executable], inputs_for: Callable[[Executable], Mapping[str, Array]]
) -> dict[str, Any]:
    """Compile a model and call it repeatedly, and return the figures that `--json` prints."""
    start = time.perf_counter()
    executable = compile()
    compile_seconds = time.perf_counter() - start
    inputs = inputs_for(executable)

    def time_call() -> float:
        start = time.perf_counter()
        executable(**inputs)
        return time.perf_counter() - start

    compile_seconds += time_call()  # A model that is specialized for each shape compiles in its first call.
    times: list[float] = []
    deadline = time.perf_counter() + BENCH_SECONDS
    while time.perf_counter() < deadline or len(times) < LEAST_CALLS:
        times.append(time_call())

    median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    return {
        "compile_seconds": compile_seconds,
        "cached": executable._cached,
        "shapes": {name: list(values.shape) for name, values in inputs.items()},
        "median_seconds": median,
        "p90_seconds": p90,
        "p99_seconds": p99,
        "best_seconds": min(times),
        "calls": len(times),
        "calls_per_second": len(times) / sum(times),
        "threads": executable._options.threads,
        **asdict(executable.stats),
    }


def report(figures: Mapping[str, Any], as_json: bool) -> str:
    if as_json:
        return json.dumps(figures, indent=2)
    median, p90, p99 = (f"{figures[f'{name}_seconds'] * 1e3:.3f} ms" for name in ("median", "p90", "p99"))
    weights, arena, live = (
        format_si(figures[f"{name}_bytes"], "B") for name in ("weight", "arena", "peak_live")
    )
    verdict = _CACHE_VERDICTS[figures["cached"]]
    lines = [
        f"compile     {figures['compile_seconds']:.2f} s to the first result, {verdict}",
        f"latency     {median}, the median of {figures['calls']} calls on {figures['threads']} threads",
        f"percentiles {p90} at the 90th, and {p99} at the 99th",
        f"throughput  {figures['calls_per_second']:,.1f} calls a second",
        f"kernels     {figures['kernels']}, of which {figures['copies']} only copy",
        f"memory      {weights} of weights, and {arena} of arena for a peak of {live} live",
    ]
    return "\n".join(lines)
