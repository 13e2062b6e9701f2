"""ATen's operators that sort, rank, search and count. Ties go by position, as in a stable sort."""

from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import floor, maximum, minimum, where
from ngraph.dialects.symbolic import lengths
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Expr
from ngraph.dialects.tensor_axes.sorting import sort_keys
from ngraph.frontends.positional import Integer, dtype_of, names_of, selection, shape_of
from ngraph.frontends.positional.control import Step, Values, loop
from ngraph.frontends.positional.ranking import arg_extreme, top_k
from ngraph.frontends.positional.scattering import scatter_leading
from ngraph.frontends.pytorch.call import Call, Scalar, traced, translates
from ngraph.frontends.pytorch.operators.reductions import take_along
from ngraph.support.dtypes import BOOL, F64, I64, kind_of


@translates("sort")
def sort(
    op: Call, x: SSAValue, dim: int = -1, descending: bool = False, stable: Any = None
) -> list[SSAValue]:
    named = op.build.named
    x, axis = op.along(x, dim)
    along = names_of(x)[axis]
    indices = named.cast(named.argsort(sort_keys(named.expr(x), descending).value, along), I64)
    return [named.reorder(y, names_of(x)) for y in (named.gather(x, {along: indices}), indices)]


@translates("topk")
def topk(
    op: Call, x: SSAValue, k: Integer, dim: int, largest: bool, is_sorted: bool
) -> tuple[SSAValue, SSAValue]:
    return top_k(op.build, *op.along(x, dim), op.length(k), largest)


def _of_rank(op: Call, x: SSAValue, axis: int, rank: Expr, keep: bool) -> list[SSAValue]:
    """Return the element of each row that sorting would put at `rank`, and its index."""
    _, order = sort(op, x, axis)
    others = [length for position, length in enumerate(shape_of(x)) if position != axis]
    index, _ = take_along(op, order, axis, op.build.expand(rank.value, others), False)
    return take_along(op, x, axis, index, keep)


@translates("kthvalue")
def kth_value(op: Call, x: SSAValue, k: Integer, dim: int, keep: bool) -> list[SSAValue]:
    return _of_rank(op, *op.along(x, dim), op.expr(k, I64) - 1, keep)


@translates("median", "nanmedian")
def median(op: Call, x: SSAValue, dim: int | None = None, keep: bool = False) -> Any:
    """Return the lower of the two middle elements. NaN is the median, unless the operator ignores it."""
    build = op.build
    x, axis = op.along(x, dim)
    if dim is None and shape_of(x) == (0,):
        return op.tensor(float("nan"), op.dtype)
    is_number = build.expr(x) == x
    numbers = build.expr(build.reduce("sum", is_number.cast(I64).value, [axis], False))
    rank = maximum(numbers - 1, 0) // 2
    if op.name == "median":
        rank = where(numbers < op.tensor(shape_of(x)[axis], I64), numbers, rank)  # NaN sorts last.
    y, index = _of_rank(op, x, axis, rank, keep)
    return y if dim is None else [y, index]


@translates("mode")
def mode(op: Call, x: SSAValue, dim: int, keep: bool) -> list[SSAValue]:
    """Return the smallest of the commonest values, and its last index."""
    build = op.build
    x, axis = op.along(x, dim)
    ordered, order = (build.move_axis(y, axis, -1) for y in sort(op, x, axis))
    positions = build.expr(build.arange(shape_of(x)[axis], I64))
    run_lengths = positions - _insertion_points(op, ordered, ordered, is_right=False)
    index, _ = take_along(
        op, order, len(shape_of(x)) - 1, arg_extreme(build, "max", run_lengths.value, -1), False
    )
    return take_along(op, x, axis, index, keep)


def _insertion_points(op: Call, rows: SSAValue, values: SSAValue, is_right: bool) -> SSAValue:
    """Bisect sorted rows for some values. There is one row for all values, or one for each row of them."""
    build = op.build
    length = shape_of(rows)[-1]
    batch = len(shape_of(rows)) - 1
    padded = build.named.pad(rows, names_of(rows)[-1], 0, 1, 0)  # A finished search reads beyond the end.
    wanted = build.expr(values)

    def halve(number: SSAValue, carried: Values) -> Step:
        low, high = map(build.expr, carried)
        middle = (low + high) // 2
        element = build.expr(build.gather(padded, [middle.value], batch, batch))
        goes_right = ~(element > wanted if is_right else element >= wanted) & (low < high)
        low = where(goes_right, middle + 1, low)
        high = where(goes_right, high, middle)
        is_open = build.named.reduce("max", (low < high).value, names_of(low.value))
        return Step(is_open, [low.value, high.value], [])

    bounds = [build.expand(op.tensor(bound, I64), shape_of(values)) for bound in (0, length)]
    low, _ = loop(build, None, build.named.scalar(True, BOOL), bounds, halve)
    return low


@translates("searchsorted")
def search_sorted(
    op: Call,
    rows: SSAValue,
    values: Scalar,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Any = None,
) -> SSAValue:
    build = op.build
    if sorter is not None:
        batch = len(shape_of(rows)) - 1
        rows = build.gather(rows, [sorter], batch, batch)
    is_float = isinstance(values, float) or (
        isinstance(values, SSAValue) and kind_of(dtype_of(values)) == "f"
    )
    if is_float and not isinstance(values, SSAValue) and kind_of(dtype_of(rows)) == "f":
        values = op.tensor(values, dtype_of(rows))
    dtype = F64 if is_float or kind_of(dtype_of(rows)) == "f" else I64
    return _insertion_points(op, op.tensor(rows, dtype), op.tensor(values, dtype), right or side == "right")


@translates("bucketize")
def bucketize(op: Call, values: Scalar, boundaries: SSAValue, out_int32: bool, right: bool) -> SSAValue:
    return search_sorted(op, boundaries, values, out_int32, right)


def _counts(op: Call, bins: Expr, weights: SSAValue, count: Integer) -> SSAValue:
    zeros = op.build.full([op.length(count)], 0, dtype_of(weights))
    return scatter_leading(
        op.build, "sum", zeros, [bins.value], op.build.expand(weights, shape_of(bins.value))
    )


@translates("bincount")
def bincount(op: Call, x: SSAValue, weights: SSAValue | None, min_length: Integer) -> SSAValue:
    bins = op.expr(x, I64)
    op.build.evaluator.check((bins >= 0).value, "it counts only numbers that are not negative")
    largest = maximum(op.build.expr(op.build.reduce("max", bins.value, [0], False)), -1)
    count = maximum(largest + 1, op.tensor(min_length, I64))
    return _counts(op, bins, op.expr(1 if weights is None else weights).value, count.value)


@translates("histc")
def histogram(op: Call, x: SSAValue, count: int, low: float, high: float) -> SSAValue:
    build = op.build
    values = op.expr(op.along(x, None)[0])
    first, last = op.expr(low), op.expr(high)
    if low == high and shape_of(values.value) != (0,):
        first, last = (values.wrap(build.reduce(kind, values.value, [0], False)) for kind in ("min", "max"))
    margin = (first == last).cast(values.dtype)
    first = first - margin
    last = last + margin
    build.evaluator.check((last - first < float("inf")).value, "its range is not finite")
    is_inside = (values >= first) & (values <= last)
    bins = minimum(floor((values - first) * count / (last - first)), count - 1)
    return _counts(op, where(is_inside, bins, 0).cast(I64), is_inside.cast(I64).value, count)


def _unique_results(op: Call, results: list[SSAValue]) -> list[SSAValue | None]:
    """Leave out the inverse and the counts unless they were asked for. PyTorch returns them empty then."""
    values, *others = results
    flags = [op.is_used(1), op.is_used(2)]
    expected = traced(op.node)[1:]
    kept = [
        (op.build.full([0], 0, I64) if isinstance(y.numel(), int) and not y.numel() and y.ndim == 1 else x)
        if flag
        else None
        for x, y, flag in zip(others, expected, flags, strict=False)
    ]
    return [values, *kept]


@translates("_unique", "_unique2")
def unique(op: Call, x: SSAValue, *flags: bool) -> list[SSAValue | None]:
    """Return the distinct values in order. Unlike ONNX's operator, it tells NaNs apart."""
    ordered, order = sort(op, op.along(x, None)[0])
    values, runs, counts = _runs(op, ordered, 0)
    inverse = scatter_leading(op.build, "last", runs, [order], runs)
    return _unique_results(op, [values, op.build.reshape(inverse, shape_of(x)), counts])


@translates("unique_dim")
def unique_slices(op: Call, x: SSAValue, dim: int, *flags: bool) -> list[SSAValue | None]:
    found = selection.unique(op.build, *op.along(x, dim), is_sorted=True)
    return _unique_results(op, [found.values, found.inverse, found.counts])


@translates("unique_consecutive")
def unique_consecutive(
    op: Call, x: SSAValue, inverse: bool, counts: bool, dim: int | None
) -> list[SSAValue | None]:
    values, runs, run_lengths = _runs(op, *op.along(x, dim))
    if dim is None:
        runs = op.build.reshape(runs, shape_of(x))
    return _unique_results(op, [values, runs, run_lengths])


def _runs(op: Call, x: SSAValue, axis: int) -> tuple[SSAValue, SSAValue, SSAValue]:
    """Return the first slice of each run of equal slices, each slice's run, and each run's length."""
    build = op.build
    named = build.named
    slices = build.move_axis(x, axis, 0)
    length, *others = shape_of(slices)
    rows = build.rename(build.reshape(slices, [length, product(others)]), ["row", "column"])
    previous = named.slice(named.pad(rows, "row", 1, 0, 0), "row", 0, length)
    differs = named.expr(named.reduce("max", (named.expr(rows) != previous).value, ["column"]))
    starts_run = differs | (named.expr(named.iota(Axis("row", length), I64)) == 0)
    starts = selection.true_positions(build, starts_run.value)
    runs = build.expr(named.cumsum(starts_run.cast(I64).value, "row")) - 1
    counts = _counts(op, runs, named.scalar(1, I64), lengths.maximum(shape_of(starts)[0], 0))
    return build.gather(x, [starts], axis), runs.value, counts
