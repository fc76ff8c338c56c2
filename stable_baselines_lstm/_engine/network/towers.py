"""What off-policy algorithms add to the network: heads that take an action, and a target copy of every weight."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ...memory.base import normalized
from ..ops import Array, Ops
from ..parameters import Entry, Initializer, Layout, Role, glorot
from . import encoders
from .architecture import Architecture, Dense, Head
from .definition import Inputs, Network, Outputs, Weights
from .scope import ONE, ZERO, Scope
from .tower_actions import Bounded, BoundedGaussian, Greedy

LOG_TEMPERATURE = "log_ent_coef"
_ACTIONS = {"greedy": Greedy, "bounded": Bounded, "gaussian": BoundedGaussian}
_NORM_EPSILON = 1e-12  # upstream's


@dataclass(frozen=True)
class Tower(Head):
    """Its `layers`, and then its linear `outputs` side by side. Their names, inside `folder`, are upstream's."""

    folder: str = ""
    outputs: Dense = ()
    parts: tuple[str, str] = ("kernel", "bias")
    layer_norm: bool = False
    action_at: int | None = None  # the layer whose input the action joins

    def apply(self, network: Network, scope: Scope, x: Array, actions: Array) -> Array:
        ops = scope.ops
        scope = scope.within(self.folder)
        for index, (name, width) in enumerate(self.layers):
            x = self._linear(scope, ops.concat([x, actions]) if index == self.action_at else x, name, width, 1.0)
            if self.layer_norm:
                norm = scope.within(numbered("LayerNorm", index))
                x = norm.weight("beta", (width,)) + norm.weight("gamma", (width,), ONE) * normalized(
                    ops, x, _NORM_EPSILON
                )
            x = network.activate(ops, x)
        x = ops.concat([x, actions]) if len(self.layers) == self.action_at else x
        return ops.concat([self._linear(scope, x, name, width, self.gain) for name, width in self.outputs])

    def _linear(self, scope: Scope, x: Array, name: str, width: int, gain: float) -> Array:
        kernel = scope.weight(f"{name}/{self.parts[0]}", (x.shape[1], width), glorot(gain))
        return scope.ops.matmul(x, kernel) + scope.weight(f"{name}/{self.parts[1]}", (width,))


def numbered(name: str, index: int) -> str:
    """As TensorFlow 1 names the layers of one kind."""
    return f"{name}_{index}" if index else name


def target_of(name: str) -> str:
    return "target" + name.removeprefix("model")


@dataclass(frozen=True)
class TowerArchitecture(Architecture):
    actions: str = "greedy"
    observation_range: tuple[float, float] | None = None


class TowerOutputs(Outputs):
    """What an off-policy network gives for R steps. Its heads are "pi", and the critics of its policy class."""

    @property
    def policy(self) -> Array:
        """Q for each action, or what tanh makes an action of."""
        raw = self.head("pi")
        baseline = self.head("baseline") if "baseline" in self.network.heads else None
        return self.network.distribution.parameters(self._scope.ops, raw, baseline, self._inputs.legal)  # type: ignore[union-attr]

    @property
    def values(self) -> Array:
        """Acting needs none."""
        return self._scope.ops.spread(np.zeros((1, 1), np.float32), self.head("pi"))

    def head(self, name: str) -> Array:
        """The output [R, size] of one head. A critic is given the batch's actions."""
        head = self.network.heads[name]
        actions = self._inputs.actions
        if isinstance(head, Tower) and name not in self._known:
            features = self.features(head.trunk)
            if actions is None:  # while the weights are being declared
                actions = np.zeros((1, self.network.distribution.action_size), np.float32)
            self._known[name] = head.apply(self.network, self._scope.serving(head.role), features, actions)
        return super().head(name)

    def q_value(self, name: str, actions: Array) -> Array:
        """[R]: a critic's value of other actions. A gradient reaches those, and none of the critic's weights."""
        head: Any = self.network.heads[name]
        features = self._scope.ops.stop_gradient(self.features(head.trunk))
        return head.apply(self.network, self._frozen(False).serving(head.role), features, actions)[:, 0]

    def sample(self, noise: Array) -> tuple[Array, Array]:
        """From SAC's policy and standard normal `noise` [R, action size]: actions like that, and their log π [R]."""
        distribution = self.network.distribution
        assert isinstance(distribution, BoundedGaussian)
        return distribution.sample(self._scope.ops, self.policy, noise)

    def features(self, trunk: str = "") -> Array:
        """The present step also goes round the memory (Ni et al. 2022)."""
        remembered = super().features(trunk)
        parts = [remembered, self._known[trunk, "encoded"]]
        return self._scope.ops.concat(parts) if self.network.architecture.memory else remembered

    def on(self, steps: Any, targets: bool) -> "TowerOutputs":
        """The outputs for another batch, with no gradient: of the target network if `targets`, and else of this one."""
        if (key := (id(steps), targets)) not in self._known:
            keep = self._scope.ops.to_float(~steps.starts)[:, None]
            inputs = Inputs(steps.observations, keep, steps.state, steps.legal, steps.actions)
            self._known[key] = TowerOutputs(self.network, self._frozen(targets), inputs)
        return cast(TowerOutputs, self._known[key])

    def weight(self, name: str) -> Array:
        """One of the network's parameters, by its name."""
        return self._scope.lookup(name, (), Role.VALUE, ZERO)

    def value_units(self) -> tuple[Array, Array]:
        """The mean and the deviation that the critics' outputs are standardised by."""
        return (
            encoders.statistics(self._scope, "ret_rms", (1,))
            if self.network.architecture.normalize_values
            else (0.0, 1.0)
        )

    def _frozen(self, targets: bool) -> Scope:
        def lookup(name: str, shape: tuple[int, ...], role: Role, initializer: Initializer) -> Array:
            name = target_of(name) if targets and role is not Role.STATISTIC else name
            return self._scope.ops.stop_gradient(self._scope.lookup(name, shape, role, initializer))

        return Scope(self._scope.ops, lookup)


class TowerNetwork(Network):
    architecture: TowerArchitecture
    _outputs = TowerOutputs

    def numbers(self, scope: Scope, observations: Mapping[str, Array]) -> dict[str, Array]:
        numbers = super().numbers(scope, observations)
        limits = self.architecture.observation_range
        ops = scope.ops
        return {name: ops.minimum(ops.maximum(x, limits[0]), limits[1]) if limits else x for name, x in numbers.items()}

    def value_scale(self, ops: Ops, weights: Weights) -> Array:
        return np.ones(1, np.float32)

    def _distribution(self) -> Any:
        return _ACTIONS[self.architecture.actions](self.architecture.action_space)

    def _declare(self) -> Layout:
        entries = list(super()._declare().stored)
        if self.architecture.actions == "gaussian":
            entries = list(Layout([*entries, Entry(f"model/{LOG_TEMPERATURE}:0", (), Role.VALUE, ZERO)]).stored)
        trained = [entry for entry in entries if entry.role is not Role.STATISTIC]
        return Layout(
            [*entries, *(replace(x, name=target_of(x.name), role=Role.TARGET, initializer=ZERO) for x in trained)]
        )
