"""Check random programs, placed at random on MPI ranks, against the reference. Run it under mpiexec."""

import argparse
import random
from functools import partial

from differential import check
from mpi4py import MPI

from ngraph.dialects import tensor_axes as axes


def random_placement(choose, axis_names):
    """Return a sharding along one of the axes, or one rank, or None for no placement."""
    everyone = range(MPI.COMM_WORLD.size)
    ranks = {everyone[-1], *choose.sample(everyone, choose.randint(1, len(everyone)))}
    order = tuple(choose.sample(sorted(ranks), len(ranks)))
    sharded = axes.Placement(order, choose.choice(axis_names or [None]))
    on_one_rank = axes.Placement((choose.choice(everyone),))
    return choose.choice([sharded, sharded, sharded, on_one_rank, None])


def place(seed, program):
    """Give each run of consecutive ops a random placement, as blocks of `ng.metadata` would."""
    choose = random.Random(f"placement {seed}")
    placement = None
    for position, op in enumerate(axes.tensor_ops(program.function)):
        if position == 0 or choose.random() < 0.3:
            names = [name for x in (*op.operands, *op.results) for name in axes.type_of(x).names]
            placement = random_placement(choose, names)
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
