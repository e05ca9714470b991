"""Any fusion as a workload, from its table of roles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...functions import fused
from ...functions.fusions import FUSED
from ...functions.placeholders import Placeholder, packed
from ...operators.fusions.arguments import labelled_results
from ...operators.fusions.problem import FusedProblem
from ...runtime.overlap import Argument
from .. import tables
from ..named_call import NamedCall, with_placeholders
from ..signatures import Signature
from ..workload import Peer, Requests, Verdict, View, makes_only_row_major
from .judge import FusedReference
from .peers import eager
from .signatures import signature


class Fusion(NamedCall):
    """Its `options` are its kind of problem, and the function's arguments that are not arrays."""

    problem: FusedProblem

    def _pose(self) -> None:
        kind, named = self.options
        out = tuple(map(self.arrays.get, kind.returned(kind.options_in(named))))
        self.problem, _, self.device, self.given, _ = fused.pose(kind, {**named, **self.arrays, "out": out})

    @property
    def flops(self) -> int:
        """Those of its products, each counted once."""
        problem, sizes = self.problem, self.problem.sizes
        rows = sizes["b"] * sizes["y"] * sizes["x"] if problem.CONVOLVES else sizes["m"] * self._products
        return 2 * rows * sum(prod(x.array.shape[: None if problem.CONVOLVES else 2]) for x in self._weights)

    def signature(self) -> Signature:
        return signature(self.problem, is_batched=len(next(iter(self.arrays.values())).array.shape) > 2)

    def tables(self) -> Iterator[tuple[Argument, NDArray[Any]]]:
        if offsets := self.problem.matrices.get("offsets"):
            yield offsets, tables.ends(np.random.default_rng(0), self.problem.sizes["m"], self.problem.batches)

    def judge(self, inputs: View) -> Callable[[View], Verdict]:
        return FusedReference(self.problem, inputs, self.given).judge

    def peer(self) -> Peer:
        return eager(self.problem, self.given)

    def _drawn(self, argument: Argument, count: int) -> NDArray[Any]:
        """Products of about 1 keep an activation and a softmax in their interesting ranges."""
        shape = argument.array.shape
        k = max(prod(shape[1:]) if self.problem.CONVOLVES else shape[0], 1) if argument in self._weights else 1
        if argument.array.dtype.is_float:
            return self._random(argument, count, k, k**-0.5)
        # Whole bytes would saturate nearly all the hidden values.
        return np.random.default_rng(argument.slot).integers(-2, 3, count).astype(argument.array.dtype.numpy)

    def _growing(self) -> tuple[int, Mapping[str, tuple[int, ...]]]:
        """The rows, or a convolution's batch."""
        problem = self.problem
        (first, x), axis = next(iter(problem.matrices.items())), "b" if problem.CONVOLVES else "m"
        if (size := x.array.shape[0]) < 2:
            raise ValueError(
                f"`{first}` is {self.arrays[first].array.shape}, which does not show what grows with `m`; give it two "
                f"{'images' if problem.CONVOLVES else 'rows'} or more"
            )
        moving = (name for name, x in problem.matrices.items() if x.array.strides[0] or name == first)
        return size, {x: (-len(axes),) for x in moving if (axes := problem.ROLES[x].axes).startswith(axis)}

    @property
    def _weights(self) -> list[Argument]:
        return self.problem.operands[1:]

    @property
    def _products(self) -> int:
        """Groups share their rows."""
        return min(self.problem.batches, 1) if "offsets" in self.problem.matrices else self.problem.batches


def _posed(kind: type[FusedProblem], /, **named: Any) -> Fusion:
    given = {name: named[name] for name in kind.read_names()}
    given |= {name: x for name, (_, x) in labelled_results(kind, kind.options_in(named), named["out"]).items()}
    arrays = {name: x for name, x in with_placeholders(given).items() if isinstance(x, Placeholder)}
    others = {name: x for name, x in named.items() if name not in arrays}
    call = Fusion(arrays, (kind, others))
    if kind.CONVOLVES and "out" not in arrays and makes_only_row_major(named["input"]):
        _, element, shape, _ = call.written[0].array
        shape = shape[-len(arrays["input"].array.shape) :]
        return Fusion(arrays | {"out": packed(element, shape, call.device)}, call.options)
    return call


REQUESTS: Requests = {function: partial(_posed, kind) for function, kind in FUSED.items()}
