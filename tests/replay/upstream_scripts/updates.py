"""In upstream: save each model, take one gradient step on a fixed batch with fixed noise, and record the weights."""

import sys

import gym
import numpy as np
import tensorflow as tf
from stable_baselines import DDPG, DQN, HER, SAC, TD3
from stable_baselines.common.bit_flipping_env import BitFlippingEnv
from stable_baselines.common.noise import AdaptiveParamNoiseSpec, OrnsteinUhlenbeckActionNoise
from stable_baselines.sac import policies

folder = sys.argv[1]
rng = np.random.RandomState(0)
BATCH = 8
NOISE = rng.normal(size=(BATCH, 2)).astype(np.float32)
random_normal = tf.random_normal
tf.random_normal = lambda shape, stddev=1.0: stddev * tf.constant(NOISE)
# On several threads, one network's step races with another's loss, which reads its weights.
SMALL = {"seed": 0, "n_cpu_tf_sess": 1, "batch_size": BATCH, "policy_kwargs": {"layers": [5, 4]}}


class Spaces(gym.Env):
    def __init__(self, action_space=None, observation_space=None):
        self.action_space = action_space or gym.spaces.Box(np.float32([-2, 0]), np.float32([2, 1]))
        self.observation_space = observation_space or gym.spaces.Box(-9, 9, (3,), np.float32)


def saved(name, model, observations, jitter=0.3):
    inner = model.model if isinstance(model, HER) else model
    weights = inner.get_parameters()
    moved = {key: x + jitter * rng.normal(size=np.shape(x)) for key, x in weights.items() if "_rms" not in key}
    inner.load_parameters(moved, exact_match=False)
    model.save(f"{folder}/{name}")
    return {"observations": observations, "predicted": model.predict(observations)[0]}


def stepped(name, model, step):
    is_discrete = isinstance(model, DQN)
    actions = rng.randint(3, size=BATCH) if is_discrete else rng.uniform(-1, 1, (BATCH, 2))
    seen, later = (1 if isinstance(model, SAC) else 4) * rng.normal(
        size=(2, BATCH, 3)
    )  # float32 is coarse where tanh saturates
    batch = seen, actions, 3 * rng.normal(size=BATCH), later, np.arange(BATCH) % 3 == 0
    found = saved(name, model, seen)
    if not is_discrete:
        model.replay_buffer.sample = lambda *_, **__: batch
    with model.sess.as_default():
        step(model, batch)
    if isinstance(model, DDPG):
        means = [model.actor_optimizer.exp_avg, model.critic_optimizer.exp_avg]
    else:
        means = model.sess.run([x for x in model.graph.get_collection("variables") if x.name.endswith("/Adam:0")])
    found["means"] = np.concatenate([np.ravel(x) for x in means])
    np.savez(f"{folder}/{name}", *batch, noise=NOISE, **found, **model.get_parameters())


def dqn_step(model, batch):
    model._train_step(*batch[:4], batch[3], batch[4], np.ones(BATCH), sess=model.sess)


def sac_step(model, _):
    model._train_step(0, None, 0.01)
    model.sess.run(model.target_update_op)


def td3_step(model, _):
    """Apart, since in one call it is left open whether the actor and the targets see the old weights or the new."""
    critics = model.step_ops
    targets = model.target_ops
    model.step_ops = []
    model.target_ops = []
    model._train_step(0, None, 0.01, True)
    model.step_ops = critics
    model._train_step(0, None, 0.01, False)
    model.sess.run(targets)


def ddpg_step(model, _):
    model._train_step(0, None)
    model._update_target_net()


choices = Spaces(gym.spaces.Discrete(3))
stepped("dqn", DQN("LnMlpPolicy", choices, learning_rate=0.01, **SMALL), dqn_step)
plain = {"seed": 0, "double_q": False, "batch_size": BATCH, "policy_kwargs": {"layers": [5], "dueling": False}}
stepped("dqn-plain", DQN("MlpPolicy", choices, learning_rate=0.01, **plain), dqn_step)
stepped("sac", SAC("MlpPolicy", Spaces(), learning_rate=0.01, tau=0.1, **SMALL), sac_step)
# Its value target subtracts [B] from [B, 1], and so takes the batch's mean log-density for each state's.
squash = policies.apply_squashing_func
policies.apply_squashing_func = lambda *given: (*squash(*given)[:2], squash(*given)[2][:, None])
stepped("sac-mended", SAC("MlpPolicy", Spaces(), learning_rate=0.01, tau=0.1, **SMALL), sac_step)
stepped("sac-fixed", SAC("LnMlpPolicy", Spaces(), learning_rate=0.01, tau=0.1, ent_coef=0.3, **SMALL), sac_step)
stepped("td3", TD3("MlpPolicy", Spaces(), learning_rate=0.01, tau=0.1, policy_delay=1, **SMALL), td3_step)
rates = {"actor_lr": 0.01, "critic_lr": 0.02, "tau": 0.1}
stepped("ddpg", DDPG("MlpPolicy", Spaces(), **rates, **SMALL), ddpg_step)
everything = {"normalize_observations": True, "normalize_returns": True, "enable_popart": True, "critic_l2_reg": 0.1}
everything.update(clip_norm=0.5, return_range=(-1.5, 1.5), observation_range=(-1.0, 2.0))
model = DDPG("LnMlpPolicy", Spaces(), **everything, **rates, **SMALL)
with model.sess.as_default():
    model.obs_rms.update(1 + 3 * rng.normal(size=(20, 3)))
    model.ret_rms.update(2 + 2 * rng.normal(size=20))
    stepped("ddpg-everything", model, ddpg_step)


class Narrow(policies.FeedForwardPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, layers=[7, 2, 6], layer_norm=True, feature_extraction="mlp", **kwargs)


tf.random_normal = random_normal
camera = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
images = rng.randint(256, size=(BATCH, 36, 36, 1))
bits = rng.randint(2, size=(BATCH, 12))
vectors = rng.normal(size=(BATCH, 3))
noises = {"param_noise": AdaptiveParamNoiseSpec(0.2), "action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(2), 0.3)}
for name, model, observations in (
    ("dqn-cnn", DQN("CnnPolicy", Spaces(gym.spaces.Discrete(9), camera)), images),
    ("td3-cnn", TD3("CnnPolicy", Spaces(None, camera)), images),
    ("sac-subclass", SAC(Narrow, Spaces()), vectors),
    ("ddpg-noises", DDPG("MlpPolicy", Spaces(), **noises), vectors),
    ("her-dqn", HER("MlpPolicy", BitFlippingEnv(4), DQN, 3, "final"), bits),
    ("her-sac", HER("MlpPolicy", BitFlippingEnv(4, continuous=True), SAC), bits),
):
    np.savez(f"{folder}/{name}", **saved(name, model, observations, jitter=0.01))
