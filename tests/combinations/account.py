"""What a stack of wrappers makes of a log of steps, slowly and plainly, with nothing of the library's.

An observation is a dict of arrays here. That of a plain space has the one key "".
"""

from dataclasses import dataclass

import numpy as np

from .cases import CLIP, FRAMES, GAMMA
from .task import MOST_ORDERS

_PRIOR = 1e-4  # the weight of the mean of 0 and the variance of 1 that a VecNormalize starts from


def as_dict(observation):
    parts = observation if isinstance(observation, dict) else {"": observation}
    return {key: np.asarray(part, np.float64) for key, part in parts.items() if key != "debug"}


def _is_box(part):
    """Neither a category nor a list of orders."""
    return part.ndim == 1


def padded(observation):
    """With the orders as a network holds them: a row for each that there may be, which ends in 1 if it is real."""
    if "orders" not in observation:
        return observation
    rows = np.zeros((MOST_ORDERS, 3))
    for row, order in zip(rows, observation["orders"], strict=False):
        row[:] = *order, 1
    return observation | {"orders": rows}


def _moments(samples):
    """Worked out anew from all the samples."""
    samples = np.array(samples, np.float64)
    origin = np.where(abs(samples[0]) > 1e9, samples[0], 0)  # the prior of a timestamp lies at the first
    samples, count = samples - origin, len(samples) + _PRIOR
    mean = samples.sum(0) / count
    variance = (np.square(samples - mean).sum(0) + _PRIOR * (1 + mean**2)) / count
    return origin + mean, np.sqrt(variance + 1e-8)


class Statistics:
    """All that a VecNormalize has been shown."""

    def __init__(self):
        self.observations = []
        self.returns = []

    def standardized(self, observation):
        def one(key, part):
            mean, deviation = _moments([x[key] for x in self.observations]) if self.observations else (0, 1)
            return np.clip((part - mean) / deviation, -CLIP, CLIP)

        return {key: one(key, x) if _is_box(x) and key != "action_mask" else x for key, x in observation.items()}

    def scaled(self, reward):
        return float(np.clip(reward / _moments(self.returns)[1], -CLIP, CLIP))


def _pushed(stack, frame):
    """`stack` is None when an episode starts."""
    return {
        key: np.concatenate([np.zeros((FRAMES - 1) * len(x)) if stack is None else stack[key][len(x) :], x])
        if _is_box(x)
        else x
        for key, x in frame.items()
    }


@dataclass
class Shown:
    """One step, as it comes out of the wrappers."""

    observation: dict
    reward: float
    own_reward: float  # before it was scaled, if it was


def during_training(wrappers, logs, latest):
    """Each environment's steps while the statistics grow, and the statistics after each step.

    `latest` are the observations after the logs.
    """
    statistics = Statistics()
    shown = [[] for _ in logs]
    history = []
    stacks = [None] * len(logs)
    returns = np.zeros(len(logs))
    is_scaled = "normalize" in wrappers or "normalize rewards" in wrappers
    before = None
    for t in range(-1, max(map(len, logs))):
        steps = [log[t] if 0 <= t < len(log) else None for log in logs]
        observations = [
            as_dict(log[t + 1].observation if t + 1 < len(log) else last)
            for log, last in zip(logs, latest, strict=True)
        ]
        rewards = own = np.array([step.reward if step else 0.0 for step in steps])
        ended = [step is None or step.is_last for step in steps]
        for name in wrappers:
            if name == "bonus":
                rewards = 2 * rewards + 1
            if name == "stack":
                stacks = [
                    _pushed(None if end else x, new) for end, x, new in zip(ended, stacks, observations, strict=True)
                ]
                observations = stacks
            if name in ("normalize", "normalize observations"):
                statistics.observations += observations if t >= 0 else []
                observations = list(map(statistics.standardized, observations))
            if name in ("normalize", "normalize rewards"):
                own = rewards
                returns = GAMMA * returns + rewards * (t >= 0)
                statistics.returns += list(returns)
                returns = np.where(ended, 0, returns)
                rewards = np.array(list(map(statistics.scaled, rewards)))
        for index, step in enumerate(steps):
            if step is not None:
                shown[index].append(Shown(before[index], rewards[index], (own if is_scaled else rewards)[index]))
        before = observations
        history.append(Statistics())
        history[-1].observations = statistics.observations[:]
        history[-1].returns = statistics.returns[:]
    return shown, history[1:]


def observations_of(episode, wrappers, statistics):
    """With the one after its last step, by statistics that stay as they are."""
    stack = None
    shown = []
    for observation in map(as_dict, [*(step.observation for step in episode), episode[-1].next_observation]):
        for name in wrappers:
            if name == "stack":
                observation = stack = _pushed(stack, observation)
            if name in ("normalize", "normalize observations"):
                observation = statistics.standardized(observation)
        shown.append(observation)
    return shown


def own_reward(reward, wrappers):
    """What reaches a VecNormalize that scales rewards; with none, what comes out of all the wrappers."""
    for name in wrappers:
        if name in ("normalize", "normalize rewards"):
            break
        reward = 2 * reward + 1 if name == "bonus" else reward
    return reward


def episodes_in(log):
    firsts = [t for t, step in enumerate(log) if step.is_first]
    return [log[first:end] for first, end in zip(firsts, [*firsts[1:], len(log)], strict=True)]
