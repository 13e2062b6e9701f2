"""Under mpiexec: checks random programs, placed at random, against the reference in one process."""

import argparse
import random
from functools import partial

from differential import check
from mpi4py import MPI

from ngraph.dialects import tensor_axes as axes


def place(seed, program):
    """In runs of ops, as blocks of `ng.metadata` would."""
    choose, everyone = random.Random(f"placement {seed}"), range(MPI.COMM_WORLD.size)
    placement = None
    for position, op in enumerate(axes.tensor_ops(program.function)):
        names = [name for x in (*op.operands, *op.results) for name in axes.type_of(x).names]
        if not position or choose.random() < 0.3:
            ranks = {everyone[-1], *choose.sample(everyone, choose.randint(1, len(everyone)))}
            shared = axes.Placement(
                tuple(choose.sample(sorted(ranks), len(ranks))), choose.choice(names or [None])
            )
            placement = choose.choice(
                [shared, shared, shared, axes.Placement((choose.choice(everyone),)), None]
            )
        if placement:
            op.attributes[axes.PLACEMENT] = axes.PlacementAttr(placement)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=300, help="how many seeds")
    arguments = parser.parse_args()
    for seed in range(arguments.start, arguments.start + arguments.count):
        try:
            check(seed, "hetr", partial(place, seed))
        except Exception as error:
            error.add_note(f"at seed {seed}")
            raise
    if not MPI.COMM_WORLD.rank:
        print(f"{arguments.count} graphs on {MPI.COMM_WORLD.size} ranks: none failed")
