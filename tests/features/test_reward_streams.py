import gymnasium
import numpy as np
import pytest

from stable_baselines_lstm import PPO1, RewardStream
from stable_baselines_lstm._engine.rollout.advantages import value_targets
from stable_baselines_lstm._engine.rollout.streams import Streams
from stable_baselines_lstm.common.vec_env import DummyVecEnv
from tests.features.support import BLANK, Bandit, Reporting, arms, quick
from tests.learning import engine
from tests.learning.support import log_of
from tests.rollout.support import Countdown, segment_of


def with_values(model, values):
    """A critic that ignores what it sees."""
    kernel = np.zeros_like(model.get_parameters()["model/vf/w:0"])
    model.load_parameters({"model/vf/w:0": kernel, "model/vf/b:0": np.float32(values)}, exact_match=False)
    return model


@pytest.mark.parametrize(("end", "episodic"), [({"terminated": [1]}, 2), ({"truncated": {1: 10}}, 2 + 10 / 2)])
def test_a_stream_without_terminal_states_runs_on_into_the_next_episode(end, episodic):
    streams = Streams({"own": {}, "curiosity": {"gamma": 0.25, "use_terminal_states": False}}, gamma=0.5)
    segment = segment_of([[1, 1], [2, 2], [4, 4]], [[0, 0], [0, 0], [0, 0], [8, 16]], **end)
    own, curiosity = value_targets(segment, streams, lam=1.0)[:, 0].T
    assert own.tolist() == [1 + episodic / 2, episodic, 4 + 8 / 2]
    assert curiosity.tolist() == [1 + 4 / 4, 2 + 8 / 4, 4 + 16 / 4]


def test_advantages_are_weighted_value_losses_averaged_and_each_stream_logged():
    """Rewards of 1 and 3 on values of 4 and 2 have the errors 1 + 4/2 - 4 = -1 and 3 + 0 - 2 = 1."""
    streams = {"extrinsic": RewardStream(weight=2), "bonus": RewardStream(gamma=0.0, weight=-0.5)}
    model = quick(Reporting(rewards={"bonus": 3}), gamma=0.5, lam=0.0, reward_streams=streams, optim_stepsize=0.0)
    data = engine.rollouts(with_values(model, [4, 2]))[0]
    assert (data.returns == [3, 3]).all()
    assert (data.advantages == 2 * -1 - 0.5 * 1).all()
    assert model.value([BLANK]) == [2 * 4 - 0.5 * 2]
    log = log_of(with_values(model, [4, 0]), 64)
    assert log["loss_vf_loss"] == (1**2 + 3**2) / 2
    assert [log[f"{name}/{key}"] for name in streams for key in ("reward", "value")] == [1, 4, 3, 0]


@pytest.mark.parametrize(
    "wrap", [lambda make: make(), lambda make: DummyVecEnv([make]), lambda make: gymnasium.vector.SyncVectorEnv([make])]
)
def test_a_callable_sees_each_real_step_with_its_episodes_last_observation(wrap):
    calls = []

    def record(observation, action, next_observation, info):
        calls.append((observation.item(), next_observation.item(), abs(action.item()) <= 1))
        return 100 * next_observation

    data = engine.rollouts(quick(wrap(Countdown), gamma=0.0, reward_streams={"own": {"reward": record}}))[0]
    assert calls[:4] == [(0, 1, True), (1, 2, True), (2, 3, True), (0, 1, True)]
    assert data.returns[data.valid][:4, 0].tolist() == [100, 200, 300, 100]


class Toil(Bandit):
    """Every step costs 1 of effort. Action 0 earns a little; the others end the episode."""

    def step(self, action):
        return BLANK, 0.3 * (action == 0), action != 0, False, {"rewards": {"effort": -1.0}}


def test_a_cost_teaches_quitting_unless_its_stream_ignores_the_end():
    def stays(use_terminal_states):
        streams = {"extrinsic": {}, "effort": {"use_terminal_states": use_terminal_states}}
        return arms(quick(Toil(), gamma=0.8, lam=0.5, reward_streams=streams, optim_stepsize=0.05).learn(3000))[0]

    assert stays(use_terminal_states=False) > 0.9
    assert stays(use_terminal_states=True) < 0.1


def test_each_stream_keeps_its_own_head_and_callable_in_a_file(tmp_path):
    streams = {"z": {"reward": lambda *_: 1.0, "weight": 10}, "a": {"reward": lambda *_: 2.0}}
    with_values(quick(Bandit(), gamma=0.0, reward_streams=streams), [3, 4]).save(tmp_path / "model")
    for options in ({"allow_pickle": True}, {"reward_streams": streams}):
        loaded = PPO1.load(tmp_path / "model", Bandit(), **options)
        assert loaded.value([BLANK]) == [34]
        assert (engine.rollouts(loaded)[0].returns == [1, 2]).all()


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({}, "stream 'bonus' is missing"),
        ({"rewards": {"bonsu": 1}}, r"'bonus' is missing .* has \['bonsu'\]"),
        ({"rewards": [1]}, "expected a mapping"),
        ({"rewards": {"bonus": [1, 2]}}, r"'bonus' gave \[1, 2\]; expected one number"),
        ({"rewards": {"bonus": "high"}}, "'bonus' gave 'high'; expected one number"),
    ],
)
def test_a_missing_or_malformed_reward_is_named(info, message):
    with pytest.raises(ValueError, match=message):
        quick(Reporting(**info), reward_streams={"bonus": {}}).learn(64)


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ({}, "expected a mapping from names"),
        (["bonus"], "expected a mapping from names"),
        ({"bonus": 0.5}, "a dict or a RewardStream"),
        ({"bonus": {"strength": 1}}, "'bonus'.*strength"),
        ({"bonus": {"gamma": 1.5}}, "gamma of 'bonus' is 1.5"),
        ({"bonus": {"reward": 1.0}}, "expected a function"),
    ],
)
def test_bad_settings_are_refused_at_once(streams, message):
    with pytest.raises(ValueError, match=message):
        quick(Bandit(), reward_streams=streams)
