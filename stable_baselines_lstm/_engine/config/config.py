"""The settings that every algorithm has, and what a config can do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, cast

from msgspec import Meta
from typing_extensions import Self, dataclass_transform

from ... import optimizers
from ...losses.base import Loss
from .. import checks
from ..aliases import Arguments, GivenArguments
from ..learning.algorithm import Algorithm
from ..learning.gradients import with_fields
from ..parallel.group import Communicator
from ..rollout.streams import RewardStream, Streams
from .policy import Policy
from .recommendation import Recommendation
from .saved_code import Missing
from .schedules import SCHEDULES
from .settings import Count, CountOrZero, Folder, Fraction, Schedule, Setting, setting, settings_of

_Dict = Annotated[Mapping[str, Any], Meta(description="a dict, such as dict(n_lstm=64)")]
_Streams = Mapping[str, RewardStream | Mapping] | Any  # `Streams` checks it, and names the stream at fault
_Losses = Annotated[Sequence[Loss | Missing], Meta(description="a list of instances of losses.Loss")]
_Keys = Annotated[Sequence[str], Meta(description='a list of keys of `info`, such as ["distance"]')]
_Comm = Annotated[Communicator, Meta(description="an mpi4py communicator")]

_one_stream = lru_cache(8)(partial(Streams, None))


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Config:
    """A model's settings, as they were given. Every subclass is a frozen dataclass, whose fields `setting` declares."""

    horizon_setting: ClassVar[str] = "n_steps"  # the one that says how long a rollout is
    recurrent_defaults: ClassVar[Mapping[str, bool]] = {}  # where upstream never ran, the defaults are ours

    policy: type[Policy] = setting(Policy, "A policy's class, or its name.", is_flag=False)  # type: ignore[type-abstract]
    policy_kwargs: _Dict | None = setting(None, "Arguments of the policy.", is_flag=False, differs_by_rank=True)
    gamma: Fraction = setting(0.99, "The discount factor.", search=[0.9, 0.95, 0.98, 0.99, 0.995, 0.999])
    sequence_length: Count | None = setting(None, "The number of steps of backpropagation through time; 16 by default.")
    normalize_observations: bool | None = setting(
        None, "Standardise vector observations by running statistics. None leaves it to the algorithm and the policy."
    )
    normalize_values: bool | None = setting(
        None, "Divide value targets by the running standard deviation of the discounted return. None is as above."
    )
    bootstrap_time_limits: bool = setting(True, "At a time limit, bootstrap from the value of the last observation.")
    reward_streams: _Streams | None = setting(None, "Names, each with a `RewardStream` or a dict of its fields.")
    losses: _Losses = setting((), "Further terms of the loss; see `losses.Loss`.", is_flag=False)
    optimizer: Literal["adam", "adamw", "rmsprop"] | optimizers.Optimizer | None = setting(
        None, "A name, or an `optimizers.Optimizer`. By default it is the algorithm's own."
    )
    seed: CountOrZero | None = setting(
        None, "Makes a run repeatable. Give all ranks the same one.", is_flag=False, differs_by_rank=True
    )
    comm: _Comm | None = setting(
        None, "The ranks that train the model; by default all that the launcher started.", is_saved=False, is_flag=False
    )
    device: Literal["auto", "cpu", "gpu"] = setting(
        "auto", '"auto" takes a GPU for a large network, if all ranks have one.', is_saved=False
    )
    backend: Literal["native", "xla", "pjrt"] | None = setting(
        None, "Runs every compiled function. By default each function gets the faster one."
    )
    n_cpu_tf_sess: Count | None = setting(
        None, "The most threads to compute on; None is this process's share of the cores.", differs_by_rank=True
    )
    verbose: int | bool = setting(
        0, "1 prints the log; 2 also says which backend runs each function.", differs_by_rank=True
    )
    info_keys: _Keys | str | None = setting((), "Keys of an episode's last `info` whose means are logged.")
    tensorboard_log: Folder | None = setting(None, "A folder for TensorBoard's events.", differs_by_rank=True)
    full_tensorboard_log: object = setting(False, "Has no effect.", is_flag=False, differs_by_rank=True)

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)

    # What an algorithm supplies

    def make_algorithm(self) -> Algorithm:
        """The algorithm with these settings. It is made anew for each iteration, from the result of `at`."""
        raise NotImplementedError(f"{type(self).__name__} must define make_algorithm()")

    def make_optimizer(self) -> optimizers.Optimizer:
        return optimizers.named(self.optimizer or "adam", epsilon=1e-8)

    def check(self) -> None:
        """Raise a ValueError if settings do not go together. Each by itself is known to be in its range."""

    def default_normalizers(self) -> Mapping[str, bool]:
        """What `normalize_observations` and `normalize_values` are if the user leaves them at None; else False."""
        return self.recurrent_defaults if self.policy.recurrent else {}

    def canonical(self) -> Self:
        """The config with a single spelling for whatever may be given in several ways."""
        is_dict = isinstance(self.policy_kwargs, Mapping | None)
        return self.with_values(policy_kwargs=dict(self.policy_kwargs or {})) if is_dict else self

    @property
    def horizon(self) -> int:
        """The number of steps that each environment takes in a rollout."""
        return getattr(self, self.horizon_setting)

    @classmethod
    def recommended_n_envs(cls, advice: Recommendation) -> int:
        raise NotImplementedError

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        """The settings that we advise for `n_envs` environments. Those that the user has `given` then replace them."""
        raise NotImplementedError

    # What every config can do

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        return settings_of(cast(type, cls))

    def saved(self) -> Arguments:
        """The values of the settings that a file keeps, but for the policy."""
        return {name: getattr(self, name) for name, one in self.settings().items() if one.is_saved and name != "policy"}

    def with_values(self, **values: object) -> Self:
        """A copy with these settings changed. They are checked when they are first used."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **values)
        for name in ("checked", "optimizer_in_use", "_changing"):
            vars(changed).pop(name, None)
        return changed

    @cached_property
    def checked(self) -> Self:
        """The config with plain numbers in place of 1e5 and the like.

        Raises:
            ValueError: If a setting is outside its range, or some do not go together.
            TypeError: If a setting is an object of the wrong class.
        """
        checked = self.with_values(
            **{name: _checked(one, getattr(self, name)) for name, one in self.settings().items()}
        )
        checked.check()
        return checked

    @cached_property
    def optimizer_in_use(self) -> optimizers.Optimizer:
        return self.checked.make_optimizer()

    def at(self, remaining: float) -> Self:
        """The checked config with a value in place of each schedule, when this share of the training remains."""
        checked = self.checked
        values: dict[str, object] = {}
        for name in self._changing:
            one = self.settings()[name]
            given = getattr(checked, one.name)
            if callable(given):
                values[one.name] = _value_of(one, given, remaining)
            elif one.scaled_by is not None:
                values[one.name] = given * SCHEDULES[getattr(checked, one.scaled_by)](1 - remaining)
        if checked.losses:
            values["losses"] = [_weighted(loss, remaining) for loss in checked.losses if isinstance(loss, Loss)]
        return checked.with_values(**values) if values else checked

    @cached_property
    def _changing(self) -> list[str]:
        return [
            name for name, one in self.settings().items() if one.scaled_by or _is_schedule(one, getattr(self, name))
        ]

    def streams(self) -> Streams:
        return _one_stream(self.gamma) if self.reward_streams is None else Streams(self.reward_streams, self.gamma)


def _is_schedule(declared: Setting, value: object) -> bool:
    options = checks.alternatives(declared.annotation)
    return callable(value) and any(option.annotation == Schedule for option in options)


def _checked(declared: Setting, value: object) -> object:
    # Code that was not loaded stops only `learn`, which looks for it itself.
    if isinstance(value, Missing) or _is_schedule(declared, value):
        return value
    if value is False and declared.kinds == {float, NoneType}:  # as in max_grad_norm=False
        return None
    return checks.checked(declared.name, value, declared.annotation)


def _value_of(declared: Setting, schedule: Callable[[float], object], remaining: float) -> object:
    """A schedule must give what the setting's first alternative allows."""
    if isinstance(schedule, Missing):
        return 0.0
    return checks.checked(declared.name, schedule(remaining), checks.alternatives(declared.annotation)[0].annotation)


def _weighted(loss: Loss, remaining: float) -> Loss:
    weight = loss.weight
    if callable(weight):
        weight = 0.0 if isinstance(weight, Missing) else weight(remaining)
    return with_fields(loss, {"weight": checks.checked(f"the weight of {loss.name}", weight, float)})
