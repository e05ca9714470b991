"""One row of a suite: ours against a peer on the same inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from .race import race


@dataclass(frozen=True)
class Case:
    label: str
    flops: int
    inputs: Callable
    """Makes one set of arguments for `ours` and `peer`."""
    ours: Callable
    peer: Callable
    tolerance: float = 4e-3
    """Of the relative error."""
    exact: Callable | None = None
    """The formula, where the peer cannot take float64."""
    tuned: Callable | None = None
    """Given one set of arguments, it gives a third contender."""
    moved_bytes: int = 0
    """Where those say more than its flops."""
    compiles_peer: bool = False
    """Whether the peer also races under `torch.compile`."""

    def input_sets(self):
        """Enough to overflow L2 three times, so that no call finds its operands there."""
        first = self.inputs()
        l2 = torch.cuda.get_device_properties(0).L2_cache_size
        count = 3 * l2 // sum(x.nbytes for x in first) + 1
        return [first, *(self.inputs() for _ in range(max(2, min(count, 400)) - 1))]

    def error(self, inputs):
        """The relative error of ours, against the peer's formula in float64: of several results, the worst."""
        expected = (self.exact or self.peer)(*(x.double() for x in inputs))
        actual = self.ours(*inputs)
        pairs = zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
        return torch.stack([(x - y).norm() / y.norm() for x, y in pairs]).max().item()

    def measure(self):
        sets = self.input_sets()
        error = self.error(sets[0])
        if not error <= self.tolerance:
            raise AssertionError(f"{self.label} is wrong, with a relative error of {error}")
        sides = {"ours": self.ours, "peer": self.peer} | ({"tuned": self.tuned(*sets[0])} if self.tuned else {})
        if self.compiles_peer:
            torch.compiler.reset()  # cases share their code, and Dynamo compiles one function only so often
            sides["compiled"] = torch.compile(self.peer, mode="max-autotune-no-cudagraphs", dynamic=False)
        times = race({f"{side}_us": [partial(call, *inputs) for inputs in sets] for side, call in sides.items()})
        work = {"bytes": self.moved_bytes} if self.moved_bytes else {"flops": self.flops}
        return {"case": self.label, **work, **times, "error": f"{error:.1e}"}


def normal(*shape, dtype=torch.bfloat16, major="row"):
    if major == "column":
        return normal(*shape[:-2], shape[-1], shape[-2], dtype=dtype).mT
    if not dtype.is_floating_point:
        return (32 * torch.randn(*shape, device="cuda")).clamp(-128, 127).to(dtype)
    return torch.randn(*shape, device="cuda", dtype=dtype)
