"""Runs in one library's environment, and times what `compare.py` asks for, a JSON line at a time.

usage: worker.py ours|upstream|sb3
"""

import importlib
import json
import os
import resource
import sys
import time

from workloads import WORKLOADS

WARM_UP_ITERATIONS = 2


def throughput(library, workload, seconds, seed, ranks=1):
    """Steps per second of a new model, over whole iterations."""
    model, batch = library.make(workload, seed), workload.envs * workload.steps * ranks
    library.learn(model, batch * (WARM_UP_ITERATIONS - 1))
    began = time.perf_counter()
    library.learn(model, batch)
    iterations = library.agree(max(1, round(seconds / (time.perf_counter() - began))))
    began = time.perf_counter()
    library.learn(model, batch * iterations)
    return batch * iterations / (time.perf_counter() - began)


def first_update(library, workload, seed):
    """The clock's time when the first update ends."""
    library.learn(library.make(workload, seed), workload.envs * workload.steps)
    return time.time()


def peak_megabytes(library, workload, seed, iterations):
    library.learn(library.make(workload, seed), workload.envs * workload.steps * iterations)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def seconds_to_return(library, seed, target, limit):
    """Until the mean training return on CartPole without velocities reaches `target`; `limit` if it does not."""
    library.import_everything()
    began = time.perf_counter()
    library.learn_until(seed, lambda mean: mean >= target or time.perf_counter() - began > limit)
    return min(time.perf_counter() - began, limit)


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the libraries' own output must not mix with the answers
    library = importlib.import_module("library_" + sys.argv[1])
    measures = {f.__name__: f for f in (throughput, first_update, peak_megabytes, seconds_to_return)}
    for line in sys.argv[2:] or sys.stdin:
        request = json.loads(line)
        if "workload" in request:
            request["workload"] = WORKLOADS[request["workload"]]
        print(json.dumps(measures[request.pop("measure")](library, **request)), file=answers, flush=True)


if __name__ == "__main__":
    main()
