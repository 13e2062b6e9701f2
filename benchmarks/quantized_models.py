"""The benchmark models after ONNX Runtime's own quantisers, with a scale for each channel."""

import shutil
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from models import MODELS, Benchmark, Feed, sentence

CALIBRATION_SEEDS = range(2, 10)
BLOCK_SIZE = 32
LAYERS = 4
WIDTH = 2048
HIDDEN_WIDTH = 5632


def _prepared(source: Benchmark, path: Path) -> Path:
    """Write a model with its batch norms folded, in an opset that has scales for each channel."""
    import onnx
    from onnxruntime.quantization.shape_inference import quant_pre_process

    model = onnx.load(source.path())
    del model.graph.value_info[:]
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
        model.ir_version = 7
    prepared = path.with_name("prepared.onnx")
    onnx.save(model, prepared)
    quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    return prepared


def write_static(source: Benchmark, path: Path) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = map(source.feed, CALIBRATION_SEEDS)

        def get_next(self):
            return next(self.feeds, None)

    prepared = _prepared(source, path)
    # ONNX Runtime is several times as fast with unsigned activations as with its default, signed ones.
    quantization.quantize_static(
        prepared, path, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    prepared.unlink()


def write_dynamic(source: Benchmark, path: Path) -> None:
    from onnxruntime import quantization

    prepared = _prepared(source, path)
    quantization.quantize_dynamic(prepared, path, per_channel=True, op_types_to_quantize=["MatMul", "Gather"])
    prepared.unlink()


def write_xenova(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)


def sentences(seed: int, batch: int = 16, length: int = 64) -> Feed:
    ids = np.random.default_rng(seed).integers(1000, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def rows(seed: int, count: int) -> Feed:
    return {"x": np.random.default_rng(seed).standard_normal((count, WIDTH), dtype=np.float32)}


def write_layers(path: Path) -> None:
    """Write the feed-forward layers of a small language model, with random weights and any number of rows."""
    from onnx import TensorProto, helper, numpy_helper, save

    generator = np.random.default_rng(0)
    widths = [WIDTH, HIDDEN_WIDTH] * LAYERS + [WIDTH]
    nodes = []
    weights = []
    x = "x"
    for number, shape in enumerate(pairwise(widths)):
        values = generator.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
        weights.append(numpy_helper.from_array(values, f"w{number}"))
        nodes.append(helper.make_node("MatMul", [x, f"w{number}"], [f"y{number}"], f"matmul{number}"))
        x = f"y{number}"
    declare = partial(helper.make_tensor_value_info, elem_type=TensorProto.FLOAT, shape=["rows", WIDTH])
    graph = helper.make_graph(nodes, "layers", [declare("x")], [declare(x)], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)


def write_four_bits(source: Benchmark, accuracy_level: int | None, path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        str(source.path()), block_size=BLOCK_SIZE, is_symmetric=True, accuracy_level=accuracy_level
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def static(name: str) -> Benchmark:
    return Benchmark(f"{name}-static", partial(write_static, MODELS[name]), MODELS[name].feed)


def dynamic(name: str) -> Benchmark:
    return Benchmark(f"{name}-dynamic", partial(write_dynamic, MODELS[name]), MODELS[name].feed)


def four_bits(name: str) -> Benchmark:
    return Benchmark(f"{name}-int4", partial(write_four_bits, MODELS[name], 4), MODELS[name].feed)


XENOVA = Benchmark("minilm-xenova-dynamic", write_xenova, sentence)
FEED_FORWARD = Benchmark("feed-forward", write_layers, partial(rows, count=1))
FOUR_BITS = Benchmark("feed-forward-int4", partial(write_four_bits, FEED_FORWARD, None), FEED_FORWARD.feed)
FOUR_BITS_BY_INT8 = Benchmark(
    "feed-forward-int4-int8", partial(write_four_bits, FEED_FORWARD, 4), FEED_FORWARD.feed
)
"""The same weights in a file that lets an engine quantise the activations too: `accuracy_level` is 4."""
