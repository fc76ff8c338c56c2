"""Environments at whose every step a teacher says what it would do."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from gymnasium import Space, spaces

from .. import checks
from ..aliases import Action, Agent, Observation, Tree
from ..envs.batch import Environments, Masks
from ..envs.normalizers import Normalizers
from ..envs.spaces import same_space
from ..envs.transition import Transition
from ..network.action_masks import legal_rows
from ..network.actions import Distribution
from ..network.leaves import leaves_of
from ..rollout.player import Player
from ..rollout.playing import Played
from ..trees import detached, rows_of


class Teacher(Protocol):
    def act(self, observations: Observation, starts: np.ndarray, action_masks: Masks | None) -> Action:
        """For all environments."""

    def note_actions(self, actions: Action) -> None:
        """Those that the student took instead."""

    def state_dict(self) -> Tree: ...

    def load_state_dict(self, state: Tree) -> None: ...


class _FunctionTeacher:
    """It is asked about one raw observation at a time."""

    def __init__(self, function: Callable[[Observation], Action], played: Played, key: str | None) -> None:
        self._function = function
        self._played = played
        self._key = key

    def act(self, observations: Observation, starts: np.ndarray, action_masks: Masks | None) -> Action:
        raw = self._played.raw(observations)
        seen = detached(observations if raw is None else raw)
        seen = seen if self._key is None else seen[self._key]
        return [self._function(rows_of(seen, index)) for index in range(len(starts))]

    def note_actions(self, actions: Action) -> None:
        pass

    def state_dict(self) -> Tree:
        return {}

    def load_state_dict(self, state: Tree) -> None:
        pass


def check_teacher(teacher: Agent, key: str | None, environments: Environments) -> None:
    if not hasattr(teacher, "policy_pi") and (isinstance(teacher, type) or not callable(teacher)):
        raise TypeError(
            f"got the teacher {teacher!r}; expected a model, or a function from an observation to an action"
        )
    space: Space = environments.observation_space
    if key is not None:
        if not isinstance(space, spaces.Dict) or key not in space.spaces:
            raise checks.unknown(
                "teacher_key", key, list(getattr(space, "spaces", ())) or ["none, since it is no Dict"]
            )
        space = space[key]
    if not hasattr(teacher, "policy_pi"):
        return
    if not same_space(teacher.action_space, environments.action_space):
        raise ValueError(f"the teacher's action space is {teacher.action_space}; expected {environments.action_space}")
    network = teacher.policy_pi.bound_network.network
    shapes = {leaf.name: leaf.space.shape for leaf in leaves_of(space)}
    for leaf in network.leaves:
        if leaf.name not in network.architecture.critic_only and shapes.get(leaf.name, ...) != leaf.space.shape:
            raise ValueError(
                f"the teacher takes {leaf.name} of shape {leaf.shape}, but the environment gives {shapes}; "
                "if it takes one entry of a Dict, name that as teacher_key"
            )


class TaughtEnvironments:
    """`labels` gains the teacher's actions [N, action size], as `distribution` has them, with each step."""

    def __init__(self, environments: Environments, teacher: Agent, key: str | None, distribution: Distribution) -> None:
        self.inner = environments
        self.size = environments.size
        self.whole_space = environments.whole_space
        self.observation_space = environments.observation_space
        self.action_space = environments.action_space
        self.labels: list[np.ndarray] = []
        self._distribution = distribution
        self._played = Played(environments)
        self._teacher: Teacher = _FunctionTeacher(teacher, self._played, key)
        if hasattr(teacher, "policy_pi"):
            self._teacher = Player(teacher, self._played, key, deterministic=True)
        self._advice: Action = None  # for the observations that the environments wait at

    @property
    def normalizers(self) -> Normalizers | None:
        return self.inner.normalizers

    def seed(self, seeds: Sequence[int]) -> None:
        self.inner.seed(seeds)

    def action_masks(self) -> Masks | None:
        return self.inner.action_masks()

    def reset(self) -> Observation:
        observations = self.inner.reset()
        self._played.note_reset()
        self._ask(observations, np.ones(self.size, bool))
        return observations

    def step(self, actions: Action) -> Transition:
        self.labels.append(self._advice)
        self._teacher.note_actions(actions)
        transition = self.inner.step(actions)
        self._played.note_step(transition)
        starts = transition.terminated | transition.truncated
        self._ask(transition.observations, starts if transition.idle is None else starts | transition.idle)
        return transition

    def state_dict(self) -> Tree | None:
        state = self.inner.state_dict()
        return state and state | {"teacher": self._teacher.state_dict(), "advice": self._advice}

    def load_state_dict(self, state: Tree | None) -> bool:
        if not self.inner.load_state_dict(state) or state is None or state.get("advice") is None:
            return False
        self._teacher.load_state_dict(state["teacher"])
        self._advice = state["advice"]
        return True

    def _ask(self, observations: Observation, starts: np.ndarray) -> None:
        masks = self.action_masks()
        advice = self._teacher.act(observations, starts, masks)
        try:
            self._advice = self._checked(advice, masks)
        except ValueError as error:
            raise ValueError(f"cannot learn from the teacher: {error}") from None

    def _checked(self, advice: Action, masks: Masks | None) -> np.ndarray:
        distribution = self._distribution
        labels = distribution.from_space(advice)
        if len(labels) != self.size or not np.isfinite(labels).all():
            raise ValueError(f"it chose {advice}; expected a finite action of {self.action_space} for each environment")
        if (legal := legal_rows(distribution, masks, self.size)) is not None:
            is_illegal = ~distribution.is_legal(labels, legal)  # type: ignore[union-attr]
            if is_illegal.any():
                raise ValueError(f"its action in environment {is_illegal.argmax()} breaks the action mask")
        return labels
