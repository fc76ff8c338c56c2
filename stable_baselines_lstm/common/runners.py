"""Upstream's face of the collector."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._engine import checks
from .._engine.aliases import Agent, Env
from .._engine.envs.environments import as_environments
from .._engine.network.leaves import unflatten
from .._engine.parallel.errors import NonFiniteError
from .._engine.rollout.action_sources import StepMethodSource
from .._engine.rollout.collector import Collector, RolloutConfig
from .._engine.rollout.segment import Segment
from .._engine.rollout.streams import Streams
from .._engine.trees import mapped
from .._engine.unsupported import missing_names
from ._step_locals import GENERATOR_VARIABLES, Step
from .callbacks import BaseCallback, _goes_on

__all__ = ["traj_segment_generator"]

__getattr__ = missing_names(__name__)


def traj_segment_generator(
    policy: Agent,
    env: Env,
    horizon: int,
    reward_giver: object = None,
    gail: bool = False,
    callback: BaseCallback | None = None,
) -> Iterator[dict[str, Any]]:
    """Rollouts of `horizon` steps, without end, through `policy.step(obs, state, mask)`.

    Each is a dict of new arrays, [horizon, ...] for one environment and [horizon, n, ...] for several. Beside
    upstream's keys it has `states` (the memory before each step; None without memory), `masks` (the same as
    `episode_starts`), `valid`, `truncated`, and `final_vpred` (the value of the last observation where `truncated`).
    """
    if gail or reward_giver is not None:
        raise NotImplementedError(
            "the generator gives the environment's rewards; use GAIL, or its reward_giver on the segments"
        )
    batch = as_environments(env)
    state = policy.initial_state
    if state is not None and len(state) != batch.size:
        state = np.repeat(state[:1], batch.size, axis=0)
    source = StepMethodSource(policy, state, batch.observation_space, batch.action_space)
    rollout_config = RolloutConfig(
        checks.count("horizon", horizon), sequence_length=1, streams=Streams(None, gamma=1.0)
    )
    return _segments(Collector(env, batch, source, rollout_config), policy, callback)


def _segments(collector: Collector, policy: Agent, callback: BaseCallback | None) -> Iterator[dict[str, object]]:
    going_on = True

    def on_step(*step: Any) -> bool:
        nonlocal going_on
        if callback is not None:
            variables = {name: read(Step(collector, *step)) for name, read in GENERATOR_VARIABLES.items()}
            callback.update_locals({"policy": policy, "callback": callback, **variables})
            going_on = _goes_on(callback.on_step())
        return going_on

    while going_on:
        if callback is not None:
            callback.on_rollout_start()
        collector.collect(None, on_step)
        if collector.fault is not None:
            source, value, step, environment = collector.fault
            raise NonFiniteError(f"{source} is {value} {collector.describe_step(step or 0, environment or 0)}")
        if callback is not None and going_on:
            callback.on_rollout_end()
        taken = collector.steps_taken * collector.batch.size
        yield {
            **_as_upstream_segment(collector, collector.copy_for_user()),
            "total_timestep": taken,
            "continue_training": going_on,
        }


def _as_upstream_segment(collector: Collector, segment: Segment) -> dict[str, object]:
    batch = collector.batch

    def squeezed(array: Any) -> Any:
        return array[:, 0] if batch.size == 1 and array is not None else array

    per_step = {
        "rewards": segment.rewards[..., 0],
        "true_rewards": segment.rewards[..., 0].copy(),
        "vpred": segment.values[:-1, :, 0],
        "dones": segment.terminated | segment.truncated,
        "episode_starts": segment.starts[:-1],
        "masks": segment.starts[:-1],
        "states": segment.states,
        "valid": segment.valid,
        "truncated": segment.truncated,
        "final_vpred": segment.final_values[..., 0],
    }
    returns = [episode.reward for episode in segment.episodes]
    return {
        **{key: squeezed(array) for key, array in per_step.items()},
        "actions": mapped(squeezed, collector.actions_in_space(segment.actions)),
        "observations": unflatten(collector.space, {k: squeezed(v) for k, v in segment.observations.items()}),
        "nextvpred": squeezed(segment.values[-1:, :, 0] * ~segment.starts[-1:])[0],
        "ep_rets": returns,
        "ep_true_rets": list(returns),
        "ep_lens": [episode.length for episode in segment.episodes],
        "total_timestep": segment.valid.size,
    }
