"""The lesson of `learn`: the model's own rollouts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ... import logger
from ..aliases import Tree
from ..config.config import Config
from ..envs.batch import workers_of
from ..envs.normalizers import stacked_frames
from ..envs.transition import Transition
from ..envs.workers import Workers
from ..learning.learner import Learner
from ..learning.state import TrainState
from ..rollout.action_sources import CompiledSource
from ..rollout.collector import Collector
from ..rollout.exploring import Explorer
from ..rollout.segment import Segment
from ..seeds import Purpose, stream
from ..trainer.hooks import Hooks
from ..trainer.lesson import Collected, Iteration, Lesson


class Rollouts(Lesson):
    name: ClassVar = "learn"

    _collector: Collector  # of the iteration under way
    _has_explained_lockstep = False

    @property
    def horizon(self) -> int:
        return self.trainer.config.checked.horizon

    def stride(self, ranks: int) -> int:
        return self.trainer.n_envs * ranks

    def check(self, total_timesteps: float) -> None:
        if self.trainer.env is None:
            raise ValueError("the model has no environment to learn in; pass env= to load, or call set_env(env)")
        self.trainer.begin_learning(total_timesteps)

    def current_collector(self) -> Collector:
        """A callback may have replaced the environment or the network."""
        return self.trainer.current_collector()

    def explorer(self, collector: Collector, rng: np.random.Generator, stride: int) -> Explorer:
        return self.trainer.explorer(collector, rng, stride)

    @contextmanager
    def teaching(self, continues_episodes: bool) -> Iterator[None]:
        if not continues_episodes:
            self.trainer.collector = None
        self._collector = self.current_collector()
        try:
            yield
        except BaseException:
            self._collector.abandon_episodes()
            raise

    def end(self, before: TrainState) -> None:
        self.trainer.end_learning(before)

    def episodes_state(self) -> Tree | None:
        return self.current_collector().state_dict()

    def resume_episodes(self, state: Tree | None) -> bool:
        return self.current_collector().load_state_dict(state)

    def collect(self, iteration: Iteration) -> Collected:
        collector = self._collector = self.current_collector()
        stride = self.stride(iteration.group.size)
        self._seed_environments(iteration)
        self._choose_offsets(iteration)
        if iteration.horizon != collector.rollout_config.horizon:
            collector.rollout_config = replace(collector.rollout_config, horizon=iteration.horizon)
        collector.describe_step = iteration.describe_step
        collector.fault = None
        collector.steps_taken = 0
        segment = None
        with iteration.excusing_errors():
            segment = self._roll_out(iteration, stride)
        # Other ranks' callbacks may be waiting for ours in a collective of their own.
        for _ in range(0 if iteration.group.size == 1 else iteration.horizon - collector.steps_taken):
            self.trainer.state.num_timesteps += stride
            with iteration.excusing_errors():
                iteration.hooks.idle_step()
        return Collected(segment, collector.fault)

    def end_collecting(self, hooks: Hooks) -> None:
        hooks.end_rollout(self._collector)

    def learn(self, learner: Learner, config: Config, collected: Collected, remaining: float) -> dict[str, float]:
        segment = collected.segment
        assert segment is not None
        if not segment.heads.size:  # an overridden `step` tells nothing of the distributions
            segment = self._collector.reevaluate(learner.bound)
        algorithm = self.trainer.make_algorithm(config)
        data = algorithm.prepare(learner, segment)
        row = algorithm.update(learner, data)
        algorithm.conclude(learner, segment, data)
        return row

    def learner_parts(self) -> dict[str, Any]:
        collector = self._collector
        return {
            "rollout_config": collector.rollout_config,
            "environments": collector.batch.size,
            "reevaluate": partial(collector.reevaluate, self.trainer.bound),
        }

    def _seed_environments(self, iteration: Iteration) -> None:
        batch = self._collector.batch
        if self.trainer.seeds_pending and self.trainer.config.seed is not None:
            seeds = iteration.stream(Purpose.ENVIRONMENTS).integers(2**30, size=batch.size)
            with iteration.excusing_errors():
                batch.seed(seeds.tolist())
        self.trainer.seeds_pending = False

    def _choose_offsets(self, iteration: Iteration) -> None:
        """A new model centres readings that are too large for float32 on rank 0's first."""
        transform = self.trainer.bound.transform
        first = None
        if not transform.awaits_offsets:
            return
        with iteration.excusing_errors():
            first = {name: np.asarray(rows)[0] for name, rows in self._collector.first_observations().items()}
        if (first := iteration.group.broadcast(first)) is not None:
            transform.choose_offsets(first, stacked_frames(self.trainer.env))

    def _roll_out(self, iteration: Iteration, stride: int) -> Segment:
        trainer = self.trainer
        state = trainer.state
        hooks = iteration.hooks
        collector = self._collector
        game = trainer.self_play
        is_signalled = iteration.is_signalled
        is_alone = iteration.group.size == 1
        # A policy whose `step` is overridden, or that a callback asks, draws what ours draws from the first.
        trainer.built_policy.draw_from(
            partial(stream, trainer.seed(), Purpose.ACTIONS, iteration.group.rank, state.iterations)
        )
        if game is not None:
            game._follow(trainer.bound, trainer.env, state.iterations)
        hooks.start_rollout()
        explorer = self.explorer(collector, iteration.stream(Purpose.ACTIONS), stride)
        after_step = explorer.after_step

        def on_step(t: int, sent: np.ndarray, transition: Transition) -> bool:
            state.num_timesteps += stride
            if after_step is not None:
                after_step(t, sent, transition)
            if game is not None:
                game._check_learner(collector.rows.raw, t, sent)
            if hooks.is_given:
                hooks.step(collector, t, sent, transition)
            return not is_signalled() and not (hooks.stop_requested and is_alone)

        last_step = state.num_timesteps + stride * self.horizon
        if collector.can_run_whole and explorer.can_run_whole and hooks.sleep_through(self.horizon, last_step):
            segment = explorer.collect_whole()
            state.num_timesteps += stride * collector.steps_taken
            return explorer.finish(segment)
        return explorer.finish(collector.collect(explorer.noise, on_step, self._free_workers(iteration, explorer)))

    def _free_workers(self, iteration: Iteration, explorer: Explorer) -> Workers | None:
        """The environments' workers, unless they must step together."""
        workers, reason = workers_of(self.trainer.env)
        if workers is None or self.trainer.n_envs == 1:
            return None
        if (reason := reason or self.lockstep_reason(iteration.hooks, explorer)) is None:
            return workers
        if not self._has_explained_lockstep and iteration.group.rank == 0:
            self._has_explained_lockstep = True
            say = logger.info if self.trainer.config.verbose else logger.log_to_files
            say(f"The workers wait for one another at every step, since {reason}.")
        return None

    def lockstep_reason(self, hooks: Hooks, explorer: Explorer) -> str | None:
        source = self._collector.source
        if not isinstance(source, CompiledSource):
            return "the policy has a step of its own"
        if explorer.after_step is not None:
            return "action noise, parameter noise and hindsight follow each step"
        if source.transform is not None and source.transform.normalization.frames > 1:
            return "the model normalises stacks of frames"
        return hooks.lockstep_reason()
