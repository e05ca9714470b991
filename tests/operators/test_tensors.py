import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from warpsmith.utils.dtype import to_cutlass_type
from warpsmith.utils.tensor import TensorWrapper

import warpsmith as ws
from tests.operators.fakes import zeros


def test_the_kinds_work_in_isinstance():
    assert isinstance(zeros(1), ws.TensorLike) and isinstance(np.zeros(1), ws.TensorLike)
    assert not isinstance([1], ws.TensorLike) and not isinstance(ws.DenseTensor(zeros(1)), ws.TensorLike)
    assert isinstance(torch.float16, ws.NumericLike) and not isinstance(3, ws.NumericLike)


@pytest.mark.parametrize("like", [torch.bfloat16, ml_dtypes.bfloat16, "bfloat16", "bf16", ws.BFloat16])
def test_a_type_has_many_spellings(like):
    assert to_cutlass_type(like) is ws.BFloat16


@pytest.mark.parametrize("like", [torch.complex64, "float17", None, ["f16"]])
def test_an_unknown_type_is_a_key_error_and_a_type_error(like):
    with pytest.raises(KeyError, match="use one of") as caught:
        to_cutlass_type(like)
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize("x", [zeros(6, 16)[:, 8:].T, np.zeros((6, 16), np.float16)[:, 8:].T])
def test_a_wrapper_describes_its_tensor(x):
    tensor = TensorWrapper(x)
    assert (tensor.shape, tensor.stride, tensor.dtype, tensor.numel()) == ((8, 6), (1, 16), ws.Float16, 48)
    assert tensor.runtime_tensor is x and TensorWrapper(tensor).runtime_tensor is x
    assert tensor.data_ptr == tensor.array.address == torch.as_tensor(x).data_ptr()
    with ws.simulator(sms=7):
        assert tensor.device.sms == 7


def test_the_key_ignores_contents_and_whole_steps_of_16_bytes():
    x = zeros(8, 32)
    key = TensorWrapper(x[:, :16]).key
    assert key == TensorWrapper(torch.ones_like(x)[:, 8:24]).key
    others = (x[:, 1:17], x[:, :8], zeros(8, 16), x.bfloat16()[:, :16], x.numpy()[:, :16], x.to("meta")[:, :16])
    assert len({key, *(TensorWrapper(other).key for other in others)}) == 7


def test_wrappers_are_values():
    x = torch.arange(12.0).reshape(3, 4)
    tensor = TensorWrapper(x)
    assert {tensor, TensorWrapper(x[:]), copy.copy(tensor)} == {tensor} and tensor != TensorWrapper(x.T)
    for twin in (copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert torch.equal(twin.runtime_tensor, x) and twin.data_ptr == twin.runtime_tensor.data_ptr() != x.data_ptr()


def test_packed_fp4_has_its_full_length():
    def described(x):
        tensor = TensorWrapper(x)
        assert tensor.dtype is ws.Float4E2M1FN
        return tensor.shape, tensor.stride

    packed = zeros(2, 8, 32, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert described(packed) == ((2, 8, 64), (512, 64, 1))
    assert described(packed[0].T) == ((64, 8), (1, 64))
    assert described(packed[0, :1]) == ((1, 64), (64, 1))
    with pytest.raises(ValueError, match="axis of stride 1"):
        described(packed[..., ::2])


def test_a_gradient_is_refused_only_on_request():
    weight = torch.nn.Parameter(zeros(8, 8))
    framework = TensorWrapper(weight).framework
    with pytest.raises(ValueError, match="`b` requires a gradient"):
        framework.refuse_gradient(weight, "b")
    with torch.no_grad():
        framework.refuse_gradient(weight, "b")


@pytest.mark.filterwarnings("error")
def test_fake_and_meta_tensors_have_a_layout_and_no_device():
    with FakeTensorMode():
        fake = torch.empty(4, 8, dtype=torch.float16)[:, 1:]
    for x in (fake, zeros(4, 8, device="meta")[:, 1:]):
        tensor = TensorWrapper(x)
        assert (tensor.is_fake, tensor.shape, tensor.stride, tensor.data_ptr) == (True, (4, 7), (8, 1), 2)
        assert tensor.key != TensorWrapper(zeros(4, 8)[:, 1:]).key
        with pytest.raises(ValueError, match="no memory"):
            _ = tensor.device


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: [[1.0]], ValueError, "not list"),
        (lambda: torch.eye(2).to_sparse(), ValueError, "to_dense"),
        (lambda: torch.eye(2).to_sparse_csr(), ValueError, "to_dense"),
        (lambda: torch.nested.nested_tensor([torch.eye(2)]), ValueError, "nested"),
        (lambda: torch.eye(2)._neg_view(), ValueError, "resolve_neg"),
        (lambda: torch.eye(2, dtype=torch.complex64), KeyError, "complex64"),
    ],
)
def test_what_is_not_a_dense_tensor_is_refused_by_name(make, error, text):
    with pytest.raises(error, match=f"`x`.*{text}"):
        TensorWrapper(make(), name="x")
