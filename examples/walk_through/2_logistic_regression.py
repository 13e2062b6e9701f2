"""Logistic regression: variables, a gradient, and a training step that is one native call."""

import numpy as np

import ngraph as ng

N, F = ng.make_axis(name="N"), ng.make_axis(4, "F")
x, label = ng.placeholder([N, F]), ng.placeholder([N])
weights = ng.variable([F], initial_value=0)
bias = ng.variable((), initial_value=0)

probability = ng.sigmoid(ng.dot(x, weights) + bias)
loss = ng.mean(ng.cross_entropy_binary(probability, label), out_axes=())
# In a doall, every gradient is taken before any variable changes.
update = ng.doall([ng.assign(v, v - 0.5 * ng.deriv(loss, v)) for v in loss.variables()])
accuracy = ng.mean(ng.equal(probability > 0.5, label), out_axes=())

random = np.random.default_rng(0)
centre = random.standard_normal(4) * 2


def samples(count):
    """Return points and their labels. The two classes are clouds on either side of the origin."""
    labels = random.integers(0, 2, count)
    return random.standard_normal((count, 4)) + np.outer(2 * labels - 1, centre), labels


with ng.transformers.make_transformer() as transformer:
    train = transformer.computation(ng.sequential([update, loss]), x, label)
    evaluate = transformer.computation(accuracy, x, label)  # It shares the variables.
    for step in range(201):
        cost = train(*samples(128))
        if step % 50 == 0:
            print(f"step {step:3}: loss {cost:.4f}")
    print(f"accuracy {evaluate(*samples(10_000)):.1%}")
