"""A seeded generator of axes-level programs, with awkward, zero and run-time lengths."""

import random

import numpy as np
from graphs import Graph
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, LiteralAttr, NameAttr, NamesAttr
from ngraph.dialects.tensor_axes import type_of
from ngraph.support.lengths import maximum, product, symbol, typical

LENGTHS = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 24, 32, 33, 48, 70]
NAMES = list("ABCDEFGH")
MAX_SIZE = 60_000


class RandomGraph(Graph):
    def __init__(self, seed):
        super().__init__(seed)
        self.choose = random.Random(seed)
        self.dtype = self.choose.choice([np.float32] * 4 + [np.float64] * 3 + [np.int32, np.int64, np.int8])
        self.has_while = False
        lengths = self.fresh(self.choose.randint(1, 4))
        if self.choose.random() < 0.35:
            for name in self.choose.sample(list(lengths), min(len(lengths), self.choose.randint(1, 2))):
                lengths[name] = symbol(self.choose.choice("NM"))
        self.pool = [self.input(self.dtype, **lengths)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_binary, self.step_unary, self.step_dot, self.step_conv]
        for _ in range(self.choose.randint(2, 12)):
            x = self.pool[-1] if self.choose.random() < 0.75 else self.choose.choice(self.pool)
            try:
                y = self.choose.choice(steps)(x, type_of(x).lengths)
            except (VerifyException, IndexError):  # The step does not suit this value.
                continue
            if typical(type_of(y).size) <= MAX_SIZE and len(type_of(y).names) <= 5:
                self.pool.append(y)
        self.results = [self.pool[-1], *self.choose.choices(self.pool, k=self.choose.choice([0, 0, 1, 2]))]
        # Only in f64, where rounding does not decide which of two elements is the greater.
        if self.dtype == np.float64 and not self.has_while:
            y = self.pool[-1]
            seed = self.input(self.dtype, **type_of(y).lengths)
            floats = [x for x in (*self.pool, *self.block.args) if type_of(x).dtype == self.dtype]
            self.results += [self.make(axes.GradOp, [y, seed, x]) for x in self.choose.choices(floats, k=2)]

    def fresh(self, count, taken=()):
        names = self.choose.sample([name for name in NAMES if name not in taken], count)
        lengths = LENGTHS if count < 3 else LENGTHS[:11]
        return {name: 0 if self.choose.random() < 0.01 else self.choose.choice(lengths) for name in names}

    def some(self, lengths, least=0):
        if len(lengths) < least:
            raise IndexError
        return self.choose.sample(list(lengths), self.choose.randint(least, len(lengths)))

    def operand(self, lengths, dtype=None):
        lengths = {name: lengths[name] for name in self.choose.sample(list(lengths), len(lengths))}
        if typical(product(lengths.values())) > 4 * MAX_SIZE:
            raise IndexError
        is_fixed = all(isinstance(length, int) for length in lengths.values())
        return (self.weight if is_fixed and self.choose.random() < 0.5 else self.input)(
            dtype or self.dtype, **lengths
        )

    def step_unary(self, x, lengths):
        return self.apply(self.choose.choice(["tanh", "sigmoid", "erf", "relu", "neg", "abs"]), x)

    def step_binary(self, x, lengths):
        other = self.choose.choice([*self.pool, 2, None, None, None])
        if other is None:
            other = self.operand({name: lengths[name] for name in self.some(lengths)})
        elif other != 2 and any(lengths.get(name, n) != n for name, n in type_of(other).data.axes):
            raise IndexError
        return self.apply(
            self.choose.choice(["add", "sub", "mul", "max", "min"]), *self.choose.sample([x, other], 2)
        )

    def step_where(self, x, lengths):
        return self.apply(
            "where", self.operand({name: lengths[name] for name in self.some(lengths)}, np.bool_), x, 1
        )

    def step_iota(self, x, lengths):
        along = NameAttr(self.choose.choice(list(lengths)))
        return self.apply("add", x, self.make(axes.IotaOp, [], type_of(x), along=along))

    def step_reduce(self, x, lengths):
        return self.bounded(
            self.reduce(self.choose.choice(["sum", "sum", "max", "min"]), x, self.some(lengths))
        )

    def bounded(self, x):
        """Infinities from empty reductions would turn to NaN in an order that is not defined."""
        return self.apply("min", self.apply("max", x, -100), 100)

    def step_softmax(self, x, lengths):
        return self.make(axes.SoftmaxOp, [x], over=NamesAttr(tuple(self.some(lengths, 1))))

    def step_normalize(self, x, lengths):
        epsilon = LiteralAttr.of(0.5, np.dtype(np.float32))
        return self.make(axes.NormalizeOp, [x], over=NamesAttr(tuple(self.some(lengths, 1))), epsilon=epsilon)

    def step_dot(self, x, lengths):
        shared = self.some(lengths)[:3]
        other = self.operand(
            {name: lengths[name] for name in shared} | self.fresh(self.choose.randint(0, 2), lengths)
        )
        return self.dot(*self.choose.sample([x, other], 2), self.some(shared))

    def windows(self, lengths):
        along = self.some(lengths, 1)[:2]
        pick = self.choose.choice
        return [
            axes.Window(
                Axis(taps, pick([1, 2, 3])),
                name,
                pick([1, 1, 2]),
                pick([1, 1, 2]),
                pick([0, 1]),
                pick([0, 1, 2]),
            )
            for taps, name in zip("RS", along, strict=False)
        ]

    def step_conv(self, x, lengths):
        windows = self.windows(lengths)
        shared = self.some([name for name in lengths if all(name != window.along for window in windows)])
        own = dict(window.taps for window in windows) | self.fresh(self.choose.choice([0, 1, 1, 1]), lengths)
        filter = self.operand({name: lengths[name] for name in shared} | own)
        over = NamesAttr(tuple(self.some(shared)))
        return self.make(axes.ConvOp, [x, filter], over=over, windows=axes.WindowsAttr(tuple(windows)))

    def step_pool(self, x, lengths):
        kind = NameAttr(self.choose.choice(["max", "sum"]))
        return self.bounded(
            self.make(axes.PoolOp, [x], kind=kind, windows=axes.WindowsAttr(tuple(self.windows(lengths))))
        )

    def step_reorder(self, x, lengths):
        return self.reorder(x, self.choose.sample(list(lengths), len(lengths)))

    def step_rename(self, x, lengths):
        return self.rename(x, dict(zip(lengths, self.choose.sample(NAMES, len(lengths)), strict=True)))

    def step_broadcast(self, x, lengths):
        return self.broadcast(x, lengths | self.fresh(1, lengths))

    def step_merge(self, x, lengths):
        return self.merge(x, self.some(lengths), *self.fresh(1, lengths))

    def step_split(self, x, lengths):
        name, length = self.choose.choice([item for item in lengths.items() if isinstance(item[1], int)])
        factor = self.choose.choice([n for n in range(1, length + 1) if length % n == 0])
        return self.split(x, name, dict(zip(self.fresh(2, lengths), (factor, length // factor), strict=True)))

    def step_slice(self, x, lengths):
        name, length = self.choose.choice(list(lengths.items()))
        step, skip = self.choose.choice([1, 1, 2, 3, -1, -2]), self.choose.choice([0, 1, 2])
        count = maximum((length - skip + abs(step) - 1) // abs(step), 0)
        return self.slice(x, name, skip if step > 0 else length - 1 - skip, count, step)

    def step_pad(self, x, lengths):
        pick = self.choose.choice
        return self.pad(x, pick(list(lengths)), pick([0, 1, 3]), pick([0, 2]), pick([0, 0, 1]))

    def step_concat(self, x, lengths):
        name = self.choose.choice(list(lengths))
        parts = [x, self.operand(lengths | {name: self.choose.choice(LENGTHS)}), self.apply("neg", x)]
        return self.make(
            axes.ConcatOp, self.choose.sample(parts, self.choose.randint(2, 3)), along=NameAttr(name)
        )

    def step_scatter(self, x, lengths):
        gather = self.step_gather(x, lengths).owner
        return self.scatter_add(x, self.apply("neg", gather.result), gather.chosen)

    def step_sort(self, x, lengths):
        along = self.choose.choice(list(lengths))
        return self.gather(x, {along: self.make(axes.ArgsortOp, [x], along=NameAttr(along))})

    def step_scan(self, x, lengths):
        steps = Axis(*self.choose.choice(list(lengths.items())))
        others = {name: length for name, length in lengths.items() if name != steps.name}
        start, outer = self.operand(others), self.operand({name: others[name] for name in self.some(others)})

        def step(carried, read):
            mixed = self.apply(
                "sub", read[0], self.apply("mul", self.apply("min", self.apply("abs", carried[0]), 1), outer)
            )
            return [mixed, carried[0], self.choose.choice([mixed, *carried, *read])]

        return self.choose.choice(self.scan(steps, [start, start], [x], step, self.choose.random() < 0.5))

    def step_branch(self, x, lengths):
        flipped = self.choose.choice(list(lengths))
        return self.branch(
            self.input(np.bool_), lambda: [self.flip(x, flipped)], lambda: [self.apply("add", x, x)]
        )[0]

    def step_while(self, x, lengths):
        flipped, self.has_while = self.choose.choice(list(lengths)), True

        def step(carried):
            count = self.apply("add", carried[0], 1)
            return [self.apply("less", count, 2), count, self.apply("sub", self.flip(carried[1], flipped), x)]

        return self.while_loop(self.input(np.bool_), [self.input(np.int32), x], step)[1]

    def step_gather(self, x, lengths):
        # The generated indices run from -2 to 2.
        name = self.choose.choice([name for name, n in lengths.items() if isinstance(n, int) and n >= 3])
        shared = {other: lengths[other] for other in self.some(lengths) if other != name}
        indices = self.operand(
            shared | self.fresh(self.choose.randint(0, 1), lengths), self.choose.choice([np.int32, np.int64])
        )
        return self.make(axes.GatherOp, [x, indices], along=NamesAttr((name,)))
