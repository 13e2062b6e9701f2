"""The benchmark models: where each comes from and what it is fed.

Files are fetched or exported on first use and kept in build/models.
"""

import math
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

MODEL_DIR = Path(__file__).resolve().parents[1] / "build" / "models"
LIGHT = Path(find_spec("onnx").origin).parent / "backend" / "test" / "data" / "light"
"""The folder of ONNX's "light" models, which are well-known networks without their weights."""

Feed = dict[str, np.ndarray]
DynamicAxes = dict[str, dict[int, str]]
"""The positions and names of each input's dynamic dimensions."""


def image(seed: int, batch: int = 1, height: int = 224, width: int = 224) -> Feed:
    pixels = np.random.default_rng(seed).standard_normal((batch, 3, height, width), dtype=np.float32)
    return {"pixel_values": pixels}


def sentence(seed: int) -> Feed:
    """Return 128 tokens, of which the last 19 are masked as padding."""
    mask = np.ones((1, 128), np.int64)
    mask[:, -19:] = 0
    return {
        "input_ids": np.random.default_rng(seed).integers(1000, 30000, (1, 128)),
        "attention_mask": mask,
        "token_type_ids": np.zeros((1, 128), np.int64),
    }


def speech(seed: int, batch: int = 1, samples: int = 16000) -> Feed:
    return {"input_values": np.random.default_rng(seed).standard_normal((batch, samples), dtype=np.float32)}


def tokens(seed: int, batch: int = 1, length: int = 1, past: int = 16) -> Feed:
    """Return distilgpt2's inputs. Its past is (layer, key or value, batch, head, position, feature)."""
    generator = np.random.default_rng(seed)
    return {
        "input_ids": generator.integers(0, 50000, (batch, length)),
        "past": generator.standard_normal((6, 2, batch, 12, past, 64), dtype=np.float32),
    }


def with_outputs(network, inputs: Iterable[str], *outputs: str):
    """Wrap a transformers model, to take tensors by position and return only the named outputs."""
    import torch

    class WithOutputs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *tensors):
            results = self.network(**dict(zip(inputs, tensors, strict=True)))
            return tuple(results[name] for name in outputs)

    return WithOutputs().eval()


def export(
    module, feed: Feed, outputs: list[str], path: Path, dynamic: DynamicAxes | None = None, dynamo=True
) -> None:
    """Write a module with PyTorch's default exporter, or else with its older one, which traces."""
    import torch

    example = tuple(torch.from_numpy(array) for array in feed.values())
    options = {}
    if dynamic and dynamo:
        shapes = torch.export.ShapesCollection()
        for name, tensor in zip(feed, example, strict=True):
            shapes[tensor] = dynamic[name]
        options = {"dynamic_shapes": shapes.dynamic_shapes(module, example)}
    elif dynamic:
        options = {"dynamic_axes": dynamic}
    names = {"input_names": list(feed), "output_names": outputs}
    torch.onnx.export(module, example, path, dynamo=dynamo, verbose=False, **names, **options)


def export_output(network, feed: Feed, output: str, path: Path) -> None:
    export(with_outputs(network, feed, output), feed, [output], path)


def write_resnet50(path: Path, batch: int = 1) -> None:
    from transformers import ResNetForImageClassification

    network = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    export_output(network, image(0, batch), "logits", path)


def checkpoint(repository: str, old: str, new: str) -> dict:
    """Return a repository's weights, with a timm ResNet's renamed as transformers names them.

    `old` and `new` are the ResNet's prefix before and after.
    """
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    renames = [
        (f"^{old}conv1", f"{new}embedder.embedder.convolution"),
        (f"^{old}bn1", f"{new}embedder.embedder.normalization"),
        (f"^{old}fc", "classifier.1"),
        (rf"^{old}layer(\d)", lambda m: f"{new}encoder.stages.{int(m[1]) - 1}.layers"),
        (r"\.conv(\d)", lambda m: f".layer.{int(m[1]) - 1}.convolution"),
        (r"\.bn(\d)", lambda m: f".layer.{int(m[1]) - 1}.normalization"),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
    ]
    weights = {}
    for name, tensor in load_file(hf_hub_download(repository, "model.safetensors")).items():
        for pattern, replacement in renames:
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    return weights


def resnet18():
    """Return timm's checkpoint in transformers' ResNet, so that torchvision is not needed."""
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    network = ResNetForImageClassification(config)
    network.load_state_dict(checkpoint("timm/resnet18.a1_in1k", "", "resnet."))
    return network


def write_resnet18(path: Path) -> None:
    export_output(resnet18(), image(0), "logits", path)


def write_minilm(path: Path) -> None:
    from transformers import AutoModel

    network = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    export_output(network, sentence(0), "last_hidden_state", path)


def write_minilm_xenova(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def distilgpt2():
    """Return a module for one step of generation, from (ids, past) to (logits, the longer past)."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = AutoModelForCausalLM.from_pretrained(
                "distilbert/distilgpt2", attn_implementation="eager"
            )

        def forward(self, input_ids, past):
            cache = DynamicCache()
            for layer in range(len(past)):
                cache.update(past[layer, 0], past[layer, 1], layer)
            logits = self.network(input_ids, past_key_values=cache, use_cache=True).logits
            return logits, torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers])

    return Step().eval()


def write_distilgpt2(path: Path, dynamo: bool = True) -> None:
    dynamic = {"input_ids": {0: "batch", 1: "length"}, "past": {2: "batch", 4: "past_length"}}
    export(distilgpt2(), tokens(0, 2, 3, 5), ["logits", "present"], path, dynamic, dynamo)


def wav2vec2():
    from transformers import Wav2Vec2ForCTC

    network = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return with_outputs(network, ["input_values"], "logits")


def write_wav2vec2(path: Path, dynamo: bool = True) -> None:
    export(wav2vec2(), speech(0, 2), ["logits"], path, {"input_values": {0: "batch", 1: "samples"}}, dynamo)


def detr():
    """Return DETR with transformers' own ResNet as its backbone, so that it needs no timm or torchvision."""
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    weights = checkpoint(
        "facebook/detr-resnet-50", "model.backbone.conv_encoder.model.", "model.backbone.model."
    )
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    network, report = DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    assert not report["missing_keys"], report
    return with_outputs(network, ["pixel_values"], "logits", "pred_boxes")


def write_detr(path: Path, dynamo: bool = True) -> None:
    dynamic = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    export(detr(), image(0, 2, 224, 288), ["logits", "pred_boxes"], path, dynamic, dynamo)


def with_random_weights(path):
    """Return a light model with variance-preserving random weights, and without its last softmax.

    The file makes its weights with ConstantOfShape, which would leave all its channels alike.
    """
    import onnx

    model = onnx.load(path)
    generator = np.random.default_rng(0)
    graph = model.graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    # The few weights that it does store were trained beside the missing ones, so they go too.
    shapes = {name: array.shape for name, array in stored.items() if array.dtype.kind == "f"}
    shapes |= {n.output[0]: tuple(stored[n.input[0]]) for n in graph.node if n.op_type == "ConstantOfShape"}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    if nodes[-1].op_type == "Softmax":
        nodes.pop()
    users = {name: (node, position) for node in nodes for position, name in enumerate(node.input)}

    def weight(name, shape):
        node, position = users[name]
        while node.op_type in ("Reshape", "Unsqueeze"):
            node, position = users[node.output[0]]
        noise = generator.standard_normal(shape, np.float32)
        if node.op_type in ("Conv", "Gemm") and position == 1:
            fan_in = math.prod(shape[1:]) if node.op_type == "Conv" else shape[-1]
            return noise * math.sqrt(2 / fan_in)
        # A batch norm's inputs 1 and 4 are its scale and its variance.
        is_factor = node.op_type == "Mul" or (node.op_type == "BatchNormalization" and position in (1, 4))
        return np.exp(noise / 10) if is_factor else noise / 10

    inputs = [value for value in graph.input if value.name not in stored]
    stored |= {name: weight(name, shape) for name, shape in shapes.items() if name in users}
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in stored.items() if name in users]
    output = onnx.helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    graph = onnx.helper.make_graph(nodes, graph.name, inputs, [output], tensors)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=4)


def write_light(name: str, path: Path) -> None:
    model = with_random_weights(LIGHT / f"light_{name}.onnx")
    old = model.graph.input[0].name
    for node in model.graph.node:
        node.input[:] = ["pixel_values" if each == old else each for each in node.input]
    model.graph.input[0].name = "pixel_values"
    path.write_bytes(model.SerializeToString())


def prompt(seed: int, length: int = 64) -> Feed:
    return {"input_ids": np.random.default_rng(seed).integers(1000, 30000, (1, length))}


def spectrogram(seed: int) -> Feed:
    return {"input_features": np.random.default_rng(seed).standard_normal((1, 80, 3000), dtype=np.float32)}


def write_pretrained(kind: str, repository: str, feed: Feed, output: str, path: Path) -> None:
    import transformers

    network = getattr(transformers, kind).from_pretrained(repository)
    network.config.use_cache = False
    export_output(network.encoder if network.config.is_encoder_decoder else network, feed, output, path)


SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def write_sentiment(path: Path) -> None:
    from transformers import AutoModelForSequenceClassification

    network = with_outputs(
        AutoModelForSequenceClassification.from_pretrained(SENTIMENT), ["input_ids"], "logits"
    )
    export(network, prompt(0), ["logits"], path, {"input_ids": {1: "length"}})


def write_mobilenet(path: Path) -> None:
    import torch
    from architectures import calibrated
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    network = MobileNetV2ForImageClassification(MobileNetV2Config(num_labels=1000, tf_padding=False))
    export_output(calibrated(network, image(0, 8)["pixel_values"]), image(0), "logits", path)


def write_architecture(name: str, feed: Callable[..., Feed], path: Path) -> None:
    import architectures
    import torch

    torch.manual_seed(0)
    network = architectures.calibrated(getattr(architectures, name)(), feed(0, 8)["pixel_values"])
    export(network, feed(0), ["logits"], path)


def architecture(name: str, feed=image):
    return Benchmark(name, partial(write_architecture, name, feed), feed)


def write_large_encoder(path: Path) -> None:
    """Export XLM-RoBERTa large, which has 2.2 GB of weights, with random ones."""
    from transformers import XLMRobertaConfig, XLMRobertaModel

    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}
    network = XLMRobertaModel(XLMRobertaConfig(vocab_size=250002, num_hidden_layers=24, **sizes))
    export_output(network, prompt(0), "last_hidden_state", path)


def write_piper(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)


def phonemes(seed: int, length: int = 60) -> Feed:
    """Return a Piper voice's inputs. The two scales of 0 turn its noise off."""
    return {
        "input": np.random.default_rng(seed).integers(3, 100, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def pretrained(name: str, repository: str, feed, kind="AutoModel", output="last_hidden_state"):
    return Benchmark(name, lambda path: write_pretrained(kind, repository, feed(0), output, path), feed)


@dataclass(frozen=True)
class Benchmark:
    """A model: how to write its ONNX file, and how to make its inputs from a seed."""

    name: str
    write: Callable[[Path], None]
    feed: Callable[[int], Feed]

    def path(self) -> Path:
        """Return the ONNX file, making it if need be. Its folder appears only once it is whole."""
        folder = MODEL_DIR / self.name
        if not folder.exists():
            unfinished = folder.with_suffix(".partial")
            unfinished.mkdir(parents=True, exist_ok=True)
            self.write(unfinished / "model.onnx")
            unfinished.rename(folder)
        return folder / "model.onnx"


MODELS = {
    model.name: model
    for model in [
        Benchmark("resnet50", write_resnet50, image),
        Benchmark("resnet50-batch8", partial(write_resnet50, batch=8), partial(image, batch=8)),
        Benchmark("resnet18", write_resnet18, image),
        Benchmark("minilm", write_minilm, sentence),
        Benchmark("minilm-xenova", write_minilm_xenova, sentence),
        pretrained("distilgpt2-64", "distilbert/distilgpt2", prompt, "AutoModelForCausalLM", "logits"),
        Benchmark("distilgpt2", write_distilgpt2, partial(tokens, past=64)),
        Benchmark("distilgpt2-legacy", partial(write_distilgpt2, dynamo=False), tokens),
        Benchmark("wav2vec2", write_wav2vec2, speech),
        Benchmark("wav2vec2-legacy", partial(write_wav2vec2, dynamo=False), speech),
        Benchmark("detr", write_detr, image),
        Benchmark("detr-legacy", partial(write_detr, dynamo=False), image),
        *(
            Benchmark(name, partial(write_light, name), image)
            for name in ("squeezenet", "shufflenet", "densenet121", "inception_v2")
        ),
        Benchmark("mobilenet_v2", write_mobilenet, image),
        architecture("efficientnet_b0"),
        architecture("resnext50"),
        architecture("differing_widths", partial(image, height=32, width=32)),
        Benchmark("xlm-roberta-large", write_large_encoder, prompt),
        Benchmark("piper", write_piper, phonemes),
        pretrained("dinov2-small", "facebook/dinov2-small", image),
        pretrained("vit-base", "google/vit-base-patch16-224", image, "ViTForImageClassification", "logits"),
        pretrained("distilbert", "distilbert/distilbert-base-uncased", partial(prompt, length=384)),
        pretrained("distilbert-128", "distilbert/distilbert-base-uncased", partial(prompt, length=128)),
        Benchmark("distilbert-sst2", write_sentiment, partial(prompt, length=32)),
        pretrained("whisper-tiny-encoder", "openai/whisper-tiny", spectrogram),
    ]
}
