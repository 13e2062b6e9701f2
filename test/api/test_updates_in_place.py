"""Writing a slice of a variable, which costs no more than the slice, and does not happen if a call fails."""

import numpy as np
import pytest

import ngraph as ng

ROWS = 5000
V, D, T = ng.make_axis(ROWS, "V"), ng.make_axis(24, "D"), ng.make_axis(name="T")
START = np.arange(ROWS * 24, dtype=np.float32).reshape(ROWS, 24) % 1000
SMALL = 4096
"""The working memory of a call that copies no variable."""

pytestmark = pytest.mark.on_devices


@pytest.fixture
def transformer():
    return ng.transformers.make_transformer()


def table(dtype=np.float32):
    return ng.persistent_tensor([V, D], dtype, START)


def integer():
    return ng.placeholder((), np.int64)


@pytest.mark.parametrize("index", [7, np.s_[10:4:-2], np.s_[-3:, 2:9], np.s_[:, 3]], ids=str)
def test_a_fixed_slice(transformer, index):
    x = table()
    step = transformer.computation(ng.assign(x[index], -1))
    step()
    want = START.copy()
    want[index] = -1
    np.testing.assert_array_equal(transformer.get_tensor_view_value(x), want)
    assert step.stats.arena_bytes < SMALL


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_appending_to_a_cache_and_reading_it_back(transformer, dtype):
    cache = table(dtype)
    length = ng.persistent_tensor((), np.int64)
    rows = ng.placeholder([T, D])
    start = ng.value_of(length)
    end = start + ng.cast(ng.tensor_size(rows, T), np.int64)
    append = ng.assign(cache[start:end], ng.map_roles(rows * 2, {T: "V"}))
    total = ng.sum(ng.cast(cache[:end], np.float32), V)
    step = transformer.computation(ng.sequential([append, ng.assign(length, end), total]), rows)
    want = np.zeros(24)
    for count in (3, 1, 0, 6):
        new = np.full((count, 24), count + 0.5)
        want += 2 * new.sum(0)
        np.testing.assert_array_equal(step(new), want)
    assert step.stats.arena_bytes < SMALL

    with pytest.raises(ng.NGraphError, match="position lies beyond axis 'V', whose length is 5000"):
        step(np.ones((ROWS, 24)))
    np.testing.assert_array_equal(step(np.ones((0, 24))), want)
    np.testing.assert_array_equal(transformer.get_tensor_view_value(cache)[10:], START[10:])


def test_a_bad_index_in_any_scatter_changes_no_variable(transformer):
    first, second = table(), table()
    two = ng.make_axis(2, "two")
    places = [ng.placeholder([two], np.int64) for _ in range(2)]
    writes = [
        ng.assign(x, ng.scatter_add(x, at, 1, V)) for x, at in zip((first, second), places, strict=True)
    ]
    step = transformer.computation(ng.sequential([*writes, first[3] + second[-1]]), *places)
    with pytest.raises(ng.NGraphError, match="out of range"):
        step([3, 3], [0, ROWS])
    np.testing.assert_array_equal(step([3, 3], [0, -1]), START[3] + START[-1] + 3)
    assert (transformer.get_tensor_view_value(second) - START).sum() == 2 * 24
    assert step.stats.arena_bytes < SMALL


@pytest.mark.parametrize("reads_the_update", [False, True])
def test_a_later_failure_undoes_nothing_since_it_comes_first(transformer, reads_the_update):
    x = table()
    row, looked_up = integer(), integer()
    source = x if reads_the_update else ng.constant(START, [V, D])
    result = ng.sequential([ng.assign(x[row], 0), ng.gather(source, looked_up, V)])
    step = transformer.computation(result, row, looked_up)
    with pytest.raises(ng.NGraphError, match="out of range"):
        step(4, ROWS)
    np.testing.assert_array_equal(transformer.get_tensor_view_value(x), START)
    np.testing.assert_array_equal(step(4, 4), START[4] * (not reads_the_update))


def test_values_from_before_and_between_updates_are_kept(transformer):
    x = table()
    before, between = ng.value_of(x), ng.value_of(x)
    steps = [before, ng.assign(x[1], x[2] + 1), between, ng.assign(x[1], 0), ng.assign(x[3:5], x[2:4])]
    result = ng.sequential([*steps, before[1] * 3 + between[1] + x[4]])
    np.testing.assert_array_equal(transformer.computation(result)(), START[1] * 3 + START[2] + 1 + START[3])


def test_a_position_must_be_one_integer_within_the_axis(transformer):
    x = table()
    with pytest.raises(ng.NGraphError, match="give one integer"):
        x[ng.placeholder(())]
    row = integer()
    read = transformer.computation(x[row], row)
    np.testing.assert_array_equal(read(9), START[9])
    for bad in (-1, ROWS):
        with pytest.raises(ng.NGraphError):
            read(bad)
