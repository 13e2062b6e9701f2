"""The back end of `torch.compile`: training, strides, dynamic shapes, changing weights and falling back."""

import copy
import subprocess
import sys
import threading

import pytest

import ngraph as ng

torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
nn = torch.nn
F = nn.functional

from torch_checks import compiled  # noqa: E402


@pytest.fixture
def programs(monkeypatch):
    """A list that gets each executable that the back end compiles."""
    from ngraph.frontends.pytorch import segments

    made = []
    monkeypatch.setattr(segments, "Executable", lambda *args: made.append(ng.Executable(*args)) or made[-1])
    return made


def convnet():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(
        *layers, nn.Conv2d(8, 8, 3, groups=4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    )


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 16, padding_idx=0)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True, norm_first=True)

    def forward(self, ids):
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        return F.linear(self.layer(self.embed(ids), mask, is_causal=True)[:, -1], self.embed.weight)


@pytest.mark.parametrize(
    ("make", "batch"),
    [(convnet, lambda n: torch.randn(n, 3, 12, 12)), (Decoder, lambda n: torch.randint(5, (n, 9)))],
)
def test_training_follows_eager_at_any_batch_size(make, batch, programs):
    eager = make()
    ours = copy.deepcopy(eager)
    functions = eager, compiled(ours)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1, momentum=0.9) for each in (eager, ours)]
    for size in (4, 6, 7, 3):
        x = batch(size)
        torch._dynamo.mark_dynamic(x, 0)
        labels = torch.randint(5, (size,))
        losses = [F.cross_entropy(function(x), labels) for function in functions]
        torch.testing.assert_close(*losses, rtol=1e-4, atol=0)
        for loss, optimizer in zip(losses, optimizers, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-5)
    assert [program.stats.compilations for program in programs] == [1, 1]


def test_results_have_eagers_strides_and_share_memory_as_they_do_in_eager():
    def function(image, matrix):
        doubled = matrix * 2
        return image.relu(), doubled, doubled[1:, ::2], matrix.T, doubled.sum(0).expand(2, -1)

    inputs = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.randn(6, 4).T
    got = compiled(function)(*inputs)
    torch.testing.assert_close(got, function(*inputs), check_stride=True)
    assert got[2].untyped_storage().data_ptr() == got[1].data_ptr()
    assert got[3].data_ptr() == inputs[1].data_ptr()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_dense_tensors_are_not_copied_either_way(dtype, monkeypatch):
    from ngraph.runtime.cpu.runner import CpuRunner

    addresses = []
    run = CpuRunner.run

    def spy(self, inputs, lengths):
        results = run(self, inputs, lengths)
        addresses.extend(array.ctypes.data for array in (*inputs, *results))
        return results

    monkeypatch.setattr(CpuRunner, "run", spy)
    x = torch.ones(4, 6, 5, dtype=dtype).permute(2, 0, 1)
    y = compiled(lambda x: x + x)(x)
    assert {x.data_ptr(), y.data_ptr()} <= set(addresses)
    x.resize_(1000)  # Passing it must not have pinned its memory.


@pytest.mark.parametrize(
    "view", [lambda x: x[:, ::2], lambda x: x[0].expand(3, -1), lambda x: x[:0], torch._neg_view]
)
def test_any_view_is_an_input(view):
    x = view(torch.randn(4, 6))
    torch.testing.assert_close(compiled(lambda x: x.cumsum(1))(x), x.cumsum(1))


def test_numbers_that_vary_do_not_compile_again(programs):
    def function(x, count, scale):
        return x[:count].sum(0) * scale + count, x.shape[0] * 2

    optimized = compiled(function, dynamic=True)
    for rows, count, scale in ((5, 2, 0.5), (9, 4, 1.5), (7, 3, -2.0)):
        x = torch.randn(rows, 3)
        torch.testing.assert_close(optimized(x, count, scale), function(x, count, scale))
    assert [program.stats.compilations for program in programs] == [1]


def through_data(layer):
    layer.weight.data.mul_(2)


def through_numpy(layer):
    layer.weight.detach().numpy()[3, 5] += 1


def swapping_rows(layer):
    layer.weight.data[[0, 1]] = layer.weight.data[[1, 0]]


def replacing(layer):
    layer.weight = nn.Parameter(torch.randn_like(layer.weight))


def changing_the_bias(layer):
    layer.bias.data[-1] = 9


@pytest.mark.parametrize("change", [through_data, through_numpy, swapping_rows, replacing, changing_the_bias])
@torch.no_grad()
def test_a_weight_that_changes_between_calls_is_seen(change, programs):
    layer = nn.Linear(64, 33)
    function = compiled(layer)
    x = torch.randn(16, 64)
    for _ in range(3):
        torch.testing.assert_close(function(x), layer(x))
        change(layer)
    # The weights are constants until they change, and inputs from then on.
    assert [len(program.inputs) for program in programs] == [2, 4]


@torch.no_grad()
def test_two_modules_and_many_threads_share_one_graph():
    layers = [nn.Linear(64, 32) for _ in range(2)]
    function = compiled(lambda layer, x: layer(x))
    x = torch.randn(16, 64)
    function(layers[0], x)
    errors = []

    @torch.no_grad()
    def work(layer):
        errors.extend((function(layer, x) - layer(x)).abs().max() for _ in range(20))

    threads = [threading.Thread(target=work, args=(layer,)) for layer in layers * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 80
    assert max(errors) < 1e-5


def test_operators_that_we_lack_run_in_eager_and_one_warning_lists_them():
    def function(x):
        values = torch.linalg.svdvals(x.exp())
        return torch.special.airy_ai(values.detach()) + values.sin() + torch.fft.fft(x).abs().sum()

    x = torch.randn(3, 3, requires_grad=True)
    with pytest.warns(UserWarning, match="ngraph lacks") as warned:
        got = torch.compile(function, backend="ngraph")(x)
        gradient = torch.autograd.grad(got.sum(), x)
    (warning,) = [str(each.message) for each in warned if "ngraph lacks" in str(each.message)]
    assert "aten._linalg_svd" in warning
    assert "aten.special_airy_ai" in warning
    torch.testing.assert_close((got, gradient), (function(x), torch.autograd.grad(function(x).sum(), x)))


def test_dropout_follows_the_seed_and_its_gradient_has_the_same_mask():
    function = compiled(lambda x: F.dropout(x, 0.25))
    x = torch.ones(10_000, requires_grad=True)
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert torch.equal(function(x), first)
    assert not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.25) < 0.02
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_options_are_those_of_ng_compile():
    x = torch.randn(3)
    torch.testing.assert_close(
        compiled(torch.sin, options={"device": "reference", "strict": True})(x), x.sin()
    )
    with pytest.raises(Exception, match="there is no option 'fast'"):
        compiled(torch.cos, options={"fast": True})(x)


def test_our_kernels_run_on_pytorchs_threads_except_in_a_forked_child():
    script = """
import os, signal, torch
torch.set_num_threads(2)
x = torch.randn(512, 512)
want = (x @ x).sin()
function = torch.compile(lambda x: (x @ x).sin(), backend="ngraph")
function(x)
threads = lambda: len(os.listdir("/proc/self/task"))
torch.set_num_threads(3)
(x + 1).sum()
before = threads()
torch.testing.assert_close(function(x), want, rtol=0, atol=1e-3)
print(threads() - before, flush=True)
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(abs(function(x).numpy() - want.numpy()).max() > 1e-3))
print(os.wait()[1])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["0", "0"], done.stderr


@pytest.mark.parametrize("form", ["causal", "masked", "grouped"])
def test_long_attention_saves_no_scores_and_has_eagers_gradients(form):
    torch.manual_seed(0)
    query = torch.randn(2, 4, 300, 16, requires_grad=True)
    key = torch.randn(2, 2 if form == "grouped" else 4, 300, 16, requires_grad=True)
    mask = torch.rand(2, 1, 300, 300) < 0.7
    options = {"causal": {"is_causal": True}, "masked": {"attn_mask": mask}, "grouped": {"enable_gqa": True}}

    def loss(query, key):
        return torch.nn.functional.scaled_dot_product_attention(query, key, key, **options[form]).sin().sum()

    got = compiled(loss)(query, key)
    assert all(saved.shape != (2, 4, 300, 300) for saved in got.grad_fn.saved_tensors)
    want = torch.autograd.grad(loss(query, key), [query, key])
    torch.testing.assert_close(torch.autograd.grad(got, [query, key]), want, atol=1e-4, rtol=1e-4)
