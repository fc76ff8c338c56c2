"""Terms of a loss, for `losses=[...]` and for algorithms of your own."""

from .._engine.network.definition import Outputs
from .._engine.ops import Array, Ops
from .._engine.rollout.sequences import Sequences as Batch
from .base import Loss
from .peers import Diversity, Separation
from .terms import Cloning, Divergence, Entropy, ValueLoss

__all__ = [
    "Array",
    "Batch",
    "Cloning",
    "Divergence",
    "Diversity",
    "Entropy",
    "Loss",
    "Ops",
    "Outputs",
    "Separation",
    "ValueLoss",
]
