"""What every model can do without learning: hold an environment, act, and give out its parameters."""

import warnings
from collections import OrderedDict, deque
from collections.abc import Mapping
from functools import partial
from math import isnan
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from .._engine import checks, numpy_ops
from .._engine.games.table import unmasked
from .._engine.network.action_masks import ALL_LEGAL, masks_in
from .._engine.network.bound import BoundNetwork, inputs_of
from .._engine.network.distributions import clipped, distribution_for
from .._engine.network.leaves import ACTION_MASK, ignoring, ignoring_any, leaves_of, unflatten
from .._engine.parallel.launcher import launcher_rank
from .._engine.rollout.environments import Environments, as_environments, instantiate, is_vector
from .._engine.rollout.functional_envs import is_functional
from .._engine.rollout.gym_compat import is_reset_pair
from .._engine.unsupported import GRAPH_ADVICE, POLICY_ADVICE, RUNNER_ADVICE, UnsupportedAttribute, missing_names
from ._tower_policies import TowerPolicy
from .actor import Actor
from .policies import ActorCriticPolicy, FeedForwardPolicy, LstmPolicy, get_policy_from_name
from .vec_env import CompiledVecEnv, DummyVecEnv, VecNormalize, unwrap_vec_normalize

__all__ = ["ActorCriticRLModel", "BaseRLModel", "OffPolicyRLModel"]

__getattr__ = missing_names(__name__)

_STATELESS_CALLS_BEFORE_WARNING = 5
_UNBOUNDED = 1e30


class BaseRLModel:
    """A model's environment and spaces.

    Attributes:
        n_envs: How many environments this rank steps.
        num_timesteps: Steps taken, over all environments and ranks.
        ep_info_buf: The return "r" and length "l" of the last 100 episodes of training, on all ranks.
    """

    sess = UnsupportedAttribute("sess", GRAPH_ADVICE)
    graph = UnsupportedAttribute("graph", GRAPH_ADVICE)
    runner = UnsupportedAttribute("runner", RUNNER_ADVICE)
    _requires_vec_env: ClassVar[bool] = False

    verbose: int
    comm: Any

    def __init__(self, env: Any) -> None:
        self.observation_space: Any = None
        self.action_space: Any = None
        self.n_envs = 1
        self.num_timesteps = 0
        self._env: Any = None
        self._batch: Environments | None = None
        self.set_env(env)

    @property
    def rank(self) -> int:
        """This process's rank among those that train the model. Asking never waits for another rank."""
        return launcher_rank() if self.comm is None else int(self.comm.Get_rank())

    @property
    def env(self) -> Any:
        return self._env

    @env.setter
    def env(self, env: Any) -> None:
        if "_batch" in vars(self):
            self.set_env(env)
        else:  # a constructor is only storing its arguments
            self._env = env

    def get_env(self) -> Any:
        """The environment. An id, a function or a list has become a DummyVecEnv, as has PPO2's single environment."""
        return self._env

    def get_vec_normalize_env(self) -> VecNormalize | None:
        """The outermost VecNormalize around the model's environment, or None."""
        return unwrap_vec_normalize(self._env)

    def set_env(self, env: Any) -> None:
        """Train on `env` from now on. The number of environments may differ from before.

        Raises:
            ValueError: If its spaces are not the model's.
        """
        self.ep_info_buf: deque[dict[str, float]] = deque(maxlen=100)
        if env is None:
            self._env = self._batch = None
            return
        is_list = isinstance(env, list | tuple)
        made = [instantiate(one) for one in env] if is_list else instantiate(env)
        batch = as_environments(made)
        observation_space = self._without_ignored_keys(batch.whole_space)
        distribution_for(batch.action_space)
        if self.observation_space is None:
            self.observation_space = observation_space
            self.action_space = batch.action_space
        if not self._takes(observation_space):
            raise ValueError(
                f"the environment's observation_space is {observation_space}; "
                f"expected the model's, {self.observation_space}"
            )
        if not _same_space(batch.action_space, self.action_space):
            raise ValueError(
                f"the environment's action_space is {batch.action_space}; expected the model's, {self.action_space}"
            )
        if is_functional(made):
            made = CompiledVecEnv._of_compiled_envs(batch)
        elif not is_vector(made) and (made is not env or self._requires_vec_env):
            made = DummyVecEnv([partial(instantiate, one) for one in (made if is_list else [made])])
            batch = as_environments(made)
        self._env = made
        self._batch = batch
        self.n_envs = batch.size

    def _without_ignored_keys(self, space: Space) -> Any:
        """An environment's observation space without the entries that are ignored."""
        options = getattr(self, "policy_kwargs", None)
        return ignoring(space, options.get("ignore_keys", ()) if isinstance(options, Mapping) else ())

    def _takes(self, observation_space: Space) -> bool:
        return _same_space(observation_space, self.observation_space, may_be_narrower=True)


def _same_space(given: Any, own: Any, may_be_narrower: bool = False) -> bool:
    """Old files say 3.4e38 where gymnasium now says infinity, and float32 where an environment may say float64.

    With `may_be_narrower`, `given` may have bounds where `own` has none, as the successors of several old tasks do.
    """
    if isinstance(given, spaces.Box) and isinstance(own, spaces.Box):
        if given.shape != own.shape or given.dtype.kind != own.dtype.kind:
            return False
        theirs, ours = (np.array([box.low, box.high], float).clip(-_UNBOUNDED, _UNBOUNDED) for box in (given, own))
        return bool(np.all(np.isclose(theirs, ours) | (may_be_narrower & (abs(ours) == _UNBOUNDED))))
    if isinstance(given, spaces.Dict) and isinstance(own, spaces.Dict):
        return set(given) == set(own) and all(_same_space(given[key], own[key], may_be_narrower) for key in own)
    if isinstance(given, spaces.Tuple) and isinstance(own, spaces.Tuple):
        return len(given) == len(own) and all(map(partial(_same_space, may_be_narrower=may_be_narrower), given, own))
    return bool(given == own)


def _is_integer_box(space: Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype.kind != "f"


def _cause_of_nan(inputs: dict[str, Any]) -> str:
    for name, array in inputs.items():
        if (bad := np.extract(~np.isfinite(array), array)).size:
            return f"{name} holds {bad[0]}; expected finite numbers"
    return "the policy's output is nan; the observation is too large for float32, or the weights are not finite"


def _given(**options: Any) -> dict[str, Any]:
    """A user's own `step` may know none of them."""
    return {name: value for name, value in options.items() if value is not None}


def _is_inherited(method: Any, function: Any) -> bool:
    return getattr(method, "__func__", None) is function


class _Shape(tuple[int, ...]):
    def as_list(self) -> list[int]:
        return list(self)


class _Parameter(str):
    """A parameter's name. Upstream lists TensorFlow variables, of which scripts ask the `name` and the `shape`."""

    shape: _Shape

    @classmethod
    def of(cls, name: str, shape: tuple[int, ...]) -> "_Parameter":
        parameter = cls(name)
        parameter.shape = _Shape(shape)
        return parameter

    @property
    def name(self) -> str:
        return str(self)

    def get_shape(self) -> _Shape:
        return self.shape


class Parameters(OrderedDict[str, np.ndarray]):
    """What `get_parameters` gives. Beside upstream's entries it tells `load_parameters` what they were shown."""

    inputs: dict[str, Any] | None = None

    def holding(self, arrays: Mapping[str, np.ndarray]) -> "Parameters":
        other = Parameters(arrays)
        other.inputs = self.inputs
        return other


class ActorCriticRLModel(BaseRLModel):
    """A model with a policy.

    Attributes:
        policy: The policy's class.
        policy_pi: The policy itself, with `step`, `proba_step` and `value`. PPO2 calls it `act_model`.
    """

    policy_pi: ActorCriticPolicy
    _policy_base: ClassVar[type[ActorCriticPolicy]] = ActorCriticPolicy

    def __init__(self, policy: Any, env: Any) -> None:
        policy = get_policy_from_name(self._policy_base, policy) if isinstance(policy, str) else policy
        if not (isinstance(policy, type) and issubclass(policy, ActorCriticPolicy)):
            raise TypeError(f"policy is {policy!r}; expected a name such as 'MlpLstmPolicy', or a policy's class")
        if policy._family != (family := self._policy_base._family):
            raise TypeError(
                f"{policy.__name__} is one of {policy._family}.policies, and {type(self).__name__} takes those of "
                f"{family}.policies; import it from there, or pass its name"
            )
        if not issubclass(policy, FeedForwardPolicy | LstmPolicy | TowerPolicy):
            raise NotImplementedError(f"{policy.__name__} describes no network: {POLICY_ADVICE}")
        self.policy = policy
        self._stateless_calls = 0
        super().__init__(env)

    def set_env(self, env: Any) -> None:
        super().set_env(env)
        if "policy_pi" in vars(self):
            self.policy_pi.n_env = self.policy_pi.n_batch = self.n_envs

    def _without_ignored_keys(self, space: Space) -> Any:
        """A policy's class may ignore entries too."""
        observation_space = super()._without_ignored_keys(space)
        if "policy_pi" not in vars(self):
            return observation_space
        if not self._bound.network.architecture.format_2_inputs:
            observation_space = ignoring_any(observation_space, self.policy_pi.ignored_keys)
        leaves_of(observation_space)
        return observation_space

    def _takes(self, observation_space: Space) -> bool:
        """A VecNormalize makes a space of integers one of floats, and the model can do that itself."""
        if super()._takes(observation_space):
            return True
        if "policy_pi" not in vars(self):
            return False
        normalized = self._bound.transform.normalization.observations
        given, own = (
            {leaf.name: leaf.space for leaf in leaves_of(x)} for x in (observation_space, self.observation_space)
        )
        return given.keys() == own.keys() and all(
            _same_space(space, own[name], may_be_narrower=True)
            or (bool(normalized) and _is_integer_box(space) and space.shape == own[name].shape)
            for name, space in given.items()
        )

    @property
    def takes_previous_reward(self) -> bool:
        """Whether `predict` and the actor need `previous_reward=`."""
        return self._bound.network.architecture.previous_reward

    @property
    def initial_state(self) -> np.ndarray | None:
        """Empty memory for the model's environments; None for a feed-forward policy."""
        return self._policy.initial_state_for(self.n_envs)

    def step(
        self,
        obs: Any,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = False,
        **options: Any,
    ) -> Any:
        """The policy's `step`: unclipped actions, values, the next state, and negative log-probabilities."""
        return self._policy.step(obs, state, mask, deterministic=deterministic, **options)

    def proba_step(
        self, obs: Any, state: np.ndarray | None = None, mask: ArrayLike | None = None, **options: Any
    ) -> Any:
        """The parameters of the action distribution for a batch of observations, as the policy's `proba_step`."""
        return self._policy.proba_step(obs, state, mask, **options)

    def value(
        self, obs: Any, state: np.ndarray | None = None, mask: ArrayLike | None = None, **options: Any
    ) -> np.ndarray:
        """The critic's values [N] for a batch of observations, in the units of the training rewards."""
        return self._policy.value(obs, state, mask, **options)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        mask: Any = None,
        deterministic: bool = False,
        *,
        action_masks: Any = None,
        previous_reward: Any = None,
    ) -> tuple[Any, np.ndarray | None]:
        """Choose the action for one observation, or the actions for a batch of any size N.

        Args:
            observation: An element of the observation space, or a batch [N, ...] of them. After training under a
                VecNormalize, it is what that wrapper returns.
            state: The state [N, state size] that the previous call returned; None for empty memory.
            mask: [N]: True where the observation starts an episode, which clears that row's memory.
            deterministic: Take the likeliest action, instead of sampling one.
            action_masks: [N, actions]: True for each legal action; or "all". A model whose training was limited by
                masks needs this, unless the observation has an "action_mask".
            previous_reward: [N]: for a policy that takes it, the previous step's reward, as a VecNormalize scales it.

        Returns:
            The action, or the actions [N, ...]; and the next state, which is None for a policy without memory.

        Raises:
            ValueError: If an argument has the wrong shape, a NaN reaches the policy's output, or needed masks are
                missing.
        """
        self._note_state(state, mask)
        arrays, batched, action_masks = self._rows_and_masks(observation, action_masks)
        policy = self._policy
        if action_masks is None and policy.bound_network.transform.needs_masks:
            raise ValueError(
                "action masks limited this model's training, so nothing has taught it to avoid illegal actions; pass "
                f"the environment's as action_masks=, or action_masks={ALL_LEGAL!r} if all are legal now"
            )
        if isinstance(action_masks, str) and action_masks == ALL_LEGAL:
            action_masks = None
        if _is_inherited(policy.step, ActorCriticPolicy.step) and _is_inherited(self.step, ActorCriticRLModel.step):
            decision = policy._decide_rows(arrays, state, mask, action_masks, not deterministic, previous_reward)
            if isnan(np.vdot(decision.head, decision.head)):  # the first of NaN logits would pass for a choice
                raise ValueError(_cause_of_nan(arrays if state is None else {**arrays, "state": state}))
            actions = policy.bound_network.network.distribution.to_space(decision.actions)
            state = decision.state
            state = state if state.shape[1] else None
        else:
            batch, rows = self._nested(arrays)
            options = _given(action_masks=action_masks, previous_reward=previous_reward)
            actions, _, state, _ = self.step(batch, *policy._memory(state, mask, rows), deterministic, **options)
        actions = clipped(self.action_space, np.asarray(actions))
        return actions if batched else actions[0], state

    def action_probability(
        self,
        observation: Any,
        state: Any = None,
        mask: Any = None,
        actions: Any = None,
        logp: bool = False,
        *,
        action_masks: Any = None,
        previous_reward: Any = None,
    ) -> Any:
        """The action distribution, or the probability of given actions. Other arguments are those of `predict`.

        Args:
            actions: One action, or one for each observation.
            logp: With `actions`, return logarithms.

        Returns:
            Without `actions`, the distribution as `proba_step` gives it. With them, their probabilities or densities,
            [N, 1]. A single observation gives no batch axis.
        """
        arrays, batched, action_masks = self._rows_and_masks(observation, action_masks)
        batch, rows = self._nested(arrays)
        arguments = (batch, *self._policy._memory(state, mask, rows))
        if actions is None:
            result = self.proba_step(*arguments, **_given(action_masks=action_masks, previous_reward=previous_reward))
            if batched:
                return result
            return [part[0] for part in result] if isinstance(result, list) else result[0]
        distribution = self._bound.network.distribution
        taken = distribution.from_space(actions)
        head = self._policy._decide(*arguments, action_masks, False, previous_reward).head
        if len(taken) not in (1, rows):
            raise ValueError(f"got {len(taken)} actions; expected one for each of the {rows} observations")
        result = distribution.log_probability(numpy_ops, head, taken)[:, None]
        result = result if logp else np.exp(result)
        return result if batched else result[0]

    def actor(self, deterministic: bool = True, *, normalize: bool = True) -> Actor:
        """Make an `Actor`: a callable from observations to actions that keeps its own state.

        Args:
            deterministic: Take the likeliest actions, instead of sampling.
            normalize: Take raw observations, and apply the VecNormalize that the model was trained with.

        Raises:
            ValueError: With `normalize`, if another wrapper changed that VecNormalize's output in training.
        """
        if checks.flag("normalize", normalize):
            self._bound.transform.repeatable_normalization()
        return Actor(self, checks.flag("deterministic", deterministic), normalize)

    def get_parameters(self) -> Parameters:
        """Copies of all weights and running statistics, under upstream's names."""
        bound = self._bound
        parameters = Parameters(
            (entry.name, bound.weights[entry.name].copy()) for entry in bound.network.layout.entries
        )
        parameters.update(bound.transform.offsets_as_parameters())
        parameters.inputs = inputs_of(bound)
        return parameters

    def get_parameter_list(self) -> list[str]:
        """The parameters' names, each of which also has a `name` and a `shape`."""
        return [_Parameter.of(name, array.shape) for name, array in self.get_parameters().items()]

    @property
    def params(self) -> list[str]:
        """As `get_parameter_list`, unless a script has stored something of its own here."""
        return vars(self)["params"] if "params" in vars(self) else self.get_parameter_list()

    @params.setter
    def params(self, value: Any) -> None:
        vars(self)["params"] = value

    @property
    def _policy(self) -> ActorCriticPolicy:
        if "policy_pi" not in vars(self):
            raise RuntimeError("the model has no network yet; give it an environment, and call setup_model()")
        return self.policy_pi

    @property
    def _bound(self) -> BoundNetwork:
        return self._policy.bound_network

    def _rows_and_masks(
        self, observation: Any, action_masks: Any, is_raw: bool = False
    ) -> tuple[dict[str, np.ndarray], bool, Any]:
        """A checked batch, whether it came as one, and the masks: those given, or else the observation's own."""
        if not isinstance(observation, Mapping) or observation.get(ACTION_MASK) is None:
            return *self._as_rows(observation), action_masks
        is_dict = (
            isinstance(self.observation_space, spaces.Dict) and self.observation_space.keys() <= observation.keys()
        )
        arrays, batched = self._as_rows(observation if is_dict else unmasked(observation)[0])
        is_input = ACTION_MASK in getattr(self.observation_space, "spaces", ())
        is_read = self._bound.transform.reads_masks or not is_input or (is_raw and self._bound.transform.needs_masks)
        if action_masks is None and is_read and self._bound.network.distribution.mask_size:
            action_masks = masks_in(observation, len(next(iter(arrays.values()))), self.action_space)
        return arrays, batched, action_masks

    def _nested(self, arrays: dict[str, np.ndarray]) -> tuple[Any, int]:
        """A batch with the nesting of the observation space, and its size."""
        return unflatten(self.observation_space, arrays), len(next(iter(arrays.values())))

    def _as_rows(self, observation: Any) -> tuple[dict[str, np.ndarray], bool]:
        if is_reset_pair(observation, self.observation_space):
            raise ValueError(
                "got the pair (observation, info) that reset() returns; expected the observation alone: "
                "observation, info = env.reset()"
            )
        return self._bound.network.rows_of(observation)

    def _note_state(self, state: Any, mask: Any) -> None:
        if not self.policy.recurrent or self._stateless_calls >= _STATELESS_CALLS_BEFORE_WARNING:
            return
        self._stateless_calls = self._stateless_calls + 1 if state is None and not np.all(mask) else 0
        if self._stateless_calls == _STATELESS_CALLS_BEFORE_WARNING:
            warnings.warn(
                "predict is being called again and again with no state, so this recurrent policy has no memory; "
                "write action, state = model.predict(obs, state, mask=[done]), or use model.actor()",
                stacklevel=3,
            )


class OffPolicyRLModel(ActorCriticRLModel):
    """The type of DQN, SAC, TD3 and DDPG."""
