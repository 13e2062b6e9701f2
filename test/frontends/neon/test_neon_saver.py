"""Saving and restoring checkpoints with `neon.Saver`."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import resumable
import safetensors.numpy
from checkpoints import VERSION_1, Network, X, reference, restore
from paths import FOLDER_ERROR

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.neon import ax


@pytest.fixture(autouse=True)
def shared_state():
    yield
    ax.N.length = ax.REC.length = None
    ng.seed(None)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state"


def save(transformer, computation, file, **options):
    """Write a checkpoint, and return its arrays by name."""
    saver = neon.Saver()
    saver.setup_save(transformer, computation, **options)
    saver.save(file)
    return safetensors.numpy.load_file(file)


def test_names_depend_on_the_computation_alone(file):
    Network()
    weights = ["Affine_0/weight", "Affine_0/gamma", "Affine_0/beta", "head/weight", "head/bias"]
    weights += ["Recurrent_0/weight", "Recurrent_0/recurrent_weight", "Recurrent_0/bias"]
    common = {*weights, "Affine_0/mean", "Affine_0/variance", "random/counter"}
    assert save(reference(), Network().inference, file).keys() == {*common, "Recurrent_0/inference_hidden"}
    assert save(reference(), Network().training, file).keys() == {
        *common,
        *(f"{name}/velocity" for name in weights),
        "GradientDescentMomentum_0/step",
        "Recurrent_0/hidden",
    }
    assert [path.name for path in file.parent.iterdir()] == ["state"]


def test_tensors_that_would_share_a_name_are_told_apart(file):
    x = ng.constant(1, ng.make_axis(1))
    ops = [ng.variable((), initial_value=n) for n in range(5)]
    for op, name in zip(ops[2:], ["w", "w", "__metadata__"], strict=True):
        op.named(name)
    ops += [neon.Bias(5 + n, name="twin")(x) for n in range(2)]
    ops += [ng.persistent_tensor((), initial_value=7), ng.placeholder((), initial_value=8), ng.temporary(())]
    saved = save(reference(), ops[::-1], file)
    names = ["variable_0", "variable_1", "w", "w#1", "__metadata__#1", "twin/bias", "twin#1/bias"]
    assert [saved.pop(name).item() for name in [*names, "persistent_tensor_0"]] == list(range(8))
    assert list(saved) == ["random/counter"]


@pytest.mark.parametrize(
    "form",
    [
        lambda op: op,
        lambda op: [None, op],
        lambda op: {"name": op},
        lambda op: ng.computation({op}),
        lambda op: reference().computation(op),
        lambda op: neon.make_bound_computation(reference(), {"name": op}, {}),
    ],
)
def test_each_form_of_a_computation(file, form):
    w = ng.variable((), initial_value=3).named("w")
    only_in_a_body = ng.cond(ng.constant(1, dtype=bool), lambda: w, lambda: ng.constant(0))
    assert save(reference(), form(only_in_a_body > 0), file)["w"] == 3


@pytest.mark.on_devices
def test_every_type_and_shape_comes_back(transformer, file):
    def tensors(value):
        shapes = [(), (0,), (2, 3)]
        dtypes = ["bf16", np.float16, np.float64, np.int64, np.uint8, bool]
        return [ng.variable(map(ng.make_axis, shape), dtype, value) for shape in shapes for dtype in dtypes]

    old = tensors(1)
    new = tensors(0)
    save(transformer, old, file)
    restore(transformer, new, file)
    for before, after in zip(old, new, strict=True):
        assert (
            transformer.get_tensor_view_value(after).tobytes() == np.ones(after.shape, before.dtype).tobytes()
        )


@pytest.mark.parametrize("steps", [0, 2])
def test_training_goes_on_from_a_checkpoint(file, steps):
    first = Network()
    second = Network()
    old = reference()
    new = reference()
    step = first.bound(old, first.training)
    for _ in range(steps):
        step(next(first.batches))
    ax.N.length = 1  # As for a later computation, which must not disturb this one's.
    save(old, step, file, dataset=first.batches)
    ax.N.length = 2
    restore(new, second.training, file, dataset=second.batches)
    resumed = second.bound(new, second.training)
    expected = [step(next(first.batches))["cost"] for _ in range(steps, 6)]
    np.testing.assert_array_equal([resumed(batch)["cost"] for batch in second.batches], expected)


def test_a_loop_over_passes_resumes_with_the_next_pass(file):
    old, new = (neon.ArrayIterator({"x": np.arange(20)}, 20, shuffle=True) for _ in range(2))
    list(old)
    save(reference(), [], file, dataset=old)
    restore(reference(), [], file, dataset=new)
    assert [batch["x"].tolist() for batch in new] == [next(iter(old))["x"].tolist()]


def test_a_training_checkpoint_serves_inference_at_another_batch_size(file):
    trained = Network()
    old = reference()
    new = reference()
    neon.loop_train(trained.batches, trained.bound(old, trained.training), [])
    save(old, trained.training, file)
    expected = trained.bound(old, trained.inference)({"x": X})["y"]
    fresh = Network(batch=1)
    restore(new, fresh.inference, file)
    np.testing.assert_allclose(fresh.bound(new, fresh.inference)({"x": X[:1]})["y"], expected[..., :1], 1e-5)


@pytest.mark.parametrize(
    ("saved", "wanted", "order"),
    [
        ("_HW", "_WH", (0, 2, 1)),
        ("CHW", "WCH", (2, 0, 1)),
        ("__H", "_H_", (0, 2, 1)),
        ("YHW", "_WH", (0, 2, 1)),
        ("_AB", "_BC", (0, 1, 2)),
    ],
)
def test_axes_are_restored_by_name(file, saved, wanted, order):
    def tensor(names, value):
        axes = [ng.make_axis(2, None if name == "_" else name) for name in names]
        return ng.variable(axes, initial_value=value)

    values = np.arange(8).reshape(2, 2, 2)
    transformer = reference()
    save(reference(), tensor(saved, values), file)
    w = tensor(wanted, 0)
    restore(transformer, w, file)
    np.testing.assert_array_equal(transformer.get_tensor_view_value(w), values.transpose(order))


def test_a_mismatch_is_named_in_full_and_changes_nothing(file, tmp_path):
    def tensors(value, **kinds):
        return [ng.variable(ng.make_axis(n), dtype, value).named(name) for name, (n, dtype) in kinds.items()]

    save(reference(), tensors(1, a=(1, "f32"), b=(2, "f32"), c=(1, "f32"), d=(1, "f32")), file)
    transformer = reference()
    other = tensors(0, a=(1, "f32"), b=(3, "f32"), c=(1, "f64"), e=(1, "f32"))
    before = save(transformer, other, tmp_path / "before")
    with pytest.raises(ValueError, match="nothing was restored") as raised:
        restore(transformer, other, file)
    assert str(raised.value).splitlines()[1:-1] == [
        "  b: float32[3] here, but float32[2] in the file",
        "  c: float64[1] here, but float32[1] in the file",
        "  e: float32[1] is missing from the file",
        "  d: float32[1] is only in the file",
    ]
    np.testing.assert_equal(save(transformer, other, tmp_path / "after"), before)


def test_what_training_needs_must_be_there(file):
    network = Network()
    save(reference(), network.inference, file)
    with pytest.raises(ng.NGraphError, match=r"(?s)head/bias/velocity: \S+ is missing.*has no position"):
        restore(reference(), network.training, file, dataset=network.batches)
    save(reference(), [], file, dataset=network.batches)
    with pytest.raises(ng.NGraphError, match=r"'batch_size': 1.* a position for .*'batch_size': 2"):
        restore(reference(), [], file, dataset=Network(batch=1).batches)


def test_inference_needs_every_weight_to_fit():
    with pytest.raises(ng.NGraphError, match=r"head/weight: float32\[1, 4\] here") as raised:
        restore(reference(), Network(hidden=4).inference, VERSION_1)
    assert "velocity" not in str(raised.value)


def with_notes(notes):
    return safetensors.numpy.save({}, {"ngraph.checkpoint": notes})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda whole: whole[:-1], "is cut off"),
        (lambda whole: whole[:100], "is cut off"),
        (lambda whole: b"", "is empty"),
        (lambda whole: b"PK\x03\x04" + whole, "not a safetensors file"),
        (lambda whole: safetensors.numpy.save({"x": X}), "not a checkpoint that a Saver wrote"),
        (lambda whole: whole.replace(b'run\\": 0', b'run\\":-1'), "a count is not a whole number"),
        (lambda whole: with_notes("[" * 100_000), "damaged"),
        (lambda whole: with_notes("[1"), "damaged"),
        (lambda whole: with_notes(json.dumps({"version": 1})), "damaged"),
        (lambda whole: with_notes(json.dumps({"version": 2})), "version 2, .* upgrade ngraph"),
    ],
)
def test_a_bad_file_is_refused(file, content, message):
    file.write_bytes(content(VERSION_1.read_bytes()))
    with pytest.raises(ng.NGraphError, match=f"state.*{message}"):
        restore(reference(), [], file)


def test_user_errors(file):
    closed = reference()
    closed.close()
    for attempt, message in [
        (lambda: neon.Saver().save(file), "call setup_save"),
        (lambda: neon.Saver().restore(), "call setup_restore"),
        (lambda: save([], reference(), file), "expected a transformer"),
        (lambda: save(reference(), "model", file), "expected a computation"),
        (lambda: save(reference(), [], file, dataset=[]), "only loop_train counts its batches"),
        (lambda: save(closed, [], file), "is closed"),
        (lambda: save(reference(), [], file / "inside"), "cannot write .*No such file"),
        (lambda: restore(reference(), [], file), "cannot read the checkpoint .*No such file"),
        (lambda: restore(reference(), [], file.parent), f"cannot read the checkpoint .*{FOLDER_ERROR}"),
    ]:
        with pytest.raises(ng.NGraphError, match=message):
            attempt()


def test_the_old_file_stays_until_the_new_one_is_on_disk(file, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    file.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ng.NGraphError, match="No space left"):
        save(reference(), [], file)
    assert [path.read_bytes() for path in file.parent.iterdir()] == [b"old"]


def test_version_1_still_opens(file):
    network = Network()
    transformer = reference()
    restore(transformer, network.training, VERSION_1, dataset=network.batches)
    saved = save(transformer, network.training, file)
    np.testing.assert_equal(saved, safetensors.numpy.load_file(VERSION_1))
    assert (saved["GradientDescentMomentum_0/step"], len(list(network.batches))) == (2, 4)


@pytest.mark.schedules_of("host")  # The process that it starts has the host's schedules too.
def test_a_killed_run_ends_with_the_same_bits(tmp_path):
    """Neither run has a seed, so the killed run starts from a copy of the whole run's first checkpoint."""
    whole = tmp_path / "whole"
    killed = tmp_path / "killed"
    resumable.train(whole, lambda iteration, _: iteration == 2 and shutil.copy(whole, killed))
    command = [sys.executable, resumable.__file__, killed, "5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        said = process.stdout.readline()
        process.kill()
    assert said.strip() == b"waiting" and process.returncode
    steps = {}
    resumable.train(killed, steps.__setitem__)
    assert list(steps) == [5, 6, 7, 8, 9]
    assert killed.read_bytes() == whole.read_bytes()
