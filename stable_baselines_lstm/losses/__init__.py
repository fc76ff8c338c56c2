"""Terms of a loss, for `losses=[...]` and for algorithms of your own."""

from .._engine.network.definition import Outputs
from .._engine.network.towers import TowerOutputs
from .._engine.ops import Array, Ops
from .._engine.rollout.sequences import Batch
from .base import Loss
from .bellman import BellmanLoss
from .peers import Diversity, Separation
from .terms import NO_CLIP, Cloning, Divergence, Entropy, PolicyGradient, ValueLoss, clip, log_ratio

__all__ = [
    "NO_CLIP",
    "Array",
    "Batch",
    "BellmanLoss",
    "Cloning",
    "Divergence",
    "Diversity",
    "Entropy",
    "Loss",
    "Ops",
    "Outputs",
    "PolicyGradient",
    "Separation",
    "TowerOutputs",
    "ValueLoss",
    "clip",
    "log_ratio",
]
