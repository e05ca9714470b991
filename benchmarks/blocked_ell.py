"""Blocked-ELL, against cuBLAS on the same matrix made dense. Rates count the dense product."""

from dataclasses import dataclass
from functools import partial

import torch

import warpsmith as ws

from .case import normal
from .grouped import require_close
from .race import race


@dataclass(frozen=True)
class BlockSparse:
    m: int
    n: int
    k: int
    side: int
    one_in: int

    def arrays(self):
        """Each row of blocks draws its own columns."""
        (m, n, k, side, one_in), rows = vars(self).values(), self.m // self.side
        columns = torch.rand(rows, k // side, device="cuda").argsort()[:, : k // side // one_in].sort().values
        values, dense = normal(m, k // one_in), normal(rows, k // side, side, side).zero_()
        dense[torch.arange(rows, device="cuda")[:, None], columns] = values.view(rows, side, -1, side).transpose(1, 2)
        sparse = ws.sparse.blocked_ell(values, columns.int(), k)
        return sparse, dense.transpose(1, 2).reshape(m, k), normal(k, n, major="column")

    def measure(self):
        label = f"{self.m} x {self.n} x {self.k}, 1 in {self.one_in} of the {self.side}-wide blocks"
        sets = [self.arrays() for _ in range(max(2, 2**27 // (self.k * (self.m // self.one_in + self.n))))]
        a, dense, b = sets[0]
        require_close(label, ws.matmul(a, b), dense.double() @ b.double(), 4e-3)
        ours = [partial(ws.matmul, a, b) for a, _, b in sets]
        times = race({"ours_us": ours, "peer_us": [partial(torch.mm, dense, b) for _, dense, b in sets]})
        return {"case": label, "flops": 2 * self.m * self.n * self.k, **times}


CUBE = 8192, 8192, 8192
SUITES = {
    "blocked-ell": [
        BlockSparse(*CUBE, 128, 4),
        BlockSparse(*CUBE, 128, 16),
        BlockSparse(*CUBE, 64, 4),
        BlockSparse(*CUBE, 32, 4),
        BlockSparse(14336, 64, 4096, 128, 4),
    ]
}
