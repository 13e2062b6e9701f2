"""Steps that each put one kind of op on a value, with random operands and properties.

A step takes the `RandomBuilder` g and a value x, and returns a new value or raises `Unsuitable`.
"""

from functools import partial

import numpy as np
from random_builder import DATA_DEPENDENT, DTYPES, LENGTHS, NAMES, is_float, largest, only, others, require

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, LiteralAttr, NameAttr, NamesAttr
from ngraph.dialects.symbolic.lengths import maximum, minimum
from ngraph.dialects.tensor_axes.base import Requirement
from ngraph.support.dtypes import BOOL, BY_NAME, F32, F64, I32, I64, INTEGERS, STORAGE_TYPES, U8, U64, kind_of

FUNCTIONS = [name for name in scalars.FUNCTIONS if name not in ("where", "cast")]


def partner(g, x):
    """Return a second operand for x: a number, an earlier value or a new one."""
    dtype = x.type.dtype
    lengths = x.type.lengths
    if g.chance(0.2):
        return g.scalar(g.number(dtype), dtype)
    earlier = [y for y in g.made if all(lengths.get(name, n) == n for name, n in y.type.data.axes)]
    if earlier and g.chance(0.4):
        return g.cast(g.pick(earlier), dtype)
    return g.operand(only(x, g.some(lengths)), dtype)


def elementwise(g, x, function=None):
    function = function or g.pick(FUNCTIONS)
    rule = scalars.FUNCTIONS[function]
    if kind_of(x.type.dtype) not in rule.kinds:
        x = g.cast(x, g.pick(dtype for dtype in DTYPES if kind_of(dtype) in rule.kinds))
    dtype = x.type.dtype
    if function in ("sqrt", "log", "pow") and is_float(x) and g.chance(0.85):
        x = g.apply("add", g.apply("abs", x), 0.5)
    if rule.arity == 1:
        return g.apply(function, x)
    if function in ("div", "floor_div", "mod", "shift_right") and g.chance(0.7):
        y = g.operand(only(x, g.some(x.type.names)), dtype, g.fill(dtype, 1, True))
        # An operand that is a variable may become zero in a later call.
        return g.apply(function, x, g.nonzero(y) if scalars.divides_integers(function, dtype) else y)
    if function == "pow" and g.chance(0.5):
        return g.apply(function, x, g.pick([2, 3, 0.5, -1] if is_float(x) else [2, 3]))
    y = g.either_way(function, x, partner(g, x))
    return g.apply("where", y, x, partner(g, x)) if rule.is_comparison and g.chance(0.6) else y


def arithmetic(g, x):
    return g.either_way(g.pick(["add", "sub", "mul", "max", "min"]), x, partner(g, x))


def activation(g, x):
    return g.activation(x)


def cast(g, x):
    return g.cast(x, g.pick(BY_NAME.values()))


def bitcast(g, x):
    """Flip a sign bit. It is mostly a new operand's, since the bits of a rounded value are not known."""
    dtype = x.type.dtype
    y = g.operand(x.type.lengths, dtype) if g.chance(0.7) else x
    whole = np.dtype(f"{g.pick('iu')}{dtype.itemsize}")
    sign = np.array(1 << (8 * dtype.itemsize - 1), U64).astype(whole)
    flipped = g.leak(g.apply("xor", g.bitcast(y, whole), g.scalar(sign, whole)))
    return g.either_way(g.pick(["add", "max"]), x, g.bitcast(flipped, dtype))


def stored(g, x):
    """Move bytes about as storage types."""
    codes = g.cast(x, U8) if kind_of(x.type.dtype) in INTEGERS else g.operand(x.type.lengths, U8)
    for dtype in g.shuffled(STORAGE_TYPES.values())[:4]:
        codes = g.bitcast(codes, dtype)
        codes = g.flip(codes, g.axis(x).name) if g.chance(0.5) else reorder(g, codes)
    return g.apply("max", x, g.cast(g.bitcast(codes, g.pick([U8, BY_NAME["i8"]])), x.type.dtype))


def quantized(g, x):
    """Add a new operand that has been through codes. fuzz_quantized.py has the products of such tensors."""
    per_axis = only(x, g.some(x.type.names))
    scale = g.constant(per_axis, F32, g.fill(F32, 0.05, positive=True))
    dtype = g.pick([U8, U8, BY_NAME["i8"], BY_NAME["i16"], BY_NAME["u16"]])
    zero_point = g.constant(g.pick([{}, per_axis]), dtype)
    codes = g.leak(g.quantize(g.operand(x.type.lengths, F32), scale, zero_point))
    if dtype == U8:
        (field,) = g.fresh(1, x.type.names)
        codes = g.reduce("max", g.leak(g.unpack(codes, field, g.pick([1, 2, 4]))), [field])
    return g.apply("max", x, g.cast(g.dequantize(codes, scale, zero_point), x.type.dtype))


def where(g, x):
    return g.apply("where", g.operand(only(x, g.some(x.type.names)), BOOL), *g.shuffled([x, partner(g, x)]))


def iota(g, x):
    return g.apply("add", x, g.make(axes.IotaOp, [], x.type, along=NameAttr(g.axis(x).name)))


def length(g, x):
    dynamic = [n for y in (x, *g.made) for n in y.type.shape if not isinstance(n, int)]
    return g.either_way(g.pick(["add", "mul"]), x, g.length(g.pick(dynamic) + g.pick([0, 1]), x.type.dtype))


def random(g, x):
    key = axes.derive_key(g, g.operand({}, U64), 1)
    uniform = g.make(axes.RandomOp, [key], axes.TensorType.of(x.type.lengths, g.pick([F32, F64])))
    if is_float(x) and g.chance(0.5):
        return g.apply("add", x, g.cast(uniform, x.type.dtype))
    return g.apply("where", g.apply("less", uniform, 0.7), x, 0)


def reduce(g, x):
    kind = g.pick(["sum", "sum", "max", "min", "prod"])
    if kind == "prod" and is_float(x):  # Near 1, so that long products stay in range.
        x = g.apply("add", g.apply("mul", g.apply("tanh", x), 0.25), 1)
    return g.reduce(kind, x, g.some(x.type.names, 1))


def cumsum(g, x):
    return g.cumsum(x, g.axis(x).name)


def softmax(g, x):
    return g.make(axes.SoftmaxOp, [g.floating(x)], over=NamesAttr(tuple(g.some(x.type.names, 1))))


def normalize(g, x):
    over = NamesAttr(tuple(g.some(x.type.names, 1)))
    epsilon = LiteralAttr.of(g.pick([0.5, 1e-3]), F32)
    return g.make(axes.NormalizeOp, [g.floating(x)], over=over, epsilon=epsilon)


def dot(g, x):
    shared = g.some(x.type.names)[:3]
    over = g.some(shared)
    kept = only(x, [name for name in shared if name not in over])
    kept |= g.fresh(g.pick([0, 1, 1, 2]), x.type.names)
    other = g.filter(only(x, over), kept, x.type.dtype) if g.chance(0.6) else partner(g, x)
    return g.dot(*g.shuffled([x, other]), [name for name in over if name in other.type.names])


def attend(g, x):
    """Take x as the queries, or else as the scores themselves."""
    x = g.floating(x)
    dtype = x.type.dtype
    along = g.axis(x)
    if g.chance(0.8):
        keys = g.fresh(1, x.type.names)
        shared = only(x, g.some(others(x, [along.name]))[:1])
        scores = g.dot(x, g.filter(dict([along]), shared | keys, dtype), [along.name])
        scores = g.pick([g.leak, g.leak, g.activation, partial(arithmetic, g)])(scores)
    else:
        keys, shared, scores = dict([along]), {}, x
    (key_axis,) = keys
    values = g.operand(shared | keys | g.fresh(g.pick([0, 1, 1, 1]), scores.type.names), dtype)
    band = None
    if (rows := list(others(scores, [key_axis]))) and g.chance(0.7):
        queries = g.pick(rows)
        past = keys[key_axis] - scores.type.lengths[queries]
        band = axes.Band(queries, *g.pick([(None, past), (None, 0), (past - 3, past), (-1, None), (-2, 5)]))
    factors = g.operand(only(scores, g.some(scores.type.names)), dtype) if g.chance(0.2) else None
    return g.attention(scores, values, key_axis, band, band is not None or g.chance(0.3), factors)


def _windows(g, x):
    return [g.window(taps, along) for taps, along in zip("RS", g.some(x.type.names, 1), strict=False)]


def conv(g, x):
    windows = _windows(g, x)
    shared = g.some(others(x, [window.along for window in windows]))
    over = g.some(shared)
    kept = only(x, [name for name in shared if name not in over]) | g.fresh(g.pick([0, 1, 1]), x.type.names)
    return g.conv(
        x, g.filter(only(x, over) | dict(w.taps for w in windows), kept, x.type.dtype), over, windows
    )


def pool(g, x):
    return g.pool(g.pick(["max", "max", "sum", "sum", "min", "prod"]), x, _windows(g, x))


def reorder(g, x):
    return g.reorder(x, g.shuffled(x.type.names))


def rename(g, x):
    return g.rename(x, dict(zip(x.type.names, g.shuffled(NAMES), strict=False)))


def broadcast(g, x):
    return g.broadcast(x, x.type.lengths | g.fresh(1, x.type.names))


def merge(g, x):
    return g.merge(x, g.some(x.type.names), *g.fresh(1, x.type.names))


def split(g, x):
    name, length = g.pick(axis for axis in x.type.data.axes if isinstance(axis.length, int))
    if length == 1 and g.chance(0.5):
        return g.split(x, name, {})
    factor = g.pick(n for n in range(1, length + 1) if length % n == 0)
    return g.split(x, name, dict(zip(g.fresh(2, x.type.names), (factor, length // factor), strict=True)))


def slice(g, x, along=None):
    along = along or g.axis(x).name
    length = x.type.lengths[along]
    step = g.pick([1, 1, 1, 2, 3, -1, -2])
    skip = g.pick([0, 1, 2])
    count = maximum((length - skip - g.pick([0, 0, 1, 3]) + abs(step) - 1) // abs(step), 0)
    require(count != 0 or g.chance(0.1))
    return g.slice(x, along, skip if step > 0 else length - 1 - skip, count, step)


def update_slice(g, x):
    old = slice(g, x).owner
    require(isinstance(old, axes.SliceOp) and old.x is x)
    part = g.apply("max", old.result, 1) if g.chance(0.5) else g.operand(old.type.lengths, x.type.dtype)
    return g.update_slice(x, part, {old.along.data: (old.start.data, old.step.data)})


def pad(g, x, along=None):
    return g.pad(x, along or g.axis(x).name, g.pick([0, 1, 3]), g.pick([0, 2]), g.pick([0, 0, 1]))


def concat(g, x, along=None):
    along = along or g.axis(x).name
    other = g.operand(x.type.lengths | {along: g.pick(LENGTHS)}, x.type.dtype)
    return g.concat(g.shuffled([x, other, g.apply("max", x, 1), x])[: g.pick([2, 2, 3])], along)


def _indices(g, x):
    """Return valid indices for one or several of x's axes, of any integer type, given or computed."""
    never_empty = [axis for axis in x.type.data.axes if largest(maximum(1 - axis.length, 0)) == 0]
    chosen = g.some(never_empty, 1)[:3]
    available = others(x, [axis.name for axis in chosen]) | g.fresh(g.pick([0, 1, 1, 2]), x.type.names)
    indices = {}
    for name, length in chosen:
        lengths = {name: available[name] for name in g.some(available)}
        if isinstance(length, int) and g.chance(0.8):
            dtype = g.pick([I32, I64] * 4 + [d for d in BY_NAME.values() if kind_of(d) in INTEGERS])
            high = min(length, 127)
            low = -high if kind_of(dtype) == "i" else 0
            indices[name] = g.argument(lengths, dtype, partial(g.between, low, high, dtype=dtype))
        else:
            indices[name] = g.apply("mod", g.operand(lengths, I32), g.length(length, I32))
    return indices


def gather(g, x):
    return g.gather(x, _indices(g, x))


def scatter(g, x, kind="sum"):
    indices = _indices(g, x)
    gathered = g.gather(x, indices)
    updates = g.apply("neg", gathered) if g.chance(0.5) else g.operand(gathered.type.lengths, x.type.dtype)
    return g.scatter(kind, x, updates, indices)


def other_scatter(g, x):
    return scatter(g, x, g.pick(["last", "last", "prod", "max", "min"]))


def _unset_symbol(g):
    """Return a symbol for a data-dependent dimension that no `measure` in this block has set."""
    taken = [op.symbol for op in g.block.ops if isinstance(op, axes.MeasureOp)]
    return g.pick(name for name in DATA_DEPENDENT if name not in taken)


def _resized(g, x, along, count, name):
    """Make a count the data-dependent dimension `name`, and then cut or pad an axis by it."""
    k = g.measure(g.apply("abs", count) if g.chance(0.5) else count, name[1:])
    length = x.type.lengths[along]
    if g.chance(0.4):
        g.require(Requirement.at_most(k, 20, "the count is too large"))
    if g.chance(0.3):
        return g.pad(x, along, *g.shuffled([k, 1]), g.pick([0, 1]))
    kept = minimum(k, length)
    return g.slice(x, along, g.pick([0, length - kept]), kept)


def measure(g, x):
    """Give a value a data-dependent dimension, for later steps to work on."""
    name = _unset_symbol(g)
    count = g.argument({}, I64, g.fill(I64))
    g.counts[count] = name
    if g.chance(0.3):
        (axis,) = g.fresh(1, x.type.names)
        return g.apply("add", x, g.operand({axis: g.measure(count, name[1:])}, x.type.dtype))
    return _resized(g, x, g.axis(x).name, count, name)


def _measured_sum(g, x, along, count):
    """Return a region's results: a sum over a data-dependent dimension that ends with the region."""
    part = _resized(g, x, along, count, _unset_symbol(g))
    return [g.reduce("sum", g.cumsum(part, along) if g.chance(0.5) else g.activation(part), [along])]


def _counts(g, lengths):
    return g.argument(lengths, I64, lambda shape: g.between(0, 21, shape, I64))


def measure_in_a_scan(g, x):
    along = g.axis(x).name
    (steps,) = g.fresh(1, x.type.names)
    counts = _counts(g, {steps: 3})
    return g.scan(Axis(steps, 3), [], [counts], lambda _, read: _measured_sum(g, x, along, read[0]))[0]


def measure_in_a_branch(g, x):
    along = g.axis(x).name
    sides = [partial(_measured_sum, g, x, along, _counts(g, {})) for _ in range(2)]
    return g.branch(g.argument({}, BOOL), *sides)[0]


def sort(g, x):
    along = g.axis(x).name
    order = g.make(axes.ArgsortOp, [x], along=NameAttr(along))
    return g.gather(x, {along: order}) if g.chance(0.7) else order


def scan(g, x):
    steps = g.axis(x)
    dtype = x.type.dtype
    require(largest(steps.length) <= 33)
    rest = others(x, [steps.name])
    start = g.operand(rest, dtype)
    outer = g.operand(only(x, g.some(rest)), dtype)

    def step(carried, read):
        kept = g.apply("mul", carried[0], 0.5 if is_float(x) else 3)
        mixed = g.apply("sub", read[0], g.apply("min", kept, outer))
        return [mixed, carried[0], g.pick([mixed, *carried, *read])]

    return g.pick(g.scan(steps, [start, start], [x], step, g.chance(0.5)))


def branch(g, x):
    flipped = g.axis(x).name
    sides = g.shuffled([lambda: [g.flip(x, flipped)], lambda: [g.pick([x, arithmetic(g, x)])]])
    return g.branch(g.argument({}, BOOL), *sides)[0]


def while_loop(g, x):
    flipped = g.axis(x).name

    def step(carried):
        count = g.apply("add", carried[0], 1)
        return [g.apply("less", count, 2), count, g.apply("sub", g.flip(carried[1], flipped), x)]

    count = g.argument({}, I32, lambda shape: g.between(-2, 3, shape, I32))
    return g.while_loop(g.argument({}, BOOL), [count, x], step)[1]


def diamond(g, x):
    """Use x on two paths that join again."""
    sides = [g.pick([activation, arithmetic, reduce, reorder])(g, x), g.flip(x, g.axis(x).name)]
    return g.either_way(g.pick(["add", "mul", "max"]), *map(g.leak, sides))


def ancestors(values):
    """Return the values themselves, and all at the top level that they are computed from."""
    found = {}
    pending = list(values)
    while pending:
        if (x := pending.pop()) not in found:
            found[x] = None
            if isinstance(x.owner, axes.TensorOp):
                pending += [*x.owner.operands, *axes.captured_values(x.owner)]
    return list(found)


def gradients(g, y, by):
    """Return y's gradient with respect to each value in `by`, for a random cotangent."""
    require(is_float(y) and not any(isinstance(x.owner, axes.WhileOp) for x in ancestors([y])))
    cotangent = g.operand(y.type.lengths if g.chance(0.8) else {}, y.type.dtype)
    return [g.make(axes.GradOp, [y, cotangent, x]) for x in by]


def gradient(g, y):
    behind = [x for x in ancestors([y])[1:] if is_float(x) and x.type.names]
    first, second = gradients(g, y, [g.pick(behind), g.pick(behind)])
    g.leaked.append(second)
    return first


def checkpoint(g, x):
    """Take a gradient through a few steps that are computed again."""
    y = x = g.make(axes.BarrierOp, [g.floating(x)])
    for _ in range(3):
        y = g.leak(g.pick([activation, arithmetic, softmax, normalize, dot, attend, scan])(g, y))
    (dx,) = gradients(g, g.make(axes.CheckpointOp, [y, x]), [x])
    return dx


def custom_gradient(g, x):
    """Change x's gradient. It has no inner values, since a later step might ask for a gradient by one."""
    x = g.floating(x)
    body = g.region([x.type], lambda dys: [g.apply("sub", dys[0], x, order=x.type.names)])
    (custom,) = g.insert_any(
        axes.CustomGradientOp.build(operands=[[x], [x]], result_types=[[x.type]], regions=[body])
    )
    return gradients(g, custom, [x])[0] if g.chance(0.5) else custom


VIEWS = [reorder, rename, broadcast, merge, split, slice, pad, concat]
STEPS = [
    *VIEWS,
    *(elementwise, arithmetic, activation, cast, where, iota, length, random, diamond),
    *(reduce, softmax, normalize, dot, conv, pool, gather, scatter, sort, scan, branch, while_loop),
    *(bitcast, stored, quantized, cumsum, other_scatter, measure, measure_in_a_scan, measure_in_a_branch),
    *(update_slice, attend, checkpoint, custom_gradient, other_scatter),
]
