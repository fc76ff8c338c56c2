"""Objects that `learn` calls as it trains: to evaluate, to save, to stop, or to run your own code.

Under MPI each rank has its own callbacks. Those here never wait for another rank, and write and print on rank 0 alone.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import logger
from .._engine.aliases import Agent, Env, Tree
from .._engine.envs.borrowing import shares_environments
from .._engine.envs.environments import as_environments
from .._engine.envs.functional_envs import is_functional
from .._engine.envs.gym_compat import instantiate, is_vector, layers
from .._engine.parallel.launcher import launcher_rank
from .._engine.rollout.episodes import logged_keys, mean_of_info
from .._engine.rollout.segment import Episode
from .._engine.storage.atomic import atomic_write
from .evaluation import _check_episode_count, _play
from .evaluation import evaluate_policy as evaluate_policy
from .vec_env import CompiledVecEnv, DummyVecEnv, sync_envs_normalization, unwrap_vec_normalize

__all__ = [
    "BaseCallback",
    "CallbackList",
    "CheckpointCallback",
    "ConvertCallback",
    "EvalCallback",
    "EventCallback",
    "EveryNTimesteps",
    "StopTrainingOnRewardThreshold",
]


_RECORDS = "log_records"  # in `locals`


class BaseCallback:
    """Subclass this and override any of the `_on_...` methods. Training stops when `_on_step` returns False.

    :ivar model: the model being trained
    :ivar training_env: its environment
    :ivar n_calls: how many times `on_step` has been called
    :ivar num_timesteps: the model's step count, over all environments and ranks
    :ivar locals: the training loop's variables
    :ivar parent: the EventCallback that triggers this one, if any
    :ivar needs_lockstep: set it to False if `_on_step` neither touches the training environments nor changes the
        policy; a SubprocVecEnv's workers may then be ahead of the step that it sees
    """

    needs_lockstep = True

    def __init__(self, verbose: int = 0) -> None:
        super().__init__()
        self.model: Agent = None
        self.training_env: Env = None
        self.n_calls = 0
        self.num_timesteps = 0
        self.verbose = verbose
        self.locals: Any = None
        self.globals: Any = None
        self.logger: Any = None
        self.parent: Any = None

    def init_callback(self, model: Agent) -> None:
        """Attach the callback to a model. To extend this, override `_init_callback`."""
        self.model = model
        self.training_env = model.get_env()
        self.logger = logger._current()
        self._init_callback()

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        # Nested callbacks are given these same dicts, so one update reaches them all.
        """Called before the first rollout, with the loop's variables. Override `_on_training_start`."""
        self.locals = locals_
        self.globals = globals_
        self._on_training_start()

    def on_rollout_start(self) -> None:
        """Called before each rollout. Override `_on_rollout_start`."""
        self._on_rollout_start()

    def update_locals(self, locals_: dict[str, Any]) -> None:
        """Add these variables to `self.locals`."""
        self.locals.update(locals_)

    def on_step(self) -> bool:
        """Called after each step of the environments. False asks training to stop."""
        self.n_calls += 1
        self.num_timesteps = self.model.num_timesteps
        return _goes_on(self._on_step())

    def on_rollout_end(self) -> None:
        """Called after each rollout, before the update. Override `_on_rollout_end`."""
        self._on_rollout_end()

    def on_training_end(self) -> None:
        """Called before `learn` returns. Override `_on_training_end`."""
        self._on_training_end()

    def record(self, values: Mapping[str, float]) -> None:
        """Add these to the log: to this iteration's row, and to TensorBoard at this very step."""
        if self.locals is not None and _RECORDS in self.locals:
            self.locals[_RECORDS].setdefault(self.num_timesteps, {}).update(values)

    def _init_callback(self) -> None:
        """Runs once `model` and `training_env` are set."""

    def _on_training_start(self) -> None:
        """Runs before the first rollout."""

    def _on_rollout_start(self) -> None:
        """Runs before each rollout."""

    def _on_step(self) -> bool:
        """Runs after each step of the environments. Return False to stop training."""
        return True

    def _on_rollout_end(self) -> None:
        """Runs after each rollout, before the update."""

    def _on_training_end(self) -> None:
        """Runs before `learn` returns."""

    def _progress(self) -> Tree:
        """What a checkpoint keeps of this callback and those inside it, as JSON values and arrays."""
        return {"callbacks": [_snapshot(callback) for callback in _flattened(self)]}

    def _resume(self, progress: Tree) -> None:
        """Take up `_progress`. Callbacks pair up by class, in order, and one with no partner starts afresh."""
        saved = list(progress.get("callbacks", ()))
        for callback in _flattened(self):
            kinds = [snapshot["class"] for snapshot in saved]
            if type(callback).__name__ in kinds:
                _restore(callback, saved.pop(kinds.index(type(callback).__name__)))

    def _checkpoint_fields(self) -> Tree:
        return {"n_calls": int(self.n_calls), "num_timesteps": int(self.num_timesteps)}

    def _load_checkpoint_fields(self, fields: Tree) -> None:
        self.n_calls = fields["n_calls"]
        self.num_timesteps = fields["num_timesteps"]


class EventCallback(BaseCallback):
    """Base of callbacks that step another, `callback`, whenever they call `_on_event`."""

    def __init__(self, callback: BaseCallback | None = None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.callback = None if callback is None else _as_callback(callback)
        if self.callback is not None:
            self.callback.parent = self

    def init_callback(self, model: Agent) -> None:
        super().init_callback(model)
        if self.callback is not None:
            self.callback.init_callback(model)

    def _on_training_start(self) -> None:
        if self.callback is not None:
            self.callback.on_training_start(self.locals, self.globals)

    def _on_event(self) -> bool:
        return self.callback is None or _goes_on(self.callback.on_step())


class CallbackList(BaseCallback):
    """Several callbacks, called in order. All of them see a step, even when one asks to stop."""

    def __init__(self, callbacks: list[BaseCallback]) -> None:
        super().__init__()
        if not isinstance(callbacks, list | tuple):
            raise TypeError(f"CallbackList takes a list of callbacks, got {callbacks!r}")
        ready = isinstance(callbacks, list) and all(isinstance(callback, BaseCallback) for callback in callbacks)
        self.callbacks = callbacks if ready else [_as_callback(callback) for callback in callbacks]

    def _init_callback(self) -> None:
        for callback in self.callbacks:
            if self.parent is not None:
                callback.parent = self.parent
            callback.init_callback(self.model)

    def _on_training_start(self) -> None:
        for callback in self.callbacks:
            callback.on_training_start(self.locals, self.globals)

    def _on_rollout_start(self) -> None:
        for callback in self.callbacks:
            callback.on_rollout_start()

    def _on_step(self) -> bool:
        answers = [_goes_on(callback.on_step()) for callback in self.callbacks]
        return all(answers)

    def _on_rollout_end(self) -> None:
        for callback in self.callbacks:
            callback.on_rollout_end()

    def _on_training_end(self) -> None:
        for callback in self.callbacks:
            callback.on_training_end()


class ConvertCallback(BaseCallback):
    """Calls a function `callback(locals_, globals_)` at each step."""

    def __init__(self, callback: Callable[[dict[str, Any], dict[str, Any]], Any] | None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.callback = callback

    def _on_step(self) -> bool:
        return self.callback is None or _goes_on(self.callback(self.locals, self.globals))


class CheckpointCallback(BaseCallback):
    """Saves the model every `save_freq` calls, as `save_path`/`name_prefix`_N_steps.zip."""

    def __init__(
        self, save_freq: int, save_path: str | os.PathLike[str], name_prefix: str = "rl_model", verbose: int = 0
    ) -> None:
        super().__init__(verbose)
        if not save_freq > 0:
            raise ValueError(f"save_freq is the number of calls between saves and must be positive, got {save_freq!r}")
        self.save_freq = save_freq
        self.save_path = save_path
        self.name_prefix = name_prefix

    def _init_callback(self) -> None:
        if _on_first_rank(self.model) and self.save_path:
            os.makedirs(self.save_path, exist_ok=True)

    def _on_step(self) -> bool:
        if self.n_calls % self.save_freq == 0 and _on_first_rank(self.model):
            # With its suffix, so that a dot in the prefix is not taken for one.
            path = os.path.join(self.save_path, f"{self.name_prefix}_{self.num_timesteps}_steps.zip")
            self.model.save(path)
            if self.verbose > 1:
                print(f"Saved the model as {path}")
        return True


class EvalCallback(EventCallback):
    """Evaluates the model every `eval_freq` calls, and keeps the best one.

    :param eval_env: one environment or many, of any kind; it may be the training environment
    :param callback_on_new_best: stepped whenever the mean return beats all before it
    :param eval_freq: calls between evaluations; 0 turns them off
    :param log_path: a folder for evaluations.npz
    :param best_model_save_path: a folder for best_model.zip
    """

    def __init__(
        self,
        eval_env: Env,
        callback_on_new_best: BaseCallback | None = None,
        n_eval_episodes: int = 5,
        eval_freq: int = 10000,
        log_path: str | os.PathLike[str] | None = None,
        best_model_save_path: str | os.PathLike[str] | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
    ) -> None:
        super().__init__(callback_on_new_best, verbose)
        _check_episode_count(n_eval_episodes)
        if is_functional(eval_env):
            eval_env = CompiledVecEnv._of_compiled_envs(as_environments(eval_env))
        elif not is_vector(eval_env):
            members = eval_env if isinstance(eval_env, list | tuple) else [eval_env]
            eval_env = DummyVecEnv([partial(instantiate, member) for member in members])
        self.eval_env = eval_env
        self.n_eval_episodes = n_eval_episodes
        self.eval_freq = eval_freq
        self.log_path = None if log_path is None else os.path.join(log_path, "evaluations")
        self.best_model_save_path = best_model_save_path
        self.deterministic = deterministic
        self.render = render
        self.best_mean_reward = -np.inf
        self.last_mean_reward = -np.inf
        self.evaluations_timesteps: list[int] = []
        self.evaluations_results: list[list[float]] = []
        self.evaluations_length: list[list[int]] = []
        self._infos: dict[str, dict[int, list[float]]] = {}  # by name in the file, and by evaluation

    def _init_callback(self) -> None:
        if _on_first_rank(self.model):
            for folder in (self.best_model_save_path, self.log_path and os.path.dirname(self.log_path)):
                if folder:
                    os.makedirs(folder, exist_ok=True)

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return True
        self._run_evaluation()
        if not self.last_mean_reward > self.best_mean_reward:
            return True
        self._announce("That is the best so far.")
        if self.best_model_save_path is not None and _on_first_rank(self.model):
            self.model.save(os.path.join(self.best_model_save_path, "best_model.zip"))
        self.best_mean_reward = self.last_mean_reward
        return self._on_event()

    def _run_evaluation(self) -> None:
        training = unwrap_vec_normalize(self.training_env)
        evaluation = unwrap_vec_normalize(self.eval_env)
        if training and evaluation and training.venv.observation_space == evaluation.venv.observation_space:
            sync_envs_normalization(training, evaluation)
        episodes = _play(self.model, self.eval_env, self.n_eval_episodes, self.deterministic, self.render)
        returns = [one.reward for one in episodes]
        lengths = [one.length for one in episodes]
        self.last_mean_reward = float(np.mean(returns))
        self.record(_evaluation_row(episodes, getattr(self.model, "info_keys", ())))
        if self.log_path is not None:
            self.evaluations_timesteps.append(self.num_timesteps)
            self.evaluations_results.append(returns)
            self.evaluations_length.append(lengths)
            self._note_infos([one.numbers or {} for one in episodes])
            if _on_first_rank(self.model):
                with atomic_write(f"{self.log_path}.npz") as file:
                    np.savez(file, **self._evaluation_arrays())
        self._announce(
            f"Evaluation at step {self.num_timesteps}: return {self.last_mean_reward:.2f} +/- {np.std(returns):.2f}, "
            f"length {np.mean(lengths):.2f} +/- {np.std(lengths):.2f}"
        )

    def _note_infos(self, infos: list[dict[str, float]]) -> None:
        for key in logged_keys(getattr(self.model, "info_keys", ())):
            if any(key in info for info in infos):
                rows = self._infos.setdefault(f"info/{key}", {})
                rows[len(self.evaluations_results) - 1] = [info.get(key, np.nan) for info in infos]

    def _announce(self, message: str) -> None:
        if self.verbose > 0 and _on_first_rank(self.model):
            print(message)

    def _evaluation_arrays(self) -> dict[str, Any]:
        return {
            "timesteps": np.array(self.evaluations_timesteps, np.int64),
            "results": _padded(self.evaluations_results, np.nan),
            "ep_lengths": _padded(self.evaluations_length, 0),
            **{
                name: _padded([rows.get(i, [np.nan] * len(x)) for i, x in enumerate(self.evaluations_results)], np.nan)
                for name, rows in self._infos.items()
            },
        }

    def _checkpoint_fields(self) -> Tree:
        # In an array, because JSON has no infinity.
        scores = np.array([self.best_mean_reward, self.last_mean_reward], np.float64)
        return {**super()._checkpoint_fields(), **self._evaluation_arrays(), "scores": scores}

    def _load_checkpoint_fields(self, fields: Tree) -> None:
        super()._load_checkpoint_fields(fields)
        self.best_mean_reward, self.last_mean_reward = fields["scores"].tolist()
        played = fields["ep_lengths"] > 0
        self.evaluations_timesteps = fields["timesteps"].tolist()
        self.evaluations_results = [row[kept].tolist() for row, kept in zip(fields["results"], played, strict=True)]
        self.evaluations_length = [row[kept].tolist() for row, kept in zip(fields["ep_lengths"], played, strict=True)]
        self._infos = {name: dict(enumerate(fields[name].tolist())) for name in fields if name.startswith("info/")}
        # With no state, this only tells the Monitors to append. Wrappers are skipped: training may be using them.
        *_, innermost = layers(self.eval_env)
        as_environments(innermost).load_state_dict(None)


class StopTrainingOnRewardThreshold(BaseCallback):
    """As an EvalCallback's `callback_on_new_best`, stops training once the mean return reaches `reward_threshold`."""

    def __init__(self, reward_threshold: float, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.reward_threshold = reward_threshold

    def _on_step(self) -> bool:
        if not hasattr(self.parent, "best_mean_reward"):
            raise ValueError(
                "StopTrainingOnRewardThreshold has no score to watch; "
                "pass it as EvalCallback(eval_env, callback_on_new_best=...)"
            )
        best = self.parent.best_mean_reward
        if best < self.reward_threshold:
            return True
        if self.verbose > 0 and _on_first_rank(self.model):
            print(f"Stopping: the mean return of {best:.2f} has reached the threshold of {self.reward_threshold}")
        return False


class EveryNTimesteps(EventCallback):
    """Steps `callback` whenever `n_steps` timesteps have passed, counted over all environments and ranks."""

    def __init__(self, n_steps: int, callback: BaseCallback) -> None:
        super().__init__(callback)
        self.n_steps = n_steps
        self.last_time_trigger = 0

    def _on_training_start(self) -> None:
        # A new `learn` may have set the model's count back to zero.
        self.last_time_trigger = min(self.last_time_trigger, self.model.num_timesteps)
        super()._on_training_start()

    def _on_step(self) -> bool:
        if self.num_timesteps - self.last_time_trigger < self.n_steps:
            return True
        self.last_time_trigger = self.num_timesteps
        return self._on_event()

    def _checkpoint_fields(self) -> Tree:
        return {**super()._checkpoint_fields(), "last_time_trigger": int(self.last_time_trigger)}

    def _load_checkpoint_fields(self, fields: Tree) -> None:
        super()._load_checkpoint_fields(fields)
        self.last_time_trigger = fields["last_time_trigger"]


# What `learn` takes as its `callback`.
_Function = Callable[[dict[str, Any], dict[str, Any]], bool | None]
Callbacks = BaseCallback | _Function | Sequence[BaseCallback | _Function] | None


def _as_callback(callback: Any) -> BaseCallback:
    """Whatever `learn` accepts as `callback`, as one object."""
    if isinstance(callback, BaseCallback):
        return callback
    if callback is None:
        return BaseCallback()
    if isinstance(callback, list | tuple):
        return CallbackList(list(callback))
    if isinstance(callback, type):
        raise TypeError(f"the callback is the class {callback.__name__}; pass an instance: {callback.__name__}(...)")
    if callable(callback):
        return ConvertCallback(callback)
    raise TypeError(
        "a callback must be a stable_baselines_lstm.common.callbacks.BaseCallback, "
        f"a function of (locals_, globals_), or a list of those; got {callback!r}"
    )


def _goes_on(answer: object) -> bool:
    """Only False stops training: a function with no return statement does not."""
    return answer is not False and answer is not np.False_


def _evaluation_row(episodes: Sequence[Episode], info_keys: Sequence[str]) -> dict[str, float]:
    row = {
        "eval/mean_reward": float(np.mean([episode.reward for episode in episodes])),
        "eval/std_reward": float(np.std([episode.reward for episode in episodes])),
        "eval/mean_ep_length": float(np.mean([episode.length for episode in episodes])),
    }
    for key in logged_keys(info_keys):
        if (mean := mean_of_info(episodes, key)) is not None:
            row["eval/success_rate" if key == "is_success" else f"eval/{key}"] = mean
    return row


def _needing_lockstep(callback: BaseCallback) -> BaseCallback | None:
    """The first, of `callback` and those inside it, whose steps may touch the environments or the policy."""
    kind = type(callback)
    is_ours = kind.on_step is BaseCallback.on_step and kind._on_step.__module__ == __name__
    is_harmless = is_ours and not isinstance(callback, ConvertCallback)
    if isinstance(callback, EvalCallback) and shares_environments(callback.eval_env, callback.training_env):
        return callback
    if callback.needs_lockstep and not is_harmless:
        return callback
    inner = callback.callbacks if isinstance(callback, CallbackList) else []
    if isinstance(callback, EventCallback) and callback.callback is not None:
        inner = [callback.callback]
    return next(filter(None, map(_needing_lockstep, inner)), None)


def _sleepers(callback: Any, calls: int, timesteps: int) -> list[BaseCallback] | None:
    """All that the next calls would reach, up to `timesteps`; None if any of them would act, or may look at a step."""
    kind = type(callback)  # a subclass may do anything
    if kind is CallbackList:
        inner = [_sleepers(one, calls, timesteps) for one in callback.callbacks]
        return None if None in inner else [callback, *(one for some in inner for one in some or ())]
    if kind is EveryNTimesteps:
        return [callback] if timesteps - callback.last_time_trigger < callback.n_steps else None
    if kind not in (EvalCallback, CheckpointCallback):
        return None
    period = callback.eval_freq if kind is EvalCallback else callback.save_freq
    return [callback] if period <= 0 or callback.n_calls % period + calls < period else None


def _on_first_rank(model: Agent) -> bool:
    return bool((model.rank if hasattr(model, "rank") else launcher_rank()) == 0)


def _flattened(callback: BaseCallback) -> list[BaseCallback]:
    """`callback` and the members of its lists, so that regrouping them between runs loses nothing."""
    members = callback.callbacks if isinstance(callback, CallbackList) else []
    return [callback, *(leaf for member in members for leaf in _flattened(member))]


def _snapshot(callback: BaseCallback) -> Tree:
    child = callback.callback if isinstance(callback, EventCallback) else None
    return {
        "class": type(callback).__name__,
        "fields": callback._checkpoint_fields(),
        # Through the class, as a user's callback may well have an attribute called _progress.
        "child": {} if child is None else BaseCallback._progress(child),
    }


def _restore(callback: BaseCallback, snapshot: Tree) -> None:
    # A class of the same name may since have been given another base.
    if callback._checkpoint_fields().keys() <= snapshot["fields"].keys():
        callback._load_checkpoint_fields(snapshot["fields"])
    if isinstance(callback, EventCallback) and callback.callback is not None:
        BaseCallback._resume(callback.callback, snapshot["child"])


def _padded(rows: Sequence[Sequence[float]], fill: float) -> np.ndarray:
    """Rows differ in length when `n_eval_episodes` has changed along the way."""
    table = np.full((len(rows), max(map(len, rows), default=0)), fill)
    for index, row in enumerate(rows):
        table[index, : len(row)] = np.ravel(row)
    return table
