"""Diversity among peers: three policies take turns to learn a task that has three equally good answers.

usage: python examples/diverse_peers.py [STEPS]

In one run of the default length they settled on the doors 1, 0 and 2.
"""

import sys

import gymnasium
from gymnasium import spaces

from stable_baselines_lstm import PPO1

ROUNDS = 10


class Doors(gymnasium.Env):
    """Doors 0, 1 and 2 pay alike, and doors 3, 4 and 5 pay less."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.normal(action < 3, 0.3), True, False, {}


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 30_000
group = [PPO1("MlpPolicy", Doors(), divcoeff=1.0, schedule="constant", seed=seed) for seed in range(3)]
for member in group:
    member.peers = group  # each leaves itself out
for member in group * ROUNDS:
    member.learn(steps / (len(group) * ROUNDS), reset_num_timesteps=False)
print("the policies open the doors", *(member.predict(0, deterministic=True)[0] for member in group))
