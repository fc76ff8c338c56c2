"""Resuming, in one process. A new model on an old folder is what a script that is run again amounts to."""

import random
import resource
import shutil
import signal
import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest

from stable_baselines_lstm import PPO1, CheckpointError, logger
from stable_baselines_lstm._engine.checkpoint import checkpoints
from stable_baselines_lstm._engine.storage import archive, limits
from stable_baselines_lstm.bench import Monitor
from stable_baselines_lstm.common.callbacks import BaseCallback, EvalCallback
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from tests.training.tiny import (
    ALGORITHMS,
    BATCH,
    HORIZON,
    At,
    Walk,
    contents_of,
    fingerprint,
    names_in,
    send,
    throw,
    tiny,
    walks,
)

pytestmark = pytest.mark.quick

TOTAL = 5 * BATCH
FIRST = "checkpoint-0000-000000000.zip"
NEWEST = "checkpoint-0000-000000002.zip"


def terminate(model, folder, step=2 * BATCH + 9, callbacks=(), **options):
    with pytest.raises(SystemExit):
        model.learn(TOTAL, [*callbacks, At(step, send(signal.SIGTERM))], checkpoint_dir=folder, **options)
    return model


def resumed(make, folder, **options):
    terminate(make(), folder, **options)
    return make().learn(TOTAL, checkpoint_dir=folder)


@pytest.fixture(scope="module")
def unbroken():
    return fingerprint(tiny().learn(TOTAL))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("step", [1, 2 * BATCH, 2 * BATCH + 9, TOTAL])
def test_a_resumed_run_is_bit_identical(tmp_path, algorithm, step):
    def make():
        return tiny(algorithm, VecNormalize(walks()))

    assert fingerprint(resumed(make, tmp_path, step=step)) == fingerprint(make().learn(TOTAL))


class Narrow(gymnasium.ObservationWrapper):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Narrow.observation_space

    def observation(self, observation):
        return observation[:1]


class Curriculum(gymnasium.Wrapper):
    """Has state that outlasts an episode, and hands over the very list that it goes on changing."""

    def __init__(self, env):
        super().__init__(env)
        self.played = [0]

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.played[0] += 1
        return observation, reward + self.played[0], *rest

    def state_dict(self):
        return {"played": self.played}

    def load_state_dict(self, state):
        self.played = state["played"]


def with_global_noise(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + random.random() + np.random.rand())


@pytest.mark.parametrize(
    "make_env",
    [
        pytest.param(lambda: [Walk(), Walk()], id="a list"),
        pytest.param(lambda: VecFrameStack(walks(wrap=Narrow), 2), id="stacked frames"),
        pytest.param(lambda: walks(wrap=Curriculum), id="state of its own"),
        pytest.param(lambda: walks(wrap=with_global_noise), id="global generators"),
    ],
)
def test_so_it_is_with_these_environments(tmp_path, make_env):
    def make():
        return tiny(env=make_env())

    assert fingerprint(resumed(make, tmp_path)) == fingerprint(make().learn(TOTAL))


def test_a_callback_that_draws_at_the_start_does_not_move_the_global_generators(tmp_path):
    class Draws(BaseCallback):
        def _on_training_start(self):
            np.random.rand()

    def make():
        return tiny(env=walks(wrap=with_global_noise))

    terminate(make(), tmp_path, callbacks=[Draws()])
    again = make().learn(TOTAL, Draws(), checkpoint_dir=tmp_path)
    assert fingerprint(again) == fingerprint(make().learn(TOTAL, Draws()))


def test_a_run_with_no_seed_goes_on_with_the_one_it_drew(tmp_path):
    terminate(tiny(seed=None), tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    first, second = (tiny(seed=None).learn(TOTAL, checkpoint_dir=tmp_path / name) for name in "ab")
    assert fingerprint(first) == fingerprint(second)


@pytest.mark.parametrize("event", [lambda _: False, throw(OSError("the simulator broke"))], ids=["stop", "exception"])
def test_a_run_that_a_callback_ended_resumes_from_its_last_iteration(tmp_path, unbroken, event):
    try:
        tiny().learn(TOTAL, At(2 * BATCH + 9, event), checkpoint_dir=tmp_path)
    except OSError as error:
        assert str(error) == "the simulator broke"
    assert names_in(tmp_path) == [FIRST, NEWEST]
    assert fingerprint(tiny().learn(TOTAL, checkpoint_dir=tmp_path)) == unbroken


def test_checkpoints_are_periodic_and_two_are_kept(tmp_path):
    seen = set()
    tiny().learn(TOTAL, lambda *_: seen.update(names_in(tmp_path)), checkpoint_dir=tmp_path, checkpoint_interval=0)
    assert len(seen) == 5
    assert names_in(tmp_path) == ["checkpoint-0000-000000004.zip", "checkpoint-0000-000000005.zip"]


def test_a_checkpoint_loads_as_the_model_of_that_iteration(tmp_path):
    model = terminate(tiny(env=VecNormalize(walks())), tmp_path / "signal")
    tiny(env=VecNormalize(walks())).learn(TOTAL, At(2 * BATCH + 9, lambda _: False), checkpoint_dir=tmp_path / "stop")
    model.save(tmp_path / "model.zip")
    for folder in ("signal", "stop"):
        assert PPO1.load(tmp_path / folder / NEWEST).num_timesteps == 2 * BATCH
        tree = archive.read_archive(tmp_path / folder / NEWEST, "model")
        del tree["run"]
        np.testing.assert_equal(tree, archive.read_archive(tmp_path / "model.zip", "model"))


def test_a_finished_job_returns_its_model_and_leaves_the_folder_alone(tmp_path, unbroken):
    tiny().learn(TOTAL, checkpoint_dir=tmp_path)
    before = contents_of(tmp_path)
    assert fingerprint(tiny().learn(TOTAL, At(0, throw(AssertionError())), checkpoint_dir=tmp_path)) == unbroken
    assert contents_of(tmp_path) == before


def test_a_larger_total_extends_a_finished_job(tmp_path):
    make = partial(tiny, schedule="constant")
    make().learn(2 * BATCH, checkpoint_dir=tmp_path)
    assert fingerprint(make().learn(TOTAL, checkpoint_dir=tmp_path)) == fingerprint(make().learn(TOTAL))


@pytest.mark.parametrize("algorithm", ["PPO1", "PPO2"])
@pytest.mark.parametrize("reset", [True, False])
def test_each_of_several_calls_returns_the_model_that_it_first_returned(tmp_path, algorithm, reset):
    def script(folder, last_callback=None):
        model = tiny(algorithm)
        stages = []
        for stage, callback in enumerate([None, None, last_callback]):
            model.learn(2 * BATCH, callback, reset_num_timesteps=reset, seed=stage or None, checkpoint_dir=folder)
            stages.append(fingerprint(model))
        return stages

    with pytest.raises(SystemExit):
        script(tmp_path, At(BATCH + 9 if reset else 5 * BATCH + 9, send(signal.SIGTERM)))
    assert script(tmp_path) == script(None)
    assert [name.split("-")[1] for name in names_in(tmp_path)] == ["0000", "0001", "0002", "0002"]

    (tmp_path / names_in(tmp_path)[0]).unlink()
    assert script(tmp_path)[1:] == script(None)[1:]


def test_other_environments_in_number_are_seeded_anew(tmp_path):
    terminate(tiny(), tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    with pytest.warns(UserWarning, match="changed settings: timesteps_per_actorbatch from 16 to 32"):
        first, second = (
            tiny(env=Walk(), timesteps_per_actorbatch=BATCH).learn(TOTAL, checkpoint_dir=tmp_path / name)
            for name in "ab"
        )
    assert (first.num_timesteps, fingerprint(first)) == (TOTAL, fingerprint(second))


def test_an_episode_that_cannot_be_replayed_gives_way_to_a_new_one(tmp_path):
    def unrepeatable(env):
        return gymnasium.wrappers.TransformObservation(env, lambda x: x + np.random.default_rng().random(), None)

    assert resumed(lambda: tiny(env=walks(wrap=unrepeatable)), tmp_path).num_timesteps == TOTAL


def test_the_best_score_survives(tmp_path):
    def evaluation(bonus):
        env = gymnasium.wrappers.TransformReward(Walk(), lambda reward: bonus)
        return EvalCallback(env, eval_freq=HORIZON, log_path=tmp_path, best_model_save_path=tmp_path, verbose=0)

    before = evaluation(1)
    after = evaluation(-1)
    terminate(tiny(), tmp_path / "run", callbacks=[before])
    best = (tmp_path / "best_model.zip").read_bytes()
    tiny().learn(TOTAL, after, checkpoint_dir=tmp_path / "run")
    assert after.best_mean_reward == before.best_mean_reward > 0
    assert (tmp_path / "best_model.zip").read_bytes() == best
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == list(range(BATCH, TOTAL + 1, BATCH))


def test_logs_are_appended_to(tmp_path):
    def run(folder, learn):
        with logger.ScopedConfigure(folder, ["csv"]):
            env = DummyVecEnv([Walk, lambda: Monitor(Walk(), str(folder / "monitor.csv"))])
            try:
                learn(tiny(env=env, tensorboard_log=folder / "events"))
            finally:
                env.close()

    def episodes(folder):
        return [line.split(",")[:2] for line in (folder / "monitor.csv").read_text().splitlines()[1:]]

    broken = tmp_path / "broken"
    whole = tmp_path / "whole"
    run(broken, lambda model: terminate(model, tmp_path / "run", step=2 * BATCH + 1))
    run(broken, lambda model: model.learn(TOTAL, checkpoint_dir=tmp_path / "run"))
    run(whole, lambda model: model.learn(TOTAL))
    rows, expected = (logger.read_csv(folder / "progress.csv") for folder in (broken, whole))
    assert rows.drop(columns="TimeElapsed").equals(expected.drop(columns="TimeElapsed"))
    assert rows["TimeElapsed"].is_monotonic_increasing
    assert episodes(broken) == episodes(whole)
    assert names_in(broken / "events") == ["PPO1_1"]
    assert logger.read_tb(broken / "events" / "PPO1_1")["TimestepsSoFar"].dropna().tolist() == [32, 64, 96, 128, 160]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:1000])


def hollow_out(path):
    tree = archive.read_archive(path, "model")
    archive.write_archive(path, "model", {**tree, "run": {**tree["run"], "ranks": []}})


@pytest.mark.parametrize("damage", [cut_short, hollow_out])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, unbroken, damage):
    terminate(tiny(), tmp_path)
    damage(tmp_path / NEWEST)
    with pytest.warns(UserWarning, match=f"{NEWEST}.* renamed to .damaged, and {FIRST} is used"):
        assert fingerprint(tiny().learn(TOTAL, checkpoint_dir=tmp_path)) == unbroken
    assert NEWEST.replace(".zip", ".damaged") in names_in(tmp_path)


def assert_refused_untouched(model, folder, message):
    before = contents_of(folder)
    state = fingerprint(model)
    with pytest.raises(CheckpointError, match=message):
        model.learn(TOTAL, checkpoint_dir=folder)
    assert (contents_of(folder), fingerprint(model)) == (before, state)


def test_a_folder_with_no_sound_checkpoint_is_not_taken_for_an_empty_one(tmp_path):
    terminate(tiny(), tmp_path)
    for path in tmp_path.iterdir():
        cut_short(path)
    assert_refused_untouched(tiny(), tmp_path, "every checkpoint in .* is damaged")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (partial(tiny, "TRPO"), "algorithm is PPO1, and this one's is TRPO"),
        (partial(tiny, n_lstm=5), "n_lstm is 4, and this one's is 5"),
        (partial(tiny, env="Cue-v0"), "observation_space is Box"),
        (partial(tiny, seed=1), "seed is 0, and this one's is 1"),
        (lambda: tiny(env=VecNormalize(walks())), "use of VecNormalize is False"),
    ],
)
def test_another_models_folder_is_refused_untouched(tmp_path, other, message):
    terminate(tiny(), tmp_path)
    cut_short(tmp_path / NEWEST)
    assert_refused_untouched(other(), tmp_path, f"belongs to another model: its {message}")


def test_a_saved_model_is_not_taken_for_a_checkpoint(tmp_path):
    tiny().save(tmp_path / NEWEST)
    assert_refused_untouched(tiny(), tmp_path, "is a saved model, not a checkpoint")


def test_a_newer_checkpoint_is_not_taken_for_a_damaged_one(tmp_path, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        terminate(tiny(), tmp_path)
    assert_refused_untouched(tiny(), tmp_path, "newer than this release")


def test_a_folder_in_use_is_refused(tmp_path):
    intrusion = At(1, lambda _: assert_refused_untouched(tiny(), tmp_path, "another run is using"))
    tiny().learn(BATCH, intrusion, checkpoint_dir=tmp_path)
    assert intrusion.event is None


def test_a_path_that_cannot_be_a_folder_is_refused_before_any_step(tmp_path):
    (tmp_path / "file").touch()
    model = tiny()
    with pytest.raises(CheckpointError, match=r"cannot use the checkpoint_dir .*file"):
        model.learn(TOTAL, checkpoint_dir=tmp_path / "file")
    with pytest.raises(ValueError, match="checkpoint_dir is True; expected the path of a folder"):
        model.learn(TOTAL, checkpoint_dir=True)
    assert model.num_timesteps == 0


@pytest.fixture
def fill_disk():
    """The kernel then fails any write past a file's first kilobyte."""
    room = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda full=True: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, room[1]) if full else room)
    resource.setrlimit(resource.RLIMIT_FSIZE, room)


def test_a_disk_that_fills_up_costs_neither_the_run_nor_its_checkpoints(tmp_path, unbroken, fill_disk):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = tiny().learn(TOTAL, At(BATCH + 1, fill_disk), checkpoint_dir=tmp_path, checkpoint_interval=0)
        with pytest.raises(CheckpointError, match="cannot write a checkpoint") as at_the_start:
            tiny().learn(TOTAL, checkpoint_dir=tmp_path / "new")
        fill_disk(False)
    assert at_the_start.value.__cause__.errno
    assert "the earlier ones are kept" in str(caught[-1].message)
    assert names_in(tmp_path) == [FIRST, "checkpoint-0000-000000001.zip", "new"]
    assert fingerprint(model) == fingerprint(tiny().learn(TOTAL, checkpoint_dir=tmp_path)) == unbroken


@pytest.mark.parametrize(
    "state",
    [[np.zeros(1)] * limits.MAX_MEMBERS, np.zeros(2**18, np.uint8), {1, 2}],
    ids=["too many arrays", "too large", "of an unknown type"],
)
def test_an_environments_state_that_cannot_be_saved_is_left_out(tmp_path, monkeypatch, state):
    class Heavy(Curriculum):
        def state_dict(self):
            return state

    monkeypatch.setattr(checkpoints, "_MAX_OWN_BYTES", 2**18)
    with pytest.warns(UserWarning, match="leaves out the environments' state"):
        terminate(tiny(env=walks(wrap=Heavy)), tmp_path)
    steps = []
    tiny(env=walks(wrap=Curriculum)).learn(TOTAL, lambda *_: steps.append(1), checkpoint_dir=tmp_path)
    assert len(steps) == 3 * HORIZON
