import numpy as np
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj
from stable_baselines_lstm.tasks import Cue
from tests.learning import engine
from tests.training.tiny import Walk

NETWORK = {"previous_reward": True, "memory": "gated", "n_lstm": 16, "layers": [8]}


class PaidCue(Cue):
    """Only the first step's reward tells the cue."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + (self._time == 1) / 2 * (self._cue - 0.5), *rest

    def _observe(self):
        return super()._observe() * np.float32([0, 0, 1])


def test_a_rollout_holds_the_reward_of_the_step_before():
    rewards = []
    env = Walk({step: lambda result: rewards.append(result[1]) for step in range(99)})
    model = PPO1("LstmPolicy", env, timesteps_per_actorbatch=16, policy_kwargs=NETWORK, seed=0)
    data = engine.rollouts(model, 2)
    held = np.concatenate([x.observations["previous_reward"] for x in data])
    starts = np.concatenate([x.starts for x in data])
    np.testing.assert_array_equal(held.ravel()[1:][~starts[1:, 0]], np.float32(rewards[:-1])[~starts[1:, 0]])


def test_a_clone_reads_the_cue_from_the_reward(tmp_path):
    env = PaidCue(length=3)
    generate_expert_traj(lambda _: env._cue, tmp_path / "expert", env, n_episodes=100)
    model = PPO1("LstmPolicy", env, policy_kwargs=NETWORK, seed=0)
    model.pretrain(ExpertDataset(tmp_path / "expert", verbose=0), 100, 1e-2)
    assert min(evaluate_policy(model, env, 50, return_episode_rewards=True)[0]) == 0.75


def test_a_missing_reward_is_named():
    model = PPO1("LstmPolicy", Cue(), policy_kwargs=NETWORK)
    recording = generate_expert_traj(lambda _: 0, env=Cue(), n_episodes=3)
    del recording["rewards"]
    with pytest.raises(ValueError, match="has no 'rewards'"):
        model.pretrain(ExpertDataset(traj_data=recording, verbose=0))
    _, state = model.predict(np.ones(3))
    with pytest.raises(ValueError, match="pass it as previous_reward="):
        model.predict(np.ones(3), state)
