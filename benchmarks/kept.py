"""Results that are kept in results/ as they come, so that a benchmark's second call only does what is missing.

Delete that folder after changing the library.
"""

import argparse
import json
import os
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

FOLDER = Path(__file__).with_name("results")


def parser(description, names, seeds):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=list(names), help=f"by default all of: {', '.join(names)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(seeds))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    return parser


def results(measure, runs, jobs):
    """`measure(run)` for each of `runs`, which are dicts of plain values."""
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        return list(pool.map(partial(_kept, measure), runs))


def _kept(measure, run):
    path = FOLDER / f"{run['task']}.{run['seed']}.{zlib.crc32(json.dumps(run, sort_keys=True).encode()):08x}.json"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        path.write_text(json.dumps({"run": run, **measure(run)}))
    return json.loads(path.read_text())


def listed(values):
    digits = 2 if max(map(abs, values)) <= 1.01 else 0
    return ", ".join(f"{value:,.{digits}f}" for value in values).replace("-", "−")
