"""One PettingZoo game, and the record from which a checkpoint plays its episode again."""

import copy
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.utils import EzPickle

from ..aliases import Action, Game, Info, Nest, Observation, Tree
from ..envs.adapter import checksum, may_replay
from ..envs.gym_compat import convert_space
from ..extras import require
from ..network.action_masks import allows
from ..network.actions import is_structured, packed, unpacked
from ..network.leaves import ACTION_MASK, flatten, leaves_of, usable
from ..trees import detached, mapped

OBSERVATION = "observation"
STATE = "state"

_seated: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()  # the games that have a table


def games_of(game: Game, count: int, parallel: bool) -> list[Game]:
    """From a game or a function that makes one, in the one of PettingZoo's two interfaces that is asked for."""
    zoo, conversions = (require(name, extra="games") for name in ("pettingzoo", "pettingzoo.utils.conversions"))
    kinds = (zoo.AECEnv, zoo.ParallelEnv)
    games = [game() if callable(game) else game for _ in range(count)]
    if not isinstance(games[0], kinds) or not getattr(games[0], "possible_agents", None):
        raise TypeError(f"got {games[0]!r}; expected a PettingZoo game that lists its possible_agents, or its factory")
    if callable(game) and len(set(map(id, games))) < count:
        raise ValueError("the function returned the same game twice; make a new one inside it")
    games = list(map(_unshared, games))
    if isinstance(games[0], kinds[parallel]):
        return games
    if parallel and not games[0].metadata.get("is_parallelizable"):
        raise ValueError(f"in {games[0]} the players take turns; a team needs a parallel game, so use SelfPlay")
    return list(map(conversions.aec_to_parallel if parallel else conversions.parallel_to_aec, games))


def _unshared(game: Game) -> Game:
    """The game itself, unless another table has it already."""
    if id(game.unwrapped) not in _seated:
        _seated[id(game.unwrapped)] = game.unwrapped
        return game
    copies: dict[int, object] = {}
    if isinstance(original := game.unwrapped, EzPickle):
        # It copies itself from its constructor's arguments, which loses whatever was changed since.
        twin = copies[id(original)] = copy.deepcopy(original)
        for name, value in vars(original).items():
            with suppress(Exception):  # such as a window or a physics engine, which the constructor has made anew
                attempt = dict(copies)
                vars(twin)[name] = copy.deepcopy(value, attempt)
                copies = attempt
    return copy.deepcopy(game, copies)


def spaces_of(game: Game) -> tuple[Space, Space]:
    """What a policy sees, and what it does, in any seat."""
    first, *others = game.possible_agents
    for name in ("observation_space", "action_space"):
        space_of = getattr(game, name)
        for agent in others:
            if space_of(agent) != space_of(first):
                raise ValueError(
                    f"the {name} of {agent!r} is {space_of(agent)}, and that of {first!r} is {space_of(first)}; "
                    "one policy needs the same in every seat, which SuperSuit's pad_observations_v0 and "
                    "pad_action_space_v0 can give"
                )
    seen: Observation = convert_space(game.observation_space(first))
    if isinstance(seen, spaces.Dict) and ACTION_MASK in seen.spaces:
        seen = unmasked(seen.spaces)[0]
        seen = spaces.Dict(seen) if isinstance(seen, dict) else seen
    return seen, convert_space(game.action_space(first))


def unmasked(observation: Observation) -> tuple[Observation, Nest]:
    """What the policy sees of one of PettingZoo's observations, and the legal actions, if it has them."""
    if not isinstance(observation, Mapping) or ACTION_MASK not in observation:
        return observation, None
    rest = {key: part for key, part in observation.items() if key != ACTION_MASK}
    return rest["observation"] if rest.keys() == {"observation"} else rest, observation[ACTION_MASK]


class View(NamedTuple):
    """The game as one player finds it."""

    observation: Observation
    legal: Any
    reward: float  # since the player's last move
    terminated: bool
    truncated: bool
    info: Info

    @classmethod
    def of(cls, observation: Observation, reward: float, terminated: bool, truncated: bool, info: Info) -> "View":
        seen, legal = unmasked(mapped(copy.copy, observation))  # a game may reuse its buffers
        info = dict(info or {})
        return cls(seen, info.pop(ACTION_MASK, legal), float(reward), bool(terminated), bool(truncated), info)

    @property
    def is_over(self) -> bool:
        return self.terminated or self.truncated


class Table:
    """A subclass says how its game opens and moves on."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.agents = list(game.possible_agents)
        self.observation_space, self.action_space = spaces_of(game)
        self._leaves = leaves_of(usable(self.observation_space))
        self._seed: int | None = None
        self._moves: list[Action] = []
        self._checksums: list[int] = []  # of the opening, and of what each move led to
        self.views: list[View] = []

    def open(self, seed: int) -> None:
        self._seed = seed
        self._moves = []
        self.views = self._opened(seed)
        self._checksums = [self._checksum()]

    def move(self, action: Action) -> None:
        self._moves.append(detached(action))
        self.views = self._moved(action)
        self._checksums.append(self._checksum())

    def state_dict(self) -> Tree | None:
        if self._seed is None or not may_replay(self.game):
            return None
        played = [move for move in self._moves if move is not None]
        passes = np.array([move is None for move in self._moves], bool)
        return {
            "seed": self._seed,
            "moves": self._packed(played),
            "passes": passes,
            "checksums": np.array(self._checksums, np.uint32),
        }

    def load_state_dict(self, state: Tree | None) -> bool:
        """False if the episode goes another way this time."""
        if state is None or "checksums" not in state or not may_replay(self.game):  # formats 1 and 2 have none
            return False
        self.open(state["seed"])
        played = iter(self._unpacked(state["moves"]))
        for passes, expected in zip(state["passes"], state["checksums"], strict=False):
            if self._checksums[-1] != expected or not self._allows(move := None if passes else next(played)):
                return False
            self.move(move)
        return bool(self._checksums[-1] == state["checksums"][-1])

    def _packed(self, moves: list[Action]) -> Nest:
        return packed(self.action_space, moves)

    def _unpacked(self, saved: Nest) -> Sequence[Action]:
        return unpacked(self.action_space, saved)

    def _checksum(self) -> int:
        seen = [part for view in self.views for part in flatten(self._leaves, view.observation).values()]
        return checksum([*seen, [view.reward for view in self.views]])

    def _opened(self, seed: int) -> list[View]:
        raise NotImplementedError

    def _moved(self, action: Action) -> list[View]:
        raise NotImplementedError

    def _allows(self, action: Action) -> bool:
        raise NotImplementedError


class TurnTable(Table):
    """Its one view is that of the player whose turn it is. A player who is out passes, with the move None."""

    @property
    def seat(self) -> int:
        return self.agents.index(self.game.agent_selection)

    def _opened(self, seed: int) -> list[View]:
        self.game.reset(seed=seed)
        return [View.of(*self.game.last())]

    def _moved(self, action: Action) -> list[View]:
        self.game.step(action)
        return [View.of(*self.game.last())] if self.game.agents else []

    def _allows(self, action: Action) -> bool:
        return any(
            view.is_over if action is None else not view.is_over and allows(self.action_space, view.legal, action)
            for view in self.views
        )


class TeamTable(Table):
    """It has a view for each possible player. One who is away keeps the last, or at first a teammate's."""

    def __init__(self, game: Game, with_state: bool) -> None:
        super().__init__(game)
        self._with_state = with_state
        if with_state:
            if getattr(game, "state_space", None) is None:
                raise ValueError(f"with_state needs a game that has a state_space and a state(), and {game} has none")
            self.observation_space = spaces.Dict(
                {OBSERVATION: self.observation_space, STATE: convert_space(game.state_space)}
            )
            self._leaves = leaves_of(usable(self.observation_space))

    def _beside_state(self, observation: Observation) -> Observation:
        if not self._with_state:
            return observation
        seen, legal = unmasked(observation)
        return {OBSERVATION: seen, STATE: self._state} | ({} if legal is None else {ACTION_MASK: legal})

    def _read_state(self) -> None:
        if self._with_state:
            self._state = np.array(self.game.state())

    @property
    def present(self) -> np.ndarray:
        return np.array([agent in self.game.agents for agent in self.agents])

    def _packed(self, moves: list[Action]) -> Nest:
        """A move has an action for each player."""
        if not is_structured(self.action_space):
            return np.array(moves)
        return super()._packed([action for move in moves for action in move])

    def _unpacked(self, saved: Nest) -> Sequence[Action]:
        if not is_structured(self.action_space):
            return saved
        actions = super()._unpacked(saved)
        return [actions[first : first + len(self.agents)] for first in range(0, len(actions), len(self.agents))]

    def _opened(self, seed: int) -> list[View]:
        observations, infos = self.game.reset(seed=seed)
        self._read_state()
        stand_ins = (agent if agent in self.game.agents else self.game.agents[0] for agent in self.agents)
        return [
            View.of(self._beside_state(observations[agent]), 0, False, False, infos.get(agent)) for agent in stand_ins
        ]

    def _moved(self, action: Action) -> list[View]:
        observations, rewards, ends, cuts, infos = self.game.step(
            {agent: action[self.agents.index(agent)] for agent in self.game.agents}
        )
        self._read_state()
        return [
            View.of(self._beside_state(observations[x]), rewards.get(x, 0), ends.get(x), cuts.get(x), infos.get(x))
            if x in observations
            else View(view.observation, None, float(rewards.get(x, 0)), not cuts.get(x), bool(cuts.get(x)), {})
            for x, view in zip(self.agents, self.views, strict=True)
        ]

    def _allows(self, action: Action) -> bool:
        moves = zip(self.views, action, self.present, strict=True)
        return bool(self.game.agents) and all(
            allows(self.action_space, view.legal, own) for view, own, is_in in moves if is_in
        )
