"""Damaged Keras files, for `fuzz_files.py`."""

import io
import json
import re
import tarfile
from functools import cache

import h5py
import numpy as np
from damaged_models import IS_LONG_RUN, check_against_reference
from keras_files import SHARED, archive, functional, h5, layer
from mutations import mutated_bytes, mutated_text, mutated_tree, mutated_value

import ngraph as ng

IMAGE, STEPS = [None, 4, 4, 2], [None, 3, 2]
WINDOW = {"kernel_size": [2, 2], "strides": [1, 2], "padding": "same", "data_format": "channels_last"}
LSTM = {"units": 2, "activation": "tanh", "recurrent_activation": "sigmoid", "return_sequences": True}
LAYERS = [
    # The class, the input's shape, the settings, and the shapes of the weights.
    ("Dense", STEPS, {"units": 3, "activation": "relu", "use_bias": True}, [(2, 3), (3,)]),
    ("Conv2D", IMAGE, WINDOW | {"filters": 4, "groups": 2, "dilation_rate": [1, 1]}, [(2, 2, 1, 4), (4,)]),
    ("Conv2DTranspose", IMAGE, WINDOW | {"filters": 3, "output_padding": [0, 1]}, [(2, 2, 3, 2), (3,)]),
    ("DepthwiseConv2D", IMAGE, WINDOW | {"depth_multiplier": 2, "use_bias": False}, [(2, 2, 2, 2)]),
    ("AveragePooling2D", IMAGE, {"pool_size": [2, 3], "strides": [2, 1], "padding": "valid"}, []),
    ("BatchNormalization", IMAGE, {"axis": [3], "epsilon": 0.01, "scale": True}, [(2,)] * 4),
    ("GroupNormalization", IMAGE, {"axis": -1, "groups": 2}, [(2,)] * 2),
    ("Embedding", [None, 3], {"input_dim": 4, "output_dim": 2, "mask_zero": True}, [(4, 2)]),
    ("LSTM", STEPS, LSTM, [(2, 8), (2, 8), (8,)]),
    ("Reshape", IMAGE, {"target_shape": [-1, 8]}, []),
    ("Permute", STEPS, {"dims": [2, 1]}, []),
    ("Cropping2D", IMAGE, {"cropping": [[1, 0], [1, 2]]}, []),
    ("ZeroPadding1D", STEPS, {"padding": [1, 2]}, []),
    ("UpSampling2D", IMAGE, {"size": [2, 1], "interpolation": "bilinear"}, []),
    ("ReLU", STEPS, {"max_value": 1.5, "negative_slope": 0.1, "threshold": 0.5}, []),
    ("Rescaling", STEPS, {"scale": 2.0, "offset": [1.0, 0.0]}, []),
    ("Softmax", STEPS, {"axis": 1}, []),
]


def _damaged_item(file, rng):
    """A dataset, a group or an attribute is dropped, or changes its shape, its type or its values."""
    file.visit((paths := ["/"]).append)
    item = file[path := rng.choice(paths)]
    if isinstance(item, h5py.Dataset):
        x = np.atleast_1d(item[()])
        del file[path]
        kind = rng.choice(["f2", "f8", ">f4", "i1", "u8", "?", "c8", "S4", "g", [("a", "f4")]])
        other = [x.T, x[:1], x[:0], x[..., :1], x[None], x.ravel(), x.flat[0], x.astype(kind), "x"]
        file[path] = rng.choice([*other, h5py.Empty("f"), np.dtype("f"), h5py.SoftLink(path)])
    elif item.attrs:
        old = np.ravel(item.attrs.pop(name := rng.choice(sorted(item.attrs)))).tolist()
        text = mutated_value("", rng).replace("\0", "")
        if (new := rng.choice([None, 7, text, [text], old[::-1], old[1:], old[:1] * len(old)])) is not None:
            item.attrs[name] = new
    elif path != "/":
        del file[path]


def _damaged_h5(data, rng):
    if (chance := rng.random()) < 0.2:
        return mutated_bytes(data, rng)
    with h5py.File(buffer := io.BytesIO(data), "r+") as file:
        text = np.ravel(file.attrs["model_config"]).astype(str).item()
        if chance < 0.4:
            _damaged_item(file, rng)
        elif chance < 0.5:
            file.attrs["model_config"] = mutated_text(text, rng)
        else:
            file.attrs["model_config"] = json.dumps(mutated_tree(json.loads(text), rng))
    return buffer.getvalue()


def _own(rng):
    kind, shape, settings, shapes = rng.choice(LAYERS)
    weights = [np.random.default_rng(0).uniform(0.1, 1, each).astype("f") for each in shapes]
    entry = layer("InputLayer", "x", batch_input_shape=shape, dtype="float32")
    if rng.random() < 0.6:
        config = functional(layer(kind, "y", ("x", 0), **settings), layer("Flatten", "z", ("y", 0)))
        config["config"]["layers"][0] = entry
        if rng.random() < 0.3:
            config = functional(layer("Model", "y", ("x", 0)) | config)
            config["config"]["layers"][0] = entry
        return _damaged_h5(h5(config, y=weights), rng)
    layers = [{"class_name": "InputLayer", "config": entry["config"]}]
    layers.append({"module": "keras.layers", "class_name": kind, "config": settings})
    config = {"class_name": "Sequential", "config": {"layers": layers}}
    group = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=D)(?=T)", "_", kind).lower() + "/cell" * (kind == "LSTM")
    arrays = {f"layers/{group}/vars/{i}": each for i, each in enumerate(weights)}
    if rng.random() < 0.2:
        return mutated_bytes(archive(config, arrays), rng)
    return archive(mutated_tree(config, rng), arrays)


def _check(data, folder):
    (path := folder / ("model.keras" if data.startswith(b"PK") else "model.h5")).write_bytes(data)
    check_against_reference(ng.load(path), {})


def own_model(rng, folder):
    _check(_own(rng), folder)


@cache
def _recorded():
    with tarfile.open(SHARED / "h5_models.tar.gz") as tar:
        whole = (
            m for m in tar if m.name.endswith(".h5") and not m.name.endswith(("_weights.h5", "_outputs.h5"))
        )
        return [tar.extractfile(member).read() for member in whole]


def recorded_model(rng, folder):
    _check(_damaged_h5(rng.choice(_recorded()), rng), folder)


READERS = {"keras": own_model} | (
    {"keras-recorded": recorded_model} if IS_LONG_RUN and SHARED.exists() else {}
)
