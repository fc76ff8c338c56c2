"""How time, memory and messages grow, as the Markdown tables of docs/mpi.md and docs/checkpoints.md.

Run it on Linux, from the repository's root, as `python -m benchmarks.scaling PART`. Each figure comes from a process of
its own. `ranks` needs two free cores, and root for its two hosts.
"""

import argparse
import json
import os
import pickle
import resource
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from stable_baselines_lstm import PPO1, TRPO
from stable_baselines_lstm.common.callbacks import BaseCallback
from tests.parallel.hosts import CannotMakeHosts, two_hosts
from tests.support.mpi import MPIRUN, mpirun

TASK = "CartPoleNoVelocity-v1"
# The algorithm, the LSTM's width, environments, steps of each in a rollout, and steps in a minibatch.
WORKLOADS = {
    "PPO1, 64 units, 1 × 256 steps": ("PPO1", 64, 1, 256, 64),
    "PPO1, 256 units, 16 × 32 steps": ("PPO1", 256, 16, 32, 256),
    "PPO1, 64 units, 16 × 256 steps": ("PPO1", 64, 16, 256, 1024),
    "TRPO, 64 units, 1 × 1,024 steps": ("TRPO", 64, 1, 1024, None),
}
LARGE_MESSAGE = 2**20


def build(algorithm: str, width: int, envs: int, steps: int, minibatch: int | None = 64, **options):
    options |= {"policy_kwargs": {"n_lstm": width}, "seed": 0}
    if algorithm == "TRPO":
        return TRPO("MlpLstmPolicy", [TASK] * envs, timesteps_per_batch=steps, **options)
    return PPO1("MlpLstmPolicy", [TASK] * envs, timesteps_per_actorbatch=steps, optim_batchsize=minibatch, **options)


class Sampler(BaseCallback):
    """Takes `measure()` as each iteration starts, and when the last has ended."""

    def __init__(self, measure: Callable[[], object]) -> None:
        super().__init__()
        self.measure = measure
        self.taken = []

    def _on_rollout_start(self) -> None:
        self.taken.append(self.measure())

    _on_training_end = _on_rollout_start


def iteration_seconds(model, steps: int, **options) -> float:
    """CPU time; the median leaves out the iteration that compiles."""
    model.learn(steps, clock := Sampler(time.process_time), **options)
    return median(np.diff(clock.taken)[1:].tolist())


# Measurements, each of which runs in a process of its own


def long_run(algorithm: str, iterations: int) -> list:
    from stable_baselines_lstm._engine.backends import compiled

    def measure() -> tuple[float, int]:
        return int(
            Path("/proc/self/statm").read_text().split()[1]
        ) * resource.getpagesize() / 2**20, compiled.compilations

    with tempfile.TemporaryDirectory() as folder:
        sampler = Sampler(measure)
        build(algorithm, 64, 1, 64).learn(iterations * 64, sampler, checkpoint_dir=folder, checkpoint_interval=1)
    return sampler.taken


def long_rollout(algorithm: str, steps: int) -> list[float]:
    seconds = iteration_seconds(build(algorithm, 64, 1, steps), max(2 * steps, 10_000))
    return [seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10]


def checkpoint_costs(name: str) -> list[float]:
    _, _, envs, steps, _ = workload = WORKLOADS[name]
    rounds = []
    for _ in range(5):  # in turns, so that a change in the machine's speed touches all alike
        with tempfile.TemporaryDirectory() as rare, tempfile.TemporaryDirectory() as always:
            choices = [{}, {"checkpoint_dir": rare}, {"checkpoint_dir": always, "checkpoint_interval": 0}]
            rounds.append([iteration_seconds(build(*workload), 20 * envs * steps, **choice) for choice in choices])
            size = max(Path(always).iterdir()).stat().st_size
    return [*np.median(rounds, axis=0).tolist(), size]


def work(name: str) -> float:
    _, _, envs, steps, _ = WORKLOADS[name]
    return iteration_seconds(build(*WORKLOADS[name]), 20 * envs * steps)


def messages(name: str) -> dict:
    """What one rank sends in its third iteration."""
    from mpi4py import MPI

    sent = []

    class Counting(MPI.Intracomm):
        def Allreduce(self, source, target):
            sent.append(target.nbytes)
            return super().Allreduce(source, target)

        def allgather(self, value):
            sent.append(pickle.dumps(value))
            return super().allgather(value)

    _, _, envs, steps, _ = WORKLOADS[name]
    marks = Sampler(sent.__len__)
    build(*WORKLOADS[name], comm=Counting(MPI.COMM_WORLD)).learn(4 * MPI.COMM_WORLD.size * envs * steps, marks)
    third = sent[marks.taken[2] : marks.taken[3]]
    gathered = [one for one in third if isinstance(one, bytes)]
    reading = min(timeit.repeat(lambda: list(map(pickle.loads, gathered)), number=100, repeat=5)) / 100
    reduced = [one for one in third if isinstance(one, int)]
    return {"reduced": reduced, "gathered": list(map(len, gathered)), "reading": reading}


def link() -> list[float]:
    """Seconds for an Allreduce of 8 bytes and of 1 MiB. The lowest decile, since other processes only add to them."""
    from mpi4py import MPI

    def seconds(size: int) -> float:
        array = np.zeros(size // 4, np.float32)
        times = timeit.repeat(lambda: MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, array), number=1, repeat=300)
        return float(np.quantile(times, 0.1))

    return [seconds(8), seconds(LARGE_MESSAGE)]


def apart(function: Callable, *arguments, ranks: int | None = None, launcher: tuple[str, ...] = (MPIRUN,)):
    variables = os.environ | {"SB_LSTM_CACHE": "0"}  # so that memory does not depend on earlier runs
    call = json.dumps([function.__name__, *arguments])
    result = mpirun(ranks, "-m", __spec__.name, "--call", call, launcher=launcher, env=variables, timeout=1800)
    if result.returncode:
        raise SystemExit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


# Tables


def table(heading: list[str], rows: list[list[str]]) -> None:
    for row in (heading, ["---"] * len(heading), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def report_memory(_options: argparse.Namespace) -> None:
    marks = (100, 1000, 2000, 3000)
    rows = []
    for algorithm in ("PPO1", "TRPO"):
        taken = apart(long_run, algorithm, marks[-1])
        rows.append([algorithm, *(f"{taken[mark][0]:.1f} MiB" for mark in marks), str(taken[-1][1] - taken[2][1])])
    table(["After iteration", *(f"{mark:,}" for mark in marks), "Compilations after the second iteration"], rows)


def report_rollouts(_options: argparse.Namespace) -> None:
    rows = []
    for steps in (1000, 10_000, 100_000):
        rows.append([f"{steps:,}"])
        for algorithm in ("PPO1", "TRPO"):
            seconds, peak = apart(long_rollout, algorithm, steps)
            rows[-1] += [f"{seconds / steps * 1e6:.0f} µs", f"{peak:.0f} MiB"]
    table(["Steps in a rollout", "PPO1, a step", "PPO1, peak memory", "TRPO, a step", "TRPO, peak memory"], rows)


def report_checkpoints(_options: argparse.Namespace) -> None:
    rows = []
    for name in list(WORKLOADS)[:2]:
        *seconds, size = apart(checkpoint_costs, name)
        rows.append([name, *(f"{one * 1e3:.1f} ms" for one in seconds), f"{size / 2**20:.1f} MiB"])
    table(["An iteration of", "No folder", "With a folder", "That writes a checkpoint", "File"], rows)


def report_ranks(options: argparse.Namespace) -> None:
    links = {"Shared memory": apart(link, ranks=2)}
    try:
        with two_hosts() as hosts:
            links["TCP between two network namespaces"] = apart(link, ranks=2, launcher=hosts.launcher)
    except CannotMakeHosts as error:
        print(f"Left out: {error}\n")
    rows = [[name, *(f"{one * 1e6:,.1f} µs" for one in times)] for name, times in links.items()]
    table(["Allreduce on 2 ranks", "8 bytes", "1 MiB"], rows)

    measured = {name: (apart(work, name), apart(messages, name, ranks=2)) for name in WORKLOADS}
    rows = [
        [
            name,
            f"{seconds * 1e3:.0f} ms",
            str(len(sent["reduced"])),
            f"{max(sent['reduced']) / 2**10:,.0f} KiB",
            f"{sum(sent['reduced']) / 2**20:.1f} MiB",
            f"{sum(sent['gathered'])} bytes, {sent['reading'] * 1e6:.0f} µs",
        ]
        for name, (seconds, sent) in measured.items()
    ]
    table(["An iteration of", "Work", "Allreduces", "Largest", "In all", "Status, and reading it"], rows)


PARTS = {"memory": report_memory, "rollouts": report_rollouts, "checkpoints": report_checkpoints, "ranks": report_ranks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default all")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call is None:
        for part in [options.part] if options.part else PARTS:
            PARTS[part](options)
        return
    name, *arguments = json.loads(options.call)
    result = globals()[name](*arguments)
    if os.environ.get("PMI_RANK", "0") == "0":
        print(json.dumps(result))


if __name__ == "__main__":
    main()
