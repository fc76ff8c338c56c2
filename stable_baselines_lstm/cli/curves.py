"""Learning curves, read from runs' folders and gathered by experiment."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import logger, results_plotter
from ..bench.monitor import LoadMonitorResultsError, get_monitor_files
from .mistakes import Mistake
from .runs import Run, telling_differences
from .settings import Settings, differences

_POINTS = 400
# PPO1's and TRPO's name for a column, then PPO2's.
_COLUMNS = {
    "steps": ("TimestepsSoFar", "total_timesteps"),
    "seconds": ("TimeElapsed", "time_elapsed"),
    "return": ("EpRewMean", "ep_reward_mean"),
}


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
            raise Mistake(f"there is no folder {path}; expected a run's folder, or one that holds runs")
        if not (inside := list(_under(path))):
            raise Mistake(f"{path} holds no run and no monitor file")
        found += inside
    return list({folder.resolve(): folder for folder in found}.values())


def read(folder: Path, axis: str, evaluations: bool) -> Curve:
    """`axis` is "steps" or "seconds". The curve is empty until an episode has ended."""
    run = Run(folder)
    if evaluations:
        x, y = _evaluations(run.logs if run.exists else folder)
    else:
        x, y = _progress(run, axis) if run.exists else _episodes(folder, axis)
    # A run that was killed repeats the rows since its last checkpoint, and the later ones count.
    kept = np.isfinite(y) & (x < np.minimum.accumulate(np.append(x, np.inf)[::-1])[::-1][1:])
    return Curve(folder, run.settings() if run.exists else None, x[kept], y[kept])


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
    start, stop = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    places = np.linspace(start, stop, _POINTS if start < stop else int(start == stop))
    return places, np.array([np.interp(places, curve.x, curve.y) for curve in curves])


def _under(path: Path) -> Iterator[Path]:
    for parent, children, _ in os.walk(path):
        children[:] = sorted(child for child in children if not child.startswith("."))
        if Run(Path(parent)).exists or get_monitor_files(parent):
            children.clear()
            yield Path(parent)


def _progress(run: Run, axis: str) -> tuple[np.ndarray, np.ndarray]:
    path = run.logs / "progress.csv"
    table = logger.read_csv(path) if path.is_file() else {}
    columns = [next((table[name] for name in _COLUMNS[key] if name in table), None) for key in (axis, "return")]
    if columns[0] is None or columns[1] is None:
        return np.empty(0), np.empty(0)
    return columns[0].to_numpy(float), columns[1].to_numpy(float)


def _episodes(folder: Path, axis: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        episodes = results_plotter.load_results(folder)
    except LoadMonitorResultsError as error:
        raise Mistake(error) from error
    x = episodes["l"].cumsum() if axis == "steps" else episodes["t"]
    y = episodes["r"].rolling(results_plotter.EPISODES_WINDOW, min_periods=1).mean()
    return x.to_numpy(float), y.to_numpy(float)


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
        # Algorithms differ in all their arguments, which says nothing.
        if name != "seed" and (rival.algorithm == own.algorithm or name == "policy")
    }
    policy = [telling.pop("policy")] if "policy" in telling else []
    details = [f"{name}={value}" for name, value in telling.items() if value is not None]
    return ", ".join([own.algorithm, *policy, *details])
