"""Learn from logs and from a teacher, as in docs/logs-and-teachers.md, and print what came of it.

"teacher" needs `pip install pybullet pybullet-envs-gymnasium`. Choose settings on seeds from 10 up.
"""

import os
import resource
import tempfile
import time
import warnings
from functools import partial

import gymnasium
import kept
import numpy as np
import walkers

import stable_baselines_lstm
from stable_baselines_lstm import SAC
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj

EVALUATION_SEED = 1_000_000
EVALUATIONS = 40


def swing_up(observation):
    """Pumps energy into the pendulum, and then balances it."""
    cosine, sine, speed = observation
    if cosine > 0.85:
        return np.clip([-10 * np.arctan2(sine, cosine) - 2 * speed], -2, 2)
    missing_energy = 15 * (1 - cosine) - 0.5 * speed**2
    return np.clip([0.5 * missing_energy * speed + 0.5 * (abs(speed) < 0.05)], -2, 2)


def balance(observation):
    return int(0.1 * observation[1] + 3 * observation[2] + observation[3] > 0)


def logs(task, seed, good, random):
    """So many episodes of a good rule, and so many at random."""
    env = gymnasium.make(task)
    env.reset(seed=seed)
    env.action_space.seed(seed)
    rules = [(balance if task == "CartPole-v1" else swing_up, good), (lambda _: env.action_space.sample(), random)]
    parts = [generate_expert_traj(rule, env=env, n_episodes=count) for rule, count in rules if count]
    return ExpertDataset(traj_data={key: np.concatenate([x[key] for x in parts]) for key in parts[0]}, verbose=0)


def plain(algorithm, task, seed):
    noise = {"action_noise": 0.1} if algorithm == "TD3" else {}
    return getattr(stable_baselines_lstm, algorithm)("MlpPolicy", task, seed=seed, **noise)


def score(model, make, episodes=20):
    return evaluate_policy(model, [make() for _ in range(episodes)], episodes, seed=EVALUATION_SEED)[0]


def go_on(model, task, steps):
    """The score before, the lowest on the way, and the last."""
    scores = []

    def evaluate(*_):
        if model.num_timesteps % (steps // EVALUATIONS) == 0:
            scores.append(score(model, partial(gymnasium.make, task)))

    before = score(model, partial(gymnasium.make, task))
    model.learn(steps, evaluate)
    return {"before": before, "lowest": min(scores), "last": score(model, partial(gymnasium.make, task))}


def offline(algorithm, task, seed):
    data = logs(task, seed, *((3, 200) if algorithm == "DQN" else (20, 80)))
    clone = plain(algorithm, task, seed).pretrain(data, 20, 1e-3)
    model = plain(algorithm, task, seed)
    model.add_to_replay_buffer(data)
    model.learn_offline(30_000)
    return {"logs": data.avg_ret, "clone": score(clone, partial(gymnasium.make, task))} | go_on(model, task, 20_000)


def fine_tuning(algorithm, task, seed):
    return go_on(plain(algorithm, task, seed).pretrain(logs(task, seed, 30, 0), 300, 1e-3), task, 60_000)


def teacher(seed):
    """All students share one teacher, which is kept beside the results."""
    make = partial(walkers.with_keys, "Hopper", ["state", "positions"])
    if not (path := kept.FOLDER / "teacher.zip").exists():
        kept.FOLDER.mkdir(exist_ok=True)
        SAC.recommended(make, policy_kwargs={"ignore_keys": ["positions"]}, seed=0, verbose=0).learn(200_000).save(path)
    expert = SAC.load(path)
    student = SAC.recommended(make, policy_kwargs={"ignore_keys": ["state"]}, seed=seed, verbose=0)
    return {"teacher": score(expert, make, 10), "student": score(student.distill(expert, 200_000), make, 10)}


def size(steps, _seed):
    """A Minari dataset of HalfCheetah's sizes, into the buffer of an LSTM."""
    import minari
    from minari.data_collector import EpisodeBuffer

    spaces = {
        "observation_space": gymnasium.spaces.Box(-9, 9, (26,)),
        "action_space": gymnasium.spaces.Box(-1, 1, (6,)),
    }
    rng = np.random.default_rng(0)
    episode = EpisodeBuffer(
        observations=rng.random((1001, 26), np.float32),
        actions=rng.random((1000, 6), np.float32),
        rewards=[0.0] * 1000,
        terminations=[False] * 1000,
        truncations=[False] * 999 + [True],
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        stored = minari.create_dataset_from_buffers("noise-v0", [episode] * (steps // 1000), **spaces)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        began = time.process_time()
        data = ExpertDataset(stored, verbose=0)
        read = time.process_time()
        SAC("MlpLstmPolicy", data).add_to_replay_buffer(data)
    return {
        "seconds to read": read - began,
        "seconds to add": time.process_time() - read,
        "peak MB": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024,
    }


RUNS = {
    f"{kind.__name__} {algorithm}": partial(kind, algorithm, "CartPole-v1" if algorithm == "DQN" else "Pendulum-v1")
    for kind, algorithms in ((offline, ("SAC", "TD3", "DQN")), (fine_tuning, ("SAC", "TD3", "DQN", "PPO1")))
    for algorithm in algorithms
}
RUNS |= {"teacher": teacher, "250k steps": partial(size, 250_000), "1M steps": partial(size, 1_000_000)}


def measure(run):
    warnings.filterwarnings("ignore", module="gymnasium|minari")
    return RUNS[run["task"]](run["seed"])


if __name__ == "__main__":
    options = kept.parser(__doc__, RUNS, seeds=range(3)).parse_args()
    for name in options.names:
        runs = [{"task": name, "seed": seed} for seed in options.seeds]
        # The first alone, since it may train the teacher.
        found = [*kept.results(measure, runs[:1], 1), *kept.results(measure, runs[1:], options.jobs)]
        figures = (f"{key} {kept.listed([one[key] for one in found])}" for key in found[0] if key != "run")
        print(f"{name}: {'; '.join(figures)}", flush=True)
