"""Train on CartPole without velocities, and print the returns as JSON.

usage: cartpole.py PPO1|TRPO SEED STEPS [OPTIONS_AS_JSON]
"""

import json
import sys

import numpy as np
import stable_baselines
from stable_baselines.bench import Monitor
from stable_baselines.common.evaluation import evaluate_policy
from tasks import HiddenVelocities

WINDOW = 20


def main(algorithm, seed, steps, options="{}"):
    env = Monitor(HiddenVelocities(), None)
    options = dict({"policy_kwargs": {"n_lstm": 64}}, **json.loads(options))
    model = getattr(stable_baselines, algorithm)("MlpLstmPolicy", env, seed=int(seed), **options)
    model.learn(int(steps))

    returns = np.convolve(env.get_episode_rewards(), np.ones(WINDOW), "valid") / WINDOW
    reached = np.cumsum(env.get_episode_lengths())[WINDOW - 1 :][returns >= 300]
    test_env = HiddenVelocities()
    test_env.seed(1000 + int(seed))
    result = {
        "steps_to_300": int(reached[0]) if len(reached) else None,
        "best_training_return": returns.max(),
        "final_training_return": returns[-1],
        "deterministic_return": evaluate_policy(model, test_env, WINDOW)[0],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
