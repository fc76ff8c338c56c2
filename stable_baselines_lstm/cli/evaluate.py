"""Score an agent, with and without its memory.

It plays the same episodes twice, the second time with the memory wiped before every step.
An agent that scores as well that way gains nothing from its memory, though the task may need one.
"""

import argparse
import json
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from .._engine.aliases import Arguments
from . import scoring, staging
from .scoring import Score
from .settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    staging.add_arguments(parser, episodes="the run's eval_episodes, or 10")
    add = parser.add_argument
    add("--video", type=Path, metavar="FILE.mp4", help="film the first episode")
    add("--json", action="store_true", help="print JSON, with every episode's return and length")


def run(arguments: argparse.Namespace) -> None:
    # Environments and their libraries print, and only the result belongs on stdout.
    with redirect_stdout(sys.stderr), staging.staged(arguments, in_workers=True) as (model, path, settings, env):
        score = scoring.score(model, env, settings)
        wiped = scoring.score(model, env, settings, wipe_memory=True) if model.policy.recurrent else None
        if arguments.video is not None:
            scoring.film(model, settings, arguments.video)
    if arguments.json:
        print(json.dumps(_as_json(path, settings, score, wiped, arguments.video)))
        return
    actions = "likeliest" if settings.eval_deterministic else "sampled"
    print(f"{path} on {settings.env}: {settings.eval_episodes} episodes, {actions} actions")
    print(f"  return        {score}  (from {min(score.returns):.4g} to {max(score.returns):.4g})")
    if wiped is not None:
        print(f"  memory wiped  {wiped}  ({_verdict(score, wiped)})")
    if score.success_rate is not None:
        print(f"  success rate  {score.success_rate:.0%}")
    print(f"  length        {np.mean(score.lengths):.1f}")
    if arguments.video is not None:
        print(f"  video         {arguments.video}")


def _verdict(score: Score, wiped: Score) -> str:
    """The episodes are paired, and a loss counts from two standard errors."""
    losses = np.subtract(score.returns, wiped.returns)
    if not losses.any():
        return "no difference: the agent gains nothing from its memory, or has yet to learn to"
    error = losses.std(ddof=1) / math.sqrt(len(losses)) if len(losses) > 1 else math.inf
    return "the agent relies on its memory" if losses.mean() > 2 * error else "no clear loss in these episodes"


def _as_json(path: Path, settings: Settings, score: Score, wiped: Score | None, video: Path | None) -> Arguments:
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
