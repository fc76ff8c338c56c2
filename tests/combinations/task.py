"""An environment of many kinds that writes down all that happens in it."""

import copy
from dataclasses import dataclass

import gymnasium
import numpy as np
from gymnasium import spaces

_VECTOR = spaces.Box(-np.inf, np.inf, (2,), np.float32)
MOST_ORDERS = 3
# Each has a space, and a way to draw from it.
OBSERVATIONS = {
    "vector": (_VECTOR, lambda rng: rng.normal(30, 4, 2) * (20 if rng.random() < 0.1 else 1)),
    "often zero": (_VECTOR, lambda rng: rng.normal(3, 1, 2) * (rng.random() < 0.4)),
    "timestamps": (spaces.Box(-np.inf, np.inf, (2,), np.float64), lambda rng: rng.normal(1.8e9, 3, 2)),
    "counts": (spaces.Box(0, 200, (2,), np.uint8), lambda rng: rng.integers(1, 200, 2)),
    "category": (spaces.Discrete(5, start=2), lambda rng: rng.integers(2, 7)),
    "dict": (
        spaces.Dict(speed=_VECTOR, gear=spaces.Discrete(3), debug=_VECTOR),
        lambda rng: {"speed": rng.normal(-8, 2, 2), "gear": rng.integers(3), "debug": rng.normal(0, 1, 2)},
    ),
    "list": (
        spaces.Dict(speed=_VECTOR, orders=spaces.Sequence(_VECTOR, stack=True)),
        lambda rng: {"speed": rng.normal(-8, 2, 2), "orders": rng.normal(1, 2, (rng.integers(MOST_ORDERS + 1), 2))},
    ),
}
ACTIONS = {
    "discrete": spaces.Discrete(4, start=-1),
    "branches": spaces.MultiDiscrete([2, 3]),
    "box": spaces.Box(np.float32([-2, 0]), np.float32([2, 5])),
}
# Which targets are legal depends on the unit.
ACTIONS["parts"] = spaces.Dict(
    [("unit", spaces.Discrete(3)), ("target", ACTIONS["discrete"]), ("speed", ACTIONS["box"])]
)
_BRANCHES = {"discrete": [4], "branches": [2, 3]}
TIME_LIMIT = 6


def as_row(action):
    """Of a Dict of actions, or of masks."""
    if not isinstance(action, dict):
        return np.array(action)
    return np.concatenate([np.ravel(action[key]) for key in ACTIONS["parts"] if key in action])


@dataclass
class Step:
    observation: object
    legal: np.ndarray | None
    is_first: bool
    action: np.ndarray
    reward: float
    next_observation: object
    next_legal: np.ndarray | None
    terminated: bool
    truncated: bool

    @property
    def is_last(self):
        return self.terminated or self.truncated


class Task(gymnasium.Env):
    def __init__(self, observations, actions, masks):
        self._space, self._draw = OBSERVATIONS[observations]
        self._branches = _BRANCHES.get(actions)
        self._masks = masks
        self.action_space = ACTIONS[actions]
        self.observation_space = self._space
        if masks == "observation":
            parts = self._space.spaces if isinstance(self._space, spaces.Dict) else {"observation": self._space}
            mask = spaces.Box(0, 1, (sum(self._branches),), np.int8)
            self.observation_space = spaces.Dict({**parts, "action_mask": mask})
        if masks == "method":
            self.action_masks = self._copy_of_legal
        self.log = []
        self.illegal_actions = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age = 0
        return self._look()

    def step(self, action):
        observation = self.observation
        legal = self._legal
        self.illegal_actions += not self._allows(action)
        self._age += 1
        next_observation, info = self._look()
        reward = float(np.float32(self.np_random.normal(40, 15)))
        terminated = bool(self.np_random.random() < 0.12)
        truncated = self._age == TIME_LIMIT and not terminated
        self.log.append(
            Step(
                observation=observation,
                legal=legal,
                is_first=self._age == 1,
                action=as_row(action),
                reward=reward,
                next_observation=next_observation,
                next_legal=self._legal,
                terminated=terminated,
                truncated=truncated,
            )
        )
        return next_observation, reward, terminated, truncated, info

    def _look(self):
        drawn = self._draw(self.np_random)
        if isinstance(drawn, dict):
            self.observation = {
                key: np.asarray(part, self._space[key].dtype or np.float32) for key, part in drawn.items()
            }
        else:
            self.observation = np.asarray(drawn, self._space.dtype)
        self._legal = None if self._masks is None else self._draw_masks()
        if self._masks == "observation":
            parts = self.observation if isinstance(drawn, dict) else {"observation": self.observation}
            self.observation = {**parts, "action_mask": self._legal.astype(np.int8)}
        return self.observation, {"action_mask": self._legal} if self._masks == "info" else {}

    def _draw_masks(self):
        if self._branches is None:
            return {"unit": self._some_of(3), "target": np.array([self._some_of(4) for _ in range(3)])}
        return np.concatenate(list(map(self._some_of, self._branches)))

    def _some_of(self, size):
        legal = self.np_random.random(size) < 0.4
        legal[self.np_random.integers(size)] = True
        return legal

    def _copy_of_legal(self):
        return copy.deepcopy(self._legal)

    def _allows(self, action):
        if isinstance(action, dict):
            unit = action["unit"]
            is_legal = self._legal is None or (
                self._legal["unit"][unit] and self._legal["target"][unit, action["target"] + 1]
            )
            return self.action_space.contains(action) and is_legal
        if not self.action_space.contains(np.asarray(action, self.action_space.dtype)[()]):
            return False
        if self._legal is None:
            return True
        firsts = np.cumsum([0, *self._branches[:-1]])
        return self._legal[firsts + np.ravel(action - self.action_space.start)].all()
