"""An epilogue for the operator API: parsed source, and the tensors and numbers that its names stand for."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import lru_cache
from typing import Any, ClassVar

from ..dtypes import is_number
from ..parts.epilogue import Graph
from ..parts.epilogue.parser import parse
from ..parts.epilogue.terms import UnknownFunction
from . import views
from .geometry import with_channels_first
from .operand import DenseTensor
from .scaled import ScaledOperand
from .tables import in_one_group
from .tensors import TensorWrapper


class Transport(StrEnum):
    """How CUTLASS is asked to move an epilogue's tensor. warpsmith checks the request, and then chooses for itself."""

    TMA = auto()
    SYNC_GMEM_LOAD = auto()
    ASYNC_GMEM_LOAD = auto()
    SYNC_GMEM_STORE = auto()


@dataclass(frozen=True, eq=False)
class _Hint:
    tensor: Any
    via: Transport = Transport.TMA
    num_bits_per_copy: int | None = None
    ways: ClassVar[tuple[Transport, ...]]

    def __post_init__(self) -> None:
        if self.via not in self.ways:
            raise ValueError(
                f"`via` of a {type(self).__name__} must be one of {', '.join(self.ways)}, not {self.via!r}"
            )
        object.__setattr__(self, "via", Transport(self.via))
        bits = self.num_bits_per_copy
        if bits is not None and (isinstance(bits, bool) or not isinstance(bits, int)):
            raise TypeError(f"`num_bits_per_copy` must be an int, not {bits!r}")
        if bits is not None and (self.via is Transport.TMA or bits <= 0):
            raise ValueError("`num_bits_per_copy` must be positive, and does not apply to TMA; choose another `via`")


class Load(_Hint):
    """An input tensor with a hint."""

    ways = Transport.TMA, Transport.SYNC_GMEM_LOAD, Transport.ASYNC_GMEM_LOAD


class Store(_Hint):
    """An output tensor with a hint."""

    ways = Transport.TMA, Transport.SYNC_GMEM_STORE


class ShapeError(RuntimeError, ValueError):
    """CUTLASS raises RuntimeError for an epilogue that does not fit its GEMM, and the rest of warpsmith ValueError."""


class EpilogueArguments:
    """`epilogue_fn` is a `def`, a lambda or source text, which is parsed and never run.

    Its parameter `accum` is the product, its other parameters are inputs, and the names that it returns are outputs,
    one of which is `D`. The keywords give each input a tensor or a number, and each output a tensor. `D` may be a
    `ScaledOperand`.
    """

    def __init__(self, epilogue_fn: Any, **kwargs: Any) -> None:
        self.epilogue_fn = epilogue_fn
        inputs, self.outputs, self.graph, self._unknown = parse(epilogue_fn)
        names = dict.fromkeys(inputs + self.outputs)
        if kwargs.keys() != names.keys():
            missing = [f"`{name}` is missing" for name in names if name not in kwargs]
            extra = [f"`{name}` is neither an input nor an output" for name in kwargs if name not in names]
            raise ValueError(f"{'; '.join(missing + extra)}. The epilogue's keywords must be {', '.join(names)}")
        self.tensors: dict[str, Any] = {}
        self.transports: dict[str, Load | Store] = {}
        for name in names:
            given = kwargs[name]
            if isinstance(given, Load | Store):
                if name not in (inputs if isinstance(given, Load) else self.outputs):
                    raise ValueError(
                        f"`{name}` is wrapped in {type(given).__name__}; Load is for inputs, Store for outputs"
                    )
                self.transports[name], given = given, given.tensor
            if not (isinstance(given, ScaledOperand) if name == "D" else is_number(given) and name not in self.outputs):
                given = TensorWrapper(given.tensor if isinstance(given, DenseTensor) else given, name=name)
            self.tensors[name] = given

    @property
    def parameters(self) -> list[Any]:
        return list(self.tensors.values())

    @property
    def parameter_names(self) -> list[str]:
        return list(self.tensors)

    @property
    def key(self) -> Hashable:
        """Equal for two epilogues that differ only in their numbers' values, and their tensors' addresses."""
        return self.graph, *self.tensors, *[getattr(x, "key", None) for x in self.tensors.values()]

    def named_tensors(self) -> dict[str, TensorWrapper]:
        named = {name: x for name, x in self.tensors.items() if isinstance(x, TensorWrapper)}
        if isinstance(scaled := self.tensors.get("D"), ScaledOperand):
            named |= {f"D.{field}": getattr(scaled, field).wrapper for field in scaled.arrays()}
        return named

    def copy(self) -> EpilogueArguments:
        """It shares the tensors."""
        twin = copy.copy(self)
        twin.tensors, twin.transports = dict(self.tensors), dict(self.transports)
        return twin

    def bound(
        self, out_shape: tuple[int, ...], groups: int | None = None, advice: str = views.ADVICE, rank: int = 0
    ) -> EpilogueArguments:
        """Itself, once it is checked against a result. Nothing is changed, so one epilogue can serve many.

        `rank` counts a convolution's spatial axes, which come before the channels in a `D` that is quantised.
        """
        if self._unknown:
            raise UnknownFunction(self._unknown)
        if "D" not in self.outputs:
            raise ShapeError(f"the epilogue must return an output named `D`, and returns {', '.join(self.outputs)}")
        shapes = {name: x.shape if type(x) is TensorWrapper else () for name, x in self.tensors.items()}
        if type(scaled := self.tensors["D"]) is ScaledOperand:
            shapes["D"] = with_channels_first(scaled.shape, rank)
        _check_shapes(self.graph, out_shape, tuple(shapes.items()), groups, advice)
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, EpilogueArguments):
            return NotImplemented
        return (self.graph, self.tensors) == (other.graph, other.tensors)

    def __hash__(self) -> int:
        return hash(self.graph)

    def __repr__(self) -> str:
        return f"EpilogueArguments({', '.join(f'{name}={x!r}' for name, x in self.tensors.items())})"


@lru_cache(maxsize=1024)
def _check_shapes(
    graph: Graph,
    product: tuple[int, ...],
    shapes: tuple[tuple[str, tuple[int, ...]], ...],
    groups: int | None,
    advice: str,
) -> None:
    try:
        frames = views.frames(graph, product, in_one_group(dict(shapes), groups, product), advice)
        views.check_outputs(graph, frames, product, dict(shapes))
    except ValueError as error:
        raise ShapeError(*error.args) from None
