"""T5 in f16, as ONNX Runtime converts it, against PyTorch in f32. Its activations exceed f16's range."""

import numpy as np
import onnx
import pytest
from graphs import relative_error

import ngraph as ng

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.long]

IDS = np.array([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1, 0]])
FEED = {"input_ids": IDS, "attention_mask": (IDS != 0).astype(np.int64)}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """Return T5's encoder as an f16 ONNX model, and PyTorch's f32 result for `FEED`."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    try:
        module = transformers.T5EncoderModel.from_pretrained(
            "google-t5/t5-small", attn_implementation="eager"
        )
    except OSError as error:
        pytest.skip(f"cannot fetch T5 from Hugging Face: {error}")
    tensors = {name: torch.from_numpy(x) for name, x in FEED.items()}
    path = tmp_path_factory.mktemp("t5") / "encoder.onnx"
    torch.onnx.export(module, (), path, kwargs=tensors, verbose=False)
    want = module(**tensors).last_hidden_state.detach().numpy()
    return convert_float_to_float16(onnx.load(path)), want


@pytest.mark.parametrize("device", ["cpu", "reference", "cuda-emulator"])
def test_t5s_encoder_is_within_2_percent_in_f16(encoder, device):
    proto, want = encoder
    (got,) = ng.compile(proto, device=device)(**FEED)
    assert got.dtype == np.float16
    error = relative_error(got.astype(np.float32), want)
    print(f"{device}: {error:.2%}")
    assert error < 0.02
