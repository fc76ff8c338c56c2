"""Learning from a replay buffer alone, and going on from there or from a clone."""

import gymnasium
import numpy as np
import pytest

from stable_baselines_lstm import DQN, PPO1, SAC, TD3, CheckpointError
from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm._engine.learning.state import TrainState
from stable_baselines_lstm._engine.off_policy import anchor
from stable_baselines_lstm.common.callbacks import EvalCallback
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.gail import ExpertDataset
from tests.dropin.tiny import same_parameters

from .tasks import Aim, Doors, aiming_error, any_open_door, logs, record

SMALL = {"policy_kwargs": {"layers": [16, 16]}, "seed": 0, "learning_rate": 3e-3, "gamma": 0.5}


def mixed(rng):
    """Right for a fifth of the steps, and otherwise random. So its clone aims at a fifth of the target."""
    return lambda target: target if rng.random() < 0.2 else rng.uniform(-2, 2, 1)


def offline(algorithm, data, env, **settings):
    model = algorithm("MlpPolicy", data.with_spaces(env.observation_space, env.action_space), **SMALL | settings)
    model.add_to_replay_buffer(data)
    return model


@pytest.mark.parametrize(("algorithm", "scale", "offset"), [(SAC, 1, 0), (TD3, 1, 0), (TD3, 0.01, 0.1)])
def test_mixed_logs_give_more_than_their_clone_whatever_the_rewards_units(algorithm, scale, offset):
    env = Aim(scale, offset)
    model = offline(algorithm, logs(mixed(np.random.default_rng(0)), env, 200), env, normalize_rewards=True)
    assert aiming_error(model.learn_offline(2000)) < 0.2  # the clone's is 0.38
    assert (model.num_timesteps, model.env) == (2000, None)


def test_the_actor_stays_with_narrow_logs_though_the_critic_points_away():
    """The logs' actions lie within 0.1 of −1.5, and all that the critic sees is that more is better."""
    rng = np.random.default_rng(0)
    model = offline(TD3, logs(lambda _: rng.uniform(-1.6, -1.4, 1), Aim(), 100), Aim(), normalize_rewards=True)
    actions = model.learn_offline(2000).predict(np.linspace(-1, 1, 9)[:, None])[0]
    assert -1.5 < actions.mean() < -1.2


def test_a_critic_that_overrates_what_follows_does_not_feed_on_its_own_error():
    """No reward is above 0, so no value is, and nothing in logs would correct one that were."""
    rng = np.random.default_rng(0)
    model = offline(SAC, logs(lambda _: rng.uniform(-2, 2, 1), Aim(), 20), Aim(), gamma=0.99, tau=0)
    model.load_parameters({"target/values_fn/vf/vf/bias:0": [1000.0]}, exact_match=False)
    model.learn_offline(1000)
    bound = model._trainer.bound
    outputs = bound.network.run(numpy_ops, bound.weights, bound.network.blank_inputs(1))
    assert -2 < outputs.head("qf1").item() < 0.2


def test_dqn_takes_the_best_door_of_those_that_the_logs_tried():
    rng = np.random.default_rng(0)
    model = offline(DQN, logs(any_open_door(rng), Doors(), 100), Doors()).learn_offline(1000)
    seen = {"locked": np.arange(3), "clock": np.zeros((3, 2))}
    assert model.predict(seen, action_masks=~np.eye(3, dtype=bool))[0].tolist() == [2, 2, 1]

    recording = record(lambda observation: int(observation["locked"] == 0), Doors(), 100)
    recording["rewards"] -= 5  # so that an untried door, whose value starts near 0, looks best
    model = offline(DQN, ExpertDataset(traj_data=recording, verbose=0), Doors()).learn_offline(1000)
    assert model.predict(seen, action_masks=~np.eye(3, dtype=bool))[0].tolist() == [1, 0, 0]


def test_an_interrupted_run_with_memory_resumes_bit_for_bit(tmp_path):
    def make(episodes=20):
        network = {"layers": [4], "n_lstm": 3}
        model = TD3("MlpLstmPolicy", Aim(), policy_kwargs=network, sequence_length=4, batch_size=4, seed=0)
        model.add_to_replay_buffer(logs(lambda x: x, Aim(), episodes))
        return model

    evaluation = EvalCallback(Aim(), eval_freq=150, verbose=0, log_path=tmp_path)
    unbroken = make().learn_offline(350, evaluation)
    assert evaluation.evaluations_timesteps == [150, 300]
    make().learn_offline(350, lambda locals_, _: locals_["self"].num_timesteps < 250, checkpoint_dir=tmp_path / "run")
    steps = []
    resumed = make().learn_offline(350, lambda *_: steps.append(1), checkpoint_dir=tmp_path / "run")
    assert len(steps) == 150 and same_parameters(resumed.get_parameters(), unbroken.get_parameters())
    with pytest.raises(CheckpointError, match="its logs is 100 steps"):
        make(episodes=21).learn_offline(350, checkpoint_dir=tmp_path / "run")
    with pytest.raises(CheckpointError, match="its method of training is learn_offline"):
        make().learn(350, checkpoint_dir=tmp_path / "run")


def test_an_empty_buffer_is_named():
    with pytest.raises(ValueError, match="add_to_replay_buffer"):
        SAC("MlpPolicy", Aim()).learn_offline(10)


@pytest.mark.parametrize("algorithm", [PPO1, SAC])
def test_pretraining_fits_the_critic_to_the_experts_return(algorithm):
    """Each step pays 1, and a time limit is no end."""
    model = algorithm("MlpPolicy", Aim(offset=1), gamma=0.8, seed=0)
    model.pretrain(logs(lambda x: x, Aim(offset=1), 200), 150, 1e-3)
    if algorithm is PPO1:
        values = model.value(np.zeros((1, 1)))
    else:
        bound = model._trainer.bound
        values = bound.network.run(numpy_ops, bound.weights, bound.network.blank_inputs(1)).head("qf1")
    np.testing.assert_allclose(values, 5, atol=0.4)


def swing_up(observation):
    cosine, sine, speed = observation
    energy = 0.5 * speed**2 + 15 * (cosine - 1)
    torque = (
        -10 * np.arctan2(sine, cosine) - 2 * speed if cosine > 0.85 else 0.5 * (abs(speed) < 0.05) - energy * speed / 2
    )
    return np.clip([torque], -2, 2)


@pytest.mark.parametrize(("algorithm", "steps"), [(SAC, 12_000), (PPO1, 20_000)])
@pytest.mark.thorough
def test_a_clone_survives_learning_with_the_default_settings(algorithm, steps, tmp_path):
    envs = [gymnasium.make("Pendulum-v1") for _ in range(10)]
    clone = algorithm("MlpPolicy", "Pendulum-v1", seed=0).pretrain(logs(swing_up, envs[0], 30), 300, 1e-3)
    clone.save(tmp_path / "clone")
    model = algorithm.load(tmp_path / "clone", "Pendulum-v1")
    scores = [evaluate_policy(model, envs, seed=0)[0]]

    def evaluate(*_):
        if model.num_timesteps % (steps // 8) == 0:
            scores.append(evaluate_policy(model, envs, seed=0)[0])

    model.learn(steps, evaluate)
    at_random = -1200
    assert scores[0] > -400 and min(scores) > at_random + 0.8 * (scores[0] - at_random)


def test_the_anchor_follows_a_better_policy_and_tightens_after_a_worse_one():
    state = TrainState(np.zeros(1, np.float32))
    noise = np.tile([-1.0, 1.0], 5)

    def after_round(mean, weight):
        state.parameters[:] = weight
        anchor.judge(state, 2000, mean + noise)
        return anchor.parameters(state).item(), round(anchor.strength(state), 3)

    assert after_round(10, weight=0) == (0, 1.9)
    assert after_round(20, weight=1) == (1, 1.14)
    assert after_round(20, weight=2) == (1, 1.083)
    assert after_round(15, weight=3) == (1, 2)
    for mean in range(30, 140, 10):
        anchor.judge(state, 2000, mean + noise)
    assert anchor.strength(state) == 0
