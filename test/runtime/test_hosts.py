"""Jobs on two hosts, for which network namespaces stand in, started by the commands in the manual."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from mpi_launcher import MPIEXEC
from paths import ROOT
from two_hosts import refusal, two_hosts

from ngraph.frontends.neon.saver import read_checkpoint

pytestmark = [pytest.mark.long, pytest.mark.skipif(not MPIEXEC, reason="needs the mpi extra")]

TRAIN = (
    f"{ROOT}/examples/ptb/transformer_lm.py --backend hetr --data_dir . --rng_seed 0 --batch_size 8 "
    "--time_steps 16 --width 32 --blocks 1 --iter_interval 10"
)
TIMEOUT = 5
PATIENCE = 600
"""The seconds after which a job is taken to hang."""


@pytest.fixture
def hosts(tmp_path):
    if reason := refusal():
        pytest.skip(f"needs network namespaces: {reason}")
    for part, lines in {"train": 50, "valid": 5}.items():
        (tmp_path / f"ptb.{part}.txt").write_text(" the quick brown fox jumps over the lazy dog \n" * lines)
    with two_hosts(tmp_path) as made:
        yield made


def documented_commands(script):
    """Return the manual's commands for several hosts, with this Python and a script in place of its own."""
    section = (ROOT / "docs" / "distributed.md").read_text().split("## Across hosts")[1]
    commands = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    return commands.replace("/path/to/venv/bin/python train.py", f"{sys.executable} {script}")


@contextmanager
def started(hosts, commands):
    """Start some commands on the first host, whose output goes to `first.log`."""
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(MPIEXEC).parent), os.environ["PATH"]]),
        "HYDRA_LAUNCHER": "ssh",
        "HYDRA_LAUNCHER_EXEC": str(hosts.folder / "ssh"),
        "UCX_TLS": "tcp,self",  # The hosts have one kernel, so UCX might find a way round the link.
        "NGRAPH_HOST_TIMEOUT": str(TIMEOUT),
        "NGRAPH_NUM_THREADS": "1",
        "NGRAPH_VERIFY": "0",
    }
    with (hosts.folder / "first.log").open("w") as output:
        command = hosts.command("first", commands)
        job = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield job
    finally:
        job.kill()
        job.wait()


def log(hosts):
    return (hosts.folder / "first.log").read_text()


def run(hosts, commands):
    with started(hosts, commands) as job:
        assert job.wait(PATIENCE) == 0, log(hosts)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_two_hosts_train_the_weights_of_one(hosts):
    steps = 20
    run(hosts, documented_commands(f"{TRAIN} --num_iterations {steps} --checkpoint apart"))
    received = hosts.bytes_received("second")
    run(hosts, f"mpiexec -n 2 {sys.executable} {TRAIN} --num_iterations {steps} --checkpoint together")

    apart = read_checkpoint(hosts.folder / "apart").arrays
    together = read_checkpoint(hosts.folder / "together").arrays
    np.testing.assert_equal(apart, together)
    # Every step's gradients crossed the link. They are a third of the checkpoint, beside Adam's moments.
    assert received > steps * sum(values.nbytes for values in apart.values()) / 4


def test_a_cut_link_ends_the_job_on_both_hosts(hosts):
    with started(hosts, documented_commands(f"{TRAIN} --num_iterations 100000 --checkpoint saved")) as job:
        wait_until(lambda: (hosts.folder / "saved").exists() or job.poll() is not None)
        assert job.poll() is None, log(hosts)
        hosts.cut()
        assert job.wait(20 * TIMEOUT) != 0
    assert f"host 'second' has not answered for {TIMEOUT} s" in log(hosts)
    wait_until(lambda: not hosts.processes("second"))
    assert read_checkpoint(hosts.folder / "saved").arrays


@pytest.mark.parametrize("ending", ["", "from mpi4py import MPI; MPI.Finalize()"])
def test_a_slow_host_is_waited_for(hosts, ending):
    (hosts.folder / "slow.py").write_text(f"""
import time
import ngraph as ng

transformer = ng.transformers.make_transformer_factory("hetr")()
deadline = time.monotonic() + {2 * TIMEOUT}
while transformer.rank == 1 and time.monotonic() < deadline:
    pass
print("result", transformer.computation(ng.constant(2) + 3)())
{ending}
""")
    run(hosts, documented_commands("slow.py"))
    assert log(hosts).count("result") == 2
    assert ending or "WARN" not in log(hosts)
