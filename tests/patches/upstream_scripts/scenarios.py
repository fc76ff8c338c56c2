"""What the tests do with the real library. Each function returns what it saw, and the tests judge it."""

import hashlib
import io
from pathlib import Path

import custom_policies
import gym
import numpy as np
import stable_baselines
import tensorflow as tf
from gym import spaces
from stable_baselines import logger
from stable_baselines.common import policies
from stable_baselines.common.callbacks import BaseCallback
from stable_baselines.common.evaluation import evaluate_policy
from stable_baselines.common.runners import traj_segment_generator
from stable_baselines.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from stable_baselines.gail import ExpertDataset
from stable_baselines.trpo_mpi.utils import add_vtarg_and_adv
from tasks import Clock, Cue, Noise

tf.logging.set_verbosity(tf.logging.ERROR)

HORIZON = {"PPO1": "timesteps_per_actorbatch", "PPO2": "n_steps"}
SPACES = {
    "Box": spaces.Box(-1, 1, (2,)),
    "Discrete": spaces.Discrete(3),
    "MultiDiscrete": spaces.MultiDiscrete([2, 3]),
    "MultiBinary": spaces.MultiBinary(3),
    "image": spaces.Box(0, 255, (36, 36, 1), np.uint8),
}


class NoCallback(BaseCallback):
    def update_locals(self, locals_):
        pass

    def on_step(self):
        return True


def make_model(algorithm, policy="MlpLstmPolicy", env=None, horizon=32, seed=0, **options):
    """A model whose graph is quick to build: by default few layers, a narrow LSTM and short sequences."""
    policy = getattr(custom_policies, policy, None) or getattr(policies, policy)
    if policy.recurrent and algorithm != "PPO2":
        options.setdefault("sequence_length", 2)
    if policy.__name__.endswith("LstmPolicy"):
        options["policy_kwargs"] = {"n_lstm": 8, "layers": [16], **options.get("policy_kwargs", {})}
    options[HORIZON.get(algorithm, "timesteps_per_batch")] = horizon
    return getattr(stable_baselines, algorithm)(policy, env or Noise(), seed=seed, **options)


def digest(model):
    return {name: hashlib.sha256(value.tobytes()).hexdigest() for name, value in model.get_parameters().items()}


def rollouts(model, horizon):
    return traj_segment_generator(model.policy_pi, model.env, horizon)


def reload(model, **options):
    file = io.BytesIO()
    model.save(file)
    file.seek(0)
    return type(model).load(file, **options)


def play(model):
    """Values and states over a few fixed observations."""
    model.observation_space.seed(0)
    state = model.initial_state
    outputs = []
    for _ in range(3):
        _, value, state, _ = model.step([model.observation_space.sample()], state, [False])
        outputs.append(np.append(value, state))
    return outputs


def train(algorithm, policy="MlpLstmPolicy", observations="Box", actions="Discrete", steps=64, **options):
    env = DummyVecEnv([lambda: Noise(SPACES[observations], SPACES[actions])])
    model = make_model(algorithm, policy, env, **options)
    before = digest(model)
    after = digest(model.learn(steps))
    return {
        "weights": after,
        "changed": [name for name in after if after[name] != before[name]],
        "finite": all(np.isfinite(value).all() for value in model.get_parameters().values()),
        "policy_kwargs": model.policy_kwargs,
    }


def build_with_defaults(algorithm):
    getattr(stable_baselines, algorithm)("MlpLstmPolicy", Noise())


def build_policy(policy, space, **kwargs):
    graph = tf.Graph()
    with graph.as_default():
        sess = tf.Session(graph=graph)
        built = policy(sess, space, spaces.Discrete(2), 1, 1, 1, n_lstm=4, **kwargs)
        sess.run(tf.global_variables_initializer())
        return built, [variable.name for variable in tf.trainable_variables()]


def bare_policy_variables(observations, own_extractor=False):
    kwargs = {"cnn_extractor": lambda inputs: tf.layers.dense(inputs, 3, name="own")} if own_extractor else {}
    return build_policy(policies.LstmPolicy, SPACES[observations], **kwargs)[1]


def scale_image(low, high, pixels, dtype="float32"):
    """What a CNN is given for an image whose two channels have these bounds, and its action probabilities."""
    low, high, image = (np.tile(np.array(pair, dtype), (36, 36, 1)) for pair in (low, high, pixels))
    policy, _ = build_policy(policies.CnnLstmPolicy, spaces.Box(low, high, dtype=dtype))
    scaled = policy.sess.run(policy.processed_obs, {policy.obs_ph: [image]})
    return scaled[0, 0, 0], policy.proba_step([image], policy.initial_state, [True])[0]


def two_segments():
    """What a rollout gives to a policy and gets from it, beside what it records."""
    policy, _ = build_policy(policies.MlpLstmPolicy, Cue.observation_space)
    real_step = policy.step
    calls = []

    def step(obs, state=None, mask=None):
        result = real_step(obs, state, mask)
        calls.append({"mask": mask, "state": state[0], "next_state": result[2][0]})
        return result

    policy.step = step
    generator = traj_segment_generator(policy, Cue(), 6, callback=NoCallback())
    segments = [{key: seg[key].copy() for key in ("states", "masks")} for _, seg in zip(range(2), generator)]
    return {"calls": calls, "segments": segments}


def first_report(algorithm, folder, **options):
    """The script of the first bug report: bare LstmPolicy, an endless `learn` that a callback stops, then `save`."""
    if algorithm == "PPO1":
        options.update(clip_param=0.2, entcoeff=0.01, optim_epochs=5, optim_stepsize=3e-4, schedule="linear")
    algorithm = getattr(stable_baselines, algorithm)
    model = algorithm(policies.LstmPolicy, gym.make("CartPole-v1"), gamma=0.99, lam=0.95, seed=0, **options)
    before = digest(model)
    horizon = options.get("timesteps_per_actorbatch") or options["timesteps_per_batch"]
    model.learn(1e99, lambda local, _: local["self"].num_timesteps < 3 * horizon)
    model.save(str(Path(folder) / "model"))
    _, saved = algorithm._load_from_file(str(Path(folder) / "model"))
    return {
        "steps": model.num_timesteps,
        "unchanged": [name for name, value in digest(model).items() if value == before[name]],
        "saved": all(np.array_equal(saved[name], value) for name, value in model.get_parameters().items()),
    }


def round_trip(algorithm, policy, **options):
    model = make_model(algorithm, policy, **options).learn(64)
    kwargs = {key: value for key, value in model.policy_kwargs.items() if key != "separate_critic"}
    loaded = reload(model, env=Noise(), policy_kwargs=kwargs)
    return {
        "outputs": [play(model), play(loaded)],
        "options": {name: getattr(loaded, name) for name in loaded._RECURRENT_OPTIONS},
        "shapes": {name: value.shape for name, value in loaded.get_parameters().items()},
        "steps_after_loading": loaded.learn(32).num_timesteps,
    }


def learn_cue(algorithm, policy, **options):
    """The mean return after training, and what the same model earns on each cue if it forgets before every step."""
    if policy == "MlpLstmPolicy":
        options["policy_kwargs"] = {"n_lstm": 32}
    model = make_model(algorithm, policy, Cue(), horizon=128, **options).learn(2560)
    env = Cue()
    forgetful = {}
    while len(forgetful) < 2:
        observation = env.reset()
        done = False
        while not done:
            observation, reward, done, _ = env.step(model.predict(observation, deterministic=True)[0])
        forgetful[env.cue] = reward
    return evaluate_policy(model, env, 20)[0], list(forgetful.values())


def play_unvectorised():
    model = make_model("PPO1", env=DummyVecEnv([lambda: gym.make("CartPole-v1")]), sequence_length=1)
    observation = np.array([0.1, 0.2, 0.3, 0.4])
    _, state = model.predict(observation)
    envs = [gym.make("CartPole-v1"), model.get_env(), DummyVecEnv([lambda: gym.make("CartPole-v1")])]
    for env in envs:
        env.seed(5)
    return {
        "single": [
            *model.predict(observation, state, False, deterministic=True),
            model.action_probability(observation, state, False),
        ],
        "batched": [
            *model.predict([observation], state, [False], deterministic=True),
            model.action_probability([observation], state, [False]),
        ],
        "returns": [evaluate_policy(model, env, 2)[0] for env in envs],
    }


def replay(horizon, batch_size, length):
    """One epoch's minibatches of a rollout that follows an update: their steps, and the unroll's values for them."""
    model = make_model("PPO1", horizon=horizon, optim_batchsize=batch_size, sequence_length=length)
    generator = rollouts(model, horizon)
    next(generator)
    model.load_parameters({name: value * 1.2 for name, value in model.get_parameters().items()})
    seg = next(generator)
    graph = model._train_graph
    steps = []
    values = []
    for sequences, indices in graph.minibatches(seg, np.arange(horizon)):
        steps.extend(indices[sequences.valid])
        values.extend(model.sess.run(graph.policy.value_flat, graph.make_feed_dict(sequences))[sequences.valid])
    return {"steps": steps, "unrolled": values, "acted": seg["vpred"][steps]}


def with_other_padding(algorithm):
    """Every loss and gradient of a padded batch, before and after its padding is overwritten."""
    model = make_model(algorithm, horizon=9)
    seg = next(rollouts(model, 9))
    graph = model._train_graph
    sequences, actions, advantages, returns = graph.whole(seg, seg["actions"], seg["rewards"] - 1, seg["rewards"])

    def compute():
        args = sequences, sequences, actions, advantages
        if algorithm == "PPO1":
            return np.hstack(model.lossandgrad(*args, returns, 1.0, sess=model.sess)[1:])
        gradient, *losses = model.compute_lossandgrad(*args, returns, sess=model.sess)[1:]
        product = model.compute_fvp(gradient, *args, sess=model.sess)
        fit = model.compute_vflossandgrad(sequences, sequences, returns, sess=model.sess)
        return np.hstack([gradient, losses, product, fit])

    first = compute()
    padding = ~sequences.valid
    sequences.observations[padding] = -7
    actions[padding] = 1
    advantages[padding] = 1e6
    returns[padding] = 1e6
    second = compute()
    advantages[0] += 1
    return {"padded_steps": padding.sum(), "first": first, "second": second, "real_step_changed": compute()}


def curvature():
    """v'Fv from the Fisher product, and from the KL of a small step along v."""
    model = make_model("TRPO", horizon=30)
    seg = next(rollouts(model, 30))
    sequences, actions, advantages = model._train_graph.whole(seg, seg["actions"], seg["rewards"])
    args = sequences, sequences, actions, advantages
    model.assign_old_eq_new(sess=model.sess)
    start = model.get_flat()
    step = 0.003 * np.random.RandomState(0).randn(start.size).astype(np.float32)
    quadratic = step @ model.compute_fvp(step, *args, sess=model.sess)
    divergences = []
    for sign in (1, -1):
        model.set_from_flat(start + sign * step)
        divergences.append(model.compute_losses(*args, sess=model.sess)[1])
    return quadratic, sum(divergences)


def real_kl(policy, **options):
    """The KL of each whole update, value fit included, from the acting policy's own probabilities."""
    model = make_model("TRPO", policy, horizon=64, vf_stepsize=0.03, normalize_observations=False, **options)

    def probabilities(seg):
        rows = []
        for t, observation in enumerate(seg["observations"]):
            if t % model.sequence_length == 0:
                state = seg["states"][t : t + 1]
            rows.append(model.proba_step([observation], state, [seg["masks"][t]])[0])
            state = model.step([observation], state, [seg["masks"][t]])[2]
        return np.array(rows)

    class Measure(BaseCallback):
        before = None

        def _on_rollout_end(self):
            names = {"observations": "observations", "states": "recorded_states", "masks": "episode_starts"}
            self.seg = {key: self.locals[name].copy() for key, name in names.items()}
            self.before = probabilities(self.seg)

        def _on_rollout_start(self):
            if self.before is not None:
                divergences.append(np.sum(self.before * np.log(self.before / probabilities(self.seg)), axis=1).mean())

    divergences = []
    model.learn(64 * 5, Measure())
    return divergences


def first_values(reward_scale):
    """The moments and the value head after one update, for rewards in any unit."""
    env = gym.wrappers.TransformReward(Clock(), lambda reward: reward * reward_scale)
    model = make_model("PPO1", env=gym.wrappers.TimeLimit(env, 3), horizon=6, gamma=0.5, sequence_length=1)
    model.learn(6)
    parameters = model.get_parameters()
    return {name: value for name, value in parameters.items() if "_rms" in name or "/vf/" in name}


def time_limit(wrappers, bootstrap=True):
    """An episode that a time limit cuts off: its last value target, and the values that it could come from."""
    env = gym.wrappers.TimeLimit(Clock(), 3)
    final = np.array([3.0])
    plain = env
    if wrappers:
        env = DummyVecEnv([lambda: plain])
    if "VecNormalize" in wrappers:
        env = VecNormalize(env, training=False, norm_reward=False)
        env.obs_rms.mean[:] = 5
        final -= 5
    if "VecFrameStack" in wrappers:
        env = VecFrameStack(env, 1)
    env = make_model("PPO1", env=env, _init_setup_model=False).env  # wrapped as the algorithm wraps it
    policy, _ = build_policy(policies.MlpLstmPolicy, env.observation_space)
    seg = next(traj_segment_generator(policy, env, 3, bootstrap_time_limits=bootstrap))
    add_vtarg_and_adv(seg, 0.9, 1.0)
    memory = policy.step(seg["observations"][2:], seg["states"][2:], [False])[2]
    final_value = policy.value([final], memory, [False])[0]
    return {"target": seg["tdlamret"][2], "final": final_value, "last": seg["vpred"][2], "none": 0}


def learned_value(algorithm, **options):
    """The mean value over an episode of four steps."""
    # With the time in view, the final observation would be one whose value is never trained.
    env = gym.wrappers.TimeLimit(gym.wrappers.TransformObservation(Clock(), np.zeros_like), 4)
    model = make_model(algorithm, env=env, gamma=0.5, sequence_length=1, **options).learn(960)
    return next(rollouts(model, 4))["vpred"].mean()


def logs(algorithm, folder):
    logger.configure(str(Path(folder) / "table"), ["csv"])
    options = {"tensorboard_log": folder, "full_tensorboard_log": True, "verbose": 1}
    make_model(algorithm, horizon=30, sequence_length=1, **options).learn(60)
    logger.reset()
    (events,) = Path(folder).glob("*/events.*")
    return {
        "tags": sorted(
            {value.tag for event in tf.train.summary_iterator(str(events)) for value in event.summary.value}
        ),
        "table": logger.read_csv(str(Path(folder) / "table" / "progress.csv")).to_dict("list"),
    }


def imitate(expert_path, policy):
    dataset = ExpertDataset(expert_path, sequential_preprocessing=True, verbose=0)
    model = make_model("GAIL", policy, gym.make("CartPole-v0"), expert_dataset=dataset)
    before = digest(model)
    after = digest(model.learn(64))
    return {"weights": after, "changed": [name for name in after if after[name] != before[name]]}


def pretrain():
    make_model("PPO1", sequence_length=1).pretrain(None)


def lengthen_rollout():
    model = make_model("TRPO", sequence_length=1)
    model.timesteps_per_batch = 40
    model.learn(40)


def train_on_nan():
    model = make_model("PPO1", env=gym.wrappers.TransformReward(Noise(), lambda _: np.nan), sequence_length=1)
    try:
        model.learn(32)
    except ValueError as error:
        return str(error), all(np.isfinite(value).all() for value in model.get_parameters().values())
