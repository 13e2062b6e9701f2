"""Writing a file loses nothing: not its permissions, its neighbours, nor what was there if it fails."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx_models import model, node
from paths import FIXTURES

import ngraph as ng
from ngraph.runtime.formats import mlir_file
from ngraph.support.dtypes import BF16
from ngraph.support.files import UNFINISHED, replacing, write_text, write_together
from ngraph.tools import cli

X = np.ones(999, np.float32)
MLP = FIXTURES / "mlp_v1.mlir"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shifting(by, operator="Add"):
    """Return a model that adds a weight full of `by` to its input, or applies another operator."""
    return model([node(operator, "x w")], {"x": X}, {"w": X * by})


def result(path):
    """Return the first element of a saved model's result for an input of ones."""
    return ng.compile(path, device="reference")(X)[0][0]


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_private_file_stays_private():
    path = Path("net.ngraph")
    path.touch(0o600)
    ng.load(shifting(1)).save(path)
    assert (stat.S_IMODE(path.stat().st_mode), result(path)) == (0o600, 2)


def test_a_shared_file_stays_shared_but_is_private_while_it_is_written():
    path = Path("shared")
    path.touch()
    path.chmod(0o664)
    with replacing(path) as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.stat().st_mode) == 0o664


def test_a_pipe_is_written_to_and_not_replaced():
    pipe = Path("pipe")
    os.mkfifo(pipe)
    threading.Thread(target=write_text, args=(pipe, "text"), daemon=True).start()
    assert (pipe.read_text(), pipe.is_fifo()) == ("text", True)


def test_an_open_descriptor_keeps_what_it_has():
    with open("log", "a") as log:
        print("first", file=log, flush=True)
        write_text(f"/dev/fd/{log.fileno()}", "second")
    assert Path("log").read_text() == "first\nsecond"


@pytest.mark.parametrize("has_own_weights", [False, True])
def test_text_saved_through_a_link_finds_its_weights_by_either_name(has_own_weights):
    os.mkdir("v1")
    ng.load(shifting(1)).save("v1/net.mlir")
    os.symlink("v1/net.mlir", "latest.mlir")
    if has_own_weights:
        os.link("v1/net.safetensors", "latest.safetensors")
    ng.load(shifting(5, "Sub")).save("latest.mlir")
    assert result("latest.mlir") == result("v1/net.mlir") == -4


def test_links_to_texts_of_one_stem_keep_their_weights_apart():
    for by in (1, 2):
        os.symlink(f"net.v{by}", f"{by}.mlir")
        ng.load(shifting(by)).save(f"{by}.mlir")
    assert [result("1.mlir"), result("2.mlir")] == [2, 3]


def test_another_programs_weights_are_not_replaced():
    safetensors.numpy.save_file({"precious": X}, "model.safetensors")
    before = contents()
    with pytest.raises(ng.NGraphError, match=r"would replace model\.safetensors"):
        ng.load(shifting(1)).save("model.mlir")
    assert contents() == before


def test_our_own_weights_are_replaced_though_their_text_is_gone():
    for by in (1, 2):
        Path("net.mlir").unlink(missing_ok=True)
        ng.load(shifting(by)).save("net.mlir")
    assert result("net.mlir") == 3


def test_text_that_cannot_be_written_leaves_the_weights():
    os.mkdir("net.mlir")
    Path("net.safetensors").write_text("old")
    with pytest.raises(ng.NGraphError, match="Is a directory"):
        ng.load(shifting(1)).save("net.mlir")
    assert contents() == {Path("net.safetensors"): b"old"}


def states_during(save):
    """Run a save, and return copies of the folder `out` as a kill would leave it at each step."""
    states = []

    def after_a_copy(real):
        def change(*arguments, **keywords):
            states.append(Path(shutil.copytree("out", f"state{len(states)}", symlinks=True)))
            real(*arguments, **keywords)

        return change

    with mock.patch.multiple(os, replace=after_a_copy(os.replace), unlink=after_a_copy(os.unlink)):
        save()
    return [*states, Path("out")]


def outcome(path):
    """Return a saved model's result, or "refused" if it is refused as unfinished."""
    try:
        return result(path)
    except ng.NGraphError as error:
        assert "a save that was interrupted" in str(error)
        return "refused"


@pytest.mark.parametrize("old_metadata", [{"ngraph": "weights"}, None], ids=["ours", "the user's"])
@pytest.mark.parametrize(("operator", "outcomes"), [("Sub", {2, "refused", -4}), ("Add", {2, 6})])
def test_a_killed_save_of_text_leaves_no_mixture(old_metadata, operator, outcomes):
    os.mkdir("out")
    Path("out/net.mlir").write_text(str(ng.load(shifting(1))))
    safetensors.numpy.save_file({"w": X}, "out/net.safetensors", old_metadata)
    new = ng.load(shifting(5, operator))
    states = states_during(lambda: new.save("out/net.mlir"))
    assert {outcome(state / "net.mlir") for state in states} == outcomes
    for state in states:
        new.save(state / "net.mlir")
        assert sorted(os.listdir(state)) == ["net.mlir", "net.safetensors"]


def test_saved_text_and_weights_may_each_be_edited():
    path = Path("net.mlir")
    ng.load(shifting(1)).save(path)
    path.write_text(path.read_text().replace("axes.add", "axes.sub"))
    assert result(path) == 0
    safetensors.numpy.save_file({"w": 3 * X}, "net.safetensors")
    assert result(path) == -2


@pytest.mark.parametrize(("target", "main"), [("host", "net.h"), ("wasm32", "net.mjs")])
def test_a_killed_export_leaves_no_mixture(target, main, monkeypatch):
    def export(length):
        onnx.save(model([node("Add", "x w")], {"x": [length]}, {"w": X[:length]}), "net.onnx")
        assert cli.main(["export", "net.onnx", "-o", "out", "--target", target]) == 0

    def visible(folder):
        return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}

    monkeypatch.setenv("CC", "absent-cc")
    export(100)
    Path("out", "libnet.so" if target == "host" else "net.wasm").write_text("old")
    old = visible("out")
    states = [visible(state) for state in states_during(lambda: export(200))]
    mixtures = [state for state in states if state not in (old, visible("out"))]
    assert {state[main] for state in mixtures} == {UNFINISHED}
    assert b"old" not in visible("out").values()


def test_weights_that_cannot_be_replaced_leave_the_old_text():
    def replace(source, destination, real=os.replace):
        if destination.suffix == ".safetensors":
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))  # As for a file that is a mount point.
        real(source, destination)

    ng.load(shifting(1)).save("net.mlir")
    before = contents()
    with mock.patch("os.replace", replace), pytest.raises(ng.NGraphError, match=r"write net\.safetensors"):
        ng.load(shifting(5, "Sub")).save("net.mlir")
    assert contents() == before


def test_ctrl_c_waits_for_the_renames():
    def replace(source, destination, real=os.replace):
        real(source, destination)
        signal.raise_signal(signal.SIGINT)

    ng.load(shifting(1)).save("net.mlir")
    with mock.patch("os.replace", replace), pytest.raises(KeyboardInterrupt):
        ng.load(shifting(5, "Sub")).save("net.mlir")
    assert result("net.mlir") == -4


def test_a_save_between_reading_the_text_and_the_weights_is_noticed():
    def adapt(*arguments, real=mlir_file.adapt):
        new.save("net.mlir")
        real(*arguments)

    new = ng.load(shifting(5, "Sub"))
    ng.load(shifting(1)).save("net.mlir")
    with mock.patch.object(mlir_file, "adapt", adapt), pytest.raises(ng.NGraphError, match="saved anew"):
        ng.load("net.mlir")


def test_saves_at_once_leave_the_files_of_one():
    def save(number):
        write_together(Path("main"), bytes([number]), {Path(name): bytes([number]) for name in "ab"})

    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            list(pool.map(save, range(4)))
            assert len(contents()) == 3 and len(set(contents().values())) == 1


def test_a_save_clears_up_after_a_killed_one_but_not_after_a_running_one():
    script = """if True:
        from pathlib import Path
        from ngraph.support.files import replacing
        with replacing(Path("other")) as temporary:
            print(temporary, flush=True)
            input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as writer:
        partial = Path(writer.stdout.readline().strip())
        os.utime(partial, (1, 1))
        write_text("first", "text")
        assert partial.exists()
        writer.kill()
    write_text("second", "text")
    assert sorted(os.listdir()) == ["first", "second"]


def test_a_save_spares_another_in_its_own_process():
    with replacing(Path("outer")) as temporary:
        temporary.write_text("whole")
        write_text("inner", "text")
    assert contents() == {Path("outer"): b"whole", Path("inner"): b"text"}


def test_only_our_own_partial_files_are_cleared_up():
    old, fresh = f".{1:032}.partial", f".{2:032}.partial"  # They have no lock files.
    users = ["net.partial", ".notes.partial", ".notes.partial.lock", f"{3:032}.partial", f"{old}.bak"]
    for name in (old, *users):
        Path(name).touch()
        os.utime(name, (1, 1))
    Path(fresh).touch()
    write_text("saved", "text")
    assert sorted(os.listdir()) == sorted([*users, fresh, "saved"])


def test_a_file_system_without_locks_is_written_and_never_cleared():
    no_locks = mock.patch("fcntl.flock", side_effect=OSError(errno.ENOLCK, "No locks available"))
    with no_locks, replacing(Path("outer")) as temporary:
        temporary.write_text("whole")
        ng.load(shifting(1)).save("net.mlir")
    assert (result("net.mlir"), Path("outer").read_text(), len(contents())) == (2, "whole", 3)


def test_a_loop_of_links_and_a_lost_working_directory():
    os.symlink("loop.ngraph", "loop.ngraph")
    onnx.save(shifting(1), "net.onnx")
    loaded = ng.load("net.onnx")
    with pytest.raises(ng.NGraphError, match="symbolic links"):
        loaded.save("loop.ngraph")
    os.mkdir("gone")
    os.chdir("gone")
    os.rmdir("../gone")
    with pytest.raises(ng.NGraphError, match="cannot write"):
        loaded.save("net.ngraph")
    assert result(ng.load("../net.onnx")) == 2


def test_a_path_that_looks_like_ir():
    ng.load(shifting(1)).save("func.func.mlir")
    assert result("func.func.mlir") == 2


@pytest.mark.parametrize(
    ("linker", "message"), [("false", "nothing is written"), ('"', "CC must be a command")]
)
def test_a_failed_export_leaves_the_last_one(monkeypatch, capsys, linker, message):
    onnx.save(shifting(1), "net.onnx")
    for name in ("net.weights", "net.h", "libnet.so"):
        Path(name).write_text("old")
    before = contents()
    monkeypatch.setenv("CC", linker)
    assert cli.main(["export", "net.onnx", "-o", "."]) == 1
    assert message in capsys.readouterr().err
    assert contents() == before


def test_results_are_not_written_over_the_model(capsys):
    onnx.save(shifting(1), "net.onnx")
    assert cli.main(["run", "net.onnx", "-o", "./net.onnx"]) == 1
    assert "is the model" in capsys.readouterr().err
    assert result("net.onnx") == 2


def test_results_of_any_name_and_type_can_be_read_back(capsys):
    proto = model([node("Cast", "x", to=onnx.TensorProto.BFLOAT16)], {"x": X})
    proto.graph.node[0].output[0] = proto.graph.output[0].name = "y\0\x1b[2J"
    onnx.save(proto, "net.onnx")
    np.save("x.npy", X / 3)
    assert cli.main(["run", "net.onnx", "--input", "x=x.npy", "-o", "out.npz"]) == 0
    name = r"y\x00\x1b[2J"
    assert capsys.readouterr().out.startswith(name)
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved[name], (X / 3).astype(BF16).astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('"$1" >/dev/full', "No space left"),
        ('"$1" >&-', "standard output is closed"),
        ("<&-", "standard input is closed"),
    ],
)
def test_a_stream_that_cannot_be_used_is_no_bug(rest, message):
    command = ["sh", "-c", f'"$0" {rest}', Path(sys.executable).with_name("ngraph-opt"), MLP]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr


def test_a_text_without_weights_does_not_own_the_file_beside_it():
    ng.load(model([node("Relu", "x")], {"x": X})).save("net.mlir")
    Path("net.safetensors").write_bytes(b"a checkpoint")
    with pytest.raises(ng.NGraphError, match="was not saved with it"):
        ng.load(shifting(1)).save("net.mlir")
    assert Path("net.safetensors").read_bytes() == b"a checkpoint"
