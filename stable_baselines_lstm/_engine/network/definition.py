"""The one definition of the network, encoder → memory → named heads, over any of the array libraries."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from gymnasium import spaces

from ...memory.base import Memory, Parameter
from .. import numpy_ops
from ..aliases import Observation
from ..backends.code_key import digest_of
from ..memory_limits import check_fits_in_memory
from ..ops import Array, HostArray, Ops, TrainingOps, on_host
from ..parameters import Entry, Initializer, Layout, Role
from . import encoders, entities
from .actions import Distribution, distribution_for
from .architecture import ACTION_VALUES, EXTRA_HEADS, FLAT, Architecture, Dense, Head, is_image
from .distributions import Choice
from .encoders import IMAGE_ENCODERS
from .leaves import PREVIOUS_REWARD, Leaf, as_rows, leaves_of, unflatten
from .scope import Scope

_BYTES_FOR_A_WEIGHT = 4 * 5  # itself, its gradient, two moments, and a copy to roll back to
_USUAL_WIDTH = 16

Weights = Mapping[str, Array]


class Inputs(NamedTuple):
    """R rows: one step of B environments, or L steps of B sequences, time first."""

    observations: Mapping[str, Array]  # [R, ...]
    keep: Array  # [R, 1]: 0 where an episode starts, else 1. None if the caller has cleared the state.
    state: Array  # [B, state_size], before the first step; without memory it has no columns
    legal: Array = None  # [R, mask_size]
    actions: Array = None  # [R, action_size], which are known only in sequences
    noise: Array = None  # [R, noise_size]: in a single step, what the action is sampled with
    taken: Array = None  # [R, action_size]: or else the action that was taken there, for an autoregressive policy


class Decision(NamedTuple):
    head: HostArray  # [B, head_size]
    values: HostArray  # [B, K], in raw units
    actions: HostArray  # [B, action_size]
    state: HostArray  # [B, state_size]


class Outputs:
    """What the network makes of some steps. Each part is [R, ...], and is worked out when it is first asked for.

    `outputs[NAME]` is the head that a loss term has declared.
    """

    def __init__(self, network: "Network", scope: Scope, inputs: Inputs) -> None:
        self.network = network
        self._scope = scope
        self._inputs = inputs
        self._known: dict[object, Array] = {}
        self._next: dict[str, list[Array]] = {}  # each trunk's memory after a single step
        self._numbers = network.numbers(scope, inputs.observations)

    @property
    def policy(self) -> Array:
        """The parameters of the action distribution: logits, or means and then log-stds."""
        return self.head("pi")

    def policy_given(self, actions: Array) -> Array:
        """`policy`, where the earlier parts of an autoregressive action are those of `actions` and not the batch's."""
        if not self.network.distribution.is_autoregressive:
            return self.policy
        return self._policy_head(Choice(actions=actions))

    @property
    def values(self) -> Array:
        """[R, reward streams], in the units of `batch.returns`. If each action has a value, the policy's mean one."""
        if ACTION_VALUES not in self.network.heads:
            return self.head("vf")
        ops = self._scope.ops
        probabilities = ops.stop_gradient(ops.exp(ops.log_softmax(self.policy)))
        return ops.total(probabilities * self.head(ACTION_VALUES), keepdims=True)

    @property
    def penalty(self) -> Array:
        """What a user's Keras layers have added to the loss so far."""
        return sum(self._scope.penalties)

    def log_probability(self, actions: Array, policy: Array = None) -> Array:
        """[R]: log π(actions), under this network or under the distribution with the parameters `policy`."""
        return self.network.distribution.log_probability(
            self._scope.ops, self.policy if policy is None else policy, actions
        )

    def entropy(self) -> Array:
        """[R]: the entropy of the action distribution."""
        return self.network.distribution.entropy_along(self._scope.ops, self.policy, self._inputs.actions)

    def kl(self, policy: Array, other: Array) -> Array:
        """KL(policy ‖ other)."""
        return self.network.distribution.kl(self._scope.ops, policy, other)

    def encoded(self, observations: Mapping[str, Array]) -> Array:
        """Any observations as the network takes them: standardised or scaled, categories one-hot, in one flat row."""
        numbers = self.network.numbers(self._scope, observations)
        ops = self._scope.ops
        lists = {leaf.name for leaf in self.network.leaves if leaf.is_list}
        return ops.concat(
            [entities.summary(ops, x) if name in lists else self._scope.flatten(x) for name, x in numbers.items()]
        )

    def __getitem__(self, name: str) -> Array:
        if EXTRA_HEADS + name not in self.network.heads:
            raise KeyError(f"the network has no head {name!r}; a loss term declares its own in `heads`")
        return self.head(EXTRA_HEADS + name)

    def head(self, name: str) -> Array:
        """[R, size]: the output of one of the network's own heads, such as "pi" or "vf"."""
        if name not in self._known:
            head = self.network.heads[name]
            inputs = self._inputs
            if head.size:
                self._known[name] = self._scope.serving(head.role).linear(
                    self._latent(head), name, head.size, head.gain
                )
            else:
                actions = inputs.taken if inputs.actions is None else inputs.actions
                self._known[name] = self._policy_head(Choice(actions, inputs.noise))
        return self._known[name]

    def _latent(self, head: Head) -> Array:
        """Heads may share their layers."""
        if (key := (head.trunk, head.layers)) not in self._known:
            self._known[key] = self.network.dense(
                self._scope.serving(head.role), self.features(head.trunk), head.layers
            )
        return self._known[key]

    def _policy_head(self, choice: Choice) -> Array:
        head = self.network.heads["pi"]
        scope = self._scope.serving(head.role)
        return self.network.distribution.conditional_head(scope, self._latent(head), self._inputs.legal, choice)

    def features(self, trunk: str = "") -> Array:
        """The output of the memory, and of any layers after it, which the heads read."""
        if (trunk,) not in self._known:
            network = self.network
            shape = self.network.architecture
            scope = self._scope.serving(network.trunks[trunk]).within(trunk)
            x = self._known[trunk, "encoded"] = network.dense(scope, network.encode(scope, self._numbers), shape.before)
            x = scope.ops.concat([x, self._previous_action, *self._previous_reward])
            self._next[trunk] = []
            for number, memory in enumerate(shape.memory, start=1):
                x = self._remember(scope.within(f"{memory.name}{number}"), memory, x, trunk)
            self._known[trunk,] = network.dense(scope, x, shape.after)
        return self._known[trunk,]

    def next_state(self, actions: Array) -> Array:
        """After a single step."""
        ops = self._scope.ops
        network = self.network
        parts = [part for trunk in network.trunks if self.features(trunk) is not None for part in self._next[trunk]]
        taken = [network.distribution.encode(ops, actions)] if network.architecture.previous_action else []
        return ops.concat([*parts, *taken] or [self._inputs.state])

    def _remember(self, scope: Scope, memory: Memory, x: Array, trunk: str) -> Array:
        weights = {
            name: scope.weight(name, *_checked(memory, one)) for name, one in memory.parameters(x.shape[1]).items()
        }
        place = list(self.network.trunks).index(trunk) * len(self.network.architecture.memory) + len(self._next[trunk])
        state = self._state_parts[place]
        keep = self._inputs.keep
        if self._inputs.actions is not None:
            self._next[trunk].append(None)
            return memory.unroll(cast(TrainingOps, scope.ops), weights, x, keep, state)
        x, after = memory.step(scope.ops, weights, x, state if keep is None else state * keep)
        if tuple(after.shape[1:]) != (memory.state_size,) or len(x.shape) != 2:
            raise ValueError(
                f"the step of {memory} gave an output of shape {tuple(x.shape)} and a state of shape "
                f"{tuple(after.shape)}; expected (rows, any width) and (rows, {memory.state_size}), its state_size"
            )
        self._next[trunk].append(after)
        return x

    @cached_property
    def _state_parts(self) -> list[Array]:
        return self._scope.ops.split(self._inputs.state, self.network.state_parts)

    @cached_property
    def _previous_reward(self) -> list[Array]:
        """As sign(r)·log(1 + |r|), so that its units hardly matter."""
        if not self.network.architecture.previous_reward:
            return []
        ops = self._scope.ops
        reward = self._inputs.observations[PREVIOUS_REWARD]
        keep = self._inputs.keep
        compressed = ops.log(1 + ops.maximum(reward, 0.0)) - ops.log(1 - ops.minimum(reward, 0.0))
        return [compressed if keep is None else compressed * keep]

    @cached_property
    def _previous_action(self) -> Array:
        ops = self._scope.ops
        _, keep, state, _, actions, *_ = self._inputs
        last = self._state_parts[-1]
        if not self.network.architecture.previous_action:
            return last
        if actions is not None:
            last = ops.concat([last, self.network.distribution.encode(ops, actions)[: -state.shape[0]]], axis=0)
        return last if keep is None else last * keep


def _checked(memory: Memory, parameter: Parameter) -> Parameter:
    if not isinstance(parameter, Parameter):
        raise TypeError(f"{memory} declares {parameter!r}; expected memory.dense(…), filled(…) or Parameter(…)")
    return parameter


class Network:
    """Pure functions of (weights, inputs). Equal networks share compiled code; one with a user's equals none."""

    _outputs: ClassVar[type[Outputs]] = Outputs

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self._digest = digest_of(architecture)
        self.leaves = leaves_of(architecture.observation_space)
        self.distribution = self._distribution()
        self.heads = {head.name: head for head in architecture.heads}
        # A trunk belongs to the policy if any head of the policy's sits on it.
        by_role = sorted(architecture.heads, key=lambda head: head.role)
        self.trunks = {head.trunk: min(x.role for x in by_role if x.trunk == head.trunk) for head in by_role}
        self.state_parts = [memory.state_size for _ in self.trunks for memory in architecture.memory]
        self.state_parts.append(self.distribution.encoded_size * architecture.previous_action)
        self.state_size = sum(self.state_parts)
        self.standardized_leaves = [
            leaf
            for leaf, encoder in zip(self.leaves, architecture.encoders, strict=True)
            if architecture.normalize_observations
            and (leaf.is_box or leaf.is_list)
            and not self._is_image(leaf, encoder)
            and (architecture.format_2_inputs or not self._is_read_by_user(encoder))
        ]
        self.categories = {
            leaf.name: self._count_categories(leaf)
            for leaf, encoder in zip(self.leaves, architecture.encoders, strict=True)
            if encoder == "categories"
        }
        self.input_types = {name: on_host(x).dtype for name, x in self.blank_inputs(0).observations.items()}
        self.layout = self._declare()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.architecture,)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Network) and self._digest == other._digest is not None)

    def __hash__(self) -> int:
        return hash(self._digest)

    def run(self, ops: Ops, weights: Weights, inputs: Inputs) -> Outputs:
        return self._outputs(self, _scope(ops, weights), inputs)

    def step(self, ops: Ops, weights: Weights, inputs: Inputs, noise: Array | None) -> Decision:
        """Act once. Without `noise` the action is the most likely one."""
        outputs = self.run(ops, weights, inputs._replace(noise=noise))
        actions = self.distribution.choose(ops, outputs.policy, noise)
        values = outputs.values
        if self.architecture.normalize_values:
            values = values * self.value_scale(ops, weights)
        return Decision(outputs.policy, values, actions, outputs.next_state(actions))

    def value_scale(self, ops: Ops, weights: Weights) -> Array:
        """[K]: raw units per normalised unit."""
        return self._value_scale(_scope(ops, weights))

    def rows_of(self, observation: Observation) -> tuple[dict[str, np.ndarray], bool]:
        """A checked batch from a user's observation, and whether it came as one. The critic's parts may be absent."""
        absent = [
            leaf for leaf in self.leaves if leaf.name in self.architecture.critic_only and not leaf.is_in(observation)
        ]
        arrays, batched = as_rows(
            [leaf for leaf in self.leaves if leaf not in absent] if absent else self.leaves, observation
        )
        if absent:
            arrays = self.blank_inputs(len(next(iter(arrays.values())))).observations | arrays  # type: ignore[operator]
        return arrays, batched

    def check_ids(self, observations: Mapping[str, np.ndarray]) -> None:
        """An id without a row in its table of embeddings would be taken for another."""
        for name, count in () if self.architecture.format_2_inputs else self.categories.items():
            ids = observations[name]
            if ids.size and (ids.min() < 0 or ids.max() >= count):
                found = ids.min() if ids.min() < 0 else ids.max()
                raise ValueError(
                    f"{name} holds the id {found:g}; expected 0 to {count - 1}. Raise n_categories in policy_kwargs, "
                    "or choose another encoder"
                )

    def blank_inputs(self, rows: int, zeros: Any = np.zeros) -> Inputs:
        observations = {leaf.name: zeros((rows, *leaf.shape), leaf.dtype) for leaf in self.leaves}
        observations |= {PREVIOUS_REWARD: zeros((rows, 1), np.float32)} if self.architecture.previous_reward else {}
        return Inputs(observations, None, zeros((rows, self.state_size), np.float32))

    def _distribution(self) -> Distribution:
        return distribution_for(self.architecture.action_space, self.architecture.exploration)

    def _count_categories(self, leaf: Leaf) -> int:
        """As many as the space has, unless its bounds are merely those of its type."""
        highest = float(np.max(leaf.space.high))
        usual = encoders.DEFAULT_CATEGORIES
        if highest < encoders.MOST_CATEGORIES and not self.architecture.format_2_inputs:
            usual = max(usual, int(highest) + 1)
        return self.architecture.encoder_options.get("n_categories", usual)

    def _is_read_by_user(self, encoder: object) -> bool:
        """Such code may count on the numbers as they are, as on a flag of 0 or 1."""
        return self.architecture.extractor is not None or not isinstance(encoder, str)

    def _is_image(self, leaf: Leaf, encoder: object) -> bool:
        """If so it is not standardised, but as a rule rescaled by its bounds, as upstream does before a CNN."""
        if self.architecture.extractor is not None or hasattr(encoder, "stateless_call"):
            return is_image(leaf)
        return encoder != FLAT and isinstance(leaf.space, spaces.Box)

    def numbers(self, scope: Scope, observations: Mapping[str, Array]) -> dict[str, Array]:
        numbers = {}
        standardized = [leaf.path for leaf in self.standardized_leaves]
        for leaf, encoder in zip(self.leaves, self.architecture.encoders, strict=True):
            x = encoders.as_numbers(scope.ops, leaf, observations[leaf.name])
            if leaf.path in standardized:
                x = encoders.standardized(scope, leaf, x, self.architecture.observation_clip)
            elif self._is_image(leaf, encoder) and (encoder not in IMAGE_ENCODERS or IMAGE_ENCODERS[encoder].scales):
                x = encoders.scaled_by_bounds(leaf.space, x)
            numbers[leaf.name] = x
        return numbers

    def encode(self, scope: Scope, numbers: dict[str, Array]) -> Array:
        shape = self.architecture
        if shape.extractor is not None:
            return self._encode(scope, shape.extractor, unflatten(shape.observation_space, numbers), "")
        vectors = {}
        lists = {}
        features = []
        for leaf, encoder, is_turned in zip(self.leaves, shape.encoders, shape.channels_first, strict=True):
            if leaf.name in shape.critic_only and scope.role is Role.POLICY:
                continue
            x = scope.ops.transpose(numbers[leaf.name], (0, 2, 3, 1)) if is_turned else numbers[leaf.name]
            if encoder == FLAT:
                vectors[leaf.name] = scope.flatten(x)
            elif encoder == entities.ENTITIES:
                lists[leaf.name] = x
            else:
                features.append(self._encode(scope.within(leaf.name if leaf.path else ""), encoder, x, leaf.name))
        flat = [vectors[name] for name in shape.vector_order or vectors if name in vectors]
        context = scope.ops.concat(flat) if flat else None
        pooled = [entities.encode(scope.within(name), rows, context) for name, rows in lists.items()]
        if flat or pooled:
            joined = scope.ops.concat([context, *pooled] if flat else pooled)
            features.append(self.dense(scope, joined, shape.vector_layers))
        return scope.ops.concat(features)

    def _encode(self, scope: Scope, encoder: Any, x: Array, name: str) -> Array:
        options = self.architecture.encoder_options
        if name in self.categories:
            options = options | {"n_categories": self.categories[name]}
        if isinstance(encoder, str):
            chosen = IMAGE_ENCODERS[encoder]
            return chosen.apply(scope, x, **{key: options[key] for key in chosen.options if key in options})
        from . import user_layers

        if hasattr(encoder, "stateless_call"):
            return user_layers.call_layer(scope, encoder, x)
        return user_layers.call_extractor(scope, encoder, x, options)

    def dense(self, scope: Scope, x: Array, layers: Dense) -> Array:
        for name, width in layers:
            x = self.activate(scope.ops, scope.linear(x, name, width))
        return x

    def activate(self, ops: Ops, x: Array) -> Array:
        activation = self.architecture.activation
        return (ops.ACTIVATIONS[activation] if isinstance(activation, str) else activation)(x)

    def _value_scale(self, scope: Scope) -> Array:
        streams = len(self.architecture.value_weights)
        if not self.architecture.normalize_values:
            return np.ones(streams, np.float32)
        return encoders.statistics(scope, "ret_rms", (streams,))[1]

    def _to_shrink(self, name: str) -> str:
        shape = self.architecture
        for number, memory in enumerate(shape.memory, start=1):
            if f"/{memory.name}{number}/" in name:
                return f"lower n_lstm, or the size of {memory}"
        if name.startswith(("model/pi/", "model/action/")):
            return f"make the action space, {shape.action_space}, smaller"
        return (
            f"lower the widths in layers or net_arch, or make the observation space, {shape.observation_space}, smaller"
        )

    def _declare(self) -> Layout:
        """Run once on zeros, and note the weights that are asked for."""
        ops: Ops = numpy_ops
        zeros: Any = np.zeros
        if self.architecture.needs_tensorflow:
            from ..backends import tensorflow_ops

            ops = tensorflow_ops
            zeros = tensorflow_ops.tf.zeros
        entries: dict[str, Entry] = {}

        def note(name: str, shape: tuple[int, ...], role: Role, initializer: Initializer) -> Array:
            if name in entries:
                raise ValueError(f"two layers are both called {name.rpartition('/')[0]}; give each its own scope name")
            entries[name] = Entry(name, tuple(map(int, shape)), role, initializer)
            needed = _BYTES_FOR_A_WEIGHT * sum(entry.size for entry in entries.values())
            check_fits_in_memory(
                needed, f"training a network whose {name} has the shape {shape}", self._to_shrink(name)
            )
            return zeros(shape, np.float32)

        for leaf in self.leaves:
            categories = np.sum(getattr(leaf.space, "nvec", getattr(leaf.space, "n", 0)), dtype=float)
            needed = _BYTES_FOR_A_WEIGHT * _USUAL_WIDTH * int(categories)
            check_fits_in_memory(
                needed, f"a first layer for the observation space {leaf.space}", "make that space smaller"
            )
        scope = Scope(ops, note)
        for memory in self.architecture.memory:
            check_fits_in_memory(4 * memory.state_size, f"the state of {memory}", "lower n_lstm, or its size")
        outputs = self._outputs(self, scope, self.blank_inputs(1, zeros))
        for trunk in self.trunks:
            outputs.features(trunk)
        in_trunks = len(entries)
        for name in self.heads:
            outputs.head(name)
        self._value_scale(scope)
        found = list(entries.values())
        found[in_trunks:] = sorted(found[in_trunks:], key=self._upstreams_place)
        return Layout(sorted(found, key=lambda entry: entry.role is Role.STATISTIC))

    def _upstreams_place(self, entry: Entry) -> tuple[float, bool]:
        """Its oldest files list arrays by position: the two towers, side by side if there is no memory, then heads."""
        if (tower := re.match(r"model/(pi|vf)_fc(\d+)/", entry.name)) is None:
            return np.inf, False
        return 0 if self.architecture.memory else int(tower[2]), tower[1] == "vf"


def _scope(ops: Ops, weights: Weights) -> Scope:
    return Scope(ops, lambda name, _shape, _role, _initializer: weights[name])
