"""What every kind of memory must do, with masks, a separate critic, and the previous action and reward."""

import io

import numpy as np
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm._engine.backends import compiled
from stable_baselines_lstm.memory import Attention, Change, Delta, Gated, Gru, Lru, Lstm, Position, Traces
from tests.export.runtimes import PATHS, exported
from tests.learning import engine
from tests.learning.oracle import Oracle, assert_ppo_follows_the_oracle
from tests.learning.support import ROLLOUT, Noise, assert_close, jitter, log_of, make
from tests.learning.test_gradients import direction, off_policy
from tests.support.marks import with_thorough
from tests.support.mpi import ROOT, mpirun

KINDS = [
    Gru(4),
    Lru(4),
    Gated(4),
    Attention(4, window=3, heads=2),
    Change(4, gain=2),
    Delta(4, heads=2),
    Position(3),
    Traces(6, (2.0, 9.0)),
]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


def with_memory(kind):
    return {"network": {"memory": kind, "previous_reward": True}, "backend": "native"}


def random_weights(kind, inputs=3):
    rng = np.random.default_rng(0)
    declared = kind.parameters(inputs).items()
    return {name: np.float32(start(rng, shape) + 0.1 * rng.normal(size=shape)) for name, (shape, start) in declared}


def stepped(kind, weights, x, keep, state):
    outputs = []
    for now, kept in zip(x, keep, strict=True):
        output, state = kind.step(numpy_ops, weights, now, state * kept)
        outputs.append(output)
    return np.array(outputs), state


def unrolled(kind, weights, x, keep, state):
    def unroll(ops, weights, x, keep, state):
        return kind.unroll(ops, weights, x, keep, state)

    rows = (np.ascontiguousarray(array.reshape(-1, array.shape[2])) for array in (x, keep))
    compiler = compiled.Compiler()
    compiler.backend = "native"
    run, (outputs,) = compiler.bind(unroll, (), weights, *rows, state)
    run()
    return outputs.reshape(*x.shape[:2], -1)


@pytest.mark.parametrize("kind", [*KINDS, Attention(4, window=20, heads=1), Traces(2)], ids=repr)
def test_unrolling_equals_stepping_and_nothing_leaks_across_a_start(kind):
    rng = np.random.default_rng(1)
    weights = random_weights(kind)
    x = rng.standard_normal((52, 3, 3), np.float32)
    keep = np.float32(rng.random((52, 3, 1)) > [[0.0], [0.05], [0.3]])
    keep[30, 1] = 0
    expected, _ = stepped(kind, weights, x, keep, blank := np.zeros((3, kind.state_size), np.float32))
    _, state = stepped(kind, weights, x[:7], keep[:7], blank)
    found = unrolled(kind, weights, x[7:], keep[7:], state)
    np.testing.assert_allclose(found, expected[7:], atol=2e-5)

    x[:30] += 1
    changed = unrolled(kind, weights, x[7:], keep[7:], state[::-1].copy())
    np.testing.assert_array_equal(changed[23:, 1], found[23:, 1])
    assert isinstance(kind, Position) or not np.allclose(changed[23, 0], found[23, 0])


def test_attention_sees_exactly_its_window():
    kind = Attention(4, window=5, heads=2)
    x = np.random.default_rng(0).standard_normal((12, 1, 3), np.float32)
    keep = np.ones((12, 1, 1), np.float32)
    blank = np.zeros((1, kind.state_size), np.float32)
    before, _ = stepped(kind, random_weights(kind), x, keep, blank)
    x[2] += 1
    after, _ = stepped(kind, random_weights(kind), x, keep, blank)
    assert np.flatnonzero((before != after).any((1, 2))).tolist() == [2, 3, 4, 5, 6, 7]


def test_the_matrix_memory_follows_the_gated_delta_rule():
    kind = Delta(4, heads=1)
    weights = random_weights(kind, inputs=4)
    x = np.random.default_rng(0).standard_normal((9, 1, 4), np.float32)
    _, state = stepped(kind, weights, x, np.ones((9, 1, 1), np.float32), np.zeros((1, kind.state_size), np.float32))
    inputs = (x[:, 0] - x[:, 0].mean(1, keepdims=True)) / x[:, 0].std(1, keepdims=True)
    matrix = np.zeros((4, 4))
    for both in np.hstack([inputs, np.vstack([np.zeros(4), inputs[:-1]])]):
        _, key, value = np.split(both @ weights["qkv"], 3)
        key /= np.linalg.norm(key)
        write, forget = 2 * both @ weights["gates"]
        beta, alpha = 1 / (1 + np.exp([-write - weights["write_bias"][0], forget - weights["log_span"][0]]))
        matrix = alpha * matrix @ (np.eye(4) - beta * np.outer(key, key)) + beta * np.outer(value, key)
    np.testing.assert_allclose(state[0, :16], matrix.ravel(), atol=1e-3)


def test_the_position_is_the_number_of_the_step_in_its_episode():
    keep = np.ones((40, 1, 1), np.float32)
    keep[25] = 0
    outputs, _ = stepped(Position(4), {}, np.zeros((40, 1, 0), np.float32), keep, np.zeros((1, 4), np.float32))
    angles = 2 * np.pi * np.array([*range(25), *range(15)])[:, None] / [2, 4, 8, 16]
    np.testing.assert_allclose(outputs[:, 0], np.hstack([np.cos(angles), np.sin(angles)]), atol=1e-5)


@each_kind
@pytest.mark.thorough
def test_an_episode_of_100_000_steps_stays_finite(kind):
    # A constant input is the worst case for a recurrence that sums.
    x = np.full((100_000, 1, 3), (3, -9, 1), np.float32)
    keep = np.ones((100_000, 1, 1), np.float32)
    assert np.abs(unrolled(kind, random_weights(kind), x, keep, np.zeros((1, kind.state_size), np.float32))).max() < 1e4


@each_kind
def test_an_update_begins_with_the_policy_that_acted(kind):
    log = log_of(make("masks", clip_param=1e-5, optim_stepsize=0.02, **with_memory(kind)), 3 * ROLLOUT)
    assert log["clipfrac"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("kind", with_thorough(KINDS, in_ci=KINDS[:2]), ids=lambda kind: kind.name)
def test_the_gradient_and_the_fisher_product_equal_autodiff(kind):
    model, data = off_policy("masks", **with_memory(kind))
    tangent = direction(model)
    assert_close(engine.fisher_product(model, data, tangent), Oracle(model, data).hessian_product(tangent), 2e-4)
    assert_ppo_follows_the_oracle(model, data)


@pytest.mark.parametrize("format", PATHS)
def test_the_exports_of_a_stack_of_all_kinds_equal_the_actor(format, tmp_path):
    options = {"memory": KINDS, "layers": [5], "previous_action": True, "previous_reward": True}
    model = jitter(PPO1("MlpLstmPolicy", Noise(), policy_kwargs=options, seed=0), size=1.0)
    rng = np.random.default_rng(0)
    step = exported(model, format, tmp_path)
    actor = model.actor()
    state = model.policy_pi.initial_state_for(3)
    for _ in range(12):
        observation = rng.standard_normal((3, 3), np.float32)
        reward = 9 * rng.standard_normal(3, np.float32)
        starts = rng.random(3) < 0.2
        result = step(observation=observation, state=state, episode_start=starts, previous_reward=reward)
        np.testing.assert_array_equal(result["action"], actor(observation, starts, previous_reward=reward))
        np.testing.assert_allclose(state := result["next_state"], actor.state, atol=1e-4)


@pytest.mark.thorough
def test_a_stack_of_all_kinds_learns_on_two_ranks_and_resumes_bit_for_bit(tmp_path):
    result = mpirun(2, ROOT / "tests/memory/resumed_stack.py", tmp_path, cwd=ROOT, timeout=400)
    assert result.returncode == 0, result.stderr
    untrained, *trained = result.stdout.split()
    assert len(trained) == 4 and len(set(trained)) == 1 and untrained not in trained


def test_names_objects_and_lists_choose_the_memory_and_are_saved_without_a_pickle():
    options = {"memory": ["lru", KINDS[3], "gru", "gated", "lstm"], "n_lstm": 8}
    PPO1("LstmPolicy", Noise(), policy_kwargs=options).save(file := io.BytesIO())
    assert PPO1.load(file)._trainer.bound.network.architecture.memory == (Lru(8), KINDS[3], Gru(8), Gated(8), Lstm(8))


def test_a_state_from_another_memory_is_named():
    gru, lru = (PPO1("LstmPolicy", Noise(), policy_kwargs={"memory": kind}) for kind in KINDS[:2])
    with pytest.raises(ValueError, match=r"shape \(1, 4\); expected \(1, 8\).*Lru\(size=4"):
        lru.predict(np.zeros(3), gru.initial_state)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Attention(window=0), "window of Attention is 0"),
        (lambda: Attention(size=6), "multiple of its 4 heads"),
        (lambda: Delta(size=6), "multiple of its 4 heads"),
        (lambda: Position(2.5), "size of Position is 2.5"),
        (lambda: Lru(shortest_span=10, longest_span=5), "longest_span is 5"),
        (lambda: PPO1("LstmPolicy", Noise(), policy_kwargs={"memory": ["lru", "mamba"]}), "unknown memory 'mamba'"),
        (lambda: PPO1("MlpLnLstmPolicy", Noise(), policy_kwargs={"memory": "gru"}), "layer_norm=True is for"),
    ],
)
def test_a_mistake_is_named(build, words):
    with pytest.raises(ValueError, match=words):
        build()
