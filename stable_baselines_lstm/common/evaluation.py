"""Scoring a policy by playing whole episodes."""

import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from .._engine import checks
from .._engine.aliases import Agent, Env
from .._engine.envs.batch import workers_of
from .._engine.envs.gym_compat import is_vector
from .._engine.rollout.own_pace import OwnPace
from .._engine.rollout.player import Player
from .._engine.rollout.playing import PlayedStep, PlayEnvs
from .._engine.rollout.segment import Episode
from .._engine.trees import rows_of
from .vec_env._rendering import render as render_one

__all__ = ["evaluate_policy"]

_StepCallback = Callable[[dict[str, Any], dict[str, Any]], Any]


def evaluate_policy(
    model: Agent,
    env: Env,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: _StepCallback | None = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
    *,
    seed: int | None = None,
) -> tuple[Any, Any]:
    """Play `n_eval_episodes` episodes, and return the mean and standard deviation of their returns.

    A recurrent policy's memory is carried through each episode and cleared between them. Action masks are obeyed.
    The model is shown observations as it was in training, with or without a VecNormalize around `env`, and returns are
    never a VecNormalize's scaled ones. Under a Monitor the episodes are the Monitor's: whole games and
    true scores, whatever the wrappers around it make of lives and rewards.

    :param model: anything with a `predict` method
    :param env: one environment or many, of any kind; the episodes are shared evenly among them
    :param callback: called as `callback(locals_, globals_)` after each step of a counted episode
    :param reward_threshold: raise AssertionError unless the mean is above it
    :param return_episode_rewards: return the list of returns and the list of lengths instead
    :param seed: seeds the environments, and the sampling of our models' actions, so that the episodes are repeatable
    """
    episodes = _play(model, env, n_eval_episodes, deterministic, render, callback, seed)
    returns = [one.reward for one in episodes]
    lengths = [one.length for one in episodes]
    mean = np.mean(returns)
    if reward_threshold is not None and not mean > reward_threshold:
        raise AssertionError(f"the mean return is {mean:.2f}; expected more than {reward_threshold:.2f}")
    return (returns, lengths) if return_episode_rewards else (mean, np.std(returns))


def _play(
    model: Agent,
    env: Env,
    n_eval_episodes: int,
    deterministic: bool,
    render: bool = False,
    callback: _StepCallback | None = None,
    seed: int | None = None,
) -> list[Episode]:
    _check_episode_count(n_eval_episodes)
    envs = PlayEnvs(env)
    size = envs.environments.size
    predictor = Player(model, envs, deterministic=deterministic)
    constants = {"model": model, "env": envs.env, "n_eval_episodes": n_eval_episodes, "deterministic": deterministic}
    with predictor.playing(), nullcontext() if seed is None else _seeded(model, envs, seed):
        # Fixed shares, because the first episodes to end among all environments would be the short ones.
        shares = [len(x) for x in np.array_split(np.arange(n_eval_episodes), size)]
        workers, lockstep_reason = workers_of(envs.env)
        if workers and not lockstep_reason and predictor.has_independent_rows and callback is None and not render:
            return OwnPace(envs, workers, predictor).play(shares)
        for steps in envs.play(predictor.act, shares):
            for step in steps if callback is not None else ():
                callback(constants | _variables(envs, step) | {"render": render, "state": predictor.state}, globals())  # type: ignore[misc]
            if render:
                envs.env.render() if is_vector(envs.env) else render_one(
                    envs.env[0] if envs.is_list else envs.env, "human"
                )
    return envs.episodes


def _variables(envs: PlayEnvs, played: PlayedStep) -> dict[str, object]:
    """Under the names that upstream's callbacks look for."""
    step = played.transition
    own = played.index if envs.is_single else slice(played.index, played.index + 1)
    return {
        **dict.fromkeys(("obs", "new_obs"), rows_of(step.observations, own)),
        "action": rows_of(played.actions, own),
        "reward": step.rewards[own],
        "done": (step.terminated | step.truncated)[own],
        "_info": step.infos[own],
        "episode_reward": played.so_far.reward,
        "episode_length": played.so_far.length - 1,
        "episode_rewards": [episode.reward for episode in envs.episodes],
        "episode_lengths": [episode.length for episode in envs.episodes],
        "i": len(envs.episodes),
        "env_index": played.index,
    }


@contextmanager
def _seeded(model: Agent, envs: PlayEnvs, seed: int) -> Iterator[None]:
    """Afterwards the model samples as if it had not been evaluated."""
    seed = checks.count("seed", seed, least=0)
    envs.environments.seed([seed + index for index in range(envs.environments.size)])
    policy: Agent = getattr(model, "policy_pi", None)
    # Not the stream that gymnasium gives an environment of this seed.
    with policy._drawing_from(np.random.default_rng([seed, 1])) if hasattr(policy, "_drawing_from") else nullcontext():
        yield


def _check_episode_count(count: int) -> None:
    if not (isinstance(count, numbers.Real) and float(count) >= 1 and float(count).is_integer()):
        raise ValueError(f"n_eval_episodes is {count!r}; expected a whole number of at least 1")
