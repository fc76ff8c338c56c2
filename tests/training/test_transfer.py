import numpy as np
import pytest

from stable_baselines_lstm import PPO1, PPO2, TRPO
from tests.dropin.tiny import ALGORITHMS, NETWORK, STEPS, behaviour, jittered, same_parameters, tiny


@pytest.mark.parametrize("source", ALGORITHMS)
@pytest.mark.parametrize("target", ALGORITHMS)
def test_parameters_compute_the_same_in_any_algorithm(source, target):
    trained = jittered(tiny(source))
    model = tiny(target, seed=1)
    model.load_parameters(trained.get_parameters())
    np.testing.assert_allclose(behaviour(model), behaviour(trained), atol=1e-6)
    assert model.normalize_observations == trained.normalize_observations


def test_training_goes_on_from_moved_parameters(tmp_path):
    jittered(tiny(PPO2)).save(tmp_path / "ppo2")
    model = tiny(PPO1).learn(STEPS)
    model.load_parameters(tmp_path / "ppo2")
    moved = model.get_parameters()
    trained = model.learn(STEPS).get_parameters()
    assert 0 < max(abs(trained[name] - moved[name]).max() for name in moved) < 2 * model.optim_stepsize


def test_options_that_the_user_chose_do_not_follow():
    with pytest.raises(ValueError, match=r"lack model/obs_rms/mean.*normalize_observations=False"):
        tiny(PPO1, normalize_observations=True).load_parameters(tiny(PPO2).get_parameters())
    with pytest.raises(ValueError, match="this model lacks: model/critic/"):
        tiny(policy_kwargs={**NETWORK, "separate_critic": False}).load_parameters(tiny(TRPO).get_parameters())


def test_a_selection_leaves_the_rest_alone():
    model = jittered(tiny(TRPO))
    before = model.get_parameters()
    actor = {name: value + 1 for name, value in before.items() if name.startswith(("model/pi", "model/lstm1"))}
    model.load_parameters(actor, exact_match=False)
    assert same_parameters(model.get_parameters(), {**before, **actor})


def test_parameters_are_copies_and_also_load_as_a_list():
    model = jittered(tiny())
    other = tiny(seed=1)
    before = behaviour(model)
    other.load_parameters(list(model.get_parameters().values()))
    for array in model.get_parameters().values():
        array[...] = 0
    np.testing.assert_array_equal(behaviour(model), before)
    np.testing.assert_array_equal(behaviour(other), before)
    assert [variable.name for variable in model.get_parameter_list()] == list(model.get_parameters())


@pytest.mark.parametrize(
    ("change", "upstreams_error", "message"),
    [
        ({"model/pi/b:0": np.zeros(7)}, ValueError, r"model/pi/b:0 has shape \(7,\); expected \(2,\)"),
        ({"model/pi/b:0": [0, np.nan]}, ValueError, "model/pi/b:0 holds nan"),
        ({"model/pi/b:0": "zeros"}, ValueError, "model/pi/b:0 is a str"),
        ({"model/other:0": 0}, KeyError, "this model lacks: model/other:0"),
        ({"model/pi/b:0": None}, RuntimeError, "lack model/pi/b:0.*exact_match=False"),
    ],
)
def test_a_bad_parameter_is_named_and_nothing_is_loaded(change, upstreams_error, message):
    model = tiny()
    before = model.get_parameters()
    given = {**jittered(tiny(PPO2)).get_parameters(), **change}
    with pytest.raises(upstreams_error, match=message):
        model.load_parameters({name: value for name, value in given.items() if value is not None})
    assert same_parameters(model.get_parameters(), before)
    assert model.normalize_observations
