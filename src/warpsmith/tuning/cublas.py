"""cuBLAS as a product's peer, through torch. It is timed for comparison, and never does a caller's work."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..operators.forms import Form
from ..operators.problem import GemmProblem
from .workload import Peer, View


def cublas(problem: GemmProblem) -> Peer:
    """It has no int4, takes bf16 where anything is quantised, and leaves out any epilogue. Its name then says so."""
    if problem.out_encodings or not Form.of(problem, None).has_layouts:
        return Peer("cuBLAS, in bf16", partial(_bind_unquantized, problem), is_complete=False)
    is_plain = len(problem.graph.nodes) == 1
    words = ["cuBLAS", *["in int8"] * (problem.controls.precision == "int4"), *["no epilogue"] * (not is_plain)]
    return Peer(", ".join(words), partial(_bind, problem), is_plain)


def _bind_unquantized(problem: GemmProblem, torch: Any, view: View) -> Callable[[], object]:
    """What quantising is to beat: a bare product of the same size, on data of its own."""
    (m, n, k, batches), where = problem.size, view(problem.a).device
    a, *weights, out = (
        torch.randn(batches, rows, columns, dtype=torch.bfloat16, device=where).squeeze(0)
        for rows, columns in ((m, k), *[(n, k)] * len(problem.weights), (m, n))
    )
    return lambda: [torch.matmul(a, b.mT, out=out) for b in weights]


def _bind(problem: GemmProblem, torch: Any, view: View) -> Callable[[], object]:
    assert problem.stored is not None
    is_batched = problem.size[3] > 1
    arguments = problem.a, problem.stored, *problem.weights.values()
    a, out, *weights = (view(x).permute(2, 0, 1) if is_batched else view(x)[..., 0] for x in arguments)
    if problem.controls.precision == "int4":
        a, *weights = (torch.cat([x << 4 >> 4, x >> 4], -1) for x in (a, *weights))
    weights, multiply = [b.mT for b in weights], torch.bmm if is_batched else torch.mm
    if not a.is_floating_point():
        multiply = torch._int_mm
    elif out.dtype != a.dtype:
        multiply = partial(multiply, out_dtype=out.dtype)

    def call() -> None:
        settings = torch.backends.cuda.matmul
        before, settings.allow_tf32 = settings.allow_tf32, problem.controls.precision == "tf32"
        try:
            for b in weights:
                multiply(a, b, out=out)
        finally:
            settings.allow_tf32 = before

    return call
