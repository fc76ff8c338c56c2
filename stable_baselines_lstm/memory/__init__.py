"""Kinds of memory, for `policy_kwargs={"memory": ...}`, and what one of your own is made of."""

from .attention import Attention
from .base import Array, Memory, Ops, Parameter, TrainingOps, Weights, dense, filled, normalized, ones
from .change import Change
from .delta import Delta
from .gru import Gru
from .linear import Gated, Lru
from .lstm import LayerNormLstm, Lstm
from .position import Position
from .traces import Traces

__all__ = [
    "Array",
    "Attention",
    "Change",
    "Delta",
    "Gated",
    "Gru",
    "LayerNormLstm",
    "Lru",
    "Lstm",
    "Memory",
    "Ops",
    "Parameter",
    "Position",
    "Traces",
    "TrainingOps",
    "Weights",
    "dense",
    "filled",
    "normalized",
    "ones",
]
