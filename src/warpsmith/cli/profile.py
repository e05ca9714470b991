"""`warpsmith profile`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

import typer

from ..operators import tuned
from ..runtime.cuda import CudaDevice
from ..tuning.measuring import measure
from ..tuning.plot import svg
from ..tuning.report import Result
from ..tuning.shapes import Shape
from ..tuning.workload import matching, name_of
from . import options
from .running import Job, aligned, deliver, figure, run, shared_prefix


@options.taking(options.COLUMNS)
def profile(
    context: typer.Context,
    shapes: options.Shapes = None,
    match: options.Match = None,
    every: options.Every = False,
    printed: options.Printed = options.Format.table,
    output: options.Output = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw them in an .svg file.")] = None,
) -> None:
    """Check and time the operators for some shapes on the GPU, beside torch's own way if it is installed."""
    options.check_outputs("--output", output or [], (".csv", ".json"), shapes)
    options.check_outputs("--plot", [plot] if plot else [], (".svg",), shapes)
    found = options.read_shapes(shapes, context)
    device = options.require_gpu("profile")
    jobs = [_job(shape, device, match, every) for shape in found]
    torch, card = _torch(), tuned.card(device)

    def measured(job: Job) -> Result:
        shape, workload, operators = job
        peer = workload.peer().name if torch else None
        measurements = measure(workload, operators, torch)
        return Result(shape, workload.flops, workload.bytes, measurements, name_of(workload.chosen()), peer)

    results, status = run(jobs, measured)
    if results:
        deliver(results, card, printed, _table(results, card), output or [], {plot: svg(results, card)} if plot else {})
    raise typer.Exit(status)


def _job(shape: Shape, device: CudaDevice, match: str | None, every: bool) -> Job:
    workload = shape.workload(device)
    operators = list(matching((workload.chosen(), *workload.operators(every)), match).values())
    if not operators:
        options.fail(f"--match: no operator for {shape} has {match!r} in its name; `warpsmith list` shows them")
    return Job(shape, workload, operators)


def _torch() -> Any:
    try:
        import torch
    except (ImportError, OSError):
        pass
    else:
        if torch.cuda.is_available():
            return torch
    typer.echo("warpsmith: cuBLAS and cuDNN are left out; install a CUDA build of torch to compare with them", err=True)
    return None


def _table(results: Sequence[Result], card: str) -> str:
    sections, speedups, peers = [], [], set()
    for result in results:
        prefix = shared_prefix([each.operator for each in result.measurements if each.operator != result.baseline])
        rows = [[f"  {prefix}...", "us", "TFLOP/s", "GB/s", "speed-up", "error", ""]]
        for each in result.measurements:
            name = ("* " if each.operator == result.chosen else "  ") + each.operator.removeprefix(prefix)
            figures: tuple[Any, ...] = (each.microseconds, ".2f"), (result.tflops(each), ".1f")
            figures += (result.gb_per_second(each), ".0f"), (result.speedup(each), ".2f")
            status = f"{each.status}: {each.note}" if each.note else each.status
            rows.append([name, *(figure(*x) for x in figures), figure(each.error, ".1e"), status])
            if each.operator == result.chosen and (speedup := result.speedup(each)):
                speedups.append(speedup)
                peers.add(str(result.baseline).partition(",")[0])
        sections.append(f"{result.shape}\n{aligned(rows, left=(0, 6))}")
    footer = f"On {card}. * is what a call gets"
    if speedups:
        footer += f", at {geometric_mean(speedups):.2f} times the speed of {' and '.join(sorted(peers))}"
        footer += f" (the geometric mean of {len(speedups)} shapes)" * (len(speedups) > 1)
    return "\n".join([*sections, f"{footer}.\n"])
