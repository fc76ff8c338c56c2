import copy
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1, PPO2, TRPO
from stable_baselines_lstm.common import policies, set_global_seeds
from stable_baselines_lstm.tasks import Cue
from tests.dropin.tiny import NETWORK, STEPS, behaviour, jittered, same_parameters, tiny

ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Box(-0.1, 0.1, (2,)),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
]
OBSERVATION = np.ones(3, np.float32)


def with_spaces(**given):
    env = Cue()
    vars(env).update(given)
    return env


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
@pytest.mark.parametrize("policy", ["MlpLnLstmPolicy", "MlpPolicy"])
def test_predict_takes_one_observation_or_any_batch_in_any_space(space, policy):
    env = with_spaces(observation_space=space, action_space=space)
    model = jittered(tiny(env=env, policy=policy, policy_kwargs=NETWORK if "Lstm" in policy else None))
    batch = np.array([space.sample() for _ in range(100)])  # too large for the fast path, which the others take
    actions, states = model.predict(batch, deterministic=True)
    for rows in (slice(3), slice(1), 0):
        action, state = model.predict(
            batch[rows], model.policy_pi.initial_state_for(np.size(np.arange(3)[rows])), None, True
        )
        assert action.shape == actions[rows].shape
        np.testing.assert_allclose(action, actions[rows], atol=1e-6)
        assert state is states is None or np.allclose(state, states[rows], atol=1e-5)
    assert all(space.contains(action) for action in model.predict(batch[:20], mask=True)[0])


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_step_and_action_probability_agree(space):
    model = jittered(tiny(env=with_spaces(action_space=space)))
    batch = np.ones((4, 3))
    actions, values, _, neglogp = model.step(batch)
    np.testing.assert_allclose(model.action_probability(batch, actions=actions)[:, 0], np.exp(-neglogp), rtol=1e-5)
    np.testing.assert_array_equal(model.policy_pi.value(batch), values)


def test_samples_follow_the_probabilities():
    model = jittered(tiny())
    count = 3000
    model.load_parameters({"model/pi/b:0": [0, 1]}, exact_match=False)
    share = np.mean([model.predict(np.ones((50, 3)), mask=True)[0] for _ in range(count // 50)])
    assert share == pytest.approx(model.action_probability(OBSERVATION)[1], abs=2.5 / count**0.5)


def test_the_mask_clears_only_its_own_rows():
    model = jittered(tiny())
    batch = np.ones((2, 3))
    first = model.predict(batch)[1]
    second = model.predict(batch, first, mask=[True, False])[1]
    np.testing.assert_array_equal(second[0], first[0])
    assert not np.allclose(second[1], first[1])


def test_predict_notices_every_change_of_the_parameters():
    model = tiny()
    for change in (jittered, lambda model: model.learn(STEPS), lambda model: model.setup_model()):
        before = behaviour(model)
        change(model)
        assert not np.allclose(behaviour(model), before)
        np.testing.assert_array_equal(behaviour(model), behaviour(copy.deepcopy(model)))


def test_a_copy_of_a_trained_model_learns_on_alone_as_the_model_does():
    model = tiny().learn(STEPS)
    twin = copy.deepcopy(model)
    expected = behaviour(model.learn(STEPS, reset_num_timesteps=False))
    np.testing.assert_array_equal(behaviour(twin.learn(STEPS, reset_num_timesteps=False)), expected)
    np.testing.assert_array_equal(behaviour(model), expected)


def test_threads_may_share_a_model():
    model = jittered(tiny())
    batches = np.random.default_rng(0).random((400, 60, 3))

    def state_after(batch):
        return model.predict(batch, mask=True)[1]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(state_after, batches)), list(map(state_after, batches)))


def test_predict_goes_through_a_step_of_ones_own():
    class Contrary(policies.MlpLstmPolicy):
        def step(self, obs, state=None, mask=None, deterministic=False):
            actions, *rest = super().step(obs, state, mask, deterministic)
            return 1 - actions, *rest

    own, plain = (
        tiny(policy=policy).predict(OBSERVATION, deterministic=True) for policy in (Contrary, "MlpLstmPolicy")
    )
    assert own[0] == 1 - plain[0]


def test_predict_without_a_state_warns_once():
    model = tiny()
    with pytest.warns(UserWarning, match="no state") as caught:
        for _ in range(30):
            model.predict(OBSERVATION)
    assert [warning.filename for warning in caught] == [__file__]


def test_predict_with_a_state_or_without_memory_does_not_warn():
    recurrent = tiny()
    plain = PPO1("MlpPolicy", Cue())
    state = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for t in range(30):
            state = recurrent.predict(OBSERVATION, state if t % 3 else None)[1]
            plain.predict(OBSERVATION)
    assert caught == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Cue().reset(),), r"pair \(observation, info\) that reset"),
        ((np.zeros(4),), r"shape \(4,\); expected \(3,\), or \(n, 3\)"),
        ((None,), "holds object; expected numbers"),
        (([0, np.nan, 0],), "observation holds nan"),
        ((OBSERVATION, np.zeros((2, 16))), r"state has shape \(2, 16\); expected \(1, 16\)"),
        ((OBSERVATION, True), r"state has shape \(\); expected \(1, 16\)"),
        ((OBSERVATION, (0, np.zeros((1, 16)))), r"expected an array of shape \(1, 16\)"),
        ((OBSERVATION, np.full((1, 16), np.nan)), "state holds nan"),
        ((OBSERVATION, None, [True, False]), r"mask has shape \(2,\); expected \(1,\)"),
    ],
)
def test_bad_input_to_predict_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tiny().predict(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "MlpLSTMPolicy"}, "unknown policy 'MlpLSTMPolicy'.*expected one of: MlpPolicy"),
        ({"policy": dict}, "policy is <class 'dict'>; expected a name"),
        ({"policy": "CnnLstmPolicy"}, r"a CNN expects a Box of shape \(height"),
        ({"policy_kwargs": {"n_lstms": 8}}, "'n_lstms' .did you mean 'n_lstm'"),
        ({"policy_kwargs": {"n_lstm": 0}}, "n_lstm is 0; expected a whole number of at least 1"),
        ({"policy_kwargs": {"net_arch": [8]}}, "one 'lstm' among them"),
        ({"policy_kwargs": "dict(n_lstm=8)"}, "expected a dict"),
        ({"policy": "MlpPolicy"}, "unknown option of MlpPolicy 'n_lstm'"),
        ({"env": with_spaces(observation_space=spaces.Text(5))}, "Text.*expected Box"),
        ({"env": with_spaces(action_space=spaces.Text(5))}, "action space holds Text.*expected Box"),
        ({"env": None}, "env is None; expected an environment"),
        ({"env": 3}, "got 3, which has no observation_space"),
        ({"timesteps_per_actorbatch": 0}, "timesteps_per_actorbatch is 0"),
        ({"optim_batchsize": -1}, "optim_batchsize is -1"),
        ({"sequence_length": 0}, "sequence_length is 0"),
        ({"schedule": "cosine"}, "unknown schedule 'cosine'"),
        ({"gamma": 1.5}, "gamma is 1.5; expected a number of at least 0 and at most 1"),
        ({"seed": -1}, "seed is -1"),
        ({"verbose": "yes"}, "verbose is 'yes'"),
        ({"tensorboard_log": True}, "tensorboard_log is True; expected a folder"),
        ({"normalize_values": "no"}, "normalize_values is 'no'; expected True or False"),
        ({"comm": "world"}, "expected an mpi4py communicator"),
        ({"algorithm": PPO2, "nminibatches": 0}, "nminibatches is 0"),
        ({"algorithm": PPO2, "learning_rate": "lin_3e-4"}, "learning_rate is 'lin_3e-4'; expected a number"),
        ({"algorithm": TRPO, "timesteps_per_batch": 0.5}, "timesteps_per_batch is 0.5"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_argument_is_refused_at_once(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tiny(**arguments)


@pytest.mark.parametrize(
    ("attributes", "arguments", "message"),
    [
        ({"env": None}, (STEPS,), "no environment to learn in"),
        ({"gamma": -1}, (STEPS,), "gamma is -1"),
        ({"normalize_values": False}, (STEPS,), "normalize_values is False, but the network was built with True"),
        ({}, ("1e5",), "total_timesteps is '1e5'"),
        ({}, (STEPS, 3), "a callback must be"),
    ],
)
def test_learn_refuses_before_it_changes_anything(attributes, arguments, message):
    model = tiny()
    before = model.get_parameters()
    for name, value in attributes.items():
        setattr(model, name, value)
    with pytest.raises((ValueError, TypeError), match=message):
        model.learn(*arguments)
    assert same_parameters(model.get_parameters(), before)


def test_an_environment_that_does_not_match_is_refused_and_the_old_one_stays():
    model = tiny(env=(env := Cue()))
    with pytest.raises(ValueError, match=r"action_space is Discrete\(3\); expected the model's, Discrete\(2\)"):
        model.set_env(with_spaces(action_space=spaces.Discrete(3)))
    assert model.get_env() is env


def test_the_network_may_be_set_up_later():
    model = tiny(env=None, _init_setup_model=False)
    with pytest.raises(RuntimeError, match="setup_model"):
        model.predict(OBSERVATION)
    model.set_env(Cue())
    model.setup_model()
    assert same_parameters(model.get_parameters(), tiny().get_parameters())


def test_a_seed_or_the_global_seeds_make_a_run_repeatable():
    def run(seed, global_seed):
        set_global_seeds(global_seed)
        env = Cue()
        env.reset(seed=global_seed)
        return tiny(env=env, seed=seed).learn(2 * STEPS).get_parameters()

    assert same_parameters(run(1, 0), run(1, 5))
    assert same_parameters(run(None, 0), run(None, 0))
    assert not same_parameters(run(1, 0), run(2, 0))


def test_the_seed_reaches_the_environment_before_any_training():
    def opening(seed):
        env = PPO2("MlpPolicy", "CartPole-v1", seed=seed).get_env()
        return env.reset().tolist(), [env.action_space.sample() for _ in range(20)]

    assert opening(0) == opening(0) != opening(1)


def test_ppo2_says_when_it_is_asked_for_less_than_a_rollout():
    with pytest.warns(UserWarning, match="nothing is learned"):
        assert tiny(PPO2).learn(STEPS - 1).num_timesteps == 0
