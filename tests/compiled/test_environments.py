import copy
import re
import traceback

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine.backends import compiled
from stable_baselines_lstm._engine.trees import arrays_in
from stable_baselines_lstm.common.callbacks import CheckpointCallback, EvalCallback, EveryNTimesteps
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import CompiledVecEnv
from stable_baselines_lstm.memory import Gru
from tests.learning.support import log_of
from tests.training.tiny import BATCH, HORIZON, At, fingerprint, throw, tiny
from tests.training.tiny import walks as tiny_walks

from .toys import Steered, Walk, walks


@pytest.mark.parametrize(
    ("algorithm", "kind", "network"),
    [("PPO1", Walk, {}), ("PPO1", Steered, {"previous_reward": True, "previous_action": True}), ("A2C", Walk, {})],
)
def test_a_rollout_without_python_is_the_one_that_a_callback_sees(algorithm, kind, network, steps_in_python):
    whole, watched = (tiny(algorithm, walks(kind), policy_kwargs={"n_lstm": 4, "layers": [4], **network}) for _ in "ab")
    log = log_of(whole, 3 * BATCH, log_interval=1)
    assert not steps_in_python
    expected = log_of(watched, 3 * BATCH, log_interval=1, callback=At(0, None))
    assert steps_in_python and fingerprint(whole) == fingerprint(watched)
    assert "info/is_success" in log
    for key in log.keys() - {"TimeElapsed", "time_elapsed", "fps"}:
        np.testing.assert_allclose(log[key], expected[key], rtol=1e-6, err_msg=key)
    segment = whole._trainer.collector.segment
    assert segment.truncated.any() and segment.terminated.any() and segment.final_values.any()


def test_gymnaxs_cartpole_moves_as_it_does_under_jax():
    env, params = gymnax.make("CartPole-v1")
    ours = CompiledVecEnv(env, 3, params=params)
    ours.seed(0)
    seen = ours.reset()
    ends = 0
    for actions in np.random.default_rng(0).integers(2, size=(40, 3)):
        states = type(env.reset_env(jax.random.key(0), params)[1])(np.zeros(3, int), *seen.T)
        expected, _, paid, ended, _ = jax.vmap(env.step_env, (None, 0, 0, None))(
            jax.random.key(0), states, actions, params
        )
        seen, rewards, dones, infos = ours.step(actions)
        finals = [info.get("terminal_observation", row) for info, row in zip(infos, seen, strict=True)]
        np.testing.assert_allclose(finals, expected, atol=1e-5)
        assert (rewards == paid).all() and (dones == ended).all() and (abs(seen[dones]) <= 0.05).all()
        ends += dones.sum()
    assert ends


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_our_own_compiler_takes_gymnaxs_classic_tasks(name):
    envs = CompiledVecEnv(gymnax.make(name), 3)._compiled_envs
    said = []
    compiled.Compiler(report=said.append).bind(envs.advance, (), envs.state, envs._actions)
    assert said == ["environment runs on native, the first choice"]


def test_it_takes_any_and_all():
    class Fenced(Walk):
        def transition_info(self, state, action, next_state, params=None):
            return {"any": (next_state > 0).any(), "all": (next_state > 0).all(), "state": next_state}

    envs = CompiledVecEnv(Fenced(), 64)._compiled_envs
    envs.reset()
    into = arrays_in((envs.state, envs.record))
    compiled.Compiler("native").bind(envs.advance, (), envs.state, envs._actions, into=into).run()
    info = envs.record.info
    assert 0 < info["all"].sum() < info["any"].sum() < 64
    np.testing.assert_equal([info["any"], info["all"]], [(info["state"] > 0).any(1), (info["state"] > 0).all(1)])


def test_its_random_numbers_are_jaxs_own_bit_for_bit():
    world = walks()._compiled_envs
    action = np.ones((2, 1), np.int32)
    world.reset()
    expected, record = jax.vmap(world.environment)(copy.deepcopy(world.state), action)
    world.step(action[:, 0])
    np.testing.assert_array_equal(world.state.key, expected.key)
    np.testing.assert_allclose(world.record.rewards, record.rewards, atol=1e-6)


def test_the_pair_from_gymnax_is_an_environment_whose_time_limit_is_bootstrapped(steps_in_python):
    env, params = gymnax.make("CartPole-v1")
    model = PPO1("MlpPolicy", (env, params.replace(max_steps_in_episode=5)), timesteps_per_actorbatch=16, seed=0)
    assert (log_of(model, 32)["EpLenMean"] == 5).all() and not steps_in_python
    segment = model._trainer.collector.segment
    assert segment.truncated.sum() == 3 and not segment.terminated.any()
    assert evaluate_policy(model, model.get_env(), 2) == (5, 0)


def test_a_run_that_is_resumed_ends_where_an_unbroken_one_does(tmp_path):
    with pytest.raises(ZeroDivisionError):
        tiny(env=walks()).learn(4 * BATCH, At(2 * BATCH + 6, throw(ZeroDivisionError)), checkpoint_dir=tmp_path)
    resumed = tiny(env=walks()).learn(4 * BATCH, checkpoint_dir=tmp_path)
    assert fingerprint(resumed) == fingerprint(tiny(env=walks()).learn(4 * BATCH))


def test_a_copy_goes_on_like_its_original():
    model = tiny(env=walks()).learn(BATCH)
    twin = copy.deepcopy(model)
    assert fingerprint(twin.learn(BATCH)) == fingerprint(model.learn(BATCH))


@pytest.mark.parametrize(("algorithm", "kind"), [("DQN", Walk), ("SAC", Steered)])
def test_an_off_policy_algorithm_learns_the_same_with_and_without_a_callback(algorithm, kind):
    alone, watched = (tiny(algorithm, walks(kind)).learn(3 * BATCH, one) for one in (None, At(0, None)))
    assert fingerprint(alone) == fingerprint(watched)


class OneWay(Walk):
    def state_info(self, state, params=None):
        return {"action_mask": jnp.stack([state[0] > 0.5, state[0] <= 0.5]).astype(jnp.int32)}


@pytest.mark.parametrize("algorithm", ["PPO1", "DQN"])
def test_masks_need_no_python_between_steps(algorithm, steps_in_python):
    options = {"param_noise": False} if algorithm == "DQN" else {}
    whole = tiny(algorithm, walks(OneWay), **options).learn(3 * BATCH)
    assert not steps_in_python
    assert fingerprint(whole) == fingerprint(tiny(algorithm, walks(OneWay), **options).learn(3 * BATCH, At(0, None)))


def test_a_mask_that_allows_nothing_is_named_as_it_is_step_by_step():
    class DeadEnd(Walk):
        def state_info(self, state, params=None):
            return {"action_mask": jnp.stack([state[0] < 1] * 2)}

    messages = []
    for callback in (None, At(0, None)):
        with pytest.raises(ValueError, match="step") as raised:
            tiny(env=walks(DeadEnd)).learn(3 * BATCH, callback)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_built_in_callbacks_need_python_only_in_the_rollouts_where_they_act(steps_in_python, tmp_path):
    def learn(*more):
        evaluation = EvalCallback(tiny_walks(), eval_freq=2 * HORIZON + 3, verbose=0)
        evaluation.eval_env.seed(0)
        saving = EveryNTimesteps(4 * BATCH, CheckpointCallback(1, tmp_path / str(len(more))))
        model = tiny(env=walks()).learn(6 * BATCH, [evaluation, saving, *more])
        saved = [path.name for path in (tmp_path / str(len(more))).iterdir()]
        return fingerprint(model), evaluation.last_mean_reward, evaluation.n_calls, saving.num_timesteps, saved

    asleep = learn()
    assert len(steps_in_python) == 3 * HORIZON
    assert asleep == learn(At(0, None))


def test_masks_are_obeyed():
    segment = tiny(env=walks(OneWay)).learn(2 * BATCH)._trainer.collector.segment
    (seen,) = segment.observations.values()
    np.testing.assert_array_equal(segment.actions[..., 0], seen[..., 0] <= 0.5)


def test_xla_runs_the_whole_rollout_of_an_environment_that_the_compiler_cannot_take(steps_in_python):
    class Sorting(Walk):
        def observation(self, state, rng, params=None):
            return jnp.sort(state)

    model = tiny(env=walks(Sorting), policy_kwargs={"memory": type("Mine", (Gru,), {})(2), "layers": []})
    (seen,) = model.learn(BATCH)._trainer.collector.segment.observations.values()
    assert (seen[..., 0] < seen[..., 1]).all() and not steps_in_python
    before = compiled.compilations
    model.learn(BATCH)
    assert compiled.compilations == before


def test_a_changed_environment_gets_code_of_its_own():
    def reward_with(value):
        env = walks(type("Paying", (Walk,), {"reward": lambda *_: value}))
        env.reset()
        return env.step([0, 0])[1].tolist()

    assert (reward_with(1.0), reward_with(2.0)) == ([1, 1], [2, 2])
    before = compiled.compilations
    assert reward_with(1.0) == [1, 1] and compiled.compilations == before


def test_a_reward_that_is_no_number_names_its_step():
    class Spoiled(Walk):
        def reward(self, state, action, next_state, rng, params=None):
            return jnp.nan * state[0]

    with pytest.raises(ArithmeticError, match=r"reward is nan at step 2 \(rank 0, environment 0\)"):
        tiny(env=walks(Spoiled)).learn(BATCH)


class Branching(Walk):
    def reward(self, state, action, next_state, rng, params=None):
        return 1.0 if action == 1 else 0.0


class InNumPy(Walk):
    def observation(self, state, rng, params=None):
        return np.tanh(state)


@pytest.mark.parametrize(("kind", "line"), [(Branching, "1.0 if action == 1"), (InNumPy, r"np.tanh\(state\)")])
def test_an_environment_that_cannot_be_traced_names_the_operation(kind, line):
    with pytest.raises(TypeError, match="cannot be compiled") as caught:
        tiny(env=kind())
    printed = "".join(traceback.format_exception(caught.value))
    assert re.search(f"test_environments.py.*\n *return {line}", printed)
