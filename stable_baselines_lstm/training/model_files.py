"""Saving and loading models. `docs/file-formats.md` describes the tree."""

import io
import itertools
import os
import warnings
from collections.abc import Mapping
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
from . import saved_code, transfer, upstream_models
from .randomness import Purpose, stream

if TYPE_CHECKING:
    from .model import OnPolicyModel

KIND = "model"
_SPACES = ("observation_space", "action_space")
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
    network, transform = model._agent.network, model._transform()
    if state is None:
        adam = None if model._adam is None else model._adam.state_dict()
        state = {"flat": model._agent.flat, "adam": adam}
        state |= {"num_timesteps": model.num_timesteps, "iterations": model._iterations}
    weights = network.layout.unpack(numpy_ops, state["flat"])
    standardizers = {} if transform is None else flatten(network.leaves, transform)
    peers: Any = getattr(model, "peers", ()) if with_peers else ()  # theirs are left out, since peers may be mutual
    return {
        "algorithm": model._name,
        "library_version": __version__,
        **{name: space_to_tree(getattr(model, name)) for name in _SPACES},
        "n_envs": model.n_envs,
        "settings": saved_code.encode({"policy": model.policy, **model._saved_settings()}),
        "defaulted": sorted(model._defaulted),
        "parameters": {entry.name: weights[entry.name] for entry in network.layout.entries},
        "training": {name: state[name] for name in ("num_timesteps", "iterations", "adam")},
        "observation_transform": {name: vars(one) for name, one in standardizers.items() if one is not None},
        "peers": [to_tree(peer, with_peers=False) for peer in peers or ()],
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
    source: PathOrFile | Saved,
    env: Any,
    custom_objects: Mapping[str, Any],
    allow_pickle: bool,
    changes: dict[str, Any],
) -> "OnPolicyModel":
    """Touches neither the environment nor a global random generator: scripts load opponents inside `reset`."""
    saved = source if isinstance(source, Saved) else read(source)
    names = ["policy", *cls._setting_names()]
    unsaved = ["comm", "peers"] if "divcoeff" in names else ["comm"]
    for name in changes.keys() - {*names, *unsaved, "n_envs"}:
        raise _checks.unknown(f"argument of {cls._name}.load", name, [*names, *unsaved])
    given = {**{key: custom_objects[key] for key in custom_objects if key in (*saved.settings, *names)}, **changes}
    if not saved.tree and "policy" not in given:
        saved.settings.update(upstream_models.stand_in_policy(saved.settings, saved.parameters))
    wanted = {name: node for name, node in saved.settings.items() if name in names and name not in given}
    arguments = saved_code.decode(wanted, "", custom_objects, allow_pickle) | given
    saved_code.refuse_missing([arguments["policy"], arguments.get("policy_kwargs")])
    for missing in saved_code.missing_in(arguments):
        warnings.warn(f"{missing.advice}. Until then the model can act, but not learn", stacklevel=3)
    if "peers" in unsaved and "peers" not in arguments and saved.tree.get("peers"):
        peers = [_from_tree(tree, f"a peer in {saved.name}") for tree in saved.tree["peers"]]
        arguments["peers"] = [load(cls, peer, None, custom_objects, allow_pickle, {}) for peer in peers]

    model = cls(
        env=None, _init_setup_model=False, **{key: arguments[key] for key in arguments if key in names + unsaved}
    )
    model.observation_space, model.action_space = (convert_space(given.get(n, saved.settings[n])) for n in _SPACES)
    model.n_envs = _checks.count("n_envs", given.get("n_envs") or saved.settings.get("n_envs") or 1)
    model.set_env(env)
    model._build(separate_critic=transfer.has_separate_critic(saved.parameters))
    model._defaulted |= set(saved.tree.get("defaulted", ())) - given.keys()
    try:
        transfer.load_parameters(model, saved.parameters, exact_match=True, whole=True)
    except ValueError as error:
        raise UnreadableFileError(f"cannot load {saved.name}: {error}") from None
    # An opponent that is loaded for each episode must not make the same "random" choices in each.
    seed = np.random.SeedSequence().entropy if model.seed is None else model.seed
    model.policy_pi._rng = stream(seed, Purpose.PREDICTIONS, model.rank, 0 if "seed" in given else next(_loads))  # type: ignore[arg-type]
    if saved.tree:
        _restore_training(model, saved)
    return model


def packed(trees: list[dict[str, Any]]) -> list[bytes]:
    """Each tree as an archive of its own, so that the limit on members does not limit the number of ranks."""
    files = [io.BytesIO() for _ in trees]
    for file, tree in zip(files, trees, strict=True):
        write_archive(file, "rank", tree)
    return [file.getvalue() for file in files]


def unpacked(archives: list[bytes]) -> list[dict[str, Any]]:
    return [read_archive(io.BytesIO(archive), "rank") for archive in archives]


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
        }:
            spaces = {key: space_from_tree(tree[key]) for key in _SPACES}
            return Saved(name, algorithm, {**settings, **spaces, "n_envs": n_envs}, parameters, tree)
    raise UnreadableFileError(f"cannot read {name}: it lacks parts of a model")


def _restore_training(model: "OnPolicyModel", saved: Saved) -> None:
    training, standardizers = saved.tree["training"], saved.tree["observation_transform"]
    model.num_timesteps, model._iterations = training["num_timesteps"], training["iterations"]
    adam = training["adam"]
    if adam is not None and saved.algorithm == model._name and adam["mean"].shape == model._optimizer().mean.shape:
        model._optimizer().load_state_dict(adam)
    if standardizers:
        parts = {leaf.name: standardizers.get(leaf.name) for leaf in leaves_of(model.observation_space)}
        parts = {name: part and Standardizer(**part) for name, part in parts.items()}
        model._trained_through = unflatten(model.observation_space, parts)
