"""The shapes of products whose rows come in groups, each with its own weights: the experts of a layer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar, Self

from ...dtypes import i32
from ...functions.grouped import grouped_matmul
from ...functions.indexed import Indexed
from ...functions.placeholders import Placeholder, packed
from ...runtime.frameworks import Device
from .. import columns, kinds, requests
from ..columns import column
from ..workload import Workload
from .base import Asked, Offers
from .products import Matmul, gated_call, gated_formula

_Choices = tuple[str | None, ...]
_DEFAULT: _Choices = (None,)
_HALVES: _Choices = "f16", "bf16"


@dataclass(frozen=True, kw_only=True)
class GroupedMatmul(Matmul):
    """M counts the rows of all the groups."""

    operation, exported_as, is_family = "grouped_matmul", "grouped_gemm", True
    usual: ClassVar = {"dtype": ("bf16",)}
    sample = "4096x4096x4096x8"
    members: ClassVar[Mapping[str, tuple[_Choices, _Choices]]] = {
        **dict.fromkeys(("bf16", "f16", "f32"), (_DEFAULT, _DEFAULT)),
        "e4m3": (_DEFAULT, _HALVES),
    }
    """For each `dtype`, its `b_dtype`s and its `out_dtype`s. Any other that is asked for gets those of bf16."""
    batch: ClassVar[int] = 1  # type: ignore[misc]  # so it is no column
    groups: int = column(columns.size)
    gather: bool = column(columns.flag, False)

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        return [
            {"dtype": a, "b_dtype": b, "out_dtype": out}
            for a in asked.get("dtype") or cls.members
            for weights, outputs in [cls.members.get(a, cls.members["bf16"])]
            for b, out in product(asked.get("b_dtype") or weights, asked.get("out_dtype") or outputs)
        ]

    def example(self, ragged: bool = False) -> Self:
        return replace(self._resized(ragged), groups=2)

    def function_name(self) -> str:
        return super().function_name() + "_gather" * self.gather

    def formula(self) -> str:
        return (
            f"{self._formula()}, for each group of rows with its own weights"
            + ", where `a` is a[a_index]" * self.gather
        )

    def _formula(self) -> str:
        return super().formula()

    @property
    def _leading(self) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        return (), (self.groups,), (self.groups, 1)

    def _call(self, device: Device, a: Any, b: Any, bias: Placeholder | None, **options: Any) -> Workload:
        rows = Indexed(a, packed(i32, (self.m,), device), 0) if self.gather else a
        return self._grouped_call(rows, b, bias, offsets=packed(i32, (self.groups,), device), **options)

    def _grouped_call(self, a: Any, b: Any, bias: Placeholder | None, **options: Any) -> Workload:
        return requests.workload(grouped_matmul, a, b, bias=bias, activation=self.activation, **options)


@dataclass(frozen=True, kw_only=True)
class MixedGroupedMatmul(GroupedMatmul):
    """Narrow weights under wider activations."""

    operation, exported_as = "mixed_grouped_matmul", "mixed_grouped_gemm"
    usual: ClassVar = {"dtype": ("bf16",), "b_dtype": ("mxfp4",)}
    members: ClassVar = {
        **dict.fromkeys(("bf16", "f16"), (("mxfp4", "i4_g128", "i8_row"), _DEFAULT)),
        "e4m3": (("i4_g128", "u4_g128"), _HALVES),
    }
    b_dtype: str | None = column(kinds.spelling, "mxfp4")


@dataclass(frozen=True, kw_only=True)
class GatedGroupedMatmul(GroupedMatmul):
    """N is that of each weight."""

    operation, exported_as, takes_epilogue = "gated_grouped_matmul", "gated_grouped_gemm", False
    usual: ClassVar = {"dtype": ("bf16",), "activation": ("silu",)}
    members: ClassVar = dict.fromkeys(("bf16", "f16"), (_DEFAULT, _DEFAULT))
    activation: str | None = column(columns.word, "silu")

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        activations = asked.get("activation") or ("silu", "gelu")
        return [offer | {"activation": name} for offer in super().offers(asked) for name in activations]

    def _formula(self) -> str:
        return gated_formula(self)

    def _grouped_call(self, a: Any, b: Any, bias: Placeholder | None, **options: Any) -> Workload:
        return gated_call(self, a, b, bias, **options)
