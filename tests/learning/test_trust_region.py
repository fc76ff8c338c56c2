import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import TRPO
from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm.trpo_mpi.trpo_mpi import _conjugate_gradient as conjugate_gradient
from tests.learning import engine
from tests.learning.support import HORIZON, ROLLOUT, Noise, assert_close, jitter, log_of, make, weights_of


def real_kl(model, data, before, after):
    heads = [engine.stepwise(model, numpy_ops, weights, data)[0][data.valid.ravel()] for weights in (before, after)]
    return engine.distribution(model).kl(numpy_ops, *heads).mean()


def shared_lstm(**settings):
    """The case in which a value fit could do harm: the critic has nothing of its own but its head."""
    envs = [Noise(), Noise()]
    policy_kwargs = {"n_lstm": 4, "net_arch": ["lstm"], "separate_critic": False}
    sizes = {"timesteps_per_batch": HORIZON, "sequence_length": 4}
    return TRPO("MlpLstmPolicy", envs, policy_kwargs=policy_kwargs, seed=0, **sizes, **settings)


def test_conjugate_gradient_solves_a_small_system():
    matrix = np.array([[4.0, 1.0], [1.0, 3.0]])
    assert conjugate_gradient(matrix.dot, np.array([1.0, 2.0]), 2) == pytest.approx([1 / 11, 7 / 11])


@pytest.mark.parametrize("curvature", [0.0, -1.0, np.nan, np.inf])
def test_conjugate_gradient_stops_at_a_bad_curvature(curvature):
    assert conjugate_gradient(lambda x: curvature * x, np.ones(2), 10).tolist() == [0, 0]


@pytest.mark.parametrize("max_kl", [0.001, 0.02])
@pytest.mark.parametrize("build", [shared_lstm, lambda **settings: make("masks", TRPO, **settings)])
def test_the_real_kl_after_the_value_fit_is_within_the_bound(build, max_kl):
    model = build(max_kl=max_kl, vf_stepsize=0.05, vf_iters=10)
    kls = []
    for _ in range(6):
        data = engine.rollouts(model)[0]
        before = model.get_parameters()
        heads, _ = engine.stepwise(model, numpy_ops, before, data)
        data = data._replace(heads=heads.reshape(data.heads.shape))  # the statistics have moved on since
        row = engine.update(model, data)
        after = model.get_parameters()
        kls.append(real_kl(model, data, before, after))
        assert row["meankl"] == pytest.approx(kls[-1], abs=1e-6)
        assert row["surrgain"] > 0
        assert not np.array_equal(before["model/vf/w:0"], after["model/vf/w:0"])
    assert 0.2 * max_kl < max(kls) <= 1.5 * max_kl


def test_the_value_fit_lowers_the_error_and_leaves_the_policy_alone():
    fitted, unfitted = (make("masks", TRPO, vf_stepsize=0.02, vf_iters=passes) for passes in (30, 0))
    errors = []
    for model in (fitted, unfitted):
        data = engine.rollouts(model)[0]
        engine.update(model, data)
        values = engine.stepwise(model, numpy_ops, model.get_parameters(), data)[1]
        errors.append(np.mean((values[data.valid.ravel()] - data.returns[data.valid]) ** 2))
    assert errors[0] < errors[1] / 2
    changed = {name for name, x in weights_of(fitted).items() if not np.array_equal(x, weights_of(unfitted)[name])}
    assert changed == {name for name in weights_of(fitted) if "/critic/" in name or "/vf/" in name}


def test_the_kl_that_new_statistics_cause_is_logged():
    log = log_of(shared_lstm(), 3 * ROLLOUT)
    assert log["statistics_kl"][0] == pytest.approx(0, abs=1e-7)  # they were seeded before the first update
    assert (log["statistics_kl"][1:] > 1e-7).all()


class Creep(Noise):
    """Its observations move ever further from those that the statistics have seen."""

    steps = 0

    def step(self, action):
        observation, *rest = super().step(action)
        self.steps += 1
        return observation + np.float32(self.steps / 10), *rest


@pytest.mark.parametrize("max_kl", [0.001, 0.01])
def test_new_statistics_move_the_policy_by_a_small_share_of_the_bound(max_kl):
    sizes = {"timesteps_per_batch": HORIZON, "max_kl": max_kl, "normalize_observations": True}
    model = jitter(TRPO("MlpPolicy", [Creep(), Creep()], policy_kwargs={"layers": [5]}, seed=0, **sizes), size=2)
    engine.rollouts(model)
    for _ in range(4):
        before = model.get_parameters()
        data = engine.rollouts(model)[0]
        after = model.get_parameters()
        assert 0.02 * max_kl < real_kl(model, data, before, after) < 0.1 * max_kl
        assert (after["model/obs_rms/count:0"] > before["model/obs_rms/count:0"]).all()


class Spikes(gymnasium.Env):
    """Every fifth observation, which is all that the Fisher product looks at, is 0. The others are `size`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, size=1.0, pay=1.0, counts=True):
        self.size = size
        self.pay = pay
        self.counts = counts

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        observation = np.float32([self.size * (self.time % 5 > 0)])
        return observation, self.pay * action, False, False, {"loss_mask": self.counts}


def linear_trpo(env, **settings):
    model = TRPO("MlpPolicy", env, gamma=0.0, timesteps_per_batch=40, policy_kwargs={"net_arch": []}, **settings)
    model.load_parameters({name: np.zeros_like(x) for name, x in model.get_parameters().items()})
    return model


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (Spikes(pay=0.0), "the gradient is zero"),
        (Spikes(counts=False), "no step counts"),
        (Spikes(size=1e4), "the line search found no better policy"),
    ],
)
def test_a_bad_step_is_skipped_and_logged(env, reason, capsys):
    model = linear_trpo(env, seed=0)
    log = log_of(model, 40)
    assert (log["step_skipped"], log["step_fraction"]) == (1, 0)
    assert not any(model.get_parameters()[name].any() for name in engine.policy_names(model))
    linear_trpo(env, seed=0, verbose=1).learn(40)
    assert reason in "".join(capsys.readouterr())


def test_a_step_that_is_too_long_is_halved_until_it_fits():
    log = log_of(linear_trpo(Spikes(size=3.0), seed=0), 40)
    assert log["step_skipped"] == 0
    assert 0 < log["step_fraction"] < 1
    assert 1.5 * 0.01 / 4.5 < log["meankl"] <= 1.5 * 0.01


def test_the_step_is_the_natural_gradient_with_a_kl_of_max_kl():
    """With only a bias and p = 1/2, logits (-x, x) have a KL of x²/2, so a bound of 0.005 gives x = 0.1."""
    model = linear_trpo(Spikes(size=0.0), max_kl=0.005, cg_damping=1e-6, seed=0).learn(40)
    assert_close({"b": model.get_parameters()["model/pi/b:0"]}, {"b": np.array([-0.1, 0.1])}, 1e-3)
