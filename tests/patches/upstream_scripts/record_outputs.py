"""Train small recurrent models with the patched library, and record what they compute.

usage: record_outputs.py OUT_DIR

Each NAME.outputs.npz holds 12 steps x 3 rows from a zero state. The inputs are `obs`, `starts` (the mask) and `taken`.
The results are `actions` and `states` from deterministic `predict`, `values` from `step`, and `logp` of `taken`.
"""

import json
import sys
from pathlib import Path

import numpy as np
from gym import spaces
from stable_baselines import PPO1, TRPO
from tasks import Noise

STEPS = 12
ROWS = 3


def sample(space):
    space.seed(1)
    return np.array([[space.sample() for _ in range(ROWS)] for _ in range(STEPS)])


def play(model, obs, starts, taken):
    """One row's results by step. The graph acts on one environment at a time."""
    state = model.initial_state
    steps = []
    for t in range(STEPS):
        inputs = obs[t : t + 1], state, starts[t : t + 1]
        logp = model.action_probability(*inputs, actions=taken[t : t + 1], logp=True)
        value = model.step(*inputs)[1]
        action, state = model.predict(*inputs, deterministic=True)
        steps.append((action, value, logp, state))
    return [np.array(result) for result in zip(*steps)]


def record(model, path):
    model.learn(512).save(f"{path}.zip")
    obs = sample(model.observation_space)
    taken = sample(model.action_space)
    obs[5, 1, :2] = 100, -100  # far enough out for the standardised input to be clipped
    starts = np.random.RandomState(0).rand(STEPS, ROWS) < 0.2
    starts[0] = True
    rows = [play(model, obs[:, row], starts[:, row], taken[:, row]) for row in range(ROWS)]
    actions, values, logp, states = (np.concatenate(result, axis=1) for result in zip(*rows))
    np.savez_compressed(
        f"{path}.outputs.npz",
        obs=obs,
        starts=starts,
        taken=taken,
        actions=actions,
        values=values,
        logp=logp,
        states=states,
    )


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    small = {"policy_kwargs": {"n_lstm": 16, "layers": [16, 8]}, "sequence_length": 8, "seed": 0}
    torque = Noise(action_space=spaces.Box(-1, 1, (2,)))
    models = {
        "ppo1_lstm": PPO1("MlpLstmPolicy", torque, timesteps_per_actorbatch=128, **small),
        "trpo_lstm": TRPO("MlpLstmPolicy", Noise(), timesteps_per_batch=128, **small),
    }
    for name, model in models.items():
        record(model, folder / name)
    print(json.dumps(list(models)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
