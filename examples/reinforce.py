"""An algorithm of your own: REINFORCE with a baseline (Williams 1992), with memory. It also runs under mpirun."""

from dataclasses import dataclass

from stable_baselines_lstm import Model
from stable_baselines_lstm.algorithms import OnPolicy
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.losses import Entropy, Loss, ValueLoss


class PolicyGradient(Loss):
    name = "policy"

    def per_step(self, ops, batch, outputs):
        return -outputs.log_probability(batch.actions) * batch.advantages


@dataclass(frozen=True)
class Reinforce(OnPolicy):
    n_steps: int = 96
    lam: float = 1.0  # whole returns
    stepsize: float = 3e-3

    def update(self, learner, data):
        means = learner.descend([PolicyGradient(), ValueLoss(0.5), Entropy(-0.01)], data, self.stepsize)
        return means.terms


if __name__ == "__main__":
    model = Model("MlpLstmPolicy", "Cue-v0", Reinforce(), policy_kwargs={"n_lstm": 64}, seed=0).learn(60_000)
    if model.rank == 0:
        print("return", evaluate_policy(model, "Cue-v0", 100)[0])
