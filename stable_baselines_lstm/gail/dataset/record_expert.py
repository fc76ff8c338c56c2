"""Recording an expert's episodes."""

import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from stable_baselines_lstm.gail.dataset._images import ImageFolder, fits_image_file
from stable_baselines_lstm.parallel.launcher import launcher_rank
from stable_baselines_lstm.rollout.environments import Batch, as_batch, instantiate, is_vector
from stable_baselines_lstm.storage.atomic import atomic_write

__all__ = ["generate_expert_traj"]


class _Step(NamedTuple):
    observation: np.ndarray
    action: np.ndarray
    reward: float
    start: bool
    end: bool


def generate_expert_traj(
    model: Any,
    save_path: str | os.PathLike[str] | None = None,
    env: Any = None,
    n_timesteps: int = 0,
    n_episodes: int = 100,
    image_folder: str | os.PathLike[str] = "recorded_images",
) -> dict[str, np.ndarray]:
    """Record whole episodes of an expert for `ExpertDataset`, and close the environment.

    :param model: a model (anything with `predict`), or a function from an observation to an action
    :param save_path: where rank 0 saves the recording; ".npz" is added if it is missing
    :param env: an environment, an id or a vector environment, whose first member is recorded; by default the model's
    :param n_timesteps: how long to train the model first
    :param n_episodes: how many episodes to record
    :param image_folder: the folder, beside `save_path`, that gets one file for each observation that is an image
    :return: `obs`, `actions`, `rewards` and `episode_starts`, a row for each step, and `episode_returns`
    """
    if not (hasattr(model, "predict") or callable(model)):
        raise TypeError(f"got the expert {model!r}; expected a model, or a function from an observation to an action")
    if not isinstance(n_episodes, int | np.integer) or n_episodes < 1:
        raise ValueError(f"got n_episodes={n_episodes!r}; expected an integer of at least 1")
    if env is None and hasattr(model, "get_env"):
        env = model.get_env()
    if env is None:
        raise ValueError("the expert has no environment to play in; pass env=")
    members = [instantiate(member) for member in (env if isinstance(env, list | tuple) else [env])]
    vectorized = len(members) > 1 or is_vector(env)
    batch = as_batch(members[0] if len(members) == 1 else members)
    observation_shape, action_shape = _row_shape(batch.observation_space), _row_shape(batch.action_space)
    if batch.size > 1:
        warnings.warn(f"got {batch.size} environments; only the first one's episodes are recorded", stacklevel=2)

    path = None if save_path is None or launcher_rank() != 0 else os.fspath(save_path)
    images = None
    if path is not None and fits_image_file(batch.observation_space):
        images = ImageFolder(os.path.join(os.path.dirname(path), image_folder))
    if n_timesteps > 0 and hasattr(model, "learn"):
        model.learn(n_timesteps)

    steps, episodes = [], 0
    for step in _play(model, batch, vectorized):
        observation = images.add(step.observation) if images else step.observation.reshape(observation_shape)
        steps.append((observation, step.action.reshape(action_shape), step.reward, step.start))
        episodes += step.end
        if episodes == n_episodes:
            break
    observations, actions, rewards, starts = (np.array(column) for column in zip(*steps, strict=True))
    recording: dict[str, Any] = {
        "actions": actions,
        "obs": observations,
        "rewards": rewards,
        "episode_returns": np.add.reduceat(rewards, np.flatnonzero(starts)),
        "episode_starts": starts,
    }
    if path is not None:
        with atomic_write(path.removesuffix(".npz") + ".npz") as file:
            np.savez(file, **recording)
    for member in members:
        if hasattr(member, "close"):
            member.close()
    return recording


def _row_shape(space: Space) -> tuple[int, ...]:
    if space.shape is None:
        raise ValueError(f"cannot record the space {space}; expected Box, Discrete, MultiDiscrete or MultiBinary")
    return space.shape or (1,)


def _play(expert: Any, batch: Batch, vectorized: bool) -> Iterator[_Step]:
    """The first environment's steps, without end. The expert sees a batch only if the user gave one."""
    observations, state, starts = batch.reset(), None, np.ones(batch.size, bool)
    while True:
        # Copies, as an environment may reuse its buffers and an expert may change its argument.
        observation = np.array(observations[0], batch.observation_space.dtype)
        seen = observations if vectorized else observations[0]
        if hasattr(expert, "predict"):
            chosen, state = expert.predict(seen, state, starts)
        else:
            chosen = expert(seen)
        actions: Any = chosen if vectorized else [chosen]
        action = np.array(actions[0])
        transition = batch.step(actions)
        ends = transition.terminated | transition.truncated
        idle = np.zeros(batch.size, bool) if transition.idle is None else transition.idle
        if not idle[0]:
            yield _Step(observation, action, float(transition.rewards[0]), bool(starts[0]), bool(ends[0]))
        observations, starts = transition.observations, ends | idle
