"""neon: layers, optimisers and training loops, built on the graph API."""

from ngraph.frontends.neon.activations import Explin, Identity, Logistic, Rectlin, Rectlinclip, Softmax, Tanh
from ngraph.frontends.neon.attention import MultiHeadAttention
from ngraph.frontends.neon.axes import ax
from ngraph.frontends.neon.binding import make_bound_computation
from ngraph.frontends.neon.callbacks import Checkpoint, LearningCurve, make_default_callbacks
from ngraph.frontends.neon.containers import Parallel, ResidualModule, Sequential
from ngraph.frontends.neon.convolution import Convolution, Deconvolution, Pooling
from ngraph.frontends.neon.datasets import CIFAR10, MNIST, PTB
from ngraph.frontends.neon.dense import Activation, Affine, Bias, Linear, LookupTable, Preprocess
from ngraph.frontends.neon.flags import NgraphArgparser
from ngraph.frontends.neon.initializers import (
    ConstantInit,
    GaussianInit,
    GlorotInit,
    KaimingInit,
    UniformInit,
    XavierInit,
)
from ngraph.frontends.neon.iterators import ArrayIterator, SequentialArrayIterator
from ngraph.frontends.neon.layer import Layer
from ngraph.frontends.neon.loops import Callback, loop_eval, loop_train
from ngraph.frontends.neon.normalization import BatchNorm, Dropout, GroupNorm, LayerNorm, RMSNorm
from ngraph.frontends.neon.optimizers import Adagrad, Adam, AdamW, GradientDescentMomentum, RMSProp
from ngraph.frontends.neon.recurrent import GRU, LSTM, BiRNN, Recurrent
from ngraph.frontends.neon.saver import Saver
from ngraph.frontends.neon.summaries import summary
from ngraph.frontends.neon.upsampling import Upsample

__all__ = [
    "CIFAR10",
    "GRU",
    "LSTM",
    "MNIST",
    "PTB",
    "Activation",
    "Adagrad",
    "Adam",
    "AdamW",
    "Affine",
    "ArrayIterator",
    "BatchNorm",
    "BiRNN",
    "Bias",
    "Callback",
    "Checkpoint",
    "ConstantInit",
    "Convolution",
    "Deconvolution",
    "Dropout",
    "Explin",
    "GaussianInit",
    "GlorotInit",
    "GradientDescentMomentum",
    "GroupNorm",
    "Identity",
    "KaimingInit",
    "Layer",
    "LayerNorm",
    "LearningCurve",
    "Linear",
    "Logistic",
    "LookupTable",
    "MultiHeadAttention",
    "NgraphArgparser",
    "Parallel",
    "Pooling",
    "Preprocess",
    "RMSNorm",
    "RMSProp",
    "Rectlin",
    "Rectlinclip",
    "Recurrent",
    "ResidualModule",
    "Saver",
    "Sequential",
    "SequentialArrayIterator",
    "Softmax",
    "Tanh",
    "UniformInit",
    "Upsample",
    "XavierInit",
    "ax",
    "loop_eval",
    "loop_train",
    "make_bound_computation",
    "make_default_callbacks",
    "summary",
]
