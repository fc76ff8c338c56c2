"""Upstream's base classes of models. A model is a thin face over a config and a trainer."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike
from typing_extensions import Self

from .._engine import checks
from .._engine.aliases import Action, Agent, Env, GivenArguments, Observation
from .._engine.checkpoint.model_files import Saved, write_model
from .._engine.config.config import Config
from .._engine.imitation import offline, pretraining
from .._engine.imitation.distillation import Distillation
from .._engine.imitation.episodes import Dataset
from .._engine.network.bound import inputs_of
from .._engine.off_policy.trainer import OffPolicyTrainer
from .._engine.on_policy.trainer import OnPolicyTrainer
from .._engine.storage.reading import PathOrFile
from .._engine.trainer.lesson import Lesson
from .._engine.trainer.options import LearnOptions
from .._engine.trainer.trainer import Trainer
from .._engine.trainer.transfer import Arrays
from .._engine.training import loop
from .._engine.training.rollouts import Rollouts
from .._engine.unsupported import GRAPH_ADVICE, RUNNER_ADVICE, UnsupportedAttribute, missing_names
from . import _acting, _adopting, _copying, _loading, _making, _recommending, _signatures
from ._callback_hooks import CallbackHooks
from ._conventions import MPI_CONVENTIONS, Conventions, replay_conventions
from ._parameters import ParameterName, Parameters
from .actor import Actor
from .buffers import ReplayBuffer
from .callbacks import Callbacks
from .policies import ActionMasks, ActorCriticPolicy, Probabilities, StepOutput
from .vec_env import VecNormalize, unwrap_vec_normalize

__all__ = ["ActorCriticRLModel", "BaseRLModel", "OffPolicyRLModel"]

__getattr__ = missing_names(__name__)

_STATELESS_CALLS_BEFORE_WARNING = 5


class BaseRLModel:
    """What every model can do: learn, act, and be saved.

    Each setting of its constructor is an attribute of the same name, which a callback may change between iterations.
    An algorithm's class names its `config_class` and its `policy_base`, and gets everything else from here.

    Attributes:
        ep_info_buf: The return "r" and the length "l" of the last 100 episodes of training, on all ranks.
    """

    config_class: ClassVar[type[Config]]
    policy_base: ClassVar[type[ActorCriticPolicy]] = ActorCriticPolicy
    trainer_class: ClassVar[type[Trainer]]
    positional_settings: ClassVar[str] = ""  # the names of those that need no keyword, in order, with spaces between
    _name: ClassVar[str]  # of the algorithm, which a user's subclass keeps
    _conventions: ClassVar[Conventions] = MPI_CONVENTIONS
    _requires_vec_env: ClassVar[bool] = False
    _choices: _recommending.Choices | None = None  # if `recommended` made it

    sess = UnsupportedAttribute("sess", GRAPH_ADVICE)
    graph = UnsupportedAttribute("graph", GRAPH_ADVICE)
    runner = UnsupportedAttribute("runner", RUNNER_ADVICE)

    if TYPE_CHECKING:  # the settings

        def __init__(self, policy: str | type, env: Env, *args: object, **settings: object) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: object) -> None: ...

    def __init_subclass__(cls, **options: object) -> None:
        """Derive an algorithm's constructor, attributes and docstring from its config."""
        super().__init_subclass__(**options)
        if "config_class" not in vars(cls):
            return
        cls._name = cls.__name__
        derived: dict[str, object] = {name: _signatures.SettingAttribute(name) for name in cls.config_class.settings()}
        if "__init__" not in vars(cls):
            derived["__init__"] = _signatures.constructor(cls.config_class, cls.positional_settings)
        if "learn" not in vars(cls):
            defaults = {"log_interval": cls._conventions.log_interval, "tb_log_name": cls._name}
            derived["learn"] = _signatures.with_defaults(BaseRLModel.learn, **defaults)
        for name, member in derived.items():
            setattr(cls, name, member)
        cls.__doc__ = _signatures.documented(cls, cls.config_class)

    def _start(self, policy: str | type, env: Env, _init_setup_model: bool = True, **settings: Any) -> None:
        settings["policy"] = _making.policy_class(policy, self.policy_base, type(self).__name__)
        self._trainer = self.trainer_class(self._name, self.config_class(**settings))
        self._stateless_calls = 0
        if isinstance(env, Dataset):
            self._trainer.take_spaces(*env._episodes().spaces())
            env = None
        self.set_env(env)
        self.policy_kwargs: Any = _making.with_critic_only(self._trainer.config.policy_kwargs, self.env)
        if _init_setup_model:
            self.setup_model()

    @classmethod
    def recommended(cls, env: Env, *, n_envs: int | None = None, **overrides: object) -> Self:
        """The model that we advise for a task that needs memory. It first plays a few episodes at random. Collective.

        It prints what it chose, unless you pass `verbose=0`.

        Args:
            env: An id or a factory, of which it makes as many as it likes, or ready environments; or a
                `gail.ExpertDataset` that knows its spaces, for a model with no environment yet.
            n_envs: How many to make on each rank, in place of its own choice.
            overrides: Constructor arguments that replace its own. `policy_kwargs` replace its own key by key.

        Raises:
            TypeError: If a part of the observation can vary, and is not an array. `ignore_keys` leaves such a part out.
        """
        choices, envs = _recommending.choose(cls.config_class, env, n_envs, overrides)
        model = cls(env=envs, **choices.arguments())
        model._choices = choices.as_made(model._trainer)
        return model

    def setup_model(self) -> None:
        """Build the network, with new weights."""
        self._trainer.setup()

    def set_random_seed(self, seed: int | None) -> None:
        """Seed the model, its environments and the global generators. Each rank gets streams of its own."""
        if seed is not None:
            self._trainer.set_seed(seed)

    # The environment

    @property
    def env(self) -> Env:
        """As `get_env`. Assigning to it calls `set_env`."""
        return self._trainer.env

    @env.setter
    def env(self, env: Env) -> None:
        if "_trainer" in vars(self):  # until then, the constructor has yet to set it
            self.set_env(env)

    def get_env(self) -> Env:
        """The environment. An id, a function or a list has become a DummyVecEnv, as has PPO2's single environment."""
        return self._trainer.env

    def get_vec_normalize_env(self) -> VecNormalize | None:
        """The outermost VecNormalize around the model's environment, or None."""
        return unwrap_vec_normalize(self._trainer.env)

    def set_env(self, env: Env) -> None:
        """Train on `env` from now on. The number of environments may differ from before.

        Raises:
            ValueError: If its spaces are not the model's.
        """
        self.ep_info_buf: deque[dict[str, float]] = deque(maxlen=100)
        if env is None:
            self._trainer.set_env(None, None)
        else:
            self._trainer.set_env(*_making.environments(env, self._requires_vec_env))

    observation_space = _signatures.TrainerAttribute[Space]()
    """The observation space, without the entries that the policy ignores."""
    action_space = _signatures.TrainerAttribute[Space]()
    """The action space."""
    n_envs = _signatures.TrainerAttribute[int]()
    """The number of environments that this rank steps."""

    # Learning

    def learn(
        self,
        total_timesteps: float,
        callback: Callbacks = None,
        log_interval: int = 100,
        tb_log_name: str = "run",
        reset_num_timesteps: bool = True,
        *,
        seed: int | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_interval: float = 60.0,
        progress_bar: bool = False,
        stall_timeout: float | None = None,
    ) -> Self:
        """Train. Under `mpirun`, every rank must call it.

        Args:
            total_timesteps: Steps of all environments of all ranks, rounded up to whole rollouts. PPO2 and A2C round
                down, and the off-policy algorithms shorten their last rollout.
            callback: A `BaseCallback`, a function of `(locals, globals)`, or a list of those.
            log_interval: One iteration in this many is logged; with DQN, SAC and TD3, one episode. PPO1, TRPO and GAIL
                log all, as upstream's do.
            tb_log_name: The run's name in `tensorboard_log`; by default the algorithm's.
            reset_num_timesteps: If False, `num_timesteps` and the TensorBoard run go on from the last call.
            seed: Calls `set_random_seed` first.
            checkpoint_dir: Resume from this folder, and write to it periodically and on SIGTERM or Ctrl-C.
            checkpoint_interval: Seconds between checkpoints.
            progress_bar: Show the return and the time left.
            stall_timeout: End the job with a `StallError` if an environment takes this many seconds to answer.

        Returns:
            The model itself.

        Raises:
            ValueError: If a setting is wrong, or the model has no environment. Nothing has changed then.
            NonFiniteError: If a NaN or an infinity turns up. The weights are those of the last whole iteration.
            CheckpointError: If `checkpoint_dir` belongs to another run, or cannot be written.
            RankMismatchError: If the ranks do not train the same model in the same way.
        """
        options = LearnOptions(
            total_timesteps=total_timesteps,
            log_interval=log_interval or 1,
            tb_log_name=tb_log_name,
            reset_num_timesteps=reset_num_timesteps,
            checkpoint_dir=checkpoint_dir,
            checkpoint_interval=checkpoint_interval,
            progress_bar=progress_bar,
            stall_timeout=stall_timeout,
        )
        with _adopting.checkpoints_choices(self, checkpoint_dir):
            self._train(Rollouts(self._trainer), options, self._conventions, callback, seed)
        return self

    def _train(
        self, lesson: Lesson, options: LearnOptions, conventions: Conventions, callback: Callbacks, seed: int | None
    ) -> None:
        loop.check_ready(lesson, options, conventions)
        hooks = self._hooks(callback)
        self.set_random_seed(seed)
        loop.train(lesson, options, conventions, hooks)

    def _train_as_learn_does(
        self,
        make_lesson: Callable[[Any], Lesson],
        total_timesteps: float,
        callback: Callbacks,
        *,
        seed: int | None = None,
        **given: Any,
    ) -> None:
        """For the methods that take `learn`'s further arguments by keyword."""
        given.setdefault("tb_log_name", self._name)
        options = LearnOptions(total_timesteps=total_timesteps, **given)
        conventions = replace(self._conventions, log_unit="iterations", rounds_down=False, shortens_last_rollout=True)
        with _adopting.checkpoints_choices(self, options.checkpoint_dir):
            self._train(make_lesson(self._trainer), options, conventions, callback, seed)

    def _hooks(self, callback: Callbacks) -> CallbackHooks:
        return CallbackHooks(self, self._conventions, callback)

    def pretrain(
        self,
        dataset: Dataset,
        n_epochs: int | None = None,
        learning_rate: float | None = None,
        adam_epsilon: float = 1e-8,
        val_interval: int | None = None,
    ) -> Self:
        """Imitate an expert by behaviour cloning. Under `mpirun`, every rank must call it.

        Where the data has rewards, the critic is fitted too, and an off-policy model keeps the episodes in its replay
        buffer. `learn` then starts gently.

        Args:
            dataset: A `gail.ExpertDataset`. A policy with memory learns from its sequences.
            n_epochs: The number of passes over the data: 10, or with memory enough for 3,000 gradient steps.
            learning_rate: Adam's learning rate: 0.0001, or with memory 0.001.
            adam_epsilon: Adam's ε.
            val_interval: The number of epochs between two printed validation losses; a tenth of all by default.

        Returns:
            The model itself.

        Raises:
            ValueError: If the data does not fit the model's spaces.
            NonFiniteError: If a loss is not finite. No weights have changed then.
        """
        options = pretraining.PretrainOptions(
            n_epochs=n_epochs, learning_rate=learning_rate, adam_epsilon=adam_epsilon, val_interval=val_interval
        )
        pretraining.pretrain(self._trainer, dataset, options)
        return self

    def distill(
        self,
        teacher: Agent,
        total_timesteps: float,
        callback: Callbacks = None,
        *,
        teacher_key: str | None = None,
        learning_rate: float = 1e-3,
        **options: Any,
    ) -> Self:
        """Act in the environment, and learn what a teacher would have done (DAgger). `learn` can follow.

        Under `mpirun`, every rank must call it.

        Args:
            teacher: A model, which takes its own entries of a Dict observation; or a function from one environment's
                raw observation to an action. Such a function keeps no state, since it serves all environments.
            total_timesteps: Steps of all environments of all ranks.
            callback: As for `learn`.
            teacher_key: The one entry of a Dict observation that the teacher is shown, if it takes a plain array.
            learning_rate: The first learning rate. It falls to 0.
            options: The further arguments of `learn`, such as `checkpoint_dir`. `log_interval` counts rollouts.

        Returns:
            The model itself.

        Raises:
            ValueError: If the teacher's spaces do not fit the environment, or if it chooses an illegal action.
        """
        lesson = partial(Distillation, teacher=teacher, teacher_key=teacher_key, learning_rate=learning_rate)
        self._train_as_learn_does(lesson, total_timesteps, callback, **options)
        return self

    @property
    def rank(self) -> int:
        """This process's rank among those that train the model. Asking never waits for another rank."""
        return self._trainer.rank

    @property
    def num_timesteps(self) -> int:
        """The number of steps taken, over all environments and ranks."""
        return self._trainer.state.num_timesteps

    @num_timesteps.setter
    def num_timesteps(self, steps: int) -> None:
        if "_trainer" in vars(self):
            self._trainer.state.num_timesteps = steps

    @_signatures.overwritable
    def n_batch(self) -> int:
        """The number of steps that one rank takes in a rollout."""
        return self.n_envs * self._trainer.config.checked.horizon

    @property
    def episode_reward(self) -> np.ndarray:
        """[n_envs]: what each of this rank's environments has earned so far in its present episode of training."""
        collector = self._trainer.collector
        return np.zeros(self.n_envs) if collector is None else np.array(collector.episode_statistics.returns)

    # Acting

    @property
    def policy_pi(self) -> ActorCriticPolicy:
        """The policy itself, with `step`, `proba_step` and `value`. `policy` is its class."""
        if self._trainer.policy is None:
            raise _NoNetwork("the model has no network yet; give it an environment, and call setup_model()")
        return cast(ActorCriticPolicy, self._trainer.policy)

    @property
    def takes_previous_reward(self) -> bool:
        """Whether `predict` and the actor need `previous_reward=`."""
        return self._trainer.bound.network.architecture.previous_reward

    @property
    def initial_state(self) -> np.ndarray | None:
        """Empty memory, [n_envs, state size]; None for a policy without memory."""
        return self.policy_pi.initial_state_for(self.n_envs)

    def predict(
        self,
        observation: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = False,
        *,
        action_masks: ActionMasks | None = None,
        previous_reward: ArrayLike | None = None,
    ) -> tuple[Action, np.ndarray | None]:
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
        policy = self.policy_pi
        if policy.recurrent:
            self._note_state(state, mask)
        is_overridden = policy._overrides_step or getattr(self.step, "__func__", None) is not BaseRLModel.step
        query = _acting.query_of(policy, observation, action_masks)
        own_step = self.step if is_overridden else None
        return _acting.predict(policy, own_step, query, state, mask, deterministic, previous_reward)

    def _note_state(self, state: np.ndarray | None, mask: ArrayLike | None) -> None:
        if self._stateless_calls >= _STATELESS_CALLS_BEFORE_WARNING:
            return
        is_stateless = state is None and (mask is None or not np.all(mask))
        self._stateless_calls = self._stateless_calls + 1 if is_stateless else 0
        if self._stateless_calls == _STATELESS_CALLS_BEFORE_WARNING:
            warnings.warn(
                "predict is being called again and again with no state, so this recurrent policy has no memory; "
                "write action, state = model.predict(obs, state, mask=[done]), or use model.actor()",
                stacklevel=3,
            )

    def action_probability(
        self,
        observation: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        actions: ArrayLike | None = None,
        logp: bool = False,
        *,
        action_masks: ActionMasks | None = None,
        previous_reward: ArrayLike | None = None,
    ) -> Probabilities | None:
        """The action distribution, or the probability of given actions. Other arguments are those of `predict`.

        Args:
            actions: One action, or one for each observation.
            logp: With `actions`, return logarithms.

        Returns:
            Without `actions`, the distribution as `proba_step` gives it. With them, their probabilities or densities,
            [N, 1]. A single observation gives no batch axis.
        """
        policy = self.policy_pi
        query = _acting.query_of(policy, observation, action_masks)
        if actions is None:
            return _acting.distribution(policy, self.proba_step, query, state, mask, previous_reward)
        log_probability = _acting.log_probability(policy, query, state, mask, actions, previous_reward)
        return log_probability if logp else np.exp(log_probability)

    def step(
        self,
        obs: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = False,
        **options: Any,
    ) -> StepOutput:
        """The policy's `step`: unclipped actions, values, the next state, and negative log-probabilities."""
        return self.policy_pi.step(obs, state, mask, deterministic=deterministic, **options)

    def proba_step(
        self, obs: Observation, state: np.ndarray | None = None, mask: ArrayLike | None = None, **options: Any
    ) -> Probabilities:
        """The parameters of the action distribution for a batch of observations, as the policy's `proba_step`."""
        return self.policy_pi.proba_step(obs, state, mask, **options)

    def value(
        self, obs: Observation, state: np.ndarray | None = None, mask: ArrayLike | None = None, **options: Any
    ) -> np.ndarray:
        """The critic's values [N] for a batch of observations, in the units of the training rewards."""
        return self.policy_pi.value(obs, state, mask, **options)

    def actor(self, deterministic: bool = True, *, normalize: bool = True) -> Actor:
        """Make an `Actor`: a callable from observations to actions that keeps its own state.

        Args:
            deterministic: Take the likeliest actions, instead of sampling.
            normalize: Take raw observations, and apply the VecNormalize that the model was trained with.

        Raises:
            ValueError: With `normalize`, if another wrapper changed that VecNormalize's output in training.
        """
        if checks.flag("normalize", normalize):
            self._trainer.bound.transform.repeatable_normalization()
        return Actor(self, checks.flag("deterministic", deterministic), normalize)

    # Parameters and files

    def get_parameters(self) -> Parameters:
        """Copies of all weights and running statistics, in a dict under upstream's names."""
        bound = self._trainer.bound
        parameters = Parameters((name, array.copy()) for name, array in self._trainer.parameters().items())
        parameters.update(bound.transform.offsets_as_parameters())
        parameters.inputs = inputs_of(bound)
        return parameters

    def get_parameter_list(self) -> list[str]:
        """The parameters' names, each of which also has a `name` and a `shape`."""
        return [ParameterName.of(name, array.shape) for name, array in self.get_parameters().items()]

    @_signatures.overwritable
    def params(self) -> list[str]:
        """As `get_parameter_list`."""
        return self.get_parameter_list()

    def load_parameters(self, load_path_or_dict: PathOrFile | Arrays, exact_match: bool = True) -> None:
        """Replace the parameters. If any of them does not fit, none is changed.

        Args:
            load_path_or_dict: A saved model, a dict of arrays by name, or a list of them in upstream's order.
            exact_match: If False, parameters that are not given stay as they are.

        Raises:
            ValueError: If a parameter is unknown, missing, of another shape, or not finite.
        """
        _loading.load_parameters(self._trainer, load_path_or_dict, exact_match)

    def save(self, save_path: PathOrFile, cloudpickle: bool = False) -> None:
        """Write the model, atomically. A replay buffer is left out.

        Args:
            save_path: A path, or a binary file. A path with no suffix gets ".zip".
            cloudpickle: Makes that suffix ".pkl". The format is the same either way.
        """
        if isinstance(save_path, str | os.PathLike) and not os.path.splitext(save_path)[1]:
            save_path = os.fspath(save_path) + (".pkl" if cloudpickle else ".zip")
        write_model(self._trainer, save_path)

    @classmethod
    def load(
        cls,
        load_path: PathOrFile,
        env: Env = None,
        custom_objects: GivenArguments | None = None,
        *,
        allow_pickle: bool = False,
        **kwargs: object,
    ) -> Self:
        """A new model from a file of ours or of Stable Baselines 2.

        It touches neither the environment nor a global random generator: scripts load opponents inside `reset`.

        Args:
            load_path: A path, with or without its suffix, or a binary file.
            env: Needed only to train further.
            custom_objects: Values, by name, to use in place of those in the file.
            allow_pickle: Run the pickles of a user's own classes and functions in one of our files. Only for files
                that you trust. The pickled code in upstream's files never runs.
            kwargs: Constructor arguments to change, `policy` among them.

        Raises:
            UnreadableFileError: If the file is damaged, or holds a model that this class cannot be.
        """
        model = _loading.load(cls, load_path, custom_objects or {}, kwargs, allow_pickle)
        model.set_env(env)
        return model

    if not TYPE_CHECKING:
        load = _loading.LoadMethod(load.__func__)

    @classmethod
    def _attached_settings(cls, saved: Saved, given: Mapping[str, object]) -> dict[str, object]:
        """Those that a file holds beside its settings, as GAIL's does its expert."""
        return {}

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        action_masks: bool | None = None,
        probabilities: bool = False,
        value: bool = False,
        normalize: bool = True,
    ) -> Path:
        """Write one deterministic step, (observation, state, episode start) → (action, state), for another runtime.

        Args:
            path: The file, or a SavedModel's folder.
            format: "saved_model", "tflite" or "onnx"; by default what the suffix says.
            action_masks: Give the step an input for action masks. By default it has one if masks limited the training
                and the observation has no "action_mask". False says that all actions will be legal.
            probabilities: Also give each action's probability; for a Box, the mean and the standard deviation.
            value: Also give the critic's value. The step then takes the entries that only the critic sees, too.
            normalize: Take raw observations, and apply the VecNormalize that the model was trained with.

        Returns:
            The path that was written.
        """
        from .._engine.export import export

        return export(
            self._trainer.bound,
            path,
            format=format,
            action_masks=action_masks,
            probabilities=probabilities,
            value=value,
            normalize=normalize,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _copying.reduced(self)

    def __setstate__(self, settings: Mapping[str, object]) -> None:
        for name, value in settings.items():
            setattr(self, name, value)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return _copying.deep_copy(self, memo)


class _NoNetwork(AttributeError, RuntimeError):
    """To `hasattr`, a model without a network has no `policy_pi`."""


class ActorCriticRLModel(BaseRLModel):
    """The base of the on-policy algorithms, and through `OffPolicyRLModel` of the others."""

    trainer_class: ClassVar[type[Trainer]] = OnPolicyTrainer


class OffPolicyRLModel(ActorCriticRLModel):
    """The base of the algorithms that have a replay buffer."""

    trainer_class: ClassVar[type[Trainer]] = OffPolicyTrainer
    _conventions: ClassVar = replay_conventions(log_interval=4)
    _trainer: OffPolicyTrainer

    @property
    def replay_buffer(self) -> ReplayBuffer:
        """This rank's buffer, which lasts from one call of `learn` to the next. Setting it also sets `buffer_size`."""
        return self._replay_buffer()

    @replay_buffer.setter
    def replay_buffer(self, buffer: ReplayBuffer) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise TypeError(f"replay_buffer is {buffer!r}; expected a common.buffers.ReplayBuffer")
        self._trainer.set_replay(buffer._storage_for(self._trainer.bound.network, self._trainer.new_replay))

    def _replay_buffer(self) -> ReplayBuffer:
        return ReplayBuffer._of(self._trainer.current_replay(), self._trainer.bound.network)

    def is_using_her(self) -> bool:
        """Whether it replays with hindsight."""
        return self._trainer.config.goal_selection_strategy is not None

    def replay_buffer_add(
        self, obs_t: Observation, action: Action, reward: float, obs_tp1: Observation, done: bool, info: object = None
    ) -> None:
        """Upstream's name for `replay_buffer.add`. The `info` is not kept."""
        self.replay_buffer.add(obs_t, action, reward, obs_tp1, done)

    def add_to_replay_buffer(self, dataset: Dataset) -> None:
        """Add a `gail.ExpertDataset`'s whole episodes, with their rewards. Under `mpirun`, every rank must call it.

        `buffer_size` grows if they need more room. A dataset that the buffer holds already is not added again.

        Raises:
            ValueError: If the data does not fit the model's spaces, or has no rewards. Nothing has changed then.
        """
        offline.add_logs(self._trainer, dataset)

    def learn_offline(self, gradient_steps: int, callback: Callbacks = None, **options: Any) -> Self:
        """Learn from the replay buffer alone, while a guard keeps the policy near its actions. `learn` can follow.

        Under `mpirun`, every rank must call it.

        Args:
            gradient_steps: How many to take. Each counts as one of `num_timesteps`.
            callback: As for `learn`. It is called for each gradient step.
            options: The further arguments of `learn`, such as `checkpoint_dir`. A row of the log has 1,000 steps.

        Returns:
            The model itself.

        Raises:
            ValueError: If the buffer is empty.
        """
        self._train_as_learn_does(offline.Offline, gradient_steps, callback, **options)
        return self

    def save_replay_buffer(self, path: str | os.PathLike[str]) -> None:
        """Write this rank's buffer to `path`, atomically. Ranks from 1 on put their number before the suffix."""
        self._trainer.save_replay(path)

    def load_replay_buffer(self, path: str | os.PathLike[str]) -> None:
        """Replace this rank's buffer. A rank without a file takes rank 0's; a smaller buffer takes the newest steps.

        Raises:
            UnreadableFileError: If the file is damaged, or holds steps of other spaces.
        """
        self._trainer.load_replay(path)

    def predict(
        self,
        observation: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = True,
        **options: Any,
    ) -> tuple[Action, np.ndarray | None]:
        """As `BaseRLModel.predict`, but deterministic by default."""
        return super().predict(observation, state, mask, deterministic, **options)
