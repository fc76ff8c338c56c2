import math

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1, TRPO
from stable_baselines_lstm._engine import numpy_ops
from tests.features.support import Bandit, Reporting, arms, quick, with_logits
from tests.learning import engine
from tests.learning.oracle import PLAIN_DESCENT, assert_ppo_follows_the_oracle
from tests.learning.support import Noise, assert_close, jitter, log_of, make


def test_both_terms_equal_the_worked_example():
    """The probabilities (1/2, 1/4, 1/4) beside a peer's (1/4, 1/4, 1/2): a KL of log(2)/4."""
    peer = with_logits(quick(Bandit()), np.log([1, 1, 2]))
    model = with_logits(quick(Bandit(), peers=[peer], divcoeff=1.0, optim_epochs=1), np.log([2, 1, 1]))
    data = engine.rollouts(model)[0]
    row = engine.update(model, data)
    assert row["diversity"] == pytest.approx(np.mean(data.actions != 1) / 16)
    assert row["closeness"] == pytest.approx(1 / (math.log(2) / 4 + 0.01))


def test_an_equal_peer_keeps_everything_finite():
    model = quick(Bandit(), peers=[quick(Bandit())], divcoeff=1.0, sepcoeff=1.0, optim_epochs=1)
    log = log_of(model, 128)
    assert (log["closeness"][0], log["diversity"][0]) == pytest.approx((100, 0), abs=1e-2)
    assert log["closeness"][1] < log["closeness"][0]


def test_a_peers_density_is_capped_at_20_and_its_term_at_5():
    """One peer's spike covers a single action, and is capped. The other's covers many, and its term is."""

    def normal(mean, log_std, **settings):
        model = with_logits(quick(Noise(action_space=spaces.Box(-1, 1, (1,))), **settings), [mean])
        model.load_parameters({"model/pi/logstd:0": np.float32([[log_std]])}, exact_match=False)
        return model

    peers = [normal(1, -9), normal(0, -3)]
    model = normal(0, 0, peers=peers, divcoeff=0.7, optim_epochs=1, timesteps_per_actorbatch=100, **PLAIN_DESCENT)
    model.optim_batchsize = None
    data = engine.rollouts(model)[0]
    data.actions[0, :, 0] = [1] + [0.01] * 99
    row = assert_ppo_follows_the_oracle(model, data)
    assert row["diversity"] == pytest.approx(5 + (20 - 0.24197) ** 2 / 100 + 0.99 * 0.39892**2, rel=1e-4)


def with_peers():
    """Masks of both kinds, and two peers: one with memory of another shape, one without any."""
    env = Noise(action_space=spaces.MultiDiscrete([2, 4]))
    recurrent = TRPO("MlpLnLstmPolicy", env, policy_kwargs={"n_lstm": 3, "previous_action": True}, seed=1)
    peers = [jitter(recurrent), jitter(quick(env))]
    return make("masks", peers=peers, divcoeff=2.0, sepcoeff=0.05, **PLAIN_DESCENT), peers


def test_the_gradient_of_both_terms_equals_autodiff_and_leaves_the_peers_alone():
    model, peers = with_peers()
    before = peers[0].get_parameters()
    assert_ppo_follows_the_oracle(model, engine.rollouts(model, 2)[-1])
    assert_close(peers[0].get_parameters(), before, 0)


def test_a_recurrent_peer_runs_on_its_own_memory_across_rollouts():
    model, (peer, _) = with_peers()
    model.sequence_length = model.timesteps_per_actorbatch
    rollouts = engine.rollouts(model, 3)
    whole = rollouts[0]._replace(
        observations={"observation": np.concatenate([data.observations["observation"] for data in rollouts])},
        state=peer.policy_pi.initial_state_for(2),
        **{
            name: np.concatenate([getattr(data, name) for data in rollouts])
            for name in ("actions", "starts", "valid", "legal")
        },
    )
    heads, _ = engine.stepwise(peer, numpy_ops, peer.get_parameters(), whole)
    assert np.concatenate([data.columns["peer0"] for data in rollouts]).reshape(heads.shape) == pytest.approx(
        heads, abs=1e-5
    )


@pytest.mark.parametrize(("settings", "differs"), [({}, False), ({"divcoeff": 10.0}, True), ({"sepcoeff": 10.0}, True)])
def test_only_a_peer_on_the_best_arm_makes_a_policy_take_another(settings, differs):
    peer = with_logits(quick(Bandit()), [3, 0, 0])
    best = arms(quick(Bandit(), peers=[peer], **settings).learn(3000))[0]
    assert best < 0.3 if differs else best > 0.8


def test_mutual_peers_are_saved_and_loaded(tmp_path):
    group = [with_logits(quick(Bandit(), divcoeff=1.0), logits) for logits in ([1, 0, 0], [0, 0, 2])]
    for member in group:
        member.peers = group
    group[0].save(tmp_path / "model")
    loaded = PPO1.load(tmp_path / "model", Bandit())
    assert log_of(loaded, 64, seed=1)["diversity"] == log_of(group[0], 64, seed=1)["diversity"]


def test_bad_peers_are_refused():
    with pytest.raises(ValueError, match=r"peer 0 has the action_space Discrete\(2\); expected Discrete\(3\)"):
        quick(Bandit(), peers=[quick(Reporting(spaces.Discrete(2)))])
    with pytest.raises(TypeError, match="expected a list of models"):
        quick(Bandit(), peers=["model.zip"])
    with pytest.raises(ValueError, match="there are no peers"):
        quick(Bandit(), sepcoeff=1.0).learn(64)
