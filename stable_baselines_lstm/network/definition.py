"""The one definition of the network. NumPy predicts with it; TensorFlow trains and exports it."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from .._room import insist_on_room
from . import encoders, lstm, numpy_ops
from .architecture import FLAT, Architecture, Dense, is_image
from .code_key import digest_of
from .distributions import distribution_for
from .leaves import Leaf, leaves_of, unflatten
from .numpy_ops import Array, Ops
from .parameters import Entry, Initializer, Layout, Role
from .scope import Scope

_BYTES_FOR_A_WEIGHT = 4 * 5  # itself, its gradient, two moments, and a copy to roll back to
_USUAL_WIDTH = 16

Weights = Mapping[str, Array]


class Inputs(NamedTuple):
    """R rows: one step of B environments, or L steps of B sequences, time first. Unused fields are None."""

    observations: Mapping[str, Array]  # [R, ...]
    keep: Array  # [R, 1]: 0 where an episode opens, else 1
    state: Array  # [B, state_size], before the first step
    legal: Array = None  # [R, mask_size]


class Outputs(NamedTuple):
    head: Array  # [R, head_size]
    values: Array  # [R, K], in normalised units
    memory: list[Array]  # the parts of the state after the last step, without the previous action
    penalty: Array  # what a user's layers add to the mean loss


class Decision(NamedTuple):
    head: Array  # [B, head_size]
    values: Array  # [B, K], in raw units
    actions: Array  # [B, action_size]
    state: Array  # [B, state_size]


class Network:
    """Pure functions of (weights, inputs). Equal networks share compiled code; one with a user's equals none."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture, self._digest = architecture, digest_of(architecture)
        self.leaves = leaves_of(architecture.observation_space)
        self.distribution = distribution_for(architecture.action_space)
        self.recurrent = architecture.n_lstm > 0
        self._state_parts = [architecture.n_lstm] * (4 if architecture.separate_critic else 2)
        if architecture.previous_action:
            self._state_parts.append(self.distribution.encoded_size)
        self.state_size = sum(self._state_parts)
        self.standardized_leaves = [
            leaf
            for leaf, encoder in zip(self.leaves, architecture.encoders, strict=True)
            if architecture.normalize_observations
            and isinstance(leaf.space, spaces.Box)
            and not self._is_scaled(leaf, encoder)
        ]
        self.layout = self._declare()

    def __reduce__(self) -> Any:
        return Network, (self.architecture,)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Network) and self._digest == other._digest is not None)

    def __hash__(self) -> int:
        return hash(self._digest)

    def step(self, ops: Ops, weights: Weights, inputs: Inputs, noise: Array | None) -> Decision:
        """Act once. Without `noise` the action is the most likely one."""
        head, values, memory, _ = self.forward(ops, weights, inputs)
        actions = self.distribution.choose(ops, head, noise)
        if self.architecture.previous_action:
            memory = [*memory, self.distribution.encode(ops, actions)]
        if self.architecture.normalize_values:
            values = values * self.value_scale(ops, weights)
        return Decision(head, values, actions, ops.concat(memory) if memory else None)

    def forward(
        self,
        ops: Ops,
        weights: Weights,
        inputs: Inputs,
        recur: Any = lstm.once,
        previous: Array = None,
        roles: tuple[Role, ...] = (Role.POLICY, Role.VALUE),
    ) -> Outputs:
        """Over several steps, `recur` is the loop over time, and `previous` [R, P] holds each row's last action.

        An output whose role is not among `roles` is None.
        """
        return self._forward(_scope(ops, weights), inputs, recur, previous, roles)

    def value_scale(self, ops: Ops, weights: Weights) -> Array:
        """[K]: raw units per normalised unit."""
        return self._value_scale(_scope(ops, weights))

    def blank_inputs(self, rows: int, zeros: Any = np.zeros) -> Inputs:
        observations = {leaf.name: zeros((rows, *leaf.shape), leaf.dtype) for leaf in self.leaves}
        if not self.recurrent:
            return Inputs(observations, None, None)
        return Inputs(observations, zeros((rows, 1), np.float32), zeros((rows, self.state_size), np.float32))

    def _forward(self, scope: Scope, inputs: Inputs, recur: Any, previous: Array, roles: tuple[Role, ...]) -> Outputs:
        ops, shape = scope.ops, self.architecture
        critic = scope.serving(Role.VALUE)
        numbers = self._numbers(scope, inputs.observations)
        parts = ops.split(inputs.state, self._state_parts) if self.recurrent else []
        if shape.previous_action:
            previous = parts[-1] if previous is None else previous
            previous = previous if inputs.keep is None else previous * inputs.keep

        def trunk(within: Scope, memory: list[Array]) -> tuple[Array, list[Array]]:
            x = self._dense(within, self._features(within, numbers), shape.before)
            if not self.recurrent:
                return x, []
            x = ops.concat([x, previous]) if shape.previous_action else x
            projected, weights = lstm.project(within, x, shape.n_lstm, shape.layer_norm)
            x, *memory = recur(ops, weights, projected, inputs.keep, *memory)
            return self._dense(within, x, shape.after), memory

        acting, valuing = Role.POLICY in roles, Role.VALUE in roles
        for_actions, memory = trunk(scope, parts[:2]) if acting or not shape.separate_critic else (None, [])
        for_values = for_actions
        if shape.separate_critic and valuing:
            for_values, own_memory = trunk(critic.within("critic"), parts[2:4])
            memory = memory + own_memory
        # Upstream's order of creation, by which its oldest files list their unnamed arrays.
        towers = [(shape.pi, shape.vf)] if self.recurrent else _side_by_side(shape.pi, shape.vf)
        for pi, vf in towers:
            for_actions = self._dense(scope, for_actions, pi) if acting else None
            for_values = self._dense(critic, for_values, vf) if valuing else None
        values = critic.linear(for_values, "vf", len(shape.value_weights), gain=1.0) if valuing else None
        head = self.distribution.head(scope, for_actions, inputs.legal) if acting else None
        return Outputs(head, values, memory, sum(scope.penalties))

    def _is_scaled(self, leaf: Leaf, encoder: Any) -> bool:
        """Whether a leaf is rescaled by its bounds, as upstream does before a CNN."""
        if self.architecture.extractor is not None or hasattr(encoder, "stateless_call"):
            return is_image(leaf)
        return encoder != FLAT and isinstance(leaf.space, spaces.Box)

    def _numbers(self, scope: Scope, observations: Mapping[str, Array]) -> dict[str, Array]:
        numbers, standardized = {}, [leaf.path for leaf in self.standardized_leaves]
        for leaf, encoder in zip(self.leaves, self.architecture.encoders, strict=True):
            x = encoders.as_numbers(scope.ops, leaf, observations[leaf.name])
            if leaf.path in standardized:
                x = encoders.standardized(scope, leaf, x)
            elif self._is_scaled(leaf, encoder):
                x = encoders.scaled_by_bounds(leaf.space, x)
            numbers[leaf.name] = x
        return numbers

    def _features(self, scope: Scope, numbers: dict[str, Array]) -> Array:
        shape = self.architecture
        if shape.extractor is not None:
            return self._encode(scope, shape.extractor, unflatten(shape.observation_space, numbers))
        vectors, features = [], []
        for leaf, encoder, is_turned in zip(self.leaves, shape.encoders, shape.channels_first, strict=True):
            x = scope.ops.transpose(numbers[leaf.name], (0, 2, 3, 1)) if is_turned else numbers[leaf.name]
            if encoder == FLAT:
                vectors.append(scope.flatten(x))
            else:
                features.append(self._encode(scope.within(leaf.name if leaf.path else ""), encoder, x))
        if vectors:
            features.append(self._dense(scope, scope.ops.concat(vectors), shape.vector_layers))
        return scope.ops.concat(features)

    def _encode(self, scope: Scope, encoder: Any, x: Any) -> Array:
        options = self.architecture.encoder_options
        if isinstance(encoder, str):
            return encoders.IMAGE_ENCODERS[encoder].apply(scope, x, **options)
        from . import user_layers

        if hasattr(encoder, "stateless_call"):
            return user_layers.call_layer(scope, encoder, x)
        return user_layers.call_extractor(scope, encoder, x, options)

    def _dense(self, scope: Scope, x: Array, layers: Dense) -> Array:
        activation = self.architecture.activation
        activate = scope.ops.ACTIVATIONS[activation] if isinstance(activation, str) else activation
        for name, width in layers:
            x = activate(scope.linear(x, name, width))
        return x

    def _value_scale(self, scope: Scope) -> Array:
        streams = len(self.architecture.value_weights)
        if not self.architecture.normalize_values:
            return np.ones(streams, np.float32)
        return encoders.statistics(scope, "ret_rms", (streams,))[1]

    def _to_shrink(self, name: str) -> str:
        shape = self.architecture
        if "/lstm1/" in name:
            return f"lower n_lstm, which is {shape.n_lstm:,}"
        if name.startswith("model/pi/"):
            return f"make the action space, {shape.action_space}, smaller"
        return (
            f"lower the widths in layers or net_arch, or make the observation space, {shape.observation_space}, smaller"
        )

    def _declare(self) -> Layout:
        """Run once on zeros, and note the weights that are asked for."""
        ops: Ops = numpy_ops
        zeros: Any = np.zeros
        if self.architecture.has_user_code:
            from . import tensorflow_ops

            ops, zeros = tensorflow_ops, tensorflow_ops.tf.zeros
        entries: dict[str, Entry] = {}

        def note(name: str, shape: tuple[int, ...], role: Role, initializer: Initializer) -> Array:
            if name in entries:
                raise ValueError(f"two layers are both called {name.rpartition('/')[0]}; give each its own scope name")
            entries[name] = Entry(name, tuple(map(int, shape)), role, initializer)
            needed = _BYTES_FOR_A_WEIGHT * sum(entry.size for entry in entries.values())
            insist_on_room(needed, f"training a network whose {name} has the shape {shape}", self._to_shrink(name))
            return zeros(shape, np.float32)

        for leaf in self.leaves:
            categories = np.sum(getattr(leaf.space, "nvec", getattr(leaf.space, "n", 0)), dtype=float)
            needed = _BYTES_FOR_A_WEIGHT * _USUAL_WIDTH * int(categories)
            insist_on_room(needed, f"a first layer for the observation space {leaf.space}", "make that space smaller")
        scope = Scope(ops, note)
        self._forward(scope, self.blank_inputs(1, zeros), lstm.once, None, (Role.POLICY, Role.VALUE))
        self._value_scale(scope)
        return Layout(sorted(entries.values(), key=lambda entry: entry.role is Role.STATISTIC))


def _scope(ops: Ops, weights: Weights) -> Scope:
    return Scope(ops, lambda name, _shape, _role, _initializer: weights[name])


def _side_by_side(pi: Dense, vf: Dense) -> list[tuple[Dense, Dense]]:
    return list(zip_longest([(layer,) for layer in pi], [(layer,) for layer in vf], fillvalue=()))
