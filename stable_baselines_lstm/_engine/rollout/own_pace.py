"""Whole episodes on workers that do not wait for one another, for scoring."""

import numpy as np

from ..aliases import Nest
from ..envs.batch import if_any
from ..envs.borrowing import note_use
from ..envs.transition import Transition
from ..envs.watched import watched_call
from ..envs.workers import Answer, Workers
from ..network.actions import each_action
from ..trees import arrays_in
from .episodes import EpisodeStatistics
from .player import Player
from .playing import PlayEnvs
from .segment import Episode


class OwnPace:
    """A deterministic player's action depends only on its own row. So the episodes are those of `PlayEnvs.play`."""

    def __init__(self, envs: PlayEnvs, workers: Workers, player: Player) -> None:
        self._envs = envs
        self._workers = workers
        self._player = player

    def play(self, shares: list[int]) -> list[Episode]:
        """Until each environment has finished its share. They come in the order in which lockstep would end them."""
        envs = self._envs
        size = len(shares)
        note_use(envs.env)
        self._observations = envs.environments.reset()
        self._masks = list(envs.environments.action_masks() or [None] * size)
        self._starts = np.ones(size, bool)
        envs.note_reset()
        remaining = list(shares)
        tallies = [EpisodeStatistics(1) for _ in shares]
        episodes = []
        ready = [index for index in range(size) if remaining[index]]
        while any(remaining):
            self._act(ready)
            ready = []
            for index, step, mask in self._answers(awaited=int(np.flatnonzero(remaining)[0])):
                transition = self._workers.combined([step])
                self._note(index, transition, mask)
                tallies[index].add(np.reshape(transition.rewards, (1, 1)))
                if transition.finals and (
                    episode := tallies[index].close(0, transition.infos[0], transition.terminated[0])
                ):
                    episodes.append((tallies[index].steps, index, episode))
                    remaining[index] -= 1
                ready += [index] * bool(remaining[index])
        return [episode for *_, episode in sorted(episodes, key=lambda ended: ended[:2])]

    @watched_call
    def _answers(self, awaited: int) -> list[Answer]:
        return self._workers.answers(awaited)

    def _note(self, index: int, transition: Transition, mask: Nest) -> None:
        for rows, row in zip(arrays_in(self._observations), arrays_in(transition.observations), strict=True):
            rows[index] = row[0]
        self._masks[index] = mask
        self._starts[index] = bool(transition.finals)
        self._envs.rewards[index] = transition.rewards[0]

    def _act(self, ready: list[int]) -> None:
        """On all rows, since a product's rounding may depend on their number."""
        if not ready:
            return
        player = self._player
        before = player.state
        actions = player.act(self._observations, self._starts, if_any(self._masks))
        if before is not None:
            before[ready] = player.state[ready]
            player.state = before
        actions = each_action(self._envs.environments.action_space, actions)
        for index in ready:
            self._workers.send_step(index, actions[index])
