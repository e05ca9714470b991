"""The shapes of the fusions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, ClassVar, Self

from ... import dtypes
from ...errors import either
from ...formats import REAL_SCALES
from ...functions import fusions
from ...functions.placeholders import packed
from ...operators.fusions.problem import FUSIONS, FusedProblem
from ...operators.fusions.top_k import MOST
from ...runtime.frameworks import Device
from .. import columns, requests
from ..columns import column
from ..epilogue_text import EpilogueText
from ..workload import Workload
from .base import Asked, Offers, Shape, applied, example_size
from .products import Matmul

ALPHA = 0.5


def _one_of(*allowed: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in allowed:
            raise ValueError(f"must be {' or '.join(allowed)}, not {text!r}")
        return text.lower()

    return parse


@dataclass(frozen=True, kw_only=True)
class Fusion(Shape):
    """Its arrays follow from its problem's table of roles. In `layout`, the second letter is that of every weight."""

    call: ClassVar[Callable[..., Any]]
    usual: ClassVar = {"dtype": ("bf16", "f16"), "precision": (None,), "layout": ("rcr",)}
    m: int = column(columns.size)
    n: int = column(columns.size)
    k: int = column(columns.size)
    batch: int = column(columns.size, 1)
    dtype: str = column(columns.element, "bf16")
    out_dtype: str | None = column(columns.element, None)
    precision: str | None = column(columns.word, None)
    layout: str = column(columns.layout, "rcr")
    bias: bool = column(columns.flag, False)

    def _inputs(self) -> Mapping[str, str]:
        """The arrays that it has besides the operands, each with its axes. A "b" is the batch."""
        return {"bias": "n"} if self.bias else {}

    def _options(self) -> Mapping[str, Any]:
        """The function's other arguments."""
        raise NotImplementedError

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        names = [x.name for x in FUSIONS[cls.operation].TYPES]
        return [x for x in Matmul.offers({}) if x["dtype"] in names and x["precision"] != "int4"]

    def example(self, ragged: bool = False) -> Self:
        sizes: dict[str, Any] = dict.fromkeys(self.sizes(), example_size(ragged))
        sizes |= dict.fromkeys(self._batch_columns, 2)
        return replace(self, name="", **sizes)

    def function(self) -> Self:
        return replace(self.example(), layout="rcr")

    def function_name(self) -> str:
        return spelled_name(self, self.exported_as, self.dtype, left_out=("batch", "dtype", "layout"))

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        kind, element = problem_kind(self, epilogue), dtypes.dtype(self.dtype)
        sizes, batch = {name: getattr(self, name) for name in self.sizes()}, self._batch

        def array(element: dtypes.DType, axes: str, major: str = "r") -> Any:
            shape = (*batch * ("b" in axes), *(sizes[axis] for axis in axes if axis != "b"))
            return packed(element, shape, device, major)

        first, *weights = ((name, kind.ROLES[name].axes) for name in kind.operand_names())
        given = {first[0]: array(element, "b" * (not self._is_grouped) + first[1], self.layout[0])}
        given |= {name: array(element, f"b{axes}", self.layout[1]) for name, axes in weights}
        for name, axes in self._inputs().items():
            is_like_out = axes.endswith(kind.ROLES["out"].axes)
            given[name] = array(type_beside(element, self.out_dtype if is_like_out else None), axes)
        given |= {"offsets": packed(dtypes.i32, batch, device)} if self._is_grouped else {}
        given |= {"out_dtype": self.out_dtype, "precision": self.precision, **self._options()}
        workload = requests.workload(type(self).call, **given)
        if self.layout[2] == "r":
            return workload
        _, result, (rows, length, *_), _ = workload.written[0].array
        out = packed(result, (*batch * (not self._is_grouped), rows, length), device, "c")
        return requests.workload(type(self).call, **given, out=out)

    @property
    def _batch(self) -> tuple[int, ...]:
        return tuple(getattr(self, name) for name in self._batch_columns)

    @property
    def _batch_columns(self) -> list[str]:
        """The one that counts its batches, if it has any."""
        return ["groups"] if self._is_grouped else ["batch"] * ("batch" in self.column_names())

    @property
    def _is_grouped(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class _Scores(Fusion):
    scaled: bool = column(columns.flag, False)

    def _options(self) -> Mapping[str, Any]:
        return {"alpha": ALPHA if self.scaled else None}

    def _scores(self) -> str:
        return "alpha * " * self.scaled + "a @ b" + " + bias" * bool(self._inputs())


@dataclass(frozen=True, kw_only=True)
class MatmulSoftmax(_Scores):
    operation, exported_as, call = "matmul_softmax", "gemm_softmax", fusions.matmul_softmax
    lse: bool = column(columns.flag, False)

    def _options(self) -> Mapping[str, Any]:
        return {**super()._options(), "return_lse": self.lse}

    def formula(self) -> str:
        return f"The softmax of each row of {self._scores()}" + ", and its log-sum-exp" * self.lse


@dataclass(frozen=True, kw_only=True)
class MatmulTopKSoftmax(_Scores):
    operation, exported_as, call = "matmul_topk_softmax", "gemm_topk_softmax", fusions.matmul_topk_softmax
    sample = "8192x128x2048"
    top: int = column(columns.size, 2)

    def _options(self) -> Mapping[str, Any]:
        if self.top > min(self.n, MOST):
            most = MOST if self.top > MOST else f"N, which is {self.n}"
            raise ValueError(f"`top` is {self.top}, and must be no more than {most}")
        return {**super()._options(), "k": self.top}

    def function_name(self) -> str:
        return spelled_name(
            self, f"gemm_top{self.top}_softmax", self.dtype, left_out=("batch", "dtype", "layout", "top")
        )

    def formula(self) -> str:
        return f"The softmax of the {self.top} greatest in each row of {self._scores()}, and their columns"


@dataclass(frozen=True, kw_only=True)
class MatmulAndSum(_Scores):
    """Its usual layout is that of a linear layer's gradients."""

    operation, exported_as, call = "matmul_and_sum", "gemm_and_sum", fusions.matmul_and_sum
    usual: ClassVar = Fusion.usual | {"layout": ("crr",)}
    layout: str = column(columns.layout, "crr")
    sum_of: str = column(_one_of("a", "b"), "a")
    residual: bool = column(columns.flag, False)

    def _inputs(self) -> Mapping[str, str]:
        if self.bias and self.residual:
            raise ValueError("`bias` and `residual` are one argument here, as a row or as a matrix; leave out one")
        return {"bias": "bmn"} if self.residual else super()._inputs()

    def _options(self) -> Mapping[str, Any]:
        return {**super()._options(), "of": self.sum_of}

    def formula(self) -> str:
        return f"{self._scores()}, and the sums of `{self.sum_of}` along k"


@dataclass(frozen=True, kw_only=True)
class MatmulNormMatmul(Fusion):
    """M x K becomes M x N, and then M x P. All the rows share the weights."""

    operation, exported_as, call = "matmul_norm_matmul", "gemm_norm_gemm", fusions.matmul_norm_matmul
    sample = "16384x1024x1024x4096"
    batch: ClassVar[int] = 1  # type: ignore[misc]  # so it is no column
    p: int = column(columns.size)
    norm: str = column(_one_of("layer", "rms"), "layer")
    norm_weight: bool = column(columns.flag, False)
    norm_bias: bool = column(columns.flag, False)
    residual: bool = column(columns.flag, False)
    activation: str | None = column(columns.word, None)
    return_hidden: bool = column(columns.flag, False)

    def _inputs(self) -> Mapping[str, str]:
        axes = {"bias0": "n", "residual": "mn", "norm_weight": "n", "norm_bias": "n", "bias1": "p"}
        return {name: x for name, x in axes.items() if getattr(self, name.rstrip("01"))}

    def _options(self) -> Mapping[str, Any]:
        return {"norm": self.norm, "activation": self.activation, "return_hidden": self.return_hidden}

    def formula(self) -> str:
        normed = (
            f"{self.norm}_norm(hidden, eps)" + " * norm_weight" * self.norm_weight + " + norm_bias" * self.norm_bias
        )
        result = applied(self.activation, f"({normed}) @ b1" + " + bias1" * self.bias)
        return f"{result}, where hidden = a @ b0" + " + bias0" * self.bias + " + residual" * self.residual


def problem_kind(shape: Shape, epilogue: EpilogueText | None) -> type[FusedProblem]:
    kind, given = FUSIONS[shape.operation], getattr(shape, "dtype", None)
    if epilogue:
        raise ValueError(f"{shape.noun()} takes no epilogue")
    if given not in [x.name for x in kind.TYPES]:
        raise ValueError(f"`dtype` is {given}, and for {shape.noun()} it must be {either(kind.TYPES)}")
    return kind


def type_beside(operands: dtypes.DType, result: str | None = None) -> dtypes.DType:
    """The type of a bias; or of a residual, which has that of the `result` if it can, so that they may be one array."""
    return next(x for x in (dtypes.dtype(result or operands), operands, dtypes.f32) if x in REAL_SCALES)


def spelled_name(shape: Shape, *start: str, left_out: Collection[str]) -> str:
    """With a word for each other column that does not have its default."""
    words, marks = list(start), {"out_dtype": "to_", "sum_of": "of_", "hidden_activation": "hidden_"}
    for field in (x for x in fields(shape)[1:] if x.name not in left_out):
        if field.default not in (MISSING, value := getattr(shape, field.name)):
            words.append(field.name if value is True else marks.get(field.name, "") + value)
    return "_".join(words)
