import os
from importlib import import_module

import pytest

from tests.support.mpi import ROOT, mpirun

NEW_VARIABLES = """
import os, runpy, sys
import gymnasium, stable_baselines_lstm
sys.path.insert(0, os.path.dirname(sys.argv[1]))
before = set(os.environ)
runpy.run_path(sys.argv[1])
print(sorted(set(os.environ) - before))
"""


@pytest.mark.parametrize("script", ["speed/compare.py", "scaling.py", "patched_upstream.py"])
def test_a_benchmark_takes_the_tests_helpers_without_their_settings(script):
    """The tests let waiting ranks sleep, for one, which slows every message."""
    bare = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")}
    job = mpirun(None, "-c", NEW_VARIABLES, ROOT / "benchmarks" / script, env=bare)
    assert job.stdout == "[]\n", job.stderr


@pytest.mark.parametrize("kind", ["lstm", "gru", "lru", "gated", "attention", "delta"])
def test_jax_can_trace_each_kind_of_memory_in_the_peers_iteration(kind, monkeypatch):
    """It is stricter than TensorFlow's operations, which pass over empty arrays."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "speed")
    peer = import_module("library_jax")
    workload = import_module("workloads").WORKLOADS[f"{kind}64x16"]
    weights, _, actor, _ = peer.jax.eval_shape(lambda: peer.make(workload, 0).carried)
    assert weights["memory"] and actor.memory.shape == (16, peer.memory_of(workload).state_size)


def test_each_task_familys_expert_scores_its_best_and_random_play_no_more_than_chance(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    families = import_module("task_families")

    def share(task, policy):
        total = 0.0
        for episode in range(100):
            task.reset(seed=episode)
            is_over = False
            while not is_over:
                _, reward, is_over, _, _ = task.step(policy())
                total += reward
        return (total / 100 - task.chance) / (task.best - task.chance)

    for family in (*families.DEVELOPMENT, *families.UNSEEN):
        for task in map(family, range(3)):
            task.action_space.seed(0)
            tolerance = 0.1 if family is families.Investment else 1e-6  # whose best return is itself random
            assert share(task, task.expert) == pytest.approx(1, abs=tolerance), family
            assert share(task, task.action_space.sample) < 0.25, family
