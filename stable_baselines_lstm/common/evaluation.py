"""Scoring a policy by playing whole episodes."""

import numbers
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from stable_baselines_lstm.common.vec_env import VecNormalize
from stable_baselines_lstm.common.vec_env._rendering import render as render_one
from stable_baselines_lstm.network.leaves import stack
from stable_baselines_lstm.rollout.borrowing import note_use
from stable_baselines_lstm.rollout.driver import Driver
from stable_baselines_lstm.rollout.environments import Transition, as_batch, instantiate, is_vector
from stable_baselines_lstm.rollout.episodes import Tally
from stable_baselines_lstm.rollout.gym_compat import layers

__all__ = ["evaluate_policy"]

_StepCallback = Callable[[dict[str, Any], dict[str, Any]], Any]


def evaluate_policy(
    model: Any,
    env: Any,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: _StepCallback | None = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
) -> tuple[Any, Any]:
    """Play `n_eval_episodes` episodes, and return the mean and standard deviation of their returns.

    A recurrent policy's memory is carried through each episode and cleared between them. Action masks are obeyed.
    A VecNormalize keeps its statistics as they are. Under a Monitor the episodes are the Monitor's: whole games and
    true scores, whatever the wrappers around it make of lives and rewards.

    :param model: anything with a `predict` method
    :param env: one environment or many, of any kind; the episodes are shared evenly among them
    :param callback: called as `callback(locals_, globals_)` after each step of a counted episode
    :param reward_threshold: raise AssertionError unless the mean is above it
    :param return_episode_rewards: return the list of returns and the list of lengths instead
    """
    returns, lengths = _play_episodes(
        model, env, n_eval_episodes, deterministic=deterministic, render=render, callback=callback
    )
    mean = np.mean(returns)
    if reward_threshold is not None and not mean > reward_threshold:
        raise AssertionError(f"the mean return is {mean:.2f}; expected more than {reward_threshold:.2f}")
    return (returns, lengths) if return_episode_rewards else (mean, np.std(returns))


def _play_episodes(
    model: Any,
    env: Any,
    n_episodes: int,
    *,
    deterministic: bool = True,
    render: bool = False,
    callback: _StepCallback | None = None,
    wipe_memory: bool = False,
) -> tuple[list[float], list[int]]:
    """Returns and lengths, in the order the episodes ended. `wipe_memory` clears the state before every step."""
    _check_episode_count(n_episodes)
    is_list = isinstance(env, list | tuple)
    env = [instantiate(member) for member in env] if is_list else instantiate(env)
    is_single = not (is_list or is_vector(env))
    batch = _BatchOfOne(env) if is_single else as_batch(env)
    player = _Player(model, batch.size, deterministic, is_single)
    # Fixed shares, because the first episodes to end among all environments would be the short ones.
    remaining = np.array([len(share) for share in np.array_split(np.arange(n_episodes), batch.size)])
    tally = Tally(batch.size)
    returns: list[float] = []
    lengths: list[int] = []
    constants = {
        "model": model,
        "env": env,
        "n_eval_episodes": n_episodes,
        "deterministic": deterministic,
        "render": render,
        "episode_rewards": returns,
        "episode_lengths": lengths,
    }
    note_use(env)
    with _statistics_frozen(env):
        observations = batch.reset()
        starts = np.ones(batch.size, bool)
        while remaining.any():
            actions = player.act(observations, starts | wipe_memory, batch.action_masks())
            step = batch.step(actions)
            idle = np.zeros(batch.size, bool) if step.idle is None else step.idle
            dones = step.terminated | step.truncated
            tally.add(step.rewards.tolist())
            tally.restart(np.flatnonzero(idle))
            counted = np.flatnonzero((remaining > 0) & ~idle).tolist()
            for index in counted if callback is not None else ():
                own = _step_variables(step, actions, index if is_single else slice(index, index + 1))
                own |= {"episode_reward": tally.returns[index], "episode_length": int(tally.lengths[index]) - 1}
                callback(constants | own | {"i": len(returns), "state": player.state, "env_index": index}, globals())  # type: ignore[misc]
            if render:
                _render(env[0] if is_list else env)
            observations, starts, infos = step.observations, dones | idle, step.infos
            if isinstance(batch, _BatchOfOne) and dones[0] and (remaining[0] > 1 or batch.may_go_on(infos[0])):
                observations, infos = batch.reset_after(infos[0])
            for index in counted:
                if dones[index] and (episode := tally.close(index, infos[index], step.terminated[index])):
                    returns.append(episode.reward)
                    lengths.append(episode.length)
                    remaining[index] -= 1
    return returns, lengths


class _BatchOfOne:
    """Does not reset itself, so that a callback, `render` and the caller see the environment as its episode ended."""

    size = 1

    def __init__(self, env: Any) -> None:
        self._driver = Driver(env)

    def reset(self) -> Any:
        return stack(self._driver.observation_space, [self._driver.reset()[0]])

    def may_go_on(self, info: dict[str, Any]) -> bool:
        return self._driver.is_monitored and "episode" not in info

    def reset_after(self, info: dict[str, Any]) -> tuple[Any, list[dict[str, Any]]]:
        observation, info = self._driver.reset_after(info)
        return stack(self._driver.observation_space, [observation]), [info]

    def step(self, actions: np.ndarray) -> Transition:
        observation, reward, terminated, truncated, info = self._driver.step(actions[0])
        observations = stack(self._driver.observation_space, [observation])
        rewards = np.array(reward, np.float64).reshape(1)
        return Transition(
            observations, rewards, np.array([terminated], bool), np.array([truncated], bool), [info], None, {}
        )

    def action_masks(self) -> list[Any] | None:
        masks = self._driver.action_masks()
        return None if masks is None else [masks]


class _Player:
    """Calls `predict`, and keeps its state. It passes only the arguments that have something to say."""

    def __init__(self, model: Any, size: int, deterministic: bool, is_single: bool) -> None:
        if not hasattr(model, "predict"):
            raise TypeError(f"expected a model, or anything with a predict method, got {model!r}")
        self._model = model
        self._deterministic = deterministic
        self.state = None
        if getattr(model, "initial_state", None) is not None and hasattr(model, "policy_pi"):
            self.state = model.policy_pi.initial_state_for(size)
        # A hand-written `predict` may not know about batches.
        self._unbatched = is_single and self.state is None

    def act(self, observations: Any, starts: np.ndarray, action_masks: list[Any] | None) -> np.ndarray:
        options: dict[str, Any] = {} if self.state is None else {"mask": starts}
        if action_masks is not None:
            options["action_masks"] = action_masks[0] if self._unbatched else action_masks
        if self._unbatched:
            observations = _rows(observations, 0)
        actions, self.state = self._model.predict(
            observations, state=self.state, deterministic=self._deterministic, **options
        )
        return np.asarray([actions] if self._unbatched else actions)


def _step_variables(step: Transition, actions: np.ndarray, own: int | slice) -> dict[str, Any]:
    """One environment's part of a step, under the names that upstream's callbacks look for."""
    observation = _rows(step.observations, own)
    return {
        "obs": observation,
        "new_obs": observation,
        "action": actions[own],
        "reward": step.rewards[own],
        "done": (step.terminated | step.truncated)[own],
        "_info": step.infos[own],
    }


def _render(env: Any) -> None:
    if is_vector(env):
        env.render()
    else:
        render_one(env, "human")


def _rows(observations: Any, index: int | slice) -> Any:
    if isinstance(observations, Mapping):
        return {key: _rows(part, index) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(_rows(part, index) for part in observations)
    return observations[index]


@contextmanager
def _statistics_frozen(env: Any) -> Iterator[None]:
    learning = [layer for layer in layers(env) if isinstance(layer, VecNormalize) and layer.training]
    for layer in learning:
        layer.training = False
    try:
        yield
    finally:
        for layer in learning:
            layer.training = True


def _check_episode_count(count: Any) -> None:
    if not (isinstance(count, numbers.Real) and float(count) >= 1 and float(count).is_integer()):
        raise ValueError(f"n_eval_episodes is {count!r}; expected a whole number of at least 1")
