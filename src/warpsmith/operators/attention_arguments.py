"""The arguments of an attention."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any

from ..dtypes import f32
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .arguments import RuntimeArguments
from .attention_problem import OPTIONAL, AttentionProblem, Span, check_numbers, check_results, span_of
from .controls import GemmControls, controls_of
from .operand import as_dense
from .tensors import NumericLike, TensorWrapper, to_cutlass_type

_ARRAYS = "q", "k", "v", "out", "lse", *OPTIONAL


@dataclass
class AttentionArguments(RuntimeArguments):
    """out = softmax(scale * q @ k.T + bias) @ v, for tensors of (batch, heads, length, size).

    `lse` takes each row's log-sum-exp. The other keywords are those of `attention`.
    """

    q: Any
    k: Any
    v: Any
    out: Any
    accumulator_type: NumericLike = f32
    _: KW_ONLY
    lse: Any = None
    causal: bool | str = False
    scale: float | None = None
    window: tuple[int | None, int | None] | None = None
    bias: Any = None
    dropout: float = 0.0
    seed: Any = None
    kv_lengths: Any = None
    page_table: Any = None
    q_offsets: Any = None
    kv_offsets: Any = None
    q_scale: Any = None
    k_scale: Any = None
    v_scale: Any = None

    def __post_init__(self) -> None:
        check_numbers(self.scale, self.dropout)
        if self.dropout and self.seed is None:
            raise ValueError("`dropout` needs a `seed`: an integer array of one element, on the device of `q`")
        self.seed = self.seed if self.dropout else None
        for name in _ARRAYS:
            if (given := getattr(self, name)) is not None or name in _ARRAYS[:4]:
                setattr(self, name, as_dense(given, name).wrapped(name))
        self.accumulator_type = to_cutlass_type(self.accumulator_type, "accumulator_type")
        if type(self) is not AttentionArguments:
            super().__post_init__()
        attention_problem(self)


def attention_slots(args: AttentionArguments) -> dict[str, TensorWrapper]:
    """The tensors that are given, in the order of their slots."""
    return {name: x.tensor for name in _ARRAYS if (x := getattr(args, name)) is not None}


def attention_problem(args: AttentionArguments) -> AttentionProblem:
    arrays = tuple((name, x.array) for name, x in attention_slots(args).items())
    return _posed(arrays, span_of(args.causal, args.window), args.scale is None or args.scale > 0, controls_of(args))


@lru_cache(maxsize=16)
def _posed(
    arrays: tuple[tuple[str, Array], ...], span: Span, is_scale_positive: bool, controls: GemmControls
) -> AttentionProblem:
    """Discovery asks every operator about the same arguments."""
    named = {name: Argument(name, slot, array) for slot, (name, array) in enumerate(arrays)}
    check_results(named, ("`out`", "`lse`"))
    return AttentionProblem.pose(named, span, is_scale_positive, controls)
