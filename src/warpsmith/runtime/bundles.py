"""Kernels compiled ahead of time. A call still traces its kernel, and finds the machine code by its source."""

import errno
import os
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..arch import Arch
from ..errors import CompileError
from . import manifest, nvrtc

_REMEDY = "Write it with `warpsmith generate --emit cubin`"
_loaded: dict[Path, "Bundle"] = {}


class Bundle:
    """It is read whole, so that a fault shows at once, and the folder may change afterwards."""

    def __init__(self, folder: Path) -> None:
        try:
            document = manifest.read(folder)
        except ValueError as error:
            raise ValueError(f"{error}. {_REMEDY}") from None
        if document is None:
            raise ValueError(f"{folder} is not a bundle, as it has no {manifest.NAME}. {_REMEDY}")
        self.folder = folder
        self.cubins: dict[str, list[tuple[Arch, nvrtc.Binary]]] = defaultdict(list)
        try:
            self.generator: str = document["generator"]
            self.operators = {name for function in document["functions"] for name in function["operators"]}
            for kernel in document["kernels"]:
                for name, cubin in kernel.get("cubins", {}).items():
                    self._add(document, kernel, name, cubin)
        except OSError as error:
            raise ValueError(f"{error.filename} is missing or damaged. {_REMEDY}, in an empty folder") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ValueError(f"{folder / manifest.NAME} is damaged or unfinished. {_REMEDY}") from None
        if not self.cubins:
            raise ValueError(f"{folder} has no cubins. {_REMEDY}")

    def find(self, source: str, card: Arch) -> nvrtc.Binary | None:
        usable = [entry for entry in self.cubins.get(manifest.source_key(source), ()) if card.cc in entry[0].cards]
        return max(usable, key=lambda entry: entry[0].cc)[1] if usable else None

    def serves(self, card: Arch) -> bool:
        return any(card.cc in arch.cards for entries in self.cubins.values() for arch, _ in entries)

    def _add(self, document: dict[str, Any], kernel: dict[str, Any], name: str, record: dict[str, Any]) -> None:
        checksum, path = document["files"][record["file"]], self.folder / record["file"]
        if manifest.checksum(cubin := path.read_bytes()) != checksum:
            raise OSError(errno.EIO, "wrong checksum", path)
        resources = nvrtc.Resources(*(record[field] for field in nvrtc.Resources._fields))
        major, minor = map(int, document["nvrtc"].split("."))
        self.compiler = major, minor
        binary = nvrtc.Binary(cubin, str(resources), self.compiler, kernel["symbol"])
        self.cubins[kernel["key"]].append((Arch.named(name), binary))


def load_bundle(folder: str | os.PathLike[str]) -> None:
    """Use the cubins that `warpsmith generate --emit cubin` wrote in `folder`, in place of compiling those kernels.

    Where NVRTC is not installed, a function runs the best operator that the bundles hold. WARPSMITH_BUNDLE names
    folders too, separated as in PATH.
    """
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"`folder` must be a path, not {type(folder).__name__}")
    path = Path(folder).expanduser().resolve()
    _loaded[path] = Bundle(path)


def loaded() -> list[Bundle]:
    return [*_loaded.values(), *_named(os.environ.get("WARPSMITH_BUNDLE", ""))]


def find(source: str, card: Arch) -> nvrtc.Binary | None:
    return next(filter(None, (bundle.find(source, card) for bundle in loaded())), None)


def lacking(what: str) -> CompileError:
    where = " or ".join(f"{bundle.folder} (from {bundle.generator})" for bundle in loaded())
    return CompileError(
        f"{what} is not in {where}, and NVRTC is not there to compile it. Generate the bundle with this release, for "
        f"this card, and with such a call among its `--shapes`; or run: {nvrtc.INSTALL}"
    )


@lru_cache(maxsize=1)
def _named(folders: str) -> list[Bundle]:
    try:
        return [Bundle(Path(folder).expanduser().resolve()) for folder in folders.split(os.pathsep) if folder]
    except ValueError as error:
        raise CompileError(f"WARPSMITH_BUNDLE: {error}") from None
