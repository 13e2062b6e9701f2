"""Damaged `.ngraph` files and checkpoints."""

import json
from itertools import islice

import numpy as np
from any_model import check_model
from checkpoints import VERSION_1, Network, reference, restore
from mutants_ir import mutated_ir, mutated_safetensors
from mutations import mutated_bytes, mutated_tree
from paths import FIXTURES
from random_graphs import RandomGraph

import ngraph as ng
from ngraph.frontends.neon.saver import KEY
from ngraph.runtime.formats.sealed_file import read_sealed, write_sealed
from ngraph.runtime.model import Model

PREDICTOR = FIXTURES / "predictor_v1.ngraph"
TRAINING = FIXTURES / "training_v1.ngraph"


def read_saved(rng, folder):
    """Damage a `.ngraph` file and run it. Most get a new checksum, or only the checksum would be tested."""
    path = folder / "net.ngraph"
    chance = rng.random()
    if chance < 0.7:  # The training step is slow to compile, and so is rare.
        path.write_bytes((TRAINING if chance < 0.06 else PREDICTOR).read_bytes())
    else:
        program = RandomGraph(rng.randrange(10**6)).program()
        Model(program, variables=program.state).save(path)
    if rng.random() < 0.2:
        path.write_bytes(mutated_safetensors(path.read_bytes(), rng))
    else:
        with path.open("rb") as file:
            tensors, notes = read_sealed(file, "valid")
        del notes["sha256"]
        name = rng.choice(sorted(tensors))
        chance = rng.random()
        if chance < 0.3:
            notes = mutated_tree(notes, rng)
        elif chance < 0.4:
            tensors[rng.choice([*tensors, "fallback", "variable/x"])] = tensors.pop(name)
        elif chance < 0.55:
            tensors[name] = np.frombuffer(mutated_bytes(tensors[name].tobytes() or b"x", rng), np.uint8)
        else:
            name = rng.choice(sorted(tensors.keys() & {"program", "fallback"}))
            tensors[name] = np.frombuffer(
                mutated_ir(tensors[name].tobytes().decode(), rng).encode(), np.uint8
            )
        write_sealed(path, tensors, notes)
    check_model(ng.load(path), rng)


def with_mutated_notes(header, rng):
    if rng.random() < 0.3:
        return mutated_tree(header, rng)
    notes = mutated_tree(json.loads(header["__metadata__"][KEY]), rng)
    return header | {"__metadata__": {KEY: json.dumps(notes)}}


def read_checkpoint(rng, folder):
    """Check that a refused checkpoint leaves the dataset in place, and an accepted one leaves it usable."""
    path = folder / "state"
    path.write_bytes(mutated_safetensors(VERSION_1.read_bytes(), rng, with_mutated_notes))
    network = Network()
    transformer = reference()
    place = network.batches._place()
    try:
        restore(transformer, network.training, path, dataset=network.batches)
    except ng.NGraphError:
        assert network.batches._place() == place
        raise
    batches = list(islice(network.batches, 7))
    assert len(batches) <= 6 and all(len(batch["x"]) == 2 for batch in batches)


READERS = {"saved": read_saved, "checkpoint": read_checkpoint}
