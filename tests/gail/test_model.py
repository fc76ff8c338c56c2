"""GAIL beyond what every algorithm does. tests/learning compares its update with upstream's."""

import io
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import GAIL, TRPO, UnreadableFileError
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj
from stable_baselines_lstm.tasks import Cue
from tests.learning.support import Noise, log_of
from tests.training.tiny import BATCH, expert, fingerprint, tiny, walks


def paying(reward):
    return walks(wrap=lambda env: gymnasium.wrappers.TransformReward(env, lambda _: reward))


def test_the_true_reward_reaches_the_log_and_nothing_else():
    models = [tiny("GAIL", paying(reward)) for reward in (1.0, -7.0)]
    first, second = (log_of(model, 4 * BATCH) for model in models)
    assert fingerprint(models[0]) == fingerprint(models[1])
    np.testing.assert_allclose(first["EpTrueRewMean"], first["EpLenMean"])
    np.testing.assert_allclose(second["EpTrueRewMean"], -7 * first["EpLenMean"])
    assert first["EpRewMean"].tolist() == second["EpRewMean"].tolist()
    assert np.isnan(first["expert_loss"]).tolist() == [True, False, True, False]  # g_step is 2


def test_the_learned_return_is_what_the_discriminator_paid_over_whole_episodes():
    model = tiny("GAIL", d_stepsize=0)
    model.load_parameters({name: x * name.startswith("model") for name, x in model.get_parameters().items()})
    log = log_of(model, 3 * BATCH)
    np.testing.assert_allclose(log["EpRewMean"], np.log(2) * log["EpLenMean"], rtol=1e-5)


@pytest.mark.thorough
def test_only_a_discriminator_with_memory_can_teach_what_depends_on_the_past():
    """Step by step, this expert looks like chance."""
    cue = []

    def remember(observation):
        cue[:] = np.flatnonzero(observation[:2]).tolist() or cue
        return cue[0] if observation[2] else np.random.randint(2)

    def score(adversary_memory):
        np.random.seed(0)
        env = Cue(length=2)
        env.reset(seed=0)
        data = ExpertDataset(traj_data=generate_expert_traj(remember, env=env, n_episodes=2000), verbose=0)
        settings = {"timesteps_per_batch": 64, "sequence_length": 2, "g_step": 1, "d_step": 4, "d_stepsize": 1e-2}
        settings |= {"policy_kwargs": {"n_lstm": 8, "layers": [8]}, "adversary_memory": adversary_memory, "seed": 0}
        model = GAIL("MlpLstmPolicy", [Cue(length=2) for _ in range(4)], data, 16, **settings).learn(20_000)
        return evaluate_policy(model, env, 400, deterministic=False)[0]

    assert score("gru") > 0.8
    assert score(None) < 0.7


def test_a_saved_model_keeps_its_discriminator_and_its_expert_and_trains_on():
    model = tiny("GAIL").learn(2 * BATCH)
    model.save(file := io.BytesIO())
    generator = np.random.get_state()[1].copy()
    loaded = GAIL.load(file)
    assert np.array_equal(generator, np.random.get_state()[1])
    steps = np.ones((3, 2)), [0, 1, 1]
    assert loaded.reward_giver.get_reward(*steps).tolist() == model.reward_giver.get_reward(*steps).tolist()
    for one in (model, loaded):
        one.set_env(walks())
        one.learn(2 * BATCH)
    assert fingerprint(loaded) == fingerprint(model)
    assert TRPO.load(file).predict(np.ones(2), deterministic=True)[0] in (0, 1)


def test_parameters_pass_by_name_and_as_a_list_and_wrong_ones_change_nothing():
    source = tiny("GAIL", seed=1).get_parameters()
    for given in (source, list(source.values())):
        (model := tiny("GAIL")).load_parameters(given)
        assert all(np.array_equal(x, source[name]) for name, x in model.get_parameters().items())
    before = fingerprint(model)
    with pytest.raises(ValueError, match="adversary/fully_connected/biases:0 has shape"):
        model.load_parameters({"adversary/fully_connected/biases:0": np.zeros(9)}, exact_match=False)
    assert fingerprint(model) == before


class Trap:
    def __reduce__(self):
        return pytest.fail, ("pickled code ran",)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"actions": None}, "actions"),
        ({"actions": np.zeros((39, 1))}, "lengths"),
        ({"obs": np.zeros((40, 5))}, r"observations have shape \(5,\)"),
        ({"actions": np.full((40, 1), 2)}, r"expected one in Discrete\(2\)"),
        ({"actions": np.zeros((40, 3))}, r"actions have shape \(3,\)"),
        ({"obs": np.full((40, 2), np.nan)}, "expected finite numbers"),
        ({key: np.zeros(0) for key in ("obs", "actions", "episode_starts", "episode_returns")}, "at least one row"),
        ({"obs": np.array([Trap()] * 40)}, "obs"),
    ],
)
def test_a_bad_expert_file_is_named_with_the_cause_before_any_training(change, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", **{key: x for key, x in (expert()._arrays() | change).items() if x is not None})
    env = walks()
    with pytest.raises((ValueError, UnreadableFileError), match=f"bad.npz.*{cause}"):
        GAIL("MlpPolicy", env, tmp_path / "bad.npz").learn(BATCH)
    assert env.get_attr("steps") == [0, 0]


def test_what_gail_cannot_do_is_refused_by_name():
    with pytest.raises(ValueError, match="pass expert_dataset="):
        GAIL("MlpPolicy", walks()).learn(BATCH)
    with pytest.raises(ValueError, match="leave reward_streams out"):
        GAIL("MlpPolicy", walks(), expert(), reward_streams={"extrinsic": {}})
    with pytest.raises(ValueError, match="one array of observations"):
        GAIL("MlpPolicy", Noise(spaces.Dict({"a": spaces.Discrete(2)})), expert())
    with pytest.raises(ValueError, match="memory 'tape'"):
        GAIL("MlpPolicy", walks(), expert(), adversary_memory="tape")


def test_a_trained_model_can_be_pickled():
    model = tiny("GAIL").learn(BATCH)
    assert fingerprint(pickle.loads(pickle.dumps(model)).learn(BATCH)) == fingerprint(model.learn(BATCH))
