"""Fill a replay buffer with a million Atari frames. Prints the process's memory, and the time to draw a minibatch."""

import resource
import timeit
from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from stable_baselines_lstm import DQN

FRAMES = 1_000_000
BATCH = 32
screen = spaces.Box(0, 255, (84, 84, 1), np.uint8)
rng = np.random.default_rng(0)
model = DQN(
    "CnnPolicy",
    SimpleNamespace(observation_space=screen, action_space=spaces.Discrete(4), step=None, reset=None),
    buffer_size=FRAMES,
)
buffer = model.replay_buffer
frame = screen.sample()
stored = 0
replay = model._trainer.replay
sampler = model._trainer.sampler()

print("| Frames | Peak memory in GB | Microseconds to draw 32 steps |\n|---|---|---|")
for fill in (FRAMES // 100, FRAMES // 10, FRAMES):
    for _ in range((fill - stored) // 2):  # a transition on its own has two
        buffer.add(frame, 0, 0.0, frame, False)
    stored = fill
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    seconds = timeit.repeat(
        lambda: sampler.at(replay, model._trainer.bound.transform, rng, replay.draw(rng, BATCH)), number=1, repeat=2000
    )
    print(f"| {fill:,} | {peak:.1f} | {1e6 * np.median(seconds):.0f} |", flush=True)
