"""The files of Stable Baselines 2, read without running any of their pickled code."""

import io
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from gymnasium import spaces

from .._engine.aliases import Tree
from .._engine.storage import limits
from .._engine.storage.errors import ContentError
from .._engine.storage.npy import decode_array
from .._engine.storage.reading import ZIP_MAGIC, PathOrFile, ZipReader, foreign, head_of, opened, size_of
from .pickle_parser import PICKLE_MAGIC, Call, fields_of
from .stand_in import StandIn
from .values import Rebuilder

__all__ = ["StandIn", "UpstreamModel", "read_upstream_model", "read_upstream_moments", "read_upstream_vec_normalize"]

_MODEL = "a saved model"
_MOMENTS = "the running statistics of a VecNormalize"
_VEC_NORMALIZE = "a saved VecNormalize"
_SPACES = ("observation_space", "action_space")


@dataclass(frozen=True)
class UpstreamModel:
    data: Tree  # Plain values as they were, gymnasium's spaces, and a StandIn for anything else.
    parameters: dict[str, np.ndarray] | list[np.ndarray]  # Old files have no names.


def read_upstream_model(source: PathOrFile) -> UpstreamModel:
    """A model's .zip or .pkl, whatever its suffix says."""
    with opened(source) as file:
        data, parameters = _read_zip(file) if head_of(file).startswith(ZIP_MAGIC) else _read_model_pickle(file)
        if not isinstance(data, dict) or not isinstance(parameters, dict | list) or not parameters:
            raise ContentError(f"it does not hold the settings and parameters of {_MODEL}")
        if isinstance(parameters, dict) and not all(isinstance(name, str) for name in parameters):
            raise ValueError("a parameter has no name")
        for array in parameters.values() if isinstance(parameters, dict) else parameters:
            _numbers(array, "a parameter")
        return UpstreamModel(data, parameters)


def read_upstream_moments(source: PathOrFile) -> Tree:
    """`mean`, `var` and `count` from an obs_rms.pkl or a ret_rms.pkl."""
    with opened(source) as file:
        rebuilder = Rebuilder()
        return _moments(rebuilder, _parse(rebuilder, file, _MOMENTS))


def read_upstream_vec_normalize(source: PathOrFile) -> Tree:
    """The statistics and settings of a pickled VecNormalize, and its spaces if it has them."""
    numbers = ("clip_obs", "clip_reward", "gamma", "epsilon")
    switches = ("training", "norm_obs", "norm_reward")
    with opened(source) as file:
        rebuilder = Rebuilder()
        root = _parse(rebuilder, file, _VEC_NORMALIZE)
        nodes = _attributes(rebuilder, root, ("obs_rms", "ret_rms", *numbers, *switches), _VEC_NORMALIZE)
        result: Tree = {key: _moments(rebuilder, nodes[key]) for key in ("obs_rms", "ret_rms")}
        result |= {key: float(rebuilder.value(nodes[key])) for key in numbers}
        result |= {key: bool(rebuilder.value(nodes[key])) for key in switches}
        found = {key: rebuilder.value(nodes.get(key)) for key in _SPACES}
        return result | {key: space for key, space in found.items() if isinstance(space, spaces.Space)}


def _read_zip(file: IO[bytes]) -> tuple[Any, Any]:
    archive = ZipReader(file)
    if "policy.pth" in archive.names:
        raise ContentError("it is a PyTorch model of Stable-Baselines3; expected a model of Stable Baselines 2")
    if not {"data", "parameters", "parameter_list"} <= set(archive.names):
        raise ContentError(f"it is a zip of {archive.names[:5]}, not {_MODEL}")
    arrays = ZipReader(io.BytesIO(archive.read("parameters")))
    names = dict.fromkeys(archive.read_json("parameter_list"))
    parameters = {name: decode_array(arrays.read(name + ".npy")) for name in names}
    return Rebuilder().value(archive.read_json("data")), parameters


def _read_model_pickle(file: IO[bytes]) -> tuple[object, object]:
    rebuilder = Rebuilder()
    root = _parse(rebuilder, file, _MODEL)
    if not (isinstance(root, tuple) and len(root) == 2):
        raise _other_pickle(rebuilder, root, _MODEL)
    return rebuilder.value(root[0]), rebuilder.value(root[1])


def _parse(rebuilder: Rebuilder, file: IO[bytes], expected: str) -> object:
    if not head_of(file).startswith(PICKLE_MAGIC):
        raise foreign(file, expected)
    limits.check_limit("size in bytes", size_of(file), limits.MAX_BYTES)
    return rebuilder.parse(file.read())


def _other_pickle(rebuilder: Rebuilder, node: object, expected: str) -> ContentError:
    value = rebuilder.value(node)
    found = value.name if isinstance(value, StandIn) else type(value).__name__
    return ContentError(f"it holds a pickled {found}, which is not {expected}")


def _attributes(rebuilder: Rebuilder, node: object, required: tuple[str, ...], expected: str) -> Tree:
    """An object's attributes, not yet rebuilt. Its class may be a user's subclass, so the attributes decide."""
    attributes = fields_of(node.state) if isinstance(node, Call) else {}
    if not attributes.keys() >= set(required):
        raise _other_pickle(rebuilder, node, expected)
    return attributes


def _moments(rebuilder: Rebuilder, node: Any) -> Tree:
    nodes = _attributes(rebuilder, node, ("mean", "var", "count"), _MOMENTS)
    mean, var = (np.array(_numbers(rebuilder.value(nodes[key]), key), np.float64) for key in ("mean", "var"))
    if mean.shape != var.shape:
        raise ValueError(f"the mean has shape {mean.shape} and the variance {var.shape}")
    return {"mean": mean, "var": var, "count": float(rebuilder.value(nodes["count"]))}


def _numbers(value: object, what: str) -> np.ndarray | np.generic:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
        raise ContentError(f"{what} in it is not an array of numbers")
    return value
