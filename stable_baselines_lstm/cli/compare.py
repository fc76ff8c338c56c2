"""Tell which experiment is better, and how sure that is.

Runs that differ only in their seed are one experiment. Each gets the interquartile mean of its runs' final returns,
and each pair the probability that a run of the one beats a run of the other, with 95% bootstrap intervals.
"""

import argparse
import json
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from .._engine.extras import require
from . import curves, estimates, plot
from .curves import Curve
from .errors import UsageError, checking

_TRUSTED_RUNS = 5
_RESAMPLES_FOR_A_BAND = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    plot.add_shared_arguments(parser, out=Path("comparison.png"))
    parser.add_argument("--json", action="store_true", help="print JSON, with every run's score")
    parser.set_defaults(x="steps", separate=False)


def run(arguments: argparse.Namespace) -> None:
    with checking():
        require("scipy", extra="plot")
        found = plot.read(arguments)
    _check_one_task(found, arguments.evaluations)
    step = min(curve.x[-1] for curve in found)
    scores = {name: [_score(one, step) for one in group] for name, group in curves.experiments(found)}
    means = {name: estimates.interquartile_mean(own) for name, own in scores.items()}
    ranked = sorted(means, key=lambda name: -means[name].value)
    odds = {(a, b): estimates.probability_of_improvement(scores[a], scores[b]) for a, b in combinations(ranked, 2)}
    with checking():
        plot.save(plot.draw(found, arguments, _band), arguments.out)
    if arguments.json:
        experiments = [{"name": name, "scores": scores[name], "iqm": means[name]._asdict()} for name in ranked]
        pairs = [{"first": a, "second": b, "probability": one._asdict()} for (a, b), one in odds.items()]
        print(json.dumps({"step": step, "experiments": experiments, "pairs": pairs, "plot": str(arguments.out)}))
        return
    kind = "evaluation" if arguments.evaluations else "training"
    width = max(map(len, ranked))
    print(f"Interquartile mean of the {kind} return at step {step:,.0f}, with 95% intervals")
    for name in ranked:
        count = len(scores[name])
        print(f"  {name:<{width}}  {means[name]}  ({count} {'runs' if count > 1 else 'run'})")
    for (first, second), one in odds.items():
        print(f"Probability that [{first}] beats [{second}]: {one}")
    if min(map(len, scores.values())) < _TRUSTED_RUNS:
        print(f"With fewer than {_TRUSTED_RUNS} runs an interval is too narrow; add some with `train --seeds`.")
    print(f"Wrote {arguments.out}")


def _score(curve: Curve, step: float) -> float:
    if not np.isfinite(score := float(np.interp(step, curve.x, curve.y))):
        raise UsageError(f"the return of {curve.folder} is {score} at step {step:,.0f}; leave that run out")
    return score


def _check_one_task(found: Sequence[Curve], evaluations: bool) -> None:
    known = [(x.folder, x.settings.for_evaluation() if evaluations else x.settings) for x in found if x.settings]
    for folder, settings in known[1:]:
        for name in ("env", "env_kwargs"):
            if (own := getattr(settings, name)) != (first := getattr(known[0][1], name)):
                raise UsageError(
                    f"the runs are of different tasks: {name} is {first} in {known[0][0]}, and {own} in {folder}; "
                    "compare one task at a time"
                )


def _band(values: np.ndarray) -> Any:
    return estimates.interquartile_mean(values.T, _RESAMPLES_FOR_A_BAND)
