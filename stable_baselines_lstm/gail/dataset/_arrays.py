"""Recorded episodes as the named arrays of an .npz, and back. docs/file-formats.md lists them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..._engine.aliases import Action, GivenArguments, Nest
from ..._engine.imitation.episodes import Episodes, place_of
from ..._engine.network.normalization import Rows
from ..._engine.trees import mapped, rows_of, with_paths

REQUIRED = ("obs", "actions", "episode_starts")
OPTIONAL = ("episode_returns", "rewards", "terminated", "action_masks", "loss_mask", "final_obs", "final_action_masks")


def episodes_from(given: GivenArguments, source: str) -> tuple[Episodes, np.ndarray]:
    """Also each episode's return.

    Raises:
        ValueError: If an array is missing, has the wrong length, or holds a NaN.
    """
    names = {key.partition("/")[0] for key in given}
    if missing := [key for key in REQUIRED if key not in names]:
        raise ValueError(f"the expert data lacks {missing}; expected the keys {list(REQUIRED)}")
    observations = _parts(given, "obs")
    actions = flat_actions(_nest(given, "actions"))
    starts = _as_array("episode_starts", given["episode_starts"])
    per_step = {**_named("obs", observations), **_named_actions(actions), "episode_starts": starts}
    per_step |= {key: _as_array(key, given[key]) for key in ("terminated", "loss_mask", "action_masks") if key in given}
    lengths = {key: len(array) for key, array in per_step.items()}
    if len(set(lengths.values())) > 1 or starts.size != len(starts):
        raise ValueError(f"the expert data has the lengths {lengths}; expected one row of each for every step")
    # Some recordings have a placeholder there, and serve all that needs no rewards.
    with suppress(KeyError, ValueError):
        per_step["rewards"] = _as_array("rewards", given["rewards"]).reshape(len(starts))
    starts = starts.astype(bool).reshape(-1)
    starts[0] = True
    if "terminated" in per_step:  # an episode's end is followed by a start, whether or not the data says so
        starts[1:] |= per_step["terminated"].astype(bool).reshape(-1)[:-1]
    for key, array in per_step.items():
        if (row := _first_bad_row(array)) is not None:
            raise ValueError(
                f"the expert's {key!r} is {array[row]} in {place_of(row, starts)}; expected finite numbers"
            )
    episodes = Episodes(
        source=source,
        observations=observations,
        actions=actions,
        starts=starts,
        rewards=per_step.get("rewards"),
        legal=_as_masks(per_step["action_masks"]) if "action_masks" in per_step else None,
        terminated=_as_flags(per_step.get("terminated")),
        valid=_as_flags(per_step.get("loss_mask")),
    )
    return _with_finals(episodes, given) if "final_obs" in names else episodes, _returns(episodes, given)


def arrays_of(episodes: Episodes) -> dict[str, np.ndarray]:
    """The inverse of `episodes_from`."""
    arrays = {
        **_named_actions(episodes.actions),
        **_named("obs", episodes.observations),
        "rewards": episodes.rewards,
        "episode_starts": episodes.starts,
        "terminated": episodes.terminated,
        "loss_mask": episodes.valid,
        "action_masks": episodes.legal,
        **_named("final_obs", episodes.final_observations or {}),
        "final_action_masks": episodes.final_legal,
    }
    return {key: array for key, array in arrays.items() if array is not None}


def first_episodes(episodes: Episodes, count: int) -> Episodes:
    end = episodes.last_steps[count - 1] + 1

    def first(name: str, rows: int) -> Nest:
        return None if (field := getattr(episodes, name)) is None else rows_of(field, slice(rows))

    by_step = ("observations", "actions", "starts", "rewards", "terminated", "legal", "valid")
    return replace(
        episodes,
        **{name: first(name, end) for name in by_step},
        **{name: first(name, count) for name in ("final_observations", "final_legal")},
    )


def flat_actions(nest: Nest) -> Action:
    """One array, or for a Dict or Tuple space, arrays by their paths."""
    parts = _by_path(nest, "actions")
    return parts.get("", parts)


def _nest(given: GivenArguments, key: str) -> Nest:
    """From one array, a dict or tuple of them, a list of dicts, or arrays under names such as "obs/arm"."""
    nest = given.get(key)
    if nest is None:
        return {name.removeprefix(f"{key}/"): x for name, x in given.items() if name.startswith(f"{key}/")}
    if isinstance(nest, list | np.ndarray) and np.iterable(nest) and isinstance(next(iter(nest), None), Mapping):
        try:
            return mapped(lambda *rows: list(rows), *nest)
        except KeyError as error:
            raise ValueError(f"some rows of the expert's {key!r} lack the entry {error}") from None
    return dict(nest) if isinstance(nest, Mapping) else nest


def _by_path(nest: Nest, key: str) -> Rows:
    return {"/".join(map(str, path)): _as_array("/".join([key, *map(str, path)]), x) for path, x in with_paths(nest)}


def _parts(given: GivenArguments, key: str) -> Rows:
    """Observations, by leaf."""
    return {f"observation/{path}".removesuffix("/"): array for path, array in _by_path(_nest(given, key), key).items()}


def _named_actions(actions: Action) -> Rows:
    return {f"actions/{path}": x for path, x in actions.items()} if isinstance(actions, dict) else {"actions": actions}


def _named(key: str, observations: Rows) -> Rows:
    return {key + name.removeprefix("observation"): array for name, array in observations.items()}


def _as_array(key: str, rows: Nest) -> np.ndarray:
    try:
        array = np.asarray(rows)
    except ValueError:
        raise ValueError(f"the rows of the expert's {key!r} differ in shape; expected one shape") from None
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"the expert's {key!r} has shape {array.shape}; expected at least one row")
    are_paths = key == "obs" and array.dtype.kind == "U" and array.ndim == 1
    if array.dtype.kind not in "biuf" and not are_paths:
        raise ValueError(f"the expert's {key!r} has dtype {array.dtype}; expected numbers")
    return array


def _as_flags(array: np.ndarray | None) -> np.ndarray | None:
    return None if array is None else array.astype(bool).reshape(len(array))


def _as_masks(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1).astype(bool)


def _first_bad_row(array: np.ndarray) -> int | None:
    if array.dtype.kind != "f" or (is_finite := np.isfinite(array).reshape(len(array), -1).all(1)).all():
        return None
    return int(is_finite.argmin())


def _with_finals(episodes: Episodes, given: GivenArguments) -> Episodes:
    finals = _parts(given, "final_obs")
    arrays = _named("final_obs", finals)
    if "final_action_masks" in given:
        arrays["final_action_masks"] = _as_array("final_action_masks", given["final_action_masks"])
    count = len(episodes.last_steps)
    for key, array in arrays.items():
        if len(array) != count:
            raise ValueError(
                f"the expert's {key!r} has {len(array):,} rows; expected one for each of {count:,} episodes"
            )
        if (row := _first_bad_row(array)) is not None:
            raise ValueError(f"the expert's {key!r} is {array[row]} in episode {row:,}; expected finite numbers")
    masks = arrays.get("final_action_masks")
    return replace(episodes, final_observations=finals, final_legal=None if masks is None else _as_masks(masks))


def _returns(episodes: Episodes, given: GivenArguments) -> np.ndarray:
    if "episode_returns" not in given:
        if episodes.rewards is None:
            raise ValueError("the expert data lacks ['episode_returns']; expected those, or 'rewards' for each step")
        return np.add.reduceat(episodes.rewards.astype(np.float64), np.flatnonzero(episodes.starts))
    returns = _as_array("episode_returns", given["episode_returns"])
    if (row := _first_bad_row(returns)) is not None:
        raise ValueError(f"the expert's 'episode_returns' is {returns[row]} in row {row:,}; expected finite numbers")
    return returns
