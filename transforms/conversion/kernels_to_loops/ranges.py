"""The ways in which a range of steps is divided: into tasks, into vectors, and into partial sums."""

from collections.abc import Callable, Sequence

from xdsl.dialects import vector
from xdsl.dialects.builtin import VectorType, i1
from xdsl.ir import SSAValue

from ngraph.dialects.scalars import LONGEST_SUM
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum, product, size_hint
from ngraph.dialects.symbolic.ranges import delinearize
from ngraph.transforms.loops.builder import Carried, LoopBuilder

Span = tuple[Length, Length]
"""The first step and the number of steps."""


def piece(build: LoopBuilder, number: Length, size: int, steps: Length) -> Span:
    """One of the pieces of `size` steps that a range is cut into. The last may be shorter."""
    if isinstance(steps, int) and size >= steps:
        return 0, steps
    return number * size, size if steps % size == 0 else build.named(minimum(size, steps - number * size))


def each_block(
    build: LoopBuilder,
    steps: Sequence[Length],
    sizes: Sequence[int],
    parallel: bool,
    body: Callable[[list[Span]], object],
) -> None:
    counts = [ceildiv(n, size) for n, size in zip(steps, sizes, strict=True)]

    def block(number: Length) -> None:
        numbers = [build.named(n) for n in delinearize(number, counts)]
        body([piece(build, *args) for args in zip(numbers, sizes, steps, strict=True)])

    if parallel and product(counts) != 1:
        build.parallel(product(counts), block)
    else:
        build.each(0, product(counts), block)


def each_vector(
    build: LoopBuilder,
    span: Span,
    length: Length,
    width: int,
    body: Callable[[Length, SSAValue | None, Carried], Carried],
    carried: Carried,
) -> Carried:
    """Run `body(position, mask, carried)` for a span of vectors. Only a last, partial one has a mask."""
    if width == 1:
        return build.loop(*span, lambda i, carried: body(i, None, carried), carried)
    (first, count), lane = span, build.lane(width)
    whole, rest = length // width, length % width
    everything = first == 0 and count == ceildiv(length, width)
    unmasked = count if rest == 0 else whole if everything else minimum(count, whole - first)
    if whole != 0:
        carried = build.loop(
            first, unmasked, lambda i, carried: body(i * width + lane, None, carried), carried
        )

    def partial() -> Carried:
        mask = build.make(vector.CreateMaskOp, [build.index(rest)], VectorType(i1, [width]))
        return body(whole * width + lane, mask, carried)

    if rest == 0:
        return carried
    if everything and isinstance(rest, int):
        return partial()
    return build.branch(
        build.compare("sgt", build.index(first + count), build.index(whole)), partial, lambda _: carried
    )


def in_runs(
    build: LoopBuilder,
    steps: Length,
    terms_per_step: Length,
    run: Callable[[Span, Carried], Carried],
    sums: Carried,
    fresh: Carried,
    combine: Callable[[Carried, Carried], Carried],
) -> Carried:
    """Add a range of steps onto `sums`. If it is long, each run of it starts from `fresh`."""
    size = max(LONGEST_SUM // max(size_hint(terms_per_step), 1), 1)
    if isinstance(steps, int):
        if steps <= size:
            return run((0, steps), sums)
        size = ceildiv(steps, ceildiv(steps, size))  # Runs of equal length.

    def add_run(number: Length, sums: Carried) -> Carried:
        return combine(sums, run(piece(build, number, size, steps), fresh))

    return build.loop(0, ceildiv(steps, size), add_run, sums)
