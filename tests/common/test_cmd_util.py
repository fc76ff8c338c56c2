"""Ready-made environments, with Atari on the real emulator."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import logger
from stable_baselines_lstm.bench import Monitor, load_results
from stable_baselines_lstm.common import atari_wrappers as atari
from stable_baselines_lstm.common import cmd_util
from stable_baselines_lstm.common.cmd_util import make_atari_env, make_vec_env
from stable_baselines_lstm.common.env_checker import check_env
from stable_baselines_lstm.common.identity_env import IdentityEnv
from stable_baselines_lstm.common.vec_env import SubprocVecEnv, VecFrameStack
from tests.common.vec_toys import Counter

BREAKOUT = "BreakoutNoFrameskip-v4"


@pytest.fixture
def register(monkeypatch):
    def add(name, entry_point):
        monkeypatch.setitem(gymnasium.registry, name, gymnasium.envs.registration.EnvSpec(name, entry_point))
        return name

    return add


def test_seeds_count_from_the_start_index():
    venv = make_vec_env("CartPole-v1", 2, seed=10, start_index=3)
    np.testing.assert_equal(venv.reset(), [gymnasium.make("CartPole-v1").reset(seed=seed)[0] for seed in (13, 14)])
    assert [venv.action_space.sample() for _ in range(20)] == [
        space.sample() for space in [spaces.Discrete(2, seed=13)] for _ in range(20)
    ]


def test_an_old_style_class_is_seeded_through_its_monitor():
    first, second = (make_vec_env(IdentityEnv, 2, seed=1, env_kwargs={"dim": 10**6}).reset() for _ in range(2))
    assert first.tolist() == second.tolist() and first[0] != first[1]


def test_monitors_record_rewards_from_before_the_wrapper_and_workers_find_a_registered_id(tmp_path, register):
    venv = make_vec_env(
        register("Counter-v0", Counter),
        2,
        monitor_dir=tmp_path / "logs",
        wrapper_class=lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: -reward),
        env_kwargs={"length": 1},
        vec_env_cls=SubprocVecEnv,
    )
    venv.reset()
    assert venv.step([0, 0])[1].tolist() == [-1, -1]
    venv.close()
    assert load_results(tmp_path / "logs")["r"].tolist() == [1, 1]


def test_a_retired_id_gives_its_successor():
    with pytest.warns(UserWarning, match="Pendulum-v1"):
        assert make_vec_env("Pendulum-v0").reset().shape == (1, 3)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="makes a new environment"):
        make_vec_env(Counter())
    with pytest.raises(ValueError, match="0 environments"):
        make_vec_env(Counter, 0)
    with pytest.raises(ValueError, match="NoFrameskip"):
        atari.make_atari("Breakout-v4")
    with pytest.raises(ValueError, match="FIRE"):
        atari.FireResetEnv(atari.make_atari("FreewayNoFrameskip-v4"))


def test_single_environments_are_seeded_and_monitored(register):
    class Goal(gymnasium.Env):
        action_space = spaces.Discrete(2)
        observation_space = spaces.Dict({key: spaces.Box(0, 9, (1,)) for key in ("observation", "desired_goal", "x")})

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.observation_space.sample(), {}

        def step(self, action):
            return self.observation_space.sample(), 0.0, True, False, {"is_success": True}

    first, second = (cmd_util.make_mujoco_env("Pendulum-v1", 3).reset()[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    env = cmd_util.make_robotics_env(register("Goal-v0", Goal), 0)
    assert env.reset()[0].shape == (2,)
    assert env.step(0)[4]["episode"]["is_success"]


def test_parsers_have_their_options():
    options = cmd_util.mujoco_arg_parser().parse_args(["--play", "--num-timesteps", "5"])
    assert vars(options) == {"env": "Reacher-v2", "seed": 0, "num_timesteps": 5, "play": True}
    assert cmd_util.atari_arg_parser().parse_args([]).env == BREAKOUT


def test_each_life_is_an_episode_while_the_monitor_counts_whole_games(tmp_path):
    with logger.ScopedConfigure(tmp_path, []):
        venv = VecFrameStack(make_atari_env(BREAKOUT, 1, seed=0, allow_early_resets=False), 4)
    observations = venv.reset()
    assert (observations.shape, observations.dtype) == ((1, 84, 84, 4), np.uint8)
    lives = []
    info = {}
    while "episode" not in info:
        _, _, [done], [info] = venv.step([0])
        if done:
            lives.append(info["lives"])
    assert lives == [4, 3, 2, 1, 0]
    assert venv.render("rgb_array").shape == (210, 160, 3)
    venv.close()
    assert len(load_results(tmp_path)) == 1


def test_a_step_is_four_frames_after_a_random_opening_that_old_style_seeding_repeats():
    env = atari.wrap_deepmind(Monitor(atari.make_atari("ALE/Pong-v5"), None), episode_life=False)

    def openings():
        env.seed(1)
        return [env.reset()[1]["episode_frame_number"] for _ in range(5)]

    frames = openings()
    assert len(set(frames)) > 1 and all(9 <= frame <= 38 for frame in frames)
    assert env.step(0)[4]["episode_frame_number"] == frames[-1] + 4
    assert openings() == frames


def test_frames_are_scaled_and_stacked_and_rewards_keep_their_sign():
    env = atari.wrap_deepmind(atari.make_atari(BREAKOUT), frame_stack=True, scale=True)
    opening = np.array(env.reset(seed=0)[0])
    after = env.step(3)[0]
    assert (opening.shape, opening.dtype, len(after)) == ((84, 84, 4), np.float32, 84)
    assert 0.3 < opening.max() <= 1
    np.testing.assert_array_equal(after[..., :3], opening[..., 1:])
    assert (after[..., 3] != opening[..., 3]).any()
    assert [env.env.reward(reward) for reward in (-7, 0, 0.5)] == [-1, 0, 1]
    check_env(env, warn=False)


def test_a_registered_id_keeps_its_time_limit():
    venv = make_vec_env("Pendulum-v1")
    venv.reset()
    infos = [venv.step(np.zeros((1, 1)))[3][0] for _ in range(200)]
    assert infos[-1]["TimeLimit.truncated"] and infos[-1]["episode"]["l"] == 200
