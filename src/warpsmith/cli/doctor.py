"""`warpsmith doctor`."""

import platform
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from .. import __version__
from ..errors import CompileError, DriverError
from ..operators import tuned
from ..runtime import bundles, cache, driver, nvrtc
from ..runtime.cuda import CudaDevice, gpu
from ..tuning.verifying.cases import native_families
from . import options, verifying
from .cache import summary

_TIME_LIMIT = 30.0


def doctor(
    verify: Annotated[
        bool,
        typer.Option(
            "--verify",
            help="Also check each card's own kernels against the portable ones, and record the result. "
            "Until they pass, no call gets a kernel that has not run on hardware.",
        ),
    ] = False,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help=f"For one kernel, in --verify. {_TIME_LIMIT:g} by default.")
    ] = None,
) -> None:
    """Check all that a call on a GPU needs, and say how to fix what is missing. The status is 1 if anything is."""
    if time_limit is not None and not verify:
        options.fail("--time-limit: goes only with --verify")
    if time_limit is not None and not 0 < time_limit <= 86400:
        options.fail(f"--time-limit: must be above 0 seconds and up to a day, not {time_limit:g}")
    print(f"warpsmith {__version__}, Python {platform.python_version()}, {platform.system()} on {platform.machine()}")
    passed = [_report("NVRTC", _compiler), has_driver := _report("driver", _driver)]
    usable = {index: _report(f"GPU {index}", partial(_gpu, index)) for index in range(has_driver and driver.count())}
    passed += usable.values()
    passed += [_report("cache", _cache), _report("tuning", _tuning), can_load := _report("bundles", _bundles)]
    kinds: dict[str, list[CudaDevice]] = {}
    for card in (gpu(index) for index, is_usable in usable.items() if is_usable and can_load):
        kinds.setdefault(card.kind, []).append(card)
    for cards in kinds.values():
        passed.append(_report("kernels", partial(_kernels, cards, verify, time_limit or _TIME_LIMIT)))
    if not all(passed):
        raise typer.Exit(1)


def _report(part: str, check: Callable[[], str]) -> bool:
    """A check raises what a call would, so the two give the same advice."""
    try:
        passed, text = True, check()
    except (CompileError, DriverError, ValueError) as error:
        passed, text = False, str(error)
    print(f"{'ok' if passed else 'FIX':<4}{part:<9}{text}".replace("\n", "\n" + 13 * " "), flush=True)
    return passed


def _compiler() -> str:
    if not nvrtc.is_installed() and bundles.loaded():
        return "not installed, so only the bundles' kernels can run"
    return "{}.{}".format(*nvrtc.version())


def _driver() -> str:
    return "for CUDA {}.{}".format(*driver.version())


def _gpu(index: int) -> str:
    card = driver.Gpu(index)
    arch = card.arch
    if nvrtc.is_installed():
        nvrtc.require_loadable(driver.version())
        nvrtc.require(arch)
    return f"{card.name}, {arch.name}, {card.sms} SMs"


def _kernels(cards: list[CudaDevice], verify: bool, time_limit: float) -> str:
    """Of cards of one kind, which share a record."""
    where = f"GPU {', '.join(str(card.index) for card in cards)}"
    if not native_families(cards[0].cc):
        return f"{where}: only the portable ones, so there is nothing to verify"
    try:
        if verify:
            verifying.run(cards, time_limit)
        return f"{where}: {verifying.standing(cards[0])}"
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _cache() -> str:
    if reason := cache.trouble(cache.directory()):
        raise ValueError(reason)
    return summary()


def _tuning() -> str:
    cards = tuned.read(path := tuned.location())["cards"]
    return f"{sum(map(len, cards.values()))} winner(s) in {path}"


def _bundles() -> str:
    return ", ".join(str(bundle.folder) for bundle in bundles.loaded()) or "none"
