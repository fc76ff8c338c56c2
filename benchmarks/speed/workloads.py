"""The work that all libraries do. Upstream's Python 3.7 imports this too."""

from typing import NamedTuple


class Workload(NamedTuple):
    algorithm: str
    lstm: int  # 0 for none
    envs: int
    steps: int  # of each environment in a rollout
    minibatch: int
    task: str = "cartpole"
    peers: tuple = ("upstream", "sb3")
    memory: str = "lstm"  # its kind, of the width `lstm`; or a stack, with spaces between
    sequence: int = 16
    layers: int = 2  # of 64
    activation: str = "tanh"
    epochs: int = 4
    iterations: int = 0  # in a turn, if that is not to be chosen by time
    backend: object = None


WORKLOADS = {
    "lstm64x1": Workload("ppo", 64, 1, 256, 64),
    "lstm64x16": Workload("ppo", 64, 16, 32, 256),
    "lstm256x1": Workload("ppo", 256, 1, 256, 64),
    "lstm256x16": Workload("ppo", 256, 16, 32, 256),
    "mlp": Workload("ppo", 0, 1, 256, 64),
    "trpo-mlp": Workload("trpo", 0, 1, 1024, 128),
    "cnn-lstm": Workload("ppo", 256, 8, 32, 64, task="images"),
    "trpo-lstm64": Workload("trpo", 64, 1, 1024, 128, peers=()),
    "a2c-mlp": Workload("a2c", 0, 1, 5, 5),
    "a2c-lstm64x16": Workload("a2c", 64, 16, 5, 80, peers=("upstream",)),
    "acer": Workload("acer", 0, 8, 20, 160, peers=("upstream",)),
    "acktr": Workload("acktr", 0, 8, 20, 160, peers=("upstream",), iterations=150),
    # With upstream's defaults, and one gradient step for each step. Only TD3's are taken a hundred at a time.
    "dqn": Workload("dqn", 0, 1, 256, 32),
    "sac": Workload("sac", 0, 1, 256, 64, task="pendulum"),
    "td3": Workload("td3", 0, 1, 200, 128, task="pendulum"),
}
MEMORIES = {
    kind + "64x16": WORKLOADS["lstm64x16"]._replace(memory=kind, peers=())
    for kind in ("gru", "lru", "gated", "attention", "delta")
}
# What `recommended` chooses for CartPole, and for episodes that do not end, but for the previous action and curiosity.
_RECOMMENDED = {"peers": (), "memory": "change gated lru", "layers": 1, "activation": "relu"}
MEMORIES["recommended64"] = Workload("ppo", 64, 16, 128, 256, sequence=64, **_RECOMMENDED)
MEMORIES["recommended1024"] = Workload("ppo", 64, 4, 1024, 1024, sequence=1024, **_RECOMMENDED)
# With the settings of RLtools' own benchmarks.
_AS_RLTOOLS = {"task": "rescaled pendulum", "peers": ("rltools", "sbx"), "activation": "relu"}
FEED_FORWARD = {
    "ppo-pendulum": Workload("ppo", 0, 4, 1024, 256, epochs=2, **_AS_RLTOOLS),
    "sac-pendulum": Workload("sac", 0, 1, 320, 100, **_AS_RLTOOLS),
}
WORKLOADS.update(FEED_FORWARD)
AGAINST_JAX = ["lstm64x1", "lstm64x16", "lstm256x1", "lstm256x16", "mlp", *MEMORIES]
WORKLOADS.update(MEMORIES)
OFF_POLICY = ("dqn", "sac", "td3")
# Those that keep their defaults, but that ACER replays from the first rollout on.
RUNNERS = {"a2c": {}, "acer": {"replay_start": 0}, "acktr": {}}
IMAGE = (84, 84, 4)
IMAGE_EPISODE = 100
RETURN_WINDOW = 20  # episodes in a "training return"
