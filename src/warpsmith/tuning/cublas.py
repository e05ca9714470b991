"""cuBLAS as a product's peer, through torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..operators.forms import Form
from ..operators.matrices import is_shared
from ..operators.problem import GemmProblem
from ..runtime.overlap import Argument
from . import tables
from .peers import peer_name, torch_settings
from .workload import Peer, View


def cublas(problem: GemmProblem) -> Peer:
    """It has no int4, takes bf16 where anything is quantised, and leaves out any epilogue. Its name then says so.

    Groups are a call each, with offsets that the host has read and rows that have been gathered beforehand.
    """
    caveats = {"group by group": problem.groups, "no gather": problem.indices}
    if problem.out_encodings or not Form.of(problem, None).has_layouts:
        return Peer(peer_name("cuBLAS, in bf16", caveats), partial(_bind_unquantized, problem), is_complete=False)
    is_plain = len(problem.graph.nodes) == 1
    omitted = {"in int8": problem.controls.precision == "int4", "no epilogue": not is_plain}
    return Peer(peer_name("cuBLAS", {**omitted, **caveats}), partial(_bind, problem), is_plain)


def _bind_unquantized(problem: GemmProblem, torch: Any, view: View) -> Callable[[], object]:
    """What quantising is to beat: a bare product of the same size, on data of its own."""
    (m, n, k, batches), where = problem.size, view(problem.a).device

    def like(x: Argument, *shape: int) -> Any:
        count = 1 if problem.groups and is_shared(x.array) else batches
        return torch.randn(count, *shape, dtype=torch.bfloat16, device=where).expand(batches, *shape)

    assert problem.stored is not None
    weights = [like(b, n, k).mT for b in problem.weights.values()]
    products = _products(problem, view, like(problem.a, m, k), weights, like(problem.stored, m, n))
    return lambda: [torch.matmul(a, b, out=out) for a, b, out in products]


def _bind(problem: GemmProblem, torch: Any, view: View) -> Callable[[], object]:
    assert problem.stored is not None
    is_batched = problem.size[3] > 1 and not problem.groups
    arguments = problem.a, problem.stored, *problem.weights.values()
    a, out, *weights = (view(x).permute(2, 0, 1) for x in arguments)
    if index := problem.indices.get(problem.a.label):
        a = a[: 1 if is_shared(problem.a.array) else None].index_select(1 + index.mode, view(index.table))
        a = a.expand(len(out), -1, -1)
    if problem.controls.precision == "int4":
        a, *weights = (torch.cat([x << 4 >> 4, x >> 4], -1) for x in (a, *weights))
    products, multiply = (
        _products(problem, view, a, [b.mT for b in weights], out),
        torch.bmm if is_batched else torch.mm,
    )
    if not a.is_floating_point():
        multiply = torch._int_mm
    elif out.dtype != a.dtype:
        multiply = partial(multiply, out_dtype=out.dtype)

    def call() -> None:
        with torch_settings(torch, problem.controls.precision):
            for left, right, result in products:
                multiply(left, right, out=result)

    return call


def _products(problem: GemmProblem, view: View, a: Any, weights: list[Any], out: Any) -> list[tuple[Any, Any, Any]]:
    """The A, B and out of each call, from tensors that all have a batch axis."""
    if not (problem.groups and problem.groups.offsets):
        return [(a.squeeze(0), b.squeeze(0), out.squeeze(0)) for b in weights]
    groups = enumerate(tables.groups(problem.ragged, view(problem.groups.offsets).tolist()))
    each = ((a[g, m, k], b[g, k, n], out[g, m, n]) for g, (m, n, k) in groups for b in weights)
    return [product for product in each if product[2].numel()]
