"""Time this library beside stable-baselines 2.10.2, sb3-contrib, RLtools, SBX and JAX, on one pinned core. Linux only.

The first run installs each peer in an environment of its own, in the user's cache folder. Upstream's needs micromamba,
and RLtools' a C++ compiler.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from workloads import AGAINST_JAX, FEED_FORWARD, MEMORIES, WORKLOADS

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1]))

from tests.support.mpi import MPIRUN  # noqa: E402
from tests.support.upstream import build_upstream  # noqa: E402

PACKAGES = {
    "sb3": ["torch==2.13.0", "sb3-contrib==2.9.0", "box2d", "pygame-ce"],
    "rltools": ["rltools==2.2.1", "gymnasium", "setuptools", "mkl", "mkl-include"],
    "sbx": ["torch==2.13.0", "sbx-rl==0.28.0"],
}
PEERS = ("upstream", "sb3")
OURS = ("Ours, first run", "Ours, again")
RANK_TURNS = 8  # in a round
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def python_for(library):
    """The interpreter of its environment, which is built first if need be."""
    if library not in PACKAGES:
        return build_upstream() if library == "upstream" else sys.executable
    packages = PACKAGES[library]
    prefix = user_cache_path("stable_baselines_lstm", ensure_exists=True) / "-".join(packages).replace("==", "")
    if not (prefix / ".finished").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
        subprocess.run([prefix / "bin" / "pip", "install", "--quiet", *packages], check=True)
        (prefix / ".finished").touch()
    return prefix / "bin" / "python"


class Worker(subprocess.Popen):
    """One library's process, or one on each of several cores. It sleeps while the others are timed."""

    def __init__(self, library, cores, checkout=HERE.parents[1], **variables):
        self.ranks = len(cores)
        launcher = [MPIRUN, "-np", str(self.ranks), "-bind-to", "core"] if self.ranks > 1 else []
        command = [*launcher, python_for(library), checkout / "benchmarks/speed/worker.py", library]
        variables |= {"PYTHONPATH": str(checkout)} if library == "ours" else {}
        self.launched = time.time()
        super().__init__(
            ["taskset", "-c", ",".join(map(str, cores)), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("SHOW_STDERR") else subprocess.DEVNULL,
            text=True,
            env={**os.environ, **ONE_THREAD, **variables},
        )

    def ask(self, **request):
        self.tell(**request)
        return self.answer()

    def tell(self, **request):
        print(json.dumps(request), file=self.stdin, flush=True)

    def answer(self):
        line = self.stdout.readline()
        if not line:
            raise SystemExit(f"{self.args} failed; set SHOW_STDERR=1 to see why")
        return json.loads(line)


def fresh(cores, libraries=("ours", *PEERS), **request):
    """A measure that needs a new process: its result and the time of the launch, for each library.

    Ours runs twice: first with no compiled code on disk, and then with what that run has left.
    """
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for library in ("ours", *libraries):
            with Worker(library, cores[:1], SB_LSTM_CACHE=folder) as worker:
                results.append((worker.ask(**request), worker.launched))
    return results


def begin_round(workers, workload, seed, seconds, **more):
    """Give each worker a new model. Returns how many turns make `seconds`."""
    for worker in workers:  # so that none is still importing while another is timed
        worker.ask(measure="first_update", workload=workload, seed=0)
    request = {"measure": "begin", "workload": workload, "seconds": seconds, "seed": seed, **more}
    return min([worker.ask(**request, ranks=worker.ranks) for worker in workers])


def turn(*workers):
    """Each worker's steps and seconds, as all learn at once."""
    for worker in workers:
        worker.tell(measure="turn")
    return [worker.answer() for worker in workers]


def rates(turns):
    """Steps per second, from [turns, workers, steps and seconds]."""
    steps, seconds = np.sum(turns, axis=0).T
    return steps / seconds


def rates_in_turns(workers, workload, options):
    """For each worker, the steps per second of each round."""
    rounds = []
    for seed in range(options.rounds):
        count = begin_round(workers, workload, seed, options.seconds)
        rounds.append(rates([[turn(worker)[0] for worker in workers] for _ in range(count)]))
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
    beside(PEERS, [name for name in options.workloads if name not in MEMORIES | FEED_FORWARD], options, digits=1)


def feed_forward(options):
    table("Steps per second", "Ours", "RLtools", "SBX", "Ratio to the faster peer")
    beside(("rltools", "sbx"), [name for name in options.workloads if name in FEED_FORWARD], options, digits=2)


def beside(peers, workloads, options, digits):
    needed = {"ours", *(peer for name in workloads for peer in WORKLOADS[name].peers)}
    with ExitStack() as stack:
        workers = {library: stack.enter_context(Worker(library, options.cores[:1])) for library in needed}
        for name in workloads:
            present = ("ours", *WORKLOADS[name].peers)
            ours, *others = everyone = rates_in_turns([workers[library] for library in present], name, options)
            cells = dict(zip(present, map(spread, everyone), strict=True))
            ratio = spread(ours / np.max(others, 0), digits) if others else ""
            row(f"`{name}`", *(cells.get(library, "") for library in ("ours", *peers)), ratio)


def variants(options, *changes):
    """Our workers, each with some fields of every workload replaced."""
    return [Worker("ours", options.cores[:1], WORKLOAD=json.dumps(change)) for change in changes]


def jax(options):
    tasks = {
        "Python CartPoles": {},
        "gymnasium's vector CartPole": {"task": "vector"},
        "gymnax's": {"task": "compiled"},
    }
    table("Steps per second, and ratio", "JAX", *(f"Ours, {task}" for task in tasks))
    with ExitStack() as stack:
        workers = list(
            map(stack.enter_context, [Worker("jax", options.cores[:1]), *variants(options, *tasks.values())])
        )
        for name in (name for name in options.workloads if name in AGAINST_JAX):
            present = [0, 1, 2, 3] if WORKLOADS[name].envs > 1 else [0, 1, 3]
            peer, *ours = rates_in_turns([workers[index] for index in present], name, options)
            cells = {i: f"{np.median(x):,.0f}: {spread(x / peer, 2)}" for i, x in zip(present[1:], ours, strict=True)}
            row(f"`{name}`", f"{np.median(peer):,.0f}", *(cells.get(index, "") for index in (1, 2, 3)))


def backends(options):
    table("Steps per second", "Native", "XLA", "Ratio")
    with ExitStack() as stack:
        workers = list(map(stack.enter_context, variants(options, {"backend": "native"}, {"backend": "xla"})))
        for name in options.workloads:
            native, xla = rates_in_turns(workers, name, options)
            row(f"`{name}`", f"{np.median(native):,.0f}", f"{np.median(xla):,.0f}", spread(native / xla, 1))


def change(options):
    """This checkout against another, such as main's."""
    table("Steps per second", "This checkout", str(options.against), "Ratio")
    with Worker("ours", options.cores[:1]) as ours, Worker("ours", options.cores[:1], options.against) as other:
        for name in options.workloads:
            new, old = rates_in_turns([ours, other], name, options)
            row(f"`{name}`", spread(new), spread(old), spread(new / old, 2))


def ranks(options):
    """One rank on each core in turn, then both of those at once, which shows what the host allows, then two ranks.

    Turns are long, since a host may need tenths of a second to give two virtual cores that wake a real one each.
    """
    with ExitStack() as stack:
        placings = (options.cores[:1], options.cores[1:2], options.cores[:2])
        first, second, pair = workers = [stack.enter_context(Worker("ours", cores)) for cores in placings]
        rounds = []
        for seed in range(options.rounds):
            begin_round(workers, "lstm64x16", seed, options.seconds, turn_seconds=options.seconds)
            rounds.append([[*turn(first), *turn(second), *turn(first, second), *turn(pair)] for _ in range(RANK_TURNS)])

    def compared(of_workers):
        one = of_workers[..., :2].mean(-1)
        unconnected = of_workers[..., 2:4].sum(-1)
        two = of_workers[..., 4]
        return (one, 0), (two, 0), (two / one, 2), (unconnected / one, 2)

    table("`lstm64x16`, steps per second", "One rank", "Two ranks", "Ratio", "Ratio of two unconnected processes")
    row("All turns", *(spread(*cell) for cell in compared(np.array([rates(turns) for turns in rounds]))))
    fastest = np.max([rates([one]) for turns in rounds for one in turns], axis=0)
    row("Each one's fastest turn", *(f"{value:,.{digits}f}" for value, digits in compared(fastest)))


def start_up(options):
    table("Seconds from launch to the end of the first update", *OURS, "Upstream", "sb3-contrib")
    for name, libraries in (("lstm64x1", ("ours", *PEERS)), ("trpo-lstm64", ("ours",)), ("cnn-lstm", ("ours",))):
        request = {"measure": "first_update", "workload": name}
        rounds = np.array([fresh(options.cores, libraries, **request, seed=seed) for seed in range(options.rounds)])
        ended, launched = rounds.T
        row(f"`{name}`", *(spread(own, 1) for own in ended - launched), *[""] * (3 - len(libraries)))


def memory(options):
    table("Peak memory in MB", *OURS, "Upstream", "sb3-contrib")
    request = {"measure": "peak_megabytes", "workload": "lstm256x16", "seed": 0, "iterations": 10}
    row("`lstm256x16`", *(f"{megabytes:,.0f}" for megabytes, _ in fresh(options.cores, **request)))


def time_to_learn(options):
    table("Seconds to a training return of 450", *OURS, "sb3-contrib", "Ratios")
    for seed in range(options.rounds):
        request = {"measure": "seconds_to_return", "seed": seed, "target": 450, "limit": options.limit}
        *ours, (peer, has_reached) = results = [one for one, _ in fresh(options.cores, ("ours", "sb3"), **request)]
        cells = [f"{seconds:.1f}" if is_reached else f"over {seconds:.0f}" for seconds, is_reached in results]
        bound = "" if has_reached else "over "
        ratios = [f"{bound}{peer / seconds:.1f}" if is_reached else "none" for seconds, is_reached in ours]
        row(f"Seed {seed}", *cells, ", ".join(ratios))


def main():
    measures = {
        f.__name__.replace("_", "-"): f
        for f in (throughput, feed_forward, jax, backends, ranks, start_up, memory, time_to_learn)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0, help="that each library learns in a round")
    parser.add_argument("--limit", type=float, default=200.0, help="seconds after which time-to-learn gives up")
    parser.add_argument("--against", type=Path, help="only compare with another checkout of this library")
    options = parser.parse_args()
    options.cores = sorted(os.sched_getaffinity(0))
    if options.against:
        return change(options)
    print("Each cell is the median and the range of the rounds.")
    for name in options.measures:
        measures[name](options)


if __name__ == "__main__":
    main()
