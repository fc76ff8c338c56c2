"""Time this library beside stable-baselines 2.10.2 and sb3-contrib, interleaved, on one pinned core. Linux only.

The first run installs each peer in an environment of its own, in the user's cache folder. Upstream's needs micromamba.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from workloads import WORKLOADS

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1]))

from tests.support.mpi import MPIRUN  # noqa: E402
from tests.support.upstream import build_upstream  # noqa: E402

SB3_PACKAGES = ["torch==2.13.0", "sb3-contrib==2.9.0"]
PEERS = ("upstream", "sb3")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def build_sb3():
    prefix = user_cache_path("stable_baselines_lstm", ensure_exists=True) / "-".join(SB3_PACKAGES).replace("==", "")
    if not (prefix / ".finished").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
        subprocess.run([prefix / "bin" / "pip", "install", "--quiet", *SB3_PACKAGES], check=True)
        (prefix / ".finished").touch()
    return prefix / "bin" / "python"


class Worker(subprocess.Popen):
    """One library's process, or one on each of several cores. It sleeps while the others are timed."""

    def __init__(self, library, cores):
        self.ranks = len(cores)
        launcher = [MPIRUN, "-np", str(self.ranks), "-bind-to", "core"] if self.ranks > 1 else []
        python = {"ours": lambda: sys.executable, "upstream": build_upstream, "sb3": build_sb3}[library]()
        command = [*launcher, python, HERE / "worker.py", library]
        self.launched = time.time()
        super().__init__(
            ["taskset", "-c", ",".join(map(str, cores)), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("SHOW_STDERR") else subprocess.DEVNULL,
            text=True,
            env={**os.environ, **ONE_THREAD},
        )

    def ask(self, **request):
        print(json.dumps(request), file=self.stdin, flush=True)
        line = self.stdout.readline()
        if not line:
            raise SystemExit(f"{self.args} failed; set SHOW_STDERR=1 to see why")
        return json.loads(line)


def once(library, cores, **request):
    """A measure that needs a new process. Returns it, and the time of the launch."""
    with Worker(library, cores) as worker:
        return worker.ask(**request), worker.launched


def rates_in_turns(workers, workload, options, **more):
    """For each worker, the steps per second of each round. A round has new models, which take turns."""
    for worker in workers:  # so that none is still importing while another is timed
        worker.ask(measure="first_update", workload="mlp", seed=0)
    rounds = []
    for seed in range(options.rounds):
        request = {"measure": "begin", "workload": workload, "seconds": options.seconds, "seed": seed, **more}
        count = min([worker.ask(**request, ranks=worker.ranks) for worker in workers])
        turns = np.sum([[worker.ask(measure="turn") for worker in workers] for _ in range(count)], axis=0)
        rounds.append(turns[:, 0] / turns[:, 1])
    return np.transpose(rounds)


def spread(values, digits=0):
    low, middle, high = (f"{x:,.{digits}f}" for x in (min(values), statistics.median(values), max(values)))
    return f"{middle} ({low}–{high})"


def table(*headings):
    print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def throughput(options):
    table("Steps per second", "Ours", "Upstream", "sb3-contrib", "Ratio to the faster peer")
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(name, options.cores[:1])) for name in ("ours", *PEERS)]
        for name in options.workloads:
            has_peers = not (WORKLOADS[name].algorithm == "trpo" and WORKLOADS[name].lstm)
            ours, *peers = rates = rates_in_turns(workers if has_peers else workers[:1], name, options)
            row(f"`{name}`", *map(spread, rates), *([spread(ours / np.max(peers, 0), 1)] if peers else ["", "", ""]))


def ranks(options):
    table("Steps per second", "One rank", "Two ranks", "Ratio")
    with Worker("ours", options.cores[:1]) as alone, Worker("ours", options.cores[:2]) as pair:
        # One long turn a round, since ranks must meet and share their state at the start of each `learn`.
        one, two = rates_in_turns([alone, pair], "lstm64x16", options, turn_seconds=options.seconds)
    row("`lstm64x16`", spread(one), spread(two), spread(two / one, 2))


def start_up(options):
    table("Seconds from launch to the end of the first update", "Ours", "Upstream", "sb3-contrib")
    for name, libraries in (("lstm64x1", ("ours", *PEERS)), ("trpo-lstm64", ("ours",))):
        seconds = {library: [] for library in libraries}
        for seed in range(options.rounds):
            for library, own in seconds.items():
                ended, launched = once(library, options.cores[:1], measure="first_update", workload=name, seed=seed)
                own.append(ended - launched)
        row(f"`{name}`", *(spread(own, 1) for own in seconds.values()), *[""] * (3 - len(libraries)))


def memory(options):
    table("Peak memory in MB", "Ours", "Upstream", "sb3-contrib")
    request = {"measure": "peak_megabytes", "workload": "lstm256x16", "seed": 0, "iterations": 10}
    row("`lstm256x16`", *(f"{once(library, options.cores[:1], **request)[0]:,.0f}" for library in ("ours", *PEERS)))


def time_to_learn(options):
    table("Seconds to a training return of 450", "Ours", "sb3-contrib")
    seconds = {"ours": [], "sb3": []}
    for seed in range(min(options.rounds, 3)):
        for library, own in seconds.items():
            request = {"measure": "seconds_to_return", "seed": seed, "target": 450, "limit": options.limit}
            own.append(once(library, options.cores[:1], **request)[0])
    row("CartPole without velocities", *(", ".join(f"{one:.1f}" for one in own) for own in seconds.values()))


def main():
    measures = {f.__name__.replace("_", "-"): f for f in (throughput, ranks, start_up, memory, time_to_learn)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0, help="that each library learns in a round")
    parser.add_argument("--limit", type=float, default=200.0, help="seconds after which time-to-learn gives up")
    options = parser.parse_args()
    options.cores = sorted(os.sched_getaffinity(0))
    build_upstream(), build_sb3()
    print("Each cell is the median and the range of the rounds.")
    for name in options.measures:
        measures[name](options)


if __name__ == "__main__":
    main()
