"""From a model's file, ours or upstream's, to a model."""

import copy
import itertools
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._compat import off_policy_parameters, upstream_settings
from .._compat.reading import read_model
from .._engine import checks
from .._engine.checkpoint import model_files, policy_check
from .._engine.checkpoint.model_files import SPACES, Saved, blaming
from .._engine.config import saved_code
from .._engine.envs.gym_compat import convert_space
from .._engine.network.architecture import NetworkOptions
from .._engine.network.transform import OFFSETS
from .._engine.off_policy.trainer import OffPolicyTrainer
from .._engine.seeds import Purpose, stream
from .._engine.storage.errors import UnreadableFileError
from .._engine.storage.reading import PathOrFile
from .._engine.trainer.trainer import Trainer
from .._engine.trainer.transfer import NORMALIZERS, Arrays
from ._parameters import Parameters

Model = Any  # a `BaseRLModel`, or its class; that module imports this one
Values = Mapping[str, Any]  # of settings, by name

# Their policies are those of other algorithms, but settings of the same name, such as learning_rate, mean other things.
_UNLIKE_OTHERS = {"ACER", "ACKTR"}
_OF_THE_NETWORK = {"policy", "policy_kwargs", "gamma", "reward_streams", "verbose", "seed", *NORMALIZERS}

_loads = itertools.count()


class LoadMethod:
    """A class method that notices when it is called on an instance, which it leaves as it was."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._method = classmethod(function)

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        load = self._method.__get__(None, owner)

        def load_on_instance(*args: object, **kwargs: object) -> Any:
            warnings.warn(
                f"load returns a new model, and leaves this one as it is; write model = {owner.__name__}.load(path), "
                "or model.load_parameters(path)",
                stacklevel=2,
            )
            return load(*args, **kwargs)

        return load if instance is None else load_on_instance


def load(model_class: Model, path: PathOrFile, custom_objects: Values, changes: Values, allow_pickle: bool) -> Model:
    if not isinstance(custom_objects, Mapping):
        raise TypeError(f"custom_objects is {custom_objects!r}; expected a dict, such as dict(learning_rate=1e-4)")
    saved = read_model(path)
    known = [*model_class.config_class.settings(), *SPACES, "n_envs"]
    for name in changes.keys() - set(known):
        raise checks.unknown(f"argument of {model_class._name}.load", name, known)
    given = {name: value for name, value in custom_objects.items() if name in known} | dict(changes)
    model = _rebuilt(model_class, saved, given, custom_objects, allow_pickle)
    _check_acts_alike(model, saved, given)
    for missing in saved_code.missing_in(model._trainer.config.saved()):
        warnings.warn(f"{missing.advice}. Until then the model can act, but not learn", stacklevel=3)
    if "peers" in known and "peers" not in given and saved.tree.get("peers"):
        # What was given stands in for a peer's code, but leaves its other settings alone.
        peers = [model_files.from_tree(tree, f"a peer in {saved.name}") for tree in saved.tree["peers"]]
        model.peers = [_rebuilt(model_class, peer, {}, {**custom_objects, **changes}, allow_pickle) for peer in peers]
    return model


def load_parameters(trainer: Trainer, source: PathOrFile | Arrays, exact_match: bool) -> None:
    given: Arrays
    if isinstance(source, Mapping | list):
        given = source
        inputs = source.inputs if isinstance(source, Parameters) else None
        is_whole = exact_match
    else:
        saved = read_model(source)
        given = saved.parameters
        inputs = saved.inputs
        is_whole = True
    offsets = {}
    if isinstance(given, Mapping):
        offsets = {name: np.asarray(value) for name, value in given.items() if str(name).startswith(OFFSETS)}
        given = {name: value for name, value in given.items() if name not in offsets}
    options = trainer.options if inputs is None else trainer.options_for(inputs)
    _take_parameters(trainer, given, exact_match, is_whole, options)
    trainer.take_inputs(inputs, offsets)


def _take_parameters(
    trainer: Trainer, given: Arrays, exact_match: bool, is_whole: bool, options: NetworkOptions
) -> None:
    if isinstance(trainer, OffPolicyTrainer):
        normalize_returns = getattr(trainer.config, "normalize_returns", False)  # DDPG's
        given = off_policy_parameters.as_ours(
            given, trainer.parameter_names(), trainer.bound.network, normalize_returns
        )
    trainer.take_parameters(given, exact_match, is_whole, options)


def _rebuilt(model_class: Model, saved: Saved, given: Values, code: Values, allow_pickle: bool) -> Model:
    """`given` replaces saved settings, and `code` only those parts of them that are a user's own code."""
    settings = _settings(model_class, saved, given, code, allow_pickle)
    # Only these three, as upstream: a subclass's constructor may know no others.
    model = model_class(policy=settings.pop("policy"), env=None, _init_setup_model=False)
    trainer: Trainer = model._trainer
    trainer.observation_space = convert_space(settings.pop("observation_space"))
    trainer.action_space = convert_space(settings.pop("action_space"))
    trainer.n_envs = checks.count("n_envs", settings.pop("n_envs") or 1)
    trainer.configure(trainer.config.with_values(**settings))
    with blaming(saved.name):
        trainer.defaulted |= set(saved.tree.get("defaulted", ())) & NORMALIZERS.keys() - given.keys()
    trainer.build(saved.parameters, saved.inputs["format_2_inputs"])
    try:
        _take_parameters(trainer, saved.parameters, exact_match=True, is_whole=True, options=trainer.options)
    except ValueError as error:
        raise UnreadableFileError(f"cannot load {saved.name}: {error}") from None
    _seed(trainer, is_repeatable="seed" in given)
    with blaming(saved.name):
        trainer.bound.transform.load_state_dict(saved.inputs)
        if saved.tree:
            _restore_training(trainer, saved)
    return model


def _settings(model_class: Model, saved: Saved, given: Values, code: Values, allow_pickle: bool) -> dict[str, Any]:
    """With the spaces and `n_envs`."""
    name = model_class._name
    is_off_policy = issubclass(model_class.trainer_class, OffPolicyTrainer)
    if saved.algorithm != name and (is_off_policy or saved.algorithm in upstream_settings.OFF_POLICY):
        kind = saved.algorithm or "A2C"
        raise UnreadableFileError(f"cannot load {saved.name}: {name} has other networks; use {kind}.load")
    declared = model_class.config_class.settings()
    names = {name for name, one in declared.items() if one.is_saved} - {"tensorboard_log", *given}
    if saved.algorithm != name and _UNLIKE_OTHERS & {saved.algorithm, name}:
        names &= _OF_THE_NETWORK
    with blaming(saved.name):
        wanted = {name: node for name, node in saved.settings.items() if name in names}
        settings = saved_code.decode(wanted, "", dict(code), allow_pickle and bool(saved.tree))
        settings |= model_class._attached_settings(saved, given)
    settings |= {name: saved.settings.get(name) for name in (*SPACES, "n_envs")} | dict(given)
    if not saved.tree:  # one of upstream's
        options = {name: code[name] for name in ("act_fun", "cnn_extractor") if name in code}
        options |= settings.get("policy_kwargs") or {}
        upstream_settings.check_activation(saved.settings, settings["policy"], options)
        settings |= upstream_settings.stand_in_policy(settings["policy"], options, saved.parameters, saved.algorithm)
    saved_code.refuse_missing([settings["policy"], settings.get("policy_kwargs")])
    return settings


def _seed(trainer: Trainer, is_repeatable: bool) -> None:
    seed = trainer.state.seed = trainer.config.checked.seed
    if seed is None:
        # From a copy, so that `set_global_seeds` makes a loaded model repeatable, and the generator stays as it is.
        seed = int(copy.copy(np.random.get_bit_generator()).random_raw())  # type: ignore[attr-defined, unused-ignore]
    # An opponent that is loaded for each episode must not make the same "random" choices in each.
    load_number = 0 if is_repeatable else next(_loads)
    trainer.built_policy.draw_from(partial(stream, seed, Purpose.PREDICTIONS, trainer.rank, load_number))


def _restore_training(trainer: Trainer, saved: Saved) -> None:
    training = saved.tree["training"]
    state = replace(
        trainer.state,
        num_timesteps=training["num_timesteps"],
        iterations=training["iterations"],
        buffers=training["buffers"] if saved.algorithm == trainer.name else {},
    )
    trainer.state.assign(state)


def _check_acts_alike(model: Model, saved: Saved, given: Values) -> None:
    """Refuse a policy that does not act as the saved one did. An older file only names its policy."""
    recorded = saved.tree.get("network")
    if recorded is None and given.keys() & {"policy", "policy_kwargs"} and isinstance(saved.settings["policy"], str):
        with warnings.catch_warnings(), suppress(ValueError, NotImplementedError):
            warnings.simplefilter("ignore")
            as_saved = _rebuilt(type(model), saved, {}, {}, allow_pickle=False)
            recorded = policy_check.evidence(as_saved._trainer.bound)
    with blaming(saved.name):
        difference = recorded is not None and policy_check.difference(recorded, model._trainer.bound)
    if difference:
        raise UnreadableFileError(
            f"{saved.name} {difference}, so it would act differently. Give load the policy that it was saved "
            "with; to put its weights into another, make that model and call load_parameters"
        )
