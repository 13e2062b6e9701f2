"""`PrintValues`, and the `axes.print` ops that it writes."""

import io
import os
import re
import warnings

import numpy as np
import pytest

import ngraph as ng
from ngraph import profiling
from ngraph.passes import PrintValues
from ngraph.runtime.cpu import compiler
from ngraph.support.dtypes import BY_NAME, STORAGE_TYPES
from ngraph.tools import cli

N, F, T = ng.make_axis(2, "N"), ng.make_axis(3, "F"), ng.make_axis(3, "T")
X = np.arange(6, dtype=np.float32).reshape(2, 3)
COUNTING = """
func.func @main(%count: !axes.tensor<i64>) -> !axes.tensor<i64> {
  axes.measure ?K = %count
  %numbers = axes.iota along K : !axes.tensor<K:?, i64>
  axes.print %numbers as "numbers"
  func.return %count : !axes.tensor<i64>
}
"""


def printing(transformer, *chosen):
    """Register a `PrintValues`, and return a function that returns the lines printed since its last call."""
    file = io.StringIO()
    transformer.register_graph_pass(ng.passes.PrintValues(*chosen, file=file))

    def lines():
        text = file.getvalue()
        file.seek(file.truncate(0))
        return text.splitlines()

    return lines


def scalars(lines):
    """Parse printed lines of scalars into (name, value) pairs."""
    return [(line.split()[0], float(line.split()[-1])) for line in lines]


@pytest.mark.on_devices
def test_each_call_prints_the_chosen_values_in_order(transformer, capsys):
    x = ng.placeholder([N, F]).named("x")
    hidden = ng.axes_with_order(x + 1, [F, N]).named("hidden 1")
    loss = ng.sum((hidden * 2).named("other"), out_axes=())
    transformer.register_graph_pass(PrintValues(loss, "hidden*"))
    run = transformer.computation(loss, x)
    assert capsys.readouterr().out == ""
    for x in (X, X + 1, X + 2):  # A GPU would replay the later calls.
        total = 2 * (x + 1).sum()
        assert run(x) == total
        wanted = f"hidden 1 (F: 3, N: 2) float32 =\n{x.T + 1}\n{loss.name} () float32 = {total}\n"
        assert capsys.readouterr().out == wanted


def test_training_prints_every_named_op_and_updates_as_before(transformer):
    x = ng.placeholder(F).named("x")
    w = ng.variable(F, initial_value=1).named("w")
    loss = ng.sum(w * w * x, out_axes=()).named("loss")
    lines = printing(transformer)
    update = ng.assign(w, w - ng.deriv(loss, w).named("slope") / 4 + 0 * ng.uniform(w)).named("update")
    step = transformer.computation(update, x)
    step([0, 1, 2])
    assert lines() == [
        "w (F: 3) float32 = [1. 1. 1.]",
        "x (F: 3) float32 = [0. 1. 2.]",
        "loss () float32 = 3.0",
        "slope (F: 3) float32 = [0. 2. 4.]",
    ]
    assert transformer.get_tensor_view_value(w).tolist() == [1, 0.5, 0]


@pytest.mark.parametrize("is_result", [False, True])
def test_a_prediction_prints_though_its_cost_reads_the_logits(is_result):
    transformer = ng.transformers.make_transformer_factory("reference")()
    x = ng.placeholder(F)
    lines = printing(transformer)
    shares = ng.softmax(x).named("p")
    chances = ng.sigmoid(x).named("q")
    cost = ng.cross_entropy_multi(shares, x) + ng.cross_entropy_binary(chances, 1)
    results = [cost, shares] if is_result else [cost]
    transformer.computation(results, x)([0, 0, -1000])
    assert lines() == ["p (F: 3) float32 = [0.5 0.5 0. ]", "q (F: 3) float32 = [0.5 0.5 0. ]"]


def test_a_variable_prints_each_value_that_is_read(transformer):
    count = ng.variable((), initial_value=1).named("count")
    lines = printing(transformer, count)
    transformer.computation(ng.sequential([ng.assign(count, count + count), count * count]))()
    assert scalars(lines()) == [("count", 1), ("count", 2)]


@pytest.mark.on_devices
def test_a_scan_prints_each_step_once_though_it_is_differentiated(transformer):
    def step(h, x):
        same = (w + 0).named("same")
        h = ng.cond(x > 1, lambda: (h * x * same).named("big"), lambda: (h * same).named("small"))
        return h.named("h"), None

    xs = ng.placeholder(T)
    w = ng.variable((), initial_value=2)
    last, _ = ng.scan(step, ng.constant(1.0), xs, T)
    lines = printing(transformer)
    assert transformer.computation(ng.deriv(last, w).named("slope"), xs)([3, 1, 2]) == 72
    steps = [("big", 6), ("small", 12), ("big", 48)]
    wanted = [each for name, h in steps for each in (("same", 2), (name, h), ("h", h))]
    assert scalars(lines()) == [*wanted, ("slope", 72)]


def test_a_loop_that_prints_runs_though_nothing_uses_it(transformer):
    n = ng.placeholder(())
    lines = printing(transformer, "left")
    end = ng.while_loop(lambda left: left > 0, lambda left: left.named("left") - 1, n)
    run = transformer.computation(ng.sequential([end, n + 1]), n)
    assert (run(3), run(0)) == (4, 1)
    assert scalars(lines()) == [("left", 3), ("left", 2), ("left", 1)]


def test_dynamic_lengths_and_long_values(transformer):
    x = ng.placeholder(ng.make_axis(name="L"), np.int32)
    lines = printing(transformer, "y[0]")
    run = transformer.computation((x + 1).named("y[0]"), x)
    for length in (0, 2000):
        run(np.arange(length, dtype=np.int32))
    assert lines() == ["y[0] (L: 0) int32 = []", "y[0] (L: 2000) int32 = [   1    2    3 ... 1998 1999 2000]"]


@pytest.mark.on_devices
def test_text_prints_every_dtype_and_data_dependent_lengths(device, tmp_path, capsys):
    dtypes = BY_NAME | STORAGE_TYPES
    arguments = "".join(f", %{name}: !axes.tensor<F:3, {name}>" for name in dtypes)
    prints = "".join(f'axes.print %{name} as "{name}"\n' for name in dtypes)
    text = COUNTING.replace(") ->", f"{arguments}) ->").replace("func.return", f"{prints}func.return")
    path = tmp_path / "all.mlir"
    path.write_text(text)
    values = {name: np.array([-1, 0, 1]).astype(dtype) for name, dtype in dtypes.items()}
    ng.compile(path)(4, *values.values())
    wanted = [f"{name} (F: 3) {x.dtype.name} = {x}" for name, x in values.items()]
    assert capsys.readouterr().out.splitlines() == ["numbers (K: 4) int64 = [0 1 2 3]", *wanted]


@pytest.mark.on_devices
def test_what_comes_before_a_failure_is_printed(transformer):
    at = ng.placeholder((), np.int32)
    lines = printing(transformer)
    found = ng.gather(ng.constant([1, 2, 3], F), (at + 1).named("at"), F).named("found")
    with pytest.raises(ng.NGraphError, match="out of range"):
        transformer.computation(found, at)(6)
    assert scalars(lines()) == [("at", 7)]


@pytest.mark.on_devices
def test_a_closed_pipe_fails_the_call_and_leaves_the_state(transformer):
    reader, writer = os.pipe()
    with io.TextIOWrapper(io.FileIO(writer, "w"), write_through=True) as pipe:
        count = ng.variable((), initial_value=0)
        more = count + 1
        transformer.register_graph_pass(PrintValues(more, file=pipe))
        step = transformer.computation(ng.assign(count, more))
        step()
        os.close(reader)
        with pytest.raises(OSError, match=r"Broken pipe|Invalid argument"):
            step()
    assert transformer.get_tensor_view_value(count) == 1


def test_each_pass_has_its_own_stream():
    transformer = ng.transformers.make_transformer_factory("reference")()
    x = ng.placeholder(())
    a = (x + 1).named("h")
    b = (x + 2).named("h")
    first, second = printing(transformer, a), printing(transformer, "h", b)
    transformer.computation(a * b, x)(0)
    assert (scalars(first()), scalars(second())) == ([("h", 1)], [("h", 1), ("h", 2)])


def test_a_choice_that_no_computation_has_warns_once():
    transformer = ng.transformers.make_transformer_factory("reference")()
    x = ng.placeholder(())
    printing(transformer, "a", "b", "typo", (x + 3).named("unused"))
    runs = [transformer.computation((x + 1).named(name), x) for name in "ab"]
    with warnings.catch_warnings(record=True, action="always") as caught:
        for run in runs * 2:
            run(0)
    assert [re.search("'(.*?)'", str(each.message))[1] for each in caught] == ["typo", "unused"]
    assert {each.filename for each in caught} == {__file__}


def test_bad_choices_and_files_are_refused():
    for make, message in (
        (lambda: PrintValues(["a"]), "each as an argument of its own"),
        (lambda: PrintValues(ng.assign(ng.variable(()), 1)), "has no value to print"),
        (lambda: PrintValues(file="log.txt"), "must be open for text"),
        (lambda: PrintValues(file=io.BytesIO()), "must be open for text"),
    ):
        with pytest.raises(ng.NGraphError, match=message):
            make()


def test_code_from_the_cache_prints_to_the_new_stream(monkeypatch):
    monkeypatch.delenv("NGRAPH_VERIFY")
    x = ng.placeholder(())
    y = (x + 1).named("y")
    for value in (1, 2):
        transformer = ng.transformers.make_transformer()
        lines = printing(transformer)
        transformer.computation(y, x)(value)
        assert scalars(lines()) == [("y", value + 1)]
        monkeypatch.setattr(compiler, "compile_program", None)


def test_a_saved_computation_does_not_print(tmp_path):
    xs = ng.placeholder(T).named("xs")
    texts = []
    total, _ = ng.scan(lambda h, x: ((h + x).named("h"), None), ng.constant(0.0), xs, T)
    for passes in ([], [PrintValues()]):
        transformer = ng.transformers.make_transformer_factory("reference")()
        for each in passes:
            transformer.register_graph_pass(each)
        run = transformer.computation(ng.sequential([ng.exp(xs).named("aside"), total]), xs)
        assert ("axes.print" in str(run)) == bool(passes)
        run.save(tmp_path / "sum.ngraph")
        texts.append(str(ng.load(tmp_path / "sum.ngraph")))
    assert texts[0] == texts[1]


def test_a_profile_does_not_print(capsys):
    transformer = ng.transformers.make_transformer_factory("reference")()
    x = ng.placeholder(F)
    lines = printing(transformer)
    prepared = profiling.prepare(transformer.computation(ng.exp(x).named("y"), x), {})
    assert prepared.profiler.executable([0, 0, 0])[0].tolist() == [1, 1, 1]
    assert (lines(), capsys.readouterr().out) == ([], "")


def test_a_program_that_prints_is_not_exported(tmp_path, capsys):
    path = tmp_path / "counting.mlir"
    path.write_text(COUNTING)
    assert cli.main(["export", str(path), "-o", str(tmp_path / "out")])
    assert "a program that prints needs Python" in capsys.readouterr().err
