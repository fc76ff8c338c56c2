"""The trainer of algorithms that learn only from a replay buffer, with a target network."""

import os
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from typing_extensions import Self

from ..checkpoint import replay_files
from ..envs.normalizers import stacked_frames
from ..learning import fine_tuning
from ..learning.state import TrainState
from ..network.architecture import NetworkOptions
from ..network.leaves import GOAL_KEYS, is_goal_space
from ..parameters import Role
from ..replay.action_noises import ActionNoises
from ..replay.buffer import ReplayStorage
from ..replay.goal_functions import GoalFunction
from ..replay.hindsight import Hindsight
from ..replay.sampler import SequenceSampler
from ..rollout.collector import Collector
from ..trainer import transfer
from ..trainer.replaying import ReplayTrainer
from .algorithm import OffPolicy
from .config import OffPolicyConfig
from .exploring import ReplayExplorer
from .guards import online_guard
from .learner import ReplayLearner


class OffPolicyTrainer(ReplayTrainer):
    config: OffPolicyConfig
    total_timesteps = 0.0  # of the latest call of `learn`
    _goal_functions: tuple[GoalFunction, GoalFunction | None] | None = None  # the reward, and whether an episode ends
    _action_noises: ActionNoises | None = None
    stored_logs: Mapping[str, int] = {}  # by checksum: the serial number of their first slot in the buffer

    def check_config(self) -> None:
        super().check_config()
        self._check_goal_space()

    def setup(self) -> None:
        self._check_goal_space()
        super().setup()
        self._unscheduled_algorithm().initialize(self.bound.weights)
        self.stored_logs = {}

    def without_environment(self) -> Self:
        twin = super().without_environment()
        twin.stored_logs = {}
        twin._goal_functions = None
        return twin

    # Collecting

    def explorer(self, collector: Collector, rng: np.random.Generator, stride: int) -> ReplayExplorer:
        algorithm = self._unscheduled_algorithm()
        state = self.state
        steps = state.num_timesteps + stride * np.arange(collector.rollout_config.horizon)
        if fine_tuning.has_begun(state):  # it explores as little as at the end of a run
            steps = np.full(len(steps), np.inf)
        noise = algorithm.parameter_noise(self.bound.network, state.num_timesteps, self.total_timesteps)
        return ReplayExplorer(
            collector,
            rng,
            state.own,
            random_action_probability=algorithm.random_action_probability(steps, self.total_timesteps),
            action_noises=self._current_action_noises(),
            perturbed=None if noise is None else partial(noise.perturbed, self.bound, state),
            keeps_infos=self.config.goal_selection_strategy is not None,
        )

    def _current_action_noises(self) -> ActionNoises | None:
        noise = self.config.checked.make_action_noise(self.action_space.shape or ())
        if noise is None:
            return None
        noises = self._action_noises
        if noises is None or noises.noise is not noise or len(noises) != self.n_envs:
            noises = self._action_noises = ActionNoises(noise, self.n_envs)
        return noises

    def _unscheduled_algorithm(self) -> OffPolicy:
        """For what it says outside an update. A schedule is asked only once in an iteration, for the update."""
        return cast(OffPolicy, self.make_algorithm(self.config.checked))

    # Learning

    def begin_learning(self, total_timesteps: float) -> None:
        super().begin_learning(total_timesteps)
        self.total_timesteps = min(total_timesteps, 1e18)
        self._goal_functions = None
        self._hindsight()

    def end_learning(self, before: TrainState) -> None:
        has_updated = self.state.buffers.get("updates", 0) != before.buffers.get("updates", 0)
        if not has_updated and self.state.iterations > before.iterations and self.rank == 0:
            warnings.warn(
                "no update ran: these steps only filled the replay buffer, and learning waits for learning_starts "
                f"({self.config.learning_starts:,}) steps and for batch_size ({self.config.batch_size:,}) stored ones",
                stacklevel=6,
            )

    def cloning_sequence_length(self) -> int:
        return self.config.checked.steps_in_a_sequence

    def after_cloning(self, noise: np.ndarray) -> None:
        self._unscheduled_algorithm().prepare_for_data(self.bound.weights)
        self.bound.reset_targets()

    def data_checksums(self) -> dict[str, str]:
        return {"logs": " ".join(self.stored_logs)} if self.stored_logs else {}

    def make_learner(self, **parts: Any) -> ReplayLearner:
        if "guard" not in parts:
            parts["guard"] = online_guard(self.bound.network, self.state)
        return ReplayLearner(
            **parts, replay=self.current_replay(), sampler=self.sampler(), total_timesteps=self.total_timesteps
        )

    def sampler(self) -> SequenceSampler:
        config = self.config.checked
        return SequenceSampler(
            length=config.steps_in_a_sequence,
            burn_in=config.burn_in_steps,
            n_step=config.n_step,
            gamma=config.gamma,
            reward_scale=config.reward_factor,
            hindsight=self._hindsight(),
        )

    def _check_goal_space(self) -> None:
        if self.config.goal_selection_strategy and self.has_spaces and not is_goal_space(self.observation_space):
            raise ValueError(
                f"the observation space is {self.observation_space}; hindsight needs a Dict of {GOAL_KEYS}"
            )

    def _hindsight(self) -> Hindsight | None:
        config = self.config.checked
        if config.goal_selection_strategy is None:
            return None
        self._goal_functions = self._goal_functions or self._find_goal_functions()
        share = config.n_sampled_goal / (config.n_sampled_goal + 1)
        return Hindsight(config.goal_selection_strategy, share, *self._goal_functions)

    def _find_goal_functions(self) -> tuple[GoalFunction, GoalFunction | None]:
        if stacked_frames(self.env) > 1:
            raise ValueError("hindsight needs single goals, and VecFrameStack stacks them; use a policy with memory")
        if (reward := GoalFunction.of(self.env, "compute_reward")) is None:
            raise ValueError(
                f"hindsight needs compute_reward(achieved_goal, desired_goal, info), and {self.env} has none"
            )
        return reward, GoalFunction.of(self.env, "compute_terminated")

    # The buffer

    @property
    def buffer_size(self) -> int:
        return self.config.checked.buffer_size

    def set_replay(self, replay: ReplayStorage) -> None:
        replay.files = []  # they lie in another model's folder
        self.config = self.config.with_values(buffer_size=replay.capacity)
        self.replay = replay
        self.stored_logs = {}

    def save_replay(self, path: str | os.PathLike[str]) -> None:
        replay = self.current_replay()
        own = self._own_file(path)
        if self.earlier_calls.lacks_finished_buffer and own.exists():
            warnings.warn(
                f"{own} is kept, since the checkpoints no longer hold all of that call's buffer", stacklevel=3
            )
            return
        replay_files.save_buffer(replay, own, self.bound.network)

    def load_replay(self, path: str | os.PathLike[str]) -> None:
        replay = self.new_replay(self.config.checked.buffer_size)
        own = self._own_file(path)
        replay_files.load_buffer(replay, own if own.exists() else path, self.bound.network)
        replay_files.upgrade(replay, self.environments)
        self.replay = replay
        self.stored_logs = {}

    def _own_file(self, path: str | os.PathLike[str]) -> Path:
        path = Path(path)
        return path.with_name(f"{path.stem}.rank{self.rank:03d}{path.suffix}") if self.rank else path

    def grow_replay(self, capacity: int) -> None:
        if capacity > self.current_replay().capacity:
            self._check_replay_fits(capacity, "keep fewer episodes, with traj_limitation")
            self.config = self.config.with_values(buffer_size=capacity)

    def largest_batch(self) -> tuple[int, str]:
        config = self.config.checked
        sizes = {
            "batch_size": config.batch_size,
            "sequence_length": config.steps_in_a_sequence,
            "n_step": config.n_step,
        }
        steps = config.batch_size * (2 * config.steps_in_a_sequence + config.n_step)
        return steps, max(sizes, key=sizes.__getitem__)

    # Parameters

    def parameters(self) -> dict[str, np.ndarray]:
        uses = self._unscheduled_algorithm().uses
        public_name = self.built_policy._public_name
        return {public_name(name): array for name, array in super().parameters().items() if uses(name)}

    def parameter_names(self) -> list[str]:
        """Upstream's, in the order of the flat vector."""
        uses = self._unscheduled_algorithm().uses
        return [self.built_policy._public_name(name) for name in self.bound.weights if uses(name)]

    def take_parameters(
        self, given: transfer.Arrays, exact_match: bool, is_whole: bool, options: NetworkOptions
    ) -> None:
        """Targets that are not given become copies of what is."""
        assert isinstance(given, Mapping)
        uses = self._unscheduled_algorithm().uses
        own_names = {self.built_policy._public_name(name): name for name in self.bound.weights}
        arrays = {own_names.get(name, name): value for name, value in given.items()}
        for target in self.bound.network.layout.names(Role.TARGET):
            source = "model" + target.removeprefix("target")
            if not uses(source):
                arrays.setdefault(source, self.bound.weights[source])
            if source in arrays:
                arrays.setdefault(target, arrays[source])
        super().take_parameters(arrays, exact_match, is_whole, options)
