"""A model's settings, and the network that it builds from them."""

import inspect
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from .. import _saved_code, logger, optimizers
from .._engine import checks
from .._engine.backends.compiled import check_backend
from .._engine.learning import statistics
from .._engine.learning.algorithm import Algorithm
from .._engine.learning.traced import with_fields
from .._engine.memory_limits import check_fits_in_memory
from .._engine.network.architecture import NetworkOptions
from .._engine.network.bound import BoundNetwork
from .._engine.network.leaves import leaves_under
from .._engine.network.transform import OFFSETS, UNKNOWN_DISTANCE
from .._engine.parallel.launcher import ranks_on_this_host
from .._engine.parameters import Role
from .._engine.rollout.collector import RolloutConfig
from .._engine.rollout.episodes import logged_keys
from .._engine.rollout.streams import Streams
from .._engine.training.job import Recipe, Workspace
from .._engine.training.placement import check_device
from .._engine.training.randomness import Purpose, stream
from .._engine.unsupported import POLICY_ADVICE
from ..common.base_class import ActorCriticRLModel
from ..common.misc_util import set_global_seeds
from ..losses.base import Loss
from . import transfer
from .conventions import Conventions
from .reading import read_model

Folder = str | os.PathLike[str] | None
_LIVE = ("comm", "peers", "expert_dataset", "eval_env", "device")  # they belong to the running job, and are no settings
_GLOBAL_SEED_STRIDE = 10_000  # as in upstream's own MPI scripts
_one_stream = lru_cache(8)(partial(Streams, None))


@contextmanager
def _explaining_tensorflow_1() -> Iterator[None]:
    """A user's policy or extractor may reach for tf.layers, tf.variable_scope and the like."""
    try:
        yield
    except AttributeError as error:
        if not str(error).startswith("module 'tensorflow"):
            raise
        raise NotImplementedError(f"{error}: {POLICY_ADVICE}") from error


@dataclass(eq=False, repr=False)
class Arguments:
    """Those that every algorithm has. The positional ones that follow differ in their order, as upstream's do."""

    policy: Any
    env: Any
    _: KW_ONLY
    sequence_length: int | None = None
    normalize_observations: bool | None = None
    normalize_values: bool | None = None
    bootstrap_time_limits: bool = True
    reward_streams: Mapping[str, Any] | None = None
    comm: Any = None
    losses: Sequence[Loss] = ()
    optimizer: str | optimizers.Optimizer | None = None
    backend: str | None = None
    device: str = "auto"
    info_keys: Sequence[str] = ()


class BuiltModel(ActorCriticRLModel):
    """An algorithm's class is a dataclass of this and of `Arguments`, and supplies `_algorithm`."""

    _name: ClassVar[str]
    _horizon_name: ClassVar[str] = "n_steps"
    _conventions: ClassVar[Conventions] = Conventions()
    _recurrent_defaults: ClassVar[dict[str, bool]] = {}  # where upstream never ran, the defaults are ours

    policy_kwargs: Any
    gamma: float
    seed: int | None
    n_cpu_tf_sess: int | None
    tensorboard_log: Folder
    sequence_length: int | None
    normalize_observations: bool | None
    normalize_values: bool | None
    bootstrap_time_limits: bool
    reward_streams: Mapping[str, Any] | None
    losses: Sequence[Loss]
    optimizer: str | optimizers.Optimizer | None
    backend: str | None
    device: str
    info_keys: Sequence[str]
    _init_setup_model: bool

    def __post_init__(self) -> None:
        self._workspace = Workspace()
        ActorCriticRLModel.__init__(self, self.policy, self._env)
        self._configure({})
        if self._init_setup_model:
            self.setup_model()

    @property
    def num_timesteps(self) -> int:
        return self._workspace.state.num_timesteps

    @num_timesteps.setter
    def num_timesteps(self, steps: int) -> None:
        self._workspace.state.num_timesteps = steps

    @property
    def n_batch(self) -> int:
        """Steps of one rank in a rollout."""
        return vars(self).get("n_batch") or self.n_envs * self._horizon

    @n_batch.setter
    def n_batch(self, steps: int) -> None:
        vars(self)["n_batch"] = steps

    @property
    def episode_reward(self) -> np.ndarray:
        """What each of this rank's environments has earned so far in its present episode of training."""
        collector = self._workspace.collector
        return np.zeros(self.n_envs) if collector is None else np.array(collector.episode_statistics.returns)

    def setup_model(self) -> None:
        """Build the network, with new weights."""
        if self.observation_space is None:
            raise ValueError("env is None; expected an environment, or _init_setup_model=False and set_env later")
        self.set_random_seed(self.seed)
        self._build()
        if self._batch is not None:
            leaves_under(self._batch.whole_space, self.policy_pi.ignored_keys, "ignore_keys")
        self._meet_wrappers()
        self._check_size(self.n_envs)
        self._bound.initialize(stream(self._workspace.seed(), Purpose.WEIGHTS))
        self.policy_pi.draw_from(partial(stream, self._workspace.seed(), Purpose.PREDICTIONS, self.rank))

    def set_env(self, env: Any) -> None:
        super().set_env(env)
        vars(self._workspace).update(env=self._env, environments=self._batch, collector=None, seeds_pending=True)
        if "policy_pi" in vars(self):
            self._meet_wrappers()

    def _meet_wrappers(self, overwrite: bool = False) -> None:
        """A VecNormalize that has seen nothing yet starts from the model's statistics."""
        transform = self._bound.transform
        normalizers = None if self._batch is None else self._batch.normalizers
        transform.meet(normalizers)
        if normalizers is not None and transform.is_known:
            normalizers.adopt(transform.normalization, overwrite)

    def set_random_seed(self, seed: int | None) -> None:
        """Seed the model, its environments and the global generators. Each rank gets streams of its own."""
        if seed is None:
            return
        self.seed = self._workspace.state.seed = checks.count("seed", seed, least=0)
        self._workspace.collector = None
        self._workspace.seeds_pending = True
        own = (self.seed + _GLOBAL_SEED_STRIDE * self.rank) % 2**32
        set_global_seeds(own)
        if self.action_space is not None:
            self.action_space.seed(own)
        if self._batch is not None:  # for a script that plays before it learns; `learn` seeds them again
            self._batch.seed([(own + index) % 2**32 for index in range(self.n_envs)])
            if callable(seed_samples := getattr(self.env.action_space, "seed", None)):
                seed_samples(own)
        if "policy_pi" in vars(self):
            self.policy_pi.draw_from(partial(stream, self.seed, Purpose.PREDICTIONS, self.rank))

    def load_parameters(self, load_path_or_dict: Any, exact_match: bool = True) -> None:
        """Take the parameters of a saved model, of a dict by name, or of a list in upstream's order. All or none.

        Args:
            exact_match: If False, parameters that are not given stay as they are.
        """
        is_file = not isinstance(load_path_or_dict, Mapping | list)
        saved = read_model(load_path_or_dict) if is_file else None
        given: Any = load_path_or_dict if saved is None else saved.parameters
        inputs = getattr(given, "inputs", None) if saved is None else saved.inputs
        offsets = {name: given[name] for name in given if isinstance(name, str) and name.startswith(OFFSETS)}
        if offsets:
            given = {name: value for name, value in given.items() if name not in offsets}
        options = self._options if inputs is None else self._options_for(inputs)
        self._take_parameters(given, exact_match, is_file or exact_match, options)
        self._take_inputs(inputs, offsets)

    def _take_inputs(self, inputs: Mapping[str, Any] | None, offsets: Mapping[str, Any]) -> None:
        """New parameters go on being shown what they were trained on, as far as that is known."""
        transform = self._bound.transform
        if inputs is None:
            if not transform.has_learned and not statistics.observations_are_unseeded(self._bound):
                transform.distance_learned = UNKNOWN_DISTANCE
        else:
            was_following = transform.is_following
            transform.load_state_dict(inputs)
            self._meet_wrappers(overwrite=True)
            if was_following and self._batch is not None:  # a callback may load parameters in the middle of training
                transform.follow(self._batch.normalizers)
        if offsets:
            transform.load_offsets(dict(offsets))

    # What an algorithm supplies

    def _algorithm(self, remaining: float) -> Algorithm:
        """Its settings, checked, when this share of the training remains."""
        raise NotImplementedError

    def _optimizer(self) -> optimizers.Optimizer:
        return optimizers._named(self.optimizer or "adam", epsilon=1e-8)

    def _terms(self, remaining: float) -> list[Loss]:
        """Those that join the algorithm's own."""
        if not isinstance(self.losses, list | tuple) or not all(
            isinstance(x, Loss | _saved_code.Missing) for x in self.losses
        ):
            raise TypeError(f"losses is {self.losses!r}; expected a list of instances of losses.Loss")
        terms = [term for term in self.losses if isinstance(term, Loss)]
        weights = [_saved_code.scheduled(f"the weight of {x.name}", x.weight, remaining, -math.inf) for x in terms]
        return [with_fields(term, {"weight": weight}) for term, weight in zip(terms, weights, strict=True)]

    def _amended(self, options: NetworkOptions) -> NetworkOptions:
        return options

    def _options_for(self, inputs: Mapping[str, Any]) -> NetworkOptions:
        """Those under which saved parameters are shown what they were trained on."""
        return replace(self._options, format_2_inputs=inputs["format_2_inputs"])

    def _minibatch(self) -> tuple[int, str]:
        """The most steps that one gradient takes in, and the setting that does most to decide it."""
        return self._rollout_config().sequence_length, "sequence_length"

    def _default_sequence_length(self) -> int:
        return 16

    # Settings

    @classmethod
    def _argument_names(cls) -> list[str]:
        """Of the algorithm. A user's subclass of one may have another constructor."""
        return list(inspect.signature(next(kind for kind in cls.__mro__ if "_name" in vars(kind))).parameters)

    @classmethod
    def _setting_names(cls) -> list[str]:
        """The constructor's arguments that are saved."""
        return [name for name in cls._argument_names() if name not in ("policy", "env", "_init_setup_model", *_LIVE)]

    def _saved_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names()}

    def _scheduled(self, name: str, remaining: float, low: float = 0.0) -> float:
        return _saved_code.scheduled(name, getattr(self, name), remaining, low)

    def _count(self, name: str, least: int = 1) -> int:
        return checks.count(name, getattr(self, name), least)

    def _positive_or_none(self, name: str) -> float | None:
        value = getattr(self, name)
        return None if value is None or value is False else checks.number(name, value, above=True)

    def _configure(self, settings: Mapping[str, Any]) -> None:
        """Take constructor arguments, by name."""
        for name, value in settings.items():
            setattr(self, name, value)
        if not isinstance(self.policy_kwargs, Mapping | None):
            raise TypeError(f"policy_kwargs is {self.policy_kwargs!r}; expected a dict, such as dict(n_lstm=64)")
        self.policy_kwargs = dict(self.policy_kwargs or {})
        self._defaulted = {name for name in transfer.NORMALIZERS if getattr(self, name) is None}
        self._check_settings()

    def _check_settings(self) -> None:
        if self.comm is not None and not hasattr(self.comm, "Allreduce"):
            raise TypeError(f"comm is {self.comm!r}; expected an mpi4py communicator, or None for all ranks")
        if not isinstance(self.tensorboard_log, str | os.PathLike | None):
            raise TypeError(f"tensorboard_log is {self.tensorboard_log!r}; expected a folder's path, or None")
        if not isinstance(self.verbose, bool):
            checks.number("verbose", self.verbose, low=-math.inf)
        checks.number("gamma", self.gamma, 0, 1)
        checks.flag("bootstrap_time_limits", self.bootstrap_time_limits)
        logged_keys(self.info_keys)
        check_backend(self.backend)
        check_device(self.device, self.backend)
        for name, least in (("sequence_length", 1), ("n_cpu_tf_sess", 1), ("seed", 0)):
            if getattr(self, name) is not None:
                self._count(name, least)
        # Each of these checks the settings that it reads.
        self._rollout_config()
        self._algorithm(1.0)
        BuiltModel._terms(self, 1.0)
        if not isinstance(self.optimizer, _saved_code.Missing):
            self._optimizer()

    def _recipe(self, remaining: float) -> Recipe:
        return Recipe(self._algorithm(remaining), self._optimizer(), tuple(self._terms(remaining)))

    @property
    def _horizon(self) -> int:
        """Steps of each environment in a rollout."""
        return self._count(self._horizon_name)

    def _sequence_length(self) -> int:
        return min(int(self.sequence_length or self._default_sequence_length()), self._horizon)

    def _rollout_config(self) -> RolloutConfig:
        streams = _one_stream(self.gamma) if self.reward_streams is None else Streams(self.reward_streams, self.gamma)
        return RolloutConfig(
            self._horizon, self._sequence_length() if self.policy.recurrent else 1, streams, self.bootstrap_time_limits
        )

    # The network

    def _build(self, saved_parameters: Any = (), format_2_inputs: bool = False) -> None:
        """A network of zeros. Where neither the policy nor a setting says otherwise, it suits `saved_parameters`."""
        defaults = dict(self._recurrent_defaults if self.policy.recurrent else {})
        if saved_parameters:
            defaults["separate_critic"] = transfer.has_separate_critic(saved_parameters)
        for name in transfer.NORMALIZERS:
            given = getattr(self, name)
            setattr(self, name, defaults.get(name, False) if given is None else checks.flag(name, given))
        with _explaining_tensorflow_1():
            sizes = (self.n_envs, 1, self.n_envs)
            policy = self.policy(
                None, self.observation_space, self.action_space, *sizes, reuse=False, **self.policy_kwargs
            )
            options = NetworkOptions(
                defaults.get("separate_critic", False)
                if policy.asks_for_separate_critic is None
                else policy.asks_for_separate_critic,
                bool(self.normalize_observations),
                bool(self.normalize_values),
                tuple(self._rollout_config().streams.weights.tolist()),
                self._extra_heads() or transfer.extra_heads(saved_parameters),
                format_2_inputs=format_2_inputs,
            )
            self._adopt(policy, self._amended(options))

    def _adopt(self, policy: Any, options: NetworkOptions) -> None:
        bound = BoundNetwork(policy.network_for(options))
        if policy is vars(self).get("policy_pi"):  # the same model, with other options
            bound.transform = self._bound.transform
            bound.compiler = self._bound.compiler
            bound.transform.network = bound.network
        policy.bound_network = bound
        self._options = options
        self.observation_space = bound.network.architecture.observation_space
        self.policy_pi = self._workspace.policy = policy
        self._workspace.collector = None
        self._workspace.state.parameters = policy.bound_network.flat
        self._workspace.state.buffers = {}

    def _extra_heads(self) -> tuple[tuple[str, int], ...]:
        heads = (term.heads(self.observation_space, self.action_space) for term in BuiltModel._terms(self, 1.0))
        return tuple(
            {name: checks.count(f"the size of the head {name!r}", x[name]) for x in heads for name in x}.items()
        )

    def _take_parameters(self, given: Any, exact_match: bool, is_whole: bool, options: NetworkOptions) -> None:
        """Options that were left to us follow whole sets of parameters, and any while the statistics are unseeded."""
        policy = self._policy
        earlier = self._bound.weights
        free = set(self._defaulted)
        if policy.asks_for_separate_critic is None:
            free.add("separate_critic")
        free = free if is_whole or statistics.are_unseeded(self._bound) else set()

        def network_for(options: NetworkOptions) -> Any:
            return self._bound.network if options == self._options else policy.network_for(options)

        options, arrays = transfer.fitted(network_for, options, free, given, exact_match)
        if options != self._options:
            self._adopt(policy, options)
            vars(self).update({name: getattr(options, name) for name in transfer.NORMALIZERS})
        for name, weight in self._bound.weights.items():
            weight[...] = (
                arrays[name]
                if name in arrays
                else earlier[name]
                if np.shape(earlier.get(name, ())) == weight.shape
                else 0
            )
        self._bound.compiler.refresh(self._bound.flat)

    def _check_network(self) -> None:
        """These settings shape the network, so a later change would be ignored, and would spoil the model's file."""
        for name in transfer.NORMALIZERS:
            if getattr(self, name) != (built := getattr(self._bound.network.architecture, name)):
                raise ValueError(
                    f"{name} is {getattr(self, name)!r}, but the network was built with {built}; "
                    "set it back, or call setup_model() for a new network"
                )
        compiler = self._bound.compiler
        compiler.backend = self.backend
        compiler.report = logger.info if self.verbose >= 2 and self.rank == 0 else str

    def _check_size(self, environments: int) -> None:
        network = self._bound.network
        rollout_config = self._rollout_config()
        numbers = network.distribution.head_size + network.state_size / rollout_config.sequence_length + 12
        step = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in network.leaves) + int(4 * numbers)
        what = f"a rollout of {rollout_config.horizon:,} steps of {environments:,} environment(s)"
        # As it is collected, and as it is cut into sequences.
        check_fits_in_memory(
            2 * step * rollout_config.horizon * environments, what, f"lower {self._horizon_name}, or their number"
        )
        steps, setting = self._minibatch()
        # A gradient keeps the output of every layer, and at least as much again for its way back.
        widths = sum(
            entry.shape[-1] for entry in network.layout.entries if len(entry.shape) > 1 and entry.role < Role.STATISTIC
        )
        needed = ranks_on_this_host() * steps * (2 * step + 2 * 4 * widths)
        check_fits_in_memory(needed, f"a gradient over {steps:,} steps", f"lower {setting}")
