import gymnasium
import numpy as np
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.runners import traj_segment_generator
from stable_baselines_lstm.common.vec_env import DummyVecEnv
from stable_baselines_lstm.trpo_mpi import utils
from tests.learning import engine
from tests.learning.support import jitter
from tests.rollout.support import Countdown

pytestmark = pytest.mark.quick


class Summing:
    """Upstream's interface. Its memory and its value add up the episode's observations, each plus 1."""

    initial_state = np.zeros((1, 1), np.float32)

    def __init__(self):
        self.masks = []

    def step(self, obs, state, mask):
        self.masks.append(mask)
        state = np.where(mask[:, None], 0, state) + obs + 1
        return obs, state[:, 0], state, None


def test_both_of_upstreams_paths_give_the_one_generator():
    assert utils.traj_segment_generator is traj_segment_generator


def test_segments_carry_the_state_and_the_episode_on():
    policy = Summing()
    env = Countdown(3)
    segments = traj_segment_generator(policy, env, 4)
    first = next(segments)
    second = next(segments)

    def both(key):
        return [np.ravel(segment[key]).tolist() for segment in (first, second)]

    assert both("observations") == both("actions") == [[0, 1, 2, 0], [1, 2, 0, 1]]
    assert env.actions == [0, 1, 1, 0, 1, 1, 0, 1]
    assert both("rewards") == both("true_rewards") == [[10, 11, 12, 10], [11, 12, 10, 11]]
    assert both("episode_starts") == both("masks") == [[1, 0, 0, 1], [0, 0, 1, 0]]
    assert both("dones") == [[0, 0, 1, 0], [0, 1, 0, 0]]
    assert both("states") == [[0, 1, 3, 6], [1, 3, 6, 1]]
    assert both("vpred") == [[1, 3, 6, 1], [3, 6, 1, 3]]
    assert both("nextvpred") == [[3], [6]]
    assert (both("ep_rets"), both("ep_lens"), both("total_timestep")) == ([[33], [33]], [[3], [3]], [[4], [4]])
    assert {np.shape(mask) for mask in policy.masks} == {(1,)}


@pytest.mark.parametrize(("time_limit", "last_target"), [(False, 12), (True, 12 + 0.5 * 10)])
def test_a_time_limit_bootstraps_from_the_last_observation_and_the_memory_before_the_reset(time_limit, last_target):
    segment = next(traj_segment_generator(Summing(), Countdown(3, time_limit), 3))
    utils.add_vtarg_and_adv(segment, 0.5, 1.0)
    assert segment["nextvpred"] == 0
    assert segment["tdlamret"].tolist() == [10 + 11 / 2 + last_target / 4, 11 + last_target / 2, last_target]


def test_several_environments_each_keep_their_own_memory():
    segment = next(traj_segment_generator(Summing(), [Countdown(2), Countdown(3)], 4))
    utils.add_vtarg_and_adv(segment, 1.0, 1.0)
    assert segment["vpred"].T.tolist() == [[1, 3, 1, 3], [1, 3, 6, 1]]
    assert segment["tdlamret"].T.tolist() == [[21, 11, 21, 11], [33, 23, 12, 10 + 3]]


def counting_model(env, **settings):
    settings = {"normalize_observations": False, "normalize_values": False, "gamma": 0.5, "lam": 1.0, **settings}
    small = {"n_lstm": 3, "layers": [3]}
    return jitter(PPO1("MlpLstmPolicy", env, timesteps_per_actorbatch=8, policy_kwargs=small, seed=0, **settings))


def test_a_real_policys_values_replay_from_the_recorded_states():
    model = counting_model(Countdown())
    segments = traj_segment_generator(model.policy_pi, model.env, 5)
    for segment in (next(segments), next(segments)):
        values = model.value(segment["observations"], segment["states"], segment["masks"])
        assert values == pytest.approx(segment["vpred"], abs=1e-6)


def vector(mode):
    return lambda make: gymnasium.vector.SyncVectorEnv([make], autoreset_mode=mode)


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize(
    "wrap", [lambda make: make(), lambda make: DummyVecEnv([make]), vector("SameStep"), vector("NextStep")]
)
def test_every_kind_of_environment_gives_the_update_the_same_episodes(wrap, bootstrap):
    model = counting_model(wrap(lambda: Countdown(3, time_limit=True)), bootstrap_time_limits=bootstrap)
    data = engine.rollouts(model)[0]
    state = None
    values = []
    for time in range(4):
        _, value, state, _ = model.step([[time]], state)
        values.append(value.item())
    tail = values[3] * bootstrap
    assert data.observations["observation"][data.valid][:6].ravel().tolist() == [0, 1, 2] * 2
    assert data.values[data.valid][:6].ravel() == pytest.approx(values[:3] * 2, abs=1e-6)
    assert data.returns[data.valid][:6].ravel() == pytest.approx([18.5 + tail / 8, 17 + tail / 4, 12 + tail / 2] * 2)


def test_the_environment_gets_clipped_actions_and_the_update_unclipped_ones():
    model = counting_model(Countdown())
    model.load_parameters({"model/pi/logstd:0": np.float32([[2]])}, exact_match=False)
    taken = engine.rollouts(model)[0].actions.ravel()
    assert np.abs(taken).max() > 1
    assert model.env.actions == np.clip(taken, -1, 1).tolist()
