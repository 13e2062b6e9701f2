"""GGUF files: each type of weight against the `gguf` library's decoding, the tokenizers, and damage."""

import gguf
import numpy as np
import pytest
from language_models import TEXT, encoded_as, llama_logits, tokenizer_json, write_gguf, write_llama
from tokenizers import Tokenizer

import ngraph as ng
from ngraph.language.blocks import READERS
from ngraph.language.config import Settings
from ngraph.language.gguf_tokenizer import read_vocabulary
from ngraph.language.weights import Weights

IDS = np.random.default_rng(0).integers(2, 300, 30)
SCALE_BYTES = {"Q4_1": [0, 2], "Q5_1": [0, 2], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}
"""Where a run of each type has its f16 numbers, if not just at its start."""


def random_matrix(type_name, rows, columns):
    """Return random bytes as [row, run, byte], with scales of either sign, and the numbers they mean."""
    type = gguf.GGMLQuantizationType[type_name]
    elements, size = gguf.GGML_QUANT_SIZES[type]
    random = np.random.default_rng(0)
    raw = random.integers(0, 256, (rows, columns // elements, size), np.uint8)
    for start in SCALE_BYTES.get(type_name, [0]):
        raw[..., start : start + 2] = (
            random.normal(size=(*raw.shape[:2], 1)).astype(np.float16).view(np.uint8)
        )
    return raw, gguf.quants.dequantize(raw.reshape(rows, -1), type)


@pytest.mark.on_devices
@pytest.mark.parametrize("type_name", READERS)
def test_each_type_decodes_and_multiplies_exactly(type_name, device):
    raw, values = random_matrix(type_name, 200, 512)
    weights = Weights({"token_embd.weight": READERS[type_name](raw)}, "the test")
    tokens, rows, columns = ng.make_axis(name="T"), ng.make_axis(200, "V"), ng.make_axis(512, "W")
    ids, x = ng.placeholder([tokens], np.int32), ng.placeholder([tokens, columns])
    results = [weights.embed(ids, rows, columns), *weights.project(x, [columns], output=[rows])]
    run = ng.transformers.make_transformer_factory(device)().computation(results, ids, x)
    for count in (1, 2, 19):
        # Each block has a 127, so rounding it to bytes loses nothing.
        given = np.random.default_rng(count).integers(-127, 128, (count, 512))
        given[:, ::16] = 127
        embeddings, products = run(np.arange(count) * 7, given / 4)
        np.testing.assert_allclose(embeddings, values[::7][:count], rtol=1e-6, atol=1e-6)
        want = given / 4 @ values.T.astype(float)
        np.testing.assert_allclose(products, want, atol=2e-6 * np.abs(want).max())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("llama"))


@pytest.mark.parametrize(
    ("type_name", "limit"), [("F32", 2e-3), ("F16", 3e-3), ("BF16", 0.02), ("Q8_0", 0.04)]
)
def test_a_whole_file(folder, tmp_path, type_name, limit):
    model = ng.LanguageModel(write_gguf(folder, tmp_path / "a.gguf", encoded_as(type_name)))
    want = llama_logits(folder, IDS)
    assert np.linalg.norm(model.feed(IDS, all_logits=True) - want) / np.linalg.norm(want) < limit
    text = f"<|im_start|>{TEXT}"
    assert model.encode(text) == Tokenizer.from_str(tokenizer_json()).encode(text).ids


def test_matrices_of_different_types_in_one_layer(folder, tmp_path):
    def mixed(name, values):
        return encoded_as("F16" if "attn_k" in name or "ffn_up" in name else "Q8_0")(name, values)

    got = ng.LanguageModel(write_gguf(folder, tmp_path / "a.gguf", mixed)).feed(IDS, all_logits=True)
    want = llama_logits(folder, IDS)
    assert np.linalg.norm(got - want) / np.linalg.norm(want) < 0.04


def test_sentence_piece_merges_by_score_and_falls_back_on_bytes():
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1, "▁a": -3}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    settings = {
        "model": "llama",
        "tokens": tokens,
        "scores": [0.0] * 259 + [float(score) for score in pieces.values()],
        "token_type": [2, 3, 3] + [6] * 256 + [1] * len(pieces),
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    vocabulary = read_vocabulary(
        Settings({f"tokenizer.ggml.{key}": x for key, x in settings.items()}, "a file")
    )
    tokenizer = Tokenizer.from_str(vocabulary.tokenizer)
    ids = tokenizer.encode("abc é").ids
    assert [tokens[id] for id in ids] == ["<s>", "▁a", "bc", "▁", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(ids) == "abc é"
    assert vocabulary.end_ids == [2]


def as_iq4(name, values):
    return np.zeros((len(values), values.shape[1] // 32 * 18), np.uint8), gguf.GGMLQuantizationType.IQ4_NL


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encode": as_iq4}, "the weight type IQ4_NL"),
        ({"splitting": "falcon"}, "the pre-tokenizer 'falcon'"),
        (
            {"changes": lambda writer: writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)},
            "rope scaling 'yarn'",
        ),
        ({"changes": lambda writer: writer.add_expert_count(8)}, "a mixture of experts"),
        ({"changes": lambda writer: writer.add_rope_dimension_count(8)}, "only some of a head's features"),
    ],
)
def test_what_cannot_be_run_is_named(folder, tmp_path, options, message):
    with pytest.raises(ng.NGraphError, match=message):
        ng.LanguageModel(write_gguf(folder, tmp_path / "a.gguf", **options))


def test_an_unknown_architecture_is_named(folder, tmp_path):
    path = write_gguf(folder, tmp_path / "a.gguf")
    path.write_bytes(path.read_bytes().replace(b"llama", b"mamba"))
    with pytest.raises(ng.NGraphError, match="the architecture 'mamba'"):
        ng.LanguageModel(path)


@pytest.mark.parametrize("share", [0.00002, 0.001, 0.01, 0.5, 0.9999])
def test_a_cut_off_file_is_named(folder, tmp_path, share):
    path = write_gguf(folder, tmp_path / "a.gguf")
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
    with pytest.raises(ng.NGraphError, match=r"a\.gguf is cut off"):
        ng.LanguageModel(path)


def test_damage_to_a_header_gives_a_model_or_a_clear_error(folder, tmp_path):
    from ngraph.language.gguf_source import GgufSource

    path = write_gguf(folder, tmp_path / "a.gguf")
    data = path.read_bytes()
    random = np.random.default_rng(0)
    refusals = 0
    for position in [*range(0, 700, 3), *random.integers(700, 8000, 150)]:
        path.write_bytes(data[:position] + random.bytes(1) + data[position + 1 :])
        try:
            GgufSource(path).describe()
            GgufSource(path).load()
        except ng.NGraphError:
            refusals += 1
    assert refusals > 100
