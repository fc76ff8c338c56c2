"""Learning curves, read from runs' folders and gathered by experiment."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import logger
from .._engine.logs.episodes import ABANDONED
from .._engine.logs.table import STEP_COLUMNS
from ..bench.monitor import LoadMonitorResultsError, get_monitor_files, load_results
from .errors import UsageError
from .runs import Run, telling_differences
from .settings import Settings, differences

_Episodes = tuple[np.ndarray, np.ndarray, np.ndarray]  # when each ended, in steps and in seconds, and its return
_POINTS = 400
_WINDOWS_IN_A_RUN = 20
# What the algorithms call these columns of the log. GAIL's first is the environment's own.
_RETURNS = ("EpTrueRewMean", "EpRewMean", "ep_reward_mean", "ep_rewmean", "rollout/return_history")
_SECONDS = ("TimeElapsed", "time_elapsed", "total/duration")


@dataclass(frozen=True)
class Curve:
    folder: Path
    settings: Settings | None  # None for a folder of monitor files
    x: np.ndarray
    y: np.ndarray


def find(paths: Sequence[Path]) -> list[Path]:
    """The runs, and the folders of monitor files, that are at or under `paths`."""
    found = []
    for path in paths:
        if not path.is_dir():
            raise UsageError(f"there is no folder {path}; expected a run's folder, or one that holds runs")
        if not (inside := list(_under(path))):
            raise UsageError(f"{path} holds no run and no monitor file")
        found += inside
    return list({folder.resolve(): folder for folder in found}.values())


def read(folder: Path, axis: str = "steps", evaluations: bool = False, window: int | None = None) -> Curve:
    """The mean return of the episodes that ended in the last `window` steps, against "steps" or "seconds".

    The logged mean will not do: it lags far behind long episodes, and the algorithms take it over different numbers.
    """
    run = Run(folder)
    logs, settings = (run.logs, run.settings()) if run.exists else (folder, None)
    if evaluations:
        return Curve(folder, settings, *_evaluations(logs))
    steps, seconds, returns = _episodes(logs, has_progress=run.exists)
    if not len(steps):
        return Curve(folder, settings, steps, returns)
    width = window or steps[-1] / _WINDOWS_IN_A_RUN
    # From half a window on, since a mean of the first episode or two would set the picture's scale.
    ends = np.unique(np.searchsorted(steps, np.linspace(min(width / 2, steps[-1]), steps[-1], _POINTS)))
    starts = np.searchsorted(steps, steps[ends] - width, side="right")
    means = np.array([returns[start : end + 1].mean() for start, end in zip(starts, ends, strict=True)])
    return Curve(folder, settings, (steps if axis == "steps" else seconds)[ends], means)


def experiments(curves: Sequence[Curve]) -> list[tuple[str, list[Curve]]]:
    """Runs that differ only in their seed, each group under a name that says what sets it apart."""
    groups: list[list[Curve]] = []
    for curve in curves:
        group = next((group for group in groups if _are_repeats(group[0], curve)), None)
        groups.append([curve]) if group is None else group.append(curve)
    names = [_name(group[0], [other[0] for other in groups]) for group in groups]
    uses = Counter(names)
    return [
        (name if uses[name] == 1 else str(group[0].folder), group) for name, group in zip(names, groups, strict=True)
    ]


def band(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Places [P], and each run's value there, [runs, P], over the stretch that all of them cover."""
    start = max(curve.x[0] for curve in curves)
    stop = min(curve.x[-1] for curve in curves)
    places = np.linspace(start, stop, _POINTS if start < stop else int(start == stop))
    return places, np.array([np.interp(places, curve.x, curve.y) for curve in curves])


def _under(path: Path) -> Iterator[Path]:
    for parent, children, _ in os.walk(path):
        children[:] = sorted(child for child in children if not child.startswith("."))
        if Run(Path(parent)).exists or get_monitor_files(parent):
            children.clear()
            yield Path(parent)


def _episodes(folder: Path, has_progress: bool) -> _Episodes:
    if not get_monitor_files(folder):
        return _logged_means(folder / "progress.csv")
    try:
        table = load_results(folder)
    except LoadMonitorResultsError as error:
        raise UsageError(error) from error
    steps = table["l"].to_numpy(float).cumsum()
    seconds = table["t"].to_numpy(float)
    returns = table["r"].to_numpy(float)
    if spans := table.attrs[ABANDONED]:
        return steps, seconds - sum((end - start) * (seconds > end) for start, end in spans), returns
    if has_progress and len(steps):
        return _as_logged(folder / "progress.csv", steps, seconds, returns)
    return steps, seconds, returns


def _logged_means(log: Path) -> _Episodes:
    """Compiled environments and games have no monitor files, so each row stands for an episode."""
    table = logger.read_csv(log) if log.is_file() else {}
    names = [next((name for name in kind if name in table), None) for kind in (STEP_COLUMNS, _SECONDS, _RETURNS)]
    if None in names:
        return np.empty(0), np.empty(0), np.empty(0)
    steps, seconds, returns = (table[name].to_numpy(float) for name in names)
    known = np.isfinite(returns)
    return steps[known], seconds[known], returns[known]


def _as_logged(log: Path, played: np.ndarray, seconds: np.ndarray, returns: np.ndarray) -> _Episodes:
    """Leave out what a killed run played after its last checkpoint, and the time for which a run stood still.

    This goes by the log's rows, for monitor files of formats 1 and 2, which do not say so themselves.
    """
    table = logger.read_csv(log) if log.is_file() else {}
    columns = [table[name].to_numpy(float) for name in (*STEP_COLUMNS, *_SECONDS) if name in table]
    if len(columns) != 2 or not len(columns[0]):
        return played, seconds, returns
    steps, elapsed = columns
    stands = steps < np.minimum.accumulate(np.append(steps, np.inf)[::-1])[::-1][1:]  # no later row goes back to it
    gains = np.diff(steps, prepend=0)
    played_by_row = np.where(gains > 0, gains, steps[0]).cumsum()
    rows = np.searchsorted(played_by_row, played).clip(max=len(steps) - 1)
    kept = stands[rows]
    places = (played - played_by_row[rows] + steps[rows])[kept]
    after_last_row = np.maximum(places - steps[-1], 0) * elapsed[-1] / steps[-1]
    return places, np.interp(places, [0, *steps[stands]], [0, *elapsed[stands]]) + after_last_row, returns[kept]


def _evaluations(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    if not (path := folder / "evaluations.npz").is_file():
        return np.empty(0), np.empty(0)
    with np.load(path) as saved:
        steps = saved["timesteps"].astype(float)
        return steps, np.nanmean(saved["results"].reshape(len(steps), -1), axis=1)


def _are_repeats(one: Curve, other: Curve) -> bool:
    if one.settings is None or other.settings is None:
        return False
    return set(telling_differences(one.settings, other.settings)) <= {"seed"}


def _name(curve: Curve, among: Sequence[Curve]) -> str:
    if (own := curve.settings) is None:
        return str(curve.folder)
    rivals = [other.settings for other in among if other.settings is not None and other.settings.env == own.env]
    telling = {
        name: differences(own, rival)[name][0]
        for rival in rivals
        for name in telling_differences(own, rival)
        # Two algorithms, or two policies, have different arguments anyway.
        if name == "policy" or (name != "seed" and (rival.algorithm, rival.policy) == (own.algorithm, own.policy))
    }
    policy = [telling.pop("policy")] if "policy" in telling else []
    details = [f"{name}={value}" for name, value in telling.items() if value not in (None, [])]
    return ", ".join([own.algorithm, *policy, *details])
