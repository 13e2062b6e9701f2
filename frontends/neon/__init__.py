"""neon: layers, optimisers and training loops, built on the graph API."""

from ngraph.frontends.neon.activations import Explin, Identity, Logistic, Rectlin, Rectlinclip, Softmax, Tanh
from ngraph.frontends.neon.attention import MultiHeadAttention
from ngraph.frontends.neon.axes import ax
from ngraph.frontends.neon.containers import Parallel, ResidualModule, Sequential
from ngraph.frontends.neon.convolution import Convolution, Deconvolution, Pooling
from ngraph.frontends.neon.dense import Activation, Affine, Bias, Linear, LookupTable, Preprocess
from ngraph.frontends.neon.initializers import (
    ConstantInit,
    GaussianInit,
    GlorotInit,
    KaimingInit,
    UniformInit,
    XavierInit,
)
from ngraph.frontends.neon.layer import Layer
from ngraph.frontends.neon.normalization import BatchNorm, Dropout, LayerNorm
from ngraph.frontends.neon.optimizers import Adagrad, Adam, GradientDescentMomentum, RMSProp
from ngraph.frontends.neon.recurrent import GRU, LSTM, BiRNN, Recurrent

__all__ = [
    "GRU",
    "LSTM",
    "Activation",
    "Adagrad",
    "Adam",
    "Affine",
    "BatchNorm",
    "BiRNN",
    "Bias",
    "ConstantInit",
    "Convolution",
    "Deconvolution",
    "Dropout",
    "Explin",
    "GaussianInit",
    "GlorotInit",
    "GradientDescentMomentum",
    "Identity",
    "KaimingInit",
    "Layer",
    "LayerNorm",
    "Linear",
    "Logistic",
    "LookupTable",
    "MultiHeadAttention",
    "Parallel",
    "Pooling",
    "Preprocess",
    "RMSProp",
    "Rectlin",
    "Rectlinclip",
    "Recurrent",
    "ResidualModule",
    "Sequential",
    "Softmax",
    "Tanh",
    "UniformInit",
    "XavierInit",
    "ax",
]
