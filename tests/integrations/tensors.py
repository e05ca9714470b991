"""What the tests of the torch integration share."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import warpsmith as ws


def normal(device, *shape, dtype=torch.bfloat16, wants=True):
    """The same values for the same shape."""
    values = torch.randn(shape, generator=torch.Generator().manual_seed(hash(shape) % 997)) / 2
    return values.to("cuda" if device.is_gpu else "cpu", dtype).requires_grad_(wants)


def image(device, *shape, wants=True, **options):
    """The same, with its channels last."""
    return normal(device, shape[0], *shape[2:], shape[1], wants=False, **options).movedim(-1, 1).requires_grad_(wants)


def ends(device, *offsets):
    return torch.tensor(offsets, dtype=torch.int32, device="cuda" if device.is_gpu else "cpu")


def assert_close(actual, expected, tolerance=None):
    """In the 2-norm. By default, to a few roundings of its type."""
    tolerance = tolerance or {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-5}.get(actual.dtype, 1e-12)
    assert actual.shape == expected.shape
    assert (actual.double() - expected.double()).norm() <= tolerance * expected.double().norm()


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, ws.ScaledOperand):
        assert actual.traits == expected.traits
        assert_same(list(actual.arrays().values()), list(expected.arrays().values()))
    elif isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert torch.equal(*(x.detach().contiguous().view(-1).view(torch.uint8) for x in (actual, expected)))


def as_tuple(x):
    return tuple(x) if isinstance(x, tuple | list) else (x,)


def check_gradients(ours, reference, *arrays, tolerance=None):
    """Results and gradients, against those that torch gives `reference` in float64."""
    exact = [x.detach().double().requires_grad_(x.requires_grad) for x in arrays]
    actual, expected = as_tuple(ours(*arrays)), as_tuple(reference(*exact))
    seeds = [torch.randn(x.shape, generator=torch.Generator().manual_seed(1)).to(x) for x in actual]
    found = torch.autograd.grad(actual, [x for x in arrays if x.requires_grad], seeds)
    wanted = torch.autograd.grad(expected, [x for x in exact if x.requires_grad], [x.double() for x in seeds])
    is_narrow = any(x.dtype == torch.bfloat16 for x in (*arrays, *actual))
    for x, y in zip((*actual, *found), (*expected, *wanted), strict=True):
        assert_close(x, y, tolerance or (1e-2 if is_narrow else None))
    return found


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        """Each has an operator, its arguments and its results."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.calls.append((operator, arguments, results := operator(*arguments, **keywords or {})))
        return results


def recorded(function, *arguments):
    """The calls of our operators that it makes."""
    with Recording() as recording:
        function(*arguments)
    return [(operator, given) for operator, given, _ in recording.calls if operator.namespace == "warpsmith"]
