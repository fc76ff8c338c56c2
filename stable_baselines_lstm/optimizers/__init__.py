"""Update rules, for `optimizer=`. Ranks feed theirs the same pooled gradient, and so stay bit-identical."""

from .base import Curvature, LayerStatistics, LayerwiseOptimizer, Optimizer
from .first_order import Adam, AdamW, RMSProp
from .first_order import named as named
from .kfac import KFAC

__all__ = ["KFAC", "Adam", "AdamW", "Curvature", "LayerStatistics", "LayerwiseOptimizer", "Optimizer", "RMSProp"]
