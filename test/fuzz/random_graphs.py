"""A seeded generator of axes-level programs: steps and motifs in a row, then gradients and updates."""

from contextlib import suppress
from functools import partial

import numpy as np
import random_steps as steps
from random_builder import DTYPES, MAX_OPERAND, RandomBuilder, Unsuitable, is_float, largest, require
from random_motifs import MOTIFS
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.functions import UPDATES
from ngraph.dialects.symbolic.lengths import evaluate, product, symbol
from ngraph.runtime.program import Program

MAX_SIZE = 40_000
"""The most elements in an op's result."""
ENOUGH_OPS = 22
"""The size at which a program stops growing, to keep compiling quick and its error bounds narrow."""
COMMON = [*steps.STEPS, *MOTIFS, steps.elementwise, steps.arithmetic, steps.reduce, steps.dot, steps.conv]
FEATURED = [*steps.STEPS, *MOTIFS, *(partial(steps.elementwise, function=name) for name in steps.FUNCTIONS)]
"""The steps of which each program features one. The seeds take them in turn, so a short run meets all."""


def _is_usable(op):
    """Tell whether an op is small and valid in every call. A window may fail to fit, to test refusals."""
    slacks = [c.slack for c in op.all_requirements() if "does not fit" not in c.message]
    limit = MAX_SIZE if op.operands else MAX_OPERAND
    return all(largest(-slack) <= 0 for slack in slacks) and all(
        largest(type.size) <= limit and len(type.names) <= 6 for type in op.result_types
    )


class RandomGraph(RandomBuilder):
    """The random program of one seed."""

    def __init__(self, seed):
        super().__init__(seed)
        self.taken = []
        """The steps that were applied."""
        self.updates = {}
        """The new value of each variable that is written."""
        lengths = self.fresh(self.pick([1, 2, 2, 3, 3, 4]))
        while largest(product(lengths.values())) > MAX_SIZE // 8:
            lengths.popitem()
        featured = FEATURED[seed % len(FEATURED)]
        if self.chance(0.3) or featured is steps.length:
            lengths |= {name: symbol(self.pick("NM")) for name in self.some(lengths, 1)[:2]}
        while largest(product(lengths.values())) > MAX_OPERAND:
            lengths.popitem()
        first = self.argument(lengths, self.pick(DTYPES))
        self.made.append(first)
        for _ in range(self.pick([0, 0, 1, 2])):
            self.grow(self.pick(steps.STEPS))
        for _ in range(5):
            if self.grow(featured):
                break
        for _ in range(self.choose.randint(1, 7)):
            if len(self.block.ops) < ENOUGH_OPS:
                self.grow(self.pick(COMMON))
        # A gradient, and now and then the gradient of that.
        if self.chance(0.25) and self.grow(steps.gradient) and len(self.block.ops) < ENOUGH_OPS:
            self.grow(self.pick([steps.gradient, steps.arithmetic, steps.reduce]))
        for variable in steps.ancestors([*self.made, *self.leaked]):
            if variable in self.variables and variable not in self.updates and len(self.updates) < 3:
                with suppress(Unsuitable, VerifyException):
                    self.update(variable)
        self.results = [
            self.made[-1],
            *self.leaked,
            *self.choose.choices(self.made, k=self.pick([0, 0, 0, 1])),
        ]
        for x in reversed(self.made):
            if x is not first and x not in steps.ancestors(self.results):
                self.results.append(x)

    def grow(self, step):
        """Apply a step to an earlier value, and tell whether it suited. If not, its ops are removed."""
        x = self.made[-1] if self.chance(0.8) else self.pick(self.made)
        ops, leaked = len(self.block.ops), len(self.leaked)
        try:
            y = step(self, x)
            require(all(map(_is_usable, list(self.block.ops)[ops:])))
        except (Unsuitable, VerifyException):
            del self.leaked[leaked:]
            for op in reversed(list(self.block.ops)[ops:]):
                self.block.erase_op(op, safe_erase=False)
            return False
        self.made.append(y)
        self.taken.append(step)
        return True

    def update(self, old):
        """Give a variable a new value, in one of the ways that make writing it in place hard."""
        lengths = old.type.lengths
        dtype = old.type.dtype
        y = self.made[-1]
        match self.pick(["descend", "add", "add", "replace", "flip", "transpose", "roll", "swap", "step"]):
            case "descend":
                require(is_float(old))
                new = self.apply("sub", old, self.apply("mul", *steps.gradients(self, y, [old]), 0.01))
            case "add":
                spare = [name for name, length in y.type.data.axes if lengths.get(name) != length]
                new = self.apply("add", old, self.cast(self.reduce("max", y, spare), dtype))
            case "replace":
                new = self.pick(x for x in (*self.made, *self.block.args) if x.type.lengths == lengths)
            case "flip":
                new = self.flip(old, self.axis(old).name)
            case "transpose":
                a, b = self.pick(
                    (a, b) for a in lengths for b in lengths if a < b and lengths[a] == lengths[b]
                )
                new = self.rename(old, {a: b, b: a})
            case "roll":
                along, length = self.axis(old)
                new = self.concat(
                    [self.slice(old, along, 1, length - 1), self.slice(old, along, 0, 1)], along
                )
            case "swap":
                new = self.variable(lengths, dtype)
                self.updates[new] = self.broadcast(old, new.type.lengths)
            case "step":
                new = self.pick([steps.scatter, steps.softmax, steps.branch, steps.while_loop])(self, old)
        if self.chance(0.4):
            new = self.apply("max", new, self.operand(lengths, new.type.dtype))
        require(new.type.lengths == lengths)
        self.updates[old] = new = self.sum_to_type(new, old.type)
        # The old value may be needed after the new one is known.
        self.leaked += self.pick([[], [], [old], [new], [self.apply("min", old, new)]])

    def program(self):
        """Finish the graph, and return its program with the variables' first values."""
        module = self.model(*self.results, *self.updates.values())._runtime_model.general.module
        marks = [{}] * len(self.results) + [{UPDATES: IntegerAttr(x.index, 64)} for x in self.updates]
        program = Program(module, self.weights, self._draw(self.variables, {}))
        program.function.res_attrs = ArrayAttr(map(DictionaryAttr, marks))
        return program

    def inputs(self, lengths):
        return self._draw([x for x in self.block.args if x not in self.variables], lengths)

    def _draw(self, arguments, lengths):
        return [
            np.array(lengths[self.counts[x]])
            if x in self.counts
            else self.fills[x]([evaluate(n, lengths) for n in x.type.shape])
            for x in arguments
        ]
