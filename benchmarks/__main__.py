"""Run suites on the GPU, and save each one's results."""

import argparse
import datetime
import json
import os
from importlib import metadata
from pathlib import Path

import torch

from warpsmith.runtime import driver, nvrtc

from . import host, memory, report
from .suites import SUITES

OTHERS = {
    "host": host.measure,
    "memory": memory.measure,
    "conv-memory": memory.measure_convolutions,
    "attention-memory": memory.measure_attention,
}
"""The suites that are not races between kernels."""


def main():
    names = [*SUITES, *OTHERS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(names)}; all by default")
    parser.add_argument("--results", type=Path, default=report.RESULTS, help="the folder to save them in")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"there is no suite {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU, and a CUDA build of torch")

    os.environ["WARPSMITH_TUNING_FILE"] = os.devnull  # every figure is untuned
    arguments.results.mkdir(parents=True, exist_ok=True)
    for name in arguments.suites or names:
        rows = OTHERS[name]() if name in OTHERS else (case.measure() for case in SUITES[name])
        rounded = [{key: round(x, 3) if isinstance(x, float) else x for key, x in row.items()} for row in rows]
        result = {"suite": name, **environment(), "rows": rounded}
        (arguments.results / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
        print(report.section(result), flush=True)


def environment():
    cublas = (found.version for found in metadata.distributions() if found.name.startswith("nvidia-cublas"))
    return {
        "card": torch.cuda.get_device_name(),
        "date": datetime.date.today().isoformat(),
        "versions": {
            "torch": torch.__version__,
            "cuBLAS": next(cublas, "unknown"),
            "cuDNN": str(torch.backends.cudnn.version()),
            "NVRTC": ".".join(map(str, nvrtc.version())),
            "driver for CUDA": ".".join(map(str, driver.version())),
        },
    }


if __name__ == "__main__":
    main()
