"""Fine-tune the last block of the imported ResNet-18, and compare its gradients with PyTorch's.

The network is exported with optimize=False, which keeps its batch norms apart from its convolutions.
It exits with 1 if the gradients differ, the loss does not fall, or the tuned model gives other logits.
"""

import sys
import tempfile
from pathlib import Path

import torch
from harness import print_heading, print_row, relative_error
from models import image, resnet18

import ngraph as ng

BLOCK = "resnet.encoder.stages.3.layers.1"
LABEL = 207
RATE = 1e-4
STEPS = 10


def exported(network, pixels) -> ng.Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet18.onnx")
        torch.onnx.export(network, (torch.from_numpy(pixels),), path, optimize=False, verbose=False)
        return ng.load(path)


def pytorch_gradients(network, pixels):
    logits = network(torch.from_numpy(pixels)).logits
    torch.nn.functional.cross_entropy(logits, torch.tensor([LABEL])).backward()
    return {name: p.grad.numpy() for name, p in network.named_parameters() if name.startswith(BLOCK)}


def main() -> int:
    network = resnet18().eval()
    pixels = image(1)["pixel_values"]
    model = exported(network, pixels)
    x = ng.placeholder(
        [ng.make_axis(length, name) for name, length in zip("NCHW", pixels.shape, strict=True)]
    )
    (logits,) = model(x, trainable=f"{BLOCK}.*")
    loss = ng.sum(ng.cross_entropy_multi(ng.softmax(logits), ng.one_hot(LABEL, logits.axes[1])), out_axes=())
    block = list(loss.variables())
    gradients = [ng.deriv(loss, v) for v in block]
    update = ng.doall(ng.assign(v, v - RATE * g) for v, g in zip(block, gradients, strict=True))
    transformer = ng.transformers.make_transformer()
    step = transformer.computation([loss, update, *gradients], x)

    first, _, *ours = step(pixels)
    theirs = pytorch_gradients(network, pixels)
    errors = [relative_error(got, theirs[v.name]) for v, got in zip(block, ours, strict=True)]
    for _ in range(STEPS):
        last, *_ = step(pixels)
    print_heading("Variable", "Gradient's error")
    for v, error in zip(block, errors, strict=True):
        print_row(v.name, f"{error:.0e}")
    print(f"\nThe loss went from {first:.3f} to {last:.3f} in {STEPS} steps.")
    (tuned,) = ng.compile(model.with_weights(transformer))(pixels)
    errors.append(relative_error(tuned, transformer.computation(logits, x)(pixels)))
    return 0 if len(block) == len(theirs) and max(errors) <= 1e-4 and last < first else 1


if __name__ == "__main__":
    sys.exit(main())
