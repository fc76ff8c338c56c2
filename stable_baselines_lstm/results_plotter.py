"""Learning curves from Monitor's files. Run `python -m stable_baselines_lstm.results_plotter --help` for a command."""

import argparse
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ._engine.extras import require
from .bench.monitor import LoadMonitorResultsError, load_results

__all__ = [
    "COLORS",
    "EPISODES_WINDOW",
    "POSSIBLE_X_AXES",
    "X_EPISODES",
    "X_TIMESTEPS",
    "X_WALLTIME",
    "load_results",
    "main",
    "plot_curves",
    "plot_results",
    "rolling_window",
    "ts2xy",
    "window_func",
]

X_TIMESTEPS = "timesteps"
X_EPISODES = "episodes"
X_WALLTIME = "walltime_hrs"
POSSIBLE_X_AXES = [X_TIMESTEPS, X_EPISODES, X_WALLTIME]
EPISODES_WINDOW = 100
COLORS = [
    *("blue", "green", "red", "cyan", "magenta", "yellow", "black", "purple", "pink", "brown", "orange", "teal"),
    *("coral", "lightblue", "lime", "lavender", "turquoise", "darkgreen", "tan", "salmon", "gold", "plum"),
    *("darkred", "darkblue"),
]


def rolling_window(array: np.ndarray, window: int) -> np.ndarray:
    """A view of each run of `window` neighbours along the last axis."""
    array = np.asarray(array)
    if array.shape[-1] < window:
        return np.empty((*array.shape[:-1], 0, window), array.dtype)
    return np.lib.stride_tricks.sliding_window_view(array, window, axis=-1)


def window_func(
    var_1: np.ndarray, var_2: np.ndarray, window: int, func: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """`func`, such as `np.mean`, over each window of `var_2`, after the values of `var_1` where the windows end."""
    return var_1[window - 1 :], func(rolling_window(var_2, window), axis=-1)


def ts2xy(timesteps: Any, xaxis: str) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's place on `xaxis`, and its return, from the data frame of `load_results`."""
    if xaxis not in POSSIBLE_X_AXES:
        raise ValueError(f"xaxis is {xaxis!r}; expected one of {POSSIBLE_X_AXES}")
    if xaxis == X_TIMESTEPS:
        places = timesteps["l"].to_numpy().cumsum()
    elif xaxis == X_WALLTIME:
        places = timesteps["t"].to_numpy() / 3600
    else:
        places = np.arange(len(timesteps))
    return places, timesteps["r"].to_numpy(copy=True)


def plot_curves(xy_list: Iterable[tuple[np.ndarray, np.ndarray]], xaxis: str, title: str) -> None:
    """Open a figure with a dot per episode, and a line for the mean of the last EPISODES_WINDOW."""
    _draw(list(xy_list), xaxis, title, names=())


def plot_results(
    dirs: Iterable[str | os.PathLike[str]], num_timesteps: float | None, xaxis: str, task_name: str
) -> None:
    """Open a figure with a curve for each folder of monitor files, up to `num_timesteps` unless that is None."""
    folders = [dirs] if isinstance(dirs, str | os.PathLike) else list(dirs)
    curves = []
    for folder in folders:
        episodes = load_results(folder)
        if num_timesteps is not None:
            episodes = episodes[episodes["l"].cumsum() <= num_timesteps]
        curves.append(ts2xy(episodes, xaxis))
    _draw(curves, xaxis, task_name, names=[os.fspath(folder) for folder in folders])


def _draw(curves: Sequence[tuple[np.ndarray, np.ndarray]], xaxis: str, title: str, names: Sequence[str]) -> None:
    if not any(len(x) for x, _ in curves):
        raise ValueError("there is no finished episode to plot; train for longer, or raise num_timesteps")
    figure, axes = require("matplotlib.pyplot", extra="plot").subplots(figsize=(8, 3))
    dots = []
    for index, (x, y) in enumerate(curves):
        color = COLORS[index % len(COLORS)]
        has_mean = len(x) >= EPISODES_WINDOW
        dots.append(axes.scatter(x, y, s=4, color=color, alpha=0.25 if has_mean else 1, linewidths=0))
        if has_mean:
            axes.plot(*window_func(x, y, EPISODES_WINDOW, np.mean), color=color)
    if len(names) > 1:
        legend = axes.legend(dots, names, markerscale=3, fontsize="small")
        for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=True):
            handle.set_alpha(1)
            text.set_parse_math(False)  # a folder's name is not TeX
    axes.set_xlim(left=0)
    axes.set(title=title, xlabel=xaxis, ylabel="Episode Rewards")
    figure.tight_layout()


def main() -> None:
    """The command line."""
    parser = argparse.ArgumentParser(description="Plot the returns in Monitor's files.")
    parser.add_argument("--dirs", nargs="+", default=["./log"], help="folders of monitor files (default: ./log)")
    parser.add_argument("--num_timesteps", type=float, help="where to cut the curves (default: at their end)")
    parser.add_argument("--xaxis", choices=POSSIBLE_X_AXES, default=X_TIMESTEPS)
    parser.add_argument("--task_name", default="", help="the title")
    parser.add_argument("--output", help="a picture file to write, instead of opening a window")
    arguments = parser.parse_args()
    try:
        plot_results(arguments.dirs, arguments.num_timesteps, arguments.xaxis, arguments.task_name)
        pyplot = require("matplotlib.pyplot", extra="plot")
        if arguments.output:
            pyplot.savefig(arguments.output)
        else:
            pyplot.show()
    except (LoadMonitorResultsError, ModuleNotFoundError, OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
