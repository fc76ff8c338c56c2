"""Kinds of memory, for `policy_kwargs={"memory": ...}`, and what one of your own is made of."""

from .attention import Attention
from .base import Array, Memory, Ops, Parameter, TrainingOps, Weights, dense, filled, normalized, ones
from .change import Change
from .gru import Gru
from .linear import Gated, Lru
from .lstm import LayerNormLstm, Lstm

__all__ = [
    "Array",
    "Attention",
    "Change",
    "Gated",
    "Gru",
    "LayerNormLstm",
    "Lru",
    "Lstm",
    "Memory",
    "Ops",
    "Parameter",
    "TrainingOps",
    "Weights",
    "dense",
    "filled",
    "normalized",
    "ones",
]
