"""A user's callbacks, and the variables of upstream's loops that they look for in `locals`."""

from typing import TYPE_CHECKING, Any

from ..common import callbacks
from ..common.runners import _as_upstream_segment
from ..rollout.collector import Collector
from .reporting import Progress

if TYPE_CHECKING:
    from .model import OnPolicyModel


class Hooks:
    def __init__(self, model: "OnPolicyModel", given: Any, progress: Progress) -> None:
        self._model, self._progress = model, progress
        self.callback = callbacks._as_callback(given)
        self._is_given = given is not None
        # Filling in `locals` costs as much as a small network's step, and no built-in callback reads them.
        self._reads_locals = _has_users_code(self.callback)
        self.stop_requested = False

    def start(self, variables: dict[str, Any]) -> None:
        progress = self._progress
        buffers = {"len_buffer": progress.lengths, "reward_buffer": progress.returns}
        old_names = {"lenbuffer": progress.lengths, "rewbuffer": progress.returns}
        variables = {**variables, **buffers, **old_names, **self._counters()}
        self.callback.on_training_start({**variables, "self": self._model, "callback": self.callback}, globals())

    def step(self, collector: Collector, *step: Any) -> None:
        if self._reads_locals:
            self.callback.update_locals(self._model._step_locals(collector, *step))
        self.idle_step()

    def idle_step(self) -> None:
        if self._is_given and not callbacks._goes_on(self.callback.on_step()):
            self.stop_requested = True

    def end_rollout(self, collector: Collector) -> None:
        if self._reads_locals:
            self.callback.update_locals({"seg": _as_upstream_segment(collector, collector.segment)})
        self.callback.on_rollout_end()

    def end_iteration(self) -> None:
        if self._reads_locals:
            self.callback.update_locals(self._counters())

    def _counters(self) -> dict[str, Any]:
        progress = self._progress
        return {
            "iters_so_far": progress.iterations,
            "timesteps_so_far": progress.steps,
            "episodes_so_far": progress.episodes,
            "update": progress.iterations + 1,
        }


def _has_users_code(callback: Any) -> bool:
    if type(callback).__module__ != callbacks.__name__ or isinstance(callback, callbacks.ConvertCallback):
        return True
    inner = [*getattr(callback, "callbacks", ()), getattr(callback, "callback", None)]
    return any(_has_users_code(one) for one in inner if one is not None)
