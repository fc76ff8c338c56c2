import argparse
import shlex
from pathlib import Path

import pytest

from stable_baselines_lstm.cli import catalogue, flags, train
from stable_baselines_lstm.cli.errors import UsageError
from stable_baselines_lstm.cli.settings import differences, read

CLEAN = """\
# Café
algorithm = "PPO1"
env = "Cue-v0"
steps = 100000
normalize = true
optim_batchsize = "none"
optim_stepsize = {initial = 0.001, final = 0.0001}

[policy_kwargs]
n_lstm = 64
layers = [32, 32]

[env_kwargs]
max_episode_steps = 100

[reward_streams.extrinsic]
use_terminal_states = false
"""
AS_FLAGS = (
    "--env Cue-v0 --normalize --optim_batchsize None --optim-stepsize '{initial=1e-3, final=1e-4}' --N-LSTM=64 "
    "--env-kwargs.max-episode-steps 1e2 --reward-streams.extrinsic.use-terminal-states false"
)


def from_file(content, **overrides):
    Path("run.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read("run.toml", **overrides)


def overrides_of(line):
    parser = argparse.ArgumentParser()
    train.add_arguments(parser)
    return flags.parse(parser, shlex.split(line)).overrides


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("_", "-"),
        CLEAN.replace("100000", "1e5").replace("64", "64.0").replace("100\n", "1e2\n").replace("32]", "3.2e1]"),
        CLEAN.replace("100000", '"100k"').replace("true", '"True"').replace("0.001", '"1e-3"'),
        CLEAN.replace("PPO1", "ppo1").replace("steps = 100000", "Steps = 100_000").replace("true", "1"),
        CLEAN.replace("[policy_kwargs]\n", ""),
    ],
    ids=["windows", "hyphens", "floats", "quoted", "case", "no-table"],
)
def test_a_file_saved_or_typed_otherwise_gives_the_same_settings(content):
    assert repr(from_file(content)) == repr(from_file(CLEAN))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_an_encoding_that_toml_forbids_is_named(encoding):
    with pytest.raises(UsageError, match="not UTF-8"):
        from_file(CLEAN.encode(encoding))


@pytest.mark.parametrize("layers", ["32 32", "32,32", "'[32, 32]'", "'(32, 32)'"])
def test_flags_can_say_all_that_a_file_can(layers):
    assert read(**overrides_of(f"{AS_FLAGS} --layers {layers}")) == from_file(CLEAN)


def test_flags_override_the_file_and_leave_the_rest_of_a_table():
    settings = from_file(CLEAN, **overrides_of("--no-normalize --n-lstm 8 --optim-stepsize.final 0 --steps 1.5M"))
    assert (settings.normalize, settings.steps) == (False, 1_500_000)
    assert settings.policy_kwargs == {"n_lstm": 8, "layers": [32, 32]}
    assert settings.arguments["optim_stepsize"] == {"initial": 0.001, "final": 0}


def test_a_switch_leaves_the_next_word_alone_and_a_value_may_be_negative():
    assert overrides_of("--normalize PPO2 --cliprange-vf -1e-3 Cue-v0") == {
        "normalize": "true",
        "cliprange_vf": "-1e-3",
    }


def test_written_settings_read_back_the_same():
    awkward = {"text": 'a "b"\n\\ é', "digits": "10", "nothing": None, "a.b": [1.0, {"c": True}]}
    settings = from_file(CLEAN, env_kwargs=awkward, net_arch=[8, "lstm", {"pi": [4]}], tensorboard_log="2024")
    assert from_file(settings.to_toml()) == settings


@pytest.mark.parametrize("algorithm", catalogue.ALGORITHMS)
def test_every_argument_takes_its_own_default_as_text_and_that_is_no_change(algorithm):
    parameters = catalogue.algorithm_settings(algorithm) | catalogue.policy_settings()
    defaults = {
        name: str(list(one.default) if isinstance(one.default, tuple) else one.default)
        for name, one in parameters.items()
        if not callable(one.default)
    }
    plain = {"algorithm": algorithm, "env": "Cue-v0"}
    assert differences(read(**plain), read(**plain, **defaults)) == {}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("gama = 0.9", "did you mean 'gamma'"),
        ("learning_rate = 0.1", "did you mean 'optim_stepsize'"),
        ("max_kl = 0.1", "belongs to TRPO"),
        ("[policy_kwarg]", "did you mean 'policy_kwargs'"),
        ("[policy_kwargs]\ngamma = 0.9", "move it above"),
        ("n_lstm = 1\n[policy_kwargs]\nn_lstm = 2", "keep one"),
        ("eval-every = 1\neval_every = 2", "same setting"),
        ('steps = "100,000"', "steps is '100,000'; expected a whole number"),
        ("steps = 2.5", "steps is 2.5"),
        ("steps = 0", "at least 1"),
        ("steps = inf", "steps is inf"),
        ("steps = true", "steps is True"),
        ('gamma = "0,99"', "expected a number"),
        ('normalize = "maybe"', "true or false"),
        ("entcoeff = {inital = 1}", "did you mean 'initial'"),
        ("env_kwargs = 3", "expected a table"),
        ("[reward_streams.bonus]\nwieght = 1", "did you mean 'weight'"),
        ("algorithm = PPO1", "line 2.*'algorithm = PPO1'"),
        ('algorithm = "PP01"', "did you mean 'PPO1'"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(lines, message):
    with pytest.raises(UsageError, match=f"^run.toml.*{message}"):
        from_file(f'env = "Cue-v0"\n{lines}\n')
