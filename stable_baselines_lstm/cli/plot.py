"""Draw learning curves, with a band across seeds.

Runs that differ only in their seed share a line, their mean, in a band from the lowest to the highest.
Each environment gets a panel.
"""

import argparse
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._engine.extras import require
from .._engine.storage.atomic import atomic_write
from . import curves, flags
from .curves import Curve
from .errors import UsageError, checking

if TYPE_CHECKING:
    from matplotlib.figure import Figure
_PANELS_IN_A_ROW = 3
_LINE_STYLES = ("-", "--", ":", "-.")
_MARKED_BELOW_POINTS = 3
_SAME_LENGTH = 1.02  # runs of one length end an episode or two apart
# The legend's measures.
_LETTERS_IN_AN_INCH = 15
_LETTERS_IN_A_KEY = 7
_INCHES_IN_A_LINE = 0.2


# From the runs' values, [runs, places], to the line and the band's lower and upper edge.
Summary = Callable[[np.ndarray], Sequence[np.ndarray]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser, out=Path("curves.png"))
    parser.add_argument("--x", choices=("steps", "seconds"), default="steps", help="the horizontal axis (steps)")
    parser.add_argument("--separate", action="store_true", help="give every run a line of its own")


def add_shared_arguments(parser: argparse.ArgumentParser, out: Path) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUNS", help="runs' folders, folders of runs, or of monitor files")
    add("--out", type=Path, default=out, metavar="FILE", help=f"a .png, .svg or .pdf ({out})")
    add("--window", type=flags.count(1), metavar="STEPS", help="average the episodes over this (a 20th of the run)")
    add("--evaluations", action="store_true", help="take the evaluations' returns, and not those of training")
    add("--title", help="a title above the panels")


def run(arguments: argparse.Namespace) -> None:
    if arguments.evaluations and arguments.x != "steps":
        raise UsageError("evaluations are recorded by step, not by time; leave out --x")
    with checking():
        save(draw(read(arguments), arguments), arguments.out)
    print(f"Wrote {arguments.out}")


def save(figure: "Figure", path: Path) -> None:
    if (kind := path.suffix[1:].lower()) not in figure.canvas.get_supported_filetypes():
        raise UsageError(f"--out is {path}; expected a name that ends in .png, .svg or .pdf")
    with atomic_write(path) as file:
        figure.savefig(file, format=kind, dpi=150)


def _mean_and_range(values: np.ndarray) -> Sequence[np.ndarray]:
    return values.mean(axis=0), values.min(axis=0), values.max(axis=0)


def draw(found: Sequence[Curve], arguments: argparse.Namespace, summary: Summary = _mean_and_range) -> Any:
    panels: dict[str, list[Curve]] = {}
    for curve in found:
        panels.setdefault("" if curve.settings is None else curve.settings.env, []).append(curve)
    if len(panels) == 2 and "" in panels:  # monitor files, to be compared with runs on one environment
        panels = {max(panels): list(found)}
    rows = math.ceil(len(panels) / _PANELS_IN_A_ROW)
    columns = math.ceil(len(panels) / rows)
    size = (7, 4) if len(panels) == 1 else (5 * columns, 3.8 * rows)
    # Not pyplot, which would look for a display.
    figure = require("matplotlib.figure", extra="plot").Figure(figsize=size, layout="constrained")
    styles: dict[str, int] = {}  # so that an experiment has one colour in all panels
    for index, (env, members) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        lines = [(str(one.folder), [one]) for one in members] if arguments.separate else curves.experiments(members)
        for name, group in lines:
            name += f" ({len(group)} runs)" if len(group) > 1 else ""
            _draw_experiment(axes, name, group, styles.setdefault(name, len(styles)), summary)
        _label(axes, env, arguments)
    _add_legend(figure)
    if arguments.title:
        figure.suptitle(arguments.title, parse_math=False)
    return figure


def read(arguments: argparse.Namespace) -> list[Curve]:
    require("pandas", extra="plot")
    found = []
    for folder in curves.find(arguments.runs):
        with checking(folder):
            found.append(curves.read(folder, arguments.x, arguments.evaluations, arguments.window))
    lack = "no evaluation" if arguments.evaluations else "no finished episode"
    if not any(len(curve.x) for curve in found):
        raise UsageError(f"there is {lack} in {', '.join(map(str, arguments.runs))}; train for longer")
    for curve in found:
        if not len(curve.x):
            warnings.warn(f"{curve.folder} has {lack}, and is left out", stacklevel=1)
    return [curve for curve in found if len(curve.x)]


def _draw_experiment(axes: Any, name: str, group: Sequence[Curve], number: int, summary: Summary) -> None:
    style = {"color": f"C{number % 10}", "linestyle": _LINE_STYLES[number // 10 % len(_LINE_STYLES)]}
    x = group[0].x
    y = group[0].y
    if len(group) > 1:
        x, values = curves.band(group)
        y, low, high = summary(values) if len(x) else [x] * 3
        axes.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)
        # Where some runs have stopped, a mean of the rest would jump. They go on as thin lines.
        for curve in group if max(one.x[-1] for one in group) > _SAME_LENGTH * x.max(initial=0) else ():
            beyond = np.append(x[-1:], curve.x[curve.x > x.max(initial=-1)])
            axes.plot(beyond, np.interp(beyond, curve.x, curve.y), linewidth=0.6, **style)
    axes.plot(x, y, label=name, linewidth=1.8, marker="o" if len(x) < _MARKED_BELOW_POINTS else None, **style)


def _label(axes: Any, env: str, arguments: argparse.Namespace) -> None:
    axes.set_title(env, parse_math=False)
    axes.set(
        xlabel=arguments.x.capitalize(), ylabel="Evaluation return" if arguments.evaluations else "Training return"
    )
    axes.set_xlim(left=0)
    if arguments.x == "steps":
        axes.xaxis.set_major_formatter(require("matplotlib.ticker", extra="plot").EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Any) -> None:
    """Below the panels, where it hides no curve."""
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    names = [name for name in lines if not name.startswith("_child")]  # matplotlib's name for a line that has none
    fitting = int(figure.get_figwidth() * _LETTERS_IN_AN_INCH) // (max(map(len, names)) + _LETTERS_IN_A_KEY)
    columns = min(max(fitting, 1), len(names))
    figure.set_figheight(figure.get_figheight() + _INCHES_IN_A_LINE * math.ceil(len(names) / columns))
    handles = [lines[name] for name in names]
    legend = figure.legend(handles, names, loc="outside lower center", ncols=columns, fontsize="small", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
