"""Keras files as people have them, damaged ones, and the limits."""

import io
import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from keras_files import BIAS, DENSE, KERNEL, X, archive, functional, h5, layer, load, predict

import ngraph as ng
from ngraph.frontends.keras.hdf5 import read_store

LAYERS = [{"class_name": "InputLayer", "config": {"batch_shape": [None, 3]}}, layer("Dense", "d")]
del LAYERS[1]["inbound_nodes"]
SEQUENTIAL = {"class_name": "Sequential", "config": {"layers": LAYERS}}
ARCHIVE = archive(SEQUENTIAL, {"layers/dense/vars/0": KERNEL, "layers/dense/vars/1": BIAS})


def test_an_archive_that_was_unzipped_and_zipped_again(tmp_path):
    zipfile.ZipFile(io.BytesIO(ARCHIVE)).extractall(folder := tmp_path / "modèle.keras")
    (config := folder / "config.json").write_text(
        json.dumps(SEQUENTIAL, indent="\t"), "utf-8-sig", newline="\r\n"
    )
    flat = shutil.make_archive(tmp_path / "flat", "zip", folder)
    within = shutil.make_archive(tmp_path / "within", "zip", tmp_path, folder.name)
    with zipfile.ZipFile(within, "a") as file:
        file.writestr(f"__MACOSX/{folder.name}/._model.weights.h5", "")
    for path in (folder, flat, within):
        np.testing.assert_allclose(predict(ng.load(path)), X @ KERNEL + BIAS, rtol=1e-5)
    config.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ng.NGraphError, match=r"config\.json is a Git LFS pointer"):
        ng.load(folder)


def test_compressed_weights():
    def compress(file):
        del file["model_weights/d/w0"]
        file.create_dataset(
            "model_weights/d/w0", data=KERNEL.astype(">f4"), chunks=(2, 2), compression="gzip"
        )

    model = load(h5(DENSE, then=compress, d=[KERNEL, BIAS]))
    np.testing.assert_allclose(predict(model), X @ KERNEL + BIAS, rtol=1e-5)


def single(kind, weights=(), shape=(None, 3), **settings):
    config = functional(layer(kind, "y", ("x", 0), **settings))
    config["config"]["layers"][0]["config"]["batch_input_shape"] = shape
    return h5(config, y=weights)


def having(fill):
    return h5(DENSE, then=fill, d=[KERNEL, BIAS])


def partly_written(file):
    file.create_dataset("w", (4,), "f", chunks=(2,))[:2] = 1


def compressed_zeros(file):
    dataset = file.create_dataset("w", (2**20 * 1000,), "u1", chunks=(2**20,), compression="gzip")
    dataset[:1] = 0
    _, chunk = dataset.id.read_direct_chunk((0,))
    for start in range(0, dataset.size, 2**20):
        dataset.id.write_direct_chunk((start,), chunk)


def virtual(file):
    layout = h5py.VirtualLayout((1,), "f")
    layout[:] = h5py.VirtualSource("absent.h5", "w", (1,))
    file.create_virtual_dataset("w", layout)


def endless_heap():
    data = bytearray(having(lambda _: None))
    start = data.index(b"GCOL") + 16
    data[start : start + 16] = bytes(16)
    return bytes(data)


def string_reference(data):
    """As the first string's attribute has it, after its length."""
    return data.index(b"GCOL").to_bytes(8, "little") + (1).to_bytes(4, "little")


def endless_string():
    data = bytearray(having(lambda _: None))
    data[data.index(string_reference(data)) - 1] = 0xF0
    return bytes(data)


@pytest.mark.parametrize("chunks", [None, (16,)])
def test_weights_may_look_like_a_damaged_string(chunks):
    def add(file):
        file.create_dataset("w", data=np.frombuffer(lookalike * 2, "u1"), chunks=chunks)

    lookalike = b"\xff" * 4 + string_reference(having(lambda _: None))
    data = having(add)
    assert b"\xff" * 4 + string_reference(data) in data
    np.testing.assert_allclose(predict(load(data)), X @ KERNEL + BIAS, rtol=1e-5)


def test_a_heap_may_look_like_a_reference_to_itself(tmp_path):
    """In a file on disk the first lies at 2048, which a zero and the start of entry 8 spell."""
    with h5py.File(path := tmp_path / "names.h5", "w") as file:
        file.attrs.update({str(number): "my/bias" for number in range(20)})
    data = path.read_bytes()
    assert data.index(b"GCOL") == 2048
    assert len(read_store(data, len(data), "").groups[""]) == 20


def huge_member():
    data = bytearray(ARCHIVE)
    start = data.rindex(b"PK\x01\x02") + 24  # The last member's unpacked size, in the directory
    data[start : start + 4] = (2**31).to_bytes(4, "little")
    return bytes(data)


def wrapped(depth, wrap):
    entry = layer("LSTM", "y", units=1)
    for _ in range(depth):
        entry = wrap(entry)
    return h5(functional(entry | {"name": "y", "inbound_nodes": [[["x", 0, 0, {}]]]}))


def called_twice(entry):
    inner = functional(entry | {"name": "y", "inbound_nodes": [[["x", 0, 0]], [["y", 0, 0]]]}, last=1)
    return layer("TimeDistributed", "y", layer=inner)


def with_config(text):
    return having(lambda file: file.attrs.update(model_config=text))


FILTER, IMAGE = np.ones((2, 2, 3, 3), "f"), (None, 4, 4, 3)
REFUSED = {
    "units": (
        lambda: single("Dense", [KERNEL, BIAS], units=4),
        r"units is 4, but its kernel has .* \[3, 3\]",
    ),
    "short bias": (lambda: single("Dense", [KERNEL, BIAS[:1]], units=3), "units is 3, but its bias"),
    "window": (lambda: single("Conv2D", [FILTER, BIAS], IMAGE, kernel_size=[2, 3]), "its kernel_size is"),
    "filters": (lambda: single("Conv2DTranspose", [FILTER, BIAS], IMAGE, filters=2), "its filters is 2"),
    "causal": (
        lambda: single("Conv2D", [FILTER, BIAS], IMAGE, padding="causal"),
        "'causal' is not supported",
    ),
    "vocabulary": (lambda: single("Embedding", [KERNEL], input_dim=9), "its input_dim is 9"),
    "one operand": (lambda: single("Subtract"), "takes two inputs, but has 1"),
    "text weights": (lambda: single("Dense", [KERNEL.astype("S4"), BIAS]), "weight 'y/kernel' holds"),
    "version": (lambda: h5(DENSE, "unknown"), "does not say which version"),
    "text for a call": (
        lambda: h5(functional(layer("ReLU", "r") | {"inbound_nodes": ["x"]})),
        "list tensors",
    ),
    "virtual": (lambda: having(virtual), "a virtual dataset"),
    "fill value": (lambda: having(lambda file: file.create_dataset("w", (2**40,), "f")), "'w' are missing"),
    "lost chunk": (lambda: having(partly_written), "'w' are missing"),
    "endless heap": (endless_heap, "has a wrong size"),
    "endless string": (endless_string, "is longer than the file"),
    "true for a length": (lambda: single("ReLU", shape=[None, True]), "is not a shape"),
    "gzip": (lambda: having(compressed_zeros), "limit, which is 256 MiB or 50 times"),
    "zip": (huge_member, "limit, which is 256 MiB or 50 times"),
    "long config": (lambda: with_config(" " * 2**25 + "{}"), "over 32 MiB"),
    "deep lists": (lambda: with_config("[" * 300 + "]" * 300), "nested over 256 deep"),
    "deeper lists": (lambda: with_config("[" * 10**6), "nested over 256 deep"),
    "deep layers": (lambda: wrapped(70, lambda x: layer("TimeDistributed", "y", layer=x)), "than 64 deep"),
    "doubling calls": (lambda: wrapped(30, called_twice), "more than 20,000 times"),
    "doubling layers": (lambda: wrapped(40, lambda x: layer("Bidirectional", "y", layer=x)), "20,000 times"),
    "rank": (lambda: single("ReLU", shape=[1] * 33), "at most 32 axes"),
}


@pytest.mark.parametrize(("make", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals(make, message):
    with pytest.raises(ng.NGraphError, match=message):
        load(make())
