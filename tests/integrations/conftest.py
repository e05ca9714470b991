import pytest


@pytest.fixture
def put(device):
    """A test that takes this runs on both of JAX's backends."""
    import jax

    if device.is_gpu and jax.default_backend() != "gpu":
        pytest.skip("JAX has no CUDA plugin")
    place = jax.devices("gpu" if device.is_gpu else "cpu")[0]
    with jax.default_device(place):
        yield lambda *arrays: jax.device_put(arrays, place)
