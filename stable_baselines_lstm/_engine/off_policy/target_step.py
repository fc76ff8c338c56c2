"""The optimiser step of off-policy methods: separate learning rates, delayed policy updates and Polyak averaging."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...optimizers import Optimizer
from ..addresses import aligned
from ..learning.optimizer_step import OptimizerStep
from ..network.bound import BoundNetwork
from ..network.definition import Network
from ..ops import Array, ArrayTree, Ops
from ..parameters import Role

_ROLES = (Role.POLICY, Role.VALUE)


class StepSettings(NamedTuple):
    """The settings of one gradient step. They reach compiled code as an array, so a change compiles nothing."""

    policy_learning_rate: float
    value_learning_rate: float
    tau: float  # target ← (1 − τ)·target + τ·weights
    target_period: int = 1  # gradient steps between two updates of the target network
    policy_period: int = 1  # gradient steps between two updates of the policy
    max_grad_norm: float = 0.0  # for each array separately; 0 for no limit
    memory_learning_rate_scale: float = 1.0  # Luo et al. 2024


class TargetOptimizerStep(OptimizerStep):
    """An `OptimizerStep` that also updates the target network. Call `configure` before each `run`."""

    # The policy's steps, the critics' steps, and the steps since the policy and the targets were last updated.
    COUNT_SHAPE = (4,)
    _options: tuple[bool, bool] | None = None

    def configure(self, settings: StepSettings) -> None:
        self._settings[:] = settings
        options = (settings.max_grad_norm > 0, settings.memory_learning_rate_scale != 1)
        if options != self._options:
            self._step = self._compile(options)
            self._options = options
            self.link()

    def _bind_step(
        self, bound: BoundNetwork, weights: np.ndarray, moments: dict[str, np.ndarray], *given: ArrayTree
    ) -> None:
        """Compiling waits until `configure` has said which parts of the step are needed."""
        self._settings = aligned((len(StepSettings._fields),))
        targets = bound.flat[bound.network.layout.part(Role.TARGET)]
        arrays = (weights, targets, moments, self.count, *given, self._settings)
        results = [weights, targets, *moments.values(), self.count]

        def compile_step(options: tuple[bool, bool]) -> Callable[..., object]:
            constants = (bound.network, self.optimizer, *options)
            return bound.compiler.bind(_step_with_targets, constants, *arrays, into=results).run

        self._compile = compile_step


def _step_with_targets(
    ops: Ops,
    network: Network,
    optimizer: Optimizer,
    clips_gradient: bool,
    scales_memory: bool,
    weights: Array,
    targets: Array,
    moments: dict[str, Array],
    count: Array,
    gradient: Array,
    numbers: Array,
    packed_settings: Array,
) -> tuple[Array, Array, dict[str, Array], Array]:
    """Returns the new weights, targets, moments and counts."""
    settings = StepSettings._make(packed_settings[i] for i in range(packed_settings.shape[0]))
    gradient = gradient * numbers[1]
    if clips_gradient:
        gradient = _clip_each_array(ops, network, gradient, settings.max_grad_norm)

    policy_wait = count[2] + 1
    target_wait = count[3] + 1
    updates_policy = policy_wait >= settings.policy_period
    updates_targets = target_wait >= settings.target_period

    weight_parts = []
    moment_parts: dict[str, list[Array]] = {name: [] for name in moments}
    for role, learning_rate, is_due in (
        (Role.POLICY, settings.policy_learning_rate, updates_policy),
        (Role.VALUE, settings.value_learning_rate, None),
    ):
        part = network.layout.part(role)
        if part.stop == part.start:
            continue
        before = {name: moment[part] for name, moment in moments.items()}
        stepped, after = optimizer.step(ops, weights[part], gradient[part], before, learning_rate, count[role] + 1)
        weight_parts.append(stepped if is_due is None else ops.where(is_due, stepped, weights[part]))
        for name, parts in moment_parts.items():
            parts.append(after[name] if is_due is None else ops.where(is_due, after[name], before[name]))
    new_weights = ops.concat(weight_parts)
    if scales_memory:
        new_weights = _scale_memory_step(ops, network, weights, new_weights, settings.memory_learning_rate_scale)

    tau = ops.where(updates_targets, settings.tau, 0.0)
    new_targets = (1 - tau) * targets + tau * new_weights
    new_moments = {name: ops.concat(parts) for name, parts in moment_parts.items()}
    new_counts = [
        count[0] + ops.to_float(updates_policy),
        count[1] + 1,
        ops.where(updates_policy, 0.0, policy_wait),
        ops.where(updates_targets, 0.0, target_wait),
    ]
    return new_weights, new_targets, new_moments, _flat(ops, new_counts)


def _clip_each_array(ops: Ops, network: Network, gradient: Array, max_norm: Array) -> Array:
    parts = [ops.reshape(part, (-1,)) for part in network.layout.unpack(ops, gradient, *_ROLES).values()]
    return _flat(ops, (part * (max_norm / ops.maximum(ops.sqrt(ops.total(part * part)), max_norm)) for part in parts))


def _scale_memory_step(ops: Ops, network: Network, before: Array, after: Array, scale: Array) -> Array:
    old = network.layout.unpack(ops, before, *_ROLES)
    new = network.layout.unpack(ops, after, *_ROLES)
    scopes = [f"/{memory.name}{number}/" for number, memory in enumerate(network.architecture.memory, 1)]
    for name in new:
        if any(scope in name for scope in scopes):
            new[name] = old[name] + scale * (new[name] - old[name])
    return _flat(ops, new.values())


def _flat(ops: Ops, parts: Iterable[Array]) -> Array:
    return ops.concat([ops.reshape(part, (-1,)) for part in parts])
