"""Modules that write: to their buffers, to their arguments, and to plain attributes."""

import numpy as np
import pytest

import ngraph as ng

torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
nn = torch.nn
F = nn.functional

from torch_checks import Function, assert_like_eager, compiled  # noqa: E402


class Smoother(nn.Module):
    """A module that keeps its last frame, by assignment, and counts its calls in place."""

    def __init__(self):
        super().__init__()
        self.last = nn.Buffer(torch.zeros(3))
        self.calls = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        change = x - self.last
        self.last = x[-1]
        return change * self.calls.add_(1) / len(x)


def test_a_buffer_that_is_written_is_state_in_all_traces_and_is_saved(tmp_path):
    module = Smoother()
    executable = ng.compile(module, example_inputs=torch.ones(2, 3))
    function = compiled(Smoother())
    assert module.calls == 0
    for rows in (2, 4, 2):
        x = torch.randn(rows, 3)
        want = module(x)
        np.testing.assert_allclose(executable(x)[0], want, rtol=1e-6)
        torch.testing.assert_close(function(x), want)
    executable.save(tmp_path / "m.ngraph")
    assert ng.load(tmp_path / "m.ngraph").state_dict()["calls"] == 3
    x = torch.randn(2, 3)
    np.testing.assert_allclose(ng.compile(tmp_path / "m.ngraph")(x)[0], module(x), rtol=1e-6)


class Swapping(nn.Module):
    def __init__(self, assigns_data):
        super().__init__()
        self.assigns_data = assigns_data
        self.old = nn.Buffer(torch.zeros(2))
        self.new = nn.Buffer(torch.ones(2))

    def forward(self, x):
        oldest = self.old
        if self.assigns_data:
            self.new.data = x + 1
        else:
            self.old, self.new = self.new, x
        return oldest


def test_a_submodules_buffers_are_assigned_all_at_once():
    executable = ng.compile(nn.Sequential(Swapping(False)), example_inputs=torch.zeros(2))
    assert [executable([n, n])[0][0] for n in (5, 6, 7, 8)] == [0, 1, 5, 6]
    with pytest.raises(ng.NGraphError, match="Swapping"):
        ng.compile(Swapping(True), example_inputs=torch.zeros(2))


def accumulate(total, x):
    total += x
    return total * 2


def test_a_write_to_an_argument_reaches_the_caller(tmp_path):
    model = ng.load(Function(accumulate), example_inputs=(torch.ones(2), torch.ones(2)))
    model.save(tmp_path / "m.ngraph")
    saved = [ng.compile(tmp_path / "m.ngraph") for _ in range(2)]  # The second could come from the cache.
    for function in (ng.compile(model), *saved, compiled(lambda *x: (accumulate(*x),))):
        totals = torch.zeros(3, 2)
        function(totals[:, 0], torch.ones(3))
        (doubled,) = function(totals[:, 0], torch.ones(3))
        assert totals.tolist() == [[2, 0]] * 3
        assert doubled.tolist() == [4] * 3


def test_a_write_that_cannot_reach_the_caller_is_refused():
    executable = ng.compile(Function(accumulate), example_inputs=(torch.ones(2), torch.ones(2)))
    x = torch.ones(2)
    for total, problem in (
        ([1, 1], "a writable array"),
        (x.double(), "hold float32"),
        (x, "not share memory"),
        (torch.ones(1).expand(2), "not be a broadcast"),
    ):
        with pytest.raises(ng.NGraphError, match=f"writes to input 'x_0', which therefore must.* {problem}"):
            executable(total, x)
    assert x.tolist() == [1, 1]


def through_views(x):
    y = x * 2
    row = y[0]
    before = y.clone()
    y.relu_()
    y[:, 1] = 7
    y.T[2].mul_(3)
    return row, before, y


def test_a_write_is_seen_through_every_view():
    assert_like_eager(through_views, (torch.randn(2, 3),), (torch.randn(4, 5),))


def test_a_write_through_contiguous_reaches_its_source_only_where_eagers_does():
    def function(x):
        y = x * 1
        y.t().contiguous().add_(1)
        return y

    assert_like_eager(
        function, (torch.ones(2, 3),), (torch.ones(4, 3),), (torch.ones(1, 3),), (torch.ones(3, 1),)
    )
    executable = ng.compile(Function(lambda x: x.contiguous().mul_(2) + x), example_inputs=torch.ones(2, 3))
    assert executable(torch.ones(2, 3))[0].tolist() == [[4] * 3] * 2
    with pytest.raises(ng.NGraphError, match="must be contiguous"):
        executable(torch.ones(3, 2).T)


def test_autograd_notices_a_write_to_an_argument():
    executable = ng.compile(Function(lambda x: x.add_(1) * 2), example_inputs=torch.ones(2))
    x = torch.ones(2)
    loss = (x * torch.ones(2, requires_grad=True)).sum()
    executable(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_trace_that_takes_another_path_than_the_module_is_not_used():
    assert_like_eager(lambda x: x * 2 if type(x.shape[0]) is int else x, (torch.zeros(3),), (torch.ones(5),))
    with pytest.raises(ng.NGraphError, match="gives another 'output' when it is traced"):
        ng.compile(Function(lambda x: x + torch.compiler.is_exporting()), example_inputs=torch.zeros(3))


def stretching(self, x):
    if self.value is None or len(self.value) < x.shape[0]:
        self.value = torch.arange(x.shape[0]) / x.shape[0]
    return x + self.value[: x.shape[0]]


def counting(self, x):
    self.count += 1
    return x * (self.count > 100)


def remembering(self, x):
    previous, self.value = self.value, x
    return x if previous is None else x + previous


def calibrating(self, x):
    if self.value is None:
        self.value = x.mean()
    return x - self.value


def summing(self, x):
    return self.total.add_(x.sum()) * x


def logging(self, x):
    self.log.append(x)
    return x * len(self.log)


def caching(self, x):
    if self.value is None or len(self.value) != len(x):
        self.value = torch.arange(len(x))
    return x + self.value


def inspected(self, x):
    self.value = x * 2
    return self.value + 1


def with_attributes(forward):
    module = type("Stateful", (nn.Module,), {"forward": forward})()
    vars(module).update(count=0, value=None, total=torch.zeros(()), log=[])
    return module


@pytest.mark.parametrize(
    ("forward", "name"),
    [
        (counting, "count"),
        (stretching, "value"),
        (remembering, "value"),
        (calibrating, "value"),
        (summing, "total"),
        (logging, "log"),
    ],
)
def test_state_in_a_plain_attribute_is_refused(forward, name):
    module = with_attributes(forward)
    with pytest.raises(ng.NGraphError, match=f"keeps state from call to call in 'self.{name}'"):
        ng.compile(module, example_inputs=torch.zeros(3))
    assert (module.count, module.value, module.total, module.log) == (0, None, 0, [])


def test_state_in_a_closure_is_refused():
    calls = []
    with pytest.raises(ng.NGraphError, match="keeps state from call to call in a global, a closure"):
        ng.compile(Function(lambda x: calls.append(1) or x * len(calls)), example_inputs=torch.ones(3))


@pytest.mark.parametrize("forward", [caching, inspected])
def test_an_attribute_that_is_no_state_may_be_assigned(forward):
    assert_like_eager(with_attributes(forward), (torch.ones(3),), (torch.randn(3),), (torch.randn(5),))


def test_random_numbers_are_fresh_in_each_call():
    executable = ng.compile(Function(lambda x: x + torch.randn_like(x)), example_inputs=torch.ones(3))
    first, second = (executable(torch.zeros(10_000))[0] for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
    assert abs(first.std() - 1) < 0.05
