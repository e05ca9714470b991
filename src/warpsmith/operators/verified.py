"""Whether a card may run a kernel that has never run on hardware: the records that `warpsmith doctor --verify` leaves.

A record is for one kind of card, one release and one NVRTC, and has a file of its own that is replaced whole. So
writers need no lock. Whatever is missing, damaged or unknown counts as not verified.
"""

import hashlib
import json
import os
import sys
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..runtime import bundles, nvrtc
from ..runtime.cache import directory, publish
from ..runtime.cuda import CudaDevice
from ..runtime.frameworks import Device
from . import subjects

FORMAT = "warpsmith verification"
VERSION = 1
COMMAND = "`warpsmith doctor --verify`"
NOT_RUN = "not run on hardware"

ON_TRIAL: set[CudaDevice] = set()
"""The card that this process was started to verify."""


class Record(NamedTuple):
    checks: int
    failures: Sequence[str]
    subjects: Collection[str]
    """What the checks covered, in the words of `subjects.py`."""


def is_unproved(operator: object) -> bool:
    """Of an operator or a family. A third party's is its own business."""
    return not getattr(operator, "HAS_RUN_ON_HARDWARE", True)


def note(operator: object) -> str:
    """What a listing says of it."""
    return NOT_RUN * is_unproved(operator)


def refusal(operator: Any, problem: Any, device: Device) -> str | None:
    """Why it may not run there."""
    if not is_unproved(operator) or not isinstance(device, CudaDevice) or device in ON_TRIAL:
        return None
    for compiler in compilers(device):
        try:
            record = read(device, compiler)
        except ValueError as error:
            return f"it has {NOT_RUN}, and {error}"
        if record is None:
            return f"it has {NOT_RUN}, and is not verified on {device.name} with NVRTC {compiler}. Run {COMMAND}"
        if record.failures:
            return f"it has {NOT_RUN}, and {COMMAND} failed on {device.name}: {record.failures[0]}"
        if unchecked := subjects.of(operator, problem).difference(record.subjects):
            return f"it has {NOT_RUN}, and {COMMAND} has no check of {min(unchecked)}. Use another operator"
    return None


def compilers(device: CudaDevice) -> list[str]:
    """The versions of NVRTC whose code the card may be given. Each needs a record."""
    bundled = [bundle.compiler for bundle in bundles.loaded() if bundle.serves(device.arch)]
    installed = [nvrtc.version()] if nvrtc.is_installed() else []
    return ["{}.{}".format(*version) for version in dict.fromkeys(installed + bundled)] or ["missing"]


@cache
def release() -> str:
    """With a hash of the package's source, as a clone changes while its version does not."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    version = sys.modules["warpsmith"].__version__  # importing it would make a cycle of the whole package
    return f"{version}+{digest.hexdigest()[:8]}"


def folder() -> Path:
    chosen = os.environ.get("WARPSMITH_VERIFIED_DIR")
    return Path(chosen).expanduser() if chosen else directory()


def location(device: CudaDevice, compiler: str) -> Path:
    digest = hashlib.sha256(json.dumps(_identity(device, compiler)).encode()).hexdigest()
    return folder() / f"verified-{digest[:16]}.json"


def read(device: CudaDevice, compiler: str) -> Record | None:
    """None if there is none. Raises ValueError for one that cannot be used."""
    try:
        status = (path := location(device, compiler)).stat()
    except OSError:
        return None
    stamp = status.st_ino, status.st_mtime_ns, status.st_size
    if record := _parsed(path, stamp, tuple(_identity(device, compiler).items())):
        return record
    raise ValueError(f"the record {path} is damaged or cannot be read. Run {COMMAND}")


def save(device: CudaDevice, record: Record) -> None:
    """For the NVRTC that is installed."""
    compiler = "{}.{}".format(*nvrtc.version())
    document = {
        "format": FORMAT,
        "version": VERSION,
        **_identity(device, compiler),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "passed": not record.failures,
        **record._replace(subjects=sorted(record.subjects))._asdict(),
    }
    publish(location(device, compiler), (json.dumps(document, indent=1) + "\n").encode(), durable=True)


def _identity(device: CudaDevice, compiler: str) -> dict[str, str]:
    return {"card": device.kind, "architecture": device.arch.name, "warpsmith": release(), "nvrtc": compiler}


@lru_cache(maxsize=16)
def _parsed(path: Path, stamp: tuple[int, ...], identity: tuple[tuple[str, str], ...]) -> Record | None:
    try:
        document = json.loads(path.read_bytes())
        record = Record(int(document["checks"]), list(map(str, document["failures"])), frozenset(document["subjects"]))
        is_ours = all(document[name] == x for name, x in (("format", FORMAT), *identity))
        is_whole = document["version"] in range(1, VERSION + 1) and document["passed"] is (not record.failures)
    except (OSError, ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
        return None
    return record if is_ours and is_whole else None
