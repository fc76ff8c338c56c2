"""Lists of entities in the observation."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import DQN, PPO1
from stable_baselines_lstm.common.env_checker import check_env
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj
from tests.export.runtimes import PATHS, exported
from tests.learning.support import jitter

ENTITY = spaces.Box(-np.inf, np.inf, (2,))


class Nearest(gymnasium.Env):
    """Each entity has a place near 10, and a colour of ±1. Naming the colour of the one nearest to 10 pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, fewest=0, most=4, stack=False):
        self.counts = fewest, most + 1
        self.observation_space = spaces.Sequence(ENTITY, stack=stack)
        self.shown = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        count = rng.integers(*self.counts)
        self.entities = np.float32([10 + rng.normal(size=count), rng.choice([-1, 1], count)]).T
        self.shown.append(self.entities)
        return self.look(), {}

    def look(self):
        return self.entities if self.observation_space.stack else tuple(self.entities)

    def step(self, action):
        return self.look(), float(action == answer(self.entities)), True, False, {}


def answer(entities):
    return int(len(entities) > 0 and min(entities, key=lambda entity: abs(entity[0] - 10))[1] > 0)


def model_of(limit=4, env=None, **settings):
    network = {"max_entities": limit, "layers": [16]}
    return PPO1("MlpPolicy", env or Nearest(), policy_kwargs=network, normalize_observations=True, seed=0, **settings)


def test_neither_order_nor_padding_nor_the_form_of_a_list_changes_the_result(tmp_path):
    check_env(Nearest())
    model = jitter(model_of(), size=2)
    model.save(tmp_path / "model")
    roomier = PPO1.load(tmp_path / "model", policy_kwargs={"max_entities": 9, "layers": [16]})
    entities = np.float32([[9, 1], [10.5, -1], [12, 1]])
    expected = model.action_probability(entities)
    assert not np.allclose(expected, model.action_probability(entities[:2]))
    for given in (entities[::-1], tuple(entities[[1, 0, 2]]), entities.tolist()):
        np.testing.assert_allclose(model.action_probability(given), expected, atol=1e-6)
        np.testing.assert_allclose(roomier.action_probability(given), expected, atol=1e-6)
    empty = [model.action_probability(given) for given in ((), [], np.zeros((0, 2)))]
    np.testing.assert_allclose(model.action_probability([(), entities, []]), [empty[0], expected, empty[1]], atol=1e-6)
    np.testing.assert_allclose(model.action_probability([np.zeros((0, 2))]), empty[2:], atol=1e-6)


def test_statistics_count_only_real_entities():
    env = Nearest(stack=True)
    parameters = model_of(env=env, timesteps_per_actorbatch=64).learn(64).get_parameters()
    real = np.concatenate(env.shown[:64])
    assert parameters["model/obs_rms/count:0"] == len(real)
    np.testing.assert_allclose(parameters["model/obs_rms/mean:0"], real.mean(0), rtol=1e-5)
    np.testing.assert_allclose(parameters["model/obs_rms/var:0"], real.var(0), rtol=1e-4)


def test_attention_finds_the_entity_that_matters(tmp_path):
    generate_expert_traj(answer, tmp_path / "expert", Nearest(), n_episodes=1000)
    model = model_of(limit=6).pretrain(ExpertDataset(tmp_path / "expert", verbose=0), 60, 3e-3)
    assert evaluate_policy(model, Nearest(fewest=4), 200, seed=0)[0] > 0.85  # the majority's colour scores 0.69


@pytest.mark.parametrize("algorithm", [PPO1, DQN])
def test_a_list_beyond_the_limit_is_named_and_never_cut(algorithm):
    space = spaces.Dict(orders=spaces.Sequence(ENTITY), clock=spaces.Discrete(2))
    env = gymnasium.wrappers.TransformObservation(Nearest(5, 5), lambda x: {"orders": x, "clock": 0}, space)
    model = algorithm("MlpPolicy", env, policy_kwargs={"max_entities": 4})
    message = r"observation/orders lists 5 entities, beyond the limit of 4; .*max_entities"
    with pytest.raises(ValueError, match=message):
        model.learn(10)
    with pytest.raises(ValueError, match=message):
        model.predict(env.reset()[0])
    with pytest.raises(ValueError, match=r"observation/orders has shape \(1, 3\); expected a list of arrays of shape"):
        model.predict({"orders": [np.zeros(3)], "clock": 0})


def test_recommended_leaves_room_for_longer_lists_than_it_has_seen():
    assert PPO1.recommended(lambda: Nearest(50, 50), n_envs=1).policy_kwargs["max_entities"] == 100


@pytest.mark.parametrize("format", PATHS)
def test_an_export_takes_the_padded_array_and_its_length(format, tmp_path):
    model = jitter(model_of(), size=2)
    padded = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)
    lengths = np.int32([4, 0, 2])
    expected = model.action_probability([row[:length] for row, length in zip(padded, lengths, strict=True)])
    padded[1] = np.nan
    outputs = exported(model, format, tmp_path, probabilities=True)(observation=padded, observation_length=lengths)
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)
