"""All that a job survives, in one job. Each rank writes what it saw to FOLDER/RANK.pickle."""

import pickle
import signal
import sys
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
from mpi4py import MPI

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines_lstm.common.vec_env import VecNormalize
from tests.learning import engine
from tests.training import tiny as toys
from tests.training.tiny import (
    ALGORITHMS,
    BATCH,
    HORIZON,
    ON_POLICY,
    REWARDED,
    At,
    Walk,
    fingerprint,
    send,
    throw,
    tiny,
    walks,
)

FOLDER = Path(sys.argv[1])
WORLD = MPI.COMM_WORLD
RANK = WORLD.rank
SIZE = WORLD.size
IS_LAST = RANK == SIZE - 1
STEPS = BATCH * SIZE
SCENARIOS = {}


def scenario(*variants):
    def register(function):
        for variant in variants:
            SCENARIOS[function.__name__, variant] = lambda variant=variant: function(variant)
        if not variants:
            SCENARIOS[function.__name__] = function

    return register


def on_last(value, otherwise=None):
    return value if IS_LAST else otherwise


def outcome(model, *args, **kwargs):
    """How `learn` ends, and the state that it leaves."""
    error = None
    try:
        model.learn(*args, **kwargs)
    except BaseException as caught:
        error = f"{type(caught).__name__}: {caught}"
    return {"error": error, "state": fingerprint(model), "steps": model.num_timesteps}


class Recorder(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.acted_on = []

    def reset(self, **options):
        self.latest, info = self.env.reset(**options)
        return self.latest, info

    def step(self, action):
        self.acted_on.append(self.latest)
        self.latest, *rest = self.env.step(action)
        return self.latest, *rest


@scenario(*ALGORITHMS)
def training(algorithm):
    env = walks(wrap=Recorder)
    model = tiny(algorithm, env)
    initial = model.get_parameters()
    return {
        **outcome(model, 3 * STEPS),
        "initial": initial,
        "parameters": model.get_parameters(),
        "samples": np.concatenate([one.acted_on for one in env.envs]),
        "again": fingerprint(tiny(algorithm).learn(3 * STEPS)),
        "own_seeds": fingerprint(tiny(algorithm, seed=RANK + 1).learn(STEPS)),
        "no_seed": fingerprint(tiny(algorithm, seed=None).learn(STEPS)),
    }


@scenario(*ON_POLICY)
def unequal_counts(algorithm):
    """Each sequence counts on one rank at most, so one process can hold all that counts in the same shapes."""
    owners = [0, 1, 1, 1] if SIZE == 2 else [0, 2, 2, 2]  # of three ranks, the middle one has nothing
    # Heavy damping makes TRPO's step its gradient, whichever sequences the Fisher product samples.
    options = {"cg_damping": 1e4, "max_kl": 1.0} if algorithm in ("TRPO", "GAIL") else {}
    model = tiny(algorithm, walks(counts=lambda t: owners[t // 4] == RANK and t != 6), **options)
    seen = {}

    def both_ways(update, learner, data):
        opening = model._trainer.snapshot()
        parts = WORLD.allgather(data)
        alone = engine.learner_of(model)
        for name, (sequences, own) in {"alone": (merged(parts), alone), "together": (data, learner)}.items():
            model._trainer.restore(opening)
            own.rng = np.random.default_rng(0)
            row = update(own, sequences)
            seen[name] = {
                "step": model._trainer.bound.flat - opening.parameters,
                "moment": engine.moment(model).copy(),
                "row": row,
            }
        seen["count"] = int(data.valid.sum())
        return dict(row)  # the loop adds to it

    def merged(parts):
        def pick(arrays, axis=1):
            return np.stack([arrays[owners[b // 2]].take(b, axis) for b in range(2 * len(owners))], axis)

        fields = {}
        for name, arrays in zip(parts[0]._fields, zip(*parts, strict=True), strict=True):
            if isinstance(arrays[0], dict):
                fields[name] = {key: pick([one[key] for one in arrays]) for key in arrays[0]}
            elif arrays[0] is not None:
                fields[name] = pick(arrays, 0 if name == "state" else 1)
        return parts[0]._replace(**fields)

    with engine.updating_by(model, both_ways):
        model.learn(STEPS)
    return seen


@scenario(*ALGORITHMS)
def normalized(algorithm):
    env = VecNormalize(walks())
    seen = []
    tiny(algorithm, env).learn(2 * STEPS, lambda *_: seen.append(env.get_original_obs()))
    return {"seen": np.concatenate(seen), "statistics": env.statistics_state()}


@scenario(*ALGORITHMS)
def stop(algorithm):
    calls = []
    talkative = [lambda *_: calls.append(WORLD.allreduce(1)), At(STEPS + 1, lambda _: not IS_LAST)]
    return {**outcome(tiny(algorithm), 9 * STEPS, talkative), "calls": len(calls)}


@scenario(*ALGORITHMS)
def poison(algorithm):
    mishaps = on_last({HORIZON + 3: toys.nan_observation}, {})
    seen = outcome(model := tiny(algorithm, VecNormalize(walks(mishaps))), 2 * STEPS, lambda *_: WORLD.Barrier())
    outcome(opened := tiny(algorithm, VecNormalize(walks())), 2 * STEPS, At(STEPS + 1, send(signal.SIGINT)))
    model.save(FOLDER / f"poisoned-{algorithm}")
    return {**seen, "opened": fingerprint(opened)}


@scenario(*REWARDED)
def overflow(algorithm):
    model = tiny(algorithm, walks(on_last({2: toys.spoil(1, 3e38), 3: toys.spoil(1, 3e38)}, {})))
    return {"before": WORLD.bcast(fingerprint(model)), **outcome(model, STEPS)}


@scenario(*ALGORITHMS)
def resume(algorithm):
    def run(callback=None, name="broken"):
        folder = FOLDER / f"{name}-{algorithm}" if RANK == 0 else None
        return outcome(tiny(algorithm, VecNormalize(walks())), 4 * STEPS, callback, checkpoint_dir=folder)

    return {
        "terminated": run(on_last(At(STEPS + 9, send(signal.SIGTERM)))),
        "interrupted": run(At(2 * STEPS + 9, send(signal.SIGINT))),
        "resumed": run(),
        "unbroken": run(name="unbroken"),
    }


@scenario()
def buffers_on_fewer_ranks():
    def run(**options):
        model = tiny("DQN", buffer_size=1000, **options).learn(2 * STEPS, checkpoint_dir=FOLDER / "buffers")
        return [step[2] for step in model.replay_buffer.storage]

    fewer = WORLD.Split(IS_LAST)
    seen = {"before": run(), "after": [] if IS_LAST else run(comm=fewer)}
    WORLD.Barrier()
    return seen


@scenario()
def changed_ranks():
    """All ranks, then all but the last, then all again."""
    fewer = WORLD.Split(IS_LAST)
    total = 12 * BATCH
    folder = FOLDER / "changed"
    first = outcome(tiny(), total, At(STEPS + 1, send(signal.SIGTERM)), checkpoint_dir=folder)
    second = None
    if not IS_LAST:
        second = outcome(tiny(comm=fewer), total, At(6 * BATCH + 1, send(signal.SIGTERM)), checkpoint_dir=folder)
    WORLD.Barrier()
    env = walks(wrap=Recorder)
    third = outcome(tiny(env=env), total, checkpoint_dir=folder)
    return {"runs": [first, second, third], "samples": np.concatenate([one.acted_on for one in env.envs])}


@scenario()
def parts():
    part = WORLD.Split(IS_LAST)
    time.sleep(1.5 * (RANK == 1))  # a late rank is not taken for one that has exited
    return outcome(tiny(comm=part, seed=int(IS_LAST)), (4 if IS_LAST else 2) * BATCH)


@scenario()
def first_rank_alone():
    model = tiny(verbose=RANK == 0)
    folder = FOLDER / "first"
    evaluation = EvalCallback(Walk(), n_eval_episodes=1, eval_freq=HORIZON, best_model_save_path=folder, verbose=0)
    seen = outcome(model, 3 * STEPS, [evaluation, CheckpointCallback(HORIZON, folder)] if RANK == 0 else None)
    if RANK == 0:
        model.save(folder / "last")
        seen["loaded"] = PPO1.load(folder / "last").get_parameters()
    return seen


@scenario()
def common_error():
    model = tiny()
    seen = outcome(model, 9 * STEPS, At(STEPS + 9, throw(KeyError("pruned"))))
    model.save(FOLDER / "after-error")
    return {**seen, "afterwards": outcome(model, STEPS)}


@scenario("n_lstm", "space", "horizon", "environments", "total", "algorithm", "callback", "drift", "pretrain")
def mismatch(kind):
    def nudge(model):
        weights = model.get_parameters()
        model.load_parameters({**weights, "model/lstm1/b:0": weights["model/lstm1/b:0"] + 1e-3})

    odd = {
        "n_lstm": {"n_lstm": 5},
        "space": {"env": ["Cue-v0"] * 2},
        "horizon": {"timesteps_per_actorbatch": 8},
        "environments": {"env": Walk()},
        "algorithm": {"algorithm": "PPO2"},
    }
    events = {"callback": lambda model: setattr(model, "optim_epochs", 3), "drift": nudge}
    model = tiny(**on_last(odd.get(kind, {}), {}))
    if kind == "pretrain" and IS_LAST:
        from stable_baselines_lstm.gail import ExpertDataset

        steps = {"obs": np.zeros((8, 2)), "actions": np.zeros((8, 1)), "episode_starts": np.arange(8) % 2 == 0}
        dataset = ExpertDataset(traj_data={**steps, "episode_returns": np.zeros(4)}, verbose=0)
        model.learn = lambda *_: model.pretrain(dataset)
    return outcome(model, (100 + (kind == "total" and IS_LAST)) * STEPS, on_last(At(1, events.get(kind))))


@scenario()
def foreign_folder():
    return outcome(tiny(env=VecNormalize(walks()), seed=7), STEPS, checkpoint_dir=FOLDER / "unbroken-PPO1")


@scenario()
def unsavable_state():
    class Attached(gymnasium.Wrapper):
        def state_dict(self):
            return {"handle": (lambda: None) if IS_LAST else 0}

        def load_state_dict(self, state):
            raise AssertionError("it was never saved")

    def run(callback=None):
        return outcome(tiny(env=walks(wrap=Attached)), 2 * STEPS, callback, checkpoint_dir=FOLDER / "unsavable")

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runs = [run(At(STEPS + 1, send(signal.SIGTERM))), run()]
    return {"runs": runs, "warnings": [str(warning.message) for warning in caught]}


if __name__ == "__main__":
    results = {name: run() for name, run in SCENARIOS.items()}
    (FOLDER / f"{RANK}.pickle").write_bytes(pickle.dumps(results))
