"""The shapes of plain, gated and mixed-input products."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar, Self

from ... import dtypes
from ...formats import FORMATS, Format
from ...functions.matmul import gated_matmul, matmul
from ...functions.placeholders import Placeholder, operand, packed
from ...operators import offers
from ...operators.offers import OFFERS, Kind
from ...runtime.frameworks import Device
from .. import columns, kinds, requests
from ..columns import column
from ..epilogue_text import EpilogueText
from ..workload import Workload
from .base import Asked, Offers, Product, applied, example_size


@dataclass(frozen=True, kw_only=True)
class Matmul(Product):
    operation, exported_as, takes_epilogue = "matmul", "gemm", True
    usual: ClassVar = {"dtype": ("bf16", "f16"), "precision": (None,), "layout": ("rcr",)}
    batch: int = column(columns.size, 1)
    dtype: str = column(kinds.spelling, "bf16")
    b_dtype: str | None = column(kinds.spelling, None)
    out_dtype: str | None = column(columns.result, None)
    precision: str | None = column(columns.word, None)
    layout: str = column(columns.layout, "rcr")
    bias: bool = column(columns.flag, False)
    activation: str | None = column(columns.word, None)
    max_sms: int | None = column(columns.size, None)

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        named: dict[str, Kind] = {a.name: a for a, b in OFFERS if a is b}
        named |= {name: kinds.kind(name) for name in asked.get("dtype", ())}
        return [
            {"dtype": name, "precision": precision, "layout": layout}
            for name, kind in named.items()
            if (offer := offers.offer(kind, kind))
            for precision in (None, *(x.name for x in offer.precisions[1:]))
            for layout in (map("".join, product("rc", repeat=3)) if (kind, kind) in OFFERS else ("rcr", "rcc"))
        ]

    @property
    def operand_kinds(self) -> tuple[Kind, Kind]:
        return kinds.kind(self.dtype, self._half), kinds.kind(self.b_dtype or self.dtype, self._half)

    def example(self, ragged: bool = False) -> Self:
        return replace(self._resized(ragged), batch=2)

    def function(self) -> Self:
        return replace(self.example(), layout="rcr")

    def function_name(self) -> str:
        types = self.dtype, self.b_dtype and f"by_{self.b_dtype}", self.out_dtype and f"to_{self.out_dtype}"
        extras = self.precision, self.bias and "bias", self.activation, self.max_sms and f"on_{self.max_sms}_sms"
        return "_".join(word for word in (self.exported_as, *types, *extras) if word)

    def formula(self) -> str:
        value = "a @ b" + " + bias" * self.bias
        packed = ", where `k` counts bytes of two values" * (self.precision == "int4")
        return applied(self.activation, value) + packed

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        self._check(epilogue)
        (left, right), k = self.operand_kinds, self.k // (2 if self.precision == "int4" else 1)
        of_rows, of_weights, of_bias = self._leading
        a = operand(left, (*of_rows, self.m, k), -1, device, self.layout[0])
        b = operand(right, (*of_weights, k, self.n), -2, device, self.layout[1])
        element = self._half
        if (left, right) in OFFERS and isinstance(left, dtypes.DType):
            element = left if left.is_float else dtypes.i32
        bias = packed(element, (*of_bias, self.n), device) if self.bias else None
        options = {"out_dtype": self.out_dtype, "precision": self.precision, "max_sms": self.max_sms}
        workload = self._call(device, a, b, bias, **options)
        if self.layout[2] == "r" and not epilogue:
            return workload
        out = packed(workload.written[0].array.dtype, (*of_rows, self.m, self.n), device, self.layout[2])
        destination = {"epilogue": epilogue.arguments(out, *of_weights)} if epilogue else {"out": out}
        return self._call(device, a, b, bias, **destination, **options)

    @property
    def _leading(self) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        """The further axes of A and the result, of B, and of the bias."""
        return (self.batch,), (self.batch,), ()

    def _resized(self, ragged: bool) -> Self:
        size, k = example_size(ragged), self._example_k(ragged) * (2 if self.precision == "int4" else 1)
        return replace(self, name="", m=size, n=size, k=k)

    @property
    def _half(self) -> dtypes.DType:
        """The 16-bit type that goes with quantised operands."""
        named = self.dtype, self.b_dtype, self.out_dtype
        return dtypes.dtype(next((name for name in named if name in ("bf16", "f16")), "bf16"))

    def _check(self, epilogue: EpilogueText | None) -> None:
        if epilogue and not self.takes_epilogue:
            raise ValueError(f"a {self.operation} takes no epilogue besides its `bias` and `activation`")
        if self.out_dtype in FORMATS and (epilogue or self.layout[2] == "c"):
            raise ValueError("`out_dtype` is a format, which needs a row-major result in `layout`, and no epilogue")
        if self.dtype == "tf32":
            raise ValueError("`dtype` is how elements are stored; use f32, with the `precision` tf32")
        if self.precision == "int4" and self.k % 2:
            raise ValueError(f"`k` is {self.k}, and must be even, as int4 packs two values to a byte")
        for kind, major, along_k in zip(self.operand_kinds, self.layout, "rc", strict=False):
            if isinstance(kind, Format) and kind.per_byte > 1:
                why = f"a byte holds {kind.per_byte} of {kind.element.name} along K"
                if self.k % kind.per_byte:
                    raise ValueError(f"`k` is {self.k}, and must be a multiple of {kind.per_byte}, as {why}")
                if major != along_k:
                    raise ValueError(f"`layout` is {self.layout}, and {why}; use rcr")

    def _call(self, device: Device, a: Any, b: Any, bias: Placeholder | None, **options: Any) -> Workload:
        return requests.workload(matmul, a, b, bias=bias, activation=self.activation, **options)


@dataclass(frozen=True, kw_only=True)
class GatedMatmul(Matmul):
    """N is that of each weight."""

    operation, exported_as, takes_epilogue = "gated_matmul", "gated_gemm", False

    def formula(self) -> str:
        return gated_formula(self)

    def _call(self, device: Device, a: Any, b: Any, bias: Placeholder | None, **options: Any) -> Workload:
        return gated_call(self, a, b, bias, **options)


def gated_formula(shape: Matmul) -> str:
    gate, up = (f"a @ {name}" + f" + {name}_bias" * shape.bias for name in ("gate", "up"))
    return f"{shape.activation or 'silu'}({gate}) * ({up})"


def gated_call(shape: Matmul, a: Any, b: Any, bias: Placeholder | None, **options: Any) -> Workload:
    options |= {"gate_bias": bias, "up_bias": bias, "activation": shape.activation or "silu"}
    return requests.workload(gated_matmul, a, b, b, **options)


@dataclass(frozen=True, kw_only=True)
class MixedMatmul(Matmul):
    """Integer weights under wider activations, with a bias: TensorRT-LLM's mixed-input family."""

    operation, exported_as, is_family = "mixed_matmul", "mixed_gemm", True
    usual: ClassVar = {"dtype": ("bf16", "f16"), "b_dtype": ("u4_g128_zeros",)}
    b_dtype: str | None = column(kinds.spelling, "u4_g128_zeros")
    bias: bool = column(columns.flag, True)

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        members = {"bf16": (("u4", "u8"), [None]), "f16": (("u4", "u8"), [None]), "e4m3": (("u4",), ["f16", "bf16"])}
        return [
            {"dtype": a, "b_dtype": b, "out_dtype": out}
            for a, (elements, outputs) in members.items()
            for b in asked.get("b_dtype") or map("_".join, product(elements, ("row", "g128", "g128_zeros")))
            for out in asked.get("out_dtype") or outputs  # type: ignore[attr-defined]
        ]

    def function_name(self) -> str:
        return super().function_name().replace("_bias", "") + "_no_bias" * (not self.bias)
