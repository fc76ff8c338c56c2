import gc
import os
import tempfile
from unittest import mock

import pytest

from tests.support.mpi import ROOT
from tests.support.upstream import open_mpi, upstream_python  # noqa: F401

# Scripts that the tests launch import `tests.support` too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
# The networks here are tiny, so compiling them takes longer than running them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Waiting ranks otherwise spin, on the very cores that the other ranks and tests need.
os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
# With TensorFlow's millions of objects, the collector's usual pace takes a fifth of the time.
gc.set_threshold(20_000)
if "SB_LSTM_CACHE" not in os.environ:  # one for all workers and scripts, and not the user's own
    CACHE = tempfile.TemporaryDirectory(prefix="compiled-")
    os.environ["SB_LSTM_CACHE"] = CACHE.name
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # or scripts would inherit what importing JAX sets
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    # Importing TensorFlow 2 sets this, and upstream's TensorFlow 1 would inherit it.
    os.environ.pop("TF2_BEHAVIOR", None)


@pytest.fixture
def policy_registry():
    """Forgets afterwards the policies that the test has registered."""
    from stable_baselines_lstm._engine.config.policy import POLICIES

    with mock.patch.dict(POLICIES):
        yield
