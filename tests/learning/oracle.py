"""The losses written out plainly, with gradients by TensorFlow's autodiff through single steps."""

import numpy as np
import pytest

from stable_baselines_lstm._engine.backends import tensorflow_ops as ops
from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf
from tests.learning import engine
from tests.learning.support import assert_close, weights_of


class Oracle:
    """Its tensors hold only the steps that count."""

    def __init__(self, model, data):
        self.model = model
        self.data = data
        self.distribution = engine.distribution(model)
        self.weights = {name: tf.Variable(value) for name, value in model.get_parameters().items()}

    def counted(self, field):
        return getattr(self.data, field)[self.data.valid]

    def outputs(self):
        rows = np.flatnonzero(self.data.valid)
        return [tf.gather(x, rows) for x in engine.stepwise(self.model, ops, self.weights, self.data)]

    def log_probability(self, head):
        return self.distribution.log_probability(ops, head, self.counted("actions"))

    def ratio(self, head):
        return tf.exp(self.log_probability(head) - self.log_probability(self.counted("heads")))

    def gradient(self, function, names):
        with tf.GradientTape() as tape:
            value = function()
        sources = {name: self.weights[name] for name in names}
        return {name: x.numpy() for name, x in tape.gradient(value, sources, unconnected_gradients="zero").items()}

    def ppo(self):
        """The gradient and the log's row that the model's settings call for."""
        row = {}
        gradient = self.gradient(lambda: self._ppo_loss(row), weights_of(self.model))
        return gradient, {key: float(np.mean(value)) for key, value in row.items()}

    def _ppo_loss(self, row):
        model = self.model
        head, values = self.outputs()
        advantages, returns, old_values = map(self.counted, ("advantages", "returns", "values"))
        advantages = (advantages - advantages.mean()) / advantages.std()
        ratio = self.ratio(head)
        clip = model.clip_param
        error = (values - returns) ** 2
        if model.clip_value:
            reach = clip if model.clip_value is True else model.clip_value
            error = tf.maximum(error, (tf.clip_by_value(values, old_values - reach, old_values + reach) - returns) ** 2)
        bounded = tf.where(advantages > 0, tf.minimum(ratio, 1 + clip), tf.maximum(ratio, 1 - clip))
        row["loss_pol_surr"] = -tf.reduce_mean(bounded * advantages)
        row["loss_vf_loss"] = tf.reduce_mean(error)
        row["loss_ent"] = tf.reduce_mean(self.distribution.entropy(ops, head))
        row["loss_kl"] = self.distribution.kl(ops, self.counted("heads"), head)
        row["approxkl"] = 0.5 * np.log(ratio) ** 2
        row["clipfrac"] = np.abs(ratio - 1) > clip
        loss = row["loss_pol_surr"] + model.vf_coef * row["loss_vf_loss"] - model.entcoeff * row["loss_ent"]
        if self.data.columns is None:
            return loss
        row["diversity"] = row["closeness"] = 0.0
        for peer in (heads[self.data.valid] for heads in self.data.columns.values()):
            gap = tf.exp(self.log_probability(head)) - np.minimum(np.exp(self.log_probability(peer)), 20)
            row["diversity"] += tf.minimum(tf.reduce_mean(gap**2), 5.0)
            row["closeness"] += tf.reduce_mean(1 / (self.distribution.kl(ops, head, peer) + 0.01))
        return loss - model.divcoeff * row["diversity"] + model.sepcoeff * row["closeness"]

    def surrogate_gradient(self, entropy_coefficient):
        def gain():
            head, _ = self.outputs()
            bonus = entropy_coefficient * self.distribution.entropy(ops, head)
            return tf.reduce_mean(self.ratio(head) * self.counted("advantages") + bonus)

        return self.gradient(gain, engine.policy_names(self.model))

    def hessian_product(self, tangent):
        """Of the mean KL from the present policy, by differentiating twice."""

        def slope():
            with tf.GradientTape() as tape:
                head, _ = self.outputs()
                kl = tf.reduce_mean(self.distribution.kl(ops, tf.stop_gradient(head), head))
            gradient = tape.gradient(kl, {name: self.weights[name] for name in tangent})
            return sum(tf.reduce_sum(gradient[name] * tangent[name]) for name in tangent)

        return self.gradient(slope, tangent)


# With so large an ε, Adam's first step is plain gradient descent, with a learning rate of 1.
PLAIN_DESCENT = {"optim_stepsize": 1e9, "adam_epsilon": 1e9 * (1 - 0.999) ** 0.5}


def descend(model, data):
    """The gradient that a PLAIN_DESCENT model follows in its first update, and the log's row."""
    before = weights_of(model)
    row = engine.update(model, data)
    return {name: before[name] - after for name, after in weights_of(model).items()}, row


def assert_ppo_follows_the_oracle(model, data):
    """Returns the log's row."""
    expected, expected_row = Oracle(model, data).ppo()
    gradient, row = descend(model, data)
    assert_close(gradient, expected)
    assert {key: row[key] for key in expected_row} == pytest.approx(expected_row, rel=1e-4, abs=1e-5)
    return row
