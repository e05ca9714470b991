"""From jobs to the contents of a folder. Nothing here touches the folder itself."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import __version__
from ..arch import Arch
from ..runtime import cache, manifest, nvrtc
from ..tuning.compiling import Progress, cores
from ..tuning.shapes import Shape
from . import runner, switch, torch_binding
from .functions import Function
from .jobs import Job, run
from .launchers import ExportedKernel
from .targets import Target, in_order, merged
from .templates import template


class Library:
    def __init__(self, jobs: Sequence[Job], targets: Sequence[Target], progress: Progress) -> None:
        self.prefix, self.targets = jobs[0].request.prefix, targets
        self.kernels: dict[ExportedKernel, set[Target]] = defaultdict(set)
        functions: dict[Shape, Function] = {}
        progress(0, len(jobs))
        for count, (job, done) in enumerate(zip(jobs, run(jobs), strict=True), 1):
            for target in _served(job, targets) if done.plans else ():
                if job.shape.function() not in functions:
                    functions[job.shape.function()] = Function(job)
                for plan, winners in done.plans:
                    functions[job.shape.function()].add(target, plan, winners)
                for kernel in done.kernels:
                    self.kernels[kernel].add(target)
            progress(count, len(jobs))
        self.kernels = dict(sorted(self.kernels.items()))
        self.functions = sorted(functions.values(), key=lambda function: function.name)
        self.compiled: dict[str, bytes] = {}
        self._records: dict[ExportedKernel, dict[str, Any]] = {kernel: {} for kernel in self.kernels}

    def sources(self, with_torch: bool) -> dict[str, bytes]:
        prefix, declarations = self.prefix, "\n\n".join(function.declarations() for function in self.functions)
        files = {
            "CMakeLists.txt": template("CMakeLists.txt", prefix, sources=self._cmake_sources()),
            f"include/{prefix}_kernels.h": template("kernels.h", prefix, declarations=declarations),
            "src/runtime.h": template("runtime.h", prefix),
            "src/runtime.cpp": template("runtime.cpp", prefix, switch=switch.constants()),
        }
        for function in self.functions:
            files |= function.files()
        for kernel in self.kernels:
            files |= {f"kernels/{kernel.name}.cu": kernel.source, f"kernels/{kernel.name}.h": kernel.launcher}
        files |= runner.files(self.functions, prefix)
        if with_torch:
            files |= torch_binding.files(self.functions, prefix)
        return {path: text.encode() for path, text in files.items()}

    def compilations(self, kinds: Collection[str]) -> dict[str, tuple[ExportedKernel, Arch, str]]:
        """By path. A kind is "ptx" or "cubin"."""
        return {
            f"{kind}/{target.arch.name}/{kernel.name}.{kind}": (kernel, target.arch, kind)
            for kind in sorted(kinds)
            for kernel, targets in self.kernels.items()
            for target in in_order(targets)
        }

    def compile(self, kinds: Collection[str], progress: Progress) -> None:
        wanted, pool = self.compilations(kinds), ThreadPoolExecutor(cores(), "warpsmith-nvrtc")
        try:
            results = pool.map(lambda each: _compile(*each), wanted.values())
            for (path, (kernel, arch, kind)), (contents, facts) in zip(wanted.items(), results, strict=True):
                self.compiled[path] = contents
                records = self._records[kernel].setdefault("cubins" if kind == "cubin" else kind, {})
                records[arch.name] = {"file": path, **facts}
                progress(len(self.compiled), len(wanted))
        finally:
            pool.shutdown(cancel_futures=True)

    def manifest(self, files: dict[str, bytes]) -> dict[str, Any]:
        compiler = {"nvrtc": ".".join(map(str, nvrtc.version()))} if self.compiled else {}
        return {
            "generator": f"warpsmith {__version__}",
            **compiler,
            "architectures": list(map(str, self.targets)),
            "functions": [
                {
                    "name": function.symbol,
                    "operation": function.shape.exported_as,
                    "fields": {name: kind for kind, names, _ in function.interface.fields() for name in names},
                    "operators": function.operators,
                    **({"not_run_on_hardware": function.unproved} if function.unproved else {}),
                }
                for function in self.functions
            ],
            "kernels": [
                {
                    "symbol": kernel.symbol,
                    "source": f"kernels/{kernel.name}.cu",
                    "key": kernel.key,
                    "architectures": list(map(str, in_order(targets))),
                    **{name: getattr(kernel, name) for name in ("threads", "cluster", "shared_bytes")},
                    **({"fallback_cluster": kernel.fallback_cluster} if kernel.fallback_cluster else {}),
                    **self._records[kernel],
                }
                for kernel, targets in self.kernels.items()
            ],
            "files": {path: manifest.checksum(contents) for path, contents in sorted(files.items())},
        }

    def _cmake_sources(self) -> str:
        sources = {f"kernels/{kernel.name}.cu": targets for kernel, targets in self.kernels.items()}
        sources |= {runner.SOURCE: set(self.targets)} if runner.members(self.functions) else {}
        by_flags = defaultdict(list)
        for path, targets in sources.items():
            by_flags[";".join(flag for target in in_order(targets) for flag in target.flags)].append(path)
        hosts = "".join(f"\n  src/{function.name}.cpp" for function in self.functions)
        groups = (
            f'{self.prefix}_add_kernels("{flags}"' + "".join(f"\n  {path}" for path in paths) + ")"
            for flags, paths in sorted(by_flags.items())
        )
        return "\n".join([f"target_sources({self.prefix}_kernels PRIVATE{hosts})", *groups])


def _served(job: Job, targets: Sequence[Target]) -> list[Target]:
    if not job.arch.suffix:
        return [target for target in targets if target.arch.cc == job.arch.cc]
    return merged(target.native for target in targets if target.native.arch == job.arch)


def _compile(kernel: ExportedKernel, arch: Arch, kind: str) -> tuple[bytes, dict[str, int]]:
    if kind == "ptx":
        return nvrtc.ptx(kernel.source, arch).encode(), {}
    binary = cache.compiled(kernel.source, arch)
    return binary.cubin, binary.resources._asdict()
