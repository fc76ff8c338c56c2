"""Kinds of memory, for `policy_kwargs={"memory": ...}`, and what one of your own is made of."""

from .base import Array, Memory, Ops, Parameter, Weights, dense, filled, normalized
from .lstm import LayerNormLstm, Lstm

__all__ = ["Array", "LayerNormLstm", "Lstm", "Memory", "Ops", "Parameter", "Weights", "dense", "filled", "normalized"]
