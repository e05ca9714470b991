"""The shapes of two products in a row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ... import dtypes
from ...functions.chained import chained_conv2d, chained_matmul
from ...functions.placeholders import packed
from ...operators.offers import offer_for
from ...parts.epilogue.linear import check_activation
from ...runtime.frameworks import Device
from .. import columns, requests
from ..columns import column
from ..epilogue_text import EpilogueText
from ..workload import Workload
from .base import applied
from .convolutions import Conv2d
from .fusions import ALPHA, Fusion, problem_kind, spelled_name, type_beside


@dataclass(frozen=True, kw_only=True)
class _Chained:
    """What follows the first product."""

    p: int = column(columns.size)
    scaled: bool = column(columns.flag, False)
    hidden_activation: str | None = column(columns.word, None)
    residual: bool = column(columns.flag, False)

    def _epilogues(self, activation: str | None) -> dict[str, Any]:
        check_activation(self.hidden_activation, "hidden_activation")
        check_activation(activation)
        alphas = dict.fromkeys(("alpha0", "alpha1"), ALPHA if self.scaled else None)
        return alphas | {"activation0": self.hidden_activation, "activation1": activation}

    def _formula(self, first: str, second: str, bias: bool, activation: str | None) -> str:
        hidden = applied(self.hidden_activation, "alpha0 * " * self.scaled + first + " + bias0" * bias)
        result = "alpha1 * " * self.scaled + second + " + c" * self.residual + " + bias1" * bias
        return f"{applied(activation, result)}, where hidden = {hidden}"


@dataclass(frozen=True, kw_only=True)
class ChainedMatmul(_Chained, Fusion):
    """M x K becomes M x N, and then M x P. With `groups`, M counts the rows of them all."""

    operation, exported_as, call = "chained_matmul", "chained_gemm", chained_matmul
    sample = "65536x128x256x64"
    activation: str | None = column(columns.word, None)
    groups: int | None = column(columns.size, None)

    def function_name(self) -> str:
        name = self.exported_as.replace("_", "_grouped_" if self.groups else "_")
        return spelled_name(self, name, self.dtype, left_out=("batch", "dtype", "layout", "groups"))

    def formula(self) -> str:
        grouped = ", for each group of rows with its own weights" * self._is_grouped
        return self._formula("a @ b0", "hidden @ b1", self.bias, self.activation) + grouped

    def _inputs(self) -> Mapping[str, str]:
        own, shared = ("b", "") if self.groups else ("", "b")
        biases = {"bias0": f"{own}n", "bias1": f"{own}p"} if self.bias else {}
        return biases | ({"c": f"{shared}mp"} if self.residual else {})

    def _options(self) -> Mapping[str, Any]:
        if self.groups and self.batch > 1:
            raise ValueError("`batch` cannot go with `groups`; leave out one of them")
        return self._epilogues(self.activation)

    @property
    def _is_grouped(self) -> bool:
        return bool(self.groups)


@dataclass(frozen=True, kw_only=True)
class ChainedConv2d(_Chained, Conv2d):
    """C channels become K, and then P."""

    operation, exported_as, takes_epilogue = "chained_conv2d", "chained_conv2d", False
    sample = "32x56x56x64x64x3x3x256"
    conv_kind: ClassVar[str] = "fprop"  # type: ignore[misc]  # so these are no columns
    output_padding: ClassVar[str] = "0"  # type: ignore[misc]
    input_scale: ClassVar[bool] = False  # type: ignore[misc]
    input_bias: ClassVar[bool] = False  # type: ignore[misc]
    input_activation: ClassVar[str | None] = None  # type: ignore[misc]
    max_sms: ClassVar[int | None] = None  # type: ignore[misc]

    def function_name(self) -> str:
        return spelled_name(self, super().function_name(), f"p{self.p}", left_out=Conv2d.column_names())

    def formula(self) -> str:
        steps = "".join(f", {name}={x!r}" for name, x in self._geometry().items())
        return self._formula(f"conv2d(input, weight0{steps})", "conv2d(hidden, weight1)", self.bias, self.activation)

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        problem_kind(self, epilogue)
        self._check()
        element, (x, w, (n, k, *pixels)) = dtypes.dtype(self.dtype), self._shapes()
        shapes = {"input": x, "weight0": w, "weight1": (self.p, k, 1, 1)}
        given: dict[str, Any] = {name: self._array(element, shape, device) for name, shape in shapes.items()}
        if self.bias:
            given |= {
                "bias0": packed(type_beside(element), (k,), device),
                "bias1": packed(type_beside(element), (self.p,), device),
            }
        if self.residual:
            given["c"] = self._array(type_beside(element, self.out_dtype), (n, self.p, *pixels), device)
        given |= self._geometry() | self._epilogues(self.activation) | {"precision": self.precision}
        result = dtypes.dtype(self.out_dtype or offer_for({"a": element, "b": element}).out_dtypes[0])
        out = self._array(result, (n, self.p, *pixels), device)
        return requests.workload(chained_conv2d, **given, out=out, out_dtype=result)
