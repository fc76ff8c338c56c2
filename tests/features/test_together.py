import numpy as np
import pytest

from stable_baselines_lstm import PPO1, TRPO
from tests.features import everything
from tests.features.everything import STREAMS, build, environments
from tests.learning.support import ROLLOUT, assert_close, log_of, weights_of
from tests.support.mpi import mpirun

pytestmark = pytest.mark.parametrize("algorithm", [PPO1, TRPO])
with_and_without_memory = pytest.mark.parametrize("recurrent", [True, False])


@with_and_without_memory
@pytest.mark.thorough
def test_all_features_train_together_and_go_on_alike_from_a_file(algorithm, recurrent, tmp_path):
    model = build(algorithm, recurrent)
    first = weights_of(model)
    log = log_of(model, 2 * ROLLOUT)
    assert np.isfinite(list(log.values())).all()
    assert {f"{name}/explained_variance" for name in STREAMS} <= log.keys()
    assert [name for name, array in weights_of(model).items() if np.array_equal(array, first[name])] == []
    model.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model", environments(), allow_pickle=True)
    for one in (model, loaded):
        one.learn(2 * ROLLOUT, seed=5)
    assert_close(loaded.get_parameters(), model.get_parameters(), 0)


@with_and_without_memory
def test_a_run_with_all_features_resumes_from_a_checkpoint_as_if_never_stopped(algorithm, recurrent, tmp_path):
    def stop(seen, _):
        return seen["self"].num_timesteps < 2.5 * ROLLOUT

    build(algorithm, recurrent).learn(4 * ROLLOUT, stop, checkpoint_dir=tmp_path)
    resumed = build(algorithm, recurrent)
    assert len(log_of(resumed, 4 * ROLLOUT, checkpoint_dir=tmp_path)["TimestepsSoFar"]) == 2
    assert_close(resumed.get_parameters(), build(algorithm, recurrent).learn(4 * ROLLOUT).get_parameters(), 0)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    job = mpirun(2, everything.__file__, folder, timeout=400)
    assert job.returncode == 0, job.stderr
    return folder


def test_two_ranks_with_all_features_and_unequal_counts_hold_the_same_weights(algorithm, two_ranks):
    first, second = (dict(np.load(two_ranks / f"{algorithm.__name__}-{rank}.npz")) for rank in (0, 1))
    counted = [rank.pop("counted") for rank in (first, second)]
    assert counted[0].sum() > 2 * counted[1].sum() > 0
    counts = [rank.size for rank in counted]  # the memory reads masked steps too
    pooled = first["model/obs_rms/body/0/count:0"]
    # TRPO counts only a share of a rollout whose statistics would move its policy too far.
    assert counts[0] < pooled <= sum(counts) if algorithm.__name__ == "TRPO" else pooled == sum(counts)
    assert first["model/pi/b:0"].any()
    assert_close(first, second, 0)
