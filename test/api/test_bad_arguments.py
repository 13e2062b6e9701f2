"""An argument of the wrong kind gets a clear `NGraphError`, and not a stray exception from deep inside."""

import numpy as np
import pytest
from fuzz_arguments import PLACES, WRONG, failures

import ngraph as ng
from ngraph.frontends import neon
from ngraph.transformers import make_transformer, make_transformer_factory

TYPE = "!axes.tensor<N:2, f32>"
TEXT = f"func.func @f(%x: {TYPE}) -> {TYPE} {{ func.return %x : {TYPE} }}"
axis = ng.make_axis(2)
x = ng.placeholder(axis)

USER_ERRORS = {
    "no device": lambda: ng.compile(TEXT, device=["cpu"]),
    "disable must name": lambda: ng.compile(TEXT, disable=True),
    "shapes must map": lambda: ng.load(TEXT, shapes=np.ones(2)),
    "feed_dict must be": lambda: make_transformer_factory("reference")().computation(x, x)(feed_dict=1),
    "position is an index": lambda: make_transformer().register_graph_pass(ng.passes.PrintValues(), "last"),
    "expected an axis": lambda: ng.sum(x, np.array(0)),
    "expected a number": lambda: ng.uniform(x, None),
    "padding is at most": lambda: ng.pad(x, [10**400]),
    "window must be at most": lambda: ng.pool(x, {axis: 10**400}),
    "has over .* elements": lambda: make_transformer().computation(ng.variable(ng.make_axis(2**70))),
    "no file can be called": lambda: ng.load(TEXT).save("a\0.mlir"),
    "expected a path, not a NoneType": lambda: neon.MNIST(None),
    "expected a path, not a int": lambda: neon.Checkpoint(make_transformer(), x, 1, 1),
    "expected a transformer": lambda: neon.make_bound_computation(None, {}, {}),
    "a dataset gives batches": lambda: neon.loop_eval(None, dict),
    "result of make_bound_computation": lambda: neon.loop_train([{}], None, []),
    "from the dataset": lambda: neon.loop_train([np.ones(2)], dict, []),
    "from the computation": lambda: neon.loop_eval([{}], lambda _: 1.0),
    "callbacks must be a list": lambda: neon.loop_train([], dict, print),
    "total_iterations must be": lambda: neon.make_default_callbacks(None, None, 1, dict, "9"),
    "must be names or axes": lambda: neon.ArrayIterator({"x": {"data": np.ones((2, 2)), "axes": 2}}, 1),
    "mean must be a finite": lambda: neon.GaussianInit(10**400),
    "fans are a pair": lambda: neon.GlorotInit()([axis], 2),
    "strict must be True or False": lambda: ng.compile(TEXT, strict="no"),
    "usebits must be True or False": lambda: ng.cross_entropy_multi(x, x, [axis]),
    "backward must be True or False": lambda: neon.BiRNN(2, neon.GlorotInit(), backward="false"),
    r"body is called with 2 arguments, but takes \(row\)": lambda: ng.scan(lambda row: row, 0, x, axis),
}


@pytest.mark.parametrize("message", USER_ERRORS)
def test_a_user_error_gets_its_message(message):
    with pytest.raises(ng.NGraphError, match=message):
        USER_ERRORS[message]()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.posix("fork")
def test_a_wrong_value_in_any_place_works_or_is_refused(tmp_path, monkeypatch):
    """This tries one wrong value for each argument of the API. `make fuzz` tries every combination."""
    monkeypatch.chdir(tmp_path)
    cases = [(place, n % len(WRONG)) for n, place in enumerate(sorted(PLACES))]
    assert list(failures(cases)) == []


@pytest.mark.parametrize("ends", [(10**400, None, 1), (-(10**400), 10**400, 1), (None, None, -(10**400))])
def test_a_slice_takes_any_whole_number(ends):
    take = make_transformer().computation(x[slice(*ends)], x)
    np.testing.assert_array_equal(take([1, 2]), [1, 2][slice(*ends)])
