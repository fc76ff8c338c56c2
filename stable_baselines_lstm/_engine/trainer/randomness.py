"""The global generators of Python and NumPy."""

import random
import sys

import numpy as np

from ..aliases import Tree


def set_global_seeds(seed: int | None) -> None:
    """Seed the global generators of Python and NumPy, and TensorFlow's if it has been imported."""
    np.random.seed(seed)
    seed = None if seed is None else int(seed)  # `random` refuses NumPy's integers
    random.seed(seed)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(seed)


def global_state() -> Tree:
    """Of Python's and NumPy's global generators, which many environments and callbacks draw from."""
    version, words, spare = random.getstate()
    return {"python": (version, np.array(words, np.uint32), spare), "numpy": np.random.get_state(legacy=False)}


def load_global_state(state: Tree) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    np.random.set_state(state["numpy"])
