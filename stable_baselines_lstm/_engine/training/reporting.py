"""How far training has come, and its log, TensorBoard events and progress bar."""

import math
import time
import warnings
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from ... import logger
from ..logs.formats import is_console
from ..logs.tensorboard import EventWriter, run_folder
from ..rollout.segment import Episode

# TensorBoard shows these under upstream's tags as well.
_UPSTREAM_TAGS = {
    "loss/policy_gradient_loss": ("loss_pol_surr", "policy_loss", "optimgain"),
    "loss/value_function_loss": ("loss_vf_loss", "value_loss"),
    "loss/entropy_loss": ("loss_pol_entpen", "policy_entropy", "entropy"),
    "loss/approximate_kullback-leibler": ("loss_kl", "approxkl", "meankl"),
    "loss/clip_factor": ("clipfrac",),
    "input_info/learning_rate": ("stepsize",),
}


class Progress:
    """One call of `learn`, over all ranks."""

    def __init__(self, total: float, window: int, rounds_down: bool, info_keys: Sequence[str]) -> None:
        self.total = total
        self._rounds_down = rounds_down
        self.steps = self.iterations = self.episodes = self.latest_steps = self.num_timesteps = self.serial_steps = 0
        self.latest_episodes: Sequence[Episode] = ()
        self.returns: deque[float] = deque(maxlen=window)
        self.lengths: deque[int] = deque(maxlen=window)
        self.infos: dict[str, deque[float]] = {key: deque(maxlen=window) for key in info_keys}
        self.latest_seconds = 0.0
        self._began = self._ticked = time.monotonic()

    def remaining(self, batch_steps: int) -> float:
        whole = self.total - (self.total % batch_steps if self._rounds_down and self.total < math.inf else 0)
        return max(1 - self.steps / (whole or 1), 0.0)

    def is_complete(self, batch_steps: int) -> bool:
        return self.would_be_complete(self.steps, batch_steps)

    def would_be_complete(self, steps: int, batch_steps: int) -> bool:
        return steps + batch_steps > self.total if self._rounds_down else steps >= self.total

    def has_overshot(self, steps: int, batch_steps: int) -> bool:
        """Whether a call with this total would have ended a whole rollout before `steps`."""
        return self.would_be_complete(steps - batch_steps, batch_steps) and steps >= batch_steps

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def advance(self, steps: int, episodes: Sequence[Episode]) -> None:
        now = time.monotonic()
        self.latest_steps = steps
        self.latest_episodes = episodes
        self.latest_seconds = now - self._ticked
        self._ticked = now
        self.steps += steps
        self.iterations += 1
        self.episodes += len(episodes)
        self.returns.extend(episode.reward for episode in episodes)
        self.lengths.extend(episode.length for episode in episodes)
        for key, values in self.infos.items():
            values.extend(x.numbers[key] for x in episodes if x.numbers and key in x.numbers)

    def is_due(self, unit: str | None, interval: int) -> bool:
        """Whether the latest iteration gets a row of the log."""
        if unit == "episodes":
            return self.episodes // interval > (self.episodes - len(self.latest_episodes)) // interval
        return unit is None or self.iterations == 1 or self.iterations % interval == 0

    def mpi_row(self, row: dict[str, float], explained: str = "ev_tdlam_before") -> dict[str, float]:
        """An iteration's figures under the keys of upstream's MPI algorithms."""
        means = {"EpLenMean": mean(self.lengths), "EpRewMean": mean(self.returns)} if self.returns else {}
        return {
            **{explained if key == "explained_variance" else key: value for key, value in row.items()},
            **means,
            "EpThisIter": len(self.latest_episodes),
            "EpisodesSoFar": self.episodes,
            "TimestepsSoFar": self.num_timesteps,
            "TimeElapsed": self.seconds,
        }

    def runner_row(self, row: dict[str, float], updates: str = "n_updates") -> dict[str, float]:
        """The same under the keys of upstream's PPO2 and A2C."""
        means = {"ep_reward_mean": mean(self.returns), "ep_len_mean": mean(self.lengths)} if self.returns else {}
        return {
            **row,
            "serial_timesteps": self.serial_steps,
            updates: self.iterations,
            "total_timesteps": self.num_timesteps,
            "fps": int(self.latest_steps / max(self.latest_seconds, 1e-9)),
            **means,
            "time_elapsed": self.seconds,
        }

    def replay_row(self, row: dict[str, float], renamed: Mapping[str, str]) -> dict[str, float]:
        """The same under the keys of upstream's SAC and TD3, some of which its DQN and DDPG have `renamed`."""
        means: Any = {"mean 100 episode reward": self.returns, "ep_rewmean": self.returns, "eplenmean": self.lengths}
        row = row | {key: mean(x) for key, x in (means | {"success rate": self.infos["is_success"]}).items() if x}
        row |= {"episodes": self.episodes, "total timesteps": self.num_timesteps, "time_elapsed": self.seconds}
        row["fps"] = int(self.steps / max(self.seconds, 1e-9))
        return {renamed.get(key, key): value for key, value in row.items()}

    def state_dict(self) -> dict[str, Any]:
        counters = {name: getattr(self, name) for name in ("steps", "iterations", "episodes", "seconds")}
        return {
            **counters,
            "returns": list(self.returns),
            "lengths": list(self.lengths),
            "infos": {key: list(values) for key, values in self.infos.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.iterations = state["iterations"]
        self.episodes = state["episodes"]
        self._began = time.monotonic() - state["seconds"]
        self.returns.extend(state["returns"])
        self.lengths.extend(state["lengths"])
        for key, values in self.infos.items():
            values.extend(state.get("infos", {}).get(key, ()))


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else float("nan")


class Reporter:
    """Rank 0 prints and writes events. The others write only to log files that were configured for them."""

    def __init__(self, progress: Progress, verbose: int, is_first: bool) -> None:
        self._progress = progress
        self._is_first = is_first
        self._prints = verbose >= 1 and is_first
        self.writer: EventWriter | None = None
        self._bar: Any = None
        self._is_warm = False

    def open(self, tensorboard_log: Any, name: str, new_run: bool, progress_bar: bool) -> None:
        if tensorboard_log is not None and self._is_first:
            self.writer = EventWriter(run_folder(tensorboard_log, name, new_run))
        if progress_bar and self._is_first:
            from tqdm.auto import tqdm

            total = int(self._progress.total) if self._progress.total < 1e15 else None
            self._bar = tqdm(total=total, initial=self._progress.steps, unit=" steps", unit_scale=True, smoothing=0.05)

    @property
    def is_listened_to(self) -> bool:
        """If not, figures that only the log needs are not worked out."""
        has_files = any(not is_console(output) for output in logger._current().output_formats)
        return self._prints or has_files or self.writer is not None

    def record(self, row: dict[str, float], to_log: bool) -> None:
        row = row | {f"info/{key}": mean(values) for key, values in self._progress.infos.items() if values}
        if self.writer is not None:
            aliases = {tag: row[key] for tag, keys in _UPSTREAM_TAGS.items() for key in keys if key in row}
            if self._progress.latest_episodes:
                aliases["episode_reward"] = mean([episode.reward for episode in self._progress.latest_episodes])
            self.writer.add_scalars({**row, **aliases}, self._progress.num_timesteps)
        if to_log:
            logger.logkvs(row)
            if self._prints and self._bar is not None:
                self._bar.clear()
            logger.dumpkvs() if self._prints else logger.dump_to_files()

    def tick(self) -> None:
        bar = self._bar
        progress = self._progress
        if bar is None:
            return
        if progress.returns:
            bar.set_postfix_str(f"return {mean(progress.returns):.4g}", refresh=False)
        steps = min(progress.steps, bar.total or progress.steps)
        if self._is_warm:
            bar.update(steps - bar.n)
        else:  # the first iteration also imports and compiles, so the estimate of the time left starts after it
            bar.reset()
            bar.n = bar.initial = bar.last_print_n = steps
            bar.refresh()
            self._is_warm = True

    def warn_of_absent_keys(self) -> None:
        absent = [key for key, values in self._progress.infos.items() if not values and key != "is_success"]
        if absent and self._progress.episodes and self._is_first:
            warnings.warn(f"info_keys has {absent}, but no episode's last info held a number there", stacklevel=1)

    def close(self) -> None:
        for output in (self.writer, self._bar):
            if output is not None:
                output.close()
