"""PyTorch's private APIs still behave as ngraph expects."""

from collections import namedtuple

import pytest

torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
pytestmark = pytest.mark.filterwarnings("ignore")

from ngraph.support.third_party.torch import (  # noqa: E402
    ShapeEnvironment,
    decompositions_of,
    fake_mode_of,
    flatten_tree,
    python_code,
    recurrent_layers_unrolled_by,
    size_oblivious,
    storage_id,
    stride_choices_unguarded,
    trace,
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
    return ShapeEnvironment(fake_mode_of([x])), traced_length(x.shape[0]), traced_length(x.shape[1])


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


def test_a_recurrent_layer_keeps_a_dynamic_length_only_inside_the_context():
    layer = torch.nn.GRU(2, 2).eval()

    def is_length_dynamic():
        program = torch.export.export(
            layer, (torch.ones(3, 2, 2),), dynamic_shapes=({0: torch.export.Dim.AUTO},)
        )
        return bool(program.range_constraints)

    assert not is_length_dynamic()  # This also fills the op's dispatch cache.
    with recurrent_layers_unrolled_by(lambda x, state, *rest: (x + 1, state + 1)):
        assert is_length_dynamic()
    assert not is_length_dynamic()


@pytest.mark.parametrize("module_asks", [False, True])
def test_only_the_modules_own_test_for_a_length_of_1_is_guarded(module_asks):
    def function(x):
        with stride_choices_unguarded(fake_mode_of([x])):
            y = x.T.contiguous()
            return -y if module_asks and x.shape[0] == 1 else y

    with size_oblivious():
        environment, rows, columns = traced_matrix(function)
    assert environment.bounds(columns)[0] == 0
    assert all(guard.xreplace({rows: 1, columns: 1}) for guard in environment.guards()) != module_asks


def test_a_guard_is_printed_as_python():
    environment, rows, _ = traced_matrix(branch_on_evenness)
    assert environment.hint(rows) == 6
    (code,) = map(python_code, environment.guards())
    assert [eval(code, {rows.name: n}) for n in (4, 5)] == [True, False]


def test_a_formula_is_traced_on_fake_tensors_whose_views_share_a_storage():
    mode = fake_mode_of([])
    x = mode.from_tensor(torch.ones(2, 3))
    formula = next(decompositions_of(torch.ops.aten.fliplr.default))
    assert trace(formula, [x], mode).graph.find_nodes(op="call_function", target=torch.ops.aten.flip.default)
    assert storage_id(x) == storage_id(x.T) != storage_id(x + 1)
