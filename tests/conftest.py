import gc
import os

import pytest

from tests.support import Gpu, Host, why_no_gpu


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache. Parallel workers share one, as a user's processes would."""
    os.environ.pop("WARPSMITH_TUNING_FILE", None)
    base = tmp_path_factory.getbasetemp()
    os.environ["WARPSMITH_CACHE_DIR"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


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


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """A test that takes this runs twice, with one body: in the simulator and on the GPU."""
    return Gpu() if request.param == "gpu" else Host()
