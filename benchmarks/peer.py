"""One run of off_policy.py in Stable Baselines3, with this library's networks and defaults."""

import json
import sys

import gymnasium
import numpy as np
import stable_baselines3
from stable_baselines3.common.noise import NormalActionNoise

name, task, steps, seed, settings, episodes, evaluation_seed = json.loads(sys.argv[1])
env = gymnasium.make(task)
defaults = {"buffer_size": 50_000, "policy_kwargs": {"net_arch": [64, 64]}}
if name == "DQN":
    defaults |= {"target_update_interval": 500, "exploration_fraction": 0.1, "exploration_final_eps": 0.02}
if name == "TD3":
    defaults["action_noise"] = NormalActionNoise(
        np.zeros(env.action_space.shape), 0.1 * np.ones(env.action_space.shape)
    )
model = getattr(stable_baselines3, name)("MlpPolicy", env, seed=seed, **defaults | settings).learn(steps)
env = gymnasium.make(task)
total = 0.0
env.reset(seed=evaluation_seed)
for _ in range(episodes):
    observation, _ = env.reset()
    ends = ()
    while not any(ends):
        observation, reward, *ends, _ = env.step(model.predict(observation, deterministic=True)[0])
        total += float(reward)
print(json.dumps({"return": total / episodes}))
