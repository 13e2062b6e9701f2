"""`.ngraph` files: models, computations with their state, and files that are not what they should be."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
from onnx_models import floats, model, node, parsed
from paths import FIXTURES, HELPERS, TESTS
from saved_models import W, batch, predictor, training

import ngraph as ng
from ngraph import loading
from ngraph.frontends import neon
from ngraph.runtime.formats.sealed_file import KEY, read_sealed, write_sealed
from ngraph.support.dtypes import BY_NAME, NAMES, STORAGE_TYPES
from ngraph.tools.cli import main

PREDICTOR, TRAINING = FIXTURES / "predictor_v1.ngraph", FIXTURES / "training_v1.ngraph"
X = batch(0, 3)["x"]
Y = np.exp(W.T @ X) / np.exp(W.T @ X).sum(0)
LATER_BATCHES = [batch(1), batch(2), batch(3, size=2), batch(4)]
COSTS = [1.5064772, 1.5026032, 1.0760961, 2.3577003]
MPIEXEC = shutil.which("mpiexec", path=str(Path(sys.executable).parent))


@pytest.fixture
def path(tmp_path):
    """Yield a path for a model, and afterwards reset the global state that building one sets."""
    yield tmp_path / "net.ngraph"
    neon.ax.N.length = None
    ng.seed(None)


@pytest.fixture
def reference():
    with ng.transformers.make_transformer_factory("reference")() as made:
        yield made


def interpreted(source, **options):
    return ng.compile(source, device="reference", **options)


def refused(message):
    return pytest.raises(ng.NGraphError, match=re.escape(message))


def costs(step, batches=LATER_BATCHES):
    """Run a training step on each batch, and return the costs."""
    return [step(**each)[1] for each in batches]


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_version_1_of_a_predictor_keeps_its_meaning(device):
    compiled = ng.compile(PREDICTOR, device=device)
    assert repr(compiled) == "<Executable (x: float32[20, N]) -> (y: float32[4, N])>"
    np.testing.assert_allclose(compiled(x=X)[0], Y, rtol=1e-5)


def test_version_1_of_a_training_step_keeps_its_meaning():
    loaded = ng.load(TRAINING)
    assert [spec.name for spec in (*loaded.inputs, *loaded.outputs)] == ["x", "label", "step", "cost"]
    for step in (interpreted(loaded), interpreted(loaded), interpreted(TRAINING, shapes={"label": [None]})):
        np.testing.assert_allclose(costs(step), COSTS, rtol=1e-5)
        assert step(**batch(0))[0] is None


@pytest.mark.on_devices(one_in=8)
def test_training_goes_on_bit_for_bit(path):
    original = training(ng.transformers.make_transformer())
    original(batch(0))
    original.save(path)
    assert costs(ng.compile(path), LATER_BATCHES[:2]) == [
        original(each)["cost"] for each in LATER_BATCHES[:2]
    ]


def test_a_step_that_has_not_run_starts_from_its_seed(reference, path):
    original = training(reference)
    original.save(path)
    assert costs(interpreted(path)) == [original(each)["cost"] for each in LATER_BATCHES]


def test_an_executable_is_saved_as_its_calls_left_it(path):
    step = interpreted(TRAINING)
    costs(step, LATER_BATCHES[:2])
    step.save(path)
    assert costs(interpreted(path), LATER_BATCHES[2:]) == costs(step, LATER_BATCHES[2:])
    with refused("has no variables"):
        interpreted(PREDICTOR).save(path)


def test_the_number_of_calls_is_kept(path):
    one, key = "!axes.tensor<f32>", "!axes.tensor<u64>"
    text = f"""func.func @main(%call: {key} {{ng.call}}, %sum: {one})
        -> ({one}, {one} {{ng.updates = 1 : i64}}) {{
      %0 = axes.random %call : {one}
      %1 = axes.add %sum, %0 : {one}
      func.return %1, %1 : {one}, {one}
    }}"""
    tensors = {"program": np.frombuffer(text.encode(), np.uint8), "variable/sum": np.float32(0)}
    outputs = [{"name": "output0", "kind": "tensor", "holds": True}]
    write_sealed(path, tensors, {"outputs": outputs, "narrowed": False, "calls": 0})
    drawing = interpreted(path)
    drawing()
    drawing.save(path)
    ng.load(path).save(path)
    assert interpreted(path)() == drawing()


def test_equal_models_give_equal_bytes(reference, path):
    for source in (PREDICTOR, TRAINING):
        ng.load(source).save(path)
        first = path.read_bytes()
        ng.load(first).save(path)
        assert path.read_bytes() == first
    saved = []
    for _ in range(2):
        training(reference).save(path)
        saved.append(path.read_bytes())
    assert saved[0] == saved[1]
    assert str(TESTS).encode() not in path.read_bytes()


def test_it_is_safetensors_with_the_documented_checksum():
    with safetensors.safe_open(PREDICTOR, "numpy") as file:
        assert np.array_equal(file.get_tensor("weight/w"), W)
        assert b"axes.softmax" in file.get_tensor("program").tobytes()
        checksum = json.loads(file.metadata()[KEY])["sha256"]
    assert (
        hashlib.sha256(PREDICTOR.read_bytes().replace(checksum.encode(), b"0" * 64)).hexdigest() == checksum
    )


def test_a_predictor_has_weights_and_joins_a_graph(reference, path):
    predictor(reference).save(path)
    x = ng.placeholder([ng.make_axis(20), ng.make_axis(3)])
    (y,) = ng.load(path)(x, trainable=True)
    assert [variable.name for variable in y.variables()] == ["w"]
    np.testing.assert_allclose(reference.computation(y, x)(X), Y, rtol=1e-5)
    text = path.with_suffix(".mlir")
    predictor(reference).save(text)
    assert str(ng.load(text)) == str(ng.load(path))


def test_a_predictor_over_the_shared_batch_axis_takes_any_batch(reference, path):
    neon.ax.N.length = 2
    x = ng.placeholder([neon.ax.N])
    neon.make_bound_computation(reference, {"twice": x * 2}, {"x": x}).save(path)
    assert interpreted(path)(x=[1, 2, 3])[0].tolist() == [2, 4, 6]


def test_results_and_state_of_every_kind(reference, path):
    axis = ng.make_axis(2)
    x, total = ng.placeholder(axis), ng.persistent_tensor(axis, initial_value=1).named("input0")
    given, gain = ng.persistent_tensor((), initial_value=0).named("given"), ng.variable((), initial_value=3)
    results = [None, x * gain * given, ng.assign(total, total + x), total, total]
    original = reference.computation(results, x, given)
    original([1, 2], 1)
    original.save(path)
    loaded = interpreted(path)
    assert [spec.name for spec in loaded.inputs] == ["input0", "given"]
    assert [spec.name for spec in loaded.outputs] == ["output0", "output1", "output2", "input0", "input01"]
    for _ in range(2):
        np.testing.assert_equal(loaded([3, 4], 2), original([3, 4], 2))
    assert str(ng.load(path)).count("axes.weight") == 1
    reference.computation([]).save(path)
    assert interpreted(path)() == ()


def test_every_element_type_and_odd_names(reference, path):
    names = ["__metadata__", "program", 'a "b"\n\\', "größe/0", "0" * 64]
    arrays = [(np.arange(3) % 2).astype(dtype) for dtype in BY_NAME.values()] + [np.zeros(0), np.array(2.5)]
    # The names repeat, with one more prime each time.
    weights = {names[k % len(names)] + "'" * (k // len(names)): x for k, x in enumerate(arrays)}
    types = [f"!axes.tensor<{''.join(f'A:{n}, ' for n in x.shape)}{NAMES[x.dtype]}>" for x in arrays]
    keys = ["".join(f"\\{byte:02X}" for byte in key.encode()) for key in weights]
    body = "".join(f'%{k} = axes.weight "{keys[k]}" : {types[k]}\n' for k in range(len(keys)))
    results = ", ".join(f"%{k}" for k in range(len(keys)))
    listed = ", ".join(types)
    text = f"func.func @main() -> ({listed}) {{\n{body}func.return {results} : {listed}\n}}"
    tensors = {"program": np.frombuffer(text.encode(), np.uint8)}
    outputs = [{"name": f"output{k}", "kind": "tensor", "holds": True} for k in range(len(keys))]
    tensors |= {f"weight/{key}": x for key, x in weights.items()}
    write_sealed(path, tensors, {"outputs": outputs, "narrowed": False, "calls": 0})
    ng.load(path).save(path)
    for got, want in zip(interpreted(path)(), arrays, strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())

    codes = ng.persistent_tensor(ng.make_axis(2), dtype=STORAGE_TYPES["f8e5m2"], initial_value=[1, -3])
    reference.computation(codes).save(path)
    assert interpreted(path)()[0].tolist() == [1, -3]

    x = ng.placeholder(ng.make_axis(name=names[2])).named(names[3])
    reference.computation((x + 1).named(names[2]), x).save(path)
    assert interpreted(path, outputs=names[2])(**{names[3]: [1]})[0].tolist() == [2]
    with refused("is not text"):
        reference.computation((x + 1).named("\udc80"), x).save(path)


def test_sequences_and_narrowed_lengths(path):
    ng.load(parsed("g (float[2] x) => (seq(float[2]) s) { s = SequenceConstruct(x, x) }")).save(path)
    loaded = interpreted(path)
    assert (loaded.outputs[0].kind, np.array(loaded([1, 2])).shape) == ("sequence", (1, 2, 2))
    assert interpreted(path, outputs="s[1]")([1, 2])[0].tolist() == [1, 2]
    with refused("a graph has no sequences"):
        ng.load(path)(ng.placeholder(ng.make_axis(2)))

    narrowed = ng.load(model([node("MatMul", "x w")], {"x": ["N", "K"]}, {"w": floats(20, 4)}))
    narrowed.save(path)
    assert ng.load(path)._runtime_model.program().is_narrowed == narrowed._runtime_model.program().is_narrowed
    with refused("input 'x'"):
        interpreted(path)(floats(2, 3))


def test_outputs_and_shapes():
    assert interpreted(PREDICTOR, shapes={"x": [20, 3]}).outputs[0].shape == (4, 3)
    np.testing.assert_allclose(interpreted(PREDICTOR, outputs="%2")(X)[0], W.T @ X, atol=1e-5)
    step = interpreted(TRAINING, shapes={"label": [6]})
    assert step.inputs[0].shape == (20, 6)
    np.testing.assert_allclose(costs(step, LATER_BATCHES[:2]), COSTS[:2], rtol=1e-5)
    with refused("there is no input 'w'"):
        ng.load(TRAINING, shapes={"w": [20, 4]})
    with refused("writes its variables in every call"):
        ng.load(TRAINING, outputs="cost")


def test_what_cannot_be_saved_leaves_no_file(reference, path):
    with refused("save it as .ngraph"):
        ng.load(TRAINING).save(path.with_suffix(".mlir"))
    computation = predictor(reference)
    with refused("must end in .mlir or .ngraph"):
        computation.save(path.with_suffix(""))
    with refused("cannot write"):
        computation.save(path / "net.ngraph")
    reference.close()
    with refused("is closed"):
        computation.save(path)
    assert not list(path.parent.iterdir())


def test_any_cut_or_altered_byte_is_noticed():
    data = PREDICTOR.read_bytes()
    message = "damaged|holds no ngraph model|upgrade ngraph|is neither|:1:"
    for position in range(len(data)):
        before, after = data[:position], data[position + 1 :]
        altered = [before + bytes([data[position] ^ bit]) + after for bit in (1, 0x80)]
        for broken in (before, *altered):
            # Damage to the first 9 bytes may make the file look like any other kind.
            with pytest.raises(ng.NGraphError, match=message if position > 8 else None):
                ng.load(broken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:5], "is not a .ngraph file, or its start is damaged"),
        (lambda data: data[:-1], "is cut off after"),
        (lambda data: data + b"\n", "no longer matches its checksum"),
        (
            lambda data: data.replace(b'version\\": 1', b'version\\": 2'),
            "only up to version 1; upgrade ngraph",
        ),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (lambda data: (FIXTURES / "checkpoint_v1.safetensors").read_bytes(), "is a checkpoint"),
        (lambda data: (FIXTURES / "mlp_v1.safetensors").read_bytes(), "holds no ngraph model"),
    ],
)
def test_a_wrong_file_is_named_for_what_it_is(path, change, message):
    path.write_bytes(change(PREDICTOR.read_bytes()))
    with pytest.raises(ng.NGraphError, match=rf"net\.ngraph .*{re.escape(message)}"):
        ng.load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors, notes: tensors.pop("variable/w"),
        lambda tensors, notes: tensors.pop("weight/constant.0"),
        lambda tensors, notes: tensors.update({"variable/w": W[1:]}),
        lambda tensors, notes: notes["outputs"].pop(),
        lambda tensors, notes: notes.update(calls=-1),
        lambda tensors, notes: notes["outputs"][1].update(holds=1.0),
        lambda tensors, notes: tensors.update(
            program=np.frombuffer(tensors["program"].tobytes().replace(b"i32", b"i64"), np.uint8)
        ),
    ],
)
def test_parts_that_do_not_fit_are_refused_despite_their_checksum(path, change):
    with TRAINING.open("rb") as file:
        tensors, notes = read_sealed(file, "")
    del notes["sha256"]
    change(tensors, notes)
    write_sealed(path, tensors, notes)
    with refused("do not fit its program"):
        ng.load(path)


def test_a_short_batch_never_reaches_the_program_for_whole_ones(path):
    """The program for whole batches would read past a short input's end, so the notes are not trusted."""
    with TRAINING.open("rb") as file:
        tensors, notes = read_sealed(file, "")
    del notes["sha256"]
    write_sealed(path, tensors, notes | {"narrowed": False})
    short = batch(3, size=2)
    assert interpreted(path)(**short) == interpreted(TRAINING)(**short)


def test_the_commands(path, capsys):
    assert main(["import", str(FIXTURES / "mlp_v1.mlir"), "-o", str(path)]) == 0
    unnamed = path.rename(path.with_suffix(""))
    assert str(ng.load(unnamed)) == str(ng.load(FIXTURES / "mlp_v1.mlir"))
    assert main(["run", str(unnamed), "--device", "reference"]) == 0
    assert main(["verify", str(TRAINING), "--device", "reference"]) == 0
    assert "w afterwards: float32[20, 4] agrees" in capsys.readouterr().out


def test_the_cache_knows_the_file_until_it_changes(path, monkeypatch):
    monkeypatch.delenv("NGRAPH_VERIFY")
    shutil.copy(PREDICTOR, path)
    ng.compile(path)
    with monkeypatch.context() as patch:
        patch.delattr(loading, "read_saved")
        np.testing.assert_allclose(ng.compile(path)(X)[0], Y, rtol=1e-5)
    path.write_bytes(PREDICTOR.read_bytes()[:-1] + b" ")
    with refused("checksum"):
        ng.compile(path)


@pytest.mark.skipif(not MPIEXEC, reason="needs the mpi extra")
def test_ranks_save_whole_variables(path):
    script = f"""if True:
        import ngraph as ng
        from saved_models import batch, training
        with ng.metadata(parallel=ng.make_axis(4, "Y"), device="reference"):
            step = training(ng.transformers.make_transformer_factory("hetr")())
        step(batch(0))
        step.save({str(path)!r})
        ng.load({str(path)!r})  # It is there for every rank.
    """
    subprocess.run([MPIEXEC, "-n", "2", sys.executable, "-c", script], cwd=HELPERS, check=True, timeout=120)
    assert b"placement" not in path.read_bytes()
    np.testing.assert_allclose(costs(interpreted(path)), COSTS, rtol=1e-5)
