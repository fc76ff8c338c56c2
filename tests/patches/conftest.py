from contextlib import closing

import pytest

from tests.patches.library import Upstream, patched_copy


@pytest.fixture(scope="session")
def patched_library(upstream_python, tmp_path_factory):
    return patched_copy(upstream_python, tmp_path_factory.mktemp("patched"))


@pytest.fixture(scope="package")
def patched(upstream_python, patched_library):
    """Runs a scenario on the patched library."""
    with closing(Upstream(upstream_python, patched_library)) as upstream:
        yield upstream


@pytest.fixture(scope="package")
def unpatched(upstream_python, tmp_path_factory):
    """Runs a scenario on the library as it was released."""
    with closing(Upstream(upstream_python, tmp_path_factory.mktemp("empty"))) as upstream:
        yield upstream
