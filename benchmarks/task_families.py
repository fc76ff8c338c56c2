"""Small tasks that vary in delay, distraction, sparseness, scale, and effects that random play never sees.

`Family(variant)` draws a task's sizes. It knows the mean return of `chance`, which is the best that an agent without
the family's skill can do, and of the `best` policy, which `expert` plays. Develop on DEVELOPMENT only.
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Family(gymnasium.Env):
    """A subclass sets its sizes in `draw`, and defines `begin`, `signals`, `act` and `expert`.

    All get up to four readings that drift and mean nothing, and a scale for their rewards between 0.01 and 100.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, variant):
        rng = np.random.default_rng([variant, *type(self).__name__.encode()])
        self.scale = 10 ** rng.uniform(-2, 2)
        self.drift = np.zeros(rng.integers(5))
        self.draw(rng)
        self.chance *= self.scale
        self.best *= self.scale
        self.observation_space = spaces.Box(-np.inf, np.inf, self.reset(seed=0)[0].shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.drift = self.np_random.normal(size=len(self.drift))
        self.begin(self.np_random)
        return self.observe(), {}

    def step(self, action):
        reward, has_ended = self.act(action)
        self.time += 1
        self.drift = self.drift + 0.1 * self.np_random.normal(size=len(self.drift))
        return self.observe(), self.scale * reward, bool(has_ended or self.time == self.length), False, {}

    def observe(self):
        return np.array([*self.signals(), *self.drift], np.float32)

    @property
    def is_last(self):
        return self.time == self.length - 1


class HeldCue(Family):
    """A cue is shown once. Naming it pays on each of the last steps, and every step pays a little anyway."""

    def draw(self, rng):
        self.delay = int(rng.integers(30, 70))
        self.length = self.delay + 5
        self.chance = 0.01 * self.length + 2.5
        self.best = 0.01 * self.length + 5

    def begin(self, rng):
        self.cue = rng.integers(2)

    def signals(self):
        return (2 * self.cue - 1) * (self.time == 0), self.time >= self.delay

    def act(self, action):
        return 0.01 + (self.time >= self.delay and action == self.cue), False

    def expert(self):
        return self.cue


class Fuse(Family):
    """Full power pays 2 and half power 1, but too many steps at full power in a row blow the fuse for good."""

    def draw(self, rng):
        self.limit = int(rng.integers(10, 20))
        self.length = 5 * self.limit
        self.chance = 1.5 * self.length  # by playing at random
        self.best = 2 * self.length - 4

    def begin(self, rng):
        self.heat = 0

    def signals(self):
        return (1,)

    def act(self, action):
        if self.heat >= self.limit:
            return 0, False
        self.heat = self.heat + 1 if action else 0
        return 1 + action, False

    def expert(self):
        return int(self.heat < self.limit - 1 or self.is_last)


class Corridor(Family):
    """Only the far end pays. Of three actions one leads on and two lead back, so random play hardly gets there."""

    action_space = spaces.Discrete(3)

    def draw(self, rng):
        self.cells = int(rng.integers(14, 22))
        self.onward = rng.integers(3, size=self.cells + 1)
        self.length = 3 * self.cells
        self.chance = 0
        self.best = 1

    def begin(self, rng):
        self.cell = 0

    def signals(self):
        return np.arange(self.cells + 1) == self.cell

    def act(self, action):
        self.cell = self.cell + 1 if action == self.onward[self.cell] else max(self.cell - 1, 0)
        return float(self.cell == self.cells), self.cell == self.cells

    def expert(self):
        return self.onward[self.cell]


class MarkedItem(Family):
    """Each step shows one of four items. One of them is marked, and is asked for at the end."""

    action_space = spaces.Discrete(4)

    def draw(self, rng):
        self.length = int(rng.integers(60, 120))
        self.chance = 0.25
        self.best = 1

    def begin(self, rng):
        self.items = rng.integers(4, size=self.length + 1)
        self.marked = rng.integers(self.length - 1)

    def signals(self):
        return *(np.arange(4) == self.items[self.time]), self.time == self.marked, self.is_last

    def act(self, action):
        return float(self.is_last and action == self.expert()), False

    def expert(self):
        return self.items[self.marked]


class Maze(Family):
    """A cue at the start says which way to turn at the end of a corridor, which the agent must walk by itself."""

    action_space = spaces.Discrete(3)

    def draw(self, rng):
        self.cells = int(rng.integers(8, 25))
        self.length = 5 * self.cells
        self.chance = 0.5
        self.best = 1

    def begin(self, rng):
        self.cue = 1 + rng.integers(2)
        self.cell = 0

    def signals(self):
        return (2 * self.cue - 3) * (self.time == 0), self.cell == self.cells

    def act(self, action):
        if self.cell == self.cells:
            return float(action == self.cue), action > 0
        self.cell += action == 0
        return 0, False

    def expert(self):
        return self.cue if self.cell == self.cells else 0


class Investment(Family):
    """Investing costs 1. If the market was good just then, it pays 3 some steps later."""

    def draw(self, rng):
        self.delay = int(rng.integers(4, 16))
        self.length = 40 + self.delay
        self.chance = 10  # by always investing
        self.best = 20

    def begin(self, rng):
        self.is_good = np.append(rng.random(40) < 0.5, np.zeros(self.delay + 1, bool))
        self.due = np.zeros(self.length + self.delay)

    def signals(self):
        return self.is_good[self.time], self.time < 40

    def act(self, action):
        invests = action == 1 and self.time < 40
        self.due[self.time + self.delay] = 3 * (invests and self.is_good[self.time])
        return (self.due[self.time] - invests) / 2, False

    def expert(self):
        return int(self.is_good[self.time])


class Lure(Family):
    """Cashing in ends the episode. It pays 0.1 anywhere, and 1 at the far end of a corridor."""

    action_space = spaces.Discrete(3)

    def draw(self, rng):
        self.cells = int(rng.integers(4, 9))
        self.length = 4 * self.cells
        self.chance = 0.1
        self.best = 1

    def begin(self, rng):
        self.cell = 0

    def signals(self):
        return (self.cell,)

    def act(self, action):
        if action == 2:
            return 1 if self.cell == self.cells else 0.1, True
        self.cell = min(max(self.cell + 2 * action - 1, 0), self.cells)
        return 0, False

    def expert(self):
        return 2 if self.cell == self.cells else 1


class Majority(Family):
    """At the end, say whether most of the episode's coins showed heads."""

    def draw(self, rng):
        self.length = 2 * int(rng.integers(5, 20))
        self.chance = 0.5
        self.best = 1

    def begin(self, rng):
        self.coins = np.append(rng.choice([-1, 1], self.length - 1), [0, 0])

    def signals(self):
        return self.coins[self.time], self.is_last

    def act(self, action):
        return float(self.is_last and action == self.expert()), False

    def expert(self):
        return int(self.coins.sum() > 0)


class TwoCues(Family):
    """Two cues come at random times. At the end, say whether they were the same."""

    def draw(self, rng):
        self.length = int(rng.integers(15, 45))
        self.chance = 0.5
        self.best = 1

    def begin(self, rng):
        self.cues = rng.choice([-1, 1], 2)
        self.times = rng.integers(self.length - 1, size=2)

    def signals(self):
        return *(self.cues * (self.times == self.time)), self.is_last

    def act(self, action):
        return float(self.is_last and action == self.expert()), False

    def expert(self):
        return int(self.cues[0] == self.cues[1])


class SetPoint(Family):
    """A level is shown once, and each later step costs the squared distance of a continuous action from it."""

    action_space = spaces.Box(-1, 1, (1,))

    def draw(self, rng):
        self.length = int(rng.integers(20, 80))
        self.chance = -(self.length - 1) / 3
        self.best = 0

    def begin(self, rng):
        self.level = rng.uniform(-1, 1)

    def signals(self):
        return (self.level * (self.time == 0),)

    def act(self, action):
        return -(float(action[0] - self.level) ** 2) * (self.time > 0), False

    def expert(self):
        return np.array([self.level], np.float32)


class Echo(Family):
    """Each step pays for naming the symbol that was shown a fixed number of steps before."""

    action_space = spaces.Discrete(3)

    def draw(self, rng):
        self.lag = int(rng.integers(3, 12))
        self.length = 60
        self.best = self.length - self.lag
        self.chance = self.best / 3

    def begin(self, rng):
        self.symbols = rng.integers(3, size=self.length + 1)

    def signals(self):
        return np.arange(3) == self.symbols[self.time]

    def act(self, action):
        return float(self.time >= self.lag and action == self.expert()), False

    def expert(self):
        return self.symbols[self.time - self.lag]


class Fishery(Family):
    """A large catch pays 2 and a small one 1. Large ones deplete a hidden stock, which below a floor is gone."""

    def draw(self, rng):
        self.reserve = int(rng.integers(12, 20))
        self.length = 60
        self.chance = 1.5 * self.length  # the most that random play can expect
        self.best = self.length + self.reserve + (self.length - self.reserve + 1) // 2

    def begin(self, rng):
        self.stock = self.reserve

    def signals(self):
        return (self.stock <= 2,)

    def act(self, action):
        if self.stock < 0:
            return 0, False
        self.stock = self.stock - 1 if action else min(self.stock + 1, self.reserve)
        return 1 + action, False

    def expert(self):
        return int(self.stock > 0 or self.is_last)


class Fetch(Family):
    """A key lies at one end of a line and the door at the other. Nothing shows whether the agent has the key."""

    def draw(self, rng):
        self.reach = int(rng.integers(6, 12))
        self.length = 6 * self.reach
        self.chance = 0
        self.best = 1

    def begin(self, rng):
        self.cell = 0
        self.has_key = False

    def signals(self):
        return (self.cell,)

    def act(self, action):
        self.cell = min(max(self.cell + 2 * action - 1, -self.reach), self.reach)
        self.has_key |= self.cell == -self.reach
        is_open = self.has_key and self.cell == self.reach
        return float(is_open), is_open

    def expert(self):
        return int(self.has_key)


class Lookup(Family):
    """Each of a few keys is shown once with a value. Later steps show keys alone, and pay for their values."""

    def draw(self, rng):
        self.keys = int(rng.integers(3, 7))
        self.length = 3 * self.keys
        self.chance = self.keys
        self.best = 2 * self.keys

    def begin(self, rng):
        self.values = rng.integers(2, size=self.keys)
        self.shown = np.append(rng.permutation(self.keys), rng.integers(self.keys, size=2 * self.keys + 1))

    def signals(self):
        key = self.shown[self.time]
        return *(np.arange(self.keys) == key), (2 * self.values[key] - 1) * (self.time < self.keys)

    def act(self, action):
        return float(self.time >= self.keys and action == self.expert()), False

    def expert(self):
        return self.values[self.shown[self.time]]


DEVELOPMENT = (HeldCue, Fuse, Corridor, MarkedItem)
UNSEEN = (Maze, Investment, Lure, Majority, TwoCues, SetPoint, Echo, Fishery, Fetch, Lookup)
