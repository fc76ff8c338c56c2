"""Files in the layout of rl-baselines-zoo."""

import json
from pathlib import Path

import numpy as np
import pytest

from stable_baselines_lstm import TD3
from stable_baselines_lstm.cli.building import make_model
from stable_baselines_lstm.cli.environments import make_env
from stable_baselines_lstm.cli.runs import Run
from stable_baselines_lstm.cli.settings import read
from stable_baselines_lstm.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines_lstm.common.schedules import PolynomialDecay

PPO2_FILE = """\
atari:
  policy: 'CnnPolicy'
  n_envs: 2
  learning_rate: lin_2.5e-4

# Süß, but untuned
CartPole-v0:
  n_timesteps: 5
CartPole-v1:
  normalize: true
  n_envs: 2
  n_timesteps: !!float 1.28e2
  policy: 'MlpPolicy'
  n_steps: 16
  nminibatches: 1
  ent_coef: 1e-2
  learning_rate: lin_3e-4
  cliprange: lin_0.2
  cliprange_vf: -1
  policy_kwargs: "dict(act_fun=tf.nn.relu, net_arch=[dict(pi=[8], vf=[4])])"

Pendulum-v0:
  policy: 'CustomMlpPolicy'
  normalize: "{'norm_obs': False, 'norm_reward': True}"
  frame_stack: 2
  env_wrapper: utils.wrappers.TimeFeatureWrapper
"""


def settings(name, text, env):
    Path(name).write_text(text, encoding="utf-8")
    return read(name, env=env)


def test_a_file_runs_as_it_is_and_the_run_keeps_what_it_said(command):
    wanted = settings("ppo2.yml", PPO2_FILE, "CartPole-v1")
    model = make_model(wanted)
    assert (model.learning_rate, model.cliprange) == (PolynomialDecay(3e-4, 0, 1), PolynomialDecay(0.2, 0, 1))
    assert (model.ent_coef, model.n_envs, model.cliprange_vf, wanted.steps) == (0.01, 2, -1, 128)
    assert model.policy_kwargs == {"act_fun": "relu", "net_arch": [{"pi": [8], "vf": [4]}]}
    assert model.get_vec_normalize_env().norm_obs
    assert command("train CartPole-v1 --settings ppo2.yml --out run --eval-episodes 1 --quiet").status == 0
    assert Run(Path("run")).settings().arguments == wanted.arguments


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_alike(encoding):
    clean = settings("ppo2.yml", PPO2_FILE, "CartPole-v1")
    Path("PPO2.YML").write_text(PPO2_FILE, encoding=encoding, newline="\r\n")
    assert read("PPO2.YML", env="CartPole-v1") == clean


def test_a_retired_versions_section_gives_its_wrappers_and_its_policy():
    wanted = settings("ppo2.yml", PPO2_FILE, "Pendulum-v1")
    env = make_env(wanted)
    assert (env.norm_obs, env.norm_reward, wanted.policy_kwargs) == (False, True, {"layers": [16]})
    env.reset()
    np.testing.assert_allclose(env.step(np.zeros((1, 1)))[0][0, 3::4], [1, 199 / 200])


def test_atari_games_share_a_section():
    env = make_env(settings("ppo2.yml", PPO2_FILE, "PongNoFrameskip-v4"))
    assert env.reset().shape == (2, 84, 84, 4)


def test_noise_is_made_for_the_actions():
    def model(kind):
        text = f"Pendulum-v0:\n  policy: MlpPolicy\n  noise_type: '{kind}'\n  noise_std: 0.3\n  memory_limit: 500\n"
        return make_model(settings("ddpg.yml", text, "Pendulum-v1"))

    for kind, expected in (("normal", NormalActionNoise), ("ornstein-uhlenbeck", OrnsteinUhlenbeckActionNoise)):
        noise = model(kind).action_noise
        assert (type(noise), noise.sigma, noise().shape) == (expected, 0.3, (1,))
    assert model("adaptive-param").param_noise.desired_action_stddev == 0.3


def test_noise_that_fades_goes_by_the_steps_and_a_run_with_it_goes_on(command):
    text = (
        "Pendulum-v1: {policy: MlpPolicy, n_timesteps: 100, noise_type: lin_normal, noise_std: 1, noise_std_final: 0.2}"
    )
    model = make_model(settings("td3.yml", text, "Pendulum-v1"))
    model.num_timesteps = 75
    assert np.std([model.action_noise() for _ in range(4000)]) == pytest.approx(0.4, rel=0.06)
    line = "train Pendulum-v1 --settings td3.yml --out run --eval-episodes 1 --eval-every 0 --quiet"
    for more in ("", "", "--steps 200"):
        status, _, err = command(f"{line} {more}")
        assert status == 0, err
    assert TD3.load("run/final_model.zip").num_timesteps == 200
    assert json.loads(command("evaluate run --json").out)["lengths"] == [200]


@pytest.mark.parametrize(
    ("name", "text", "words", "cause"),
    [
        ("ppo2.yml", PPO2_FILE, "", "name one"),
        ("ppo2.yml", PPO2_FILE, "Acrobot-v1", "no section for Acrobot-v1"),
        ("ppo2.yml", PPO2_FILE, "SAC Pendulum-v1", "settings of PPO2"),
        ("mine.yml", PPO2_FILE, "CartPole-v1", "name the algorithm"),
        ("ppo2.yml", "a: [", "CartPole-v1", "not valid YAML"),
        ("ppo2.yml", "gamma: 0.9", "CartPole-v1", "a section"),
        ("ppo2.yml", "Cue-v0: {policy_kwargs: \"dict(layers=open('x', 'w'))\"}", "Cue-v0", "run no code"),
        ("ppo2.yml", "Cue-v0: {noise_type: normal, noise_std: 1}", "Cue-v0", "takes no noise"),
        ("ppo2.yml", "Cue-v0: {gama: 1}", "Cue-v0", "gamma"),
    ],
)
def test_a_mistake_is_named(refusal, name, text, words, cause):
    Path(name).write_text(text, encoding="utf-8")
    assert cause in refusal(f"train {words} --settings {name}")
    assert [path.name for path in Path().iterdir()] == [name]
