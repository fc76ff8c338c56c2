"""What PPO2, A2C, ACER and ACKTR have of upstream's API beside `ActorCriticRLModel`'s."""

from dataclasses import replace
from functools import partial
from typing import ClassVar, TypeVar

from typing_extensions import Self

from .._engine.config.config import Config
from ._conventions import RUNNER_CONVENTIONS, runner_row
from .base_class import ActorCriticRLModel
from .policies import ActorCriticPolicy

SomeConfig = TypeVar("SomeConfig", bound=Config)


class RunnerModel(ActorCriticRLModel):
    _conventions: ClassVar = replace(
        RUNNER_CONVENTIONS, log_row=partial(runner_row, updates="nupdates"), log_interval=100, settings_in_locals=()
    )
    _requires_vec_env: ClassVar = True

    @property
    def train_model(self) -> ActorCriticPolicy:
        """Upstream's name for `policy_pi`."""
        return self.policy_pi

    @property
    def model(self) -> Self:
        """The model itself. Upstream's callbacks get its runner as `locals["self"]`, and ask that for its `model`."""
        return self


def with_threads_from(config: SomeConfig, alias: str) -> SomeConfig:
    """`alias` is a setting that upstream had before `n_cpu_tf_sess`."""
    threads = getattr(config, alias)
    return config if threads is None else config.with_values(**{"n_cpu_tf_sess": threads, alias: None})
