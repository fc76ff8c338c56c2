"""What real scripts do with a model. They share one file so that they share their compiled code."""

import copy
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stable_baselines_lstm import PPO1, PPO2, logger
from stable_baselines_lstm.bench import Monitor, load_results
from stable_baselines_lstm.common import make_vec_env
from stable_baselines_lstm.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines_lstm.common.policies import conv, conv_to_fc, linear
from stable_baselines_lstm.common.vec_env import DummyVecEnv, SubprocVecEnv, VecCheckNan, VecFrameStack, VecNormalize
from stable_baselines_lstm.tasks import Cue
from tests.dropin.tiny import ALGORITHMS, STEPS, DuckCue, OldGymCue, behaviour, same_parameters, tiny

LENGTH = Cue().length
SINGLE = {
    "old gym": OldGymCue,
    "duck-typed": DuckCue,
    "id": lambda: "Cue-v0",
    "function": lambda: lambda: Cue(),
    "monitored old gym": lambda: Monitor(OldGymCue(), None),
    "list": lambda: [DuckCue()],
    "DummyVecEnv": lambda: VecCheckNan(DummyVecEnv([OldGymCue])),
    "SubprocVecEnv": lambda: SubprocVecEnv([Cue]),
    "gymnasium, same step": lambda: SyncVectorEnv([Cue], autoreset_mode=AutoresetMode.SAME_STEP),
}


@pytest.fixture(autouse=True)
def _fresh_logger():
    yield
    logger.reset()


def at_each_step(read, seen):
    return lambda locals_, _globals: seen.append(read(locals_))


@pytest.mark.parametrize("kind", SINGLE)
def test_every_kind_of_environment_gives_the_same_model(kind):
    model = tiny(env=SINGLE[kind]()).learn(2 * STEPS)
    getattr(model.env, "close", lambda: None)()
    assert same_parameters(model.get_parameters(), tiny().learn(2 * STEPS).get_parameters())


@pytest.mark.parametrize("algorithm", [PPO1, PPO2])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_gymnasiums_vector_environments_give_whole_episodes(algorithm, mode):
    sizes = {PPO1: {"timesteps_per_actorbatch": STEPS // 2}, PPO2: {"n_steps": STEPS // 2}}[algorithm]
    model = tiny(algorithm, SyncVectorEnv([Cue] * 2, autoreset_mode=mode), **sizes).learn(3 * STEPS)
    period = LENGTH + (mode is AutoresetMode.NEXT_STEP)
    assert [episode["l"] for episode in model.ep_info_buf] == [LENGTH] * 2 * len(
        range(LENGTH, 3 * STEPS // 2 + 1, period)
    )


def test_a_retired_id_gives_its_successor():
    with pytest.warns(UserWarning, match="Pendulum-v0 is retired"):
        assert PPO2("MlpPolicy", "Pendulum-v0").get_env().get_attr("spec")[0].id == "Pendulum-v1"


def test_old_gyms_own_cartpole_is_accepted_beside_gymnasiums():
    import gym

    model = PPO2("MlpLstmPolicy", gym.make("CartPole-v1"), policy_kwargs={"n_lstm": 4})
    env = model.get_env()
    assert env.step(model.predict(env.reset())[0])[1] == [1]
    model.set_env(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_float_total_and_a_count_that_goes_on(algorithm):
    model = tiny(algorithm)
    assert model.learn(2.0 * STEPS).num_timesteps == 2 * STEPS
    assert model.learn(np.int64(STEPS), reset_num_timesteps=False).num_timesteps == 3 * STEPS
    assert model.learn(STEPS).num_timesteps == STEPS


def test_learn_takes_a_seed():
    def run(seed):
        model = tiny(seed=None)
        model.load_parameters(tiny().get_parameters())
        return model.learn(STEPS, seed=seed).get_parameters()

    assert same_parameters(run(1), run(1))
    assert not same_parameters(run(1), run(2))


@pytest.mark.parametrize("algorithm", [PPO1, PPO2])
def test_the_environment_may_be_assigned_between_runs_or_during_one(algorithm):
    model = tiny(algorithm).learn(STEPS)
    envs = [Monitor(Cue(), None) for _ in range(2)]
    model.env = envs[0]

    def switch(_locals, _globals):
        if model.num_timesteps == STEPS:
            model.env = envs[1]

    model.learn(3 * STEPS, switch)
    assert [env.get_total_steps() for env in envs] == [STEPS, 2 * STEPS]


def test_ppo2s_schedules_get_the_remaining_share_and_a_zero_rate_changes_nothing():
    asked = []
    model = tiny(PPO2, learning_rate=lambda remaining: asked.append(remaining) or 0.0, cliprange=lambda x: 0.2 * x)
    before = model.get_parameters()
    model.learn(4 * STEPS + 5)
    assert asked[-4:] == [1, 0.75, 0.5, 0.25]
    assert same_parameters(model.get_parameters(), before)


def test_a_callback_finds_the_model_and_the_values_that_the_policy_gives():
    model = tiny(PPO2)
    seen = []
    names = ("obs", "dones", "values", "actions", "neglogpacs")
    first = copy.deepcopy(model)
    model.learn(STEPS, at_each_step(lambda locals_: {name: np.copy(locals_[name]) for name in names}, seen))
    state = None
    for before, now in zip(seen[LENGTH - 1 :], seen[LENGTH:], strict=False):
        arguments = before["obs"], state, before["dones"]
        np.testing.assert_allclose(now["values"], first.policy_pi.value(*arguments), atol=1e-6)
        logp = first.action_probability(*arguments, actions=now["actions"], logp=True)
        np.testing.assert_allclose(now["neglogpacs"], -logp[0], atol=1e-6)
        state = first.step(*arguments)[2]
    model.learn(STEPS, at_each_step(lambda locals_: (locals_["self"], locals_["self"].model), seen))
    assert seen[-1] == (model, model)


def test_locals_read_like_any_dict():
    def ways(locals_):
        locals_["mine"] = 1
        copies = (dict(locals_), {**locals_}, locals_.copy(), copy.copy(locals_), dict(locals_.items()))
        return {locals_["i"], locals_.get("i"), *(one["i"] for one in copies)}, locals_.get("mine"), locals_.get("no")

    tiny().learn(STEPS, at_each_step(ways, seen := []))
    assert seen == [({t}, 1, None) for t in range(STEPS)]


def test_old_callbacks_find_the_segment_and_the_counters():
    class Old(BaseCallback):
        def _on_rollout_end(self):
            seen.append((self.locals["iters_so_far"], len(self.locals["rewbuffer"]), self.locals["seg"]["ep_lens"]))

    seen = []
    episodes = STEPS // LENGTH
    tiny().learn(2 * STEPS, Old())
    assert seen == [(0, 0, [LENGTH] * episodes), (1, episodes, [LENGTH] * episodes)]


def test_a_callback_with_its_own_update_locals_is_told_of_every_step():
    class Own(BaseCallback):
        def update_locals(self, locals_):
            seen.append(locals_["i"])

    seen = []
    tiny().learn(STEPS, Own())
    assert seen == list(range(STEPS))


def test_self_play_loads_opponents_in_reset_and_evaluates_on_the_training_environment(tmp_path):
    class Arena(OldGymCue):
        opponents = 0

        def reset(self):
            if (tmp_path / "best_model.zip").exists():
                PPO1.load(tmp_path / "best_model", env=self).predict(np.zeros(3))
                self.opponents += 1
            return super().reset()

    env = Arena()
    seen = []
    model = tiny(env=env)
    evaluation = EvalCallback(env, best_model_save_path=tmp_path, eval_freq=20, n_eval_episodes=2, verbose=0)
    model.learn(2 * STEPS, [evaluation, at_each_step(lambda locals_: locals_["episode_start"], seen)])
    assert env.opponents > 0
    assert seen == [t % 20 % LENGTH == 0 for t in range(2 * STEPS)]
    assert {episode["l"] for episode in model.ep_info_buf} == {LENGTH}


def test_the_zoos_way_to_train_enjoy_and_train_on(tmp_path):
    env = VecNormalize(make_vec_env("Cue-v0", seed=0, monitor_dir=tmp_path))
    model = tiny(PPO2, env).learn(2 * STEPS, CheckpointCallback(STEPS, tmp_path))
    model.save(f"{tmp_path}/Cue-v0")
    model.get_vec_normalize_env().save(f"{tmp_path}/vecnormalize.pkl")
    assert load_results(tmp_path)["r"].tolist() == [episode["r"] for episode in model.ep_info_buf]

    env = VecNormalize.load(f"{tmp_path}/vecnormalize.pkl", make_vec_env("Cue-v0"))
    env.training = env.norm_reward = False
    loaded = PPO2.load(f"{tmp_path}/Cue-v0.zip", env=env)
    actor = loaded.actor()
    observation = env.reset()
    state = None
    done = [False]
    for _ in range(2 * LENGTH):
        action, state = loaded.predict(observation, state=state, mask=done, deterministic=True)
        assert actor(env.get_original_obs(), done) == action
        observation, _, done, _ = env.step(action)

    again = PPO2.load(tmp_path / f"rl_model_{STEPS}_steps", env=env, tensorboard_log=None, verbose=0, ent_coef=0.0)
    assert again.learn(STEPS, reset_num_timesteps=False).num_timesteps == 2 * STEPS


def test_stacked_frames_widen_the_first_layer():
    model = tiny(PPO2, VecFrameStack(make_vec_env("Cue-v0", 2), 4))
    assert model.get_parameters()["model/pi_fc0/w:0"].shape[0] == 4 * 3
    assert model.predict(model.env.reset())[0].shape == (2,)


def test_verbose_prints_a_table_per_iteration_and_zero_prints_nothing(capsys):
    tiny().learn(2 * STEPS)
    assert capsys.readouterr().out == ""
    tiny(verbose=1).learn(2 * STEPS)
    assert capsys.readouterr().out.count("| TimestepsSoFar") == 2


def test_ppo2_logs_by_its_interval_with_a_callbacks_own_values(tmp_path):
    logger.configure(tmp_path, ["csv"])
    tiny(PPO2).learn(6 * STEPS, lambda *_: logger.logkv("note", "=1+1"), log_interval=3)
    log = logger.read_csv(tmp_path / "progress.csv")
    assert (log["n_updates"].tolist(), set(log["note"])) == ([1, 3, 6], {"=1+1"})


def test_the_progress_bar_reaches_its_end(capsys):
    tiny().learn(3 * STEPS, progress_bar=True)
    assert "100%" in capsys.readouterr().err.split("\r")[-1]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_tensorboard_reads_each_run_with_upstreams_tags_and_a_callbacks_summary(algorithm, tmp_path):
    import tensorflow as tf

    def summarise(locals_, _globals):
        summary = tf.compat.v1.Summary(value=[tf.compat.v1.Summary.Value(tag="mine", simple_value=0.5)])
        locals_["writer"].add_summary(summary, locals_["self"].num_timesteps)

    model = tiny(algorithm, tensorboard_log=tmp_path)
    model.learn(STEPS, summarise, tb_log_name="run").learn(STEPS, tb_log_name="run", reset_num_timesteps=False)
    model.learn(STEPS)
    assert {path.name for path in tmp_path.iterdir()} == {"run_1", f"{algorithm.__name__}_1"}
    events = EventAccumulator(str(tmp_path / "run_1")).Reload()
    for tag in ("episode_reward", "loss/policy_gradient_loss", "loss/value_function_loss", "loss/entropy_loss"):
        assert [event.step for event in events.Scalars(tag)] == [STEPS, 2 * STEPS]
    first = [episode["r"] for episode in model.ep_info_buf][: STEPS // LENGTH]
    assert events.Scalars("episode_reward")[0].value == pytest.approx(np.mean(first))
    assert [event.value for event in events.Scalars("mine")] == [0.5] * STEPS


def small_cnn(images, filters=2, **kwargs):
    import tensorflow as tf

    features = tf.nn.relu(conv(images, "c1", n_filters=filters, filter_size=3, stride=2, init_scale=2**0.5, **kwargs))
    return tf.nn.tanh(linear(conv_to_fc(features), "fc1", n_hidden=8, init_scale=2**0.5))


def test_a_cnn_extractor_written_with_tf_layers_trains_saves_and_loads(tmp_path):
    def draw(observation):
        return np.resize(255 * observation, (7, 7, 1)).astype(np.uint8)

    env = gymnasium.wrappers.TransformObservation(Cue(), draw, spaces.Box(0, 255, (7, 7, 1), np.uint8))
    model = tiny(PPO2, env, "CnnLstmPolicy", policy_kwargs={"n_lstm": 8, "cnn_extractor": small_cnn, "filters": 3})
    before = model.get_parameters()
    after = model.learn(STEPS).get_parameters()
    assert after["model/c1/w:0"].shape == (3, 3, 1, 3)
    assert not any(np.array_equal(after[name], before[name]) for name in ("model/c1/w:0", "model/fc1/w:0"))

    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"small_cnn.*custom_objects={'cnn_extractor'"):
        PPO2.load(tmp_path / "model")
    for how in ({"allow_pickle": True}, {"custom_objects": {"cnn_extractor": partial(small_cnn)}}):
        np.testing.assert_allclose(behaviour(PPO2.load(tmp_path / "model", **how)), behaviour(model), rtol=1e-6)
    with pytest.raises(NotImplementedError, match=r"no attribute 'layers'.*features_extractor"):
        tiny(env=env, policy="CnnPolicy", policy_kwargs={"cnn_extractor": with_tensorflow_1})


def with_tensorflow_1(images):
    import tensorflow as tf

    return tf.layers.flatten(images)
