import json
from pathlib import Path

import numpy as np
import pytest

from stable_baselines_lstm import PPO1, logger
from stable_baselines_lstm.cli import curves
from stable_baselines_lstm.cli.environments import make_env
from stable_baselines_lstm.cli.runs import Run
from stable_baselines_lstm.cli.settings import read
from stable_baselines_lstm.common import SelfPlay, TeamPlay
from stable_baselines_lstm.common.vec_env import CompiledVecEnv

from . import toys

RELAY = "tests.games.toys:Relay"
SHORT = "--policy MlpPolicy --timesteps-per-actorbatch 32 --steps 192 --eval-episodes 3 --quiet --out run"


@pytest.mark.parametrize(
    ("task", "kind", "envs"),
    [
        ("gymnax:CartPole-v1 --envs 2", CompiledVecEnv, 2),
        (f"{RELAY} --env-type self_play --envs 2", SelfPlay, 2),
        (f"{RELAY} --env-type team_play_with_state --envs 2", TeamPlay, 3),
    ],
)
def test_a_run_on_a_batch_trains_is_scored_and_has_a_curve(command, task, kind, envs):
    status, _, err = command(f"train PPO1 {task} {SHORT}")
    assert status == 0, err
    run = Run(Path("run"))
    env = make_env(run.settings())
    assert (type(env), env.num_envs, run.settings().envs) == (kind, envs, envs)
    assert len(json.loads(command("evaluate run --json").out)["returns"]) == 3
    rows = logger.read_csv(run.logs / "progress.csv")
    assert rows["eval/mean_reward"].notna().any()
    assert curves.read(run.folder).y[-1] == pytest.approx(rows["EpRewMean"].iloc[-1])
    if kind is TeamPlay:
        assert PPO1.load(run.final_model).policy_kwargs["critic_only"] == ["state"]


@pytest.mark.thorough
def test_advice_for_a_team_fills_whole_games_and_keeps_the_state_from_the_actor(command):
    status, _, err = command(f"train {RELAY} --env-type team_play_with_state --recommended --steps 1 --out run --quiet")
    assert status == 0, err
    assert Run(Path("run")).settings().envs % 3 == 0
    assert list(PPO1.load("run/final_model.zip").policy_kwargs["critic_only"]) == ["state"]


def test_a_factory_may_give_a_compiled_environment():
    Path("rules.py").write_text("import gymnax\n\ndef make():\n    return gymnax.make('CartPole-v1')\n")
    env = make_env(read(env="rules:make", env_type="compiled", envs=4, env_kwargs={"max_episode_steps": 2}))
    env.reset()
    assert [env.step(np.zeros(4, int))[2].all() for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gymnax:CartPole-v1 --subprocesses", "leave out subprocesses"),
        ("Cue-v0 --env-type self_play", "module:factory"),
        (f"{toys.NAME}:Endless --env-type team_play", "PettingZoo"),
        (f"{RELAY} --env-type self_play --eval-max-length 3", "played to its end"),
        ("Cue-v0 --env-type teams", "env_type"),
    ],
)
def test_what_cannot_be_is_refused(refusal, line, cause):
    assert cause in refusal(f"train PPO1 {line}")


def test_evaluation_uses_the_workers_and_reports_the_success_rate(command):
    assert command(f"train PPO1 {toys.NAME}:Judged --envs 2 --subprocesses {SHORT} --log-formats json").status == 0
    assert "eval/success_rate" in logger.read_json("run/logs/progress.json")
    for trace in Path().glob("stepped-by-*"):
        trace.unlink()
    result = json.loads(command("evaluate run --json --episodes 20").out)
    assert len(list(Path().glob("stepped-by-*"))) == 2
    assert 0 < result["success_rate"] == np.mean(np.array(result["returns"]) > 0) < 1
    Path("run/settings.toml").write_text(
        Path("run/settings.toml").read_text().replace("processes = true", "processes = false")
    )
    assert "success rate" in command("evaluate run").out
