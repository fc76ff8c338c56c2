"""What one call of `learn` is asked to do."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from .. import checks
from .progress import Progress

StallTimeout = Annotated[float, Meta(gt=0, le=1e9)]
Row = dict[str, float]  # of the log


@dataclass(frozen=True)
class LoopConventions:
    """The small ways in which upstream's loops differ."""

    log_row: Callable[[Progress, Row], Row]
    log_interval: int = 100  # its default
    log_unit: str | None = None  # what `log_interval` counts: "iterations", "episodes", or None if it is ignored
    episode_window: int = 100
    rounds_down: bool = False  # `total_timesteps`, to whole rollouts
    shortens_last_rollout: bool = False  # so that it ends at `total_timesteps`
    continues_episodes: bool = False  # from one call of `learn` into the next
    ends_a_stopped_rollout: bool = False


@dataclass(frozen=True, kw_only=True)
class LearnOptions:
    """The arguments of `learn`, which explains them."""

    total_timesteps: float
    tb_log_name: str
    log_interval: int = 10
    reset_num_timesteps: bool = True
    checkpoint_dir: str | os.PathLike[str] | None = None
    checkpoint_interval: float = 60.0
    progress_bar: bool = False
    stall_timeout: float | None = None

    def __post_init__(self) -> None:
        checks.number("total_timesteps", self.total_timesteps)
        checks.count("log_interval", self.log_interval)
        checks.number("checkpoint_interval", self.checkpoint_interval)
        if self.stall_timeout is not None:
            checks.checked("stall_timeout", self.stall_timeout, StallTimeout)
        if not isinstance(self.checkpoint_dir, str | os.PathLike | None) or self.checkpoint_dir == "":
            raise ValueError(f"checkpoint_dir is {self.checkpoint_dir!r}; expected the path of a folder, or None")
