"""GAIL's settings."""

import os
from typing import Annotated, Any

from msgspec import Meta
from typing_extensions import Self

from .._engine.aliases import Arguments, GivenArguments
from ..algorithms import Recommendation
from ..settings import LEARNING_RATES, Count, NonNegative, Schedule, setting
from ..trpo_mpi.trpo_mpi import TRPOConfig
from .dataset.dataset import ExpertDataset

_Dataset = Annotated[ExpertDataset, Meta(description="a gail.ExpertDataset")]
_Path = Annotated[str, Meta(description="its path")]


class GAILConfig(TRPOConfig):
    expert_dataset: _Dataset | _Path | None = setting(
        None, "A `gail.ExpertDataset`, or the path of its file. It is needed only to learn.", is_saved=False
    )
    hidden_size_adversary: Count = setting(100, "The width of the discriminator's layers.")
    adversary_memory: Any = setting(
        None, "As a policy's `memory`. The discriminator then judges `sequence_length` steps together."
    )
    adversary_entcoeff: float = setting(1e-3, "The weight of the bonus for the discriminator's entropy.")
    g_step: Count = setting(3, "The number of TRPO updates for each update of the discriminator.", search=[1, 3, 5])
    d_step: Count = setting(1, "The number of minibatches in an update of the discriminator.")
    d_stepsize: NonNegative | Schedule = setting(
        3e-4, "Adam's learning rate for the discriminator.", search=LEARNING_RATES
    )

    def canonical(self) -> Self:
        dataset = self.expert_dataset
        if isinstance(dataset, str | os.PathLike):
            dataset = ExpertDataset(dataset, verbose=0)
        return super().canonical().with_values(expert_dataset=dataset)

    def check(self) -> None:
        for name in ("reward_streams", "curiosity"):
            if getattr(self, name) is not None:
                raise ValueError(f"GAIL learns from the discriminator's reward alone; leave {name} out")

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        """The discriminator's reward is dense from the first step, so it needs no curiosity."""
        own = {"curiosity": None, "entcoeff": 0.0, "g_step": 1}
        discriminator = {"adversary_memory": "lstm", "d_step": 16, "d_stepsize": advice.stepsize}
        return super().recommended(advice, n_envs, given) | own | discriminator
