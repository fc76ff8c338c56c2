"""Imitation: GAIL, and the expert data that it and `pretrain` learn from."""

from .dataset.dataset import DataLoader, ExpertDataset
from .dataset.record_expert import generate_expert_traj
from .model import GAIL

__all__ = ["GAIL", "DataLoader", "ExpertDataset", "generate_expert_traj"]
