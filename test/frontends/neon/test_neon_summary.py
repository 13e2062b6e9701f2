"""The table that `neon.summary` makes."""

import pytest

import ngraph as ng
from ngraph.frontends import neon

N, REC = ng.make_axis(name="N"), ng.make_axis(5, "REC")


class Block(neon.Layer):
    """A user's layer with a variable of its own, which does not call `Layer.__init__`."""

    def __init__(self, inner):
        self.inner = inner
        self.gain = ng.variable(())

    def __call__(self, x):
        return self.inner(x) * self.gain


def test_layers_axes_and_shared_weights():
    shared = neon.Affine(0, axes=ng.make_axis(40, "F"), batch_norm=True, name="twice")
    model = neon.Sequential(
        [neon.LookupTable(100, 40, 0, update=False), shared, Block(shared), neon.GRU(2, 0)]
    )
    assert neon.summary(model, ng.placeholder([N, REC])).splitlines() == [
        "Layer               Output                 Parameters  Untrained",
        "----------------------------------------------------------------",
        "Sequential          (2, REC: 5, N: ?)",
        "  LookupTable       (40, N: ?, REC: 5)                     4,000",
        "  Affine 'twice'    (F: 40, N: ?, REC: 5)       1,680         80",
        "  Block             (F: 40, N: ?, REC: 5)           1",
        "    Affine 'twice'  (F: 40, N: ?, REC: 5)      shared     shared",
        "  GRU               (2, REC: 5, N: ?)             260",
        "----------------------------------------------------------------",
        "Total                                           1,941      4,080",
    ]


def test_a_function_counts_only_what_lies_after_its_inputs():
    features = ng.make_axis(4, "F")
    x = neon.Linear(0, axes=features)(ng.placeholder([N, REC, features]))
    rnn = neon.BiRNN(3, 0, reset_cells=False)
    table = neon.summary(lambda a, b: rnn(a + b), ng.constant(0, [ng.make_axis(2, "N"), REC, features]), x)
    assert table.splitlines()[-1].split() == ["Total", str(2 * (3 * 4 + 3 * 3 + 3)), "0"]


def test_a_model_must_give_ops():
    with pytest.raises(ng.NGraphError, match="must return an op"):
        neon.summary(lambda x: None, ng.placeholder([N]))
