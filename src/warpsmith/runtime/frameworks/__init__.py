"""Other people's arrays. A framework is imported only by its user: we meet it through the type of an argument."""

from typing import Any

from ..driver import checked
from ..program import Array
from ..simulator import Simulator
from .base import Device, Framework, NeedsIntegration, unpacked
from .foreign import DLPack
from .jax import Jax, JaxTracer
from .plain import Bare, CuPy, NumPy
from .pytorch import FakeTorch, ShardedTorch, Torch

__all__ = [
    "BY_TYPE", "Bare", "CuPy", "DLPack", "Device", "Framework", "NeedsIntegration", "as_view", "common", "is_fake",
    "outline",    "unpacked", "wait",
]  # fmt: skip

_KNOWN = {
    "torch.DTensor": ShardedTorch,
    "torch.FakeTensor": FakeTorch,
    "torch.FunctionalTensor": FakeTorch,
    "torch.Tensor": Torch,
    "jax.Tracer": JaxTracer,
    "jaxlib.ArrayImpl": Jax,
    "cupy.ndarray": CuPy,
    "numpy.ndarray": NumPy,
    "warpsmith.DeviceArray": Bare,
    "warpsmith.Export": DLPack,
}


class _ByType(dict[type, Framework | None]):
    def __missing__(self, kind: type) -> Framework | None:
        bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__}
        found = next((framework() for name, framework in _KNOWN.items() if name in bases), None)
        if found is None and hasattr(kind, "__dlpack__") and hasattr(kind, "__dlpack_device__"):
            found = DLPack()
        self[kind] = found
        return found


BY_TYPE = _ByType()
"""The framework of each type of array; None for any other type."""


def common(arrays: dict[str, Any]) -> tuple[Framework, Device]:
    """The one framework and device of a call's arrays, which are given by name."""
    places: dict[str, tuple[Framework, Device]] = {}
    for name, x in arrays.items():
        framework = BY_TYPE[type(x)]
        if framework is None:
            raise TypeError(f"`{name}` must be a torch, CuPy, NumPy or other DLPack array, not {type(x).__name__}")
        try:
            places[name] = framework, framework.device(x)
        except NeedsIntegration as error:
            raise NeedsIntegration(f"`{name}`: {error}", error.integration) from None
        except ValueError as error:
            raise ValueError(f"`{name}`: {error}") from None
    (first, (framework, device)), *others = places.items()
    for name, (other, elsewhere) in others:
        if elsewhere != device:
            raise ValueError(f"`{first}` is on {_place(device)} and `{name}` on {_place(elsewhere)}; move one of them")
        if other.name != framework.name:
            raise TypeError(
                f"`{first}` is a {framework.name} array and `{name}` a {other.name} one, so there is no one stream to "
                "run on; convert one of them with `from_dlpack`, which copies nothing"
            )
    return framework, device


def outline(given: Any, name: str) -> Array:
    """An array's shape and type, even if it is being traced."""
    if (framework := BY_TYPE[type(given)]) is None:
        common({name: given})
    assert framework
    return framework.describe(given, name)


def as_view(given: Any) -> Any:
    """`Framework.view` of an array. Anything else stays as it is."""
    return framework.view(given) if (framework := BY_TYPE[type(given)]) else given


def is_fake(given: Any) -> bool:
    """`Framework.is_fake` of an array, and False for anything else."""
    return (framework := BY_TYPE[type(given)]) is not None and framework.is_fake(given)


def wait(device: Device, stream: int) -> None:
    """Block until `stream` is idle: the only way to order a launch before work on a stream that we cannot see."""
    if not isinstance(device, Simulator):
        with device.current() as cu:
            checked(cu.cuStreamSynchronize(stream))


def _place(device: Device) -> str:
    return "the host" if isinstance(device, Simulator) else f"GPU {device.index}"
