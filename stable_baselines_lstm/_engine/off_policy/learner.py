"""What an off-policy algorithm works with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...losses import BellmanLoss, Loss
from ..addresses import aligned
from ..learning.learner import ALL_WEIGHTS, Learner, Means, identity_of, without_hyperparameters
from ..learning.optimizer_step import NO_LIMIT
from ..ops import Array
from ..replay.buffer import ReplayStorage
from ..replay.sampler import SequenceSampler
from ..rollout.sequences import Sequences
from . import bellman
from .guards import Guard
from .target_step import StepSettings, TargetOptimizerStep


@dataclass(kw_only=True)
class ReplayLearner(Learner):
    """A `Learner` with this rank's replay buffer and a target network."""

    replay: ReplayStorage
    sampler: SequenceSampler
    total_timesteps: float  # of this call of `learn`
    guard: Guard

    def sequences_at(self, indices: np.ndarray) -> Sequences:
        """The sequences [L, B] that start at these indices [B] of the buffer, with their n-step returns."""
        return self.sampler.at(self.replay, self.bound.transform, self.rng, indices)

    def with_noise(self, data: Sequences) -> Sequences:
        """`data` with the column "noise": standard normal numbers, shaped like the actions."""
        noise = self.rng.standard_normal(data.actions.shape, np.float32)
        return data._replace(columns=(data.columns or {}) | {"noise": noise})

    def descend_with_targets(
        self, terms: Sequence[Loss], data: Sequences, settings: StepSettings, minibatches: Sequence[np.ndarray]
    ) -> Means:
        """One step of the optimiser for each minibatch, after which the target network moves if that is due."""
        terms = [*terms, *self.guard.losses(self, data), *self.extra_terms]
        accumulator = self._objective(terms, data, (len(minibatches), len(minibatches[0])), ALL_WEIGHTS)
        step = self._optimizer_step(TargetOptimizerStep, accumulator, ALL_WEIGHTS, watched=0)
        step.configure(self.guard.amended(settings, self.state))
        step.limits[1:] = NO_LIMIT, math.inf
        means = self._run(step, terms, minibatches, environments=0)
        self.guard.measure(means.terms, self.state)
        return means

    def targets(self, loss: BellmanLoss, data: Sequences) -> np.ndarray:
        """This rank's Bellman targets, [L, B]."""
        return self._each_step(bellman.targets, loss, data)

    def td_errors(self, loss: BellmanLoss, data: Sequences) -> np.ndarray:
        """This rank's TD errors, [L, B]."""
        return self._each_step(bellman.errors, loss, data)

    def _each_step(self, function: Callable[..., Array], term: Loss, data: Sequences) -> np.ndarray:
        """This rank's [L, B] from a traced `function(ops, network, term, flat, data, hyperparameters)`."""
        key = (function, identity_of(term))
        if self.cache.get(key, [None])[0] is not data:
            hyperparameters = aligned((len(term.hyperparameters),))
            settings = (self.bound.network, without_hyperparameters(term))
            self.cache[key] = (
                data,
                hyperparameters,
                self.bound.compiler.bind(function, settings, self.bound.flat, data, hyperparameters),
            )
        _, hyperparameters, (run, (result,)) = self.cache[key]
        hyperparameters[:] = [getattr(term, name) for name in term.hyperparameters]
        run()
        return result.reshape(data.valid.shape)
