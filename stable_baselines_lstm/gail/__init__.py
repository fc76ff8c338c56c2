"""Expert data for `pretrain`. The GAIL algorithm itself is not part of this library."""

from .._engine.unsupported import missing_names
from .dataset.dataset import DataLoader, ExpertDataset
from .dataset.record_expert import generate_expert_traj

__all__ = ["DataLoader", "ExpertDataset", "generate_expert_traj"]

__getattr__ = missing_names(__name__)
