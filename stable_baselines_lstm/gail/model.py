"""GAIL's public class. `_algorithm` has its update."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from .._engine.checkpoint.model_files import Saved
from .._engine.trainer.progress import Progress
from ..trpo_mpi.trpo_mpi import TRPO
from ._config import GAILConfig
from ._discriminator import RewardGiver
from ._trainer import GailTrainer
from .dataset.dataset import ExpertDataset

__all__ = ["GAIL"]


def _log_row(progress: Progress, row: dict[str, float]) -> dict[str, float]:
    row = TRPO._conventions.log_row(progress, row)
    renamed = {"EpRewMean": "EpTrueRewMean", "learned_return": "EpRewMean"}
    return {renamed.get(key, key): value for key, value in row.items()}


class GAIL(TRPO):
    """Generative adversarial imitation (Ho and Ermon 2016), in one process or on all ranks of an MPI job.

    TRPO learns from a discriminator's reward. The environment's own reward only goes into the log.
    """

    trainer_class = GailTrainer
    config_class = GAILConfig
    positional_settings = (
        "expert_dataset hidden_size_adversary adversary_entcoeff g_step d_step d_stepsize verbose _init_setup_model "
        "gamma timesteps_per_batch max_kl cg_iters lam entcoeff cg_damping vf_stepsize vf_iters tensorboard_log "
        "policy_kwargs full_tensorboard_log seed n_cpu_tf_sess"
    )
    using_gail: ClassVar = True
    _conventions: ClassVar = replace(TRPO._conventions, log_row=_log_row)
    _trainer: GailTrainer

    @property
    def reward_giver(self) -> RewardGiver:
        """The discriminator, whose `get_reward(obs, actions)` gives the learned reward."""
        return RewardGiver(self._trainer.make_discriminator(), self._trainer.state, self._trainer.bound.transform)

    @classmethod
    def _attached_settings(cls, saved: Saved, given: Mapping[str, object]) -> dict[str, object]:
        arrays = saved.tree.get("expert") or saved.settings.get("expert_dataset")
        if not isinstance(arrays, Mapping) or "expert_dataset" in given:
            return {}
        return {"expert_dataset": ExpertDataset._from_arrays(arrays, saved.name)}
