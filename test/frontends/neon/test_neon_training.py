"""Bound computations, the loops, their callbacks and the command line."""

import json
import sys

import numpy as np
import pytest

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.neon import ax

X = np.arange(10, dtype=np.float32)
DATA = {"x": {"data": X, "axes": ("batch",)}, "y": {"data": 2 * X, "axes": ("batch",)}}


@pytest.fixture(autouse=True)
def shared_state(monkeypatch):
    monkeypatch.setattr(ng.transformers, "_factory", ng.transformers.make_transformer_factory("reference"))
    yield
    ax.N.length = ax.REC.length = None
    ng.seed(None)


class Fit:
    """A one-weight model that learns y = 2 x, with its data and its computations."""

    def __init__(self, iterations, rate=0.01):
        self.transformer = ng.transformers.make_transformer()
        self.batches = neon.ArrayIterator(DATA, 4, iterations, shuffle=True)
        inputs = self.batches.make_placeholders()
        self.w = ng.variable((), initial_value=0)
        cost = ng.square(self.w * inputs["x"] - inputs["y"])
        step = ng.sequential([neon.GradientDescentMomentum(rate)(cost), ng.mean(cost, out_axes=())])
        self.train = neon.make_bound_computation(self.transformer, {"batch_cost": step}, inputs)
        self.evaluate = neon.make_bound_computation(self.transformer, {"error": cost}, inputs)

    def run(self, log=None, more=(), bar=False):
        callbacks = neon.make_default_callbacks(
            self.transformer,
            log,
            3,
            self.train,
            len(self.batches),
            neon.ArrayIterator(DATA, 4),
            self.evaluate,
            bar,
        )
        neon.loop_train(self.batches, self.train, [*callbacks, *more])

    def checkpoint(self, path):
        return neon.Checkpoint(self.transformer, self.train, path, 3)


def rows(log):
    return [json.loads(line, parse_constant=pytest.fail) for line in log.read_text().splitlines()]


def stop_at(last):
    """Return a callback that interrupts training after a given iteration."""

    def callback(iteration, metrics):
        if iteration == last:
            raise KeyboardInterrupt

    return callback


def test_a_bound_computation_takes_and_gives_dicts():
    inputs = neon.ArrayIterator(DATA, 2).make_placeholders(include_iteration=True)
    total = ng.variable(())
    outputs = {"big": inputs["x"] > 1, "update": ng.assign(total, 1)}
    bound = neon.make_bound_computation(ng.transformers.make_transformer(), outputs, inputs)
    result = bound({"x": [1, 2], "other": "ignored"})
    assert (result["big"].tolist(), result["update"]) == ([0, 1], None)
    with pytest.raises(ng.NGraphError, match=r"needs the inputs \['x'\], but the batch has only \['y'\]"):
        bound({"y": [1, 2]})
    with pytest.raises(ng.NGraphError, match="expected a dict"):
        bound([1, 2])
    with pytest.raises(ng.NGraphError, match="named_outputs must be a dict"):
        neon.make_bound_computation(ng.transformers.make_transformer(), [total], inputs)


def test_an_input_may_give_only_its_length():
    inputs = neon.ArrayIterator(DATA, 4).make_placeholders()
    bound = neon.make_bound_computation(
        ng.transformers.make_transformer(), {"ones": ng.constant(1, ax.N)}, inputs
    )
    assert bound({"x": X[:3], "y": X[:3]})["ones"].tolist() == [1, 1, 1]


def test_evaluation_weighs_examples_equally(transformer):
    batches = neon.ArrayIterator(DATA, 4)
    inputs = batches.make_placeholders()
    x = inputs["x"]
    outputs = {"each": x, "mean": ng.mean(x, out_axes=()), "big": ng.greater(x, 7, bool), "none": None}
    result = neon.loop_eval(batches, neon.make_bound_computation(transformer, outputs, inputs))
    assert result == pytest.approx({"each": 4.5, "mean": 4.5, "big": 0.2})


def test_evaluation_of_any_batches_and_any_function():
    x = ng.placeholder([ng.make_axis(2), ax.N])
    bound = neon.make_bound_computation(ng.transformers.make_transformer(), {"x": x}, {"x": x})
    assert neon.loop_eval([{"x": np.zeros((2, 3))}, {"x": np.ones((2, 1))}], bound) == {"x": 0.25}
    assert neon.loop_eval([{"x": X[:3]}, {"x": X[3:]}], dict) == {"x": 4.5}
    with pytest.raises(ng.NGraphError, match="no batches"):
        neon.loop_eval([], dict)


def test_evaluation_starts_afresh_and_disturbs_neither_carried_state_nor_the_iterator():
    batches = neon.SequentialArrayIterator({"x": np.ones(6)}, 2, 1)
    inputs = batches.make_placeholders()
    running_sum = neon.Recurrent(1, 1, reset_cells=False, return_sequence=False)(inputs["x"])
    bound = neon.make_bound_computation(ng.transformers.make_transformer(), {"sum": running_sum}, inputs)
    seen = []

    def evaluate(iteration, metrics):
        seen.append((metrics["sum"].item(), neon.loop_eval(batches, bound)["sum"], batches.position))

    neon.loop_train(batches, bound, [evaluate])
    assert seen == [(2, 4, 1), (4, 4, 2), (6, 4, 3)]


def test_callbacks_are_called_in_order_and_finished_after_an_error():
    events = []

    class Recorder(neon.Callback):
        def start(self, dataset):
            events.append(len(dataset))

        def __call__(self, iteration, metrics):
            events.append((iteration, metrics))

        def finish(self):
            events.append("finish")

    callbacks = [lambda iteration, metrics: metrics.update(added=1), Recorder(), stop_at(2)]
    with pytest.raises(KeyboardInterrupt):
        neon.loop_train([{}] * 5, dict, callbacks)
    assert events == [5, (1, {"iteration": 0, "added": 1}), (2, {"iteration": 1, "added": 1}), "finish"]
    with pytest.raises(ng.NGraphError, match="a callback is"):
        neon.loop_train([], dict, [Recorder])


@pytest.mark.parametrize("bar", [False, True])
def test_the_default_callbacks(tmp_path, capsys, bar):
    log = tmp_path / "log.jsonl"
    lengths = []
    log.write_text('{"iteration": 1, "of": "another run"}\n')
    Fit(7).run(log, [lambda *_: lengths.append(len(rows(log)))], bar)
    assert lengths == [row["iteration"] for row in rows(log)] == [1, 2, 3, 4, 5, 6, 7]
    errors = {row["iteration"]: row["eval_error"] for row in rows(log) if "eval_error" in row}
    assert list(errors) == [3, 6, 7]
    assert errors[7] < errors[3]
    out, err = capsys.readouterr()
    cost = np.mean([row["batch_cost"] for row in rows(log)[3:6]])
    assert f"iteration 6: batch_cost {cost:.4f}, eval_error {errors[6]:.4f}\n" in err
    assert (out, "7/7" in err) == ("", bar)


def test_the_log_of_a_run_that_diverges_is_still_json(tmp_path):
    Fit(5, rate=1e20).run(tmp_path / "log")
    assert rows(tmp_path / "log")[-1]["batch_cost"] is None


def test_a_resumed_run_has_the_same_log(tmp_path):
    ng.seed(1)
    Fit(8).run(tmp_path / "whole")
    ng.seed(1)
    log = tmp_path / "resumed"
    fit = Fit(8)
    with pytest.raises(KeyboardInterrupt):
        fit.run(log, [fit.checkpoint(tmp_path / "state"), stop_at(5)])
    log.write_text(log.read_text() + '{"iterat')
    for expected in ([4, 5, 6, 7, 8], []):
        ng.seed(2)
        fit = Fit(8)
        steps = {}
        fit.run(log, [steps.__setitem__, fit.checkpoint(tmp_path / "state")])
        assert list(steps) == expected
        assert log.read_text() == (tmp_path / "whole").read_text()


@pytest.mark.parametrize("same_objects", [False, True])
@pytest.mark.parametrize(
    ("iterations", "stop", "first"), [(None, 5, 4), (None, 6, 7), (4, 10, 10), (4, 2, 1)]
)
def test_a_loop_over_passes_resumes(tmp_path, same_objects, iterations, stop, first):
    def program(name):
        ng.seed(1)
        fit = Fit(iterations)
        log = neon.make_default_callbacks(fit.transformer, tmp_path / f"{name}.log", 3, fit.train, None)
        callbacks = [*log, fit.checkpoint(tmp_path / name)]

        def run(callback):
            for _ in range(3):
                neon.loop_train(fit.batches, fit.train, [*callbacks, callback])
                fit.transformer.computation(ng.assign(fit.w, fit.w / 2))()

        return run

    program("whole")(stop_at(None))
    run = program("resumed")
    steps = {}
    total = 3 * (iterations or 3)
    with pytest.raises(KeyboardInterrupt):
        run(stop_at(stop))
    resume = run if same_objects else program("resumed")
    resume(steps.__setitem__)
    if same_objects and stop == 2:  # Nothing was saved yet.
        first = 3
    assert list(steps) == list(range(first, total + 1))
    assert [row["iteration"] for row in rows(tmp_path / "whole.log")] == list(range(1, total + 1))
    for suffix in ("", ".log"):
        assert (tmp_path / f"resumed{suffix}").read_bytes() == (tmp_path / f"whole{suffix}").read_bytes()


def test_callbacks_may_be_made_anew_for_each_pass(tmp_path):
    for passes, expected in [(1, [1, 2, 3]), (3, [4, 5, 6, 7, 8, 9]), (3, [])]:
        fit = Fit(None)
        steps = {}
        for _ in range(passes):
            fit.run(tmp_path / "log", [steps.__setitem__, fit.checkpoint(tmp_path / "state")])
        assert list(steps) == expected
    assert [row["iteration"] for row in rows(tmp_path / "log")] == list(range(1, 10))


def test_each_computation_counts_its_own_steps_across_passes():
    batches = neon.ArrayIterator(DATA, 5)
    seen = []
    inputs = batches.make_placeholders(include_iteration=True)
    for _ in range(2):
        echo = neon.make_bound_computation(ng.transformers.make_transformer(), inputs, inputs)
        for _ in range(2):
            neon.loop_train(batches, echo, [lambda n, metrics: seen.append((n, metrics["iteration"]))])
    assert seen == [(1, 0), (2, 1), (3, 2), (4, 3)] * 2


def test_a_layer_with_the_targets_axes_learns_each_target():
    batches = neon.ArrayIterator({"x": np.eye(2), "y": np.diag([1, -1])}, 2, 1)
    inputs = batches.make_placeholders()
    transformer = ng.transformers.make_transformer()
    layer = neon.Affine(0, axes=inputs["y"].axes)
    update = neon.GradientDescentMomentum(1)(ng.squared_L2(layer(inputs["x"]) - inputs["y"]))
    neon.loop_train(batches, neon.make_bound_computation(transformer, {"update": update}, inputs), [])
    assert transformer.get_tensor_view_value(layer.tensors["weight"]).tolist() == [[1, 0], [0, -1]]


def test_the_learning_curve_covers_a_resumed_run(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    drawn = []
    save = Figure.savefig

    def savefig(figure, *arguments, **options):
        drawn.append({panel.get_ylabel(): list(panel.lines[0].get_xdata()) for panel in figure.axes})
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", savefig)
    for fit in (Fit(3), Fit(5)):
        curve = neon.LearningCurve(tmp_path / "curve.png", tmp_path / "log")
        fit.run(tmp_path / "log", [curve, fit.checkpoint(tmp_path / "state")])
    assert drawn[-1] == {"batch_cost": [1, 2, 3, 4, 5], "eval_error": [3, 5]}
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_user_errors_with_callbacks_are_found_before_training(tmp_path, monkeypatch):
    fit = Fit(3)
    absent = tmp_path / "absent"
    for attempt, message in [
        (lambda: neon.make_default_callbacks(None, None, 1, fit.evaluate, 3), "name the training cost"),
        (lambda: neon.make_default_callbacks(None, None, 0, fit.train, 3), "frequency must be"),
        (lambda: neon.make_default_callbacks(None, None, 1, fit.train, 3, fit.batches), "needs a loss_comp"),
        (lambda: fit.run(absent / "log"), "cannot write .*log: No such file"),
        (lambda: fit.run(more=[fit.checkpoint(absent / "state")]), "make the folder"),
        (lambda: neon.LearningCurve(absent / "curve.png"), "make the folder"),
        (lambda: neon.LearningCurve("curve.txt"), r"end its name with .*\.png"),
    ]:
        with pytest.raises(ng.NGraphError, match=message):
            attempt()
    assert fit.transformer.get_tensor_view_value(fit.w) == 0
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ng.NGraphError, match=r"pip install matplotlib"):
        neon.LearningCurve("curve.png")


def test_the_flags():
    parser = neon.NgraphArgparser("Trains.")
    parser.add_argument("-t", "--time_steps", type=int)
    parser.set_defaults(batch_size=7)
    args = parser.parse_args(["-t", "3", "--num_iterations", "5", "--data_dir", "here"])
    assert vars(args) == {
        "data_dir": "here",
        "batch_size": 7,
        "num_iterations": 5,
        "iter_interval": 200,
        "time_steps": 3,
        "output_file": None,
        "rng_seed": None,
        "backend": "cpu",
        "product_precision": "f32",
        "progress_bar": True,
    }
    assert ng.transformers.make_transformer().device == "cpu"
    assert "Trains." in parser.format_help()
    assert not parser.parse_args(["--no_progress_bar", "--backend", "reference"]).progress_bar
    assert ng.transformers.make_transformer().device == "reference"


def test_the_seed_flag_seeds_everything():
    def draws(seed):
        neon.NgraphArgparser().parse_args(["--rng_seed", seed, "-b", "reference"])
        in_graph = ng.transformers.make_transformer().computation(ng.uniform(0.0))()
        return np.array([in_graph, np.random.rand(), *neon.GaussianInit()(ng.make_axis(1))])

    assert (draws("0") == draws("0")).all()
    assert (draws("0") != draws("1")).all()


@pytest.mark.parametrize("flags", [["--batch_size", "0"], ["--rng_seed", "-1"], ["--backend", "abacus"]])
def test_a_bad_flag_is_named(flags, capsys):
    with pytest.raises(SystemExit):
        neon.NgraphArgparser().parse_args(flags)
    assert f"{flags[0]}: " in capsys.readouterr().err.splitlines()[-1]
