"""Workers that do not wait for one another must give what lockstep gives."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest

from stable_baselines_lstm import DQN, PPO1, SAC, logger
from stable_baselines_lstm.common.callbacks import BaseCallback, EvalCallback
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize
from tests.training.tiny import fingerprint

from .uneven import Uneven

NETWORK = {"n_lstm": 4, "layers": [], "previous_action": True, "previous_reward": True}
FALLBACK = "wait for one another"


def ppo(env, **settings):
    return PPO1("MlpLstmPolicy", env, timesteps_per_actorbatch=16, policy_kwargs=NETWORK, seed=0, **settings)


def off_policy(kind, env):
    return kind("MlpLstmPolicy", env, train_freq=8, learning_starts=20, batch_size=4, policy_kwargs=NETWORK, seed=0)


def workers(*fates, **options):
    return closing(SubprocVecEnv([partial(Uneven, fate=fate, **options) for fate in fates], "fork"))


def in_turn(**options):
    return DummyVecEnv([partial(Uneven, **options)] * 3)


class Watcher(BaseCallback):
    def __init__(self, needs_lockstep=False, last_step=None):
        super().__init__()
        self.needs_lockstep = needs_lockstep
        self.last_step = last_step
        self.rewards = []

    def _on_step(self):
        self.rewards.append(np.ravel(self.locals["reward"]).tolist())
        return self.num_timesteps != self.last_step


@pytest.mark.parametrize(
    ("make", "is_discrete"),
    [
        (ppo, True),
        (partial(ppo, normalize_observations=True), False),
        (partial(off_policy, DQN), True),
        (partial(off_policy, SAC), False),
    ],
    ids=["PPO1", "normalised", "DQN", "SAC"],
)
def test_the_weights_and_what_callbacks_see_are_those_of_lockstep(make, is_discrete):
    watchers = [Watcher(), Watcher()]
    with workers(None, None, None, is_discrete=is_discrete) as env:
        free = make(env).learn(144, watchers[0])
    assert fingerprint(free) == fingerprint(make(in_turn(is_discrete=is_discrete)).learn(144, watchers[1]))
    assert watchers[0].rewards == watchers[1].rewards


@pytest.mark.parametrize(
    ("wrap", "callback", "reason"),
    [
        (lambda env: env, lambda: EvalCallback(Uneven(), eval_freq=99), None),
        (lambda env: env, partial(Watcher, needs_lockstep=True), "Watcher"),
        (VecNormalize, lambda: None, "VecNormalize"),
    ],
)
def test_the_others_go_on_during_a_slow_step_or_the_log_says_once_why_not(tmp_path, wrap, callback, reason):
    with workers(0.5, None) as env, logger.ScopedConfigure(tmp_path, ["log"]):
        ppo(wrap(env)).learn(64, callback())
        slow, other = env.get_attr("times")
    assert (other[15] < slow[11]) == (reason is None)
    said = [line for line in (tmp_path / "log.txt").read_text().splitlines() if FALLBACK in line]
    assert [reason in line for line in said] == [True] * (reason is not None)


def test_a_run_that_a_callback_stopped_while_workers_were_ahead_goes_on():
    with workers(0.2, None) as env:
        model = ppo(env).learn(64, Watcher(last_step=22))
        assert model.num_timesteps == 22
        assert model.learn(32, reset_num_timesteps=False).num_timesteps == 54


def test_a_worker_that_dies_is_named_and_the_run_is_kept(tmp_path):
    with workers(None, "dies", None) as env, pytest.raises(RuntimeError, match="environment 1"):
        model = PPO1("MlpPolicy", env, timesteps_per_actorbatch=8)
        model.learn(96, checkpoint_dir=tmp_path)
    assert PPO1.load(max(tmp_path.glob("*.zip"))).num_timesteps == 24


def test_evaluation_plays_the_episodes_of_lockstep_without_waiting():
    model = ppo(in_turn())
    play = partial(evaluate_policy, model, n_eval_episodes=16, return_episode_rewards=True, seed=5)
    with workers(None, None, None) as env:
        assert play(env) == play(in_turn())
    with workers(0.5, None) as env:
        evaluate_policy(model, env, 16, seed=5)
        slow, other = env.get_attr("times")
    assert other[-1] < slow[11]
