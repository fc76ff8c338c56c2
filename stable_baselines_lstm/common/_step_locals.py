"""What a callback finds in `locals`: the variables of upstream's two rollout loops.

Working them all out costs as much as a small network's step, so each is worked out when it is read.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._engine import numpy_ops
from .._engine.aliases import Action, Observation
from .._engine.envs.transition import Transition
from .._engine.network.leaves import unflatten
from .._engine.ops import on_host
from .._engine.rollout.collector import Collector
from .._engine.trees import mapped


class Step(NamedTuple):
    """The step that a collector has just taken."""

    collector: Collector
    t: int
    sent: np.ndarray
    transition: Transition


Table = Mapping[str, Callable[[Step], Any]]


class Locals(dict[str, Any]):
    """A dict that also holds the `table`'s variables of the latest `step`, and values that were deferred."""

    step: tuple[Any, ...] | None = None  # the fields of a Step

    def __init__(self, table: Table, values: Mapping[str, object]) -> None:
        super().__init__(values)
        self._table = table
        self._deferred: dict[str, Callable[[], Any]] = {}

    def defer(self, name: str, compute: Callable[[], object]) -> None:
        self._deferred[name] = compute
        self.setdefault(name)

    def advance(self, step: tuple[object, ...]) -> None:
        if self.step is None:
            self.update(dict.fromkeys(self._table))
        self.step = step

    def __getitem__(self, name: str) -> Any:
        if name in self._table and self.step is not None:
            return self._table[name](Step(*self.step))
        if name in self._deferred:
            self[name] = self._deferred.pop(name)()
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        """Its mere presence makes `dict(…)`, `{**…}` and `copy` go through `__getitem__`."""
        return super().__iter__()

    def get(self, name: str, default: object = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def values(self) -> Any:
        return dict(self).values()

    def items(self) -> Any:
        return dict(self).items()

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def _actions(step: Step) -> np.ndarray:
    return step.collector.distribution.to_space(step.collector.segment.actions[step.t])


def _values(step: Step) -> np.ndarray:
    return step.collector.segment.values[step.t, :, 0].copy()


def _own(step: Step, array: np.ndarray) -> np.ndarray:
    """Without the axis of environments, if there is one environment."""
    return array[:, 0] if step.collector.batch.size == 1 else array


def _observations(step: Step) -> dict[str, np.ndarray]:
    return {name: array[:-1] for name, array in step.collector.rows.given.items()}


def _stored_observations(step: Step, part: Callable[[np.ndarray], np.ndarray]) -> Observation:
    arrays = {name: part(array) for name, array in _observations(step).items()}
    return unflatten(step.collector.space, arrays)


def _stored_actions(step: Step, part: Callable[[np.ndarray], np.ndarray]) -> Action:
    return mapped(part, step.collector.actions_in_space(step.collector.segment.actions))


# Upstream's generator calls back before it resets, and before it counts the step. So do the next three.
def _observation(step: Step) -> Observation:
    final = step.transition.finals.get(0)
    collector = step.collector
    seen = step.transition.observations if final is None else final
    return unflatten(collector.space, {leaf.name: leaf.pick(seen)[0] for leaf in collector.leaves})


def _return_so_far(step: Step) -> float:
    episode_statistics = step.collector.episode_statistics
    normalizers = step.collector.batch.normalizers
    latest = step.transition.rewards if normalizers is None else normalizers.rewards
    return (
        episode_statistics.latest[0].reward if 0 in step.transition.finals else episode_statistics.returns[0]
    ) - latest[0]


def _length_so_far(step: Step) -> int:
    episode_statistics = step.collector.episode_statistics
    return (
        int(episode_statistics.latest[0].length if 0 in step.transition.finals else episode_statistics.lengths[0]) - 1
    )


# PPO1's and TRPO's. Names in the singular belong to the first environment; `infos` has all.
GENERATOR_VARIABLES: Table = {
    "env": lambda step: step.collector.env,
    "horizon": lambda step: step.collector.rollout_config.horizon,
    "reward_giver": lambda _: None,
    "gail": lambda _: False,
    "step": lambda step: step.collector.episode_statistics.steps - 1,
    **dict.fromkeys(("i", "current_it_len"), lambda step: step.t),
    "action": _actions,
    "clipped_action": lambda step: step.sent,
    "vpred": _values,
    "states": lambda step: None if step.collector.source.state is None else step.collector.source.state.copy(),
    "observation": _observation,
    **dict.fromkeys(("reward", "true_reward"), lambda step: np.float64(step.transition.rewards[0])),
    "done": lambda step: 0 in step.transition.finals,
    "info": lambda step: step.transition.infos[0],
    "infos": lambda step: list(step.transition.infos),
    "maybe_ep_info": lambda step: step.transition.infos[0].get("episode"),
    "episode_start": lambda step: bool(step.collector.segment.starts[step.t, 0]),
    **dict.fromkeys(("cur_ep_ret", "cur_ep_true_ret"), _return_so_far),
    "current_ep_len": _length_so_far,
    **dict.fromkeys(("ep_rets", "ep_true_rets"), lambda step: [one.reward for one in step.collector.segment.episodes]),
    "ep_lens": lambda step: [one.length for one in step.collector.segment.episodes],
    "observations": lambda step: _stored_observations(step, lambda array: _own(step, array)),
    "actions": lambda step: _stored_actions(step, lambda array: _own(step, array)),
    **dict.fromkeys(("rewards", "true_rewards"), lambda step: _own(step, step.collector.rewards_so_far()[..., 0])),
    "vpreds": lambda step: _own(step, step.collector.segment.values[:-1, :, 0]),
    "dones": lambda step: _own(step, step.collector.segment.starts[1:]),
    "episode_starts": lambda step: _own(step, step.collector.segment.starts[:-1]),
}


def _negative_log_probabilities(step: Step, first: int) -> np.ndarray:
    """[steps, N], from the step `first` to this one. NaN if a user's `step` acts, which hides the distribution."""
    segment = step.collector.segment
    steps = slice(first, step.t + 1)
    shape = segment.valid[steps].shape
    if segment.heads.size == 0:
        return np.full(shape, np.nan, np.float32)
    heads, actions = (array[steps].reshape(-1, array.shape[-1]) for array in (segment.heads, segment.actions))
    return -on_host(step.collector.distribution.log_probability(numpy_ops, heads, actions)).reshape(shape)


# PPO2's, for all environments.
RUNNER_VARIABLES: Table = {
    "actions": _actions,
    "clipped_actions": lambda step: step.sent,
    "values": _values,
    "neglogpacs": lambda step: _negative_log_probabilities(step, step.t)[0],
    "obs": lambda step: step.transition.observations,
    "rewards": lambda step: np.asarray(step.transition.rewards),
    "dones": lambda step: step.transition.terminated | step.transition.truncated,
    "infos": lambda step: list(step.transition.infos),
    "info": lambda step: step.transition.infos[-1],
    "maybe_ep_info": lambda step: step.transition.infos[-1].get("episode"),
    "ep_infos": lambda step: [{"r": one.reward, "l": one.length} for one in step.collector.segment.episodes],
    "mb_obs": lambda step: _stored_observations(step, lambda array: array[: step.t + 1]),
    "mb_actions": lambda step: _stored_actions(step, lambda array: array[: step.t + 1]),
    "mb_values": lambda step: step.collector.segment.values[: step.t + 1, :, 0],
    "mb_rewards": lambda step: step.collector.rewards_so_far()[: step.t, :, 0],
    "mb_dones": lambda step: step.collector.segment.starts[: step.t + 1],
    "mb_neglogpacs": lambda step: _negative_log_probabilities(step, 0),
    "mb_states": lambda step: None if step.collector.segment.states is None else step.collector.segment.states[0],
}


def _first_observation(step: Step) -> Observation:
    return _stored_observations(step, lambda array: array[step.t, 0].copy())


# The off-policy algorithms'. Names in the singular belong to the first environment.
REPLAY_VARIABLES: Table = {
    **{name: GENERATOR_VARIABLES[name] for name in ("step", "reward", "done", "info", "infos", "maybe_ep_info")},
    **dict.fromkeys(("_", "total_steps"), GENERATOR_VARIABLES["step"]),
    "rew": GENERATOR_VARIABLES["reward"],
    "obs": _first_observation,
    "new_obs": _observation,
    "action": lambda step: (
        step.sent[0] if step.collector.distribution.mask_size else step.collector.segment.actions[step.t, 0].copy()
    ),
    **dict.fromkeys(("env_action", "unscaled_action"), lambda step: step.sent[0]),
}
