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
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number of at least {least}, not {text!r}")
        return int(text)

    return parse


class NgraphArgparser(argparse.ArgumentParser):
    """Parsing also seeds ngraph and NumPy from `--rng_seed`, and sets the transformers' device."""

    def __init__(self, description: str | None = None, **options: Any) -> None:
        options.setdefault("conflict_handler", "resolve")  # A program may define any of these flags again.
        options.setdefault("formatter_class", argparse.ArgumentDefaultsHelpFormatter)
        super().__init__(description=description, **options)
        add, count = self.add_argument, _at_least(1)
        add("-w", "--data_dir", default=str(cache_folder() / "data"), help="where the dataset is, or is put")
        add("-z", "--batch_size", type=count, default=128, help="examples in a batch")
        add("-t", "--num_iterations", type=_at_least(0), default=2000, help="batches to train on")
        add("--iter_interval", type=count, default=200, help="iterations between reports")
        add("-o", "--output_file", help="a file for the metrics, as JSON lines")
        add("-r", "--rng_seed", type=_at_least(0), help="makes the run repeatable")
        add(
            "-b",
            "--backend",
            choices=transformer_choices(),
            default="cpu",
            help="the device; hetr shares each batch among MPI ranks",
        )
        add("--progress_bar", action="store_true", default=True, help="show a progress bar")
        add(
            "--no_progress_bar",
            dest="progress_bar",
            action="store_false",
            default=argparse.SUPPRESS,
            help="show none",
        )

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """As argparse's, and then the seed and the device are set. `parse_args` calls it."""
        parsed, rest = super().parse_known_args(args, namespace)
        options, chosen = {}, parsed.rng_seed
        if parsed.backend == "hetr":  # The ranks share out each batch, so all must shuffle alike.
            options["parallel"] = ax.N
            chosen = (
                job().from_first("parses its flags", lambda: secrets.randbits(32))
                if chosen is None
                else chosen
            )
        if chosen is not None:
            seed(chosen)
            np.random.seed(chosen % 2**32)
        set_transformer_factory(make_transformer_factory(parsed.backend, **options))
        return parsed, rest
