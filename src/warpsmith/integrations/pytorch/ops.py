"""`torch.ops.warpsmith`: the functions as operators, which torch can trace, compile and export.

Each takes an outline of its arguments as text, their tensors, and those of their sizes that are symbolic.
"""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from ...functions.attention import attention
from ...functions.attention_gradients import attention_gradients
from ...functions.calls import call
from ...functions.dequantize import dequantize
from ...functions.fusions import FUSED
from ...functions.moe import moe
from ...functions.problem_lists import call_each
from ...functions.quantize import quantize
from ...functions.recipes import from_text
from ...runtime.frameworks import is_fake
from . import results
from .convolutions import settled
from .flat import flatten, tensors_in, unflatten

_VERSION = 1
"""Of the text, which an exported program stores."""


class Op:
    """A function of named arguments as two operators: one that returns its results, and one that fills `out`."""

    def __init__(self, name: str, run: Callable[..., Any], allocate: Callable[..., Any]) -> None:
        self.allocate = allocate

        def returning(text: str, tensors: list[Any], sizes: list[int]) -> list[torch.Tensor]:
            return tensors_in(run(**decoded(text, tensors, sizes)))

        def filling(text: str, tensors: list[Any], sizes: list[int], out: list[Any]) -> None:
            run(**decoded(text, [*tensors, *out], sizes))

        head = "(str arguments, Tensor[] tensors, SymInt[] sizes"
        self.returning = torch.library.custom_op(
            f"warpsmith::{name}", returning, mutates_args=(), schema=f"{head}) -> Tensor[]"
        )
        self.returning.register_fake(lambda *flat: tensors_in(allocate(**decoded(*flat))))
        self.filling = torch.library.custom_op(
            f"warpsmith::{name}_into", filling, mutates_args=("out",), schema=f"{head}, Tensor(a!)[] out) -> ()"
        )

    def tensors(self, **named: Any) -> list[torch.Tensor]:
        """Those of its results."""
        returned: list[torch.Tensor] = self.returning(*encoded(named))
        return returned

    def __call__(self, out: Any, **named: Any) -> Any:
        """`out` may be None, or a tuple with a None for each result that is to be allocated."""
        if not tensors_in(out):
            outline = flatten(self.allocate(out=out, **named), [])
            return unflatten(outline, self.tensors(**named, out=out))
        if type(out) is tuple and any(one is None for one in out):
            out = self.allocate(out=out, **named)
        text, tensors, sizes = encoded(named | {"out": out})
        count = len(tensors) - len(tensors_in(out))
        self.filling(text, tensors[:count], sizes, tensors[count:])
        return out


def are_needed(given: Sequence[Any]) -> bool:
    """Whether torch must see the call. If not, the plain function is quicker."""
    return bool(torch._C._len_torch_dispatch_stack()) or any(map(is_fake, tensors_in(given)))


def encoded(named: dict[str, Any]) -> tuple[str, list[torch.Tensor], list[Any]]:
    tensors: list[torch.Tensor] = []
    sizes: list[Any] = []

    def symbol(x: Any) -> Any:
        if isinstance(x, torch.SymFloat):
            return float(x)
        sizes.append(x)
        return "size", len(sizes) - 1

    return json.dumps((_VERSION, flatten(named, tensors)), default=symbol), tensors, sizes


def decoded(text: str, tensors: Sequence[Any], sizes: Sequence[Any]) -> Any:
    return unflatten(_outline(text), tensors, sizes)


@lru_cache(maxsize=4096)
def _outline(text: str) -> Any:
    version, outline = json.loads(text)
    if version > _VERSION:
        raise ValueError(f"this program holds calls of version {version}, from a newer warpsmith; upgrade")
    return outline


def _by_recipe(function: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    def each_result(recipe: str, given: tuple[Any, ...], options: tuple[Any, ...], out: tuple[Any, ...]) -> Any:
        returned = function(from_text(recipe), (*given, *out), options)
        return returned if type(returned) is tuple else (returned,)

    return each_result


def new_attention_gradients(of_bias: bool = False, **named: Any) -> list[torch.Tensor]:
    gradients = results.attention_gradients(**named, of_bias=of_bias)
    if any(isinstance(x, torch.Tensor) and not x.numel() for x in named.values()):
        return [x.zero_() for x in gradients]
    incoming = {name: x.resolve_neg() for name in ("d_out", "d_lse") if (x := named[name]) is not None}
    attention_gradients(gradients, **named | incoming)
    return list(gradients)


PRODUCT = Op("product", _by_recipe(lambda *request: call(*settled(*request))), _by_recipe(results.product))
PRODUCTS = Op("products", _by_recipe(call_each), _by_recipe(results.products))
OTHERS = {
    quantize: Op("quantize", quantize, results.quantize),
    dequantize: Op("dequantize", dequantize, results.dequantize),
    moe: Op("moe", moe, results.moe),
    attention: Op("attention", attention, results.attention),
    **{function: Op(function.__name__, function, partial(results.fused, kind)) for function, kind in FUSED.items()},
}
ATTENTION_GRADIENTS = Op("attention_gradients", new_attention_gradients, results.attention_gradients)
