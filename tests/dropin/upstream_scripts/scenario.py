"""A user's script, which runs unchanged on either library and prints what it saw as JSON.

usage: scenario.py FOLDER
"""

import importlib
import inspect
import json
import os
import sys

os.environ.pop("TF2_BEHAVIOR", None)  # TensorFlow 2 sets it in the parent, and TensorFlow 1 would obey it

import gym
import numpy as np
from stable_baselines import PPO1, PPO2, TRPO, logger
from stable_baselines.bench import Monitor
from stable_baselines.common.callbacks import BaseCallback
from stable_baselines.common.vec_env import SubprocVecEnv

METHODS = "__init__ learn predict action_probability save load load_parameters get_parameters pretrain set_env get_env"
POLICIES = "Mlp MlpLstm MlpLnLstm Cnn CnnLstm CnnLnLstm Lstm FeedForward"
FUNCTIONS = {
    "common.runners": "traj_segment_generator",
    "trpo_mpi.utils": "add_vtarg_and_adv",
    "common.policies": "register_policy get_policy_from_name nature_cnn",
    "common.tf_layers": "conv linear conv_to_fc ortho_init",
    "common.evaluation": "evaluate_policy",
    "common.callbacks": "EvalCallback CheckpointCallback EveryNTimesteps StopTrainingOnRewardThreshold EventCallback",
    "gail": "ExpertDataset generate_expert_traj",
}
SCRIPTED = "done dones reward rewards observation obs i step cur_ep_ret current_ep_len ep_rets ep_lens episode_start"


class Staircase(gym.Env):
    """Whatever the actions, its episodes are the same."""

    observation_space = gym.spaces.Box(0.0, 9.0, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self):
        self.time = 0
        return np.zeros(2, np.float32)

    def step(self, action):
        self.time += 1
        return np.full(2, self.time, np.float32), float(self.time), self.time == 3, {}


class Recorder(BaseCallback):
    def __init__(self, stop_at):
        super().__init__()
        self.stop_at = stop_at
        self.calls = []
        self.keys = {}
        self.shapes = {}
        self.values = []

    def note(self, event):
        self.calls.append(event)
        self.keys[event] = sorted(self.locals)

    def _on_training_start(self):
        self.note("training_start")

    def _on_rollout_start(self):
        self.note("rollout_start")

    def _on_step(self):
        self.note("step")
        self.shapes = {key: value.shape for key, value in self.locals.items() if isinstance(value, np.ndarray)}
        self.shapes.pop("_", None)
        # PPO1's `dones` and `rewards` are buffers, in which upstream leaves the last rollout's values.
        names = [key for key in SCRIPTED.split() if key in self.locals and self.shapes.get(key) != (8,)]
        self.values.append({key: np.array(self.locals[key]).tolist() for key in names})
        return self.n_calls != self.stop_at

    def _on_rollout_end(self):
        self.note("rollout_end")

    def _on_training_end(self):
        self.note("training_end")


def describe(function):
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
    return [[each.name, each.kind.name, getattr(each.default, "__name__", str(each.default))] for each in named]


def signatures():
    found = {f"{kind.__name__}.{name}": getattr(kind, name) for kind in (PPO1, PPO2, TRPO) for name in METHODS.split()}
    policies = importlib.import_module("stable_baselines.common.policies")
    for name in POLICIES.split():
        for method in ("__init__", "step", "proba_step", "value"):
            found[f"{name}Policy.{method}"] = getattr(getattr(policies, name + "Policy"), method)
    for module, names in FUNCTIONS.items():
        found.update(
            {name: getattr(importlib.import_module("stable_baselines." + module), name) for name in names.split()}
        )
    return {name: describe(function) for name, function in found.items()}


def train(algorithm, folder, **sizes):
    logger.configure(folder, ["json"])
    model = algorithm("MlpPolicy", Monitor(Staircase(), None), verbose=1, policy_kwargs={"layers": [4]}, **sizes)
    whole = Recorder(stop_at=None)
    stopped = Recorder(stop_at=11)
    steps = model.learn(20, whole).num_timesteps
    with open(os.path.join(folder, "progress.json")) as file:
        rows = [json.loads(line) for line in file]
    model.learn(100, stopped)
    return {
        "calls": [whole.calls, stopped.calls],
        "steps": steps,
        "locals": whole.keys,
        "shapes": whole.shapes,
        "values": whole.values,
        "log": rows,
        "parameters": [[name, value.shape] for name, value in model.get_parameters().items()],
        "buffer": [[episode["r"], episode["l"]] for episode in model.ep_info_buf],
    }


def in_a_worker():
    env = SubprocVecEnv([Staircase], start_method="spawn")
    observations = env.reset().tolist()
    env.close()
    return observations


if __name__ == "__main__":
    sizes = {
        PPO1: {"timesteps_per_actorbatch": 8, "optim_batchsize": 8},
        PPO2: {"n_steps": 8, "nminibatches": 1},
        TRPO: {"timesteps_per_batch": 8},
    }
    runs = {kind.__name__: train(kind, os.path.join(sys.argv[1], kind.__name__), **sizes[kind]) for kind in sizes}
    worker = in_a_worker() if "--worker" in sys.argv else None
    print(json.dumps({"signatures": signatures(), "worker": worker, **runs}))
