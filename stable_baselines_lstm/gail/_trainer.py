"""A trainer with a discriminator beside its network, and an expert to learn from."""

from collections.abc import Mapping
from functools import cached_property
from typing import cast

import numpy as np

from .._engine.aliases import Tree
from .._engine.config.config import Config
from .._engine.envs.adapter import checksum
from .._engine.imitation.episodes import Episodes, fitted_to
from .._engine.network.architecture import NetworkOptions
from .._engine.on_policy.trainer import OnPolicyTrainer
from .._engine.trainer import transfer
from ._algorithm import GailAlgorithm
from ._config import GAILConfig
from ._discriminator import NAME, Discriminator
from .dataset.dataset import ExpertDataset


class GailTrainer(OnPolicyTrainer):
    config: GAILConfig
    learns_from_rewards = False

    @cached_property
    def _discriminator(self) -> Discriminator:
        return self.make_discriminator()

    @cached_property
    def _expert(self) -> Episodes:
        return self._checked_expert()

    def _checked_expert(self) -> Episodes:
        if not isinstance(dataset := self.config.expert_dataset, ExpertDataset):
            raise ValueError("GAIL has no expert to learn from; pass expert_dataset= to the constructor, or to load")
        return fitted_to(self.bound.network, dataset)

    def make_discriminator(self) -> Discriminator:
        config = self.config.checked
        return Discriminator(self.bound.network, config.hidden_size_adversary, config.adversary_memory)

    def setup(self) -> None:
        super().setup()
        self._discriminator_weights()

    def begin_learning(self, total_timesteps: float) -> None:
        # The settings may have changed since the last call.
        self._expert = self._checked_expert()
        self._discriminator = self.make_discriminator()
        super().begin_learning(total_timesteps)

    def make_algorithm(self, config: Config) -> GailAlgorithm:
        config = cast(GAILConfig, config)
        return GailAlgorithm(
            n_steps=config.horizon,
            lam=config.lam,
            config=config,
            discriminator=self._discriminator,
            expert=self._expert,
            window=1 if config.adversary_memory is None else config.steps_in_a_sequence(self.n_envs),
        )

    def identity(self, inputs: Tree | None = None) -> dict[str, str]:
        return super().identity(inputs) | {"discriminator": str(self.make_discriminator())}

    def data_checksums(self) -> dict[str, str]:
        expert = self._expert
        digest = checksum([expert.observations["observation"], expert.actions, expert.starts])
        return {"expert data": f"{len(expert.starts):,} steps ({digest:08x})"}

    def attachments(self) -> Tree:
        """As upstream's, a saved model holds the expert's steps."""
        dataset = self.config.expert_dataset
        return {"expert": dataset._arrays()} if isinstance(dataset, ExpertDataset) else {}

    def parameters(self) -> dict[str, np.ndarray]:
        return super().parameters() | self._discriminator_weights()

    def take_parameters(
        self, given: transfer.Arrays, exact_match: bool, is_whole: bool, options: NetworkOptions
    ) -> None:
        """Those of a policy alone leave the discriminator as it is."""
        own = self._discriminator_weights()
        shapes = {name: weight.shape for name, weight in own.items()}
        found = {}
        if isinstance(given, Mapping):
            found = {name: value for name, value in given.items() if str(name).startswith(NAME)}
        elif list(map(np.shape, given[-len(own) :])) == list(shapes.values()):
            found = dict(zip(own, given[-len(own) :], strict=True))
            given = given[: -len(own)]
        taken = transfer.checked(shapes, found, exact_match and bool(found))
        super().take_parameters(given, exact_match, is_whole, options)
        for name, weight in self._discriminator_weights().items():
            weight[...] = taken.get(name, own[name])

    def _discriminator_weights(self) -> dict[str, np.ndarray]:
        return self.make_discriminator().weights(self.state)
