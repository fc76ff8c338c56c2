"""The small ways in which upstream's algorithms differ in their loops, logs and callbacks' variables."""

from dataclasses import dataclass, field
from functools import partial

from .._engine.training.job import LoopConventions
from .._engine.training.reporting import Progress
from ..common._step_locals import GENERATOR_VARIABLES, REPLAY_VARIABLES, RUNNER_VARIABLES, Table


@dataclass(frozen=True)
class Conventions(LoopConventions):
    """The defaults are PPO1's."""

    step_variables: Table = field(default_factory=lambda: GENERATOR_VARIABLES)  # in a callback's `locals`
    settings_in_locals: tuple[str, ...] = ()


# Of PPO2 and A2C.
RUNNER_CONVENTIONS = Conventions(
    log_row=Progress.runner_row,
    log_interval=1,
    log_unit="iterations",
    rounds_down=True,
    continues_episodes=True,
    ends_a_stopped_rollout=True,
    step_variables=RUNNER_VARIABLES,
    settings_in_locals=("cliprange_vf",),
)


def replay_conventions(log_interval: int, unit: str = "episodes", **renamed: str) -> Conventions:
    """Those of an off-policy algorithm. `renamed` are keys of SAC's log, with underscores for spaces."""
    keys = renamed | {key.replace("_", " "): name for key, name in renamed.items()}
    return Conventions(
        log_row=partial(Progress.replay_row, renamed=keys),
        log_interval=log_interval,
        log_unit=unit,
        shortens_last_rollout=True,
        step_variables=REPLAY_VARIABLES,
    )
