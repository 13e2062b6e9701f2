"""PyTorch's private APIs still behave as ngraph expects."""

from collections import namedtuple

import pytest

torch = pytest.importorskip("torch", reason="needs torch; `make conformance` runs it")
pytestmark = pytest.mark.filterwarnings("ignore")

from ngraph.support.third_party.torch import (  # noqa: E402
    ShapeEnvironment,
    flatten_tree,
    recurrent_layers_as_loops,
    traced_length,
    unflatten_tree,
)

Point = namedtuple("Point", "x y")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def traced_matrix(function):
    """Trace a function of a 6 x 8 matrix. Return the shape environment, and the two dimensions' symbols."""
    dynamic = dict.fromkeys([0, 1], torch.export.Dim.AUTO)
    program = torch.export.export(Function(function), (torch.ones(6, 8),), dynamic_shapes=(dynamic,))
    (node,) = program.graph.find_nodes(op="placeholder")
    x = node.meta["val"]
    return ShapeEnvironment(x), traced_length(x.shape[0]), traced_length(x.shape[1])


def test_a_tree_flattens_to_leaves_with_paths_and_back():
    leaves, structure = flatten_tree({"a": [1, Point(2, 3)], "b": None})
    assert leaves == [(["a", "0"], 1), (["a", "1", "x"], 2), (["a", "1", "y"], 3), (["b"], None)]
    assert unflatten_tree([4, 5, 6, 7], structure) == {"a": [4, Point(5, 6)], "b": 7}


def test_a_dimension_keeps_its_symbol_after_tracing_has_fixed_it():
    environment, rows, columns = traced_matrix(lambda x: x / len(x))
    assert rows.is_Symbol
    assert environment.replacement(rows) == 6
    assert environment.replacement(columns) == columns
    assert traced_length(3).is_Integer


def test_a_branch_on_a_length_narrows_its_bounds():
    environment, rows, columns = traced_matrix(lambda x: x if 4 < x.shape[0] < 10 else -x)
    assert environment.bounds(rows) == (5, 9)
    assert environment.bounds(columns) == (2, None)


def branch_on_evenness(x):
    return x if x.shape[0] % 2 == 0 else -x


def assert_evenness(x):
    torch._check(x.shape[0] % 2 == 0)
    return -x


@pytest.mark.parametrize("function", [branch_on_evenness, assert_evenness])
def test_the_guards_hold_branches_and_assertions(function):
    environment, rows, columns = traced_matrix(function)
    guards = environment.guards()
    assert all(guard.xreplace({rows: 4, columns: 8}) for guard in guards)
    assert not all(guard.xreplace({rows: 5, columns: 8}) for guard in guards)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_a_recurrent_layer_keeps_a_dynamic_length_only_inside_the_context(kind):
    pytest.importorskip("onnxscript")
    layer = kind(2, 2).eval()

    def output_length():
        dynamic = ({0: torch.export.Dim.AUTO},)
        program = torch.onnx.export(layer, (torch.ones(3, 2, 2),), dynamic_shapes=dynamic, verbose=False)
        return program.model.graph.outputs[0].shape[0]

    assert output_length() == 3  # This also fills the op's dispatch cache.
    with recurrent_layers_as_loops():
        assert not isinstance(output_length(), int)
    assert output_length() == 3
