"""Groups, norms, upsampling, rotary attention, AdamW, schedules and generators, on two MPI ranks."""

import os
import subprocess
import sys

import pytest
from mpi_launcher import MPIEXEC
from paths import HELPERS


@pytest.mark.skipif(not MPIEXEC, reason="needs the mpi extra")
@pytest.mark.parametrize(
    ("device", "networks"),
    [("reference", []), pytest.param("cpu", ["images", "sequences"], marks=pytest.mark.long)],
)
def test_two_ranks_train_as_one_process_does(tmp_path, device, networks):
    script = [sys.executable, HELPERS / "neon_on_ranks.py", *networks, "generator"]
    environment = os.environ | {"MPIEXEC_TIMEOUT": "600", "DEVICE": device}
    done = subprocess.run(
        [MPIEXEC, "-n", "2", *script], capture_output=True, text=True, cwd=tmp_path, env=environment
    )
    assert (done.returncode, done.stdout.count("within")) == (0, len(networks)), done.stderr
    assert "after iteration 3" in done.stderr
