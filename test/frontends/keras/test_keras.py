"""Tests of the Keras importer that need no Keras: small models against NumPy, refusals, and real files."""

import io

import h5py
import numpy as np
import pytest
from keras_files import (
    BIAS,
    DENSE,
    KERNEL,
    SHARED,
    X,
    archive,
    functional,
    h5_model,
    hdf5_bytes,
    is_whole_model,
    layer,
    load,
    predict,
    real_h5_files,
)

import ngraph as ng
from ngraph.frontends.common.registry import KERAS_LAYERS
from ngraph.frontends.keras import register_converter


def test_a_layer_called_twice_has_one_set_of_weights():
    config = functional(layer("Dense", "d", ("x", 0), ("d", 0)), output_call=1)
    model = load(h5_model(config, d=[KERNEL, BIAS]))
    np.testing.assert_allclose(predict(model), (X @ KERNEL + BIAS) @ KERNEL + BIAS, rtol=1e-5)
    (y,) = model(ng.constant(X, [ng.make_axis(2), ng.make_axis(3)]), trainable=True)
    assert len(y.variables()) == 2


def test_frozen_layers_and_moving_statistics_are_not_variables(tmp_path):
    frozen = layer("Dense", "d", ("x", 0), units=3, trainable=False)
    config = functional(frozen, layer("BatchNormalization", "n", ("d", 0), axis=-1))
    model = load(h5_model(config, d=[KERNEL, BIAS], n=[BIAS, BIAS, BIAS, BIAS**2]))
    model.save(tmp_path / "net.ngraph")
    for each in (model, ng.load(tmp_path / "net.ngraph")):
        (y,) = each(ng.constant(X, [ng.make_axis(2), ng.make_axis(3)]), trainable=True)
        assert sorted(v.name for v in y.variables()) == ["n/beta", "n/gamma"]


def test_an_archive_stores_weights_under_class_names():
    layers = [layer("InputLayer", "x", batch_shape=[None, 3]), layer("Dense", "a"), layer("Dense", "b")]
    for entry in layers:
        del entry["inbound_nodes"]
    weights = {
        "layers/dense/vars/0": KERNEL,
        "layers/dense/vars/1": BIAS,
        "layers/dense_1/vars/0": 2 * KERNEL,
        "layers/dense_1/vars/1": 2 * BIAS,
    }
    model = load(archive({"class_name": "Sequential", "config": {"layers": layers}}, weights))
    np.testing.assert_allclose(predict(model), 2 * ((X @ KERNEL + BIAS) @ KERNEL + BIAS), rtol=1e-5)


@pytest.mark.parametrize(("version", "slope"), [("2.15.0", 0.2), ("3.0.0", 1 / 6)])
def test_hard_sigmoid_follows_the_version(version, slope):
    config = functional(layer("Activation", "a", ("x", 0), activation="hard_sigmoid", trainable=True))
    np.testing.assert_allclose(
        predict(load(h5_model(config, version))), np.clip(X * slope + 0.5, 0, 1), rtol=1e-6
    )


@pytest.mark.parametrize(("name", "bias"), [("soft_shrink", 0.5), ("hard_shrink", 0)])
def test_a_shrink_gives_zero_for_nan_as_keras_does(name, bias):
    config = functional(layer("Activation", "a", ("x", 0), activation=name, trainable=True))
    x = np.float32([[np.nan, 0.5, -0.5], [2, -2, 0.1]])
    np.testing.assert_array_equal(
        predict(load(h5_model(config, "3.8.0")), x), [[0, 0, 0], [2 - bias, bias - 2, 0]]
    )


def test_a_tensorflow_op_layer_takes_constants_from_its_config():
    op = layer("TensorFlowOpLayer", "op", ("x", 0), node_def={"op": "Sub"}, constants={"0": 1.0})
    np.testing.assert_allclose(predict(load(h5_model(functional(op)))), 1 - X)


def test_all_that_is_unsupported_is_listed_unless_it_is_not_needed():
    namesake = layer("Dense", "own", ("f", 0)) | {"module": "mine"}
    odd = layer("Activation", "a", ("own", 0), activation="odd")
    data = h5_model(functional(layer("ReLU", "r", ("x", 0)), layer("Lambda", "f", ("r", 0)), namesake, odd))
    with pytest.raises(ng.NGraphError, match=r"(?s)own\): 'own'.*Lambda: 'f'.*activation odd: 'a'"):
        load(data)
    np.testing.assert_array_equal(predict(load(data, ["r"])), np.maximum(X, 0))


@pytest.mark.parametrize(
    ("kind", "config", "weights"),
    [
        ("Dense", {"units": 3, "gain": 0.5}, [KERNEL, BIAS]),
        ("LayerNormalization", {"eps": 1e-6}, [BIAS, BIAS]),
        ("LayerNormalization", {"trainable": True, "dtype": "float32"}, [BIAS, BIAS]),
    ],
)
def test_a_users_class_with_a_builtins_name_is_known_by_its_settings(kind, config, weights, monkeypatch):
    data = h5_model(functional(layer(kind, "own", ("x", 0), **config)), own=weights)
    with pytest.raises(ng.NGraphError, match=rf"(?s){kind} \(not Keras's own\): 'own'.*register_converter"):
        load(data)
    monkeypatch.setitem(KERAS_LAYERS, kind, None)
    register_converter(kind)(lambda xs, config, ws: -xs[0])
    np.testing.assert_array_equal(predict(load(data)), -X)


def test_a_converter_gets_weights_and_cannot_lose_a_mask(monkeypatch):
    monkeypatch.setitem(KERAS_LAYERS, "Gain", None)  # This makes pytest unregister it afterwards.
    register_converter("Gain")(lambda xs, config, ws: xs[0] * ng.cast_axes(ws[0], xs[0].axes[-1:]))
    model = load(h5_model(functional(layer("pkg>Gain", "g", ("x", 0))), g=[BIAS]))
    np.testing.assert_allclose(predict(model), X * BIAS)
    layers = layer("Embedding", "e", ("x", 0), mask_zero=True), layer("Gain", "g", ("e", 0))
    with pytest.raises(ng.NGraphError, match="the mask that reached 'g'"):
        load(
            h5_model(
                functional(*layers, layer("GlobalAveragePooling1D", "p", ("g", 0))), e=[KERNEL], g=[BIAS]
            )
        )


def add_external_dataset(file):
    file.create_dataset("outside", (1,), "f", external=[("absent.bin", 0, 4)])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (hdf5_bytes(lambda file: file.attrs.update(layer_names=["d"])), "only the weights"),
        (hdf5_bytes(lambda file: file.update({"layers/dense/vars/0": BIAS})), "only the weights"),
        (hdf5_bytes(lambda file: file.update(table=BIAS)), "not a Keras model; it holds table"),
        (h5_model(DENSE, d=[KERNEL, BIAS])[:2000], "cut off or damaged"),
        (archive(DENSE, {})[:200], "cut off or damaged"),
        (h5_model(DENSE, d=[KERNEL]), "has 2 weights, but the file has 1"),
        (h5_model(DENSE, d=[KERNEL[:2], BIAS]), "layer 'd'"),
        (h5_model({"class_name": "Model", "config": {"layers": 3}}), "malformed"),
        (h5_model({"class_name": "Mine", "config": {}}), "wired by Python"),
        (h5_model(functional(layer("ReLU", "r", ("r", 0)))), "cycle"),
        (
            h5_model(DENSE, edit=lambda file: file.update(far=h5py.ExternalLink("absent.h5", "/"))),
            "external link",
        ),
        (h5_model(DENSE, edit=add_external_dataset), "stored in another file"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_refusals(data, message):
    with pytest.raises(ng.NGraphError, match=message):
        load(data)


@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/data/keras")
def test_real_models_load_and_match_their_records():
    files = real_h5_files()
    files["mini_xception"] = (SHARED / "mini_xception.hdf5").read_bytes()
    models = {name: load(data) for name, data in files.items() if is_whole_model(name)}
    # Only the SimpleRNN can be compared, since the record beside the LSTM holds targets and not predictions.
    with h5py.File(io.BytesIO(files["simple_rnn_tf_keras_2_inputs_and_outputs.h5"])) as file:
        x = np.array(file["inputs/simple_rnn_1_input"], "f")
        expected = np.ravel(file["predictions/dense_1"])
    got = ng.compile(models["simple_rnn_tf_keras_2_model.h5"])(x)
    np.testing.assert_allclose(np.ravel(got), expected, atol=1e-5)
