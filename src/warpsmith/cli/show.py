"""`warpsmith show`."""

from enum import StrEnum
from typing import Annotated

import typer

from ..operators import verified
from ..tuning.workload import matching, name_of
from . import options


class Part(StrEnum):
    resources = "resources"
    source = "source"
    ptx = "ptx"


@options.taking(options.COLUMNS)
def show(
    context: typer.Context,
    part: Annotated[Part, typer.Argument(metavar="PART", help="resources, source or ptx.")],
    shapes: options.Shapes = None,
    match: options.Match = None,
    architecture: options.Architecture = None,
) -> None:
    """Print the CUDA source, the PTX or the resource use of the kernels that a shape gets. It needs no GPU."""
    device = options.any_device(architecture)
    for shape in options.read_shapes(shapes, context):
        try:
            workload = shape.workload(device)
        except (TypeError, ValueError) as error:
            options.fail(f"{shape}: {error}")
        operators = workload.chosen(), *workload.operators(every=True)
        options.require_match(dict.fromkeys(map(name_of, operators)), match)
        name, operator = next(iter(matching(operators, match).items()))
        typer.echo(f"// {name}" + f", {verified.NOT_RUN}" * verified.is_unproved(operator))
        for program in operator.programs(workload.problem, device):
            kernel = program.kernel
            typer.echo(
                f"{kernel.name}: {kernel.threads} threads, {kernel.shared_bytes} bytes shared, {program.resources}"
                if part is Part.resources
                else getattr(program, part)
            )
