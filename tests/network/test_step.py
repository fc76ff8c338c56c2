"""One step of the network."""

import math

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm._engine.backends import tensorflow_ops
from stable_baselines_lstm.common.policies import MlpLstmPolicy
from tests.learning import engine
from tests.learning.support import Noise, jitter

pytestmark = pytest.mark.quick


def test_the_lstm_cell_equals_the_worked_example():
    """The gates i, f and o are 1/2, 3/4 and 1/4, and the candidate is tanh(x + 2h)."""
    env = Noise(spaces.Box(-1, 1, (1,)))
    policy_kwargs = {"n_lstm": 1, "net_arch": ["lstm"]}
    model = PPO1("MlpLstmPolicy", env, policy_kwargs=policy_kwargs, normalize_observations=False)
    weights = {"wx": [[0, 0, 0, 1]], "wh": [[0, 0, 0, 2]], "b": [0, math.log(3), -math.log(3), 0]}
    model.load_parameters({f"model/lstm1/{name}:0": np.float32(x) for name, x in weights.items()}, exact_match=False)
    cells = np.array([0.75 * 4 + 0.5 * math.tanh(0.5 + 2 * 0.1), 0.5 * math.tanh(0.5)])
    state = model.step([[0.5], [0.5]], [[4, 0.1], [4, 0.1]], mask=[False, True])[2]
    assert state == pytest.approx(np.column_stack([cells, 0.25 * np.tanh(cells)]), abs=1e-6)


@pytest.mark.parametrize("name", numpy_ops.ACTIVATIONS)
def test_an_activation_is_the_same_in_both_libraries(name):
    x = np.float32([-200, -7, -1, -1e-3, 0, 0.5, 3, 7, 200])
    assert numpy_ops.ACTIVATIONS[name](x) == pytest.approx(np.array(tensorflow_ops.ACTIVATIONS[name](x)), abs=1e-6)


@pytest.mark.parametrize("space", [spaces.Discrete(4), spaces.Box(-1, 1, (2,)), spaces.MultiBinary(3)])
def test_an_action_head_starts_at_a_gain_of_a_hundredth(space):
    kernel = PPO1("MlpPolicy", Noise(action_space=space)).get_parameters()["model/pi/w:0"]
    assert np.linalg.svd(kernel, compute_uv=False) == pytest.approx(0.01, rel=1e-4)


class Overridden(MlpLstmPolicy):
    def step(self, *args, **kwargs):
        return super().step(*args, **kwargs)


@pytest.mark.parametrize("environments", [1, 3])
@pytest.mark.parametrize(
    ("observation_space", "action_space", "policy_kwargs"),
    [
        (spaces.Box(-1, 1, ()), spaces.Box(-1, 1, ()), {"act_fun": "softplus"}),
        (spaces.Box(0, 255, (2, 3), np.uint8), spaces.Box(-1, 1, (2, 2)), {"act_fun": "selu", "layer_norm": True}),
        (spaces.Discrete(1), spaces.Discrete(1), {"n_lstm": 1, "layers": [1]}),
        (spaces.Discrete(4, start=-2), spaces.Discrete(3, start=5), {"act_fun": "swish"}),
        (spaces.MultiDiscrete([[2, 3], [4, 2]]), spaces.MultiDiscrete([[2, 3], [1, 4]]), {"act_fun": "relu6"}),
        (spaces.MultiBinary((2, 2)), spaces.MultiBinary((2, 3)), {"separate_critic": True}),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]), spaces.MultiDiscrete([3, 3]), {}),
    ],
)
def test_the_rollouts_fast_step_equals_the_public_one(observation_space, action_space, policy_kwargs, environments):
    def rollout(policy):
        masks = not isinstance(action_space, spaces.Box)
        envs = [Noise(observation_space, action_space, masks) for _ in range(environments)]
        small = {"n_lstm": 3, "layers": [4], "previous_action": True, **policy_kwargs}
        model = PPO1(policy, envs, timesteps_per_actorbatch=10, sequence_length=4, policy_kwargs=small, seed=0)
        return engine.rollouts(jitter(model), 2)[-1]

    fast = rollout(MlpLstmPolicy)
    public = rollout(Overridden)
    for field in ("actions", "state", "heads", "values", "returns"):
        assert getattr(fast, field) == pytest.approx(getattr(public, field), abs=1e-4), field
