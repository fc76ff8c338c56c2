import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.mpi import mpirun


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def ranks(folder):
    result = mpirun(2, Path(__file__).parent / "vec_scripts" / "ranks.py", folder, timeout=120)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_workers_know_their_rank_have_their_own_seeds_and_import_no_tensorflow(ranks):
    assert [rank["workers"] for rank in ranks] == [
        [[0, 7, False], [0, 8, False]],
        [[1, 10007, False], [1, 10008, False]],
    ]


def test_each_rank_has_its_own_monitor_files_and_only_the_first_films(ranks, folder):
    assert sorted(path.name for path in folder.glob("*/*")) == [
        "0.monitor.csv",
        "0.rank001.monitor.csv",
        "1.monitor.csv",
        "1.rank001.monitor.csv",
        "rank0-step-0-to-step-2.mp4",
    ]


def test_pooled_statistics_are_identical_and_count_every_step_once(ranks):
    assert ranks[0]["pooled"] == ranks[1]["pooled"]
    seen = np.array(ranks[0]["seen"] + ranks[1]["seen"])
    prior = 1e-4
    count = len(seen) + prior
    mean = seen.sum(axis=0) / count
    var = (np.square(seen).sum(axis=0) + prior) / count - mean**2
    resets = 4
    np.testing.assert_allclose(ranks[0]["pooled"][-1][:-1], [*mean, *var, count, count + resets], rtol=1e-10)


def test_adam_refuses_unequal_ranks_and_then_follows_their_mean_gradient(ranks):
    for rank in ranks:
        assert "rank(s) [1] differ" in rank["refusal"]
        assert rank["weights"] == pytest.approx([-0.1, 0.1], rel=1e-5)
        assert rank["exp_avg"] == pytest.approx([0.1, -0.1])
