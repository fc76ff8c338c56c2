"""From a user's observations to actions and probabilities, for `predict` and its relatives."""

from collections.abc import Callable, Mapping
from math import isnan
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from .._engine import numpy_ops
from .._engine.aliases import Action, Observation
from .._engine.envs.gym_compat import is_reset_pair
from .._engine.games.table import unmasked
from .._engine.network.action_masks import ALL_LEGAL, masks_in
from .._engine.network.actions import clipped
from .._engine.network.leaves import ACTION_MASK, is_goal_space, split_goals, unflatten
from .._engine.network.normalization import Rows
from .._engine.ops import on_host
from .._engine.trees import mapped, rows_of
from ._tower_policies import TowerPolicy
from .policies import ActionMasks, ActorCriticPolicy, Probabilities, StepOutput


class Query(NamedTuple):
    """A user's observation as a checked batch."""

    arrays: Rows  # [N, ...], by leaf
    is_batched: bool  # whether it came as a batch
    action_masks: ActionMasks | None  # those that were given, or else the observation's own

    @property
    def size(self) -> int:
        return len(next(iter(self.arrays.values())))


def query_of(
    policy: ActorCriticPolicy, observation: Observation, action_masks: ActionMasks | None, is_raw: bool = False
) -> Query:
    """With `is_raw`, no VecNormalize has changed an "action_mask" in the observation."""
    if not isinstance(observation, Mapping) or observation.get(ACTION_MASK) is None:
        return Query(*_as_rows(policy, observation), action_masks)
    bound = policy.bound_network
    space = bound.network.architecture.observation_space
    is_whole = isinstance(space, spaces.Dict) and space.keys() <= observation.keys()
    query = Query(*_as_rows(policy, observation if is_whole else unmasked(observation)[0]), action_masks)
    is_input = isinstance(space, spaces.Dict) and ACTION_MASK in space.spaces
    is_read = bound.transform.reads_masks or not is_input or (is_raw and bound.transform.needs_masks)
    if action_masks is None and is_read and bound.network.distribution.mask_size:
        return query._replace(action_masks=masks_in(observation, query.size, policy.ac_space))
    return query


def predict(
    policy: ActorCriticPolicy,
    own_step: Callable[..., StepOutput] | None,
    query: Query,
    state: np.ndarray | None,
    mask: ArrayLike | None,
    deterministic: bool,
    previous_reward: ArrayLike | None,
) -> tuple[Action, np.ndarray | None]:
    """`own_step` is the model's `step`, if a user has overridden that or the policy's."""
    arrays, is_batched, action_masks = query
    bound = policy.bound_network
    if action_masks is None and bound.transform.needs_masks:
        raise ValueError(
            "action masks limited this model's training, so nothing has taught it to avoid illegal actions; pass "
            f"the environment's as action_masks=, or action_masks={ALL_LEGAL!r} if all are legal now"
        )
    if isinstance(action_masks, str) and action_masks == ALL_LEGAL:
        action_masks = None
    if own_step is None:
        decision = policy._decide_rows(arrays, state, mask, action_masks, not deterministic, previous_reward)
        if isnan(np.vdot(decision.head, decision.head)):  # the first of NaN logits would pass for a choice
            raise ValueError(_cause_of_nan(arrays if state is None else {**arrays, "state": state}))
        actions = bound.network.distribution.to_space(decision.actions)
        state = decision.state if decision.state.shape[1] else None
    else:
        options = given_options(action_masks=action_masks, previous_reward=previous_reward)
        actions, _, state, _ = own_step(*_arguments(policy, query, state, mask), deterministic, **options)
        actions = mapped(lambda _, part: np.asarray(part), policy.ac_space, actions)
    actions = clipped(policy.ac_space, actions)
    return actions if is_batched else rows_of(actions, 0), state


def distribution(
    policy: ActorCriticPolicy,
    proba_step: Callable[..., Probabilities],
    query: Query,
    state: np.ndarray | None,
    mask: ArrayLike | None,
    previous_reward: ArrayLike | None,
) -> Probabilities:
    options = given_options(action_masks=query.action_masks, previous_reward=previous_reward)
    result = proba_step(*_arguments(policy, query, state, mask), **options)
    if query.is_batched:
        return result
    return mapped(lambda own: [part[0] for part in own] if isinstance(own, list) else own[0], result)


def log_probability(
    policy: ActorCriticPolicy,
    query: Query,
    state: np.ndarray | None,
    mask: ArrayLike | None,
    actions: ArrayLike,
    previous_reward: ArrayLike | None,
) -> np.ndarray:
    distribution = policy.bound_network.network.distribution
    taken = distribution.from_space(actions)
    if len(taken) not in (1, query.size):
        raise ValueError(f"got {len(taken)} actions; expected one for each of the {query.size} observations")
    taken = np.broadcast_to(taken, (query.size, taken.shape[1]))
    head = policy._decide_rows(query.arrays, state, mask, query.action_masks, False, previous_reward, taken).head
    result = on_host(distribution.log_probability(numpy_ops, head, taken))[:, None]
    return result if query.is_batched else result[0]


def given_options(**options: object) -> dict[str, object]:
    """Those that are not None. A user's own `step` or `predict` may know none of them."""
    return {name: value for name, value in options.items() if value is not None}


def _arguments(
    policy: ActorCriticPolicy, query: Query, state: np.ndarray | None, mask: ArrayLike | None
) -> tuple[Observation, np.ndarray | None, ArrayLike | None]:
    """The first three of `step`."""
    batch = unflatten(policy.bound_network.network.architecture.observation_space, query.arrays)
    return batch, *policy._memory(state, mask, query.size)


def _as_rows(policy: ActorCriticPolicy, observation: Observation) -> tuple[Rows, bool]:
    network = policy.bound_network.network
    space = network.architecture.observation_space
    if isinstance(policy, TowerPolicy) and not isinstance(observation, Mapping | tuple) and is_goal_space(space, True):
        observation = split_goals(space, np.asarray(observation))  # from a HERGoalEnvWrapper
    if is_reset_pair(observation, space):
        raise ValueError(
            "got the pair (observation, info) that reset() returns; expected the observation alone: "
            "observation, info = env.reset()"
        )
    return network.rows_of(observation)


def _cause_of_nan(inputs: Rows) -> str:
    for name, array in inputs.items():
        if (bad := np.extract(~np.isfinite(array), array)).size:
            return f"{name} holds {bad[0]}; expected finite numbers"
    return "the policy's output is nan; the observation is too large for float32, or the weights are not finite"
