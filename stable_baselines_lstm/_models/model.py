"""The base of every algorithm's class: a thin face over the training loop."""

import os
import warnings
from collections.abc import Mapping
from contextlib import closing, nullcontext
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from .. import _saved_code
from .._engine import checks
from .._engine.learning.state import TrainState
from .._engine.parallel.guard import collectively
from .._engine.rollout.collector import Collector
from .._engine.rollout.environments import as_environments, instantiate
from .._engine.rollout.exploring import Explorer
from .._engine.rollout.survey import survey
from .._engine.training import agreement
from .._engine.training.job import Job, Request
from .._engine.training.loop import train
from .._engine.training.pretraining import clone_behaviour
from .built_model import Arguments, Folder
from .callback_hooks import CallbackHooks
from .recommendation import Recommendation, advise
from .settings_in_words import settings_in_words
from .stored_model import StoredModel

Self = TypeVar("Self", bound="BaseModel")


class BaseModel(StoredModel, Arguments):
    """Each constructor argument is an attribute of that name. Hyperparameters may be changed between iterations."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Each algorithm's `learn` has defaults of its own."""
        super().__init_subclass__(**options)
        if "_name" in vars(cls) and "learn" not in vars(cls):
            shared = BaseModel.learn
            learn = FunctionType(
                shared.__code__, globals(), "learn", (None, cls._conventions.log_interval, cls._name, True)
            )
            learn.__kwdefaults__ = shared.__kwdefaults__
            learn.__annotations__ = shared.__annotations__
            cls.learn = learn  # type: ignore[method-assign]

    @classmethod
    def recommended(cls: type[Self], env: Any, *, n_envs: int | None = None, **overrides: Any) -> Self:
        """The model that we advise for a task that needs memory. It first plays a few episodes at random. Collective.

        Args:
            env: An id or a factory, of which it makes as many as it likes, or ready environments.
            n_envs: How many to make on each rank, in place of its own choice.
            overrides: Constructor arguments that replace its own. `policy_kwargs` replace its own key by key.
        """
        is_recipe = isinstance(env, str | type) or (callable(env) and not hasattr(env, "step"))
        if n_envs is not None and not is_recipe:
            raise ValueError(f"n_envs is {n_envs}, but env is ready; pass an id or a factory, or leave n_envs out")
        made: Any = [instantiate(one) for one in env] if isinstance(env, list | tuple) else instantiate(env)
        with (
            collectively(overrides.get("comm")) as group,
            closing(made) if is_recipe and hasattr(made, "close") else nullcontext(),
        ):
            recommendation = group.broadcast(advise(survey(made)))
        count = checks.count("n_envs", cls._recommended_n_envs(recommendation) if n_envs is None else n_envs)
        arguments = cls._recommended_arguments(
            recommendation, count if is_recipe else as_environments(made).size, overrides
        )
        return cls(env=[env] * count if is_recipe else made, **arguments)

    @classmethod
    def _recommended_n_envs(cls, recommendation: Recommendation) -> int:
        return recommendation.environments

    @classmethod
    def _recommended_arguments(
        cls, recommendation: Recommendation, environments: int, overrides: dict[str, Any]
    ) -> dict[str, Any]:
        horizon = checks.count(
            cls._horizon_name, overrides.get(cls._horizon_name, recommendation.horizon(environments))
        )
        shared = {
            "policy": "LstmPolicy",
            "normalize_observations": True,
            "normalize_values": True,
            cls._horizon_name: horizon,
        }
        shared |= {"gamma": recommendation.gamma, "sequence_length": recommendation.sequence_length}
        network = {"policy_kwargs": recommendation.policy_kwargs | dict(overrides.get("policy_kwargs") or {})}
        return shared | cls._recommended_settings(recommendation, horizon * environments) | overrides | network

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, rollout_steps: int) -> dict[str, Any]:
        """The algorithm's own arguments for `recommended`."""
        return {}

    def learn(
        self: Self,
        total_timesteps: float,
        callback: Any = None,
        log_interval: int = 100,
        tb_log_name: str = "run",
        reset_num_timesteps: bool = True,
        *,
        seed: int | None = None,
        checkpoint_dir: Folder = None,
        checkpoint_interval: float = 60.0,
        progress_bar: bool = False,
        stall_timeout: float | None = None,
    ) -> Self:
        """Train. Under `mpirun`, every rank must call it.

        Args:
            total_timesteps: Steps of all environments of all ranks, rounded up to whole rollouts. PPO2 and A2C round
                down, and the off-policy algorithms shorten their last rollout.
            callback: A `BaseCallback`, a function of `(locals, globals)`, or a list of those.
            log_interval: One iteration in this many is logged; with DQN, SAC and TD3, one episode. PPO1, TRPO and GAIL
                log all, as upstream's do.
            tb_log_name: The run's name in `tensorboard_log`; by default the algorithm's.
            reset_num_timesteps: If False, `num_timesteps` and the TensorBoard run go on from the last call.
            seed: Calls `set_random_seed` first.
            checkpoint_dir: Resume from this folder, and write to it periodically and on SIGTERM or Ctrl-C.
            checkpoint_interval: Seconds between checkpoints.
            progress_bar: Show the return and the time left.
            stall_timeout: End the job with a `StallError` if an environment takes this many seconds to answer.
        """
        if self.env is None:
            raise ValueError("the model has no environment to learn in; pass env= to load, or call set_env(env)")
        _saved_code.refuse_missing(self._saved_settings())
        self._check_settings()
        self._check_size(self.n_envs)
        checks.number("total_timesteps", total_timesteps)
        checks.number("checkpoint_interval", checkpoint_interval)
        if stall_timeout is not None:
            checks.number("stall_timeout", stall_timeout, high=1e9, above=True)
        if not isinstance(checkpoint_dir, str | os.PathLike | None) or checkpoint_dir == "":
            raise ValueError(f"checkpoint_dir is {checkpoint_dir!r}; expected the path of a folder, or None")
        logs = (checks.count("log_interval", log_interval or 1), tb_log_name, reset_num_timesteps)
        request = Request(
            total_timesteps,
            self._callbacks(callback),
            *logs,
            checkpoint_dir,
            checkpoint_interval,
            progress_bar,
            stall_timeout,
        )
        job = self._job()
        self._before_learning(request)
        self.set_random_seed(seed)
        before = self._workspace.state.copy()
        train(job, request)
        self._after_learning(request, before)
        return self

    def pretrain(
        self: Self,
        dataset: Any,
        n_epochs: int = 10,
        learning_rate: float = 1e-4,
        adam_epsilon: float = 1e-8,
        val_interval: int | None = None,
    ) -> Self:
        """Imitate the expert of a `gail.ExpertDataset`; over sequences if the policy is recurrent. Collective."""
        clone_behaviour(self._job(), dataset, n_epochs, learning_rate, adam_epsilon, val_interval)
        return self

    def _before_learning(self, request: Request) -> None:
        self._recipe(1.0)
        if self._conventions.rounds_down and 0 < request.total_timesteps < self.n_batch:
            warnings.warn(
                f"total_timesteps is {request.total_timesteps}, less than one rollout of {self.n_batch} steps, "
                "so nothing is learned; raise it, or lower n_steps",
                stacklevel=3,
            )

    def _after_learning(self, request: Request, before: TrainState) -> None:
        """`before` is the state that the call began with."""

    def _callbacks(self, given: Any) -> Any:
        return given

    def _explorer(self, collector: Collector, rng: np.random.Generator, stride: int) -> Explorer:
        return Explorer(collector, rng)

    def _job(self) -> Job:
        self._check_network()
        return Job(
            model=self,
            workspace=self._workspace,
            conventions=self._conventions,
            rollout_config=self._rollout_config,
            recipe=self._recipe,
            identity=self._identity,
            data=self._data,
            settings=self._saved_settings,
            settings_in_words=settings_in_words,
            hooks=CallbackHooks,
            file_of=self._file_of,
            take_inputs=self._resume_inputs,
            explorer=self._explorer,
        )

    def _identity(self, inputs: Mapping[str, Any] | None = None) -> dict[str, str]:
        """With `inputs`, as it will be once it has taken them from a checkpoint."""
        network = self._bound.network
        if inputs is not None and (options := self._options_for(inputs)) != self._options:
            network = self._policy.network_for(options)
        return {
            "algorithm": self._name,
            **agreement.network_in_words(network.architecture),
            "reward_streams": ", ".join(self._rollout_config().streams.by_name),
            "number of parameters": f"{network.layout.size:,}",
            "use of VecNormalize": str(self.get_vec_normalize_env() is not None),
        }

    def _data(self) -> dict[str, str]:
        """Checksums, by name, of what this rank learns from beside its environments."""
        return {}

    def _resume_inputs(self, inputs: Mapping[str, Any]) -> None:
        if (options := self._options_for(inputs)) != self._options:
            self._adopt(self._policy, options)
        self._bound.transform.load_state_dict(inputs)
        normalizers = None if self._batch is None else self._batch.normalizers
        if normalizers is not None:
            normalizers.is_opaque |= self._bound.transform.normalization.is_opaque
        self._bound.transform.follow(normalizers)
