"""A model is shown what it was trained on, wherever it is used. tests/combinations covers the usual stacks."""

import copy
import pickle

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import DDPG, GAIL, PPO1
from stable_baselines_lstm.common.callbacks import EvalCallback
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj
from tests.export.models import Noise
from tests.export.runtimes import PATHS, exported
from tests.inputs.tasks import LENGTH, RIGHT, Doubled, Gauge, choices, demonstrations, dqn, normalized, ppo
from tests.learning.support import log_of


@pytest.fixture(scope="module")
def trained():
    model = ppo(normalized()).learn(1024)
    assert choices(model.actor()) == RIGHT
    return model


@pytest.fixture
def saved(trained, tmp_path):
    trained.save(tmp_path / "trained")
    return tmp_path / "trained"


def test_the_statistics_outlast_training_on_without_the_wrapper(saved, tmp_path):
    PPO1.load(saved, Gauge()).learn(128).save(tmp_path / "later")
    assert choices(PPO1.load(tmp_path / "later").actor()) == RIGHT


def test_parameters_bring_their_statistics_along(trained):
    other = ppo(Gauge(), seed=1)
    other.load_parameters(trained.get_parameters())
    assert choices(other.actor()) == RIGHT


def test_loading_parameters_puts_their_statistics_into_a_wrapper_that_has_others(saved, trained):
    other = ppo(env := normalized(lambda: Gauge(-300.0))).learn(64)
    other.load_parameters(saved)
    assert env.obs_rms.mean == trained.env.obs_rms.mean
    assert choices(other.actor()) == RIGHT


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_an_actor_normalises_too(trained, duplicate):
    assert choices(duplicate(trained.actor())) == RIGHT


def test_an_evaluation_ignores_its_wrappers_own_statistics_and_leaves_them_alone(trained):
    env = normalized()
    env.obs_rms.mean[:] = 7
    assert evaluate_policy(trained, env, 3) == (LENGTH, 0)
    assert (env.obs_rms.mean, env.training) == (7, True)


def test_a_model_that_was_trained_raw_is_evaluated_raw_under_a_wrapper():
    model = ppo(Gauge(0.0)).learn(1024)
    env = normalized(lambda: Gauge(0.0))
    env.obs_rms.mean[:] = 100
    assert evaluate_policy(model, env, 3)[0] == LENGTH


def test_a_callback_evaluates_on_a_bare_environment():
    callback = EvalCallback(Gauge(), eval_freq=1024, verbose=0)
    ppo(normalized()).learn(1024, callback)
    assert callback.last_mean_reward == LENGTH


def test_ddpgs_eval_env_gets_the_statistics():
    class Steered(Gauge):
        action_space = spaces.Box(-1, 1, (1,))

        def step(self, action):
            self.steps = [*getattr(self, "steps", []), (self.readings[-1], action[0])]
            return super().step(0)

    model = DDPG("MlpPolicy", normalized(Steered), eval_env=Steered(), nb_train_steps=0, policy_kwargs={"layers": [4]})
    with pytest.warns(UserWarning, match="no update ran"):
        model.learn(100)
    readings, actions = np.float32(model.eval_env.steps).T
    np.testing.assert_allclose(actions, model.actor()(readings[:, None])[:, 0], atol=1e-6)


def test_the_wrappers_in_another_order_are_refused_for_training():
    model = ppo(VecNormalize(VecFrameStack(DummyVecEnv([Gauge]), 2))).learn(64)
    with pytest.raises(ValueError, match="order of training"):
        model.set_env(VecFrameStack(normalized(), 2))


def test_a_wrapper_that_repeats_actions_has_all_their_rewards_in_its_score():
    class Twice(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        def step_async(self, actions):
            self.actions = actions

        def step_wait(self):
            first = self.venv.step(self.actions)[1]
            observations, rewards, dones, infos = self.venv.step(self.actions)
            return observations, first + rewards, dones, infos

    class Paying(Gauge):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 3.0, *rest

    assert set(log_of(ppo(Twice(normalized(Paying))), 128)["EpRewMean"]) == {3 * LENGTH}


# A user's wrapper that changes what the VecNormalize gives


@pytest.fixture(scope="module")
def opaque():
    return ppo(Doubled(normalized())).learn(1024)


def test_it_is_evaluated_under_the_same_wrappers_with_the_saved_statistics(opaque, tmp_path):
    opaque.save(tmp_path / "model")
    assert evaluate_policy(PPO1.load(tmp_path / "model"), Doubled(normalized()), 3)[0] == LENGTH


def test_raw_observations_are_refused_with_what_to_do(opaque, tmp_path):
    for use in (opaque.actor, lambda: opaque.export(tmp_path / "a.onnx"), lambda: evaluate_policy(opaque, Gauge())):
        with pytest.raises(ValueError, match="normalize=False"):
            use()
    shown = np.float32([[-2], [2]])
    assert opaque.actor(normalize=False)(shown).tolist() == [0, 1]
    assert exported(opaque, "onnx", tmp_path, normalize=False)(observation=shown)["action"].tolist() == [0, 1]


def test_its_replay_gives_what_was_shown():
    shown = []
    model = dqn(Doubled(normalized())).learn(64, lambda variables, _: shown.append(variables["obs"][0]))
    replay = model._trainer.replay
    indices = replay.indices()[replay.columns["is_step"][replay.indices()]]
    drawn = model._trainer.sampler().at(replay, model._trainer.bound.transform, np.random.default_rng(0), indices)
    np.testing.assert_allclose(drawn.observations["observation"].ravel(), shown)


# Experts and peers


def test_a_recording_under_a_vec_normalize_is_raw(trained):
    env = normalized()
    recording = generate_expert_traj(trained, env=env, n_episodes=1)
    assert recording["obs"].ravel().tolist() == env.envs[0].readings[:LENGTH]
    is_right = recording["actions"].ravel() == (recording["obs"].ravel() > 50)  # the expert samples its actions
    assert recording["rewards"].tolist() == is_right.tolist()
    assert recording["episode_returns"].tolist() == [is_right.sum()] and is_right.mean() > 0.6


@pytest.mark.parametrize("own", [False, True], ids=["VecNormalize", "the model's own"])
def test_a_clone_works_and_statistics_alone_do_not_undo_it(own):
    elsewhere = Gauge(500.0)
    model = ppo(elsewhere if own else normalized(lambda: elsewhere), normalize_observations=own, optim_stepsize=0.0)
    model.pretrain(demonstrations(Gauge()), n_epochs=30, learning_rate=1e-2)
    assert choices(model.actor()) == RIGHT
    assert choices(model.learn(2048).actor()) == RIGHT


def test_statistics_follow_a_trained_model_only_as_fast_as_it_learns():
    model = ppo(Gauge(), normalize_observations=True).learn(1024)
    model.set_env(Gauge(80.0))
    model.optim_stepsize = 1e-6
    assert choices(model.learn(1024).actor()) == RIGHT
    model.optim_stepsize = 1e-2
    assert model.learn(1024).get_parameters()["model/obs_rms/mean:0"] > 54


def test_gail_is_not_told_the_experts_steps_by_their_scale():
    """The expert plays at random, as the new policy does, so nothing else tells them apart."""
    rng = np.random.default_rng(0)
    dataset = demonstrations(Gauge())
    dataset.actions[:] = rng.integers(2, size=dataset.actions.shape)
    model = GAIL("MlpPolicy", normalized(), dataset, 8, g_step=1, d_stepsize=3e-2, timesteps_per_batch=64, seed=0)
    log = log_of(model, 64 * 20)
    assert np.mean([log["expert_acc"][-8:], log["generator_acc"][-8:]]) < 0.7


def test_a_peer_sees_through_its_own_statistics(trained):
    """Its copy without the wrapper acts alike, so nothing separates the two."""
    twin = ppo(Gauge(), sepcoeff=1.0, peers=[trained], optim_stepsize=0.0)
    twin.load_parameters(trained.get_parameters())
    assert log_of(twin, 64)["closeness"] == pytest.approx([100], rel=1e-3)
    stranger = ppo(Gauge(), sepcoeff=1.0, peers=[trained], optim_stepsize=0.0)
    stranger.load_parameters(dict(trained.get_parameters()))
    assert log_of(stranger, 64)["closeness"][0] < 50


def test_what_is_done_to_the_wrapper_after_training_leaves_the_model_alone():
    env = normalized()
    network = {"n_lstm": 4, "layers": [4], "previous_reward": True}
    model = PPO1("MlpLstmPolicy", env, timesteps_per_actorbatch=16, policy_kwargs=network, seed=0).learn(16)

    def memory():
        actor = model.actor()
        for _ in range(2):
            actor([52.0], previous_reward=3.0)
        return actor.state

    before = memory()
    env.norm_reward = False
    env.obs_rms.mean += 9
    np.testing.assert_array_equal(memory(), before)


def test_a_subclass_that_changes_what_vec_normalize_gives_is_not_taken_for_it():
    class Halved(VecNormalize):
        def step_wait(self):
            observations, *rest = super().step_wait()
            return observations / 2, *rest

    model = ppo(Halved(DummyVecEnv([Gauge])), bootstrap_time_limits=False).learn(64)
    with pytest.raises(ValueError, match="another wrapper changed"):
        model.actor()


@pytest.mark.parametrize("format", PATHS)
def test_every_export_pads_a_stack_of_raw_images_as_the_wrappers_did(format, tmp_path):
    class Blinking(Noise):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return super().reset(seed=int(self.np_random.integers(1000)))

        def step(self, action):
            observation, *rest = super().step(action)
            return observation * (self.np_random.random() < 0.5), *rest

    def make():
        return Blinking(spaces.Box(0, 255, (2, 3, 2), np.uint8), spaces.Box(-1, 1, (1,)))

    env = VecFrameStack(normalized(make), 3)
    bare = VecFrameStack(DummyVecEnv([make]), 3)
    model = ppo(env).learn(64)
    step = exported(model, format, tmp_path)
    actor = model.actor()
    env.venv.training = False
    env.seed(0), bare.seed(0)
    shown = env.reset()
    raw = bare.reset()
    age = 0
    for _ in range(30):
        expected = model.predict(shown, deterministic=True)[0]
        found = step(observation=np.float32(raw), episode_step=np.int32([age]))["action"]
        np.testing.assert_allclose([found, actor(raw, age == 0)], [expected] * 2, atol=1e-5)
        shown = env.step(expected)[0]
        raw, _, done, _ = bare.step(expected)
        age = 0 if done[0] else age + 1


def test_a_clone_of_stacked_frames_under_a_vec_normalize_plays_on_raw_ones():
    def stacked(env):
        return VecFrameStack(env, 2)

    recording = generate_expert_traj(
        lambda x: (x[:, -1] > 50).astype(int), env=stacked(DummyVecEnv([Gauge])), n_episodes=20
    )
    model = dqn(stacked(normalized())).pretrain(ExpertDataset(traj_data=recording, verbose=0), 30, 1e-2)
    assert evaluate_policy(model, stacked(DummyVecEnv([Gauge])), 3)[0] == LENGTH
