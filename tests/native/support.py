"""Run a graph with a fence round each array, which shows any write that strays."""

import numpy as np

from stable_baselines_lstm._engine.backends.native.program import Program, code_for

FENCE = 0xFF  # as a float it is NaN, so a stray read shows too
FENCE_BYTES = 256


def fenced(array):
    memory = np.full(array.nbytes + 2 * FENCE_BYTES, FENCE, np.uint8)
    inside = np.ndarray(array.shape, array.dtype, memory, FENCE_BYTES)
    inside[...] = array
    return inside


def run(graph, results, *arguments, lanes=None):
    program = Program(code_for(graph, results, lanes))
    given = [fenced(one) for one in arguments]
    found = [fenced(np.ones(*one)) for one in program.results]
    program.bind(given, found)()
    for array in (*given, *found):
        assert (array.base[:FENCE_BYTES] == FENCE).all() and (array.base[-FENCE_BYTES:] == FENCE).all()
    for before, after in zip(arguments, given, strict=True):
        np.testing.assert_array_equal(before, after)
    return found
