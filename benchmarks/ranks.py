"""The CIFAR-10 CNN on 1 and on 2 ranks of one thread, beside DistributedDataParallel.

The batch is 128 in all. It exits with 1 if a target is missed.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from harness import SETTLE_SECONDS, print_heading, print_row
from training import MOMENTUM, NETWORKS, RATE, ours

NETWORK = NETWORKS["CNN"]
LEAST_SPEED_UP = 1.7
STEPS = 30
"""The training steps in each round."""


def pytorch(world, folder):
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", rank=world.rank, world_size=world.size
    )
    filters, _, dense = NETWORK.weights()
    layers = []
    for w in filters:
        layers += [nn.Conv2d(w.shape[1], len(w), 5), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(*dense[0].shape[::-1]), nn.ReLU(), nn.Linear(*dense[1].shape[::-1])]
    for layer, w in zip([each for each in layers if hasattr(each, "weight")], filters + dense, strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(w), torch.zeros(len(w))
    model = nn.Sequential(*layers)
    model = nn.parallel.DistributedDataParallel(model) if world.size > 1 else model
    optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
    x, labels = (torch.from_numpy(each).chunk(world.size)[world.rank] for each in NETWORK.data())

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return step


def serve(engine, folder):
    """Be one rank, which times a round on each request. It waits on a socket, where MPI would spin."""
    from mpi4py import MPI

    step = pytorch(MPI.COMM_WORLD, folder) if engine == "PyTorch" else ours(1, NETWORK, is_shared=True)
    with socket.socket(socket.AF_UNIX) as connection:
        step()
        connection.connect(f"{folder}/socket")
        while connection.recv(1):
            times = []
            for _ in range(STEPS):
                start = time.perf_counter()
                step()
                times.append(time.perf_counter() - start)
            connection.send(str(statistics.median(times)).encode())


def start(engine, ranks, folder):
    """Start an MPI job. Return its process, and a connection to each of its ranks."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        listener.settimeout(120)
        launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)]
        job = subprocess.Popen([*launcher, sys.executable, __file__, "--serve", engine, folder])
        return job, [listener.accept()[0] for _ in range(ranks)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(*args.serve)
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    engines = "ngraph", "PyTorch"
    with tempfile.TemporaryDirectory() as folder:
        jobs = {}
        for engine, ranks in product(engines, (1, 2)):
            jobs[engine, ranks] = start(engine, ranks, tempfile.mkdtemp(dir=folder))
        rounds = {key: [] for key in jobs}
        for _ in range(args.rounds):
            for key, (_, connections) in jobs.items():
                time.sleep(SETTLE_SECONDS)
                for connection in connections:
                    connection.send(b"!")
                rounds[key].append(max(float(connection.recv(64)) for connection in connections))
        for job, connections in jobs.values():
            for connection in connections:
                connection.close()
            job.wait()
    print_heading("Engine", "1 rank", "2 ranks", "Speed-up")
    gains = {}
    for engine in engines:
        one, two = rounds[engine, 1], rounds[engine, 2]
        gains[engine] = statistics.median(a / b for a, b in zip(one, two, strict=True))
        print_row(
            engine,
            *(f"{statistics.median(each) * 1e3:.1f} ms" for each in (one, two)),
            f"{gains[engine]:.2f}",
        )
    return 0 if gains["ngraph"] >= LEAST_SPEED_UP else 1


if __name__ == "__main__":
    sys.exit(main())
