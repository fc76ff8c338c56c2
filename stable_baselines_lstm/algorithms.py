"""What an algorithm of your own is made of, and the model that runs one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ._engine import checks
from ._engine.learning.algorithm import Algorithm, OnPolicy
from ._engine.learning.learner import Learner, Means
from ._engine.learning.state import TrainState
from ._engine.parameters import Role
from ._engine.rollout.segment import Segment
from ._models.built_model import Folder
from ._models.model import BaseModel
from ._saved_code import Missing

__all__ = ["Algorithm", "Learner", "Means", "Model", "OnPolicy", "Role", "Segment", "TrainState"]


@dataclass(eq=False, repr=False)
class Model(BaseModel):
    """Trains `policy` on `env` with any `Algorithm`. The other arguments, and all methods, are `PPO1`'s.

    Args:
        algorithm: An `Algorithm`, or a function that gives one for the remaining share of training.
    """

    _name: ClassVar = "Model"
    _recurrent_defaults: ClassVar = {"normalize_observations": True, "normalize_values": True}

    algorithm: Any = Algorithm()  # noqa: RUF009
    gamma: float = 0.99
    verbose: int = 0
    tensorboard_log: Folder = None
    _init_setup_model: bool = True
    policy_kwargs: Mapping[str, Any] | None = None
    seed: int | None = None
    n_cpu_tf_sess: int | None = 1

    @property
    def _horizon(self) -> int:
        return checks.count("n_steps", self._algorithm(1.0).n_steps)

    def _algorithm(self, remaining: float) -> Algorithm:
        if isinstance(self.algorithm, Missing):
            return Algorithm()
        algorithm = (
            self.algorithm(remaining)
            if callable(self.algorithm) and not isinstance(self.algorithm, type)
            else self.algorithm
        )
        if not isinstance(algorithm, Algorithm):
            raise TypeError(f"algorithm is {self.algorithm!r}; expected an instance of algorithms.Algorithm")
        return algorithm
