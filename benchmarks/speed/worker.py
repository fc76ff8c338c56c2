"""Runs in one library's environment, and times what `compare.py` asks for, a JSON line at a time.

usage: worker.py ours|upstream|sb3|jax|rltools|sbx

$WORKLOAD holds, in JSON, fields that replace those of every workload.
"""

import importlib
import json
import math
import os
import resource
import sys
import time
from functools import partial

from workloads import WORKLOADS

WARM_UP_ITERATIONS = 2
TIMED_STEPS = 200  # at least, to size the turns: in less, the opening of `learn` would count for too much
TURN_SECONDS = 0.2


class Throughput:
    """A model that learns in short turns, so that all libraries meet the same moods of a shared host."""

    def begin(self, library, workload, seconds, seed, ranks=1, turn_seconds=TURN_SECONDS):
        """Returns how many turns make `seconds`."""
        self.model = library.make(workload, seed)
        batch = workload.envs * workload.steps * ranks
        library.learn(self.model, batch * (WARM_UP_ITERATIONS - 1))
        timed = math.ceil(TIMED_STEPS / batch)
        began = time.perf_counter()
        library.learn(self.model, batch * timed)
        iteration = library.agree(lambda: (time.perf_counter() - began) / timed)
        iterations = workload.iterations or math.ceil(turn_seconds / iteration)
        self.steps = batch * iterations
        return math.ceil(seconds / (iterations * iteration))

    def turn(self, library):
        """The steps taken, in whole iterations, and the seconds. A library may tell them itself."""
        began = time.perf_counter()
        return library.learn(self.model, self.steps) or (self.steps, time.perf_counter() - began)


def first_update(library, workload, seed):
    """The clock's time when the first update ends."""
    library.learn(library.make(workload, seed), workload.envs * workload.steps)
    return time.time()


def peak_megabytes(library, workload, seed, iterations):
    library.learn(library.make(workload, seed), workload.envs * workload.steps * iterations)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def seconds_to_return(library, seed, target, limit):
    """Until the mean training return on CartPole without velocities reaches `target`, and whether it did.

    A run also ends after `limit` seconds, or when its steps are used up.
    """
    library.import_everything()
    began = time.perf_counter()
    is_reached = False

    def is_over(mean):
        nonlocal is_reached
        is_reached = bool(mean >= target)
        return is_reached or time.perf_counter() - began > limit

    library.learn_until(seed, is_over)
    return time.perf_counter() - began, is_reached


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the libraries' own output must not mix with the answers
    library = importlib.import_module("library_" + sys.argv[1])
    throughput = Throughput()
    measures = (throughput.begin, throughput.turn, first_update, peak_megabytes, seconds_to_return)
    for line in iter(lambda: library.agree(sys.stdin.readline), ""):
        request = json.loads(line)
        if "workload" in request:
            request["workload"] = WORKLOADS[request["workload"]]._replace(
                **json.loads(os.environ.get("WORKLOAD", "{}"))
            )
        name = request.pop("measure")
        answer = next(measure for measure in measures if measure.__name__ == name)(library, **request)
        library.agree(partial(print, json.dumps(answer), file=answers, flush=True))


if __name__ == "__main__":
    main()
