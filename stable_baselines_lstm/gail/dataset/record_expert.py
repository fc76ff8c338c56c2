"""Recording an expert's episodes."""

import inspect
import os
import warnings
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import Space

from ..._engine.aliases import Action, Agent, Env, Observation
from ..._engine.envs.batch import Masks
from ..._engine.parallel.launcher import launcher_rank
from ..._engine.rollout.player import Player
from ..._engine.rollout.playing import PlayEnvs
from ..._engine.storage.atomic import atomic_write
from ._images import ImageFolder, fits_image_file

__all__ = ["generate_expert_traj"]


def generate_expert_traj(
    model: Agent,
    save_path: str | os.PathLike[str] | None = None,
    env: Env = None,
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
    envs = PlayEnvs(env[0] if isinstance(env, list | tuple) and len(env) == 1 else env)
    batch = envs.environments
    observation_shape = _row_shape(batch.observation_space)
    action_shape = _row_shape(batch.action_space)
    if batch.size > 1:
        warnings.warn(f"got {batch.size} environments; only the first one's episodes are recorded", stacklevel=2)

    path = None if save_path is None or launcher_rank() != 0 else os.fspath(save_path)
    images = None
    if path is not None and fits_image_file(batch.observation_space):
        images = ImageFolder(os.path.join(os.path.dirname(path), image_folder))
    if n_timesteps > 0 and hasattr(model, "learn"):
        model.learn(n_timesteps)

    steps = []
    episodes = 0
    player = Player(model, envs) if hasattr(model, "policy_pi") else _ForeignPlayer(model, envs)
    with player.playing():
        for step in chain.from_iterable(envs.play(player.act, [n_episodes] + [0] * (batch.size - 1))):
            seen = np.asarray(step.observation)
            transition = step.transition
            seen = seen if batch.normalizers is not None else seen.astype(batch.observation_space.dtype)
            observation = images.add(seen) if images else seen.reshape(observation_shape)
            steps.append((observation, step.actions[0].reshape(action_shape), step.reward, step.is_start))
            if (episodes := episodes + (transition.terminated[0] | transition.truncated[0])) == n_episodes:
                break  # which a Monitor's episodes, of several lives each, would not be yet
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
    for member in envs.env if envs.is_list else [envs.env]:
        if hasattr(member, "close"):
            member.close()
    return recording


class _ForeignPlayer:
    """An expert that is not one of our models. It sees a batch only if the user gave one."""

    def __init__(self, expert: Agent, envs: PlayEnvs) -> None:
        self._expert = expert
        self._envs = envs
        self._state = None

    def act(self, observations: Observation, starts: np.ndarray, action_masks: Masks | None) -> Action:
        seen = observations[0] if self._envs.is_single else observations
        if hasattr(self._expert, "predict"):
            chosen, self._state = self._expert.predict(seen, self._state, starts, **self._options(action_masks))
        else:
            chosen = self._expert(seen)
        return [chosen] if self._envs.is_single else chosen

    def playing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _options(self, action_masks: Masks | None) -> dict[str, object]:
        options: dict[str, object] = (
            {"previous_reward": self._envs.rewards} if getattr(self._expert, "takes_previous_reward", False) else {}
        )
        if action_masks is not None and "action_masks" in inspect.signature(self._expert.predict).parameters:
            options["action_masks"] = action_masks[0] if self._envs.is_single else action_masks
        return options


def _row_shape(space: Space) -> tuple[int, ...]:
    if space.shape is None:
        raise ValueError(
            f"cannot record the space {space}; expected Box, Discrete, MultiDiscrete or MultiBinary. "
            "gymnasium.wrappers.FlattenObservation makes a Box of any observation"
        )
    return space.shape or (1,)
