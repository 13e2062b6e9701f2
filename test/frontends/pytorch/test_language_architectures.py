"""Each architecture of `ng.LanguageModel` with random weights, against `transformers` and llama.cpp."""

import json

import numpy as np
import pytest
from language_models import TEXT, write_gguf, write_tokenizer

import ngraph as ng

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GEMMA_3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
CASES = {
    "llama": ("llama", {"num_key_value_heads": 4}),
    "llama 3": ("llama", {"rope_parameters": LLAMA_3, "attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", {"sliding_window": 12, "head_dim": 32}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen2 with a window": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma": ("gemma", {"head_dim": 32, "num_key_value_heads": 1}),
    "gemma2": (
        "gemma2",
        {
            "head_dim": 16,
            "query_pre_attn_scalar": 16,
            "sliding_window": 10,
            "attn_logit_softcapping": 2.0,
            "final_logit_softcapping": 3.0,
        },
    ),
    "gemma3": (
        "gemma3_text",
        {
            "head_dim": 16,
            "query_pre_attn_scalar": 16,
            "num_hidden_layers": 6,
            "sliding_window": 10,
            "rope_parameters": GEMMA_3_ROPES,
        },
    ),
}
IN_GGUF = ["llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3"]
IDS = np.random.default_rng(0).integers(2, 300, 50)


def saved(case, folder):
    """Save a model with random weights, norms and biases, and return its logits."""
    model_type, settings = CASES[case]
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) / 8
        model.save_pretrained(folder)
        write_tokenizer(folder)
        return model(torch.tensor(IDS)[None]).logits[0].numpy()


def assert_matches(source, want, tolerance=4e-3):
    model = ng.LanguageModel(source)
    got = [*model.feed(IDS[:40], all_logits=True), *(model.feed([id]) for id in IDS[40:])]
    np.testing.assert_allclose(got, want, atol=tolerance * np.abs(want).max())
    return model


@pytest.mark.parametrize("case", CASES)
def test_a_folder_matches_transformers(case, tmp_path):
    assert_matches(tmp_path, saved(case, tmp_path))


@pytest.mark.parametrize(
    ("case", "removed", "added"),
    [
        ("llama", [], {"rope_scaling": {"type": "linear", "factor": 4.0}}),
        ("gemma2", ["attn_logit_softcapping", "final_logit_softcapping", "query_pre_attn_scalar"], {}),
        ("gemma3", ["query_pre_attn_scalar"], {"attn_logit_softcapping": 1.0}),
    ],
)
def test_an_edited_config_means_what_it_does_to_transformers(case, removed, added, tmp_path):
    saved(case, tmp_path)
    path = tmp_path / "config.json"
    settings = json.loads(path.read_text())
    path.write_text(json.dumps({key: settings[key] for key in settings if key not in removed} | added))
    peer = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    assert_matches(tmp_path, peer(torch.tensor(IDS)[None]).logits[0].detach().numpy())


@pytest.mark.parametrize("case", IN_GGUF)
def test_a_gguf_file_matches_transformers(case, tmp_path):
    want = saved(case, tmp_path)
    assert_matches(write_gguf(tmp_path, tmp_path / "model.gguf"), want)


@pytest.mark.long
@pytest.mark.parametrize(
    ("case", "splitting"),
    list(zip(IN_GGUF, ["llama-bpe", "qwen2", "smollm", "tekken", "gpt-2", "gpt-2"], strict=True)),
)
def test_a_gguf_file_matches_llama_cpp(case, splitting, tmp_path):
    llama_cpp = pytest.importorskip("llama_cpp")
    saved(case, tmp_path)
    path = write_gguf(tmp_path, tmp_path / "model.gguf", splitting=splitting)
    peer = llama_cpp.Llama(str(path), n_ctx=128, logits_all=True, verbose=False)
    peer.eval(IDS.tolist())
    model = assert_matches(path, peer.scores[: len(IDS)], tolerance=1e-2)
    assert model.encode(TEXT) == peer.tokenize(TEXT.encode(), special=True)
    peer.close()


@pytest.mark.long
def test_smollm2_gives_the_greedy_tokens_of_transformers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = ng.LanguageModel(name)
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for prompt in ("The history of the printing press begins", "def fibonacci(n):"):
        ids = model.encode(prompt)
        want = peer.generate(torch.tensor([ids]), max_new_tokens=64, do_sample=False, eos_token_id=-1)[
            0
        ].tolist()
        model.reset()
        new = ids
        while len(model.tokens) + len(new) < len(want):
            new = [int(model.feed(new).argmax())]
        assert model.tokens + new == want
