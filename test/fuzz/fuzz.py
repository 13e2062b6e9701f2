"""Check random programs against the reference, in worker processes so that a crash names its seed."""

import argparse
import faulthandler
import gc
import multiprocessing
import signal
import sys
import time
import traceback
from collections import deque
from functools import partial
from multiprocessing.connection import wait
from typing import NamedTuple

from differential import Difference, Setting, check
from random_graphs import RandomGraph

from ngraph.dialects.text.io import to_text
from ngraph.support.settings import default_threads

TIMEOUT_SECONDS = 120
"""The time after which a seed counts as hung."""
MAX_INCONCLUSIVE = 0.1
"""The share of comparisons whose bounds may be too wide to show much."""


class Outcome(NamedTuple):
    """One seed's failure, if any, and whether each of its comparisons was conclusive."""

    seed: int
    failure: str | None = None
    verdicts: tuple[bool, ...] = ()


def outcomes(seeds, jobs=1, check=check):
    """Yield an `Outcome` for each seed, as they finish.

    Workers are forked, so they share whatever the caller has patched.
    """
    context = multiprocessing.get_context("fork")
    workers = {}

    def start(queue):
        if queue:
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(check, list(queue), sender), daemon=True)
            process.start()
            sender.close()
            workers[receiver] = process, queue

    try:
        for job in range(jobs):
            start(deque(seeds[job::jobs]))
        while workers:
            for receiver in wait(workers):
                process, queue = workers[receiver]
                if outcome := _receive(receiver):
                    queue.popleft()
                    yield outcome
                    continue
                del workers[receiver]
                process.join()
                if queue:  # It died on the first seed that it had left.
                    seed = queue.popleft()
                    start(queue)
                    yield Outcome(seed, _cause_of_death(process.exitcode))
    finally:
        for receiver, (process, _) in workers.items():
            process.kill()
            process.join()
            receiver.close()


def _receive(receiver):
    """Return a worker's next outcome, or None once the worker has gone."""
    try:
        return receiver.recv()
    except EOFError:
        receiver.close()
        return None


def _work(check, seeds, sender):
    faulthandler.disable()  # The seed says more than a dump of every thread would.
    gc.freeze()  # Collections need not walk, and so copy, all that the parent imported.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for seed in seeds:
        signal.alarm(TIMEOUT_SECONDS)
        try:
            outcome = Outcome(seed, verdicts=tuple(check(seed)))
        except Difference as difference:
            outcome = Outcome(seed, f"differs in {difference}")
        except Exception:
            outcome = Outcome(seed, f"raised an error\n{traceback.format_exc(limit=-3)}")
        sender.send(outcome)


def _cause_of_death(code):
    if code == -signal.SIGALRM:
        return f"hung for {TIMEOUT_SECONDS} s"
    if code < 0:
        return f"crashed with {signal.Signals(-code).name}"
    return f"crashed with status {code}"


def inconclusive_share(results):
    verdicts = [verdict for outcome in results for verdict in outcome.verdicts]
    return verdicts.count(False) / max(len(verdicts), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000, help="how many seeds")
    parser.add_argument("--jobs", type=int, default=default_threads(), help="how many processes")
    parser.add_argument("--seed", type=int, help="print this seed's program and setting, and check it alone")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda-emulator or cuda")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.jobs) < 1:
        parser.error("--count and --jobs must be at least 1")
    seeds = range(arguments.start, arguments.start + arguments.count)
    seed = arguments.seed
    if seed is not None:
        seeds = [seed]
        print(f"// {Setting.of(seed)}\n{to_text(RandomGraph(seed).program().module)}", flush=True)

    start = time.perf_counter()
    results = []
    for outcome in outcomes(seeds, arguments.jobs, partial(check, device=arguments.device)):
        results.append(outcome)
        if outcome.failure:
            print(f"seed {outcome.seed} {outcome.failure}", flush=True)
        if len(results) % 500 == 0:
            print(f"{len(results)} of {len(seeds)}", file=sys.stderr)
    failed = sorted(outcome.seed for outcome in results if outcome.failure)
    share = inconclusive_share(results)
    print(
        f"{len(results)} graphs in {time.perf_counter() - start:.0f} s: {len(failed)} failed. "
        f"{share:.1%} of {sum(len(outcome.verdicts) for outcome in results)} comparisons were inconclusive."
    )
    if failed:
        print(f"Failing seeds: {' '.join(map(str, failed))}")
        print(f"To see one: make fuzz ARGS='--seed {failed[0]} --device {arguments.device}'")
    # A share means little over a few graphs.
    is_inconclusive = len(results) >= 100 and share > MAX_INCONCLUSIVE
    if is_inconclusive:
        print(f"At most {MAX_INCONCLUSIVE:.0%} may be inconclusive.")
    return 1 if failed or is_inconclusive else 0


if __name__ == "__main__":
    sys.exit(main())
