import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from stable_baselines_lstm import PPO1, TRPO
from stable_baselines_lstm.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.tasks import Cue


@pytest.mark.filterwarnings("ignore:.*(infinity|different from the unwrapped|symmetric and normalized)")
@pytest.mark.parametrize("name", ["Cue-v0", "CartPoleNoVelocity-v1", "PendulumNoVelocity-v1"])
def test_a_task_passes_gymnasiums_checks_and_can_be_remade_from_its_spec(name):
    env = gymnasium.make(name)
    check_env(env, skip_render_check=True)
    assert gymnasium.make(env.spec).observation_space == env.observation_space


@pytest.mark.parametrize(("name", "shown"), [("CartPole", [0, 2]), ("Pendulum", [0, 1])])
def test_only_the_velocities_are_hidden(name, shown):
    hidden = gymnasium.make(f"{name}NoVelocity-v1")
    full = gymnasium.make(f"{name}-v1")
    assert hidden.reset(seed=0)[0].tolist() == full.reset(seed=0)[0][shown].tolist()
    action = full.action_space.sample()
    assert hidden.step(action)[0].tolist() == full.step(action)[0][shown].tolist()
    assert hidden.spec.max_episode_steps == full.spec.max_episode_steps


@pytest.mark.parametrize("mistake", [0, 1])
def test_the_cue_is_shown_first_and_paid_for_last(mistake):
    env = Cue(length=4, cues=3)
    cue = int(np.argmax(env.reset(seed=0)[0]))
    observations, rewards, ends, _, _ = zip(*(env.step((cue + mistake) % 3) for _ in range(4)), strict=True)
    assert np.array(observations[:3]).tolist() == [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert (rewards, ends) == ((0, 0, 0, 1 - mistake), (False, False, False, True))


@pytest.mark.parametrize("option", ["length", "cues"])
def test_a_cue_task_that_needs_no_memory_is_refused(option):
    with pytest.raises(ValueError, match=option):
        Cue(**{option: 1})


def score(model, steps):
    """After at most `steps` steps of training."""
    env = gymnasium.make("Cue-v0")
    env.reset(seed=0)
    stop = EvalCallback(env, StopTrainingOnRewardThreshold(0.99), n_eval_episodes=30, eval_freq=1024, verbose=0)
    return evaluate_policy(model.learn(steps, stop), env, n_eval_episodes=200)[0]


@pytest.mark.parametrize("algorithm", [PPO1, TRPO])
def test_an_lstm_learns_the_cue_with_the_default_settings(algorithm):
    assert score(algorithm("MlpLstmPolicy", "Cue-v0", policy_kwargs={"n_lstm": 64}, seed=0), 30_000) == 1


def test_a_feed_forward_policy_cannot_learn_the_cue():
    assert score(PPO1("MlpPolicy", "Cue-v0", seed=0), 6_000) < 0.68  # chance, and five standard errors
