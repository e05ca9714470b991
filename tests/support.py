"""What the tests share: moving arrays to a device with their strides intact, and exact inputs."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

import warpsmith as ws
from warpsmith.cli import app
from warpsmith.runtime.cuda import gpu

ROOT = Path(__file__).parent.parent
bf16, f16, f32 = np.dtype(ml_dtypes.bfloat16), np.dtype(np.float16), np.dtype(np.float32)


@cache
def why_no_gpu():
    try:
        if gpu(0).cc != 90:
            return f"no Hopper GPU: there is only an {gpu(0).name}"
    except ws.DriverError as error:
        return f"no Hopper GPU: {str(error).split('.')[0]}"
    import torch

    return None if torch.cuda.is_available() else "the GPU tests need a CUDA build of torch"


class Host:
    """The simulator's arrays are NumPy's."""

    is_gpu = False

    def put(self, array):
        return array

    def get(self, array):
        return array


class Gpu:
    is_gpu = True

    def put(self, array):
        """A torch tensor with the same strides, in a copy of the whole buffer that `array` is a view of."""
        import torch

        if not array.size:  # its bytes could not be viewed as a wider type
            return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name)).cuda()
        base = array
        while isinstance(base.base, np.ndarray):
            base = base.base
        memory = torch.from_numpy(base.ravel("K").view(np.uint8).copy()).cuda().view(getattr(torch, array.dtype.name))
        offset = (array.ctypes.data - base.ctypes.data) // array.itemsize
        return memory.as_strided(array.shape, [stride // array.itemsize for stride in array.strides], offset)

    def get(self, tensor):
        import torch

        flat = tensor.cpu().contiguous().reshape(-1).clone(memory_format=torch.contiguous_format)
        return flat.view(torch.uint8).numpy().view(ws.dtypes.any_dtype(tensor.dtype).numpy).reshape(tensor.shape)


def run(device, kernel, *arguments, **constants):
    """Launch a `ws.jit` kernel on copies of the NumPy arrays among the arguments, and return what they then hold."""
    placed = [device.put(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments]
    kernel(*placed, **constants)
    return [device.get(y) for x, y in zip(arguments, placed, strict=True) if isinstance(x, np.ndarray)]


def called(device, function, *arguments, **named):
    """Each result of a function, for arguments whose arrays are put on the device."""

    def put(x):
        return tuple(map(put, x)) if type(x) is tuple else device.put(x) if isinstance(x, np.ndarray) else x

    results = function(*map(put, arguments), **{name: put(x) for name, x in named.items()})
    return [device.get(x) for x in (results if type(results) is tuple else [results])]


def integers(*shape, dtype=bf16, seed=0):
    """Small whole numbers, whose products sum exactly in f32 in any order."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def laid_out(array, major="row", fill=np.nan):
    """The same values, row- or column-major, in rows padded with `fill` to the next multiple of 16 bytes."""
    if major == "column":
        return laid_out(array.swapaxes(-1, -2), "row", fill).swapaxes(-1, -2)
    step = 16 // array.itemsize
    padded = np.full((*array.shape[:-1], -(-array.shape[-1] // step) * step), fill, array.dtype)
    padded[..., : array.shape[-1]] = array
    return padded[..., : array.shape[-1]]


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def assert_exact(actual, expected):
    """`actual` is the float64 reference, rounded once to its own type."""
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(actual.dtype).astype(np.float64))


def python(code, check=True, **environment):
    """Run `code` in a new interpreter that sees this checkout."""
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT}"} | environment
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 or not check, done.stderr
    return done


def warpsmith(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def sass(program, folder):
    import nvidia

    installed = (str(path) for root in nvidia.__path__ for path in Path(root).glob("*/bin/nvdisasm"))
    nvdisasm = next(installed, None) or shutil.which("nvdisasm") or pytest.skip("needs nvdisasm")
    (cubin := folder / "kernel.cubin").write_bytes(program.binary.cubin)
    return subprocess.run([nvdisasm, "-c", cubin], capture_output=True, text=True, check=True).stdout
