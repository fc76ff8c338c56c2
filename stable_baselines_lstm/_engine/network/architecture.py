"""A network's shape, worked out from the spaces and upstream's policy arguments."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gymnasium import spaces

from ...memory.base import Memory
from .. import checks
from ..aliases import Arguments
from ..numpy_ops import ACTIVATIONS
from ..parameters import Role
from .distributions import HEAD_GAIN, Exploration
from .encoders import IMAGE_ENCODERS, OBSERVATION_CLIP
from .entities import ENTITIES, MAX_ENTITIES, with_limit
from .leaves import Leaf, leaves_of, leaves_under

FLAT = "flat"
EXTRA_HEADS = "heads/"
ACTION_VALUES = "q"
_MOST_CHANNELS = 16
_DEFAULT_LAYERS = (64, 64)
_ACTIVATION_ALIASES = {"silu": "swish", "linear": "identity"}
Dense = tuple[tuple[str, int], ...]  # each layer's name and width


@dataclass(frozen=True)
class Head:
    """Dense `layers` on a trunk's output, and then a linear one. Heads with the same `trunk` share it."""

    name: str
    size: int  # 0 for the policy's, which its distribution builds
    role: Role
    layers: Dense = ()
    trunk: str = ""
    gain: float = 1.0


@dataclass(frozen=True)
class Architecture:
    """Heads sit on trunks: encoders → `vector_layers` on what is flat → join → `before` → memory → `after`."""

    observation_space: spaces.Space
    action_space: spaces.Space
    encoders: tuple[Any, ...]  # per leaf: FLAT, an image encoder's name, an extractor function, or a Keras layer
    encoder_options: Arguments
    extractor: object  # a Keras layer for the whole observation, in place of `encoders`
    activation: str | Callable[..., object]
    channels_first: tuple[bool, ...]  # per leaf: whether it is turned round for a built-in image encoder
    memory: tuple[Memory, ...]  # a stack, which is empty in a feed-forward network
    previous_action: bool
    previous_reward: bool
    exploration: Exploration
    critic_only: tuple[str, ...]  # the names of the leaves that the policy's trunk does not see
    vector_order: tuple[str, ...] = ()  # of the flat leaves, if it is not that of their names
    observation_clip: float = OBSERVATION_CLIP  # in standard deviations
    vector_layers: Dense = ()
    before: Dense = ()
    after: Dense = ()
    pi: Dense = ()
    vf: Dense = ()
    # The rest is the model's choice, and not the policy's.
    heads: tuple[Head, ...] = ()
    normalize_observations: bool = False
    normalize_values: bool = False
    value_weights: tuple[float, ...] = (1.0,)  # one for each reward stream
    format_2_inputs: bool = False

    @cached_property
    def needs_tensorflow(self) -> bool:
        return self.extractor is not None or not all(isinstance(p, str) for p in (self.activation, *self.encoders))

    @cached_property
    def is_dense(self) -> bool:
        return not self.needs_tensorflow and all(
            x in (FLAT, ENTITIES) or not IMAGE_ENCODERS[x].is_convolutional for x in self.encoders
        )


@dataclass(frozen=True)
class NetworkOptions:
    """What a model adds to its policy's description."""

    separate_critic: bool = False
    normalize_observations: bool = False
    normalize_values: bool = False
    value_weights: tuple[float, ...] = (1.0,)
    extra_heads: tuple[tuple[str, int], ...] = ()  # those of the loss terms, with their sizes
    action_values: int = 0  # the size of a head beside the critic's, with a value for each of so many actions
    turn_images: bool = True  # if False, every image's last axis is taken for its channels
    observation_range: tuple[float, float] | None = None  # DDPG's
    format_2_inputs: bool = False  # what agents in files of formats 1 and 2 were shown; see docs/file-formats.md

    def applied_to(self, shape: Architecture) -> Architecture:
        trunk = "critic" if self.separate_critic or shape.critic_only else ""
        critic = Head("vf", len(self.value_weights), Role.VALUE, shape.vf, trunk)
        heads = [critic, Head("pi", 0, Role.POLICY, shape.pi)]
        if self.action_values:
            heads.append(replace(critic, name=ACTION_VALUES, size=self.action_values, gain=HEAD_GAIN))
        heads += [Head(EXTRA_HEADS + name, size, Role.VALUE) for name, size in self.extra_heads]
        shared = ("normalize_observations", "normalize_values", "value_weights", "format_2_inputs")
        return replace(shape, heads=tuple(heads), **{name: getattr(self, name) for name in shared})


def describe(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    *,
    memory: tuple[Memory, ...],
    layers: Sequence[int] | None,
    net_arch: Sequence[object] | None,
    act_fun: Any,
    cnn_extractor: object,
    feature_extraction: str,
    features_extractor: object,
    encoder_options: Arguments,
    exploration: Exploration,
    critic_only: Sequence[str] = (),
    previous_action: bool = False,
    previous_reward: bool = False,
    observation_clip: float = OBSERVATION_CLIP,
    max_entities: int = MAX_ENTITIES,
    turn_images: bool = True,
) -> Architecture:
    observation_space = with_limit(observation_space, checks.count("max_entities", max_entities))
    leaves = leaves_of(observation_space)
    if not leaves:
        raise ValueError(f"the observation space is {observation_space}; expected at least one array in it")
    if feature_extraction not in ("auto", "cnn", "mlp"):
        raise checks.unknown("feature_extraction", feature_extraction, ("auto", "cnn", "mlp"))
    per_leaf = features_extractor if isinstance(features_extractor, Mapping) else {}
    whole = None if features_extractor is None or features_extractor is per_leaf else _keras_layer(features_extractor)
    paths = {leaf.key: leaf for leaf in leaves}
    for path in per_leaf.keys() - paths.keys():
        raise checks.unknown("part of the observation in features_extractor", path, paths)
    turned = {path for path, leaf in paths.items() if turn_images and _has_channels_first(leaf, encoder_options)}
    paths |= {path: _channels_last(paths[path]) for path in turned}
    encoders = tuple(
        FLAT
        if whole is not None
        else _own_encoder(leaf, per_leaf[path])
        if path in per_leaf
        else _encoder(leaf, feature_extraction, cnn_extractor, encoder_options)
        for path, leaf in paths.items()
    )
    hidden = tuple(leaf.name for leaf in leaves_under(observation_space, critic_only, "critic_only"))
    if hidden and (len(hidden) == len(leaves) or whole is not None):
        raise ValueError(f"critic_only is {critic_only!r}; it must leave the policy a part, with encoders by part")
    has_vectors = whole is None and (FLAT in encoders or ENTITIES in encoders)
    if layers is not None and (net_arch is not None or not has_vectors):
        warnings.warn("`layers` has no effect beside net_arch, or after an encoder; use net_arch", stacklevel=4)
    widths = checked_widths("layers", _DEFAULT_LAYERS if layers is None else layers) if has_vectors else []
    if net_arch is not None:
        stack = _parse_net_arch(net_arch, recurrent=bool(memory))
    elif memory:
        stack = {"vector_layers": _named("pi_fc", widths)}
    else:
        stack = {"pi": _named("pi_fc", widths), "vf": _named("vf_fc", widths)}
    return Architecture(
        observation_space,
        action_space,
        encoders,
        encoder_options,
        whole,
        activation_name(act_fun) or act_fun,
        memory=memory,
        channels_first=tuple(
            path in turned and one in IMAGE_ENCODERS for path, one in zip(paths, encoders, strict=True)
        ),
        previous_reward=checks.flag("previous_reward", previous_reward),
        exploration=exploration,
        critic_only=hidden,
        observation_clip=checks.number("observation_clip", observation_clip, above=True),
        previous_action=checks.flag("previous_action", previous_action),
        **stack,  # type: ignore[arg-type]
    )


def activation_name(activation: object) -> str | None:
    """The name of an activation that both array libraries have; None for a user's own function."""
    if not isinstance(activation, str) and not callable(activation):
        raise ValueError(f"act_fun is {activation!r}; expected a function, or one of: {', '.join(ACTIVATIONS)}")
    name = activation if isinstance(activation, str) else getattr(activation, "__name__", "")
    name = _ACTIVATION_ALIASES.get(name, name)
    if isinstance(activation, str) and name not in ACTIVATIONS:
        raise checks.unknown("act_fun", activation, ACTIVATIONS)
    library = (getattr(activation, "__module__", None) or type(activation).__module__).partition(".")[0]
    is_standard = isinstance(activation, str) or library in ("tensorflow", "keras", "numpy")
    return name if is_standard and name in ACTIVATIONS else None


def is_image(leaf: Leaf) -> bool:
    return isinstance(leaf.space, spaces.Box) and len(leaf.shape) == 3


def _has_channels_first(leaf: Leaf, options: Arguments) -> bool:
    is_told = options.get("data_format") == "NCHW"
    return is_image(leaf) and not is_told and leaf.shape[0] <= _MOST_CHANNELS < min(leaf.shape[1:])


def _channels_last(leaf: Leaf) -> Leaf:
    return Leaf(leaf.path, spaces.Box(0, 1, (*leaf.shape[1:], leaf.shape[0])))


def _encoder(leaf: Leaf, extraction: str, extractor: Any, options: Arguments) -> object:
    if leaf.is_list:
        return ENTITIES
    if extraction == "mlp" or (not is_image(leaf) and (extraction == "auto" or leaf.path)):
        return FLAT
    if extraction == "auto" and extractor is None and min(leaf.shape[:2]) < IMAGE_ENCODERS["nature"].smallest_side:
        return FLAT
    if callable(extractor):
        return extractor
    return _image_encoder(leaf, extractor or "nature", padded=options.get("pad") == "SAME")


def _own_encoder(leaf: Leaf, choice: object) -> object:
    if not isinstance(choice, str):
        return _keras_layer(choice)
    if leaf.is_list:
        raise ValueError(
            f"{leaf.name} is a list of entities, which has an encoder of its own; leave it out of features_extractor"
        )
    return FLAT if choice == FLAT else _image_encoder(leaf, choice, padded=False)


def _image_encoder(leaf: Leaf, name: str, padded: bool) -> str:
    if name not in IMAGE_ENCODERS:
        raise checks.unknown("image encoder", name, IMAGE_ENCODERS)
    if not is_image(leaf):
        raise ValueError(
            f"{leaf.name} is {leaf.space}; a CNN expects a Box of shape (height, width, channels). "
            "Use an Mlp policy, or feature_extraction='mlp'"
        )
    side = 1 if padded else IMAGE_ENCODERS[name].smallest_side
    if min(leaf.shape[:2]) < side:
        raise ValueError(
            f"{leaf.name} is {leaf.shape[0]}×{leaf.shape[1]} with {leaf.shape[2]} channels; the {name} encoder needs "
            f"at least {side}×{side}. Enlarge it, or use cnn_extractor='grid', 'impala' or 'categories', "
            "or feature_extraction='mlp'"
        )
    return name


def _keras_layer(layer: object) -> object:
    from .user_layers import instantiate

    return instantiate(layer)


def _parse_net_arch(net_arch: Sequence[object], recurrent: bool) -> dict[str, Dense]:
    expected = "widths, " + ("one 'lstm' among them, " if recurrent else "") + "then at most one dict(pi=[…], vf=[…])"
    if not isinstance(net_arch, list | tuple):
        raise ValueError(f"net_arch is {net_arch!r}; expected a list of {expected}")
    shared = list(net_arch)
    towers = shared.pop() if shared and isinstance(shared[-1], Mapping) else {}
    if shared.count("lstm") != recurrent or any(isinstance(x, Mapping) for x in shared) or towers.keys() - {"pi", "vf"}:
        raise ValueError(f"net_arch is {net_arch!r}; expected {expected}")
    named = [
        (f"shared_fc{index}", 0 if width == "lstm" else checks.count("a width in net_arch", width))
        for index, width in enumerate(shared)
    ]
    cut = shared.index("lstm") if recurrent else len(shared)
    stack = {
        tower: _named(f"{tower}_fc", checked_widths(f"net_arch's {tower}", towers.get(tower, [])))
        for tower in ("pi", "vf")
    }
    return {"before": tuple(named[:cut]), "after": tuple(named[cut + 1 :]), **stack}


def checked_widths(name: str, widths: object) -> list[int]:
    if not isinstance(widths, list | tuple):
        raise ValueError(f"{name} is {widths!r}; expected a list of widths, such as [64, 64]")
    return [checks.count(f"a width in {name}", width) for width in widths]


def _named(prefix: str, widths: list[int]) -> Dense:
    return tuple((f"{prefix}{index}", width) for index, width in enumerate(widths))
