"""Environments made of PettingZoo's games: one policy against its past selves, or in every seat of a team."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .._engine import checks
from .._engine.aliases import Action, Agent, Env, Game, Nest, Observation
from .._engine.envs.batch import BatchFace
from .._engine.envs.transition import TERMINAL_MASK
from .._engine.games.pool import LATEST, Pool
from .._engine.games.self_play import SelfPlayEnv
from .._engine.games.table import STATE, Table, TeamTable, TurnTable, View, games_of
from .._engine.network.actions import stacked
from .._engine.network.bound import BoundNetwork
from .._engine.network.leaves import array_leaves
from .._engine.trees import arrays_in
from .vec_env._local_vec_env import LocalVecEnv
from .vec_env._nest import stack
from .vec_env._rendering import metadata_of, render
from .vec_env.base_vec_env import Indices, State, StepResult, note_episode_end

__all__ = ["SelfPlay", "TeamPlay"]

_MOST_GAMES_WITHOUT_A_TURN = 1000


class _Games(LocalVecEnv):
    """Each table gives `seats` of the environments. Attributes and methods are its game's."""

    def __init__(self, tables: Sequence[Table], seats: int) -> None:
        super().__init__(len(tables) * seats, tables[0].observation_space, tables[0].action_space)
        self._tables: Sequence[Any] = tables
        self._seats = seats
        self._rng = np.random.default_rng()
        self.metadata = metadata_of(tables[0].game)

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._rng = np.random.default_rng(seed)
        return [seed] * self.num_envs

    def close(self) -> None:
        for table in self._tables:
            table.game.close()

    def get_images(self) -> Sequence[np.ndarray]:
        return [render(table.game, "rgb_array") for table in self._tables]

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return [getattr(game, attr_name) for game in self._games(indices)]

    def set_attr(self, attr_name: str, value: object, indices: Indices = None) -> None:
        for game in self._games(indices):
            setattr(game, attr_name, value)

    def state_dict(self) -> State:
        return {"random": self._rng.bit_generator.state, "tables": [table.state_dict() for table in self._tables]}

    def load_state_dict(self, state: State | None) -> bool:
        if state is None or len(state.get("tables", ())) != len(self._tables):
            return False
        self._rng.bit_generator.state = state["random"]
        return all(table.load_state_dict(own) for table, own in zip(self._tables, state["tables"], strict=True))

    def _games(self, indices: Indices) -> list[Game]:
        return [self._tables[index // self._seats].game.unwrapped for index in self._get_indices(indices)]

    def _views(self) -> list[View]:
        return [view for table in self._tables for view in table.views]

    def _observations(self, views: Sequence[View]) -> Observation:
        return stack(self.observation_space, [view.observation for view in views])

    def _open(self, table: Table) -> None:
        table.open(int(self._rng.integers(2**31)))

    def _result(self, views: Sequence[View], dones: np.ndarray) -> StepResult:
        """`views` are those before any reset."""
        infos = [dict(view.info) for view in views]
        for index in np.flatnonzero(dones).tolist():
            truncated = views[index].truncated and not views[index].terminated
            note_episode_end(infos[index], self._observations([views[index]]), truncated)
            if truncated and views[index].legal is not None:
                infos[index][TERMINAL_MASK] = views[index].legal
        return self._observations(self._views()), np.array([x.reward for x in views], np.float32), dones, infos


class SelfPlay(_Games, SelfPlayEnv):
    """A turn-based or parallel game, seen from one seat. Past versions of the learning model fill the others.

    A step is one of the learner's moves and all the replies. The policy sees PettingZoo's `observation`, and its
    `action_mask` gives the legal actions. Each opponent has a memory of its own, and samples its actions; a DQN takes
    its best. Where no model has learned, and there is no `opponent`, the others play at random. A game that ends before
    the learner's first move is an episode of one masked step, whose action is ignored.

    Args:
        game: The game, or a function that makes one.
        n_envs: How many games are played at once.
        seat: The learner's player, by name; by default a random one in each game.
        opponent: A model that fills the other seats, in place of the pool.
        pool_size: The most past versions to keep.
        pool_interval: Iterations of training between two versions.
        latest_share: The share of opponents that are the learner as it is now.
    """

    def __init__(
        self,
        game: Game,
        n_envs: int = 1,
        *,
        seat: Hashable = None,
        opponent: Agent = None,
        pool_size: int = 20,
        pool_interval: int = 10,
        latest_share: float = 0.2,
    ) -> None:
        super().__init__(list(map(TurnTable, games_of(game, checks.count("n_envs", n_envs), parallel=False))), 1)
        agents = self._tables[0].agents
        if seat is not None and seat not in agents:
            raise checks.unknown("seat", seat, map(str, agents))
        self._choices = range(len(agents)) if seat is None else [agents.index(seat)]
        self._latest_share = checks.number("latest_share", latest_share, 0, 1)
        self._opponent = opponent
        sizes = checks.count("pool_size", pool_size), checks.count("pool_interval", pool_interval)
        self._pool = Pool(self.action_space, *sizes)
        self._own_seats = np.zeros(self.num_envs, int)
        self._versions = np.full((self.num_envs, len(agents)), LATEST)
        self._memories: list[list[Nest]] = [[None] * len(agents) for _ in self._tables]
        self._owed = np.zeros(self.num_envs, np.float32)  # earned before the learner's first move
        self._is_wrapped = False
        self._received: Action = None  # the learner's latest actions
        self._unplayed = np.zeros(self.num_envs, int)  # games in a row that ended before its turn
        if opponent is not None:
            if not hasattr(opponent, "policy_pi"):
                raise TypeError(f"the opponent is {opponent!r}; expected a model, or None")
            self._check_spaces(opponent.policy_pi.bound_network, "the opponent")
            self._pool.follow(opponent.policy_pi.bound_network)

    @property
    def past_versions(self) -> list[int]:
        """After how many iterations of training each of the past versions was kept."""
        return self._pool.versions

    def reset(self) -> Observation:
        self._actions = None
        self._deal(list(range(self.num_envs)))
        return self._observations(self._views())

    def step_wait(self) -> StepResult:
        self._received = self._take_actions()
        were_over = [view.is_over for view in self._views()]
        for table, action, was_over in zip(self._tables, self._received, were_over, strict=True):
            if not was_over:
                table.move(action)
        self._let_others_move(list(range(self.num_envs)))
        views = [
            view._replace(reward=view.reward + x) for view, x in zip(self._views(), self._owed.tolist(), strict=True)
        ]
        for index in np.flatnonzero(were_over).tolist():
            views[index] = views[index]._replace(
                reward=self._owed[index], info=views[index].info | {"loss_mask": False}
            )
        dones = np.array([view.is_over for view in views])
        self._owed[:] = 0
        self._deal(np.flatnonzero(dones).tolist())
        return self._result(views, dones)

    def action_masks(self) -> list[np.ndarray | None]:
        return [None if view.is_over else view.legal for view in self._views()]

    def state_dict(self) -> State:
        own = {"seats": self._own_seats.copy(), "versions": self._versions.copy(), "owed": self._owed.copy()}
        return super().state_dict() | own | {"memories": list(map(list, self._memories))}

    def load_state_dict(self, state: State | None) -> bool:
        if state is None or not super().load_state_dict(state):
            return False
        self._own_seats[:] = state["seats"]
        self._versions[:] = state["versions"]
        self._owed[:] = state["owed"]
        self._memories = list(map(list, state["memories"]))
        return True

    def _follow(self, learner: BoundNetwork, outermost: Env, iterations: int) -> None:
        self._is_wrapped = outermost is not self
        if self._opponent is None:
            self._check_spaces(learner, "a wrapper around SelfPlay changes what the learner sees or does, so the model")
            self._pool.follow(learner)
            self._pool.recruit(iterations)

    def _check_learner(self, observations: dict[str, np.ndarray], t: int, sent: np.ndarray) -> None:
        if self._opponent is not None or not self._is_wrapped:
            return
        own = self._observations(self._views())
        leaves = [leaf for leaf in array_leaves(self.observation_space) if leaf.name in observations]
        is_seen_alike = all(
            np.allclose(leaf.pick(own), observations[leaf.name][t + 1], equal_nan=True) for leaf in leaves
        )
        received = stacked(self.action_space, self._received)
        if not is_seen_alike or not all(map(np.array_equal, arrays_in(sent), arrays_in(received))):
            raise ValueError(
                f"a wrapper around SelfPlay changes the learner's {'actions' if is_seen_alike else 'observations'}, "
                "but cannot change those of its past versions; wrap the game instead, so that every seat is alike"
            )

    def _check_spaces(self, bound: BoundNetwork, subject: str) -> None:
        own = bound.network.architecture
        for leaf in bound.network.leaves:
            if not leaf.is_in(self.observation_space) or leaf.pick(self.observation_space).shape != leaf.space.shape:
                raise ValueError(f"{subject} takes {own.observation_space}; the game gives {self.observation_space}")
        if own.action_space != self.action_space:
            raise ValueError(f"{subject} acts in {own.action_space}; the game takes {self.action_space}")

    def _deal(self, indices: list[int]) -> None:
        """Open games, and play them up to the learner's first move."""
        while indices:
            for index in indices:
                self._open(self._tables[index])
                self._own_seats[index] = self._choices[self._rng.integers(len(self._choices))]
                past = self._pool.versions or [LATEST]
                players = self._versions.shape[1]
                is_latest = self._rng.random(players) < self._latest_share
                self._versions[index] = np.where(is_latest, LATEST, self._rng.choice(past, players))
                self._memories[index] = [None] * players
            self._let_others_move(indices)
            views = {index: self._tables[index].views for index in indices}
            self._owed[indices] = [sum(view.reward for view in own) for own in views.values()]
            for index, own in views.items():
                self._unplayed[index] = 0 if own and not own[0].is_over else self._unplayed[index] + 1
            if self._unplayed.max() >= _MOST_GAMES_WITHOUT_A_TURN:
                self._unplayed[:] = 0
                raise ValueError(
                    f"{_MOST_GAMES_WITHOUT_A_TURN} games in a row ended before the learner's turn; check its seat"
                )
            indices = [index for index, own in views.items() if not own]  # the learner had no part in these

    def _let_others_move(self, indices: list[int]) -> None:
        """In all those games at once, so that each version decides for a batch."""
        tables = self._tables
        while indices := [i for i in indices if tables[i].views and tables[i].seat != self._own_seats[i]]:
            waiting: dict[int, list[tuple[int, int]]] = {}
            for index in indices:
                if tables[index].views[0].is_over:
                    tables[index].move(None)
                else:
                    seat = tables[index].seat
                    waiting.setdefault(self._pool.nearest(int(self._versions[index, seat])), []).append((index, seat))
            for version, places in waiting.items():
                views = [tables[i].views[0] for i, _ in places]
                memories = [self._memories[i][x] for i, x in places]
                for (index, seat), action, memory in zip(
                    places, *self._pool.moves(version, views, memories, self._rng), strict=True
                ):
                    self._memories[index][seat] = memory
                    tables[index].move(action)


class TeamPlay(_Games, BatchFace):
    """A cooperative parallel game, in which all agents share one policy, and each has a memory of its own.

    Each possible agent of each game is one environment. While an agent is away, having left early or not yet come,
    its steps count towards `total_timesteps`, but towards no loss and no episode.

    Args:
        game: The game, or a function that makes one.
        n_games: How many games are played at once.
        with_state: Show the critic the game's `state()`, which makes PPO into MAPPO (Yu et al. 2022). An observation
            is then a Dict of "observation" and "state", and playing needs only the first.
    """

    def __init__(self, game: Game, n_games: int = 1, *, with_state: bool = False) -> None:
        games = games_of(game, checks.count("n_games", n_games), parallel=True)
        tables = [TeamTable(one, checks.flag("with_state", with_state)) for one in games]
        self._critic_only = (STATE,) if with_state else ()
        super().__init__(tables, len(tables[0].agents))
        self._idle_players = np.zeros(self.num_envs, bool)  # in the latest step

    def reset(self) -> Observation:
        self._actions = None
        for table in self._tables:
            self._open(table)
        return self._observations(self._views())

    def step_wait(self) -> StepResult:
        actions = self._take_actions()
        idle = self._idle_players = ~self._present()
        for number, table in enumerate(self._tables):
            table.move(actions[number * self._seats : (number + 1) * self._seats])
        dones = ~idle & ~self._present()
        views = [
            x._replace(reward=0.0, info={}) if is_idle else x for x, is_idle in zip(self._views(), idle, strict=True)
        ]
        for table in self._tables:
            if not table.game.agents:
                self._open(table)
        return self._result(views, dones)

    def action_masks(self) -> list[np.ndarray | None]:
        return [view.legal if is_in else None for view, is_in in zip(self._views(), self._present(), strict=True)]

    def _idle(self) -> np.ndarray | None:
        return self._idle_players if self._idle_players.any() else None

    def _present(self) -> np.ndarray:
        return np.concatenate([table.present for table in self._tables])
