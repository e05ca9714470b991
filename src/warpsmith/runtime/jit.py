"""Calling a kernel of one's own."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from ..arch import Arch
from ..dtypes import f32, i32, i64, is_number
from ..lang import ScalarType, TensorType, trace
from .debug import Debug, check_timeout
from .frameworks import BY_TYPE, common, wait
from .program import Array, Program
from .simulator import settings


class Jit:
    def __init__(self, function: Callable[..., None], debug: Debug) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.debug = debug
        self.signature = inspect.signature(function)
        self.programs: dict[Any, Program] = {}

    def __call__(self, *arguments: Any, **constants: Any) -> None:
        self._launch(None, *arguments, **constants)

    def on(self, stream: int) -> Callable[..., None]:
        """The kernel, launching on the stream with this handle in place of the framework's current one."""
        return functools.partial(self._launch, stream)

    def _launch(self, stream: int | None, /, *arguments: Any, **constants: Any) -> None:
        named = self._named(arguments, constants)
        arrays = {name: given for name, given in named.items() if not is_number(given)}
        if not arrays:
            raise TypeError(f"{self.function.__name__} needs an array among its arguments, to say where it runs")
        framework, device = common(arrays)
        for name, array in arrays.items():
            framework.refuse_gradient(array, name)
        described = [_describe(name, given) for name, given in named.items()]
        launch = device.prepare(self._program(described, constants, device.arch.specific), described)
        if stream is None:
            stream = framework.stream_getter(next(iter(arrays.values())))()
        launch(stream, [given.address if isinstance(given, Array) else given for given in described])
        if not framework.shares_stream:
            wait(device, stream)

    def program(self, *arguments: Any, **constants: Any) -> Program:
        """What a call with these arguments would run, with its `source`, `ptx` and `resources`. It needs no GPU, and is
        for the card that the simulator stands for."""
        described = [_describe(name, given) for name, given in self._named(arguments, constants).items()]
        return self._program(described, constants, settings.get().arch.specific)

    def _named(self, arguments: tuple[Any, ...], constants: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.signature.bind(*arguments, **constants).arguments, arguments, strict=False))

    def _program(self, described: list[Any], constants: dict[str, Any], arch: Arch) -> Program:
        types = tuple(map(_type_of, described))
        key = types, arch, tuple((name, type(value), value) for name, value in sorted(constants.items()))
        if key not in self.programs:
            function = functools.partial(self.function, **constants)
            self.programs[key] = Program(trace(function, *types, arch=arch, name=self.function.__name__), self.debug)
        return self.programs[key]


@overload
def jit(function: Callable[..., None], *, debug: bool = False, timeout: float | None = None) -> Jit: ...
@overload
def jit(*, debug: bool = False, timeout: float | None = None) -> Callable[[Callable[..., None]], Jit]: ...
def jit(
    function: Callable[..., None] | None = None, *, debug: bool = False, timeout: float | None = None
) -> Jit | Callable[[Callable[..., None]], Jit]:
    """Make a kernel of `function`. Calling it launches it where its arrays are: on their GPU, or in the simulator.

    Positional arguments are given at run time: an array arrives as a `Tensor`, an int as an i32 (or an i64 if it needs
    one), a float as an f32. Keyword arguments are fixed at compile time, and must be hashable.

    With `@jit(debug=True)`, a wait on an mbarrier that lasts `timeout` seconds on a GPU (2 by default) raises
    DeadlockError. WARPSMITH_DEBUG=1 turns that on for every kernel.
    """
    if function is not None and not callable(function):
        raise TypeError(f"`function` must be callable, not {function!r}; options go by keyword, as in jit(debug=True)")
    if not isinstance(debug, bool):
        raise TypeError(f"`debug` must be True or False, not {debug!r}; the seconds that a wait may last are `timeout`")
    mode = Debug(debug, None if timeout is None else check_timeout(timeout, "`timeout`"))
    return functools.partial(Jit, debug=mode) if function is None else Jit(function, mode)


def _describe(name: str, given: Any) -> Array | int | float:
    if is_number(given):
        return int(given) if isinstance(given, int | np.integer) else float(given)
    framework = BY_TYPE[type(given)]
    if framework is None:
        raise TypeError(f"`{name}` must be an array or a number, not {type(given).__name__}; pass constants by keyword")
    return framework.describe(given, name)


def _type_of(given: Array | int | float) -> TensorType | ScalarType:
    if not isinstance(given, Array):
        return ScalarType(f32 if isinstance(given, float) else i32 if -(2**31) <= given < 2**31 else i64)
    modes = "0123456789"[: len(given.shape)]
    unit = [
        (extent > 1, mode) for mode, extent, step in zip(modes, given.shape, given.strides, strict=True) if step == 1
    ]
    return TensorType(given.dtype, modes, max(unit)[1] if unit else "")
