"""Making Keras files without Keras."""

import io
import json
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
from paths import DATA

import ngraph as ng

SHARED = DATA / "keras"
KERNEL, BIAS, X = (np.random.default_rng(0).normal(size=s).astype("f") for s in ((3, 3), 3, (2, 3)))


def layer(kind, name, *sources, **config):
    """Each source is one call's input: a layer's name, and which of its calls."""
    calls = [[[*source, 0, {}]] for source in sources]
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": calls}


def functional(*layers, last=0):
    entry = layer("InputLayer", "x", batch_input_shape=[None, 3], dtype="float32")
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[layers[-1]["name"], last, 0]]}
    return {"class_name": "Model", "config": {"name": "model", "layers": [entry, *layers], **ends}}


def hdf5(fill):
    with h5py.File(data := io.BytesIO(), "w") as file:
        fill(file)
    return data.getvalue()


def h5(config, version="2.2.4", then=lambda file: None, **weights):
    def fill(file):
        file.attrs.update(model_config=json.dumps(config), keras_version=version)
        file.create_group("model_weights")
        for name, arrays in weights.items():
            group = file.create_group(f"model_weights/{name}")
            group.attrs["weight_names"] = [f"w{i}" for i in range(len(arrays))]
            group.update({f"w{i}": array for i, array in enumerate(arrays)})
        then(file)

    return hdf5(fill)


def archive(config, weights):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr("metadata.json", json.dumps({"keras_version": "3.8.0"}))
        file.writestr("config.json", json.dumps(config))
        file.writestr("model.weights.h5", hdf5(lambda inner: inner.update(weights)))
    return data.getvalue()


def load(data, outputs=None):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.h5")).write_bytes(data)
        return ng.load(path, outputs)


def predict(model, x=X):
    return np.squeeze(ng.compile(model, device="reference")(x))


DENSE = functional(layer("Dense", "d", ("x", 0), units=3))
