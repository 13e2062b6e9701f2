"""Jobs of real MPI ranks, most of which run on_ranks.py. `make conformance` sets STEPS=50 for longer ones."""

import os
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
from mpi_launcher import MPIEXEC
from paths import HELPERS, ROOT

import ngraph as ng
from ngraph.frontends.neon.saver import read_checkpoint

TRAINING = ["mlp", "cnn", "rnn", "hidden", "layers"]
IS_LONG = "STEPS" in os.environ

pytestmark = pytest.mark.skipif(not MPIEXEC, reason="needs the mpi extra")


@pytest.fixture
def mpiexec(tmp_path):
    """Return a function that runs a script on some ranks, with keyword arguments as environment variables."""

    def run(ranks, *arguments, script=HELPERS / "on_ranks.py", **environment):
        command = [MPIEXEC, "-n", str(ranks), sys.executable, script, *arguments]
        environment = os.environ | {"MPIEXEC_TIMEOUT": "600"} | environment
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)

    return run


@pytest.mark.parametrize("ranks", [1, 2, pytest.param(3, marks=pytest.mark.long)])
def test_training_gives_the_weights_of_one_process(mpiexec, ranks):
    """In the quick run only two ranks compile, and the others interpret."""
    done = mpiexec(ranks, *TRAINING, DEVICE="cpu" if ranks == 2 or IS_LONG else "reference")
    assert (done.returncode, done.stdout.count("within")) == (0, len(TRAINING)), done.stderr
    print(done.stdout)


@pytest.mark.parametrize(("ranks", "device"), [(2, "cpu"), (3, "cpu" if IS_LONG else "reference")])
def test_ops_state_and_refusals(mpiexec, ranks, device):
    scenarios = ["ops", "halves", "derivatives", "through_nccl", "state", "prints", "refusals", "profiles"]
    if ranks == 3:
        scenarios += ["traffic", "unlike_ranks"]
    done = mpiexec(ranks, *scenarios, DEVICE=device)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not shutil.which("g++"), reason="the emulator needs g++")
def test_a_graph_spans_a_cpu_and_a_gpu(mpiexec):
    done = mpiexec(2, "two_devices")
    assert (done.returncode, done.stdout.count("within")) == (0, 2), done.stderr


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raises", "rank 1 of 2 failed, so the job ends: ZeroDivisionError"),
        ("killed", "Killed (signal 9)"),  # The launcher says this.
        ("exits", "rank 1 has finished"),
    ],
)
def test_a_failure_ends_the_job_and_leaves_a_checkpoint(mpiexec, tmp_path, failure, message):
    done = mpiexec(2, failure)
    assert done.returncode != 0
    assert message in (done.stdout if failure == "killed" else done.stderr)
    assert done.stderr.count("iteration 3:") == 1
    assert read_checkpoint(tmp_path / "checkpoint").loop.steps == 3
    if failure == "killed":  # It goes on with another count of ranks, as a run that was never stopped would.
        assert "after iteration 3" in mpiexec(3, "resumes").stderr
        lines = (tmp_path / "log.jsonl").read_text().splitlines()
        costs = [float(line.split()[-1].removesuffix("}")) for line in lines]
        assert costs == pytest.approx([costs[0] - 1.5 * step for step in range(8)], abs=1e-5)


def test_an_example_runs_on_ranks(mpiexec, tmp_path):
    """No seed is given, so the ranks must settle on one. Only rank 0 reports."""
    labels = np.arange(50, dtype=np.uint8) % 10
    images = np.eye(10, 784, dtype=np.uint8)[labels] * 255
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 50, 28, 28) + images.tobytes()
        )
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 50) + labels.tobytes())
    flags = ["-w", ".", "-b", "hetr", "-z", "15", "-t", "300", "--iter_interval", "300"]
    done = mpiexec(2, *flags, script=ROOT / "examples" / "mnist" / "mnist_mlp.py")
    assert (done.stdout, done.stderr.count("iteration 300")) == ("accuracy 100.00%\n", 1), done.stderr


def test_a_failure_before_mpi_starts_ends_the_job(mpiexec):
    script = "import os, ngraph; 1 / int(os.environ['PMI_RANK']); from mpi4py import MPI"
    assert "rank 0 of 2 failed, so the job ends: ZeroDivisionError" in mpiexec(2, script, script="-c").stderr


IS_SECOND = "os.environ['PMI_RANK'] == '1'"
FACTORY = "ng.transformers.make_transformer_factory('hetr')"


@pytest.mark.skipif(sys.platform != "linux", reason="an exit is seen in /proc")
@pytest.mark.parametrize(
    ("before", "leave"),
    [
        ("import ngraph", "sys.exit()"),
        ("import ngraph, mpi4py.MPI", "sys.exit()"),
        pytest.param("pass", "os._exit(0)", marks=pytest.mark.long),
        pytest.param("import ngraph", "sys.exit(3)", marks=pytest.mark.long),
        pytest.param("import ngraph", "time.sleep(5) or os._exit(3)", marks=pytest.mark.long),
        pytest.param("import mpi4py.MPI, ngraph", "time.sleep(5) or sys.exit(3)", marks=pytest.mark.long),
    ],
)
def test_an_exit_before_the_first_factory_ends_the_job(mpiexec, before, leave):
    script = f"import os, sys, time; {before}\nif {IS_SECOND}: {leave}\nimport ngraph as ng; {FACTORY}"
    done = mpiexec(2, script, script="-c", MPIEXEC_TIMEOUT="60")
    assert done.returncode != 0
    assert "rank 1 of 2 exited before making its hetr factory" in done.stderr
    assert "TIMED OUT" not in done.stdout + done.stderr


@pytest.mark.parametrize("imports", ["ngraph", "ngraph, mpi4py.MPI"])
def test_a_script_that_never_uses_hetr_may_exit_on_any_rank(mpiexec, imports):
    script = f"import os, sys, time, {imports}\nif {IS_SECOND}: sys.exit()\ntime.sleep(0.5); print('done')"
    done = mpiexec(2, script, script="-c")
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")


@pytest.mark.parametrize("before", ["pass", pytest.param("import mpi4py.MPI", marks=pytest.mark.long)])
def test_a_slow_rank_is_waited_for(mpiexec, before):
    """Rank 0 says that it waits, and must not take the slow rank 1 for one that has exited."""
    script = (
        f"import os, time; from ngraph.runtime.mpi import job; {before}; rank = int(os.environ['PMI_RANK']); "
        "job.START_WARNING_SECONDS = 60 * rank; time.sleep(3.5 * rank); job.job()"
    )
    done = mpiexec(2, script, script="-c")
    assert (done.returncode, done.stderr.count("waited")) == (0, 1)
    assert "rank 0 of 2 has waited 0 s for the others" in done.stderr


def test_a_failure_within_a_call_ends_the_job(mpiexec):
    assert "rank 1 of 2 failed, so the job ends: CheckFailed" in mpiexec(2, "bad_index").stderr


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"device_id": "gpu0"}, "device_id is a rank"),
        ({"device_id": ("0", 0)}, "device_id is a rank"),
        ({"device_id": ()}, "device_id is a rank"),
        ({"parallel": "N"}, "parallel is the axis"),
        ({"optimizer": "Adam"}, "choose another name"),
        ({"device": "abacus"}, "cannot use the device 'abacus'"),
    ],
)
def test_bad_metadata(metadata, message):
    with pytest.raises(ng.NGraphError, match=message), ng.metadata(**metadata):
        pass


def test_metadata_nests_and_other_transformers_pass_over_it(transformer):
    with ng.metadata(device_id=("4", "5"), note=1), ng.metadata(note=2):
        y = ng.constant(1) + 2
    assert (y.metadata, (y + 1).metadata) == ({"device_id": ("4", "5"), "note": 2}, {})
    assert transformer.computation(y)() == 3
