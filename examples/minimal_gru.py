"""A memory of your own: the minimal GRU of Feng et al. 2024. It also runs under mpirun."""

from dataclasses import dataclass

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.memory import Memory, dense, filled


@dataclass(frozen=True)
class MinimalGru(Memory):
    """h ← (1 - z)·h + z·h̃, where z and h̃ depend on the input alone."""

    size: int = 64

    def parameters(self, inputs):
        return {"gate": dense(inputs, self.size), "bias": filled(self.size, -1), "candidate": dense(inputs, self.size)}

    def step(self, ops, weights, x, state):
        state = state + ops.sigmoid(x @ weights["gate"] + weights["bias"]) * (x @ weights["candidate"] - state)
        return state, state


if __name__ == "__main__":
    model = PPO1("MlpLstmPolicy", "Cue-v0", policy_kwargs={"memory": MinimalGru()}, seed=0).learn(20_000)
    if model.rank == 0:
        print("return", evaluate_policy(model, "Cue-v0", 100)[0])
