"""A recommended model takes over its checkpoint's choices, since another release may have advised differently."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import logger
from .._compat.reading import read_model
from .._engine.aliases import Agent, Arguments
from .._engine.checkpoint.folder import CheckpointFolder
from .._engine.checkpoint.model_files import SPACES, Saved, blaming
from .._engine.config import saved_code
from .._engine.envs.spaces import same_space
from .._engine.parallel.errors import CheckpointError
from .._engine.parallel.guard import collectively
from .._engine.storage.errors import UnreadableFileError
from .._engine.trainer.trainer import Trainer
from .._engine.trainer.words import in_words
from . import _making
from ._recommending import Choices, copies_of, merged_policy_kwargs

_NEVER_ADOPTED = ("policy", "seed", "verbose", "tensorboard_log", "backend", "n_cpu_tf_sess", "info_keys")


@contextmanager
def checkpoints_choices(model: Agent, checkpoint_dir: str | os.PathLike[str] | None) -> Iterator[None]:
    """Collective, around `learn`. If the checkpoint turns out to be another run's, the model stays as it was."""
    own: Trainer = model._trainer
    choices: Choices | None = model._choices
    if choices is not None and not own.earlier_calls.counts:
        with collectively(own.config.comm) as group:
            saved = group.broadcast(_saved_settings(checkpoint_dir, own) if group.rank == 0 else None)
        if saved is not None:
            model._trainer = _trainer_for(saved, own, choices, model._requires_vec_env)
    try:
        yield
    except CheckpointError:
        if model._trainer.state.iterations == 0:
            model._trainer = own
        raise


def _saved_settings(checkpoint_dir: str | os.PathLike[str] | None, trainer: Trainer) -> Arguments | None:
    """Still encoded, and with `n_envs`. Whatever is wrong with the folder is left for `learn` to say."""
    if checkpoint_dir is None or not os.path.isdir(checkpoint_dir):
        return None
    with suppress(OSError):
        for entry in CheckpointFolder(Path(checkpoint_dir), call=0).candidates():
            with suppress(UnreadableFileError):
                saved = read_model(entry.path)
                return saved.settings if _could_be_ours(saved, trainer) else None
    return None


def _could_be_ours(saved: Saved, trainer: Trainer) -> bool:
    return (
        saved.algorithm == trainer.name
        and saved.settings["policy"] == trainer.config.policy.__name__
        and all(same_space(saved.settings[name], getattr(trainer, name)) for name in SPACES)
    )


def _trainer_for(saved: Arguments, own: Trainer, choices: Choices, needs_vec_env: bool) -> Trainer:
    """`own`, if nothing differs."""
    changes = _changed_settings(saved, own, choices)
    has_our_envs = choices.factory is not None and own.env is choices.envs
    n_envs = saved["n_envs"] if has_our_envs else own.n_envs
    if not changes and n_envs == own.n_envs:
        return own
    trainer = type(own)(own.name, own.config.with_values(**changes))
    if n_envs == own.n_envs:
        trainer.set_env(own.env, own.environments)
    else:
        trainer.set_env(*_making.environments(copies_of(choices.factory, n_envs, choices.wants_workers), needs_vec_env))
    trainer.setup()
    if own.rank == 0 and choices.given.get("verbose", 1):
        names = [*changes, "n_envs"] if n_envs != own.n_envs else list(changes)
        logger.info(f"The checkpoint's own choices replace today's: {', '.join(names)}.")
    return trainer


def _changed_settings(saved: Arguments, own: Trainer, choices: Choices) -> Arguments:
    """Of those that the user has neither passed nor set since. One that a file lacks was not yet there to choose."""
    now = own.config.saved()
    declared = own.config.settings()
    untouched = [name for name, value in now.items() if in_words(value) == choices.settings_in_words.get(name)]
    names = [name for name in untouched if name not in _NEVER_ADOPTED and name not in choices.given]
    with blaming("the checkpoint"):
        decoded = saved_code.decode({name: saved[name] for name in now if name in saved}, "", {}, allow_pickle=False)
    adopted = {name: decoded.get(name, declared[name].default) for name in names}
    adopted["policy_kwargs"] = merged_policy_kwargs(decoded["policy_kwargs"], choices.given.get("policy_kwargs"))
    return {name: value for name, value in adopted.items() if in_words(value) != in_words(now[name])}
