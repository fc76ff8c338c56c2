"""Drawn combinations of features, each checked against a plain account of its steps. `make soak` draws many more."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, Phase, given, note, seed, settings

from .cases import Case, cases
from .checks import check

SEED = int(os.environ.get("SEED", "0"))
DRAWS = 30 if "SEED" in os.environ else 7


@seed(SEED)
@settings(
    max_examples=DRAWS,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(cases())
def test_a_combination_learns_from_what_happened_and_plays_as_it_trained(case):
    note(case)
    with TemporaryDirectory() as folder:
        check(case, Path(folder))


@pytest.mark.parametrize(
    "case",
    [
        Case("PPO1", "lstm", True, "list", "parts", "info", wrappers=("normalize", "stack"), afterwards="resume"),
        Case("TRPO", None, False, "list", "parts", "method", kind="next step", afterwards="load"),
        Case("SAC", "traces", True, "list", "box", kind="SubprocVecEnv", afterwards="resume"),
        Case("DQN", "gru", observations="list", masks="info", wrappers=("normalize observations", "bonus"), seed=763),
    ],
    ids=lambda case: case.algorithm,
)
def test_so_do_lists_and_actions_of_several_parts(case, tmp_path):
    check(case, tmp_path)
