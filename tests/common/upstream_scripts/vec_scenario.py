"""Runs on either library, and prints what it saw as JSON. Arguments: the package's name, and a folder for files."""

import importlib
import inspect
import json
import os
import sys

import numpy as np

os.environ.pop("TF2_BEHAVIOR", None)  # TensorFlow 2 sets it in the parent, and TensorFlow 1 would obey it
PACKAGE, FOLDER = sys.argv[1:]
gym = importlib.import_module("gym" if PACKAGE == "stable_baselines" else "gymnasium")
MODULES = [
    "vec_env.base_vec_env",
    "vec_env.dummy_vec_env",
    "vec_env.subproc_vec_env",
    "vec_env.vec_check_nan",
    "vec_env.vec_frame_stack",
    "vec_env.vec_normalize",
    "vec_env.vec_video_recorder",
    "vec_env.util",
    "vec_env",
    "atari_wrappers",
    "cmd_util",
    "env_checker",
    "identity_env",
    "math_util",
    "misc_util",
    "mpi_adam",
    "running_mean_std",
    "schedules",
    "tile_images",
]


def load(name):
    return importlib.import_module(f"{PACKAGE}.common.{name}")


def describe(function):
    return [
        [each.name, each.kind.name, getattr(each.default, "__name__", repr(each.default))]
        for each in inspect.signature(function).parameters.values()
    ]


def signatures():
    found = {}
    for path in MODULES:
        for name, value in vars(load(path)).items():
            is_its_own = getattr(value, "__module__", "").startswith(load(path).__name__)
            if name.startswith(("_", "test_")) or not (is_its_own or name in getattr(load(path), "__all__", ())):
                continue
            if inspect.isfunction(value):
                found[f"{path}.{name}"] = describe(value)
            elif inspect.isclass(value) and not issubclass(value, Exception):
                for member, method in inspect.getmembers(value, inspect.isfunction):
                    # The Atari wrappers' other methods are those of gym's API, or of gymnasium's.
                    if member == "__init__" or not (
                        member.startswith("_") or path in ("atari_wrappers", "identity_env")
                    ):
                        found[f"{path}.{name}.{member}"] = describe(method)
    return found


class Noise:
    def __init__(self, seed):
        self.observation_space = gym.spaces.Box(-100, 100, (3,))
        self.action_space = gym.spaces.Discrete(2)
        self.metadata = {}
        self.random = np.random.RandomState(seed)

    def reset(self):
        return self.random.normal([0, 5, -20], [1, 0.1, 8]).astype(np.float32)

    def step(self, action):
        return self.reset(), self.random.normal(1, 3), self.random.rand() < 0.15, {}


def noise():
    return load("vec_env").DummyVecEnv([lambda seed=seed: Noise(seed) for seed in range(3)])


def play(venv, finals=True):
    seen = [np.ravel(venv.reset()).copy()]
    for _ in range(60):
        observations, rewards, dones, infos = venv.step([0, 1, 0])
        seen += [observations.flatten(), rewards, dones]
        seen += [info["terminal_observation"] for info in infos if finals and "terminal_observation" in info]
    return np.concatenate(seen)


def normalized(venv):
    seen = play(venv, finals=False)  # upstream leaves the last observation raw
    moments = [[rms.mean, rms.var, rms.count] for rms in (venv.obs_rms, venv.ret_rms)]
    return np.hstack([seen, *moments[0], *moments[1], venv.ret, venv.get_original_reward(), *venv.get_original_obs()])


def wrappers():
    vec = load("vec_env")
    numbers = {"dummy": play(noise()), "stack": play(vec.VecFrameStack(noise(), 3))}
    for name, options in [
        ("default", {}),
        ("frozen", {"training": False}),
        ("rewards alone", {"norm_obs": False}),
        ("observations alone", {"norm_reward": False}),
        ("tight", {"clip_obs": 1.0, "clip_reward": 0.5, "gamma": 0.5, "epsilon": 0.1}),
    ]:
        venv = vec.VecNormalize(noise(), **options)
        numbers["normalize " + name] = normalized(venv)
    if PACKAGE == "stable_baselines":
        venv.save(os.path.join(FOLDER, "saved.pkl"))
        venv.save_running_average(FOLDER)
    numbers["loaded"] = normalized(vec.VecNormalize.load(os.path.join(FOLDER, "saved.pkl"), noise()))
    venv = vec.VecNormalize(noise())
    venv.load_running_average(FOLDER)
    numbers["loaded averages"] = normalized(venv)
    numbers["normalized stack"] = normalized(vec.VecNormalize(vec.VecFrameStack(noise(), 2)))
    return numbers


def helpers():
    schedules = load("schedules")
    maths = load("math_util")
    random = np.random.RandomState(0)
    left = random.randn(20)
    right = random.randn(20)
    starts = random.rand(20) < 0.3
    box = gym.spaces.Box(-2, 6, (20,))
    numbers = {
        "discount": maths.discount(left.reshape(10, 2), 0.9),
        "boundaries": maths.discount_with_boundaries(left, starts, 0.9),
        "explained": maths.explained_variance(left, left + right),
        "scale": [maths.scale_action(box, left), maths.unscale_action(box, left)],
        "tiles": load("tile_images").tile_images(random.rand(5, 2, 3, 3)),
    }
    for name, schedule in [
        ("linear", schedules.LinearSchedule(8, 0.1, 2.0)),
        ("piecewise", schedules.PiecewiseSchedule([(2, 1.0), (5, 3.0), (9, 0.0)], outside_value=7)),
    ]:
        numbers[name] = [schedule.value(step) for step in range(12)]
    for name in schedules.SCHEDULES:
        scheduler = schedules.Scheduler(3.0, 16, name)
        numbers["scheduler " + name] = [scheduler.value() for _ in range(18)]
    return numbers


def adam():
    start = [np.arange(6, dtype=np.float32).reshape(2, 3), np.ones(2, np.float32)]
    if PACKAGE == "stable_baselines":
        import tensorflow as tf

        start = [tf.Variable(array) for array in start]
        session = tf.InteractiveSession()
        session.run(tf.global_variables_initializer())
    optimizer = load("mpi_adam").MpiAdam(start, beta1=0.8, epsilon=1e-3)
    for gradient in np.random.RandomState(0).randn(20, 8):
        optimizer.update(gradient, 0.05)
    return {"adam": [optimizer.getflat(), optimizer.exp_avg, optimizer.exp_avg_sq]}


def frames():
    class Screen(gym.Env):
        observation_space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)

    screen = np.random.RandomState(0).randint(256, size=(210, 160, 3)).astype(np.uint8)
    return {"warp": load("atari_wrappers").WarpFrame(Screen()).observation(screen)}


results = {**wrappers(), **helpers(), **adam(), **frames()}
print(json.dumps({"signatures": signatures(), "numbers": {key: np.array(results[key]).tolist() for key in results}}))
