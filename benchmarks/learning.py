"""Train with the files in settings/ on five seeds, and print the returns as a table.

Each run is kept in results/, under a name that depends on its settings, so a second call only does what is missing.
Delete that folder after changing the library.
"""

import argparse
import json
import os
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from stable_baselines_lstm._engine.parallel.group import join
from stable_baselines_lstm.cli import building, settings
from stable_baselines_lstm.common.evaluation import evaluate_policy

HERE = Path(__file__).parent
SEEDS = (0, 1, 2, 3, 4)
EVALUATION_EPISODES = 100
EVALUATION_SEED = 1_000_000
CURVE_POINTS = 25
OWN = "own"
CONTROL = "feed-forward"
TWO_RANKS = "two-ranks"
# One choice changed: the files that it is tried on, and the arguments that change it.
ABLATIONS = {
    "raw-observations": (("*.ppo1-defaults",), {"normalize_observations": False}),
    "raw-values": (("*.ppo1-defaults",), {"normalize_values": False}),
    "fixed-stepsize": (("cartpole-no-velocity.ppo1",), {"adaptive_stepsize": False}),
    "fixed-kl": (("*.trpo-defaults",), {"adaptive_kl": False}),
    "damped": (("*.trpo-defaults",), {"cg_damping": 0.1}),
    "default-gamma-and-lam": (("repeat-previous.ppo1",), {"gamma": 0.99, "lam": 0.95}),
}
VARIANTS = (OWN, CONTROL, TWO_RANKS, *ABLATIONS)


def configure(name, variant, seed):
    """The settings of one run; None if the variant does not apply."""
    own = settings.read(HERE / "settings" / f"{name}.toml", seed=seed)
    if variant == OWN:
        return own
    if variant in ABLATIONS:
        patterns, changes = ABLATIONS[variant]
        applies = any(fnmatch(name, pattern) for pattern in patterns)
        return replace(own, arguments=own.arguments | changes) if applies else None
    if own.policy == "MlpPolicy" or name.endswith("-defaults"):
        return None
    arguments = dict(own.arguments)
    if variant == CONTROL:
        if own.algorithm != "PPO1":
            return None
        arguments |= {"normalize_observations": True, "normalize_values": True}
        return replace(own, policy="MlpPolicy", policy_kwargs={}, arguments=arguments)
    if not name.startswith("cartpole-no-velocity"):
        return None
    # Each rank takes half of the rollout and half of each minibatch, so that the updates stay what they were.
    default = building.make_model(own)
    rollout = "timesteps_per_actorbatch" if own.algorithm == "PPO1" else "timesteps_per_batch"
    halved = [rollout] if own.envs == 1 else []
    if own.algorithm == "PPO1":
        halved.append("optim_batchsize")
    arguments |= {key: getattr(default, key) // 2 for key in halved}
    return replace(own, envs=max(1, own.envs // 2), arguments=arguments)


def result_path(name, variant, seed):
    digest = zlib.crc32(configure(name, variant, seed).to_toml().encode())
    return HERE / "results" / f"{name}.{variant}.{seed}.{digest:08x}.json"


def train(name, variant, seed):
    chosen = configure(name, variant, seed)
    model = building.make_model(chosen).learn(chosen.steps)
    if model.rank > 0:
        return
    lengths, returns = (model.env.env_method(f"get_episode_{kind}") for kind in ("lengths", "rewards"))
    ends = np.concatenate([np.cumsum(own) for own in lengths]) * chosen.envs * join().size
    bins = np.minimum(ends * CURVE_POINTS // chosen.steps, CURVE_POINTS - 1)
    with np.errstate(invalid="ignore"):
        curve = np.bincount(bins, np.concatenate(returns), CURVE_POINTS) / np.bincount(bins, None, CURVE_POINTS)
    env = building.make_raw_env(replace(chosen, seed=EVALUATION_SEED * (seed + 1)), n_envs=20)
    score, _ = evaluate_policy(model, env, EVALUATION_EPISODES)
    path = result_path(name, variant, seed)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"return": score, "curve": curve.tolist()}))


def launch(name, variant):
    """All missing seeds in one process, which compiles once."""
    if missing := [str(seed) for seed in SEEDS if not result_path(name, variant, seed).exists()]:
        launcher = [Path(sys.executable).with_name("mpirun"), "-np", "2"] if variant == TWO_RANKS else []
        subprocess.run(
            [*launcher, sys.executable, __file__, name, "--variants", variant, "--seeds", *missing], check=True
        )


def results(name, variant):
    return [json.loads(result_path(name, variant, seed).read_text()) for seed in SEEDS]


def print_table(runs):
    def summary(scores):
        digits = 2 if max(map(abs, scores)) <= 1.01 else 0
        return f"{np.median(scores):.{digits}f} ({', '.join(f'{score:.{digits}f}' for score in scores)})"

    print("Each cell is the median, and then seeds 0 to 4.\n")
    print("| Settings | Variant | Steps | Score | Training return in the last third |\n|---|---|---|---|---|")
    for name, variant in runs:
        scores = [result["return"] for result in results(name, variant)]
        late = [np.nanmean(result["curve"][-(CURVE_POINTS // 3) :]) for result in results(name, variant)]
        print(f"| `{name}` | {variant} | {configure(name, variant, 0).steps:,} | {summary(scores)} | {summary(late)} |")


def plot(runs, path):
    import matplotlib.pyplot as plt

    tasks = list(dict.fromkeys(name.partition(".")[0] for name, _ in runs))
    columns = min(len(tasks), 4)
    rows = -(-len(tasks) // columns)
    size = (7, 3.2) if len(tasks) == 1 else (3.4 * columns, 2.9 * rows)
    figure, panels = plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    for name, variant in runs:
        chosen = configure(name, variant, 0)
        panel = panels.flat[tasks.index(name.partition(".")[0])]
        curves = np.array([result["curve"] for result in results(name, variant)])
        steps = (np.arange(CURVE_POINTS) + 0.5) * chosen.steps / CURVE_POINTS / 1000
        colour = "0.45" if variant == CONTROL else {"PPO1": "#0072b2", "TRPO": "#d55e00"}[chosen.algorithm]
        label = chosen.algorithm
        if chosen.policy != "MlpPolicy":
            label += ", LSTM"
        if variant == CONTROL:
            label += ", no memory"
        panel.plot(steps, np.nanmedian(curves, 0), color=colour, label=label)
        panel.fill_between(steps, np.nanmin(curves, 0), np.nanmax(curves, 0), color=colour, alpha=0.18, linewidth=0)
        panel.set(
            title=chosen.env.rpartition(":")[2].removeprefix("popgym-"),
            xlabel="Thousand steps",
            ylabel="Training return",
        )
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False, fontsize="small")
    for unused in panels.flat[len(tasks) :]:
        unused.remove()
    figure.savefig(path, dpi=110)


def main():
    names = sorted(path.stem for path in (HERE / "settings").glob("*.toml"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names, help="of files in settings/, without .toml; all by default")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--plot", type=Path, help="draw the learning curves into this file")
    parser.add_argument("--seeds", nargs="+", type=int, help="only train these, in this process")
    options = parser.parse_args()
    runs = [(name, variant) for name in options.names for variant in options.variants if configure(name, variant, 0)]
    if options.seeds:
        for name, variant in runs:
            for seed in [seed for seed in options.seeds if not result_path(name, variant, seed).exists()]:
                train(name, variant, seed)
        return
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda run: launch(*run), [run for run in runs if run[1] != TWO_RANKS]))
    for run in runs:  # a job of two ranks needs the cores to itself
        launch(*run)
    print_table(runs)
    if options.plot:
        plot([run for run in runs if run[1] in (OWN, CONTROL) and not run[0].endswith("-defaults")], options.plot)


if __name__ == "__main__":
    main()
