"""The chains inside torch and JAX."""

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests import chains
from tests.integrations.test_fusions import on
from tests.support import assert_exact, integers

GROUPED = integers(6, 8), integers(2, 8, 16), integers(2, 16, 8), integers(2, 16)
IMAGES = integers(2, 16, 5, 4), integers(8, 16, 1, 3), integers(24, 8, 1, 1)
OFFSETS = np.array([1, 6], np.int32)


def both(a, b0, b1, bias, image, weight0, weight1, offsets):
    return (
        ws.chained_matmul(a, b0, b1, bias0=bias, activation0="relu", offsets=offsets),
        ws.chained_conv2d(image, weight0, weight1, stride=[2, 1], padding=1, alpha0=0.5),
    )


def check(rows, images):
    assert_exact(rows, chains.grouped_reference(*GROUPED[:3], OFFSETS, bias0=GROUPED[3], activation0="relu"))
    assert_exact(images, chains.conv_reference(*IMAGES, stride=(2, 1), padding=1, alpha0=0.5))


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_torch_compiles_them_whole(device, dynamic):
    torch.compiler.reset()
    tensors = on(device, *GROUPED, *IMAGES)
    tensors[4] = tensors[4].contiguous(memory_format=torch.channels_last)
    compiled = torch.compile(both, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    results = compiled(*tensors, torch.from_numpy(OFFSETS).to(tensors[0].device))
    check(*(x.float().cpu().numpy().astype(GROUPED[0].dtype) for x in results))
    meta = ws.chained_conv2d(*(x.to("meta") for x in tensors[4:]), stride=(2, 1), padding=1)
    assert meta.stride() == results[1].stride() and meta.stride(1) == 1


def test_autocast_reaches_every_operand():
    with torch.autocast("cpu", torch.bfloat16):
        out = ws.chained_conv2d(*(torch.ones(x.shape, device="cpu") for x in IMAGES))
    assert out.dtype is torch.bfloat16 and (out == 8 * 16 * 3).all()


@pytest.mark.slow
def test_jax_compiles_and_maps_them():
    jax = pytest.importorskip("jax")
    arrays = [jax.device_put(x, jax.devices("cpu")[0]) for x in (*GROUPED, *IMAGES, OFFSETS)]
    check(*map(np.asarray, jax.jit(both)(*arrays)))
    mapped = jax.vmap(lambda b0, b1: ws.chained_matmul(arrays[0], b0, b1))(*arrays[1:3])
    assert_exact(np.asarray(mapped), chains.reference(*GROUPED[:3]))
