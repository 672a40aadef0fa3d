import os
from pathlib import Path

import pytest

import sparsum as ss


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Every run compiles afresh, and leaves the user's cache alone."""
    os.environ["SPARSUM_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(autouse=True)
def restore_threads():
    count = ss.get_num_threads()
    yield
    ss.set_num_threads(count)


@pytest.fixture
def shared():
    """The optional folder of real matrices and reference cases."""
    if not (folder := os.environ.get("SPARSUM_SHARED")):
        pytest.skip("SPARSUM_SHARED is not set")
    return Path(folder)
