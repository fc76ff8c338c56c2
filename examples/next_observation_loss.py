"""A loss of your own: predict the next observation from the memory. It also runs under mpirun."""

from gymnasium.spaces import flatdim

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.losses import Loss


class NextObservation(Loss):
    name = "prediction_error"  # in the log

    def heads(self, observation_space, action_space):
        return {"prediction": flatdim(observation_space)}

    def per_step(self, ops, batch, outputs):
        error = outputs["prediction"] - outputs.encoded(batch.next_observations)
        return ops.total(error * error)


if __name__ == "__main__":
    model = PPO1("MlpLstmPolicy", "Cue-v0", policy_kwargs={"n_lstm": 64}, losses=[NextObservation(weight=0.1)], seed=0)
    model.learn(30_000)
    if model.rank == 0:
        print("return", evaluate_policy(model, "Cue-v0", 100)[0])
