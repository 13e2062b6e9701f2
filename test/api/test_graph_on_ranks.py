"""Costs, reductions, top-k and `set_value` across two MPI ranks, sharded by example and by class."""

import os
import subprocess
import sys

import pytest
from mpi_launcher import MPIEXEC
from paths import HELPERS


@pytest.mark.skipif(not MPIEXEC, reason="needs the mpi extra")
def test_two_ranks_agree_with_numpy():
    command = [MPIEXEC, "-n", "2", sys.executable, HELPERS / "graph_ops_on_ranks.py"]
    environment = os.environ | {"MPIEXEC_TIMEOUT": "600"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout.count("checked")) == (0, 2), done.stderr
