"""A product, and the sums of one of its operands along K."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ...formats import REAL_SCALES
from .problem import FusedProblem, Role
from .softmax import SCORES, scores
from .steps import Steps


@dataclass(frozen=True)
class SumOptions:
    of: str = "a"

    def __post_init__(self) -> None:
        if not (isinstance(self.of, str) and self.of in ("a", "b")):
            raise ValueError(f"`of` must be 'a' or 'b', the name of the operand to sum, not {self.of!r}")


class OperandSum(FusedProblem):
    FUNCTION, METHODS, Options, IN_PLACE = "matmul_and_sum", ("mainloop",), SumOptions, ("bias",)
    ROLES: ClassVar = SCORES | {
        "out": Role("result", "mn"),
        "a_sums": Role("result", "m", REAL_SCALES),
        "b_sums": Role("result", "n", REAL_SCALES),
    }

    @classmethod
    def returned(cls, options: Any) -> list[str]:
        return ["out", f"{options.of}_sums"]

    def solve(self, method: str, steps: Steps) -> None:
        inputs, (out, sums) = self.given(alpha="alpha", bias="bias"), self.written
        summed = self[self.options.of].label, sums
        steps.multiply(0, self["a"], self["b"], scores(*inputs), inputs, {"out": out}, summed=summed)
