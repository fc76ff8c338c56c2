"""The elementwise functions, against float64."""

import numpy as np
import pytest

from stable_baselines_lstm._engine.backends.native.graph import Graph

from .support import run

SPECIAL = np.float32([0, -0.0, 1, -1, 1e-30, -1e-30, 200, -200, 3e38, -3e38, np.inf, -np.inf, np.nan])
FUNCTIONS = {
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "log": np.log,
    "log-plus-one": np.log1p,
    "tanh": np.tanh,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "abs": np.abs,
    "negate": np.negative,
}
COMPARISONS = {"EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal, "GT": np.greater}
COMPARISONS["GE"] = np.greater_equal


def computed(op, *arrays, dtype=None):
    graph = Graph()
    operands = [graph.argument(array.shape, array.dtype) for array in arrays]
    return run(graph, [graph.node(op, arrays[0].shape, dtype or arrays[0].dtype, operands)], *arrays)[0]


@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_function_is_right_to_four_units_in_the_last_place(op):
    sizes = np.geomspace(1e-30, 1e30 if op.startswith("log-") or op == "log" else 87, 100_001)
    x = np.concatenate([sizes, -sizes, np.linspace(87, 90, 1001), np.linspace(-12, 12, 200_001), SPECIAL]).astype(
        np.float32
    )
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op](x.astype(np.float64)).astype(np.float32)
    found = computed(op, x)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(found[finite], expected[finite], maxulp=4)


@pytest.mark.parametrize(("op", "function"), [("maximum", np.maximum), ("minimum", np.minimum), *COMPARISONS.items()])
@pytest.mark.parametrize("values", [SPECIAL, np.int32([-(2**31), -1, 0, 7]), np.uint8([0, 127, 128, 255])])
def test_order_is_numpys_and_loses_no_nan(op, function, values):
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    np.testing.assert_array_equal(computed(op, a, b, dtype=function(a, b).dtype), function(a, b))


@pytest.mark.parametrize("values", [np.int32([-5, 0, 200]), np.uint8([0, 1, 255]), np.array([True, False, True])])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_conversion_keeps_the_value(values, dtype):
    np.testing.assert_array_equal(computed("convert", values, dtype=dtype), values.astype(dtype))


def test_a_call_leaves_the_callers_denormal_numbers_alone():
    computed("negate", np.float32([1]))
    assert np.float32(2e-38) / np.float32(64) > 0
