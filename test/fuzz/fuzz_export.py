"""Check random programs, exported as WebAssembly and run under Node, against the reference."""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from differential import compare
from error_bounds import Bounds
from exported import exported, in_node
from fuzz import outcomes
from random_builder import CALLS
from random_graphs import RandomGraph

import ngraph as ng
from ngraph.runtime.export.javascript import array_name
from ngraph.runtime.model import Model
from ngraph.support.errors import CheckFailed

SCRIPT = """
const inputs = {};
for (const [name, kind, shape, hex] of %s)
  inputs[name] = { data: new globalThis[kind](new Uint8Array(Buffer.from(hex, "hex")).buffer), shape };
const results = Object.values(net.run(inputs));
return results.map(({ data, shape }) => [Buffer.from(data.buffer).toString("hex"), shape]);"""


def check(folder, seed):
    """Check one call of a seed's program. Winograd's rounding may take a result outside the bounds."""
    graph = RandomGraph(seed)
    program = graph.program()
    model = ng.Model(Model(program, variables=program.state))
    lengths = CALLS[0]
    inputs = graph.inputs(lengths)
    with np.errstate(all="ignore"):
        try:
            wanted = ng.compile(model, device="reference")(*inputs)
        except CheckFailed:
            return []
        given = [
            (s.name, array_name(x.dtype), x.shape, x.tobytes().hex())
            for s, x in zip(model.inputs, inputs, strict=True)
        ]
        results = in_node(exported(model, Path(folder, str(seed)), "wasm32"), SCRIPT % json.dumps(given))
        intervals = Bounds(program).run([*inputs, *program.state], lengths)
        for position, (data, shape) in enumerate(results):
            want = wanted[position]
            got = np.frombuffer(bytes.fromhex(data), want.dtype).reshape(shape)
            compare(got, want, intervals[position], f"result {position}")
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=300, help="how many seeds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        seeds = range(arguments.start, arguments.start + arguments.count)
        failed = [each for each in outcomes(seeds, check=partial(check, scratch)) if each.failure]
    for outcome in failed:
        print(f"seed {outcome.seed} {outcome.failure}")
    print(f"{arguments.count} graphs as WebAssembly: {len(failed)} failed")
    sys.exit(bool(failed))
