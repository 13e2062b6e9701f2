"""The loops of flash attention on a CPU: an online softmax, which never holds all the scores.

`many_queries` puts a query in each lane, and `few_queries` a key. If the number of queries is dynamic, the
kernel has both schedules, and each call takes the one that suits it.
"""

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import error_at
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.attention.few_queries import lower_few_queries
from ngraph.transforms.conversion.kernels_to_loops.cpu.attention.many_queries import (
    SQUARE_SIDE,
    lower_many_queries,
)
from ngraph.transforms.kernels.analysis.attention import FEW_QUERIES, Attention
from ngraph.transforms.loops.builder import Carried, LoopBuilder


def lower_attention(kernel: kernels.KernelOp, build: LoopBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    """Build an attention kernel's loops. `memory` maps each of its buffers to a memref."""
    attention = Attention.match(kernel)
    one_vector_of_queries = (*[1] * (len(kernel.lengths) - 1), kernel.width)
    if attention is None or kernel.width < SQUARE_SIDE or kernel.block_sizes != one_vector_of_queries:
        raise error_at(kernel, "has a softmax, but is not attention as fuse-attention leaves it")
    origin = Point(build, memory, {})

    def few(*_: Carried) -> Carried:
        lower_few_queries(attention, origin)
        return ()

    def many(*_: Carried) -> Carried:
        lower_many_queries(attention, origin)
        return ()

    query_count = attention.query.length
    if not isinstance(query_count, int):
        build.branch(build.compare("sle", build.index(query_count), FEW_QUERIES), few, many)
    elif query_count <= FEW_QUERIES:
        few()
    else:
        many()
