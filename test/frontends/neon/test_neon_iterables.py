"""Training, evaluating and resuming on iterables that are not neon's own."""

import gc
import json

import numpy as np
import pytest

import ngraph as ng
from ngraph.frontends import neon

PAIRS = [(np.array([n, n + 1.0]) / 5, np.array([n, 1.0])) for n in range(5)]


class Shuffled:
    """An iterable with a length, whose order in each pass depends on all that was read before."""

    def __init__(self):
        self.random = np.random.default_rng(0)

    def __len__(self):
        return len(PAIRS)

    def __iter__(self):
        left = list(PAIRS)
        while left:
            yield left.pop(self.random.integers(len(left)))


class Fit:
    """A one-weight model, whose inputs include one that no output needs."""

    def __init__(self):
        self.transformer = ng.transformers.make_transformer_factory("reference")()
        batch = ng.make_axis(2, "N")
        inputs = {key: ng.placeholder([batch]) for key in "xy"} | {"iteration": ng.placeholder((), np.int64)}
        self.w = ng.variable(())
        cost = ng.square(self.w * inputs["x"] - inputs["y"])
        update = ng.sequential([neon.GradientDescentMomentum(0.1)(cost), ng.mean(cost, out_axes=())])
        self.step = neon.make_bound_computation(self.transformer, {"batch_cost": update}, inputs)
        self.evaluate = neon.make_bound_computation(self.transformer, {"y": inputs["y"]}, inputs)

    def run(self, passes, path, stop=None):
        """Train on each of some iterables with a log and a checkpoint, and return the steps taken."""
        steps = []
        log = path.with_suffix(".log")
        held_out = (pair for pair in PAIRS)
        callbacks = [
            *neon.make_default_callbacks(None, log, 3, self.step, None, held_out, self.evaluate, False),
            neon.Checkpoint(self.transformer, self.step, path, 3),
            lambda n, _: 1 / 0 if n == stop else steps.append(n),
        ]
        for batches in passes:
            neon.loop_train(batches, self.step, callbacks)
        return steps

    def weight(self):
        return self.transformer.get_tensor_view_value(self.w)


def three_passes(kind):
    shuffled = Shuffled()
    if kind == "generators":
        return (({"y": y, "x": x} for x, y in shuffled) for _ in range(3))
    return [shuffled if kind == "shuffled" else [list(pair) for pair in PAIRS]] * 3


def descend(pairs):
    w = 0
    for x, y in pairs:
        w -= 0.1 * np.mean(2 * (w * x - y) * x)
    return w


@pytest.mark.parametrize(("stop", "first"), [(4, 4), (7, 7), (10, 10), (11, 11)])
@pytest.mark.parametrize("kind", ["list", "shuffled", "generators"])
def test_a_restarted_program_ends_with_the_same_bits(tmp_path, kind, stop, first):
    whole = Fit()
    whole.run(three_passes(kind), tmp_path / "whole")
    pairs = [pair for each in three_passes("list" if kind == "list" else "shuffled") for pair in each]
    assert whole.weight() == pytest.approx(descend(pairs), rel=1e-5)
    rows = map(json.loads, (tmp_path / "whole.log").read_text().splitlines())
    evaluated = {row["iteration"]: row["eval_y"] for row in rows if "eval_y" in row}
    assert evaluated == dict.fromkeys([3, 5, 6, 9, 10, 12, 15], 1.5)

    with pytest.raises(ZeroDivisionError):
        Fit().run(three_passes(kind), tmp_path / "resumed", stop)
    if stop == 10 and kind != "generators":  # With a length, step 10 was known to be the last, and was saved.
        first = 11
    for expected in (range(first, 16), []):
        resumed = Fit()
        assert resumed.run(three_passes(kind), tmp_path / "resumed") == list(expected)
        assert resumed.weight() == whole.weight()
        assert (tmp_path / "resumed.log").read_text() == (tmp_path / "whole.log").read_text()


def test_a_generator_goes_on_after_an_error_but_cannot_go_back(tmp_path):
    fit = Fit()
    batches = iter(PAIRS)
    with pytest.raises(ZeroDivisionError):
        fit.run([batches], tmp_path / "state", stop=2)
    with pytest.raises(ZeroDivisionError):
        fit.run([batches], tmp_path / "state", stop=4)
    with pytest.raises(ng.NGraphError, match=r"after batch 3.* already given 4; make it anew"):
        fit.run([batches], tmp_path / "state")
    with pytest.raises(ng.NGraphError, match=r"after batch 3.* ends sooner"):
        fit.run([iter(PAIRS[:2])], tmp_path / "state")
    with pytest.raises(ng.NGraphError, match=r"'batches': 5.*'batches': None"):
        fit.run([PAIRS], tmp_path / "state")
    assert fit.run([iter(PAIRS)], tmp_path / "state") == [4, 5]
    assert fit.weight() == pytest.approx(descend(PAIRS), rel=1e-5)


@pytest.mark.parametrize(("saved_at", "expected"), [(2, [3, 4, 5]), (5, [1, 2, 3, 4, 5])])
def test_a_saver_keeps_the_position(tmp_path, saved_at, expected):
    old, new = Fit(), Fit()
    saver = neon.Saver()
    saver.setup_save(old.transformer, old.step, dataset=PAIRS)
    neon.loop_train(PAIRS, old.step, [lambda n, _: n == saved_at and saver.save(tmp_path / "state")])
    batches = list(PAIRS)
    restorer = neon.Saver()
    restorer.setup_restore(new.transformer, new.step, tmp_path / "state", dataset=batches)
    restorer.restore()
    del restorer  # The position must outlive it.
    gc.collect()
    steps = {}
    neon.loop_train(batches, new.step, [steps.__setitem__])
    assert list(steps) == expected
    assert new.weight() == pytest.approx(descend(PAIRS * (2 if saved_at == 5 else 1)), rel=1e-5)


def test_a_tuple_must_fit_a_bound_computation():
    with pytest.raises(ng.NGraphError, match=r"has 1 items, but the computation's inputs are \['x', 'y'\]"):
        neon.loop_train([PAIRS[0][:1]], Fit().step, [])
    with pytest.raises(ng.NGraphError, match="only a bound computation can name"):
        neon.loop_eval(PAIRS, dict)
