"""Give damaged files to every reader. The only outcomes allowed are a right answer and an NGraphError.

Each `mutants_*.py` beside this has a dict `READERS` of functions by name. Each takes a `random.Random` and an
empty folder, damages a valid file, reads it, and checks whatever comes of it.
"""

import argparse
import importlib
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from fuzz import outcomes

from ngraph import NGraphError
from ngraph.support.settings import default_threads

HEADROOM = 3 * 2**30
"""The bytes that a reader may take, above what the process has already."""
READERS = {
    name: reader
    for path in sorted(Path(__file__).parent.glob("mutants_*.py"))
    for name, reader in importlib.import_module(path.stem).READERS.items()
}


def cap_memory(headroom=HEADROOM):
    """Limit this process's address space to what it holds now, plus `headroom` bytes."""
    import resource

    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + headroom, resource.getrlimit(resource.RLIMIT_AS)[1]))


def check(name, seed):
    """Run one reader on one seed. Return a list of one verdict, which is whether the file was accepted."""
    cap_memory()
    with tempfile.TemporaryDirectory() as folder:
        try:
            READERS[name](random.Random(seed), Path(folder))
        except NGraphError as error:
            assert 0 < len(str(error)) < 4000, f"the message is empty or a dump: {str(error)[:500]}"
            return [False]
    return [True]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", help=f"some of {', '.join(READERS)}; by default all")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=3000, help="how many seeds for each reader")
    parser.add_argument("--jobs", type=int, default=default_threads(), help="how many processes")
    args = parser.parse_args()
    seeds = range(args.start, args.start + args.count)
    failures = 0
    for name in args.readers or READERS:
        start = time.perf_counter()
        accepted = 0
        for outcome in outcomes(seeds, args.jobs, partial(check, name)):
            accepted += sum(outcome.verdicts)
            if outcome.failure:
                failures += 1
                print(f"{name}, seed {outcome.seed}, {outcome.failure}", flush=True)
        print(f"{name}: {len(seeds)} files in {time.perf_counter() - start:.0f} s, {accepted} accepted")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
