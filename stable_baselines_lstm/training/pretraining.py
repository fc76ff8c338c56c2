"""Behaviour cloning."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _checks
from ..learner.summation import Summation, width_for
from ..network.agent import Agent
from ..network.compiled import Deferred
from ..network.leaves import as_rows
from ..parallel.adam import Adam
from ..parallel.errors import NonFiniteError
from ..parallel.group import Group
from ..parallel.guard import collectively
from ..rollout.segment import UpdateFault
from ..rollout.sequences import Sequences, fold
from . import statistics
from .agreement import synchronize
from .randomness import Purpose, stream
from .threads import limited_threads

if TYPE_CHECKING:
    from .model import OnPolicyModel

_CLONING_SUMS = Deferred("learner.traced.cloning", "cloning_sums")


def clone_behaviour(
    model: "OnPolicyModel", dataset: Any, epochs: int, stepsize: float, epsilon: float, val_interval: int | None
) -> None:
    if not hasattr(dataset, "_split"):
        raise TypeError(f"got the dataset {dataset!r}; expected a gail.ExpertDataset")
    epochs, stepsize = _checks.count("n_epochs", epochs), _checks.number("learning_rate", stepsize)
    epsilon = _checks.number("adam_epsilon", epsilon, above=True)
    interval = max(1, epochs // 10) if val_interval is None else _checks.count("val_interval", val_interval)
    agent, length = model._agent, model._sequence_length
    train, validation = (_Recording(agent, steps, length) for steps in dataset._split(agent.network.recurrent))
    with collectively(model.comm) as group, limited_threads(model):
        synchronize(
            model, group, n_epochs=epochs, learning_rate=stepsize, adam_epsilon=epsilon, batch_size=dataset.batch_size
        )
        opening = model._state_dict()
        if statistics.observations_are_unseeded(agent):
            statistics.add_observations(agent, train.sequences.observations, train.sequences.valid, group)
        adam = Adam(agent.network.layout.policy.stop, epsilon=epsilon)
        rng = stream(model._drawn_entropy(), Purpose.PRETRAINING, group.rank, model._iterations)
        try:
            for epoch in range(1, epochs + 1):
                loss = train.run(group, dataset.batch_size, rng if dataset.randomize else None, adam, stepsize)
                if model.verbose > 0 and group.rank == 0 and epoch % interval == 0:
                    held_out = validation.run(Group(), dataset.batch_size, None)
                    print(f"Epoch {epoch} of {epochs}: training loss {loss:.6f}, validation loss {held_out:.6f}")
        except UpdateFault as error:
            model._load_state_dict(opening)
            source, value = error.fault[:2]
            raise NonFiniteError(
                f"{source} is {value} in pretraining (rank {error.rank}); no weights were changed"
            ) from None


class _Recording:
    """Expert steps, episodes end to end, cut into sequences."""

    def __init__(self, agent: Agent, steps: dict[str, np.ndarray], length: int) -> None:
        self._agent, network, count = agent, agent.network, len(steps["starts"])
        shape, given = network.leaves[0].shape, steps["observations"]
        if network.leaves[0].path or math.prod(given.shape[1:]) != math.prod(shape):
            space = network.architecture.observation_space
            raise ValueError(f"the expert's observations have shape {given.shape[1:]}; expected those of {space}")
        if math.prod(steps["actions"].shape[1:]) != network.distribution.action_size:
            found, space = steps["actions"].shape[1:], network.architecture.action_space
            raise ValueError(f"the expert's actions have shape {found}; expected those of {space}")
        observations, _ = as_rows(network.leaves, given.reshape(count, *shape))
        actions, everything = network.distribution.from_space(steps["actions"]), np.ones(count, bool)
        per_step = (actions, steps["starts"], everything, everything)
        self.sequences = Sequences(
            {name: fold(array[:, None], length) for name, array in observations.items()},
            *(fold(array[:, None], length) for array in per_step),
        )

    def run(self, group: Group, batch_steps: int, rng: Any, adam: Adam | None = None, stepsize: float = 0.0) -> float:
        """One pass, which trains if given `adam`. Returns the mean loss."""
        agent, count = self._agent, self.sequences.valid.shape[1]
        if count == 0:
            return math.nan
        data = self.sequences._replace(state=self._memory_before_each_sequence())
        parameters, width = agent.flat[agent.network.layout.policy], width_for(batch_steps, data)
        summation, totals = Summation(_CLONING_SUMS, agent, data, width, group), np.zeros(2)
        step = None if adam is None else adam.bind(parameters, summation.sums)
        order = np.arange(count) if rng is None else rng.permutation(count)
        # Ranks may hold unequal amounts of data, and must still take equally many steps.
        for index in range(max(group.gather(-(-count // width)))):
            rows = order[index * width : (index + 1) * width]
            sums = summation(rows)
            totals += sums[-2:]
            if step is not None:
                summation.squared_norm(sums, len(parameters), rows, 1)
                step(stepsize, scale=1 / float(sums[-1]))
        return float(totals[0] / totals[1])

    def _memory_before_each_sequence(self) -> np.ndarray | None:
        """Under the present weights. Sequences that follow no episode's start wait for the one before them."""
        agent, data = self._agent, self.sequences
        states = agent.initial_state(data.valid.shape[1])
        if states is None:
            return None
        self_contained = data.starts.any(0)
        rows = np.flatnonzero(self_contained[:-1])
        while len(rows):
            observations = {name: array[:, rows] for name, array in data.observations.items()}
            *_, last = agent.retrace(observations, data.starts[:, rows], data.actions[:, rows], None, states[rows])
            states[rows + 1] = last.state
            rows = rows[rows + 2 < len(states)] + 1
            rows = rows[~self_contained[rows]]
        return states
