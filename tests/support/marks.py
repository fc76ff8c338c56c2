"""CI has twenty minutes. Further variants of what it tests run in `make soak`."""

import pytest


def with_thorough(values, in_ci):
    """Parameters for a test, of which CI runs only those `in_ci`."""
    return [value if value in in_ci else pytest.param(value, marks=pytest.mark.thorough) for value in values]
