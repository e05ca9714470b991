"""The CUDA driver, started on first use, and its GPUs."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from ..arch import OLDEST_CC, Arch
from ..errors import DriverError

_REMEDIES = {
    # We start the driver before any other call, and only a fork undoes that.
    "CUDA_ERROR_NOT_INITIALIZED": (
        "A process that is forked after CUDA has started cannot use it. Fork before the first use of a GPU, or start "
        'workers by `multiprocessing.get_context("spawn")`'
    ),
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "Its library and its kernel module differ, as after an update. Reboot",
    "CUDA_ERROR_STUB_LIBRARY": "This libcuda is a toolkit's stub. Take its `stubs` folder out of LD_LIBRARY_PATH",
    "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE": (
        "A green context or an MPS limit leaves fewer SMs than `resident_blocks()` counts. Launch fewer blocks"
    ),
}
_starting = threading.Lock()
"""Older bindings let a second thread call in while the first is still looking their functions up."""


class TooManyBlocks(DriverError):
    """A cooperative launch was refused, and nothing was queued."""


@cache
def api() -> Any:
    """`cuda.bindings.driver`, initialised."""
    try:
        with _starting:
            from cuda.bindings import driver

            (status,) = driver.cuInit(0)
    except Exception as error:  # each version of the bindings reports a missing library in its own way
        raise DriverError(
            "the NVIDIA driver (libcuda) cannot be loaded. Install it (on Ubuntu, `sudo ubuntu-drivers install`; in a "
            "container, `docker run --gpus all`), or use host arrays, which run in the simulator"
        ) from error
    if status:
        remedy = _REMEDIES.get(status.name, f"Check that `nvidia-smi` shows a GPU{_visible()}")
        raise DriverError(
            f"the NVIDIA driver cannot start ({status.name}). {remedy}; or use host arrays, which run in the simulator"
        )
    return driver


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status."""
    if status := result[0]:
        meaning = (api().cuGetErrorString(status)[1] or b"").decode()
        kind = TooManyBlocks if status.name == "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE" else DriverError
        raise kind(f"{status.name}: {meaning}. {_REMEDIES.get(status.name, '')}".rstrip(". "))
    return result[1] if len(result) > 1 else None


def version() -> tuple[int, int]:
    number = checked(api().cuDriverGetVersion())
    return number // 1000, number % 1000 // 10


def count() -> int:
    return int(checked(api().cuDeviceGetCount()))


def current_index() -> int:
    """Of this thread's GPU. As in the CUDA runtime, it is 0 until one is chosen."""
    status, handle = api().cuCtxGetDevice()
    return 0 if status else int(handle)


@contextmanager
def outside_capture() -> Iterator[None]:
    """For calls that no graph is to replay. Otherwise the driver may refuse them, and spoil any thread's capture."""
    if not api.cache_info().currsize:  # this is no reason to start the driver
        yield
        return
    cu = api()
    _, mode = cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        if mode is not None:
            cu.cuThreadExchangeStreamCaptureMode(mode)


class Gpu:
    """One card. Asking about it makes no context."""

    def __init__(self, index: int) -> None:
        cu = api()
        if not 0 <= index < count():
            raise ValueError(f"there is no GPU {index}, as this process sees {count()}. Check the `device`{_visible()}")
        self.index = index
        self.handle = checked(cu.cuDeviceGet(index))
        self.name: str = checked(cu.cuDeviceGetName(128, self.handle)).split(b"\0")[0].decode()
        self.sms = self.attribute("MULTIPROCESSOR_COUNT")
        self.cc = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.bandwidth = self.attribute("MEMORY_CLOCK_RATE") * self.attribute("GLOBAL_MEMORY_BUS_WIDTH") / 4e6 or 100.0
        """In bytes to the nanosecond. A card that shares the host's memory may not say."""

    def attribute(self, name: str) -> int:
        cu = api()
        which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cu.cuDeviceGetAttribute(which, self.handle)))

    @property
    def kind(self) -> str:
        """As saved files name it. A MIG slice may have its parent's name, and fewer SMs."""
        return f"{self.name}, {self.sms} SMs"

    @property
    def arch(self) -> Arch:
        if self.cc < OLDEST_CC:
            raise ValueError(
                f"GPU {self.index} ({self.name}) is sm_{self.cc}, and warpsmith's kernels need sm_{OLDEST_CC} (Turing) "
                "or later. Host arrays run the same kernels in the simulator"
            )
        return Arch(self.cc)

    @cached_property
    def context(self) -> Any:
        """The primary one, which the frameworks use."""
        return checked(api().cuDevicePrimaryCtxRetain(self.handle))

    @contextmanager
    def current(self, primary: bool = False) -> Iterator[Any]:
        """The driver, with this card current. The caller's choice of device is put back afterwards.

        Unless `primary`, a context that the caller has on this card stays current: its default stream is another.
        """
        cu = api()
        if not cu.cuDevicePrimaryCtxGetState(self.handle)[2]:  # it has not started, or has been reset
            self.context = checked(cu.cuDevicePrimaryCtxRetain(self.handle))
        status, handle = cu.cuCtxGetDevice()
        if not (primary or status) and int(handle) == self.index:
            yield cu
            return
        checked(cu.cuCtxPushCurrent(self.context))
        try:
            yield cu
        finally:
            cu.cuCtxPopCurrent()


def _visible() -> str:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if chosen is None else f", and CUDA_VISIBLE_DEVICES, which is {chosen!r}"
