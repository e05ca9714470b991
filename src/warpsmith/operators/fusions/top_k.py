"""A product, the greatest few of each of its rows, and a softmax over those."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

from ...dtypes import f32, i32, i64
from ...kernels import whole_rows
from ...lang import ceil_div
from ...parts.epilogue.top import Top
from ..passing import in_runs, strided_matrix
from ..symbols import typical
from .problem import FusedProblem, Role
from .softmax import SCORES, scores
from .steps import Steps

MOST = 32
"""A thread keeps them all in registers."""
_MOST_IN_EPILOGUE = 8
"""It has an accumulator to keep too."""


@dataclass(frozen=True)
class TopKOptions:
    k: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.k, Integral) or isinstance(self.k, bool):
            raise TypeError(f"`k` must be an int, not {self.k!r}")
        if not 1 <= int(self.k) <= MOST:
            raise ValueError(f"`k` must be from 1 to {MOST}, not {self.k}; for more, sort the result of `ws.matmul`")
        object.__setattr__(self, "k", int(self.k))


class TopK(FusedProblem):
    """With "select", the product's epilogue keeps only the `Top` of each piece of a row. With "store" it keeps all
    the scores, in f32, which suits a large k or a few rows. A second kernel finishes either."""

    FUNCTION, METHODS, Options = "matmul_topk_softmax", ("select", "store"), TopKOptions
    ROLES: ClassVar = SCORES | {"out": Role("result", "mt"), "indices": Role("result", "mt", (i32, i64))}

    @classmethod
    def further_sizes(cls, sizes: Mapping[str, Any], options: Any) -> dict[str, Any]:
        if options.k > sizes["n"]:
            raise ValueError(f"`k` is {options.k}, and must be no more than the {sizes['n']} columns of `b`")
        return {"t": options.k}

    def objection(self, method: str) -> str | None:
        is_large = method == "select" and self.options.k > _MOST_IN_EPILOGUE
        return f"its epilogue selects no more than {_MOST_IN_EPILOGUE}" if is_large else None

    def solve(self, method: str, steps: Steps) -> None:
        a, b, inputs, k = self["a"], self["b"], self.given(alpha="alpha", bias="bias"), self.options.k
        top, results = Top(1 << (k - 1).bit_length()), map(strided_matrix, self.written)
        sorting = 8 + 2 * top.count.bit_length() ** 2  # instructions, for each score
        if method == "select":
            pieces = steps.summarize(a, b, scores(*inputs), inputs, {}, top, sorting)
            steps.launch(whole_rows.finish_top, pieces.block, top, k, pieces.passed, *results, traffic=pieces.traffic)
            return
        n, rows = self.sizes["n"], self.sizes["m"] * self.batches
        stored = steps.matrix("scores", f32, self.sizes["m"], n, self.batches)
        steps.multiply(0, a, b, scores(*inputs), inputs, {"out": stored})
        flat = stored._replace(array=stored.array._replace(shape=(rows, n, 1)))
        block = whole_rows.block_for(typical(rows), ceil_div(typical(n), whole_rows.SCORES))
        cost = {"traffic": 4 * rows * n, "work": sorting * rows * n}
        steps.launch(whole_rows.select_top, block, top, k, in_runs(flat), *results, **cost)
