"""The time to plan an arena of 10,000 buffers, and how near it comes to the peak of live bytes.

It exits with 1 if a target is missed.
"""

import random
import statistics
import sys
import time

from harness import print_heading, print_row
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr

from ngraph.dialects import kernels
from ngraph.runtime.entry_info import footprint_of
from ngraph.support.dtypes import F32
from ngraph.transforms.kernels.memory.plan_arena import PlanArena

BUFFERS = 10_000
MAX_SECONDS = 1

LAST_USES = {
    "Each lives for a few kernels, as in inference": lambda i, rng: i + rng.choice([1, 1, 1, 2, 3, 8]),
    "Half wait for a backward pass": lambda i, rng: max(BUFFERS - i, i + 1),
    "Lifetimes at random": lambda i, rng: rng.randrange(i, BUFFERS) + 1,
}
"""The patterns of liveness, each a function from a buffer's number to the kernel that last reads it."""


def program(last_use) -> func.FuncOp:
    """Return a function in which kernel i writes buffer i, and reads those whose last use it is."""
    rng = random.Random(0)
    main = func.FuncOp("main", ((), ()))
    reads = {}
    for i in range(BUFFERS):
        type = kernels.TensorType.of({"N": 16 * rng.randint(1, 4096)}, F32)
        alloc = kernels.AllocOp.create(result_types=[type])
        reads.setdefault(min(last_use(i, rng), BUFFERS - 1), []).append(alloc.result)
        operands = [*reads.pop(i, []), alloc.result]
        launch = kernels.LaunchOp.create(operands=operands, properties={"callee": SymbolRefAttr("kernel")})
        main.body.block.add_ops([alloc, launch])
    main.body.block.add_op(func.ReturnOp())
    return main


def main() -> int:
    print_heading("Buffers", "Planning", "Arena to peak", "")
    all_met = True
    for label, last_use in LAST_USES.items():
        function = program(last_use)
        module = ModuleOp([function])
        times = []
        for _ in range(5):
            start = time.perf_counter()
            PlanArena().apply(Context(), module)
            times.append(time.perf_counter() - start)
        seconds = statistics.median(times)
        stats = footprint_of(function).stats({})
        met = seconds < MAX_SECONDS
        all_met &= met
        print_row(
            label,
            f"{seconds:.2f} s",
            f"{stats.arena_bytes / stats.peak_live_bytes:.3f}",
            "met" if met else "MISSED",
        )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
