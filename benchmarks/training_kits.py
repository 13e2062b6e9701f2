"""The networks of `modern_training.py`, each written once, for a kit of neon's layers or of PyTorch's.

Both kits draw the same weights in the same order, in PyTorch's shapes.
"""

import numpy as np

WIDTH = 256
HEADS = 4
BLOCKS = 4
VOCABULARY = 1024
CLASSES = 10


def gpt(kit):
    def block():
        attention = [kit.layer_norm(), kit.attention()]
        perceptron = [
            kit.layer_norm(),
            kit.linear(WIDTH, 4 * WIDTH),
            kit.gelu(),
            kit.linear(4 * WIDTH, WIDTH),
        ]
        return kit.chain([kit.residual(attention), kit.residual(perceptron)])

    return [
        kit.embedding(),
        *(block() for _ in range(BLOCKS)),
        kit.layer_norm(),
        kit.linear(WIDTH, VOCABULARY),
    ]


def _unit(kit, inputs, outputs, size=3, stride=1, groups=1):
    return [kit.conv(inputs, outputs, size, stride, groups), kit.batch_norm(outputs), kit.relu()]


def resnet20(kit):
    layers = _unit(kit, 3, 16)
    inputs = 16
    for outputs in (16, 16, 16, 32, 32, 32, 64, 64, 64):
        stride = outputs // inputs
        main = [*_unit(kit, inputs, outputs, 3, stride), *_unit(kit, outputs, outputs)[:-1]]
        side = _unit(kit, inputs, outputs, 1, stride)[:-1] if stride > 1 else None
        layers += [kit.residual(main, side), kit.relu()]
        inputs = outputs
    return [*layers, kit.mean(), kit.linear(inputs, CLASSES)]


def separable(kit):
    """Return a network of depthwise-separable convolutions, in MobileNet's manner."""
    layers = _unit(kit, 3, 32)
    inputs = 32
    for outputs, stride in ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        layers += [*_unit(kit, inputs, inputs, 3, stride, groups=inputs), *_unit(kit, inputs, outputs, 1)]
        inputs = outputs
    return [*layers, kit.mean(), kit.linear(inputs, CLASSES)]


def unet(kit):
    def twice(inputs, outputs):
        first = [kit.conv(inputs, outputs, 3, 1, 1), kit.group_norm(outputs), kit.relu()]
        return [*first, kit.conv(outputs, outputs, 3, 1, 1), kit.group_norm(outputs), kit.relu()]

    def level(inputs, outputs):
        layers = twice(inputs, outputs)
        if outputs < 128:
            deeper = [kit.pool(), *level(outputs, 2 * outputs), kit.upsample()]
            layers += [kit.beside_input(deeper), *twice(3 * outputs, outputs)]
        return layers

    return [*level(3, 16), kit.conv(16, CLASSES, 1, 1, 1)]


class Kit:
    def __init__(self):
        self.random = np.random.default_rng(1)

    def draw(self, *shape):
        return self.random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))


class NeonKit(Kit):
    def __init__(self):
        import ngraph as ng
        from ngraph.frontends import neon

        super().__init__()
        self.ng = ng
        self.neon = neon
        self.chain = neon.Sequential
        self.residual = neon.ResidualModule
        self.layer_norm = neon.LayerNorm
        self.relu = neon.Rectlin

    def gelu(self):
        return self.ng.gelu

    def linear(self, inputs, outputs):
        return self.neon.Affine(self.draw(outputs, inputs), outputs, bias_init=0)

    def embedding(self):
        return self.neon.LookupTable(VOCABULARY, WIDTH, self.draw(VOCABULARY, WIDTH))

    def attention(self):
        weights = [self.draw(WIDTH, WIDTH) for _ in range(4)]
        return self.neon.MultiHeadAttention(
            HEADS, lambda axes: weights.pop(0).reshape(axes.lengths), causal=True
        )

    def conv(self, inputs, outputs, size, stride, groups):
        weight = np.moveaxis(self.draw(outputs, inputs // groups, size, size), 0, -1)
        return self.neon.Convolution((size, size, outputs), weight, stride, size // 2, groups=groups)

    def batch_norm(self, channels):
        return self.neon.BatchNorm(eps=1e-5)

    def group_norm(self, channels):
        return self.neon.GroupNorm(8)

    def pool(self):
        return self.neon.Pooling((2, 2), strides=2)

    def upsample(self):
        return self.neon.Upsample(2)

    def beside_input(self, layers):
        return self.neon.Parallel([lambda x: x, layers])

    def mean(self):
        return lambda x: self.ng.mean(x, [axis for axis in x.axes if axis.name in "HW"])


class TorchKit(Kit):
    def __init__(self):
        import torch

        super().__init__()
        self.torch = torch
        self.nn = torch.nn
        self.gelu = torch.nn.GELU
        self.relu = torch.nn.ReLU
        self.batch_norm = torch.nn.BatchNorm2d

    def chain(self, layers):
        return self.nn.Sequential(*layers)

    def _module(self, forward, *parts):
        """Return a module that calls `forward(x, *parts)`."""

        class Module(self.nn.ModuleList):
            def forward(self, x):
                return forward(x, *self)

        return Module(parts)

    def _drawn(self, layer):
        layer.weight.data = self.torch.from_numpy(self.draw(*layer.weight.shape))
        if getattr(layer, "bias", None) is not None:
            layer.bias.data.zero_()
        return layer

    def residual(self, main, side=None):
        return self._module(lambda x, f, g: f(x) + g(x), self.chain(main), self.chain(side or []))

    def layer_norm(self):
        return self.nn.LayerNorm(WIDTH)

    def linear(self, inputs, outputs):
        return self._drawn(self.nn.Linear(inputs, outputs))

    def embedding(self):
        return self._drawn(self.nn.Embedding(VOCABULARY, WIDTH))

    def attention(self):
        attend = self.nn.functional.scaled_dot_product_attention

        def forward(x, project, output):
            query, key, value = project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            return output(attend(query, key, value, is_causal=True).transpose(1, 2).flatten(2))

        layers = [self._drawn(self.nn.Linear(WIDTH, count * WIDTH, bias=False)) for count in (3, 1)]
        return self._module(forward, *layers)

    def conv(self, inputs, outputs, size, stride, groups):
        return self._drawn(
            self.nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        )

    def group_norm(self, channels):
        return self.nn.GroupNorm(8, channels)

    def pool(self):
        return self.nn.MaxPool2d(2)

    def upsample(self):
        return self.nn.Upsample(scale_factor=2)

    def beside_input(self, layers):
        cat = self.torch.cat
        return self._module(lambda x, f: cat([x, f(x)], 1), self.chain(layers))

    def mean(self):
        return self._module(lambda x: x.mean((2, 3)))
