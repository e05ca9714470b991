"""A call of a public function, with its arrays taken out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from math import prod
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ...dtypes import DType, any_dtype
from ...functions import calls
from ...functions.attention import attention
from ...functions.conv import CONVOLUTIONS
from ...functions.indexed import Indexed
from ...functions.requests import PRODUCTS, requested
from ...functions.traced import Traced
from ...operators.epilogue_arguments import EpilogueArguments
from ...operators.scaled import ScaledOperand
from ...runtime.frameworks import BY_TYPE, Device
from ...runtime.program import Array
from ...runtime.simulator import Simulator, settings
from .buffers import Buffer

OPERANDS = "a", "b", "b0", "b1", "gate", "up", "down"
"""The arguments that are multiplied."""


class Operand(NamedTuple):
    """One of XLA's buffers."""

    dtype: DType
    shape: tuple[int, ...]
    order: tuple[int, ...]
    """Its axes as they lie in memory, fastest first."""

    @property
    def array(self) -> Array:
        faster = (self.order[: self.order.index(axis)] for axis in range(len(self.shape)))
        return Array(0, self.dtype, self.shape, tuple(prod(self.shape[i] for i in axes) for axes in faster))


@dataclass(frozen=True)
class _Slot:
    slot: int
    shape: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Call:
    function: Callable[..., Any]
    tree: Any
    """Of its arguments, by name."""
    constants: tuple[Any, ...] = field(compare=False)
    """The tree's leaves, with None for each array."""
    spelling: str
    """Of the constants, which stands for them in comparisons: 0, 0.0 and -0.0 are equal, and NaN is not NaN."""
    simulator: Simulator
    """XLA's threads would not see the caller's settings."""

    @classmethod
    def of(cls, function: Callable[..., Any], named: dict[str, Any]) -> tuple[Self, list[Any]]:
        """The call, and its arrays."""
        if named.get("out") is not None:
            raise ValueError("`out` is to be overwritten, and JAX arrays are immutable; leave it out")
        if isinstance(epilogue := named.get("epilogue"), EpilogueArguments):
            raise ValueError("`epilogue` overwrites its `D`, and JAX arrays are immutable; pass a function instead")
        if epilogue is not None and type(epilogue) is not Traced:
            named = named | {"epilogue": Traced.of(epilogue)}
        for name, given in named.items():
            for x in jax.tree.leaves(given):
                _check(name, x)
        leaves, tree = jax.tree.flatten(named)
        constants = tuple(None if _is_array(x) else x for x in leaves)
        arrays = [x if isinstance(x, jax.Array) else jax.numpy.asarray(x) for x in leaves if _is_array(x)]
        return cls(function, tree, constants, repr(constants), settings.get()), arrays

    def named(self, arrays: Iterable[Any]) -> dict[str, Any]:
        """Its arguments, around these in place of its arrays."""
        rest = iter(arrays)
        return dict(self.tree.unflatten([next(rest) if x is None else x for x in self.constants]))

    def operands(self, arrays: Sequence[Any], orders: Sequence[tuple[int, ...]] = ()) -> tuple[Operand, ...]:
        """How it takes arrays of these shapes and types. `orders` are the layouts that would spare XLA a copy."""
        operands, axes = [], self._channel_axes(arrays) if self.function in CONVOLUTIONS else self._fastest_axes
        for slot, x in enumerate(arrays):
            order, fastest = tuple(reversed(range(x.ndim))), axes.get(slot, ())
            if orders and x.ndim > 1 and orders[slot][0] - x.ndim in fastest:
                order = orders[slot]
            elif len(fastest) == 1 and (first := x.ndim + fastest[0]) in order:
                order = (first, *(axis for axis in order if axis != first))
            operands.append(Operand(any_dtype(x.dtype), x.shape, order))
        return tuple(operands)

    def on(self, device: Device, operands: Sequence[Operand]) -> Callable[[], Any]:
        """A function for `buffers.run` that makes the call. It too must be called in a run."""
        named = self.named(Buffer(x.array, device, slot) for slot, x in enumerate(operands))
        if self.function in CONVOLUTIONS:
            return partial(calls.call, *CONVOLUTIONS[self.function](**named))
        if self.function in PRODUCTS and list not in map(type, named.values()):
            return partial(calls.call, *requested(self.function, named))
        return partial(self.function, **named)

    @cached_property
    def _fastest_axes(self) -> dict[int, tuple[int, ...]]:
        """By slot, the axes that an operand may be contiguous along. Any other array is row-major."""
        named = self.named(count())
        if self.function is attention:
            return {slot: (-1,) for name in "qkv" if type(slot := named[name]) is int}
        axes: dict[int, tuple[int, ...]] = {}
        for name, x in named.items():
            for one in x if type(x) is list else [x]:
                one = one.array if type(one) is Indexed else one
                if type(one) is ScaledOperand and one.element and one.element.width <= 4:
                    axes[one.quantized.tensor] = (one.k_axis or (-2 if name in OPERANDS[1:] else -1),)
                elif name in OPERANDS and type(x) is not list:
                    axes[one.quantized.tensor if type(one) is ScaledOperand else one] = -1, -2
        return axes

    def _channel_axes(self, arrays: Sequence[Any]) -> dict[int, tuple[int, ...]]:
        """The same for a convolution. XLA is asked for images with their channels last, and a filter may lie anyhow.

        Its result is then such an image too, so that XLA can keep a whole network that way.
        """
        named, axes = self.named(_Slot(slot, x.shape) for slot, x in enumerate(arrays)), {}
        rank = spatial_rank(named)
        for name, given in named.items():
            for x in given.operands if type(given) is Traced else [given]:
                if type(x) is _Slot and len(x.shape) > rank:
                    axes[x.slot] = tuple(range(-len(x.shape), 0)) if name == "weight" else (-1 - rank,)
        return axes

    def __repr__(self) -> str:
        return f"ws.{self.function.__name__}"


def spatial_rank(named: dict[str, Any]) -> int:
    """Of a convolution, from its arguments. If they are wrong it may be anything, and the call will say why."""
    size = named.get("weight_size") or getattr(named.get("weight"), "shape", ())
    return len(size) - 2 if isinstance(size, tuple | list) else 0


def _is_array(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray)


def _check(name: str, x: Any) -> None:
    if not _is_array(x):
        if framework := BY_TYPE[type(x)]:
            raise TypeError(
                f"`{name}` is a {framework.name} array among JAX ones, so there is no one stream to run on; convert it "
                "with `jax.numpy.from_dlpack`"
            )
        return
    try:
        element = any_dtype(x.dtype)
    except TypeError as error:
        raise TypeError(f"`{name}`: {error}") from None
    if element.width < 8:
        raise TypeError(
            f"`{name}` is {x.dtype}, which XLA may or may not pack; hold its elements in uint8, and name their type "
            "with a ScaledOperand's `element`"
        )
