"""The small ways in which upstream's algorithms differ in their loops, their logs and their callbacks' variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from .._engine.trainer.options import LoopConventions, Row
from .._engine.trainer.progress import Progress, mean
from ._step_locals import GENERATOR_VARIABLES, REPLAY_VARIABLES, RUNNER_VARIABLES, Table


@dataclass(frozen=True)
class Conventions(LoopConventions):
    step_variables: Table = field(default_factory=lambda: GENERATOR_VARIABLES)  # in a callback's `locals`
    settings_in_locals: tuple[str, ...] = ()
    has_episode_rewards: bool = False  # there too


def mpi_row(progress: Progress, row: Row, explained: str = "ev_tdlam_before") -> Row:
    """An iteration's figures under the keys of upstream's MPI algorithms."""
    row = {explained if key == "explained_variance" else key: value for key, value in row.items()}
    if progress.returns:
        row["EpLenMean"] = mean(progress.lengths)
        row["EpRewMean"] = mean(progress.returns)
    return row | {
        "EpThisIter": len(progress.latest_episodes),
        "EpisodesSoFar": progress.episodes,
        "TimestepsSoFar": progress.num_timesteps,
        "TimeElapsed": progress.seconds,
    }


def runner_row(progress: Progress, row: Row, updates: str = "n_updates") -> Row:
    """The same under the keys of upstream's PPO2 and A2C."""
    row = row | {
        "serial_timesteps": progress.serial_steps,
        updates: progress.iterations,
        "total_timesteps": progress.num_timesteps,
        "fps": int(progress.latest_steps / max(progress.latest_seconds, 1e-9)),
    }
    if progress.returns:
        row["ep_reward_mean"] = mean(progress.returns)
        row["ep_len_mean"] = mean(progress.lengths)
    return row | {"time_elapsed": progress.seconds}


def replay_row(progress: Progress, row: Row, renamed: Mapping[str, str]) -> Row:
    """The same under the keys of upstream's SAC and TD3, some of which its DQN and DDPG have `renamed`."""
    row = dict(row)
    if progress.returns:
        row["mean 100 episode reward"] = row["ep_rewmean"] = mean(progress.returns)
        row["eplenmean"] = mean(progress.lengths)
    if successes := progress.infos["is_success"]:
        row["success rate"] = mean(successes)
    row |= {
        "episodes": progress.episodes,
        "total timesteps": progress.num_timesteps,
        "time_elapsed": progress.seconds,
        "fps": int(progress.steps / max(progress.seconds, 1e-9)),
    }
    return {renamed.get(key, key): value for key, value in row.items()}


MPI_CONVENTIONS = Conventions(log_row=mpi_row)  # of PPO1

# Of PPO2 and A2C.
RUNNER_CONVENTIONS = Conventions(
    log_row=runner_row,
    log_interval=1,
    log_unit="iterations",
    rounds_down=True,
    continues_episodes=True,
    ends_a_stopped_rollout=True,
    step_variables=RUNNER_VARIABLES,
    settings_in_locals=("cliprange_vf",),
)


def replay_conventions(
    log_interval: int, unit: str = "episodes", renamed: Mapping[str, str] | None = None
) -> Conventions:
    """Those of an off-policy algorithm. `renamed` gives some keys of SAC's log other names."""
    return Conventions(
        log_row=partial(replay_row, renamed=renamed or {}),
        log_interval=log_interval,
        log_unit=unit,
        shortens_last_rollout=True,
        step_variables=REPLAY_VARIABLES,
        has_episode_rewards=True,
    )
