"""Saving and loading models. `docs/file-formats.md` describes the tree."""

import copy
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _checks
from .._version import __version__
from ..common.vec_env.vec_normalize import Standardizer
from ..network import numpy_ops
from ..network.leaves import flatten, leaves_of, unflatten
from ..rollout.gym_compat import convert_space
from ..storage.archive import is_archive, read_archive, write_archive
from ..storage.errors import UnreadableFileError
from ..storage.reading import PathOrFile, name_of
from ..storage.spaces import space_from_tree, space_to_tree
from ..storage.upstream import read_upstream_model
from . import policy_check, saved_code, transfer, upstream_models
from .randomness import Purpose, stream

if TYPE_CHECKING:
    from .model import OnPolicyModel

KIND = "model"
_SPACES = ("observation_space", "action_space")
_NO_SCHEDULES = ("policy",)  # any other setting that can be called is one
_loads = itertools.count()


@dataclass(frozen=True)
class Saved:
    """A model's file, ours or upstream's. Code in it is still encoded."""

    name: str
    algorithm: str | None
    settings: dict[str, Any]  # the constructor's arguments, the spaces, and n_envs
    parameters: dict[str, np.ndarray] | list[np.ndarray]
    tree: dict[str, Any] = field(default_factory=dict)  # empty for upstream's


def save(model: "OnPolicyModel", target: PathOrFile, suffix: str) -> None:
    if isinstance(target, str | os.PathLike) and not os.path.splitext(target)[1]:
        target = os.fspath(target) + suffix
    write_archive(target, KIND, to_tree(model))


def to_tree(model: "OnPolicyModel", state: dict[str, Any] | None = None, with_peers: bool = True) -> dict[str, Any]:
    """The model as it is, or as it was in the `_state_dict` given."""
    network, transform = model._agent.network, model._transform(warn=False)
    if state is None:
        adam = None if model._adam is None else model._adam.state_dict()
        state = {"flat": model._agent.flat, "adam": adam}
        state |= {"num_timesteps": model.num_timesteps, "iterations": model._iterations}
    weights = network.layout.unpack(numpy_ops, state["flat"])
    standardizers = {} if transform is None else flatten(network.leaves, transform)
    peers: Any = getattr(model, "peers", ()) if with_peers else ()  # theirs are left out, since peers may be mutual
    settings = {"policy": model.policy, **model._saved_settings()}
    del settings["tensorboard_log"]  # as upstream: a file does not choose where the next run writes
    return {
        "algorithm": model._name,
        "library_version": __version__,
        **{name: space_to_tree(getattr(model, name)) for name in _SPACES},
        "n_envs": model.n_envs,
        "settings": {name: saved_code.encode(one, name, name not in _NO_SCHEDULES) for name, one in settings.items()},
        "network": policy_check.evidence(model._agent, weights),
        "defaulted": sorted(model._defaulted),
        "parameters": {entry.name: weights[entry.name] for entry in network.layout.entries},
        "training": {name: state[name] for name in ("num_timesteps", "iterations", "adam")},
        "observation_transform": {name: vars(one) for name, one in standardizers.items() if one is not None},
        "peers": [to_tree(peer, with_peers=False) for peer in peers or () if peer is not model],
    }


def read(source: PathOrFile) -> Saved:
    source = _found(source)
    if is_archive(source):
        return _from_tree(read_archive(source, KIND), name_of(source))
    upstream = read_upstream_model(source)
    algorithm, settings = upstream_models.translate(upstream, name_of(source))
    return Saved(name_of(source), algorithm, settings, upstream.parameters)


def load(
    cls: Any,
    source: PathOrFile,
    env: Any,
    custom_objects: Mapping[str, Any],
    allow_pickle: bool,
    changes: dict[str, Any],
) -> "OnPolicyModel":
    """Touches neither the environment nor a global random generator: scripts load opponents inside `reset`."""
    if not isinstance(custom_objects, Mapping):
        raise TypeError(f"custom_objects is {custom_objects!r}; expected a dict, such as dict(learning_rate=1e-4)")
    saved = read(source)
    known = ["policy", *cls._setting_names(), *_SPACES, "n_envs", *cls._live_names()]
    for name in changes.keys() - set(known):
        raise _checks.unknown(f"argument of {cls._name}.load", name, known)
    given = {name: custom_objects[name] for name in custom_objects if name in known} | changes
    model = _rebuild(cls, saved, given, custom_objects, allow_pickle)
    for missing in saved_code.missing_in(model._saved_settings()):
        warnings.warn(f"{missing.advice}. Until then the model can act, but not learn", stacklevel=3)
    if "peers" in known and "peers" not in given and saved.tree.get("peers"):
        # What was given stands in for a peer's code, but leaves its other settings alone.
        code = {**custom_objects, **changes}
        peers = [_from_tree(tree, f"a peer in {saved.name}") for tree in saved.tree["peers"]]
        model.peers = [_rebuild(cls, peer, {}, code, allow_pickle) for peer in peers]
    model.set_env(env)
    return model


def _rebuild(cls: Any, saved: Saved, given: dict[str, Any], code: Mapping[str, Any], allow_pickle: bool) -> Any:
    """`given` replaces saved settings, and `code` only those parts of them that are a user's own code."""
    names = {"policy", *cls._setting_names()} - {"tensorboard_log", *given}
    with _blaming(saved.name):
        wanted = {name: node for name, node in saved.settings.items() if name in names}
        arguments = saved_code.decode(wanted, "", code, allow_pickle and bool(saved.tree))
    arguments |= {name: saved.settings.get(name) for name in (*_SPACES, "n_envs")} | given
    if not saved.tree:
        options = {name: code[name] for name in ("act_fun", "cnn_extractor") if name in code}
        options |= arguments.get("policy_kwargs") or {}
        arguments |= upstream_models.stand_in_policy(arguments["policy"], options, saved.parameters)
    saved_code.refuse_missing([arguments["policy"], arguments.get("policy_kwargs")])

    # Only these three, as upstream: a subclass's constructor may know no others.
    model = cls(policy=arguments.pop("policy"), env=None, _init_setup_model=False)
    arguments |= {name: convert_space(arguments[name]) for name in _SPACES}
    model._configure(arguments | {"n_envs": _checks.count("n_envs", arguments["n_envs"] or 1)})
    with _blaming(saved.name):
        model._defaulted |= set(saved.tree.get("defaulted", ())) - given.keys()
    model._build(separate_critic=transfer.has_separate_critic(saved.parameters))
    try:
        transfer.load_parameters(model, saved.parameters, exact_match=True, whole=True)
    except ValueError as error:
        raise UnreadableFileError(f"cannot load {saved.name}: {error}") from None
    with _blaming(saved.name):
        recorded = saved.tree["network"] if "network" in saved.tree else _as_described(cls, saved, given)
        difference = recorded is not None and policy_check.difference(recorded, model._agent)
    if difference:
        warnings.warn(f"{saved.name} {difference}, so this model acts differently from the saved one", stacklevel=4)
    # An opponent that is loaded for each episode must not make the same "random" choices in each.
    seed = _next_global_number() if model.seed is None else int(model.seed)
    model.policy_pi._rng = stream(seed, Purpose.PREDICTIONS, model.rank, 0 if "seed" in given else next(_loads))
    if saved.tree:
        with _blaming(saved.name):
            _restore_training(model, saved)
    return model


def _as_described(cls: Any, saved: Saved, given: dict[str, Any]) -> dict[str, Any] | None:
    """For a file that does not record its network: that of its own policy, if that is known and is being replaced."""
    if not given.keys() & {"policy", "policy_kwargs"} or not isinstance(saved.settings.get("policy"), str):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            agent = _rebuild(cls, saved, {}, {}, allow_pickle=False)._agent
    except (ValueError, NotImplementedError):
        return None
    return policy_check.evidence(agent, agent.weights)


def _next_global_number() -> int:
    """Read from a copy, so that `set_global_seeds` makes a loaded model repeatable and the generator stays as it is."""
    return int(copy.copy(np.random.get_bit_generator()).random_raw())  # type: ignore[attr-defined, unused-ignore]


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """For code that trips over a tree whose checksums are right, but whose fields are not."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        raise UnreadableFileError(f"cannot read {name}: a part of the model is malformed ({error!r})") from error


def _found(source: PathOrFile) -> PathOrFile:
    if not isinstance(source, str | os.PathLike):
        return source
    path = os.fspath(source)
    for candidate in (path, f"{path}.zip", f"{path}.pkl"):
        if os.path.isfile(candidate):
            return candidate
    folder = "; it is a folder" if os.path.isdir(path) else ""
    raise _NoSuchModel(f"there is no model file {path!r}, with or without .zip or .pkl{folder}")


class _NoSuchModel(FileNotFoundError, ValueError):
    """Upstream raised a ValueError, which scripts catch to start afresh."""


def _from_tree(tree: dict[str, Any], name: str) -> Saved:
    match tree:
        case {
            "algorithm": str(algorithm),
            "observation_space": dict(),
            "action_space": dict(),
            "n_envs": int(n_envs),
            "settings": {"policy": _} as settings,
            "parameters": dict(parameters),
            "training": {"num_timesteps": int(), "iterations": int(), "adam": None | dict()},
            "observation_transform": dict(),
            "peers": list(),
        }:
            try:
                spaces = {key: space_from_tree(tree[key]) for key in _SPACES}
            except UnreadableFileError as error:
                raise UnreadableFileError(f"cannot read {name}: {error}") from None
            return Saved(name, algorithm, {**settings, **spaces, "n_envs": n_envs}, parameters, tree)
    raise UnreadableFileError(f"cannot read {name}: it lacks parts of a model")


def _restore_training(model: "OnPolicyModel", saved: Saved) -> None:
    training, standardizers = saved.tree["training"], saved.tree["observation_transform"]
    model.num_timesteps, model._iterations = training["num_timesteps"], training["iterations"]
    adam, leaves = training["adam"], leaves_of(model.observation_space)
    try:
        if adam is not None and saved.algorithm == model._name and adam["mean"].shape == model._optimizer().mean.shape:
            model._optimizer().load_state_dict(adam)
        parts = {name: Standardizer(**fields) for name, fields in standardizers.items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UnreadableFileError(f"cannot load {saved.name}: its training state is damaged ({error})") from None
    if parts:
        model._trained_through = unflatten(model.observation_space, {x.name: parts.get(x.name) for x in leaves})
