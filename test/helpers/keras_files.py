"""Helpers that make Keras files without Keras, and that load and run them."""

import io
import json
import tarfile
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
from paths import DATA

import ngraph as ng

SHARED = DATA / "keras"
"""The folder of real models, which may be absent."""
KERNEL = np.random.default_rng(0).normal(size=(3, 3)).astype("f")
BIAS = np.random.default_rng(0).normal(size=3).astype("f")
X = np.random.default_rng(0).normal(size=(2, 3)).astype("f")


def layer(kind, name, *sources, **config):
    """Return a layer's entry in a config, in Keras 2's form.

    The layer is called once for each source, which is a pair of a layer's name and one of that layer's calls.
    """
    calls = [[[source_name, source_call, 0, {}]] for source_name, source_call in sources]
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": calls}


def functional(*layers, output_call=0, input_shape=(None, 3)):
    """Return the config of a functional model. Its input is `x`, and its output a call of the last layer."""
    input_layer = layer("InputLayer", "x", batch_input_shape=list(input_shape), dtype="float32")
    config = {
        "name": "model",
        "layers": [input_layer, *layers],
        "input_layers": [["x", 0, 0]],
        "output_layers": [[layers[-1]["name"], output_call, 0]],
    }
    return {"class_name": "Model", "config": config}


def hdf5_bytes(fill):
    """Return the content of a new HDF5 file, after a function has written to the open file."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        fill(file)
    return buffer.getvalue()


def h5_model(config, version="2.2.4", edit=lambda file: None, **weights):
    """Return the content of an .h5 model, given each layer's arrays by its name.

    `edit` is called last with the open file, so that a test can alter it.
    """

    def fill(file):
        file.attrs.update(model_config=json.dumps(config), keras_version=version)
        file.create_group("model_weights")
        for name, arrays in weights.items():
            group = file.create_group(f"model_weights/{name}")
            group.attrs["weight_names"] = [f"w{i}" for i in range(len(arrays))]
            group.update({f"w{i}": array for i, array in enumerate(arrays)})
        edit(file)

    return hdf5_bytes(fill)


def archive(config, weights):
    """Return the content of a .keras model, given its arrays by their paths."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr("metadata.json", json.dumps({"keras_version": "3.8.0"}))
        file.writestr("config.json", json.dumps(config))
        file.writestr("model.weights.h5", hdf5_bytes(lambda inner: inner.update(weights)))
    return buffer.getvalue()


def real_h5_files():
    """Return the content of each .h5 file in the archive of real models, by the file's name."""
    with tarfile.open(SHARED / "h5_models.tar.gz") as tar:
        members = [member for member in tar if member.name.endswith(".h5")]
        return {Path(member.name).name: tar.extractfile(member).read() for member in members}


def is_whole_model(name):
    """Tell whether one of the real files holds a model, and not only weights or recorded outputs."""
    return not name.endswith(("_weights.h5", "_outputs.h5"))


def load(data, outputs=None):
    """Load a model of either format from its content, by way of a temporary file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.h5")
        path.write_bytes(data)
        return ng.load(path, outputs)


def predict(model, x=X):
    """Run a model on the reference device, and drop the result's axes of length 1."""
    return np.squeeze(ng.compile(model, device="reference")(x))


DENSE = functional(layer("Dense", "d", ("x", 0), units=3))
"""The config of a model with one dense layer, which takes `KERNEL` and `BIAS`."""
