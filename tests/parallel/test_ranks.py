"""One real job on 2 ranks and one on 3 play every scenario that a job survives."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import stable_baselines_lstm
from tests.support.marks import with_thorough
from tests.support.mpi import mpirun
from tests.training.tiny import ALGORITHMS, BATCH, HORIZON, ON_POLICY, REWARDED, names_in, tiny

each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


class Job:
    def __init__(self, size, folder):
        result = mpirun(size, Path(__file__).parent / "scripts" / "scenarios.py", folder, timeout=500)
        assert result.returncode == 0, result.stderr
        self.size = size
        self.last = size - 1
        self.steps = size * BATCH
        self.folder = folder
        self.stdout = result.stdout
        self._ranks = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(size)]

    def __getitem__(self, scenario):
        return [rank[scenario] for rank in self._ranks]

    def agreed(self, scenario, key=None):
        """What every rank saw alike."""
        first, *others = (seen if key is None else seen[key] for seen in self[scenario])
        for other in others:
            np.testing.assert_equal(other, first)
        return first


@pytest.fixture(scope="module", params=with_thorough([2, 3], in_ci=[2]), ids=lambda size: f"{size} ranks")
def job(request, tmp_path_factory):
    for algorithm in ALGORITHMS:  # which compiles it once, and not on each rank
        tiny(algorithm).learn(2 * BATCH)
    return Job(request.param, tmp_path_factory.mktemp("job"))


def are_all_different(arrays):
    return len({row.tobytes() for array in arrays for row in array}) == sum(map(len, arrays))


@each_algorithm
def test_ranks_end_with_identical_weights_from_different_samples(job, algorithm):
    scenario = "training", algorithm
    assert job.agreed(scenario, "error") is None
    assert job.agreed(scenario, "steps") == 3 * job.steps
    learned = job.agreed(scenario, "parameters")
    initial = job.agreed(scenario, "initial")
    assert all(
        (x != initial[name]).any() for name, x in learned.items() if name.endswith("/wh:0") and "target" not in name
    )
    assert are_all_different([seen["samples"] for seen in job[scenario]])


@each_algorithm
def test_the_same_seed_gives_the_same_result(job, algorithm):
    assert job.agreed(("training", algorithm), "again") == job.agreed(("training", algorithm), "state")


@each_algorithm
def test_ranks_agree_whatever_seeds_they_were_given(job, algorithm):
    assert job.agreed(("training", algorithm), "own_seeds") != job.agreed(("training", algorithm), "no_seed")


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_unequal_counts_give_the_update_of_one_process_with_all_the_steps(job, algorithm):
    scenario = "unequal_counts", algorithm
    assert [seen["count"] for seen in job[scenario]] == {2: [8, 22], 3: [8, 0, 22]}[job.size]
    together = job.agreed(scenario, "together")
    alone = job[scenario][0]["alone"]
    assert not together["row"].get("step_skipped")
    assert together["row"] == pytest.approx(alone["row"], rel=1e-2, abs=1e-6)
    for name in ("moment", "step"):
        assert np.linalg.norm(together[name] - alone[name]) < 1e-3 * np.linalg.norm(alone[name])


@each_algorithm
def test_observation_statistics_are_those_of_all_ranks_samples(job, algorithm):
    samples = np.concatenate([seen["samples"] for seen in job["training", algorithm]])
    parameters = job.agreed(("training", algorithm), "parameters")
    scope = "deepq/model" if algorithm == "DQN" else "model"
    pooled = [parameters[f"{scope}/obs_rms/{part}:0"] for part in ("mean", "var", "count")]
    for found, expected in zip(pooled, (samples.mean(0), samples.var(0), len(samples)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@each_algorithm
def test_vec_normalize_counts_every_ranks_steps_once(job, algorithm):
    seen = np.concatenate([rank["seen"] for rank in job["normalized", algorithm]])
    pooled = job.agreed(("normalized", algorithm), "statistics")["obs_rms"]
    assert pooled["count"] == pytest.approx(2 * job.steps)
    np.testing.assert_allclose([pooled["mean"], pooled["var"]], [seen.mean(0), seen.var(0)], rtol=1e-4, atol=1e-5)


@each_algorithm
def test_one_ranks_callback_stops_all_at_the_end_of_the_rollout(job, algorithm):
    seen = job.agreed(("stop", algorithm))
    assert (seen["error"], seen["steps"], seen["calls"]) == (None, 2 * job.steps, 2 * HORIZON)


@each_algorithm
def test_one_ranks_nan_is_the_same_error_on_all_and_the_model_can_be_saved(job, algorithm):
    seen = job.agreed(("poison", algorithm))
    where = f"at step {job.steps + 3 * 2 * job.size} (rank {job.last}, environment 1)"
    assert seen["error"] == f"NonFiniteError: observation is nan {where}; no weights were changed"
    assert seen["state"] == seen["opened"]
    saved = getattr(stable_baselines_lstm, algorithm).load(job.folder / f"poisoned-{algorithm}")
    assert saved.num_timesteps == job.steps
    assert all(np.isfinite(array).all() for array in saved.get_parameters().values())


@pytest.mark.parametrize("algorithm", REWARDED)
def test_an_overflow_in_the_update_is_the_same_error_on_all(job, algorithm):
    seen = job.agreed(("overflow", algorithm))
    where = rf"in the update at step {job.steps} \(rank {job.last}, environment 1\)"
    assert re.match(rf"NonFiniteError: (loss|gradient) is \S+ {where}", seen["error"])
    assert seen["state"] == seen["before"]


@each_algorithm
def test_a_job_that_signals_broke_twice_ends_bit_identical(job, algorithm):
    runs = job.agreed(("resume", algorithm))
    assert (runs["terminated"]["error"], runs["terminated"]["steps"]) == ("Terminated: 143", job.steps)
    assert (runs["interrupted"]["error"], runs["interrupted"]["steps"]) == ("Interrupted: ", 2 * job.steps)
    assert runs["resumed"] == runs["unbroken"]
    assert runs["resumed"]["error"] is None


def test_a_job_resumes_on_fewer_ranks_and_on_more(job):
    first, second, third = job["changed_ranks"][0]["runs"]
    assert job.steps == first["steps"] < second["steps"] <= 6 * BATCH
    assert third["error"] is None
    assert 12 * BATCH <= third["steps"] < 12 * BATCH + job.steps
    assert all(seen["runs"][2] == third for seen in job["changed_ranks"])
    samples = [seen["samples"] for seen in job["changed_ranks"]]
    assert are_all_different(samples)
    assert len(samples[-1]) * job.size == third["steps"] - second["steps"]


def test_the_ranks_that_remain_take_over_the_buffers_of_those_that_are_gone(job):
    before, after = (
        sorted(x for seen in job["buffers_on_fewer_ranks"] for x in seen[key]) for key in ("before", "after")
    )
    assert after == before and len(before) == 2 * job.steps


def test_parts_of_a_job_train_models_of_their_own(job):
    *others, last = job["parts"]
    assert all(seen == others[0] for seen in others)
    assert (others[0]["steps"], last["steps"]) == (2 * BATCH, 4 * BATCH)


def test_callbacks_logs_and_saves_on_the_first_rank_alone_change_nothing(job):
    assert job.agreed("first_rank_alone", "state") == job.agreed(("training", "PPO1"), "state")
    np.testing.assert_equal(job["first_rank_alone"][0]["loaded"], job.agreed(("training", "PPO1"), "parameters"))
    assert len(names_in(job.folder / "first")) == 5
    assert job.stdout.count("TimestepsSoFar") == 3


def test_an_error_that_all_ranks_have_can_be_caught(job):
    seen = job.agreed("common_error")
    assert (seen["error"], seen["afterwards"]["error"]) == ("KeyError: 'pruned'", None)
    assert (job.folder / "after-error.zip").exists()


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("n_lstm", "differ in n_lstm: 4 on rank 0, but 5 on rank {last}"),
        ("space", r"differ in observation_space: Box\(-inf.* on rank 0, but Box\(0.0.* on rank {last}"),
        ("horizon", "differ in timesteps_per_actorbatch: 16 on rank 0, but 8 on rank {last}"),
        ("environments", "differ in number of environments: 2 on rank 0, but 1 on rank {last}"),
        ("total", "differ in total_timesteps"),
        ("algorithm", "differ in algorithm: PPO1 on rank 0, but PPO2 on rank {last}"),
        ("callback", "differ in optim_epochs: 2 on rank 0, but 3 on rank {last}"),
        ("pretrain", "differ in total_timesteps: .* on rank 0, but not given on rank {last}"),
        ("drift", "weights of rank {last} have drifted from those of rank 0, first in model/lstm1/b:0"),
    ],
)
def test_ranks_that_differ_get_one_error_that_names_the_difference(job, kind, message):
    assert re.match("RankMismatchError: .*" + message.format(last=job.last), job.agreed(("mismatch", kind), "error"))


def test_all_ranks_refuse_another_models_folder(job):
    assert re.match("CheckpointError: .* its seed is 0, and this one's is 7", job.agreed("foreign_folder", "error"))


def test_one_ranks_unsavable_environment_does_not_cost_the_weights(job):
    stopped, resumed = job.agreed("unsavable_state", "runs")
    assert (stopped["steps"], resumed["steps"], resumed["error"]) == (job.steps, 2 * job.steps, None)
    assert f"on rank {job.last}, cannot save the function" in job["unsavable_state"][0]["warnings"][0]
