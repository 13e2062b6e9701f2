"""The benchmark models: where each comes from and what it is fed.

Files are fetched or exported on first use and kept in build/models.
"""

import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

MODEL_DIR = Path(__file__).resolve().parents[1] / "build" / "models"

Feed = dict[str, np.ndarray]
Free = dict[str, dict[int, str]]
"""For each input, the positions and names of its free lengths."""


def image(seed: int, batch: int = 1, height: int = 224, width: int = 224) -> Feed:
    pixels = np.random.default_rng(seed).standard_normal((batch, 3, height, width), dtype=np.float32)
    return {"pixel_values": pixels}


def sentence(seed: int) -> Feed:
    """128 tokens, of which the last 19 are masked as padding."""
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
    """For distilgpt2, whose past is (layer, key or value, batch, head, position, feature)."""
    generator = np.random.default_rng(seed)
    return {
        "input_ids": generator.integers(0, 50000, (batch, length)),
        "past": generator.standard_normal((6, 2, batch, 12, past, 64), dtype=np.float32),
    }


def selecting(network, inputs: Iterable[str], *outputs: str):
    """A transformers model as a module that takes tensors by position, and returns the named outputs."""
    import torch

    class Selecting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *tensors):
            results = self.network(**dict(zip(inputs, tensors, strict=True)))
            return tuple(results[name] for name in outputs)

    return Selecting().eval()


def export(module, feed: Feed, outputs: list[str], path: Path, free: Free | None = None, dynamo=True) -> None:
    """Write a module with PyTorch's default exporter, or else with its older one, which traces."""
    import torch

    example = tuple(torch.from_numpy(array) for array in feed.values())
    options = {}
    if free and dynamo:
        shapes = torch.export.ShapesCollection()
        for name, tensor in zip(feed, example, strict=True):
            shapes[tensor] = free[name]
        options = {"dynamic_shapes": shapes.dynamic_shapes(module, example)}
    elif free:
        options = {"dynamic_axes": free}
    names = {"input_names": list(feed), "output_names": outputs}
    torch.onnx.export(module, example, path, dynamo=dynamo, verbose=False, **names, **options)


def export_output(network, feed: Feed, output: str, path: Path) -> None:
    export(selecting(network, feed, output), feed, [output], path)


def write_resnet50(path: Path) -> None:
    from transformers import ResNetForImageClassification

    network = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    export_output(network, image(0), "logits", path)


def checkpoint(repository: str, old: str, new: str) -> dict:
    """Weights among which a timm ResNet, under the prefix `old`, becomes transformers' own, under `new`."""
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
    """The timm checkpoint, loaded into transformers' ResNet so that torchvision is not needed."""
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
    """One step of generation: (ids, past) to (logits, the past with these ids added)."""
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
    free = {"input_ids": {0: "batch", 1: "length"}, "past": {2: "batch", 4: "past_length"}}
    export(distilgpt2(), tokens(0, 2, 3, 5), ["logits", "present"], path, free, dynamo)


def wav2vec2():
    from transformers import Wav2Vec2ForCTC

    network = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return selecting(network, ["input_values"], "logits")


def write_wav2vec2(path: Path, dynamo: bool = True) -> None:
    export(wav2vec2(), speech(0, 2), ["logits"], path, {"input_values": {0: "batch", 1: "samples"}}, dynamo)


def detr():
    """With transformers' own ResNet as the backbone, so that neither timm nor torchvision is needed."""
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    weights = checkpoint(
        "facebook/detr-resnet-50", "model.backbone.conv_encoder.model.", "model.backbone.model."
    )
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    network, report = DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    assert not report["missing_keys"], report
    return selecting(network, ["pixel_values"], "logits", "pred_boxes")


def write_detr(path: Path, dynamo: bool = True) -> None:
    free = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    export(detr(), image(0, 2, 224, 288), ["logits", "pred_boxes"], path, free, dynamo)


@dataclass(frozen=True)
class Benchmark:
    name: str
    write: Callable[[Path], None]
    feed: Callable[[int], Feed]

    def path(self) -> Path:
        """The ONNX file, made if it is not there yet. A folder appears only once it is whole."""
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
        Benchmark("resnet18", write_resnet18, image),
        Benchmark("minilm", write_minilm, sentence),
        Benchmark("minilm-xenova", write_minilm_xenova, sentence),
        Benchmark("distilgpt2", write_distilgpt2, tokens),
        Benchmark("distilgpt2-legacy", partial(write_distilgpt2, dynamo=False), tokens),
        Benchmark("wav2vec2", write_wav2vec2, speech),
        Benchmark("wav2vec2-legacy", partial(write_wav2vec2, dynamo=False), speech),
        Benchmark("detr", write_detr, image),
        Benchmark("detr-legacy", partial(write_detr, dynamo=False), image),
    ]
}
