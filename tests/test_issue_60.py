"""Stable Baselines' issue 60: PPO1 and TRPO with an LstmPolicy. Its call, and each way in which that failed."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1, TRPO
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.policies import LstmPolicy, MlpPolicy
from stable_baselines_lstm.tasks import Cue
from stable_baselines_lstm.trpo_mpi.utils import add_vtarg_and_adv, traj_segment_generator
from tests.dropin.tiny import STEPS, OldGymCue, behaviour, same_parameters, tiny

BOTH = pytest.mark.parametrize("algorithm", [PPO1, TRPO])


def reporters_ppo1(env):
    return PPO1(
        LstmPolicy,
        env,
        timesteps_per_actorbatch=64,
        clip_param=0.2,
        entcoeff=0.01,
        optim_epochs=5,
        optim_stepsize=3e-4,
        optim_batchsize=64,
        gamma=0.99,
        lam=0.95,
        schedule="linear",
    )


class Recording(LstmPolicy):
    """A subclass written upstream's way."""

    def __init__(self, sess, ob_space, ac_space, n_env, n_steps, n_batch, n_lstm=8, reuse=False, **kwargs):
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, n_lstm, reuse, **kwargs)
        self.given_n_batch = n_batch
        self.calls = []

    def step(self, obs, state=None, mask=None, deterministic=False):
        result = super().step(obs, state, mask, deterministic)
        self.calls.append((state, mask, result[2]))
        return result


@pytest.mark.parametrize("make", [reporters_ppo1, lambda env: tiny(TRPO, env, LstmPolicy)], ids=["PPO1", "TRPO"])
def test_the_reporters_call_trains_every_part_and_saves(make, tmp_path):
    model = make(OldGymCue())
    before = model.get_parameters()
    model.learn(total_timesteps=3 * 64)
    model.save(tmp_path / "model")

    after = model.get_parameters()
    assert model.num_timesteps == 3 * 64
    assert all(np.isfinite(after[name]).all() and not np.array_equal(after[name], before[name]) for name in after)
    np.testing.assert_array_equal(behaviour(type(model).load(tmp_path / "model")), behaviour(model))


@BOTH
def test_a_function_callback_ends_an_endless_run(algorithm):
    model = tiny(algorithm, policy=LstmPolicy)
    before = model.get_parameters()
    model.learn(1e99, lambda locals_, _globals: locals_["self"].num_timesteps < 100)
    assert model.num_timesteps == 100
    assert not same_parameters(model.get_parameters(), before)


@BOTH
def test_step_gets_one_mask_per_environment_and_the_state_it_returned(algorithm):
    policy = tiny(algorithm, policy=Recording).learn(3 * STEPS).policy_pi
    states, masks, returned = map(np.array, zip(*policy.calls, strict=True))
    assert masks.shape == (3 * STEPS, 1)
    assert masks[:, 0].tolist() == [t % Cue().length == 0 for t in range(3 * STEPS)]
    assert not states[0].any()
    # After the first rollout, the memory is worked out again under the new observation statistics.
    np.testing.assert_array_equal(states[1:STEPS], returned[: STEPS - 1])
    np.testing.assert_allclose(states[STEPS + 1 :], returned[STEPS:-1], atol=1e-6)


def test_the_generator_passes_masks_and_carries_the_state_across_segments():
    policy = tiny(policy=Recording).policy_pi
    segments = traj_segment_generator(policy, OldGymCue(), 8)
    first = next(segments)
    second = next(segments)
    assert [*first["episode_starts"], *second["episode_starts"]] == [t % 6 == 0 for t in range(16)]
    assert second["states"][0].any()
    np.testing.assert_array_equal(second["states"][0], policy.calls[7][2][0])
    assert first["nextvpred"] == pytest.approx(second["vpred"][0], abs=1e-6)
    add_vtarg_and_adv(first, gamma=1.0, lam=1.0)
    np.testing.assert_allclose(first["tdlamret"][:6], first["ep_rets"][0], atol=1e-6)


@BOTH
def test_the_policy_is_built_with_a_concrete_batch_size_yet_takes_any(algorithm):
    model = tiny(algorithm, policy=Recording)
    assert model.policy_pi.given_n_batch == 1
    for rows in (1, 5):
        actions, state = model.predict(np.zeros((rows, 3)))
        assert (actions.shape, len(state)) == ((rows,), rows)
    assert model.predict(np.zeros(3))[0].shape == ()


class Still(gymnasium.Env):
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, low, high):
        self.observation_space = spaces.Box(low, high)

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.float32), {}


@pytest.mark.parametrize("shape", [(4,), (36, 36, 1)], ids=["vector", "image"])
@pytest.mark.parametrize("bounds", ["one element is fixed", "float32's limits"])
def test_awkward_bounds_give_no_nan_and_do_not_erase_the_observation(shape, bounds):
    high = np.full(shape, 1 if bounds == "one element is fixed" else np.finfo(np.float32).max, np.float32)
    if bounds == "one element is fixed":
        high.flat[0] = 0
    model = PPO1(LstmPolicy, Still(-high, high), policy_kwargs={"n_lstm": 8}, seed=0)
    actions, _ = model.predict(np.stack([np.zeros(shape), np.minimum(high, 1)]), deterministic=True)
    assert np.isfinite(actions).all()
    assert not np.array_equal(actions[0], actions[1])


@BOTH
def test_the_update_and_its_defaults_teach_a_memory(algorithm):
    """Only sizes are set. A shuffled update, or one with no state, cannot pass 0.5."""
    sizes = {PPO1: {"timesteps_per_actorbatch": 256, "optim_epochs": 4}, TRPO: {"timesteps_per_batch": 256}}
    model = tiny(algorithm, Cue(length=4), LstmPolicy, seed=0, **sizes[algorithm])
    for _ in range(25):
        if (score := evaluate_policy(model.learn(4096), Cue(length=4), 50)[0]) == 1:
            break
    assert score == 1


def test_a_policy_without_memory_cannot_know_the_cue():
    model = PPO1(MlpPolicy, Cue())
    last = []
    for seed in range(8):
        env = Cue(length=2)
        first = env.reset(seed=seed)[0]
        last.append((first.argmax(), *model.action_probability(env.step(0)[0])))
    assert len({cue for cue, *_ in last}) == 2
    assert len({tuple(probabilities) for _, *probabilities in last}) == 1
