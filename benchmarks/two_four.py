"""2:4 products against cuSPARSELt, and against cuBLAS on the same matrix left dense. A is the (M, K) weight."""

from dataclasses import dataclass, replace
from functools import partial

import torch

import warpsmith as ws

from .case import normal
from .race import race

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "int8": torch.int8, "fp8": torch.float8_e4m3fn}
_ALGORITHMS = {}


def pruned(m, k, dtype):
    """With a random pattern, as the tensor cores' power depends on it."""
    ranks = torch.rand(m, k // 4, 4, device="cuda").argsort(-1).reshape(m, k)
    return (random(m, k, dtype).float() * (ranks < 2)).to(dtype)


def random(rows, k, dtype):
    return normal(rows, k, dtype=dtype) if dtype.itemsize == 2 or dtype is torch.int8 else normal(rows, k).to(dtype)


def cusparselt(a, b, dtype):
    return partial(torch._cslt_sparse_mm, torch._cslt_compress(a), b, out_dtype=dtype if a.itemsize == 1 else None)


def searched(a, b, dtype):
    """With the algorithm that its own search finds, which is often much faster than torch's default."""
    call = cusparselt(a, b, dtype)
    if (key := (a.shape, b.shape, a.dtype)) not in _ALGORITHMS:
        _ALGORITHMS[key] = torch._cslt_sparse_mm_search(*call.args, **call.keywords)
    return partial(call, alg_id=_ALGORITHMS[key])


def cublas(a, b, dtype):
    return partial(torch.mm, a, b)


@dataclass(frozen=True)
class SparseCase:
    shape: tuple[int, int, int]
    type: str = "bf16"
    peer: object = cusparselt
    precision: str | None = None
    format: str | None = None
    """Of our A, where the peer has it in `type`."""

    def measure(self):
        (m, n, k), dtype = self.shape, TYPES[self.type]
        out_dtype = dtype if dtype.itemsize == 2 else torch.int32 if dtype is torch.int8 else torch.bfloat16
        ours, peers, size = [], [], 0
        while len(ours) < 2 or size <= 3 * torch.cuda.get_device_properties(0).L2_cache_size:
            a, b = pruned(m, k, dtype), random(n, k, dtype).T
            sparse = ws.sparse.compress(stored := ws.quantize(a, self.format) if self.format else a)
            ours.append(partial(ws.matmul, sparse, b, out_dtype=out_dtype, precision=self.precision))
            peers.append(self.peer(a, b, out_dtype))
            size += b.nbytes + sum(x.nbytes for x in sparse.arrays().values())
        expected = (ws.dequantize(stored) if self.format else a).double() @ b.double()
        label = f"{m} x {n} x {k}, {self.format or self.precision or self.type}"
        if not (error := ((ours[-1]() - expected).norm() / expected.norm()).item()) <= (
            2e-2 if self.precision else 4e-3
        ):
            raise AssertionError(f"{label} is wrong, with a relative error of {error}")
        times = race({"ours_us": ours, "peer_us": peers})
        return {"case": label, "flops": 2 * m * n * k, **times, "error": f"{error:.1e}"}


CUBE = 8192, 8192, 8192
LAYERS = [(m, tokens, k) for m, k in ((14336, 4096), (4096, 14336)) for tokens in (16, 256, 4096)]
CASES = [
    *(SparseCase(CUBE, name) for name in TYPES),
    SparseCase(CUBE, "fp8", precision="fp8_fast"),
    *map(SparseCase, [(4096, 4096, 4096), *LAYERS]),
]

SUITES = {
    "two-four": CASES,
    "two-four-searched": [replace(case, peer=searched) for case in CASES],
    "two-four-dense": [
        *(SparseCase(shape, peer=cublas) for shape in (CUBE, *LAYERS)),
        *(SparseCase(shape, peer=cublas, format=name) for name in ("mxfp8", "nvfp4") for shape in (CUBE, LAYERS[0])),
    ],
}
