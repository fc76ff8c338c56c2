"""Has the real Stable Baselines save what its users save, into the current folder."""

import functools
from collections import OrderedDict

import gym
import numpy as np
import tensorflow as tf
from stable_baselines import PPO2
from stable_baselines.common.policies import MlpPolicy
from stable_baselines.common.schedules import LinearSchedule
from stable_baselines.common.vec_env import DummyVecEnv, VecNormalize


class Parent(MlpPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)


class Child(Parent):
    pass


def relu(x):
    return tf.nn.relu(x) + 1


env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]), clip_obs=5, gamma=0.9, norm_reward=False)
options = {"act_fun": relu, "net_arch": [4]}
model = PPO2(Child, env, n_steps=8, learning_rate=0.002, cliprange=lambda left: 0.2 * left, policy_kwargs=options)
model.learn(8)
model.save("model.zip")
model.save("model.pkl", cloudpickle=True)
env.save("vec_normalize.pkl")
env.save_running_average(".")
np.savez("parameters.npz", **model.get_parameters())
np.savez("moments.npz", mean=env.obs_rms.mean, var=env.obs_rms.var, count=env.obs_rms.count, ret=env.ret_rms.var)

parts = [gym.spaces.Box(0, 255, (2, 2), np.uint8), gym.spaces.MultiDiscrete([2, 3]), gym.spaces.MultiBinary(2)]
data = {
    "space": gym.spaces.Dict(OrderedDict([("z", gym.spaces.Tuple(parts)), ("a", gym.spaces.Discrete(3))])),
    "method": LinearSchedule(10, 0.1).value,
    "partial": functools.partial(tf.nn.leaky_relu, alpha=0.1),
    "tanh": tf.tanh,
    "scalar": np.float32(0.5),
}
PPO2._save_to_file("odd.zip", data, model.get_parameters())
