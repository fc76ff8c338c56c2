"""Upstream's policies. A policy describes a network and acts with it; it holds no TensorFlow graph."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike, DTypeLike

from .._engine import checks, numpy_ops
from .._engine.aliases import Arguments, Observation
from .._engine.config.policy import POLICIES
from .._engine.envs.gym_compat import convert_space
from .._engine.network import encoders
from .._engine.network.action_masks import legal_rows
from .._engine.network.architecture import Architecture, NetworkOptions, describe
from .._engine.network.bound import BoundNetwork
from .._engine.network.definition import Decision, Network
from .._engine.network.distributions import Exploration
from .._engine.network.encoders import OBSERVATION_CLIP, nature_cnn
from .._engine.network.entities import MAX_ENTITIES
from .._engine.network.leaves import PREVIOUS_REWARD, as_keys, ignoring_any
from .._engine.ops import Array, on_host
from .._engine.unsupported import POLICY_ADVICE, UnsupportedAttribute
from ..memory._choice import MemoryChoice, stack_of
from .tf_layers import conv, conv_to_fc, linear, lstm

__all__ = [
    "ActorCriticPolicy",
    "BasePolicy",
    "CnnLnLstmPolicy",
    "CnnLstmPolicy",
    "CnnPolicy",
    "FeedForwardPolicy",
    "LstmPolicy",
    "MlpLnLstmPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "RecurrentActorCriticPolicy",
    "conv",
    "conv_to_fc",
    "get_policy_from_name",
    "linear",
    "lstm",
    "mlp_extractor",
    "nature_cnn",
    "register_policy",
]

ActionMasks = ArrayLike | Sequence[ArrayLike | None]  # [N, actions], or a mask or None for each row; or "all"
Probabilities = np.ndarray | list[np.ndarray]
StepOutput = tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]
Activation = str | Callable[[Array], Array]
CnnExtractor = str | Callable[..., Array]
FeaturesExtractor = Callable[..., Array] | Mapping[str, str | Callable[..., Array]] | str
NetArch = Sequence[int | str | Mapping[str, Sequence[int]]]
SomePolicy = TypeVar("SomePolicy", bound="BasePolicy")


def mlp_extractor(*_args: object, **_kwargs: object) -> NoReturn:
    """Does not carry over: pass `net_arch` to the policy."""
    raise NotImplementedError(POLICY_ADVICE)


class BasePolicy:
    """The spaces and sizes of a policy. `sess` is always None; it is there for upstream's subclasses to pass on."""

    recurrent: ClassVar[bool] = False
    _family: ClassVar[str] = "common"  # the package whose algorithms take it, and within which its name is looked up

    def __init__(
        self,
        sess: None,
        ob_space: Space,
        ac_space: Space,
        n_env: int,
        n_steps: int,
        n_batch: int | None,
        reuse: bool = False,
        scale: bool = False,
        obs_phs: None = None,
        add_action_ph: bool = False,
    ) -> None:
        if obs_phs is not None or add_action_ph:
            raise NotImplementedError(POLICY_ADVICE)
        self.reuse = reuse
        self.ob_space = convert_space(ob_space)
        self.ac_space = convert_space(ac_space)
        self.n_env = n_env
        self.n_steps = n_steps
        self.n_batch = n_batch

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.ac_space, spaces.Discrete)


for _name in (
    *("obs_ph", "processed_obs", "action_ph", "dones_ph", "states_ph", "pdtype", "policy", "proba_distribution"),
    *("value_fn", "value_flat", "action", "deterministic_action", "neglogp", "policy_proba", "q_value"),
    *("sess", "_setup_init"),
):
    setattr(BasePolicy, _name, UnsupportedAttribute(_name, POLICY_ADVICE))


class ActorCriticPolicy(BasePolicy):
    """Acting, for any batch size. Subclass `FeedForwardPolicy` or `LstmPolicy`, which say what the network is.

    In every method `state` is the memory before this step (zeros if None), and `mask` is True for the rows whose
    episode starts with this observation.
    """

    # What follows is for the model, and no part of the API.
    asks_for_separate_critic: bool | None = None
    ignored_keys: Sequence[str] = ()
    _description: Callable[..., Architecture] | None = None
    _generator: Any = None

    def network_for(self, options: NetworkOptions) -> Network:
        """Internal. This policy's network, under the options that a model adds."""
        if self._description is None:
            raise NotImplementedError(f"{type(self).__name__} describes no network: {POLICY_ADVICE}")
        shape = self._architecture
        space = self.ob_space if options.format_2_inputs else shape.observation_space
        if not options.turn_images or space is not shape.observation_space:
            shape = self._description(observation_space=space, turn_images=options.turn_images)
        return self._network_of(options.applied_to(shape), options)

    def _public_name(self, name: str) -> str:
        return name

    def _network_of(self, shape: Architecture, options: NetworkOptions) -> Network:
        return Network(shape)

    @cached_property
    def bound_network(self) -> BoundNetwork:
        """A model sets it. This is for a policy that was made without one."""
        bound = BoundNetwork(self.network_for(NetworkOptions(separate_critic=bool(self.asks_for_separate_critic))))
        self._generator = np.random.default_rng(np.random.randint(2**31))
        bound.initialize(self._generator)
        return bound

    def draw_from(self, make_generator: Callable[[], np.random.Generator]) -> None:
        """Sampled actions use that generator from now on. It is made only if it is needed."""
        self._generator = make_generator

    @contextmanager
    def _drawing_from(self, generator: np.random.Generator) -> Iterator[None]:
        before = self._generator
        self._generator = generator
        try:
            yield
        finally:
            self._generator = before

    @property
    def initial_state(self) -> np.ndarray | None:
        """Empty memory for `n_env` environments; None for a feed-forward policy."""
        return self.initial_state_for(self.n_env)

    @property
    def _overrides_step(self) -> bool:
        return getattr(self.step, "__func__", None) is not ActorCriticPolicy.step

    def initial_state_for(self, rows: int) -> np.ndarray | None:
        """Empty memory for any number of environments."""
        return self.bound_network.initial_state(rows) if self.recurrent else None

    def step(
        self,
        obs: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = False,
        *,
        action_masks: ActionMasks | None = None,
        previous_reward: ArrayLike | None = None,
    ) -> StepOutput:
        """Unclipped actions, values, the next state, and the actions' negative log-probabilities."""
        decision = self._decide(obs, state, mask, action_masks, not deterministic, previous_reward)
        distribution = self.bound_network.network.distribution
        state = decision.state if self.recurrent else None
        neglogp = -on_host(distribution.log_probability(numpy_ops, decision.head, decision.actions))
        return distribution.to_space(decision.actions), self._combined(decision.values), state, neglogp

    def proba_step(
        self,
        obs: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        *,
        action_masks: ActionMasks | None = None,
        previous_reward: ArrayLike | None = None,
    ) -> Probabilities:
        """Probabilities; a list of them for MultiDiscrete; `[mean, std]` for a Box; nested like a Dict or Tuple.

        An autoregressive policy's later parts are those after its likeliest earlier ones.
        """
        return self.bound_network.network.distribution.probabilities(
            self._decide(obs, state, mask, action_masks, False, previous_reward).head
        )

    def value(
        self,
        obs: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        *,
        previous_reward: ArrayLike | None = None,
    ) -> np.ndarray:
        """The expected return in the reward's own units; with several reward streams, their weighted sum."""
        return self._combined(self._decide(obs, state, mask, None, False, previous_reward).values)

    def _describe(
        self,
        cnn_extractor: CnnExtractor,
        separate_critic: bool | None,
        extra: Arguments,
        ignore_keys: Sequence[str],
        **rest: Any,
    ) -> None:
        self.ignored_keys = as_keys(ignore_keys)
        extractor = None if cnn_extractor is nature_cnn else cnn_extractor
        self._description = partial(
            describe, action_space=self.ac_space, cnn_extractor=extractor, encoder_options=extra, **rest
        )
        self._architecture = self._description(observation_space=ignoring_any(self.ob_space, self.ignored_keys))
        accepted = _options_of_encoders(self._architecture.encoders)
        for name in extra:
            if name == "memory":
                raise ValueError(
                    f"{type(self).__name__} has no memory to choose; use MlpLstmPolicy, CnnLstmPolicy or LstmPolicy"
                )
            if accepted is not None and name not in accepted:
                base = LstmPolicy if self.recurrent else FeedForwardPolicy
                known = list(inspect.signature(base).parameters)[6:-1]
                raise checks.unknown(f"option of {type(self).__name__}", name, [*known, *accepted])
        if separate_critic is not None:
            self.asks_for_separate_critic = checks.flag("separate_critic", separate_critic)

    def _decide(
        self,
        obs: Observation,
        state: np.ndarray | None,
        mask: ArrayLike | None,
        action_masks: ActionMasks | None,
        sample: bool,
        reward: ArrayLike | None,
    ) -> Decision:
        return self._decide_rows(self.bound_network.network.rows_of(obs)[0], state, mask, action_masks, sample, reward)

    def _decide_rows(
        self,
        observations: dict[str, np.ndarray],
        state: np.ndarray | None,
        mask: ArrayLike | None,
        action_masks: ActionMasks | None,
        sample: bool,
        reward: ArrayLike | None,
        taken: np.ndarray | None = None,
    ) -> Decision:
        bound = self.bound_network
        rows = len(next(iter(observations.values())))
        distribution = bound.network.distribution
        bound.network.check_ids(observations)
        observations = bound.transform.cast(observations)
        if bound.network.architecture.previous_reward:
            if reward is None and np.any(state) and not np.all(mask):
                raise ValueError("this policy takes the reward of the step before; pass it as previous_reward=")
            observations[PREVIOUS_REWARD] = _one_for_each(
                0 if reward is None else reward, rows, np.float32, "previous_reward"
            )[:, None]
        legal = legal_rows(distribution, action_masks, rows)
        state, mask = self._memory(state, mask, rows) if self.recurrent else (bound.initial_state(rows), np.zeros(rows))
        if sample and callable(self._generator):
            self._generator = self._generator()
        noise = distribution.noise(self._generator, (rows,)) if sample else None
        return bound.decide(observations, mask, state, legal, noise, taken)

    def _memory(self, state: np.ndarray | None, mask: ArrayLike | None, rows: int) -> tuple[Any, Any]:
        """A user's `state` and `mask`, checked, with one row for each observation."""
        if not self.recurrent:
            return state, mask
        return _checked_state(state, rows, self.bound_network.network), _one_for_each(
            False if mask is None else mask, rows, bool, "mask"
        )

    def _combined(self, values: np.ndarray) -> np.ndarray:
        return (values * np.array(self.bound_network.network.architecture.value_weights, np.float32)).sum(-1)


def _options_of_encoders(chosen: Sequence[object]) -> Sequence[str] | None:
    """The extra policy arguments that the encoders take; None if they take any."""
    for encoder in chosen:
        if callable(encoder) and not hasattr(encoder, "stateless_call"):
            parameters = list(inspect.signature(encoder).parameters.values())[1:]
            return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else [p.name for p in parameters]
    return [name for one in chosen if one in encoders.IMAGE_ENCODERS for name in encoders.IMAGE_ENCODERS[one].options]


def _checked_state(state: np.ndarray | None, rows: int, network: Network) -> np.ndarray:
    shape = (rows, network.state_size)
    if state is None:
        return np.zeros(shape, np.float32)
    try:
        state = np.asarray(state, np.float32)
    except (TypeError, ValueError):
        raise ValueError(f"state is {state!r}; expected an array of shape {shape}, as predict returns it") from None
    if state.shape != shape and (1, *state.shape) != shape:
        raise ValueError(
            f"state has shape {state.shape}; expected {shape}, one row for each observation, of the memory "
            f"{' and '.join(map(str, network.architecture.memory))}. "
            "Pass the state that the previous call returned, or None at first"
        )
    return state.reshape(shape)


def _one_for_each(value: object, rows: int, dtype: DTypeLike, name: str) -> np.ndarray:
    array = np.asarray(value, dtype)
    if array.ndim and array.size != rows:
        raise ValueError(f"{name} has shape {array.shape}; expected ({rows},), one for each observation")
    return array.reshape(rows) if array.ndim else np.full(rows, array)


class RecurrentActorCriticPolicy(ActorCriticPolicy):
    """The base of policies with memory."""

    recurrent = True

    def __init__(
        self,
        sess: None,
        ob_space: Space,
        ac_space: Space,
        n_env: int,
        n_steps: int,
        n_batch: int | None,
        state_shape: tuple[int, ...],
        reuse: bool = False,
        scale: bool = False,
    ) -> None:
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, reuse)


class LstmPolicy(RecurrentActorCriticPolicy):
    """An encoder, an LSTM, and the two heads.

    Args:
        n_lstm: The LSTM's width.
        layers: Widths of the dense layers that vectors pass before the LSTM; [64, 64] by default.
        net_arch: In place of `layers`, and after any CNN: widths, one "lstm", then `dict(pi=[…], vf=[…])`.
        act_fun: A name such as "relu" or "swish", or a TensorFlow function.
        cnn_extractor: "nature", "small", "impala", "grid", "categories", or a function written with `common.tf_layers`.
        layer_norm: Normalise inside the LSTM.
        feature_extraction: "cnn", "mlp", or "auto", which gives a CNN to images that are large enough for it.
        separate_critic: Give the value function an encoder and an LSTM of its own. The algorithm chooses if None.
        memory: A kind's name, which `n_lstm` gives its size; a `memory.Memory`; or a list of those, which stacks them.
        previous_action: Feed the last action to the memory.
        previous_reward: Feed it the last reward, which `predict` and the actor then need too.
        ignore_keys: Entries of a Dict observation to leave out, such as text.
        critic_only: Entries that only the critic sees, and that playing does not need.
        observation_clip: With `normalize_observations`, the most standard deviations that a reading counts for.
        max_entities: The longest list that a `Sequence` in the observation may hold. Each is padded to this length.
        log_std_init: The first log of a Box action's standard deviation.
        squash_output: Bring a Box action into its bounds by tanh, and not by clipping.
        use_sde: Explore by a random function of the state, which is drawn every `sde_sample_freq` steps of a rollout.
        autoregressive: Let each part of a Dict or Tuple action, and each branch of a MultiDiscrete, depend on those
            before it.
        features_extractor: A Keras layer for the whole observation, or a mapping from its parts' names to a Keras
            layer, an image encoder's name, or "flat".
        kwargs: For the `cnn_extractor`.
    """

    def __init__(
        self,
        sess: None,
        ob_space: Space,
        ac_space: Space,
        n_env: int,
        n_steps: int,
        n_batch: int | None,
        n_lstm: int = 256,
        reuse: bool = False,
        layers: Sequence[int] | None = None,
        net_arch: NetArch | None = None,
        act_fun: Activation = "tanh",
        cnn_extractor: CnnExtractor = nature_cnn,
        layer_norm: bool = False,
        feature_extraction: str = "auto",
        *,
        separate_critic: bool | None = None,
        memory: MemoryChoice = "lstm",
        previous_action: bool = False,
        previous_reward: bool = False,
        features_extractor: FeaturesExtractor | None = None,
        ignore_keys: Sequence[str] = (),
        critic_only: Sequence[str] = (),
        observation_clip: float = OBSERVATION_CLIP,
        max_entities: int = MAX_ENTITIES,
        log_std_init: float = 0.0,
        squash_output: bool = False,
        use_sde: bool = False,
        sde_sample_freq: int = 8,
        autoregressive: bool = False,
        **kwargs: object,
    ) -> None:
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, state_shape=(), reuse=reuse)
        self._describe(
            cnn_extractor,
            separate_critic,
            kwargs,
            ignore_keys,
            memory=stack_of(memory, checks.count("n_lstm", n_lstm), checks.flag("layer_norm", layer_norm)),
            layers=layers,
            net_arch=net_arch,
            act_fun=act_fun,
            feature_extraction=feature_extraction,
            previous_action=previous_action,
            previous_reward=previous_reward,
            features_extractor=features_extractor,
            critic_only=critic_only,
            observation_clip=observation_clip,
            max_entities=max_entities,
            exploration=Exploration(log_std_init, squash_output, use_sde, sde_sample_freq, autoregressive),
        )


class FeedForwardPolicy(ActorCriticPolicy):
    """A policy without memory. The arguments are `LstmPolicy`'s; `layers` gives each head a tower of its own."""

    def __init__(
        self,
        sess: None,
        ob_space: Space,
        ac_space: Space,
        n_env: int,
        n_steps: int,
        n_batch: int | None,
        reuse: bool = False,
        layers: Sequence[int] | None = None,
        net_arch: NetArch | None = None,
        act_fun: Activation = "tanh",
        cnn_extractor: CnnExtractor = nature_cnn,
        feature_extraction: str = "auto",
        *,
        separate_critic: bool | None = None,
        features_extractor: FeaturesExtractor | None = None,
        ignore_keys: Sequence[str] = (),
        critic_only: Sequence[str] = (),
        observation_clip: float = OBSERVATION_CLIP,
        max_entities: int = MAX_ENTITIES,
        log_std_init: float = 0.0,
        squash_output: bool = False,
        use_sde: bool = False,
        sde_sample_freq: int = 8,
        autoregressive: bool = False,
        **kwargs: object,
    ) -> None:
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, reuse)
        self._describe(
            cnn_extractor,
            separate_critic,
            kwargs,
            ignore_keys,
            memory=(),
            layers=layers,
            net_arch=net_arch,
            act_fun=act_fun,
            feature_extraction=feature_extraction,
            features_extractor=features_extractor,
            critic_only=critic_only,
            observation_clip=observation_clip,
            max_entities=max_entities,
            exploration=Exploration(log_std_init, squash_output, use_sde, sde_sample_freq, autoregressive),
        )


class _PresetFeedForward(FeedForwardPolicy):
    _preset: ClassVar[Arguments]

    def __init__(
        self,
        sess: None,
        ob_space: Space,
        ac_space: Space,
        n_env: int,
        n_steps: int,
        n_batch: int | None,
        reuse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, reuse, **self._preset | kwargs)


class _PresetLstm(LstmPolicy):
    _preset: ClassVar[Arguments]

    def __init__(
        self,
        sess: None,
        ob_space: Space,
        ac_space: Space,
        n_env: int,
        n_steps: int,
        n_batch: int | None,
        n_lstm: int = 256,
        reuse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, n_lstm, reuse, **self._preset | kwargs)


class MlpPolicy(_PresetFeedForward):
    """Two towers of two layers of 64."""

    _preset: ClassVar = {"feature_extraction": "mlp"}


class CnnPolicy(_PresetFeedForward):
    """A CNN that both heads share."""

    _preset: ClassVar = {"feature_extraction": "cnn"}


class MlpLstmPolicy(_PresetLstm):
    """Two layers of 64, then an LSTM."""

    _preset: ClassVar = {"feature_extraction": "mlp"}


class MlpLnLstmPolicy(_PresetLstm):
    """Two layers of 64, then an LSTM with layer norm."""

    _preset: ClassVar = {"feature_extraction": "mlp", "layer_norm": True}


class CnnLstmPolicy(_PresetLstm):
    """A CNN, then an LSTM."""

    _preset: ClassVar = {"feature_extraction": "cnn"}


class CnnLnLstmPolicy(_PresetLstm):
    """A CNN, then an LSTM with layer norm."""

    _preset: ClassVar = {"feature_extraction": "cnn", "layer_norm": True}


def get_policy_from_name(base_policy_type: type[SomePolicy], name: str) -> type[SomePolicy]:
    """The policy class that is registered under this name, for a base class of policies."""
    family = getattr(base_policy_type, "_family", BasePolicy._family)
    known = {key[1]: x for key, x in POLICIES.items() if key[0] == family and issubclass(x, base_policy_type)}
    if name not in known:
        raise checks.unknown("policy", name, known)
    return known[name]


def register_policy(name: str, policy: type[ActorCriticPolicy]) -> None:
    """Let `name` stand for `policy` in constructors and in saved models, which then load with no pickle."""
    if not (isinstance(policy, type) and issubclass(policy, ActorCriticPolicy)):
        raise ValueError(f"got {policy!r} to register; expected a subclass of LstmPolicy or FeedForwardPolicy")
    known = POLICIES.get((policy._family, name), policy)
    if (known.__module__, known.__qualname__) != (policy.__module__, policy.__qualname__):
        raise ValueError(f"the name {name!r} already stands for {known.__name__}; choose another")
    POLICIES[policy._family, name] = policy  # also when a notebook's cell has defined the class anew


for _policy in (
    *(MlpPolicy, MlpLstmPolicy, MlpLnLstmPolicy, CnnPolicy, CnnLstmPolicy, CnnLnLstmPolicy),
    *(LstmPolicy, FeedForwardPolicy),
):
    register_policy(_policy.__name__, _policy)
