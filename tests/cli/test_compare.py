import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

SCORES = {0.9: [3, 9, 4, 100, 6, 5, 8, 7], 0.8: [1, 6, 2, 5, -50]}


@pytest.fixture
def runs(logged_run):
    for lam, scores in SCORES.items():
        for seed, score in enumerate(scores):
            logged_run(f"runs/{lam}-{seed}", [(10, 0), (20, score)], seed=seed, lam=lam)


def test_the_figures_are_a_worked_examples_and_the_intervals_scipys(runs, command):
    result = json.loads(command("compare runs --json").out)
    first, second = result["experiments"]
    (pair,) = result["pairs"]
    assert (first["name"], first["scores"], pair["first"]) == ("PPO1, lam=0.9", SCORES[0.9], "PPO1, lam=0.9")
    assert first["iqm"]["value"] == (5 + 6 + 7 + 8) / 4 and second["iqm"]["value"] == pytest.approx((1 + 2 + 5) / 3)
    assert pair["probability"]["value"] == pytest.approx((8 + 8 + 8 + 5.5 + 4.5) / 40)

    def interval(statistic, *samples):
        found = stats.bootstrap(samples, statistic, n_resamples=10_000, method="percentile", rng=0)
        return pytest.approx(tuple(found.confidence_interval))

    def edges(estimate):
        return estimate["low"], estimate["high"]

    assert edges(first["iqm"]) == interval(lambda x, axis: stats.trim_mean(x, 0.25, axis), SCORES[0.9])
    wins = lambda x, y, axis: stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic / 40  # noqa: E731
    assert edges(pair["probability"]) == interval(wins, *SCORES.values())
    assert Path("comparison.png").read_bytes().startswith(b"\x89PNG")


def test_runs_of_different_lengths_are_compared_where_all_have_been(logged_run, command):
    logged_run("a", [(10, 1), (20, 2), (30, 9)], lam=0.5)
    logged_run("b", [(10, 1), (20, 3)])
    out = command("compare a b").out
    assert "at step 20," in out and "lam=0.5   2  (1 run)" in out and "lam=0.5]: 1\n" in out and "too narrow" in out


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"env": "CartPole-v1"}, "env is Cue-v0 in a, and CartPole-v1 in b"), ({"env_kwargs": {"length": 9}}, "length")],
)
def test_runs_of_different_tasks_are_refused(logged_run, refusal, other, cause):
    logged_run("a", [(10, 1)])
    logged_run("b", [(10, 1)], **other)
    assert cause in refusal("compare a b")


def test_a_score_that_is_no_number_names_its_run(logged_run, refusal):
    logged_run("a", [(10, 1), (20, np.inf)])
    assert "the return of a is" in refusal("compare a")
