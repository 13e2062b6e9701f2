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
    "Each lives for a few kernels, as in inference": lambda i, dice: i + dice.choice([1, 1, 1, 2, 3, 8]),
    "Half wait for a backward pass": lambda i, dice: max(BUFFERS - i, i + 1),
    "Lifetimes at random": lambda i, dice: dice.randrange(i, BUFFERS) + 1,
}


def program(last_use) -> func.FuncOp:
    """Kernel i writes buffer i, and reads those whose last use it is."""
    dice, main, reads = random.Random(0), func.FuncOp("main", ((), ())), {}
    for i in range(BUFFERS):
        type = kernels.TensorType.of({"N": 16 * dice.randint(1, 4096)}, F32)
        alloc = kernels.AllocOp.create(result_types=[type])
        reads.setdefault(min(last_use(i, dice), BUFFERS - 1), []).append(alloc.result)
        operands = [*reads.pop(i, []), alloc.result]
        launch = kernels.LaunchOp.create(operands=operands, properties={"callee": SymbolRefAttr("kernel")})
        main.body.block.add_ops([alloc, launch])
    main.body.block.add_op(func.ReturnOp())
    return main


def main() -> int:
    print_heading("Buffers", "Planning", "Arena to peak", "")
    all_met = True
    for label, last_use in LAST_USES.items():
        module, times = ModuleOp([function := program(last_use)]), []
        for _ in range(5):
            start = time.perf_counter()
            PlanArena().apply(Context(), module)
            times.append(time.perf_counter() - start)
        seconds, stats = statistics.median(times), footprint_of(function).stats({})
        all_met &= (met := seconds < MAX_SECONDS)
        print_row(
            label,
            f"{seconds:.2f} s",
            f"{stats.arena_bytes / stats.peak_live_bytes:.3f}",
            "met" if met else "MISSED",
        )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
