"""The choices that random programs are made from: lengths, operands, numbers and windows."""

import random
from functools import partial

import numpy as np
from graphs import Graph
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import evaluate, names, product, symbol
from ngraph.support.dtypes import BY_NAME, F32, F64, I32, kind_of

LENGTHS = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 24, 32, 33, 48, 70]
NAMES = list("ABCDEFGH")
DATA_DEPENDENT = ["?K", "?J"]
"""The symbols of data-dependent dimensions. Those of dynamic dimensions are ?N and ?M."""
CALLS = [
    dict(zip(["?N", "?M", *DATA_DEPENDENT], lengths, strict=True))
    for lengths in ((7, 19, 5, 3), (1, 33, 17, 9), (0, 2, 1, 18), (18, 1, 0, 2))
]
"""The value of each symbol in each call. Only a top-level `measure` gets the data-dependent ones."""
DTYPES = [F32] * 22 + [F64] * 6 + [I32] + list(BY_NAME.values())
"""The element types to pick from. Repeats make a choice likelier, here and in every other such list."""
MAX_OPERAND = 160_000
"""The most elements in an argument or a constant."""


class Unsuitable(Exception):
    """A step does not suit the value that it was given."""


def require(condition):
    """Abandon the current step unless a condition holds."""
    if not condition:
        raise Unsuitable


def largest(length):
    """Return the greatest value that a length has in any call."""
    return max(evaluate(length, call) for call in CALLS)


def is_static(lengths):
    return all(isinstance(length, int) for length in lengths.values())


def is_float(x):
    return kind_of(x.type.dtype) == "f"


def only(x, names):
    """Return the lengths of x's axes that have these names."""
    return {name: x.type.lengths[name] for name in names}


def others(x, names):
    """Return the lengths of x's axes that do not have these names."""
    return {name: length for name, length in x.type.data.axes if name not in names}


class RandomBuilder(Graph):
    """A builder of axes-level IR that makes random choices, all from one seed."""

    def __init__(self, seed):
        super().__init__(seed)
        self.choose = random.Random(seed)
        self.has_state = self.chance(0.25)
        self.has_specials = self.chance(0.04)
        """Whether values may be NaN or infinite."""
        self.made = []
        """The first argument, and then the result of each step."""
        self.leaked = []
        """The intermediate values that are also results of the program."""
        self.variables = []
        self.fills = {}
        """The function that makes each argument's values from a shape."""
        self.counts = {}
        """The symbol of each argument whose value becomes a data-dependent dimension."""

    def chance(self, probability):
        return self.choose.random() < probability

    def pick(self, options):
        """Return one of the options, or abandon the step if there are none."""
        options = list(options)
        require(options)
        return self.choose.choice(options)

    def shuffled(self, items):
        return self.choose.sample(list(items), len(items))

    def some(self, items, least=0):
        """Return at least `least` of the items, in a random order."""
        require(len(items) >= least)
        return self.choose.sample(list(items), self.choose.randint(least, len(items)))

    def axis(self, x):
        return self.pick(x.type.data.axes)

    def fresh(self, count, taken=()):
        """Return `count` axes as a dict of random lengths, with names that are not in `taken`."""
        unused = [name for name in NAMES if name not in taken]
        require(len(unused) >= count)
        lengths = LENGTHS if count < 3 else LENGTHS[:11]
        return {
            name: 0 if self.chance(0.01) else self.pick(lengths) for name in self.shuffled(unused)[:count]
        }

    def maybe_dynamic(self, length, name, probability=0.2):
        return symbol(name) if self.chance(probability) else length

    def window(self, taps, along):
        before = self.pick([0, 1])
        after = self.pick([0, 1, 2])
        size = self.pick([1, 2, 3])
        stride = self.pick([1, 1, 2])
        dilation = self.pick([1, 1, 2])
        return axes.Window(Axis(taps, size), along, stride, dilation, before, after)

    # Values.

    def number(self, dtype):
        if kind_of(dtype) == "f":
            return self.pick([0, 1, -1] if self.chance(0.15) else [2, 0.5, -0.25, 3, 0.1, -1.7, 6, 0.125])
        return np.array(self.pick([0, 1, -1, 2, 3, -3, 5, 6, 12, 100])).astype(dtype).item()

    def values(self, shape, dtype, style="plain", scale=1):
        """Return a random array. Its style is "plain", "positive", or "odd" for extremes, ties and zeros."""
        kind = kind_of(dtype)
        if kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if kind != "f":
            low, high = {"plain": (-3, 4), "positive": (1, 5), "odd": (-(2**63), 2**63)}[style]
            return self.between(low, high, shape, dtype)
        values = self.random.standard_normal(shape)
        if style == "positive":
            values = abs(values) + 0.5
        elif style == "odd":  # Ties, zeros and halves.
            values = np.round(values * 2) / 2
            if self.has_specials:
                specials = self.random.choice([np.nan, np.inf, -np.inf], shape)
                values = np.where(self.random.random(shape) < 0.02, specials, values)
        return np.asarray(values * scale).astype(dtype)

    def between(self, low, high, shape, dtype):
        return np.asarray(self.random.integers(low, high, shape)).astype(dtype)

    def fill(self, dtype, scale=1, positive=False):
        """Return a function from a shape to random values, in a style that is chosen now."""
        if positive:
            style = "positive"
        elif self.chance(0.7 if self.has_specials else 0.15):
            style = "odd"
        else:
            style = "plain"
        return partial(self.values, dtype=dtype, style=style, scale=scale)

    def _type(self, lengths, dtype):
        require(largest(product(lengths.values())) <= MAX_OPERAND)
        return axes.TensorType.of({name: lengths[name] for name in self.shuffled(lengths)}, dtype)

    def argument(self, lengths, dtype, fill=None):
        """Add an input or, in a program with state, often a variable. Its axes come in any order."""
        for name, length in lengths.items():
            if not names(length).isdisjoint(DATA_DEPENDENT):  # A caller cannot know it, and so gives enough.
                enough = self.argument(lengths | {name: max(largest(length), 0)}, dtype, fill)
                return self.slice(enough, name, 0, length)
        if self.has_state and is_static(lengths) and not fill and self.chance(0.4):
            return self.variable(lengths, dtype)
        x = self.block.insert_arg(self._type(lengths, dtype), len(self.block.args) - len(self.variables))
        self.fills[x] = fill or self.fill(dtype)
        return x

    def variable(self, lengths, dtype, fill=None):
        x = self.block.insert_arg(self._type(lengths, dtype), len(self.block.args))
        self.fills[x] = fill or self.fill(dtype)
        self.variables.append(x)
        return x

    def constant(self, lengths, dtype, fill=None):
        """Add a weight, an inline constant or a splat. Now and then it is an argument after all."""
        if not is_static(lengths) or self.chance(0.1):
            return self.argument(lengths, dtype, fill)
        if self.has_state and self.chance(0.25):
            return self.variable(lengths, dtype, fill)
        type = self._type(lengths, dtype)
        fill = fill or self.fill(dtype)
        if self.chance(0.06):
            return self.full(fill([]), type)
        if 0 < type.size <= axes.INLINE_ELEMENTS and self.chance(0.5):
            return self.insert(axes.ConstantOp.of(fill(type.shape), type))
        weight = self.weight(dtype, **type.lengths)
        self.weights[weight.owner.key.data] = fill(type.shape)
        return weight

    def operand(self, lengths, dtype, fill=None):
        return self.pick([self.argument, self.constant])(lengths, dtype, fill)

    def filter(self, summed, kept, dtype, gain=1):
        """Add weights that keep the magnitude of what they multiply, when summed over `summed`."""
        scale = gain / max(largest(product(summed.values())), 1) ** 0.5
        return self.constant(summed | kept, dtype, self.fill(dtype, scale))

    def leak(self, x):
        """Return x, and now and then also make it a result, which a rewrite must not lose."""
        if self.chance(0.1) and x.owner in (self.block, *self.block.ops):
            self.leaked.append(x)
        return x

    def either_way(self, function, a, b):
        """Apply a function to two operands in a random order, avoiding an integer division by zero."""
        a, b = self.shuffled([a, b])
        dtype = (a if isinstance(a, SSAValue) else b).type.dtype
        if scalars.divides_integers(function, dtype):  # A zero would fail the call.
            b = self.nonzero(b)
        if scalars.may_invert_integers(function, dtype):
            a = self.nonzero(a)
        return self.leak(self.apply(function, a, b))

    def nonzero(self, x):
        """Return a value or a number with each zero replaced by 7."""
        return self.apply("where", self.apply("equal", x, 0), 7, x) if isinstance(x, SSAValue) else x or 7

    def floating(self, x):
        """Return x, cast to a random float type if it is not a float."""
        return x if is_float(x) else self.cast(x, self.pick(d for d in DTYPES if kind_of(d) == "f"))

    def activation(self, x):
        kinds = ["none", "relu", "relu", "clip"]
        if is_float(x):
            kinds += ["tanh", "sigmoid", "gelu"]
        match self.pick(kinds):
            case "none":
                return x
            case "clip":
                return self.apply("min", self.apply("max", x, 0), 6)
            case "gelu":
                return self.make(axes.GeluOp, [x], **self.pick([{}, {"approximate": UnitAttr()}]))
            case function:
                return self.apply(function, x)
