"""What vector environments and their wrappers do to final observations and to episodes' returns."""

import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1, PPO2
from stable_baselines_lstm.bench import Monitor
from stable_baselines_lstm.common.cmd_util import make_atari_env
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.runners import traj_segment_generator
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize
from tests.training.tiny import BATCH, Walk, tiny, walks


class Ramp(gymnasium.Env):
    """Shows 0, 1, 2 and, as time runs out, 3. Each step pays 1."""

    observation_space = spaces.Box(-99, 99, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.full(2, self.time, np.float32), 1.0, False, self.time == 3, {}


class LastNumber:
    """Values an observation by its last element."""

    initial_state = None

    def step(self, obs, state=None, mask=None):
        return np.zeros(len(obs), int), obs[:, -1], None, None

    def predict(self, obs, state=None, deterministic=True):
        return np.zeros(np.shape(obs)[:-1], int), None


class Changing(VecEnvWrapper):
    def __init__(self, venv, change, finals=False, space=None):
        super().__init__(venv, space)
        self.change = change
        self.finals = finals

    def reset(self):
        return self.change(self.venv.reset())

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        for info in infos if self.finals and dones[0] else ():
            info["terminal_observation"] = self.change(info["terminal_observation"])
        return self.change(observations), rewards, dones, infos


def double(x):
    return 2 * x


def double_in_place(x):
    return np.multiply(x, 2, out=x)


def narrowed(venv):
    return Changing(venv, lambda x: x[..., :1], space=spaces.Box(-99, 99, (1,)))


def bootstraps(env):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        segment = next(traj_segment_generator(LastNumber(), env, 9))
    return set(segment["final_vpred"][segment["truncated"]].tolist()), [str(one.message) for one in said]


@pytest.mark.parametrize(
    ("wrap", "value", "is_trusted"),
    [
        (lambda venv: Changing(venv, lambda x: x), 3, True),
        (lambda venv: Changing(venv, double, finals=True), 6, True),
        (lambda venv: Changing(venv, double), 4, False),
        (lambda venv: Changing(venv, double_in_place), 4, False),
        (lambda venv: Changing(Changing(venv, double), double, finals=True), 8, False),
        (lambda venv: VecFrameStack(Changing(venv, double), 2), 4, False),
        (narrowed, 2, False),
        (lambda venv: VecFrameStack(narrowed(venv), 2), 2, False),
        (lambda venv: VecNormalize(narrowed(venv), training=False, epsilon=0), 2, False),
    ],
)
def test_a_time_limit_bootstraps_from_the_final_observation_or_else_from_the_last_step(wrap, value, is_trusted):
    values, said = bootstraps(wrap(DummyVecEnv([Ramp])))
    assert values == {value}
    assert len(said) == (not is_trusted) and all("Changing" in one and "terminal_observation" in one for one in said)


def test_a_gymnasium_wrapper_that_forgets_the_final_observation_is_noticed():
    class Doubling(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            observations, *rest = self.env.step(actions)
            return 2 * observations, *rest

    values, said = bootstraps(Doubling(gymnasium.vector.SyncVectorEnv([Ramp], autoreset_mode="SameStep")))
    assert values == {4} and len(said) == 1 and "final_obs" in said[0]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_returns_are_those_recorded_beneath_a_vector_reward_scaler(mode):
    wrappers = gymnasium.wrappers.vector
    recorded = wrappers.RecordEpisodeStatistics(gymnasium.vector.SyncVectorEnv([Ramp] * 2, autoreset_mode=mode))
    env = wrappers.TransformReward(recorded, lambda rewards: rewards / 80)
    assert set(next(traj_segment_generator(LastNumber(), env, 9))["ep_rets"]) == {3}
    assert evaluate_policy(LastNumber(), env, 4) == (3, 0)


class Lives(gymnasium.Wrapper):
    """Ends an episode at each step, and pays a tenth. Only with `restarts` does the game begin anew then."""

    def __init__(self, env, restarts=False):
        super().__init__(env)
        self.restarts = restarts
        self.is_over = True

    def reset(self, **options):
        return self.env.reset(**options) if self.is_over or self.restarts else (np.zeros(2, np.float32), {})

    def step(self, action):
        observation, reward, _, self.is_over, info = self.env.step(action)
        return observation, reward / 10, True, False, info


@pytest.mark.parametrize("recorder", [lambda env: Monitor(env, None), gymnasium.wrappers.RecordEpisodeStatistics])
@pytest.mark.parametrize("form", [lambda env: env, lambda env: [env], lambda env: DummyVecEnv([lambda: env])])
def test_evaluation_counts_the_monitors_games_and_not_lives(recorder, form):
    assert evaluate_policy(LastNumber(), form(Lives(recorder(Ramp()))), 2, return_episode_rewards=True) == (
        [3, 3],
        [3, 3],
    )
    # The Monitor never sees these end, and must not be waited for.
    assert evaluate_policy(LastNumber(), form(Lives(recorder(Ramp()), restarts=True)), 2)[0] == pytest.approx(0.1)


def test_training_logs_no_life_before_the_first_whole_game():
    assert next(traj_segment_generator(LastNumber(), Lives(Monitor(Ramp(), None)), 7))["ep_rets"] == [3, 3]


def test_evaluating_atari_gives_the_games_score():
    class Fires:
        def predict(self, obs, state=None, deterministic=True):
            return [1], None

    env = make_atari_env("SpaceInvadersNoFrameskip-v4", 1, seed=0)
    returns, _ = evaluate_policy(Fires(), env, 1, return_episode_rewards=True)
    assert returns == env.env_method("get_episode_rewards")[0] and returns[0] > 25


FORMS = {
    "bare": Walk,
    "list": lambda: [Walk()],
    "VecEnv": lambda: DummyVecEnv([Walk]),
    "gymnasium": lambda: gymnasium.vector.SyncVectorEnv([Walk]),
}


@pytest.mark.parametrize("before", FORMS)
@pytest.mark.parametrize("after", FORMS)
def test_a_run_resumes_with_its_environment_in_another_form(before, after, tmp_path):
    options = {"schedule": "constant", "timesteps_per_actorbatch": BATCH}
    tiny(env=FORMS[before](), **options).learn(BATCH, checkpoint_dir=tmp_path)
    resumed = tiny(env=FORMS[after](), **options).learn(2 * BATCH, checkpoint_dir=tmp_path)
    assert resumed.num_timesteps == 2 * BATCH
    if "gymnasium" not in (before, after):
        unbroken = tiny(env=FORMS[after](), **options).learn(2 * BATCH).get_parameters()
        for name, value in resumed.get_parameters().items():
            np.testing.assert_allclose(value, unbroken[name], atol=1e-5)


def test_old_gyms_vector_environment_is_taken_for_what_it_is():
    import gym

    env = gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1", max_episode_steps=3)] * 2)
    assert PPO1("MlpPolicy", env).observation_space.shape == (4,)
    segment = next(traj_segment_generator(LastNumber(), env, 6))
    assert segment["ep_lens"] == [3] * 4 and segment["truncated"].sum() == 4
    assert (segment["final_vpred"][2] != segment["vpred"][2]).all()


def test_gym_0_17s_ids_and_vector_environments_serve(upstream_python, tmp_path):
    (tmp_path / "gym").symlink_to(Path(upstream_python).parents[1] / "lib/python3.7/site-packages/gym")
    script = """
import gym
from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.evaluation import evaluate_policy
gym.register("Mine-v0", entry_point="gym.envs.classic_control:CartPoleEnv", max_episode_steps=3)
model = PPO1("MlpPolicy", "Mine-v0", seed=0)
vector = gym.vector.make("Mine-v0", 2, asynchronous=False)
other = PPO1("MlpPolicy", vector, seed=0)
print(gym.__version__, evaluate_policy(model, "gym:Mine-v0")[0], evaluate_policy(other, vector)[0])
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "0.17.3 3.0 3.0\n", result.stderr


def test_a_rollout_that_is_masked_whole_is_warned_of():
    with pytest.warns(UserWarning, match="loss_mask.* hides every step"):
        tiny(env=walks(counts=lambda _: False)).learn(BATCH)


def test_ale_pys_vector_environment_gets_a_cnn():
    pytest.importorskip("ale_py")
    model = PPO2("CnnPolicy", env := gymnasium.make_vec("ALE/Pong-v5", 2))
    assert model.get_parameters()["model/c1/w:0"].shape == (8, 8, 4, 32)
    assert model.predict(env.reset()[0])[0].shape == (2,)
