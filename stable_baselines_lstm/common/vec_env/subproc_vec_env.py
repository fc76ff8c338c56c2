"""Environments that step at the same time, each in a process of its own."""

import multiprocessing
import os
from collections.abc import Iterable, Sequence
from multiprocessing.util import Finalize

import numpy as np

from ..._engine.aliases import Action, Observation
from ..._engine.envs.adapter import EnvStep
from ..._engine.envs.batch import BatchFace
from ..._engine.envs.transition import Transition
from ..._engine.envs.workers import Answer, Workers
from ..._engine.parallel.launcher import outside_launcher
from ._members_vec_env import Calls, EnvFactory, MembersVecEnv, checked_factories
from ._worker import Worker, stop
from .base_vec_env import AlreadySteppingError, NotSteppingError, StepResult, as_step_result, has_own_step

__all__ = ["SubprocVecEnv"]


class SubprocVecEnv(MembersVecEnv, BatchFace):
    """Runs each environment that `env_fns` make in a worker process. It pays when a step is slow.

    In training and in evaluation, each worker goes at its own pace, with the same results as in lockstep.

    `start_method` is one of multiprocessing's; the default is the variable DEFAULT_START_METHOD, or else "spawn".
    Except with "fork", workers import the main script, which must keep its work under `if __name__ == "__main__":`.

    An exception in a worker is raised here, with the worker's traceback as its cause. A worker's death is a
    RuntimeError. Workers ignore SIGINT and SIGTERM, and end with their parent.
    """

    def __init__(self, env_fns: Iterable[EnvFactory], start_method: str | None = None) -> None:
        factories = checked_factories(env_fns)
        context = multiprocessing.get_context(start_method or os.environ.get("DEFAULT_START_METHOD") or "spawn")
        self.waiting = False
        self.closed = False
        self._masks: list[np.ndarray | None] | None = None
        self._workers: list[Worker] = []
        # At exit multiprocessing sends SIGTERM and waits, which would be for ever. This runs before it does.
        self._stop = Finalize(self, stop, (self._workers,), exitpriority=10)
        try:
            with outside_launcher():
                self._workers.extend(Worker(context, index, make) for index, make in enumerate(factories))
            for worker in self._workers:
                worker.make_env()
            self._receive(self._workers)
            super().__init__(len(factories))
        except BaseException:
            self._stop()
            raise
        self.processes = [worker.process for worker in self._workers]

    def reset(self) -> Observation:
        self.waiting = False
        return super().reset()

    def step_async(self, actions: Action) -> None:
        actions = self._each_checked(actions)
        self._begin()
        for index, worker in enumerate(self._workers):
            worker.send("take_step", (actions[index],))
        self.waiting = True

    def step_wait(self) -> StepResult:
        return as_step_result(self._combined(self._finished_steps()))

    def _own_workers(self) -> Workers:
        return _OneByOne(self)

    def _steps_as_its_batch(self) -> bool:
        return not has_own_step(self, SubprocVecEnv)

    def _step_batch(self, actions: Action) -> Transition:
        self.step_async(actions)
        return _OneByOne(self).combined(self._finished_steps())

    def _finished_steps(self) -> Sequence[EnvStep]:
        if not self.waiting:
            raise NotSteppingError
        self.waiting = False
        steps, masks = zip(*self._receive(self._workers), strict=True)
        self._masks = list(masks)
        return steps

    def action_masks(self) -> list[np.ndarray | None]:
        return super().action_masks() if self._masks is None else list(self._masks)

    def close(self) -> None:
        if self.closed:
            return
        self.waiting = False
        try:
            # These may take their time. A busy worker may be stuck, and gets only a moment.
            self._call("close", [(index, ()) for index, worker in enumerate(self._workers) if worker.ready])
        finally:
            self.closed = True
            self._stop()

    def _call(self, method: str, calls: Calls) -> list[object]:
        self._begin()
        workers = [self._workers[index] for index, _ in calls]
        if len(set(workers)) < len(workers):  # a worker takes one request at a time
            return [self._call(method, [call])[0] for call in calls]
        for worker, (_, arguments) in zip(workers, calls, strict=True):
            worker.send(method, arguments)
        return self._receive(workers)

    def _begin(self) -> None:
        if self.closed:
            raise RuntimeError("this SubprocVecEnv has been closed; make a new one")
        if self.waiting:
            raise AlreadySteppingError
        self._masks = None  # any request may change them

    @staticmethod
    def _receive(workers: list[Worker]) -> list[object]:
        return [worker.receive(workers) for worker in workers]


class _OneByOne:
    """A SubprocVecEnv's `Workers`."""

    def __init__(self, env: SubprocVecEnv) -> None:
        self._env = env

    def send_step(self, index: int, action: Action) -> None:
        self._env._begin()
        self._env._workers[index].send("take_step", (action,))

    def answers(self, awaited: int) -> list[Answer]:
        team = self._env._workers
        return [Answer(worker.index, *worker.receive(team)) for worker in team[awaited].wait_among(team)]

    def stack(self, observations: Sequence[Observation]) -> Observation:
        return self._env._stack(observations)

    def combined(self, steps: Sequence[EnvStep]) -> Transition:
        """A VecEnv's rewards are float32."""
        step = self._env._combined(steps)
        return step._replace(rewards=np.array(step.rewards, np.float32).astype(np.float64))
