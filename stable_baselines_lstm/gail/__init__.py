"""Expert data for `pretrain`. The GAIL algorithm itself is not part of this library."""

from stable_baselines_lstm._unsupported import missing_names
from stable_baselines_lstm.gail.dataset.dataset import DataLoader, ExpertDataset
from stable_baselines_lstm.gail.dataset.record_expert import generate_expert_traj

__all__ = ["DataLoader", "ExpertDataset", "generate_expert_traj"]

__getattr__ = missing_names(__name__)
