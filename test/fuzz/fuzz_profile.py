"""Profile random programs, to check that timing changes no result and that the counts are consistent.

The arguments are a count of seeds, or the first seed and the one after the last.
"""

import json
import os
import sys
from itertools import pairwise

import numpy as np
from differential import Setting
from random_builder import CALLS
from random_graphs import RandomGraph

import ngraph as ng
from ngraph.profiling import checked_hardware, prepare
from ngraph.runtime.model import Model
from ngraph.support.errors import CheckFailed


def check(seed):
    graph = RandomGraph(seed)
    program = graph.program()
    options = {"device": "reference" if seed % 4 == 3 else "cpu", "disable": Setting.of(seed).disable}
    model = ng.Model(Model(program, variables=program.state))
    inputs = graph.inputs(CALLS[seed % len(CALLS)])
    try:
        wanted = ng.compile(model, **options)(*inputs)
    except CheckFailed:
        return
    prepared = prepare(model, options)
    for got, want in zip(prepared.profiler.executable(*inputs), wanted, strict=True):
        np.testing.assert_array_equal(got.astype(np.float64), want.astype(np.float64))
    profile = prepared.profile(inputs, checked_hardware(["7nm", "hammerblade"]), seconds=0)
    assert "NaN" not in profile.to_json() and json.loads(profile.to_json()) and str(profile)
    for kernel in profile.kernels:
        # Each level of memory sees no more traffic than the one nearer to the core.
        traffic = [*kernel.estimates["7nm"].traffic.values(), 0]
        assert all(near >= far * (1 - 1e-9) for near, far in pairwise(traffic)), kernel
        assert traffic[0] >= kernel.bytes * (1 - 1e-9), kernel
        assert min(kernel.flops, kernel.bytes, kernel.seconds) >= 0, kernel


if __name__ == "__main__":
    os.environ["NGRAPH_CACHE_MB"] = "0"
    for seed in range(*map(int, sys.argv[1:] or [500])):
        try:
            with np.errstate(all="ignore"):
                check(seed)
        except Exception as error:
            error.add_note(f"At seed {seed}")
            raise
