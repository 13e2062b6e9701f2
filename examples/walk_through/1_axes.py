"""Axes: tensors are matched by the names of their axes, never by their order."""

import numpy as np

import ngraph as ng

N = ng.make_axis(name="N")  # The batch axis is dynamic: it has no length, so each call sets one.
H, W = ng.make_axis(2, "H"), ng.make_axis(3, "W")

image = ng.placeholder([N, H, W]).named("image")
gain = ng.constant([[1, 10], [2, 20], [3, 30]], [W, H])  # The order of its axes does not matter.
scaled = image * gain
print("scaled has the axes", scaled.axes)

# A reduction keeps the batch axis unless it is told otherwise, and a dot sums over the shared axes.
totals = ng.sum(scaled)
totals_by_dot = ng.dot(image, gain)
by_column = ng.sum(scaled, out_axes=[W])

with ng.transformers.make_transformer() as transformer:
    compute = transformer.computation([totals, totals_by_dot, by_column], image)
    for batch in (1, 4):  # One compilation serves both.
        print(f"batch of {batch}:", *compute(np.ones((batch, 2, 3))))

# A mistake is reported where it is made, before anything runs.
try:
    image + ng.constant(0, [ng.make_axis(5, "W")]).named("bias")
except ng.UnmatchedAxesError as error:
    print(error)
