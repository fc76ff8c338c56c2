"""The model that PPO1, PPO2 and TRPO share. They add their arguments, their update, and their log's keys."""

import copy
import inspect
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import cloudpickle
import numpy as np

from .. import _checks
from .._room import insist_on_room
from .._unsupported import POLICY_ADVICE
from ..common._step_locals import GENERATOR_VARIABLES, Table
from ..common.base_class import ActorCriticRLModel
from ..common.misc_util import set_global_seeds
from ..common.vec_env import VecNormalize
from ..parallel.adam import Adam
from ..parallel.group import Group
from ..rollout.collector import Plan
from ..rollout.gym_compat import layers
from ..rollout.sequences import Sequences
from ..rollout.streams import Streams
from ..storage.reading import PathOrFile
from . import model_files, saved_code, transfer
from .actors import Actors
from .loop import Request, train
from .pretraining import clone_behaviour
from .randomness import Purpose, stream
from .reporting import Progress

Model = TypeVar("Model", bound="OnPolicyModel")
_SEQUENCE_LENGTH = 16
_LIVE = ("comm", "peers")  # arguments that are objects of the running job, and no settings
# As in upstream's own MPI scripts.
_GLOBAL_SEED_STRIDE = 10_000


class _Untrained:
    """Marks a model that has yet to show what its observations go through."""


@contextmanager
def _explaining_tensorflow_1() -> Iterator[None]:
    """A user's policy or extractor may reach for tf.layers, tf.variable_scope and the like."""
    try:
        yield
    except AttributeError as error:
        if not str(error).startswith("module 'tensorflow"):
            raise
        raise NotImplementedError(f"{error}: {POLICY_ADVICE}") from error


def _normalizers(env: Any) -> list[tuple[VecNormalize, dict[str, Any]]]:
    """With all their attributes. Their own pickles leave the environments out, as upstream's do."""
    return [(layer, vars(layer)) for layer in layers(env) if isinstance(layer, VecNormalize)]


def _filled(model: Any, own: dict[str, Any], normalizers: list[tuple[VecNormalize, dict[str, Any]]]) -> Any:
    for part, attributes in [(model, own), *normalizers]:
        vars(part).update(attributes)
    return model


def _unpickled(pickled: bytes) -> Any:
    kind, *parts = cloudpickle.loads(pickled)
    return _filled(object.__new__(kind), *parts)


class _Loader:
    """A class method that notices when it is called on an instance, which it leaves as it was."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._method = classmethod(function)

    def __get__(self, instance: Any, owner: type) -> Callable[..., Any]:
        load = self._method.__get__(None, owner)

        def load_on_instance(*args: Any, **kwargs: Any) -> Any:
            warnings.warn(
                f"load returns a new model, and leaves this one as it is; write model = {owner.__name__}.load(path), "
                "or model.load_parameters(path)",
                stacklevel=2,
            )
            return load(*args, **kwargs)

        return load if instance is None else load_on_instance


class OnPolicyModel(ActorCriticRLModel):
    """Each constructor argument is an attribute of that name. Hyperparameters may be changed between iterations."""

    _name: ClassVar[str]
    _horizon_name: ClassVar[str]
    _arguments: ClassVar[tuple[str, ...]]
    # Where upstream never ran, the defaults of the new options are ours.
    _recurrent_defaults: ClassVar[dict[str, bool]] = {}
    _episode_window: ClassVar[int] = 100
    # PPO2's loop differs from that of upstream's MPI algorithms in these small ways.
    _continues_episodes: ClassVar[bool] = False
    _ends_a_stopped_rollout: ClassVar[bool] = False
    _step_variables: ClassVar[Table] = GENERATOR_VARIABLES
    _settings_in_locals: ClassVar[tuple[str, ...]] = ()

    policy_kwargs: dict[str, Any]
    gamma: float
    lam: float
    seed: int | None
    n_cpu_tf_sess: int | None
    tensorboard_log: Any
    sequence_length: int | None
    normalize_observations: bool | None
    normalize_values: bool | None
    bootstrap_time_limits: bool
    reward_streams: Mapping[str, Any] | None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_name" in vars(cls):  # an algorithm; a user's subclass of one may have another constructor
            cls._arguments = tuple(inspect.signature(cls).parameters)

    def __init__(self, arguments: dict[str, Any]) -> None:
        """`arguments` are the algorithm's constructor's, by name."""
        super().__init__(arguments["policy"], arguments["env"])
        self._adam: Adam | None = None
        self._actors: Actors | None = None
        self._iterations = 0  # over the model's whole life
        self._entropy: int | None = None  # the seed in use, which is drawn if `seed` is None
        self._finished_calls: dict[Path, int] = {}  # by checkpoint folder
        self._trained_through: Any = _Untrained  # then a VecNormalize, a saved transform, or None
        self._configure({name: arguments[name] for name in (*self._setting_names(), "comm")})
        if arguments["_init_setup_model"]:
            self.setup_model()

    @property
    def episode_reward(self) -> np.ndarray:
        """What each of this rank's environments has earned so far in its present episode of training."""
        return np.zeros(self.n_envs) if self._actors is None else np.array(self._actors.collector.tally.returns)

    def setup_model(self) -> None:
        """Build the network, with new weights."""
        if self.observation_space is None:
            raise ValueError("env is None; expected an environment, or _init_setup_model=False and set_env later")
        self.set_random_seed(self.seed)
        self._build()
        self._check_size(self.n_envs)
        self._agent.initialize(stream(self._drawn_entropy(), Purpose.WEIGHTS))
        self.policy_pi._rng = stream(self._drawn_entropy(), Purpose.PREDICTIONS, self.rank)

    def set_env(self, env: Any) -> None:
        super().set_env(env)
        self._actors, self._seeds_pending = None, True

    def set_random_seed(self, seed: int | None) -> None:
        """Seed the model, its environments and the global generators. Each rank gets streams of its own."""
        if seed is None:
            return
        self.seed = self._entropy = _checks.count("seed", seed, least=0)
        self._actors, self._seeds_pending = None, True
        own = (self.seed + _GLOBAL_SEED_STRIDE * self.rank) % 2**32
        set_global_seeds(own)
        if self.action_space is not None:
            self.action_space.seed(own)
        if self._batch is not None:  # for a script that plays before it learns; `learn` seeds them again
            self._batch.seed([(own + index) % 2**32 for index in range(self.n_envs)])
            if callable(seed_samples := getattr(self.env.action_space, "seed", None)):
                seed_samples(own)
        if "policy_pi" in vars(self):
            self.policy_pi._rng = stream(self.seed, Purpose.PREDICTIONS, self.rank)

    def pretrain(
        self: Model,
        dataset: Any,
        n_epochs: int = 10,
        learning_rate: float = 1e-4,
        adam_epsilon: float = 1e-8,
        val_interval: int | None = None,
    ) -> Model:
        """Imitate the expert of a `gail.ExpertDataset`; over sequences if the policy is recurrent. Collective."""
        clone_behaviour(self, dataset, n_epochs, learning_rate, adam_epsilon, val_interval)
        return self

    def save(self, save_path: PathOrFile, cloudpickle: bool = False) -> None:
        """Write the model, atomically. A path with no suffix gets ".zip", or ".pkl" with `cloudpickle`.

        The format is the same either way.
        """
        self._check_network()
        model_files.save(self, save_path, ".pkl" if cloudpickle else ".zip")

    @_Loader
    def load(
        cls: Any,
        load_path: PathOrFile,
        env: Any = None,
        custom_objects: Mapping[str, Any] | None = None,
        *,
        allow_pickle: bool = False,
        **kwargs: Any,
    ) -> Any:
        """A new model from a file of ours or of Stable Baselines 2.

        Args:
            env: Needed only to train further.
            custom_objects: Values, by name, to use in place of those in the file.
            allow_pickle: Run the pickles of a user's own classes and functions in one of our files. Only for files
                that you trust. The pickled code in upstream's files never runs.
            kwargs: Constructor arguments to change, `policy` among them.
        """
        return model_files.load(cls, load_path, env, custom_objects or {}, allow_pickle, kwargs)

    def load_parameters(self, load_path_or_dict: Any, exact_match: bool = True) -> None:
        """Take the parameters of a saved model, of a dict by name, or of a list in upstream's order. All or none.

        Args:
            exact_match: If False, parameters that are not given stay as they are.
        """
        if isinstance(load_path_or_dict, Mapping | list):
            transfer.load_parameters(self, load_path_or_dict, exact_match)
        else:
            transfer.load_parameters(self, model_files.read(load_path_or_dict).parameters, exact_match, whole=True)

    def export(self, path: str | os.PathLike[str], format: str | None = None, *, action_masks: bool = False) -> Path:
        """Write one deterministic step, (observation, state, episode start) → (action, state), for another runtime.

        Args:
            format: "saved_model", "tflite" or "onnx"; by default what the suffix says.
            action_masks: Give the step an input for action masks.
        """
        from ..export import export

        return export(self._agent, path, format=format, transform=self._transform(), action_masks=action_masks)

    def __reduce__(self) -> Any:
        """Through cloudpickle, for the sake of lambdas. An environment that cannot be pickled is left out."""
        own = {**vars(self), "_actors": None}
        peers = {name: own.pop(name) for name in ("peers",) if name in own}  # which may refer back to this model
        try:
            return _unpickled, (cloudpickle.dumps((type(self), own, _normalizers(self.env))),), peers
        except Exception as error:
            bare = own | {"_env": None, "_batch": None, "comm": None, "_trained_through": self._transform(warn=False)}
            pickled = cloudpickle.dumps((type(self), bare, []))
            warnings.warn(f"the copy has no environment or comm, which cannot be pickled ({error})", stacklevel=2)
            return _unpickled, (pickled,), peers

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        return _filled(twin, *copy.deepcopy((vars(self), _normalizers(self.env)), memo))

    # What an algorithm supplies

    @property
    def _horizon(self) -> int:
        """Steps of each environment in a rollout."""
        return _checks.count(self._horizon_name, getattr(self, self._horizon_name))

    def _new_adam(self) -> Adam:
        raise NotImplementedError

    def _settings(self, remaining: float) -> Any:
        """The update's hyperparameters, checked, when this share of the training remains."""
        raise NotImplementedError

    def _update(self, data: Sequences, settings: Any, group: Group, rng: np.random.Generator) -> dict[str, float]:
        """Learn from one rollout. Returns values for the log."""
        raise NotImplementedError

    def _progress_row(self, progress: Progress, explained_variance: float) -> dict[str, float]:
        raise NotImplementedError

    def _move_statistics(
        self, move: Callable[[], None], data: Sequences, settings: Any, group: Group
    ) -> dict[str, float]:
        """Collective. `move` brings the observation statistics up to date. Returns values for the log."""
        move()
        return {}

    def _logs_iteration(self, iteration: int, log_interval: int) -> bool:
        return True

    def _remaining(self, progress: Progress, batch_steps: int) -> float:
        return progress.remaining

    def _has_finished(self, progress: Progress, batch_steps: int) -> bool:
        return progress.steps >= progress.total

    def _default_sequence_length(self) -> int:
        return _SEQUENCE_LENGTH

    def _peers(self) -> list[ActorCriticRLModel]:
        return []

    # What the loop and the files use

    def _learn(self: Model, arguments: dict[str, Any]) -> Model:
        """`arguments` are those of the algorithm's `learn`, by name."""
        if self.env is None:
            raise ValueError("the model has no environment to learn in; pass env= to load, or call set_env(env)")
        saved_code.refuse_missing(self._saved_settings())
        self._check_settings()
        self._check_network()
        self._check_size(self.n_envs)
        self._peers()
        request = Request.of(arguments)
        self.set_random_seed(arguments["seed"])
        train(self, request)
        return self

    @classmethod
    def _setting_names(cls) -> list[str]:
        """The constructor's arguments that are saved."""
        return [name for name in cls._arguments if name not in ("policy", "env", "_init_setup_model", *_LIVE)]

    @classmethod
    def _live_names(cls) -> list[str]:
        return [name for name in cls._arguments if name in _LIVE]

    def _saved_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names()}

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
            _checks.number("verbose", self.verbose, low=-math.inf)
        _checks.number("gamma", self.gamma, 0, 1)
        _checks.number("lam", self.lam, 0, 1)
        _checks.flag("bootstrap_time_limits", self.bootstrap_time_limits)
        for name, least in (("sequence_length", 1), ("n_cpu_tf_sess", 1), ("seed", 0)):
            if getattr(self, name) is not None:
                _checks.count(name, getattr(self, name), least)
        self._plan()
        self._settings(1.0)

    def _check_network(self) -> None:
        """These settings shape the network, so a later change would be ignored, and would spoil the model's file."""
        built = self._agent.network.architecture
        for name in transfer.NORMALIZERS:
            if getattr(self, name) != getattr(built, name):
                raise ValueError(
                    f"{name} is {getattr(self, name)!r}, but the network was built with {getattr(built, name)}; "
                    "set it back, or call setup_model() for a new network"
                )

    def _check_size(self, environments: int) -> None:
        network = self._agent.network
        numbers = network.distribution.head_size + network.state_size / self._sequence_length + 12
        step = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in network.leaves) + int(4 * numbers)
        what = f"a rollout of {self._horizon:,} steps of {environments:,} environment(s)"
        # As it is collected, and as it is cut into sequences.
        insist_on_room(2 * step * self._horizon * environments, what, f"lower {self._horizon_name}, or their number")

    def _plan(self) -> Plan:
        return Plan(self._horizon, self._sequence_length, self._streams(), self.bootstrap_time_limits)

    def _streams(self) -> Streams:
        return Streams(self.reward_streams, self.gamma)

    @property
    def _sequence_length(self) -> int:
        if not self.policy.recurrent:
            return 1
        return min(int(self.sequence_length or self._default_sequence_length()), self._horizon)

    def _build(self, separate_critic: bool | None = None) -> None:
        """A network of zeros. `separate_critic` is the choice if the policy makes none."""
        defaults = self._recurrent_defaults if self.policy.recurrent else {}
        spaces_and_sizes = (self.observation_space, self.action_space, self.n_envs, 1, self.n_envs)
        with _explaining_tensorflow_1():
            policy = self.policy(None, *spaces_and_sizes, reuse=False, **self.policy_kwargs)
        for name in transfer.NORMALIZERS:
            given = getattr(self, name)
            setattr(self, name, defaults.get(name, False) if given is None else _checks.flag(name, given))
        choices = (policy._separate_critic, separate_critic, defaults.get("separate_critic", False))
        with _explaining_tensorflow_1():
            policy._build(
                separate_critic=next(choice for choice in choices if choice is not None),
                normalize_observations=self.normalize_observations,
                normalize_values=self.normalize_values,
                value_weights=tuple(self._streams().weights.tolist()),
            )
        self.policy_pi, self._adam, self._actors = policy, None, None

    def _drawn_entropy(self) -> int:
        if self._entropy is None:
            # From the global generator, so that `set_global_seeds` alone makes a script repeatable.
            self._entropy = int(np.random.randint(2**31)) if self.seed is None else int(self.seed)
        return self._entropy

    def _optimizer(self) -> Adam:
        self._adam = self._adam or self._new_adam()
        return self._adam

    def _state_dict(self) -> dict[str, Any]:
        """All that learning changes, and that is equal on all ranks."""
        normalizer = self.get_vec_normalize_env()
        return {
            "flat": self._agent.flat.copy(),
            "adam": self._optimizer().state_dict(),
            "num_timesteps": self.num_timesteps,
            "iterations": self._iterations,
            "entropy": self._drawn_entropy(),
            "vec_normalize": None if normalizer is None else normalizer.statistics_state(),
        }

    def _load_state_dict(self, state: dict[str, Any]) -> None:
        self._agent.flat[:] = state["flat"]
        self._optimizer().load_state_dict(state["adam"])
        self.num_timesteps, self._iterations = state["num_timesteps"], state["iterations"]
        self._entropy = state["entropy"]
        if (normalizer := self.get_vec_normalize_env()) is not None:
            normalizer.load_statistics_state(state["vec_normalize"])

    def _transform(self, warn: bool = True) -> Any:
        source = self.get_vec_normalize_env() if self._trained_through is _Untrained else self._trained_through
        if not isinstance(source, VecNormalize):
            return source
        # Under a wrapper that reshapes them, the statistics say nothing of what the model saw.
        fits = source.observation_space == self.observation_space or source is self.env
        if warn and not fits and source.norm_obs:
            warnings.warn(
                "a wrapper outside VecNormalize reshapes the observations, so the normalisation is left out; "
                "apply both yourself, or train with VecNormalize as the outermost wrapper",
                stacklevel=3,
            )
        return source.observation_transform() if fits else None
