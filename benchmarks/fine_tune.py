"""Fine-tune the last block of the imported ResNet-18, and hold its gradients to PyTorch's.

The export folds each batch norm into the convolution before it, so PyTorch's network is folded likewise.
It exits with 1 if the gradients differ or the loss does not fall.
"""

import sys

import torch
from harness import print_heading, print_row, relative_error
from models import MODELS, image, resnet18

import ngraph as ng

BLOCK = "resnet.encoder.stages.3.layers.1"
LABEL = 207
RATE = 1e-4
STEPS = 10


def pytorch_gradients(pixels):
    network = resnet18().eval()
    layers = network.get_submodule(BLOCK).layer
    for layer in layers:
        layer.convolution = torch.nn.utils.fuse_conv_bn_eval(layer.convolution, layer.normalization)
        layer.normalization = torch.nn.Identity()
        layer.requires_grad_()
    torch.nn.functional.cross_entropy(
        network(torch.from_numpy(pixels)).logits, torch.tensor([LABEL])
    ).backward()
    return [p.grad.numpy() for layer in layers for p in (layer.convolution.weight, layer.convolution.bias)]


def main() -> int:
    pixels = image(1)["pixel_values"]
    x = ng.placeholder(
        [ng.make_axis(length, name) for name, length in zip("NCHW", pixels.shape, strict=True)]
    )
    (logits,) = ng.load(MODELS["resnet18"].path())(x, trainable=True)
    loss = ng.sum(ng.cross_entropy_multi(ng.softmax(logits), ng.one_hot(LABEL, logits.axes[1])), out_axes=())
    block = [v for v in loss.variables() if BLOCK in v.name]
    gradients = [ng.deriv(loss, v) for v in block]
    update = ng.doall(ng.assign(v, v - RATE * g) for v, g in zip(block, gradients, strict=True))
    step = ng.transformers.make_transformer().computation([loss, update, *gradients], x)

    first, _, *ours = step(pixels)
    errors = [relative_error(got, want) for got, want in zip(ours, pytorch_gradients(pixels), strict=True)]
    last = [step(pixels)[0] for _ in range(STEPS)][-1]
    print_heading("Variable", "Gradient's error")
    for v, error in zip(block, errors, strict=True):
        print_row(v.name, f"{error:.0e}")
    print(f"\nThe loss went from {first:.3f} to {last:.3f} in {STEPS} steps.")
    return 0 if max(errors) <= 1e-4 and last < first else 1


if __name__ == "__main__":
    sys.exit(main())
