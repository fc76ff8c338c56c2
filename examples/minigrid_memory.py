"""MiniGrid's memory task: see an object, walk down a corridor, and turn towards the one that matches it.

usage: [mpirun -np 2] python examples/minigrid_memory.py [STEPS]        (needs: pip install minigrid)

The view is 3×3 cells, so the first object is out of sight at the junction.
To keep the run short, each episode starts beside that object; in the original the agent has to go and find it.

One run of the default length, in one process, reached the matching object in 100 of 100 episodes.
"""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces
from minigrid.core.constants import OBJECT_TO_IDX

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.evaluation import evaluate_policy


class Corridor(gymnasium.ObservationWrapper):
    """The kind of object in each cell, and the three actions that matter: left, right and forward."""

    def __init__(self):
        super().__init__(gymnasium.make("MiniGrid-MemoryS7-v0", agent_view_size=3, max_steps=50))
        self.observation_space = spaces.MultiDiscrete(np.full((3, 3), len(OBJECT_TO_IDX)))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        _, info = self.env.reset(seed=seed, options=options)
        self.unwrapped.agent_pos = (1, self.unwrapped.height // 2)
        return self.observation(self.unwrapped.gen_obs()), info

    def observation(self, observation):
        return observation["image"][:, :, 0]


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
model = PPO1(
    "MlpLstmPolicy",
    [Corridor] * 8,
    entcoeff=0.03,
    optim_batchsize=256,
    optim_stepsize=1e-2,
    sequence_length=32,
    policy_kwargs={"n_lstm": 64, "layers": []},
    seed=0,
)
model.learn(steps, progress_bar=True)
if model.rank == 0:
    returns, _ = evaluate_policy(model, model.env, n_eval_episodes=100, return_episode_rewards=True)
    print(f"reached the matching object in {np.count_nonzero(returns)} of 100 episodes")
