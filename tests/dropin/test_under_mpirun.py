import json
from pathlib import Path

import pytest

from tests.dropin.tiny import STEPS
from tests.support.mpi import mpirun


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def output(folder):
    result = mpirun(2, Path(__file__).parent / "scripts" / "two_ranks.py", folder, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def report(output):
    return json.loads(output.splitlines()[-1])


def test_ranks_with_unequal_data_pretrain_one_model(report):
    first, second = report["ranks"]
    assert first["new"] != second["new"]
    assert first["pretrained"] == second["pretrained"]
    assert first["imitation"] > 0.9


def test_a_stop_on_rank_0_ends_both_ranks_after_that_rollout_with_all_in_common(report):
    first, second = ({key: value for key, value in rank.items() if key != "new"} for rank in report["ranks"])
    assert first == second
    assert first["pretrained"] != first["trained"] == report["saved"]
    assert first["steps"] == 6 * STEPS
    assert first["count"] == pytest.approx(1e15 + 6 * STEPS, abs=1)  # pretraining has fixed the statistics


def test_rank_0_alone_prints_and_writes_all_but_the_monitors_files(output, folder):
    assert (output.count("| n_updates"), output.count("Epoch 10 of 10")) == (3, 1)  # a row is an evaluation's
    assert len(list(folder.glob("boards/*/*"))) == 1
    assert {str(path.relative_to(folder)) for path in folder.rglob("*") if path.suffix in (".zip", ".csv")} == {
        *("best/best_model.zip", "final.zip", "from_a_callback.zip", f"rank0/rl_model_{4 * STEPS}_steps.zip"),
        *(f"logs/{index}.{rank}monitor.csv" for index in (0, 1) for rank in ("", "rank001.")),
        "logs/progress.csv",
    }
