"""Interval arithmetic over a program. The intervals hold every answer that docs/numerics.md allows.

Each op is evaluated by its NumPy meaning at the ends of its operands' intervals, and widened by its own
rounding. So an element that is only moved must match exactly, a sum that cancels is judged by its terms,
and a comparison that rounding could decide may go either way, in that element alone.
"""

import itertools
from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import functions
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.tensor_axes.base import Named
from ngraph.dialects.tensor_axes.indexing import ScatteringOp
from ngraph.support.dtypes import BOOL, F32, F64, STORAGE_DTYPES, U8, extremes, kind_of, widened
from ngraph.transforms import pipeline

ROUNDING = {"erf": 8} | dict.fromkeys(("exp", "log", "tanh", "sigmoid", "sin", "cos", "atan", "pow"), 4)
ROUNDING |= dict.fromkeys(("add", "sub", "mul", "div", "sqrt"), 2)
"""Each function's error in epsilons. Arithmetic gets more than IEEE's half, as constants may regroup."""
WINOGRAD_ROUNDING = 32
"""Winograd's error, in epsilons of `_window_scale`. Nothing outside an output's window may add to it."""


class Interval(NamedTuple):
    """The least and greatest value of each element of a tensor.

    The type's whole range stands for anything, NaN included. Two NaNs stand for NaN.
    """

    low: np.ndarray
    high: np.ndarray

    @property
    def is_exact(self):
        return (self.low == self.high) | (self.low != self.low)

    @property
    def is_anything(self):
        lowest, highest = extremes(self.low.dtype)
        return (self.low == lowest) & (self.high == highest)

    @property
    def has_zero(self):
        return (self.low <= 0) & (self.high >= 0)

    def holds(self, values):
        inside = (self.low <= values) & (values <= self.high)
        return inside | self.is_anything | ((values != values) & (self.low != self.low))

    def map(self, change):
        return Interval(change(self.low), change(self.high))


class Undecided(AssertionError):
    """A branch or a length depends on rounding, so the program has no bounds."""


class Bounds:
    """An interpreter of an axes-level program on intervals."""

    def __init__(self, program, passes=pipeline.DEFINE):
        module = program.module.clone()
        pipeline.run(passes, module, "host")
        for op in [op for op in module.walk() if isinstance(op, axes.AttentionOp)]:
            _decompose(op)  # This leaves a softmax.
        for op in list(module.walk()):
            if isinstance(op, axes.SoftmaxOp | axes.NormalizeOp | axes.GeluOp):
                _decompose(op)
            elif isinstance(op, axes.AxesOp) and op.type.dtype in STORAGE_DTYPES:  # Bytes have an order.
                Rewriter.replace_value_with_new_type(op.result, axes.TensorType.of(op.type.lengths, U8))
        (self._function,) = functions(module)
        self._weights = program.weights

    def run(self, arguments, lengths):
        """Return an interval for each result, updates included."""
        self._values = {}
        self._lengths = dict(lengths)
        with np.errstate(all="ignore"):
            return self._region(self._function.body, [Interval(x, x) for x in arguments])

    def _region(self, region, arguments):
        self._values.update(zip(region.block.args, arguments, strict=True))
        *ops, last = region.ops
        for op in ops:
            operands = [self._values[x] for x in op.operands]
            if isinstance(op, axes.MeasureOp):
                self._lengths[op.symbol] = _decided(operands[0])
            elif not isinstance(op, axes.RequireOp):
                results = self._control(op, operands) if op.regions else [self._interval(op, operands)]
                self._values.update(zip(op.results, results, strict=True))
        return [self._values[x] for x in last.operands]

    def _control(self, op, operands):
        """Run a scan, an `if` or a `while`."""
        if isinstance(op, axes.ScanOp):
            return self._scan(op, operands)
        if isinstance(op, axes.IfOp):
            return self._region(op.then if _decided(operands[0]) else op.otherwise, [])
        while _decided(operands[0]):
            operands = self._region(op.body, operands[1:])
        return operands[1:]

    def _scan(self, op, operands):
        along, steps = op.steps.data
        count = len(op.carried)
        carried = operands[:count]
        positions = [x.type.names.index(along) for x in op.read]
        types = [y.type for y in op.results[count:]]
        stacks = [Interval(*(np.empty(self._shape(type), type.dtype) for _ in range(2))) for type in types]
        order = range(evaluate(steps, self._lengths))
        for step in reversed(order) if op.reverse else order:
            read = [
                Interval(*(np.asarray(end.take(step, axis)) for end in x))
                for x, axis in zip(operands[count:], positions, strict=True)
            ]
            results = self._region(op.body, [*carried, *read])
            carried = results[:count]
            for stack, y in zip(stacks, results[count:], strict=True):
                stack.low[step], stack.high[step] = y
        return [*carried, *stacks]

    def _shape(self, type):
        return [evaluate(length, self._lengths) for length in type.shape]

    def _interval(self, op, operands):
        """Apply an op's rule, round its ends to the op's type, and widen unknown elements to anything."""
        dtype = op.type.dtype
        low, high, unknown = _rule(op)(op, operands, self._lengths, self._weights)
        if kind_of(dtype) == "f":
            low, high = (np.asarray(end).astype(widened(dtype)).astype(dtype) for end in (low, high))
            is_exact = (low == high) | (np.isnan(low) & np.isnan(high))
            unknown = unknown | ~(is_exact | (np.isfinite(low) & np.isfinite(high)))
        ends = zip((low, high), np.array(extremes(dtype), dtype), strict=True)
        shape = self._shape(op.type)
        return Interval(*(np.broadcast_to(np.where(unknown, far, end), shape) for end, far in ends))


def _decompose(op):
    """Replace a composite op with its primitive ops, which compute in at least 32 bits."""
    build = axes.AxesBuilder(lambda new: Rewriter.insert_op(new, InsertPoint.before(op)))
    wide = type(op).make([build.cast(x, widened(op.type.dtype)) for x in op.operands], **op.properties)
    Rewriter.replace_op(op, [], [build.sum_to_type(wide.decompose(build), op.type)])
    wide.drop_all_references()


def _decided(x):
    """Return the value of a scalar interval, which must be exact."""
    if not x.is_exact:
        raise Undecided("a program must not branch on, or measure, what rounding could decide")
    return x.low.item()


# A rule takes an op, its operands' intervals, the lengths and the weights. It returns the result's low ends,
# its high ends, and a mask of the elements of which nothing is known.


def _rule(op):
    if isinstance(op, axes.ScatterOp) and op.kind.data != "prod":
        return _selecting_scatter
    if _reduction(op) in ("max", "min"):
        return _extreme
    if isinstance(op, axes.ElementwiseOp):
        return _where if op.function == "where" else _elementwise
    if isinstance(op, axes.ReduceOp | axes.CumsumOp | axes.DotOp | axes.SlidingOp | ScatteringOp):
        return _accumulated
    rules = {
        axes.WeightOp: _weight,
        axes.GatherOp: _gather,
        axes.ArgsortOp: _argsort,
        axes.BitcastOp: _bitcast,
    }
    return rules.get(type(op), _monotonic)


def _reduction(op):
    """Return the name of the function with which an op combines values, or None."""
    if isinstance(op, axes.ElementwiseOp):
        return op.function
    return op.kind.data if isinstance(op, axes.ReduceOp | axes.PoolOp | axes.ScatterOp) else None


def _meaning(op, arrays, lengths):
    """Evaluate an op in NumPy. Unlike `op.evaluate`, this keeps f64 operands' precision."""
    named = [Named(np.asarray(x), type.names) for x, type in zip(arrays, op.input_types, strict=True)]
    return op.meaning(named, lengths).aligned(op.type.names)


def _aligned(op, operands):
    """Return the operands' intervals with their axes in the result's order, ready to broadcast."""
    return [
        Interval(*(Named(end, type.names).aligned(op.type.names) for end in x))
        for x, type in zip(operands, op.input_types, strict=True)
    ]


def _weight(op, operands, lengths, weights):
    return weights[op.key.data], weights[op.key.data], False


def _monotonic(op, operands, lengths, _):
    """Bound an op that is monotonic in every operand, such as a view, by running it on each end."""
    return *(op.evaluate([x[end] for x in operands], lengths) for end in range(2)), False


def _gather(op, operands, lengths, _):
    """Bound a gather. An element is unknown if one of its indices is not exact."""
    table, *indices = operands
    places = [np.where(index.is_exact, index.low, 0) for index in indices]
    doubts = [
        Named(np.asarray(~index.is_exact), value.type.names).aligned(op.type.names)
        for index, value in zip(indices, op.indices, strict=True)
    ]
    return *(op.evaluate([end, *places], lengths) for end in table), reduce(np.logical_or, doubts, False)


def _selecting_scatter(op, operands, lengths, _):
    """Bound a scatter that keeps one of the values at each place, and so rises with every one of them."""
    if not all(np.all(index.is_exact) for index in operands[2:]):
        return *np.zeros(2, op.type.dtype), True
    low, high, _ = _monotonic(op, operands, lengths, None)
    if kind_of(op.type.dtype) != "f" or op.kind.data == "last":
        return low, high, False
    maybe_nan = [np.where(x.is_anything, np.nan, 0) for x in operands[:2]]
    return low, high, np.isnan(_meaning(op, [*maybe_nan, *(index.low for index in operands[2:])], lengths))


def _bitcast(op, operands, lengths, _):
    """Bound a bitcast. Neither the sign of a zero nor the bits of a NaN are specified."""
    (x,) = _aligned(op, operands)
    bits = op.evaluate([operands[0].low], lengths)
    return bits, bits, (x.low != x.high) | ((x.low == 0) & (kind_of(x.low.dtype) == "f"))


def _argsort(op, operands, lengths, _):
    """Bound an argsort. A row's order is unknown if two neighbours in it could change places."""
    (x,) = _aligned(op, operands)
    axis = op.type.names.index(op.along.data)
    order = op.evaluate([operands[0].low], lengths)
    x = x.map(lambda end: np.moveaxis(np.take_along_axis(end, order, axis), axis, 0))
    overlap = (x.high[:-1] >= x.low[1:]) & ~(x.is_exact[:-1] & x.is_exact[1:])
    return order, order, np.expand_dims(overlap.any(0) | x.is_anything.any(0), axis)


def _where(op, operands, *_):
    condition, a, b = _aligned(op, operands)
    lows, highs = ([np.where(end, a[side], b[side]) for end in condition] for side in range(2))
    either_nan = (a.low != a.low) | (b.low != b.low)
    return np.minimum(*lows), np.maximum(*highs), ~condition.is_exact & either_nan


def _elementwise(op, operands, *_):
    """Bound a function by its least and greatest result over samples of the operands, plus its rounding."""
    function = op.function
    dtype = op.input_types[0].dtype
    operands = _aligned(op, operands)
    is_float = kind_of(dtype) == "f"
    rounds = is_float and function in ROUNDING
    if rounds:
        operands = [x.map(lambda end: end.astype(F64)) for x in operands]
    # Most functions are monotonic on each side of zero. An operand that comes twice has one value.
    samples = {value: _samples(x) for value, x in zip(op.operands, operands, strict=True)}
    points = [dict(zip(samples, point, strict=True)) for point in itertools.product(*samples.values())]
    results = [
        scalars.apply(function, [point[x] for x in op.operands], F64 if rounds else op.type.dtype)
        for point in points
    ]
    low, high = reduce(np.minimum, results), reduce(np.maximum, results)
    unknown = reduce(np.logical_or, [np.isnan(low) & ~np.isnan(y) for y in results])
    unknown = unknown | _is_not_monotonic(op, operands)
    if is_float:
        unknown = reduce(np.logical_or, [x.is_anything for x in operands], unknown)
    if function in ("equal", "not_equal") and _is_extreme_of(op.operands[1].owner, op.operands[0]):
        a, b = operands
        won = (a.low == b.low) & (a.high == b.high) & ~a.is_anything
        low, high = (np.where(won, function == "equal", end) for end in (low, high))
        unknown = unknown & ~won
    if rounds:
        size = np.maximum(abs(low), abs(high))
        if function in ("add", "sub"):
            size = sum(np.maximum(abs(x.low), abs(x.high)) for x in operands)
        slack = np.where(np.isfinite(size), _rounding(ROUNDING[function] * size, dtype), 0)
        if function in ("sin", "cos"):  # There may be a peak between the ends.
            slack = slack + (operands[0].high - operands[0].low)
        low, high = low - slack, high + slack
    return low, high, unknown


def _samples(x):
    """Return the points of an interval at which a function may be extreme: its ends, and any zero."""
    if np.all(x.is_exact):
        return [x.low]
    crosses = (x.low < 0) & (x.high > 0)
    return [*x, np.where(crosses, np.zeros((), x.low.dtype), x.low)] if np.any(crosses) else x


def _is_not_monotonic(op, operands):
    """Return a mask of the elements where the operands' ends do not bound the result."""
    function = op.function
    dtype = op.input_types[0].dtype
    a, b = operands[0], operands[-1]
    inexact = ~(a.is_exact & b.is_exact)
    if function in ("equal", "not_equal"):
        return inexact & (a.low <= b.high) & (b.low <= a.high) & (op.operands[0] is not op.operands[1])
    if kind_of(dtype) != "f":
        return inexact & (dtype != BOOL and not scalars.FUNCTIONS[function].is_comparison)  # It may wrap.
    if function in ("div", "floor_div"):
        return b.has_zero  # Even if it is exact: a zero's sign is not specified.
    if function == "pow":
        return (a.has_zero & (b.low <= 0)) | ((a.low < 0) & ~b.is_exact)
    return inexact & (function == "mod")


def _rounding(size, dtype):
    """Return the error of one epsilon at this magnitude, allowing for a flushed subnormal."""
    limits = np.finfo(widened(dtype))
    return size * float(limits.eps) + (size != 0) * float(limits.tiny)


def _is_extreme_of(op, value):
    """Tell whether an op is a maximum or minimum that may be an exact copy of `value`.

    Gradients find the greatest element by comparing each one with that copy.
    """
    if isinstance(op, axes.ScatterOp):  # Its interval does not tell a clear winner from a close one.
        return False
    return _reduction(op) in ("max", "min") and (isinstance(op, axes.PoolOp) or value in op.operands)


def _extreme(op, operands, lengths, _):
    """Bound a maximum or minimum.

    A clear winner passes on its very interval. Otherwise the result is widened to differ from every rival's.
    """
    kind = _reduction(op)
    names = op.type.names
    dtype = op.type.dtype

    def lined_up(side):
        if isinstance(op, axes.ElementwiseOp):
            return np.stack(np.broadcast_arrays(*(x[side] for x in _aligned(op, operands))))
        x = Named(operands[0][side], op.input_types[0].names)
        if isinstance(op, axes.PoolOp):
            x = op.windowed(x, scalars.REDUCTIONS[kind].identity(dtype), lengths)
        return x.aligned([*x.others(names), *names])

    rivals = Interval(lined_up(0), lined_up(1))
    over = tuple(range(rivals.low.ndim - len(names)))
    low, high = best = rivals.map(lambda end: scalars.reduce(kind, end, over))
    near = rivals.high >= low if kind == "max" else rivals.low <= high
    contested = (near.sum(over) > 1) & ~best.is_exact
    if kind_of(dtype) != "f":
        return low, high, contested
    low = np.where(contested & (kind == "min"), np.nextafter(low, np.array(-np.inf, dtype)), low)
    high = np.where(contested & (kind == "max"), np.nextafter(high, np.array(np.inf, dtype)), high)
    return low, high, rivals.is_anything.any(over)


def _may_be_winograd(op):
    return (
        isinstance(op, axes.ConvOp)
        and widened(op.type.dtype) == F32
        and any(w.stride == w.dilation == 1 and w.taps.length in range(2, 6) for w in op.windows.data)
    )


def _window_scale(op, image, filter, lengths):
    """Return the largest input in each output's own window, times the sum of its filter's magnitudes."""
    image = op.windowed(Named(image, op.input_types[0].names), 0, lengths)
    filter = Named(filter, op.input_types[1].names)
    summed = op.over.data + op.taps
    largest = Named(image.values.max(image.axes(summed), initial=0), image.others(summed))
    total = Named(filter.values.sum(filter.axes(summed)), filter.others(summed))
    return largest.aligned(op.type.names) * total.aligned(op.type.names)


def _accumulated(op, operands, lengths, _):
    """Bound a sum, a product or a sum of products, in any order. Each is linear in every element."""
    count = 2 if isinstance(op, ScatteringOp) else len(operands)  # Any later operands are indices.
    is_float = kind_of(op.type.dtype) == "f"
    must_be_exact = operands[count:] if is_float else operands
    if not all(np.all(x.is_exact) for x in must_be_exact):
        return *np.zeros(2, op.type.dtype), True
    if not is_float:
        exact = op.evaluate([x.low for x in operands], lengths)
        return exact, exact, False

    def total(arrays):
        return _meaning(op, [*arrays, *(index.low for index in operands[count:])], lengths)

    terms = [x.map(lambda end: end.astype(F64)) for x in operands[:count]]
    middles = [(a + b) / 2 for a, b in terms]
    sizes = [np.maximum(abs(a), abs(b)) for a, b in terms]
    middle = total(middles)
    size = total(sizes)
    limits = np.finfo(widened(op.type.dtype))
    if _reduction(op) == "prod":
        # Some order of the factors may underflow or overflow on the way.
        peak = total([np.maximum(x, 1) for x in sizes])
        factors = np.log2(total([np.full_like(x, 2) for x in sizes]))
        rounded = factors * size + peak * float(limits.tiny / limits.eps)
    else:
        # Errors of n terms add up like a random walk, unless the terms are alike and so do not cancel.
        peak = size
        n = total([np.ones_like(x) for x in sizes])
        rounded = (2 + np.sqrt(n)) * size + n / 2 * abs(middle)
        if _may_be_winograd(op):
            rounded = rounded + WINOGRAD_ROUNDING * _window_scale(op, *sizes, lengths)
    slack = abs(size - total(map(abs, middles))) + _rounding(rounded, op.type.dtype)
    return middle - slack, middle + slack, ~(peak < float(limits.max) / 2)
