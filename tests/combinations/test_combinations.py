"""Drawn combinations of features, each checked against a plain account of its steps. `make soak` draws many more."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, Phase, given, note, seed, settings

from .cases import cases
from .checks import check

DRAWS = int(os.environ.get("DRAWS", "12"))  # for each seed
FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
SEEDS = int(os.environ.get("SEEDS", "2"))


@pytest.mark.parametrize("number", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_a_combination_learns_from_what_happened_and_plays_as_it_trained(number):
    @seed(number)
    @settings(
        max_examples=DRAWS,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases())
    def holds(case):
        note(case)
        with TemporaryDirectory() as folder:
            check(case, Path(folder))

    holds()
