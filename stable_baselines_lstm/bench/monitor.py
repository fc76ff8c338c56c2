"""A wrapper that records each episode's return, length and time, and the reader of its files."""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from .._engine.aliases import Action, Env, Info, Observation, Tree
from .._engine.envs.gym_compat import is_vector, layers, split_step
from .._engine.extras import require
from .._engine.logs.episodes import ABANDONED, COLUMNS, SUFFIX, EpisodeLog, read_episodes
from .._engine.logs.readers import json_lines

__all__ = ["LoadMonitorResultsError", "Monitor", "get_monitor_files", "load_results"]

# The file has them all. Copying them all at every iteration would make a long run quadratic.
_EPISODES_IN_A_CHECKPOINT = 100
_DEFAULTS: dict[str, Any] = {"metadata": {"render_modes": []}, "render_mode": None}
_EMPTY_TYPES = {"r": float, "l": int, "t": float}


class Monitor(gymnasium.Wrapper):
    """Records episodes, in `info["episode"]` and in a CSV file. `reset` and `step` return what those of `env` do.

    :param env: a gymnasium, old gym or duck-typed environment
    :param filename: a folder, which gets monitor.csv; or a name, which gets that suffix; or None for no file
    :param allow_early_resets: whether `reset` may cut an episode short, which then goes unrecorded
    :param reset_keywords: arguments of `reset`, or keys of its `options`, to record
    :param info_keywords: keys of the last step's `info` to record
    """

    EXT = SUFFIX
    file_handler = None
    env: Env

    def __init__(
        self,
        env: Env,
        filename: str | os.PathLike[str] | None,
        allow_early_resets: bool = True,
        reset_keywords: Iterable[str] = (),
        info_keywords: Iterable[str] = (),
    ) -> None:
        if is_vector(env):
            raise TypeError(f"Monitor wraps one environment, and got a {type(env).__name__}; wrap each of its members")
        if not (hasattr(env, "reset") and hasattr(env, "step")):
            raise TypeError(f"Monitor wraps an environment, and got {env!r}, which has no reset and step")
        super().__init__(gymnasium.Env())  # it refuses any other class
        self.env = env
        self.allow_early_resets = allow_early_resets
        self.reset_keywords = _as_keywords(reset_keywords)
        self.info_keywords = _as_keywords(info_keywords)
        self.t_start = time.time()
        self.logger = None
        if filename is not None:
            keywords = self.reset_keywords + self.info_keywords
            self.logger = EpisodeLog(_file_path(filename), self.t_start, getattr(self.spec, "id", None), keywords)
            self.file_handler = self.logger.file
        self.rewards: list[float] = []
        self.needs_reset = True
        self.current_reset_info: Info = {}
        self.episode_rewards: list[float] = []
        self.episode_lengths: list[int] = []
        self.episode_times: list[float] = []
        self.total_steps = 0
        self._abandoned: tuple[float, float] | None = None

    def reset(self, **kwargs: Any) -> Observation:
        if not (self.needs_reset or self.allow_early_resets):
            raise RuntimeError("reset was called in mid-episode; to permit that, give Monitor allow_early_resets=True")
        for key in self.reset_keywords:
            value = kwargs.get(key, (kwargs.get("options") or {}).get(key))
            if value is None:
                raise ValueError(f"{key!r} is among Monitor's reset_keywords, so pass it to reset, or in its options")
            self.current_reset_info[key] = value
        result = self.env.reset(**kwargs)
        self.rewards = []
        self.needs_reset = False
        return result

    def step(self, action: Action) -> Any:
        if self.needs_reset:
            raise RuntimeError("step was called with no episode under way; call reset first")
        result = self.env.step(action)
        _, reward, terminated, truncated, info = split_step(result)
        self.rewards.append(reward.item() if isinstance(reward, np.ndarray) else reward)
        self.total_steps += 1
        if not (terminated or truncated):
            return result
        self.needs_reset = True
        # A new dict, as an environment that reuses its own would report this episode at every later step.
        return *result[:-1], {**info, "episode": self._record_episode(info)}

    def _record_episode(self, info: Info) -> Info:
        if missing := [key for key in self.info_keywords if key not in info]:
            raise KeyError(f"Monitor's info_keywords has {missing}, but the episode's last info has only {list(info)}")
        if self.logger is not None:
            self.logger.prepare()
            self.t_start = self.logger.t_start
        total = sum(map(float, self.rewards))
        length = len(self.rewards)
        elapsed = time.time() - self.t_start
        self.episode_rewards.append(total)
        self.episode_lengths.append(length)
        self.episode_times.append(elapsed)
        episode = {"r": round(total, 6), "l": length, "t": round(elapsed, 6)}
        episode |= {key: info[key] for key in self.info_keywords} | self.current_reset_info
        if self.logger is not None:
            self.logger.writerow(episode)
        return episode

    def render(self, *args: object, **kwargs: object) -> Any:
        return self.env.render(*args, **kwargs)

    def close(self) -> None:
        if self.file_handler is not None:
            self.file_handler.close()
        if hasattr(self.env, "close"):
            self.env.close()

    def get_total_steps(self) -> int:
        """The number of steps taken, in all episodes."""
        return self.total_steps

    def get_episode_rewards(self) -> list[float]:
        """The return of each finished episode."""
        return self.episode_rewards

    def get_episode_lengths(self) -> list[int]:
        """The length of each finished episode."""
        return self.episode_lengths

    def get_episode_times(self) -> list[float]:
        """When each episode ended, in seconds since `t_start`."""
        return self.episode_times

    def continue_log(self) -> None:
        """Internal: a run is being resumed, so its episodes go after those that the file already holds."""
        if self.logger is not None:
            self.logger.continue_log()
            self.t_start = self.logger.t_start

    def state_dict(self) -> Tree:
        """Internal: the counters, for a checkpoint. The episode under way is restored by replaying it."""
        if self.logger is not None:
            self.logger.forget_earlier()  # any later resumption is from this run
            # Only now, since a script that is run again first passes the checkpoints of calls that had finished.
            if self._abandoned is not None:
                self.logger.abandon(*self._abandoned)
                self._abandoned = None
        latest = slice(-_EPISODES_IN_A_CHECKPOINT, None)
        return {
            "total_steps": self.total_steps,
            "time": time.time(),
            "episode_rewards": np.array(self.episode_rewards[latest], np.float64),
            "episode_lengths": np.array(self.episode_lengths[latest], np.int64),
            "episode_times": np.array(self.episode_times[latest], np.float64),
        }

    def load_state_dict(self, state: Tree) -> None:
        """Internal: take up `state_dict`."""
        self.total_steps = state["total_steps"]
        self.episode_rewards = state["episode_rewards"].tolist()
        self.episode_lengths = state["episode_lengths"].tolist()
        self.episode_times = state["episode_times"].tolist()
        # Formats 1 and 2 tell only when the last episode ended.
        saved_at = state["time"] - self.t_start if "time" in state else max(self.episode_times, default=0.0)
        self._abandoned = round(saved_at, 6), round(time.time() - self.t_start, 6)

    # The rest is what gymnasium's Wrapper assumes of `env`, and old or duck-typed environments may lack.

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            for layer in layers(self.__dict__.get("env")):
                if hasattr(layer, name):
                    return getattr(layer, name)
        if name in _DEFAULTS:
            return _DEFAULTS[name]
        raise AttributeError(f"neither Monitor nor the environment inside it has the attribute {name!r}")

    @property
    def unwrapped(self) -> Env:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return getattr(self.env, "spec", None)

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name) or any(hasattr(layer, name) for layer in layers(self.env))

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(next((layer for layer in layers(self) if hasattr(layer, name)), self), name)

    def set_wrapper_attr(self, name: str, value: object, *, force: bool = True) -> bool:
        for layer in layers(self):
            if name in dir(layer):  # unlike hasattr, not fooled by forwarding
                setattr(layer, name, value)
                return True
        if force:
            setattr(self, name, value)
        return force


def _as_keywords(keywords: Iterable[str]) -> tuple[str, ...]:
    return (keywords,) if isinstance(keywords, str) else tuple(keywords)  # ("lives") is an easy slip


def _file_path(filename: str | os.PathLike[str]) -> Path:
    name = os.fspath(filename)
    if name.endswith(SUFFIX):
        return Path(name)
    return Path(name, SUFFIX) if os.path.isdir(name) or name.endswith(("/", os.sep)) else Path(f"{name}.{SUFFIX}")


class LoadMonitorResultsError(Exception):
    """A folder has no monitor file, or one that cannot be read."""


def get_monitor_files(path: str | os.PathLike[str]) -> list[str]:
    """The monitor files in the folder `path`."""
    return [os.path.join(path, file.name) for file in _files_ending(path, SUFFIX)]


def load_results(path: str | os.PathLike[str]) -> Any:
    """The episodes of all monitor files in the folder `path`, as one pandas data frame in order of time.

    Its columns are index (the row in its own file), r, l, t (seconds since the earliest start), and any keywords.
    Episodes that a resumed run went back on and played again are left out.
    """
    pandas = require("pandas", extra="plot")
    files = [*_files_ending(path, "monitor.json"), *_files_ending(path, SUFFIX)]
    if not files:
        raise LoadMonitorResultsError(f"found no *{SUFFIX} in {path}; expected the folder that a Monitor wrote to")
    try:
        logs = [_read_monitor_file(file) for file in files]
    except ValueError as error:
        raise LoadMonitorResultsError(str(error)) from None
    origin = min(t_start for t_start, _ in logs)
    frames = [frame.assign(t=frame["t"] + (t_start - origin)) for t_start, frame in logs]
    # The columns of an empty frame have no type, and would take theirs from the others too.
    episodes = pandas.concat([frame for frame in frames if len(frame)] or [frames[0].astype(_EMPTY_TYPES)])
    episodes = episodes.sort_values("t", kind="stable").reset_index()
    t_start, fullest = max(logs, key=lambda log: len(log[1].attrs.get(ABANDONED, ())))
    episodes.attrs[ABANDONED] = [np.add(span, t_start - origin).tolist() for span in fullest.attrs.get(ABANDONED, ())]
    return episodes


def _files_ending(folder: str | os.PathLike[str], suffix: str) -> list[Path]:
    # Hidden files and Excel's ~$ locks are other programs' by-products.
    return sorted(file for file in Path(folder).glob(f"*{suffix}") if not file.name.startswith((".", "~$")))


def _read_monitor_file(path: Path) -> tuple[float, Any]:
    if path.suffix == ".csv":
        return read_episodes(path)
    header, *episodes = json_lines(path) or [{}]
    if "t_start" not in header or not all(set(COLUMNS) <= episode.keys() for episode in episodes):
        raise ValueError(f"{path} is not a monitor file; expected t_start on its first line, then r, l and t on each")
    return header["t_start"], require("pandas", extra="plot").DataFrame(episodes, columns=None if episodes else COLUMNS)
