"""A product and a softmax over each of its rows."""

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from ...dtypes import f32
from ...kernels.normalize import rescale_terms
from ...kernels.whole_rows import finish_softmax
from ...parts.epilogue.graph import Graph
from ...parts.epilogue.linear import linear
from ...parts.epilogue.summaries import Exponentials
from ...parts.epilogue.terms import Trace
from ..passing import in_runs, strided_matrix
from .problem import FusedProblem, Role, check_flag
from .steps import Steps, across, sweep_over

SCORES = {
    "a": Role("operand", "mk"),
    "b": Role("operand", "kn"),
    "alpha": Role("factor", "mn"),
    "bias": Role("input", "mn"),
}
"""The arguments of `alpha * (a @ b) + bias`."""


@dataclass(frozen=True)
class SoftmaxOptions:
    return_lse: bool = False

    def __post_init__(self) -> None:
        check_flag("return_lse", self.return_lse)


class Softmax(FusedProblem):
    """The product's epilogue gives the `Exponentials` of each piece of a row. Once those are joined:

    - "rescale" goes over the terms that it stored, each of which is at most 1;
    - "recompute" multiplies again, which for a short K is quicker than storing the terms and reading them back.
    """

    FUNCTION, METHODS, Options = "matmul_softmax", ("rescale", "recompute"), SoftmaxOptions
    ROLES: ClassVar = SCORES | {"out": Role("result", "mn"), "lse": Role("result", "m", (f32,))}

    @classmethod
    def returned(cls, options: Any) -> list[str]:
        return ["out", "lse"][: 1 + options.return_lse]

    def solve(self, method: str, steps: Steps) -> None:
        a, b, out, inputs = self["a"], self["b"], self["out"], self.given(alpha="alpha", bias="bias")
        stored, rows = {"out": out} if method == "rescale" else {}, self.sizes["m"] * self.batches
        pieces = steps.summarize(a, b, scores(*inputs), inputs, stored, Exponentials(), work=5)
        pivots, gains = steps.vector("pivots", rows), steps.vector("gains", rows)
        lse = strided_matrix(self["lse"]) if self.options.return_lse else None
        steps.launch(finish_softmax, pieces.block, pieces.passed, pivots, gains, lse, traffic=pieces.traffic)
        if stored:
            sweep, traffic = sweep_over(out)
            steps.launch(
                rescale_terms, sweep, pieces.width, pieces.passed, pivots, gains, in_runs(out), traffic=traffic
            )
        else:
            known = {"pivots": across(pivots, out, "m"), "gains": across(gains, out, "m")}
            steps.multiply(0, a, b, _weights(*inputs), inputs | known, {"out": out}, work=3 * rows * self.sizes["n"])


@cache
def scores(*present: str) -> Graph:
    return (trace := Trace()).graph({"out": linear(trace, present, None)})


@cache
def _weights(*present: str) -> Graph:
    """The minimum has the score rounded as it was the first time, where an FMA would keep more of a huge one."""
    trace = Trace()
    score, pivot = linear(trace, present, None), trace.input("pivots")
    return trace.graph({"out": (trace.apply("minimum", score, pivot) - pivot).exp() * trace.input("gains")})
