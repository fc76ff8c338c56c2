"""Small tasks that need memory. Importing the package registers them with gymnasium.

| Id | What is hidden | Without memory | Best |
|---|---|---|---|
| `Cue-v0` | A cue, shown on the first step and asked for on the last | 0.5 | 1 |
| `DelayedCue-v0` | One marked symbol among many, asked for 250 steps later | 0.5 | 1 |
| `CartPoleNoVelocity-v1` | CartPole-v1's two velocities | about 42 | 500 |
| `PendulumNoVelocity-v1` | Pendulum-v1's angular velocity | | about -150 |
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ._engine import checks
from ._engine.aliases import Info

__all__ = ["Cue", "DelayedCue", "HideObservations"]


class Cue(gymnasium.Env[np.ndarray, int]):
    """Shows one of `cues` cues, then nothing. The action on step `length` earns 1 if it names the cue.

    The observation is the cue, one-hot, and a flag that marks the last step.
    """

    def __init__(self, length: int = 6, cues: int = 2) -> None:
        self.length = checks.count("length", length, least=2)
        self.cues = checks.count("cues", cues, least=2)
        self.observation_space = spaces.Box(0.0, 1.0, (self.cues + 1,), np.float32)
        self.action_space = spaces.Discrete(self.cues)  # type: ignore[assignment]
        self._cue = self._time = 0

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._cue = int(self.np_random.integers(self.cues))
        self._time = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Info]:
        self._time += 1
        ended = self._time == self.length
        return self._observe(), float(ended and action == self._cue), ended, False, {}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(self.cues + 1, np.float32)
        observation[self._cue] = self._time == 0
        observation[-1] = self._time == self.length - 1
        return observation


class DelayedCue(gymnasium.Env[np.ndarray, int]):
    """Each step shows a random symbol. One of the first `lead` is marked, and naming it `delay` steps later earns 1.

    The observation is the symbol, one-hot, the mark, and a flag for the last step.
    """

    def __init__(self, delay: int = 250, lead: int = 20, cues: int = 2) -> None:
        self.delay = checks.count("delay", delay)
        self.lead = checks.count("lead", lead)
        self.cues = checks.count("cues", cues, 2)
        self.observation_space = spaces.Box(0.0, 1.0, (self.cues + 2,), np.float32)
        self.action_space = spaces.Discrete(self.cues)  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        marked = int(self.np_random.integers(self.lead))
        symbols = self.np_random.integers(self.cues, size=marked + self.delay + 2)
        self._shown = np.eye(self.cues + 2, dtype=np.float32)[symbols]
        self._cue = symbols[marked]
        self._time = 0
        self._shown[marked, -2] = self._shown[-2, -1] = 1
        return self._shown[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Info]:
        self._time += 1
        ended = self._time == len(self._shown) - 1
        return self._shown[self._time], float(ended and action == self._cue), ended, False, {}


class HideObservations(
    gymnasium.ObservationWrapper[np.ndarray, Any, np.ndarray], gymnasium.utils.RecordConstructorArgs
):
    """Leaves the elements `hidden` out of a vector observation."""

    def __init__(self, env: gymnasium.Env[np.ndarray, object], hidden: Sequence[int]) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, hidden=hidden)
        super().__init__(env)
        space: Any = env.observation_space
        self._shown = np.delete(np.arange(space.shape[0]), hidden)
        self.observation_space = spaces.Box(space.low[self._shown], space.high[self._shown], dtype=space.dtype)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._shown]


def _register() -> None:
    specs: dict[str, dict[str, Any]] = {"Cue-v0": {"entry_point": f"{__name__}:Cue", "reward_threshold": 0.95}}
    specs["DelayedCue-v0"] = {"entry_point": f"{__name__}:DelayedCue", "reward_threshold": 0.95}
    for name, hidden in (("CartPole", (1, 3)), ("Pendulum", (2,))):
        full = gymnasium.spec(f"{name}-v1")
        specs[f"{name}NoVelocity-v1"] = {
            **{key: getattr(full, key) for key in ("entry_point", "max_episode_steps", "reward_threshold")},
            "additional_wrappers": (HideObservations.wrapper_spec(hidden=hidden),),
        }
    for env_id, spec in specs.items():
        if env_id not in gymnasium.registry:
            gymnasium.register(env_id, **spec)


_register()
