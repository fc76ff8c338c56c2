"""Behaviour cloning, and a critic for the clone."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ...losses import ValueLoss
from ...optimizers import Adam
from .. import checks
from ..learning import fine_tuning, statistics
from ..learning.learner import Learner, Means, width_for
from ..learning.state import TrainState
from ..off_policy.algorithm import OffPolicy
from ..off_policy.guards import guard_for
from ..off_policy.trainer import OffPolicyTrainer
from ..parallel.errors import NonFiniteError
from ..parallel.group import Group
from ..parallel.guard import collectively
from ..parameters import Role
from ..replay.states import refresh_states
from ..rollout.advantages import scan_backward
from ..rollout.segment import UpdateFault
from ..seeds import Purpose, stream
from ..trainer.placement import placed
from ..trainer.trainer import Trainer
from ..training.agreement import synchronize
from ..trees import rows_of
from . import storing
from .episodes import Dataset, Episodes, fitted_to
from .recording import LabelCloning, Recording, cloning_losses, exploration_noise

_UPSTREAM_EPOCHS = 10
_UPSTREAM_LEARNING_RATE = 1e-4
_LEARNING_RATE_WITH_MEMORY = 1e-3
_LEAST_STEPS_WITH_MEMORY = 3000
_MOST_EPOCHS = 300
_CRITIC_LEARNING_RATE = 3e-3
_CRITIC_TAU = 0.05
_CRITIC_GUARD = 10.0  # DQN's critic is its policy, which the guard alone holds still
_MOST_CRITIC_STEPS = 5000


@dataclass(frozen=True, kw_only=True)
class PretrainOptions:
    """The arguments of `pretrain`, which explains them."""

    n_epochs: int | None
    learning_rate: float | None
    adam_epsilon: float
    val_interval: int | None

    def checked(self, has_memory: bool) -> "PretrainOptions":
        usual = _LEARNING_RATE_WITH_MEMORY if has_memory else _UPSTREAM_LEARNING_RATE
        return PretrainOptions(
            n_epochs=None if self.n_epochs is None else checks.count("n_epochs", self.n_epochs),
            learning_rate=checks.number("learning_rate", usual if self.learning_rate is None else self.learning_rate),
            adam_epsilon=checks.number("adam_epsilon", self.adam_epsilon, above=True),
            val_interval=None if self.val_interval is None else checks.count("val_interval", self.val_interval),
        )


def pretrain(trainer: Trainer, dataset: Dataset, options: PretrainOptions) -> None:
    """Collective."""
    trainer.check_network()
    options = options.checked(has_memory=trainer.bound.network.state_size > 0)
    episodes = fitted_to(trainer.bound.network, dataset)
    with collectively(trainer.config.comm) as group, trainer.training():
        fits_critic = episodes.rewards is not None and trainer.learns_from_rewards
        synchronize(trainer, group, **vars(options), batch_size=dataset.batch_size, **{"use of rewards": fits_critic})
        if fits_critic and isinstance(trainer, OffPolicyTrainer):
            storing.make_room(trainer, episodes, group)
        opening = trainer.snapshot()
        try:
            with placed(trainer.config, trainer.n_envs, trainer.bound, group):
                _Pretraining(trainer, dataset, episodes, options, group).run(fits_critic)
        except UpdateFault as error:
            trainer.restore(opening)
            source, value = error.fault[:2]
            raise NonFiniteError(
                f"{source} is {value} in pretraining (rank {error.rank}); no weights were changed"
            ) from None


class _Pretraining:
    def __init__(
        self, trainer: Trainer, dataset: Dataset, episodes: Episodes, options: PretrainOptions, group: Group
    ) -> None:
        bound = trainer.bound
        self._trainer = trainer
        self._episodes = episodes
        self._options = options
        self._is_shuffled = dataset.randomize
        has_memory = bound.network.state_size > 0
        split = dataset._split(by_episode=has_memory)
        storing.fit_transform(trainer, rows_of(episodes.observations, np.sort(split[0])), group)
        length = trainer.cloning_sequence_length()
        self._train, self._validation = (Recording(bound, episodes, steps, length) for steps in split)
        data = self._train.sequences
        statistics.add_observations(bound, data.observations, data.present, group)
        rng = stream(trainer.seed(), Purpose.PRETRAINING, group.rank, trainer.state.iterations)
        self._learner = Learner(
            bound=bound,
            state=TrainState(bound.flat),  # with the optimiser's moments apart from those of `learn`
            group=group,
            optimizer=Adam(epsilon=options.adam_epsilon),
            rollout_config=trainer.rollout_config(),
            environments=1,
            make_rng=lambda: rng,
            initial_parameters=bound.flat.copy(),
        )
        self._width = width_for(dataset.batch_size, data)
        # Ranks may hold unequal amounts of data, and must still take equally many steps.
        self._minibatch_count = max(group.gather(-(-data.valid.shape[1] // self._width)))
        enough = min(math.ceil(_LEAST_STEPS_WITH_MEMORY / self._minibatch_count), _MOST_EPOCHS) if has_memory else 0
        self._epochs = options.n_epochs or max(_UPSTREAM_EPOCHS, enough)

    def run(self, fits_critic: bool) -> None:
        trainer = self._trainer
        transform = trainer.bound.transform
        means, distance = self._clone()
        noise = exploration_noise(self._episodes.actions, means, self._learner.group)
        trainer.after_cloning(noise)
        if fits_critic and isinstance(trainer, OffPolicyTrainer):
            self._fit_action_values(trainer)
            trainer.after_cloning(noise)
        elif fits_critic and not trainer.rollout_config().streams.named:
            self._fit_state_values()
        legal = self._episodes.legal
        transform.needs_masks |= any(self._learner.group.gather(legal is not None and not legal.all()))
        transform.distance_learned += distance
        fine_tuning.begin(trainer.state)

    def _minibatches(self) -> list[np.ndarray]:
        count = self._train.sequences.valid.shape[1]
        order = self._learner.rng.permutation(count) if self._is_shuffled else np.arange(count)
        return [order[index * self._width : (index + 1) * self._width] for index in range(self._minibatch_count)]

    def _clone(self) -> tuple[Means, float]:
        """Returns the last epoch's means, and how far the policy has moved."""
        learner = self._learner
        validator = replace(learner, group=Group(), cache={})
        interval = self._options.val_interval or max(1, self._epochs // 10)
        stepsize = cast(float, self._options.learning_rate)
        distance = 0.0
        for epoch in range(1, self._epochs + 1):
            before = learner.bound.flat.copy()
            minibatches = self._minibatches()
            data = self._train.refreshed(learner.rng)
            means = learner.descend(
                cloning_losses(learner.bound.network), data, stepsize, minibatches, roles=[Role.POLICY]
            )
            distance += statistics.distance_moved(learner.bound, before)
            if self._trainer.config.verbose > 0 and learner.group.rank == 0 and epoch % interval == 0:
                loss = means["cloning"]
                held_out = self._validation_loss(validator)
                print(f"Epoch {epoch} of {self._epochs}: training loss {loss:.6f}, validation loss {held_out:.6f}")
        return means, distance

    def _validation_loss(self, learner: Learner) -> float:
        if not self._validation.sequences.valid.size:
            return math.nan
        return learner.evaluate([LabelCloning()], self._validation.refreshed(), [Role.POLICY], check=False)["cloning"]

    def _fit_state_values(self) -> None:
        """By regression on the discounted returns. It changes no weight that the policy uses."""
        learner = self._learner
        bound = learner.bound
        episodes = self._episodes
        gamma = self._trainer.config.checked.gamma
        rewards = np.zeros((len(episodes.starts), len(learner.rollout_config.streams)))
        rewards[:, 0] = bound.transform.normalization.normalize_rewards(cast(np.ndarray, episodes.rewards))
        so_far = _discounted_so_far(rewards, episodes.starts, gamma)
        if bound.network.architecture.normalize_values:
            statistics.add_returns(bound, so_far[:, None], np.ones((len(so_far), 1), bool), learner.group)
        returns = self._train.folded(discounted_returns(rewards, episodes, gamma) / bound.value_scale())
        data = self._train.sequences._replace(returns=returns, values=returns)
        has_own_memory = len(bound.network.trunks) > 1
        for epoch in range(min(self._epochs, math.ceil(_MOST_CRITIC_STEPS / self._minibatch_count))):
            if epoch == 0 or has_own_memory:
                self._train.refreshed()
            learner.descend([ValueLoss()], data, _CRITIC_LEARNING_RATE, self._minibatches(), roles=[Role.VALUE])

    def _fit_action_values(self, trainer: OffPolicyTrainer) -> None:
        """By the algorithm's own updates, with the actor held still. The episodes stay in the buffer."""
        storing.store(trainer, self._episodes)
        config = trainer.config.at(1.0)
        shared = ("bound", "group", "rollout_config", "environments", "make_rng", "initial_parameters")
        learner = trainer.make_learner(
            **{name: getattr(self._learner, name) for name in shared},
            state=trainer.state,
            optimizer=config.optimizer_in_use,
            guard=guard_for(trainer.bound.network, strength=_CRITIC_GUARD, pace=0.0, least_tau=_CRITIC_TAU),
        )
        steps = min(self._epochs * self._minibatch_count, _MOST_CRITIC_STEPS)
        cast(OffPolicy, trainer.make_algorithm(config)).update(learner, steps)
        refresh_states(learner.replay, learner.bound)


def discounted_returns(rewards: np.ndarray, episodes: Episodes, gamma: float) -> np.ndarray:
    """[S, K]. An episode that was cut off is taken to go on earning what it did lately."""
    lasts = episodes.last_steps
    is_cut_off = np.ones(len(lasts), bool) if episodes.terminated is None else ~episodes.terminated[lasts]
    lately = _discounted_so_far(rewards, episodes.starts, gamma)
    lately /= _discounted_so_far(np.ones((len(rewards), 1)), episodes.starts, gamma)
    terms = rewards.copy()
    if gamma < 1:
        terms[lasts] += is_cut_off[:, None] * lately[lasts] * gamma / (1 - gamma)
    discounts = np.full((len(rewards), 1), float(gamma))
    discounts[lasts] = 0
    return scan_backward(terms, discounts)


def _discounted_so_far(rewards: np.ndarray, starts: np.ndarray, gamma: float) -> np.ndarray:
    return scan_backward(rewards[::-1], gamma * ~starts[::-1, None])[::-1]
