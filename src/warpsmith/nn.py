"""Layers for torch models."""

from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from typing import Any

import torch

from .formats import FORMATS
from .integrations import pytorch  # noqa: F401 (it registers the operators, which an exported program needs)
from .integrations.functions import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    matmul,
    quantize,
)
from .operators.blueprints import scaled_operand
from .operators.scaled import ScaledOperand

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "Linear", "QuantizedLinear",
    "swap_convolutions", "swap_linears",
]  # fmt: skip

_LAYOUT = "warpsmith linear 1"
"""Of what a QuantizedLinear saves."""
_PARTS = "elements", "scale", "global_scale"


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """`torch.nn.Linear`, by `ws.matmul`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return matmul(input, self.weight.mT, bias=self.bias)


class QuantizedLinear(torch.nn.Module):  # type: ignore[misc]
    """`layer`, with its weight frozen in a `format` of `ws.quantize`. With `input_format`, it quantises inputs too."""

    def __init__(self, layer: torch.nn.Linear, format: str, *, input_format: str | None = None) -> None:
        super().__init__()
        _check_formats(format, input_format)
        if not isinstance(layer, torch.nn.Linear):
            raise TypeError(f"`layer` must be a torch.nn.Linear, not {type(layer).__name__}")
        self.out_features, self.in_features = layer.weight.shape
        self.format, self.input_format = format, input_format
        self.register_parameter("bias", layer.bias)
        self.train(layer.training)

        arrays = quantize(layer.weight.detach(), format).arrays().values()
        # Few file formats and collectives know the narrow floats.
        held = [x.view(torch.uint8) if x.is_floating_point() and x.itemsize == 1 else x for x in arrays]
        for name, x in zip(_PARTS, [*held, None], strict=False):
            self.register_buffer(name, x)
        self._made: dict[tuple[int, ...], ScaledOperand] = {}

    @property
    def weight(self) -> ScaledOperand:
        """(out_features, in_features), in the buffers' memory."""
        return scaled_operand(FORMATS[self.format], self.elements, self.scale, self.global_scale)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.input_format is None:
            return matmul(input, self._transposed(), bias=self.bias)
        is_cast = not input.is_meta and torch.is_autocast_enabled(input.device.type)
        element = torch.get_autocast_dtype(input.device.type) if is_cast else input.dtype
        return matmul(quantize(input, self.input_format), self._transposed(), bias=self.bias, out_dtype=element)

    def extra_repr(self) -> str:
        fields = ("in_features", "out_features", "format", *("input_format",) * bool(self.input_format))
        return ", ".join([*(f"{name}={getattr(self, name)!r}" for name in fields), f"bias={self.bias is not None}"])

    def _transposed(self) -> ScaledOperand:
        """Making it anew would cost the host more than the product does."""
        if torch.compiler.is_compiling():
            return self.weight.T
        key = tuple(x.data_ptr() for x in self._buffers.values() if x is not None)
        if (made := self._made.get(key)) is None:
            self._made = {key: (made := self.weight.T)}
        return made

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """A change of the model's type, such as `.half()`, must not round the scales."""
        own, self._made = {id(x) for x in self._buffers.values()}, {}

        def moved(x: torch.Tensor) -> torch.Tensor:
            changed = fn(x)
            return x.to(changed.device) if id(x) in own and changed.dtype != x.dtype else changed

        return super()._apply(moved, recurse)

    def _layout(self) -> str:
        return f"{_LAYOUT} {self.format}"

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}layout"] = torch.tensor(list(self._layout().encode()), dtype=torch.uint8, device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """Formats that have the same shapes would load without complaint, and give nonsense."""
        *_, errors = others
        saved = state_dict.pop(f"{prefix}layout", None)
        if saved is None and f"{prefix}weight" in state_dict:
            errors.append(f"`{prefix}weight` is not quantised; load it before `swap_linears`")
        elif saved is not None and (layout := bytes(saved.tolist()).decode(errors="replace")) != self._layout():
            errors.append(
                f"`{prefix}layout` is {layout!r}, and this layer's is {self._layout()!r}; swap to that format"
            )
        else:
            if (scale := state_dict.get(f"{prefix}scale")) is not None and scale.shape == self.scale.shape:
                self.register_buffer("scale", self.scale.to(scale.dtype))  # int4's have the saved model's type
            super()._load_from_state_dict(state_dict, prefix, *others)


class _Convolution(torch.nn.Module):  # type: ignore[misc]
    def _conv_forward(self, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        convolve, padding = (conv1d, conv2d, conv3d)[weight.ndim - 3], self.padding
        if self.padding_mode != "zeros":
            input, padding = torch.nn.functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class _Transposed(torch.nn.Module):  # type: ignore[misc]
    def forward(self, input: torch.Tensor, output_size: list[int] | None = None) -> torch.Tensor:
        rank, steps = len(self.kernel_size), (self.stride, self.padding)
        extra = self._output_padding(input, output_size, *steps, self.kernel_size, rank, self.dilation)
        convolve = (conv_transpose1d, conv_transpose2d, conv_transpose3d)[rank - 1]
        return convolve(input, self.weight, self.bias, *steps, extra, self.groups, self.dilation)


class Conv1d(_Convolution, torch.nn.Conv1d):  # type: ignore[misc]
    """`torch.nn.Conv1d`, by `ws.conv1d`."""


class Conv2d(_Convolution, torch.nn.Conv2d):  # type: ignore[misc]
    """`torch.nn.Conv2d`, by `ws.conv2d`."""


class Conv3d(_Convolution, torch.nn.Conv3d):  # type: ignore[misc]
    """`torch.nn.Conv3d`, by `ws.conv3d`."""


class ConvTranspose1d(_Transposed, torch.nn.ConvTranspose1d):  # type: ignore[misc]
    """`torch.nn.ConvTranspose1d`, by `ws.conv_transpose1d`."""


class ConvTranspose2d(_Transposed, torch.nn.ConvTranspose2d):  # type: ignore[misc]
    """`torch.nn.ConvTranspose2d`, by `ws.conv_transpose2d`."""


class ConvTranspose3d(_Transposed, torch.nn.ConvTranspose3d):  # type: ignore[misc]
    """`torch.nn.ConvTranspose3d`, by `ws.conv_transpose3d`."""


def swap_convolutions(model: torch.nn.Module, *, skip: Collection[str] = ()) -> torch.nn.Module:
    """Make each of torch's convolutions in `model` the layer of that name here. The rest is as in `swap_linears`."""
    ours = Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
    kinds = {kind: x for x in ours for kind in (getattr(torch.nn, x.__name__), x)}
    for layer in _chosen(model, kinds, skip, "convolution of torch.nn").values():
        layer.__class__ = kinds[type(layer)]
    return model


def swap_linears(
    model: torch.nn.Module, format: str | None = None, *, input_format: str | None = None, skip: Collection[str] = ()
) -> torch.nn.Module:
    """Make each `torch.nn.Linear` in `model` a `Linear`, or with a `format` a `QuantizedLinear`, and return the model.

    `skip` has the names of layers to leave, in which `*` is anything. If it raises, the model is as it was.
    """
    _check_formats(format, input_format, needs_one=input_format is not None)
    layers = _chosen(model, (torch.nn.Linear, Linear), skip, "torch.nn.Linear that is not yet quantised")
    if format is None:
        for layer in layers.values():
            layer.__class__ = Linear
        return model

    made: dict[torch.nn.Module, QuantizedLinear] = {}
    for name, layer in layers.items():
        if layer not in made:
            try:
                made[layer] = QuantizedLinear(layer, format, input_format=input_format)
            except (TypeError, ValueError) as error:
                raise type(error)(f"the weight of `{name}` cannot be quantised, so `skip` it: {error}") from None
            for field in (field for field in vars(layer) if "hook" in field):
                setattr(made[layer], field, getattr(layer, field))
    for name, layer in layers.items():
        if not name:
            return made[layer]
        parent, _, child = name.rpartition(".")
        setattr(model.get_submodule(parent), child, made[layer])
    return model


def _chosen(model: torch.nn.Module, kinds: Collection[type], skip: Collection[str], what: str) -> dict[str, Any]:
    """A subclass may compute anything, so it is left."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module, not {type(model).__name__}")
    modules, skip = model.named_modules(remove_duplicate=False), [skip] if isinstance(skip, str) else skip
    layers = {name: x for name, x in modules if type(x) in kinds}
    if not layers:
        raise ValueError(f"`model` has no {what}, so nothing would change; pass one that has")
    for pattern in skip:
        if not any(fnmatchcase(name, pattern) for name in layers):
            raise ValueError(f"`skip` has {pattern!r}, which names no such layer; some are {list(layers)[:3]}")
    skipped = {x for name, x in layers.items() if any(fnmatchcase(name, pattern) for pattern in skip)}
    return {name: x for name, x in layers.items() if x not in skipped}


def _check_formats(format: object, input_format: object, needs_one: bool = True) -> None:
    for label, name, is_needed in (("format", format, needs_one), ("input_format", input_format, False)):
        if (name is not None or is_needed) and not (isinstance(name, str) and name in FORMATS):
            raise ValueError(f"`{label}` must be one of {', '.join(FORMATS)}, not {name!r}")
