"""Watch an agent, in a window or in a video.

Closing the window, or Ctrl-C, ends it.
"""

import argparse
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._engine.aliases import Action, Observation
from .._engine.extras import require
from ..common.vec_env import VecEnv, VecEnvWrapper
from ..common.vec_env._rendering import show
from . import flags, scoring, staging
from .errors import UsageError, checking

_USUAL_FRAME_RATE = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    staging.add_arguments(parser, episodes="3")
    parser.add_argument("--video", type=Path, metavar="FILE.mp4", help="film the episodes, and open no window")
    parser.add_argument("--fps", type=flags.count(1), metavar="N", help="the window's steps a second (the task's own)")
    parser.set_defaults(episodes=3)


def run(arguments: argparse.Namespace) -> None:
    with staging.staged(arguments) as (model, _, settings, env), suppress(_Closed):
        if arguments.video is not None:
            score = scoring.film(model, settings, arguments.video, settings.eval_episodes)
        elif scoring.can_be_filmed(env):
            score = scoring.score(model, _Window(env, settings.env, arguments.fps), settings)
        else:
            raise UsageError(f'{settings.env} cannot be shown: "rgb_array" is not among its metadata["render_modes"]')
        for number, (paid, length) in enumerate(zip(score.returns, score.lengths, strict=True), start=1):
            print(f"Episode {number}: return {paid:.4g} in {length:,} steps")
        if arguments.video is not None:
            print(f"Wrote {arguments.video}")


class _Closed(Exception):
    """The user has closed the window."""


class _Window(VecEnvWrapper):
    """Shows the environment before each step."""

    def __init__(self, venv: VecEnv, title: str, rate: int | None) -> None:
        super().__init__(venv)
        with checking():
            self._pygame = pygame = require("pygame", extra="video")
        with suppress(pygame.error):
            pygame.display.init()
        # With no display, SDL quietly draws to nowhere.
        is_hidden = not pygame.display.get_init() or pygame.display.get_driver() in ("offscreen", "dummy")
        if is_hidden and not os.environ.get("SDL_VIDEODRIVER"):
            raise UsageError("there is no display to open a window on; give --video FILE.mp4")
        pygame.display.set_caption(title)
        self._clock = pygame.time.Clock()
        self._rate = rate or venv.metadata.get("render_fps") or _USUAL_FRAME_RATE

    def reset(self) -> Observation:
        return self.venv.reset()

    def step_async(self, actions: Action) -> None:
        show(self.venv.get_images()[0])
        if self._pygame.event.get(self._pygame.QUIT):
            raise _Closed
        self._clock.tick(self._rate)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        return self.venv.step_wait()
