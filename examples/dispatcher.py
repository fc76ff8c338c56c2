"""A dispatcher: a list of orders of any length, and an action of two parts, "which, then how fast".

usage: [mpirun -np 2] python examples/dispatcher.py [STEPS]

A courier serves one of three districts at each step, and is paid for the orders that wait there. Haste costs fuel, and
slowness loses perishable orders, so the best speed depends on the district that was chosen. An empty district is
masked. The library is given the spaces as they are.
"""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.evaluation import evaluate_policy

DISTANCES = np.array([0.2, 0.5, 0.9])  # the speed at which each district's orders arrive fresh
SHIFT = 20


class Dispatch(gymnasium.Env):
    # An order: its district, one-hot, and its price.
    observation_space = spaces.Dict({"orders": spaces.Sequence(spaces.Box(0, 1, (4,))), "time": spaces.Box(0, 1, (1,))})
    action_space = spaces.Dict([("which", spaces.Discrete(3)), ("speed", spaces.Box(0, 1, (1,)))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.orders = []
        self.time = 0
        return self._take_orders(), {}

    def action_masks(self):
        return {"which": np.sum(self.orders, axis=0)[:3] > 0}

    def step(self, action):
        district = action["which"]
        speed = action["speed"][0]
        prices = sum(order[3] for order in self.orders if order[district])
        freshness = min(speed / DISTANCES[district], 1)
        # Of the others, only the newest will wait.
        self.orders = [order for order in self.orders if not order[district]][-3:]
        self.time += 1
        return self._take_orders(), prices * freshness - speed**2, self.time == SHIFT, False, {}

    def _take_orders(self):
        for district in self.np_random.integers(3, size=self.np_random.integers(1, 5)):
            self.orders.append(np.float32([*np.eye(3)[district], self.np_random.random()]))
        return {"orders": tuple(self.orders), "time": np.float32([self.time / SHIFT])}


def rule_of_thumb(env, seed):
    """What a shift pays one who takes the best offer of each moment, at just the right speed."""
    env.reset(seed=seed)
    total = 0
    for _ in range(SHIFT):
        orders = np.array(env.orders)
        profits = np.where(env.action_masks()["which"], orders[:, 3] @ orders[:, :3] - DISTANCES**2, -np.inf)
        total += env.step({"which": profits.argmax(), "speed": DISTANCES[[profits.argmax()]]})[1]
    return total


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
model = PPO1.recommended(Dispatch, policy_kwargs={"max_entities": 8}, seed=0)
before, _ = evaluate_policy(model, Dispatch(), 100, seed=0)
model.learn(steps, progress_bar=True)
if model.rank == 0:
    after, _ = evaluate_policy(model, Dispatch(), 100, seed=0)
    by_rule = np.mean([rule_of_thumb(Dispatch(), seed) for seed in range(100)])
    print(f"a shift pays {after:.1f}; untrained {before:.1f}, and by a rule of thumb {by_rule:.1f}")
