"""A user's callbacks, and the variables of upstream's loops that they look for in `locals`."""

from array import array
from functools import partial

from .._engine.aliases import Agent, Tree
from .._engine.rollout.collector import Collector
from .._engine.trainer.progress import Progress
from . import callbacks
from ._conventions import Conventions
from ._step_locals import Locals
from .runners import _as_upstream_segment


class CallbackHooks:
    """The `Hooks` of a model's `learn`."""

    _progress: Progress

    def __init__(self, model: Agent, conventions: Conventions, given: callbacks.Callbacks) -> None:
        self._model = model
        self._conventions = conventions
        self.callback = callbacks._as_callback(given)
        self.is_given = given is not None
        self.stop_requested = False
        self._records: dict[int, dict[str, float]] = {}
        self._episode_rewards = array("d", [0])  # upstream's off-policy loops end it with the one under way

    def attach(self) -> None:
        self.callback.init_callback(self._model)

    def start(self, progress: Progress, variables: dict[str, object]) -> None:
        model = self._model
        self._progress = progress
        variables = {
            **variables,
            **dict.fromkeys(("len_buffer", "lenbuffer"), progress.lengths),
            **dict.fromkeys(("reward_buffer", "rewbuffer"), progress.returns),
            **self._counters(),
            **{name: getattr(model, name) for name in self._conventions.settings_in_locals},
            **({"episode_rewards": self._episode_rewards} if self._conventions.has_episode_rewards else {}),
            "self": model,
            "policy": model.policy_pi,
            "callback": self.callback,
            callbacks._RECORDS: self._records,
        }
        self._locals = Locals(self._conventions.step_variables, variables)
        self.callback.on_training_start(self._locals, globals())
        # Only a callback that keeps the variables in its own way needs them all worked out at every step.
        overrides = type(self.callback).update_locals is not callbacks.BaseCallback.update_locals
        self._wants_updates = overrides or self.callback.locals is not self._locals

    def start_rollout(self) -> None:
        self.callback.on_rollout_start()

    def lockstep_reason(self) -> str | None:
        culprit = callbacks._needing_lockstep(self.callback)
        return None if culprit is None else f"the callback {type(culprit).__name__} may need to see them together"

    def sleep_through(self, calls: int, timesteps: int) -> bool:
        sleepers = callbacks._sleepers(self.callback, calls, timesteps) if self.is_given else []
        for callback in sleepers or ():
            callback.n_calls += calls
            callback.num_timesteps = timesteps
        return sleepers is not None

    def step(self, *step: object) -> None:
        """`step` is the collector, and what it gives its `on_step`."""
        self._locals.advance(step)
        if self._wants_updates:
            self.callback.update_locals(dict(self._locals))
        self.idle_step()

    def idle_step(self) -> None:
        if self.is_given and not callbacks._goes_on(self.callback.on_step()):
            self.stop_requested = True

    def end_rollout(self, collector: Collector | None) -> None:
        if not self.is_given:
            return
        if collector is not None:
            self._locals.defer("seg", partial(_as_upstream_segment, collector, collector.copy_for_user()))
        self.callback.on_rollout_end()

    def take_records(self) -> dict[int, dict[str, float]]:
        records = dict(self._records)
        self._records.clear()
        return records

    def end_iteration(self) -> None:
        self._model.ep_info_buf.extend({"r": one.reward, "l": one.length} for one in self._progress.latest_episodes)
        if self.is_given:
            if self._conventions.has_episode_rewards:
                self._episode_rewards[-1:-1] = array("d", [one.reward for one in self._progress.latest_episodes])
            self._locals.update(self._counters())

    def end(self) -> None:
        self.callback.on_training_end()

    def state_dict(self) -> Tree:
        return callbacks.BaseCallback._progress(self.callback)

    def load_state_dict(self, state: Tree) -> None:
        callbacks.BaseCallback._resume(self.callback, state)

    def _counters(self) -> dict[str, object]:
        progress = self._progress
        return {
            "iters_so_far": progress.iterations,
            "timesteps_so_far": progress.steps,
            "episodes_so_far": progress.episodes,
            "update": progress.iterations + 1,
            "ep_info_buf": self._model.ep_info_buf,
        }
