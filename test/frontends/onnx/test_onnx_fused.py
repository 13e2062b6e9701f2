"""ONNX Runtime's fused activations, products, normalizations and embeddings, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_domains import compare, fails, refused
from onnx_models import floats

EXTREMES = np.float32(
    [[0, -0.0, 1e-30, 0.5, -0.5, 3, -3, 20], [-20, 100, -100, 1e4, -1e4, 1e12, -1e12, np.nan]]
)
MATMUL = "com.microsoft.FusedMatMul"
GEMM = "com.microsoft.FusedGemm"
CONV = "com.microsoft.FusedConv"
SKIP = "com.microsoft.SkipLayerNormalization"
SKIP_RMS = "com.microsoft.SkipSimplifiedLayerNormalization"
EMBED = "com.microsoft.EmbedLayerNormalization"


def test_gelus():
    bias = floats(8)
    compare("com.microsoft.Gelu", {"X": EXTREMES})
    compare("com.microsoft.BiasGelu", {"A": EXTREMES}, {"B": bias})
    compare("com.microsoft.FastGelu", {"X": EXTREMES})
    compare("com.microsoft.FastGelu", {"X": EXTREMES}, {"bias": bias}, dynamic={"X": ("N", 8)})
    compare("com.microsoft.QuickGelu", {"X": np.clip(EXTREMES, -100, 100)})
    compare("com.microsoft.QuickGelu", {"X": floats(9)}, alpha=1.0)
    refused("the input is a scalar", "com.microsoft.FastGelu", {"X": np.float32(1), "bias": bias})


@pytest.mark.parametrize(
    "a, b, attributes",
    [
        ((2, 4, 3), (5, 4), {"transA": 1, "transB": 1, "alpha": 0.125}),
        ((4,), (2, 4, 5), {"transA": 1}),
        ((3, 2, 6, 4), (2, 6, 4, 5), {"transBatchA": 1}),
        ((4, 2, 6, 3), (5, 2, 6, 4), {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    compare(MATMUL, {"A": floats(*a), "B": floats(*b)}, **attributes)


def test_transpose_matmul_with_a_dynamic_depth():
    first, second = ({"A": floats(depth, 3), "B": floats(depth, 5)} for depth in (4, 9))
    dynamic = {"A": ("K", 3), "B": ("K", 5)}
    compare("com.microsoft.TransposeMatMul", first, also=[second], dynamic=dynamic, transA=1, alpha=-2.0)


@pytest.mark.parametrize(
    "activation, parameters",
    [
        *((name, "") for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *((name, "alpha") for name in ("Celu", "Elu", "LeakyRelu", "ThresholdedRelu")),
        *((name, "alpha beta") for name in ("HardSigmoid", "ParametricSoftplus", "ScaledTanh")),
        ("Selu", "alpha gamma"),
    ],
)
def test_fused_gemm(activation, parameters):
    attributes = {f"activation_{name}": 0.3 * number for number, name in enumerate(parameters.split(), 1)}
    stored = {"B": floats(5, 4), "C": floats(5)}
    compare(GEMM, {"A": floats(3, 4)}, stored, transB=1, beta=0.5, activation=activation, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Relu"},
        {"activation": "HardSwish"},
        {"activation": "Clip", "activation_params": [-0.5, 2.0]},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ],
    ids=lambda attributes: attributes["activation"],
)
def test_fused_conv_adds_a_residual_before_its_activation(attributes):
    fed = {"X": floats(2, 4, 7), "Z": floats(2, 6, 4)}
    compare(
        CONV, fed, {"W": floats(6, 2, 3), "B": floats(6)}, group=2, pads=[1, 1], strides=[2], **attributes
    )


def test_refusals_of_products():
    matrices = {"A": floats(3, 3), "B": floats(3, 3)}
    image = {"X": floats(1, 2, 5), "W": floats(3, 2, 1)}
    refused("transBatchA needs operands", MATMUL, matrices, transBatchA=1)
    refused("no attribute 'transBatchA'", "com.microsoft.TransposeMatMul", matrices, transBatchA=0)
    refused("A must have 2 axes", GEMM, matrices | {"A": floats(1, 3, 3)})
    refused("activation 'Gelu' is not supported", GEMM, matrices, activation="Gelu")
    refused("'activation_alpha' is missing", GEMM, matrices, activation="LeakyRelu")
    refused("Clip takes 2 activation_params, but has 0", CONV, image, activation="Clip")
    refused(r"Z must have the shape \[1, 3, 5\]", CONV, image | {"Z": floats(1, 3, 1)})


def rows(batch, steps):
    """Return rows of 8 features, of which one is all zeros and one is huge."""
    x = floats(batch, steps, 8)
    x[0, 0] = 0
    x[0, 1] *= 1e12
    return x


@pytest.mark.parametrize("operator, parameters", [(SKIP, "gamma beta bias"), (SKIP_RMS, "gamma bias")])
def test_skip_normalizations(operator, parameters):
    stored = {name: floats(8, seed=seed) for seed, name in enumerate(parameters.split())}
    first, second = ({"input": rows(*shape), "skip": rows(*shape) / 3} for shape in ((2, 3), (3, 5)))
    dynamic = dict.fromkeys(first, ("B", "S", 8))
    compare(
        operator, first, stored, also=[second], dynamic=dynamic, outputs="y mean inverse sum", epsilon=0.1
    )
    # The row of zeros shows the default epsilon.
    shared_skip = {"input": rows(2, 3), "skip": rows(1, 3)[0]}
    compare(operator, shared_skip, {"gamma": floats(8)}, outputs="y _ inverse")
    refused(r"gamma must have the shape \[8\]", operator, first, {"gamma": floats(1)})
    refused("do not broadcast", operator, first | {"skip": floats(2, 2, 8)}, stored)
    refused("input must have 2 or 3 axes", operator, {"input": floats(8), "skip": floats(8)}, stored)


def test_skip_normalization_of_halves_has_statistics_in_f32():
    fed = {"input": np.float16(300 * floats(1, 2, 8)), "skip": np.float16(floats(1, 2, 8))}
    compare(SKIP_RMS, fed, {"gamma": np.float16(floats(8))}, outputs="y _ inverse sum", tolerance=2e-3)


def test_simplified_layer_normalization():
    operator = "SimplifiedLayerNormalization"
    compare(operator, {"X": rows(2, 3)}, {"scale": floats(8)}, dynamic={"X": ("B", "S", 8)})
    compare(operator, {"X": rows(2, 3)}, {"scale": floats(3, 8)}, outputs="y inverse", axis=1, epsilon=0.1)
    refused(f"no attribute 'bias' in {operator}", operator, {"X": rows(2, 3), "scale": floats(8)}, bias=1)


TABLES = {
    "word_embedding": floats(11, 8),
    "position_embedding": floats(6, 8),
    "gamma": floats(8),
    "beta": floats(8, seed=1),
}


def tokens(batch, steps):
    ids = np.random.default_rng(0).integers(0, 11, (batch, steps), np.int32)
    return {"input_ids": ids, "segment_ids": ids % 2, "mask": np.int32(ids > 3)}


def test_embeddings():
    stored = TABLES | {"segment_embedding": floats(2, 8)}
    dynamic = dict.fromkeys(tokens(1, 1), ("B", "S"))
    compare(EMBED, tokens(2, 4), stored, also=[tokens(3, 6)], dynamic=dynamic, outputs="y count sum")
    ids = tokens(2, 3)["input_ids"]
    for positions in ([[5, 0, 2]], [[5, 0, 2], [1, 1, 4]]):
        compare(EMBED, {"input_ids": ids, "position_ids": np.int32(positions)}, TABLES, outputs="y count")


def test_refusals_of_embeddings():
    refused("all of segment_ids, segment_embedding, or none", EMBED, tokens(2, 4), TABLES)
    refused("7 tokens, but only 6 positions", EMBED, {"input_ids": np.zeros((1, 7), np.int32)}, TABLES)
    refused(r"input 0 \(input_ids\) cannot be int64", EMBED, {"input_ids": [[1]]}, TABLES)
    fails("out of range", EMBED, {"input_ids": np.int32([[3, -1]])}, TABLES)
