"""One iteration's hyperparameters, with their schedules applied."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PPOSettings:
    epochs: int
    batch_steps: int
    stepsize: float
    clip: float
    entropy_coefficient: float
    value_coefficient: float  # of the mean squared error
    value_clip: float | None = None
    max_grad_norm: float | None = None
    target_kl: float | None = None
    diversity_coefficient: float = 0.0
    separation_coefficient: float = 0.0
    adaptive: bool = False


@dataclass(frozen=True)
class TrustRegionSettings:
    max_kl: float
    cg_iterations: int
    cg_damping: float
    entropy_coefficient: float
    value_stepsize: float
    value_epochs: int
    adaptive: bool = False
