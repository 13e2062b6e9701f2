"""PyTorch modules, compiled directly and through the files of both exporters.

torch is too large for the dev extra, so `make test-torch` runs these, in an environment of their own.
"""

import copy
import dataclasses
import math
import subprocess
import sys
import warnings

import numpy as np
import pytest

import ngraph as ng
from ngraph.support.dtypes import BF16

torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
nn = torch.nn


class Function(nn.Module):
    """A module that calls `function(*parts, x)`, where the parts are its submodules."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, x):
        return self.function(*self.parts, x)


def convnet():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)


def recurrent():
    return Function(lambda lstm, x: lstm(x)[0], nn.LSTM(8, 4))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 24)

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.project(x).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return heads.transpose(1, 2).flatten(2)


def biased_attention():
    def attend(bias, x):
        heads = x.view(x.shape[0], -1, 2, 4).transpose(1, 2)
        y = nn.functional.scaled_dot_product_attention(heads, heads, heads, bias.weight.expand(1, 2, 5, 5))
        return y.transpose(1, 2).contiguous().view(x.shape)

    return Function(attend, nn.Embedding(5, 5))


def check(executable, module, *shapes):
    """Assert that an executable gives the module's result, on a random input of each shape."""
    for shape in shapes:
        x = torch.randn(shape)
        (got,) = executable(x)
        want = module.eval()(x).detach().numpy()
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (convnet, [(1, 1, 12, 12), (5, 1, 9, 17)]),
        (encoder, [(1, 5, 8), (3, 7, 8), (1, 9, 8), (2, 1, 8)]),
        (biased_attention, [(1, 5, 8), (3, 5, 8)]),
        (recurrent, [(5, 1, 8), (7, 3, 8)]),
    ],
)
def test_one_compilation_serves_every_length_though_the_example_has_batch_1(make, shapes):
    module = make()
    executable = ng.compile(module, example_inputs=torch.randn(shapes[0]))
    check(executable, module, *shapes)
    assert executable.stats.compilations == 1


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(
    ("make", "dynamic", "shapes"),
    [(convnet, (0, 2, 3), [(2, 1, 12, 12), (1, 1, 9, 17)]), (Attention, (0, 1), [(2, 5, 8), (1, 7, 8)])],
)
def test_files_from_both_exporters(tmp_path, make, dynamic, shapes, dynamo):
    pytest.importorskip("onnxscript")
    module = make().eval()
    axes = {axis: f"n{axis}" for axis in dynamic}
    options = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {"x": axes}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.randn(shapes[0]),)
        torch.onnx.export(module, example, tmp_path / "m.onnx", input_names=["x"], dynamo=dynamo, **options)
    executable = ng.compile(tmp_path / "m.onnx")
    check(executable, module, *shapes)
    assert executable.stats.compilations == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[0] == 1 else x * 3,
        lambda x: x * 2 if x.shape[1] > 4 else x * 3,
        lambda x: x / len(x),
        lambda x: x.squeeze().sum(0),
        lambda x: x.squeeze(0).sum(0),
        lambda x: x.squeeze((0, 1)).sum(0),
        lambda x: x.T.contiguous().T * (2 if x.shape[0] == 1 else 3),
    ],
    ids=[
        "batch of 1",
        "threshold",
        "len",
        "squeeze",
        "squeeze one",
        "squeeze two",
        "after PyTorch's own test",
    ],
)
def test_a_module_that_looks_at_a_length_is_exported_again(function):
    module = Function(function)
    executable = ng.compile(module, example_inputs=torch.zeros(1, 6))
    check(executable, module, (1, 6), (3, 4), (3, 4), (1, 7))
    assert executable.stats.compilations == 2


def test_the_least_recently_used_export_is_evicted_and_never_the_first(monkeypatch):
    monkeypatch.setattr("ngraph.frontends.pytorch.modules.MAX_SPECIALIZATIONS", 2)
    module = Function(lambda x: x / len(x))
    executable = ng.compile(module, example_inputs=torch.ones(2))
    check(executable, module, (3,), (4,), (3,), (5,), (3,), (2,))
    assert executable.stats.compilations == 4
    check(executable, module, (4,))
    assert executable.stats.compilations == 5


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.functional.pad(x, (0, -(-x.shape[1] // 4) * 4 - x.shape[1])),
        lambda x: x[:, -x.shape[1] // 2 :],
        lambda x: x * ((9 - x.shape[1]) // 2),
        lambda x: x[:, : math.ceil(x.shape[1] / 4)] / x.shape[1] ** 0.5,
        lambda x: nn.functional.interpolate(x[None], scale_factor=1.7)[0],
    ],
)
def test_lengths_divide_as_in_python(function):
    module = Function(function)
    executable = ng.compile(module, example_inputs=torch.ones(2, 7))
    check(executable, module, (2, 7), (3, 12))


def test_a_module_is_profiled_and_drawn_on_its_inputs(tmp_path):
    module = nn.Linear(16, 8, bias=False)
    x = torch.ones(4, 16)
    assert ng.profile(module, x, seconds=0).flops == 2 * 4 * 16 * 8
    assert ng.profile(module, x[:2], example_inputs=x, seconds=0).flops == 2 * 2 * 16 * 8
    ng.view(module, tmp_path / "m.dot", x)
    assert "digraph" in (tmp_path / "m.dot").read_text()
    with pytest.raises(ng.NGraphError, match="give inputs"):
        ng.profile(module)


def test_a_length_that_the_exporter_cannot_keep_dynamic_is_fixed():
    module = Function(lambda x: torch.mul(*x.chunk(2, -1)))
    executable = ng.compile(module, example_inputs=torch.ones(2, 7, 8))
    check(executable, module, (3, 5, 8), (2, 9, 8))
    assert executable.stats.compilations == 1
    check(executable, module, (2, 7, 6))


def test_the_module_is_left_alone_and_may_change_afterwards():
    module = Function(lambda norm, drop, x: drop(norm(x)) / len(x), nn.BatchNorm1d(3), nn.Dropout())
    module.parts[1].eval()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    x = torch.randn(4, 3)
    executable = ng.compile(module, example_inputs=x)
    assert [each.training for each in module.modules()] == [True, True, True, False]
    torch.testing.assert_close(dict(module.state_dict()), before, rtol=0, atol=0)
    original = copy.deepcopy(module)
    want = module.eval()(x).detach()
    module.parts[0].weight.data += 1
    module.parts[0].eps = 5.0
    np.testing.assert_allclose(executable(x)[0], want, rtol=1e-5)
    check(executable, original, (2, 3))  # This length is traced anew.
    assert module.parts[0].eps == 5.0


@dataclasses.dataclass
class Pair:
    low: object
    high: object


class Nested(nn.Module):
    """A module with every kind of parameter, and with names that clash with the exporter's own."""

    def forward(self, add, pair, unused=None, *, scale=1, **more):
        total = (add + pair[0] - pair[1]) * scale
        return {
            "add": total,
            "none": None,
            "parts": [Pair(-total, more["mul"] * total), add],
            "n": add.shape[0],
        }


def test_inputs_and_outputs_are_flattened_and_named():
    x = torch.ones(2)
    executable = ng.compile(Nested(), example_inputs={"mul": x, "scale": 3, "pair": (x, x.numpy()), "add": x})
    assert [spec.name for spec in executable.inputs] == ["add", "pair_0", "pair_1", "mul"]
    assert [spec.name for spec in executable.outputs] == [
        "add_",
        "parts_0_low",
        "parts_0_high",
        "parts_1",
        "n",
    ]
    results = executable([1], [4], mul=[10], pair_1=[2])
    assert [y.tolist() for y in results] == [[9], [-9], [90], [1], 1]


def test_a_call_may_nest_its_arguments_and_repeat_the_constants():
    x = torch.ones(2)
    executable = ng.compile(Nested(), example_inputs={"mul": x, "scale": 3, "pair": (x, x), "add": x})
    assert executable(x, (4 * x, 2 * x), mul=x, scale=3)[0].tolist() == [9, 9]
    with pytest.raises(ng.NGraphError, match=r"'scale' was 3 in example_inputs.* gives 4"):
        executable(x, (x, x), mul=x, scale=4)


def test_a_saved_model_takes_the_lengths_that_the_trace_holds_for_and_refuses_others(tmp_path):
    module = Function(lambda layer, x: layer(x) * 2 if x.shape[1] > 4 else layer(x), encoder())
    ng.load(module, example_inputs=torch.ones(2, 6, 8)).save(tmp_path / "m.ngraph")
    executable = ng.compile(tmp_path / "m.ngraph")
    check(executable, module, (1, 5, 8), (20, 9, 8))
    with pytest.raises(ng.NGraphError, match=r"traced for inputs where .*x\.1.* > 4"):
        executable(torch.ones(2, 4, 8))


def test_an_input_that_the_chosen_outputs_do_not_need_is_dropped():
    class Two(nn.Module):
        def forward(self, a, b):
            return {"first": a + 1, "second": torch.linalg.svdvals(b)}

    executable = ng.compile(Two(), example_inputs=(torch.ones(2), torch.ones(3, 3)), outputs="first")
    assert executable([1, 2, 3])[0].tolist() == [2, 3, 4]


def test_shapes_and_outputs():
    module = Function(lambda linear, x: {"a": linear(x), "b": -x}, nn.Linear(3, 2))
    executable = ng.compile(module, example_inputs=np.ones((1, 3)), shapes={"x": (4, 3)}, outputs="a")
    assert repr(executable) == "<Executable (x: float32[4, 3]) -> (a: float32[4, 2])>"
    check(executable, Function(lambda whole, x: whole(x)["a"], module), (4, 3))
    with pytest.raises(ng.NGraphError, match=r"expected float32\[4, 3\], but got float32\[5, 3\]"):
        executable(torch.ones(5, 3))


def test_tensors_as_inputs():
    module = nn.Linear(3, 2).bfloat16()
    executable = ng.compile(module, example_inputs=torch.ones(1, 3, dtype=torch.bfloat16))
    x = torch.randn(3, 4, dtype=torch.bfloat16, requires_grad=True).T
    for given in (x, x.float()):
        (got,) = executable(input=given)
        assert got.dtype == BF16
        np.testing.assert_allclose(got.astype(float), module(x).detach().float(), atol=0.03)
    for wrong in (torch.ones(2, 4), torch.ones(3), [[1], []]):
        with pytest.raises(ng.NGraphError, match=r"input 'input': expected bfloat16\[input.0, 3\]"):
            executable(wrong)


@pytest.mark.parametrize(
    ("source", "examples", "message"),
    [
        (nn.ReLU(), None, r"ReLU is a PyTorch module.* ng.compile\(module, example_inputs=...\)"),
        ("model.onnx", torch.ones(2), "example_inputs is for a torch.nn.Module, not a str"),
        (nn.ReLU(), {"y": torch.ones(2)}, "example_inputs do not fit ReLU.forward"),
        (nn.ReLU(), [1.0], "example_inputs holds no tensor or array"),
        (nn.Linear(3, 2), torch.ones(2, 4), "Linear fails on example_inputs: RuntimeError: mat1 and mat2"),
        (Function(lambda x: None), torch.ones(2), "Function returns no tensor"),
        (Function(lambda x: x if x.sum() else -x), torch.ones(2), "cannot export Function.*data-dependent"),
        (
            Function(torch.linalg.svdvals),
            torch.ones(2, 2),
            "not supported:\n  aten.linalg_svdvals: 'linalg_svd",
        ),
        (Function(torch.fft.fft), torch.ones(4), "the output 'output' is complex"),
        (nn.LazyLinear(2), torch.ones(2, 3), "'weight' is not initialized"),
        (nn.Linear(3, 2, device="meta"), torch.ones(2, 3), "'weight' is on the meta device"),
    ],
)
def test_a_user_error_is_explained_and_prints_nothing(capfd, source, examples, message):
    with pytest.raises(ng.NGraphError, match=message):
        ng.compile(source, example_inputs=examples)
    assert capfd.readouterr() == ("", "")


def test_torch_is_imported_only_by_the_user_and_says_nothing():
    script = """
import sys, ngraph as ng
ng.compile("func.func @f(%x: !axes.tensor<f32>) -> !axes.tensor<f32> { func.return %x : !axes.tensor<f32> }")
assert "torch" not in sys.modules
import torch
ng.compile(torch.nn.Linear(3, 2), example_inputs=torch.ones(1, 3))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
