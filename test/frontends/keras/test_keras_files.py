"""Tests of reading Keras files: repacked and compressed ones, damaged ones, and those beyond the limits."""

import io
import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from keras_files import BIAS, DENSE, KERNEL, X, archive, functional, h5_model, layer, load, predict

import ngraph as ng
from ngraph.frontends.keras.hdf5 import read_store

LAYERS = [{"class_name": "InputLayer", "config": {"batch_shape": [None, 3]}}, layer("Dense", "d")]
del LAYERS[1]["inbound_nodes"]
SEQUENTIAL = {"class_name": "Sequential", "config": {"layers": LAYERS}}
ARCHIVE = archive(SEQUENTIAL, {"layers/dense/vars/0": KERNEL, "layers/dense/vars/1": BIAS})


def test_an_archive_that_was_unzipped_and_zipped_again(tmp_path):
    folder = tmp_path / "modèle.keras"
    zipfile.ZipFile(io.BytesIO(ARCHIVE)).extractall(folder)
    config = folder / "config.json"
    config.write_text(json.dumps(SEQUENTIAL, indent="\t"), "utf-8-sig", newline="\r\n")
    flat = shutil.make_archive(tmp_path / "flat", "zip", folder)
    with_folder = shutil.make_archive(tmp_path / "with_folder", "zip", tmp_path, folder.name)
    with zipfile.ZipFile(with_folder, "a") as file:
        file.writestr(f"__MACOSX/{folder.name}/._model.weights.h5", "")
    for path in (folder, flat, with_folder):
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

    model = load(h5_model(DENSE, edit=compress, d=[KERNEL, BIAS]))
    np.testing.assert_allclose(predict(model), X @ KERNEL + BIAS, rtol=1e-5)


def one_layer(kind, weights=(), shape=(None, 3), **settings):
    """Return an .h5 model of a single layer, whose input has the given shape."""
    config = functional(layer(kind, "y", ("x", 0), **settings), input_shape=shape)
    return h5_model(config, y=weights)


def dense_model(edit=lambda file: None):
    """Return a sound .h5 model of one dense layer, after a function has altered the open file."""
    return h5_model(DENSE, edit=edit, d=[KERNEL, BIAS])


def add_partly_written_dataset(file):
    dataset = file.create_dataset("w", (4,), "f", chunks=(2,))
    dataset[:2] = 1


def add_gigabyte_of_compressed_zeros(file):
    """Add the dataset by copying one compressed chunk, which is much faster than compressing them all."""
    chunk_size = 2**20
    dataset = file.create_dataset("w", (chunk_size * 1000,), "u1", chunks=(chunk_size,), compression="gzip")
    dataset[:1] = 0
    _, chunk = dataset.id.read_direct_chunk((0,))
    for start in range(0, dataset.size, chunk_size):
        dataset.id.write_direct_chunk((start,), chunk)


def add_virtual_dataset(file):
    layout = h5py.VirtualLayout((1,), "f")
    layout[:] = h5py.VirtualSource("absent.h5", "w", (1,))
    file.create_virtual_dataset("w", layout)


def with_empty_heap_entry():
    """Return a model whose heap of strings starts with an entry of no size, on which libhdf5 would hang."""
    header_size = 16  # A heap's header and an entry's are equally long.
    data = bytearray(dense_model())
    start = data.index(b"GCOL") + header_size
    data[start : start + header_size] = bytes(header_size)
    return bytes(data)


def first_string_location(data):
    """Return the heap's address and the index 1, which follow the size in a reference to the first string."""
    return data.index(b"GCOL").to_bytes(8, "little") + (1).to_bytes(4, "little")


def with_huge_string():
    """Return a model in which the reference to the first string gives a size of about 4 GB."""
    data = bytearray(dense_model())
    top_byte_of_size = data.index(first_string_location(data)) - 1
    data[top_byte_of_size] = 0xF0
    return bytes(data)


@pytest.mark.parametrize("chunks", [None, (16,)])
def test_weights_may_look_like_a_damaged_string(chunks):
    huge_size = b"\xff" * 4
    lookalike = huge_size + first_string_location(dense_model())

    def add_lookalike(file):
        file.create_dataset("w", data=np.frombuffer(lookalike * 2, "u1"), chunks=chunks)

    data = dense_model(add_lookalike)
    assert huge_size + first_string_location(data) in data
    np.testing.assert_allclose(predict(load(data)), X @ KERNEL + BIAS, rtol=1e-5)


def test_a_heap_may_look_like_a_reference_to_itself(tmp_path):
    """On disk the first heap is at 0x800, and a zero byte before the header of entry 8 spells that too."""
    path = tmp_path / "names.h5"
    with h5py.File(path, "w") as file:
        file.attrs.update({str(number): "my/bias" for number in range(20)})
    data = path.read_bytes()
    assert data.index(b"GCOL") == 0x800
    assert len(read_store(data, len(data), "").groups[""]) == 20


def with_huge_member():
    """Return an archive whose directory says that its last member unpacks to 2 GiB."""
    data = bytearray(ARCHIVE)
    last_entry = data.rindex(b"PK\x01\x02")
    unpacked_size_field = last_entry + 24
    data[unpacked_size_field : unpacked_size_field + 4] = (2**31).to_bytes(4, "little")
    return bytes(data)


def wrapped_lstm(depth, wrap):
    """Return a model of an LSTM to whose entry `wrap` has been applied `depth` times."""
    entry = layer("LSTM", "y", units=1)
    for _ in range(depth):
        entry = wrap(entry)
    return h5_model(functional(entry | {"name": "y", "inbound_nodes": [[["x", 0, 0, {}]]]}))


def wrap_in_two_calls(entry):
    """Return the entry of a wrapper around a model that calls the given layer twice."""
    called_twice = entry | {"name": "y", "inbound_nodes": [[["x", 0, 0]], [["y", 0, 0]]]}
    return layer("TimeDistributed", "y", layer=functional(called_twice, output_call=1))


def with_config(text):
    return dense_model(lambda file: file.attrs.update(model_config=text))


FILTER = np.ones((2, 2, 3, 3), "f")
IMAGE = (None, 4, 4, 3)
REFUSED = {
    "units": (
        lambda: one_layer("Dense", [KERNEL, BIAS], units=4),
        r"units is 4, but its kernel has .* \[3, 3\]",
    ),
    "short bias": (lambda: one_layer("Dense", [KERNEL, BIAS[:1]], units=3), "units is 3, but its bias"),
    "window": (lambda: one_layer("Conv2D", [FILTER, BIAS], IMAGE, kernel_size=[2, 3]), "its kernel_size is"),
    "filters": (lambda: one_layer("Conv2DTranspose", [FILTER, BIAS], IMAGE, filters=2), "its filters is 2"),
    "causal": (
        lambda: one_layer("Conv2D", [FILTER, BIAS], IMAGE, padding="causal"),
        "'causal' is not supported",
    ),
    "vocabulary": (lambda: one_layer("Embedding", [KERNEL], input_dim=9), "its input_dim is 9"),
    "one operand": (lambda: one_layer("Subtract"), "takes two inputs, but has 1"),
    "text weights": (lambda: one_layer("Dense", [KERNEL.astype("S4"), BIAS]), "weight 'y/kernel' holds"),
    "version": (lambda: h5_model(DENSE, "unknown"), "does not say which version"),
    "text for a call": (
        lambda: h5_model(functional(layer("ReLU", "r") | {"inbound_nodes": ["x"]})),
        "list tensors",
    ),
    "virtual": (lambda: dense_model(add_virtual_dataset), "a virtual dataset"),
    "fill value": (
        lambda: dense_model(lambda file: file.create_dataset("w", (2**40,), "f")),
        "'w' are missing",
    ),
    "lost chunk": (lambda: dense_model(add_partly_written_dataset), "'w' are missing"),
    "endless heap": (with_empty_heap_entry, "has a wrong size"),
    "endless string": (with_huge_string, "is longer than the file"),
    "true for a length": (lambda: one_layer("ReLU", shape=[None, True]), "is not a shape"),
    "gzip": (lambda: dense_model(add_gigabyte_of_compressed_zeros), "limit, which is 256 MiB or 50 times"),
    "zip": (with_huge_member, "limit, which is 256 MiB or 50 times"),
    "long config": (lambda: with_config(" " * 2**25 + "{}"), "over 32 MiB"),
    "deep lists": (lambda: with_config("[" * 300 + "]" * 300), "nested over 256 deep"),
    "deeper lists": (lambda: with_config("[" * 10**6), "nested over 256 deep"),
    "deep layers": (
        lambda: wrapped_lstm(70, lambda x: layer("TimeDistributed", "y", layer=x)),
        "than 64 deep",
    ),
    "doubling calls": (lambda: wrapped_lstm(30, wrap_in_two_calls), "more than 20,000 times"),
    "doubling layers": (
        lambda: wrapped_lstm(40, lambda x: layer("Bidirectional", "y", layer=x)),
        "20,000 times",
    ),
    "rank": (lambda: one_layer("ReLU", shape=[1] * 33), "at most 32 axes"),
}
"""A function that makes each bad file, and a pattern for the error that loading it raises."""


@pytest.mark.parametrize(("make", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals(make, message):
    with pytest.raises(ng.NGraphError, match=message):
        load(make())
