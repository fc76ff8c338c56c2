"""The base of DQN, SAC, TD3 and DDPG: a model with a replay buffer."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._compat import off_policy_parameters
from .._engine import checks
from .._engine.learning.off_policy import ParameterNoise
from .._engine.learning.state import TrainState
from .._engine.learning.target_step import StepSettings
from .._engine.memory_limits import check_fits_in_memory
from .._engine.network.architecture import NetworkOptions
from .._engine.network.leaves import GOAL_KEYS, is_goal_space, split_goals
from .._engine.network.transform import OFFSETS
from .._engine.parallel.launcher import ranks_on_this_host
from .._engine.parameters import Role
from .._engine.replay.action_noises import ActionNoises
from .._engine.replay.buffer import BOOKKEEPING_BYTES, ReplayStorage
from .._engine.replay.exploring import ReplayExplorer
from .._engine.replay.fitting import UnfitError, check_columns, check_spaces, slot_shapes, spaces_of
from .._engine.replay.goal_functions import GoalFunction
from .._engine.replay.hindsight import STRATEGIES, Hindsight
from .._engine.replay.sampler import SequenceSampler
from .._engine.rollout.collector import Collector, RolloutConfig
from .._engine.rollout.gym_compat import layers
from .._engine.training import replay_files
from .._engine.training.job import Request
from ..common.base_class import OffPolicyRLModel, Parameters
from ..common.buffers import ReplayBuffer
from ..common.noise import NormalActionNoise
from ..common.vec_env import VecFrameStack
from .model import BaseModel
from .recommendation import Recommendation


@dataclass(eq=False, repr=False)
class OffPolicyModel(BaseModel, OffPolicyRLModel):
    """The arguments that all four have. Others that an algorithm does not list are `PPO1`'s.

    Args:
        sequence_length: Steps in each of the `batch_size` sequences of a policy with memory; 16 by default.
        burn_in: How many of those only warm the stored memory up; a quarter by default.
        n_step: Rewards in a return, before a value takes over.
        memory_stepsize: The share of the learning rate that a memory's weights get.
        rollout_steps: Steps of each environment between two rounds of learning, rounded up to whole `train_freq`s.
            The gradient steps that they have earned are taken together, which is much faster than one by one.
        goal_selection_strategy: Replay with hindsight, as `HER` does.
        n_sampled_goal: Steps that are replayed with another goal, for each that keeps its own.
    """

    _horizon_name: ClassVar = "train_freq"
    _recurrent_defaults: ClassVar = {"normalize_observations": True}
    _targets: ClassVar[str] = "target/"  # the targets that are used, and that upstream has, begin so
    _has_popart: ClassVar[bool] = False
    # Of the latest call of `learn`:
    _total_timesteps = 0.0
    _ranks = 1

    _: KW_ONLY
    burn_in: int | None = None
    n_step: int = 1
    memory_stepsize: float = 1.0
    rollout_steps: int = 32
    goal_selection_strategy: str | None = None
    n_sampled_goal: int = 4

    @property
    def replay_buffer(self) -> ReplayBuffer:
        """This rank's. It lasts from one call of `learn` to the next. Setting it also sets `buffer_size`."""
        return self._public_replay_buffer()

    @replay_buffer.setter
    def replay_buffer(self, buffer: ReplayBuffer) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise TypeError(f"replay_buffer is {buffer!r}; expected a common.buffers.ReplayBuffer")
        network = self._bound.network
        replay = buffer._replay
        if buffer._network is None:  # made on its own, so it holds transitions as they were given
            replay = ReplayStorage(max(replay.capacity, self._least_capacity()), self._types())
            converted = ReplayBuffer._of(replay, network)
            for transition in buffer.storage:
                converted.add(*transition)
            replay.prioritize(buffer._replay.priorities is not None)
            vars(buffer).update(_replay=replay, _network=network)
        else:
            try:
                check_spaces(spaces_of(buffer._network), network)
                for piece in replay.pieces():
                    check_columns(piece["columns"], network)
            except UnfitError as error:
                raise ValueError(f"cannot use that replay buffer: {error}") from None
        replay.files = []  # they lie in another model's folder
        self.buffer_size = replay.capacity
        self._workspace.replay = replay

    def save_replay_buffer(self, path: str | os.PathLike[str]) -> None:
        """Write this rank's buffer, atomically. Ranks from 1 on put their number before the suffix."""
        replay = self._replay()
        own = self._own_file(path)
        if self._workspace.lacks_finished_buffer and own.exists():
            warnings.warn(
                f"{own} is kept, since the checkpoints no longer hold all of that call's buffer", stacklevel=2
            )
            return
        replay_files.save_buffer(replay, own, self._bound.network)

    def load_replay_buffer(self, path: str | os.PathLike[str]) -> None:
        """Replace this rank's buffer. A rank without a file takes rank 0's; a smaller buffer takes the newest steps."""
        replay = ReplayStorage(self._capacity(), self._types())
        own = self._own_file(path)
        replay_files.load_buffer(replay, own if own.exists() else path, self._bound.network)
        replay_files.upgrade(replay, self._batch)
        self._workspace.replay = replay

    def setup_model(self) -> None:
        super().setup_model()
        self._workspace.replay = None

    def predict(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = True,
        **options: Any,
    ) -> tuple[Any, np.ndarray | None]:
        """As every model's, but deterministic by default."""
        return super().predict(observation, state, mask, deterministic, **options)

    def get_parameters(self) -> Parameters:
        """Under upstream's names, with the targets."""
        found = super().get_parameters()
        used = {name: array for name, array in found.items() if self._is_used(name)}
        return found.holding(
            {name if name.startswith(OFFSETS) else self._public_name(name): x for name, x in used.items()}
        )

    def _public_replay_buffer(self) -> ReplayBuffer:
        return ReplayBuffer._of(self._replay(), self._bound.network)

    # What an algorithm supplies

    def _random_action_probability(self, steps: np.ndarray) -> np.ndarray:
        """The probability of a random action after each of these numbers of steps."""
        raise NotImplementedError

    def _parameter_noise(self) -> ParameterNoise | None:
        return None

    def _action_noise(self) -> Any:
        return None

    def _public_name(self, name: str) -> str:
        return name

    def _is_used(self, name: str) -> bool:
        return name.startswith(("model/", self._targets))

    def _off_policy_arguments(
        self, step_settings: StepSettings, gradient_steps: int, reward_scale: float = 1.0
    ) -> dict[str, Any]:
        """The arguments of `OffPolicy`."""
        length = int(self.sequence_length or self._default_sequence_length()) if self.policy.recurrent else 1
        burn_in = length // 4 if self.burn_in is None else self._count("burn_in", least=0)
        if burn_in >= length:
            hint = "" if self.policy.recurrent else ", which is 1 without memory"
            raise ValueError(f"burn_in is {burn_in}; expected less than the sequence_length of {length}{hint}")
        self._count("buffer_size")
        return {
            "n_steps": self._horizon,
            "replay": self._workspace.replay,
            "sampler": SequenceSampler(
                length, burn_in, self._count("n_step"), self.gamma, reward_scale, self._hindsight()
            ),
            "step_settings": step_settings._replace(
                memory_learning_rate_scale=checks.number("memory_stepsize", self.memory_stepsize)
            ),
            "batch_size": self._count("batch_size"),
            "learning_starts": self._count("learning_starts", least=0),
            "train_freq": self._count(self._horizon_name),
            "gradient_steps": gradient_steps,
            "parameter_noise": self._parameter_noise(),
        }

    # Settings

    @classmethod
    def _recommended_n_envs(cls, recommendation: Recommendation) -> int:
        return 1

    @classmethod
    def _recommended_arguments(
        cls, recommendation: Recommendation, environments: int, overrides: dict[str, Any]
    ) -> dict[str, Any]:
        network = {
            key: x for key, x in recommendation.policy_kwargs.items() if key not in ("net_arch", "separate_critic")
        }
        length = min(recommendation.sequence_length, 256)
        shared = {
            "policy": "LstmPolicy",
            "gamma": recommendation.gamma and max(recommendation.gamma, 0.98),
            "buffer_size": 300_000,
        }
        shared |= {
            "sequence_length": length,
            "burn_in": min(4, length // 4),
            "batch_size": max(4, 256 // length),
            "n_step": 3,
        }
        network = {"policy_kwargs": network | dict(overrides.get("policy_kwargs") or {})}
        return shared | cls._recommended_settings(recommendation, environments) | overrides | network

    def _check_settings(self) -> None:
        if self.reward_streams is not None or (self.normalize_values and not self._has_popart):
            name = "reward_streams" if self.reward_streams is not None else "normalize_values"
            raise ValueError(f"{self._name} has no {name}; leave it out")
        if isinstance(self.goal_selection_strategy, Enum):
            self.goal_selection_strategy = self.goal_selection_strategy.name.lower()
        super()._check_settings()
        self._random_action_probability(np.zeros(1))
        self._action_noise()

    @property
    def _horizon(self) -> int:
        period = self._count(self._horizon_name)
        return period * -(-self._count("rollout_steps") // period)

    def _rollout_config(self) -> RolloutConfig:
        """The memory is kept at every step."""
        return replace(super()._rollout_config(), sequence_length=1, needs_values=False)

    def _hindsight(self) -> Hindsight | None:
        if (strategy := self.goal_selection_strategy) is None:
            return None
        if strategy not in STRATEGIES:
            raise checks.unknown("goal_selection_strategy", strategy, STRATEGIES)
        if self.observation_space is not None and not is_goal_space(self.observation_space):
            raise ValueError(
                f"the observation space is {self.observation_space}; hindsight needs a Dict of {GOAL_KEYS}"
            )
        changed = self._count("n_sampled_goal", least=0)
        return Hindsight(strategy, changed / (changed + 1), *self._workspace.goal_functions)

    # Learning

    def _before_learning(self, request: Request) -> None:
        self._total_timesteps = min(request.total_timesteps, 1e18)
        self._replay()
        if self.goal_selection_strategy is not None:
            self._workspace.goal_functions = self._goal_functions()
        super()._before_learning(request)

    def _after_learning(self, request: Request, before: TrainState) -> None:
        state = self._workspace.state
        updates, earlier = (int(one.buffers.get("updates", 0)) for one in (state, before))
        if updates == earlier and state.iterations > before.iterations and self.rank == 0:
            warnings.warn(
                f"no update ran: these steps only filled the replay buffer, and learning waits for learning_starts "
                f"({self.learning_starts:,}) steps and for batch_size ({self.batch_size:,}) stored ones",  # type: ignore[attr-defined]
                stacklevel=3,
            )

    def _goal_functions(self) -> tuple[GoalFunction, GoalFunction | None]:
        if any(isinstance(layer, VecFrameStack) for layer in layers(self.env)):
            raise ValueError("hindsight needs single goals, and VecFrameStack stacks them; use a policy with memory")
        if (reward := GoalFunction.of(self.env, "compute_reward")) is None:
            raise ValueError(
                f"hindsight needs compute_reward(achieved_goal, desired_goal, info), and {self.env} has none"
            )
        return reward, GoalFunction.of(self.env, "compute_terminated")

    def _explorer(self, collector: Collector, rng: np.random.Generator, stride: int) -> ReplayExplorer:
        state = self._workspace.state
        noise = self._parameter_noise()
        self._replay()
        self._ranks = stride // self.n_envs
        return ReplayExplorer(
            collector,
            rng,
            state.own,
            random_action_probability=self._random_action_probability(
                state.num_timesteps + stride * np.arange(collector.rollout_config.horizon)
            ),
            action_noises=self._action_noises(),
            perturbed=None if noise is None else partial(noise.perturbed, self._bound, state),
            keeps_infos=self.goal_selection_strategy is not None,
        )

    def _action_noises(self) -> ActionNoises | None:
        noise = self._action_noise()
        noises = self._workspace.action_noises
        if noise is None:
            return None
        if noises is None or noises.noise is not noise or len(noises) != self.n_envs:
            noises = self._workspace.action_noises = ActionNoises(noise, self.n_envs)
        return noises

    # The buffer

    def _replay(self) -> ReplayStorage:
        workspace = self._workspace
        capacity = self._capacity()
        if workspace.replay is None or workspace.replay.capacity != capacity:
            workspace.replay = (
                ReplayStorage(capacity, self._types())
                if workspace.replay is None
                else workspace.replay.resized(capacity)
            )
        return workspace.replay

    def _capacity(self) -> int:
        return max(self._count("buffer_size"), self._least_capacity())

    def _least_capacity(self) -> int:
        return 4 * (self._horizon + 1) * self.n_envs

    def _types(self) -> dict[str, np.dtype]:
        """The space's own, unless the network's is smaller."""
        return {
            x.name: min(x.dtype, x.space.dtype, key=lambda dtype: dtype.itemsize) for x in self._bound.network.leaves
        }

    def _check_size(self, environments: int) -> None:
        super()._check_size(environments)
        sizes = {name: dtype.itemsize for name, dtype in self._types().items()} | {"states": 2}
        network = self._bound.network
        slot = BOOKKEEPING_BYTES + sum(math.prod(x) * sizes.get(name, 4) for name, x in slot_shapes(network).items())
        ranks = ranks_on_this_host()
        what = f"a replay buffer of {self._capacity():,} steps of {slot:,} bytes"
        if ranks > 1:
            what += f", on each of {ranks} ranks,"
        check_fits_in_memory(ranks * slot * self._capacity(), what, "lower buffer_size")

    def _minibatch(self) -> tuple[int, str]:
        sampler = self._algorithm(1.0).sampler  # type: ignore[attr-defined]
        sizes = {
            "batch_size": self._count("batch_size"),
            "sequence_length": sampler.length,
            "n_step": sampler.n_step,
        }
        steps = sizes["batch_size"] * (2 * sampler.length + sampler.n_step)
        return steps, max(sizes, key=sizes.__getitem__)

    def _own_file(self, path: str | os.PathLike[str]) -> Path:
        path = Path(path)
        return path.with_name(f"{path.stem}.rank{self.rank:03d}{path.suffix}") if self.rank else path

    # The network

    def _take_parameters(self, given: Any, exact_match: bool, is_whole: bool, options: NetworkOptions) -> None:
        """Targets that are not given become copies of what is."""
        own = {self._public_name(name): name for name in self._bound.weights}
        used = [public for public, name in own.items() if self._is_used(name)]
        given = off_policy_parameters.as_ours(
            given, used, self._bound.network, getattr(self, "normalize_returns", False)
        )
        given = {own.get(name, name): value for name, value in given.items()}
        for name in self._bound.network.layout.names(Role.TARGET):
            source = "model" + name.removeprefix("target")
            if not self._is_used(source):
                given.setdefault(source, self._bound.weights[source])
            if source in given:
                given.setdefault(name, given[source])
        super()._take_parameters(given, exact_match, is_whole, options)

    def _as_rows(self, observation: Any) -> tuple[dict[str, np.ndarray], bool]:
        if not isinstance(observation, Mapping | tuple) and is_goal_space(self.observation_space, alone=True):
            observation = split_goals(self.observation_space, np.asarray(observation))  # from a HERGoalEnvWrapper
        return super()._as_rows(observation)


class ActorModel(OffPolicyModel):
    """One with continuous actions."""

    action_noise: Any
    random_exploration: float

    @property
    def policy_tf(self) -> "_ScaledPolicy":
        """Upstream's face of the policy: its `step` gives only actions, in [-1, 1]."""
        return _ScaledPolicy(self._policy)

    def action_probability(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        actions: Any = None,
        logp: bool = False,
        **_: Any,
    ) -> None:
        """There is none."""
        if actions is not None:
            raise ValueError(f"{self._name} gives no probabilities of actions")
        warnings.warn(f"{self._name} gives no probabilities of actions, so this is None", stacklevel=2)

    def _random_action_probability(self, steps: np.ndarray) -> np.ndarray:
        chance = checks.number("random_exploration", self.random_exploration, 0, 1)
        return np.where(steps < self._count("learning_starts", least=0), 1.0, chance)

    def _action_noise(self) -> Any:
        if self.action_noise is None or callable(self.action_noise):
            return self.action_noise
        sigma = checks.number("action_noise, unless it is an ActionNoise,", self.action_noise)
        return NormalActionNoise(np.zeros(getattr(self.action_space, "shape", ())), sigma)


@dataclass(frozen=True)
class _ScaledPolicy:
    _policy: Any

    def step(
        self, obs: Any, state: np.ndarray | None = None, mask: ArrayLike | None = None, deterministic: bool = False
    ) -> np.ndarray:
        return self._policy._decide(obs, state, mask, None, not deterministic, None).actions

    def proba_step(self, obs: Any, state: np.ndarray | None = None, mask: ArrayLike | None = None) -> Any:
        return self._policy.proba_step(obs, state, mask)
