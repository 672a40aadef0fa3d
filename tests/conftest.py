import os
import sys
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


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the GPU's tests on a real one")


def pytest_itemcollected(item):
    if "cuda" in (
        *item.fixturenames,
        getattr(item, "callspec", None) and item.callspec.params.get("device"),
    ):
        item.add_marker("gpu")


@pytest.fixture
def cuda(request, monkeypatch):
    """The device "cuda": the executor behind a stand-in for CuPy, or with `--gpu`, a real one."""
    from sparsum.backend import ptx
    from sparsum.gpu import driver

    if request.config.getoption("--gpu"):
        try:
            driver.cupy()
        except ss.SparsumError as error:
            pytest.skip(f"nothing ran on hardware: {error}")
        return "cuda"
    import fake_cupy

    def assembly(text, assemble=ptx.assembly):
        # The executor has its own library, so it can do without libdevice.
        fake_cupy.sources[code := assemble(text).replace(".extern .func", ".func")] = text
        return code

    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setattr(ptx, "assembly", assembly)
    request.addfinalizer(driver._connection.cache_clear)
    return "cuda"


@pytest.fixture
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def shared():
    """The optional folder of real matrices and reference cases."""
    if not (folder := os.environ.get("SPARSUM_SHARED")):
        pytest.skip("SPARSUM_SHARED is not set")
    return Path(folder)
