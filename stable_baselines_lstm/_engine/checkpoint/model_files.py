"""The content of a model's file, upgraded to the present format. `docs/file-formats.md` describes the tree."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from ..._version import __version__
from ...losses.terms import NO_CLIP
from ..aliases import Tree
from ..config import saved_code
from ..learning.state import TrainState
from ..network.bound import BoundNetwork, inputs_of
from ..network.normalization import Normalization, Standardizer
from ..network.transform import UNKNOWN_DISTANCE
from ..storage.archive import write_archive
from ..storage.errors import UnreadableFileError
from ..storage.reading import PathOrFile
from ..storage.spaces import space_from_tree, space_to_tree
from ..trainer.trainer import Trainer
from . import policy_check

KIND = "model"
_USUAL_EPSILON = 1e-8  # of a VecNormalize
SPACES = ("observation_space", "action_space")


@dataclass(frozen=True)
class Saved:
    """Code in it is still encoded."""

    name: str
    algorithm: str | None
    settings: Tree  # the constructor's arguments, the spaces, and n_envs
    parameters: dict[str, np.ndarray] | list[np.ndarray]
    tree: Tree = field(default_factory=dict)  # empty for upstream's

    @property
    def inputs(self) -> Tree:
        """What the parameters were shown. Upstream's files say only how DDPG clipped it."""
        return self.tree.get("inputs") or _inputs(None, self.settings, format_2=False)


def to_tree(trainer: Trainer, state: TrainState, inputs: Tree, with_peers: bool = True) -> Tree:
    """The model as it is in `state`, with the input transform `inputs`."""
    network = trainer.bound.network
    bound = BoundNetwork(network, state.parameters)
    settings = trainer.config.saved()
    del settings["tensorboard_log"]  # as upstream: a file does not choose where the next run writes
    encoded = {name: saved_code.encode(value, name, is_schedule=True) for name, value in settings.items()}
    peers = trainer.peers() if with_peers else []
    return {
        "algorithm": trainer.name,
        "library_version": __version__,
        "observation_space": space_to_tree(trainer.observation_space),
        "action_space": space_to_tree(trainer.action_space),
        "n_envs": trainer.n_envs,
        "settings": {"policy": saved_code.encode(trainer.config.policy, "policy"), **encoded},
        "defaulted": sorted(trainer.defaulted),
        "parameters": {entry.name: bound.weights[entry.name] for entry in network.layout.entries},
        "network": policy_check.evidence(bound),
        "training": {"num_timesteps": state.num_timesteps, "iterations": state.iterations, "buffers": state.buffers},
        "inputs": inputs,
        # Without their own peers, since those may include this model.
        "peers": [to_tree(peer, peer.state, inputs_of(peer.bound), with_peers=False) for peer in peers],
    }


def write_model(trainer: Trainer, path: PathOrFile) -> None:
    trainer.check_network()
    write_archive(path, KIND, to_tree(trainer, trainer.state, inputs_of(trainer.bound)) | trainer.attachments())


def from_tree(tree: Tree, name: str) -> Saved:
    match tree := upgraded(tree):
        case {
            "algorithm": str(algorithm),
            "observation_space": dict(),
            "action_space": dict(),
            "n_envs": int(n_envs),
            "settings": {"policy": _} as settings,
            "parameters": dict(parameters),
            "training": {"num_timesteps": int(), "iterations": int(), "buffers": dict()},
            "inputs": {
                "normalization": None | dict(),
                "offsets": None | dict(),
                "offset_frames": int(),
                "distance_learned": float(),
                "format_2_inputs": bool(),
            },
            "peers": list(),
        }:
            try:
                spaces = {key: space_from_tree(tree[key]) for key in SPACES}
            except UnreadableFileError as error:
                raise UnreadableFileError(f"cannot read {name}: {error}") from None
            return Saved(name, algorithm, {**settings, **spaces, "n_envs": n_envs}, parameters, tree)
    raise UnreadableFileError(f"cannot read {name}: it lacks parts of a model")


def upgraded(tree: Tree) -> Tree:
    """In the present format. A malformed tree is left as it is."""
    return _with_inputs(_with_buffers(tree))


def _with_inputs(tree: Tree) -> Tree:
    """Formats 1 and 2 have a VecNormalize's means, deviations and clip, and nothing else of the input transform."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        count = float(max(tree["training"]["num_timesteps"], 1))
        statistics = {}
        for name, saved in tree["observation_transform"].items():
            variance = np.square(saved["std"])
            epsilon = min(_USUAL_EPSILON, float(variance.min()))
            statistics[name] = Standardizer(saved["mean"], variance - epsilon, count, epsilon, saved["clip"])
        normalization = Normalization(statistics).to_tree() if statistics else None
        return {**tree, "inputs": _inputs(normalization, tree["settings"], format_2=True)}
    return tree


def _inputs(normalization: Tree | None, settings: Tree, format_2: bool) -> Tree:
    limits = np.array(settings.get("observation_range", ()), float)
    return {
        "normalization": normalization,
        "offsets": {},
        "offset_frames": 1,
        "needs_masks": False,
        "distance_learned": UNKNOWN_DISTANCE,
        "format_2_inputs": format_2,
        "observation_range": tuple(np.clip(limits, -NO_CLIP, NO_CLIP).tolist()) if np.isfinite(limits).any() else None,
    }


def _with_buffers(tree: Tree) -> Tree:
    """Format 1 has Adam's state where later ones have named buffers."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        counters = dict(tree["training"])
        adam = counters.pop("adam")
        buffers = {}
        if adam is not None:
            prefix = "value/adam/" if tree["algorithm"] == "TRPO" else "policy+value/adam/"
            buffers = {prefix + "mean": adam["mean"], prefix + "square": adam["square"]}
            buffers[prefix + "count"] = np.array(adam["steps"], np.float32)
            if adam.get("spread_count"):
                buffers["advantage_variance"] = np.array([adam["spread_sum"], adam["spread_count"]], np.float64)
        return {**tree, "training": {**counters, "buffers": buffers}}
    return tree


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """For code that trips over a tree whose checksums are right, but whose fields are not."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        raise UnreadableFileError(f"cannot read {name}: a part of the model is malformed ({error!r})") from error
