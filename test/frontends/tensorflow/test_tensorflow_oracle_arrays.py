"""TensorFlow's math and array ops, against TensorFlow itself."""

import itertools
from functools import partial

import numpy as np
import pytest
from tensorflow_oracle import agrees, assert_match, tf

import ngraph as ng

raw = tf.raw_ops
both_devices = pytest.mark.parametrize("device", ["reference", "cpu"])
EDGES = [0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 2.5, -3.5, 0.1, 1e-6, 7.25, -6.75, 30, 1e4]
EDGES += [np.inf, -np.inf, np.nan]


def floats(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).normal(size=shape).astype(dtype)


def ints(values):
    return np.array(values, np.int32)


def each_element_agrees(names, operands, device):
    """Each element is held to its own size, not to the largest."""

    def apply(*x):
        return [getattr(raw, name)(**dict(zip(arguments(name), x, strict=False))) for name in names]

    def arguments(name):
        return {
            "Atan2": "yx",
            "Zeta": "xq",
        }.get(name, "ax" if "gamma" in name and len(operands) > 1 else "xy")

    traced = tf.function(apply).get_concrete_function(
        *map(tf.TensorSpec.from_tensor, map(tf.constant, operands))
    )
    tolerance = {np.float16: 4e-3, np.float32: 2e-5}.get(operands[0].dtype.type, 1e-11)
    for name, got, wanted in zip(
        names, ng.compile(traced, device=device)(*operands), apply(*operands), strict=True
    ):
        assert got.dtype == wanted.numpy().dtype
        np.testing.assert_allclose(got, wanted, tolerance, tolerance * 1e-6, err_msg=name)


@both_devices
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_functions_of_one_float(dtype, device):
    names = """Abs Neg Sign Floor Ceil Round Sqrt Rsqrt Square Reciprocal Inv Exp Expm1 Log Log1p Tanh
        Sigmoid Lgamma Digamma IsNan IsInf IsFinite Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh
        Atanh"""
    each_element_agrees(names.split() + ["Rint"] * (dtype != np.float16), [np.array(EDGES, dtype)], device)
    # In f64, TensorFlow makes NaN of an infinity.
    each_element_agrees(
        ["Erf", "Erfc"], [np.array(EDGES[: -3 if dtype == np.float64 else None], dtype)], device
    )


@both_devices
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_two_floats(dtype, device):
    names = """Add AddV2 Sub Mul RealDiv Div DivNoNan MulNoNan Xdivy Xlogy Xlog1py FloorDiv FloorMod Mod
        TruncateDiv TruncateMod Pow SquaredDifference Atan2 Maximum Minimum Less LessEqual Greater
        GreaterEqual Equal NotEqual ApproximateEqual"""
    edges = np.array(EDGES, dtype)
    each_element_agrees(names.split(), np.meshgrid(edges, edges), device)


@both_devices
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions(dtype, device):
    shares = np.array(
        [0, 1e-30, 1e-9, 0.01, 0.24, 0.26, 0.49, 0.5, 0.51, 0.9, 0.999999, 1, -0.3, -0.9, 1.5], dtype
    )
    each_element_agrees(["Erfinv"], [shares[(shares > 0.1) & (shares != dtype(0.999999))]], device)
    each_element_agrees(["Ndtri", "Erfc"], [shares], device)
    powers, offsets = (
        np.array([0.5, 1, 1.5, 2, 3, 11], dtype),
        np.array([-2.25, -2, 0, 0.1, 1, 4.5, 300], dtype),
    )
    orders, limits = np.array([0.1, 1, 2.5, 40], dtype), np.array([0, 0.01, 0.9, 3, 38, np.inf], dtype)
    each_element_agrees(["Igamma", "Igammac"], np.meshgrid(orders, limits), device)
    agrees(tf.math.betainc, *np.meshgrid(orders, orders, shares), device=device, tolerance=1e-4)
    each_element_agrees(["Zeta"], np.meshgrid(powers, offsets), device)
    each_element_agrees(["Polygamma"], np.meshgrid(np.arange(4, dtype=dtype), offsets[3:]), device)


@both_devices
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8, np.uint64])
def test_functions_of_integers(dtype, device):
    names = "AddV2 Sub Mul FloorDiv FloorMod TruncateDiv BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"
    x, y = (np.array(each).astype(dtype) for each in ([-100, -7, 0, 1, 7, 100], [-3, -1, 1, 2, 7, 70]))
    each_element_agrees(
        names.split() + ["Mod", "TruncateMod"] * (dtype in (np.int32, np.int64)), np.meshgrid(x, y), device
    )
    each_element_agrees(["Invert", "PopulationCount"], [x], device)


def test_powers():
    agrees(lambda x: [x**n for n in (-4, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 8, 9)], floats(9))
    agrees(tf.pow, ints([-3, 0, 2, 5]), ints([3, 0, 10, 1]))


@both_devices
def test_conversions(device):
    types = [tf.float16, tf.bfloat16, tf.float64, tf.int8, tf.uint16, tf.int64]
    agrees(lambda x: [tf.cast(x, t) for t in [*types, tf.bool]], abs(floats(3, 4)) * 20, device=device)
    x = np.arange(1, 25, dtype=np.int32) * 1234567
    agrees(lambda x: [tf.bitcast(x, t) for t in (tf.int8, tf.uint16, tf.uint32)], x, device=device)
    x, y = np.meshgrid(*[np.float32(EDGES)] * 2)
    is_number = ~(np.isnan(x) | np.isnan(y))
    agrees(
        lambda x, y: tf.bitcast(tf.math.nextafter(x, y), tf.int32), x[is_number], y[is_number], device=device
    )
    agrees(lambda x: tf.bitcast(x, tf.float64), floats(5, 2), device=device, free=False)


@both_devices
def test_choices(device):
    x, y = floats(3, 3), floats(3, 3).T

    def choices(x, y):
        conditions = x > 0, x[0] > 0, x[0, 0] > 0
        return [
            *(
                select(condition=c, **{a: x, b: y})
                for c in conditions
                for select, a, b in [(raw.Select, "x", "y"), (raw.SelectV2, "t", "e")]
            ),
            raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.25),
            raw.ClipByValue(t=x, clip_value_min=y, clip_value_max=y + 1),
            tf.add_n([x, y, x]),
            tf.debugging.check_numerics(x, "x"),
            raw.NotEqual(x=x, y=y[:2], incompatible_shape_error=False),
        ]

    agrees(choices, x, y, device=device)


@both_devices
@pytest.mark.parametrize(
    "x", [floats(2, 3, 4), floats(2, 0, 4), ints(floats(2, 3, 4) * 9)], ids=["floats", "empty", "ints"]
)
def test_reductions(x, device):
    def reductions(x):
        return [
            getattr(raw, name)(input=x > 0 if name in ("All", "Any") else x, axis=ints(axes), keep_dims=keep)
            for name in ("Sum", "Mean", "Prod", "Max", "Min", "All", "Any", "EuclideanNorm")
            for axes, keep in (([], False), (1, False), ([-1, 0], True), ([0, 1, 2], False))
        ]

    agrees(reductions, x, device=device)


@both_devices
def test_running_totals_and_positions(device):
    def totals(x):
        functions = tf.cumsum, tf.math.cumprod, tf.math.cumulative_logsumexp
        return [f(x, -2, *flags) for f in functions for flags in itertools.product([False, True], repeat=2)]

    agrees(totals, floats(2, 4, 3), device=device)
    x = np.float32([[1, np.nan, 3, 3], [np.nan, 2, 0, 0]])
    agrees(lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), tf.argmax(x > 1, 0)], x, device=device)


def test_means_do_not_overflow():
    agrees(tf.reduce_mean, np.full(300, -100, np.int8))
    agrees(tf.reduce_mean, np.full(9, 2**30, np.int32))


VIEWS = {
    "shapes": lambda x: [tf.shape(x), tf.size(x, tf.int64), raw.Rank(input=x), *raw.ShapeN(input=[x, x[0]])],
    "reshape": lambda x: [tf.reshape(x, [tf.shape(x)[0], -1]), tf.reshape(x[:, :0], [-1, 0, 3])],
    "squeeze": lambda x: [tf.squeeze(x[:1, :, 1:2]), tf.squeeze(x[:1, :1], [-3]), tf.expand_dims(x, -2)],
    "transpose": lambda x: tf.transpose(x, tf.math.invert_permutation([2, 0, 3, 1])),
    "fill": lambda x: [tf.fill(tf.shape(x)[1:], x[0, 0, 0, 0]), raw.OnesLike(x=x), raw.ZerosLike(x=x > 0)],
    "broadcast": lambda x: [
        tf.broadcast_to(x[0, :, :1], tf.shape(x)),
        raw.BroadcastArgs(s0=tf.shape(x[:, :1]), s1=tf.shape(x[0])),
        raw.BroadcastGradientArgs(s0=tf.shape(x[:, :1, :1]), s1=tf.shape(x[0, :, :1])),
        raw.BroadcastGradientArgs(s0=[1, 2], s1=[1, 2]),
    ],
    "tile": lambda x: [tf.tile(x, [2, 1, 0, 3]), tf.tile(x, [1, tf.shape(x)[0], 1, 2])],
    "pack": lambda x: [
        tf.stack([x, -x], -2),
        tf.unstack(x, 4, 1),
        raw.Concat(concat_dim=1, values=[x, x[:, :1]]),
    ],
    "offsets": lambda x: raw.ConcatOffset(concat_dim=-1, shape=[tf.shape(x)] * 3),
    "split": lambda x: [
        tf.split(x, 3, 2),
        tf.split(x, [1, -1, 0], -1),
        tf.slice(x, [1, 0, 2, 1], [1, -1, -1, 2]),
    ],
    "reverse": lambda x: [
        tf.reverse(x, [0, -1]),
        raw.Reverse(tensor=x, dims=[False, True, True, False]),
        tf.reverse_sequence(x, [0, 6, 2, 3], 2, 1),
        tf.roll(x, [1, -9, 2], [1, 2, 1]),
    ],
    "pad": lambda x: [
        tf.pad(x, [[0, 1], [3, 0], [0, 0], [2, 2]], mode, 0 if mode != "CONSTANT" else x[0, 0, 0, 0])
        for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
    ],
    "depth": lambda x: [tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 2)],
    "batch": lambda x: [
        y := tf.space_to_batch_nd(x, [3, 2], [[2, 0], [1, 1]]),
        tf.batch_to_space(y, [2, 3], [[0, 1], [2, 3]]),
        z := raw.SpaceToBatch(input=x, paddings=[[0, 0], [0, 2]], block_size=2),
        raw.BatchToSpace(input=z, crops=[[1, 0], [0, 2]], block_size=2),
    ],
    "atrous": lambda x: tf.space_to_batch_nd(
        x, [5], tf.required_space_to_batch_paddings(tf.shape(x)[1:2], [5])[0]
    ),
    "gather": lambda x: [
        tf.gather(x, [[3, 0], [1, 1]], axis=-1),
        raw.GatherV2(params=x, indices=[[5, 0, 1], [2, 2, 4]], axis=2, batch_dims=1),
        raw.GatherV2(params=x, indices=[[3, 0, 1], [2, 2, 1]], axis=1, batch_dims=-1),
        tf.gather_nd(x, [[[1, 3]], [[0, 2]]]),
        tf.gather_nd(x, tf.zeros([2, 0], tf.int32)),
        raw.GatherNd(params=x, indices=[[1, 4], [0, 2], [-1, 0]], bad_indices_policy="IGNORE"),
    ],
    "scatter": lambda x: [
        *(
            getattr(raw, f"TensorScatter{how}")(tensor=x, indices=[[1, 2], [0, 0], [1, 2]], updates=x[0, 1:])
            for how in ("Update", "Add", "Sub", "Min", "Max")
        ),
        tf.scatter_nd([[4], [4]], x, [5, 4, 6, 4]),
        raw.ScatterNd(indices=[[5], [1]], updates=x, shape=[5, 4, 6, 4], bad_indices_policy="IGNORE"),
    ],
    "diagonals": lambda x: [
        raw.Diag(diagonal=x[0, 0]),
        raw.DiagPart(input=x[:, :, :2]),
        raw.MatrixDiag(diagonal=x),
        raw.MatrixDiagPart(input=x),
        raw.MatrixSetDiag(input=x, diagonal=x[..., 0, :]),
        *(tf.linalg.band_part(x, *counts) for counts in ((0, -1), (-1, 1), (2, 0))),
    ],
    "products": lambda x: [
        tf.matmul(x[0, 0], x[1, 1], transpose_a=True),
        tf.matmul(x, x[0, :1], adjoint_b=True),
        tf.einsum("a...b,cdb->...dac", x, x[0]),
        tf.linalg.cross(x[..., :3], x[..., 1:]),
    ],
}


@both_devices
@pytest.mark.parametrize("name", VIEWS)
def test_views(name, device):
    agrees(VIEWS[name], floats(2, 4, 6, 4), device=device)


@pytest.mark.parametrize(
    "name", ["tile", "split", "reverse", "pad", "depth", "batch", "diagonals", "products"]
)
def test_gradients_of_views(name):
    def gradient(x):
        return tf.gradients(
            [tf.reduce_mean(tf.sin(y)) for y in tf.nest.flatten(VIEWS[name](x)) if y.op.type != "Reverse"], x
        )

    agrees(gradient, floats(2, 4, 6, 4))


@both_devices
def test_gradients_of_reductions_and_broadcasts(device):
    def gradients(x, b):
        reductions = tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_max
        terms = [tf.reduce_sum(tf.sin(f(x * b + b[:, :1], [0, -1]))) for f in reductions]
        return tf.gradients([*terms, tf.concat([x, x**2], 1)[:, 1::2]], [x, b])

    agrees(gradients, floats(2, 3, 4), floats(3, 4), device=device)


@both_devices
def test_amounts_given_in_the_call(device):
    def moved(x, i, n):
        return [
            x[i], x[:, -i], x[i : i + n], x[::-n, i:], tf.slice(x, [i, 0], [n, -1]), tf.roll(x, -n, 1),
            tf.pad(x, [[i, 0], [0, n]]), tf.pad(x, [[i, 0], [0, n]], "REFLECT"), tf.tile(x, [n, 1]),
            tf.split(x, tf.stack([i, -1]), num=2), tf.fill([n, i], 2.5), tf.range(i, 9, n),
            tf.one_hot([0, 1, -1], n),
            tf.math.top_k(x, n), tf.linalg.band_part(x, i, n), tf.reshape(x, [n, -1]),
        ]  # fmt: skip

    agrees(moved, floats(4, 5), ints(1), ints(2), device=device)


def test_ranges():
    for ends in [(0, 1, 0.1), (0, 0.3, 0.1), (0.1, 0.7, 0.2), (1, 1.6, 0.1), (3, -2, -0.7), (2, 2, 1)]:
        for dtype in (np.float32, np.float64):
            agrees(tf.range, *np.array(ends, dtype), free=False)
    agrees(lambda a: [raw.LinSpace(start=a, stop=3.0, num=n) for n in (1, 2, 7)], np.float32(-1))
    agrees(lambda i: [tf.one_hot(i, 3, 5, -1, axis) for axis in (-1, 0, 1)], ints([[0, -1], [3, 2]]))


@pytest.mark.parametrize("seed", range(4))
def test_strided_slices_with_any_masks(seed):
    random, x, tried = np.random.default_rng(seed), floats(3, 4, 5), []
    while len(tried) < 25:
        count = random.integers(1, 5)
        spec = {name: random.integers(-6, 7, count) for name in ("begin", "end")}
        spec["strides"] = random.choice([-2, -1, 1, 1, 1, 3], count)
        spec |= {
            f"{name}_mask": int(random.integers(16) & random.integers(16))
            for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        }
        try:
            raw.StridedSlice(input=x, **spec)
            tried.append(spec)
        except tf.errors.InvalidArgumentError:
            continue

    def slices(x):
        return [
            (
                y := raw.StridedSlice(input=x, **spec),
                raw.StridedSliceGrad(shape=tf.shape(x, tf.int64), dy=y, **spec),
                raw.TensorStridedSliceUpdate(input=x, value=-y, **spec),
            )
            for spec in tried
        ]

    agrees(slices, x, device="cpu" if seed == 0 else "reference")


@pytest.mark.parametrize("k", [0, 2, -1, (-1, 1), (1, 3), (-2, -1), (-2, 3)])
@pytest.mark.parametrize("align", ["RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"])
def test_bands(k, align):
    def bands(x):
        packed = tf.linalg.diag_part(x, k=k, padding_value=9, align=align)
        lengths = {"num_rows": tf.shape(x)[1], "num_cols": tf.shape(x)[2]}
        spread = partial(tf.linalg.diag, packed + 1, k=k, padding_value=7, align=align)
        return (
            packed,
            spread(),
            spread(**lengths),
            tf.linalg.set_diag(tf.ensure_shape(x, [2, 3, 5]), -packed, k=k, align=align),
        )

    agrees(bands, floats(2, 3, 5), device="cpu" if k == (-1, 1) else "reference")


@both_devices
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_segments(dtype, device):
    def segments(x, ids, loose):
        return [
            *(
                getattr(raw, f"Segment{k}")(data=x, segment_ids=ids)
                for k in ("Sum", "Mean", "Prod", "Max", "Min")
            ),
            *(
                getattr(raw, f"UnsortedSegment{k}")(data=x, segment_ids=loose, num_segments=4)
                for k in ("Sum", "Prod", "Max", "Min")
            ),
            tf.dynamic_partition(x, ids, 5),
            tf.dynamic_stitch([ids, [2, 0]], [x, x[:2]]),
        ]

    agrees(
        segments,
        (floats(5, 2) * 9).astype(dtype),
        ints([1, 1, 1, 3, 3]),
        ints([2, -1, 0, 2, -5]),
        device=device,
    )


@both_devices
def test_sparse_tensors(device):
    def sparse(x, rows, ids):
        places, values = tf.cast(tf.stack([ids, rows], 1), tf.int64), x[:4, 0]
        a = {"a_indices": places, "a_values": values, "a_shape": np.int64([5, 5])}
        sums = [
            f(x, rows, ids, num_segments=count)
            for f in (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)
            for count in (None, 5)
        ]
        return [
            sums,
            tf.convert_to_tensor(tf.gradients([*map(tf.sin, sums)], x)[0]),
            raw.SparseToDense(
                sparse_indices=places, output_shape=a["a_shape"], sparse_values=values, default_value=3.0
            ),
            raw.SparseToDense(sparse_indices=2, output_shape=[4], sparse_values=1, default_value=7),
            raw.SparseTensorDenseAdd(**a, b=x),
            [raw.SparseTensorDenseMatMul(**a, b=x, adjoint_a=turn, adjoint_b=turn) for turn in (False, True)],
        ]

    agrees(sparse, floats(5, 5), ints([0, 4, 1, 4]), ints([0, 0, 2, 2]), device=device)


@both_devices
def test_selections(device):
    def selections(x, bins):
        flat, none = tf.reshape(x, [-1]), tf.zeros(0)
        return [
            tf.where(x > 0), tf.where(x[0]), tf.unique_with_counts(flat), tf.unique(bins[0], tf.int64),
            raw.UniqueV2(x=bins, axis=[-1]), raw.ListDiff(x=bins[0], y=[1, 9]), tf.math.top_k(bins, 4),
            [raw.NthElement(input=bins, n=1, reverse=reverse) for reverse in (False, True)],
            [tf.searchsorted(tf.sort(bins), bins - k, way) for way in ("left", "right") for k in (-1, 0, 1)],
            tf.histogram_fixed_width(bins, [1, 6], 3), tf.unravel_index(bins[0], [2, 2, 3]),
            raw.InplaceSub(x=bins + 1, i=[-1, 2], v=bins),
            raw.Bucketize(input=x, boundaries=[0.0, 1.0, 1.5]),
            raw.Bincount(arr=bins, size=4, weights=none), raw.Bincount(arr=bins, size=9, weights=bins),
            [raw.DenseBincount(input=bins, size=4, weights=none, binary_output=b) for b in (False, True)],
        ]  # fmt: skip

    x = np.float32([[1, np.nan, -0.0], [0, np.nan, 1], [2, -1, 1.5]])
    agrees(selections, x, ints([[3, 1, 3, 0, 7], [2, 2, 2, 5, 1]]), device=device)


@both_devices
@pytest.mark.parametrize(
    "shape",
    [(2, 4, 4), (3, 0, 0)],
)
def test_linear_algebra(shape, device):
    def algebra(a, b):
        return [
            tf.linalg.det(a),
            tf.linalg.slogdet(a),
            tf.linalg.cholesky(
                tf.matmul(a, a, transpose_b=True)
                + tf.linalg.band_part(a, 0, -1)
                - tf.linalg.band_part(a, 0, 0)
            ),
            tf.linalg.band_part(tf.linalg.cholesky(-tf.abs(a)), -1, 0),
            *(
                [tf.linalg.inv(a, adjoint), tf.linalg.solve(a, b, adjoint)]
                + [tf.linalg.triangular_solve(a, b, lower, adjoint) for lower in (False, True)]
                for adjoint in (False, True)
            ),
        ]

    agrees(
        algebra,
        floats(*shape, dtype=float),
        floats(*shape[:-1], 3, dtype=float),
        device=device,
        tolerance=1e-10,
    )


@both_devices
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_stateless_random_numbers(dtype, device):
    def draws(seed):
        whole = tf.int64 if dtype == tf.float64 else tf.int32
        return [
            tf.random.stateless_uniform([3, 7], seed, dtype=dtype),
            tf.random.stateless_uniform([5], seed, -9, 2**30, whole),
            tf.random.stateless_normal([3, 7], seed, dtype=dtype),
            tf.random.stateless_truncated_normal([3, 67], seed, dtype=dtype),
            raw.StatelessRandomUniform(shape=[2], seed=tf.cast(seed, tf.int64) * 2**30, dtype=dtype),
        ]

    agrees(draws, ints([-5, 1234567]), device=device, free=False)


def test_writes_to_a_variable():
    v = tf.Variable(floats(4, 3))

    def writes(x, rows):
        for how in ("update", "add", "sub", "mul", "div", "min", "max"):
            getattr(v, f"scatter_{how}")(tf.IndexedSlices(x + len(how), rows))
        for how in ("add", "sub", "min", "max"):
            getattr(v, f"scatter_nd_{how}")(rows[:, None], x * 3)
        raw.ResourceScatterAdd(resource=v.handle, indices=rows, updates=0.5)
        v[1::2, -1].assign(x[0, :2])
        return v.read_value(), v.sparse_read(rows), v.gather_nd([[1, 2]])

    x, rows = floats(3, 3), ints([2, 0, 2])
    traced = tf.function(writes).get_concrete_function(tf.constant(x), tf.constant(rows))
    assert_match(ng.compile(traced)(x, rows), traced(x, rows))
