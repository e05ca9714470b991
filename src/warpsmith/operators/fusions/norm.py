"""A product, a layer norm or an RMS norm of its rows, and a second product."""

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from ...dtypes import DType, f16, f32
from ...kernels.absorb_norm import absorb_norm
from ...kernels.normalize import normalize
from ...kernels.whole_rows import finish_norm
from ...lang import ScalarType
from ...parts.epilogue.graph import Graph
from ...parts.epilogue.linear import activated, check_activation, linear
from ...parts.epilogue.summaries import Moments
from ...parts.epilogue.terms import Trace
from ...runtime.overlap import Argument
from ..matrices import first_batch, is_shared, natural_mode, transposed
from ..passing import in_runs
from ..plans import Passed
from .problem import FusedProblem, Role, check_flag
from .steps import Steps, across, sweep_over

_AFFINE = "norm_weight", "norm_bias"


@dataclass(frozen=True)
class NormOptions:
    norm: str = "layer"
    activation: str | None = None
    return_hidden: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.norm, str) and self.norm in ("layer", "rms")):
            raise ValueError(f"`norm` must be 'layer' or 'rms', not {self.norm!r}")
        check_activation(self.activation)
        check_flag("return_hidden", self.return_hidden)


class Norm(FusedProblem):
    """The first product's epilogue stores the hidden rows h, and gives the `Moments` of their pieces. Once those are
    joined, the norm is applied where that costs least:

    | Method      | The second product is                             | Its epilogue                     |
    |-------------|---------------------------------------------------|----------------------------------|
    | "epilogues" | (h * weight) @ b1, as the first epilogue stored it | scales each row                  |
    | "weights"   | h @ (weight * b1), after a pass over b1           | takes out the mean, then scales  |
    | "rows"      | norm(h) @ b1, after a pass over h                 | has nothing more to do           |
    """

    FUNCTION, METHODS, Options = "matmul_norm_matmul", ("epilogues", "weights", "rows"), NormOptions
    GEMMS, IN_PLACE = 2, ("residual",)
    ROLES: ClassVar = {
        "a": Role("operand", "mk"),
        "b0": Role("operand", "kn"),
        "b1": Role("operand", "np"),
        **dict.fromkeys(("bias0", "residual", *_AFFINE), Role("input", "mn")),
        "bias1": Role("input", "mp"),
        "eps": Role("number", default=1e-5),
        "out": Role("result", "mp"),
        "hidden": Role("result", "mn"),
    }

    @classmethod
    def returned(cls, options: Any) -> list[str]:
        return ["out", "hidden"][: 1 + options.return_hidden]

    @classmethod
    def result_types(cls, name: str, operands: DType) -> tuple[DType, ...]:
        return (operands,) if name == "hidden" else super().result_types(name, operands)

    def objection(self, method: str) -> str | None:
        element, affine = self["a"].array.dtype, [self[name].array for name in _AFFINE if name in self.matrices]
        if method == "epilogues" and (self.options.norm != "rms" or "norm_bias" in self.matrices):
            return "it is for an RMS norm with no `norm_bias`"
        if method == "epilogues" and element is f16 and affine:
            return "in f16, the hidden values times `norm_weight` could overflow"
        if method == "weights" and element.width != 16:
            return "the tensor cores would round the hidden values again, and their mean would not cancel"
        is_one = all(map(is_shared, (self["b1"].array, *affine))) and all(x.strides[0] == 0 for x in affine)
        if method == "weights" and not is_one:
            return "it needs one `b1`, `norm_weight` and `norm_bias` for all rows"
        return None

    def solve(self, method: str, steps: Steps) -> None:
        element, rows = self["a"].array.dtype, self.sizes["m"] * self.batches
        operand, stored = self._destinations(method, steps)
        inputs = self.given(c="residual", bias="bias0", weight="norm_weight")
        graph = _first(tuple(inputs), tuple(stored))
        pieces = steps.summarize(self["a"], self["b0"], graph, inputs, stored, Moments(element), work=6)

        means, gains = steps.vector("means", rows), steps.vector("gains", rows)
        centres, eps = self.options.norm == "layer", Passed(ScalarType(f32), self.numbers["eps"])
        steps.launch(finish_norm, pieces.block, centres, pieces.passed, eps, means, gains, traffic=pieces.traffic)

        b1, out, inputs = self["b1"], self["out"], self.given(bias="bias1")
        if method == "rows":
            sweep, traffic = sweep_over(operand)
            affine = (in_runs(self[name]) if name in self.matrices else None for name in _AFFINE)
            arguments = in_runs(stored["hidden"]), means, gains, *affine, in_runs(operand)
            steps.launch(normalize, sweep, *arguments, traffic=traffic)
        else:
            inputs["gains"] = across(gains, out, "m")
        if method == "weights":
            unit = steps.vector("unit", 1) if element is f16 and "norm_weight" in self.matrices else None
            b1, sums, shifts = self._absorbed(steps, unit)
            inputs |= {"unit": across(unit, out, "")} if unit else {}
            inputs |= {"means": across(means, out, "m"), "sums": across(sums, out, "n")} if centres else {}
            inputs |= {"shifts": across(shifts, out, "n")} if "norm_bias" in self.matrices else {}
        steps.multiply(1, operand, b1, _second(tuple(inputs), self.options.activation), inputs, {"out": out})

    def _destinations(self, method: str, steps: Steps) -> tuple[Argument, dict[str, Argument]]:
        """The second product's A, and what the first one's epilogue stores."""
        weighs, wanted = method == "epilogues" and "norm_weight" in self.matrices, self.matrices.get("hidden")
        if wanted and method != "rows" and not weighs:
            return wanted, {"hidden": wanted}
        operand = steps.matrix("normed", self["a"].array.dtype, self.sizes["m"], self.sizes["n"], self.batches)
        return operand, {"weighted" if weighs else "hidden": operand} | ({"hidden": wanted} if wanted else {})

    def _absorbed(self, steps: Steps, unit: Passed | None) -> tuple[Argument, Passed, Passed]:
        """`b1` times the weight, and the sums and the shifts of `absorb_norm`."""
        b1, n, p = self["b1"], self.sizes["n"], self.sizes["p"]
        by_column = b1._replace(array=first_batch(transposed(b1.array)))

        def for_each_column(name: str) -> Passed | None:
            x = self.matrices.get(name)
            return x and in_runs(x._replace(array=first_batch(x.array)._replace(shape=(p, n, 1))))

        weighted = steps.matrix("weighted", b1.array.dtype, p, n, 1) if "norm_weight" in self.matrices else None
        sums, shifts = steps.vector("sums", p), steps.vector("shifts", p)
        block = (1, 64) if natural_mode(by_column.array) == 1 else (16, 32)
        arguments = in_runs(by_column), *map(for_each_column, _AFFINE), weighted and in_runs(weighted), sums, shifts
        steps.launch(
            absorb_norm, block, *arguments, unit, traffic=(2 if weighted else 1) * n * p * b1.array.dtype.itemsize
        )
        if weighted:
            b1 = weighted._replace(array=first_batch(transposed(weighted.array))._replace(shape=(n, p, self.batches)))
        return b1, sums, shifts


@cache
def _first(present: tuple[str, ...], outputs: tuple[str, ...]) -> Graph:
    trace = Trace()
    hidden = linear(trace, present, None)
    stored = {name: hidden * trace.input("weight") if name == "weighted" else hidden for name in outputs}
    return trace.graph({"moments": hidden} | stored)


@cache
def _second(present: tuple[str, ...], activation: str | None) -> Graph:
    trace = Trace()
    value = trace.accumulator()
    if "means" in present:
        value = value - trace.input("means") * trace.input("sums")
    if "gains" in present:
        value = value * (trace.input("gains") * trace.input("unit") if "unit" in present else trace.input("gains"))
    for name in (name for name in ("shifts", "bias") if name in present):
        value = value + trace.input(name)
    return trace.graph({"out": activated(value, activation)})
