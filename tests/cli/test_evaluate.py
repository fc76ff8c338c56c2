import json
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.cmd_util import make_vec_env
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import VecNormalize
from tests.support.mpi import ROOT

from . import toys

REFERENCE = ROOT / "tests/data/reference"


@pytest.fixture
def evaluate(command):
    def run(line):
        status, out, err = command(f"evaluate {line} --json")
        assert status == 0, err
        return json.loads(out)

    return run


def test_the_score_is_the_actors_in_the_environments_own_units(evaluate):
    env = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    env.obs_rms.mean = np.full(3, 2.0)
    env.obs_rms.var = np.full(3, 0.1)
    env.ret_rms.var = 100.0
    model = PPO1("LstmPolicy", env, policy_kwargs={"n_lstm": 8}, seed=0)
    model.save("model.zip")
    result = evaluate("model.zip --env Pendulum-v1 --episodes 1 --seed 5")
    for wiped, reported in ((False, result), (True, result["memory_wiped"])):
        raw = gymnasium.make("Pendulum-v1")
        actor = model.actor()
        total = 0
        observation, _ = raw.reset(seed=5)
        for _ in range(reported["lengths"][0]):
            observation, reward, *_ = raw.step(actor(observation, wiped))
            total += reward
        assert reported["mean"] == pytest.approx(total, abs=1e-3)
    assert result["mean"] != pytest.approx(result["memory_wiped"]["mean"], abs=1e-3)


def test_the_seed_decides_the_episodes_and_the_sampled_actions(evaluate, untrained_run):
    untrained_run(env="CartPole-v1", n_lstm=8)
    first, again, other = (evaluate(f"run --no-deterministic --seed {seed}") for seed in (1, 1, 2))
    assert first == again
    assert other["returns"] != first["returns"] != evaluate("run --seed 1")["returns"]


def test_the_runs_environment_can_be_changed(evaluate, refusal, untrained_run):
    untrained_run(env_kwargs={"length": 4, "cues": 3}, n_lstm=8, eval_episodes=2)
    assert evaluate("run")["lengths"] == [4, 4]
    assert evaluate("run/best_model.zip --env-kwargs '{length=9}' --episodes 1")["lengths"] == [9]
    assert "cannot play CartPole-v1" in refusal("evaluate run --env CartPole-v1")


def test_a_runs_own_policy_loads_with_no_pickle(evaluate, untrained_run):
    untrained_run(policy=f"{toys.NAME}:NarrowPolicy")
    assert len(evaluate("run")["returns"]) == 10


def test_an_old_environment_that_prints_does_not_spoil_the_json(evaluate, untrained_run):
    untrained_run(env=f"{toys.NAME}:OldStyle", policy="MlpPolicy")
    result = evaluate("run")
    assert (result["mean"], result["memory_wiped"]) == (2, None)


def test_an_endless_episode_is_cut(command, evaluate, untrained_run):
    untrained_run(env=f"{toys.NAME}:Endless", policy="MlpPolicy", layers=[1], eval_episodes=1)
    assert evaluate("run --max-length 7")["lengths"] == [7]
    assert "warning: evaluation cuts episodes at 10,000 steps" in command("evaluate run").err


def test_upstreams_files_are_scored_with_their_normalisation(evaluate, refusal):
    model = REFERENCE / "ppo1_cartpole.pkl"
    statistics = REFERENCE / "vec_normalize.pkl"
    assert "give --env" in refusal(f"evaluate {model}")
    for option in ("", f"--vec-normalize {statistics}"):
        env = make_vec_env("CartPole-v1", seed=0)
        if option:
            env = VecNormalize.load(statistics, env)
            env.norm_reward = False
        returns, _ = evaluate_policy(PPO1.load(model), env, 3, return_episode_rewards=True)
        assert evaluate(f"{model} --env CartPole-v1 --episodes 3 {option}")["returns"] == returns


def test_a_video_has_a_picture_for_each_step_of_the_first_episode(evaluate, untrained_run):
    untrained_run(env="CartPoleNoVelocity-v1", n_lstm=8)
    result = evaluate("run --episodes 2 --video films/agent.mp4")
    assert imageio_ffmpeg.count_frames_and_secs("films/agent.mp4")[0] == result["lengths"][0]
    assert list(Path("films").iterdir()) == [Path(result["video"])]


def test_what_cannot_be_filmed_read_or_exported_gets_one_line(refusal, untrained_run):
    run = untrained_run(n_lstm=8)
    assert "cannot be filmed" in refusal("evaluate run --video agent.mp4")
    assert "ends in .mp4" in refusal("evaluate run --video agent.gif")
    assert "'.pt'" in refusal("export run agent.pt")
    run.best_model.write_bytes(run.best_model.read_bytes()[:500])
    assert "best_model.zip" in refusal("evaluate run")


def test_an_exported_run_acts_as_its_model(command, untrained_run):
    run = untrained_run(env="Pendulum-v1", n_lstm=8, normalize=True)
    assert command("export run agent.onnx").status == 0
    actor = PPO1.load(run.best_model).actor()
    observation = np.float32([[0.5, -1, 30]])
    expected = actor(observation)
    session = onnxruntime.InferenceSession("agent.onnx")
    values = (observation, np.zeros_like(actor.state), np.array([True]))
    action, _ = session.run(None, {one.name: value for one, value in zip(session.get_inputs(), values, strict=True)})
    np.testing.assert_allclose(action, expected, atol=1e-6)
