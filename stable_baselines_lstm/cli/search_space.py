"""What a study may vary: each algorithm's own choice, under a file's [search] table."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .._engine import checks
from .._engine.extras import require
from . import catalogue
from .errors import UsageError, checking
from .settings import TABLES, Settings, own_parameters, read_over
from .values import name_of


def _between(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


_SHARED = {"gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999], "n_lstm": [32, 64, 128]}
_STEP = _between(1e-4, 1e-2)
_ENTROPY = _between(1e-5, 0.1)
_LAMBDA = [0.8, 0.9, 0.95, 0.98]
_CLIP = [0.1, 0.2, 0.3]
_TRUST_REGION = {
    "timesteps_per_batch": [256, 512, 1024, 2048],
    "max_kl": _between(1e-3, 0.05),
    "vf_stepsize": _STEP,
    "entcoeff": _ENTROPY,
    "lam": _LAMBDA,
}
_REPLAY = {"batch_size": [32, 64, 128, 256], "n_step": [1, 3, 5]}
_TARGETS = {**_REPLAY, "tau": _between(1e-3, 0.05)}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "PPO1": {
        "optim_stepsize": _STEP,
        "timesteps_per_actorbatch": [128, 256, 512, 1024],
        "optim_batchsize": [64, 128, 256],
        "optim_epochs": [2, 4, 8],
        "entcoeff": _ENTROPY,
        "clip_param": _CLIP,
        "lam": _LAMBDA,
    },
    "PPO2": {
        "learning_rate": _STEP,
        "n_steps": [64, 128, 256, 512],
        "nminibatches": [1, 2, 4],
        "noptepochs": [2, 4, 8],
        "ent_coef": _ENTROPY,
        "cliprange": _CLIP,
        "lam": _LAMBDA,
    },
    "A2C": {"learning_rate": _STEP, "n_steps": [5, 16, 32, 64], "ent_coef": _ENTROPY, "vf_coef": _between(0.1, 1.0)},
    "TRPO": _TRUST_REGION,
    "GAIL": {**_TRUST_REGION, "d_stepsize": _STEP, "g_step": [1, 3, 5]},
    "DQN": {
        **_REPLAY,
        "learning_rate": _STEP,
        "exploration_fraction": _between(0.02, 0.5),
        "exploration_final_eps": _between(0.005, 0.2),
        "target_network_update_freq": [100, 500, 2000],
    },
    "SAC": {**_TARGETS, "learning_rate": _STEP},
    "TD3": {**_TARGETS, "learning_rate": _STEP, "action_noise": _between(0.03, 0.5)},
    "DDPG": {**_TARGETS, "actor_lr": _between(1e-5, 3e-3), "critic_lr": _STEP, "action_noise": _between(0.03, 0.5)},
}
# Trials that differ in these could not be compared.
_NOT_TUNED = ("algorithm", "env", "seed", "steps", "start_from")


@dataclass(frozen=True)
class SearchSpace:
    table: dict[str, Any]  # by setting: a list of choices, or {low, high, log, step}

    @classmethod
    def of(cls, settings: Settings, changes: Any, fixed: Collection[str], has_memory: bool) -> "SearchSpace":
        """The algorithm's own without the settings that are `fixed`, under `changes`, in which false removes one."""
        if not isinstance(changes, Mapping):
            raise UsageError(f"search is {changes!r}; expected a table, such as {{gamma = [0.9, 0.99]}}")
        unwanted = set(fixed)
        if not has_memory or settings.start_from is not None:
            unwanted.add("n_lstm")
        table = {name: x for name, x in (_DEFAULTS[settings.algorithm] | _SHARED).items() if name not in unwanted}
        for name, entry in _flattened(changes).items():
            with checking("search"):
                if name in _NOT_TUNED or name.startswith("eval_"):
                    raise UsageError(f"{name} cannot be tuned, since the trials' scores could not be compared")
                _insist_on_known(name, settings.algorithm)
                table[name] = entry
        space = cls({name: entry for name, entry in table.items() if entry is not False})
        if not space.table:
            raise UsageError("nothing is left to tune; name a setting in the [search] table")
        for name, entry in space.table.items():
            with checking(f"search.{name}"):
                _distribution(entry)
                for value in entry if isinstance(entry, list) else (entry["low"], entry["high"]):
                    changed(settings, {name: value})
        return space

    def distributions(self) -> dict[str, Any]:
        return {name: _distribution(entry) for name, entry in self.table.items()}

    def values(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """From what Optuna holds of a trial."""
        lists = {name: entry for name, entry in self.table.items() if isinstance(entry, list)}
        return {
            name: next(x for x in lists[name] if _label(x) == value) if name in lists else value
            for name, value in parameters.items()
        }


def changed(settings: Settings, values: Mapping[str, Any]) -> Settings:
    overrides: dict[str, Any] = {}
    for name, value in values.items():
        *tables, last = name.split(".")
        table = overrides
        for key in tables:
            table = table.setdefault(key, {})
        table[last] = value
    return read_over(settings.as_table(), None, overrides)


def _flattened(changes: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted name. The policy's arguments go by their own."""
    flat: dict[str, Any] = {}
    for key, entry in changes.items():
        first, dot, rest = f"{prefix}{key}".partition(".")
        name = name_of(first) + dot + rest
        if name.startswith("policy_kwargs.") and name_of(rest) in catalogue.policy_parameters():
            name = name_of(rest)
        if isinstance(entry, Mapping) and entry and not entry.keys() & {"low", "high"} and name_of(first) in TABLES:
            flat |= _flattened(entry, f"{name}.")
        else:
            flat[name] = list(entry) if isinstance(entry, tuple) else entry
    return flat


def _insist_on_known(name: str, algorithm: str) -> None:
    known = [*own_parameters(), *catalogue.algorithm_parameters(algorithm), *catalogue.policy_parameters(), *TABLES]
    if name.partition(".")[0] not in known:
        raise UsageError(f"{algorithm} has no setting {name!r}{checks.suggestion(name, known)}")


def _distribution(entry: Any) -> Any:
    kinds = require("optuna.distributions", extra="tune")
    if isinstance(entry, list) and entry:
        return kinds.CategoricalDistribution(list(map(_label, entry)))
    keys = set(entry) if isinstance(entry, Mapping) else set()
    if not {"low", "high"} <= keys <= {"low", "high", "log", "step"}:
        raise UsageError(
            f"got {entry!r}; expected a list of choices, {{low = 1e-4, high = 1e-2, log = true}}, or false"
        )
    numbers = [entry[key] for key in sorted(keys - {"log"})]
    for number in numbers:
        checks.number("a bound or step", number, -1e300, 1e300)
    return (kinds.IntDistribution if all(type(x) is int for x in numbers) else kinds.FloatDistribution)(**entry)


def _label(choice: Any) -> Any:
    """Optuna stores only plain choices."""
    return json.dumps(choice) if isinstance(choice, list | tuple | Mapping) else choice
