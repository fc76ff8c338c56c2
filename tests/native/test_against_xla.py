"""TensorFlow's functions through our compiler, and through XLA."""

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1, TRPO
from stable_baselines_lstm._engine.backends import autodiff, compiled, tensorflow_ops, tracing
from stable_baselines_lstm._engine.backends.native import hlo
from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf
from tests.learning.support import ROLLOUT, Noise, log_of, make, weights_of
from tests.support.marks import with_thorough

from .support import run

X = np.random.default_rng(0).normal(scale=4, size=(5, 9)).astype(np.float32)
WITHOUT_NATIVE_CODE = {
    "another function": lambda x: tf.math.erf(x),
    "doubles": lambda x: tf.cast(tf.cast(x, tf.float64) / 3, tf.float32),
    "a stride": lambda x: x[:, ::2],
    "a loop of unknown length": lambda x: tf.while_loop(lambda y: tf.reduce_max(y) > 1, lambda y: [y / 2], [x])[0],
    "a gather by two indices": lambda x: tf.gather_nd(x, [[0, 1], [3, 2]]),
}


@pytest.fixture
def xla_calls(monkeypatch):
    """The functions that are left to XLA."""
    calls = []
    bind = tracing.Traced.bind
    monkeypatch.setattr(tracing.Traced, "bind", lambda *given: calls.append(given[0]) or bind(*given))
    return calls


def result_of(function, *arrays):
    call, results = compiled.Compiler().bind(lambda _ops, *given: function(*given), (), *arrays)
    call()
    return results[0] if len(results) == 1 else results


@pytest.mark.parametrize("name", tensorflow_ops.ACTIVATIONS)
def test_each_activation_and_its_gradient_are_native_and_right(name, xla_calls):
    def with_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tensorflow_ops.ACTIVATIONS[name](x)
        return y, tape.gradient(y, x, x)

    np.testing.assert_allclose(result_of(with_gradient, X), with_gradient(tf.constant(X)), rtol=1e-5, atol=1e-5)
    assert not xla_calls


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_are_native_and_right_over_many_turns(name, xla_calls):
    x = np.linspace(-300, 300, 10_001, dtype=np.float32)
    np.testing.assert_allclose(result_of(getattr(tf, name), x), getattr(np, name)(np.float64(x)), atol=2e-6)
    assert not xla_calls


@pytest.mark.parametrize("rule", ["abij,abjk->abik", "abji,abjk->abik", "abij,abkj->abik", "iabj,ajbk->abik"])
def test_a_batch_of_products_is_native_and_right(rule, xla_calls):
    rng = np.random.default_rng(0)
    sizes = {"a": 2, "b": 3, "i": 5, "j": 7, "k": 19}
    pair = [rng.standard_normal([sizes[axis] for axis in axes], np.float32) for axes in rule[:9].split(",")]
    np.testing.assert_allclose(result_of(lambda *x: tf.einsum(rule, *x), *pair), np.einsum(rule, *pair), atol=1e-5)
    assert not xla_calls


def with_gradients(function):
    def both(*given):
        with tf.GradientTape() as tape:
            tape.watch(given)
            y = function(*given)
        return y, *tape.gradient(y, given, tf.sin(y))

    return both


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize(
    ("images", "kernel", "stride", "padding"),
    [
        ((3, 21, 18, 4), (8, 8, 4, 32), 4, "VALID"),
        ((2, 7, 8, 5), (3, 3, 5, 21), 1, "SAME"),
        ((1, 9, 10, 1), (4, 3, 1, 70), 2, "SAME"),
        ((2, 4, 5, 3), (1, 1, 3, 1), 3, "VALID"),
        ((4, 3, 3, 2), (3, 3, 2, 6), 1, "VALID"),
    ],
)
def test_a_convolution_and_both_its_gradients_are_tensorflows(images, kernel, stride, padding, lanes):
    given = [np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32) for shape in (images, kernel)]
    function = with_gradients(lambda x, w: tf.nn.conv2d(x, w, stride, padding))
    traced = tracing.Traced(lambda _ops, *arrays: function(*arrays), (), tuple(given), 1)
    found = run(*hlo.read(traced.lowered()), *given, lanes=lanes)
    for ours, theirs in zip(found, function(*map(tf.constant, given)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("shape", [(2, 7, 8, 3), (1, 1, 2, 5)])
def test_pooling_and_its_gradient_are_native_and_break_ties_as_tensorflow_does(shape, xla_calls):
    x = np.random.default_rng(0).integers(-3, 3, shape).astype(np.float32)
    found = result_of(with_gradients(lambda x: autodiff.OPS.max_pool(x, 3, 2)), x)
    expected = with_gradients(lambda x: tensorflow_ops.max_pool(x, 3, 2))(tf.constant(x))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert not xla_calls


@pytest.mark.parametrize("name", WITHOUT_NATIVE_CODE)
def test_xla_takes_over_what_the_compiler_lacks(name, xla_calls):
    function = WITHOUT_NATIVE_CODE[name]
    np.testing.assert_allclose(result_of(function, X), function(tf.constant(X)), rtol=1e-5, atol=1e-6)
    assert len(xla_calls) == 1


def test_a_function_that_nothing_can_compile_gets_xlas_error():
    with pytest.raises(tf.errors.InvalidArgumentError, match="PyFunc"):
        result_of(lambda x: tf.ensure_shape(tf.numpy_function(np.tanh, [x], tf.float32), x.shape), X)


def test_unused_arguments_and_constant_results_keep_their_places(xla_calls):
    table = np.arange(6, dtype=np.float32).reshape(2, 3)
    found = result_of(lambda _, x: (tf.transpose(table), x, None, tf.pad(x, [[1, 0], [2, 3]])), table, X)
    np.testing.assert_equal(found, [table.T, X, np.pad(X, [[1, 0], [2, 3]])])
    assert not xla_calls


def test_the_compiled_argmax_takes_the_first_of_equals_and_stays_in_range_with_nan():
    rows = np.float32([[1, 3, 2], [2, 2, 0], [0, 1, 5], [0, np.nan, 1], [np.nan] * 3, [-np.inf] * 3])
    np.testing.assert_array_equal(result_of(tensorflow_ops.argmax_by_comparing, rows), [1, 0, 2, 0, 0, 0])


ACTION_SPACES = [spaces.MultiDiscrete([2, 5]), spaces.MultiBinary(3), spaces.Box(-1, 1, (1,))]


@pytest.mark.parametrize("action_space", with_thorough(ACTION_SPACES, in_ci=ACTION_SPACES[:1]))
def test_no_dense_network_needs_xla(action_space, xla_calls):
    parts = {"a": spaces.Discrete(3, start=1), "b": spaces.MultiDiscrete([2, 3]), "c": spaces.MultiBinary(2)}
    observations = spaces.Dict(**parts, d=spaces.Box(0, 9, (2, 2), np.uint8))
    small = {"n_lstm": 3, "net_arch": ["lstm"], "previous_action": True}
    model = TRPO("MlpLnLstmPolicy", Noise(observations, action_space), timesteps_per_batch=9, policy_kwargs=small)
    assert np.isfinite(log_of(model, 18)["statistics_kl"]).all()
    assert not xla_calls


@pytest.mark.parametrize(
    ("case", "algorithm"), [("masks", PPO1), pytest.param("layer norm", TRPO, marks=pytest.mark.thorough)]
)
def test_an_iteration_is_the_same_through_xla(case, algorithm, xla_calls):
    def learned(backend):
        settings = {"cg_iters": 2, "vf_iters": 1} if algorithm is TRPO else {}
        return weights_of(make(case, algorithm, backend=backend, **settings).learn(ROLLOUT))

    ours = learned("native")
    assert not xla_calls
    for name, array in learned("xla").items():
        np.testing.assert_allclose(ours[name], array, atol=2e-5, err_msg=name)
    assert xla_calls


def test_a_loops_counter_wraps_round_as_xlas_does(xla_calls):
    def counted(x):
        return tf.while_loop(lambda i, _: tf.less(0, i), lambda i, y: (i + 2**29, y + 1), (tf.constant(1), x))[1]

    np.testing.assert_allclose(result_of(counted, X), X + 4, atol=1e-5)
    assert not xla_calls


@pytest.mark.parametrize("rounds", [4, 5])
def test_entries_that_a_loop_does_not_write_keep_their_first_value(rounds, xla_calls):
    def stacked(x):
        body = lambda t, stack: (t + 1, stack.write(t, x[0]))  # noqa: E731
        first = tf.TensorArray(x.dtype, 5, element_shape=[9]).unstack(x)
        return tf.while_loop(lambda t, _: t < rounds, body, (0, first))[1].stack()

    np.testing.assert_array_equal(result_of(stacked, X), [*[X[0]] * rounds, *X[rounds:]])
    assert not xla_calls


def test_a_stack_that_a_loop_fills_shares_no_memory_with_the_loops_other_work(xla_calls):
    def unrolled(x, kernel):
        def body(kernel, now, state):
            return (tf.tanh(tf.tanh(state @ kernel) @ kernel + now) @ kernel,) * 2

        return autodiff.scan(body, kernel, x, x[:1]) * 2

    kernel = np.random.default_rng(1).normal(0, 0.3, (9, 9)).astype(np.float32)
    np.testing.assert_allclose(result_of(unrolled, X, kernel), unrolled(tf.constant(X), tf.constant(kernel)), atol=1e-4)
    assert not xla_calls
