"""What a callback finds in `locals` at each step: the variables of upstream's two rollout loops."""

from typing import Any

import numpy as np

from ..network import numpy_ops
from ..network.definition import Decision
from ..network.leaves import unflatten
from ..rollout.collector import Collector
from ..rollout.environments import Transition


def generator_locals(
    collector: Collector, t: int, decision: Decision, sent: np.ndarray, transition: Transition
) -> dict[str, Any]:
    """PPO1's and TRPO's. Names in the singular belong to the first environment; `infos` has all."""
    segment, space, tally = collector.segment, collector.batch.observation_space, collector.tally
    first: Any = 0 if collector.batch.size == 1 else slice(None)
    done, reward = 0 in transition.finals, transition.rewards[0]
    # Upstream's loop calls back before it resets, so at an end these are the last observation and the whole episode.
    seen = transition.observations if transition.finals.get(0) is None else transition.finals[0]
    returns = [episode.reward for episode in segment.episodes]
    return {
        "env": collector.env,
        "horizon": collector.plan.horizon,
        "reward_giver": None,
        "gail": False,
        "step": tally.steps - 1,
        "i": t,
        "current_it_len": t,
        "action": collector.distribution.to_space(decision.actions),
        "clipped_action": sent,
        "vpred": segment.values[t, :, 0],
        "states": None if decision.state is None else decision.state.copy(),
        "observation": unflatten(space, {leaf.name: leaf.pick(seen)[0] for leaf in collector.leaves}),
        "reward": reward,
        "true_reward": reward,
        "done": done,
        "info": transition.infos[0],
        "infos": transition.infos,
        "episode_start": bool(segment.starts[t, 0]),
        "cur_ep_ret": (tally.latest[0].reward if done else tally.returns[0]) - reward,
        "cur_ep_true_ret": (tally.latest[0].reward if done else tally.returns[0]) - reward,
        "current_ep_len": int(tally.latest[0].length if done else tally.lengths[0]) - 1,
        "ep_rets": returns,
        "ep_true_rets": returns,
        "ep_lens": [episode.length for episode in segment.episodes],
        "observations": unflatten(space, {name: array[:, first] for name, array in segment.observations.items()}),
        "actions": segment.actions[:, first].reshape(*segment.valid[:, first].shape, *sent.shape[1:]),
        "rewards": segment.rewards[:, first, 0],
        "true_rewards": segment.rewards[:, first, 0],
        "vpreds": segment.values[:-1, first, 0],
        "dones": segment.starts[1:, first],
        "episode_starts": segment.starts[:-1, first],
    }


def runner_locals(
    collector: Collector, t: int, decision: Decision, sent: np.ndarray, transition: Transition
) -> dict[str, Any]:
    """PPO2's, for all environments."""
    segment, distribution, so_far = collector.segment, collector.distribution, slice(t + 1)
    has_head = decision.head.size > 0
    observations = {name: array[so_far] for name, array in segment.observations.items()}
    return {
        "actions": distribution.to_space(decision.actions),
        "clipped_actions": sent,
        "values": segment.values[t, :, 0],
        "neglogpacs": -distribution.log_probability(numpy_ops, decision.head, decision.actions) if has_head else None,
        "obs": transition.observations,
        "rewards": transition.rewards,
        "dones": transition.terminated | transition.truncated,
        "infos": transition.infos,
        "ep_infos": [{"r": episode.reward, "l": episode.length} for episode in segment.episodes],
        "mb_obs": unflatten(collector.batch.observation_space, observations),
        "mb_actions": segment.actions[so_far].reshape(t + 1, *sent.shape),
        "mb_values": segment.values[so_far, :, 0],
        "mb_rewards": segment.rewards[:t, :, 0],
        "mb_dones": segment.starts[so_far],
        "mb_neglogpacs": _NegativeLogProbabilities(collector, t + 1),
        "mb_states": None if segment.states is None else segment.states[0],
    }


class _NegativeLogProbabilities:
    """Upstream's list with one array per step so far, computed only if someone looks."""

    def __init__(self, collector: Collector, steps: int) -> None:
        self._segment, self._distribution, self._steps = collector.segment, collector.distribution, range(steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[t] for t in self._steps[index]]
        t = self._steps[index]
        return -self._distribution.log_probability(numpy_ops, self._segment.heads[t], self._segment.actions[t])
