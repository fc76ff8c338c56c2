"""All that needs TensorFlow in the tests' own process. One small network serves throughout."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from stable_baselines_lstm import PPO1, __version__, logger
from stable_baselines_lstm.cli import building, choosing, loading, main, seeds
from stable_baselines_lstm.cli.runs import Run
from stable_baselines_lstm.gail import generate_expert_traj

from . import toys
from .toys import SMALL

EVENTFUL = f"train {toys.NAME}:Eventful {SMALL} --steps 512 --eval-every 256 --eval-episodes 2 --normalize"


def same_weights(*folders):
    one, other = (PPO1.load(Path(folder, "final_model.zip")).get_parameters() for folder in folders)
    return all(np.array_equal(one[name], other[name]) for name in one)


def test_a_first_run_learns_to_remember_and_its_suggestions_work(command):
    status, out, err = command(f"train PPO1 Cue-v0 {SMALL} --steps 6e3 --eval-episodes 40 --out 'my run'")
    assert status == 0
    assert "return" in err and "100%" in err
    assert json.loads(Path("my run/versions.jsonl").read_text())["stable_baselines_lstm"] == __version__
    assert len(np.load("my run/logs/evaluations.npz")["timesteps"]) == 10
    result = json.loads(command("evaluate 'my run' --json").out)
    assert result["mean"] > 0.9 > 0.8 > result["memory_wiped"]["mean"]
    assert f"{result['mean']:.2f} +/-" in out
    assert "relies on its memory" in command("evaluate 'my run'").out
    suggestions = [shlex.split(line)[1:] for line in out.partition("Next\n")[2].splitlines()]
    assert [(words[0], main(words)) for words in suggestions] == [
        (name, 0) for name in ("evaluate", "plot", "export", "train")
    ]
    assert Path("curves.png").is_file() and Path("my run/agent.onnx").is_file()
    assert PPO1.load("my run/final_model.zip").num_timesteps >= 12_000
    assert set(np.diff(logger.read_csv("my run/logs/progress.csv")["TimestepsSoFar"])) == {256}


def test_a_run_is_the_same_after_an_interruption_and_from_its_settings(command, monkeypatch):
    command(f"{EVENTFUL} --out whole")
    with monkeypatch.context() as patch:
        patch.setenv("TOY_EVENT", "interrupt")
        assert command("train --settings whole/settings.toml --out cut --eval-every 0").status == 130
    assert "checkpoint-" in command("evaluate cut").out
    assert command("train --out cut").out.startswith("Resuming")
    command("train --settings whole/settings.toml --out other --seed 1")
    assert same_weights("whole", "cut") and not same_weights("whole", "other")


def test_without_out_each_experiment_keeps_a_folder_of_its_own(command):
    changes = ("", "--lam 0.5", "--lam 0.95 --steps 768", "--lam 0.5")
    openings = [command(f"{EVENTFUL} {change}").out.splitlines()[0].split() for change in changes]
    first = openings[0][-1]
    assert [(words[0], words[-1]) for words in openings] == [
        (verb, folder) for verb in ("Training", "Resuming") for folder in (first, f"{first}-2")
    ]


def test_a_refused_change_leaves_the_run_as_it_was(command):
    command(f"{EVENTFUL} --out run")
    kept = [Path("run/settings.toml"), Path("run/final_model.zip"), *Path("run/logs").glob("*.csv")]
    before = [path.read_bytes() for path in kept]
    for change in ("--n-lstm 8", "--seed 1", "--env Cue-v0"):
        status, _, err = command(f"train --out run {change}")
        assert status == 2 and "choose another --out" in err and err.count("\n") == 1
    assert [path.read_bytes() for path in kept] == before


def test_a_bad_number_gets_one_line_and_a_bug_its_traceback(command, monkeypatch):
    monkeypatch.setenv("TOY_EVENT", "nan")
    status, _, err = command(f"{EVENTFUL} --quiet --out nan")
    assert status == 1 and "nan at step 300" in err and err.count("\n") == 1
    monkeypatch.setenv("TOY_EVENT", "bug")
    with pytest.raises(ValueError, match="a bug in step"):
        command(f"{EVENTFUL} --out bug")


@pytest.mark.parametrize(("algorithm", "rollout"), [("PPO2", "--n-steps"), ("TRPO", "--timesteps-per-batch")])
def test_the_other_algorithms_train_and_their_logs_plot(command, algorithm, rollout):
    line = f"train {algorithm} Cue-v0 --policy MlpPolicy --layers 4 --envs 2 {rollout} 32 --steps 128 --verbose 1"
    status, out, _ = command(line)
    assert status == 0 and "explained_variance" in out
    assert [command(f"plot runs {option}").status for option in ("", "--x seconds", "--evaluations")] == [0] * 3


def test_recommended_settings_are_spelled_out_under_the_users_own_and_kept_on_resuming(command, tmp_path):
    line = "train minigrid:MiniGrid-MemoryS7-v0 --recommended --out run --quiet --eval-every 0 --eval-episodes 1"
    sizes = "--envs 2 --n-lstm 4 --sequence-length 4 --timesteps-per-actorbatch 8 --steps 16"
    assert command(f"{line} {sizes}").status == 0
    result = command("train --out run --quiet --steps 32")
    assert result.status == 0 and result.out.count(", and is now") == 1
    chosen = Run(tmp_path / "run").settings()
    assert (chosen.envs, chosen.policy_kwargs["n_lstm"], chosen.policy_kwargs["memory"]) == (2, 4, ["lru", "gated"])
    assert chosen.arguments["entcoeff"]["initial"] == 0.03 and chosen.policy_kwargs["ignore_keys"] == ["mission"]


@pytest.mark.parametrize(
    "line",
    [
        "A2C Cue-v0",
        "ACER Cue-v0 --replay-start 0",
        "ACKTR Pendulum-v1 --gae-lambda 0.9",
        "GAIL Cue-v0 --expert-dataset expert.npz --timesteps-per-batch 16 --g-step 1",
        "DQN Cue-v0 --learning-starts 0 --no-dueling --normalize",
        "TD3 Pendulum-v1 --learning-starts 0 --train-freq 8 --gradient-steps 1 --batch-size 4 --action-noise 0.1",
    ],
    ids=lambda line: line.split()[0],
)
def test_the_other_algorithms_train_resume_and_are_scored(command, line):
    generate_expert_traj(lambda _: 0, "expert", "Cue-v0", n_episodes=3)
    shared = "--policy MlpPolicy --layers 4 --out run --quiet --eval-every 0 --eval-episodes 1"
    for words in (f"train {line} {shared} --steps 40", "train --out run --quiet --steps 80", "evaluate run"):
        result = command(words)
        assert result.status == 0, result.err
    assert type(loading.load(Path("run")).model).__name__ == line.split()[0]


FATED = f"train {toys.NAME}:Fated {SMALL} --steps 512 --eval-every 256 --eval-episodes 2 --quiet"


def test_wrappers_callbacks_and_an_evaluation_environment_by_name(command):
    parts = f"""--wrappers '[{{use="{toys.NAME}:Bonus", amount=2.5}}, "gymnasium.wrappers:OrderEnforcing"]'"""
    parts += f""" --callbacks '{{use="{toys.NAME}:Witness", path="seen"}}' --info-keys pay"""
    assert command(f"{FATED} {parts} --env-kwargs.pay 1 --eval-env-kwargs.pay 7 --out run").status == 0
    assert Path("seen").read_text() == "3.5"
    log = logger.read_csv("run/logs/progress.csv")
    evaluations = np.load("run/logs/evaluations.npz")
    assert set(log["EpRewMean"]) == {3} and set(log["info/pay"]) == set(log["info/is_success"]) == {1}
    assert (evaluations["results"] == 21).all() and evaluations["info/pay"].tolist() == [[7, 7]] * 2
    assert json.loads(command("evaluate run --json").out)["mean"] == 21
    assert command("train --out run --steps 768 --eval-env Cue-v0").status == 2  # which has no `pay`
    assert command("train --out run --steps 768").status == 0
    assert np.load("run/logs/evaluations.npz")["info/pay"].shape == (3, 2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--wrappers Bonus", "wrappers holds 'Bonus'"),
        (f"--wrappers {toys.NAME}:Bonnus", "no class or function 'Bonnus'"),
        (f"--callbacks {toys.NAME}:Witness", "path"),
        ("--eval-env CartPole-v1", "cannot be evaluated in CartPole-v1"),
        ("--start-from nowhere", "no run or model nowhere"),
        ("--device gpu --backend native", "runs only on the CPU"),
    ],
)
def test_a_wrong_part_is_named_before_a_folder_is_made(refusal, words, cause):
    assert cause in refusal(f"train Cue-v0 {words} --out run")
    assert not Path("run").exists()


def test_a_run_starts_from_a_saved_model_and_its_statistics_and_outlives_it(command):
    command(f"{EVENTFUL} --out first")
    Path("first/final_model.zip").rename("saved.zip")
    saved = PPO1.load("saved.zip")
    unchanged = "--optim-stepsize 0 --steps 256 --eval-every 0 --seed 3"
    assert command(f"train Cue-v0 --env-kwargs.length 3 --start-from saved.zip {unchanged} --out second").status == 0
    second = PPO1.load("second/final_model.zip")
    assert (second.num_timesteps, second.seed, second.policy_kwargs["n_lstm"]) == (256, 3, 16)
    np.testing.assert_array_equal(*(x.get_parameters()["model/lstm1/wh:0"] for x in (saved, second)))
    Path("saved.zip").unlink()
    assert command("train --out second --steps 512").out.startswith("Resuming")
    assert command("train --start-from first --out third").status == 0
    assert Run(Path("third")).settings().env == f"{toys.NAME}:Eventful"


def test_seeds_outlive_the_model_that_they_started_from(command):
    command(f"{EVENTFUL} --out first")
    assert command("train --start-from first --seeds 1 --out many").status == 0
    shutil.rmtree("first")
    assert command("train --out many --steps 512").status == 0
    assert PPO1.load(next(Path("many").glob("seed*/final_model.zip"))).num_timesteps == 512


def test_the_statistics_of_the_model_to_start_from_are_taken_over(command):
    command(f"{EVENTFUL} --out first")
    model = building.make_model(choosing.settings_from(None, {"start_from": "first"}, recommended=False))
    trained = PPO1.load("first/best_model.zip")._trainer.bound.transform.normalization
    found, expected = (one.observations["observation"] for one in (model.get_env().normalization(), trained))
    assert abs(expected.mean).max() > 0.1
    np.testing.assert_allclose([found.mean, found.std], [expected.mean, expected.std])


def test_seeds_side_by_side_are_the_runs_that_each_would_be_alone_and_resume_together(command):
    status, out, _ = command(f"{EVENTFUL} --seeds 3 --seed 4 --out many")
    command(f"{EVENTFUL} --seed 5 --out alone")
    assert status == 0 and same_weights("many/seed5", "alone") and not same_weights("many/seed5", "many/seed6")
    assert "(3 runs)" in command(out.splitlines()[-1].removeprefix("  sb-lstm ")).out
    assert command("train --out many --steps 768").status == 0
    assert [PPO1.load(f"many/seed{seed}/final_model.zip").num_timesteps for seed in (4, 5, 6)] == [768] * 3


def test_a_seed_that_fails_says_where_to_look(command):
    status, _, err = command(f"{FATED} --env-kwargs.fate bug --seeds 2 --out many")
    assert status == 1 and "2 of 2 runs failed" in err
    assert "a bug in step" in Path(err.split()[-1]).read_text()


def test_a_folder_of_seeds_resumes_the_seeds_that_it_has_with_their_own_settings(untrained_run, monkeypatch, command):
    for seed, steps in ((0, 256), (1, 256), (10, 512)):
        untrained_run(f"many/seed{seed}", seed=seed, steps=steps)
    planned = []
    monkeypatch.setattr(seeds, "_side_by_side", lambda runs, _jobs: planned.extend(runs))
    assert command("train --out many").status == 0
    found = [(run.folder.name, own.seed, own.steps) for run, own in planned]
    assert found == [("seed0", 0, 256), ("seed1", 1, 256), ("seed10", 10, 512)]


@pytest.mark.parametrize("change", ["--gamma 0.5", "--env-kwargs.pay 2", "--envs 3"])
def test_a_finished_run_is_not_passed_off_as_one_with_other_settings(change, command):
    command(f"train {toys.NAME}:Fated {toys.SMALL} --steps 256 --out done")
    before = Run(Path("done")).settings()
    status, _, err = command(f"train --out done {change}")
    assert status == 2 and "finished" in err
    assert Run(Path("done")).settings() == before
