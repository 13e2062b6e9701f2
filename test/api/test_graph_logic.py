"""The operators `@`, `&`, `|` and `~`, against NumPy."""

import numpy as np
import pytest
from graph_checks import BF16, Checks

import ngraph as ng


@pytest.mark.on_devices
def test_the_operators():
    with Checks(sizing="unset") as checks:
        x, a = checks.input("NB")
        y, b = checks.input("B", dtype=BF16)
        flags, f = checks.input("B", [True, False, True], bool)
        ids, i = checks.input("B", [-7, 0, 12], np.int32)
        codes, c = checks.input("B", [0, 200, 255], np.uint8)
        checks.expect(x @ y, "N", a.astype(float) @ b.astype(float))
        checks.expect((x > 0) & (y < 1), "NB", (a > 0) & (b < 1))
        checks.expect(~(x > 0) | ~((y < 1) & (x != x * x)), "NB", (a <= 0) | (b >= 1))
        checks.expect(~ng.Transpose(x > 0)[1], "N", a[:, 1] <= 0)
        checks.expect(~ng.isnan(x) & flags & True, "NB", np.broadcast_to(f, a.shape))
        checks.expect(~ng.less(y, 1, np.int32), "B", b >= 1, np.int32)
        checks.expect(False | ~flags, "B", ~f, np.bool_)
        checks.expect(6 & ~ids | codes, "B", 6 & ~i | c, np.int32)
        checks.expect(~codes, "B", ~c, np.uint8)
        checks.expect(ids | (y < 1), "B", i | (b < 1), np.int32)


def test_an_array_may_be_on_the_left():
    with Checks() as checks:
        x, a = checks.input("B")
        ids, i = checks.input("B", [1, 2, 2**30 + 1], np.int32)
        mask = np.array([True, False, True])
        bits = np.array([3, 4, 2**40 + 1])
        checks.expect(a @ x, "", a @ a)
        checks.expect(mask & (x < 1), "B", mask & (a < 1))
        checks.expect(bits | ids, "B", bits | i, np.int64)


def test_other_floats_are_refused():
    x = ng.placeholder(ng.make_axis(2))
    for misuse in (
        lambda: ~x,
        lambda: x > 0 & x,
        lambda: (x > 0) | 1.0,
        lambda: (x > 0) & np.ones(2),
        lambda: ~((x > 0) * 2),
    ):
        with pytest.raises(ng.NGraphError, match="works on bools, comparisons and integers"):
            misuse()
    with pytest.raises(ng.NGraphError, match="both uint64 and a signed integer"):
        ng.cast(x, np.uint64) & ng.cast(x, np.int8)
    with pytest.raises(ng.NGraphError, match="no value until the graph runs"):
        bool((x > 0) & ~(x > 1))
