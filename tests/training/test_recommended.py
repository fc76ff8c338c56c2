"""What the survey measures, and what `recommended` makes of it. benchmarks/recommended.py has the scores."""

import copy
import pickle
import shutil
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import A2C, ACER, ACKTR, DDPG, DQN, GAIL, HER, PPO1, PPO2, SAC, TD3, TRPO, CheckpointError
from stable_baselines_lstm._engine.rollout.survey import survey
from stable_baselines_lstm.cli.choosing import settings_from
from stable_baselines_lstm.common.bit_flipping_env import BitFlippingEnv
from stable_baselines_lstm.common.cmd_util import make_vec_env
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.tasks import Cue
from tests.learning.support import Noise
from tests.support.mpi import mpirun

MINIGRID = "minigrid:MiniGrid-MemoryS7-v0"
POLE = "CartPoleNoVelocity-v1"
# `PPO1.recommended(POLE, seed=0)` wrote it at step 2,048 of 4,096.
OLD_RUN = Path(__file__).parent / "data" / "format-2" / "recommended"


def test_the_survey_measures_lengths_and_smoothness():
    cue = survey(Cue(5))
    pendulum = survey(gymnasium.make("PendulumNoVelocity-v1"))
    assert (set(cue.lengths), cue.smooth_share) == ({5}, 0)
    assert (set(pendulum.lengths), pendulum.smooth_share) == ({200}, 1)


@pytest.mark.parametrize(
    ("env", "memory", "length"),
    [
        ("PendulumNoVelocity-v1", ["change", "gated", "lru"], 200),
        (POLE, ["change", "gated", "lru"], 64),
        ("popgym:popgym-RepeatFirstHard-v0", ["lru", "gated"], 831),
        ("popgym:popgym-MultiarmedBanditEasy-v0", ["lru", "gated"], 200),
        (MINIGRID, ["lru", "gated"], 256),
    ],
)
def test_the_sizes_follow_the_task_and_the_objective_does_not(env, memory, length):
    model = PPO1.recommended(env, n_envs=2)
    assert (model.policy_kwargs["memory"], model.sequence_length, model.n_envs) == (memory, length, 2)
    assert (model.gamma, model.lam) == (0.99, "auto")
    assert model.timesteps_per_actorbatch % length == 0
    if env == MINIGRID:
        assert model.policy_kwargs["ignore_keys"] == ["mission"]
        assert model.policy_kwargs["features_extractor"] == {"image": "categories"}


@pytest.mark.thorough
def test_it_learns_a_cue_forty_steps_long():
    model = PPO1.recommended(lambda: Cue(40), seed=0).learn(100_000)
    assert evaluate_policy(model, Cue(40), 50)[0] == 1


class Fuse(gymnasium.Env):
    """Full power pays 2 and half power 1. Twelve steps in a row at full power, as random play never takes, end it."""

    observation_space = Cue().observation_space
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        self.heat = 0
        return np.zeros(3, np.float32), {}

    def step(self, action):
        is_blown = self.heat >= 12
        self.heat = self.heat + 1 if action or is_blown else 0
        self.age += 1
        return np.zeros(3, np.float32), 0.0 if is_blown else 1.0 + action, self.age == 40, False, {}


def test_it_learns_an_effect_that_random_play_never_sees():
    assert evaluate_policy(PPO1.recommended(Fuse, seed=0).learn(60_000), Fuse(), 1)[0] > 70  # always full scores 24


@pytest.mark.parametrize("algorithm", [PPO2, TRPO, A2C, ACER, ACKTR, GAIL, DQN, SAC, TD3, DDPG])
def test_every_algorithm_has_it_and_overrides_win(algorithm):
    env = POLE if algorithm in (DQN, ACER) else "PendulumNoVelocity-v1"
    model = algorithm.recommended(make_vec_env(env, 3), gamma=0.5, policy_kwargs={"n_lstm": 5})
    assert (type(model), model.n_envs, model.gamma) == (algorithm, 3, 0.5)
    names = ["traces"] if algorithm in (SAC, TD3, DDPG) else ["change", "gated", "lru"]
    assert [(one.name, one.size) for one in model._trainer.bound.network.architecture.memory] == [(x, 5) for x in names]
    assert algorithm is not GAIL or model.adversary_memory == "lstm"


def test_so_has_her():
    assert HER.recommended(BitFlippingEnv, DQN).goal_selection_strategy == "future"


def test_ready_environments_are_not_left_on_the_surveys_seeds():
    first, second = (PPO1.recommended(Noise(spaces.Box(0, 1, (4,)))).env for _ in range(2))
    assert not np.array_equal(first.reset()[0], second.reset()[0])
    with pytest.raises(ValueError, match="leave n_envs out"):
        PPO1.recommended(Noise(), n_envs=4)


@pytest.mark.parametrize("part", [spaces.Sequence(spaces.Discrete(2)), spaces.Text(8)], ids=["Sequence", "Text"])
def test_a_part_that_can_vary_is_refused_by_name_unless_the_user_leaves_it_out(part):
    space = spaces.Dict(clock=spaces.Discrete(2), orders=part)

    def make():
        return gymnasium.wrappers.TransformObservation(Cue(), lambda _: space.sample(), space)

    with pytest.raises(TypeError, match=r"'orders' can vary.*ignore_keys"):
        PPO1.recommended(make)
    assert list(PPO1.recommended(make, policy_kwargs={"ignore_keys": ["orders"]}).observation_space) == ["clock"]


def test_what_it_leaves_out_stays_out_beside_the_users_keys(tmp_path):
    def make():
        return PPO1.recommended(MINIGRID, n_envs=1, seed=0, policy_kwargs={"ignore_keys": "direction"})

    make().learn(0, checkpoint_dir=tmp_path)
    assert make().learn(0, checkpoint_dir=tmp_path).policy_kwargs["ignore_keys"] == ["direction", "mission"]
    settings = settings_from(None, {"env": MINIGRID, "ignore_keys": ["direction"]}, recommended=True)
    assert settings.policy_kwargs["ignore_keys"] == ["direction", "mission"]


def test_so_is_a_mission_that_varies():
    with pytest.raises(TypeError, match="'mission' can vary"):
        PPO1.recommended("minigrid:MiniGrid-Fetch-5x5-N2-v0")


def test_it_says_before_it_probes_and_then_what_it_chose(capsys):
    def make():
        print("made")
        return Cue(40)

    PPO1.recommended(make, n_envs=1)
    said = capsys.readouterr().out
    assert said.startswith("Playing") and "Sequences of 40 steps; episodes took 40." in said and "[lru, gated]" in said
    PPO1.recommended(Cue, verbose=0)
    assert not capsys.readouterr().out


UNGUARDED = """
import os, threading, time
import gymnasium
from stable_baselines_lstm import PPO1
from stable_baselines_lstm.tasks import Cue

print("the script starts")

class Slow(Cue):
    def step(self, action):
        time.sleep(0.003)
        return super().step(action)

    def process(self):
        return os.getpid()

gymnasium.register("Slow-v0", entry_point=Slow)
lock = threading.Lock()  # which cannot go to a worker
for env in (Slow, "Slow-v0", lambda: lock and Slow()):
    processes = PPO1.recommended(env, n_envs=2).env.env_method("process")
    print("workers:", len(set(processes) - {os.getpid()}))
"""


def test_a_slow_simulator_gets_workers_that_do_not_import_the_script(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    result = mpirun(None, tmp_path / "script.py")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("the script starts") == 1 and "stay in this process" in result.stdout
    assert [line[-1] for line in result.stdout.splitlines() if line.startswith("workers:")] == ["2", "2", "0"]


@pytest.fixture
def old_run(tmp_path):
    return shutil.copytree(OLD_RUN, tmp_path / "run")


def test_an_earlier_releases_run_goes_on_with_its_own_choices(old_run):
    seen = []
    model = PPO1.recommended(POLE, seed=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "resuming")
        model.learn(4096, lambda locals_, _: seen.append(locals_["self"].num_timesteps), checkpoint_dir=old_run)
    assert (seen[0], model.num_timesteps, model.n_envs) == (2048 + 8, 4096, 8)
    assert (model.policy_kwargs["memory"], model.lam, model.curiosity) == (["change", "lstm"], 0.95, None)
    again = PPO1.recommended(POLE, seed=0).learn(4096, checkpoint_dir=old_run)
    np.testing.assert_equal(dict(again.get_parameters()), dict(model.get_parameters()))


def test_what_the_user_has_passed_or_set_stays(old_run):
    model = PPO1.recommended(POLE, seed=0, gamma=0.9)
    model.vf_coef = 0.25
    with pytest.warns(UserWarning, match="changed settings: gamma from 0.99 to 0.9, .*, vf_coef from 0.5 to 0.25$"):
        model.learn(3072, checkpoint_dir=old_run)
    assert (model.gamma, model.vf_coef, model.optim_epochs) == (0.9, 0.25, 10)


def test_another_runs_checkpoint_changes_nothing(old_run):
    model = PPO1.recommended(POLE, seed=1)
    with pytest.raises(CheckpointError, match="its seed is 0"):
        model.learn(4096, checkpoint_dir=old_run)
    assert (model.lam, model.n_envs) == ("auto", 16)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_it_can_be_copied(duplicate):
    model = PPO1.recommended(lambda: Cue(), n_envs=1)
    np.testing.assert_equal(dict(duplicate(model).get_parameters()), dict(model.get_parameters()))
