"""What the built-in convolution operators share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .builtin import BuiltinGemm, GemmDesignMetadata, check
from .conv_problem import ConvProblem
from .forms import Form
from .geometry import Direction
from .lowering import lowered


@dataclass(unsafe_hash=True, kw_only=True)
class ConvDesignMetadata(GemmDesignMetadata):
    direction: Direction


class BuiltinConv(BuiltinGemm):
    @classmethod
    def forms(cls, args: Any) -> Any:
        return ()


def form_of(problem: ConvProblem) -> Form:
    """Raises TypeError or ValueError if no operator takes it."""
    return Form.of_kinds(problem.kinds, problem.stored, None, problem.controls.precision)


def check_conv(problem: ConvProblem) -> None:
    """What no metadata says."""
    check(lowered(problem, by_tma=False))
