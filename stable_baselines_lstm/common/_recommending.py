"""From an environment to the arguments of a `recommended` model."""

from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import gymnasium

from .. import logger
from .._engine import checks
from .._engine.aliases import Arguments, Env, GivenArguments
from .._engine.config.config import Config
from .._engine.config.recommendation import Recommendation, advise
from .._engine.envs.environments import as_environments
from .._engine.envs.functional_envs import is_functional
from .._engine.envs.gym_compat import instantiate
from .._engine.imitation.episodes import Dataset
from .._engine.network.leaves import as_keys
from .._engine.parallel.guard import collectively
from .._engine.rollout import survey
from .._engine.trainer.trainer import Trainer
from .._engine.trainer.words import in_words
from . import _making
from .vec_env import SubprocVecEnv
from .vec_env._worker import without_main_script

_SLOW_STEP_SECONDS = 1e-3  # a message to a worker and back costs about a tenth of this


@dataclass(frozen=True)
class Choices:
    """Which of a recommended model's arguments are the user's, and which are ours."""

    given: GivenArguments
    ours: Arguments
    factory: Env  # of which we chose how many to make; None if the user did
    wants_workers: bool
    # As the model was made, to tell what the user has changed since:
    envs: Env = None
    settings_in_words: Mapping[str, str] = field(default_factory=dict)

    def as_made(self, trainer: Trainer) -> "Choices":
        settings = {name: in_words(value) for name, value in trainer.config.saved().items()}
        return replace(self, envs=trainer.env, settings_in_words=settings)

    def arguments(self) -> Arguments:
        """What is given replaces ours, and its `policy_kwargs` do so key by key."""
        network = merged_policy_kwargs(self.ours["policy_kwargs"], self.given.get("policy_kwargs"))
        return {**self.ours, **self.given, "policy_kwargs": network}


def merged_policy_kwargs(ours: GivenArguments, given: GivenArguments | None) -> Arguments:
    """The user's replace ours, but what either side leaves out of the observation stays out."""
    merged = {**ours, **(given or {})}
    if our_keys := ours.get("ignore_keys"):
        merged["ignore_keys"] = list(dict.fromkeys([*as_keys(our_keys), *as_keys(merged["ignore_keys"] or ())]))
    return merged


def choose(config_class: type[Config], env: Env, n_envs: int | None, given: GivenArguments) -> tuple[Choices, Env]:
    """Collective. Also returns the environments to train on."""
    can_make_more = isinstance(env, str | type) or (callable(env) and not hasattr(env, "step"))
    if n_envs is not None and not can_make_more:
        raise ValueError(f"n_envs is {n_envs}, but env is ready; pass an id or a factory, or leave n_envs out")
    with collectively(given.get("comm")) as group:
        say = logger.info if group.rank == 0 and given.get("verbose", 1) else str
        if isinstance(env, Dataset):
            episodes = env._episodes()
            made = env
            task = survey.survey_of_logs(*episodes.spaces(), episodes.observations, episodes.starts)
        else:
            say(PROBING)
            made = _making.instantiated(env)
            with closing(made) if can_make_more and hasattr(made, "close") else nullcontext():
                task = survey.survey(made)
        advice = group.broadcast(advise(task, (given.get("policy_kwargs") or {}).get("ignore_keys", ())))
    if can_make_more:
        count = checks.count("n_envs", config_class.recommended_n_envs(advice) if n_envs is None else n_envs)
    else:
        count = 1 if isinstance(made, Dataset) else as_environments(made).size
    choices = Choices(
        given=given,
        ours=config_class.recommended(advice, count, given),
        factory=env if can_make_more and n_envs is None else None,
        wants_workers=can_make_more and not is_functional(made) and pays_to_use_workers(advice, count),
    )
    envs = copies_of(env, count, choices.wants_workers) if can_make_more else made
    for line in explanation(advice, choices.arguments(), count, isinstance(envs, SubprocVecEnv)):
        say(line)
    return choices, envs


PROBING = f"Playing up to {survey.EPISODES} episodes at random, to find the task's sizes."


def pays_to_use_workers(advice: Recommendation, n_envs: int) -> bool:
    return n_envs > 1 and advice.survey.seconds_per_step > _SLOW_STEP_SECONDS


def copies_of(factory: Env, count: int, wants_workers: bool) -> Env:
    """Workers do not import the user's script, which may have no `__main__` guard, so some cannot make the task."""
    if wants_workers:
        is_registered = isinstance(factory, str) and factory in gymnasium.registry  # perhaps by that script
        make = partial(gymnasium.make, gymnasium.spec(factory)) if is_registered else partial(instantiate, factory)
        try:
            with without_main_script():
                return SubprocVecEnv([make] * count, start_method="spawn")
        except Exception as error:
            logger.warn(f"The environments stay in this process, since a worker could not make one: {error!r}")
    return [factory] * count


def explanation(advice: Recommendation, arguments: Arguments, n_envs: int, has_workers: bool) -> list[str]:
    """What was chosen, and why."""
    task = advice.survey
    network = arguments["policy_kwargs"]
    length = arguments.get("sequence_length") or arguments.get("n_steps")
    lines = [
        f"Sequences of {length} steps; {_lengths_in_words(task.lengths)}.",
        f"Memory {in_words(network['memory'])}, {network['n_lstm']} wide; gamma {arguments['gamma']}.",
    ]
    if isinstance(encoders := network.get("features_extractor"), dict):
        lines += [
            f"The encoder {name!r} for {key or 'the image'}, by its size and values." for key, name in encoders.items()
        ]
    if ignored := network.get("ignore_keys"):
        lines.append(f"Left out, as you asked or since it has only one value: {', '.join(ignored)}.")
    if limit := network.get("max_entities"):
        lines.append(f"Lists of up to {limit} entities; the longest so far had {task.longest_list}.")
    if network.get("autoregressive"):
        lines.append("Each part of the action depends on those before it.")
    if "auto" in (arguments.get("lam"), arguments.get("gae_lambda")):
        lines.append("Training measures how far ahead an action gets credit.")
    if arguments.get("curiosity") is not None:
        lines.append("Curiosity explores until episodes' returns begin to differ.")
    if not task.seconds_per_step:  # it was surveyed from logs
        return lines
    place = "in worker processes" if has_workers else "in this process"
    return [*lines, f"Environments: {n_envs}, {place}; a step took {1000 * task.seconds_per_step:.2g} ms."]


def _lengths_in_words(lengths: Sequence[int]) -> str:
    if not lengths:
        return "no episode ended"
    return f"episodes took {min(lengths)}" + (f" to {max(lengths)}" if max(lengths) > min(lengths) else "")
