"""The model that a command's RUN_OR_MODEL names."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from .._compat.reading import read_model
from ..common.base_class import BaseRLModel
from ..common.vec_env import DummyVecEnv, VecNormalize
from . import building, catalogue
from .errors import UsageError, checking
from .runs import Run
from .settings import Settings


class Loaded(NamedTuple):
    model: BaseRLModel
    path: Path
    settings: Settings | None  # of the run that the file lies in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        metavar="RUN_OR_MODEL",
        help="a run's folder, for its best model; or a model's file, also one of Stable Baselines 2",
    )
    parser.add_argument(
        "--vec-normalize", type=Path, metavar="FILE", help="the VecNormalize of a Stable Baselines 2 model"
    )
    parser.add_argument(
        "--allow-pickle", action="store_true", help="run the pickled code in a model's file, if you trust it"
    )


def file_of(source: Path) -> Path:
    if not source.exists() and not source.suffix and not any(source.parent.glob(f"{source.name}.*")):
        raise UsageError(f"there is no run or model {source}")
    return Run(source).model_file() if source.is_dir() else source


def settings_of(path: Path) -> Settings | None:
    """Of the run that a model's file lies in."""
    folder = path.absolute().parent
    run = Run(folder.parent if folder.name == "checkpoints" else folder)
    return run.settings() if run.exists else None


def load(source: Path, vec_normalize: Path | None = None, allow_pickle: bool = False) -> Loaded:
    with checking():
        path = file_of(source)
        saved_by = read_model(path).algorithm
        settings = settings_of(path)
        code = {} if settings is None else building.users_code(settings)
        # A user's own algorithm has the same policies.
        algorithm = catalogue.ALGORITHMS.get(saved_by or "", catalogue.ALGORITHMS["PPO2"])
        model = algorithm.load(path, allow_pickle=allow_pickle, **code)
        if vec_normalize is not None:
            normalizer = VecNormalize.load(vec_normalize, DummyVecEnv([lambda: _Spaces(model)]))
            model._trainer.bound.transform.keep(normalizer.normalization())
    return Loaded(model, path, settings)


class _Spaces(gymnasium.Env[Any, Any]):
    """All that a VecNormalize needs of an environment to read its file."""

    def __init__(self, model: BaseRLModel) -> None:
        self.observation_space = model.observation_space
        self.action_space = model.action_space
