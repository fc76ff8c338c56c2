"""Recording an expert's episodes."""

import inspect
import os
import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._engine.aliases import Action, Agent, Env, Info, Observation
from ..._engine.envs.batch import Masks
from ..._engine.envs.transition import TERMINAL_MASK
from ..._engine.imitation.episodes import Episodes
from ..._engine.network import entities
from ..._engine.network.action_masks import legal_row, recorded
from ..._engine.network.actions import for_any_mask
from ..._engine.network.leaves import leaves_of
from ..._engine.parallel.launcher import launcher_rank
from ..._engine.rollout.player import Player
from ..._engine.rollout.playing import PlayedStep, PlayEnvs
from ..._engine.storage.atomic import atomic_write
from ..._engine.trees import mapped, rows_of
from ._arrays import arrays_of, flat_actions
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
    :return: the arrays that the manual's page on file formats lists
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
    recorder = _Recorder(envs)
    if batch.size > 1:
        warnings.warn(f"got {batch.size} environments; only the first one's episodes are recorded", stacklevel=2)

    path = None if save_path is None or launcher_rank() != 0 else os.fspath(save_path)
    if path is not None and fits_image_file(batch.observation_space):
        recorder.images = ImageFolder(os.path.join(os.path.dirname(path), image_folder))
    if n_timesteps > 0 and hasattr(model, "learn"):
        model.learn(n_timesteps)

    player = Player(model, envs) if hasattr(model, "policy_pi") else _ForeignPlayer(model, envs)
    with player.playing():
        for step in chain.from_iterable(envs.play(player.act, [n_episodes] + [0] * (batch.size - 1))):
            recorder.add(step)
            if len(recorder.finals) == n_episodes:
                break  # which a Monitor's episodes, of several lives each, would not be yet

    recording = recorder.arrays()
    if path is not None:
        with atomic_write(path.removesuffix(".npz") + ".npz") as file:
            np.savez(file, **recording)
    for member in envs.env if envs.is_list else [envs.env]:
        if hasattr(member, "close"):
            member.close()
    return recording


class _Recorder:
    """The first environment's steps."""

    def __init__(self, envs: PlayEnvs) -> None:
        self._envs = envs
        self._leaves = leaves_of(envs.environments.observation_space)
        self._distribution = for_any_mask(envs.environments.action_space)
        self.images: ImageFolder | None = None
        self._steps: list[dict[str, Any]] = []
        self.finals: list[dict[str, Any]] = []

    def add(self, step: PlayedStep) -> None:
        transition = step.transition
        observation = self._rows(step.observation)
        self._steps.append(
            {
                "observations": {"observation": self.images.add(observation["observation"])}
                if self.images
                else observation,
                "actions": mapped(np.atleast_1d, rows_of(step.actions, 0)),
                "starts": step.is_start,
                "rewards": step.reward,
                "terminated": transition.terminated[0],
                "valid": bool(np.all(transition.infos[0].get("loss_mask", True))),
                "legal": self._legal(step.action_mask),
            }
        )
        if 0 in transition.finals:
            final = self._envs.raw_final(transition, 0)
            known = observation if final is None else self._rows(rows_of(final, 0))
            legal = self._steps[-1]["legal"]
            with suppress(KeyError, ValueError):  # a mask that leaves no action says only that the episode is over
                legal = self._legal(self._final_mask(transition.infos[0]))
            # After a true end nothing checks the observation, and nothing is learned from it.
            self.finals.append({"observations": mapped(np.nan_to_num, known), "legal": legal})

    def arrays(self) -> dict[str, Any]:
        steps, finals = map(self._columns, (self._steps, self.finals))
        has_masks = not steps["legal"].all()
        episodes = Episodes(
            source="",
            observations=steps["observations"],
            actions=flat_actions(steps["actions"]),
            starts=steps["starts"],
            rewards=steps["rewards"],
            terminated=steps["terminated"],
            legal=recorded(self._distribution, steps["legal"]) if has_masks else None,
            valid=None if steps["valid"].all() else steps["valid"],
            final_observations=finals["observations"],
            final_legal=recorded(self._distribution, finals["legal"]) if has_masks else None,
        )
        return arrays_of(episodes) | {
            "episode_returns": np.add.reduceat(steps["rewards"], np.flatnonzero(steps["starts"]))
        }

    def _columns(self, records: list[dict[str, Any]]) -> dict[str, Any]:
        """Lists of entities are padded to the longest."""
        lists = [
            (leaf, [one["observations"].pop(leaf.name) for one in records]) for leaf in self._leaves if leaf.is_list
        ]
        columns = mapped(lambda *rows: np.array(rows), *records)
        for leaf, rows in lists:
            columns["observations"][leaf.name] = entities.padded(leaf.space, rows, max(1, *map(len, rows)), leaf.name)
        return columns

    def _rows(self, observation: Observation) -> dict[str, np.ndarray]:
        """In their spaces' types, unless a VecNormalize has changed those."""
        is_normalized = self._envs.environments.normalizers is not None
        rows = {
            leaf.name: np.array(leaf.pick(observation), None if is_normalized else leaf.space.dtype)
            for leaf in self._leaves
        }
        return rows | {
            leaf.name: rows[leaf.name].reshape(leaf.shape or (1,)) for leaf in self._leaves if not leaf.is_list
        }

    def _final_mask(self, info: Info) -> ArrayLike | None:
        """A lone environment has not been reset yet."""
        return (self._envs.environments.action_masks() or [None])[0] if self._envs.is_single else info[TERMINAL_MASK]

    def _legal(self, mask: ArrayLike | None) -> np.ndarray:
        return (
            np.ones(self._distribution.mask_size, bool) if mask is None else legal_row(self._distribution, mask).copy()
        )


class _ForeignPlayer:
    """An expert that is not one of our models. It sees a batch only if the user gave one."""

    def __init__(self, expert: Agent, envs: PlayEnvs) -> None:
        self._expert = expert
        self._envs = envs
        self._state = None

    def act(self, observations: Observation, starts: np.ndarray, action_masks: Masks | None) -> Action:
        seen = rows_of(observations, 0) if self._envs.is_single else observations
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
