"""Checks many results of the graph API in one compilation: values by NumPy, gradients by differences."""

import ml_dtypes
import numpy as np

import ngraph as ng

BF16 = np.dtype(ml_dtypes.bfloat16)
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-11}
LENGTHS = {"A": 2, "B": 3, "C": 4, "N": 5, "REC": 3}
SIZINGS = ["fixed", "set later", "unset"]


def names(spelled):
    """Axes are spelled "ABN", or "REC N" where a name is longer."""
    return tuple(spelled.split() if " " in spelled else spelled)


class Checks:
    """Collects inputs and expectations, and runs them on the CPU at the end of a `with` block.

    `sizing` says when the axes get their lengths: at once, after the graph is built, or from the call.
    """

    def __init__(self, dtype=np.float32, sizing="fixed", **lengths):
        self.dtype, self.sizing, self.lengths = dtype, sizing, LENGTHS | lengths
        self.random = np.random.default_rng(0)
        self._axes = {
            name: ng.make_axis(length if sizing == "fixed" else None, name)
            for name, length in self.lengths.items()
        }
        self._inputs, self._values, self._gradients = {}, [], []

    def axes(self, spelled):
        return ng.make_axes(self._axes[name] for name in names(spelled))

    def input(self, axes, values=None, dtype=None, low=-2, high=2):
        """A placeholder, and the array that it will be given."""
        axes = self.axes(axes) if isinstance(axes, str) else ng.make_axes(axes)
        if values is None:
            values = self.random.uniform(low, high, [a.length or self.lengths[a.name] for a in axes])
        op = ng.placeholder(axes, dtype or self.dtype)
        self._inputs[op] = np.array(values).astype(op.dtype)
        return op, self._inputs[op].copy()

    def expect(self, op, axes, values, dtype=None):
        """The op has these axes in this order, and these values. The type is the checks' own by default."""
        assert op.axes.names == (names(axes) if isinstance(axes, str) else tuple(axes)), op
        assert op.dtype == (dtype or self.dtype), op
        self._values.append((op, np.array(values)))

    def gradients(self, y, order=1):
        """y's gradient by each f64 input behind it agrees with central differences, and so on to an order."""
        assert order == 1 or y.axes.size is not None
        weights = self._weights(y)
        for x in y.placeholders():
            if x.dtype == np.float64:
                gradient = ng.deriv(y, x, weights)
                assert gradient.axes == x.axes
                self._gradients.append((y, weights, x, gradient))
                if order > 1:
                    self.gradients(gradient, order - 1)

    def _weights(self, y):
        """Where y's lengths are not known yet, its own values stand in for random ones."""
        if y.axes.size is None:
            return ng.cos(ng.stop_gradient(y))
        return ng.constant(self.random.uniform(-1, 1, y.axes.lengths), y.axes, np.float64)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure is None:
            self._run()

    def _run(self):
        if self.sizing == "set later":
            for name, axis in self._axes.items():
                axis.length = self.lengths[name]
        results = [op for op, _ in self._values]
        results += [op for y, weights, _, gradient in self._gradients for op in (y, weights, gradient)]
        results = list(dict.fromkeys(results))
        with ng.transformers.make_transformer_factory("cpu")() as transformer:
            compiled = transformer.computation(results, *self._inputs)

            def call():
                return dict(zip(results, compiled(*self._inputs.values()), strict=True))

            found = call()
            for op, expected in self._values:
                self._compare(op, found[op], expected)
            for x in dict.fromkeys(x for _, _, x, _ in self._gradients):
                self._differences(x, call, found)

    def _compare(self, op, found, expected):
        message = f"{op!r}, made at {op._place}"
        assert (found.dtype, found.shape) == (op.dtype, expected.shape), message
        assert self.sizing == "unset" or op.axes.lengths == found.shape, message
        if tolerance := TOLERANCES.get(op.dtype.name):
            pair = found.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance, err_msg=message)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=message)

    def _differences(self, x, call, found, step=1e-6):
        values, cases = self._inputs[x], [case for case in self._gradients if case[2] is x]
        slopes = np.zeros((len(cases), *values.shape))
        for index in np.ndindex(values.shape):
            centre = values[index]
            for side in (1, -1):
                values[index] = centre + side * step
                moved = call()
                slopes[:, *index] += [side * np.sum(moved[y] * found[w]) / (2 * step) for y, w, *_ in cases]
            values[index] = centre
        for (y, *_, gradient), slope in zip(cases, slopes, strict=True):
            message = f"{y!r} by {x!r}, asked for at {gradient._place}"
            np.testing.assert_allclose(
                found[gradient], slope, rtol=1e-5, atol=1e-6, equal_nan=False, err_msg=message, strict=True
            )
