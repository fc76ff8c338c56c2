"""What a model hands to the training loop."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...losses.base import Loss
from ...optimizers import Optimizer
from ..games.self_play import SelfPlayEnv
from ..learning.algorithm import Algorithm
from ..learning.state import TrainState
from ..network.bound import BoundNetwork
from ..replay.action_noises import ActionNoises
from ..replay.buffer import ReplayStorage
from ..rollout.action_sources import ActionSource, CompiledSource, StepMethodSource
from ..rollout.collector import Collector, RolloutConfig
from ..rollout.environments import Environments
from ..rollout.exploring import Explorer
from ..rollout.gym_compat import layers
from ..rollout.normalizers import Normalizer
from .hooks import Hooks
from .reporting import Progress


class Policy(Protocol):
    """What the loop needs of a model's policy."""

    @property
    def bound_network(self) -> BoundNetwork: ...

    @property
    def _overrides_step(self) -> bool:
        """If so, rollouts call its `step` in place of the compiled network."""

    def initial_state_for(self, rows: int) -> np.ndarray | None: ...


@dataclass
class Workspace:
    """The part of a model that the loop reads and changes. A callback may replace any of it, through the model."""

    state: TrainState = field(default_factory=TrainState)
    policy: Policy | None = None
    env: Any = None
    environments: Environments | None = None  # `env`, adapted
    collector: Collector | None = None  # None starts new episodes
    replay: ReplayStorage | None = None  # the replay buffer, if the algorithm has one
    goal_functions: tuple[Any, Any] = (None, None)  # the environment's, for hindsight
    action_noises: ActionNoises | None = None
    seeds_pending: bool = True
    finished_calls: dict[Path, int] = field(default_factory=dict)  # of `learn`, by checkpoint folder
    finished_pieces: dict[Path, set[str]] = field(default_factory=dict)  # of the buffers that those calls ended with
    steered: set[str] = field(default_factory=set)  # the settings that changed during those calls, as by a callback
    # The latest call had finished in an earlier run, and its buffer is not all there.
    lacks_finished_buffer: bool = False

    @property
    def bound(self) -> BoundNetwork:
        assert self.policy is not None
        return self.policy.bound_network

    @property
    def normalizer(self) -> Normalizer | None:
        """The outermost VecNormalize."""
        return next((layer for layer in layers(self.env) if isinstance(layer, Normalizer)), None)

    @property
    def self_play(self) -> SelfPlayEnv | None:
        innermost = getattr(self.env, "unwrapped", None)
        return innermost if isinstance(innermost, SelfPlayEnv) else None

    def seed(self) -> int:
        if self.state.seed is None:  # from the global generator, so that `set_global_seeds` makes a script repeatable
            self.state.seed = int(np.random.randint(2**31))
        return self.state.seed

    def snapshot(self) -> TrainState:
        self.seed()
        copy = self.state.copy()
        normalizer = self.normalizer
        copy.vec_normalize = None if normalizer is None else normalizer.statistics_state()
        return copy

    def restore(self, snapshot: TrainState) -> None:
        self.state.assign(snapshot)
        if (normalizer := self.normalizer) is not None and snapshot.vec_normalize is not None:
            normalizer.load_statistics_state(snapshot.vec_normalize)

    def follow_wrappers(self) -> None:
        """The model is about to train in its environment."""
        self.bound.transform.follow(None if self.environments is None else self.environments.normalizers)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Afterwards the model keeps its statistics, whatever becomes of the wrappers in play."""
        self.follow_wrappers()
        try:
            yield
        finally:
            self.bound.transform.keep(self.bound.transform.normalization)

    def current_collector(self, rollout_config: RolloutConfig) -> Collector:
        policy = self.policy
        environments = self.environments
        assert policy is not None and environments is not None
        if self.collector is None:
            self.follow_wrappers()
            source: ActionSource = CompiledSource(self.bound, environments.size)
            if policy._overrides_step:
                state = policy.initial_state_for(environments.size)
                source = StepMethodSource(policy, state, source.observation_space, environments.action_space)
            self.collector = Collector(self.env, environments, source, rollout_config)
            self.state.own = {}
        self.collector.rollout_config = rollout_config
        return self.collector

    def without_environment(self) -> "Workspace":
        return replace(self, env=None, environments=None, collector=None, replay=None, goal_functions=(None, None))


@dataclass(frozen=True)
class LoopConventions:
    """The small ways in which upstream's loops differ."""

    log_row: Callable[[Progress, dict[str, float]], dict[str, float]] = Progress.mpi_row
    log_interval: int = 100  # its default
    log_unit: str | None = None  # what `log_interval` counts: "iterations", "episodes", or None if it is ignored
    episode_window: int = 100
    rounds_down: bool = False  # `total_timesteps`, to whole rollouts
    shortens_last_rollout: bool = False  # so that it ends at `total_timesteps`
    continues_episodes: bool = False  # from one call of `learn` into the next
    ends_a_stopped_rollout: bool = False


@dataclass(frozen=True)
class Recipe:
    """One iteration's hyperparameters, checked, with their schedules applied."""

    algorithm: Algorithm
    optimizer: Optimizer
    terms: tuple[Loss, ...] = ()


@dataclass(frozen=True)
class Request:
    """The arguments of `learn`."""

    total_timesteps: float
    callback: Any
    log_interval: int
    tb_log_name: str
    reset_num_timesteps: bool
    checkpoint_dir: str | os.PathLike[str] | None
    checkpoint_interval: float
    progress_bar: bool
    stall_timeout: float | None


@dataclass(frozen=True)
class Job:
    """The functions are asked anew in each iteration, since a callback may change the model's settings."""

    model: Any  # for callbacks, and for its public attributes
    workspace: Workspace
    conventions: LoopConventions
    rollout_config: Callable[[], RolloutConfig]
    recipe: Callable[[float], Recipe]  # of the share of training that remains
    identity: Callable[..., dict[str, str]]  # what makes the model this one and not another, in words
    data: Callable[[], dict[str, str]]  # checksums of what this rank learns from, beside its environments
    settings: Callable[[], Mapping[str, Any]]
    settings_in_words: Callable[["Job"], dict[str, str]]
    hooks: Callable[["Job", Any, Progress], Hooks]  # from the `callback` that `learn` was given
    file_of: Callable[[TrainState], dict[str, Any]]
    take_inputs: Callable[[Mapping[str, Any]], None]  # those of a checkpoint, or of rank 0
    explorer: Callable[[Collector, np.random.Generator, int], Explorer]  # the last is how far a step takes the count
