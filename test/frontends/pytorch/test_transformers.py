"""Unwrapped models of the `transformers` library, through `ng.compile` and through `torch.compile`."""

import warnings

import numpy as np
import pytest

import ngraph as ng

torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
transformers = pytest.importorskip("transformers", reason="needs transformers; `make test-torch` runs it")

from torch_checks import as_float, compiled  # noqa: E402

TEXT = {
    "vocab_size": 99,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
ARCHITECTURES = {
    "albert": TEXT | {"embedding_size": 16},
    "bart": {
        "vocab_size": 99,
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 48,
        "decoder_ffn_dim": 48,
    },
    "deberta-v2": TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
    "gemma2": DECODER | {"sliding_window": 4},
    "gpt2": {"vocab_size": 99, "n_embd": 32, "n_layer": 2, "n_head": 4},
    "gpt_neox": TEXT,
    "mistral": DECODER | {"sliding_window": 4},
    "qwen3": DECODER,
    "roberta": TEXT,
    "convnext": {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2},
    "regnet": {"hidden_sizes": [16, 32], "depths": [1, 2], "groups_width": 8, "embedding_size": 8},
    "swin": {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4},
    "vit": TEXT | {"image_size": 32, "patch_size": 8},
    "wav2vec2": TEXT
    | {
        "conv_dim": [8, 8],
        "conv_stride": [4, 3],
        "conv_kernel": [6, 3],
        "num_conv_pos_embeddings": 8,
        "num_conv_pos_embedding_groups": 2,
    },
}
IN_EVERY_RUN = ("gpt2", "qwen3", "convnext", "roberta")


def inputs_for(model, batch, length):
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(batch, 3, 32, 32)}
    if model.main_input_name == "input_values":
        return {"input_values": torch.randn(batch, 40 * length)}
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -2:] = 0
    return {"input_ids": torch.randint(3, 99, (batch, length)), "attention_mask": mask}


def assert_matches(got, want):
    want = as_float(want)
    np.testing.assert_allclose(as_float(got), want, rtol=0, atol=1e-4 * np.abs(want).max(), equal_nan=False)


def pretrained(kind, name, **options):
    try:
        with warnings.catch_warnings(action="ignore"):
            return kind.from_pretrained(name, **options)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.mark.parametrize(
    "name",
    [name if name in IN_EVERY_RUN else pytest.param(name, marks=pytest.mark.long) for name in ARCHITECTURES],
)
def test_an_architecture_with_random_weights(name):
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(name, **ARCHITECTURES[name])
    ).eval()
    executable = ng.compile(model, example_inputs=inputs_for(model, 1, 7))
    function = compiled(model)
    for batch, length in ((2, 9), (3, 12)):
        inputs = inputs_for(model, batch, length)
        with torch.no_grad():
            want = model(**inputs)[0]
            assert_matches(executable(**inputs)[0], want)
            assert_matches(function(**inputs)[0], want)


@pytest.mark.long
def test_named_entities_in_a_pipeline():
    name = "dslim/bert-base-NER"
    tokenizer = pretrained(transformers.AutoTokenizer, name)
    model = pretrained(transformers.AutoModelForTokenClassification, name)
    tagger = transformers.pipeline("ner", model=model, tokenizer=tokenizer)
    texts = [
        "The Danube flows through Vienna.",
        "UNESCO has its seat in Paris, the capital of France, on the Seine.",
    ]
    want = [tagger(text) for text in texts]
    executable = ng.compile(model, example_inputs=dict(tokenizer(texts[0], return_tensors="pt")))
    batch = tokenizer(texts, return_tensors="pt", padding=True)
    assert_matches(executable(**batch)[0], model(**batch).logits)

    model.forward = compiled(model.forward)
    for text, entities in zip(texts, want, strict=True):
        found = tagger(text)
        assert [(x["word"], x["entity"]) for x in found] == [(x["word"], x["entity"]) for x in entities] != []
        assert_matches([x["score"] for x in found], [x["score"] for x in entities])


def check_generation(model, inputs):
    """Assert that `generate` has the same logits at each step once the model's passes are compiled."""
    options = {
        "max_new_tokens": 6,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    want = model.generate(**inputs, **options)
    model.forward = compiled(model.forward)
    if model.config.is_encoder_decoder:
        model.get_encoder().forward = compiled(model.get_encoder().forward)
    got = model.generate(**inputs, **options)
    assert got.sequences.tolist() == want.sequences.tolist()
    assert_matches(torch.stack(got.logits), torch.stack(want.logits))


@pytest.mark.long
def test_translating_with_t5():
    tokenizer = pretrained(transformers.AutoTokenizer, "google-t5/t5-small")
    model = pretrained(transformers.AutoModelForSeq2SeqLM, "google-t5/t5-small")
    inputs = dict(tokenizer("translate English to German: The house is small.", return_tensors="pt"))
    forced = inputs | {"decoder_input_ids": torch.tensor([[0, 644, 4598]])}
    assert_matches(ng.compile(model, example_inputs=forced)(**forced)[0], model(**forced).logits)
    check_generation(model, inputs)


@pytest.mark.long
def test_transcribing_with_whisper():
    model = pretrained(transformers.WhisperForConditionalGeneration, "openai/whisper-tiny")
    inputs = {"input_features": torch.randn(1, 80, 3000) / 3}
    forced = inputs | {"decoder_input_ids": torch.tensor([[50258, 50259, 50359]])}
    assert_matches(ng.compile(model, example_inputs=forced)(**forced)[0], model(**forced).logits)
    check_generation(model, inputs | {"language": "en"})


def smollm2(dtype):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = pretrained(transformers.AutoTokenizer, name)
    inputs = dict(tokenizer("One, two, three, four, five, six, seven, eight,", return_tensors="pt"))
    return pretrained(transformers.AutoModelForCausalLM, name, dtype=dtype), inputs


@pytest.mark.long
def test_smollm2():
    model, inputs = smollm2("float32")
    executable = ng.compile(model, example_inputs=inputs | {"use_cache": False})
    assert_matches(executable(**inputs, use_cache=False)[0], model(**inputs).logits)
    check_generation(model, inputs)


@pytest.mark.long
@torch.no_grad()
def test_smollm2_in_bf16_is_no_further_from_f32_than_eager_is():
    model, inputs = smollm2("bfloat16")
    eager = as_float(model(**inputs).logits)
    exact = as_float(smollm2("float32")[0](**inputs).logits)
    for got in (ng.compile(model, example_inputs=inputs)(**inputs)[0], compiled(model)(**inputs).logits):
        assert "bfloat16" in str(got.dtype)
        assert np.linalg.norm(as_float(got) - exact) <= np.linalg.norm(eager - exact)
        assert as_float(got).argmax(-1).tolist()[0][-4:] == eager.argmax(-1).tolist()[0][-4:]
