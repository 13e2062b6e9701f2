"""The command line that training programs share."""

from __future__ import annotations

import argparse
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from ngraph.frontends.graph.randomness import seed
from ngraph.frontends.neon.axes import ax
from ngraph.runtime.mpi.job import job
from ngraph.support.settings import cache_folder
from ngraph.transformers import make_transformer_factory, set_transformer_factory, transformer_choices


def _at_least(least: int) -> Callable[[str], int]:
    """Return an argparse type for whole numbers of at least some value."""

    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number of at least {least}, not {text!r}")
        return int(text)

    return parse


class NgraphArgparser(argparse.ArgumentParser):
    """An argument parser with the flags that training programs share. A program may add or redefine flags.

    Parsing also seeds ngraph and NumPy from `--rng_seed`, and makes `--backend` the default device.
    """

    def __init__(self, description: str | None = None, **options: Any) -> None:
        options.setdefault("conflict_handler", "resolve")  # A program may define any of these flags again.
        options.setdefault("formatter_class", argparse.ArgumentDefaultsHelpFormatter)
        super().__init__(description=description, **options)
        add = self.add_argument
        add("-w", "--data_dir", default=str(cache_folder() / "data"), help="where the dataset is, or is put")
        add("-z", "--batch_size", type=_at_least(1), default=128, help="examples in a batch")
        add("-t", "--num_iterations", type=_at_least(0), default=2000, help="batches to train on")
        add("--iter_interval", type=_at_least(1), default=200, help="iterations between reports")
        add("-o", "--output_file", help="a file for the metrics, as JSON lines")
        add("-r", "--rng_seed", type=_at_least(0), help="makes the run repeatable")
        add(
            "-b",
            "--backend",
            choices=transformer_choices(),
            default="cpu",
            help="the device; hetr shares each batch among MPI ranks",
        )
        # The name in `args` is our own, since a program may give this common flag another meaning.
        add("--precision", dest="product_precision", choices=["f32", "bf16"], help="the products' operands")
        self.set_defaults(product_precision="f32")
        add("--progress_bar", action="store_true", default=True, help="show a progress bar")
        add(
            "--no_progress_bar",
            dest="progress_bar",
            action="store_false",
            default=argparse.SUPPRESS,
            help="show none",
        )

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Parse as argparse does, and then set the seed and the device. `parse_args` calls this too."""
        parsed, rest = super().parse_known_args(args, namespace)
        options = {"precision": parsed.product_precision}
        rng_seed = parsed.rng_seed
        if parsed.backend == "hetr":
            options["parallel"] = ax.N
            if rng_seed is None:  # The ranks shard each batch, so they need one seed to shuffle alike.
                rng_seed = job().run_on_first_rank("parses its flags", lambda: secrets.randbits(32))
        if rng_seed is not None:
            seed(rng_seed)
            np.random.seed(rng_seed % 2**32)  # NumPy's global seed has only 32 bits.
        set_transformer_factory(make_transformer_factory(parsed.backend, **options))
        return parsed, rest
