"""Tiny models on random data. Tests that take the same case share its compiled code."""

import copy
import json
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from stable_baselines_lstm import PPO1, TRPO, logger

VECTOR = spaces.Box(-2, 6, (3,))
CHOICE = spaces.Discrete(3)
# Two environments of 11 steps make six sequences of four, of which two are padded.
HORIZON = 11
ENVIRONMENTS = 2
LENGTH = 4
ROLLOUT = HORIZON * ENVIRONMENTS


class Noise(gymnasium.Env):
    """Random observations, rewards, ends and time limits; if asked, random masks and a second reward too."""

    def __init__(self, observation_space=VECTOR, action_space=CHOICE, masks=False, counting=None, bonus=False):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = action_space
        self.masks = masks
        self.counting = counting
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        return self.observation_space.sample(), self._info()

    def step(self, action):
        assert self.action_space.contains(np.asarray(action))
        if self.masks:
            indices = np.ravel(action - getattr(self.action_space, "start", 0))
            assert all(branch[index] for branch, index in zip(self._legal, indices, strict=True))
        terminated, truncated = (self.np_random.random(2) < 0.12).tolist()
        return self.observation_space.sample(), self.np_random.normal(), terminated, truncated, self._info()

    def _info(self):
        rng = self.np_random
        info = {}
        if self.masks:
            self._legal = [rng.permutation(size) <= rng.integers(size) for size in branch_sizes(self.action_space)]
            info["action_mask"] = np.concatenate(self._legal)
        if self.counting is not None:
            info["loss_mask"] = rng.random() < self.counting
        if self.bonus:
            info["rewards"] = {"bonus": 5 * rng.random()}
        return info


def branch_sizes(space):
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()


_SMALL = {"n_lstm": 4, "net_arch": [5, "lstm"]}
_CAMERA = spaces.Dict({"camera": spaces.Box(0, 255, (20, 20, 1), np.uint8), "speed": VECTOR})
# The policy, its arguments, the environment's, and the model's.
CASES = {
    "lstm": ("MlpLstmPolicy", {"n_lstm": 2, "net_arch": ["lstm"]}, {}, {}),
    "layer norm": (
        "MlpLnLstmPolicy",
        {**_SMALL, "previous_action": True},
        {"action_space": spaces.Box(-1, 1, (2,))},
        {},
    ),
    "masks": (
        "MlpLstmPolicy",
        {**_SMALL, "previous_action": True, "separate_critic": True},
        {"action_space": spaces.MultiDiscrete([2, 4]), "masks": True, "counting": 0.7, "bonus": True},
        {"reward_streams": {"extrinsic": {}, "bonus": {"gamma": 0.8, "weight": 0.5}}},
    ),
    "feed-forward": ("MlpPolicy", {"layers": [5]}, {"masks": True, "counting": 0.7}, {"normalize_observations": True}),
    "camera": ("CnnLstmPolicy", {**_SMALL, "cnn_extractor": "small"}, {"observation_space": _CAMERA}, {}),
}


def make(case, algorithm=PPO1, environment=None, seed=0, network=None, **settings):
    """A model whose weights are all off their first values. PPO1 takes one step on each whole rollout."""
    policy, policy_kwargs, own_environment, own_settings = CASES[case]
    policy_kwargs = policy_kwargs | (network or {})
    envs = [Noise(**own_environment | (environment or {})) for _ in range(ENVIRONMENTS)]
    defaults = {"timesteps_per_batch": HORIZON}
    if algorithm is not TRPO:
        defaults = {"timesteps_per_actorbatch": HORIZON, "optim_epochs": 1, "optim_batchsize": 1000}
        defaults["schedule"] = "constant"
    settings = {"sequence_length": LENGTH, **defaults, **own_settings, **settings}
    return jitter(algorithm(policy, envs, policy_kwargs=policy_kwargs, seed=seed, **settings), seed)


def jitter(model, seed=0, size=0.5):
    """So that no zero bias, unit gain or nearly uniform policy hides a mistake."""
    rng = np.random.default_rng(seed)
    moved = {}
    for name, value in weights_of(model).items():
        moved[name] = value + np.float32(size * rng.normal(size=value.shape) / np.sqrt(np.prod(value.shape[:-1])))
    model.load_parameters(model.get_parameters() | moved)
    return model


def weights_of(model):
    """Without the running statistics."""
    return {name: value for name, value in model.get_parameters().items() if "_rms/" not in name}


def log_of(model, steps, **options):
    """Learn, and return each key's column of the log."""
    with tempfile.TemporaryDirectory() as folder:
        with logger.ScopedConfigure(folder, ["json"]):
            model.learn(steps, **options)
        rows = [json.loads(line) for line in Path(folder, "progress.json").read_text().splitlines()]
    return {key: np.array([row.get(key) for row in rows], float) for key in rows[-1]}


def assert_close(found, expected, tolerance=1e-4):
    """Arrays by name. The tolerance is a share of each array's largest element, or absolute for tiny ones."""
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        limit = tolerance * max(np.abs(array).max(), 0.01)
        np.testing.assert_allclose(found[name], array, rtol=0, atol=limit, equal_nan=False, err_msg=name)
