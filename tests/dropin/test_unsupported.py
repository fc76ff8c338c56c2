"""What does not carry over says what to use instead."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stable_baselines_lstm
from stable_baselines_lstm import PPO2
from stable_baselines_lstm.common import policies, tf_layers
from stable_baselines_lstm.common.bit_flipping_env import BitFlippingEnv
from stable_baselines_lstm.common.runners import traj_segment_generator
from tests.dropin.tiny import tiny


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("import stable_baselines_lstm.deepq.build_graph", "no TensorFlow 1 graph"),
        ("import stable_baselines_lstm.acktr.kfac", "use optimizers.KFAC"),
        ("from stable_baselines_lstm.common import tf_util", "get_parameters"),
        ("import stable_baselines_lstm.nonsense", "No module named"),
    ],
)
def test_an_absent_module_is_an_import_error_with_advice(line, advice):
    with pytest.raises(ImportError, match=advice):
        exec(line)


def test_the_graph_and_the_session_are_refused_yet_their_names_are_free():
    model = tiny(PPO2)
    for owner, name in [(model, "sess"), (model, "graph"), (model.act_model, "obs_ph")]:
        with pytest.raises(AttributeError, match=rf"{name} does not carry over: .*(get_parameters|net_arch)"):
            getattr(owner, name)
        setattr(owner, name, "mine")
        assert getattr(owner, name) == "mine"


class FromPlaceholders(policies.ActorCriticPolicy):
    pass


class WithVariableScope(policies.LstmPolicy):
    def __init__(self, *args, **kwargs):
        import tensorflow as tf

        super().__init__(*args, **kwargs)
        tf.variable_scope("model")


class WithMoreOutputs(policies.LstmPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.extra = self.processed_obs * 2


class WithSession(policies.LstmPolicy):
    def step(self, obs, state=None, mask=None, deterministic=False):
        return self.sess.run([self.action], {self.obs_ph: obs})


@pytest.mark.parametrize("policy", [FromPlaceholders, WithVariableScope, WithMoreOutputs, WithSession])
def test_a_policy_written_as_a_graph_is_pointed_to_net_arch(policy):
    with pytest.raises(NotImplementedError, match="net_arch, cnn_extractor or features_extractor"):
        tiny(policy=policy).predict(np.zeros(3))


def test_so_is_an_off_policy_one_whose_graph_would_be_ignored():
    policy = type("Mine", (stable_baselines_lstm.sac.MlpPolicy,), {"make_actor": lambda *_: None})
    with pytest.raises(NotImplementedError, match=r"Mine defines make_actor.*net_arch"):
        stable_baselines_lstm.SAC(policy, "Pendulum-v1")


def test_each_public_name_in_upstreams_modules_works_or_says_what_replaces_it(upstream_python):
    (root,) = Path(upstream_python).parents[1].glob("lib/python3.7/site-packages/stable_baselines")
    unexplained = []
    for file in root.rglob("*.py"):
        path = ["stable_baselines_lstm", *file.relative_to(root).with_suffix("").parts]
        definitions = [x for x in ast.parse(file.read_text()).body if isinstance(x, ast.ClassDef | ast.FunctionDef)]
        try:
            module = importlib.import_module(".".join(path).removesuffix(".__init__"))
        except ImportError as error:
            assert "is not part of stable_baselines_lstm: " in str(error)
            continue
        names = [x.name for x in definitions if not x.name.startswith(("_", "test_"))]
        unexplained += [f"{module.__name__}.{name}" for name in names if not hasattr(module, name)]
    assert not unexplained


def test_upstreams_helpers_for_a_replay_buffer_work():
    model = stable_baselines_lstm.DQN("MlpPolicy", "CartPole-v1")
    model.replay_buffer_add(np.zeros(4), 1, 2.5, np.ones(4), False, {})
    assert model.replay_buffer.sample(1)[2] == [2.5] and not model.is_using_her()
    assert stable_baselines_lstm.HER("MlpPolicy", BitFlippingEnv(3), stable_baselines_lstm.DQN).is_using_her()


def test_graph_helpers_and_gail_are_refused():
    for use in (tf_layers.lstm, policies.mlp_extractor, lambda: tf_layers.linear(np.zeros((1, 2)), "fc", 2)):
        with pytest.raises(NotImplementedError, match="net_arch"):
            use()
    with pytest.raises(NotImplementedError, match="use GAIL"):
        traj_segment_generator(tiny().policy_pi, "Cue-v0", 8, gail=True)


def test_the_alias_is_opt_in_gives_the_same_objects_and_lets_the_zoos_imports_pass():
    script = """
import pytest, stable_baselines_lstm as ours
with pytest.raises(ModuleNotFoundError):
    import stable_baselines
ours.install_as_stable_baselines()
ours.install_as_stable_baselines()

import stable_baselines.common.vec_env.dummy_vec_env
from stable_baselines import A2C, PPO2, SAC, logger
from stable_baselines.common import tf_util
from stable_baselines.common.base_class import _UnvecWrapper
from stable_baselines.common.noise import NormalActionNoise
from stable_baselines.common.policies import register_policy
from stable_baselines.deepq.policies import FeedForwardPolicy
from stable_baselines.her import HERGoalEnvWrapper
from stable_baselines.ppo2.ppo2 import constfn

register_policy("CustomDQNPolicy", type("CustomDQNPolicy", (FeedForwardPolicy,), {}))
assert (stable_baselines, PPO2, logger) == (ours, ours.PPO2, ours.logger)
assert stable_baselines.common.vec_env.__spec__.name == "stable_baselines_lstm.common.vec_env"
assert not isinstance(PPO2("MlpPolicy", "CartPole-v1").env, (HERGoalEnvWrapper, _UnvecWrapper))
with pytest.raises(NotImplementedError, match="no TensorFlow 1 graph"):
    tf_util.make_session()
with pytest.raises(ImportError):
    import stable_baselines.nonsense
print("done")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "done\n", result.stderr


def test_the_alias_does_not_replace_a_library_that_is_already_in_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines", np)
    with pytest.raises(RuntimeError, match="already imported"):
        stable_baselines_lstm.install_as_stable_baselines()
