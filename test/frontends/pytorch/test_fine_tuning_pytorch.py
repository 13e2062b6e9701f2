"""Fine-tuning the files that PyTorch's exporters really write, against PyTorch's own optimiser."""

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
    torch.manual_seed(0)
    network, example = make()
    torch.onnx.export(network.eval(), (example,), path, verbose=False, **options)
    x = ng.placeholder([ng.make_axis(n) for n in example.shape], dtype=example.numpy().dtype)
    return network, example, ng.load(path), x


@pytest.mark.parametrize(
    ("make", "options"),
    [(gpt2, {"optimize": False}), (resnet, {"optimize": False}), (mlp, {}), (mlp, {"dynamo": False})],
)
def test_steps_with_weight_decay_match_pytorch(make, options, tmp_path):
    network, example, model, x = exported(make, tmp_path / "net.onnx", **options)
    (y,) = model(x, trainable=True)
    loss = ng.mean(y * y, out_axes=())
    assert len(loss.variables()) == len(list(network.parameters()))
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
    wanted = network.state_dict()
    for name, values in model.with_weights(transformer).state_dict().items():
        np.testing.assert_allclose(values, wanted[name].numpy(), atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("make", "options"), [(gpt2, {}), (resnet, {}), (resnet, {"dynamo": False})])
def test_merged_and_folded_parameters_are_refused(make, options, tmp_path):
    _, _, model, x = exported(make, tmp_path / "net.onnx", **options)
    with pytest.raises(ng.NGraphError, match="optimize=False"):
        model(x, trainable=True)
