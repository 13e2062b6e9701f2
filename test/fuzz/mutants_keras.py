"""The generators of damaged Keras files that `fuzz_files.py` runs."""

import io
import json
import re
from functools import cache

import h5py
import numpy as np
from damaged_models import IS_LONG_RUN, check_against_reference
from keras_files import SHARED, archive, functional, h5_model, is_whole_model, layer, real_h5_files
from mutations import mutated_bytes, mutated_text, mutated_tree, mutated_value

import ngraph as ng

IMAGE = [None, 4, 4, 2]
STEPS = [None, 3, 2]
WINDOW = {"kernel_size": [2, 2], "strides": [1, 2], "padding": "same", "data_format": "channels_last"}
LSTM = {"units": 2, "activation": "tanh", "recurrent_activation": "sigmoid", "return_sequences": True}
LAYERS = [
    # Each row has the class, the input's shape, the settings, and the shapes of the weights.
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
ODD_DTYPES = ["f2", "f8", ">f4", "i1", "u8", "?", "c8", "S4", "g", [("a", "f4")]]


def _damage_dataset(file, path, rng):
    """Change a dataset's shape or its type, or replace it by something that is not an array."""
    x = np.atleast_1d(file[path][()])
    del file[path]
    dtype = rng.choice(ODD_DTYPES)
    arrays = [x.T, x[:1], x[:0], x[..., :1], x[None], x.ravel(), x.flat[0], x.astype(dtype)]
    others = ["x", h5py.Empty("f"), np.dtype("f"), h5py.SoftLink(path)]
    file[path] = rng.choice(arrays + others)


def _damage_attribute(group, rng):
    """Drop one of a group's attributes, or change its value."""
    name = rng.choice(sorted(group.attrs))
    old = np.ravel(group.attrs.pop(name)).tolist()
    text = mutated_value("", rng).replace("\0", "")
    new = rng.choice([None, 7, text, [text], old[::-1], old[1:], old[:1] * len(old)])
    if new is not None:
        group.attrs[name] = new


def _damage_item(file, rng):
    """Damage a random dataset or attribute of an open file, or drop a group."""
    paths = ["/"]
    file.visit(paths.append)
    path = rng.choice(paths)
    item = file[path]
    if isinstance(item, h5py.Dataset):
        _damage_dataset(file, path, rng)
    elif item.attrs:
        _damage_attribute(item, rng)
    elif path != "/":
        del file[path]


def _damaged_h5(data, rng):
    """Return an .h5 model with damage to its bytes, to one of its items, or to its config."""
    chance = rng.random()
    if chance < 0.2:
        return mutated_bytes(data, rng)
    buffer = io.BytesIO(data)
    with h5py.File(buffer, "r+") as file:
        text = np.ravel(file.attrs["model_config"]).astype(str).item()
        if chance < 0.4:
            _damage_item(file, rng)
        elif chance < 0.5:
            file.attrs["model_config"] = mutated_text(text, rng)
        else:
            file.attrs["model_config"] = json.dumps(mutated_tree(json.loads(text), rng))
    return buffer.getvalue()


def _damaged_functional(kind, shape, settings, weights, rng):
    """Return a damaged .h5 model of one layer, which is sometimes within an inner model."""
    layers = [layer(kind, "y", ("x", 0), **settings), layer("Flatten", "z", ("y", 0))]
    config = functional(*layers, input_shape=shape)
    if rng.random() < 0.3:
        config = functional(layer("Model", "y", ("x", 0)) | config, input_shape=shape)
    return _damaged_h5(h5_model(config, y=weights), rng)


def _damaged_sequential(kind, shape, settings, weights, rng):
    """Return a damaged .keras model of one layer."""
    input_config = {"name": "x", "batch_input_shape": shape, "dtype": "float32"}
    layers = [
        {"class_name": "InputLayer", "config": input_config},
        {"module": "keras.layers", "class_name": kind, "config": settings},
    ]
    config = {"class_name": "Sequential", "config": {"layers": layers}}
    # The weights' group is the class's name in snake case, such as `conv2d_transpose`.
    group = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=D)(?=T)", "_", kind).lower()
    if kind == "LSTM":
        group += "/cell"
    arrays = {f"layers/{group}/vars/{i}": weight for i, weight in enumerate(weights)}
    if rng.random() < 0.2:
        return mutated_bytes(archive(config, arrays), rng)
    return archive(mutated_tree(config, rng), arrays)


def _check(data, folder):
    """Load a file's content, and compare the compiled model with the reference device."""
    path = folder / ("model.keras" if data.startswith(b"PK") else "model.h5")
    path.write_bytes(data)
    check_against_reference(ng.load(path), {})


def own_model(rng, folder):
    """Damage and check a model that is made from one of `LAYERS`."""
    kind, shape, settings, weight_shapes = rng.choice(LAYERS)
    weights = [np.random.default_rng(0).uniform(0.1, 1, each).astype("f") for each in weight_shapes]
    make = _damaged_functional if rng.random() < 0.6 else _damaged_sequential
    _check(make(kind, shape, settings, weights, rng), folder)


@cache
def _real_models():
    return [data for name, data in real_h5_files().items() if is_whole_model(name)]


def recorded_model(rng, folder):
    """Damage and check a model that Keras itself saved."""
    _check(_damaged_h5(rng.choice(_real_models()), rng), folder)


READERS = {"keras": own_model}
if IS_LONG_RUN and SHARED.exists():
    READERS["keras-recorded"] = recorded_model
