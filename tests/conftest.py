import gc
import os
from collections import Counter
from zlib import crc32

import pytest

import warpsmith as ws
from tests.support import Gpu, Host, why_no_gpu


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache. Parallel workers share one, as a user's processes would."""
    os.environ.pop("WARPSMITH_TUNING_FILE", None)
    base = tmp_path_factory.getbasetemp()
    os.environ["WARPSMITH_CACHE_DIR"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


def pytest_addoption(parser):
    parser.addoption("--cc", type=int, default=90, help="the card that the simulator stands for in `device` tests")


def pytest_collection_modifyitems(items):
    """A case of a `device` test that is marked `gpu` is for the GPU alone."""

    def is_simulated(item):
        return hasattr(item, "callspec") and item.callspec.params.get("device") == "simulator"

    for item in items:
        if item.get_closest_marker("halved") and item.get_closest_marker("slow") and crc32(item.name.encode()) & 4:
            item.add_marker("gpu")
    items[:] = [item for item in items if not (item.get_closest_marker("gpu") and is_simulated(item))]


def pytest_collection_finish():
    """Traces are full of small objects, and each full collection would walk through all of them, and torch and JAX."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


def pytest_runtest_teardown(item):
    """Parallel workers share one card, and torch would keep the most that any test of each had taken."""
    if item.get_closest_marker("gpu") and not why_no_gpu():
        import torch

        if torch.cuda.memory_reserved() > 2**30:
            gc.collect()
            torch.cuda.empty_cache()


def pytest_terminal_summary(terminalreporter):
    """The figures that tests give to `record_property`, added up by name."""
    figures = Counter()
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, figure in report.user_properties:
            figures[name] += figure
    for name, figure in figures.items():
        terminalreporter.write_line(f"{name}: {figure:,}")


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """A test that takes this runs twice, with one body: in the simulator and on the GPU."""
    with ws.simulator(cc=request.config.getoption("cc")):
        yield Gpu() if request.param == "gpu" else Host()
