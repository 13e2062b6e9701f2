"""Strip mining: cutting a loop's range into blocks, into vectors, or into partial sums."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.scalars import LONGEST_SUM
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum, product, size_hint
from ngraph.dialects.symbolic.ranges import delinearize, upper_limit
from ngraph.transforms.loops.builder import Carried, LoopBuilder


class Span(NamedTuple):
    """A range of consecutive steps of a loop."""

    first: Length
    steps: Length


def _fits(steps: Length, size: Length) -> bool:
    return isinstance(size, int) and upper_limit(steps) <= size


def chunk(build: LoopBuilder, number: Length, size: Length, steps: Length) -> Span:
    """Cut a range of `steps` into chunks of `size`, and return chunk `number`. The last may be short."""
    if _fits(steps, size):
        return Span(0, steps)
    first = number * size
    if steps % size == 0:
        return Span(first, size)
    return Span(first, build.let(minimum(size, steps - first)))


def for_each_block(
    build: LoopBuilder,
    steps: Sequence[Length],
    sizes: Sequence[Length],
    parallel: bool,
    body: Callable[[list[Span]], object],
) -> None:
    """Cut a loop nest of `steps` into blocks of `sizes`, and run `body` on the spans of each block.

    The blocks are numbered in one flat loop. With `parallel`, each is a task for the thread pool.
    """
    pairs = zip(steps, sizes, strict=True)
    counts = [1 if total != 0 and _fits(total, size) else ceildiv(total, size) for total, size in pairs]

    def block(flat_number: Length) -> None:
        numbers = [build.let(number) for number in delinearize(flat_number, counts)]
        per_axis = zip(numbers, sizes, steps, strict=True)
        body([chunk(build, number, size, total) for number, size, total in per_axis])

    blocks = product(counts)
    if parallel and blocks != 1:
        build.parallel(blocks, block)
    else:
        build.for_each(0, blocks, block)


def for_each_vector(
    build: LoopBuilder,
    span: Span,
    length: Length,
    width: int,
    body: Callable[[Length, SSAValue | None, Carried], Carried],
    carried: Carried = (),
) -> Carried:
    """Run `body(position, mask, carried)` for a span of the vectors that cover an axis of `length`.

    `position` holds an index for each lane. Only a last, partial vector has a mask, and it is peeled off.
    """
    if width == 1:
        return build.loop(span.first, span.steps, lambda i, carried: body(i, None, carried), carried)
    lane = build.lane(width)
    full_vectors = length // width
    remainder = length % width
    is_whole_axis = span.first == 0 and span.steps == ceildiv(length, width)

    def full_vector(i: Length, carried: Carried) -> Carried:
        return body(i * width + lane, None, carried)

    if remainder == 0:
        unmasked_steps = span.steps
    elif is_whole_axis:
        unmasked_steps = full_vectors
    else:
        unmasked_steps = minimum(span.steps, full_vectors - span.first)
    if full_vectors != 0:
        carried = build.loop(span.first, unmasked_steps, full_vector, carried)
    if remainder == 0:
        return carried

    def partial_vector() -> Carried:
        mask = build.lane_mask(build.index(remainder), width)
        return body(full_vectors * width + lane, mask, carried)

    if is_whole_axis and isinstance(remainder, int):
        return partial_vector()
    has_partial_vector = build.compare("sgt", build.index(span.first + span.steps), build.index(full_vectors))
    return build.branch(has_partial_vector, partial_vector, lambda _: carried)


def chunked_sum(
    build: LoopBuilder,
    steps: Length,
    terms_per_step: Length,
    accumulate: Callable[[Span, Carried], Carried],
    sums: Carried,
    identities: Carried,
    combine: Callable[[Carried, Carried], Carried],
) -> Carried:
    """Add a range of steps onto `sums`, in chunks if it is long, so that rounding errors do not pile up.

    `accumulate(span, sums)` builds the loop over some of the steps. Each chunk starts from `identities`, and
    `combine` adds its partial sums to the running ones.
    """
    size = max(LONGEST_SUM // max(size_hint(terms_per_step), 1), 1)
    if _fits(steps, size):
        return accumulate(Span(0, steps), sums)
    if isinstance(steps, int):
        chunks = ceildiv(steps, size)
        size = ceildiv(steps, chunks)  # This evens out the chunks' lengths.

    def add_chunk(number: Length, sums: Carried) -> Carried:
        partial_sums = accumulate(chunk(build, number, size, steps), identities)
        return combine(sums, partial_sums)

    return build.loop(0, ceildiv(steps, size), add_chunk, sums)
