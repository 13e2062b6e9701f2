"""Fine-tuning modules, and the files that PyTorch's exporters write, against PyTorch's own optimiser."""

import numpy as np
import pytest

import ngraph as ng

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")

RATE = 0.01
DECAY = 2.0
STEPS = 3


def gpt2():
    config = transformers.GPT2Config(
        n_layer=2, n_embd=32, n_head=2, vocab_size=100, n_positions=16, use_cache=False
    )
    return transformers.GPT2LMHeadModel(config), torch.randint(0, 100, (2, 8))


def resnet():
    config = transformers.ResNetConfig(layer_type="basic", depths=[1], hidden_sizes=[8], embedding_size=8)
    return transformers.ResNetForImageClassification(config), torch.randn(2, 3, 16, 16)


def mlp():
    nn = torch.nn
    layers = [nn.Linear(6, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 3, bias=False)]
    return nn.Sequential(*layers), torch.randn(2, 5, 6)


def exported(make, path, **options):
    """Export a network. Return it, its example input, the imported model and a placeholder for the input."""
    pytest.importorskip("onnxscript")
    network, example = make()
    torch.onnx.export(network.eval(), (example,), path, verbose=False, **options)
    x = ng.placeholder([ng.make_axis(n) for n in example.shape], dtype=example.numpy().dtype)
    return network, example, ng.load(path), x


@pytest.mark.long
@pytest.mark.parametrize(
    ("make", "options"),
    [(gpt2, {"optimize": False}), (resnet, {"optimize": False}), (mlp, {}), (mlp, {"dynamo": False})],
)
def test_steps_with_weight_decay_match_pytorch(make, options, tmp_path):
    network, example, model, x = exported(make, tmp_path / "net.onnx", **options)
    for name, values in trained_beside(network, example, model, x).state_dict().items():
        np.testing.assert_allclose(values, network.state_dict()[name].numpy(), atol=1e-5, err_msg=name)


def trained_beside(network, example, model, x):
    """Take the same steps with a network and with its model, and return the trained model."""
    (y,) = model(x, trainable=True)
    loss = ng.mean(y * y, out_axes=())
    assert len(loss.variables()) == sum(weight.requires_grad for weight in network.parameters())
    updates = [ng.assign(v, v - RATE * (ng.deriv(loss, v) + DECAY * v)) for v in loss.variables()]
    transformer = ng.transformers.make_transformer_factory("reference")()
    step = transformer.computation(ng.doall(updates), x)
    optimizer = torch.optim.SGD(network.parameters(), RATE, weight_decay=DECAY)
    for _ in range(STEPS):
        step(example.numpy())
        optimizer.zero_grad()
        result = network(example)
        logits = getattr(result, "logits", result)
        logits.square().mean().backward()
        optimizer.step()
    return model.with_weights(transformer)


def loaded(network, example):
    x = ng.placeholder([ng.make_axis(n) for n in example.shape], dtype=example.numpy().dtype)
    return ng.load(network.eval(), example_inputs=example), x


class Guarded(torch.nn.Module):
    """A module with each way to hold a gradient back, and a parameter that looks like a mask."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(5, 4, padding_idx=0)
        self.layer = torch.nn.Linear(4, 4)
        self.frozen = torch.nn.Linear(4, 4).requires_grad_(False)
        self.mask = torch.nn.Parameter(torch.ones(4, 4).tril())
        self.table = torch.nn.Buffer(torch.randn(4), persistent=False)

    def forward(self, ids):
        x = self.embed(ids) + self.table
        with torch.no_grad():
            teacher = self.layer(x)
        y = self.layer(x) * self.layer(x).detach() + teacher * self.layer(x).data
        y[:, 0] *= 2  # A write to a view makes PyTorch trace the graph again.
        return self.frozen(y) @ self.mask


@pytest.mark.parametrize("make", [gpt2, resnet, lambda: (Guarded(), torch.tensor([[0, 1, 2], [3, 0, 4]]))])
def test_a_module_trains_as_in_pytorch_and_its_state_dict_loads_back(make, tmp_path):
    network, example = make()
    tuned = trained_beside(network, example, *loaded(network, example))
    tuned.save(tmp_path / "tuned.ngraph")
    for model in (tuned, ng.load(tmp_path / "tuned.ngraph")):
        fresh, _ = make()
        fresh.load_state_dict(model.state_dict())
        torch.testing.assert_close(fresh.state_dict(), network.state_dict(), rtol=0, atol=1e-5)


def test_a_tied_parameter_goes_by_any_of_its_names():
    model, x = loaded(*gpt2())
    (y,) = model(x, trainable="lm_head.weight")
    assert [variable.name for variable in y.variables()] == ["transformer.wte.weight"]


def test_bf16_and_complex_weights_load_back():
    network = torch.nn.Linear(3, 2).bfloat16()
    fresh = torch.nn.Linear(3, 2).bfloat16()
    for each in (network, fresh):
        each.turns = torch.nn.Buffer(torch.randn(3, dtype=torch.complex64))
    fresh.load_state_dict(ng.load(network, example_inputs=torch.ones(2, 3).bfloat16()).state_dict())
    torch.testing.assert_close(fresh.state_dict(), network.state_dict(), rtol=0, atol=0)


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, grad):
        return grad


def hooked(x):
    if x.requires_grad:
        x.register_hook(lambda grad: -grad)
    return x


@pytest.mark.parametrize("middle", [StraightThrough.apply, hooked])
def test_a_gradient_that_an_export_loses_is_refused(middle):
    from torch_checks import Function

    network = Function(lambda a, b, x: b(middle(a(x))), torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    model, x = loaded(network, torch.ones(2, 3))
    with pytest.raises(
        ng.NGraphError, match=r"cannot train 'parts.0.bias', 'parts.0.weight'.* torch.autograd"
    ):
        model(x, trainable=True)
    assert len(model(x, trainable="parts.1.*")[0].variables()) == 2


@pytest.mark.long
@pytest.mark.parametrize(("make", "options"), [(gpt2, {}), (resnet, {}), (resnet, {"dynamo": False})])
def test_merged_and_folded_parameters_are_refused(make, options, tmp_path):
    _, _, model, x = exported(make, tmp_path / "net.onnx", **options)
    with pytest.raises(ng.NGraphError, match="optimize=False"):
        model(x, trainable=True)
