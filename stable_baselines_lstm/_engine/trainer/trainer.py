"""The trainer: all that lies behind a model's public class."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from typing_extensions import Self

from ... import logger
from ...losses.base import Loss
from .. import checks
from ..aliases import Env, Tree
from ..config.config import Config
from ..config.policy import Policy
from ..envs.batch import Environments
from ..envs.normalizers import Normalizer, Normalizers, normalizers_in
from ..envs.spaces import same_once_normalized, same_space
from ..games.self_play import SelfPlayEnv
from ..learning import statistics
from ..learning.algorithm import Algorithm
from ..learning.learner import Learner
from ..learning.state import TrainState
from ..network.actions import distribution_for
from ..network.architecture import NetworkOptions
from ..network.bound import BoundNetwork
from ..network.definition import Network
from ..network.leaves import ignoring, ignoring_any, leaves_of, leaves_under
from ..network.transform import UNKNOWN_DISTANCE
from ..parallel.group import Group
from ..parallel.launcher import launcher_rank
from ..replay.buffer import ReplayStorage
from ..rollout.action_sources import ActionSource, CompiledSource, StepMethodSource
from ..rollout.collector import Collector, RolloutConfig
from ..rollout.exploring import Explorer
from ..seeds import Purpose, stream
from . import networks, sizes, transfer
from .placement import check_device
from .randomness import set_global_seeds
from .words import network_in_words

_GLOBAL_SEED_STRIDE = 10_000  # as in upstream's own MPI scripts


@dataclass
class EarlierCalls:
    """What the finished calls of `learn` have left, so that a script which is run again finds its place."""

    counts: dict[Path, int] = field(default_factory=dict)  # by checkpoint folder
    replay_pieces: dict[Path, set[str]] = field(default_factory=dict)  # of the buffers that they ended with
    steered: set[str] = field(default_factory=set)  # the settings that changed during them, as by a callback
    lacks_finished_buffer: bool = False  # the latest had finished in an earlier run, and its buffer is not all there


class Trainer(ABC):
    """A config, the network that it describes, the environments, and the state of learning.

    A callback may replace any of these through the model, so the loop asks for them anew in each iteration.

    Attributes:
        name: The algorithm's, under which the model is saved.
        env: As the model's `get_env` gives it. `environments` is the same behind the engine's interface.
        collector: The episodes that are under way. None starts new ones.
        defaulted: Which of `normalize_observations` and `normalize_values` the user left to us.
    """

    observation_space: Space
    action_space: Space
    options = NetworkOptions()  # of the network
    replay: ReplayStorage | None = None
    learns_from_rewards = True  # the environment's

    def __init__(self, name: str, config: Config) -> None:
        self.name = name
        self.state = TrainState()
        self.env: Env = None
        self.environments: Environments | None = None
        self.n_envs = 1
        self.policy: Policy | None = None
        self.collector: Collector | None = None
        self.seeds_pending = True
        self.earlier_calls = EarlierCalls()
        self.configure(config)

    # What differs between on-policy and off-policy learning

    @abstractmethod
    def rollout_config(self) -> RolloutConfig: ...

    @abstractmethod
    def explorer(self, collector: Collector, rng: np.random.Generator, stride: int) -> Explorer:
        """What one rollout's actions are drawn with. Each step of it adds `stride` to `num_timesteps`."""

    @abstractmethod
    def largest_batch(self) -> tuple[int, str]:
        """The most steps that one gradient takes in, and the setting that does most to decide it."""

    @abstractmethod
    def after_cloning(self, noise: np.ndarray) -> None:
        """Cloning teaches only the likeliest action. This makes exploration as narrow as `noise` [action size]."""

    def cloning_sequence_length(self) -> int:
        return self.rollout_config().sequence_length

    def begin_learning(self, total_timesteps: float) -> None:
        """Raise if something is missing for `learn`, which has changed nothing yet."""
        self.extra_losses(self.config.at(1.0))

    def end_learning(self, before: TrainState) -> None:  # noqa: B027
        """`before` has the counters that the call of `learn` began with."""

    def make_algorithm(self, config: Config) -> Algorithm:
        return config.make_algorithm()

    def make_learner(self, **parts: Any) -> Learner:
        return Learner(**parts)

    def extra_losses(self, config: Config) -> Sequence[Loss]:
        """Those that join the algorithm's own. `config` is the iteration's."""
        return [loss for loss in config.losses if isinstance(loss, Loss)]

    def updating(self) -> AbstractContextManager[None]:
        """Around an update. If that fails, whatever it has changed outside `state` is undone."""
        return nullcontext()

    def drop_bad_steps(self, group: Group) -> str:
        """Collective, after an update that met a NaN. Returns words on any stored steps that were dropped."""
        return ""

    def peers(self) -> list["Trainer"]:
        """The other models that are saved with this one."""
        return []

    def data_checksums(self) -> dict[str, str]:
        """By name: of what this rank learns from, beside its environments."""
        return {}

    def attachments(self) -> Tree:
        """What a saved model holds, and a checkpoint does not."""
        return {}

    # Settings

    def configure(self, config: Config) -> None:
        self.config = config
        self.check_config()
        self.defaulted = {name for name in transfer.NORMALIZERS if getattr(config, name) is None}

    def check_config(self) -> None:
        """Check every setting afresh, since a list or a dict among them may have been changed in place."""
        self.config = self.config.canonical()
        config = self.config.at(1.0)
        check_device(config.device, config.backend)
        self.rollout_config()
        config.make_optimizer()

    def check_size(self, n_envs: int) -> None:
        rollout = self.rollout_config()
        sizes.check_rollout_fits(self.bound.network, rollout, n_envs, self.config.horizon_setting)
        sizes.check_gradient_fits(self.bound.network, rollout, *self.largest_batch())

    def check_network(self) -> None:
        """Some settings shape the network, so a later change would be ignored, and would spoil the model's file."""
        for name in transfer.NORMALIZERS:
            wanted = getattr(self.config, name)
            built = getattr(self.bound.network.architecture, name)
            if wanted != built:
                raise ValueError(
                    f"{name} is {wanted!r}, but the network was built with {built}; "
                    "set it back, or call setup_model() for a new network"
                )
        self.bound.compiler.backend = self.config.backend
        self.bound.compiler.report = logger.info if self.config.verbose >= 2 and self.rank == 0 else str

    def identity(self, inputs: Tree | None = None) -> dict[str, str]:
        """What makes it this model and no other, in words. With `inputs`, once it has taken those from a checkpoint."""
        network = self.bound.network if inputs is None else self.network_for(self.options_for(inputs))
        return {
            "algorithm": self.name,
            **network_in_words(network.architecture),
            "reward_streams": ", ".join(self.rollout_config().streams.by_name),
            "number of parameters": f"{network.layout.size:,}",
            "use of VecNormalize": str(self.vec_normalize is not None),
        }

    @property
    def rank(self) -> int:
        comm = self.config.comm
        return launcher_rank() if comm is None else int(comm.Get_rank())

    # Environments

    @property
    def has_spaces(self) -> bool:
        return "observation_space" in vars(self)

    @property
    def vec_normalize(self) -> Normalizer | None:
        """The outermost one."""
        return None if self.normalizers is None else normalizers_in(self.env)[0]

    @property
    def normalizers(self) -> Normalizers | None:
        return None if self.environments is None else self.environments.normalizers

    @property
    def self_play(self) -> SelfPlayEnv | None:
        innermost = getattr(self.env, "unwrapped", None)
        return innermost if isinstance(innermost, SelfPlayEnv) else None

    def set_env(self, env: Env, environments: Environments | None) -> None:
        if environments is not None:
            self.take_spaces(environments.whole_space, environments.action_space)
            self.n_envs = environments.size
        self.env = env
        self.environments = environments
        self.collector = None
        self.seeds_pending = True
        if self.policy is not None:
            self.policy.n_env = self.policy.n_batch = self.n_envs
            self._meet_wrappers()

    def take_spaces(self, whole_space: Space, action_space: Space) -> None:
        """The first environment decides the model's spaces, and later ones must have them."""
        seen = ignoring(whole_space, (self.config.policy_kwargs or {}).get("ignore_keys", ()))
        if self.policy is not None:
            if not self.options.format_2_inputs:  # a policy's class may ignore entries too
                seen = ignoring_any(seen, self.policy.ignored_keys)
            leaves_of(seen)
        distribution_for(action_space)
        if not self.has_spaces:
            self.observation_space = seen
            self.action_space = action_space
        fits = same_space(seen, self.observation_space, may_be_narrower=True)
        if not fits and self.policy is not None:
            is_normalized = bool(self.bound.transform.normalization.observations)
            fits = same_once_normalized(seen, self.observation_space, is_normalized)
        if not fits:
            raise ValueError(
                f"the environment's observation_space is {seen}; expected the model's, {self.observation_space}"
            )
        if not same_space(action_space, self.action_space):
            raise ValueError(
                f"the environment's action_space is {action_space}; expected the model's, {self.action_space}"
            )

    def _meet_wrappers(self, overwrite: bool = False) -> None:
        """A VecNormalize that has seen nothing yet starts from the model's statistics."""
        transform = self.bound.transform
        transform.meet(self.normalizers)
        if self.normalizers is not None and transform.is_known:
            self.normalizers.adopt(transform.normalization, overwrite)

    def current_collector(self) -> Collector:
        assert self.environments is not None
        rollout_config = self.rollout_config()
        if self.collector is None:
            self.collector = self.new_collector(self.environments, rollout_config)
        self.collector.rollout_config = rollout_config
        return self.collector

    def new_collector(self, environments: Environments, rollout_config: RolloutConfig) -> Collector:
        policy = self.built_policy
        self.bound.transform.follow(self.normalizers)
        source: ActionSource = CompiledSource(self.bound, environments.size)
        if policy._overrides_step:
            state = policy.initial_state_for(environments.size)
            source = StepMethodSource(policy, state, source.observation_space, environments.action_space)
        self.state.own = {}
        return Collector(self.env, environments, source, rollout_config)

    def without_environment(self) -> Self:
        """A shallow copy that can act."""
        twin = copy.copy(self)
        twin.config = self.config.with_values(comm=None)
        twin.env = None
        twin.environments = None
        twin.collector = None
        return twin

    # Randomness

    def seed(self) -> int:
        if self.state.seed is None:  # from the global generator, so that `set_global_seeds` makes a script repeatable
            self.state.seed = int(np.random.randint(2**31))
        return self.state.seed

    def set_seed(self, given: int) -> None:
        seed = self.state.seed = checks.count("seed", given, least=0)
        self.config = self.config.with_values(seed=seed)
        self.collector = None
        self.seeds_pending = True
        own = (seed + _GLOBAL_SEED_STRIDE * self.rank) % 2**32
        set_global_seeds(own)
        if self.has_spaces:
            self.action_space.seed(own)
        if self.environments is not None:  # for a script that plays before it learns; `learn` seeds them again
            self.environments.seed([(own + index) % 2**32 for index in range(self.n_envs)])
            if callable(seed_samples := getattr(self.env.action_space, "seed", None)):
                seed_samples(own)
        if self.policy is not None:
            self.policy.draw_from(partial(stream, seed, Purpose.PREDICTIONS, self.rank))

    # The network

    @property
    def built_policy(self) -> Policy:
        if self.policy is None:
            raise RuntimeError("the model has no network yet; give it an environment, and call setup_model()")
        return self.policy

    @property
    def bound(self) -> BoundNetwork:
        return self.built_policy.bound_network

    def setup(self) -> None:
        """Build the network, with new weights."""
        if not self.has_spaces:
            raise ValueError("env is None; expected an environment, or _init_setup_model=False and set_env later")
        if self.config.seed is not None:
            self.set_seed(self.config.seed)
        self.build()
        if self.environments is not None:
            leaves_under(self.environments.whole_space, self.built_policy.ignored_keys, "ignore_keys")
        self._meet_wrappers()
        self.check_size(self.n_envs)
        self.bound.initialize(stream(self.seed(), Purpose.WEIGHTS))
        self.built_policy.draw_from(partial(stream, self.seed(), Purpose.PREDICTIONS, self.rank))

    def build(self, saved: transfer.Arrays | None = None, format_2_inputs: bool = False) -> None:
        """Build a network of zeros, which suits the `saved` parameters if there are any."""
        self.config = networks.with_default_normalizers(self.config)
        spaces = (self.observation_space, self.action_space)
        with networks.explaining_tensorflow_1():
            policy = networks.make_policy(self.config, *spaces, self.n_envs)
            options = networks.network_options(self.config, policy, *spaces, saved or {})
            self.adopt(policy, self.amended(replace(options, format_2_inputs=format_2_inputs)))

    def amended(self, options: NetworkOptions) -> NetworkOptions:
        """With whatever the algorithm's own settings say of the network."""
        return options

    def options_for(self, inputs: Tree) -> NetworkOptions:
        """Those under which saved parameters are shown what they were trained on."""
        return replace(self.options, format_2_inputs=inputs["format_2_inputs"])

    def network_for(self, options: NetworkOptions) -> Network:
        return self.bound.network if options == self.options else self.built_policy.network_for(options)

    def adopt(self, policy: Policy, options: NetworkOptions) -> None:
        bound = BoundNetwork(policy.network_for(options))
        if policy is self.policy:  # the same model, with other options
            bound.transform = self.bound.transform
            bound.compiler = self.bound.compiler
            bound.transform.network = bound.network
        policy.bound_network = bound
        self.policy = policy
        self.options = options
        self.observation_space = bound.network.architecture.observation_space
        self.collector = None
        self.state.parameters = bound.flat
        self.state.buffers = {}

    # Parameters, and what they are shown

    def parameters(self) -> dict[str, np.ndarray]:
        """Views of the weights and the running statistics, under upstream's names."""
        bound = self.bound
        return {entry.name: bound.weights[entry.name] for entry in bound.network.layout.entries}

    def take_parameters(
        self, given: transfer.Arrays, exact_match: bool, is_whole: bool, options: NetworkOptions
    ) -> None:
        """Options that were left to us follow whole sets of parameters, and any while the statistics are unseeded."""
        earlier = self.bound.weights
        free = set(self.defaulted)
        if self.built_policy.asks_for_separate_critic is None:
            free.add("separate_critic")
        if not is_whole and not statistics.are_unseeded(self.bound):
            free.clear()
        options, arrays = transfer.fitted(self.network_for, options, free, given, exact_match)
        if options != self.options:
            self.adopt(self.built_policy, options)
            self.config = self.config.with_values(**{name: getattr(options, name) for name in transfer.NORMALIZERS})
        for name, weight in self.bound.weights.items():
            if name in arrays:
                weight[...] = arrays[name]
            elif name in earlier and earlier[name].shape == weight.shape:
                weight[...] = earlier[name]
        self.bound.compiler.refresh(self.bound.flat)

    def take_inputs(self, inputs: Tree | None, offsets: Mapping[str, np.ndarray]) -> None:
        """New parameters go on being shown what they were trained on, as far as that is known."""
        transform = self.bound.transform
        if inputs is not None:
            was_following = transform.is_following
            transform.load_state_dict(inputs)
            self._meet_wrappers(overwrite=True)
            if was_following and self.environments is not None:  # a callback may load parameters during training
                transform.follow(self.normalizers)
        elif not transform.has_learned and not statistics.observations_are_unseeded(self.bound):
            transform.distance_learned = UNKNOWN_DISTANCE
        if offsets:
            transform.load_offsets(dict(offsets))

    def resume_inputs(self, inputs: Tree) -> None:
        """Take those of a checkpoint, or of rank 0, as training begins."""
        if (options := self.options_for(inputs)) != self.options:
            self.adopt(self.built_policy, options)
        transform = self.bound.transform
        transform.load_state_dict(inputs)
        if self.normalizers is not None:
            self.normalizers.is_opaque |= transform.normalization.is_opaque
        transform.follow(self.normalizers)

    # The state

    def snapshot(self) -> TrainState:
        """A copy of the state, with the statistics of the environment's VecNormalize."""
        self.seed()
        snapshot = self.state.copy()
        vec_normalize = self.vec_normalize
        snapshot.vec_normalize = None if vec_normalize is None else vec_normalize.statistics_state()
        return snapshot

    def restore(self, snapshot: TrainState) -> None:
        self.state.assign(snapshot)
        if snapshot.vec_normalize is not None and (vec_normalize := self.vec_normalize) is not None:
            vec_normalize.load_statistics_state(snapshot.vec_normalize)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Meanwhile the model follows its VecNormalize. Afterwards it keeps those statistics as they are."""
        self.bound.transform.follow(self.normalizers)
        try:
            yield
        finally:
            self.bound.transform.keep(self.bound.transform.normalization)
