"""examples/fine_tune_encoder.py, whose saved model is checked with PyTorch alone."""

import re
import runpy
import sys

import pytest
from paths import ROOT

torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
transformers = pytest.importorskip("transformers", reason="needs transformers; `make test-torch` runs it")

ROWS = [
    (label, " ".join([word] * length))
    for label, word in (("no", "bad"), ("yes", "good"))
    for length in range(1, 9)
]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Return a function that runs the example in a temporary folder, and returns its status and output."""
    monkeypatch.chdir(tmp_path)

    def run(flags):
        monkeypatch.setattr(sys, "argv", ["fine_tune_encoder.py", *flags.split()])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(ROOT / "examples" / "fine_tune_encoder.py"))
        return ended.value.code, "".join(capsys.readouterr())

    return run


def save_tiny_bert(folder):
    """Save a random encoder with its tokenizer, and return the encoder."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "bad", "good"]
    transformers.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=24,
    )
    encoder = transformers.BertModel(config)
    encoder.save_pretrained(folder)
    return encoder


@pytest.mark.parametrize("flags", [pytest.param("", marks=pytest.mark.long), "--lora 2"])
def test_a_tiny_encoder_learns_a_file(run, tmp_path, flags):
    before = save_tiny_bert("tiny").state_dict()
    (tmp_path / "rows.tsv").write_text("".join(f"{label}\t{sentence}\n" for label, sentence in ROWS))
    # There are 13 sentences to train on, so each epoch's last batch has only one.
    common = "--model tiny --data rows.tsv --batch_size 4 --epochs 30 --rate 0.01 --output tuned"
    status, output = run(f"{common} {flags}")
    assert status == 0, output
    assert "compilations of the training step: 1\n" in output

    classify = transformers.pipeline("text-classification", "tuned", device="cpu")
    labels, sentences = zip(*ROWS, strict=True)
    assert tuple(answer["label"] for answer in classify(list(sentences))) == labels
    changes = {name: value - before[name] for name, value in classify.model.bert.state_dict().items()}
    rank = torch.linalg.matrix_rank(changes["encoder.layer.0.intermediate.dense.weight"], atol=1e-5)
    assert rank == 2 if flags else rank > 2
    assert changes["embeddings.word_embeddings.weight"].any() == (not flags)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("yes\tgood\nno bad\n", "", "has a line without a tab: 'no bad'"),
        ("yes\tgood\n" * 5, "", "two different labels"),
        ("", "--lora 0", "--lora must be positive"),
    ],
)
def test_bad_input_is_refused(run, tmp_path, text, flags, message):
    (tmp_path / "rows.tsv").write_text(text)
    status, output = run(f"--data rows.tsv {flags}")
    assert status == 2
    assert message in output


@pytest.mark.long
@pytest.mark.parametrize("flags", ["", "--lora 4"])
def test_the_default_encoder_learns_the_toy_set(run, flags):
    """It downloads the encoder."""
    status, output = run(flags)
    assert status == 0, output
    assert "compilations of the training step: 1\n" in output
    assert int(re.search(r"held-out sentences: (\d+)%", output)[1]) > 75
