"""The shape of a call of `GemmRunner`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from ... import dtypes
from ...errors import either
from ...functions import runner
from ...functions.matmul import matmul
from ...operators.offers import Kind
from ...runtime.frameworks import Device
from .. import columns, requests
from ..columns import column
from ..epilogue_text import EpilogueText
from ..workload import Workload
from .base import Asked, Offers, Product, example_size


def _runner_operands(text: str) -> str:
    if (name := text.lower().replace("-", "_")) not in runner.OPERANDS:
        raise ValueError(f"of a gemm_runner must be one of {', '.join(runner.OPERANDS)}, not {text!r}")
    return name


@dataclass(frozen=True, kw_only=True)
class Runner(Product):
    """A call of `GemmRunner.run` with a `c_scale`."""

    operation, exported_as, is_family = "gemm_runner", "runner", True
    usual: ClassVar = {"out_dtype": ("bf16",)}
    dtype: str = column(_runner_operands, "e2m1")
    out_dtype: str = column(columns.element, "bf16")

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        return [{"dtype": name, "out_dtype": out.name} for name in runner.OPERANDS for out in runner.OUTPUTS]

    @property
    def operand_kinds(self) -> tuple[Kind, Kind]:
        return runner.OPERANDS[self.dtype]

    def example(self, ragged: bool = False) -> Self:
        size = example_size(ragged)
        return replace(self, name="", m=size, n=size, k=self._example_k(ragged))

    def function(self) -> Self:
        return self.example()

    def function_name(self) -> str:
        return f"{self.exported_as}_{self.dtype}_to_{self.out_dtype}"

    def formula(self) -> str:
        return "alpha * (a @ b), for GemmRunner"

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        if epilogue:
            raise ValueError(f"a {self.operation} takes no epilogue")
        if (output := dtypes.dtype(self.out_dtype)) not in runner.OUTPUTS:
            raise ValueError(f"`out_dtype` must be {either(runner.OUTPUTS)}, not {output.name}")
        layout = runner.CallLayout(self.dtype, output, runner.checked_size(self.dtype, self.m, self.n, self.k), True)
        return requests.workload(matmul, **layout.arguments(device))
