"""An off-policy algorithm of your own: soft Q-learning (Haarnoja et al. 2017) for discrete actions, with memory."""

from dataclasses import dataclass

import numpy as np

from stable_baselines_lstm.algorithms import OffPolicy, OffPolicyConfig, OffPolicyRLModel, ReplayLearner, StepSettings
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.deepq.policies import DQNPolicy
from stable_baselines_lstm.losses import Array, Batch, BellmanLoss, Loss, Ops, TowerOutputs
from stable_baselines_lstm.settings import Count, Fraction, Positive, Schedule, setting


class SoftQConfig(OffPolicyConfig):
    """Each line gives an argument, its check, an attribute, and an entry in saved files."""

    learning_rate: Positive | Schedule = setting(1e-3, "Adam's learning rate.")
    train_freq: Count = setting(8, "The number of steps between two gradient steps.")
    temperature: Positive = setting(0.02, "α. Near 0, this is Q-learning.")
    epsilon: Fraction = setting(0.1, "The probability of a random action.")
    tau: Fraction = setting(0.05, "The Polyak coefficient of the target network.")

    def make_algorithm(self) -> "SoftQLearning":
        return SoftQLearning(self)


@dataclass(frozen=True, kw_only=True)
class SoftQLoss(BellmanLoss):
    """(Q(s, a) − (r + γ·V̄(s')))², where V̄ = α·log Σₐ exp(Q̄ / α) and Q̄ is the target network."""

    name = "q_loss"
    temperature: float

    def bootstrap_value(self, ops: Ops, window: Batch, outputs: TowerOutputs) -> Array:
        q_values = outputs.on(window, targets=True).policy  # [R, actions]
        log_probs = ops.log_softmax(q_values / self.temperature)
        return ops.total(ops.exp(log_probs) * (q_values - self.temperature * log_probs))

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        taken = ops.one_hot(batch.actions[:, 0], outputs.policy.shape[1])
        error = ops.total(outputs.policy * taken) - self.target(ops, batch, outputs)
        return error * error


class SoftQLearning(OffPolicy):
    config: SoftQConfig

    def losses(self, learner: ReplayLearner) -> list[Loss]:
        return [SoftQLoss(temperature=self.config.temperature)]

    def step_settings(self, learner: ReplayLearner) -> StepSettings:
        rate = self.config.learning_rate
        return StepSettings(policy_learning_rate=rate, value_learning_rate=rate, tau=self.config.tau)

    def random_action_probability(self, steps: np.ndarray, total_timesteps: float) -> np.ndarray:
        return np.where(steps < self.config.learning_starts, 1.0, self.config.epsilon)


class SoftQ(OffPolicyRLModel):
    """It has `learn`, `predict`, `save`, `load`, checkpoints, callbacks and exports, and runs under mpirun."""

    policy_base = DQNPolicy
    config_class = SoftQConfig


if __name__ == "__main__":
    model = SoftQ("MlpLstmPolicy", "Cue-v0", batch_size=16, policy_kwargs={"n_lstm": 32}, seed=0).learn(30_000)
    if model.rank == 0:
        print("return", evaluate_policy(model, "Cue-v0", 100)[0])
