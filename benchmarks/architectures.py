"""Networks that the model hub lacks, written in PyTorch with random weights."""

from itertools import pairwise

import torch
from torch import nn

EFFICIENTNET_STAGES = [
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
]
"""Each stage's expansion, window, stride, channels and number of blocks."""
RESNEXT_STAGES = [(256, 1, 3), (512, 2, 4), (1024, 2, 6), (2048, 2, 3)]
"""Each stage's channels, stride and number of blocks."""


def normalized_conv(inputs, outputs, window=1, stride=1, groups=1, activation=nn.Identity):
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def classifier(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class Residual(nn.Module):
    def __init__(self, body, shortcut):
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class SqueezeExcitation(nn.Sequential):
    def __init__(self, channels, squeezed):
        reduce = nn.Conv2d(channels, squeezed, 1)
        expand = nn.Conv2d(squeezed, channels, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), reduce, nn.SiLU(), expand, nn.Sigmoid())

    def forward(self, x):
        return x * super().forward(x)


def inverted_bottleneck(inputs, outputs, expansion, window, stride):
    wide = inputs * expansion
    expand = normalized_conv(inputs, wide, activation=nn.SiLU) if expansion > 1 else nn.Identity()
    depthwise = normalized_conv(wide, wide, window, stride, wide, nn.SiLU)
    body = nn.Sequential(
        expand, depthwise, SqueezeExcitation(wide, inputs // 4), normalized_conv(wide, outputs)
    )
    return Residual(body, nn.Identity()) if stride == 1 and inputs == outputs else body


def efficientnet_b0():
    layers = [normalized_conv(3, 32, 3, 2, activation=nn.SiLU)]
    inputs = 32
    for expansion, window, stride, outputs, blocks in EFFICIENTNET_STAGES:
        layers.append(inverted_bottleneck(inputs, outputs, expansion, window, stride))
        layers += [inverted_bottleneck(outputs, outputs, expansion, window, 1) for _ in range(blocks - 1)]
        inputs = outputs
    return nn.Sequential(*layers, normalized_conv(inputs, 1280, activation=nn.SiLU), classifier(1280))


def grouped_bottleneck(inputs, outputs, stride):
    narrow = outputs // 2
    body = nn.Sequential(
        normalized_conv(inputs, narrow, activation=nn.ReLU),
        normalized_conv(narrow, narrow, 3, stride, 32, nn.ReLU),
        normalized_conv(narrow, outputs),
    )
    shortcut = nn.Identity() if inputs == outputs else normalized_conv(inputs, outputs, stride=stride)
    return nn.Sequential(Residual(body, shortcut), nn.ReLU())


def resnext50():
    layers = [normalized_conv(3, 64, 7, 2, activation=nn.ReLU), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for outputs, stride, blocks in RESNEXT_STAGES:
        layers.append(grouped_bottleneck(inputs, outputs, stride))
        layers += [grouped_bottleneck(outputs, outputs, 1) for _ in range(blocks - 1)]
        inputs = outputs
    return nn.Sequential(*layers, classifier(inputs))


def differing_widths():
    """Return 100 convolutions of which no two have the same shape, so that none repeats another's code."""
    widths = [3, *range(17, 117)]
    return nn.Sequential(*(normalized_conv(a, b, 3, activation=nn.ReLU) for a, b in pairwise(widths)))


def calibrated(network, images):
    """Give a network's batch norms the statistics of some images, and return it ready for inference."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            nn.init.constant_(layer.bias, 1)  # Else each layer magnifies the last one's rounding.
    with torch.no_grad():
        network.train()(torch.from_numpy(images))
    return network.eval()
