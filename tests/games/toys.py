"""Games whose every move can be checked."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Relay(ParallelEnv):
    """Each player sees its number and a die, may not take the action that the die shows, and earns its action.

    Player i is in the game for the rounds in `spans[i]`.
    """

    metadata = {"name": "relay"}  # noqa: RUF012
    render_mode = None
    state_space = spaces.Box(0, 9, (1,))

    def __init__(self, spans=((0, 4), (0, 2), (0, 4))):
        self.spans = {f"player_{index}": range(*span) for index, span in enumerate(spans)}
        self.possible_agents = list(self.spans)
        self.moves = []

    def observation_space(self, agent):
        return spaces.Dict({"observation": spaces.Box(0, 9, (2,)), "action_mask": spaces.MultiBinary(3)})

    def action_space(self, agent):
        return spaces.Discrete(3)

    def state(self):
        return np.float32([self.round])

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.round = 0
        return self._observe([]), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert sorted(actions) == self.agents and self.die not in actions.values()
        self.moves.append(dict(actions))
        self.round += 1
        seen = self._observe(actions)
        ends = {agent: agent not in self.agents for agent in seen}
        return seen, {x: actions.get(x, 0) for x in seen}, ends, dict.fromkeys(seen, False), {x: {} for x in seen}

    def _observe(self, leaving):
        self.die = self.rng.integers(3)
        self.agents = [x for x, span in self.spans.items() if self.round in span]
        mask = (np.arange(3) != self.die).astype(np.int8)
        self.seen = {
            agent: {"observation": np.float32([int(agent[-1]), self.die]), "action_mask": mask}
            for agent in [*leaving, *self.agents]
        }
        return self.seen
