"""A descent in which the actor and the critics have their own pace, and the target weights follow them."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...optimizers import Optimizer
from ..addresses import aligned
from ..network.bound import BoundNetwork
from ..network.definition import Network
from ..numpy_ops import Array, Ops
from ..parameters import Role
from .optimizer_step import OptimizerStep


class StepSettings(NamedTuple):
    policy_learning_rate: float
    value_learning_rate: float
    tau: float  # the share of the way that the targets go
    target_period: int = 1  # in gradient steps
    policy_period: int = 1
    max_grad_norm: float = 0.0  # each array's gradient is scaled down to this norm; 0 for no limit
    memory_learning_rate_scale: float = 1.0  # of the step size (Luo et al. 2024)


class TargetOptimizerStep(OptimizerStep):
    COUNT_SHAPE = (4,)  # the policy's steps and the critics', and those since the policy and the targets last moved
    _options: tuple[bool, bool] | None = None

    def follow(self, step_settings: StepSettings) -> None:
        self._rates[:] = step_settings
        if (
            options := (step_settings.max_grad_norm > 0, step_settings.memory_learning_rate_scale != 1)
        ) != self._options:
            self._options = options
            self._step = self._bind(options)
            self.link()

    def _bind_step(self, bound: BoundNetwork, weights: np.ndarray, moments: dict[str, np.ndarray], *given: Any) -> Any:
        """The step is compiled when `follow` has said what it needs."""
        self._rates = aligned((len(StepSettings._fields),))
        arrays = (weights, bound.flat[bound.network.layout.part(Role.TARGET)], moments, self.count)

        def bind(options: tuple[bool, bool]) -> Any:
            settings = (bound.network, self.optimizer, *options)
            into = [*arrays[:2], *moments.values(), self.count]
            return bound.compiler.bind(_tracking_step, settings, *arrays, *given, self._rates, into=into).run

        self._bind: Any = bind


def _tracking_step(
    ops: Ops,
    network: Network,
    optimizer: Optimizer,
    clips: bool,
    slows_memory: bool,
    weights: Array,
    targets: Array,
    moments: dict[str, Array],
    count: Array,
    gradient: Array,
    numbers: Array,
    rates: Array,
) -> Any:
    step_settings = StepSettings(*(rates[i] for i in range(rates.shape[0])))
    layout = network.layout
    roles = (Role.POLICY, Role.VALUE)
    by_name = partial(layout.unpack, ops)
    gradient = gradient * numbers[1]

    def joined(parts: Any) -> Array:
        return ops.concat([ops.reshape(part, (-1,)) for part in parts])

    if clips:
        parts = [ops.reshape(part, (-1,)) for part in by_name(gradient, *roles).values()]
        limit = step_settings.max_grad_norm
        gradient = joined(x * (limit / ops.maximum(ops.sqrt(ops.total(x * x)), limit)) for x in parts)
    policy_wait = count[2] + 1
    target_wait = count[3] + 1
    moves = policy_wait >= step_settings.policy_period
    follows = target_wait >= step_settings.target_period
    stepped = []
    kept: dict[str, list[Array]] = {name: [] for name in moments}
    for role, stepsize, is_due in zip(roles, step_settings[:2], (moves, None), strict=True):
        if (part := layout.part(role)).stop > part.start:
            before = {name: x[part] for name, x in moments.items()}
            new, after = optimizer.step(ops, weights[part], gradient[part], before, stepsize, count[role] + 1)
            stepped.append(new if is_due is None else ops.where(is_due, new, weights[part]))
            for name, parts in kept.items():
                parts.append(after[name] if is_due is None else ops.where(is_due, after[name], before[name]))
    new = ops.concat(stepped)
    if slows_memory:
        old = by_name(weights, *roles)
        folders = [f"/{x.name}{i}/" for i, x in enumerate(network.architecture.memory, 1)]
        new = joined(
            old[name] + step_settings.memory_learning_rate_scale * (x - old[name])
            if any(folder in name for folder in folders)
            else x
            for name, x in by_name(new, *roles).items()
        )
    share = ops.where(follows, step_settings.tau, 0.0)
    counts = [
        count[0] + ops.to_float(moves),
        count[1] + 1,
        ops.where(moves, 0.0, policy_wait),
        ops.where(follows, 0.0, target_wait),
    ]
    return new, (1 - share) * targets + share * new, {name: ops.concat(x) for name, x in kept.items()}, joined(counts)
