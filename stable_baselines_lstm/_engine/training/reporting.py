"""The log, the TensorBoard events and the progress bar of a call of `learn`."""

import os
import warnings
from typing import Any

from ... import logger
from ..logs.formats import is_console
from ..logs.tensorboard import EventWriter, run_folder
from ..trainer.progress import Progress, mean

# TensorBoard shows these under upstream's tags as well.
_UPSTREAM_TAGS = {
    "loss/policy_gradient_loss": ("loss_pol_surr", "policy_loss", "optimgain"),
    "loss/value_function_loss": ("loss_vf_loss", "value_loss"),
    "loss/entropy_loss": ("loss_pol_entpen", "policy_entropy", "entropy"),
    "loss/approximate_kullback-leibler": ("loss_kl", "approxkl", "meankl"),
    "loss/clip_factor": ("clipfrac",),
    "input_info/learning_rate": ("stepsize",),
}


class Reporter:
    """Rank 0 prints and writes events. The others write only to log files that were configured for them."""

    def __init__(self, progress: Progress, verbose: int, is_first: bool) -> None:
        self._progress = progress
        self._is_first = is_first
        self._prints = verbose >= 1 and is_first
        self.writer: EventWriter | None = None
        self._bar: Any = None
        self._is_warm = False

    def open(
        self, tensorboard_log: str | os.PathLike[str] | None, name: str, new_run: bool, progress_bar: bool
    ) -> None:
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

    def record(self, row: dict[str, float], to_log: bool, records: dict[int, dict[str, float]]) -> None:
        """`records` are the callbacks', by step. A row that has any is always logged."""
        row = row | {f"info/{key}": mean(values) for key, values in self._progress.infos.items() if values}
        if self.writer is not None:
            for step, values in records.items():
                self.writer.add_scalars(values, step)
            aliases = {tag: row[key] for tag, keys in _UPSTREAM_TAGS.items() for key in keys if key in row}
            if self._progress.latest_episodes:
                aliases["episode_reward"] = mean([episode.reward for episode in self._progress.latest_episodes])
            self.writer.add_scalars({**row, **aliases}, self._progress.num_timesteps)
        if to_log or records:
            for values in (row, *records.values()):
                logger.logkvs(values)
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
