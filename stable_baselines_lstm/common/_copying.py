"""Pickling and copying a model."""

import copy
import warnings
from typing import Any

import cloudpickle

from .._engine.envs.normalizers import Normalizer, normalizers_in
from .._engine.trainer.trainer import Trainer

Model = Any  # a `BaseRLModel`, whose module imports this one
Attributes = dict[str, Any]


def reduced(model: Model) -> tuple[object, ...]:
    """Through cloudpickle, for the sake of lambdas. An environment that cannot be pickled is left out."""
    trainer = copy.copy(model._trainer)
    trainer.collector = None
    peers = {}
    if "peers" in trainer.config.settings():  # they may refer back to this model, so the outer pickle takes them
        peers = {"peers": trainer.config.peers}
        trainer.config = trainer.config.with_values(peers=())
    try:
        pickled = cloudpickle.dumps((type(model), _attributes(model, trainer), _normalizers(model)))
    except Exception as error:
        if trainer.env is None and not trainer.config.comm:
            raise
        bare = reduced(without_environment(model))
        warnings.warn(f"the copy has no environment or comm, which cannot be pickled ({error})", stacklevel=3)
        return bare
    return _unpickled, (pickled,), peers


def deep_copy(model: Model, memo: dict[int, object]) -> Model:
    twin = memo[id(model)] = object.__new__(type(model))
    return _filled(twin, *copy.deepcopy((_attributes(model, model._trainer), _normalizers(model)), memo))


def without_environment(model: Model) -> Model:
    return _filled(object.__new__(type(model)), _attributes(model, model._trainer.without_environment()), [])


def _attributes(model: Model, trainer: Trainer) -> Attributes:
    """A copy is no longer `recommended`, whose choices refer to environments."""
    return vars(model) | {"_trainer": trainer, "_choices": None}


def _normalizers(model: Model) -> list[tuple[Normalizer, Attributes]]:
    """With all their attributes. Their own pickles leave the environments out, as upstream's do."""
    return [(layer, vars(layer)) for layer in normalizers_in(model.env)]


def _filled(model: Model, own: Attributes, normalizers: list[tuple[Normalizer, Attributes]]) -> Model:
    for part, attributes in [(model, own), *normalizers]:
        vars(part).update(attributes)
    return model


def _unpickled(pickled: bytes) -> Model:
    kind, *parts = cloudpickle.loads(pickled)
    return _filled(object.__new__(kind), *parts)
