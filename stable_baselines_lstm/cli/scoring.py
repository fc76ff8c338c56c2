"""Playing a saved model: its score, and a video."""

import math
import shutil
import tempfile
import warnings
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from .. import logger
from .._engine.aliases import Action, Agent, Arguments, Env, Observation
from .._engine.envs.gym_compat import split_step
from .._engine.extras import require
from .._engine.rollout.episodes import mean_of_info
from .._engine.storage.atomic import atomic_write
from ..common.evaluation import _play as play_episodes
from ..common.misc_util import set_global_seeds
from ..common.vec_env import VecEnv, VecVideoRecorder
from . import environments
from .errors import UsageError, checking
from .settings import Settings

# A deterministic agent can walk into a wall for ever.
_LENGTH_WITHOUT_A_TIME_LIMIT = 10_000
_EVALUATIONS = 10
_SELECTION_SEED_OFFSET = 1_000_003


@dataclass(frozen=True)
class Score:
    returns: list[float]
    lengths: list[int]
    success_rate: float | None = None  # if the environment's info has "is_success"

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))

    def __str__(self) -> str:
        return f"{_rounded(self.mean)} +/- {_rounded(self.std)}"

    def as_json(self) -> Arguments:
        finite = [value if math.isfinite(value) else None for value in (self.mean, self.std, *self.returns)]
        summary = {"mean": finite[0], "std": finite[1], "mean_length": float(np.mean(self.lengths))}
        return {**summary, "success_rate": self.success_rate, "returns": finite[2:], "lengths": self.lengths}


def make_evaluation_env(settings: Settings, in_workers: bool = False) -> VecEnv:
    """With raw observations and rewards, and episodes that end.

    It is one environment, unless it may be `in_workers` and training has some.
    """
    own = settings.for_evaluation()
    has_workers = in_workers and settings.subprocesses
    own = replace(own, envs=min(own.envs, own.eval_episodes)) if has_workers else environments.alone(own)
    if environments.is_compiled(own):
        limit = own.eval_max_length or own.env_kwargs.get("max_episode_steps") or _LENGTH_WITHOUT_A_TIME_LIMIT
        own = replace(own, env_kwargs=own.env_kwargs | {"max_episode_steps": limit})
    elif own.eval_max_length is not None and not environments.is_single(own):
        raise UsageError("a game is played to its end; leave out eval_max_length")
    return environments.make_raw_env(own, outermost=[partial(_Ending, limit=settings.eval_max_length)])


def score(model: Agent, env: VecEnv, settings: Settings, wipe_memory: bool = False) -> Score:
    """The same settings give the same episodes, so that two scores differ only by what the agents did."""
    return _play(model, env, settings, settings.eval_episodes, wipe_memory)


def can_be_filmed(env: VecEnv) -> bool:
    return "rgb_array" in (env.metadata.get("render_modes") or env.metadata.get("render.modes") or ())


def film(model: Agent, settings: Settings, path: Path, episodes: int = 1) -> Score:
    """The first of the episodes that `score` plays."""
    with (
        closing(make_evaluation_env(settings)) as env,
        atomic_write(path) as file,
        tempfile.TemporaryDirectory() as folder,
        logger.ScopedConfigure(folder, []),
    ):
        # The picture after the last step is already of the next episode.
        length = sum(_play(model, env, settings, episodes).lengths) - 1
        recorder = VecVideoRecorder(env, folder, lambda _step: False, video_length=length)
        filmed = _play(model, recorder, settings, episodes)
        recorder.close_video_recorder()
        with next(Path(folder).glob("*.mp4")).open("rb") as video:
            shutil.copyfileobj(video, file)
    return filmed


def check_video(path: Path, env: VecEnv, settings: Settings) -> None:
    if path.suffix.lower() != ".mp4" or path.is_dir():
        raise UsageError(f"--video is {path}; expected the name of a file that ends in .mp4")
    if not can_be_filmed(env):
        raise UsageError(f'{settings.env} cannot be filmed: "rgb_array" is not among its metadata["render_modes"]')
    with checking():
        require("imageio_ffmpeg", extra="video")
        path.parent.mkdir(parents=True, exist_ok=True)


def selection_callback(kind: Any, settings: Settings, env: VecEnv, ranks: int = 1, **options: object) -> object:
    """An EvalCallback for evaluations during training, which do not see the episodes that `score` plays."""
    env.seed(settings.seed + _SELECTION_SEED_OFFSET)
    every = settings.eval_every or settings.steps // _EVALUATIONS
    return kind(
        env,
        n_eval_episodes=settings.eval_episodes,
        eval_freq=max(every // (settings.envs * ranks), 1),
        deterministic=settings.eval_deterministic,
        verbose=settings.arguments.get("verbose", 0),
        **options,
    )


def _play(model: Agent, env: VecEnv, settings: Settings, episodes: int, wipe_memory: bool = False) -> Score:
    model.set_random_seed(settings.seed)
    set_global_seeds(settings.seed)
    env.seed(settings.seed)
    player = _WithoutMemory(model) if wipe_memory else model
    played = play_episodes(player, env, episodes, settings.eval_deterministic)
    return Score([one.reward for one in played], [one.length for one in played], mean_of_info(played, "is_success"))


def _rounded(value: float) -> str:
    return f"{value:.2f}" if abs(value) >= 1 or value == 0 else f"{value:#.3g}"


class _WithoutMemory:
    """A model whose memory is wiped before every step."""

    def __init__(self, model: Agent) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, observations: Observation, state: np.ndarray | None, **options: object) -> Action:
        return self._model.predict(observations, np.zeros_like(state), **options)


class _Ending(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Unlike gymnasium's TimeLimit, this takes old gym's steps too, and warns of a cut that nobody asked for."""

    def __init__(self, env: Env, limit: int | None) -> None:
        super().__init__(env)
        self._is_asked_for = limit is not None
        self._length = 0
        has_own = getattr(env.spec, "max_episode_steps", None) is not None
        self._limit = limit or (math.inf if has_own else _LENGTH_WITHOUT_A_TIME_LIMIT)

    def reset(self, **kwargs: Any) -> Observation:
        self._length = 0
        return self.env.reset(**kwargs)

    def step(self, action: Action) -> Any:
        observation, reward, terminated, truncated, info = split_step(self.env.step(action))
        self._length += 1
        if self._length >= self._limit and not (terminated or truncated):
            truncated = True
            if not self._is_asked_for:
                self._is_asked_for = True
                warnings.warn(f"evaluation cuts episodes at {self._limit:,} steps; see eval_max_length", stacklevel=1)
        return observation, reward, terminated, truncated, info
