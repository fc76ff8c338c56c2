"""Score an agent, with and without its memory.

It plays the same episodes twice, the second time with the memory wiped before every step.
An agent that scores as well that way does not use its memory.
"""

import argparse
import json
import math
import sys
from contextlib import closing, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._engine.extras import require
from ..common.vec_env import VecEnv, VecNormalize
from . import flags, loading, scoring
from .mistakes import Mistake, checking
from .scoring import Score
from .settings import Settings, env_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loading.add_arguments(parser)
    add = parser.add_argument
    add("--env", help="an id, module:id or module:factory (the run's)")
    add("--env-kwargs", metavar="TABLE", help="arguments of the environment, such as '{length=20}' (the run's)")
    add("--episodes", type=flags.count(1), metavar="N", help="episodes to play (the run's eval_episodes, or 10)")
    add("--seed", type=flags.count(0), metavar="N", help="chooses the episodes (the run's, or 0)")
    add("--max-length", type=flags.count(1), metavar="N", help="cut episodes here (the time limit, or 10000)")
    add("--deterministic", action=argparse.BooleanOptionalAction, help="take the likeliest actions, or sample them")
    add("--video", type=Path, metavar="FILE.mp4", help="film the first episode")
    add("--json", action="store_true", help="print JSON, with every episode's return and length")


def run(arguments: argparse.Namespace) -> None:
    # Environments and their libraries print, and only the result belongs on stdout.
    with redirect_stdout(sys.stderr):
        model, path, saved = loading.load(arguments.source, arguments.vec_normalize, arguments.allow_pickle)
        settings = _settings(arguments, saved)
        with closing(scoring.make_evaluation_env(settings)) as env:
            with checking(f"{path} cannot play {settings.env}"):
                # A VecNormalize changes the type of an integer space.
                model.set_env(env if model._transform() is None else VecNormalize(env))
            if arguments.video is not None:
                _check_video(arguments.video, env, settings)
            score = scoring.score(model, env, settings)
            wiped = scoring.score(model, env, settings, wipe_memory=True) if model.policy.recurrent else None
            if arguments.video is not None:
                scoring.film(model, env, settings, arguments.video)
    if arguments.json:
        print(json.dumps(_as_json(path, settings, score, wiped, arguments.video)))
        return
    actions = "likeliest" if settings.eval_deterministic else "sampled"
    print(f"{path} on {settings.env}: {settings.eval_episodes} episodes, {actions} actions")
    print(f"  return        {score}  (from {min(score.returns):.4g} to {max(score.returns):.4g})")
    if wiped is not None:
        print(f"  memory wiped  {wiped}  ({_verdict(score, wiped)})")
    print(f"  length        {np.mean(score.lengths):.1f}")
    if arguments.video is not None:
        print(f"  video         {arguments.video}")


def _settings(arguments: argparse.Namespace, saved: Settings | None) -> Settings:
    if saved is None and arguments.env is None:
        raise Mistake(f"{arguments.source} is not in a run's folder, so its environment is unknown; give --env")
    settings = saved or Settings()
    env_kwargs = settings.env_kwargs if arguments.env in (None, settings.env) else {}
    given = {
        "env": arguments.env,
        "env_kwargs": env_kwargs | env_arguments(arguments.env_kwargs),
        "seed": arguments.seed,
        "eval_episodes": arguments.episodes,
        "eval_deterministic": arguments.deterministic,
        "eval_max_length": arguments.max_length,
    }
    return replace(settings, **{name: value for name, value in given.items() if value is not None})


def _check_video(path: Path, env: VecEnv, settings: Settings) -> None:
    if path.suffix.lower() != ".mp4" or path.is_dir():
        raise Mistake(f"--video is {path}; expected the name of a file that ends in .mp4")
    if not scoring.can_be_filmed(env):
        raise Mistake(f'{settings.env} cannot be filmed: "rgb_array" is not among its metadata["render_modes"]')
    with checking():
        require("imageio_ffmpeg", extra="video")
        path.parent.mkdir(parents=True, exist_ok=True)


def _verdict(score: Score, wiped: Score) -> str:
    """The episodes are paired, and a loss counts from two standard errors."""
    losses = np.subtract(score.returns, wiped.returns)
    if not losses.any():
        return "no difference: the agent does not need its memory"
    error = losses.std(ddof=1) / math.sqrt(len(losses)) if len(losses) > 1 else math.inf
    return "the agent relies on its memory" if losses.mean() > 2 * error else "no clear loss in these episodes"


def _as_json(path: Path, settings: Settings, score: Score, wiped: Score | None, video: Path | None) -> dict[str, Any]:
    return {
        "model": str(path),
        "env": settings.env,
        "episodes": settings.eval_episodes,
        "seed": settings.seed,
        "deterministic": settings.eval_deterministic,
        **score.as_json(),
        "memory_wiped": wiped and wiped.as_json(),
        "video": video and str(video),
    }
