"""What the examples share. They run on the GPU if there is one, and else on CPU tensors, in the simulator."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)


def size(on_gpu, simulated):
    return on_gpu if DEVICE == "cuda" else simulated


def random(*shape, dtype=torch.float16):
    return torch.randn(*shape, device=DEVICE).to(dtype)


def random_bytes(*shape):
    return torch.randint(-128, 128, shape, device=DEVICE, dtype=torch.int8)


def channels_last(x):
    """In any number of dimensions."""
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def check(name, actual, expected, tolerance=4e-3):
    """`expected` is in float64."""
    error = ((actual.double() - expected).norm() / expected.norm()).item()
    assert error <= tolerance, f"{name} is wrong: relative error {error}"
    print(f"{name}: correct on {'the GPU' if DEVICE == 'cuda' else 'the simulator'}, relative error {error:.1e}")
