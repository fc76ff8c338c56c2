import io
from pathlib import Path

import numpy as np
import pytest

from stable_baselines_lstm._engine.envs.borrowing import Claim
from stable_baselines_lstm._engine.storage.archive import read_archive, write_archive
from stable_baselines_lstm.bench import Monitor, load_results
from stable_baselines_lstm.common.callbacks import (
    BaseCallback,
    CallbackList,
    CheckpointCallback,
    EvalCallback,
    EveryNTimesteps,
    StopTrainingOnRewardThreshold,
    _as_callback,
)
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from tests.support.scripted import Clock, Counter

pytestmark = pytest.mark.quick


class Model(Counter):
    """Saves its step count. Each of its steps is two timesteps."""

    def __init__(self, env=None, rank=0, num_timesteps=0):
        self.env = env
        self.rank = rank
        self.num_timesteps = num_timesteps

    def get_env(self):
        return self.env

    def save(self, path):
        Path(path).write_text(str(self.num_timesteps))


class Scores(Clock):
    """Each episode's return is the next of `scores`."""

    def __init__(self, *scores):
        super().__init__(length=1)
        self.scores = iter(scores)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, next(self.scores), *rest


def train(callback, steps, model=None, progress=None):
    """Call `callback` as a training loop does. Returns its answers."""
    model = model or Model()
    callback = _as_callback(callback)
    callback.init_callback(model)
    if progress is not None:
        callback._resume(progress)
    callback.on_training_start({"self": model}, {})
    callback.on_rollout_start()
    answers = []
    for step in range(steps):
        model.num_timesteps += 2
        callback.update_locals({"step": step})
        answers.append(callback.on_step())
    callback.on_rollout_end()
    callback.on_training_end()
    return answers


def through_a_file(callback):
    file = io.BytesIO()
    write_archive(file, "checkpoint", _as_callback(callback)._progress())
    file.seek(0)
    return read_archive(file, "checkpoint")


def test_a_list_passes_on_every_event_in_order():
    class Recorder(BaseCallback):
        pass

    events = []
    hooks = ["_init_callback", "_on_training_start", "_on_rollout_start", "_on_step", "_on_rollout_end"]
    hooks.append("_on_training_end")
    for hook in hooks:
        setattr(Recorder, hook, lambda self, hook=hook: events.append((hook, self.verbose)))
    train([Recorder(0), [Recorder(1)]], 1)
    assert events == [(hook, index) for hook in hooks for index in (0, 1)]


@pytest.mark.parametrize(("answer", "goes_on"), [(False, False), (np.False_, False), (None, True), (0, True)])
def test_only_false_stops_and_later_callbacks_still_see_the_step(answer, goes_on):
    class Answering(BaseCallback):
        def _on_step(self):
            return answer

    later = BaseCallback()
    for callback in [Answering(), lambda *_: answer, [Answering(), later], EveryNTimesteps(1, Answering())]:
        assert train(callback, 1)[0] is goes_on
    assert later.n_calls == 1


@pytest.mark.parametrize(("given", "advice"), [(BaseCallback, "pass an instance"), ([3], "got 3"), ("x", "got 'x'")])
def test_what_is_no_callback_is_refused(given, advice):
    with pytest.raises(TypeError, match=advice):
        _as_callback(given)


def test_a_nested_function_sees_the_current_locals_every_n_timesteps_in_each_run():
    seen = []
    callback = [EveryNTimesteps(5, lambda found, _: seen.append((found["step"], found["self"].num_timesteps)))]
    train(callback, 7)
    train(callback, 4)
    assert seen == [(2, 6), (5, 12), (2, 6)]


def test_checkpoints_are_counted_in_calls_and_named_by_timesteps(tmp_path):
    train(CheckpointCallback(2, tmp_path / "new", "lr0.1"), 5)
    saved = {file.name: file.read_text() for file in (tmp_path / "new").iterdir()}
    assert saved == {"lr0.1_4_steps.zip": "4", "lr0.1_8_steps.zip": "8"}
    with pytest.raises(ValueError, match="must be positive, got 0"):
        CheckpointCallback(0, tmp_path)


def test_evaluation_keeps_the_best_model_and_every_result(tmp_path):
    on_best = BaseCallback()
    callback = EvalCallback(Scores(1, 3, 5, 5, np.nan, 9, 4, 6), on_best, 2, 2, tmp_path, tmp_path)
    train(callback, 9)
    assert (callback.best_mean_reward, on_best.n_calls) == (5, 2)
    assert (tmp_path / "best_model.zip").read_text() == "8"
    with np.load(tmp_path / "evaluations.npz") as saved:
        assert saved["timesteps"].tolist() == [4, 8, 12, 16]
        np.testing.assert_array_equal(saved["results"], [[1, 3], [5, 5], [np.nan, 9], [4, 6]])
        assert saved["ep_lengths"].tolist() == [[1, 1]] * 4


def test_evaluation_takes_many_environments():
    callback = EvalCallback([Clock(2), Clock(6)], n_eval_episodes=4, eval_freq=1)
    train(callback, 1)
    assert callback.last_mean_reward == 4


def test_other_ranks_evaluate_but_neither_write_nor_print(tmp_path, capsys):
    evaluation = EvalCallback(Clock(3), StopTrainingOnRewardThreshold(3, 1), 1, 1, tmp_path / "a", tmp_path / "b")
    assert train([evaluation, CheckpointCallback(1, tmp_path / "c", verbose=2)], 1, Model(rank=1)) == [False]
    assert not list(tmp_path.iterdir())
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("wrap", [lambda stop: stop, lambda stop: CallbackList([BaseCallback(), stop])])
def test_training_stops_when_the_threshold_is_reached(wrap):
    callback = EvalCallback(Scores(1, 2, 3), wrap(StopTrainingOnRewardThreshold(3)), 1, 1)
    assert train(callback, 3) == [True, True, False]


def test_a_threshold_with_no_evaluation_says_where_it_belongs():
    with pytest.raises(ValueError, match="callback_on_new_best"):
        train(StopTrainingOnRewardThreshold(1), 1)


def test_evaluation_gives_its_vec_normalize_the_training_statistics():
    training, evaluation = (VecNormalize(DummyVecEnv([Clock])) for _ in range(2))
    training.obs_rms.mean[:] = 7
    train(EvalCallback(VecFrameStack(evaluation, 2), eval_freq=1), 1, Model(training))
    assert evaluation.obs_rms.mean.tolist() == [7]


def test_evaluating_on_the_training_environment_tells_the_collector():
    env = Clock()
    claim = Claim(env)
    train(EvalCallback(env, eval_freq=1), 1, Model(env))
    assert claim.disturbed


def test_a_resumed_run_goes_on_as_an_unbroken_one(tmp_path):
    def script(folder, *scores):
        folder = tmp_path / folder
        env = Monitor(Scores(*scores), f"{folder}/")
        every = EveryNTimesteps(5, CheckpointCallback(2, folder))
        return [EvalCallback(env, CheckpointCallback(1, folder, "best"), 1, 2, folder, folder), every]

    def outcome(folder):
        folder = tmp_path / folder
        with np.load(folder / "evaluations.npz") as saved:
            evaluations = {name: array.tolist() for name, array in saved.items()}
        return {file.name: file.read_text() for file in folder.glob("*.zip")}, evaluations, list(load_results(folder).r)

    train(script("unbroken", 1, 5, 2, 3), 9)
    train(first := script("broken", 1, 5), 5)
    train(script("broken", 2, 3), 4, Model(num_timesteps=10), through_a_file(first))
    assert outcome("broken") == outcome("unbroken")
    assert outcome("broken")[0]["best_model.zip"] == "8"


def test_resuming_copes_with_a_script_whose_callbacks_changed(tmp_path):
    class Own(BaseCallback):
        _progress = 0.5

    train(first := EvalCallback(Scores(5), None, 1, 1, tmp_path), 1)
    added = Own()
    second = EvalCallback(Scores(1, 2), Own(), 2, 1, tmp_path)
    train([added, second], 1, progress=through_a_file(first))
    assert (added.n_calls, second.n_calls, second.best_mean_reward) == (1, 2, 5)
    with np.load(tmp_path / "evaluations.npz") as saved:
        np.testing.assert_array_equal(saved["results"], [[5, np.nan], [1, 2]])
    third = EvalCallback(Clock())
    train(third, 0, progress=through_a_file([added, second]))
    assert third.evaluations_results == [[5], [1, 2]]
    assert train(None, 1, progress=through_a_file(third)) == [True]


def test_resuming_before_any_evaluation_leaves_the_training_frames_alone():
    env = VecFrameStack(DummyVecEnv([Clock]), 2)
    env.reset()
    env.step([0])
    callback = EvalCallback(env)
    train(callback, 0, Model(env), through_a_file(EvalCallback(Clock())))
    assert callback.best_mean_reward == -np.inf
    assert env.stackedobs.tolist() == [[0, 1]]
