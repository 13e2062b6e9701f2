"""`ng.attention`, against its formula in f64, on both of the CPU's schedules."""

import ml_dtypes
import numpy as np
import pytest

import ngraph as ng


def formula(q, k, v, causal=False, window=None, mask=None, scale=None, soft_cap=None):
    """Attention on q[head, group, query, depth], and k and v as [head, key, feature]."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scores = np.einsum("hgqd,hkd->hgqk", q, k) * (scale or q.shape[-1] ** -0.5)
    if soft_cap:
        scores = soft_cap * np.tanh(scores / soft_cap)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    queries, keys = scores.shape[-2:]
    behind = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
    if causal:
        scores = np.where((behind >= 0) & (behind < (window or keys + 1)), scores, -np.inf)
    largest = scores.max(-1, keepdims=True, initial=-1e300)
    weights = np.exp(scores - largest)
    return np.einsum("hgqk,hkf->hgqf", weights / np.maximum(weights.sum(-1, keepdims=True), 1), v)


class Case:
    def __init__(self, group=3, depth=24, features=40, queries=None, keys=None, dtype=np.float32):
        names = {"H": 2, "G": group, "Q": queries, "K": keys, "D": depth, "F": features}
        H, G, self.Q, self.K, self.D, F = (ng.make_axis(length, name) for name, length in names.items())
        self.order = [H, G, self.Q, F]
        self.inputs = [
            ng.placeholder([H, G, self.Q, self.D]),
            ng.placeholder([H, self.K, self.D], dtype),
            ng.placeholder([H, self.K, F], dtype),
        ]

    def attention(self, causal=False, **options):
        causal_axis = self.Q if causal else None
        y = ng.attention(*self.inputs, self.D, self.K, causal_axis=causal_axis, **options)
        return ng.axes_with_order(y, self.order)

    def values(self, queries, keys):
        random = np.random.default_rng(queries + keys)
        lengths = {"Q": queries, "K": keys}
        shapes = [[lengths.get(axis.name, axis.length) for axis in x.axes] for x in self.inputs]
        return [
            random.normal(size=shape).astype(x.dtype) for shape, x in zip(shapes, self.inputs, strict=True)
        ]


def compiled(results, *inputs, device="cpu", **options):
    return ng.transformers.make_transformer_factory(device, **options)().computation(results, *inputs)


SIZES = [(1, 1), (1, 700), (3, 65), (8, 8), (9, 200), (70, 70), (40, 500), (50, 20), (0, 5), (2, 0), (20, 0)]
FORMS = [
    {},
    {"causal": True},
    {"causal": True, "window": 30},
    {"causal": True, "soft_cap": 2.0, "scale": 0.7},
]


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_one_kernel_serves_any_number_of_queries_and_keys(form, dtype):
    case = Case(dtype=dtype)
    attend = compiled(case.attention(**form), *case.inputs)
    for size in SIZES:
        values = case.values(*size)
        np.testing.assert_allclose(attend(*values), formula(*values, **form), atol=2e-5)
    assert attend.stats.kernels == 1


@pytest.mark.parametrize("queries", [1, 5, 33])
@pytest.mark.parametrize(("group", "depth", "features"), [(1, 8, 9), (7, 128, 128), (10, 17, 256)])
def test_static_shapes(queries, group, depth, features):
    case = Case(group, depth, features, queries, keys=150)
    values = case.values(queries, 150)
    attend = compiled(case.attention(causal=True, window=100), *case.inputs)
    np.testing.assert_allclose(attend(*values), formula(*values, causal=True, window=100), atol=2e-5)
    assert attend.stats.kernels == 1


@pytest.mark.parametrize("dtype", [bool, np.float32])
@pytest.mark.parametrize("queries", [2, 37])
def test_masks(dtype, queries):
    case = Case()
    mask = ng.placeholder([case.Q, case.K], dtype)
    is_visible = np.random.default_rng(0).random((queries, 90)) < 0.5
    is_visible[1] = False
    given = is_visible if dtype is bool else np.where(is_visible, 0.5, -np.inf)
    values = case.values(queries, 90)
    got = compiled(case.attention(**{"mask" if dtype is bool else "bias": mask}), *case.inputs, mask)(
        *values, given
    )
    np.testing.assert_allclose(got, formula(*values, mask=given), atol=2e-5)
    assert not got[:, :, 1].any()


@pytest.mark.parametrize(
    "options", [{"device": "reference"}, {"disable": "fusion"}, {"disable": "fuse-attention"}], ids=str
)
def test_it_is_the_same_unfused(options):
    case = Case()
    values = case.values(50, 20)
    got = compiled(case.attention(causal=True, window=9), *case.inputs, **options)(*values)
    np.testing.assert_allclose(got, formula(*values, causal=True, window=9), atol=2e-5)


def test_gradients():
    case = Case(depth=8, features=8, queries=6, keys=9)
    values = case.values(6, 9)
    loss = ng.sum(ng.square(case.attention(causal=True, window=4)), out_axes=())
    gradients = compiled([ng.deriv(loss, x) for x in case.inputs], *case.inputs)(*values)
    for position, gradient in enumerate(gradients):
        direction = np.random.default_rng(position).normal(size=gradient.shape)

        def moved(step, position=position, direction=direction):
            changed = [x + step * direction if n == position else x for n, x in enumerate(values)]
            return np.square(formula(*changed, causal=True, window=4)).sum()

        assert (gradient * direction).sum() == pytest.approx((moved(1e-5) - moved(-1e-5)) / 2e-5, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 4}, "a window needs a causal_axis"),
        ({"causal": True, "window": 0}, "window must be a whole number of at least 1"),
        ({"soft_cap": -1}, "soft_cap must be a positive number"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ng.NGraphError, match=message):
        Case().attention(**options)


def test_a_mask_is_any_condition_or_integers():
    K, D = ng.make_axis(3, "K"), ng.make_axis(1, "D")
    operands = ng.constant(0, [D]), ng.constant(0, [K, D]), ng.constant([1, 3, 100], [K]), D, K
    ids = ng.constant([5, 7, 0], [K])
    masks = [ids != 0, (ids > 0) & (ids < 9), ng.cast(ids, np.int64), np.array([True, True, False])]
    np.testing.assert_allclose(compiled([ng.attention(*operands, mask=mask) for mask in masks])(), 2)
    with pytest.raises(ng.NGraphError, match="or pass it as the bias"):
        ng.attention(*operands, mask=ids)
    with pytest.raises(ng.NGraphError, match="the bias has the extra axis 'X'"):
        ng.attention(*operands, bias=ng.constant(0, [ng.make_axis(3, "X")]))
