"""A student with memory learns from a teacher that sees what it must remember."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from stable_baselines_lstm import DQN, PPO1, SAC, TRPO
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecNormalize
from tests.dropin.tiny import same_parameters
from tests.learning.support import jitter
from tests.support.mpi import ROOT, mpirun

from .tasks import Aim, Doors, Hidden

NETWORK = {"ignore_keys": ["state"], "n_lstm": 8, "layers": [8], "memory": "gru"}


def student(algorithm=PPO1, env=None, **settings):
    return algorithm("MlpLstmPolicy", env or [Hidden] * 2, policy_kwargs=NETWORK, sequence_length=8, seed=0, **settings)


def knows(observation):
    return observation["state"]


@pytest.mark.parametrize("algorithm", [PPO1, SAC])
@pytest.mark.thorough
def test_it_learns_to_remember_what_the_teacher_sees_and_can_then_learn_on(algorithm, capsys):
    model = student(algorithm, verbose=1).distill(knows, 4000, learning_rate=1e-2)
    assert model.num_timesteps == 4000 and "distill/loss" in capsys.readouterr().out
    assert evaluate_policy(model, Hidden(), 20, seed=0)[0] > -0.05  # forgetting costs 1.3
    assert evaluate_policy(model.learn(512), Hidden(), 20, seed=0)[0] > -0.05


def teacher_with_memory(env, **network):
    network = {"n_lstm": 3, "layers": [4], "previous_action": True, "previous_reward": True, **network}
    return jitter(PPO1("MlpLstmPolicy", env, policy_kwargs=network, seed=1)).learn(0)


@pytest.mark.parametrize("takes_a_dict", [True, False])
def test_a_teachers_memory_follows_what_the_student_did_beneath_the_students_normalisation(takes_a_dict):
    teacher = teacher_with_memory(Hidden(), ignore_keys=["senses"]) if takes_a_dict else teacher_with_memory(Aim())
    model = SAC("MlpPolicy", VecNormalize(DummyVecEnv([Hidden])), seed=0)
    model.distill(teacher, 40, teacher_key=None if takes_a_dict else "state")
    columns = model._trainer.replay.columns
    state = None
    for slot in np.flatnonzero(columns["is_step"]):
        seen = columns["observation/state"][slot]
        options = {"mask": [columns["starts"][slot]], "previous_reward": columns["rewards"][slot - 1]}
        action, state = teacher.predict({"state": seen} if takes_a_dict else seen, state, deterministic=True, **options)
        state[:, -1] = 2 * columns["actions"][slot]
        np.testing.assert_allclose(2 * columns["labels"][slot], action, atol=1e-5)


def test_a_resumed_run_is_bit_identical_and_learn_can_follow_in_the_same_folder(tmp_path):
    teacher = teacher_with_memory(Hidden())
    distilled = student().distill(teacher, 320).get_parameters()
    student().distill(teacher, 320, lambda locals_, _: locals_["self"].num_timesteps < 150, checkpoint_dir=tmp_path)
    for _ in range(2):
        resumed = student().distill(teacher, 320, checkpoint_dir=tmp_path)
        assert same_parameters(resumed.get_parameters(), distilled)
        assert resumed.learn(512, checkpoint_dir=tmp_path).num_timesteps == 512


def test_masks_bind_the_student_and_the_teacher():
    def best_door(observation):
        return 1 if observation["locked"] == 2 else 2

    model = DQN("MlpPolicy", Doors(), seed=0).distill(best_door, 300, learning_rate=1e-2)
    seen = {"locked": np.arange(3), "clock": np.zeros((3, 2))}
    assert model.predict(seen, action_masks=~np.eye(3, dtype=bool))[0].tolist() == [2, 2, 1]
    with pytest.raises(ValueError, match="its action in environment 0 breaks the action mask"):
        model.distill(lambda observation: observation["locked"], 10)


def wider():
    return TransformObservation(Aim(), lambda x: np.tile(x, 2), spaces.Box(-1, 1, (2,)))


@pytest.mark.parametrize(
    ("teacher", "key", "error", "message"),
    [
        (lambda: "teacher.zip", None, TypeError, "expected a model, or a function"),
        (lambda: TRPO("MlpPolicy", Aim()), None, ValueError, "name that as teacher_key"),
        (lambda: TRPO("MlpPolicy", wider()), "state", ValueError, r"takes observation of shape \(2,\)"),
        (lambda: TRPO("MlpPolicy", Doors()), None, ValueError, "the teacher's action space is Discrete"),
        (lambda: knows, "stat", ValueError, "teacher_key 'stat'"),
        (lambda: lambda _: [np.nan], None, ValueError, "expected a finite action"),
    ],
)
def test_a_teacher_that_does_not_fit_is_named_and_changes_nothing(teacher, key, error, message):
    model = student()
    before = model.get_parameters()
    with pytest.raises(error, match=message):
        model.distill(teacher(), 100, teacher_key=key)
    assert same_parameters(model.get_parameters(), before)


@pytest.mark.thorough
def test_two_ranks_with_unequal_logs_stay_identical_through_every_method():
    result = mpirun(2, ROOT / "tests" / "imitation" / "ranks.py")
    assert result.returncode == 0, result.stderr
    assert result.stdout.split()[-3:] == ["identical", "buffer_size=600", "steps=256"]
