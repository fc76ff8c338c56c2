"""A script that is run again sends nothing blind, loses nothing, and is not taken for another."""

import gymnasium
import numpy as np
import pytest

from stable_baselines_lstm import DQN, PPO1, CheckpointError, NonFiniteError, logger
from stable_baselines_lstm.algorithms import OffPolicy
from stable_baselines_lstm.bench import Monitor, load_results
from stable_baselines_lstm.common.noise import NormalActionNoise
from stable_baselines_lstm.common.vec_env import VecNormalize
from tests.training.tiny import BATCH, HORIZON, At, Walk, contents_of, expert, fingerprint, spoil, throw, tiny, walks


class Plant(Walk):
    """One long episode, whose `part` of a step's result has been different from the fifth step on since `changed`."""

    def __init__(self, part=0, changed=False):
        super().__init__()
        self.part = part
        self.changed = changed

    def step(self, action):
        result = [*super().step(action)[:2], False, False, {}]
        result[self.part] = result[self.part] + (self.changed and self.age >= 5)
        return tuple(result)


@pytest.mark.parametrize("part", [0, 1], ids=["observation", "reward"])
def test_old_actions_stop_at_the_first_step_that_differs(part, tmp_path):
    tiny(env=[Plant(), Plant()]).learn(2 * BATCH, checkpoint_dir=tmp_path)
    plants = [Plant(part, changed=True), Plant()]
    tiny(env=plants).learn(3 * BATCH, checkpoint_dir=tmp_path)
    assert [plant.steps - HORIZON for plant in plants] == [5, 2 * HORIZON]


def test_the_opt_out_holds_for_a_checkpoint_that_was_written_without_it(tmp_path):
    tiny(env=[Plant(), Plant()]).learn(BATCH, checkpoint_dir=tmp_path)
    plants = [Plant(), Plant()]
    for plant in plants:
        plant.metadata = {"replay_on_resume": False}
    tiny(env=plants).learn(2 * BATCH, checkpoint_dir=tmp_path)
    assert [plant.steps for plant in plants] == [HORIZON, HORIZON]


def buffer_of(model):
    return repr(model.replay_buffer.storage)


def test_every_stage_of_a_script_has_its_own_buffer_again(tmp_path):
    def script():
        model = tiny("DQN")
        for _ in range(3):
            model.learn(4 * BATCH, checkpoint_dir=tmp_path, checkpoint_interval=0, reset_num_timesteps=False)
            yield buffer_of(model)

    assert list(script()) == list(script())


def test_a_saved_buffer_is_kept_if_the_checkpoints_have_lost_it(tmp_path):
    def script():
        model = tiny("DQN").learn(BATCH, checkpoint_dir=tmp_path / "run")
        model.save_replay_buffer(tmp_path / "stage.zip")
        model.learn(6 * BATCH, checkpoint_dir=tmp_path / "run", reset_num_timesteps=False)
        return (tmp_path / "stage.zip").read_bytes()

    first = script()
    min((tmp_path / "run").glob("replay-*")).unlink()
    with pytest.warns(UserWarning, match="is kept|is missing"):
        assert script() == first


class ClosedPipe(logger.KVWriter):
    def __init__(self, rows):
        self.rows = rows

    def writekvs(self, kvs):
        self.rows -= 1
        if self.rows < 0:
            raise BrokenPipeError


@pytest.mark.parametrize("algorithm", ["PPO1", "DDPG"])
def test_an_exception_after_the_update_costs_nothing(algorithm, tmp_path, monkeypatch):
    unbroken = tiny(algorithm).learn(5 * BATCH)
    with monkeypatch.context() as patch, pytest.raises(BrokenPipeError):
        patch.setattr(logger.Logger, "CURRENT", logger.Logger(None, [ClosedPipe(2)]))
        tiny(algorithm, verbose=1).learn(5 * BATCH, log_interval=1, checkpoint_dir=tmp_path)
    resumed = tiny(algorithm).learn(5 * BATCH, checkpoint_dir=tmp_path)
    assert fingerprint(resumed) == fingerprint(unbroken)
    assert algorithm == "PPO1" or buffer_of(resumed) == buffer_of(unbroken)


def test_an_exception_within_the_update_takes_the_rollout_and_its_priorities_back(tmp_path, monkeypatch):
    unbroken = tiny("DQN").learn(8 * BATCH)
    model = tiny("DQN")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail = At(
            6 * BATCH,
            lambda _: patch.setattr(OffPolicy, "conclude", lambda *_: throw(KeyboardInterrupt)(0)),
        )
        model.learn(8 * BATCH, fail, checkpoint_dir=tmp_path)
    resumed = tiny("DQN").learn(8 * BATCH, checkpoint_dir=tmp_path)
    assert (fingerprint(resumed), buffer_of(resumed)) == (fingerprint(unbroken), buffer_of(unbroken))


def test_an_absurd_step_that_was_stored_long_ago_leaves_the_buffer_with_the_failure_that_it_causes(tmp_path):
    def model(mishaps=()):
        return tiny("SAC", walks(mishaps), learning_starts=3 * BATCH, buffer_size=1000)

    with pytest.raises(NonFiniteError, match="1 stored step"):
        model({9: spoil(1, 1e30)}).learn(40 * BATCH, checkpoint_dir=tmp_path, checkpoint_interval=0)
    resumed = model().learn(20 * BATCH, checkpoint_dir=tmp_path)
    assert len(resumed.replay_buffer) == resumed.num_timesteps - 1


@pytest.mark.parametrize(
    ("algorithm", "before", "after", "named"),
    [
        ("PPO1", {}, {"gamma": 0.5}, "gamma from 0.99 to 0.5"),
        ("PPO1", {"optim_stepsize": lambda x: x / 100}, {"optim_stepsize": lambda x: x / 50}, "optim_stepsize"),
        ("DDPG", {}, {"action_noise": NormalActionNoise(np.zeros(1), 0.3)}, "action_noise"),
    ],
)
def test_a_finished_call_with_other_settings_is_refused_and_an_unfinished_one_goes_on(
    algorithm, before, after, named, tmp_path
):
    tiny(algorithm, **before).learn(BATCH, checkpoint_dir=tmp_path)
    files = contents_of(tmp_path)
    assert tiny(algorithm, **before).learn(BATCH, checkpoint_dir=tmp_path).num_timesteps == BATCH
    with pytest.raises(CheckpointError, match=named):
        tiny(algorithm, **after).learn(BATCH, checkpoint_dir=tmp_path)
    assert contents_of(tmp_path) == files
    with pytest.warns(UserWarning, match=named):
        assert tiny(algorithm, **after).learn(2 * BATCH, checkpoint_dir=tmp_path).num_timesteps == 2 * BATCH


def test_so_is_one_under_another_vec_normalize(tmp_path):
    tiny(env=VecNormalize(walks())).learn(BATCH, checkpoint_dir=tmp_path)
    with pytest.raises(CheckpointError, match="clip_obs"):
        tiny(env=VecNormalize(walks(), clip_obs=1)).learn(BATCH, checkpoint_dir=tmp_path)


@pytest.mark.parametrize("rollouts", [1, 3])
def test_so_is_an_earlier_stage_with_another_total(rollouts, tmp_path):
    tiny().learn(2 * BATCH, checkpoint_dir=tmp_path).learn(BATCH, checkpoint_dir=tmp_path)
    with pytest.raises(CheckpointError, match="total_timesteps"):
        tiny().learn(rollouts * BATCH, checkpoint_dir=tmp_path)


def test_what_a_callback_has_changed_is_no_other_setting(tmp_path):
    def script():
        model = tiny().learn(2 * BATCH, At(BATCH, lambda model: setattr(model, "gamma", 0.5)), checkpoint_dir=tmp_path)
        return fingerprint(model.learn(BATCH, checkpoint_dir=tmp_path))

    assert script() == script()


def test_gail_does_not_resume_with_another_experts_data(tmp_path):
    tiny("GAIL").learn(BATCH, checkpoint_dir=tmp_path)
    model = tiny("GAIL")
    model.expert_dataset = expert()
    model.expert_dataset.actions[0] ^= 1
    with pytest.raises(CheckpointError, match="expert data"):
        model.learn(2 * BATCH, checkpoint_dir=tmp_path)


def test_episodes_that_a_resumed_run_played_again_are_read_once(tmp_path):
    def script(folder, callback=None):
        env = [Monitor(Walk(), tmp_path / folder / str(index)) for index in range(2)]
        model = tiny(env=env).learn(2 * BATCH, checkpoint_dir=tmp_path / folder)
        model.learn(4 * BATCH, callback, checkpoint_dir=tmp_path / folder)
        return sorted(load_results(tmp_path / folder)["r"])

    script("broken", At(BATCH - 2, lambda _: False))
    script("broken", At(3 * BATCH - 2, lambda _: False))
    assert script("broken") == script("broken") == script("whole")
    rows = [len(file.read_text().splitlines()) for file in sorted(tmp_path.glob("*/0.monitor.csv"))]
    assert rows[0] > rows[1]  # nothing is deleted


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(DQN, {"sequence_length": 10**9}), (DQN, {"batch_size": 10**10}), (DQN, {"n_step": 10**10})],
)
def test_a_minibatch_beyond_the_machine_is_refused_by_name(kind, settings):
    with pytest.raises(ValueError, match=f"lower {next(iter(settings))}"):
        kind("MlpLstmPolicy", Walk(), **settings)


def test_so_is_a_sequence_whose_gradient_would_not_fit(monkeypatch):
    monkeypatch.setattr("stable_baselines_lstm._engine.memory_limits.available", lambda: 2**30)
    with pytest.raises(ValueError, match="lower sequence_length"):
        PPO1("MlpLstmPolicy", gymnasium.make("Cue-v0"), timesteps_per_actorbatch=10**6, sequence_length=10**6)


def test_a_finished_call_is_not_passed_off_as_one_on_an_environment_with_other_arguments(tmp_path):
    tiny(env=gymnasium.make("Cue-v0")).learn(HORIZON, checkpoint_dir=tmp_path)
    with pytest.raises(CheckpointError, match="the environment's length from its default to 3"):
        tiny(env=gymnasium.make("Cue-v0", length=3)).learn(HORIZON, checkpoint_dir=tmp_path)
