"""The Atari preprocessing of Mnih et al. 2015, as gymnasium wrappers. It needs the `atari` extra.

gymnasium's `AtariPreprocessing` is not used, because its frames differ from those that Stable Baselines' agents saw.
"""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from numpy.typing import DTypeLike

from .._engine.aliases import Action, Env, Game, Observation
from .._engine.envs.gym_compat import make_env
from .._engine.extras import require

__all__ = [
    "ClipRewardEnv",
    "EpisodicLifeEnv",
    "FireResetEnv",
    "FrameStack",
    "LazyFrames",
    "MaxAndSkipEnv",
    "NoopResetEnv",
    "ScaledFloatFrame",
    "WarpFrame",
    "make_atari",
    "wrap_deepmind",
]

_Reset = tuple[Any, dict[str, Any]]
_Step = tuple[Any, Any, bool, bool, dict[str, Any]]


class _AtariWrapper(gymnasium.Wrapper):
    def seed(self, seed: int | None = None) -> list[int | None]:
        """Old gym's way to seed the game. Call `reset` afterwards."""
        self.unwrapped.reset(seed=None if seed is None else int(seed))
        return [seed]

    @property
    def _game(self) -> Game:
        return self.unwrapped

    def _expect_action(self, index: int, meaning: str, at_least: int = 1) -> None:
        meanings = self._game.get_action_meanings()
        if len(meanings) < at_least or meanings[index] != meaning:
            raise ValueError(
                f"{type(self).__name__} needs {at_least} or more actions, of which number {index} is {meaning}, "
                f"but this game has {meanings}; leave the wrapper out"
            )

    def _play(self, actions: list[int], opening: _Reset, options: dict[str, object] | None) -> _Reset:
        observation, info = opening
        for action in actions:
            observation, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                observation, info = self.env.reset(options=options)
        return observation, info


class NoopResetEnv(_AtariWrapper):
    """Opens each game by doing nothing for 1 to `noop_max` steps, or for `override_num_noops`."""

    def __init__(self, env: gymnasium.Env, noop_max: int = 30) -> None:
        super().__init__(env)
        self._expect_action(0, "NOOP")
        self.noop_max = noop_max
        self.noop_action = 0
        self.override_num_noops: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, object] | None = None) -> _Reset:
        opening = self.env.reset(seed=seed, options=options)
        count = self.override_num_noops
        if count is None:
            count = int(self.np_random.integers(1, self.noop_max, endpoint=True))
        return self._play([self.noop_action] * count, opening, options)


class FireResetEnv(_AtariWrapper):
    """Presses FIRE, and then the next action, after each reset: some games wait for that."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._expect_action(1, "FIRE", at_least=3)

    def reset(self, *, seed: int | None = None, options: dict[str, object] | None = None) -> _Reset:
        return self._play([1, 2], self.env.reset(seed=seed, options=options), options)


class EpisodicLifeEnv(_AtariWrapper):
    """Ends an episode at each lost life. `reset` starts a new game only when the last is over, or when given a seed."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.lives = 0
        self.was_real_done = True

    def step(self, action: Action) -> _Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.was_real_done = terminated or truncated
        before = self.lives
        self.lives = self._game.ale.lives()
        # Some games show zero lives for a while before they end, and that must not count twice.
        return observation, reward, terminated or before > self.lives > 0, truncated, info

    def reset(self, *, seed: int | None = None, options: dict[str, object] | None = None) -> _Reset:
        if self.was_real_done or seed is not None:
            opening = self.env.reset(seed=seed, options=options)
        else:
            opening = self._play([0], (None, {}), options)
        self.lives = self._game.ale.lives()
        return opening


class MaxAndSkipEnv(wrappers.MaxAndSkipObservation, _AtariWrapper):
    """Repeats each action `skip` times, sums the rewards, and shows the maximum of the last two frames."""

    def __init__(self, env: gymnasium.Env, skip: int = 4) -> None:
        super().__init__(env, skip)


class ClipRewardEnv(gymnasium.RewardWrapper, _AtariWrapper):
    """Keeps only the sign of each reward."""

    def reward(self, reward: Any) -> float:
        return float(np.sign(reward))


class WarpFrame(gymnasium.ObservationWrapper, _AtariWrapper):
    """Makes frames grey, and then 84 × 84 × 1."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        require("cv2", extra="atari")
        self.width = self.height = 84
        self.observation_space = _pixels((self.height, self.width, 1), env)

    def observation(self, frame: np.ndarray) -> np.ndarray:
        cv2 = require("cv2", extra="atari")
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        return np.expand_dims(cv2.resize(grey, (self.width, self.height), interpolation=cv2.INTER_AREA), -1)


class ScaledFloatFrame(gymnasium.ObservationWrapper, _AtariWrapper):
    """Maps pixels from 0–255 to float32 between 0 and 1."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(0.0, 1.0, env.observation_space.shape, np.float32)

    def observation(self, observation: Observation) -> np.ndarray:
        return np.asarray(observation, np.float32) / 255


class FrameStack(_AtariWrapper):
    """Shows the last `n_frames` frames, joined along the channels. An episode starts with copies of its first frame."""

    def __init__(self, env: gymnasium.Env, n_frames: int) -> None:
        super().__init__(env)
        self.n_frames = n_frames
        self.frames: deque[np.ndarray] = deque(maxlen=n_frames)
        height, width, channels = env.observation_space.shape or ()
        self.observation_space = _pixels((height, width, channels * n_frames), env)

    def reset(self, *, seed: int | None = None, options: dict[str, object] | None = None) -> _Reset:
        frame, info = self.env.reset(seed=seed, options=options)
        self.frames.extend([frame] * self.n_frames)
        return LazyFrames(list(self.frames)), info

    def step(self, action: Action) -> _Step:
        frame, reward, terminated, truncated, info = self.env.step(action)
        self.frames.append(frame)
        return LazyFrames(list(self.frames)), reward, terminated, truncated, info


class LazyFrames:
    """Frames that are joined only when used as an array, so that consecutive observations share their memory."""

    def __init__(self, frames: list[np.ndarray]) -> None:
        self._frames = frames

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.concatenate(self._frames, axis=2), dtype)

    def __len__(self) -> int:
        return len(self._frames[0])

    def __getitem__(self, i: Any) -> Any:
        return np.asarray(self)[i]


def _pixels(shape: tuple[int, ...], env: Env) -> spaces.Box:
    return spaces.Box(0, 255, shape, env.observation_space.dtype)


def make_atari(env_id: str) -> gymnasium.Env:
    """A game such as "BreakoutNoFrameskip-v4" or "ALE/Breakout-v5", with random no-op starts and four frames a step."""
    require("ale_py", extra="atari")  # importing it registers the games
    if "NoFrameskip" not in env_id and not env_id.startswith("ALE/"):
        raise ValueError(f"got {env_id!r}; expected an id such as 'BreakoutNoFrameskip-v4' or 'ALE/Breakout-v5'")
    return MaxAndSkipEnv(NoopResetEnv(make_env(env_id, frameskip=1)))


def wrap_deepmind(
    env: gymnasium.Env,
    episode_life: bool = True,
    clip_rewards: bool = True,
    frame_stack: bool = False,
    scale: bool = False,
) -> gymnasium.Env:
    """Add the rest of the preprocessing to the result of `make_atari`."""
    game: Game = env.unwrapped
    for wanted, wrapper in (
        (episode_life, EpisodicLifeEnv),
        ("FIRE" in game.get_action_meanings(), FireResetEnv),
        (True, WarpFrame),
        (scale, ScaledFloatFrame),
        (clip_rewards, ClipRewardEnv),
    ):
        env = wrapper(env) if wanted else env
    return FrameStack(env, 4) if frame_stack else env
