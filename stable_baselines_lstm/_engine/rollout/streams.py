"""Reward streams: several rewards, each with a value head of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from .. import checks
from ..aliases import Action, GivenArguments, Info, Observation
from ..trees import mapped

EXTRINSIC = "extrinsic"
CURIOSITY = "curiosity"
_CURIOSITY_GAMMA = 0.99


@dataclass(frozen=True)
class RewardStream:
    """One entry of `reward_streams`. A dict with the same keys serves too.

    Args:
        gamma: The discount; the model's if None.
        weight: The stream's share of the advantage.
        use_terminal_states: If False, the return runs on through an episode's end into the next episode.
        reward: `reward(observation, action, next_observation, info)` for one step of one environment. If None, the
            reward is `info["rewards"][name]`; the stream "extrinsic" falls back on the environment's own.
    """

    gamma: float | None = None
    weight: float = 1.0
    use_terminal_states: bool = True
    reward: Callable[[Observation, Action, Observation, Info], float] | None = None


class Streams:
    """A model's streams, checked, with their settings as arrays [K].

    With `has_curiosity`, the last is curiosity's. The algorithm works its rewards out after the rollout, and gives it
    a share of the advantage. Its weight here is 0, so that the model's value stays that of the task.
    """

    def __init__(self, given: GivenArguments | None, gamma: float, has_curiosity: bool = False) -> None:
        if given is not None and not (isinstance(given, Mapping) and given):
            raise ValueError(f"reward_streams is {given!r}; expected a mapping from names to settings, or None")
        self.named = given is not None
        self.by_name = {name: _checked(name, one, gamma) for name, one in (given or {EXTRINSIC: {}}).items()}
        self.has_curiosity = has_curiosity
        self._paid_by_step = dict(self.by_name)
        if has_curiosity and CURIOSITY in self.by_name:
            raise ValueError(
                f"the setting curiosity adds a stream called {CURIOSITY!r}; rename yours, or set it to None"
            )
        if has_curiosity:  # it runs on through an episode's end, or the agent would avoid ending one
            self.by_name[CURIOSITY] = RewardStream(_CURIOSITY_GAMMA, weight=0.0, use_terminal_states=False)
        self.gammas = np.array([stream.gamma for stream in self.by_name.values()])
        self.weights = np.array([stream.weight for stream in self.by_name.values()])
        self.episodic = np.array([stream.use_terminal_states for stream in self.by_name.values()])
        self.has_callables = any(stream.reward is not None for stream in self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    def rewards(self, own: float, step: tuple[Observation, Action, Observation], info: Info) -> list[float]:
        """Each stream's reward for one step, `(observation, action, next_observation)`, of one environment."""
        reported = info.get("rewards", {})
        rewards = []
        if not isinstance(reported, Mapping):
            raise ValueError(f'info["rewards"] is {reported!r}; expected a mapping from stream names to numbers')
        for name, stream in self._paid_by_step.items():
            if stream.reward is None and name not in reported and name != EXTRINSIC:
                raise ValueError(
                    f'the reward stream {name!r} is missing from info["rewards"], which has {list(reported)}; '
                    "report it on every step, or give the stream a `reward` callable"
                )
            reward = reported.get(name, own) if stream.reward is None else stream.reward(*step, info)
            if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
                raise ValueError(f"the reward stream {name!r} gave {reward!r}; expected one number")
            rewards.append(float(np.ravel(reward)[0]))
        return [*rewards, 0.0] if self.has_curiosity else rewards

    def rewards_in_columns(self, own: np.ndarray, info: Info) -> np.ndarray:
        """[T, N, K], from the environments' `own` [T, N] and an `info` of such arrays. No stream has a callable."""
        self.rewards(0.0, (None, None, None), mapped(lambda column: column[0, 0], info))  # for its checks
        reported = info.get("rewards", {})
        columns = [np.reshape(reported.get(name, own), own.shape) for name in self._paid_by_step]
        return np.stack([*columns, np.zeros_like(own)] if self.has_curiosity else columns, axis=-1)


def _checked(name: str, stream: object, gamma: float) -> RewardStream:
    if not isinstance(name, str) or not isinstance(stream, Mapping | RewardStream):
        raise ValueError(f"reward_streams has {name!r}: {stream!r}; expected a name, and a dict or a RewardStream")
    if isinstance(stream, Mapping):
        known = [field.name for field in fields(RewardStream)]
        for key in stream.keys() - set(known):
            raise checks.unknown(f"setting of the reward stream {name!r}", key, known)
        stream = RewardStream(**stream)
    if stream.reward is not None and not callable(stream.reward):
        raise ValueError(f"the `reward` of the stream {name!r} is {stream.reward!r}; expected a function, or None")
    return replace(
        stream,
        gamma=checks.number(f"the gamma of {name!r}", gamma if stream.gamma is None else stream.gamma, 0, 1),
        weight=checks.number(f"the weight of {name!r}", stream.weight, -np.inf),
        use_terminal_states=checks.flag("use_terminal_states", stream.use_terminal_states),
    )
