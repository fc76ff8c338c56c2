"""Policies as users write them."""

import tensorflow as tf
from stable_baselines.common.policies import LstmPolicy, RecurrentActorCriticPolicy


class OwnGraph(RecurrentActorCriticPolicy):
    """A plain RNN that takes no keyword arguments, and whose names say nothing of which head they serve."""

    WIDTH = 16

    def __init__(self, sess, ob_space, ac_space, n_env, n_steps, n_batch, reuse=False):
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, (self.WIDTH,), reuse=reuse)
        with tf.variable_scope("model", reuse=reuse):
            inputs = tf.unstack(tf.reshape(self.processed_obs, [n_env, n_steps, -1]), axis=1)
            masks = tf.unstack(tf.reshape(self.dones_ph, [n_env, n_steps, 1]), axis=1)
            cell = tf.layers.Dense(self.WIDTH, tf.tanh, name="cell")
            state = self.states_ph
            outputs = []
            for observation, mask in zip(inputs, masks):
                state = cell(tf.concat([observation, state * (1 - mask)], axis=1))
                outputs.append(state)
            self.snew = state
            features = tf.reshape(tf.stack(outputs, axis=1), [n_batch, self.WIDTH])
            self._value_fn = self.value_head(features)
            self._proba_distribution, self._policy, _ = self.pdtype.proba_distribution_from_latent(features, features)
        self._setup_init()

    def value_head(self, features):
        return tf.layers.dense(features, 1, name="worth")

    def _run(self, outputs, obs, state, mask):
        return self.sess.run(outputs, {self.obs_ph: obs, self.states_ph: state, self.dones_ph: mask})

    def step(self, obs, state=None, mask=None, deterministic=False):
        action = self.deterministic_action if deterministic else self.action
        return self._run([action, self.value_flat, self.snew, self.neglogp], obs, state, mask)

    def proba_step(self, obs, state=None, mask=None):
        return self._run(self.policy_proba, obs, state, mask)

    def value(self, obs, state=None, mask=None):
        return self._run(self.value_flat, obs, state, mask)


class IgnoresReuse(OwnGraph):
    def value_head(self, features):
        return tf.keras.layers.Dense(1)(features)


class FixedSubclass(LstmPolicy):
    """Passes no keyword arguments on."""

    def __init__(self, sess, ob_space, ac_space, n_env, n_steps, n_batch, n_lstm=8, reuse=False):
        arch = [8, "lstm", 7, {"pi": [6], "vf": [5]}]
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, n_lstm, reuse, net_arch=arch)
