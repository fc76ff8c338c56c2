"""PPO1's `peers`: other models that its policy is kept apart from."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from .._engine.envs.spaces import same_space
from .._engine.on_policy.trainer import OnPolicyTrainer
from .._engine.trainer.trainer import Trainer
from ..common.base_class import BaseRLModel
from ..losses import Diversity, Loss, Separation

Peers = Annotated[Sequence[BaseRLModel], Meta(description="a list of models")]


class TrainerWithPeers(OnPolicyTrainer):
    config: Any  # a PPO1Config, whose module imports this one

    def setup(self) -> None:
        super().setup()
        self._check_peers()

    def peers(self) -> list[Trainer]:
        """Without this model itself, so that all members of a group can be given one list."""
        return [model._trainer for model in self.config.checked.peers if model._trainer is not self]

    def extra_losses(self, config: Any) -> Sequence[Loss]:
        losses = list(super().extra_losses(config))
        if not (config.divcoeff or config.sepcoeff):
            return losses
        self._check_peers()
        if not (peers := self.peers()):
            raise ValueError("divcoeff or sepcoeff is set, but there are no peers; pass peers=[model], or set .peers")
        for index, peer in enumerate(peers):
            losses.append(Diversity(weight=-config.divcoeff, column=f"peer{index}", peer=peer.bound))
            losses.append(Separation(weight=config.sepcoeff, column=f"peer{index}", peer=peer.bound))
        return losses

    def _check_peers(self) -> None:
        for index, peer in enumerate(self.config.checked.peers):
            if peer.takes_previous_reward and not self.bound.network.architecture.previous_reward:
                raise ValueError(f"peer {index} takes previous_reward, which only a model that takes it too records")
            for name in ("observation_space", "action_space"):
                if not same_space(getattr(peer, name), getattr(self, name)):
                    raise ValueError(
                        f"peer {index} has the {name} {getattr(peer, name)}; expected {getattr(self, name)}"
                    )
