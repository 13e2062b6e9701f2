"""Time the working tree against another commit, in one interleaved run.

It exits with 1 if a model has become more than 3% slower.
"""

import argparse
import sys
from functools import partial

from harness import print_heading, print_row, race, relative_error, time_ratio
from models import MODELS
from revisions import package_of

MAX_TIME_RATIO = 1.03


def engine(package, threads, path, feed):
    sys.path.insert(0, package)
    import ngraph as ng

    assert ng.__file__.startswith(package)
    executable = ng.compile(path, threads=threads)
    return lambda: executable(**feed)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("models", nargs="*", default=["resnet18", "resnet50", "minilm"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()

    engines = {"now": partial(engine, package_of(None)), "then": partial(engine, package_of(args.commit))}
    print_heading("Model", "Now, ms", f"{args.commit}, ms", "Ratio", "Difference in results")
    ratios = []
    for name in args.models:
        model = MODELS[name]
        now, then = race(engines, args.threads, args.rounds, model.path(), model.feed(1)).values()
        ratios.append(time_ratio(now, then))
        times = [f"{result.seconds * 1e3:.2f}" for result in (now, then)]
        print_row(name, *times, f"{ratios[-1]:.3f}", f"{relative_error(now.output, then.output):.0e}")
    return int(max(ratios) > MAX_TIME_RATIO)


if __name__ == "__main__":
    sys.exit(main())
