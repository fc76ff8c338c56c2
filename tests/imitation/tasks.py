"""Small tasks with known answers, and logs of them."""

import gymnasium
import numpy as np
from gymnasium import spaces

from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj

READING = spaces.Box(-1, 1, (1,))


class Aim(gymnasium.Env):
    """Shows a target, and charges the action's squared distance from it. It has 5 steps, and then a time limit."""

    observation_space = READING
    action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, scale=1.0, offset=0.0):
        self.scale = scale
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.look(), {}

    def look(self):
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target

    def step(self, action):
        reward = self.offset - self.scale * float(action[0] - self.target[0]) ** 2
        self.age += 1
        return self.look(), reward, False, self.age == 5, {}


class Hidden(Aim):
    """One target for the whole episode. "state" always shows it, and "senses" only at first."""

    observation_space = spaces.Dict(state=READING, senses=READING)

    def look(self):
        if self.age == 0:
            super().look()
        return {"state": self.target, "senses": self.target * (self.age == 0)}


class Doors(gymnasium.Env):
    """Door i pays i, and one of the three is locked. Odd episodes end after 3 steps; the others are cut off after 4."""

    observation_space = spaces.Dict(locked=spaces.Discrete(3), clock=spaces.Box(0, 1e6, (2,)))
    action_space = spaces.Discrete(3)
    episode = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.age = 0
        return self.look()

    def look(self):
        self.locked = int(self.np_random.integers(3))
        observation = {"locked": self.locked, "clock": np.float32([self.episode % 2, self.age])}
        return observation, {"action_mask": np.arange(3) != self.locked}

    def step(self, action):
        assert action != self.locked
        self.age += 1
        observation, info = self.look()
        return observation, float(action), self.age == 3 and self.episode % 2 == 1, self.age == 4, info


def any_open_door(rng):
    return lambda observation: (observation["locked"] + 1 + int(rng.integers(2))) % 3


def record(policy, env, episodes):
    env.reset(seed=0)
    return generate_expert_traj(policy, env=env, n_episodes=episodes)


def logs(policy, env, episodes):
    return ExpertDataset(traj_data=record(policy, env, episodes), verbose=0)


def aiming_error(model):
    targets = np.linspace(-0.9, 0.9, 19, dtype=np.float32)[:, None]
    return np.abs(model.predict(targets, deterministic=True)[0] - targets).mean()
