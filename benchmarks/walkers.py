"""PyBullet's walkers with positions only (P) or velocities only (V), as in Ni et al. 2022.

They need `pip install pybullet pybullet-envs-gymnasium`.
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from stable_baselines_lstm.tasks import HideObservations

JOINTS = {"Hopper": 3, "HalfCheetah": 6, "Walker2D": 6, "Ant": 8}
BODY_VELOCITIES = (3, 4, 5)
FIRST_JOINT = 8  # from here on, each joint has its angle and then its speed


def full_state(robot):
    return gymnasium.make(f"pybullet_envs_gymnasium:{robot}BulletEnv-v0")


def velocities_of(robot):
    return [*BODY_VELOCITIES, *range(FIRST_JOINT + 1, FIRST_JOINT + 2 * JOINTS[robot], 2)]


def positions_only(robot):
    return HideObservations(full_state(robot), velocities_of(robot))


def velocities_only(robot):
    env = full_state(robot)
    return HideObservations(env, np.delete(np.arange(env.observation_space.shape[0]), velocities_of(robot)))


def with_keys(robot, keys):
    """A Dict observation with some of "state", which is everything, and "positions"."""
    env = full_state(robot)
    everything = np.arange(env.observation_space.shape[0])
    entries = {"state": everything, "positions": np.delete(everything, velocities_of(robot))}
    space = spaces.Dict({key: spaces.Box(-np.inf, np.inf, entries[key].shape) for key in keys})
    return TransformObservation(env, lambda state: {key: state[entries[key]] for key in keys}, space)
