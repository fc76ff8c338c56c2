"""One script, run on this library and on the real Stable Baselines, must report the same."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import importlib, inspect, io, json, os, sys
import numpy as np

package, gym = sys.argv[1], importlib.import_module(sys.argv[2])
names = ["logger", "results_plotter", "bench.monitor", "common.callbacks", "common.evaluation"]
modules = [importlib.import_module(package + "." + name) for name in names]
logger, plotter, monitor, callbacks, evaluation = modules
report = {"signatures": {}}

def describe(function):
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, int(p.kind), None if p.default is p.empty else repr(p.default)] for p in parameters]

for name, module in zip(names, modules):
    for key, value in vars(module).items():
        home = getattr(value, "__module__", "")
        if key.startswith("_") or not (key.isupper() or home == module.__name__ or "._engine.logs." in home):
            continue
        if inspect.isfunction(value):
            report["signatures"][name + "." + key] = describe(value)
        elif inspect.isclass(value):
            for method, function in inspect.getmembers(value, inspect.isfunction):
                if function.__module__.startswith(package):
                    report["signatures"][name + "." + key + "." + method] = describe(function)
        elif key != "COLORS":
            report["signatures"][name + "." + key] = repr(value)

class Walk(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(9)
    length = 0
    def reset(self):
        self.time = 0
        return np.zeros(1, np.float32)
    def step(self, action):
        self.time += 1
        done = self.time > self.length
        self.length += done
        return np.full(1, self.time, np.float32), int(action) / 4 - 0.25, done, {"lives": 3, "note": "a,b"}

class Model:
    class policy:
        recurrent = False
    num_timesteps = 0
    def get_env(self):
        return None
    def predict(self, observation, state=None, mask=None, deterministic=False):
        return np.asarray(observation)[..., 0].astype(int), None
    def save(self, path):
        report.setdefault("saved", []).append([self.num_timesteps, os.path.splitext(path)[0]])

os.mkdir("episodes")
env = monitor.Monitor(Walk(), "episodes", info_keywords=("lives", "note"))
steps = []
watch = lambda v, _: steps.append([float(v[key]) for key in ("i", "action", "reward", "done", "episode_reward",
                                                             "episode_length")] + [v["obs"].tolist()])
report["evaluation"] = [evaluation.evaluate_policy(Model(), env, 4, callback=watch, return_episode_rewards=True), steps]
header, *rows = open("episodes/monitor.csv").read().splitlines()
report["monitor"] = [sorted(json.loads(header[1:])), [row.split(",")[:2] + row.split(",")[3:] for row in rows]]
frame = monitor.load_results("episodes")
report["results"] = [list(frame), frame.drop(columns="t").values.tolist()]
report["curve"] = np.array(plotter.window_func(*plotter.ts2xy(frame, "timesteps"), 2, np.mean)).tolist()

logger.configure("log", ["log", "csv", "json"])
for row in [{"a": 1}, {"a": 0.123456, "b": "text"}, {"c": -1e-9}]:
    logger.logkvs(row)
    logger.dumpkvs()
report["logs"] = [open("log/" + name).read().splitlines()[name == "log.txt":] for name in sorted(os.listdir("log"))]

model = Model()
evaluate = callbacks.EvalCallback(Walk(), callbacks.StopTrainingOnRewardThreshold(1), n_eval_episodes=2, eval_freq=2,
                                  log_path="eval", best_model_save_path="best", verbose=0)
everything = callbacks.CallbackList([evaluate, callbacks.EveryNTimesteps(7, callbacks.CheckpointCallback(1, "every"))])
everything.init_callback(model)
everything.on_training_start({}, {})
report["go on"] = []
for _ in range(8):
    model.num_timesteps += 3
    report["go on"].append(everything.on_step())
report["evaluations"] = {key: np.squeeze(value).tolist() for key, value in np.load("eval/evaluations.npz").items()}
report["attributes"] = sorted(set(vars(evaluate)) | {key for key in vars(env) if key[0] != "_"} & set(sys.argv[3:]))
json.dump(report, open("report.json", "w"))
"""
MONITOR_ATTRIBUTES = ["t_start", "file_handler", "logger", "rewards", "needs_reset", "episode_rewards", "total_steps"]


@pytest.fixture(scope="module")
def reports(upstream_python, tmp_path_factory):
    found = []
    for python, *names in [
        (sys.executable, "stable_baselines_lstm", "gymnasium"),
        (upstream_python, "stable_baselines", "gym"),
    ]:
        folder = tmp_path_factory.mktemp(names[0])
        command = [python, "-c", SCRIPT, *names, *MONITOR_ATTRIBUTES]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        found.append(json.loads((folder / "report.json").read_text()))
    return found


def test_logs_and_callbacks_have_upstreams_signatures_and_behaviour(reports):
    ours, theirs = reports
    signatures = ours.pop("signatures")
    their_signatures = theirs.pop("signatures")
    assert len(their_signatures) > 150
    assert signatures["common.evaluation.evaluate_policy"].pop() == ["seed", 3, "None"]  # ours, and keyword-only
    differing = {name for name, signature in their_signatures.items() if signatures.get(name) != signature}
    assert differing == {"logger.Logger._do_log"}
    ours["attributes"].remove("_infos")
    assert ours == theirs
