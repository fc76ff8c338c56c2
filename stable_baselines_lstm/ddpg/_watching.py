"""DDPG's `render` and `eval_env`."""

from itertools import islice

import numpy as np

from .. import logger
from .._engine.aliases import Agent
from .._engine.rollout.player import Player
from .._engine.rollout.playing import PlayEnvs
from ..common.callbacks import BaseCallback


class Watching(BaseCallback):
    def _on_training_start(self) -> None:
        model: Agent = self.model
        if model.eval_env is not None:
            self._envs = PlayEnvs(model.eval_env)
            self._player = Player(model, self._envs, deterministic=True)
            self._steps = self._envs.play(self._player.act, [2**62] * self._envs.environments.size)

    def _on_step(self) -> bool:
        if self.model.render:
            self.training_env.render()
        return True

    def _on_rollout_end(self) -> None:
        model: Agent = self.model
        if model.eval_env is None:
            return
        with self._player.playing():
            for _ in islice(self._steps, model.nb_eval_steps):
                if model.render_eval:
                    self._envs.env.render()
        del self._envs.episodes[:-100]
        if self._envs.episodes:
            logger.logkv("eval/return", self._envs.episodes[-1].reward)
            logger.logkv("eval/return_history", np.mean([episode.reward for episode in self._envs.episodes]))
