"""The cases of the operator sweep: ONNX's operators, each at a few sizes that real models use."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 22
ROWS = (512, 768)
IMAGE = (1, 64, 56, 56)
PHOTO = (1, 3, 224, 224)
DEEP = (1, 512, 14, 14)
LOGITS = (1, 50257)
MAX_STATIC_LENGTH = 4
"""The longest axis that stays static in a dynamic case, as a box's four coordinates would."""


@dataclass(frozen=True)
class Fed:
    """An input that is given at each call. Any plain array is stored in the model."""

    shape: tuple[int, ...]
    dtype: type = np.float32
    low: float = -2
    high: float = 2

    def values(self, seed: int = 0) -> np.ndarray:
        uniform = np.random.default_rng(seed).uniform(self.low, self.high, self.shape)
        return np.asarray(uniform > 0 if self.dtype is np.bool_ else uniform).astype(self.dtype)

    def __str__(self) -> str:
        return "x".join(map(str, self.shape)) + (
            "" if self.dtype is np.float32 else f":{self.dtype.__name__}"
        )


def fed(*shape, dtype=np.float32, low=-2, high=2):
    return Fed(shape, dtype, low, high)


def indices(*shape, below):
    return Fed(shape, np.int64, 0, below)


def stored(*shape, dtype=np.float32, low=-0.1, high=0.1):
    return Fed(shape, dtype, low, high).values(seed=len(shape))


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


@dataclass
class Case:
    """A model of one operator, or of a short chain in which each node takes the last one's result."""

    operator: str
    inputs: tuple
    attributes: dict
    outputs: int = 1
    opset: int = OPSET
    then: list["Case"] = field(default_factory=list)
    all_dynamic: bool = False
    """Whether even the shortest axes are dynamic in the dynamic form."""

    def __str__(self) -> str:
        shown = [str(x) for x in self.inputs if isinstance(x, Fed)]
        arrays = [x for x in self.inputs if isinstance(x, np.ndarray)]
        shown += [f"w{'x'.join(map(str, x.shape))}" if x.size > 8 else str(x.tolist()) for x in arrays[:2]]
        shown += [
            f"{key}={value}" for key, value in self.attributes.items() if isinstance(value, int | str | list)
        ]
        text = " ".join(each.replace(" ", "") for each in shown)
        return "+".join(case.operator for case in (self, *self.then)) + f" {text}"

    def feed(self) -> dict[str, np.ndarray]:
        return {f"x0_{k}": x.values(k) for k, x in enumerate(self.inputs) if isinstance(x, Fed)}

    def _declared_shape(self, shape, is_first):
        """Name each axis by its length, so that axes which must agree share a dynamic dimension."""
        names = [f"n{n}" if n > MAX_STATIC_LENGTH or self.all_dynamic else n for n in shape]
        return ["batch", *names[1:]] if is_first and len(shape) > 2 and len(self.feed()) == 1 else names

    def model(self, is_dynamic: bool) -> bytes:
        nodes, declared, initializers, results = [], [], [], []
        for step, case in enumerate((self, *self.then)):
            names = results[:1]
            for position, x in enumerate(case.inputs):
                name = "" if x is None else f"x{step}_{position}"
                names.append(name)
                if isinstance(x, Fed):
                    shape = self._declared_shape(x.shape, not declared) if is_dynamic else x.shape
                    element = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
                    declared.append(helper.make_tensor_value_info(name, element, shape))
                elif x is not None:
                    initializers.append(numpy_helper.from_array(np.asarray(x), name))
            results = [f"y{step}_{position}" for position in range(case.outputs)]
            nodes.append(helper.make_node(case.operator, names, results, **case.attributes))
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        graph = helper.make_graph(nodes, "case", declared, outputs, initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def case(operator, *inputs, outputs=1, opset=OPSET, then=(), all_dynamic=False, **attributes):
    return Case(operator, inputs, attributes, outputs, opset, list(then), all_dynamic)


def elementwise() -> Iterator[Case]:
    anywhere = "Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf"
    anywhere += (
        " IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh"
    )
    anywhere += " ThresholdedRelu Dropout"
    for name in anywhere.split():
        yield case(name, fed(*ROWS))
    for name in ("Acos", "Asin", "Atanh"):
        yield case(name, fed(*ROWS, low=-0.99, high=0.99))
    for name in ("Acosh", "Log", "Reciprocal", "Sqrt"):
        yield case(name, fed(*ROWS, low=1, high=100))
    for name in ("Cos", "Exp", "Log", "Sigmoid", "Sin", "Sqrt", "Tanh"):
        yield case(name, fed(*ROWS, dtype=np.float64, low=0.1, high=9))
    yield case("Gelu", fed(*IMAGE), approximate="tanh")
    yield case("Swish", fed(*ROWS), opset=24)
    yield case("Relu", fed(*PHOTO))
    yield case("Tanh", fed(1, 256))
    yield case("Sigmoid", fed(8400, 4))
    yield case("Clip", fed(*IMAGE), np.float32(0), np.float32(1))
    yield case("PRelu", fed(*IMAGE), stored(64, 1, 1))
    for name in (
        "Add",
        "Div",
        "Equal",
        "Greater",
        "GreaterOrEqual",
        "Less",
        "LessOrEqual",
        "Max",
        "Mean",
        "Min",
    ):
        yield case(name, fed(*ROWS), fed(*ROWS))
    for name in ("Mul", "Sub", "Sum"):
        yield case(name, fed(*IMAGE), fed(1, 64, 1, 1))
    yield case("Add", fed(224, 224, 3), stored(3))
    yield case("Add", fed(512, 1), fed(1, 768))
    yield case("Add", fed(*ROWS, dtype=np.float16), fed(*ROWS, dtype=np.float16))
    yield case("Pow", fed(*ROWS, low=0.1), fed(*ROWS))
    yield case("Pow", fed(*ROWS, low=0.1), np.float32(1.7))
    yield case("Pow", fed(*ROWS), np.float32(2))
    yield case("Pow", fed(*ROWS, dtype=np.float64, low=0.1), fed(*ROWS, dtype=np.float64))
    yield case("Mod", fed(*ROWS, high=99), fed(*ROWS, low=1, high=9), fmod=1)
    for dtype in (np.int32, np.int64):
        for name in ("Div", "Mod", "Mul"):
            yield case(name, fed(*ROWS, dtype=dtype, high=10**4), fed(*ROWS, dtype=dtype, low=1, high=99))
    yield case("Div", fed(*ROWS, dtype=np.int64, high=10**4), np.int64(80))
    for name in ("And", "Or", "Xor"):
        yield case(name, fed(*ROWS, dtype=np.bool_), fed(*ROWS, dtype=np.bool_))
        yield case(f"Bitwise{name}", fed(*ROWS, dtype=np.int32, high=99), fed(*ROWS, dtype=np.int32, high=99))
    yield case("Not", fed(*ROWS, dtype=np.bool_))
    yield case("BitwiseNot", fed(*ROWS, dtype=np.int32))
    yield case("BitShift", *[fed(*ROWS, dtype=np.uint32, low=0, high=9)] * 2, direction="LEFT")
    yield case("Where", fed(*ROWS, dtype=np.bool_), fed(*ROWS), fed(*ROWS))
    for source, target in [
        (np.float32, "FLOAT16"),
        (np.float32, "INT64"),
        (np.float32, "UINT8"),
        (np.uint8, "FLOAT"),
    ]:
        yield case(
            "Cast", fed(*ROWS, dtype=source, low=0, high=200), to=onnx.TensorProto.DataType.Value(target)
        )
    yield case("CastLike", fed(*ROWS, dtype=np.int64, high=99), np.float32(0))


def reductions() -> Iterator[Case]:
    for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"):
        yield case(f"Reduce{name}", fed(*ROWS, low=0.9, high=1.1), ints(-1))
    for name in ("ReduceMax", "ReduceSum"):
        yield case(name, fed(*ROWS), ints(0))
        yield case(name, fed(2048, 2047))
        yield case(name, fed(*IMAGE), ints(1))
        yield case(name, fed(50000, 3), ints(1))
        yield case(name, fed(50000, 3), ints(0))
    yield case("ReduceMean", fed(*DEEP), ints(2, 3))
    for name in ("ArgMax", "ArgMin"):
        yield case(name, fed(*LOGITS), axis=-1)
        yield case(name, fed(1, 21, 128, 128), axis=1)
    yield case("ArgMax", fed(8400, 80), axis=1)
    yield case("Hardmax", fed(*ROWS))
    for name in ("Softmax", "LogSoftmax"):
        yield case(name, fed(12, 128, 128))
        yield case(name, fed(*LOGITS))
        yield case(name, fed(1, 21, 128, 128), axis=1)
    yield case("Softmax", fed(8400, 2))
    yield case("CumSum", fed(*ROWS), np.int64(1))
    yield case("CumSum", fed(*ROWS), np.int64(0))
    yield case("CumSum", fed(*LOGITS), np.int64(1))
    yield case("LayerNormalization", fed(*ROWS), stored(768), stored(768))
    yield case("RMSNormalization", fed(*ROWS), stored(768), opset=23)
    yield case("InstanceNormalization", fed(*IMAGE), stored(64), stored(64))
    yield case("GroupNormalization", fed(*IMAGE), stored(64), stored(64), num_groups=8)
    yield case("BatchNormalization", fed(*IMAGE), *[stored(64, low=0.5, high=1)] * 4)
    yield case("MeanVarianceNormalization", fed(*IMAGE), opset=13)
    yield case("LpNormalization", fed(*ROWS), opset=17)
    yield case("LRN", fed(*IMAGE), size=5)
    yield case("NegativeLogLikelihoodLoss", fed(*ROWS), indices(512, below=768))
    yield case("SoftmaxCrossEntropyLoss", fed(*ROWS), indices(512, below=768))


def selections() -> Iterator[Case]:
    for shape, k in [
        ((1, 8400), 300),
        (LOGITS, 50),
        (ROWS, 5),
        ((4096, 8), 2),
        ((1, 24000), 1000),
        ((8, 2000), 2000),
    ]:
        yield case("TopK", fed(*shape), ints(k), outputs=2)
    boxes = fed(1, 8400, 4, low=20, high=300)
    for classes, threshold in [(80, 0.99), (80, 0.75), (1, 0.5)]:
        limits = ints(100), floats(0.5), floats(threshold)
        scores = fed(1, classes, 8400, low=0, high=1)
        yield case("NonMaxSuppression", boxes, scores, *limits, center_point_box=int(threshold < 0.9))
    yield case("NonZero", fed(*ROWS, dtype=np.bool_))
    yield case("NonZero", fed(8400, dtype=np.bool_, low=-20))
    yield case("Compress", fed(8400, 84), fed(8400, dtype=np.bool_), axis=0)
    yield case("Unique", indices(20000, below=5000), outputs=4)


def movements() -> Iterator[Case]:
    for shape, order in [
        (IMAGE, [0, 2, 3, 1]),
        ((1, 56, 56, 64), [0, 3, 1, 2]),
        (PHOTO, [0, 2, 3, 1]),
        ((1, 224, 224, 3), [0, 3, 1, 2]),
        ((1, 128, 12, 64), [0, 2, 1, 3]),
        ((1, 84, 8400), [0, 2, 1]),
        ((1024, 1023), [1, 0]),
    ]:
        yield case("Transpose", fed(*shape), perm=order)
    for dtype in (np.uint8, np.float16, np.int64):
        yield case("Transpose", fed(*ROWS, dtype=dtype, low=0))
    yield case("Reshape", fed(*IMAGE), ints(0, 64, -1))
    yield case("Flatten", fed(*DEEP))
    yield case("Squeeze", fed(*DEEP), ints(0))
    yield case("Unsqueeze", fed(*ROWS), ints(0))
    yield case("Shape", fed(*IMAGE))
    yield case("Size", fed(*IMAGE))
    yield case("Concat", fed(*IMAGE), fed(*IMAGE), axis=1)
    yield case("Concat", fed(8400, 4), fed(8400, 2), axis=1)
    yield case("Split", fed(*ROWS), axis=1, num_outputs=3, outputs=3)
    yield case("Slice", fed(*IMAGE), ints(0, 0), ints(56, 56), ints(2, 3), ints(2, 2))
    yield case("Slice", fed(*ROWS), ints(-1), ints(-769), ints(1), ints(-1))
    yield case("Slice", fed(*ROWS), ints(100), ints(400), ints(0))
    yield case("Tile", fed(64, 96), ints(8, 8))
    yield case("Expand", fed(512, 1), ints(*ROWS))
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", fed(*IMAGE), ints(0, 0, 1, 1, 0, 0, 1, 1), mode=mode)
    yield case("Pad", fed(*PHOTO), ints(0, 0, 4, 4, 0, 0, 4, 4), mode="reflect")
    yield case("CenterCropPad", fed(256, 256, 3), ints(224, 224, 3))
    for mode in ("DCR", "CRD"):
        yield case("DepthToSpace", fed(*IMAGE), blocksize=2, mode=mode)
    yield case("SpaceToDepth", fed(*IMAGE), blocksize=2)
    yield case("Trilu", fed(*ROWS))
    yield case("EyeLike", fed(*ROWS))
    yield case("Gather", stored(30000, 384), indices(1, 128, below=30000))
    yield case("Gather", fed(*ROWS), indices(300, below=768), axis=1)
    yield case("GatherElements", fed(*ROWS), indices(*ROWS, below=768), axis=1)
    yield case("GatherND", fed(64, 96, 32), indices(4000, 2, below=64))
    yield case(
        "ScatterElements", fed(*ROWS), indices(512, 64, below=768), fed(512, 64), axis=1, reduction="add"
    )
    yield case("ScatterND", fed(*ROWS), indices(100, 1, below=512), fed(100, 768), reduction="add")
    yield case("OneHot", indices(512, below=768), np.int64(768), floats(0, 1))
    yield case("ReverseSequence", fed(128, 16, 256), Fed((16,), np.int64, 1, 128))
    yield case("Col2Im", fed(1, 144, 3136), ints(56, 56), ints(3, 3), pads=[1, 1, 1, 1])
    yield case("Shape", fed(*ROWS), then=[case("ConstantOfShape")])
    yield case("Range", np.float32(0), fed(low=50000, high=50000), np.float32(1))


def resampling() -> Iterator[Case]:
    for mode in ("nearest", "linear", "cubic"):
        yield case("Resize", fed(1, 64, 40, 40), None, floats(1, 1, 2, 2), mode=mode)
    yield case("Resize", fed(1, 3, 480, 640), None, None, ints(*PHOTO), mode="linear")
    yield case("Resize", fed(1, 3, 480, 640), None, None, ints(*PHOTO), mode="linear", antialias=1)
    yield case("Upsample", fed(1, 64, 40, 40), floats(1, 1, 2, 2), opset=9)
    pad = case("Pad", ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect")
    yield case(
        "Resize", fed(1, 16, 48, 64), None, floats(1, 1, 2, 2), then=[pad, case("Conv", stored(16, 16, 3, 3))]
    )
    yield case("GridSample", fed(1, 32, 64, 64), fed(1, 64, 64, 2, low=-1, high=1), opset=20)
    yield case("AffineGrid", fed(1, 2, 3), ints(*PHOTO), opset=20)
    regions = fed(100, 4, low=0, high=50), indices(100, below=1)
    yield case("RoiAlign", fed(*IMAGE), *regions, output_height=7, output_width=7, sampling_ratio=2, opset=16)


def windows() -> Iterator[Case]:
    def conv(image, outputs, window, stride=1, group=1, **more):
        rank = len(image) - 2
        weights = stored(outputs, image[1] // group, *[window] * rank)
        pads = [window // 2 * more.get("dilations", [1])[0]] * 2 * rank
        more |= {"strides": [stride] * rank} if stride > 1 else {}
        more |= {"group": group} if group > 1 else {}
        return case("Conv", fed(*image), weights, stored(outputs), pads=pads, **more)

    yield conv(PHOTO, 64, 7, stride=2)
    yield conv(PHOTO, 16, 3)
    yield conv(IMAGE, 64, 3)
    yield conv(IMAGE, 128, 1)
    yield conv(IMAGE, 3, 3)
    yield conv(IMAGE, 64, 3, dilations=[2, 2])
    yield conv(DEEP, 512, 3, stride=2)
    for window, stride in [(3, 1), (3, 2), (7, 1)]:
        yield conv(IMAGE, 64, window, stride, group=64)
    yield conv(DEEP, 512, 7, group=512)
    yield conv((1, 128, 56, 56), 128, 3, group=32)
    yield conv((1, 256, 28, 28), 256, 3, group=32)
    yield conv((1, 192, 500), 192, 5)
    yield conv((1, 1, 16000), 512, 10, stride=5)
    yield conv((1, 256, 500), 256, 31, group=256)
    yield conv((1, 16, 16, 28, 28), 32, 3)
    yield case("ConvTranspose", fed(1, 64, 28, 28), stored(64, 32, 4, 4), strides=[2, 2], pads=[1, 1, 1, 1])
    yield case("ConvTranspose", fed(1, 256, 100), stored(256, 128, 16), strides=[8], pads=[4, 4])
    yield case("ConvTranspose", fed(1, 64, 28, 28), stored(64, 1, 4, 4), strides=[2, 2], group=64)
    yield case("DeformConv", fed(1, 32, 28, 28), stored(32, 32, 3, 3), fed(1, 18, 28, 28), pads=[1, 1, 1, 1])
    for name in ("MaxPool", "AveragePool"):
        yield case(name, fed(1, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
        yield case(name, fed(*IMAGE), kernel_shape=[2, 2], strides=[2, 2])
        yield case(name, fed(1, 256, 20, 20), kernel_shape=[5, 5], pads=[2, 2, 2, 2])
        yield case(name, fed(1, 128, 1000), kernel_shape=[3], strides=[3])
    yield case("MaxPool", fed(*IMAGE), kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    yield case(
        "MaxUnpool",
        fed(1, 64, 28, 28),
        stored(1, 64, 28, 28, dtype=np.int64) + 4 * np.arange(50176).reshape(1, 64, 28, 28),
        kernel_shape=[2, 2],
        strides=[2, 2],
    )
    yield case("LpPool", fed(*IMAGE), kernel_shape=[2, 2], strides=[2, 2])
    yield case(
        "MaxRoiPool",
        fed(*IMAGE),
        floats(0, 4, 4, 40, 40) * np.ones((50, 1), "f"),
        pooled_shape=[7, 7],
        opset=17,
    )
    for name in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield case(name, fed(1, 2048, 7, 7), opset=17)
        yield case(name, fed(*IMAGE), opset=17)


def products() -> Iterator[Case]:
    for rows in (1, 4, 128):
        yield case("MatMul", fed(rows, 768), stored(768, 3072), all_dynamic=True)
    for rows, depth, columns in [
        (4096, 512, 1),
        (1, 512, 4096),
        (256, 384, 512),
        (4096, 16, 8),
        (8, 8192, 7),
    ]:
        yield case("MatMul", fed(rows, depth), fed(depth, columns), all_dynamic=True)
    yield case("MatMul", fed(12, 128, 64), fed(12, 64, 128))
    yield case("MatMul", fed(12, 1, 64), fed(12, 64, 512), all_dynamic=True)
    yield case("MatMul", fed(5000, 4, 4), fed(5000, 4, 4))
    yield case("MatMul", fed(256, 384, dtype=np.float64), fed(384, 512, dtype=np.float64))
    yield case("Gemm", fed(1, 2048), stored(1000, 2048), stored(1000), transB=1)
    yield case("Gemm", fed(1, 384), fed(10000, 384), transB=1, all_dynamic=True)
    yield case("Gemm", fed(384, 256), fed(384, 512), transA=1)
    yield case("Einsum", fed(8, 128, 64), fed(8, 100, 64), equation="bid,bjd->bij")
    yield case("Einsum", fed(*ROWS), fed(*ROWS), equation="ij,ij->i")
    yield case("Det", fed(1000, 4, 4))
    yield case("Attention", *[fed(1, 12, 128, 64)] * 3, opset=23)
    yield case("Attention", fed(1, 12, 1, 64), *[fed(1, 12, 512, 64)] * 2, opset=23)
    yield case("RotaryEmbedding", fed(1, 12, 128, 64), stored(1, 128, 32), stored(1, 128, 32), opset=23)
    yield case("TensorScatter", fed(1, 8, 512, 64), fed(1, 8, 1, 64), indices(1, below=512), opset=24)
    for name, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]:
        for batch in (1, 16):
            weights = stored(1, gates * 128, 64), stored(1, gates * 128, 128)
            yield case(name, fed(50, batch, 64), *weights, hidden_size=128)


def signals() -> Iterator[Case]:
    for length in (512, 400):
        yield case("DFT", fed(100, length, 1), onesided=1)
    yield case("DFT", fed(1, 4096, 2))
    yield case("STFT", fed(1, 16000, 1), np.int64(160), stored(512), opset=17)
    yield case("STFT", fed(1, 16000, 1), np.int64(160), stored(400), opset=17)
    for name in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        yield case(name, Fed((), np.int64, 4096, 4096), opset=17)


def quantized() -> Iterator[Case]:
    scale = np.float32(0.02), np.uint8(128)
    weight_scale = np.float32(0.001), np.int8(0)
    codes = {"dtype": np.uint8, "low": 0, "high": 255}
    matrix = stored(768, 768, dtype=np.int8, low=-63, high=63)
    filter = stored(64, 64, 3, 3, dtype=np.int8, low=-63, high=63)
    yield case("QuantizeLinear", fed(*ROWS), *scale)
    yield case("DequantizeLinear", fed(*ROWS, **codes), *scale)
    yield case("DynamicQuantizeLinear", fed(*ROWS), outputs=3)
    yield case("MatMulInteger", fed(128, 768, **codes), matrix)
    yield case("QLinearMatMul", fed(128, 768, **codes), *scale, matrix, *weight_scale, *scale)
    yield case("ConvInteger", fed(*IMAGE, **codes), filter.view(np.uint8), pads=[1, 1, 1, 1])
    yield case("QLinearConv", fed(*IMAGE, **codes), *scale, filter, *weight_scale, *scale, pads=[1, 1, 1, 1])


def random_numbers() -> Iterator[Case]:
    for name in ("RandomNormalLike", "RandomUniformLike"):
        yield case(name, fed(*ROWS), opset=17)
    for name in ("RandomNormal", "RandomUniform"):
        yield case(name, shape=list(ROWS), opset=17)
    yield case("Bernoulli", fed(*ROWS, low=0, high=1), opset=17)
    yield case("Multinomial", fed(*LOGITS), opset=17)


FAMILIES = [
    elementwise,
    reductions,
    selections,
    movements,
    resampling,
    windows,
    products,
    signals,
    quantized,
    random_numbers,
]
RANDOM_OPERATORS = {case.operator for case in random_numbers()}
