"""How a script that is run again differs from the one that wrote a checkpoint."""

from collections.abc import Mapping
from typing import Any

from ..rollout.environments import is_vec_env
from . import agreement
from .job import Job

_WITHOUT_EFFECT = ("info_keys", "backend")  # on what is learned
ENVIRONMENT_PREFIX = "the environment's "


def spec_of(env: Any) -> Any:
    """gymnasium's record of how the environment was made, if there is one."""
    try:
        return env.get_attr("spec", 0)[0] if is_vec_env(env) else getattr(env, "spec", None)
    except (AttributeError, NotImplementedError):
        return None


def data_in_words(by_rank: list[dict[str, str]]) -> dict[str, str]:
    """Data that is shared out among the ranks can be compared only with that of as many ranks."""
    if all(own == by_rank[0] for own in by_rank):
        return by_rank[0]
    return {f"{name} on {len(by_rank)} ranks": " ".join(own[name] for own in by_rank) for name in by_rank[0]}


def changes(job: Job, run: Mapping[str, Any], now: dict[str, str]) -> dict[str, str]:
    """By setting, in words. A value that the call began or ended with is no change."""
    if "settings" not in run:  # formats 1 and 2
        now = agreement.hyperparameters(job)
    at_end = run.get("settings", run["hyperparameters"])
    at_start = run.get("settings_at_start", at_end)
    if "settings" in run:  # an argument that is not given has its default
        absent = {name: "its default" for name in (*now, *at_start) if name.startswith(ENVIRONMENT_PREFIX)}
        now = absent | now
        at_start = absent | at_start
    found = {
        name: f"from {at_start[name]} to {words}"
        for name, words in now.items()
        if name in at_start and words not in (at_start[name], at_end.get(name))
    }
    found.pop("observation_range", None)  # it is a part of the network, which was compared already
    return found


def steered(run: Mapping[str, Any]) -> set[str]:
    """The settings that changed during the call. A script that skips the call never makes those changes."""
    at_end = run.get("settings", {})
    return {name for name, words in run.get("settings_at_start", {}).items() if at_end.get(name) != words}


def that_matter(found: dict[str, str], steered_earlier: set[str]) -> dict[str, str]:
    return {name: change for name, change in found.items() if name not in (*_WITHOUT_EFFECT, *steered_earlier)}
