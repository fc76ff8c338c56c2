"""A shop's orders: hidden state, rewards in large units, and many actions that are nearly as good as each other."""

import math
from collections import deque

import gymnasium
import numpy as np

DAYS = 60
LARGEST_ORDER = 20
OPENING_STOCK = 20
PRICE = 3.0
UNIT_COST = 2.0
HOLDING_COST = 0.05
DELIVERY_FEE = 3.0


class Ordering(gymnasium.Env):
    """An order is not shown until it arrives, two days later. Demand has a hidden level and a weekly wave."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (3,))
    action_space = gymnasium.spaces.Discrete(LARGEST_ORDER + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._mean_demand = self.np_random.uniform(4, 12)
        self._day = 0
        self._stock = OPENING_STOCK
        self._under_way = deque([0, 0])
        return self._observe(sold=0), {}

    def step(self, action):
        order = int(action)
        self._under_way.append(order)
        available = self._stock + self._under_way.popleft()
        wave = 1 + 0.4 * math.sin(math.tau * self._day / 7)
        sold = min(available, self.np_random.poisson(self._mean_demand * wave))
        self._stock = available - sold
        self._day += 1
        costs = UNIT_COST * order + DELIVERY_FEE * bool(order) + HOLDING_COST * self._stock
        return self._observe(sold), PRICE * sold - costs, False, self._day == DAYS, {}

    def _observe(self, sold):
        return np.array([self._stock, sold, self._day % 7], np.float32)
