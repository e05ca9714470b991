import gc
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests import quantized
from tests.groups import grouped
from tests.runner_operands import runner_operands
from tests.support import Gpu, assert_exact, bf16, f32, integers, product
from warpsmith import dtypes
from warpsmith.operators.tensors import TensorWrapper
from warpsmith.runtime.frameworks import BY_TYPE, common, wait
from warpsmith.runtime.simulator import Simulator


class Foreign:
    """An array that can be reached only through DLPack."""

    def __init__(self, inner, place=(1, 0)):
        self.inner, self.place, self.streams = inner, place, []

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.place


class Old(Foreign):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__()


class WithNamespace(Foreign):
    device = "cpu"

    def __array_namespace__(self):
        def empty(shape, **options):
            return WithNamespace(np.empty(shape, **options))

        return SimpleNamespace(float16=np.float16, float64=np.float32, empty=empty)


class Bare:
    """A torch tensor, on any device, with nothing but the protocol."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


@pytest.fixture
def bare(device):
    def wrap(array):
        tensor = torch.from_numpy(np.array(array, order="C").view(np.uint8)).view(getattr(torch, array.dtype.name))
        return Bare(tensor.cuda() if device.is_gpu else tensor)

    return wrap


def read(result):
    return Gpu().get(torch.from_dlpack(result))


def described(x):
    return BY_TYPE[type(x)].describe(x, "x")


TORCH_TYPES = "bool int8 int64 uint8 uint32 float16 bfloat16 float32 float64 float8_e4m3fn float8_e5m2 float8_e8m0fnu"


@pytest.mark.parametrize("producer", [Foreign, Old])
@pytest.mark.parametrize("name", [*TORCH_TYPES.split(), "float4_e2m1fn_x2"])
def test_a_capsule_says_what_torch_does(producer, name):
    x = torch.zeros(3, 4, 64, dtype=torch.uint8).view(getattr(torch, name))[1:, :, 2:].mT
    assert described(producer(x)) == described(x)


@pytest.mark.parametrize("x", [np.zeros((4, 6), np.float16), np.zeros((4, 6))[::-1, ::2], np.zeros((), np.int32)])
def test_a_capsule_says_what_numpy_does(x):
    assert described(Foreign(x)) == described(Old(x)) == described(x)


def test_read_only_arrays_and_other_layouts_have_other_signatures():
    framework, frozen = BY_TYPE[Foreign], np.zeros((4, 4))
    frozen.flags.writeable = False
    framework.require_writable(Foreign(frozen.copy()), "out")
    with pytest.raises(ValueError, match="`out` is read-only"):
        framework.require_writable(Foreign(frozen), "out")
    arrays = (frozen, frozen.copy(), np.ones((4, 4)), np.ones((4, 4)).T)
    assert len({framework.signature(Foreign(x)) for x in arrays}) == 3


def test_a_wrapper_exports_once_and_holds_the_memory():
    x = Foreign(np.zeros(8))
    alive, tensor = weakref.ref(x.inner), TensorWrapper(x)
    x.inner = None
    assert alive() is not None and x.streams == [None]
    del tensor
    gc.collect()
    assert alive() is None


def test_a_gpu_producer_is_ordered_before_the_default_stream():
    x = Foreign(np.zeros(8), place=(2, 0))
    described(x)
    assert x.streams == [1] and BY_TYPE[Foreign].stream_getter(x)() == 0 and not BY_TYPE[Foreign].shares_stream


def test_waiting_synchronises_the_stream():
    waited = []
    driver = SimpleNamespace(cuStreamSynchronize=lambda stream: (waited.append(stream),))
    wait(SimpleNamespace(current=lambda: nullcontext(driver)), 0)
    wait(Simulator(), 0)
    assert waited == [0]


def test_results_come_from_the_producers_namespace():
    x, framework = WithNamespace(np.zeros(1)), BY_TYPE[WithNamespace]
    result = framework.allocator((2, 3), dtypes.f16)(x)
    assert isinstance(result, WithNamespace) and described(result)[1:] == (dtypes.f16, (2, 3), (3, 1))
    for element in (dtypes.bf16, dtypes.f64):
        with pytest.raises(TypeError, match="pass `out=`"):
            framework.allocator((2, 3), element)(x)


def test_what_cannot_be_used_is_named():
    assert isinstance(common({"a": Foreign(np.zeros(1))})[1], Simulator)
    with pytest.raises(ValueError, match=r"`a`: .* DLPack type 10"):
        common({"a": Foreign(np.zeros(1), place=(10, 0))})
    with pytest.raises(TypeError, match=r"`x`: complex64 is not an element type"):
        described(Foreign(np.zeros(1, np.complex64)))
    with pytest.raises(ValueError, match="`w` cannot be read through DLPack"):
        TensorWrapper(Foreign(torch.zeros(1, requires_grad=True)), name="w")


def test_a_bare_producers_results_suit_any_consumer_and_the_next_call(bare):
    a, b = integers(16, 32), integers(32, 32, seed=1)
    y, sums = ws.matmul(bare(a), bare(b), epilogue=lambda v: (v, v.sum(-1)))
    assert_exact(read(ws.matmul(y, bare(b), out_dtype="f32")), product(product(a, b), b))
    assert_exact(read(sums), product(a, b).sum(-1))
    with pytest.raises(BufferError, match="not copied"):
        y.__dlpack__(copy=True)
    tensor, expected = torch.from_dlpack(y), product(a, b)
    del y
    gc.collect()
    assert_exact(Gpu().get(tensor), expected)


def test_a_bare_producer_is_sliced_for_joined_weights_and_for_groups(bare):
    a, joined, bias, offsets = integers(3, 32), integers(3, 32, 32), integers(3, 16), np.int32([0, 1, 3])
    options = {"offsets": bare(offsets), "gate_bias": bare(bias), "activation": "relu", "out_dtype": "f32"}
    gate = grouped(a, joined[..., :16], offsets, lambda product, g, *_: product + bias[g])
    expected = np.maximum(gate, 0) * grouped(a, joined[..., 16:], offsets)
    assert_exact(read(ws.gated_matmul(bare(a), bare(joined), **options)), expected)
    with pytest.raises(ValueError, match="pass `offsets`"):
        ws.grouped_matmul(bare(a), bare(joined))


def test_a_bare_producer_is_quantised_and_transposed(bare):
    a, w = integers(8, 32), integers(32, 32, seed=1)
    q, expected = ws.quantize(bare(w), "mxfp4"), quantized.values(quantized.quantized(w, "mxfp4"))
    assert_exact(read(ws.dequantize(q)), expected)
    gate, up = np.split(product(a, expected.T), 2, -1)
    assert_exact(read(ws.gated_matmul(bare(a), q.T, activation="relu", out_dtype="f32")), np.maximum(gate, 0) * up)


@pytest.mark.slow
def test_a_bare_producer_in_lists_and_in_moe(bare):
    x, joined, down = integers(4, 16), integers(2, 16, 16), integers(2, 8, 16)
    for result, w in zip(ws.grouped_matmul([bare(x), bare(x)], bare(joined)), joined, strict=True):
        assert_exact(read(result), product(x, w))
    routing = bare(np.ones((4, 1), np.int32)), bare(np.ones((4, 1), f32))
    gate, up = np.split(product(x, joined[1]), 2, -1)
    result = ws.moe(bare(x), *routing, bare(joined), None, bare(down), activation="relu")
    assert_exact(read(result), product((np.maximum(gate, 0) * up).astype(bf16), down[1]))


@pytest.mark.slow
def test_a_bare_producer_in_the_readers_and_the_runner(bare):
    scales, groups = np.float16([[1] * 8, [2] * 8]), np.arange(16, dtype=np.int32) % 2
    layer = np.full((2, 8), 0x33333333, np.int32), np.zeros((2, 1), np.int32), scales, groups
    weight = ws.checkpoints.gptq(*map(bare, layer))
    assert_exact(read(ws.dequantize(weight)), 2.0 * scales[groups].T)
    weight = ws.checkpoints.mxfp4(bare(np.full((8, 2, 16), 0x22, np.uint8)), bare(np.full((8, 2), 128, np.uint8)))
    assert_exact(read(ws.dequantize(weight)), np.full((8, 64), 2.0))

    arrays, expected = runner_operands("e4m3", *(size := (9, 24, 160)))
    given = {name: None if x is None else bare(x) for name, x in arrays.items()}
    ws.GemmRunner("e4m3", f32).run(*size, **given, c=(c := bare(np.zeros(size[:2], f32))), c_scale=None)
    assert_exact(read(c), expected)
