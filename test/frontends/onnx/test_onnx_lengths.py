"""Shape arithmetic on dynamic dimensions, and lengths that are fed, beside ONNX Runtime."""

import itertools
import random

import numpy as np
import pytest
from onnx_models import (
    assert_matches_onnx_runtime,
    assert_same,
    floats,
    ints,
    model,
    node,
    onnx_runtime,
    parsed,
    single,
)

import ngraph as ng
from ngraph.runtime.specialization import MAX_SPECIALIZATIONS

LAST = np.iinfo(np.int64).max
X = floats(6, 19, 4)


@pytest.mark.on_devices
@pytest.mark.parametrize(
    "operator, fed",
    [
        ("Reshape", [[ints(*s)] for s in [(6, 19, 4), (0, -1, 2), (-1, 0, 1), (2, 3, -1), (1, 456, 1)]]),
        ("Expand", [[ints(*s)] for s in [(1, 1, 1, 1), (3, 6, 1, 4), (0, 1, 19, 1)]]),
        ("Tile", [[ints(*s)] for s in [(1, 1, 1), (2, 1, 3), (1, 0, 2)]]),
        ("Pad", [[ints(*s)] for s in [(0, 0, 0, 0, 0, 0), (1, -2, 3, 0, 5, -1)]]),
        (
            "Slice",
            [
                [ints(*s), ints(*e)]
                for s, e in [((0, 0), (LAST, 3)), ((-4, 30), (-1, 40)), ((5, -99), (2, -2))]
            ],
        ),
    ],
)
def test_fed_lengths_compile_once(operator, fed):
    proto, _ = single(operator, X, *fed[0], fed=9)
    feeds = ({f"x{i}": x for i, x in enumerate([X, *each])} for each in fed)
    assert assert_matches_onnx_runtime(proto, *feeds).stats.compilations == 1


def test_every_slice_of_a_free_length():
    text = """g (float[N] x, int64[1] a, int64[1] b, int64[1] s) => (y) <int64[1] z = {0}> {
        y = Slice(x, a, b, z, s)
    }"""
    compiled, bounds = ng.compile(parsed(text)), [-LAST - 1, -9, -3, -1, 0, 1, 4, 9, LAST]
    for n, start, end, step in itertools.product((0, 1, 5), bounds, bounds, (1, 2, -1, -3, LAST, -LAST)):
        x = floats(n)
        assert_same(compiled(x, [start], [end], [step]), [x[max(start, -n) : end : step]])
    assert compiled.stats.compilations == 1
    with pytest.raises(ng.NGraphError, match="a step cannot be 0"):
        compiled(floats(3), [0], [2], [0])


@pytest.mark.on_devices
def test_measured_lengths_broadcast_in_every_way():
    text = """g (int64[2] s, int64[2] t, float[N] v) => (y) {
        a = Expand(v, s) b = ConstantOfShape(t) y = Sub(a, b)
    }"""
    lengths = [((3, 1), (1, 5), 5), ((1, 4), (2, 1), 1), ((0, 1), (1, 1), 19), ((2, 7), (2, 7), 7)]
    feeds = ({"s": ints(*s), "t": ints(*t), "v": floats(n)} for s, t, n in lengths)
    compiled = assert_matches_onnx_runtime(parsed(text), *feeds)
    assert compiled.stats.compilations == 1
    with pytest.raises(ng.NGraphError, match="do not broadcast"):
        compiled([2, 1], [3, 1], floats(4))


@pytest.mark.parametrize(
    "shape, message", [((-1, 2), "negative"), ((2**40, 2**40), "too many"), ((2**22, 2**22), "memory")]
)
def test_a_fed_shape_that_cannot_be_is_an_error(shape, message):
    compiled = ng.compile(parsed("g (int64[2] s) => (y) { y = ConstantOfShape(s) }"))
    with pytest.raises(ng.NGraphError, match=message):
        compiled(shape)
    assert compiled([2, 3])[0].shape == (2, 3)


def test_fed_axes_are_compiled_for_in_a_bounded_cache(capsys, monkeypatch):
    monkeypatch.setenv("NGRAPH_DEBUG", "1")
    compiled = ng.compile(parsed("g (float[N, 3, 2] x, int64[K] axes) => (y) { y = ReduceSum(x, axes) }"))
    for n, axes in itertools.product((2, 19), [(0,), (1, -1)]):
        assert_same(compiled(floats(n, 3, 2), axes), [floats(n, 3, 2).sum(axes, keepdims=True)])
    assert compiled.stats.compilations == 2
    assert (
        "because <onnx model>: node 'y' (ReduceSum): it needs to know the values of 'axes'"
        in capsys.readouterr().err
    )
    for axes in itertools.product(range(3), range(-3, 0)):
        compiled(floats(2, 3, 2), axes)
    assert len(compiled._specialized) == MAX_SPECIALIZATIONS


def test_lengths_with_different_names_that_must_be_equal_become_one():
    proto = model([node("Add", "a b")], {"a": ["unk1", "unk2", 8], "b": ["unk3", "unk4", 8]})
    assert "unk3" not in str(ng.load(proto)).replace('"', "")
    feeds = [
        {"a": floats(n, 3, 8), "b": floats(m, 3, 8)} for n, m in [(2, 2), (1, 1), (2, 1), (19, 1), (7, 1)]
    ]
    assert assert_matches_onnx_runtime(proto, *feeds).stats.compilations == 2


def test_a_broadcast_is_checked_even_if_only_its_shape_is_used():
    proto = model([node("Add", "a b", "c"), node("Shape", "c")], {"a": ["N"], "b": ["M"]})
    assert_matches_onnx_runtime(
        proto, *({"a": floats(n), "b": floats(m)} for n, m in [(1, 5), (5, 1), (3, 3)])
    )


def test_a_model_with_a_fed_shape_joins_a_graph_twice():
    loaded = ng.load(parsed("g (float[12] x, int64[2] s) => (y) { y = Reshape(x, s) }"))
    x, shapes = (
        ng.placeholder(ng.make_axis(12)),
        [ng.placeholder(ng.make_axis(2), np.int64) for _ in range(2)],
    )
    results = [ng.tanh(loaded(x, shape)[0]) for shape in shapes]
    run = ng.transformers.make_transformer().computation(results, x, *shapes)
    want = np.tanh(floats(12))
    assert_same(run(floats(12), [3, 4], [-1, 2]), [want.reshape(3, 4), want.reshape(6, 2)])


class ShapeProgram:
    """A random chain of the ops that exporters write around shapes, on three dynamic dimensions."""

    def __init__(self, seed):
        self.random, self.nodes, self.stored = random.Random(seed), [], {}
        self.numbers = [self.length("x") for _ in range(3)]
        x = "x"
        for _ in range(self.random.randint(1, 4)):
            self.numbers += [self.number(), self.length(x)]
            x = self.random.choice(
                [self.slice, self.reshape, self.pad, self.add_range, self.tile, self.join]
            )(x)
        outputs = [x, self.op("Identity", self.number())]
        self.proto = model(self.nodes, {"x": ["A", "B", "C"], "fed": ints(0)}, self.stored, outputs)

    def op(self, operator, *inputs, **attributes):
        self.nodes.append(node(operator, " ".join(inputs), name := f"t{len(self.nodes)}", **attributes))
        return name

    def constant(self, *values, dtype=np.int64):
        self.stored[name := f"c{len(self.stored)}"] = np.array(values, dtype)
        return name

    def length(self, x, axis=None):
        return self.op(
            "Gather", self.op("Shape", x), self.constant(self.random.randrange(3) if axis is None else axis)
        )

    def operand(self):
        chance = self.random.random()
        return (
            "fed"
            if chance < 0.08
            else self.constant(self.random.randint(-3, 4))
            if chance < 0.45
            else self.random.choice(self.numbers)
        )

    def number(self):
        a, b, pick = self.operand(), self.operand(), self.random.choice
        kind = pick(["Add", "Sub", "Mul", "Min", "Max", "Div", "Mod", "Where", "Scale", "Abs"])
        if kind in ("Div", "Mod"):
            return self.op(
                kind, a, pick([self.constant(2), self.constant(-3), self.op("Max", b, self.constant(1))])
            )
        if kind == "Where":
            return self.op(
                kind, self.op(pick(["Less", "Equal", "GreaterOrEqual"]), a, b), self.operand(), self.operand()
            )
        if kind == "Scale":
            scaled = self.op(
                "Mul", self.op("Cast", a, to=1), self.constant(pick([2, 0.7, -1.5]), dtype=np.float32)
            )
            return self.op("Cast", self.op(pick(["Floor", "Ceil", "Identity"]), scaled), to=7)
        return self.op(kind, a) if kind == "Abs" else self.op(kind, a, b)

    def small(self):
        return self.op("Min", self.op("Abs", self.operand()), self.constant(3))

    def at(self, axis, value, others):
        return self.op("Concat", *(value if i == axis else self.constant(others) for i in range(3)), axis=0)

    def slice(self, x):
        step = self.random.choice([1, 1, 2, -1, -2])
        end = self.random.choice([self.operand(), self.constant(LAST if step > 0 else -LAST)])
        return self.op(
            "Slice", x, self.operand(), end, self.constant(self.random.randrange(3)), self.constant(step)
        )

    def reshape(self, x):
        a, b, c = (self.length(x, axis) for axis in range(3))
        shapes = [
            (c, a, b),
            (self.op("Mul", a, b), self.constant(1), c),
            (self.constant(-1), self.op("Max", b, self.constant(1)), self.constant(1)),
        ]
        return self.op(
            "Reshape",
            x,
            self.op("Concat", *self.random.choice(shapes), axis=0),
            allowzero=self.random.randrange(2),
        )

    def pad(self, x):
        axis = self.random.randrange(3)
        return self.op(
            "Pad", x, self.op("Concat", *(self.at(axis, self.small(), 0) for _ in range(2)), axis=0)
        )

    def add_range(self, x):
        limit = self.random.choice([self.length(x, 2), self.length(x, 2), self.operand()])
        scalars = (
            self.op("Squeeze", n, self.constant(0)) for n in (self.constant(0), limit, self.constant(1))
        )
        return self.op("Add", x, self.op("Cast", self.op("Range", *scalars), to=1))

    def tile(self, x):
        return self.op("Tile", x, self.at(self.random.randrange(3), self.small(), 1))

    def join(self, x):
        return self.op("Concat", x, self.op("Neg", x), axis=self.random.randrange(3))


def check_shape_program(seed, device):
    """Wherever ONNX Runtime has an answer. Returns how many it had."""
    proto, compiled, answers = ShapeProgram(seed).proto, None, 0
    for shape, fed in [((3, 4, 5), 2), ((1, 1, 1), 1), ((2, 9, 1), -1), ((5, 0, 2), 0), ((7, 2, 6), 3)]:
        feed = {"x": floats(*shape), "fed": ints(fed)}
        try:
            expected = onnx_runtime(proto, feed)
        except Exception:  # Its errors have no base class of their own.
            continue
        compiled, answers = compiled or ng.compile(proto, device=device), answers + 1
        assert_same(compiled(**feed), expected)
    return answers


@pytest.mark.parametrize("device_name, seeds", [("reference", range(150)), ("cpu", range(150, 165))])
def test_random_shape_arithmetic(device_name, seeds):
    assert sum(check_shape_program(seed, device_name) for seed in seeds) > 3 * len(seeds)


def test_a_division_that_is_made_to_round_down():
    text = """g (float[N] x) => (y) {
        four = Constant<value_ints = [4]>() n = Shape(x) less = Neg(n) rest = Mod(less, four)
        whole = Sub(less, rest) down = Div(whole, four) up = Neg(down) y = ConstantOfShape(up)
    }"""
    compiled = ng.compile(parsed(text))
    assert [len(compiled(floats(n))[0]) for n in (1, 4, 7, 9)] == [1, 1, 2, 3]
    assert compiled.stats.compilations == 1
