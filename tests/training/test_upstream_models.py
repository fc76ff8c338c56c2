"""Models that Stable Baselines 2 saved, with and without the patches, compute here what they computed there."""

import io
import pickle
import subprocess
import warnings

import numpy as np
import pytest

from stable_baselines_lstm import A2C, ACER, ACKTR, DDPG, DQN, PPO1, PPO2, SAC, TD3, TRPO, UnreadableFileError
from stable_baselines_lstm._compat.files import read_upstream_model
from stable_baselines_lstm.common import policies
from stable_baselines_lstm.common.cmd_util import make_vec_env
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import VecNormalize
from tests.support.mpi import ROOT

DATA = ROOT / "tests" / "data"
REFERENCE = DATA / "reference"
ZOO = ROOT.parent / "shared" / "zoo"
RECORDED = sorted(path.with_name(path.name.replace(".outputs.npz", ".zip")) for path in DATA.glob("*/*.outputs.npz"))


class SubclassedPolicy(policies.LstmPolicy):
    """The class that lstm_subclass.zip was saved with."""

    def __init__(self, sess, ob_space, ac_space, n_env, n_steps, n_batch, n_lstm=12, reuse=False, **kwargs):
        network = {"layer_norm": True, "net_arch": [8, "lstm", {"vf": [5, 10]}], "feature_extraction": "mlp"}
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, n_lstm, reuse, **network, **kwargs)


def algorithm_of(path):
    return {"ppo1": PPO1, "trpo": TRPO}.get(path.name[:4], PPO2)


def assert_outputs(model, path, with_states=True):
    recorded = dict(np.load(path.with_suffix(".outputs.npz")))
    state = None
    for t, (obs, starts) in enumerate(zip(recorded["obs"], recorded["starts"], strict=True)):
        found = {
            "logp": model.action_probability(obs, state, starts, actions=recorded["taken"][t], logp=True),
            "values": model.step(obs, state, starts)[1],
        }
        found["actions"], state = model.predict(obs, state, starts, deterministic=True)
        if with_states:
            found["states"] = np.zeros((len(obs), 0)) if state is None else state
        for name, value in found.items():
            assert value.shape == recorded[name][t].shape, name
            np.testing.assert_allclose(value, recorded[name][t], rtol=1e-5, atol=1e-5, err_msg=f"{name} at step {t}")


def test_both_libraries_have_left_recordings():
    assert {path.parent.name for path in RECORDED} == {"reference", "patched"}


@pytest.mark.filterwarnings("ignore:the file's policy is a subclass")
@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_a_file_gives_its_recorded_outputs_and_still_does_once_saved_again(path):
    model = algorithm_of(path).load(path)
    copy = io.BytesIO()
    assert_outputs(model, path)
    model.save(copy)
    assert_outputs(type(model).load(copy), path)


@pytest.mark.parametrize("algorithm", [PPO1, TRPO])
@pytest.mark.parametrize("name", ["lstm_discrete", "lnlstm_box", "lstm_net_arch_relu"])
def test_an_lstm_of_ppo2_moves_into_ppo1_and_trpo(algorithm, name):
    path = REFERENCE / f"{name}.zip"
    source = PPO2.load(path)
    model = algorithm(source.policy, None, policy_kwargs=source.policy_kwargs, _init_setup_model=False)
    model.observation_space = source.observation_space
    model.action_space = source.action_space
    model.setup_model()
    model.load_parameters(path)
    assert_outputs(model, path, with_states=algorithm is PPO1)  # TRPO's critic has a memory of its own
    assert_outputs(algorithm.load(path), path)


def test_a_subclass_is_rebuilt_from_its_parameters_with_a_warning_about_its_activation():
    with pytest.warns(UserWarning, match="SubclassedPolicy.*tanh is assumed") as caught:
        PPO2.load(REFERENCE / "lstm_subclass.zip")
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "how",
    [{"policy": SubclassedPolicy}, {"policy_kwargs": {"act_fun": "tanh"}}, {"custom_objects": {"act_fun": "tanh"}}],
    ids=lambda how: next(iter(how)),
)
def test_the_class_or_its_activation_may_be_given(how):
    assert_outputs(PPO2.load(REFERENCE / "lstm_subclass.zip", **how), REFERENCE / "lstm_subclass.zip")


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("policy_registry")
def test_a_registered_class_of_the_same_name_is_used():
    policies.register_policy("Mine", SubclassedPolicy)
    assert PPO2.load(REFERENCE / "lstm_subclass.zip").policy is SubclassedPolicy


def test_the_settings_come_along():
    path = REFERENCE / "lstm_discrete.zip"
    model = PPO2.load(path)
    saved = read_upstream_model(path).data
    names = ("n_steps", "nminibatches", "n_envs", "learning_rate", "gamma", "seed", "policy_kwargs")
    assert {name: getattr(model, name) for name in names} == {name: saved[name] for name in names}


def test_a_pkl_plays_todays_cartpole_behind_its_pickled_vec_normalize():
    env = VecNormalize.load(REFERENCE / "vec_normalize.pkl", make_vec_env("CartPole-v1"))
    model = PPO1.load(str(REFERENCE / "ppo1_cartpole"), env)
    saved = read_upstream_model(REFERENCE / "ppo1_cartpole.pkl").parameters
    assert all(np.array_equal(value, saved[name]) for name, value in model.get_parameters().items())
    observation = env.reset()
    np.testing.assert_array_equal(
        model.actor()(env.get_original_obs()), model.predict(observation, None, None, True)[0]
    )


@pytest.mark.parametrize("name", ["lnlstm_box", "trpo_mlp_box", "ppo1_mlp_box", "cnnlstm"])
def test_the_unnamed_list_of_old_files_loads(name):
    path = REFERENCE / f"{name}.zip"
    model = algorithm_of(path).load(path)
    model.setup_model()
    model.load_parameters(list(read_upstream_model(path).parameters.values()))
    assert_outputs(model, path)


def test_a_pickle_of_something_else_is_refused():
    with pytest.raises(UnreadableFileError, match="lacks a policy"):
        PPO2.load(io.BytesIO(pickle.dumps(({"gamma": 0.9}, [np.zeros(2)]))))


@pytest.mark.skipif(not ZOO.is_dir(), reason="the agents of rl-baselines-zoo are not beside the repository")
@pytest.mark.parametrize(
    ("algorithm", "folder", "name", "published", "spread"),
    [
        (TRPO, "trpo", "CartPole-v1", 485.4, 70.5),
        (TRPO, "trpo", "Pendulum-v0", -177.0, 97.1),
        (PPO2, "ppo2", "CartPole-v1", 500.0, 0.0),
        (A2C, "a2c", "CartPole-v1", 499.9, 1.7),
        (ACER, "acer", "CartPole-v1", 498.6, 23.9),
        (ACKTR, "acktr", "CartPole-v1", 487.6, 63.9),
        (DQN, "dqn", "CartPole-v1", 500.0, 0.0),
        (SAC, "sac", "Pendulum-v0", -159.7, 86.7),
        (TD3, "td3", "Pendulum-v0", -149.0, 84.2),
        (DDPG, "ddpg", "Pendulum-v0", -169.8, 93.3),
    ],
)
def test_the_zoos_agents_reach_their_published_scores(algorithm, folder, name, published, spread):
    folder = ZOO / folder
    episodes = 20
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Pendulum-v0 is retired|the saved|the file's policy is a subclass")
        env = make_vec_env(name, n_envs=10, seed=0)
        # The statistics beside the Pendulum agent are another run's: with them it fails in Stable Baselines too.
        model = algorithm.load(folder / f"{name}.pkl", env=env)
    assert evaluate_policy(model, env, episodes)[0] >= published - 3 * spread / episodes**0.5
    if algorithm in (ACER, ACKTR):
        assert evaluate_policy(model.learn(4000), env, episodes)[0] >= 0.8 * published


def test_a_subclass_whose_code_sets_the_activation_is_not_guessed_at(upstream_python, tmp_path):
    script = """
import sys, tensorflow as tf
from stable_baselines import A2C
from stable_baselines.common.policies import FeedForwardPolicy

class Rectified(FeedForwardPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, act_fun=tf.nn.relu, feature_extraction="mlp", **kwargs)

A2C(Rectified, "CartPole-v1").save(sys.argv[1])
"""
    subprocess.run([upstream_python, "-c", script, tmp_path / "model.zip"], check=True, capture_output=True)
    with pytest.raises(ValueError, match=r"Rectified.*sets act_fun"):
        A2C.load(tmp_path / "model.zip")
    assert A2C.load(tmp_path / "model.zip", policy_kwargs={"act_fun": "relu"}).policy_kwargs["act_fun"] == "relu"
